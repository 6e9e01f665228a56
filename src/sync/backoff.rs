//! When to compare with a peer again, after a session that failed or left a difference.

use super::doubt::{BUSY, Step};
use super::outbox::Task;
use super::session::{Session, SessionId};
use super::silence::remedy;
use super::{Protocol, RECHECK};
use crate::error::Error;
use crate::notice::Notice;
use crate::state::State;
use crate::time::{Duration, Instant};

/// A silent peer is forgotten after this many failed sessions in a row.
const MAX_FAILURES: u32 = 6;
/// The pause before redialling doubles from the first to the second, so that a link that returns is
/// soon in use again.
const REDIAL: Duration = Duration::from_millis(125);
const LONGEST_REDIAL: Duration = Duration::from_secs(8);
/// After so many failures the fault is no passing one, and the pause grows further. It stays short
/// for a peer from the config, which may have no other way to be found.
const LASTING: u32 = 20;
const LONGEST_CONFIGURED: Duration = Duration::from_secs(30);
/// The pause before comparing again with a peer that stays different, which doubles too.
const RECOMPARE: Duration = Duration::from_secs(2);
/// No pause is longer, so that a mesh mends itself once the cause is gone.
const MAX_PAUSE: Duration = Duration::from_mins(10);

impl Protocol {
    pub(super) fn failed(&mut self, index: usize, session: &Session, error: &Error, now: Instant) {
        let peer = &mut self.peers.0[index];
        // A poor link that moves entries before it fails is worth trying again at once.
        if peer.failures == 0 || session.digest.is_some() {
            (peer.failures, peer.failing_since) = (0, now);
        }
        peer.failures += 1;
        peer.channel.iter_mut().for_each(|channel| channel.ping());
        (peer.in_step, peer.last_error) = (false, Some(error.message.clone()));
        if session.is_dialled() && !session.is_greeted() {
            peer.addresses.rotate_left(1);
        }
        let (failures, topic, label) = (peer.failures, peer.topic(), peer.label());
        let audible = peer.heard.is_some_and(|heard| heard > peer.failing_since);
        let configured = peer.is_configured(&self.settings);
        if !configured && (!peer.near || (failures >= MAX_FAILURES && !audible)) {
            if peer.near {
                self.report_gone(index, &error.message);
            }
            self.forget(index);
        } else {
            let longest = match failures {
                ..=LASTING => LONGEST_REDIAL,
                _ if configured => LONGEST_CONFIGURED,
                _ => MAX_PAUSE,
            };
            let pause = self.jitter(REDIAL.doubled(failures, longest));
            self.peers.0[index].due = Some(now + pause);
            // Another key has been reported already, with its own remedy.
            if failures == MAX_FAILURES && !session.framing.refused {
                let usual = "check that it runs and that no firewall blocks its TCP port";
                let cause = &error.message;
                let text = format!("cannot sync with {label}: {cause}; {}", remedy(cause, usual));
                self.notify(Notice::Problem { topic, text });
            }
        }
        self.review(now);
    }

    /// Nodes that dial each other at once have two sessions, and compare on only one.
    pub(super) fn compares_elsewhere(
        &self,
        node: u64,
        here: Option<SessionId>,
        now: Instant,
    ) -> bool {
        let mut others = self.sessions.iter().filter(|session| Some(session.id) != here);
        others.any(|session| session.node == Some(node) && session.is_comparing(now))
    }

    pub(super) fn is_busy(&self, now: Instant) -> bool {
        now < self.changed_at + BUSY
    }

