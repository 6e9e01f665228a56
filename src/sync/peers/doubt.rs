//! Whether a digest that differs is worth a comparison. In a busy mesh it mostly shows changes that
//! are on their way.

use crate::time::{Duration, Instant};

/// How long a comparison is put off while something else may make it needless.
pub const RECHECK: Duration = Duration::from_secs(1);
/// A node is busy for so long after each change.
pub const BUSY: Duration = Duration::from_secs(1);
/// The least time between two comparisons with one peer, while a node stays busy.
pub const BUSY_SPACING: Duration = Duration::from_mins(1);
/// How often a busy node asks for the digest again before it compares. A quiet one asks once.
const ASKINGS: u8 = 3;

/// What to do next about a difference.
pub enum Step {
    Wait,
    /// Ask for the peer's digest, for this time in a row.
    Ask(u8),
    Compare,
}

/// For one peer whose channel is open.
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

    /// The digests have agreed.
    pub fn dispel(&mut self) {
        self.asked = 0;
    }

    /// Changes may have been lost, so a difference is not to wait for the spacing.
    pub fn raise(&mut self) {
        self.not_before = Instant::default();
    }

    /// The difference is certain.
    pub fn confirm(&mut self) {
        *self = Self { asked: ASKINGS, ..Self::default() };
    }
}
