//! Merging an entry of an expiring type. A key has one entry, the one with the highest rank. Where
//! that contradicts the order in time, a node *repeats* the later write: it gives it a higher counter.

use std::cmp::Ordering;

use super::arrival::Outcome;
use super::entry::{Entry, Life};
use super::merge::Fate;
use super::seen::Seen;
use super::slot::Slot;
use super::trust::Signature;
use super::type_id::{Key, TypeId};
use super::{Cause, Millis, State};
use crate::error::Result;

/// The most that transit can have taken from the age of this node's own entry of an earlier boot.
const TRANSIT: Millis = 60 * 1000;
/// Two clocks differ by up to one part in so many, and each hop rounds an age to a millisecond.
const DRIFT: Millis = 1000;
const ROUNDING: Millis = 2;
/// How often one write is repeated. Each old entry takes one repeat, so only junk gets this far.
const MAX_REISSUES: u8 = 64;
/// How often that is above entries with the writer's hostname that may be later. A namesake whose
/// write is the later one outlasts these.
const MAX_DOUBTFUL_REISSUES: u8 = 8;

/// Whether another node's write, `born` then by its age, certainly came before this node's `own`.
pub(super) fn is_earlier(born: Millis, own: Millis, now: Millis) -> bool {
    born + (now - own) / DRIFT + ROUNDING < own
}

/// The same write, ranked above `other`. Every node makes the same of the two.
fn reissued(write: &Entry, other: &Entry) -> Option<Entry> {
    let (mut entry, mut seen) = (write.clone(), Seen::of(write));
    entry.follow(other);
    if let (Some(own), Some(other)) = (&mut entry.life, other.life) {
        own.horizon = own.horizon.max(other.horizon);
    }
    seen.reissues = seen.reissues.checked_add(1).filter(|reissues| *reissues <= MAX_REISSUES)?;
    (!entry.dot.is_derived() && seen.attach(&mut entry)).then_some(entry)
}

/// Whether any node may repeat `write` above `other`.
fn supersedes(write: &Entry, other: &Entry) -> bool {
    // That one may be an echo from an upstream peer, against which the author defends its own copy.
    let may_be_echo = write.author == other.author && other.firsthand && !write.firsthand;
    write.saw(other) && !other.saw(write) && !may_be_echo
}

impl State {
    pub(super) fn merge_expiring(
        &mut self,
        id: &TypeId,
        key: &Key,
        entry: Entry,
        cause: Cause,
        now: Millis,
    ) -> Result<Outcome> {
        let sieve = self.sieve(id);
        if sieve.fate(key, &entry) != Fate::Live {
            return Ok(Outcome::Known);
        }
        let counts =
            |held: &&Slot| !held.is_leftover() && sieve.fate(key, &held.entry) == Fate::Live;
        let expired = entry.expired(now);
        let Some(mut held) = self.slot(id, key).filter(counts).cloned() else {
            return match expired {
                true => Ok(Outcome::Known),
                false => self.take(id, key, Slot::new(entry), cause, now),
            };
        };
        let hidden = held.is_hidden();
        match entry.rank().cmp(&held.entry.rank()) {
            Ordering::Greater => self.meet_higher(id, key, held, entry, cause, now),
            Ordering::Equal if expired && !hidden => {
                held.hide(now);
                self.replace(id, key, held, Cause::Expiry, now);
                Ok(Outcome::Taken)
            }
            Ordering::Equal if hidden && !expired => Ok(Outcome::Beaten),
            Ordering::Equal => Ok(Outcome::Known),
            Ordering::Less => {
                if self.may_reissue(id, &entry, &held.entry)
                    && let Some(again) = reissued(&entry, &held.entry)
                {
                    let taken = self.take(id, key, Slot::new(again), Cause::Rewrite, now)?;
                    return Ok(if taken == Outcome::Taken { Outcome::Beaten } else { taken });
                }
                if let (Some(own), Some(other)) = (held.entry.life, entry.life)
                    && own.horizon < other.horizon
                {
                    held.entry.life = Some(Life { horizon: other.horizon, ..own });
                    self.restore(id, key, held);
                }
                Ok(if expired && hidden { Outcome::Known } else { Outcome::Beaten })
            }
        }
    }

