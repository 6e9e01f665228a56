//! Bringing a type in line with its rules, after they have changed.

use crate::entry::seen::Seen;
use crate::entry::{
    Builtin, Cause, Dot, Dots, Key, KeySet, Kind, Signature, Slot, Slots, TypeId, Visibility,
};
use crate::state::expiring::own_is_later;
use crate::state::merge::Fate;
use crate::state::{State, conflicts, endings, sweep};
use crate::time::Instant;
use crate::trust::Rules;

/// The most voided writes that one change of the policy lists as conflicts.
const MAX_LISTED: usize = 256;

impl State {
    /// Takes out the writes and endings that no longer count, and brings back what they had displaced.
    pub(in crate::state) fn enforce_on(&mut self, id: &TypeId, now: Instant) {
        let Some(table) = self.tables.get(id) else { return };
        let rules = self.tables.rules(id);
        let (endings, void_endings): (Vec<_>, Vec<_>) =
            table.endings().iter().cloned().partition(|ending| counts(rules, "", ending));
        let mut keys_to_review = KeySet::default();
        let mut voided = Slots::new();
        for (key, slot) in table.writes().iter() {
            let is_void = !counts(rules, key, slot);
            if is_void {
                voided.push((key.clone(), slot.clone()));
            }
            if is_void || slot.is_displaced() {
                keys_to_review.add(key);
            }
        }
        let mut ended_unsigned = Dots::NONE;
        for Slot { entry, .. } in
            void_endings.iter().filter(|it| Signature::of(&it.entry).is_none())
        {
            ended_unsigned.add(endings::listed(entry));
        }
        if !ended_unsigned.is_empty() {
            self.enforcement.ended_unsigned.push((id.clone(), ended_unsigned));
        }
        self.tables.set_endings(id, endings);

        let has_voided = !(void_endings.is_empty() && voided.is_empty());
        let let_go: Vec<Dot> = voided.iter().map(|(_, slot)| slot.entry.dot).collect();
        let (signed, lost) = self.sign_own(id, voided, now);
        for (key, ()) in keys_to_review.iter() {
            self.review_key(id, key, now);
        }
        self.apply(id, signed, Cause::Rewrite, now);
        if id.kind() == Kind::Multiwriter && !id.is_builtin() {
            self.list_voided(id, &lost, now);
        }
        self.tables.log_swept(id, has_voided, let_go.into());
    }

    fn review_key(&mut self, id: &TypeId, key: &Key, now: Instant) {
        let mut writes = self.tables.writes_of(id, key);
        writes.retain(|slot| counts(self.tables.rules(id), key, slot));
        let displaced: Vec<Dot> =
            writes.iter().filter(|it| it.is_displaced()).map(|it| it.entry.dot).collect();
        sweep::keep_unended(&mut self.tables, id, key, writes, now);
        if id.kind() == Kind::Expiring {
            return self.restore_displaced_expiring(id, key, now);
        }
        // Peers may have let go of a write that is back, so it is sent again.
        for dot in displaced {
            if self.tables.find(id, key, dot).is_some_and(Slot::is_live) {
                self.tables.log_unseen(id, key, dot, Cause::Rewrite);
            }
        }
    }

