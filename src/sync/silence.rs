//! Noticing that a near peer has died, although nothing is being sent to it.

use super::Protocol;
use super::peer::Peer;
use crate::notice::Notice;
use crate::state::State;
use crate::time::{Duration, Instant};

/// The longest gap between two beacons of a node that leaves none out.
const SILENCE: Duration = Duration::from_secs(48);
/// A silent peer is asked for a beacon this often and this far apart, which ends within the minute.
const PROBES: u8 = 6;
const PROBE_GAP: Duration = Duration::from_millis(1500);

/// How a peer has been asked since it was last heard.
#[derive(Default)]
pub struct Probes {
    count: u8,
    next: Instant,
    /// On a crowded link most nodes leave their beacons out, and asking each would cost more than
    /// all beacons. There a peer is asked only when `status` wants to know.
    pub crowded: bool,
    wanted: bool,
}

impl Peer {
    pub(super) fn probe_at(&self) -> Option<Instant> {
        let Probes { count, next, crowded, wanted } = self.probes;
        let watched = self.near && !self.name.is_empty() && (wanted || !crowded);
        self.heard.filter(|_| watched && count <= PROBES).map(|heard| next.max(heard + SILENCE))
    }

    /// Whether a beacon from it may be an answer, which the rest of its link has not heard.
    pub(super) fn is_probed(&self) -> bool {
        self.probes.count > 0
    }
}

fn topic(name: &str) -> String {
    format!("silent {name}")
}

/// What to do about a peer that fails with `cause`. It is the `usual`, unless the peer does answer.
pub(super) fn remedy(cause: &str, usual: &'static str) -> &'static str {
    if cause.starts_with(super::framing::OTHER_VERSION) {
        "run the same release on both"
    } else {
        usual
    }
}

impl Protocol {
    /// Notes a sign of life.
    pub(super) fn hear(&mut self, index: usize, now: Instant) {
        let peer = &mut self.peers.0[index];
        (peer.heard, peer.probes.wanted) = (Some(now), false);
        if std::mem::take(&mut peer.probes.count) > PROBES {
            self.found_again(index);
        }
    }

    pub(super) fn found_again(&mut self, index: usize) {
        self.notify(Notice::Solved(topic(&self.peers.0[index].name)));
    }

    /// It stays in `status` for a while after the peer has been forgotten.
    pub(super) fn report_gone(&mut self, index: usize, cause: &str) {
        let peer = &self.peers.0[index];
        let remedy = remedy(cause, "check its power and its link");
        let text = format!("peer {} is gone: {cause}; {remedy}", peer.label());
        self.notify(match peer.name.as_str() {
            "" => Notice::Event(text),
            name => Notice::Incident { topic: topic(name), text },
        });
    }

    /// Asks the near peers that have been silent for long, also on crowded links.
    pub fn check_on_peers(&mut self, now: Instant) {
        for peer in &mut self.peers.0 {
            peer.probes.wanted |= peer.heard.is_some_and(|heard| heard + SILENCE <= now);
        }
    }

    pub(super) fn probe_silent_peers(&mut self, state: &State, now: Instant) {
        for index in 0..self.peers.0.len() {
            let peer = &mut self.peers.0[index];
            if peer.probe_at().is_none_or(|at| at > now) {
                continue;
            }
            (peer.probes.count, peer.probes.next) = (peer.probes.count + 1, now + PROBE_GAP);
            if peer.probes.count <= PROBES {
                let address =
                    peer.addresses[usize::from(peer.probes.count - 1) % peer.addresses.len()];
                self.solicit(address, state);
                continue;
            }
            let cause = "it has not answered for a minute";
            (peer.in_step, peer.digest, peer.last_error) = (false, None, Some(cause.into()));
            // Sessions that fail then have it forgotten.
            peer.compare_by(now);
            self.report_gone(index, cause);
        }
    }
}