    /// A signed entry stays as it is. Only its writer can repeat it, with a new signature.
    fn may_reissue(&self, id: &TypeId, write: &Entry, other: &Entry) -> bool {
        supersedes(write, other) && Signature::of(write).is_none() && self.rules(id).is_none()
    }

    /// Takes an `entry` that outranks the one `held`, unless that is the later write.
    fn meet_higher(
        &mut self,
        id: &TypeId,
        key: &Key,
        held: Slot,
        entry: Entry,
        cause: Cause,
        now: Millis,
    ) -> Result<Outcome> {
        let is_protected = self.rules(id).is_some();
        let defends = held.own
            && (is_protected || Signature::of(&held.entry).is_none())
            && self.defends(&held.entry, &entry, now);
        if (defends || self.may_reissue(id, &held.entry, &entry))
            && let Some(again) = reissued(&held.entry, &entry)
            && let Some(slot) = self.signed_again(id, key, Slot { entry: again, ..held.clone() })
        {
            self.replace(id, key, slot, Cause::Rewrite, now);
            return Ok(Outcome::Beaten);
        }
        let expired = entry.expired(now);
        let mut slot = Slot::new(entry);
        if slot.entry.dot == held.entry.dot {
            slot.own = held.own;
            // A repeat is the same write, and lives no longer. Its TTL stays, since that may be signed.
            if let (Some(life), Some(own)) = (&mut slot.entry.life, held.entry.life) {
                let lateness = (life.deadline - own.deadline).max(0);
                (life.born, life.deadline) = (life.born - lateness, life.deadline - lateness);
            }
        } else if slot.entry.saw(&held.entry) {
            self.note_namesake(id, &slot.entry, &held.entry);
        }
        let has_ended_here = slot.entry.expired(now) && !expired;
        let taken = self.take(id, key, slot, cause, now)?;
        Ok(if has_ended_here { Outcome::Beaten } else { taken })
    }

    /// Whether this node's own write is later than `winner`. Only the writer can tell: ages stand
    /// still in transit, so other nodes would chase each other.
    pub(super) fn defends(&self, own: &Entry, winner: &Entry, now: Millis) -> bool {
        let (Some(life), Some(other)) = (own.life, winner.life) else { return false };
        if own.dot == winner.dot {
            return false;
        }
        if winner.author == own.author && winner.firsthand != own.firsthand {
            // One of the two came round through an upstream peer. The author's own copy stands.
            return own.firsthand;
        }
        let may_be_of_earlier_boot = winner.author == self.hostname
            && other.born < life.born + TRANSIT
            && Seen::of(own).reissues < MAX_DOUBTFUL_REISSUES;
        !winner.saw(own)
            && (own.saw(winner) || is_earlier(other.born, life.born, now) || may_be_of_earlier_boot)
    }

    fn take(
        &mut self,
        id: &TypeId,
        key: &Key,
        mut slot: Slot,
        cause: Cause,
        now: Millis,
    ) -> Result<Outcome> {
        let held = self.slot(id, key);
        if let Some(held) = held {
            slot.entry.fill_from(&held.entry);
            slot.succeed(held);
        }
        if slot.entry.expired(now) {
            slot.hide(now);
        } else if slot.entry.is_withheld() {
            return Ok(Outcome::Wanted);
        }
        let growth = slot.weight(key).saturating_sub(held.map_or(0, |held| held.weight(key)));
        self.claim_room(id, growth, false, now).inspect_err(|_| self.refused = Some(growth))?;
        self.keep_displaced(id, key, &slot.entry);
        self.replace(id, key, slot, cause, now);
        Ok(Outcome::Taken)
    }
}
