//! Merging an entry of an expiring type.
//!
//! A key has one entry: the one with the highest rank, which goes by the write counter first. A router that
//! reboots starts counting again, so its new write can have a lower counter than an older one. A node that
//! knows which write is the later one then *reissues* it: it sends the same write with a higher counter.

use std::cmp::Ordering;

use super::State;
use super::arrival::{Merged, NoRoom, Outcome};
use super::merge::Fate;
use super::protected::displaced;
use super::room::Writer;
use crate::entry::seen::Seen;
use crate::entry::{Cause, Entry, Key, Life, Signature, Slot, TypeId};
use crate::time::{Duration, Instant};
use crate::trust::Rules;

/// An entry does not age while it is in transit. This is the most that the age of an entry from this
/// node's previous boot can be short by.
const TRANSIT: Duration = Duration::from_mins(1);
/// Two clocks differ by up to one part in this many.
const DRIFT: i64 = 1000;
/// Each hop rounds an age to a millisecond.
const ROUNDING: Duration = Duration::from_millis(2);
/// How often one write is reissued at most. Each older entry takes one reissue, so only junk gets this far.
const MAX_REISSUES: u8 = 64;
/// How often it is reissued above entries that have the writer's hostname and may be later. Another router
/// with the same hostname, whose write really is later, outlasts this many.
const MAX_DOUBTFUL_REISSUES: u8 = 8;

/// Whether another node's write, `born` then by its age, certainly came before this node's `own` write.
pub fn is_earlier(born: Instant, own: Instant, now: Instant) -> bool {
    born + (now - own) / DRIFT + ROUNDING < own
}

/// The same write, ranked above `other`. Every node computes the same result. If `other` `is_replaced`, as only
/// this node knows, the write then says so, or the other's writer would defend that.
fn reissued(write: &Entry, other: &Entry, is_replaced: bool) -> Option<Entry> {
    let mut entry = write.clone();
    entry.follow(other);
    if let (Some(own), Some(other)) = (&mut entry.life, other.life) {
        own.horizon = own.horizon.max(other.horizon);
    }
    let mut seen = Seen::of(write);
    if is_replaced {
        seen.writes.insert(0, other.dot);
    }
    seen.inherit(write, other);
    seen.reissues = seen.reissues.checked_add(1).filter(|count| *count <= MAX_REISSUES)?;
    (!entry.dot.is_derived() && seen.attach(&mut entry)).then_some(entry)
}

/// Whether any node may reissue `write` above `other`, because the write itself says that it replaced that.
/// Only the writer can reissue a signed write, since it needs a new signature.
fn anyone_may_reissue(write: &Entry, other: &Entry, rules: Option<&Rules>) -> bool {
    // Such a write may be an echo from an upstream peer, against which the author defends its own copy.
    let may_be_echo = write.author == other.author && other.firsthand && !write.firsthand;
    write.saw(other)
        && !other.saw(write)
        && !may_be_echo
        && Signature::of(write).is_none()
        && rules.is_none()
}

/// Whether this node's `own` write is later than `winner`, which outranks it. Only the writer goes by ages.
/// Other nodes see ages that are short by the transit, and would keep outranking each other.
pub fn own_is_later(own: &Entry, winner: &Entry, hostname: &str, now: Instant) -> bool {
    let (Some(life), Some(other)) = (own.life, winner.life) else { return false };
    if own.dot == winner.dot {
        return false;
    }
    let may_doubt = Seen::of(own).reissues < MAX_DOUBTFUL_REISSUES;
    if winner.author == own.author && winner.firsthand != own.firsthand {
        // One of the two has come back through an upstream peer. The author's own copy stands, unless it
        // had expired before the other was written. An author that knows better outlasts that claim.
        return own.firsthand || (other.deadline < life.born && may_doubt);
    }
    let may_be_of_earlier_boot =
        *winner.author == *hostname && other.born < life.born + TRANSIT && may_doubt;
    !winner.saw(own)
        && (own.saw(winner) || is_earlier(other.born, life.born, now) || may_be_of_earlier_boot)
}

