//! Applying the verdicts of [`crate::trust`] to the entries that a node holds.
//!
//! - [`admit`] lets an arriving entry in, refuses it, or queues it until its signature has been checked.
//! - [`enforce`] brings a type in line when the policy has changed.
//! - [`displaced`] keeps what another signer has ended, in case that signer is revoked.
//! - [`listing`] lists the writes that a new protection or revocation leaves standing.
//! - [`papers`] lets a node show the statements that admit it to a closed mesh.

pub mod admit;
pub mod displaced;
pub mod enforce;
pub mod listing;
pub mod papers;

use super::State;
use super::tables::Tables;
use crate::entry::seen::Seen;
use crate::entry::{Builtin, Cause, Dots, Entry, Signature, Signer, Slot, TypeId};
use crate::error::{Error, Result, exit};
use crate::notice::Notice;
use crate::time::Instant;

/// How far the node has come with applying the policy.
#[derive(Default)]
pub struct Enforcement {
    /// Set while entries are being taken from the verifier's queue.
    is_draining: bool,
    /// Set between two queued statements. The rules then follow all of them at once.
    expects_statement: bool,
    /// Whether a held entry has failed its check, and is still in its table.
    has_forgeries: bool,
    /// The types in which a queued ending has been taken, each with its sender. They are swept when nothing
    /// more from that sender is queued.
    to_sweep: Vec<(TypeId, Cause)>,
    /// What unsigned endings had ended on this node, at the moment when their type became protected.
    ended_unsigned: Vec<(TypeId, Dots)>,
    /// How many writes the policy has voided since that was last logged.
    voided: usize,
}

impl Enforcement {
    /// Whether this node had replaced `entry` before the type was protected, although it counts: the protection
    /// lists it as kept, or this node signed it before it lost the policy. The ending of that time had no signature
    /// and no longer counts, so it has to be made again.
    pub(super) fn was_replaced_unsigned(
        &self,
        tables: &Tables,
        id: &TypeId,
        key: &str,
        entry: &Entry,
        own_signer: Option<Signer>,
    ) -> bool {
        let lists_it = |(of, dots): &(TypeId, Dots)| of == id && dots.contains(entry.dot);
        let stands_above = |own: &Slot| {
            own.own && own.entry.changes > entry.changes && !Seen::of(&own.entry).writes.is_empty()
        };
        // The unsigned ending may have been a thief's, so it is never made again against another node's signed write.
        Signature::signer_of(entry).is_none_or(|signer| Some(*signer) == own_signer)
            && self.ended_unsigned.iter().any(lists_it)
            && tables.writes_of(id, key).iter().any(stands_above)
    }
}

impl State {
    /// Sets the administrators. The rules follow at the next [`State::catch_up_with_policy`].
    pub fn set_admins(&mut self, admins: Vec<String>) {
        self.trust.admins = admins;
        self.tables.has_stale_rules = true;
    }

    /// Gives each protected type its rules, and returns the types whose rules have changed.
    pub fn read_policy(&mut self) -> Vec<TypeId> {
        let rules = self.trust.read_policy(&mut self.tables.builtin(Builtin::Policy).slots());
        self.tables.set_rules(rules)
    }

    /// Applies the latest changes of the policy. Unless the verifier has a budget, it also empties the queue.
    pub fn catch_up_with_policy(&mut self, now: Instant) {
        self.follow_policy(now);
        while self.trust.verifier.is_unlimited() && self.trust.has_queued() {
            self.check_queued(now);
            self.follow_policy(now);
        }
    }

    /// Applies the rules to every protected type at the start, since a power cut may have interrupted that.
    pub fn resume_policy(&mut self, now: Instant) {
        for id in self.tables.enforced() {
            self.review_type(&id, now);
        }
    }

    /// What the log should say about refused and voided writes since the last call.
    pub fn take_policy_notices(&mut self) -> Vec<Notice> {
        let mut notices = Vec::new();
        if let Some(text) = self.trust.verifier.take_news() {
            notices.push(Notice::incident("refused", text));
        }
        if let count @ 1.. = std::mem::take(&mut self.enforcement.voided) {
            notices.push(Notice::Event(format!(
                "{count} writes no longer count by the policy; see 'shared-state conflicts'"
            )));
        }
        notices
    }

    /// Whether an ending by this node would count for every key of the type, on every node.
    pub fn may_end_in(&self, id: &TypeId) -> bool {
        !self.tables.is_protected(id)
            || self
                .tables
                .rules(id)
                .zip(self.trust.signer())
                .is_some_and(|(rules, own)| rules.lets_end_all(&own))
    }

    /// Refuses a write to a protected type, if this node may not write any key of it.
    pub fn check_may_write(&self, id: &TypeId) -> Result<()> {
        if self.trust.admins.is_empty() || id.is_builtin() || !self.tables.is_protected(id) {
            return Ok(());
        }
        self.trust.check_allowed(id)
    }

    /// Refuses a drop, a purge or the clearing of conflicts, unless this node may write every key.
    pub fn check_may_end(&self, id: &TypeId) -> Result<()> {
        self.check_may_write(id)?;
        if self.tables.rules(id).is_some() && !self.may_end_in(id) {
            return Err(Error::new(
                exit::FORBIDDEN,
                format!("{id} is protected, and this node may write only its own key"),
            ));
        }
        Ok(())
    }

    fn follow_policy(&mut self, now: Instant) {
        if !self.enforcement.expects_statement && std::mem::take(&mut self.tables.has_stale_rules) {
            for id in self.read_policy() {
                self.review_type(&id, now);
            }
        }
    }

    fn review_type(&mut self, id: &TypeId, now: Instant) {
        self.enforce_on(id, now);
        admit::queue_unchecked(&self.tables, id, &mut self.trust.verifier.queue);
    }
}
