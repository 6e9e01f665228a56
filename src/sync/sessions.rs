//! Opening, driving and ending the protocol's sessions.

use std::net::SocketAddr;

use super::channel::Offer;
use super::framing::Framing;
use super::inbox::{Context, Report};
use super::message::Hello;
use super::session::{Purpose, Session, SessionId, Stage};
use super::shortage::{Shortage, Shortages};
use super::{Completion, Effect, Protocol, RECHECK};
use crate::codec::binary::Reader;
use crate::error::{Error, Result};
use crate::notice::Notice;
use crate::state::State;
use crate::time::Instant;

/// The most sessions that are dialled for peers, beside one for each link.
const MAX_DIALLED: usize = 24;
/// The most credentials that a config gives a node: a key, a second key, and none.
const MAX_CREDENTIALS: usize = 3;

impl Protocol {
    pub(super) fn hello(&self, state: &State, one_shot: bool, near: bool) -> Vec<u8> {
        let name = state.author.hostname.to_string();
        let (node, port, channels) = (self.node, self.settings.port, self.uses_channels());
        let keeps = state.room.options.keeps.clone();
        Hello { node, port, one_shot, near, channels, name, keeps }.encode()
    }

    fn position(&self, id: SessionId) -> Option<usize> {
        self.sessions.iter().position(|session| session.id == id)
    }

    pub(super) fn dial(
        &mut self,
        (address, credential): (SocketAddr, usize),
        purpose: Purpose,
        hello: Vec<u8>,
        now: Instant,
    ) -> Result<&mut Session> {
        let framing =
            Framing::dial(hello, &self.settings.credentials, credential, &mut self.random)?;
        let (id, index) = (self.fresh_id(), self.sessions.len());
        self.effects.push(Effect::Connect(id, address));
        self.sessions.push(Session::new(id, address, purpose, framing, now));
        Ok(&mut self.sessions[index])
    }

    /// The session with a peer, dialled if need be.
    pub(super) fn session_with(
        &mut self,
        index: usize,
        state: &State,
        now: Instant,
    ) -> Option<&mut Session> {
        let peer = &self.peers.0[index];
        if let Some(position) = peer.session.and_then(|id| self.position(id)) {
            return Some(&mut self.sessions[position]);
        }
        let dialled = |session: &&Session| matches!(session.purpose, Purpose::Dialled);
        if self.sessions.iter().filter(dialled).count() >= MAX_DIALLED + self.links.len() {
            return None;
        }
        let (node, hello) = (peer.node, self.hello(state, false, peer.near));
        let target = (*peer.addresses.first()?, peer.credential);
        let session = self.dial(target, Purpose::Dialled, hello, now).ok()?;
        session.node = Some(node);
        self.peers.0[index].session = Some(self.next_session);
        self.sessions.last_mut()
    }

    /// Takes a connection that another node opened, under a number from [`Protocol::fresh_id`].
    pub fn on_accept(&mut self, id: SessionId, from: SocketAddr, state: &State, now: Instant) {
        let framing = Framing::accept(self.hello(state, false, false));
        self.sessions.push(Session::new(id, from, Purpose::Accepted, framing, now));
    }

    /// Whether a session's other side has said who it is, and the bytes held of an unfinished frame.
    pub fn progress(&self, id: SessionId) -> (bool, usize) {
        let session = self.position(id).map(|position| &self.sessions[position]);
        session.map_or((false, 0), |session| (session.is_greeted(), session.framing.buffered()))
    }

    /// Whether a session has a large frame unacknowledged. A node that stops resets such a
    /// connection, or the kernel would go on sending what its next start sends again.
    pub fn is_sending_bulk(&self, id: SessionId) -> bool {
        self.position(id).is_some_and(|position| self.sessions[position].turns.is_sending_bulk())
    }

