//! Which writes to a protected type count, by the rule in `docs/security.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::ROOMY_KIB;
use super::history::{History, Life, Sighting, Track, Written};
use crate::check::{Check, Violation};
use crate::data::{Ack, Millis};
use crate::scenario::Scenario;
use crate::scenario::step::Step;
use crate::text::{duration, excerpt};

/// A policy has reached the flash of every node within reach after so long.
const SPREAD: Millis = 10_000;

pub struct Protection {
    pub at: Millis,
    /// The nodes within reach then, each with its [`Life::flash`].
    pub told: Vec<(usize, u32)>,
}

pub struct Revocation {
    pub revoked: usize,
    pub on: usize,
    pub life: Life,
    /// From when it was asked for, to its answer.
    pub serials: Range<u64>,
    pub discard: bool,
}

#[derive(Default)]
pub struct Trust {
    pub protected: BTreeMap<String, Protection>,
    pub stolen: BTreeSet<usize>,
    pub revocations: Vec<Revocation>,
    /// The values that came without a good signature, and when.
    pub forged: Vec<(String, Millis)>,
    /// When a thief has signed a write under another node's name.
    pub impostures: Vec<Millis>,
}

impl Trust {
    /// Whether entries of a type can vanish, and earlier ones return.
    pub fn is_contested(&self, name: &str) -> bool {
        self.protected.contains_key(name)
            && !(self.stolen.is_empty() && self.revocations.is_empty())
    }

    /// Whether a thief's value or removal has taken the place of a write on its own node.
    fn has_overwritten(&self, track: &Track, write: &Written) -> bool {
        let is_stolen = |seen: &Sighting| {
            let value = seen.value.as_deref();
            let mut writes = track.writes.iter().filter(|it| self.stolen.contains(&it.node));
            writes.any(|it| it.serial > write.serial && it.shows_as(value))
                || self.forged.iter().any(|(forged, _)| Some(&**forged) == value)
        };
        let mut later = sightings(track, write.node).filter(|seen| seen.serial > write.serial);
        later.find(|seen| seen.value != write.value).is_some_and(is_stolen)
    }
}

fn sightings(track: &Track, node: usize) -> impl DoubleEndedIterator<Item = &Sighting> {
    track.sightings.get(&node).into_iter().flatten()
}

fn runs_out_of_flash(scenario: &Scenario, node: usize) -> bool {
    scenario.file.step.iter().any(|step| match step.get_ref() {
        Step::Flash { on, free_kib: ..ROOMY_KIB } => {
            scenario.topology.nodes(on).is_ok_and(|nodes| nodes.contains(&node))
        }
        _ => false,
    })
}

impl Revocation {
    /// Whether a write of the revoked node's certainly counts no more.
    fn strikes(&self, track: &Track, write: &Written) -> bool {
        let mut before = sightings(track, self.on).filter(|seen| seen.serial <= self.serials.end);
        write.node == self.revoked
            && (self.discard
                || write.serial > self.serials.end
                || (write.value.is_some() && !before.any(|seen| seen.value == write.value)))
    }

    /// Whether it certainly stays: its node showed it from before the command until after.
    fn keeps(&self, track: &Track, write: &Written) -> bool {
        let last = sightings(track, self.on).rfind(|seen| seen.serial <= self.serials.end);
        last.is_some_and(|seen| seen.serial <= self.serials.start && seen.value == write.value)
            && write.value.is_some()
    }
}

