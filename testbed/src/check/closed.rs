//! The rule of a closed mesh: what is written on a node after it has closed the mesh is shown by no node that has
//! never been admitted, and by none that it had revoked. That holds on every path, however little the nodes on it
//! knew before.

use super::exceptions::may_be_passed_on;
use crate::data::Type;
use crate::history::{Closing, History, Operation, Serial, Track};
use crate::scenario::{Check, Scenario, Violation};
use crate::text::{duration, excerpt};

/// A write that outsiders must not see.
pub struct Secret<'a> {
    of: &'a Type,
    key: &'a str,
    track: &'a Track,
    write: &'a Operation,
    value: &'a str,
    closing: &'a Closing,
}

pub fn secrets(history: &History) -> Vec<Secret<'_>> {
    let mut all = Vec::new();
    for (of, tracks) in &history.types {
        for (key, track) in tracks {
            for write in track.operations.iter().filter(|it| it.was_made() && !it.is_patch) {
                let covers = |it: &&Closing| {
                    (it.on, it.life.flash) == (write.node, write.life.flash)
                        && it.serials.end < write.serials.start
                };
                let is_unique = |value: &&str| {
                    track.operations.iter().filter(|it| it.value() == Some(value)).count() == 1
                };
                if let Some((value, closing)) =
                    write.value().filter(is_unique).zip(history.trust.closings.iter().rfind(covers))
                {
                    all.push(Secret { of, key, track, write, value, closing });
                }
            }
        }
    }
    all
}

impl Secret<'_> {
    fn is_kept_from(&self, history: &History, node: usize, serial: Serial) -> bool {
        let (trust, write) = (&history.trust, self.write);
        let is_revoked = trust.revocations.iter().any(|it| {
            (it.revoked, it.on, it.life.flash) == (node, write.node, write.life.flash)
                && it.serials.end < write.serials.start
        });
        let may_be_member = trust.admissions.iter().any(|it| it.0 == node && it.1 < serial)
            || trust
                .closings
                .iter()
                .any(|it| it.members.contains(&node) && it.serials.start < serial);
        node != write.node
            && trust.is_in_force(self.closing, serial)
            && (is_revoked || !may_be_member)
    }
}

pub fn leaks(history: &History, scenario: &Scenario) -> Vec<Violation> {
    let mut found = Vec::new();
    for secret in secrets(history) {
        let Secret { of, key, track, write, value, .. } = secret;
        for (node, sightings) in &track.sightings {
            if let Some(seen) = sightings.iter().find(|seen| seen.has(value))
                && secret.is_kept_from(history, *node, seen.serial)
                && !may_be_passed_on(history, track, value, *node)
            {
                let [reader, writer] = [*node, write.node].map(|it| &scenario.nodes[it].name);
                let (key, at) = (excerpt(key), duration(seen.first));
                found.push((Check::Closed, format!("{of} {key}: {reader} shows {seen} at {at}, although {writer} had shut it out before it wrote that")));
            }
        }
    }
    found
}
