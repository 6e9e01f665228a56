//! Sessions that serve one command: `sync` and `--wait`.

use std::net::SocketAddr;

use super::outbox::Task;
use super::session::{Purpose, Session, Stage};
use super::{Completion, Effect, OneShot, Protocol};
use crate::error::{Error, Result};
use crate::state::{Span, State};
use crate::time::Instant;

impl Protocol {
    /// Brings one type in step with whoever is at `address`. It ends with [`Effect::Done`].
    pub(crate) fn start_one_shot(
        &mut self,
        address: SocketAddr,
        request: OneShot,
        state: &State,
        now: Instant,
    ) {
        let known = self.peers.0.iter().find(|peer| peer.addresses.contains(&address));
        let credential = known.map_or(0, |peer| peer.credential);
        self.dial_one_shot((address, credential), request, 1, state, now);
    }

    /// Gives up one that nobody waits for any more.
    pub(crate) fn cancel_one_shot(&mut self, ticket: u64, now: Instant) {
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
                Task::Send(of, Span::default(), Vec::new())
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
