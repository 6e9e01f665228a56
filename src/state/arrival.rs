//! Taking a write into the state: the checks around the [merge](super::merge).

use super::dots::Dots;
use super::entry::{Entry, FORTUNES};
use super::merge::Fate;
use super::slot::Slot;
use super::table::Unswept;
use super::type_id::{Key, Kind, TypeId};
use super::{Cause, Change, Millis, State, merge};
use crate::error::Result;

/// How long a write that has ended stays on show, after the last sign that its successor may be on
/// its way.
const PATIENCE: Millis = 30_000;

/// What became of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// This node now holds it.
    Taken,
    /// It changes nothing, and its sender needs no answer.
    Known,
    /// This node holds something that beats it, which its sender lacks.
    Beaten,
    /// It would be taken, but came without its value.
    Wanted,
}

/// What the writes of a key count against the state limit.
pub fn live_weight(key: &str, writes: &[Slot]) -> usize {
    writes.iter().filter(|slot| !slot.is_displaced()).map(|slot| slot.weight(key)).sum()
}

impl State {
    /// Merges a write from elsewhere. It fails only when a limit is reached. After an ending,
    /// [`State::sweep`] has to follow.
    pub fn merge(
        &mut self,
        id: &TypeId,
        key: &Key,
        mut entry: Entry,
        cause: Cause,
        now: Millis,
    ) -> Result<Outcome> {
        if !self.policy.admins.is_empty()
            && let Some(outcome) = self.hold_back(id, key, &mut entry, cause, now)
        {
            return Ok(outcome);
        }
        if entry.ends().is_none() && id.kind() == Kind::Expiring {
            return self.merge_expiring(id, key, entry, cause, now);
        }
        if let Some(outcome) = self.turn_away(id, key, &entry, now) {
            return Ok(outcome);
        }
        if let Some(held) = self.table(id).and_then(|table| table.find(key, entry.dot)) {
            entry.fill_from(&held.entry);
        }
        let slot = Slot::new(entry);
        if slot.entry.ends().is_some() {
            self.check_room_for_ending(id, &slot)?;
            return Ok(self.adopt(id, key, slot, cause, now));
        }
        if self.was_replaced_unsigned(id, key, &slot.entry) {
            self.owe_ending(id, slot.entry.dot);
            return Ok(Outcome::Known);
        }
        let held = self.writes_of(id, key);
        let merged = merge::merge_write(key, held.clone(), slot.clone(), self.sieve(id));
        if !merged.iter().any(|it| it.is_live() && it.entry.dot == slot.entry.dot) {
            return Ok(Outcome::Known);
        } else if slot.entry.is_withheld() {
            return Ok(Outcome::Wanted);
        }
        let growth = live_weight(key, &merged).saturating_sub(live_weight(key, &held));
        let lacks_room = self.check_room(id, growth, false).is_err();
        // Only a tombstone that is listed as a conflict is worth making room for.
        if lacks_room && merged[0].entry.is_tombstone() && self.may_end_in(id) {
            self.owe_ending(id, slot.entry.dot);
            return Ok(Outcome::Known);
        }
        self.claim_room(id, growth, false, now).inspect_err(|_| self.refused = Some(growth))?;
        Ok(self.adopt(id, key, slot, cause, now))
    }

    /// What to say to a multiwriter write or an ending that is no news.
    pub(super) fn turn_away(
        &self,
        id: &TypeId,
        key: &str,
        entry: &Entry,
        now: Millis,
    ) -> Option<Outcome> {
        match self
            .table(id)
            .and_then(|table| table.find(key, entry.dot))
            .filter(|it| !it.is_displaced())
        {
            Some(held) if held.entry.improves_on(entry) => Some(Outcome::Beaten),
            Some(held) if !entry.improves_on(&held.entry) => Some(Outcome::Known),
            _ if entry.ends().is_some() => entry.expired(now).then_some(Outcome::Known),
            _ => (self.sieve(id).fate(key, entry) != Fate::Live).then_some(Outcome::Known),
        }
    }

