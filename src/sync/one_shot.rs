//! Sessions that serve one command: `sync` and `--wait`.

use std::net::SocketAddr;

use super::outbox::Task;
use super::session::{OneShot, Purpose, Session, Stage};
use super::{Completion, Effect, Protocol};
use crate::error::{Error, Result};
use crate::state::{KeyRange, State};
use crate::time::Instant;

/// A request that waits for a peer's digest, which may make a session needless.
pub struct PendingSync {
    address: SocketAddr,
    request: OneShot,
    pub until: Instant,
}

impl Protocol {
    /// Brings one type in step with whoever is at `address`. It ends with [`Effect::Done`].
    pub fn start_one_shot(
        &mut self,
        address: SocketAddr,
        request: OneShot,
        state: &State,
        now: Instant,
    ) {
        self.release_refreshes(true, state, now);
        let known = self.peers.0.iter().position(|peer| peer.addresses.contains(&address));
        let asks = known.filter(|index| self.peers.0[*index].was_open && !request.confirm);
        let waits = asks.and_then(|index| self.peers.0[index].channel.as_mut()).map(|channel| {
            channel.ping();
            channel.timeout() * 2
        });
        self.pending_syncs.push(PendingSync {
            address,
            request,
            until: now + waits.unwrap_or_default(),
        });
        self.continue_pending_syncs(state, now);
    }

    /// Ends those whose peer has shown by its channel that it has everything, and dials for the others.
    pub(super) fn continue_pending_syncs(&mut self, state: &State, now: Instant) {
        for pending in std::mem::take(&mut self.pending_syncs) {
            let peer = self.peers.0.iter().find(|peer| peer.addresses.contains(&pending.address));
            let asked = peer.filter(|peer| peer.was_open && now < pending.until);
            match asked.and_then(|peer| Some((peer.channel.as_ref()?.is_idle(), peer.digest?))) {
                Some((false, _)) => self.pending_syncs.push(pending),
                Some((_, digest)) if digest == state.tables.digest() => {
                    let ticket = pending.request.ticket;
                    self.effects.push(Effect::Done(Completion {
                        ticket,
                        native: true,
                        error: None,
                    }));
                }
                _ => {
                    let target = (pending.address, peer.map_or(0, |peer| peer.credential));
                    self.dial_one_shot(target, pending.request, 1, state, now);
                }
            }
        }
    }

    /// Gives up one that nobody waits for any more.
    pub fn cancel_one_shot(&mut self, ticket: u64, now: Instant) {
        self.pending_syncs.retain(|pending| pending.request.ticket != ticket);
        let is_it = |session: &&Session| session.one_shot().is_some_and(|r| r.ticket == ticket);
        if let Some(id) = self.sessions.iter().find(is_it).map(|session| session.id) {
            self.end(id, None, now);
        }
    }

    fn dial_one_shot(
        &mut self,
        target: (SocketAddr, usize),
        request: OneShot,
        attempts: usize,
        state: &State,
        now: Instant,
    ) {
        let (ticket, id) = (request.ticket, request.id.clone());
        let purpose = Purpose::OneShot { request, stage: Stage::Comparing, attempts };
        match self.dial(target, purpose, self.hello(state, true, false), now) {
            Ok(session) => session.outbox.add(Task::Probe(id)),
            Err(error) => {
                let error = Some(error);
                self.effects.push(Effect::Done(Completion { ticket, native: true, error }));
            }
        }
    }

    /// Hands the request of a session that was turned down to a new one with the next `credential`.
    /// Returns whether it had a request, and there is one left to try.
    pub(super) fn retry_one_shot(
        &mut self,
        position: usize,
        credential: usize,
        state: &State,
        now: Instant,
    ) -> bool {
        let session = &mut self.sessions[position];
        let (request, attempts) = match &session.purpose {
            Purpose::OneShot { request, attempts, .. } => (request.clone(), attempts + 1),
            _ => return false,
        };
        if attempts > self.settings.credentials.len() {
            return false;
        }
        session.purpose = Purpose::Dialled;
        let target = (session.address, credential);
        self.dial_one_shot(target, request, attempts, state, now);
        true
    }

    /// Both sides have said everything: goes on to the next stage, or ends the session.
    pub(super) fn continue_one_shot(
        &mut self,
        position: usize,
        state: &State,
        now: Instant,
    ) -> Result<()> {
        let Session { id, purpose, gaps, outbox, .. } = &mut self.sessions[position];
        let Purpose::OneShot { request, stage, .. } = purpose else { return Ok(()) };
        if gaps.refused || (gaps.refuses && !request.confirm) {
            let text = "some entries were turned down: see 'shared-state status'";
            return Err(Error::protocol(text));
        }
        let (id, of) = (*id, request.id.clone());
        outbox.add(match (*stage, std::mem::take(&mut gaps.unfinished)) {
            (Stage::Saving, _) => return Ok(()),
            // What this node turns down would fill every further comparison too. To be confirmed,
            // it is enough that the peer has all that this node has.
            (Stage::Comparing, true) if gaps.refuses => {
                *stage = Stage::SendingAll;
                Task::Send(of, KeyRange::default(), Vec::new())
            }
            (Stage::Comparing, true) => Task::Probe(of),
            _ if request.confirm => {
                *stage = Stage::Saving;
                Task::Save(of)
            }
            _ => {
                self.end(id, None, now);
                return Ok(());
            }
        });
        self.drive(position, state, now)
    }
}
