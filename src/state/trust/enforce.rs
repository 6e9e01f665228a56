//! Bringing a type in line with the policy, when that has changed.

use super::signature::Signature;
use crate::state::dots::{Dot, Dots};
use crate::state::entry::Entry;
use crate::state::merge::Fate;
use crate::state::seen::Seen;
use crate::state::slot::{Slot, Visibility};
use crate::state::sorted::KeySet;
use crate::state::sweep::Swept;
use crate::state::type_id::{Key, Kind, TypeId};
use crate::state::write::Slots;
use crate::state::{Cause, Change, Millis, State, incarnations};

/// The most voided writes that one change of the policy lists as conflicts.
const MAX_LISTED: usize = 256;

impl State {
    /// Takes out what no longer counts, and brings back what that had displaced.
    pub(in crate::state) fn enforce_on(&mut self, id: &TypeId, now: Millis) {
        let Some(table) = self.table(id) else { return };
        let rules = self.rules(id);
        let counts =
            |key: &str, slot: &Slot| rules.is_none_or(|it| it.judge(key, &slot.entry).is_ok());
        let (endings, void): (Vec<_>, Vec<_>) =
            table.endings().iter().cloned().partition(|it| counts("", it));
        let (mut keys, mut voided) = (KeySet::default(), Slots::new());
        for (key, slot) in table.writes().iter() {
            if !counts(key, slot) {
                voided.push((key.clone(), slot.clone()));
            } else if !slot.is_displaced() {
                continue;
            }
            keys.add(key);
        }
        let mut unsigned = Dots::default();
        let void_unsigned = void.iter().filter(|ending| Signature::of(&ending.entry).is_none());
        void_unsigned.filter_map(|ending| ending.entry.ends()).for_each(|dots| unsigned.add(dots));
        if !unsigned.is_empty() {
            self.trust.ended_unsigned.push((id.clone(), unsigned));
        }
        self.set_endings(id, endings);

        let let_go: Vec<Dot> = voided.iter().map(|(_, slot)| slot.entry.dot).collect();
        let swept = Swept {
            id: id.clone(),
            is_large: !(void.is_empty() && voided.is_empty()),
            let_go: let_go.into(),
        };
        let (signed, lost) = self.sign_own(id, voided, now);
        for (key, ()) in keys.iter() {
            self.review_key(id, key, now);
        }
        self.apply(id, signed, Cause::Rewrite, now);
        if id.kind() == Kind::Multiwriter && !id.is_builtin() {
            let (own, others): (Vec<_>, Vec<_>) = lost.iter().partition(|(_, slot)| slot.own);
            for (key, slot) in own.into_iter().chain(others).take(MAX_LISTED) {
                self.list_voided(id, key, &slot.entry, now);
            }
            self.trust.voided += lost.len();
        }
        self.swept.push(swept);
    }

    fn review_key(&mut self, id: &TypeId, key: &Key, now: Millis) {
        let mut writes = self.writes_of(id, key);
        writes.retain(|slot| self.rules(id).is_none_or(|it| it.judge(key, &slot.entry).is_ok()));
        let displaced: Vec<Dot> =
            writes.iter().filter(|it| it.is_displaced()).map(|it| it.entry.dot).collect();
        self.sift(id, key, writes, now);
        if id.kind() == Kind::Expiring {
            return self.restore_expiring(id, key, now);
        }
        for dot in displaced {
            if self.table(id).and_then(|table| table.find(key, dot)).is_some_and(Slot::is_live) {
                self.changes.push(Change::unseen(id, key, dot, Cause::Rewrite));
            }
        }
    }

    /// Signs those of the `voided` writes that this node made before the policy reached it, and may
    /// make now. Returns them, and the others that are a loss.
    fn sign_own(&mut self, id: &TypeId, mut voided: Slots, now: Millis) -> (Slots, Slots) {
        // This node's own are loaded as displaced, so that a power cut loses none.
        voided.retain(|(key, slot)| {
            (slot.is_live() || (slot.own && slot.is_displaced()))
                && !slot.entry.expired(now)
                && self.sieve(id).fate(key, &slot.entry) == Fate::Live
                && (slot.own || !slot.entry.is_tombstone())
        });
        let Some(identity) = self.trust.identity.clone() else { return (Slots::new(), voided) };
        let signer = identity.signer();
        let may_sign = |(key, Slot { entry, own, .. }): &(Key, Slot)| {
            // A store that was cloned has another node's writes for its own.
            *own && entry.firsthand
                && entry.author == self.hostname
                && Signature::of(entry).is_none()
                && self.rules(id).is_some_and(|rules| rules.lets_write(&signer, key, entry))
        };
        let (mut signed, lost): (Slots, Slots) = voided.into_iter().partition(may_sign);
        for (_, slot) in &mut signed {
            let unsigned = slot.entry.dot;
            (slot.entry.dot, slot.visibility) =
                (incarnations::signed(unsigned, &signer), Visibility::Live);
            // An ending that names the unsigned write may yet arrive, and has to end this one too.
            Seen { writes: vec![unsigned], ..Seen::default() }.attach(&mut slot.entry);
        }
        identity.sign(&id.path(), &mut signed);
        (signed, lost)
    }

    /// Whether a write that the protection has kept is one that this node had replaced by then. Its
    /// ending had no signature, and has to be made again.
    pub(in crate::state) fn was_replaced_unsigned(
        &self,
        id: &TypeId,
        key: &str,
        entry: &Entry,
    ) -> bool {
        let lists_it = |(of, dots): &(TypeId, Dots)| of == id && dots.contains(entry.dot);
        let stands_above = |own: &Slot| {
            own.own && own.entry.changes > entry.changes && !Seen::of(&own.entry).writes.is_empty()
        };
        // That ending may have been a thief's, so it is not made again against a signed write.
        Signature::of(entry).is_none()
            && self.trust.ended_unsigned.iter().any(lists_it)
            && self.writes_of(id, key).iter().any(stands_above)
    }
}
