//! The schedule of offers, in bare milliseconds.

use super::at;
use crate::state::{Millis, TypeId};
use crate::time::Instant;
use crate::upstream::neighbours::Protocol;
use crate::upstream::schedule::{GATHERING, Schedule};

/// How long changes gather before an offer.
pub const GATHER: Millis = GATHERING.millis();

impl Schedule {
    /// Plans an offer for `when`, unless one comes earlier.
    pub fn by(&mut self, protocol: Protocol, id: &TypeId, when: Millis) {
        self.plan(protocol, id, at(when));
    }

    /// Plans an offer for `when`, or as soon after as the last one allows.
    pub fn soon(&mut self, protocol: Protocol, id: &TypeId, when: Millis) {
        self.plan_spaced(protocol, id, at(when));
    }

    /// When the next offer is due.
    pub fn next(&self) -> Option<Millis> {
        self.next_deadline().map(Instant::millis)
    }

    /// The offers to make now.
    pub fn take_due(&mut self, now: Millis) -> Vec<(Protocol, TypeId)> {
        self.due(at(now))
    }
}