    /// Takes bytes of a session.
    pub fn on_bytes(&mut self, id: SessionId, bytes: &[u8], state: &mut State, now: Instant) {
        let Some(position) = self.position(id) else { return };
        // The daemon has stood still, and so have the ages of these entries. The session is over.
        if self.sessions[position].deadline() <= now {
            return;
        }
        // If both nodes answered summaries that cross, every entry would travel twice.
        let asked = self.sessions.iter().filter(|session| session.outbox.summary_sent);
        let asked: Vec<u64> = asked.filter_map(|s| s.node).filter(|id| *id < self.node).collect();
        let session = &mut self.sessions[position];
        let (greeted, mut report) = (session.is_greeted(), Report::default());
        let secrets = (&self.settings.credentials[..], &mut self.random);
        let peer = session.node.and_then(|node| self.peers.index(node));
        let futile = peer.map_or(&[][..], |index| &self.peers.0[index].futile);
        let serves_command = session.one_shot().is_some();
        let context = Context { asked: &asked, shortages: &self.shortages, futile, serves_command };
        let mut result = session.receive(bytes, state, secrets, context, &mut report, now);
        if !greeted && let Some(hello) = session.hello().cloned() {
            result = result.and(self.greeted(position, hello, state, now));
        }
        self.counters.bytes_received += bytes.len() as u64;
        if let Some(peer) = self.peers.get(self.sessions[position].node) {
            peer.bytes.0 += bytes.len() as u64;
        }
        self.act_on(position, report, now);
        if let Err(error) = result {
            if self.sessions.iter().any(|session| session.id == id && session.framing.refused) {
                self.try_next_credential(position, state, now);
            }
            self.end(id, Some(error), now);
        }
    }

    fn try_next_credential(&mut self, position: usize, state: &State, now: Instant) {
        let session = &self.sessions[position];
        let (address, next) = (session.address, session.framing.credential + 1);
        if self.retry_one_shot(position, next, state, now) {
            return;
        }
        let session = &self.sessions[position];
        let shut_out = if session.is_dialled() {
            self.peers.get(session.node).map(|peer| {
                (peer.credential, peer.refusals) = (next, peer.refusals + 1);
                peer.refusals >= self.settings.credentials.len()
            })
        } else {
            // While a mesh changes its key, a peer's first try may be with the old one.
            self.peers.0.iter_mut().find(|peer| peer.was_met_at(address)).map(|peer| {
                peer.refused += 1;
                peer.refused >= MAX_CREDENTIALS
            })
        };
        if shut_out.unwrap_or(true) {
            self.stranger(&address);
        }
    }