impl State {
    pub(super) fn merge_expiring(
        &mut self,
        id: &TypeId,
        key: &Key,
        entry: Entry,
        cause: Cause,
        now: Instant,
    ) -> Merged {
        let endings = self.tables.endings(id);
        if endings.fate(key, &entry) != Fate::Live {
            return Ok(Outcome::Known);
        }
        let counts =
            |held: &&Slot| !held.is_leftover() && endings.fate(key, &held.entry) == Fate::Live;
        let expired = entry.expired(now);
        let Some(mut held) = self.tables.slot(id, key).filter(counts).cloned() else {
            return if expired {
                Ok(Outcome::Known)
            } else {
                self.take_expiring(id, key, Slot::new(entry), cause, now)
            };
        };
        let hidden = held.is_hidden();
        match entry.rank().cmp(&held.entry.rank()) {
            Ordering::Greater => self.merge_higher(id, key, held, entry, cause, now),
            Ordering::Equal if expired && !hidden => {
                held.hide(now);
                self.tables.replace(id, key, held, Cause::Expiry, now);
                Ok(Outcome::Taken)
            }
            Ordering::Equal if hidden && !expired => Ok(Outcome::Beaten),
            Ordering::Equal => Ok(Outcome::Known),
            Ordering::Less => {
                if anyone_may_reissue(&entry, &held.entry, self.tables.rules(id))
                    && let Some(again) = reissued(&entry, &held.entry, false)
                {
                    let outcome =
                        self.take_expiring(id, key, Slot::new(again), Cause::Rewrite, now)?;
                    return Ok(if outcome == Outcome::Taken { Outcome::Beaten } else { outcome });
                }
                // The held entry has to be remembered for as long as the loser may live elsewhere.
                if let (Some(own), Some(other)) = (held.entry.life, entry.life)
                    && own.horizon < other.horizon
                {
                    held.entry.life = Some(Life { horizon: other.horizon, ..own });
                    self.tables.restore(id, key, held);
                }
                Ok(if expired && hidden { Outcome::Known } else { Outcome::Beaten })
            }
        }
    }

    /// Takes an `entry` that outranks the one `held`. If the held one is the later write, it is reissued.
    fn merge_higher(
        &mut self,
        id: &TypeId,
        key: &Key,
        held: Slot,
        entry: Entry,
        cause: Cause,
        now: Instant,
    ) -> Merged {
        let rules = self.tables.rules(id);
        let defends_own = held.own
            && (rules.is_some() || Signature::of(&held.entry).is_none())
            && own_is_later(&held.entry, &entry, &self.author.hostname, now);
        // A neighbour of an upstream node may have forgotten a value, and so have taken its echo for a new write. If
        // the held entry came through upstream too, that neighbour may have given in on purpose, to end a contest,
        // which stands unless this node has itself written over that value.
        let is_echo = rules.is_none()
            && (held.entry.firsthand || held.has_overwritten(&entry))
            && held.has_replaced_own(&entry, &self.author.hostname);
        // Its writer may have reissued a write before hearing that it was replaced.
        let is_replaced = is_echo || (rules.is_none() && held.knows_as_replaced(&entry));
        if (defends_own || is_replaced || anyone_may_reissue(&held.entry, &entry, rules))
            && let Some(again) = reissued(&held.entry, &entry, is_replaced)
            && let Some(slot) =
                self.trust.sign_again(id, rules, key, Slot { entry: again, ..held.clone() })
        {
            self.tables.replace(id, key, slot, Cause::Rewrite, now);
            return Ok(Outcome::Beaten);
        }
        let came_expired = entry.expired(now);
        let mut slot = Slot::new(entry);
        if slot.entry.dot == held.entry.dot {
            slot.own = held.own;
            // A reissue must not make the write live longer. Its TTL may be signed, so its birth moves.
            // A copy with a higher fortune has been prolonged on purpose.
            if slot.entry.fortune <= held.entry.fortune
                && let (Some(life), Some(own)) = (&mut slot.entry.life, held.entry.life)
            {
                let lateness = (life.deadline - own.deadline).max(Duration::ZERO);
                life.born = life.born - lateness;
                life.deadline = life.deadline - lateness;
            }
        } else if slot.entry.saw(&held.entry) {
            self.author.check_for_namesake(id, &slot.entry, &held.entry);
        }
        let has_expired_here = slot.entry.expired(now) && !came_expired;
        let outcome = self.take_expiring(id, key, slot, cause, now)?;
        Ok(if has_expired_here { Outcome::Beaten } else { outcome })
    }

    fn take_expiring(
        &mut self,
        id: &TypeId,
        key: &Key,
        mut slot: Slot,
        cause: Cause,
        now: Instant,
    ) -> Merged {
        let held = self.tables.slot(id, key);
        if let Some(held) = held {
            slot.entry.fill_from(&held.entry);
            slot.succeed(held);
            if self.tables.rules(id).is_none() {
                slot.bury(&held.entry);
            }
        }
        if slot.entry.expired(now) {
            slot.hide(now);
        } else if slot.entry.is_withheld() {
            return Ok(Outcome::Wanted);
        }
        let growth = slot.weight(key).saturating_sub(held.map_or(0, |held| held.weight(key)));
        self.claim_room(id, growth, Writer::Peer, now)
            .map_err(|error| NoRoom { error, needed: Some(growth) })?;
        displaced::keep_expiring(&mut self.tables, id, key, &slot.entry);
        self.tables.replace(id, key, slot, cause, now);
        Ok(Outcome::Taken)
    }
}
