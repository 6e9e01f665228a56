//! Sending the inserts of a router's publishers together.
//!
//! Publishers run one after another, and mostly write again what they wrote before. So a *refresh*, which only
//! gives an expiring entry a new lifetime, begins a burst. The burst keeps back the expiring writes of this node
//! that follow, until they stop coming.

use crate::entry::{Cause, Kind};
use crate::state::Change;
use crate::sync::exchange::outbox::{Form, Push};
use crate::time::{Duration, Instant};

/// A burst ends this long after its last write, and at the latest `LONGEST` after its first.
pub const GAP: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(10);
const MAX_WRITES: usize = 1024;

#[derive(Default)]
pub struct Burst {
    waiting: Vec<Push>,
    began: Instant,
    pub until: Option<Instant>,
}

impl Burst {
    /// Keeps a push back if it can wait, and otherwise returns it.
    pub fn gather(&mut self, push: Push, change: &Change, now: Instant) -> Option<Push> {
        let is_routine = change.cause == Cause::Local
            && change.id.kind() == Kind::Expiring
            && !change.id.is_builtin()
            && change.dot.is_none()
            && !change.is_pressing;
        // The insert that begins a burst may be a person's, so its new values leave at once.
        let follows = self.until.is_some() && now > self.began;
        if !is_routine || !(follows || push.form <= Form::Bare) || self.waiting.len() >= MAX_WRITES
        {
            return Some(push);
        }
        if self.until.is_none() {
            self.began = now;
        }
        self.until = Some((now + GAP).min(self.began + LONGEST));
        self.waiting.push(push);
        None
    }

    /// Whether it keeps back anything that users can see.
    pub fn has_news(&self) -> bool {
        self.waiting.iter().any(|push| push.form > Form::Bare)
    }

    pub fn take(&mut self) -> Vec<Push> {
        std::mem::take(self).waiting
    }
}