    fn greeted(
        &mut self,
        position: usize,
        hello: Hello,
        state: &State,
        now: Instant,
    ) -> Result<()> {
        self.counters.sessions += 1;
        let session = &mut self.sessions[position];
        let (id, dialled, credential) =
            (session.id, session.is_dialled(), session.framing.credential);
        let mut address = session.address;
        if !dialled {
            address.set_port(hello.port);
        }
        if session.one_shot().is_some() || hello.one_shot || hello.port == 0 {
            return Ok(());
        }
        session.node = Some(hello.node);
        // Another session may have begun to compare while this one was opening.
        let busy = self.compares_elsewhere(hello.node, Some(id), now);
        let session = &mut self.sessions[position];
        if busy && session.outbox.cancel_summary() {
            session.comparing = None;
        }
        // Whoever was known at this address has restarted, or was a stand-in from the config.
        let stale =
            |peer: &super::Peer| peer.node != hello.node && peer.addresses.contains(&address);
        let mut returning = false;
        while let Some(index) = self.peers.0.iter().position(stale) {
            returning |= self.peers.0[index].name == hello.name;
            self.forget(index);
        }
        if hello.node == self.node {
            // Every router of a firmware has the same config, which may name this one.
            self.settings.peers.retain(|peer| *peer != address);
            if !self.own_addresses.contains(&address) {
                self.own_addresses.truncate(MAX_DIALLED);
                self.own_addresses.push(address);
            }
            return Err(Error::protocol("it is this node"));
        }
        let Some(index) = self.peers.admit(hello.node, &self.links) else { return Ok(()) };
        let peer = &mut self.peers.0[index];
        let new = peer.name.is_empty();
        peer.learn(address, &self.links);
        (peer.session, peer.credential) = (Some(id), credential);
        peer.chose_us |= hello.near;
        (peer.refusals, peer.refused) = (0, 0);
        peer.name = if hello.name.is_empty() { address.to_string() } else { hello.name };
        let name = peer.name.clone();
        (peer.has_channels, peer.keeps) = (hello.channels, hello.keeps);
        if new && peer.digest != Some(state.tables.digest()) && !dialled {
            // The dialler may have come only to push one change.
            peer.compare_by(now + RECHECK);
        } else if new && dialled && self.sessions[position].comparing.is_none() {
            peer.compare_by(now);
        }
        if hello.channels && self.uses_channels() {
            self.offer_channel(index, position, now);
        } else {
            self.drop_channel(index, now);
        }
        self.hear(index, now);
        self.found_again(index);
        self.review(now);
        self.acquaintance(&address);
        if *name == *state.author.hostname {
            let host = self.host(&address);
            self.notify(Notice::Incident {
                topic: "namesake".into(),
                text: format!("the node at {host} is also called {name}; rename one"),
            });
        }
        if new && self.peers.get(Some(hello.node)).is_some_and(|peer| peer.near) {
            let what = if returning { "is back at" } else { "found at" };
            self.notify(Notice::Event(format!("peer {name} {what} {address}")));
        }
        Ok(())
    }

    /// Counts what a frame brought, and reports what was turned down.
    pub(super) fn account(&mut self, report: &mut Report, sender: &Hello, now: Instant) {
        let Hello { name, node, .. } = sender;
        self.counters.taken += report.taken_for_users;
        self.counters.rejected += report.rejected;
        for (id, needed) in report.short.drain(..) {
            self.shortages.note(Shortage { id, needed, node: *node, at: now });
        }
        if let Some(cause) = report.cause.take() {
            self.notify(Notice::Incident {
                topic: format!("rejected {name}"),
                text: format!("skipped what {name} sent: {}", cause.message),
            });
        }
    }

    fn act_on(&mut self, position: usize, mut report: Report, now: Instant) {
        let sender = self.sessions[position].hello().cloned().unwrap_or_default();
        self.account(&mut report, &sender, now);
        let session = &mut self.sessions[position];
        let (id, node) = (session.id, session.node);
        if let Some(offer) = report.offer
            && let Ok(offer) = Offer::decode(Reader(&offer), session.framing.is_encrypted())
            && let Some(index) = node.and_then(|node| self.peers.index(node))
            && let Some(channel) = &mut self.peers.0[index].channel
        {
            channel.accept(offer, now);
        }
        if report.summary {
            session.comparing.get_or_insert(0);
        }
        if let Some(moved) = &mut session.comparing {
            *moved += report.taken;
        }
        let awaits_save = matches!(session.purpose, Purpose::OneShot { stage: Stage::Saving, .. });
        let (digest, saved) = (session.digest, report.saved.filter(|_| awaits_save));
        if let Some(index) = digest.and(node).and_then(|node| self.peers.index(node)) {
            self.hear(index, now);
            let peer = &mut self.peers.0[index];
            peer.digest = digest;
            if report.summary {
                peer.due = None;
                for other in self.sessions.iter_mut().filter(|other| other.node == node) {
                    if other.outbox.cancel_summary() && other.id != id {
                        other.comparing = None;
                    }
                }
            }
        }
        if let Some(peer) = self.peers.get(node).filter(|peer| report.near && !peer.chose_us) {
            peer.chose_us = true;
            self.review(now);
        }
        if let Some(kind) = report.save {
            self.effects.push(Effect::Save(id, kind));
        }
        if let Some(saved) = saved {
            self.end(id, (!saved).then(|| Error::protocol("it has no room on flash")), now);
        }
    }