    /// Takes a write that has its room and counts by the policy, such as one that this node has made.
    pub fn adopt(
        &mut self,
        id: &TypeId,
        key: &Key,
        slot: Slot,
        cause: Cause,
        now: Millis,
    ) -> Outcome {
        if slot.entry.ends().is_some() {
            return self.adopt_ending(id, slot, cause, now);
        } else if id.kind() == Kind::Expiring {
            self.replace(id, key, slot, cause, now);
            return Outcome::Taken;
        }
        let (held, new) = (self.writes_of(id, key), slot.clone());
        let is_first_sight = held.iter().all(|it| it.entry.dot != new.entry.dot);
        let merged = merge::merge_write(key, held, slot, self.sieve(id));
        let earlier = self.put(id, key, merged, Some(new.entry.dot), cause, now);
        if let Some(unswept) = &mut self.table_mut(id).unswept {
            unswept.until = now + PATIENCE;
        }
        if is_first_sight && !new.own {
            for old in earlier.iter().filter(|old| old.own) {
                if self.sieve(id).fate(key, &old.entry) != Fate::Live {
                    self.note_namesake(id, &new.entry, &old.entry);
                }
            }
            self.outdo_lost_store(id, key, &new.entry, now);
        } else if is_first_sight && cause == Cause::Local {
            // The old value may have come while this write was on its way to flash.
            for old in earlier.iter().filter(|old| !old.own) {
                self.outdo_lost_store(id, key, &old.entry, now);
            }
        }
        Outcome::Taken
    }

    fn adopt_ending(&mut self, id: &TypeId, slot: Slot, cause: Cause, now: Millis) -> Outcome {
        let (sieve, dot) = (self.sieve(id), slot.entry.dot);
        let mut news = slot.entry.ends().cloned().unwrap_or_default();
        for held in sieve.endings.iter().map(|held| &held.entry) {
            // One that counts for a single key leaves the others' writes alone.
            if let Some(dots) =
                held.ends().filter(|_| sieve.rules.is_none_or(|it| it.may_end(held, "")))
            {
                news = news.without(dots);
            }
        }
        let mut endings = sieve.endings.to_vec();
        if !merge::merge_ending(&mut endings, slot) {
            return Outcome::Known;
        }
        let table = self.table_mut(id);
        if !news.is_empty() {
            let new = || {
                Box::new(Unswept {
                    first: dot,
                    source: cause,
                    is_told: false.into(),
                    endings: Dots::NONE,
                    dots: Dots::NONE,
                    left: 0,
                    until: now,
                })
            };
            let mut unswept = table.unswept.take().unwrap_or_else(new);
            unswept.left += news.without(&unswept.dots).count();
            unswept.dots.add(&news);
            if matches!(cause, Cause::Peer(_)) {
                unswept.endings.add(&vec![dot].into());
            }
            unswept.until = now + PATIENCE;
            table.unswept = Some(unswept);
        }
        self.set_endings(id, endings);
        self.changes.push(Change::unseen(id, "", dot, cause));
        Outcome::Taken
    }

    /// The one rule beyond causality. A router that has lost its store meets a value of its own from
    /// before, and raises its new write above that. This ends nothing: the old value is listed. It
    /// happens when the value first arrives and never again, or namesakes would race for ever.
    fn outdo_lost_store(&mut self, id: &TypeId, key: &Key, old: &Entry, now: Millis) {
        let writes = self.writes_of(id, key);
        let is_value_under_its_name =
            |entry: &Entry| entry.author == self.hostname && !entry.is_tombstone();
        let mut live =
            writes.iter().filter(|it| it.is_live() && is_value_under_its_name(&it.entry));
        if live.clone().any(|it| it.entry.dot == old.dot)
            && let Some(own) = live.find(|it| it.own && !it.entry.dot.is_derived())
            && own.entry.rank() < old.rank()
        {
            let mut raised = own.clone();
            raised.entry.follow(old);
            if merge::is_outdated(old, &raised.entry) && old.fortune < FORTUNES.end - 1 {
                // It would give way to a higher counter without being listed.
                (raised.entry.changes, raised.entry.fortune) = (old.changes, old.fortune + 1);
            }
            if let Some(raised) = self.signed_again(id, key, raised) {
                self.adopt(id, key, raised, Cause::Rewrite, now);
            }
        }
    }

    /// Notes if a `new` write from elsewhere has this node's hostname, and replaces one of this process.
    pub(super) fn note_namesake(&mut self, id: &TypeId, new: &Entry, old: &Entry) {
        // A neighbour that lists itself under this name has been reported already.
        self.namesake |= new.firsthand
            && !id.is_builtin()
            && new.author == self.hostname
            && self.incarnations.is_current(old.dot)
            && !self.incarnations.is_current(new.dot);
    }
}
