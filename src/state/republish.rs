//! Lists that many nodes publish alike, as Pirania does its vouchers. Were each publication a write,
//! every entry would change its author, travel and run hooks once for each node. So the write is put
//! off, and is made only if no later one has come by the time that it matters.
//!
//! A node can lose power before that time. So it gives a neighbour a short *deposit*, by which the neighbour
//! can prolong the entries in its place.

use super::State;
use super::expiring::is_earlier;
use super::table::Table;
use super::write::Write;
use crate::codec::binary::{Put, Reader, hash, hash_with};
use crate::entry::limits::MAX_TTL;
use crate::entry::{Cause, Dots, FORTUNES, KeySet, Life, Slot, TypeId, Value};
use crate::error::Result;
use crate::time::{Duration, Instant, earliest};

/// An insert is a shared list if so many of its values are held under other authors. A lease that
/// has moved is one, and no router gains a hundred at once.
const MANY: usize = 100;
/// It also is if so many of those were in this node's last insert into the type.
const AGAIN: usize = 2;

/// With so many writes put off, no more deposits are taken.
const MAX_DEFERRED: usize = 128;
/// A deposit has to fit the smallest datagram.
const MAX_DEPOSIT: usize = 400;
const MAX_EXCEPTIONS: usize = MAX_DEPOSIT / 4;

/// The part of an insert that has been put off.
pub struct Deferred {
    pub write: Write,
    /// When it was asked for.
    pub born: Instant,
    /// If it is not this node's, it is from a neighbour's deposit.
    pub is_own: bool,
    /// How long before the held entries end it is made. Nodes differ in this, so that one goes first.
    lead: Duration,
    due: Instant,
}

#[derive(Default)]
pub struct Republisher {
    /// For each type, hashes of the keys and values of this node's last insert, and when that ends.
    last: Vec<(TypeId, Vec<u32>, Instant)>,
    deferred: Vec<Deferred>,
}

/// What [`Republisher::split`] has taken from an insert. It counts once the rest has succeeded.
pub struct Split {
    write: Write,
    marks: Vec<u32>,
    keys: KeySet,
    /// What to give a neighbour, if anything is put off.
    pub deposit: Option<Vec<u8>>,
}

fn mark(key: &str, value: &Option<Value>) -> u32 {
    hash_with(value.as_ref().map_or(0, Value::hash), 0, key.as_bytes()) as u32
}

fn shows(slot: &Slot, value: &Option<Value>) -> bool {
    slot.is_live() && value.as_ref().is_some_and(|value| value.hash() == slot.entry.content.hash())
}

fn key_mark(key: &str) -> [u8; 4] {
    (hash(key.as_bytes()) as u32).to_be_bytes()
}

/// Describes what is put off to a neighbour, which holds the same entries: by their dots, less the keys that
/// have those dots and are not meant.
fn deposit(Write { id, values, ttl, .. }: &Write, state: &State) -> Option<Vec<u8>> {
    let table = state.tables.get(id).filter(|_| !values.is_empty())?;
    let (mut keys, mut dots) = (KeySet::default(), Vec::new());
    for (key, _) in values {
        keys.add(key);
        dots.extend(table.get(key).map(|slot| slot.entry.dot));
    }
    let (dots, mut deposit) = (Dots::from(dots), Vec::new());
    id.encode(&mut deposit);
    deposit.number(ttl.secs());
    dots.encode(&mut deposit);
    for (key, slot) in table.slots() {
        if dots.contains(slot.entry.dot) && slot.is_live() && !keys.contains(key) {
            deposit.extend(key_mark(key));
        }
    }
    Some(deposit)
}

impl Republisher {
    /// Takes from an expiring write what can be put off.
    pub fn split(
        &self,
        write: &mut Write,
        can_deposit: bool,
        state: &State,
        now: Instant,
    ) -> Split {
        let Write { id, values, ttl, .. } = write;
        let (mut keys, mut marks, mut is_shared) = (KeySet::default(), Vec::new(), Vec::new());
        let mut own = 0;
        for (key, value) in values.iter() {
            let slot = state.tables.slot(id, key);
            own += usize::from(slot.is_some_and(|slot| slot.own));
            keys.add(key);
            marks.push(mark(key, value));
            is_shared.push(slot.is_some_and(|slot| {
                // An entry that is past half its life would soon have to be written anyway.
                let lasts = |life: Life| life.ttl() == *ttl && life.deadline - now >= *ttl / 2;
                shows(slot, value)
                    && !slot.own
                    && slot.entry.author != state.author.hostname
                    && slot.entry.life.is_some_and(lasts)
            }));
        }
        if is_shared.iter().filter(|is| **is).count() < MANY {
            let last = self
                .last
                .iter()
                .find(|last| last.0 == *id && now < last.2)
                .map_or(&[][..], |l| &l.1);
            for (is, mark) in is_shared.iter_mut().zip(&marks) {
                *is = *is && last.contains(mark);
            }
        }
        // Each author of a part of the list would send its own renewals. So a node that has most of it takes
        // over the rest, but not an entry that has only just been taken over.
        if own >= MANY.max(values.len() / 2) {
            for (is, (key, _)) in is_shared.iter_mut().zip(values.iter()) {
                *is &= state.tables.slot(id, key).is_some_and(|slot| slot.entry.extra.is_some());
            }
        }
        let mut taken = Vec::new();
        // Of a key that is named twice, the last counts.
        if is_shared.iter().filter(|is| **is).count() >= AGAIN && keys.len() == values.len() {
            for (pair, is_shared) in std::mem::take(values).into_iter().zip(is_shared) {
                if is_shared { &mut taken } else { &mut *values }.push(pair);
            }
        }
        let mut put_off = Write { ttl: *ttl, ..Write::new(id.clone(), taken) };
        let deposit = deposit(&put_off, state).filter(|it| it.len() <= MAX_DEPOSIT && can_deposit);
        if deposit.is_none() {
            values.append(&mut put_off.values);
        }
        Split { write: put_off, marks, keys, deposit }
    }