    /// Answers [`Effect::Save`].
    pub fn saved(&mut self, id: SessionId, saved: bool) {
        if let Some(position) = self.position(id) {
            self.sessions[position].outbox.add(super::outbox::Task::Saved(saved));
        }
    }

    /// Takes the news that a connection is gone: closed by the other side, or with an error.
    pub fn on_close(&mut self, id: SessionId, error: Option<Error>, now: Instant) {
        let Some(position) = self.position(id) else { return };
        let session = &self.sessions[position];
        // It is the dialler that hangs up. If the other side does, it has stopped.
        let mut orderly = !session.is_dialled() && session.is_settled();
        // Or it has made room. Dialling again would push out the next, and a channel tells which it is.
        let is_idle = session.is_settled() && session.one_shot().is_none();
        let peer = session.node.and_then(|node| self.peers.index(node));
        if let Some(index) = peer.filter(|_| is_idle && !orderly)
            && let super::Peer { was_open: true, channel: Some(channel), .. } =
                &mut self.peers.0[index]
        {
            channel.ping();
            orderly = true;
        }
        let error = error.unwrap_or_else(|| Error::protocol("it closed the connection"));
        self.end(id, (!orderly).then_some(error), now);
    }

    pub(super) fn end(&mut self, id: SessionId, error: Option<Error>, now: Instant) {
        let Some(position) = self.position(id) else { return };
        self.flush(position);
        let session = self.sessions.remove(position);
        self.effects.push(Effect::Close(id));
        self.counters.failed_sessions += u64::from(error.is_some());
        if let Some(request) = session.one_shot() {
            let native = session.framing.is_native();
            self.effects.push(Effect::Done(Completion { ticket: request.ticket, native, error }));
        } else if let Some(index) = session.node.and_then(|node| self.peers.index(node)) {
            let peer = &mut self.peers.0[index];
            let current = peer.session.take_if(|current| *current == id).is_some();
            match error {
                Some(error) if current => self.failed(index, &session, &error, now),
                Some(_) => peer.compare_by(now),
                None => {}
            }
        }
    }

    fn flush(&mut self, position: usize) {
        let session = &mut self.sessions[position];
        let bytes = std::mem::take(&mut session.framing.output);
        if bytes.is_empty() {
            return;
        }
        self.counters.bytes_sent += bytes.len() as u64;
        if let Some(peer) = self.peers.get(session.node) {
            peer.bytes.1 += bytes.len() as u64;
        }
        self.effects.push(Effect::Send(session.id, bytes));
    }

    pub(super) fn drive_sessions(&mut self, state: &State, now: Instant) {
        for position in (0..self.sessions.len()).rev() {
            let session = &mut self.sessions[position];
            let id = session.id;
            if session.deadline() <= now {
                let idle = session.is_settled() && session.one_shot().is_none();
                self.end(id, (!idle).then(Error::timed_out), now);
            } else if let Err(error) = self.drive(position, state, now) {
                self.end(id, Some(error), now);
            }
        }
    }

    pub(super) fn drive(&mut self, position: usize, state: &State, now: Instant) -> Result<()> {
        // In a cloud the first choices seldom last, and each that is told would be pushed to for good.
        let peer = self.peers.get(self.sessions[position].node);
        let near = peer.is_some_and(|peer| peer.near && peer.has_direct_link(&self.links));
        // A command has to find out for itself whether anything is turned down.
        let (session, none) = (&mut self.sessions[position], Shortages::default());
        let short = if session.one_shot().is_some() { &none } else { &self.shortages };
        session.speak(state, short, near, now)?;
        self.flush(position);
        let session = &mut self.sessions[position];
        if !session.comes_to_rest() {
            return Ok(());
        }
        if session.one_shot().is_some() {
            return self.continue_one_shot(position, state, now);
        }
        session.outbox.rooms.clear();
        self.settled(position, state, now);
        Ok(())
    }
}
