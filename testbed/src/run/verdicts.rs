//! Which writes to a protected type count, by the rule in `docs/security.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::ROOMY_KIB;
use super::history::{History, Life, Reclaim, Sighting, Track, Written};
use crate::check::{Check, Violation};
use crate::data::{Ack, Millis, Type};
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

/// One key of a protected type, with all that has happened around it.
struct Case<'a> {
    history: &'a History,
    scenario: &'a Scenario,
    of: &'a Type,
    protection: &'a Protection,
    key: &'a str,
    track: &'a Track,
}

impl Case<'_> {
    fn violation(&self, node: usize, seen: &Sighting, why: &str) -> Violation {
        let (of, key, name) = (self.of, excerpt(self.key), &self.scenario.nodes[node].name);
        let (value, at) =
            (excerpt(seen.value.as_deref().unwrap_or_default()), duration(seen.first));
        (Check::Trusted, format!("{of} {key}: {name} shows {value} at {at}, {why}"))
    }

    /// Finds forged values on the nodes that had the policy.
    fn find_forgeries(&self, found: &mut Vec<Violation>) {
        let trust = &self.history.trust;
        let is_forged = |seen: &&Sighting| {
            trust.forged.iter().any(|(value, at)| {
                Some(&**value) == seen.value.as_deref() && *at > self.protection.at + SPREAD
            })
        };
        for (node, flash) in &self.protection.told {
            let it = &self.scenario.nodes[*node];
            if it.is_current() && it.admins && !trust.stolen.contains(node) {
                let since = sightings(self.track, *node).filter(|seen| seen.life.flash == *flash);
                let report = |seen| self.violation(*node, seen, "which has no good signature");
                found.extend(since.filter(is_forged).map(report));
            }
        }
    }

    /// The revocations of a write's signer. What a type held when it was protected has no signer.
    fn revocations(&self, write: &Written) -> Vec<&Revocation> {
        let signer = Some(write.node).filter(|_| write.started >= self.protection.at);
        self.history.trust.revocations.iter().filter(|it| Some(it.revoked) == signer).collect()
    }

    /// Finds a struck write on the nodes that have revoked its writer.
    fn find_struck(&self, write: &Written, found: &mut Vec<Violation>) {
        for revocation in self.revocations(write) {
            if write.value.is_some() && revocation.strikes(self.track, write) {
                let shows_it_later = |seen: &&Sighting| {
                    seen.serial > revocation.serials.end
                        && seen.life.flash == revocation.life.flash
                        && seen.value == write.value
                };
                let why = "although it has revoked its writer";
                let report = |seen| self.violation(revocation.on, seen, why);
                found.extend(
                    sightings(self.track, revocation.on).filter(shows_it_later).map(report),
                );
            }
        }
    }

    /// A write as the other checks are to take it.
    fn judge(&self, write: &mut Written) {
        let revocations = self.revocations(write);
        if revocations.iter().any(|it| it.strikes(self.track, write)) {
            write.ack = Ack::Refused("it is revoked".into());
        } else if let Some(last) = revocations.last() {
            let is_kept = revocations.iter().all(|it| it.keeps(self.track, write));
            // It is now up to the node that has kept it.
            (write.node, write.life, write.foreign) = (last.on, last.life, true);
            write.ack = if is_kept { Ack::Done } else { Ack::Unknown };
        } else if self.history.trust.is_contested(&self.of.name)
            && (self.is_lost_on_a_full_flash(write)
                || self.is_lost_without_the_policy(write)
                || self.is_lost_with_its_daemon(write))
        {
            write.ack = Ack::Unknown;
        }
    }

    /// A full flash stores a thief's removal or drop, but not what that has displaced.
    fn is_lost_on_a_full_flash(&self, write: &Written) -> bool {
        let is_thiefs_removal = |it: &Written| {
            it.value.is_none()
                && it.serial > write.serial
                && self.history.trust.stolen.contains(&it.node)
        };
        (self.has_stopped_since(write) || self.history.lives[write.node] != write.life)
            && runs_out_of_flash(self.scenario, write.node)
            && (self.track.writes.iter().any(is_thiefs_removal)
                || self.thiefs_sweeps_after(write).next().is_some())
    }

    /// A node without the policy signs nothing, and follows any drop and any write of a thief's.
    fn is_lost_without_the_policy(&self, write: &Written) -> bool {
        !self.protection.told.contains(&(write.node, write.life.flash))
            && (self.of.expiring
                || write.value.is_none()
                || self.history.trust.has_overwritten(self.track, write)
                || self.thiefs_sweeps_after(write).any(|drop| drop.reach.contains(&write.node)))
    }

    /// Only a running daemon keeps the expiring entries that were displaced.
    fn is_lost_with_its_daemon(&self, write: &Written) -> bool {
        self.of.expiring && self.has_stopped_since(write)
    }

    fn has_stopped_since(&self, write: &Written) -> bool {
        self.history.stopped[write.node].is_some_and(|at| at >= write.started)
    }

    fn thiefs_sweeps_after(&self, write: &Written) -> impl Iterator<Item = &Reclaim> {
        self.history.reclaims.iter().filter(move |it| {
            it.of == *self.of
                && it.serials.end >= write.serial
                && self.history.trust.stolen.contains(&it.node)
        })
    }
}

/// Rewrites the history so that it has only the writes that count, for the other checks. Returns where a
/// node has shown one that it must have refused.
pub fn apply(history: &mut History, scenario: &Scenario) -> Vec<Violation> {
    let (mut found, mut judged) = (Vec::new(), Vec::new());
    for (of, all) in &history.types {
        let Some(protection) = history.trust.protected.get(&of.name) else { continue };
        for (key, track) in &all.keys {
            let case = Case { history, scenario, of, protection, key, track };
            case.find_forgeries(&mut found);
            let mut writes = track.writes.clone();
            for write in writes.iter_mut().filter(|write| write.was_made()) {
                case.find_struck(write, &mut found);
                case.judge(write);
            }
            judged.push(writes);
        }
    }
    let History { trust, types, reclaims, .. } = history;
    let protected = types.iter_mut().filter(|(of, _)| trust.protected.contains_key(&of.name));
    for (track, writes) in protected.flat_map(|(_, all)| all.keys.values_mut()).zip(judged) {
        track.writes = writes;
    }
    reclaims.retain(|reclaim| {
        let is_struck = |it: &Revocation| {
            it.revoked == reclaim.node && (it.discard || reclaim.serials.start >= it.serials.end)
        };
        !(trust.protected.contains_key(&reclaim.of.name) && trust.revocations.iter().any(is_struck))
    });
    found
}
