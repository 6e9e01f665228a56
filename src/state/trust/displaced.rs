//! Writes of protected types that another signer has replaced, removed or dropped. They stay hidden in
//! their type and never leave the node. If that signer is revoked, they come back.

use super::signature::Signature;
use crate::state::dots::Dot;
use crate::state::entry::Entry;
use crate::state::merge::Fate;
use crate::state::slot::{Slot, Visibility};
use crate::state::sweep::Swept;
use crate::state::type_id::{Key, TypeId};
use crate::state::{Cause, Millis, State};

impl State {
    /// Keeps what an expiring key holds, if `entry` is another signer's. Expiring writes replace each
    /// other without an ending. A key keeps the last of this node's own, and the last of another's.
    pub(in crate::state) fn keep_displaced(&mut self, id: &TypeId, key: &Key, entry: &Entry) {
        let is_displaced = |held: &&Slot| {
            !held.is_leftover() && Signature::signer_of(&held.entry) != Signature::signer_of(entry)
        };
        if let Some(held) = self.rules(id).and(self.slot(id, key)).filter(is_displaced).cloned() {
            let mut writes = self.writes_of(id, key);
            writes.retain(|other| !(other.is_displaced() && other.own == held.own));
            writes.push(Slot { visibility: Visibility::Displaced, ..held });
            self.set(id, key, writes);
        }
    }

    /// Brings back the displaced entries of an expiring key that win again.
    pub(super) fn restore_expiring(&mut self, id: &TypeId, key: &Key, now: Millis) {
        for mut slot in self.writes_of(id, key).into_iter().filter(Slot::is_displaced) {
            let held = self.slot(id, key).filter(|held| !held.is_leftover()).cloned();
            let is_higher = held.as_ref().is_none_or(|held| held.entry.rank() < slot.entry.rank());
            let is_later =
                |held: &Slot| slot.own && !held.own && self.defends(&slot.entry, &held.entry, now);
            if self.sieve(id).fate(key, &slot.entry) != Fate::Live
                || !(is_higher || held.as_ref().is_some_and(is_later))
            {
                continue;
            }
            let mut writes = self.writes_of(id, key);
            writes.retain(|other| !(other.is_displaced() && other.own == slot.own));
            self.set(id, key, writes);
            slot.visibility = Visibility::Live;
            if slot.entry.expired(now) {
                slot.hide(now);
            }
            // The two meet again, on the side of the one that this node may have to repeat.
            let other = match held {
                Some(held) if held.own && held.is_live() && is_higher => Some(slot),
                held => {
                    self.replace(id, key, slot, Cause::Rewrite, now);
                    held.filter(|_| !is_higher)
                }
            };
            if let Some(other) = other {
                // Without room it stays away, and peers may still have it.
                let _ = self.merge_expiring(id, key, other.entry, Cause::Rewrite, now);
            }
        }
    }

    /// Lets displaced writes go once they pass their room. This node's own have four times as much,
    /// so a whole mesh can put back more than any node keeps.
    pub(in crate::state) fn trim_displaced(&mut self) {
        for (own, most) in [(false, self.limits.builtin() / 4), (true, self.limits.builtin())] {
            let held = self.tables.iter().map(|table| table.displaced_bytes(own)).sum::<usize>();
            let largest = self.tables.iter().max_by_key(|table| table.displaced_bytes(own));
            let Some(table) = largest.filter(|_| held > most) else { continue };
            // Those that have been replaced most often go first.
            let mut order = Vec::new();
            for (key, slot) in
                table.writes().iter().filter(|it| it.1.is_displaced() && it.1.own == own)
            {
                let latest = table.writes().of(key).map(|it| it.entry.changes).fold(0, u64::max);
                order.push((latest - slot.entry.changes, key.clone(), slot.entry.dot));
            }
            order.sort_unstable();
            let (id, mut excess, mut let_go) =
                (table.id().clone(), held - most / 4 * 3, Vec::new());
            while excess > 0
                && let Some((_, key, dot)) = order.pop()
            {
                excess = excess.saturating_sub(self.let_go(&id, &key, dot, &mut let_go));
            }
            self.swept.push(Swept { id, is_large: false, let_go: let_go.into() });
        }
    }

    /// Forgets a displaced write, and those that only its counter holds down. Returns their bytes.
    fn let_go(&mut self, id: &TypeId, key: &Key, dot: Dot, gone: &mut Vec<Dot>) -> usize {
        let goes =
            |it: &Slot| it.is_displaced() && (it.entry.dot == dot || it.entry.dot.is_derived());
        let (going, staying): (Vec<_>, _) = self.writes_of(id, key).into_iter().partition(goes);
        self.set(id, key, staying);
        gone.extend(going.iter().map(|slot| slot.entry.dot));
        going.iter().map(|slot| slot.weight(key)).sum()
    }
}
