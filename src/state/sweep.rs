//! Taking out of a type what has ended, and what a node may end by itself to get room back.

use super::dots::{Dot, Dots};
use super::merge::Fate;
use super::slot::{Slot, Visibility};
use super::table::Table;
use super::type_id::{Key, Kind, TypeId};
use super::write::{Write, dots_to_end};
use super::{Cause, Change, Millis, State, merge};
use crate::binary::hash;
use crate::error::Result;

/// So many multiwriter types without a value keep their endings. A summary has to fit a frame.
pub(super) const MAX_EMPTIED: usize = 512;
/// One that is past those is *surplus*. It is kept for this long, so that its drop spreads.
const SURPLUS_GRACE: Millis = 10 * 60 * 1000;

/// What the store has to know of a sweep.
pub struct Swept {
    pub id: TypeId,
    /// Whether enough has gone to rewrite the type's files now.
    pub is_large: bool,
    /// The writes that have gone although no ending says so.
    pub let_go: Dots,
}

impl State {
    /// Takes out the writes that the type's endings have ended. Until then they stay on show, so
    /// that a key does not seem removed while the write that replaces it is on its way.
    pub fn sweep(&mut self, id: &TypeId, now: Millis) {
        let Some(table) = self.table(id).filter(|table| table.is_unswept()) else { return };
        // Peers that have been told to wait learn from any message about the type that they need not.
        let is_told = table.unswept.as_ref().is_some_and(|unswept| unswept.is_told.get());
        let last = table.endings().last().filter(|_| is_told).map(|ending| ending.entry.dot);
        self.changes.extend(last.map(|dot| Change::unseen(id, "", dot, Cause::Rewrite)));
        self.table_mut(id).unswept = None;
        self.sweep_but(id, &Dots::NONE, now);
    }

    /// The same, if the endings came from `source`, which has now said all that it had to say. If that is
    /// itself `awaiting` what replaces the writes of one of them, it will say more.
    pub fn sweep_after(&mut self, id: &TypeId, source: Cause, awaiting: &Dots, now: Millis) {
        let unswept = self.table(id).and_then(|table| table.unswept.as_ref());
        if unswept.is_some_and(|it| it.source == source && !awaiting.contains(it.first)) {
            self.sweep(id, now);
        }
    }

    /// Takes out the writes that have ended, but for the `spared` ones.
    pub(super) fn sweep_but(&mut self, id: &TypeId, spared: &Dots, now: Millis) {
        let Some(table) = self.table(id) else { return };
        let (sieve, bytes) = (self.sieve(id), table.bytes());
        let has_ended = |(key, slot): &(&Key, &Slot)| {
            !slot.is_displaced()
                && !spared.contains(slot.entry.dot)
                && sieve.fate(key, &slot.entry) != Fate::Live
        };
        let keys: Vec<Key> =
            table.writes().iter().filter(has_ended).map(|it| it.0.clone()).collect();
        for key in &keys {
            self.sift(id, key, self.writes_of(id, key), now);
        }
        let is_large =
            !keys.is_empty() && self.table(id).map_or(0, Table::bytes) <= bytes - bytes / 4;
        self.swept.push(Swept { id: id.clone(), is_large, let_go: Dots::default() });
    }

    /// Gives a key those of the `writes` that have not ended.
    pub(super) fn sift(&mut self, id: &TypeId, key: &Key, mut writes: Vec<Slot>, now: Millis) {
        let sieve = self.sieve(id);
        if id.kind() == Kind::Multiwriter {
            writes = merge::sift(key, writes, sieve);
        } else {
            writes.retain_mut(|slot| match sieve.fate(key, &slot.entry) {
                Fate::Live => true,
                Fate::Displaced if !slot.is_leftover() => {
                    slot.visibility = Visibility::Displaced;
                    true
                }
                _ => false,
            });
        }
        self.put(id, key, writes, None, Cause::Upkeep, now);
    }

    /// The sweeps since the last call.
    pub fn take_swept(&mut self) -> Vec<Swept> {
        std::mem::take(&mut self.swept)
    }

    /// What a drop has to name, so as to end all that this node holds of a type.
    pub fn held_dots(&self, id: &TypeId) -> Dots {
        let all = self.table(id).into_iter().flat_map(|table| table.writes().iter());
        dots_to_end(
            &mut all.filter(|(_, slot)| !slot.is_displaced() || self.is_own_displaced(slot)),
        )
    }

    /// How long the ending of a drop has to live, so as to outlast that.
    pub fn longest_life(&self, id: &TypeId, now: Millis) -> Millis {
        let lives =
            self.table(id).into_iter().flat_map(Table::slots).flat_map(|it| it.1.entry.life);
        lives.fold(0, |longest, life| longest.max(life.horizon - now))
    }

    /// The names of a type's tombstones, oldest first: of all, or of those that are no conflicts.
    pub fn tombstone_dots(&self, id: &TypeId, with_listed: bool) -> Vec<Dot> {
        let Some(table) = self.table(id).filter(|table| table.tombstones() > 0) else {
            return Vec::new();
        };
        let mut tombstones = Vec::new();
        for (key, Slot { entry, .. }) in table.slots().chain(table.rivals()) {
            let is_listed = || table.get(key).is_some_and(|shown| !shown.entry.is_tombstone());
            if entry.is_tombstone() && (with_listed || !is_listed()) {
                tombstones.push((is_listed(), entry.fortune, entry.dot));
            }
        }
        tombstones.sort_unstable();
        tombstones.into_iter().map(|tombstone| tombstone.2).collect()
    }

