//! A map from each key to its writes. Nearly every key has one, and that case takes no extra memory.

use crate::entry::{Key, KeyMap, Slot};

/// A walk over a whole type. Behind a pointer, its code is in the binary once and not for each caller.
pub type Walk<'a> = Box<dyn Iterator<Item = (&'a Key, &'a Slot)> + 'a>;

/// Each key's writes.
#[derive(Clone, Debug, Default)]
pub struct WritesByKey {
    /// The one that a key shows.
    pub(super) first: KeyMap<Slot>,
    /// Its rivals and the displaced ones, where there are any.
    pub(super) others: KeyMap<Vec<Slot>>,
}

impl WritesByKey {
    /// The writes of a key, the shown one first.
    pub fn of<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a Slot> + use<'a> {
        self.first.get(key).into_iter().chain(self.others_of(key))
    }

    pub(super) fn others_of(&self, key: &str) -> &[Slot] {
        self.others.get(key).map_or(&[], Vec::as_slice)
    }

    /// Every write: the shown ones in the order of their keys, and then the others.
    pub fn iter(&self) -> Walk<'_> {
        Box::new(self.first.iter().chain(self.unshown()))
    }

    /// Every write, and those of one key from the last to the first. A reader that takes them one by one
    /// then holds a displaced write before it meets the one whose counter holds that down.
    pub fn lowest_first(&self) -> Walk<'_> {
        let others = self
            .others
            .iter()
            .flat_map(|(key, others)| others.iter().rev().map(move |slot| (key, slot)));
        Box::new(others.chain(self.first.iter()))
    }

    pub(super) fn unshown(&self) -> Walk<'_> {
        Box::new(
            self.others.iter().flat_map(|(key, others)| others.iter().map(move |slot| (key, slot))),
        )
    }

    /// The write that a key shows.
    pub fn shown(&self, key: &str) -> Option<&Slot> {
        self.first.get(key)
    }

    /// The number of keys that show a write.
    pub fn keys(&self) -> usize {
        self.first.len()
    }

    /// The last of them.
    pub fn last_key(&self) -> Option<&Key> {
        self.first.last_key()
    }

    /// Whether there is no write.
    pub fn is_empty(&self) -> bool {
        self.first.is_empty() && self.others.is_empty()
    }

    /// Sets the writes of a key, the one to show first, and returns those that it had.
    pub fn set(&mut self, key: &Key, mut writes: Vec<Slot>) -> Vec<Slot> {
        let shows = writes.first().is_some_and(|first| !first.is_displaced());
        let first = match shows.then(|| writes.remove(0)) {
            Some(slot) => {
                // Many types have a key for each node, which is its name.
                let shared = if slot.entry.author == *key { &slot.entry.author } else { key };
                self.first.insert(shared.clone(), slot)
            }
            None => self.first.remove(key),
        };
        let others = if writes.is_empty() {
            self.others.remove(key)
        } else {
            self.others.insert(key.clone(), writes)
        };
        first.into_iter().chain(others.into_iter().flatten()).collect()
    }

    /// Hands over each key's writes, and frees its memory as it goes.
    pub fn drain(self, each: &mut dyn FnMut(Key, Vec<Slot>)) {
        let Self { first, mut others } = self;
        for (key, slot) in first.drain() {
            let mut writes = others.remove(&key).unwrap_or_default();
            writes.insert(0, slot);
            each(key, writes);
        }
        for (key, writes) in others.drain() {
            each(key, writes);
        }
    }
}

/// What the writes of a key count against the state limit.
pub fn live_weight(key: &str, writes: &[Slot]) -> usize {
    writes.iter().filter(|slot| !slot.is_displaced()).map(|slot| slot.weight(key)).sum()
}
