//! A write of a protected type is *displaced* when another signer replaces, removes or drops it. It stays
//! hidden in its table and is not sent to peers. If that signer is revoked, the write comes back.

use crate::entry::{Entry, Key, Signature, Slot, TypeId, Visibility};
use crate::state::limits::Limits;
use crate::state::tables::Tables;

/// Keeps the entry of an expiring key as displaced, if another signer's entry `new` is about to replace it.
/// A key keeps the last displaced write of this node's own, and the last of anybody else's.
pub fn keep_expiring(tables: &mut Tables, id: &TypeId, key: &Key, new: &Entry) {
    let Some(held) = tables.rules(id).and(tables.slot(id, key)) else { return };
    if held.is_leftover() || Signature::signer_of(&held.entry) == Signature::signer_of(new) {
        return;
    }
    let mut writes = tables.writes_of(id, key);
    writes.retain(|other| !(other.is_displaced() && other.own == held.own));
    writes.push(Slot { visibility: Visibility::Displaced, ..held.clone() });
    tables.set(id, key, writes);
}

/// Forgets displaced writes once they are past their room. This node's own writes have four times the room
/// of the others, so a whole mesh can put back more than any one node keeps.
pub fn trim(tables: &mut Tables, limits: Limits) {
    for (own, most) in [(false, limits.builtin() / 4), (true, limits.builtin())] {
        let held: usize = tables.users().iter().map(|table| table.displaced_bytes(own)).sum();
        let largest = tables.users().iter().max_by_key(|table| table.displaced_bytes(own));
        let Some(table) = largest.filter(|_| held > most) else { continue };
        // The writes that have been replaced most often go first.
        let mut order = Vec::new();
        for (key, slot) in
            table.writes().iter().filter(|(_, slot)| slot.is_displaced() && slot.own == own)
        {
            let latest = table.writes().of(key).map(|it| it.entry.changes).fold(0, u64::max);
            order.push((latest - slot.entry.changes, key.clone(), slot.entry.dot));
        }
        order.sort_unstable();
        let id = table.id().clone();
        let mut excess = held - most / 4 * 3;
        let mut let_go = Vec::new();
        while excess > 0
            && let Some((_, key, dot)) = order.pop()
        {
            // A write with a derived dot is only held down by a later counter, so it has to go as well.
            let goes =
                |it: &Slot| it.is_displaced() && (it.entry.dot == dot || it.entry.dot.is_derived());
            let (going, staying): (Vec<_>, _) =
                tables.writes_of(&id, &key).into_iter().partition(goes);
            tables.set(&id, &key, staying);
            for slot in going {
                let_go.push(slot.entry.dot);
                excess = excess.saturating_sub(slot.weight(&key));
            }
        }
        tables.log_swept(&id, false, let_go.into());
    }
}
