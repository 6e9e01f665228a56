//! Deciding when to compare everything with a peer, and judging the result.
//!
//! Comparing repairs what pushing has missed. It costs a session, so a difference in the digests has to last
//! before it is looked into.

use rand::RngExt;

use super::exchange::outbox::Task;
use super::local::Local;
use super::peers::backoff::MAX_PAUSE;
use super::peers::doubt::{BUSY, BUSY_SPACING, RECHECK, Step};
use super::peers::{Peer, Peers};
use super::sessions::{Exchanged, Sessions};
use crate::notice::Notice;
use crate::state::State;
use crate::time::{Duration, Instant};

/// The least time between calls on far peers, of which a cloud has many.
const FAR_SPACING: Duration = Duration::from_secs(1);
/// A busy node calls on a far peer of its tree only after so many beacons in a row have differed.
const BUSY_DOUBT: u32 = 4;
/// The first pause before comparing again with a peer that stays different. It doubles each time.
const RECOMPARE: Duration = Duration::from_secs(2);

/// A beacon whose digest is not this node's.
pub struct Difference {
    /// The sender's index among the peers.
    pub peer: usize,
    /// The link that it came on.
    pub link: u32,
    /// How many beacons in a row have differed there.
    pub in_a_row: u32,
}

pub struct Comparisons {
    /// When the state last changed.
    changed_at: Instant,
    /// Far peers are left alone until then.
    far_pause: Instant,
    /// How often in a row comparing with a far peer was in vain.
    far_fruitless: u32,
    /// While this node is busy, far peers of its own tree are left alone until then.
    served_pause: Instant,
}

impl Comparisons {
    pub fn new(now: Instant) -> Self {
        Self { changed_at: now - BUSY, far_pause: now, far_fruitless: 0, served_pause: now }
    }

    pub fn note_change(&mut self, now: Instant) {
        self.changed_at = now;
    }

    fn is_busy(&self, now: Instant) -> bool {
        now < self.changed_at + BUSY
    }

    /// Plans a comparison with the sender of a beacon, if that is this node's job.
    pub fn consider(
        &mut self,
        difference: Difference,
        peers: &mut Peers,
        local: &mut Local,
        now: Instant,
    ) {
        let known = peers.count_on(difference.link).max(1) as u32;
        let is_on_tree = peers.open_channels > 0;
        let peer = &mut peers.all[difference.peer];
        // It has a pause to sit out.
        if peer.failures > 0 || peer.fruitless > 0 {
            return;
        }
        if !peer.near {
            // When one node of a cloud lags, only a few of the others should call on it. A node
            // that hears nothing but other digests is the one that lags.
            if now < self.far_pause
                || (difference.in_a_row < 2 && local.random.random_range(0..known) > 1)
            {
                return;
            }
            // The tree will bring it what is on its way.
            let is_served = self.is_busy(now) && peer.has_channels && !peer.apart && is_on_tree;
            if !is_served {
                self.far_pause = now + FAR_SPACING;
            } else if difference.in_a_row < BUSY_DOUBT || now < self.served_pause {
                return;
            } else {
                self.served_pause = now + BUSY_SPACING;
            }
        }
        let delay = peer.dialling_delay(local);
        peer.compare_by(now + delay);
    }

    /// Begins the comparisons whose time has come, unless the digests agree by now.
    pub fn start_due(
        &self,
        peers: &mut Peers,
        sessions: &mut Sessions,
        local: &mut Local,
        state: &State,
        now: Instant,
    ) {
        for peer in &mut peers.all {
            if peer.due.take_if(|due| *due <= now).is_none() {
                continue;
            }
            let needs_greeting = peer.near && peer.name.is_empty();
            let apart = std::mem::take(&mut peer.apart);
            if !needs_greeting
                && !apart
                && peer.failures == 0
                && peer.digest == Some(state.tables.digest())
            {
                peer.agree(local);
            } else if !self.put_off(peer, apart, now) {
                start(peer, sessions, local, state, now);
            }
        }
    }

