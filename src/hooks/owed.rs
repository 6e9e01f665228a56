//! The runs of hooks that changes have called for, until the daemon or a command takes them.

use super::folders;
use super::folders::Service;
use super::schedule::{Call, Reason};
use crate::entry::{Cause, Kind, TypeId};
use crate::paths::Root;
use crate::state::{Change, Tables};
use crate::store::Fs;

/// At most one call for each type, and whether it is for a multiwriter write that was made on this node.
#[derive(Default)]
pub struct OwedHooks(Vec<(Call, bool)>);

impl OwedHooks {
    pub fn add_change(&mut self, change: &Change) {
        let reason = if change.cause == Cause::Expiry { Reason::Expiry } else { Reason::Change };
        let is_written_here = change.cause == Cause::Local && change.id.kind() == Kind::Multiwriter;
        self.add(Call::new(&change.id, reason, Some(&change.key)), is_written_here);
    }

    pub fn add_inquiry(&mut self, id: &TypeId) {
        self.add(Call::inquiry(id), false);
    }

    /// Adds a run for every type that has entries.
    pub fn add_all(&mut self, tables: &Tables, reason: Reason) {
        for table in tables.visible().filter(|table| table.shown().next().is_some()) {
            self.add(Call::new(table.id(), reason, None), false);
        }
    }

    /// Has Lua's folder of hooks leave a type that a `drop` has found empty, if the other kind has its name.
    pub fn add_dropped(&mut self, id: &TypeId, tables: &Tables) {
        if !tables.holds(id) && tables.holds(&id.of_other_kind()) {
            self.add(Call::new(id, Reason::Change, None), false);
        }
    }

    /// `is_young` says that the expiring types may still be filling up after a boot.
    pub fn take(
        &mut self,
        fs: &mut dyn Fs,
        root: &Root,
        tables: &Tables,
        is_young: bool,
    ) -> Vec<Call> {
        let mut calls = Vec::new();
        for (mut call, is_written_here) in std::mem::take(&mut self.0) {
            let service = folders::assign(fs, root, tables, &call, is_young && !is_written_here);
            if service == Service::HandsOver {
                calls.push(Call::new(&call.id.of_other_kind(), Reason::Change, None));
            }
            call.owns_lua_folder = service == Service::Serves;
            calls.push(call);
        }
        calls
    }

    fn add(&mut self, call: Call, is_written_here: bool) {
        match self.0.iter_mut().find(|(known, _)| known.id == call.id) {
            Some((known, here)) => {
                known.fold(call);
                *here |= is_written_here;
            }
            None => self.0.push((call, is_written_here)),
        }
    }
}
