//! The writes of one type, with running totals.

use std::cell::Cell;

use super::combine::{Combination, combine};
use super::writes_by_key::WritesByKey;
use crate::codec::binary::hash_with;
use crate::entry::{Cause, Dot, Dots, Key, KeyMap, Kind, Slot, TypeId};
use crate::time::{Duration, Instant, earliest};

/// The keys from `start` up to, and without, `end`, in byte order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyRange {
    /// The first key.
    pub start: Key,
    /// The first key past the span, or none for all the rest.
    pub end: Option<Key>,
}

/// The sums over a table's writes.
#[derive(Clone, Debug, Default)]
struct Totals {
    digest: u64,
    /// What counts against the state limit, and the parts of it that are this node's own writes
    /// and multiwriter tombstones.
    bytes: usize,
    own_bytes: usize,
    tombstone_bytes: usize,
    tombstones: usize,
    old_tombstones: usize,
    /// The bytes of endings. Users cannot free them, so they have a limit of their own.
    ending_bytes: usize,
    /// The bytes of displaced writes, which also have one: others', and this node's.
    displaced: [usize; 2],
}

/// What a table's next [sweep](super::sweep) has to do. It exists from the arrival of an ending until then.
#[derive(Clone, Debug)]
pub(super) struct Unswept {
    /// The dots of the writes that have ended, and may still be in the table.
    pub dots: Dots,
    /// How many of those writes have not been replaced yet. Mostly each successor arrives with its ending, and
    /// then the table need not be searched.
    pub left: u64,
    /// The dot of the first ending, and where it came from. The successors are expected from there. A node
    /// thus only waits for one that began to wait before it, and never in a circle.
    pub first: Dot,
    pub source: Cause,
    /// The dots of all the endings that came from peers since the last sweep.
    pub endings: Dots,
    /// Whether a peer has been told that this node is waiting for their successors.
    pub is_told: Cell<bool>,
    /// When the table is swept at the latest.
    pub until: Instant,
}

/// One type's writes.
#[derive(Clone, Debug)]
pub struct Table {
    id: TypeId,
    writes: WritesByKey,
    /// What users see under the keys whose writes [combine](super::combine).
    combined: KeyMap<Slot>,
    endings: Vec<Slot>,
    totals: Totals,
    /// How many keys show a value.
    values: usize,
    pub(super) unswept: Option<Box<Unswept>>,
    /// No slot is due before this.
    pub(super) due: Option<Instant>,
    /// Since when it is one emptied type too many.
    pub(super) surplus_since: Option<Instant>,
    /// Whether this node has written to the type.
    pub(super) written_here: bool,
    /// When a value last changed, if one has since the store was opened.
    pub changed: Option<Instant>,
}

impl Totals {
    /// Adds a slot, or with a `sign` of -1 takes it off.
    fn count(&mut self, key: &str, slot: &Slot, sign: isize) {
        let add = |total: &mut usize, amount: usize| {
            *total = total.wrapping_add_signed(sign * amount as isize);
        };
        let weight = slot.weight(key);
        if slot.is_displaced() {
            return add(&mut self.displaced[usize::from(slot.own)], weight);
        }
        add(
            if slot.entry.ends().is_some() { &mut self.ending_bytes } else { &mut self.bytes },
            weight,
        );
        if slot.own {
            add(&mut self.own_bytes, weight);
        }
        if slot.entry.is_tombstone() && slot.entry.kind() == Kind::Multiwriter {
            add(&mut self.tombstones, 1);
            add(&mut self.old_tombstones, slot.entry.dot.is_derived().into());
            add(&mut self.tombstone_bytes, weight);
        }
        if slot.is_live() {
            self.digest =
                self.digest.wrapping_add(slot.entry.digest(key).wrapping_mul(sign as u64));
        }
    }
}

impl Table {
    pub(super) fn new(id: TypeId) -> Self {
        Self {
            id,
            writes: WritesByKey::default(),
            combined: KeyMap::default(),
            endings: Vec::new(),
            totals: Totals::default(),
            values: 0,
            unswept: None,
            due: None,
            surplus_since: None,
            written_here: false,
            changed: None,
        }
    }

    pub fn id(&self) -> &TypeId {
        &self.id
    }

    /// The first slot of a key, whoever sees it.
    pub fn get(&self, key: &str) -> Option<&Slot> {
        self.writes.shown(key)
    }