    /// An open channel can ask for the peer's digest again, which costs less than a comparison.
    /// Returns whether the comparison now has a later time.
    fn put_off(&self, peer: &mut Peer, apart: bool, now: Instant) -> bool {
        if peer.was_open
            && peer.failures == 0
            && let Some(channel) = &mut peer.channel
        {
            let step = if apart { Step::Ask(1) } else { peer.doubt.step(self.is_busy(now), now) };
            match step {
                Step::Wait => peer.due = Some(self.changed_at + BUSY),
                Step::Ask(times) => {
                    channel.ping();
                    peer.due = Some(now + channel.timeout() * times.into());
                }
                Step::Compare => peer.in_step = false,
            }
        }
        peer.due.is_some()
    }

    /// Both sides of a session have said everything. If they still differ, this plans the next try.
    pub fn judge(&mut self, result: Exchanged, peer: &mut Peer, local: &mut Local, now: Instant) {
        if std::mem::take(&mut peer.failures) > 0 {
            local.notify(Notice::Solved(peer.topic()));
        }
        if result.agrees {
            self.far_fruitless = 0;
            return peer.agree(local);
        }
        let has_refusal = local.shortages.involves(peer.node) || result.refuses || result.refused;
        // This session's summary may have gone unanswered, in favour of another session's.
        let moved = result.moved.filter(|_| !result.compares_elsewhere);
        peer.in_step = false;
        if !result.unfinished && !result.tried.is_empty() {
            peer.futile = result.tried;
        }
        if result.unfinished && !has_refusal && moved != Some(0) {
            peer.doubt.confirm();
            return peer.compare_by(now);
        }
        // An exchange beside the comparison does not end the pause of a peer that stays different.
        let is_passing = result.moved > Some(0) || (moved.is_none() && peer.fruitless == 0);
        if peer.was_open && !has_refusal && is_passing {
            peer.fruitless = 0;
            return peer.doubt_by_channel(now);
        }
        let mut fruitless = peer.fruitless;
        if let Some(moved) = moved {
            // Changes that were on their way during a comparison are no lasting difference.
            let earlier = if peer.near { fruitless } else { self.far_fruitless };
            fruitless = if has_refusal || moved == 0 { earlier + 1 } else { 0 };
            peer.fruitless = if peer.near { fruitless } else { 0 };
        }
        let next_try = now + local.jitter(RECOMPARE.doubled(fruitless, MAX_PAUSE));
        let was_refused = moved.is_some() && has_refusal;
        if peer.near {
            peer.compare_by(next_try);
            if was_refused {
                report_refusal(peer, result.refused, local);
            }
        } else if was_refused {
            self.far_pause = next_try;
            self.far_fruitless = fruitless;
        }
    }
}

fn start(peer: &mut Peer, sessions: &mut Sessions, local: &mut Local, state: &State, now: Instant) {
    let is_free = !sessions.compares_elsewhere(peer.node, peer.session, now);
    let session = if is_free { sessions.with(peer, local, state, now) } else { None };
    match session {
        Some(session) if session.comparing.is_some() => {}
        Some(session) if !session.is_greeted() || session.is_settled() => {
            session.outbox.add(Task::Summary);
            session.comparing = Some(0);
        }
        // What is under way may be the whole difference.
        _ => {
            peer.doubt.confirm();
            peer.due = Some(now + RECHECK);
        }
    }
}

fn report_refusal(peer: &Peer, is_by_peer: bool, local: &mut Local) {
    let cause = if is_by_peer {
        "it turns entries down; 'shared-state status' there says which"
    } else {
        "this node turns entries down; see what it skipped, and why"
    };
    let text = format!("not in step with {}: {cause}", peer.name);
    local.notify(Notice::Problem { topic: peer.topic(), text });
}