/// Rewrites the history so that it has only the writes that count, for the other checks. Returns where a
/// node has shown one that it must have refused.
pub fn apply(history: &mut History, scenario: &Scenario) -> Vec<Violation> {
    let History { trust, types, reclaims, stopped, lives, .. } = history;
    let mut found = Vec::new();
    for (of, all) in types.iter_mut() {
        let Some(protection) = trust.protected.get(&of.name) else { continue };
        for (key, track) in &mut all.keys {
            let mut report = |node: usize, seen: &Sighting, why: &str| {
                let (name, value) = (
                    &scenario.nodes[node].name,
                    excerpt(seen.value.as_deref().unwrap_or_default()),
                );
                let text = format!(
                    "{of} {}: {name} shows {value} at {}, {why}",
                    excerpt(key),
                    duration(seen.first)
                );
                found.push((Check::Trusted, text));
            };
            for (node, flash) in &protection.told {
                let it = &scenario.nodes[*node];
                let enforces = it.is_current() && it.admins && !trust.stolen.contains(node);
                for seen in
                    sightings(track, *node).filter(|seen| enforces && seen.life.flash == *flash)
                {
                    let is_it = |(value, at): &(String, Millis)| {
                        Some(&**value) == seen.value.as_deref() && *at > protection.at + SPREAD
                    };
                    if trust.forged.iter().any(is_it) {
                        report(*node, seen, "which has no good signature");
                    }
                }
            }
            let mut writes = track.writes.clone();
            for write in writes.iter_mut().filter(|write| write.was_made()) {
                // What a type held when it was protected is nobody's by a signature.
                let signer = Some(write.node).filter(|_| write.started >= protection.at);
                let theirs = || trust.revocations.iter().filter(|it| Some(it.revoked) == signer);
                for revocation in
                    theirs().filter(|it| it.strikes(track, write) && write.value.is_some())
                {
                    let later = sightings(track, revocation.on).filter(|seen| {
                        seen.serial > revocation.serials.end
                            && seen.life.flash == revocation.life.flash
                    });
                    for seen in later.filter(|seen| seen.value == write.value) {
                        report(revocation.on, seen, "although it has revoked its writer");
                    }
                }
                if theirs().any(|it| it.strikes(track, write)) {
                    write.ack = Ack::Refused("it is revoked".into());
                } else if let Some(last) = theirs().next_back() {
                    let (is_kept, on, life) =
                        (theirs().all(|it| it.keeps(track, write)), last.on, last.life);
                    // It is now up to the node that has kept it.
                    (write.node, write.life, write.foreign) = (on, life, true);
                    write.ack = if is_kept { Ack::Done } else { Ack::Unknown };
                } else if trust.is_contested(&of.name) {
                    // A node without the policy signs nothing, and follows any drop and any write of
                    // a thief's. Only a running daemon keeps the expiring entries that were displaced.
                    let has_policy = protection.told.contains(&(write.node, write.life.flash));
                    let has_stopped = stopped[write.node].is_some_and(|at| at >= write.started);
                    let is_later =
                        |node, serial| trust.stolen.contains(&node) && serial > write.serial;
                    let sweeps = || {
                        let all = reclaims.iter().filter(|it| it.of == *of);
                        all.filter(|it| is_later(it.node, it.serials.end + 1))
                    };
                    let is_overwritten = || {
                        trust.has_overwritten(track, write)
                            || sweeps().any(|drop| drop.reach.contains(&write.node))
                    };
                    // A full flash stores a removal or a drop, but not what that has displaced.
                    let is_ended = || {
                        let mut removals = track.writes.iter().filter(|it| it.value.is_none());
                        removals.any(|it| is_later(it.node, it.serial)) || sweeps().next().is_some()
                    };
                    let has_rebooted = has_stopped || lives[write.node] != write.life;
                    if (has_rebooted && runs_out_of_flash(scenario, write.node) && is_ended())
                        || (!has_policy
                            && (of.expiring || write.value.is_none() || is_overwritten()))
                        || (of.expiring && has_stopped)
                    {
                        write.ack = Ack::Unknown;
                    }
                }
            }
            track.writes = writes;
        }
    }
    reclaims.retain(|reclaim| {
        let is_struck = |it: &Revocation| {
            it.revoked == reclaim.node && (it.discard || reclaim.serials.start >= it.serials.end)
        };
        !(trust.protected.contains_key(&reclaim.of.name) && trust.revocations.iter().any(is_struck))
    });
    found
}