    /// The first slot of every key, in key order.
    pub fn slots(&self) -> impl Iterator<Item = (&Key, &Slot)> {
        self.writes.first.iter()
    }

    /// What users see of every key, removals included.
    pub fn shown(&self) -> impl Iterator<Item = (&Key, &Slot)> {
        let slots = self.slots().filter(|(_, slot)| !slot.is_hidden());
        slots.map(|(key, slot)| (key, self.combined(key).unwrap_or(slot)))
    }

    /// The same for one key.
    pub fn shows(&self, key: &str) -> Option<&Slot> {
        self.combined(key).or_else(|| self.get(key).filter(|slot| !slot.is_hidden()))
    }

    /// What a key shows in place of its first slot, if several writes make up its value.
    pub fn combined(&self, key: &str) -> Option<&Slot> {
        self.combined.get(key)
    }

    /// How those writes do so.
    pub fn combination(&self, key: &str) -> Option<Combination<'_>> {
        self.combined(key).and_then(|_| combine(&mut self.writes.of(key)))
    }

    /// The first slots in a span that peers are offered.
    pub fn live<'a>(&'a self, span: &'a KeyRange) -> impl Iterator<Item = (&'a Key, &'a Slot)> {
        let from = self.writes.first.from(&span.start);
        from.take_while(|(key, _)| span.end.as_ref().is_none_or(|end| *key < end))
            .filter(|(_, slot)| slot.is_live())
    }

    /// The first slots whose keys begin so.
    pub fn starting_with(&self, start: String) -> impl Iterator<Item = (&Key, &Slot)> {
        self.writes.first.from(&start).take_while(move |(key, _)| key.starts_with(&start))
    }

    /// Every write that has a key.
    pub fn writes(&self) -> &WritesByKey {
        &self.writes
    }

    /// The live writes of a key beside the one that it shows.
    pub fn rivals_of<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a Slot> + use<'a> {
        self.writes.others_of(key).iter().filter(|slot| slot.is_live())
    }

    /// The same for all keys.
    pub fn rivals(&self) -> impl Iterator<Item = (&Key, &Slot)> {
        self.writes.unshown().filter(|(_, slot)| slot.is_live())
    }

    pub fn endings(&self) -> &[Slot] {
        &self.endings
    }

    /// The write with that dot, under a key or, if that is empty, also among the endings.
    pub fn find(&self, key: &str, dot: Dot) -> Option<&Slot> {
        let endings = if key.is_empty() { &self.endings[..] } else { &[] };
        endings.iter().chain(self.writes.of(key)).find(|slot| slot.entry.dot == dot)
    }

    /// The number of keys, removed and lately expired ones included.
    pub fn len(&self) -> usize {
        self.writes.first.len()
    }

    /// Whether no key has a slot, as after a drop. Users do not see such a type.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it holds nothing at all.
    pub(super) fn is_vacant(&self) -> bool {
        self.writes.is_empty() && self.endings.is_empty()
    }

    /// The number of keys that show a value. Removed and expired keys do not count.
    pub fn value_count(&self) -> usize {
        self.values
    }

    /// The number of a multiwriter type's tombstones.
    pub fn tombstone_count(&self) -> usize {
        self.totals.tombstones
    }

    /// Those of them that have an ending behind them. One of format 1 has not, and is all that keeps
    /// the value that it removed from coming back.
    pub(super) fn spare_tombstones(&self) -> usize {
        self.totals.tombstones - self.totals.old_tombstones
    }

    pub fn tombstone_bytes(&self) -> usize {
        self.totals.tombstone_bytes
    }

    pub(super) fn displaced_bytes(&self, own: bool) -> usize {
        self.totals.displaced[usize::from(own)]
    }

    /// Whether it may still show writes that have ended, since their successors may be on their way.
    pub fn is_unswept(&self) -> bool {
        self.unswept.is_some()
    }

    /// The peers' endings whose writes may be among those, for a peer that has to wait as well.
    pub fn tell_unswept(&self) -> &Dots {
        static NONE: Dots = Dots::NONE;
        self.unswept.as_ref().map_or(&NONE, |unswept| {
            unswept.is_told.set(true);
            &unswept.endings
        })
    }

    /// The sum of the live writes' digests, endings included: 0 for none.
    pub fn digest(&self) -> u64 {
        self.totals.digest
    }

    /// Whether peers compare it unasked, and it counts in the digest of all state.
    pub fn is_compared(&self) -> bool {
        self.digest() != 0 && self.surplus_since.is_none()
    }

    /// Its share of that digest.
    pub(super) fn share(&self) -> u64 {
        match self.digest() {
            _ if !self.is_compared() => 0,
            digest => hash_with(digest, self.id.kind() as u64, self.id.name().as_bytes()),
        }
    }

    /// The bytes that count against the state limit.
    pub fn bytes(&self) -> usize {
        self.totals.bytes
    }

    /// The bytes of its endings, which do not.
    pub fn ending_bytes(&self) -> usize {
        self.totals.ending_bytes
    }

    pub fn own_bytes(&self) -> usize {
        self.totals.own_bytes
    }

    /// Every write and then every ending, each with its key. An ending's key is `no_key`.
    pub fn with_endings<'a>(
        &'a self,
        no_key: &'a Key,
    ) -> impl Iterator<Item = (&'a Key, &'a Slot)> {
        self.writes.iter().chain(self.endings.iter().map(move |ending| (no_key, ending)))
    }

    /// How long the ending of a drop has to live. It has to reach a node that was away for as long as that keeps
    /// a hidden record of a dropped entry, which would otherwise beat the key's next write.
    pub fn longest_life(&self, now: Instant) -> Duration {
        let ends = self.slots().filter_map(|(_, slot)| slot.forgotten_at());
        ends.fold(Duration::ZERO, |longest, end| longest.max(end - now))
    }

    /// The dots of the tombstones, oldest first. Those that are listed as conflicts come last, and only
    /// `with_listed`.
    pub fn tombstone_dots(&self, with_listed: bool) -> Vec<Dot> {
        if self.tombstone_count() == 0 {
            return Vec::new();
        }
        let mut tombstones = Vec::new();
        for (key, Slot { entry, .. }) in self.slots().chain(self.rivals()) {
            let is_listed = || self.get(key).is_some_and(|shown| !shown.entry.is_tombstone());
            if entry.is_tombstone() && (with_listed || !is_listed()) {
                tombstones.push((is_listed(), entry.fortune, entry.dot));
            }
        }
        tombstones.sort_unstable();
        tombstones.into_iter().map(|(.., dot)| dot).collect()
    }

    fn shows_value(&self, key: &str) -> usize {
        self.get(key).is_some_and(|slot| slot.entry.content.value().is_some()).into()
    }

    /// Counts the slots that come in place of others.
    fn exchange(&mut self, key: &str, old: &[Slot], new: &[Slot]) {
        for slot in old.iter() {
            self.totals.count(key, slot, -1);
        }
        for slot in new {
            self.totals.count(key, slot, 1);
            self.due = earliest(self.due, slot.due());
        }
    }

    /// Sets the writes of a key, the one to show first, and returns those that it had.
    pub(super) fn set(&mut self, key: &Key, writes: Vec<Slot>) -> Vec<Slot> {
        self.exchange(key, &[], &writes);
        self.written_here |= writes.iter().any(|slot| slot.own && slot.entry.firsthand);
        self.values -= self.shows_value(key);
        match (writes.len() > 1).then(|| combine(&mut writes.iter())).flatten() {
            Some(combination) => self.combined.insert(key.clone(), Slot::new(combination.shown)),
            None => self.combined.remove(key),
        };
        let earlier = self.writes.set(key, writes);
        self.values += self.shows_value(key);
        self.exchange(key, &earlier, &[]);
        self.come_across(key, &earlier);
        earlier
    }

    pub(super) fn set_endings(&mut self, endings: Vec<Slot>) {
        let earlier = std::mem::take(&mut self.endings);
        self.exchange("", &earlier, &endings);
        self.endings = endings;
        self.come_across("", &earlier);
    }

    /// Takes those of the `earlier` writes that are no longer live off what is left to sweep.
    fn come_across(&mut self, key: &str, earlier: &[Slot]) {
        let Some(mut unswept) = self.unswept.take() else { return };
        let has_gone = |old: &&Slot| {
            old.is_live()
                && unswept.dots.contains(old.entry.dot)
                && !self.find(key, old.entry.dot).is_some_and(Slot::is_live)
        };
        unswept.left = unswept.left.saturating_sub(earlier.iter().filter(has_gone).count() as u64);
        self.unswept = Some(unswept).filter(|unswept| unswept.left > 0);
    }
}
