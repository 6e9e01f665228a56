//! Where a type's hooks are.
//!
//! The two kinds share Lua's folder, and a slip of the command on any node must not feed one kind's
//! hooks with the other's data. So the folder stays with the kind that had it first on this node.

use std::path::PathBuf;

use super::schedule::Call;
use crate::entry::{Kind, TypeId};
use crate::paths;
use crate::paths::Root;
use crate::state::{Shape, Tables};
use crate::store::Fs;

/// The folders of a call that exist, each with the shape in which its hooks read the type.
pub(super) fn of(root: &Root, call: &Call) -> Vec<(PathBuf, Shape)> {
    let bases = [
        (paths::LUA_PLUGINS, call.owns_lua_folder, Shape::LuaWithoutRemoved),
        (paths::ASYNC_PLUGINS, call.id.kind() == Kind::Expiring, Shape::Values),
    ];
    let folder = |(base, serves, shape): (&str, bool, Shape)| {
        let folder = root.join(base).join("hooks").join(call.id.name());
        (serves && folder.is_dir()).then_some((folder, shape))
    };
    bases.into_iter().filter_map(folder).collect()
}

/// The file which says that Lua's folder serves the expiring type. It is on flash because after a
/// reboot only a multiwriter type of that name would be left to tell.
fn mark(root: &Root, name: &str) -> PathBuf {
    root.join(paths::PERSISTENT).join(format!("{name}.hooks"))
}

pub(super) fn keep_for_expiring(root: &Root, name: &str) {
    let mark = mark(root, name);
    if !mark.exists() {
        // The next run tries again.
        let _ = std::fs::create_dir_all(root.join(paths::PERSISTENT))
            .and_then(|()| std::fs::File::create(mark));
    }
}

/// Whether Lua's folder serves a call. While the expiring type has no entries, a multiwriter one
/// has it for its changes, and for good if it was just `written_here`.
pub fn lua_folder_serves(
    fs: &mut dyn Fs,
    root: &Root,
    tables: &Tables,
    call: &Call,
    written_here: bool,
) -> bool {
    let id = &call.id;
    let holds = |kind| TypeId::new(kind, id.name()).is_ok_and(|id| tables.holds(&id));
    let mark = mark(root, id.name());
    let expiring = if fs.len(&mark).is_err() {
        id.kind() == Kind::Expiring && !holds(Kind::Multiwriter)
    } else if written_here && !holds(Kind::Expiring) {
        fs.remove(&mark).is_err()
    } else {
        id.kind() == Kind::Expiring || call.keys.is_none() || holds(Kind::Expiring)
    };
    expiring == (id.kind() == Kind::Expiring)
}
