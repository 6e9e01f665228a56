//! The check that every arriving entry passes before it is merged.

use crate::entry::{
    Builtin, Cause, Dot, Dots, Entry, Key, Kind, Signature, Slot, TypeId, signature,
};
use crate::state::arrival::{Outcome, answer_if_stale};
use crate::state::merge::Fate;
use crate::state::tables::Tables;
use crate::state::{State, sweep};
use crate::time::Instant;
use crate::trust::queue::{Queue, Waiting};
use crate::trust::rules::FORGED;

impl State {
    /// Returns none if the entry may go on to the merge, and otherwise what has become of it.
    pub(in crate::state) fn hold_back(
        &mut self,
        id: &TypeId,
        key: &Key,
        entry: &mut Entry,
        cause: Cause,
        now: Instant,
    ) -> Option<Outcome> {
        if self.trust.admins.is_empty() {
            return None;
        }
        let is_unchecked = Signature::of(entry).is_some_and(|signature| !signature.is_checked);
        // A sender's entries stay in order, because an earlier one may be the statement that this one needs.
        // An unsigned entry waits only for statements, which may close the mesh before it is passed on.
        let queue = &self.trust.verifier.queue;
        let awaits_statement = matches!(cause, Cause::Peer(_))
            && (self.enforcement.expects_statement || queue.has_statement(cause));
        let must_queue = !self.enforcement.is_draining
            && if is_unchecked { queue.has(cause) } else { awaits_statement };
        if Builtin::of(id) != Some(Builtin::Policy) {
            self.follow_policy(now);
        }
        let Some(rules) = self.tables.shared_rules(id).cloned() else {
            return (must_queue && !entry.is_withheld())
                .then(|| self.enqueue(id, key, entry, cause));
        };

        let is_expiring = id.kind() == Kind::Expiring && entry.ends().is_none();
        let held = if is_expiring {
            self.tables.slot(id, key)
        } else {
            self.tables.find(id, key, entry.dot)
        };
        // An unsigned entry that has expired has lost its value, so no node can tell whether the protection
        // kept it. It must not stand in the way of a signed write. Nor must an earlier write of the same
        // incarnation, whose counter the writer has forgotten: no other node can reissue a signed write.
        let is_spent = |old: &Entry| {
            let is_earlier =
                old.dot.incarnation == entry.dot.incarnation && old.dot.number < entry.dot.number;
            Signature::of(old).is_none()
                || (is_earlier && entry.rank() < old.rank() && !entry.expired(now))
        };
        let is_held_spent = is_unchecked
            && is_expiring
            && held.is_some_and(|held| held.is_hidden() && is_spent(&held.entry));
        let held = held.filter(|held| !held.is_leftover() && !is_held_spent);
        // An entry that brings nothing new is answered without a check, and so must have no effect.
        let answer = if is_expiring {
            let counts =
                |held: &&Slot| self.tables.endings(id).fate(key, &held.entry) == Fate::Live;
            answer_if_outranked(entry, held.filter(counts), is_unchecked, now)
        } else {
            answer_if_stale(&self.tables, id, key, entry, now)
        };
        if answer.is_some() {
            return answer;
        }
        if let Some(held) = held {
            entry.fill_from(&held.entry);
        }

        let verdict = rules.judge(key, entry);
        if entry.is_withheld()
            && !entry.expired(now)
            && (verdict.is_ok() || !is_unchecked || must_queue)
        {
            return Some(Outcome::Wanted);
        }
        let signer_to_check = verdict.ok().flatten().filter(|_| is_unchecked);
        if must_queue || (signer_to_check.is_some() && !self.trust.verifier.has_budget()) {
            return Some(self.enqueue(id, key, entry, cause));
        }
        let is_forged = signer_to_check
            .is_some_and(|signer| !self.trust.verifier.is_signed_by(signer, id, key, entry));
        if let Some(refusal) = verdict.err().or(is_forged.then_some(FORGED)) {
            self.trust.verifier.refuse(id, key, entry, refusal);
            return Some(Outcome::Refused(refusal));
        }
        if signer_to_check.is_some() {
            signature::mark(entry, true);
        }
        if is_held_spent {
            let displaced = self.tables.writes_of(id, key).split_off(1);
            self.tables.set(id, key, displaced);
        }
        None
    }