    /// Brings back the displaced entries of an expiring key that win again.
    fn restore_displaced_expiring(&mut self, id: &TypeId, key: &Key, now: Instant) {
        let all = self.tables.writes_of(id, key);
        // Of this node's own writes, only the last can come back.
        let is_outdated = |slot: &Slot| {
            slot.own && all.iter().any(|it| it.own && it.entry.changes > slot.entry.changes)
        };
        for mut slot in all.iter().filter(|it| it.is_displaced() && !is_outdated(it)).cloned() {
            let held = self.tables.slot(id, key).filter(|held| !held.is_leftover()).cloned();
            let is_higher = held.as_ref().is_none_or(|held| held.entry.rank() < slot.entry.rank());
            let is_later = held.as_ref().is_some_and(|held| {
                slot.own
                    && !held.own
                    && own_is_later(&slot.entry, &held.entry, &self.author.hostname, now)
            });
            if self.tables.endings(id).fate(key, &slot.entry) != Fate::Live
                || !(is_higher || is_later)
            {
                continue;
            }
            let mut writes = self.tables.writes_of(id, key);
            writes.retain(|other| !(other.is_displaced() && other.own == slot.own));
            self.tables.set(id, key, writes);
            slot.visibility = Visibility::Live;
            if slot.entry.expired(now) {
                slot.hide(now);
            }
            // The two entries are merged again. This node's own has to be the held one, to be reissued.
            let arriving = match held {
                Some(held) if held.own && held.is_live() && is_higher => Some(slot),
                held => {
                    self.tables.replace(id, key, slot, Cause::Rewrite, now);
                    held.filter(|_| !is_higher)
                }
            };
            if let Some(arriving) = arriving {
                // If there is no room for it, peers may still have it.
                let _ = self.merge_expiring(id, key, arriving.entry, Cause::Rewrite, now);
            }
        }
    }

    /// Signs those of the `voided` writes that this node made before the policy reached it, and that the
    /// policy lets it make. Returns them, and then the other writes that are a loss.
    fn sign_own(&self, id: &TypeId, mut voided: Slots, now: Instant) -> (Slots, Slots) {
        // After a power cut, the store loads this node's unsigned writes as displaced. An expiring write that
        // is displaced has really been replaced, which no ending shows.
        voided.retain(|(key, slot)| {
            (slot.is_live() || (slot.own && slot.is_displaced() && id.kind() == Kind::Multiwriter))
                && !slot.entry.expired(now)
                && self.tables.endings(id).fate(key, &slot.entry) == Fate::Live
                && (slot.own || !slot.entry.is_tombstone())
        });
        let Some(identity) = &self.trust.identity else { return (Slots::new(), voided) };
        let signer = identity.signer();
        let may_sign = |(key, Slot { entry, own, .. }): &(Key, Slot)| {
            // A cloned store takes another node's writes for its own, so the hostname has to match too.
            *own && entry.firsthand
                && entry.author == self.author.hostname
                && Signature::of(entry).is_none()
                && self.tables.rules(id).is_some_and(|rules| rules.lets_write(&signer, key, entry))
        };
        let (mut signed, lost): (Slots, Slots) = voided.into_iter().partition(may_sign);
        for (_, slot) in &mut signed {
            // An ending that lists the unsigned write may still arrive, and has to end the signed one too.
            Seen { writes: vec![slot.entry.dot], ..Seen::default() }.attach(&mut slot.entry);
            slot.entry.dot = slot.entry.dot.for_signer(Some(&signer));
            slot.visibility = Visibility::Live;
        }
        identity.sign(&id.path(), &mut signed);
        (signed, lost)
    }

    /// Lists voided writes as conflicts, with this node's own first.
    fn list_voided(&mut self, id: &TypeId, lost: &Slots, now: Instant) {
        let own = lost.iter().filter(|(_, slot)| slot.own);
        let others = lost.iter().filter(|(_, slot)| !slot.own);
        for (key, slot) in own.chain(others).take(MAX_LISTED) {
            // Half of the list's room is left for the rows that other nodes add meanwhile.
            let room = (self.room.limits.builtin() / 2)
                .saturating_sub(self.tables.builtin(Builtin::Conflicts).bytes());
            if let Some((row_key, row)) = conflicts::row_for(id, key, &slot.entry, room) {
                // It fits, so this cannot fail.
                let _ = self.merge(&Builtin::Conflicts.into(), &row_key, row, Cause::Rewrite, now);
            }
        }
        self.enforcement.voided += lost.len();
    }
}

fn counts(rules: Option<&Rules>, key: &str, slot: &Slot) -> bool {
    rules.is_none_or(|rules| rules.judge(key, &slot.entry).is_ok())
}
