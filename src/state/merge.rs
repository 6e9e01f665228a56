//! Merging an entry from elsewhere.

use std::cmp::Ordering;

use super::lineage::{self, Version};
use super::trust::Seal;
use super::{Cause, Content, Entry, Key, Kind, Life, Millis, Slot, State, TypeId};
use crate::control::OPERATOR;
use crate::error::Result;

/// The most that transit can have taken from the age of this node's own entry of an earlier boot.
const TRANSIT: Millis = 60 * 1000;
/// Two clocks differ by up to one part in so many, and each hop rounds an age to a millisecond.
const DRIFT: Millis = 1000;
const ROUNDING: Millis = 2;

/// What became of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is now the key's entry.
    Taken,
    /// It changes nothing, and its sender needs no answer.
    Known,
    /// This node holds something that beats it, which its sender lacks.
    Beaten,
    /// It would win, but came without its value.
    Wanted,
}

/// Whether another node's write, `born` then by its age, certainly came before this node's `own`.
pub(super) fn is_earlier(born: Millis, own: Millis, now: Millis) -> bool {
    born + (now - own) / DRIFT + ROUNDING < own
}

/// The same write, ranked above `other`. Every node makes the same of the two.
fn repeated(write: &Version<'_>, other: &Version<'_>) -> Option<Entry> {
    let (mut entry, mut lineage) = (write.entry.clone(), write.lineage.clone());
    entry.follow(other.entry);
    if let (Some(own), Some(other)) = (&mut entry.life, other.entry.life) {
        own.horizon = own.horizon.max(other.horizon);
    }
    lineage.absorb(&other.lineage, true);
    // At the very top of the order nothing moves, and the lineage alone decides.
    let counted = entry.rank() == write.entry.rank() || lineage.repeat();
    (counted && lineage.attach(&mut entry)).then_some(entry)
}

/// `winner`, knowing what the entry that it displaces knew. A later write over it then counts as
/// having seen all that this node has shown.
fn heir(winner: &Version<'_>, loser: &Version<'_>, loser_is_own: bool) -> Entry {
    let (mut entry, mut lineage) = (winner.entry.clone(), winner.lineage.clone());
    let replaced = winner.saw(loser) || winner.lineage.is_same_write(&loser.lineage);
    // The loser's writer may yet repeat it: above an older expiring entry, or above its own.
    let is_final = match entry.kind() {
        Kind::Expiring => Some(replaced),
        Kind::Multiwriter if replaced || loser_is_own => Some(true),
        Kind::Multiwriter => (entry.author != loser.entry.author).then_some(true),
    };
    if let Some(is_final) = is_final
        && !lineage::field(loser.entry).is_empty()
        && !loser.saw(winner)
    {
        lineage.absorb(&loser.lineage, is_final);
        if lineage != winner.lineage {
            lineage.attach(&mut entry);
        }
    }
    entry
}

impl State {
    /// Keeps the higher of `entry` and what the key holds. It fails only when a limit is reached.
    pub fn merge(
        &mut self,
        id: &TypeId,
        key: &Key,
        entry: Entry,
        cause: Cause,
        now: Millis,
    ) -> Result<Outcome> {
        self.merge_from(id, key, entry, (cause, ""), now)
    }

    /// [`State::merge`], with the hostname of the entry's sender.
    pub(crate) fn merge_from(
        &mut self,
        id: &TypeId,
        key: &Key,
        mut entry: Entry,
        from: (Cause, &str),
        now: Millis,
    ) -> Result<Outcome> {
        if OPERATOR
            && !self.policy.admins.is_empty()
            && let Some(outcome) = self.hold_back(id, key, &mut entry, from.0, now)
        {
            return Ok(outcome);
        }
        if self.is_gone(id, key, &entry) {
            return Ok(Outcome::Known);
        }
        let differs = |held: &&Slot| held.entry.content.hash() != entry.content.hash();
        let can_conflict = id.kind() == Kind::Multiwriter && !id.is_builtin();
        let held = can_conflict.then(|| self.slot(id, key).filter(differs)).flatten();
        let pair = held.map(|held| [held.entry.clone(), entry.clone()]);
        let outcome = self.keep_higher(id, key, entry, from, now)?;
        if let Some((mut pair, kept)) = pair.zip(self.slot(id, key)) {
            if kept.entry.content.hash() != pair[0].content.hash() {
                pair.swap(0, 1);
            }
            let [winner, loser] = &pair;
            // Whoever has the value lists it.
            if !matches!(loser.content, Content::Withheld(_))
                && Version::of(winner).is_rival_of(&Version::of(loser))
            {
                self.list_conflict(id, key, loser, Some(&winner.author), now);
            }
        }
        Ok(outcome)
    }

