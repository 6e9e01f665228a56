//! Lists that many nodes publish alike, as Pirania does its vouchers. Were each publication a write,
//! every entry would change its author, travel and run hooks once for each node. So the write is put
//! off, and is made only if no later one has come by the time that it matters.

use super::State;
use super::expiring::is_earlier;
use super::write::Write;
use crate::codec::binary::hash_with;
use crate::entry::{KeySet, Life, Slot, TypeId, Value};
use crate::time::{Duration, Instant, earliest};

/// An insert is a shared list if so many of its values are held under other authors. A lease that
/// has moved is one, and no router gains a hundred at once.
const MANY: usize = 100;
/// It also is if so many of those were in this node's last insert into the type.
const AGAIN: usize = 2;

/// The part of an insert that has been put off.
struct Deferred {
    write: Write,
    born: Instant,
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
}

fn mark(key: &str, value: &Option<Value>) -> u32 {
    hash_with(value.as_ref().map_or(0, Value::hash), 0, key.as_bytes()) as u32
}

fn shows(slot: &Slot, value: &Option<Value>) -> bool {
    slot.is_live() && value.as_ref().is_some_and(|value| value.hash() == slot.entry.content.hash())
}

impl Republisher {
    /// Takes from an expiring write what can be put off.
    pub fn split(&self, write: &mut Write, state: &State, now: Instant) -> Split {
        let Write { id, values, ttl, .. } = write;
        let (mut keys, mut marks, mut is_shared) = (KeySet::default(), Vec::new(), Vec::new());
        for (key, value) in values.iter() {
            keys.add(key);
            marks.push(mark(key, value));
            is_shared.push(state.tables.slot(id, key).is_some_and(|slot| {
                // If this node dies, the entry is to have had half of what it asked for at least.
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
        let own = values
            .iter()
            .filter(|(key, _)| state.tables.slot(id, key).is_some_and(|slot| slot.own))
            .count();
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
        Split { write: Write { ttl: *ttl, ..Write::new(id.clone(), taken) }, marks, keys }
    }

    pub fn record(&mut self, Split { write, marks, keys }: Split, state: &State, now: Instant) {
        self.last.retain(|(id, ..)| *id != write.id && state.tables.get(id).is_some());
        self.last.push((write.id.clone(), marks, now + write.ttl));
        for earlier in self.deferred.iter_mut().filter(|earlier| earlier.write.id == write.id) {
            earlier.write.values.retain(|(key, _)| !keys.contains(key));
            earlier.due = now;
        }
        let step = write.ttl / 16;
        let lead = step
            + Duration::from_millis(
                (hash_with(state.author.process.into(), 0, &[]) % (step.unsigned_millis() + 1))
                    as i64,
            );

        self.deferred.push(Deferred { write, born: now, lead, due: now });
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

    /// A write that cannot wait any longer, and when it was asked for.
    pub fn take_due(&mut self, state: &State, now: Instant) -> Option<(Write, Instant)> {
        let index = self.deferred.iter().position(|deferred| deferred.due <= now)?;
        let Deferred { write, born, lead, due, .. } = &mut self.deferred[index];
        let (mut urgent, mut next) = (Vec::new(), None);
        for (key, value) in std::mem::take(&mut write.values) {
            let slot = state.tables.slot(&write.id, &key);
            let life = slot.and_then(|slot| slot.entry.life);
            if *born + write.ttl <= now
                || life.is_some_and(|life| !is_earlier(life.born, *born, now))
            {
                continue;
            }
            // A rival that is older has to yield now.
            let ends = life.filter(|_| slot.is_some_and(|slot| shows(slot, &value)));
            let wait = ends.map(|life| life.deadline - *lead).filter(|at| *at > now);
            next = earliest(next, wait);
            if wait.is_some() { &mut write.values } else { &mut urgent }.push((key, value));
        }
        let made = (Write { ttl: write.ttl, ..Write::new(write.id.clone(), urgent) }, *born);
        match next {
            Some(next) => *due = next,
            None => {
                self.deferred.remove(index);
            }
        }
        Some(made)
    }
}
