//! What a node ends or forgets by itself, to get room back: tombstones, old endings and emptied types.
//! It never ends a value.

use super::protected::displaced;
use super::room::{MAX_EMPTIED, Writer};
use super::table::Table;
use super::tables::Tables;
use super::{State, endings, sweep};
use crate::codec::binary::hash;
use crate::entry::{Dot, Key, Kind, TypeId};
use crate::error::Result;
use crate::time::{Duration, Instant};

/// An emptied type beyond [`MAX_EMPTIED`] is *surplus*. It is kept for this long, so that its drop spreads.
const SURPLUS_GRACE: Duration = Duration::from_mins(10);

impl State {
    /// Checks that a type may grow by `bytes`, and ends tombstones if that makes the room.
    pub fn claim_room(
        &mut self,
        id: &TypeId,
        bytes: usize,
        writer: Writer,
        now: Instant,
    ) -> Result<()> {
        if self.room.check(&self.tables, id, bytes, writer).is_err() {
            sweep::sweep(&mut self.tables, id, now);
        }
        // Tombstones that are listed as conflicts go last.
        for with_listed in [false, true] {
            let left = self.room.left_for(&self.tables, id, writer);
            if bytes <= left || bytes > left + self.reclaimable(id) {
                break;
            }
            let givers: Vec<TypeId> =
                self.in_the_way_of(id).map(|table| table.id().clone()).collect();
            for giver in givers {
                let tombstones =
                    self.tables.get(&giver).map(|table| table.tombstone_dots(with_listed));
                self.end(&giver, tombstones.unwrap_or_default(), now);
            }
        }
        self.room.check(&self.tables, id, bytes, writer)
    }

    /// The bytes that [`State::claim_room`] can free for a type.
    pub fn reclaimable(&self, id: &TypeId) -> usize {
        self.in_the_way_of(id).map(Table::tombstone_bytes).sum()
    }

    /// The tables whose tombstones take room from a type, and in which this node may end them.
    fn in_the_way_of<'a>(&'a self, id: &'a TypeId) -> impl Iterator<Item = &'a Table> {
        let held = self.tables.get(id).map_or(0, Table::bytes);
        let is_at_quota = self.room.quota(id).is_some_and(|quota| {
            quota <= held + self.room.left_for(&self.tables, id, Writer::Local)
        });
        let shares_room = !id.is_builtin() && !is_at_quota;
        self.tables.all().filter(move |table| {
            table.tombstone_count() > 0
                && (table.id() == id || (shares_room && !table.id().is_builtin()))
                && self.may_end_in(table.id())
        })
    }

    /// Has the next [`State::tidy`] end a write.
    pub(super) fn end_later(&mut self, id: &TypeId, dot: Dot) {
        match self.to_end.iter_mut().find(|(known, _)| known == id) {
            Some((_, dots)) => dots.push(dot),
            None => self.to_end.push((id.clone(), vec![dot])),
        }
    }

    /// Holds the types to their bounds. Call it after every batch of changes.
    pub fn tidy(&mut self, now: Instant) {
        for (id, dots) in std::mem::take(&mut self.to_end) {
            self.end(&id, dots, now);
        }
        forget_surplus(&mut self.tables, now);
        if !std::mem::take(&mut self.tables.needs_tidying) {
            return;
        }
        // The node that removes keys trims the tombstones itself. The others allow twice as many, so that
        // they do not all do the same work while its ending is on its way.
        let most = 2 * self.room.limits.tombstones();
        let crowded = self.tables.all().filter(|table| table.spare_tombstones() > most);
        for id in crowded.map(|table| table.id().clone()).collect::<Vec<_>>() {
            self.trim_tombstones(&id, most, now);
        }
        displaced::trim(&mut self.tables, self.room.limits);
        self.trim_endings(now);
        pick_surplus(&mut self.tables, now);
    }

    /// Ends the oldest tombstones of a type, if it has more than `most`. Each ending makes every node
    /// search the type, so a quarter of the limit goes at once.
    pub(super) fn trim_tombstones(&mut self, id: &TypeId, most: usize, now: Instant) {
        let Some(table) = self.tables.get(id) else { return };
        if table.spare_tombstones() > most && self.may_end_in(id) {
            let mut oldest = table.tombstone_dots(true);
            oldest.retain(|dot| !dot.is_derived());
            oldest.truncate(table.spare_tombstones() - self.room.limits.tombstones() / 4 * 3);
            self.end(id, oldest, now);
        }
    }

    /// Forgets the oldest large ending early, if the endings of all types together are past their room.
    fn trim_endings(&mut self, now: Instant) {
        if self.tables.all().map(Table::ending_bytes).sum::<usize>() <= self.room.limits.endings() {
            return;
        }
        let may_trim =
            |table: &&Table| table.id().kind() == Kind::Multiwriter && self.may_end_in(table.id());
        let Some(table) =
            self.tables.all().filter(may_trim).max_by_key(|table| table.ending_bytes())
        else {
            return;
        };
        let id = table.id().clone();
        let signer = self.tables.rules(&id).and(self.trust.signer());
        let own = self.tables.endings(&id).by(signer.as_ref());
        let large =
            own.into_iter().filter(|ending| endings::listed(ending).ranges() >= endings::CLOSED);
        let oldest =
            large.min_by_key(|ending| (ending.changes, ending.dot)).map(|ending| ending.dot);
        self.end(&id, Vec::from_iter(oldest), now);
    }
}

/// Marks the emptied types that are too many as surplus, which takes them out of comparisons. They are
/// ordered by a hash of their names, so that every node picks the same ones.
fn pick_surplus(tables: &mut Tables, now: Instant) {
    if !tables.has_surplus && tables.users().len() <= MAX_EMPTIED {
        return;
    }
    let is_emptied =
        |table: &Table| table.value_count() == 0 && table.id().kind() == Kind::Multiwriter;
    let order = |table: &Table| hash(table.id().name().as_bytes());
    let mut emptied: Vec<u64> =
        tables.users().iter().filter(|table| is_emptied(table)).map(order).collect();
    emptied.sort_unstable();
    let first_surplus = emptied.get(MAX_EMPTIED).copied();
    let is_surplus = |table: &Table| {
        is_emptied(table) && first_surplus.is_some_and(|first| order(table) >= first)
    };
    let changing =
        tables.users().iter().filter(|table| table.surplus_since.is_some() != is_surplus(table));
    for id in changing.map(|table| table.id().clone()).collect::<Vec<_>>() {
        tables.edit(&id, &mut |table| {
            table.surplus_since = table.surplus_since.is_none().then_some(now)
        });
    }
    tables.has_surplus = first_surplus.is_some();
}

fn forget_surplus(tables: &mut Tables, now: Instant) {
    if !tables.has_surplus {
        return;
    }
    let is_due = |table: &Table| {
        table.value_count() == 0
            && table.surplus_since.is_some_and(|since| since + SURPLUS_GRACE <= now)
    };
    for table in tables.remove(&is_due) {
        let dots: Vec<Dot> =
            table.with_endings(&Key::default()).map(|(_, slot)| slot.entry.dot).collect();
        tables.log_swept(table.id(), true, dots.into());
        tables.needs_tidying = true;
    }
}
