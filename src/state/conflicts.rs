//! The multiwriter writes that have lost.
//!
//! A write that lost to a rival stays in its table, so listing it is only a matter of looking. A write that
//! has left its table has a *row* in the built-in type `_ss-conflicts` instead. Those are the writes that
//! the policy has voided, and the ones that a store of format 1 had listed.

use super::combine::combine;
use super::merge::is_conflict;
use super::table::Table;
use super::tables::Tables;
use crate::codec::binary::hash;
use crate::codec::json::Object;
use crate::entry::{Builtin, Content, Dot, Entry, Key, Kind, Slot, TypeId, Value};

/// A write that has lost to a rival.
pub struct Conflict<'a> {
    pub key: &'a Key,
    pub loser: &'a Entry,
    /// The write that the key shows, or the patch that has overruled the loser in some member.
    pub winner: &'a Entry,
}

/// The conflicts of a table, or of `only` one of its keys.
pub fn in_table<'a>(table: &'a Table, only: Option<&str>) -> Vec<Conflict<'a>> {
    let mut conflicts = Vec::new();
    let keys = table.writes().others.from(only.unwrap_or_default());
    for (key, _) in keys.take_while(|(key, _)| only.is_none_or(|only| *only == ***key)) {
        conflicts.append(&mut among(key, &Vec::from_iter(table.writes().of(key))));
    }
    conflicts
}

/// The conflicts among the writes of one key, which come with the highest rank first.
pub fn among<'a>(key: &'a Key, writes: &[&'a Slot]) -> Vec<Conflict<'a>> {
    let (mut conflicts, combination) = (Vec::new(), combine(&mut writes.iter().copied()));
    let Some(Slot { entry: first, .. }) = writes.first() else { return conflicts };
    let (parts, shown) = combination.as_ref().map_or((&[][..], first), |it| (&it.parts, &it.shown));
    for Slot { entry: loser, .. } in writes.iter().filter(|it| it.is_live()) {
        let winner = match parts.iter().find(|part| part.entry.dot == loser.dot) {
            Some(part) => part.lost_to,
            None => Some(first).filter(|_| loser.dot != first.dot && is_conflict(loser, shown)),
        };
        conflicts.extend(winner.map(|winner| Conflict { key, loser, winner }));
    }
    conflicts
}

/// Whether a write to the key has lost, and nobody has settled that.
pub fn is_contested(tables: &Tables, id: &TypeId, key: &str) -> bool {
    !rows_on(tables, id, key).is_empty()
        || tables.get(id).is_some_and(|table| !in_table(table, Some(key)).is_empty())
}

/// The keys of the rows: of all types, of the type `name`, or of one of its keys.
pub fn rows(tables: &Tables, name: Option<&str>, key: Option<&str>) -> Vec<Key> {
    let list = tables.builtin(Builtin::Conflicts);
    if list.value_count() == 0 {
        return Vec::new();
    }
    let rows = list.starting_with(name.map(|name| row_prefix(name, key)).unwrap_or_default());
    rows.filter(|(_, slot)| !slot.entry.is_tombstone()).map(|(row, _)| row.clone()).collect()
}

/// The rows about one key of a type of either kind.
pub fn rows_on(tables: &Tables, id: &TypeId, key: &str) -> Vec<Key> {
    match id.kind() {
        Kind::Multiwriter => rows(tables, Some(id.name()), Some(key)),
        Kind::Expiring => Vec::new(),
    }
}

/// The writes that have to end, so that these rows go off the list.
pub fn row_dots(tables: &Tables, rows: &[Key]) -> Vec<Dot> {
    let list = tables.builtin(Builtin::Conflicts).writes();
    rows.iter().flat_map(|row| list.of(row)).map(|slot| slot.entry.dot).collect()
}

/// The row for a write that the policy has voided, if one fits into `room` bytes. A large value is left out.
/// The row's dot follows from its content, so all the nodes that held the write make the same row.
pub fn row_for(id: &TypeId, key: &str, loser: &Entry, room: usize) -> Option<(Key, Entry)> {
    let row_key = row_prefix(id.name(), Some(key)) + &hex::encode(loser.fortune.to_be_bytes());
    let row = [loser.content.value(), None].into_iter().find_map(|value| {
        let mut row = Object::default();
        row.text("key", key).text("event", if loser.is_tombstone() { "removed" } else { "set" });
        row.text("author", &loser.author).raw("lastModified", &loser.modified);
        if let Some(value) = value {
            row.raw("value", &value.text());
        }
        Value::parse(&row.end()).ok().filter(|row| row.text().len() < room)
    })?;
    let mut entry = Entry::relayed("", Content::Value(row));
    entry.derive_dot(&row_key);
    Some((row_key.into(), entry))
}

/// What the keys of a type's rows begin with, or the keys of the rows about one of its keys.
fn row_prefix(name: &str, key: Option<&str>) -> String {
    let key = key.map(|key| hex::encode(hash(key.as_bytes()).to_be_bytes()));
    format!("{name}/{}", key.unwrap_or_default())
}
