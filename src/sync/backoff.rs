//! When to compare with a peer again, after a session that failed or left a difference.

use super::Engine;
use super::outbox::Task;
use super::session::{Session, SessionId};
use crate::error::Error;
use crate::notice::Notice;
use crate::state::{Millis, State};

/// A silent peer is forgotten after this many failed sessions in a row.
const MAX_FAILURES: u32 = 6;
/// The longest pause before comparing again with a peer that stays different.
const MAX_PAUSE: Millis = 10 * 60 * 1000;

impl Engine {
    pub(super) fn failed(&mut self, index: usize, session: &Session, error: &Error, now: Millis) {
        let peer = &mut self.peers.0[index];
        // A poor link that moves entries before it fails is worth trying again at once.
        if peer.failures == 0 || session.digest.is_some() {
            (peer.failures, peer.failing_since) = (0, now);
        }
        peer.failures += 1;
        (peer.in_step, peer.last_error) = (false, Some(error.message.clone()));
        if session.dialled && session.hello.is_none() {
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
                ..=20 => 8_000,
                _ if configured => 30_000,
                _ => MAX_PAUSE,
            };
            let pause = self.jitter((125 << failures.min(16)).min(longest));
            self.peers.0[index].due = Some(now + pause);
            // Another key has been reported already, with its own remedy.
            if failures == MAX_FAILURES && !session.channel.refused {
                let text = format!(
                    "cannot sync with {label}: {}; check that it runs and that no firewall blocks \
                     its TCP port",
                    error.message
                );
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
        now: Millis,
    ) -> bool {
        let mut others = self.sessions.iter().filter(|session| Some(session.id) != here);
        others.any(|session| session.node == Some(node) && session.is_comparing(now))
    }

    pub(super) fn compare_with_due_peers(&mut self, state: &State, now: Millis) {
        for index in 0..self.peers.0.len() {
            let peer = &mut self.peers.0[index];
            if peer.due.take_if(|due| *due <= now).is_none() {
                continue;
            }
            let met = !peer.name.is_empty() || !peer.near;
            if met && peer.failures == 0 && peer.digest == Some(state.digest()) {
                self.agree(index);
                continue;
            }
            let (node, current) = (peer.node, peer.session);
            let free = !self.compares_elsewhere(node, current, now);
            match free.then(|| self.session_with(index, state, now)).flatten() {
                Some(session) if session.comparing.is_some() => {}
                Some(session) if session.hello.is_none() || session.is_settled() => {
                    session.outbox.add(Task::Summary);
                    session.comparing = Some(0);
                }
                // What is under way may be the whole difference.
                _ => self.peers.0[index].due = Some(now + 1000),
            }
        }
    }

    /// Both sides have said everything: judges whether they now agree.
    pub(super) fn settled(&mut self, position: usize, state: &State, now: Millis) {
        let session = &mut self.sessions[position];
        let short = session.node.is_some_and(|node| self.shortages.involves(node));
        let (moved, refusal) =
            (session.comparing.take(), short || session.refuses || session.refused);
        let tried = std::mem::take(&mut session.outbox.tried);
        let (agrees, refused) = (session.digest == Some(state.digest()), session.refused);
        let unfinished = std::mem::take(&mut session.unfinished);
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
        // This session's summary may have gone unanswered, in favour of the other's.
        let moved = moved.filter(|_| !self.compares_elsewhere(self.peers.0[index].node, None, now));
        let peer = &mut self.peers.0[index];
        peer.in_step = false;
        if !unfinished && !tried.is_empty() {
            peer.futile = tried;
        }
        if unfinished && !refusal && moved != Some(0) {
            return peer.compare_by(now);
        }
        let mut strikes = peer.strikes;
        if let Some(moved) = moved {
            // Changes that were on their way during a comparison are no lasting difference.
            let earlier = if near { strikes } else { self.far_pause.1 };
            strikes = if refusal || moved == 0 { earlier + 1 } else { 0 };
            peer.strikes = if near { strikes } else { 0 };
        }
        let pause = self.jitter((2000 << strikes.min(16)).min(MAX_PAUSE));
        if near {
            self.peers.0[index].compare_by(now + pause);
        } else if moved.is_some() && refusal {
            self.far_pause = (now + pause, strikes);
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
