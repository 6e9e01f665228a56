//! Taking a write from a peer, a backup or the store: the checks around the [merge](super::merge).

use super::merge::Fate;
use super::room::Writer;
use super::tables::Tables;
use super::writes_by_key::live_weight;
use super::{State, merge, sweep};
use crate::entry::{Cause, Entry, FORTUNES, Key, Kind, Slot, TypeId};
use crate::error::Error;
use crate::time::Instant;

/// What became of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// This node now holds it.
    Taken,
    /// It changes nothing, and its sender needs no answer.
    Known,
    /// This node holds something that beats it, and the sender lacks that.
    Beaten,
    /// It would be taken, but it came without its value.
    Wanted,
    /// It waits for its signature to be checked.
    Queued,
    /// The policy does not let it count, for this reason.
    Refused(&'static str),
}

/// A write did not fit.
#[derive(Debug)]
pub struct NoRoom {
    pub error: Error,
    /// The bytes that it needed, unless it is an ending.
    pub needed: Option<usize>,
}

impl From<NoRoom> for Error {
    fn from(no_room: NoRoom) -> Self {
        no_room.error
    }
}

pub type Merged = std::result::Result<Outcome, NoRoom>;

impl State {
    /// Merges a write from elsewhere. After an ending, the caller has to [sweep](super::sweep) the type.
    pub fn merge(
        &mut self,
        id: &TypeId,
        key: &Key,
        mut entry: Entry,
        cause: Cause,
        now: Instant,
    ) -> Merged {
        if let Some(outcome) = self.hold_back(id, key, &mut entry, cause, now) {
            return Ok(outcome);
        }
        if entry.ends().is_none() && id.kind() == Kind::Expiring {
            return self.merge_expiring(id, key, entry, cause, now);
        }
        if let Some(outcome) = answer_if_stale(&self.tables, id, key, &entry, now) {
            return Ok(outcome);
        }
        if let Some(held) = self.tables.find(id, key, entry.dot) {
            entry.fill_from(&held.entry);
        }
        let slot = Slot::new(entry);
        if slot.entry.ends().is_some() {
            self.room
                .check_ending(&self.tables, id, &slot)
                .map_err(|error| NoRoom { error, needed: None })?;
            return Ok(self.adopt(id, key, slot, cause, now));
        }
        self.merge_multiwriter(id, key, slot, cause, now)
    }

    fn merge_multiwriter(
        &mut self,
        id: &TypeId,
        key: &Key,
        slot: Slot,
        cause: Cause,
        now: Instant,
    ) -> Merged {
        let dot = slot.entry.dot;
        if self.enforcement.was_replaced_unsigned(
            &self.tables,
            id,
            key,
            &slot.entry,
            self.trust.signer(),
        ) {
            self.end_later(id, dot);
            return Ok(Outcome::Known);
        }
        let held = self.tables.writes_of(id, key);
        let merged = merge::merge_write(key, held.clone(), slot.clone(), self.tables.endings(id));
        if !merged.iter().any(|it| it.is_live() && it.entry.dot == dot) {
            return Ok(Outcome::Known);
        }
        if slot.entry.is_withheld() {
            return Ok(Outcome::Wanted);
        }
        let growth = live_weight(key, &merged).saturating_sub(live_weight(key, &held));
        // A tombstone is only worth making room for if it is listed as a conflict.
        let lacks_room = self.room.check(&self.tables, id, growth, Writer::Peer).is_err();
        if lacks_room && merged[0].entry.is_tombstone() && self.may_end_in(id) {
            self.end_later(id, dot);
            return Ok(Outcome::Known);
        }
        self.claim_room(id, growth, Writer::Peer, now)
            .map_err(|error| NoRoom { error, needed: Some(growth) })?;
        Ok(self.adopt(id, key, slot, cause, now))
    }

