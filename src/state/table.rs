//! The slots of one type, with running totals.

use super::{Key, Millis, Slot, Sorted, TypeId};
use crate::binary::hash_with;

/// The keys from `start` up to, and without, `end`, in byte order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The first key.
    pub start: Key,
    /// The first key past the span, or none for all the rest.
    pub end: Option<Key>,
}

/// One type's slots.
#[derive(Clone, Debug)]
pub struct Table {
    id: TypeId,
    slots: Sorted<Slot>,
    digest: u64,
    bytes: usize,
    /// Those of `bytes` that are this node's own writes.
    own_bytes: usize,
    /// How many slots have a value, and how many of the others are this node's own writes.
    values: usize,
    own_markers: usize,
    /// No slot is due before this.
    pub(super) due: Option<Millis>,
    /// Whether this node has written to the type.
    pub(super) written_here: bool,
    /// When a value last changed, if one has since the store was opened.
    pub changed: Option<Millis>,
}

impl Table {
    pub(super) fn new(id: TypeId) -> Self {
        let (slots, own_bytes) = (Sorted::default(), 0);
        Self {
            id,
            slots,
            digest: 0,
            bytes: 0,
            own_bytes,
            values: 0,
            own_markers: 0,
            due: None,
            written_here: false,
            changed: None,
        }
    }

    /// The type.
    pub fn id(&self) -> &TypeId {
        &self.id
    }

    /// The slot of a key, whoever sees it.
    pub fn get(&self, key: &str) -> Option<&Slot> {
        self.slots.get(key)
    }

    /// Every slot, in key order.
    pub fn slots(&self) -> impl Iterator<Item = (&Key, &Slot)> {
        self.slots.iter()
    }

    /// The slots that users see, removals included.
    pub fn shown(&self) -> impl Iterator<Item = (&Key, &Slot)> {
        self.slots().filter(|(_, slot)| !slot.is_hidden())
    }

    /// The slots of a span that peers are offered.
    pub fn live<'a>(&'a self, span: &'a Span) -> impl Iterator<Item = (&'a Key, &'a Slot)> {
        self.slots
            .from(&span.start)
            .take_while(|(key, _)| span.end.as_ref().is_none_or(|end| *key < end))
            .filter(|(_, slot)| slot.is_live())
    }

    /// The slots whose keys begin so.
    pub(crate) fn starting_with(&self, start: String) -> impl Iterator<Item = (&Key, &Slot)> {
        self.slots.from(&start).take_while(move |(key, _)| key.starts_with(&start))
    }

    /// The number of slots.
    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    /// The number of keys that have a value.
    pub fn values(&self) -> usize {
        self.values
    }

    pub(crate) fn markers(&self) -> usize {
        self.len() - self.values
    }

    pub(crate) fn has_own_markers(&self) -> bool {
        self.own_markers > 0
    }

    /// The sum of the live entries' digests: 0 for none.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// The type's share of the digest of all state.
    pub(super) fn share(&self) -> u64 {
        match self.digest {
            0 => 0,
            _ if self.id.is_private() => 0,
            digest => hash_with(digest, self.id.kind() as u64, self.id.name().as_bytes()),
        }
    }

    /// A time before which no entry ends, nor did one that has been replaced.
    pub(crate) fn due(&self) -> Option<Millis> {
        self.due
    }

    /// The bytes that count against the state limit.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn own_bytes(&self) -> usize {
        self.own_bytes
    }

    /// Adds a slot to the totals, or with a `sign` of -1 takes it off.
    fn count(&mut self, key: &str, slot: &Slot, sign: isize) {
        let add = |total: &mut usize, amount: usize| {
            *total = total.wrapping_add_signed(sign * amount as isize);
        };
        let (weight, has_value) = (slot.weight(key), slot.entry.content.value().is_some());
        add(&mut self.bytes, weight);
        add(&mut self.values, has_value.into());
        if slot.is_own() {
            add(&mut self.own_bytes, weight);
            add(&mut self.own_markers, (!has_value).into());
        }
        if slot.is_live() {
            let digest = slot.entry.digest(key).wrapping_mul(sign as u64);
            self.digest = self.digest.wrapping_add(digest);
        }
    }

    /// Sets or clears a key's slot, and returns the one before.
    pub(super) fn set(&mut self, key: &Key, slot: Option<Slot>) -> Option<Slot> {
        let earlier = match slot {
            Some(slot) => {
                self.count(key, &slot, 1);
                self.due = super::earliest(self.due, slot.due());
                self.written_here |= slot.is_own() && slot.entry.firsthand;
                // Many types have a key for each node, which is its name.
                let shared = if slot.entry.author == *key { &slot.entry.author } else { key };
                self.slots.insert(shared.clone(), slot)
            }
            None => self.slots.remove(key),
        };
        earlier.as_ref().inspect(|earlier| self.count(key, earlier, -1));
        earlier
    }
}
