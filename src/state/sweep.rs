//! Taking the writes that have ended out of a table, which is called *sweeping*.
//!
//! An edit travels as an ending for the old value, followed by the new value. If the old value went at
//! once, hooks would see the key disappear and come back. So an ending only marks its table as unswept,
//! and the sweep waits until the peer has sent everything, or until [`PATIENCE`] has run out.

use super::merge;
use super::merge::Fate;
use super::table::{Table, Unswept};
use super::tables::Tables;
use crate::entry::{Cause, Dots, Key, Kind, Slot, TypeId, Visibility};
use crate::time::{Duration, Instant};

/// How long a write that has ended stays on show, after the last sign that its successor is on its way.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Adds an ending to its type. Returns whether it was new.
pub fn add_ending(
    tables: &mut Tables,
    id: &TypeId,
    ending: Slot,
    cause: Cause,
    now: Instant,
) -> bool {
    let held = tables.endings(id);
    let dot = ending.entry.dot;
    let mut newly_ended = ending.entry.ends().cloned().unwrap_or_default();
    for Slot { entry, .. } in held.all {
        // An ending whose signer may write only one key has not ended the other keys' writes.
        if let Some(dots) = entry.ends()
            && held.rules.is_none_or(|rules| rules.may_end(entry, ""))
        {
            newly_ended = newly_ended.without(dots);
        }
    }
    let mut endings = held.all.to_vec();
    if !merge::merge_ending(&mut endings, ending) {
        return false;
    }
    let table = tables.get_mut(id);
    if !newly_ended.is_empty() {
        let unswept = table.unswept.get_or_insert_with(|| {
            Box::new(Unswept {
                first: dot,
                source: cause,
                is_told: false.into(),
                endings: Dots::NONE,
                dots: Dots::NONE,
                left: 0,
                until: now,
            })
        });
        unswept.left += newly_ended.without(&unswept.dots).count();
        unswept.dots.add(&newly_ended);
        if matches!(cause, Cause::Peer(_)) {
            unswept.endings.add(&vec![dot].into());
        }
        unswept.until = now + PATIENCE;
    }
    tables.set_endings(id, endings);
    tables.log_unseen(id, "", dot, cause);
    true
}

/// Sweeps a type now, if it is unswept.
pub fn sweep(tables: &mut Tables, id: &TypeId, now: Instant) {
    let Some(table) = tables.get(id) else { return };
    let Some(unswept) = &table.unswept else { return };
    // Peers that were told to wait for this sweep stop waiting at the next message about the type.
    if unswept.is_told.get()
        && let Some(last) = table.endings().last()
    {
        tables.log_unseen(id, "", last.entry.dot, Cause::Rewrite);
    }
    tables.get_mut(id).unswept = None;
    sweep_except(tables, id, &Dots::NONE, now);
}

/// Sweeps a type whose endings came from `source`, now that the source has sent everything. If the source
/// is itself `awaiting` the successors for one of these endings, it will send more, and the sweep waits.
pub fn sweep_after(tables: &mut Tables, id: &TypeId, source: Cause, awaiting: &Dots, now: Instant) {
    let unswept = tables.get(id).and_then(|table| table.unswept.as_ref());
    if unswept.is_some_and(|it| it.source == source && !awaiting.contains(it.first)) {
        sweep(tables, id, now);
    }
}

/// Takes out those of the `writes` that have ended. The others go on waiting for their successors.
pub fn sweep_only(tables: &mut Tables, id: &TypeId, writes: &Dots, now: Instant) {
    if let Some(unswept) = tables.get(id).and_then(|table| table.unswept.as_ref()) {
        sweep_except(tables, id, &unswept.dots.without(writes), now);
    }
}

/// Takes out the writes that have ended, except for the `spared` ones.
pub fn sweep_except(tables: &mut Tables, id: &TypeId, spared: &Dots, now: Instant) {
    let Some(table) = tables.get(id) else { return };
    let endings = tables.endings(id);
    let bytes = table.bytes();
    let has_ended = |(key, slot): &(&Key, &Slot)| {
        !slot.is_displaced()
            && !spared.contains(slot.entry.dot)
            && endings.fate(key, &slot.entry) != Fate::Live
    };
    let keys: Vec<Key> =
        table.writes().iter().filter(has_ended).map(|(key, _)| key.clone()).collect();
    for key in &keys {
        keep_unended(tables, id, key, tables.writes_of(id, key), now);
    }
    let is_large = !keys.is_empty() && tables.get(id).map_or(0, Table::bytes) <= bytes - bytes / 4;
    tables.log_swept(id, is_large, Dots::NONE);
}

/// Gives a key those of the `writes` that have not ended.
pub fn keep_unended(
    tables: &mut Tables,
    id: &TypeId,
    key: &Key,
    mut writes: Vec<Slot>,
    now: Instant,
) {
    let endings = tables.endings(id);
    if id.kind() == Kind::Multiwriter {
        writes = merge::sift(key, writes, endings);
    } else {
        writes.retain_mut(|slot| match endings.fate(key, &slot.entry) {
            Fate::Live => true,
            Fate::Displaced if !slot.is_leftover() => {
                slot.visibility = Visibility::Displaced;
                true
            }
            _ => false,
        });
    }
    tables.put(id, key, writes, None, Cause::Upkeep, now);
}