    /// Ends the oldest tombstones, if the type has more than `most`. Each ending costs a search on every
    /// node, so a quarter of the limit goes at once.
    pub(super) fn trim_tombstones(&mut self, id: &TypeId, most: usize, now: Millis) {
        let count = self.table(id).map_or(0, Table::spare_tombstones);
        if count > most && self.may_end_in(id) {
            let mut oldest = self.tombstone_dots(id, true);
            oldest.retain(|dot| !dot.is_derived());
            oldest.truncate(count - self.limits.tombstones() / 4 * 3);
            self.end(id, oldest, now);
        }
    }

    /// Ends writes that this node holds, with no command behind it.
    pub fn end(&mut self, id: &TypeId, dots: Vec<Dot>, now: Millis) {
        if !dots.is_empty() {
            // Where the policy does not let it, the writes stay.
            let _ = self.write_unasked(Write::ending(id.clone(), dots.into()), now);
        }
    }

    /// Has [`State::tidy`] end a write. One ending then serves a whole frame of them.
    pub fn owe_ending(&mut self, id: &TypeId, dot: Dot) {
        match self.owed.iter_mut().find(|(known, _)| known == id) {
            Some((_, dots)) => dots.push(dot),
            None => self.owed.push((id.clone(), vec![dot])),
        }
    }

    /// Checks that a type may grow by `bytes`, and if need be ends tombstones to make that room.
    pub fn claim_room(
        &mut self,
        id: &TypeId,
        bytes: usize,
        local: bool,
        now: Millis,
    ) -> Result<()> {
        if self.check_room(id, bytes, local).is_err() {
            self.sweep(id, now);
        }
        for with_listed in [false, true] {
            let room = self.room_for(id, local);
            if bytes <= room || bytes > room + self.reclaimable(id) {
                break;
            }
            for giver in self.givers(id).map(|table| table.id().clone()).collect::<Vec<_>>() {
                self.end(&giver, self.tombstone_dots(&giver, with_listed), now);
            }
        }
        self.check_room(id, bytes, local)
    }

    /// The types whose tombstones are in the way of one, and that this node may end.
    fn givers<'a>(&'a self, id: &'a TypeId) -> impl Iterator<Item = &'a Table> {
        let held = self.table(id).map_or(0, Table::bytes);
        let is_at_quota =
            self.policy.quota(id).is_some_and(|it| it <= held + self.room_for(id, true));
        let shares_room = !id.is_builtin() && !is_at_quota;
        self.all_tables().filter(move |table| {
            table.tombstones() > 0
                && (table.id() == id || (shares_room && !table.id().is_builtin()))
                && self.may_end_in(table.id())
        })
    }

    /// The room that [`State::claim_room`] can make for a type.
    pub fn reclaimable(&self, id: &TypeId) -> usize {
        self.givers(id).map(Table::tombstone_bytes).sum()
    }

    /// Does what the latest arrivals have left to do, and holds the types to their bounds.
    pub fn tidy(&mut self, now: Millis) {
        for (id, dots) in std::mem::take(&mut self.owed) {
            self.end(&id, dots, now);
        }
        if self.has_surplus {
            self.forget_surplus(now);
        }
        if !std::mem::take(&mut self.is_untidy) {
            return;
        }
        // A writer sees to its own tombstones, and its ending is on its way to the others.
        let most = 2 * self.limits.tombstones();
        let crowded = self.all_tables().filter(|table| table.spare_tombstones() > most);
        for id in crowded.map(|table| table.id().clone()).collect::<Vec<_>>() {
            self.trim_tombstones(&id, most, now);
        }
        self.trim_displaced();
        self.trim_endings(now);
        self.pick_surplus(now);
    }

    /// Picks the emptied types that are past the bound, and takes them out of comparisons. Every node
    /// picks the same ones.
    fn pick_surplus(&mut self, now: Millis) {
        let is_emptied =
            |table: &Table| table.values() == 0 && table.id().kind() == Kind::Multiwriter;
        let order = |table: &Table| hash(table.id().name().as_bytes());
        if !self.has_surplus && self.tables.len() <= MAX_EMPTIED {
            return;
        }
        let mut places: Vec<u64> =
            self.tables.iter().filter(|table| is_emptied(table)).map(order).collect();
        places.sort_unstable();
        let first_past = places.get(MAX_EMPTIED).copied();
        let is_past = |table: &Table| {
            is_emptied(table) && first_past.is_some_and(|first| order(table) >= first)
        };
        let changing =
            self.tables.iter().filter(|table| table.surplus_since.is_some() != is_past(table));
        for id in changing.map(|table| table.id().clone()).collect::<Vec<_>>() {
            self.edit(&id, &mut |table| table.surplus_since = table.surplus_since.xor(Some(now)));
        }
        self.has_surplus = first_past.is_some();
    }

    fn forget_surplus(&mut self, now: Millis) {
        let is_due = |table: &mut Table| {
            table.values() == 0
                && table.surplus_since.is_some_and(|since| since + SURPLUS_GRACE <= now)
        };
        for table in self.tables.extract_if(.., is_due) {
            let writes = table.writes().iter().map(|it| it.1).chain(table.endings());
            let let_go = writes.map(|slot| slot.entry.dot).collect::<Vec<_>>().into();
            self.swept.push(Swept { id: table.id().clone(), is_large: true, let_go });
            (self.bytes, self.is_untidy) = (self.bytes - table.bytes(), true);
        }
    }
}
