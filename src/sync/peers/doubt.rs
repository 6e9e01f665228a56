//! Deciding whether a peer's differing digest is worth a comparison. In a busy mesh it usually means only
//! that a change is still on its way.

use crate::time::{Duration, Instant};

/// How long a comparison is put off while something else may make it needless.
pub const RECHECK: Duration = Duration::from_secs(1);
/// A node counts as busy for this long after each change.
pub const BUSY: Duration = Duration::from_secs(1);
/// The least time between two comparisons with one peer, while a node stays busy.
pub const BUSY_SPACING: Duration = Duration::from_mins(1);
/// How often a busy node asks for the digest again before it compares. A quiet one asks once.
const ASKINGS: u8 = 3;

/// What to do next about a difference.
pub enum Step {
    Wait,
    /// Ask for the peer's digest. The number counts the requests in a row.
    Ask(u8),
    Compare,
}

/// The state of that decision for one peer whose channel is open.
#[derive(Default)]
pub struct Doubt {
    asked: u8,
    not_before: Instant,
}

impl Doubt {
    pub fn step(&mut self, busy: bool, now: Instant) -> Step {
        if busy && now < self.not_before {
            return Step::Wait;
        }
        if self.asked < if busy { ASKINGS } else { 1 } {
            self.asked += 1;
            return Step::Ask(self.asked);
        }
        *self = Self { asked: 0, not_before: now + BUSY_SPACING };
        Step::Compare
    }

    /// Notes that the digests agree.
    pub fn dispel(&mut self) {
        self.asked = 0;
    }

    /// Notes that changes may have been lost, so that a difference does not wait for [`BUSY_SPACING`].
    pub fn raise(&mut self) {
        self.not_before = Instant::default();
    }

    /// Notes that the difference is certain, so that the next step is to compare.
    pub fn confirm(&mut self) {
        *self = Self { asked: ASKINGS, ..Self::default() };
    }
}
