//! The writes that have lost. Those that lost to a rival stay in their type, and the list is a view
//! of them. A built-in type has a *row* for each of the others: those that the policy has voided,
//! and those that a store of format 1 had listed.

use super::builtin::Builtin;
use super::dots::Dot;
use super::entry::{Content, Entry};
use super::merge::is_conflict;
use super::slot::Slot;
use super::table::Table;
use super::type_id::{Key, Kind, TypeId};
use super::value::Value;
use super::{Cause, Millis, State};
use crate::binary::hash;
use crate::json::Object;

/// What the keys of a type's rows begin with, or those of one of its keys.
fn prefix(name: &str, key: Option<&str>) -> String {
    let key = key.map(|key| hex::encode(hash(key.as_bytes()).to_be_bytes()));
    format!("{name}/{}", key.unwrap_or_default())
}

/// A write that has lost to a rival.
pub struct Conflict<'a> {
    /// Its key.
    pub key: &'a Key,
    /// The write.
    pub loser: &'a Entry,
    /// The write that the key shows.
    pub winner: &'a Entry,
}

impl Table {
    /// The conflicts of all keys, or of one.
    pub fn conflicts<'a>(&'a self, only: Option<&'a str>) -> impl Iterator<Item = Conflict<'a>> {
        let rivals = self.rivals().filter(move |(key, _)| only.is_none_or(|only| *only == ***key));
        rivals.filter_map(|(key, Slot { entry: loser, .. })| {
            let winner = &self.get(key)?.entry;
            is_conflict(loser, winner).then_some(Conflict { key, loser, winner })
        })
    }
}

impl State {
    /// Adds a row for a value that the policy has voided. Its name follows from its content, so all
    /// nodes that held the value add the same one.
    pub(super) fn list_voided(&mut self, id: &TypeId, key: &str, loser: &Entry, now: Millis) {
        let row_key = prefix(id.name(), Some(key)) + &hex::encode(loser.fortune.to_be_bytes());
        // The other half is for what other nodes list meanwhile.
        let room =
            (self.limits.builtin() / 2).saturating_sub(self.builtin(Builtin::Conflicts).bytes());
        for value in [loser.content.value(), None] {
            let mut row = Object::default();
            row.text("key", key)
                .text("event", if loser.is_tombstone() { "removed" } else { "set" });
            row.text("author", &loser.author).raw("lastModified", &loser.modified);
            if let Some(value) = value {
                row.raw("value", &value.text());
            }
            if let Some(row) = Value::parse(&row.end()).ok().filter(|row| row.text().len() < room) {
                let mut entry = Entry::relayed("", Content::Value(row));
                entry.derive_dot(&row_key);
                // It fits, so nothing can fail.
                let _ = self.merge(
                    &Builtin::Conflicts.into(),
                    &row_key.into(),
                    entry,
                    Cause::Rewrite,
                    now,
                );
                return;
            }
        }
    }

    /// The rows of all types, of one, or of one of its keys.
    pub fn rows(&self, name: Option<&str>, key: Option<&str>) -> Vec<Key> {
        let list = self.builtin(Builtin::Conflicts);
        if list.values() == 0 {
            return Vec::new();
        }
        let rows = list.starting_with(name.map(|name| prefix(name, key)).unwrap_or_default());
        rows.filter(|(_, slot)| !slot.entry.is_tombstone()).map(|row| row.0.clone()).collect()
    }

    pub fn rows_on(&self, id: &TypeId, key: &str) -> Vec<Key> {
        match id.kind() {
            Kind::Multiwriter => self.rows(Some(id.name()), Some(key)),
            Kind::Expiring => Vec::new(),
        }
    }

    /// What has to end, so as to take rows off the list.
    pub fn row_dots(&self, rows: &[Key]) -> Vec<Dot> {
        let list = self.builtin(Builtin::Conflicts).writes();
        rows.iter().flat_map(|row| list.of(row)).map(|slot| slot.entry.dot).collect()
    }

    /// Whether a write to the key has lost, and is not settled.
    pub fn is_contested(&self, id: &TypeId, key: &str) -> bool {
        !self.rows_on(id, key).is_empty()
            || self.table(id).is_some_and(|table| table.conflicts(Some(key)).next().is_some())
    }
}