    pub(super) fn compare_with_due_peers(&mut self, state: &State, now: Instant) {
        let busy = self.is_busy(now);
        for index in 0..self.peers.0.len() {
            let peer = &mut self.peers.0[index];
            if peer.due.take_if(|due| *due <= now).is_none() {
                continue;
            }
            let met = !peer.name.is_empty() || !peer.near;
            let apart = std::mem::take(&mut peer.apart);
            if met && !apart && peer.failures == 0 && peer.digest == Some(state.tables.digest()) {
                self.agree(index);
                continue;
            }
            if let (Some(channel), true, 0) = (&mut peer.channel, peer.was_open, peer.failures) {
                match if apart { Step::Ask(1) } else { peer.doubt.step(busy, now) } {
                    Step::Wait => peer.due = Some(self.changed_at + BUSY),
                    Step::Ask(times) => {
                        channel.ping();
                        peer.due = Some(now + channel.timeout() * times.into());
                    }
                    Step::Compare => peer.in_step = false,
                }
                if peer.due.is_some() {
                    continue;
                }
            }
            let (node, current) = (peer.node, peer.session);
            let free = !self.compares_elsewhere(node, current, now);
            match free.then(|| self.session_with(index, state, now)).flatten() {
                Some(session) if session.comparing.is_some() => {}
                Some(session) if !session.is_greeted() || session.is_settled() => {
                    session.outbox.add(Task::Summary);
                    session.comparing = Some(0);
                }
                // What is under way may be the whole difference.
                _ => {
                    self.peers.0[index].doubt.confirm();
                    self.peers.0[index].due = Some(now + RECHECK);
                }
            }
        }
    }

    /// Both sides have said everything: judges whether they now agree.
    pub(super) fn settled(&mut self, position: usize, state: &State, now: Instant) {
        let session = &mut self.sessions[position];
        let short = session.node.is_some_and(|node| self.shortages.involves(node));
        let (moved, refusal) =
            (session.comparing.take(), short || session.gaps.refuses || session.gaps.refused);
        let tried = std::mem::take(&mut session.outbox.tried);
        let (agrees, refused) =
            (session.digest == Some(state.tables.digest()), session.gaps.refused);
        let unfinished = std::mem::take(&mut session.gaps.unfinished);
        let Some(index) = session.node.and_then(|node| self.peers.index(node)) else { return };
        let peer = &mut self.peers.0[index];
        let (topic, name, near) = (peer.topic(), peer.name.clone(), peer.near);
        if std::mem::take(&mut peer.failures) > 0 {
            self.notify(Notice::Solved(topic.clone()));
        }
        if agrees {
            self.far_pause.1 = 0;
            return self.agree(index);
        }
        let has_moved = moved > Some(0);
        // This session's summary may have gone unanswered, in favour of the other's.
        let moved = moved.filter(|_| !self.compares_elsewhere(self.peers.0[index].node, None, now));
        let peer = &mut self.peers.0[index];
        peer.in_step = false;
        if !unfinished && !tried.is_empty() {
            peer.futile = tried;
        }
        if unfinished && !refusal && moved != Some(0) {
            peer.doubt.confirm();
            return peer.compare_by(now);
        }
        // An exchange beside the comparison does not end the pause of a peer that stays different.
        if peer.was_open && !refusal && (has_moved || (moved.is_none() && peer.fruitless == 0)) {
            peer.fruitless = 0;
            return peer.doubt_by_channel(now);
        }
        let mut fruitless = peer.fruitless;
        if let Some(moved) = moved {
            // Changes that were on their way during a comparison are no lasting difference.
            let earlier = if near { fruitless } else { self.far_pause.1 };
            fruitless = if refusal || moved == 0 { earlier + 1 } else { 0 };
            peer.fruitless = if near { fruitless } else { 0 };
        }
        let pause = self.jitter(RECOMPARE.doubled(fruitless, MAX_PAUSE));
        if near {
            self.peers.0[index].compare_by(now + pause);
        } else if moved.is_some() && refusal {
            self.far_pause = (now + pause, fruitless);
        }
        if moved.is_some() && refusal && near {
            let cause = match refused {
                true => "it turns entries down; 'shared-state status' there says which",
                false => "this node turns entries down; see what it skipped, and why",
            };
            let text = format!("not in step with {name}: {cause}");
            self.notify(Notice::Problem { topic, text });
        }
    }
}
