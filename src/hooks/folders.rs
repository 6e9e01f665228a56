//! Where a type's hooks are.
//!
//! The folder `TYPE.multiwriter` or `TYPE.expiring` says which kind its hooks are for. Lua's folder `TYPE` does
//! not, and a slip of the command on any node must not feed one kind's hooks with the other's data. So while
//! both kinds have entries, that folder stays with the kind that had it first on this node.

use std::path::PathBuf;

use super::schedule::Call;
use crate::entry::{Kind, TypeId};
use crate::paths;
use crate::paths::Root;
use crate::state::{Shape, Table, Tables};
use crate::store::{Fs, replace};

/// The folders of a call that exist, each with the shape in which its hooks read the type.
pub(super) fn of(root: &Root, call: &Call) -> Vec<(PathBuf, Shape)> {
    let (kind, lua) = (call.id.kind(), lua_folder(root, &call.id));
    let all = [
        (true, lua.with_extension(kind.as_str()), Shape::LuaWithoutRemoved),
        (call.owns_lua_folder, lua, Shape::LuaWithoutRemoved),
        (
            kind == Kind::Expiring,
            root.join(paths::ASYNC_PLUGINS).join("hooks").join(call.id.name()),
            Shape::Values,
        ),
    ];
    let mut found = Vec::new();
    for (serves, folder, shape) in all {
        if serves && folder.is_dir() {
            found.push((folder, shape));
        }
    }
    found
}

fn lua_folder(root: &Root, id: &TypeId) -> PathBuf {
    root.join(paths::LUA_PLUGINS).join("hooks").join(id.name())
}

/// The file which says that Lua's folder serves the expiring type. It is on flash because after a
/// reboot only a multiwriter type of that name would be left to tell.
fn mark(root: &Root, id: &TypeId) -> PathBuf {
    root.join(paths::PERSISTENT).join(format!("{}.hooks", id.name()))
}

fn has_entries(tables: &Tables, id: &TypeId) -> bool {
    tables.get(id).is_some_and(|table| table.shown().next().is_some())
}

/// What Lua's folder does for a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Serves,
    /// It belongs to the other kind, or does not exist.
    Declines,
    /// It has just gone to the other kind, whose hooks have to run now.
    HandsOver,
}

/// Settles which kind Lua's folder serves. After a reboot the expiring type is empty for a while. As long as
/// its entries `may_return`, the folder serves only the multiwriter type's changes.
pub fn assign(
    fs: &mut dyn Fs,
    root: &Root,
    tables: &Tables,
    call: &Call,
    may_return: bool,
) -> Service {
    let (id, mark) = (&call.id, mark(root, &call.id));
    if fs.len(&lua_folder(root, id)).is_err() {
        return Service::Declines;
    }
    let first = if fs.len(&mark).is_ok() { Kind::Expiring } else { Kind::Multiwriter };
    let owner = match (has_entries(tables, id), has_entries(tables, &id.of_other_kind())) {
        (true, true) => first,
        (true, false)
            if id.kind() == Kind::Multiwriter && first == Kind::Expiring && may_return =>
        {
            return if call.keys.is_some() { Service::Serves } else { Service::Declines };
        }
        (true, false) => id.kind(),
        (false, true) => id.of_other_kind().kind(),
        (false, false) => return Service::Serves,
    };
    if owner != first {
        // After a failure, the next call tries again.
        let _ = match owner {
            Kind::Expiring => replace(fs, &mark, &[], false),
            Kind::Multiwriter => fs.remove(&mark),
        };
    }
    match owner {
        _ if owner == id.kind() => Service::Serves,
        _ if owner == first => Service::Declines,
        _ => Service::HandsOver,
    }
}

/// A problem for each of Lua's folders whose name both kinds have.
pub fn report_ambiguous(fs: &mut dyn Fs, root: &Root, tables: &Tables, problems: &mut Vec<String>) {
    for id in tables.visible().map(Table::id).filter(|id| id.kind() == Kind::Multiwriter) {
        let folder = lua_folder(root, id);
        if has_entries(tables, id)
            && has_entries(tables, &id.of_other_kind())
            && fs.len(&folder).is_ok()
        {
            let kind =
                if fs.len(&mark(root, id)).is_ok() { Kind::Expiring } else { Kind::Multiwriter };
            problems.push(format!(
                "both kinds have a type {}, and {} serves the {} one; drop the stray type, or add \
                 .multiwriter or .expiring to the folder's name",
                id.name(),
                folder.display(),
                kind.as_str()
            ));
        }
    }
}