    pub(super) fn keep_higher(
        &mut self,
        id: &TypeId,
        key: &Key,
        entry: Entry,
        (cause, sender): (Cause, &str),
        now: Millis,
    ) -> Result<Outcome> {
        let expired = entry.expired(now);
        let held = self.slot(id, key).filter(|slot| !slot.is_leftover());
        let Some(mut held) = held.cloned() else {
            return match expired {
                true => Ok(Outcome::Known),
                false => self.take(id, key, Slot::new(entry), cause, now),
            };
        };
        let (hidden, order) = (held.is_hidden(), entry.rank().cmp(&held.entry.rank()));
        if order == Ordering::Equal {
            if expired && !hidden {
                held.hide(now);
                self.replace(id, key, held, Cause::Expiry, now);
                return Ok(Outcome::Taken);
            }
            return Ok(if hidden && !expired { Outcome::Beaten } else { Outcome::Known });
        }
        let (ours, theirs) = (Version::of(&held.entry), Version::of(&entry));
        // A signed entry stays as it is. Only its writer can repeat it, with a new signature.
        let is_guarded = self.guard(id).is_some_and(|guard| guard.protects(key));
        let is_fixed = is_guarded || Seal::of(&entry).or(Seal::of(&held.entry)).is_some();
        let ours_stands = order == Ordering::Greater
            && (!is_fixed || (is_guarded && held.is_own() && !id.is_builtin()))
            && (ours.supersedes(&theirs) || (held.is_own() && self.defends(&ours, &theirs, now)));
        // Once the repeat counts as having seen it, no other node would list it as a conflict.
        let is_unread = matches!(entry.content, Content::Withheld(_))
            && entry.content.hash() != held.entry.content.hash();
        if ours_stands && is_unread && entry.life.is_none() && !ours.saw(&theirs) {
            return Ok(Outcome::Wanted);
        }
        if ours_stands && let Some(entry) = repeated(&ours, &theirs) {
            let mut write = [(key.clone(), Slot { entry, ..held.clone() })];
            if !is_guarded || self.sign(id, &mut write).is_ok() {
                let [(_, slot)] = write;
                self.replace(id, key, slot, Cause::Rewrite, now);
                return Ok(Outcome::Beaten);
            }
        }
        let theirs_stands = match order {
            _ if is_fixed => false,
            Ordering::Less => theirs.supersedes(&ours),
            // Its author has it, and not this other write of its own. If that one comes back from
            // a backup, it has to find that it was replaced.
            _ => {
                let authors = [&*ours.entry.author, &*theirs.entry.author];
                id.kind() == Kind::Multiwriter
                    && authors == [sender; 2]
                    && theirs.lineage.is_known()
                    && ours.lineage.is_known()
                    && theirs.lineage.missed(&ours.lineage)
            }
        };
        if theirs_stands && let Some(mut again) = repeated(&theirs, &ours) {
            if order == Ordering::Greater {
                again.follow(&entry);
            }
            let taken = self.take(id, key, Slot::new(again), Cause::Rewrite, now)?;
            return Ok(if taken == Outcome::Taken { Outcome::Beaten } else { taken });
        }
        if order == Ordering::Less {
            if let (Some(own), Some(other)) = (held.entry.life, entry.life)
                && own.horizon < other.horizon
            {
                held.entry.life = Some(Life { horizon: other.horizon, ..own });
                self.restore(id, key, held);
            }
            return Ok(if expired && hidden { Outcome::Known } else { Outcome::Beaten });
        }
        // A clone under another name holds the write as its own, and does not speak for its writer.
        let is_its_writer = held.is_own() && held.entry.author == self.hostname;
        let mut slot =
            Slot::new(if is_fixed { entry.clone() } else { heir(&theirs, &ours, is_its_writer) });
        if !is_fixed && theirs.lineage.is_same_write(&ours.lineage) {
            slot.claim = held.claim;
            // A repeat is the same write, and lives no longer.
            if let (Some(life), Some(own)) = (&mut slot.entry.life, held.entry.life) {
                (life.born, life.deadline) = (own.born, own.deadline.min(life.deadline));
            }
        }
        let (ended, run) = (slot.entry.expired(now) && !expired, self.run);
        // A neighbour that lists itself under this name has been reported already.
        self.namesake |= entry.firsthand
            && !id.is_builtin()
            && entry.author == self.hostname
            && !theirs.lineage.is_of_run(run)
            && theirs.lineage.follows_run(run);
        let taken = self.take(id, key, slot, cause, now)?;
        Ok(if ended { Outcome::Beaten } else { taken })
    }

    /// Whether this node's own write has to be repeated above `winner`.
    pub(super) fn defends(&self, own: &Version<'_>, winner: &Version<'_>, now: Millis) -> bool {
        let same_author = winner.entry.author == own.entry.author;
        if own.lineage.is_same_write(&winner.lineage) {
            return false;
        }
        if let (Some(life), Some(other)) = (own.entry.life, winner.entry.life) {
            if same_author && winner.entry.firsthand != own.entry.firsthand {
                // One of the two came round through an upstream peer. The author's own copy stands.
                return own.entry.firsthand;
            }
            let older = is_earlier(other.born, life.born, now);
            let namesake = winner.entry.author == self.hostname;
            return !winner.saw(own) && (older || (namesake && other.born < life.born + TRANSIT));
        }
        let is_copy = winner.entry.fortune == own.entry.fortune;
        if !same_author || own.entry.author != self.hostname || is_copy || winner.saw(own) {
            return false;
        }
        // A write of this run is in no backup. Any other may be, and has to be shown to be unseen.
        let unseen = match winner.is_as_written() {
            true => winner.lineage.missed(&own.lineage),
            false => {
                winner.entry.changes == own.entry.changes
                    || own.lineage.is_unrelated_to(winner.entry.fortune)
            }
        };
        own.lineage.is_of_run(self.run) || (own.lineage.is_known() && unseen)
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
        } else if matches!(slot.entry.content, Content::Withheld(_)) {
            return Ok(Outcome::Wanted);
        }
        let growth = slot.weight(key).saturating_sub(held.map_or(0, |held| held.weight(key)));
        if let Err(error) = self.check_room(id, growth, false) {
            self.refused = Some(growth);
            return Err(error);
        }
        self.replace(id, key, slot, cause, now);
        Ok(Outcome::Taken)
    }
}
