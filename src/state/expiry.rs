//! What happens to tables as time passes.
//!
//! An expired entry is hidden first, and forgotten later. While it is hidden it still beats the older
//! entries that peers may offer.

use super::sweep;
use super::table::Table;
use super::tables::Tables;
use crate::entry::{Cause, Key, Slot, TypeId, Visibility};
use crate::time::{Duration, Instant, earliest};

/// A type is searched for expired entries at most this often, so that a mass expiry costs few searches.
const STEP: Duration = Duration::from_millis(100);

/// When [`expire`] next has work.
pub fn next_due(tables: &Tables) -> Option<Instant> {
    let due = |table: &Table| earliest(table.due, table.unswept.as_ref().map(|it| it.until));
    tables.all().filter_map(due).min()
}

/// Makes the sweeps that have waited long enough, hides the entries that have expired, and forgets those
/// that have been hidden for long enough.
pub fn expire(tables: &mut Tables, now: Instant) {
    let first = |tables: &Tables, is_due: &dyn Fn(&Table) -> bool| {
        tables.all().find(|table| is_due(table)).map(|table| table.id().clone())
    };
    while let Some(id) =
        first(tables, &|table| table.unswept.as_ref().is_some_and(|it| it.until <= now))
    {
        sweep::sweep(tables, &id, now);
    }
    while let Some(id) = first(tables, &|table| table.due.is_some_and(|due| due <= now)) {
        expire_entries(tables, &id, now);
        expire_endings(tables, &id, now);
        let table = tables.get_mut(&id);
        let slots = table.writes().iter().map(|(_, slot)| slot).chain(table.endings());
        table.due = slots.filter_map(Slot::due).min().map(|due| due.max(now + STEP));
    }
    tables.remove(&Table::is_vacant);
}

fn expire_entries(tables: &mut Tables, id: &TypeId, now: Instant) {
    let is_due = |slot: &Slot| slot.due().is_some_and(|due| due <= now);
    let writes = tables.get(id).into_iter().flat_map(|table| table.writes().iter());
    let keys: Vec<Key> =
        writes.filter(|(_, slot)| is_due(slot)).map(|(key, _)| key.clone()).collect();
    for key in keys {
        let shown = tables.slot(id, &key).filter(|slot| is_due(slot) && !slot.is_hidden()).cloned();
        // A leftover was never offered to peers, so it does not have to stay hidden against their copies.
        let was_leftover = shown.as_ref().is_some_and(Slot::is_leftover);
        if let Some(mut slot) = shown {
            slot.hide(now);
            tables.replace(id, &key, slot, Cause::Expiry, now);
        }
        let mut writes = tables.writes_of(id, &key);
        writes.retain(|slot| !(is_due(slot) || (was_leftover && slot.is_hidden())));
        tables.set(id, &key, writes);
    }
}

fn expire_endings(tables: &mut Tables, id: &TypeId, now: Instant) {
    let mut endings = tables.endings(id).all.to_vec();
    for ending in endings.iter_mut().filter(|ending| ending.entry.expired(now)) {
        ending.visibility = Visibility::Hidden;
    }
    endings.retain(|ending| ending.due().is_none_or(|due| due > now));
    tables.set_endings(id, endings);
}