    fn enqueue(&mut self, id: &TypeId, key: &Key, entry: &Entry, cause: Cause) -> Outcome {
        self.trust.verifier.queue.push(id, key, entry, cause, self.room.limits.builtin());
        Outcome::Queued
    }

    /// Checks and merges queued entries, as far as the verifier's budget goes.
    pub fn check_queued(&mut self, now: Instant) {
        let policy_before = self.tables.builtin(Builtin::Policy).digest();
        let mut to_sweep = std::mem::take(&mut self.enforcement.to_sweep);
        self.enforcement.is_draining = true;
        while self.trust.verifier.has_budget()
            && let Some((Waiting { id, key, slot }, cause)) = self.trust.verifier.queue.pop()
        {
            self.enforcement.expects_statement = false;
            if slot.entry.ends().is_some() {
                to_sweep.push((id.clone(), cause));
            }
            if cause == Cause::Upkeep {
                self.check_held(&id, &key, slot.entry.dot, now);
            } else {
                // If there is no room for it, its sender still has it.
                let _ = self.merge(&id, &key, slot.entry, cause, now);
            }
        }
        self.enforcement.is_draining = false;

        let queue = &self.trust.verifier.queue;
        // A sender may have finished while its ending was queued, when there was nothing to sweep yet.
        for (id, sender) in to_sweep {
            if queue.has(sender) {
                self.enforcement.to_sweep.push((id, sender));
            } else {
                sweep::sweep_after(&mut self.tables, &id, sender, &Dots::NONE, now);
            }
        }
        let has_policy_grown = policy_before != self.tables.builtin(Builtin::Policy).digest();
        let next = queue.next().and_then(|next| Builtin::of(&next.id));
        self.enforcement.expects_statement = has_policy_grown && next == Some(Builtin::Policy);
        // Forgeries are taken out together after the last check, because that rewrites whole types.
        if !queue.has(Cause::Upkeep) {
            self.tables.has_stale_rules |= std::mem::take(&mut self.enforcement.has_forgeries);
        }
    }

    /// Checks the signature of a write that this node took before its type was protected.
    fn check_held(&mut self, id: &TypeId, key: &Key, dot: Dot, now: Instant) {
        let Some(mut slot) = self.tables.find(id, key, dot).cloned() else { return };
        let Some(signer) = signer_to_check(&self.tables, id, key, &slot) else { return };
        if self.trust.verifier.is_signed_by(signer, id, key, &slot.entry) {
            signature::mark(&mut slot.entry, true);
            self.adopt(id, key, slot, Cause::Rewrite, now);
        } else {
            self.trust.note_forgery(id, key, &slot.entry);
            self.enforcement.has_forgeries = true;
        }
    }
}

/// Queues the held writes of a type whose signatures this node has not checked yet.
pub(super) fn queue_unchecked(tables: &Tables, id: &TypeId, queue: &mut Queue) {
    queue.forget_held(id);
    let Some(table) = tables.get(id) else { return };
    let no_key = Key::default();
    for (key, slot) in
        table.endings().iter().map(|ending| (&no_key, ending)).chain(table.writes().iter())
    {
        if signer_to_check(tables, id, key, slot).is_some() {
            queue.push(id, key, &slot.entry, Cause::Upkeep, usize::MAX);
        }
    }
}

/// The public key that has to have signed a held write, unless that needs no check.
fn signer_to_check<'a>(tables: &'a Tables, id: &TypeId, key: &str, slot: &Slot) -> Option<&'a str> {
    if Signature::of(&slot.entry)?.is_checked || slot.is_leftover() || slot.is_displaced() {
        return None;
    }
    tables.rules(id)?.judge(key, &slot.entry).ok()?
}

/// The outcome for an expiring entry that does not win, or none if it may. An entry's age is not signed, so
/// an entry that says that it has expired is believed only after a check.
fn answer_if_outranked(
    entry: &Entry,
    held: Option<&Slot>,
    is_unchecked: bool,
    now: Instant,
) -> Option<Outcome> {
    let expired = entry.expired(now);
    match held.map(|held| (entry.rank().cmp(&held.entry.rank()), held.is_hidden())) {
        Some((order, hidden)) if order.is_lt() && !(expired && hidden) => Some(Outcome::Beaten),
        Some((order, _)) if order.is_le() => Some(Outcome::Known),
        _ => (expired && (held.is_none() || !is_unchecked)).then_some(Outcome::Known),
    }
}
