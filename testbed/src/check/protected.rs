//! Which operations on a protected type count, by the rule in `docs/internals/architecture.md`.

use super::case::Case;
use crate::data::{Ack, Millis};
use crate::history::{Act, Operation, Revocation, Rule, Sighting};
use crate::scenario::{Check, Violation};

/// A rule has reached the flash of every node within reach after so long.
const SPREAD: Millis = 10_000;

impl Case<'_> {
    fn rules(&self) -> &[Rule] {
        self.history.trust.rules.get(&self.of.name).map_or(&[], Vec::as_slice)
    }

    /// Whether a node, with that store, certainly had the type's policy `at` some time.
    pub fn enforces(&self, node: usize, flash: u32, at: Millis) -> bool {
        let is_told = |rule: &Rule| {
            rule.told.contains(&(node, flash))
                && at >= rule.at + if rule.on == node { 0 } else { SPREAD }
        };
        self.scenario.nodes[node].admins && self.rules().iter().any(is_told)
    }

    pub fn is_allowed(&self, node: usize) -> bool {
        self.rules().iter().any(|rule| rule.writers.contains(&node))
    }

    pub fn had_policy(&self, operation: &Operation) -> bool {
        self.enforces(operation.node, operation.life.flash, operation.started)
    }

    /// Whether an operation may be neither signed nor kept by the rule that has protected the type.
    pub fn may_be_unsigned(&self, index: usize) -> bool {
        let (operation, first) = (&self.track.operations[index], &self.rules()[0]);
        let face = |node| {
            let seen = self.track.before(node, first.serials.start);
            seen.map(|seen| (&seen.value, &seen.listed))
        };
        if operation.serials.end >= first.serials.start {
            return !self.had_policy(operation);
        }
        // The rule keeps what its own node held. A write which that had replaced is void on a node that gets
        // the rule before the successor.
        let mut nodes = 0..self.scenario.nodes.len();
        let was_replaced = self
            .track
            .before(first.on, first.serials.start)
            .is_some_and(|seen| !self.is_shown(index, seen));
        face(operation.node) != face(first.on)
            || (was_replaced && nodes.any(|node| face(node) != face(first.on)))
    }

    /// Whether a node has shown or listed a write at some time before the end of a command.
    fn has_had(&self, node: usize, write: usize, end: u64) -> bool {
        let mut seen = self.track.during(node, &(0..end)).iter();
        self.operations[write].serials.start < end
            && (self.operations[write].value().is_none()
                || seen.any(|seen| self.is_shown(write, seen) || self.is_listed(write, seen)))
    }

    /// Whether the rule that has protected the type may list an operation.
    pub fn may_be_kept(&self, index: usize) -> bool {
        self.has_had(self.rules()[0].on, index, self.rules()[0].serials.end)
    }

    /// Whether a revocation certainly voids an operation of the revoked node's.
    fn strikes(&self, revocation: &Revocation, index: usize) -> bool {
        self.history.lives[revocation.on].flash == revocation.life.flash
            && (revocation.discard || !self.may_list(revocation, index))
    }

    /// A write that has arrived past its TTL is held although it was never shown. Like a removal, it leaves
    /// the key empty.
    fn may_list(&self, revocation: &Revocation, index: usize) -> bool {
        let mut seen = self.track.during(revocation.on, &revocation.serials).iter();
        self.has_had(revocation.on, index, revocation.serials.end)
            || (self.may_have_expired(index, revocation.at) && seen.any(|it| it.value.is_none()))
    }

    /// Whether it certainly spares a value: its node showed that from before the command until after.
    fn spares(&self, revocation: &Revocation, index: usize) -> bool {
        let mut seen = self.track.during(revocation.on, &revocation.serials).iter();
        let value = self.operations[index].value();
        !revocation.discard
            && value.is_some_and(|value| self.sources(value, u64::MAX).len() == 1)
            && seen.len() > 0
            && seen.all(|seen| self.is_shown(index, seen))
    }

    /// An operation as the end of the history is to take it: as made, as refused, or as either.
    fn verdict(&self, index: usize) -> Operation {
        let mut operation = self.operations[index].clone();
        let is_allowed = self.is_allowed(operation.node);
        let revocations = self.history.trust.revocations.iter();
        let revocations: Vec<_> = revocations.filter(|it| it.revoked == operation.node).collect();
        let is_kept = self.may_be_kept(index);
        let striking: Vec<_> = revocations.iter().filter(|it| self.strikes(it, index)).collect();
        let is_voided = |it: &&&Revocation| it.discard || it.serials.end < operation.serials.start;
        if !is_kept && (!is_allowed || striking.iter().any(is_voided)) {
            operation.ack = Ack::Refused("it does not count".into());
        } else if !is_kept && !striking.is_empty() {
            // Its value is void. What it has ended may have stayed so, as part of a later operation.
            (operation.act, operation.ack, operation.is_foreign) = (Act::Drop, Ack::Unknown, true);
        } else if let Some(last) = revocations.last() {
            // It is now up to the node that has kept it.
            let is_spared = revocations.iter().all(|it| self.spares(it, index))
                && !(revocations.len() > 1 && self.may_have_been_raised(index));
            (operation.node, operation.life, operation.is_foreign) = (last.on, last.life, true);
            operation.ack = if is_spared && !self.of.expiring { Ack::Done } else { Ack::Unknown };
        } else if (!is_allowed && self.may_be_unsigned(index)) || self.may_stay_displaced(index) {
            operation.ack = Ack::Unknown;
        }
        operation
    }
}

