//! Which writes to a key a drop or a purge may have ended, and which have to be listed as conflicts.

use super::history::{History, Sighting, Track, Written};
use super::order::Order;
use crate::data::{Ack, Type};
use crate::scenario::step::Step;
use crate::scenario::{Program, Scenario};

/// How many runs a lineage names. Past that, it cannot always tell a rival.
const RUNS: usize = 8;

pub struct Fates<'a> {
    pub scenario: &'a Scenario,
    pub history: &'a History,
    pub of: &'a Type,
    pub key: &'a str,
    pub track: &'a Track,
}

impl Fates<'_> {
    pub fn is_reclaimed(&self) -> bool {
        self.history.fates.reclaimed.contains(self.of)
    }

    /// Whether a node has listed it as a conflict, or has said that it could not list all.
    fn is_listed(&self, write: &Written) -> bool {
        self.history.fates.lost.iter().filter(|lost| lost.name == self.of.name).any(|lost| {
            !self.of.expiring
                && lost
                    .key
                    .as_ref()
                    .is_none_or(|key| key == self.key && write.shows_as(lost.value.as_deref()))
        })
    }

    fn has_shown(&self, node: usize, write: &Written, before: u64) -> bool {
        let mut sightings = self.track.sightings.get(&node).into_iter().flatten();
        sightings.any(|seen| seen.serial <= before && write.shows_as(seen.value.as_deref()))
    }

    /// Whether it may be gone: it is listed, its node runs an older program, or it was within reach
    /// of a drop. An expiring write that a drop ends is never listed.
    fn is_void(&self, write: &Written) -> bool {
        let mut drops =
            self.history.reclaims.iter().filter(|it| it.of == *self.of && !it.reach.is_empty());
        let is_later = |drop: &Written| {
            (drop.drops && drop.ack == Ack::Done && drop.serial < write.serial)
                && (drop.node, drop.life.flash) == (write.node, write.life.flash)
        };
        let is_spared = drops.clone().count() == 1 && self.track.writes.iter().any(is_later);
        // Only its writer lists a removal that a purge has ended on forgotten nodes.
        let is_orphan = write.value.is_none()
            && write.life.flash != self.history.lives[write.node].flash
            && self.history.orders.forgets > 0;
        self.is_listed(write)
            || is_orphan
            || !self.scenario.nodes[write.node].is_current()
            || drops.any(|drop| match self.of.expiring {
                true => !is_spared,
                false => {
                    drop.reach.iter().any(|node| self.has_shown(*node, write, drop.serials.end))
                }
            })
    }

    /// Whether it is a drop, or a removal whose marker was purged. What it saw is then gone for good.
    fn is_final(&self, write: &Written) -> bool {
        let removals = |before: u64| {
            let made = self.track.writes.iter().filter(|other| other.was_made());
            made.filter(|other| other.value.is_none() && other.serial <= before).count()
        };
        let mut purges = self.history.reclaims.iter().filter(|purge| purge.of == *self.of);
        write.value.is_none()
            && (write.drops
                || purges.any(|purge| {
                    purge.markers.iter().any(|key| key == self.key)
                        && write.serial <= purge.serials.start
                        && removals(purge.serials.end) == 1
                }))
    }

    /// Whether a write that a revocation has kept, or one of its kind before it, was made over an
    /// earlier one. Those have no place in the [`Order`].
    fn is_kept_over(&self, later: usize, earlier: usize) -> bool {
        let writes = &self.track.writes;
        let is_over = |it: &Written| it.saw.is_some() && it.saw == writes[earlier].value;
        self.history.trust.is_contested(&self.of.name)
            && writes[later].foreign
            && (earlier + 1..=later).any(|it| writes[it].foreign && is_over(&writes[it]))
    }

    /// For each write, whether it need not stand: it is void, or one that replaced it is.
    pub fn lifted(&self, order: &Order<'_>) -> Vec<bool> {
        let writes = &self.track.writes;
        let is_void =
            |write| self.is_reclaimed() && Written::was_made(write) && self.is_void(write);
        let void: Vec<bool> = writes.iter().map(is_void).collect();
        let has_older = self.scenario.nodes.iter().any(|node| node.older);
        let is_lifted = |index: usize| {
            let mut ends = (0..writes.len()).filter(|end| void[*end]);
            // A rival that an older node has relayed can have replaced it unlisted.
            let is_rival = |end| has_older && !order.follows(index, end);
            let is_over = |end| order.follows(end, index) || self.is_kept_over(end, index);
            ends.any(|end| end == index || is_over(end) || is_rival(end))
                && !self.is_final(&writes[index])
        };
        (0..writes.len()).map(is_lifted).collect()
    }

    /// Whether a value has been listed as a conflict. Its node may have shown nothing next because of a
    /// drop or a purge, which does not prove that it has had the key's removal.
    pub fn is_swept(&self, order: &Order<'_>, seen: &Sighting) -> bool {
        let mut sources = order.sources(seen.value.as_deref(), seen.serial).into_iter();
        self.is_reclaimed() && sources.any(|it| self.is_listed(&self.track.writes[it]))
    }

    /// Whether a drop lies between two writes. A node that has the later may yet have to hear of it.
    pub fn is_across_drop(&self, order: &Order<'_>, later: usize, earlier: usize) -> bool {
        let writes = &self.track.writes;
        (earlier..later)
            .any(|it| writes[it].drops && order.follows(later, it) && order.follows(it, earlier))
    }

    /// Whether a write that is not shown at the end has lost to a rival, and is not listed.
    pub fn is_unlisted_loser(&self, write: &Written) -> bool {
        let made = || self.track.writes.iter().filter(|other| other.was_made());
        // A write over a thief's counts as having seen what that claims. Only a node on which the thief's
        // had replaced this one knows better.
        let struck = || {
            let all = self.track.writes.iter().filter(|it| !it.was_made());
            all.filter(|it| self.history.trust.revocations.iter().any(|by| by.revoked == it.node))
        };
        let own = self.track.sightings.get(&write.node).map_or(&[][..], Vec::as_slice);
        let was_displaced = own.windows(2).any(|pair| {
            pair[0].value == write.value
                && pair[0].life == pair[1].life
                && struck().any(|it| it.value.is_some() && it.value == pair[1].value)
        });
        let is_over_a_lie =
            |other: &Written| !was_displaced && struck().any(|it| it.serial < other.serial);
        // So does a node's repeat above one that he has made in its name.
        let is_claimed = !was_displaced
            && struck().any(|it| {
                self.history.trust.impostures.contains(&it.started)
                    && self.has_shown(it.node, write, it.serial)
            });
        let may_have_seen = |other: &Written| {
            // Nothing shows of a removal, or of what comes while a write waits for the flash.
            let is_hidden =
                other.ended - other.started > 1 || (write.value.is_none() && other.saw.is_none());
            other.serial > write.serial
                && (other.node == write.node
                    || is_hidden
                    || is_over_a_lie(other)
                    || self.has_shown(other.node, write, other.serial))
        };
        let mut runs: Vec<_> = made().map(|write| (write.node, write.life.boot)).collect();
        runs.sort_unstable();
        runs.dedup();
        let steps = self.scenario.file.step.iter().map(|step| step.get_ref());
        let restarts = steps.filter(|step| matches!(step, Step::Restart(_))).count();
        let meta = format!("{}.meta", self.of.name);
        let has_lineages =
            self.scenario.nodes.iter().all(|node| node.program == Program::Native && !node.older)
                && made().all(|write| !write.foreign)
                && self.history.damaged.iter().all(|(_, file, _)| *file != meta)
                && runs.len() + restarts <= RUNS;
        // A marker that is gone has not lost to what is kept later.
        let can_lose = write.value.is_some() || !self.is_reclaimed();
        has_lineages
            && !self.of.expiring
            && can_lose
            && write.saw != write.value
            // To lose to the same value is no conflict.
            && !made().any(|other| other.node != write.node && other.value == write.value)
            && !made().any(may_have_seen)
            && !is_claimed
            && !self.is_listed(write)
    }
}
