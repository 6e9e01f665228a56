//! What the tests of the state share.

mod expiring;
mod laws;
mod limits;
mod model;
mod order;
mod patches;
mod trust;
mod values;
mod years;

use super::*;
use crate::codec::binary::hash_with;
use crate::entry::upstream::shape;
use crate::entry::{Cause, Entry, FORTUNES, Key, Kind, Life, Value, *};
use crate::error::Result;
use crate::time::short::{at, millis};

const MINUTE: i64 = 60_000;

fn multiwriter() -> TypeId {
    TypeId::new(Kind::Multiwriter, "t").unwrap()
}

fn expiring() -> TypeId {
    TypeId::new(Kind::Expiring, "t").unwrap()
}

fn node(hostname: &str, seed: u8) -> State {
    State::new(hostname, [seed; 32])
}

/// An entry that `author` wrote, in a run of its own. `value` is JSON, or empty for a removal.
fn entry(changes: u64, fortune: u32, author: &str, value: &str) -> Entry {
    let content = (!value.is_empty()).then(|| Value::parse(value).unwrap()).into();
    let dot = Dot::first(hash_with(changes, fortune.into(), [author, value].concat().as_bytes()));
    let fortune = FORTUNES.start + fortune;
    Entry { dot, changes, fortune, firsthand: true, ..Entry::relayed(author, content) }
}

fn lasting(entry: Entry, born: i64, ttl: i64) -> Entry {
    Entry { life: Some(Life::new(at(born), at(born + ttl))), ..entry }
}

impl State {
    fn try_write(&mut self, write: Write, now: i64) -> Result<()> {
        let id = write.id.clone();
        let slots = self.prepare(write, at(now))?;
        self.apply(&id, slots, Cause::Local, at(now));
        Ok(())
    }

    /// Writes the key `k` for a minute. `value` is JSON, or empty for a removal.
    fn assign(&mut self, id: &TypeId, value: &str, now: i64) {
        let values = vec![("k".into(), entry(0, 0, "", value).content.value().cloned())];
        self.try_write(Write { ttl: millis(MINUTE), ..Write::new(id.clone(), values) }, now)
            .unwrap();
    }

    /// Merges an entry of the key `k` from a peer.
    fn hear(&mut self, entry: Entry, now: i64) -> Outcome {
        let id = if entry.life.is_some() { expiring() } else { multiwriter() };
        self.merge(&id, &"k".into(), entry, Cause::Peer(1), at(now)).unwrap()
    }

    /// Merges all that a peer holds of a type, in the order of the protocol.
    fn pull(&mut self, peer: &Self, id: &TypeId) {
        let (Some(table), no_key) = (peer.tables.get(id), Key::default()) else { return };
        let endings = table.endings().iter().map(|ending| (&no_key, ending));
        for (key, slot) in endings.chain(table.writes().iter()) {
            self.merge(id, key, slot.entry.clone(), Cause::Peer(1), at(0)).unwrap();
        }
        sweep::sweep(&mut self.tables, id, at(0));
    }

    /// The values of the multiwriter type that are listed as having lost.
    fn listed(&self) -> Vec<&str> {
        let conflicts = self
            .tables
            .get(&multiwriter())
            .into_iter()
            .flat_map(|table| conflicts::in_table(table, None));
        conflicts.map(|it| it.loser.content.value().map_or("removed", Value::text)).collect()
    }

    fn dots_to_drop(&self, id: &TypeId) -> Dots {
        self.tables.get(id).map(|table| self.author.dots_to_drop(table)).unwrap_or_default()
    }

    fn tombstones(&self, id: &TypeId) -> Vec<Dot> {
        self.tables.get(id).map(|table| table.tombstone_dots(true)).unwrap_or_default()
    }

    fn held(&self, id: &TypeId) -> Entry {
        self.tables.slot(id, "k").unwrap().entry.clone()
    }

    /// The value of the key `k`, as users see it.
    fn shows(&self, id: &TypeId) -> Option<&str> {
        self.tables.value(id, "k").map(Value::text)
    }

    /// Whether each change since the last call would run hooks.
    fn visible_changes(&mut self) -> Vec<bool> {
        self.tables.take_changes().iter().map(|change| change.visible).collect()
    }
}
