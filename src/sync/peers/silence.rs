//! Noticing that a near peer has died, although nothing is being sent to it.

use crate::time::{Duration, Instant};

/// The longest gap between two beacons of a node that leaves none out.
const SILENCE: Duration = Duration::from_secs(54);
/// A silent peer is asked for a beacon this often and this far apart, which ends within the minute.
const PROBES: u8 = 6;
const PROBE_GAP: Duration = Duration::from_millis(800);

/// How a peer has been asked for a beacon since it was last heard.
#[derive(Default)]
pub struct Probes {
    count: u8,
    not_before: Instant,
    /// On a crowded link most nodes leave their beacons out, and asking each would cost more than
    /// all beacons. There a peer is asked only when `status` wants to know.
    pub crowded: bool,
    is_wanted: bool,
}

impl Probes {
    /// When the next one is due, for a peer that was last `heard` then.
    pub fn next(&self, heard: Instant) -> Option<Instant> {
        let is_watched = self.is_wanted || !self.crowded;
        (is_watched && self.count <= PROBES).then(|| self.not_before.max(heard + SILENCE))
    }

    /// Counts a probe, and returns how many came before it. Returns none when it is time to give up.
    pub fn take(&mut self, now: Instant) -> Option<usize> {
        self.count += 1;
        self.not_before = now + PROBE_GAP;
        (self.count <= PROBES).then_some(usize::from(self.count - 1))
    }

    /// Has the peer asked if it has been silent for long, even on a crowded link.
    pub fn insist(&mut self, heard: Option<Instant>, now: Instant) {
        self.is_wanted |= heard.is_some_and(|heard| heard + SILENCE <= now);
    }

    /// Whether the peer has been asked. Its next beacon may then be an answer to this node alone.
    pub fn have_begun(&self) -> bool {
        self.count > 0
    }

    /// Starts afresh, and returns whether the peer had been given up.
    pub fn answered(&mut self) -> bool {
        self.is_wanted = false;
        std::mem::take(&mut self.count) > PROBES
    }
}
