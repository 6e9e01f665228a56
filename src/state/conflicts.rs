//! The writes that have lost, to a rival or to a drop or a purge. Whichever node sees one lose lists
//! it, and the list spreads like any type.

use super::builtin::Builtin;
use super::limits::ENTRY_OVERHEAD;
use super::{Content, Entry, Key, Kind, Millis, State, TypeId};
use crate::binary::hash;
use crate::json::Object;

/// What the keys of a type's conflicts begin with, or those of one of its keys.
fn prefix(name: &str, key: Option<&str>) -> String {
    let key = key.map(|key| hex::encode(hash(key.as_bytes()).to_be_bytes()));
    format!("{name}/{}", key.unwrap_or_default())
}

impl State {
    /// `winner` is the author of the rival, if there was one.
    pub(super) fn list_conflict(
        &mut self,
        id: &TypeId,
        key: &str,
        loser: &Entry,
        winner: Option<&str>,
        now: Millis,
    ) {
        let name = prefix(id.name(), Some(key)) + &hex::encode(loser.fortune.to_be_bytes());
        let list = self.builtin(Builtin::Conflicts);
        if list.get(&name).is_some() || !self.lists_conflicts {
            return;
        }
        // The other half is for what other nodes list meanwhile.
        let settled = list.markers() * ENTRY_OVERHEAD;
        let room = (self.limits.builtin() / 2).saturating_sub(list.bytes() - settled);
        let removes = matches!(loser.content, Content::Removed);
        for value in [loser.content.value(), None] {
            let mut row = Object::default();
            row.text("key", key).text("event", if removes { "removed" } else { "set" });
            row.text("author", &loser.author).raw("lastModified", &loser.modified);
            winner.inspect(|winner| _ = row.text("lost_to", winner));
            value.inspect(|value| _ = row.raw("value", &value.text()));
            let row = row.end();
            if row.len() < room && self.post(Builtin::Conflicts, &name, Some(&row), now).is_ok() {
                return;
            }
        }
        self.list_overflow(id, now);
    }

    /// Says that the list of a type is incomplete.
    pub(super) fn list_overflow(&mut self, id: &TypeId, now: Millis) {
        let name = prefix(id.name(), None);
        let held = self.builtin(Builtin::Conflicts).get(&name);
        if self.lists_conflicts && held.is_none_or(|held| held.entry.content.value().is_none()) {
            // If even that does not fit, other nodes have filled the list, and said so.
            let _ = self.post(Builtin::Conflicts, &name, Some(r#"{"event":"unlisted"}"#), now);
        }
    }

    /// The rows of all types, of one, or of one of its keys.
    pub(crate) fn conflicts(&self, name: Option<&str>, key: Option<&str>) -> Vec<Key> {
        let list = self.builtin(Builtin::Conflicts);
        if list.values() == 0 {
            return Vec::new();
        }
        let start = name.map(|name| prefix(name, key)).unwrap_or_default();
        let rows = list.starting_with(start);
        rows.filter(|(_, slot)| slot.entry.content.value().is_some())
            .map(|row| row.0.clone())
            .collect()
    }

    pub(crate) fn conflicts_of(&self, id: &TypeId) -> Vec<Key> {
        if id.kind() == Kind::Expiring { Vec::new() } else { self.conflicts(Some(id.name()), None) }
    }

    pub(crate) fn conflicts_on(&self, id: &TypeId, key: &str) -> Vec<Key> {
        if id.kind() == Kind::Expiring {
            Vec::new()
        } else {
            self.conflicts(Some(id.name()), Some(key))
        }
    }

    /// Takes rows off the list.
    pub(crate) fn settle(&mut self, rows: &[Key], now: Millis) {
        // A marker needs no room.
        rows.iter().for_each(|row| _ = self.post(Builtin::Conflicts, row, None, now));
    }
}
