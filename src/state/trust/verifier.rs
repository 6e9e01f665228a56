//! Letting entries into a protected type: checking signatures a few at a time, and counting refusals.

use std::collections::VecDeque;

use super::queue::{Queue, Waiting};
use super::rules::{FORGED, fingerprint};
use super::signature;
use super::signature::{Claim, Signature};
use crate::binary::hash_with;
use crate::error::excerpt;
use crate::state::arrival::Outcome;
use crate::state::builtin::Builtin;
use crate::state::dots::{Dot, Dots};
use crate::state::entry::Entry;
use crate::state::merge::Fate;
use crate::state::slot::Slot;
use crate::state::type_id::{Key, Kind, TypeId};
use crate::state::{Cause, Millis, State};

/// How many good signatures are remembered. The entries of one write mostly come together.
const MAX_GOOD: usize = 64;
/// How many refusals are, so that none is checked or counted again.
const MAX_REFUSED: usize = 4096;

#[derive(Default)]
pub struct Verifier {
    /// How many signatures may still be checked or made before others get a turn, unless any may.
    pub budget: Option<u8>,
    waiting: Queue,
    /// Whether a held entry has failed its check since the types were last swept of such.
    has_forgeries: bool,
    is_draining: bool,
    /// The types in which a sender's ending has had to wait, while more of that sender's waits.
    ended: Vec<(TypeId, Cause)>,
    good: VecDeque<(String, Claim)>,
    /// In order.
    refused: Vec<u64>,
    pub refusals: u64,
    /// What to say of the latest, to be taken by the owner.
    pub news: Option<String>,
    /// Why the last entry was not let in, though it may have won: it waits, or else was refused.
    pub held_back: Option<Option<&'static str>>,
    /// Set while one statement after the other is taken. They are acted on together.
    pub(super) expects_policy: bool,
}

