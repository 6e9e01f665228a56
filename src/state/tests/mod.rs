//! What the tests of the state share.

mod expiring;
mod laws;
mod limits;
mod model;
mod order;
mod trust;
mod values;
mod years;

use super::*;
use crate::binary::hash_with;
use crate::error::Result;

const MINUTE: Millis = 60_000;

fn durable() -> TypeId {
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

fn lasting(entry: Entry, born: Millis, ttl: Millis) -> Entry {
    Entry { life: Some(Life::new(born, born + ttl)), ..entry }
}

impl State {
    fn try_write(&mut self, write: Write, now: Millis) -> Result<()> {
        let id = write.id.clone();
        let slots = self.prepare(write, now)?;
        self.apply(&id, slots, Cause::Local, now);
        Ok(())
    }

    /// Writes the key `k` for a minute. `value` is JSON, or empty for a removal.
    fn assign(&mut self, id: &TypeId, value: &str, now: Millis) {
        let values = vec![("k".into(), entry(0, 0, "", value).content.value().cloned())];
        self.try_write(Write { ttl: MINUTE, ..Write::new(id.clone(), values) }, now).unwrap();
    }

    /// Merges an entry of the key `k` from a peer.
    fn hear(&mut self, entry: Entry, now: Millis) -> Outcome {
        let id = if entry.life.is_some() { expiring() } else { durable() };
        self.merge(&id, &"k".into(), entry, Cause::Peer(1), now).unwrap()
    }

    /// Merges all that a peer holds of a type, in the order of the protocol.
    fn pull(&mut self, peer: &Self, id: &TypeId) {
        let (Some(table), no_key) = (peer.table(id), Key::default()) else { return };
        let endings = table.endings().iter().map(|ending| (&no_key, ending));
        for (key, slot) in endings.chain(table.writes().iter()) {
            self.merge(id, key, slot.entry.clone(), Cause::Peer(1), 0).unwrap();
        }
        self.sweep(id, 0);
    }

    /// The values of the multiwriter type that are listed as having lost.
    fn listed(&self) -> Vec<&str> {
        let conflicts = self.table(&durable()).into_iter().flat_map(|table| table.conflicts(None));
        conflicts.map(|it| it.loser.content.value().map_or("removed", Value::text)).collect()
    }

    fn held(&self, id: &TypeId) -> Entry {
        self.slot(id, "k").unwrap().entry.clone()
    }

    /// The value of the key `k`, as users see it.
    fn shows(&self, id: &TypeId) -> Option<&str> {
        self.slot(id, "k")?.entry.content.value().map(Value::text)
    }

    /// Whether each change since the last call would run hooks.
    fn visible_changes(&mut self) -> Vec<bool> {
        self.take_changes().iter().map(|change| change.visible).collect()
    }
}
