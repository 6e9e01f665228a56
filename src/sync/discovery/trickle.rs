//! When to send beacons: the timer of Trickle (RFC 6206).

use rand::RngExt;
use rand::rngs::StdRng;

use crate::time::{Duration, Instant};

/// Trickle's shortest interval, Imin, which is used after a change.
const SHORTEST: Duration = Duration::from_secs(1);
/// Trickle's longest interval, Imax.
const LONGEST: Duration = Duration::from_secs(32);
/// The milliseconds between beacons once the interval has reached [`LONGEST`]. Trickle's own gaps would
/// be shorter, and these just let a dead neighbour be noticed within a minute.
const RESTING: std::ops::Range<u32> = 49_000..53_000;

/// One timer for all links, so that more interfaces do not mean more wake-ups.
pub struct Trickle {
    start: Instant,
    length: Duration,
    fire: Instant,
}

impl Trickle {
    /// A timer that fires at once.
    pub fn new(now: Instant) -> Self {
        Self { start: now - SHORTEST, length: SHORTEST / 2, fire: now }
    }

    pub fn next(&self) -> Instant {
        self.fire
    }

    /// Whether the interval is short, so that a skipped beacon would soon be followed by another.
    pub fn is_quick(&self) -> bool {
        self.length <= LONGEST / 4
    }

    /// Whether it is time for a beacon. If so, the next interval is twice as long (4.2, rule 5).
    pub fn fires(&mut self, now: Instant, random: &mut StdRng) -> bool {
        if now < self.fire {
            return false;
        }
        if self.length == LONGEST {
            self.fire = now + Duration::from_millis(random.random_range(RESTING).into());
            return true;
        }
        self.start = (self.start + self.length).max(now);
        self.begin((self.length * 2).min(LONGEST), random);
        true
    }

    /// Goes back to the shortest interval, unless the timer is there already (4.2, rule 6).
    pub fn reset(&mut self, now: Instant, random: &mut StdRng) {
        if self.length > SHORTEST {
            // After a beacon in the shortest interval, `start` is the end of that interval.
            self.start = if self.length == SHORTEST * 2 { self.start.max(now) } else { now };
            let pending = self.fire;
            self.begin(SHORTEST, random);
            self.fire = self.fire.min(pending);
        }
    }

    /// Picks a moment in the second half of the interval (4.2, rule 2).
    fn begin(&mut self, length: Duration, random: &mut StdRng) {
        self.length = length;
        let millis = length.millis() as u32;
        self.fire =
            self.start + Duration::from_millis(random.random_range(millis / 2..millis).into());
    }
}