impl Verifier {
    pub fn has_work(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn spend(&mut self) {
        self.budget = self.budget.map(|left| left.saturating_sub(1));
    }

    fn wait(&mut self, id: &TypeId, key: &Key, entry: &Entry, cause: Cause, room: usize) {
        let slot = Slot::new(entry.clone());
        self.waiting.push(Waiting { id: id.clone(), key: key.clone(), slot }, cause, room);
    }

    fn place(
        &self,
        id: &TypeId,
        key: &str,
        entry: &Entry,
        cause: &str,
    ) -> (u64, Result<usize, usize>) {
        let mark = hash_with(fingerprint(key, entry), cause.len() as u64, id.path().as_bytes());
        (mark, self.refused.binary_search(&mark))
    }

    fn is_signed_by(&mut self, signer: &str, id: &TypeId, key: &str, entry: &Entry) -> bool {
        let Some(signature) = Signature::of(entry) else { return false };
        let claim = (signer.to_owned(), signature.claim(signature::leaf(&id.path(), key, entry)));
        if self.good.contains(&claim) {
            return true;
        }
        if self.place(id, key, entry, "").1.is_ok() {
            return false;
        }
        self.spend();
        let is_good = claim.1.is_by(signer);
        if is_good {
            self.good.truncate(MAX_GOOD - 1);
            self.good.push_front(claim);
        } else {
            self.remember(id, key, entry, "");
        }
        is_good
    }

    /// Returns whether that was news.
    fn remember(&mut self, id: &TypeId, key: &str, entry: &Entry, cause: &str) -> bool {
        if self.refused.len() == MAX_REFUSED {
            self.refused.clear();
        }
        let (mark, place) = self.place(id, key, entry, cause);
        place.map_err(|index| self.refused.insert(index, mark)).is_err()
    }

    pub fn refuse(&mut self, id: &TypeId, key: &str, entry: &Entry, cause: &'static str) {
        self.held_back = Some(Some(cause));
        if self.remember(id, key, entry, cause) {
            self.refusals += 1;
            self.news = Some(format!(
                "{} entries were refused, the last one {} of {id} by {}: {cause}; see \
                 'shared-state admin show'",
                self.refusals,
                excerpt(key),
                excerpt(&entry.author)
            ));
        }
    }
}

/// What to say to an expiring entry that does not win. An age is never signed.
fn turn_away_expiring(
    entry: &Entry,
    held: Option<&Slot>,
    is_unchecked: bool,
    now: Millis,
) -> Option<Outcome> {
    let expired = entry.expired(now);
    match held.map(|held| (entry.rank().cmp(&held.entry.rank()), held.is_hidden())) {
        Some((order, hidden)) if order.is_lt() && !(expired && hidden) => Some(Outcome::Beaten),
        Some((order, _)) if order.is_le() => Some(Outcome::Known),
        _ => (expired && (held.is_none() || !is_unchecked)).then_some(Outcome::Known),
    }
}

impl State {
    /// Returns what becomes of an entry, unless it may be merged. It then has its value.
    pub(in crate::state) fn hold_back(
        &mut self,
        id: &TypeId,
        key: &Key,
        entry: &mut Entry,
        cause: Cause,
        now: Millis,
    ) -> Option<Outcome> {
        let is_unchecked = Signature::of(entry).is_some_and(|signature| !signature.is_checked);
        let verifier = &self.trust.verifier;
        // What has come before it may be the statement that it needs.
        let is_behind = is_unchecked && !verifier.is_draining && verifier.waiting.has(cause);
        if Builtin::of(id) != Some(Builtin::Policy) {
            self.follow_policy(now);
        }
        let rules = self.shared_rules(id).cloned();
        let is_expiring = id.kind() == Kind::Expiring && entry.ends().is_none();
        let held = if is_expiring {
            self.slot(id, key)
        } else {
            self.table(id).and_then(|it| it.find(key, entry.dot))
        };
        // Without its value, nobody can find an unsigned entry in a rule's list, and write above it.
        let is_spent = is_unchecked
            && is_expiring
            && rules.is_some()
            && held.is_some_and(|held| held.is_hidden() && Signature::of(&held.entry).is_none());
        let held = held.filter(|held| !held.is_leftover() && !is_spent);
        let verdict = match &rules {
            Some(rules) => {
                let counts = |held: &&Slot| self.sieve(id).fate(key, &held.entry) == Fate::Live;
                // Nothing vouches for a write that is no news, and so it has no say.
                let answer = match is_expiring {
                    true => turn_away_expiring(entry, held.filter(counts), is_unchecked, now),
                    false => self.turn_away(id, key, entry, now),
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
                    && (verdict.is_ok() || !is_unchecked || is_behind)
                {
                    return Some(Outcome::Wanted);
                }
                verdict
            }
            _ if is_behind && !entry.is_withheld() => Ok(None),
            _ => return None,
        };
        let (verifier, room) = (&mut self.trust.verifier, self.limits.builtin());
        let needs_check = is_unchecked && matches!(verdict, Ok(Some(_)));
        let refusal = match verdict {
            _ if is_behind || (needs_check && verifier.budget == Some(0)) => {
                verifier.wait(id, key, entry, cause, room);
                verifier.held_back = Some(None);
                return Some(Outcome::Known);
            }
            Ok(Some(signer)) if needs_check && !verifier.is_signed_by(signer, id, key, entry) => {
                FORGED
            }
            Ok(_) => {
                if needs_check {
                    signature::mark(entry, true);
                }
                if is_spent {
                    self.set(id, key, self.writes_of(id, key).split_off(1));
                }
                return None;
            }
            Err(cause) => cause,
        };
        verifier.refuse(id, key, entry, refusal);
        Some(Outcome::Known)
    }

    /// Has the entries checked that came before the node had a reason to.
    pub(super) fn audit(&mut self, id: &TypeId) {
        let mut verifier = std::mem::take(&mut self.trust.verifier);
        verifier.waiting.forget_held(id);
        let no_key = Key::default();
        let endings = self.sieve(id).endings.iter().map(|ending| (&no_key, ending));
        for (key, slot) in
            endings.chain(self.table(id).into_iter().flat_map(|table| table.writes().iter()))
        {
            if self.unchecked_signer(id, key, slot).is_some() {
                verifier.wait(id, key, &slot.entry, Cause::Upkeep, usize::MAX);
            }
        }
        self.trust.verifier = verifier;
    }

    fn unchecked_signer(&self, id: &TypeId, key: &str, slot: &Slot) -> Option<String> {
        Signature::of(&slot.entry).filter(|signature| {
            !signature.is_checked && !slot.is_leftover() && !slot.is_displaced()
        })?;
        Some(self.rules(id)?.judge(key, &slot.entry).ok()??.into())
    }

    fn check_held(&mut self, id: &TypeId, key: &Key, dot: Dot, now: Millis) -> Option<()> {
        let mut slot = self.table(id)?.find(key, dot)?.clone();
        let signer = self.unchecked_signer(id, key, &slot)?;
        if self.trust.verifier.is_signed_by(&signer, id, key, &slot.entry) {
            signature::mark(&mut slot.entry, true);
            self.adopt(id, key, slot, Cause::Rewrite, now);
        } else {
            self.trust.verifier.refuse(id, key, &slot.entry, FORGED);
            self.trust.forged.push(fingerprint(key, &slot.entry));
            self.trust.verifier.has_forgeries = true;
        }
        Some(())
    }

    /// Checks what waits, as far as the budget goes.
    pub fn check_waiting(&mut self, now: Millis) {
        let policy = self.builtin(Builtin::Policy).digest();
        self.trust.verifier.is_draining = true;
        let mut ended = std::mem::take(&mut self.trust.verifier.ended);
        while self.trust.verifier.budget != Some(0)
            && let Some((Waiting { id, key, slot }, cause)) = self.trust.verifier.waiting.pop()
        {
            self.trust.verifier.expects_policy = false;
            if slot.entry.ends().is_some() {
                ended.push((id.clone(), cause));
            }
            match cause {
                Cause::Upkeep => drop(self.check_held(&id, &key, slot.entry.dot, now)),
                // If it has no room, its sender still has it.
                _ => drop(self.merge(&id, &key, slot.entry, cause, now)),
            }
        }
        // Their senders may have finished while they waited, and found nothing to sweep.
        for (id, cause) in ended {
            match self.trust.verifier.waiting.has(cause) {
                true => self.trust.verifier.ended.push((id, cause)),
                false => self.sweep_after(&id, cause, &Dots::NONE, now),
            }
        }
        let has_grown = policy != self.builtin(Builtin::Policy).digest();
        let verifier = &mut self.trust.verifier;
        let next = verifier.waiting.next().and_then(|next| Builtin::of(&next.id));
        (verifier.is_draining, verifier.expects_policy) =
            (false, has_grown && next == Some(Builtin::Policy));
        // They go together, since each sweep reads and rewrites whole types.
        if !verifier.waiting.has(Cause::Upkeep) {
            self.trust.is_stale |= std::mem::take(&mut verifier.has_forgeries);
        }
    }
}
