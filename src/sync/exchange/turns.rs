//! Taking turns on a session. Each side has at most one frame with messages unacknowledged. That
//! keeps entries out of socket buffers, where their ages would stand still and newer values could
//! not replace them.

use crate::sync::wire::message::Frame;
use crate::time::{Duration, Instant};

/// The budget of the first frame. It is small, so that little is lost when a poor link breaks.
const FIRST_BUDGET: usize = 8 * 1024;
/// The largest budget. Larger frames would gain little, and every session holds one frame in memory.
const MAX_BUDGET: usize = 64 * 1024;
/// An acknowledgement that takes this long shows a link that cannot carry the budget.
const SLOW: Duration = Duration::from_millis(1500);

/// The frame that is unacknowledged.
#[derive(Clone, Copy)]
struct InFlight {
    sent: Instant,
    bytes: usize,
    /// Whether the frame used up the budget. A smaller frame says nothing of what the link can carry.
    filled: bool,
}

/// Whether each side's last frame said that more is to come.
#[derive(Default)]
struct More {
    ours: bool,
    theirs: bool,
}

pub struct Turns {
    in_flight: Option<InFlight>,
    owes_acknowledgement: bool,
    more: More,
    /// The bytes of messages that the next frame may hold.
    pub budget: usize,
}

impl Turns {
    pub fn new() -> Self {
        let more = More::default();
        Self { in_flight: None, owes_acknowledgement: false, more, budget: FIRST_BUDGET }
    }

    pub fn heard(&mut self, frame: &Frame<'_>, now: Instant) {
        if let Some(flight) = self.in_flight.take_if(|_| frame.acknowledges) {
            let budget = if now - flight.sent >= SLOW {
                self.budget / 2
            } else if flight.filled {
                self.budget * 2
            } else {
                self.budget
            };
            self.budget = budget.clamp(FIRST_BUDGET / 2, MAX_BUDGET);
        }
        self.owes_acknowledgement |= !frame.messages.is_empty();
        self.more.theirs = frame.more;
    }

    /// Whether this side has to send messages now, or else to say that none are left.
    pub fn is_ours(&self, has_messages: bool) -> bool {
        self.in_flight.is_none() && (self.more.ours || has_messages)
    }

    pub fn owes_acknowledgement(&self) -> bool {
        self.owes_acknowledgement
    }

    /// Notes a frame that takes `bytes` on the wire.
    pub fn spoke(&mut self, frame: &Frame<'_>, bytes: usize, now: Instant) {
        self.owes_acknowledgement = false;
        self.more.ours = frame.more;
        if !frame.messages.is_empty() {
            let filled = frame.messages.len() >= self.budget;
            self.in_flight = Some(InFlight { sent: now, bytes, filled });
        }
    }

    /// The size of the frame that is unacknowledged.
    pub fn unacknowledged(&self) -> Option<usize> {
        self.in_flight.map(|flight| flight.bytes)
    }

    /// Whether the unacknowledged frame is larger than the first budget.
    pub fn is_sending_bulk(&self) -> bool {
        self.unacknowledged().is_some_and(|bytes| bytes > FIRST_BUDGET)
    }

    /// Whether this side waits for nothing.
    pub fn is_idle(&self) -> bool {
        self.in_flight.is_none() && !self.more.theirs
    }
}