    /// Takes a write without any check. The caller knows that it has room and counts by the policy.
    pub fn adopt(
        &mut self,
        id: &TypeId,
        key: &Key,
        slot: Slot,
        cause: Cause,
        now: Instant,
    ) -> Outcome {
        if slot.entry.ends().is_some() {
            let is_new = sweep::add_ending(&mut self.tables, id, slot, cause, now);
            return if is_new { Outcome::Taken } else { Outcome::Known };
        }
        if id.kind() == Kind::Expiring {
            self.tables.replace(id, key, slot, cause, now);
            return Outcome::Taken;
        }
        let held = self.tables.writes_of(id, key);
        let new = slot.clone();
        let is_first_sight =
            held.iter().all(|it| it.entry.dot != new.entry.dot || is_lifted(&new.entry, &it.entry));
        let merged = merge::merge_write(key, held, slot, self.tables.endings(id));
        let earlier = self.tables.put(id, key, merged, Some(new.entry.dot), cause, now);
        if let Some(unswept) = &mut self.tables.get_mut(id).unswept {
            unswept.until = now + sweep::PATIENCE;
        }
        if is_first_sight && !new.own {
            for old in earlier.iter().filter(|old| old.own) {
                if self.tables.endings(id).fate(key, &old.entry) != Fate::Live {
                    self.author.check_for_namesake(id, &new.entry, &old.entry);
                }
            }
            self.outrank_lost_store(id, key, &new.entry, now);
        } else if is_first_sight && cause == Cause::Local {
            // The value from before a reflash may have arrived while this write was on its way to flash.
            for old in earlier.iter().filter(|old| !old.own) {
                self.outrank_lost_store(id, key, &old.entry, now);
            }
        }
        Outcome::Taken
    }

    /// The one rule beyond causality. A reflashed router writes a key, and then meets `old`, a value that it
    /// wrote before the reflash. The router raises the counter of its new write above that of `old`, which
    /// does not end but is listed as a conflict. This happens only when `old` first arrives, or two routers
    /// with the same hostname would outrank each other for ever. A [lifted](is_lifted) copy is a new arrival.
    fn outrank_lost_store(&mut self, id: &TypeId, key: &Key, old: &Entry, now: Instant) {
        let mut values = self.tables.writes_of(id, key);
        values.retain(|it| {
            it.is_live() && it.entry.author == self.author.hostname && !it.entry.is_tombstone()
        });
        if !values.iter().any(|it| it.entry.dot == old.dot) {
            return;
        }
        let Some(mut own) = values.into_iter().find(|it| it.own && !it.entry.dot.is_derived())
        else {
            return;
        };
        if own.entry.rank() >= old.rank() {
            return;
        }
        own.entry.follow(old);
        // The new fortune tells a raise from a lift, when the write comes through Lua.
        own.entry.fortune = own.entry.fortune.min(FORTUNES.end - 2) + 1;
        if merge::is_outdated(old, &own.entry) && old.fortune < FORTUNES.end - 1 {
            // `old` would give way to a higher counter without being listed, so the fortune rises instead.
            own.entry.changes = old.changes;
            own.entry.fortune = old.fortune + 1;
        }
        if let Some(raised) = self.trust.sign_again(id, self.tables.rules(id), key, own) {
            self.adopt(id, key, raised, Cause::Rewrite, now);
        }
    }
}

/// Whether `new` is the `held` write, back from a Lua peer that was offered it with a higher counter so as to give up
/// another. That keeps the fortune, whereas a raise changes it.
fn is_lifted(new: &Entry, held: &Entry) -> bool {
    !new.firsthand && new.fortune == held.fortune && new.changes > held.changes
}

/// The outcome for a multiwriter write or an ending that brings nothing new, or none if it does.
pub(super) fn answer_if_stale(
    tables: &Tables,
    id: &TypeId,
    key: &str,
    entry: &Entry,
    now: Instant,
) -> Option<Outcome> {
    match tables.find(id, key, entry.dot).filter(|held| !held.is_displaced()) {
        Some(held) if held.entry.improves_on(entry) => Some(Outcome::Beaten),
        Some(held) if !entry.improves_on(&held.entry) => Some(Outcome::Known),
        _ if entry.ends().is_some() => entry.expired(now).then_some(Outcome::Known),
        _ => (tables.endings(id).fate(key, entry) != Fate::Live).then_some(Outcome::Known),
    }
}