/// Leaves a case with only the operations that count.
pub fn keep_what_counts(case: &mut Case<'_>) {
    let made: Vec<usize> = case.begun(u64::MAX).collect();
    let verdicts: Vec<Operation> = made.iter().map(|it| case.verdict(*it)).collect();
    for (index, verdict) in made.into_iter().zip(verdicts) {
        let mut saw = std::mem::take(&mut case.saw[index]);
        saw.retain(|write| !verdict.is_foreign && !case.may_come_back(*write, index));
        case.saw[index] = saw;
        case.operations[index] = verdict;
    }
}

/// Whether a part of the mesh has every rule that can still be had, on a node that has kept it.
pub fn has_policy(case: &Case<'_>, part: &[usize]) -> bool {
    let enforces =
        |node: &usize| case.enforces(*node, case.history.lives[*node].flash, Millis::MAX);
    part.iter().any(enforces)
        && part.iter().all(|node| case.scenario.nodes[*node].admins)
        && case.history.trust.revocations.iter().all(|it| part.contains(&it.on))
}

/// Finds what honest nodes have shown although they had the rule against it.
pub fn forgeries(case: &Case<'_>) -> Vec<Violation> {
    let trust = &case.history.trust;
    let is_struck = |node: usize, seen: &Sighting, write: usize| {
        trust.revocations.iter().any(|it| {
            (it.revoked, it.on, it.life.flash)
                == (case.operations[write].node, node, seen.life.flash)
                && it.serials.end < seen.serial
                && case.operations[write].started >= case.rules()[0].at
                && case.strikes(it, write)
        })
    };
    let fault = |node: usize, seen: &Sighting| {
        let value =
            seen.value.as_deref().filter(|_| case.enforces(node, seen.life.flash, seen.first))?;
        let sources = case.sources(value, seen.serial);
        let why = match trust.forged.iter().any(|forged| forged == value) {
            true => "which has no good signature",
            false if sources.is_empty() => "which nobody has written",
            false if sources.iter().all(|it| is_struck(node, seen, *it)) => {
                "by a node that it has revoked"
            }
            false => return None,
        };
        Some(case.violation(node, seen, (Check::Trusted, why.into())))
    };
    let honest = case.track.sightings.iter().filter(|(node, _)| !trust.stolen.contains(node));
    honest.filter_map(|(node, all)| all.iter().find_map(|seen| fault(*node, seen))).collect()
}