    pub fn record(&mut self, Split { write, marks, keys, .. }: Split, state: &State, now: Instant) {
        self.last.retain(|(id, ..)| *id != write.id && state.tables.get(id).is_some());
        self.last.push((write.id.clone(), marks, now + write.ttl));
        let step = write.ttl / 16;
        let spread = hash_with(state.author.process.into(), 0, &[]) % (step.unsigned_millis() + 1);
        let lead = step + Duration::from_millis(spread as i64);
        self.defer(Deferred { write, born: now, is_own: true, lead, due: now }, &keys);
    }

    /// Takes a neighbour's [`Split::deposit`].
    pub fn take_deposit(&mut self, deposit: &[u8], state: &State, now: Instant) -> Result<()> {
        let mut input = Reader(deposit);
        let id = TypeId::decode(&mut input)?.for_users()?;
        let ttl = Duration::from_secs(input.number()?.min(MAX_TTL.into()) as u32);
        let (dots, exceptions) = (Dots::decode(&mut input)?, input.0.as_chunks().0);
        let (mut keys, mut values) = (KeySet::default(), Vec::new());
        for (key, slot) in state.tables.get(&id).into_iter().flat_map(Table::slots) {
            if dots.contains(slot.entry.dot)
                && slot.entry.life.is_some()
                && let Some(value) = slot.entry.content.value()
                && !exceptions.iter().take(MAX_EXCEPTIONS).any(|it| *it == key_mark(key))
            {
                keys.add(key);
                values.push((key.clone(), Some(value.clone())));
            }
        }
        if self.deferred.len() < MAX_DEFERRED {
            // The neighbour itself goes first, if it can.
            let (write, lead) = (Write { ttl, ..Write::new(id, values) }, ttl / 32);
            self.defer(Deferred { write, born: now, is_own: false, lead, due: now }, &keys);
        }
        Ok(())
    }

    /// Adds a write, which takes the place of the earlier ones for these `keys`.
    fn defer(&mut self, new: Deferred, keys: &KeySet) {
        for earlier in &mut self.deferred {
            if earlier.write.id == new.write.id && earlier.is_own == new.is_own {
                earlier.write.values.retain(|(key, _)| !keys.contains(key));
                earlier.due = new.due;
            }
        }
        self.deferred.push(new);
    }

    /// Has a type's deferred writes looked at again, since its entries have changed. With `at_once`
    /// they are made.
    pub fn review(&mut self, id: Option<&TypeId>, at_once: bool, now: Instant) {
        for deferred in &mut self.deferred {
            if id.is_none_or(|id| *id == deferred.write.id) {
                deferred.due = now;
                if at_once {
                    deferred.lead = deferred.lead + deferred.write.ttl;
                }
            }
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.deferred.iter().map(|deferred| deferred.due).min()
    }

    /// The part of a deferred write that cannot wait any longer.
    pub fn take_due(&mut self, state: &State, now: Instant) -> Option<Deferred> {
        let index = self.deferred.iter().position(|deferred| deferred.due <= now)?;
        let deferred = &mut self.deferred[index];
        let Deferred { born, is_own, lead, .. } = *deferred;
        let write = &mut deferred.write;
        let (mut urgent, mut next) = (Vec::new(), None);
        for (key, value) in std::mem::take(&mut write.values) {
            let slot = state.tables.slot(&write.id, &key);
            let life = slot.and_then(|slot| slot.entry.life);
            let is_shown = slot.is_some_and(|slot| shows(slot, &value));
            if born + write.ttl <= now
                || life.is_some_and(|life| !is_earlier(life.born, born, now))
                || !(is_own || is_shown)
            {
                continue;
            }
            // A rival that is older has to yield now.
            let ends = life.filter(|_| is_shown);
            let wait = ends.map(|life| life.deadline - lead).filter(|at| *at > now);
            next = earliest(next, wait);
            if wait.is_some() { &mut write.values } else { &mut urgent }.push((key, value));
        }
        let write = Write { ttl: write.ttl, ..Write::new(write.id.clone(), urgent) };
        match next {
            Some(next) => deferred.due = next,
            None => {
                self.deferred.remove(index);
            }
        }
        Some(Deferred { write, born, is_own, lead, due: now })
    }
}

impl State {
    /// Gives the entries that a deposit names the lifetime of its insert. Each keeps its dot and its counter, so
    /// it still yields to any write, removal or drop that has seen it. Its fortune rises by the seconds gained, so
    /// that the longest life wins.
    pub fn prolong(&mut self, Deferred { write, born, .. }: Deferred, now: Instant) {
        // The lifetime of a protected entry is signed.
        if self.tables.is_protected(&write.id) {
            return;
        }
        for (key, _) in &write.values {
            if let Some(held) = self.tables.slot(&write.id, key)
                && let Some(life) = held.entry.life
            {
                let mut slot = held.clone();
                let gained = (born - life.born).secs() as u32;
                slot.entry.fortune =
                    slot.entry.fortune.saturating_add(gained + 1).min(FORTUNES.end - 1);
                slot.entry.life = Some(Life::new(born, born + write.ttl));
                slot.succeed(held);
                self.tables.replace(&write.id, key, slot, Cause::Rewrite, now);
            }
        }
    }
}
