//! The table of sessions: opening them, giving each its turn to speak, and ending them.

pub mod arrival;
pub mod greeting;
pub mod one_shot;
mod refusals;

use std::net::SocketAddr;

use super::effect::{Completion, Effect};
use super::exchange::outbox::Outbox;
use super::exchange::session::{Gaps, NextStage, Purpose, Session, SessionId};
use super::local::Local;
use super::peers::doubt::RECHECK;
use super::peers::{Peer, Peers, backoff};
use super::shortage::Shortages;
use super::wire::framing::Framing;
use super::wire::message::Hello;
use crate::error::{Error, Result};
use crate::state::State;
use crate::time::Instant;

/// The most sessions that are dialled for peers. One for each link comes on top.
pub const MAX_DIALLED: usize = 24;

#[derive(Default)]
pub struct Sessions {
    pub all: Vec<Session>,
    last_id: SessionId,
}

/// How things stand when both sides of a session have said everything.
pub struct Exchanged {
    pub node: Option<u64>,
    /// Whether the two have the same digest.
    pub agrees: bool,
    /// How many entries moved, if the two compared everything.
    pub moved: Option<u64>,
    /// Whether this node has turned entries down, and whether the peer has.
    pub refuses: bool,
    pub refused: bool,
    /// Whether part of the comparison was left for another round.
    pub unfinished: bool,
    /// A hash for each type that was compared although one side is short of room.
    pub tried: Vec<u64>,
    /// Whether another session with the same peer is comparing.
    pub compares_elsewhere: bool,
}

impl Sessions {
    pub fn fresh_id(&mut self) -> SessionId {
        self.last_id += 1;
        self.last_id
    }

    pub fn position(&self, id: SessionId) -> Option<usize> {
        self.all.iter().position(|session| session.id == id)
    }

    pub fn get(&self, id: SessionId) -> Option<&Session> {
        self.all.iter().find(|session| session.id == id)
    }

    pub fn is_busy_with(&self, node: u64) -> bool {
        self.all.iter().any(|session| session.node == Some(node) && !session.is_settled())
    }

    /// Nodes that dial each other at once have two sessions, and compare on only one.
    pub fn compares_elsewhere(&self, node: u64, here: Option<SessionId>, now: Instant) -> bool {
        let mut others = self.all.iter().filter(|session| Some(session.id) != here);
        others.any(|session| session.node == Some(node) && session.is_comparing(now))
    }

    /// Opens a session. `credential` is the index of the one to show.
    pub fn dial(
        &mut self,
        (address, credential): (SocketAddr, usize),
        purpose: Purpose,
        hello: &Hello,
        local: &mut Local,
        state: &State,
        now: Instant,
    ) -> Result<&mut Session> {
        let framing = Framing::dial(
            hello.encode(),
            local.door.proof_for(address, state, now)?,
            &local.settings.credentials,
            credential,
            &mut local.random,
        )?;
        let (id, position) = (self.fresh_id(), self.all.len());
        local.effects.push(Effect::Connect(id, address));
        self.all.push(Session::new(id, address, purpose, framing, now));
        Ok(&mut self.all[position])
    }

    /// The session with a peer, which is dialled if need be. There is none if too many are open, or have
    /// lately been with strangers.
    pub fn with(
        &mut self,
        peer: &mut Peer,
        local: &mut Local,
        state: &State,
        now: Instant,
    ) -> Option<&mut Session> {
        if let Some(position) = peer.session.and_then(|id| self.position(id)) {
            return Some(&mut self.all[position]);
        }
        let dialled = self.all.iter().filter(|session| matches!(session.purpose, Purpose::Dialled));
        if dialled.count() >= MAX_DIALLED + local.links.len()
            || (peer.name.is_empty() && !local.door.has_time_for_stranger(state, now))
        {
            return None;
        }
        let (address, hello) =
            (*peer.addresses.first()?, Hello { near: peer.near, ..local.hello(state) });
        let session = self
            .dial((address, peer.credential), Purpose::Dialled, &hello, local, state, now)
            .ok()?;
        session.node = Some(peer.node);
        peer.session = Some(session.id);
        Some(session)
    }

    /// Where to queue pushes for a peer. If there is no such place now, a later comparison makes up for them.
    pub fn outbox_for(
        &mut self,
        peer: &mut Peer,
        local: &mut Local,
        state: &State,
        now: Instant,
    ) -> Option<&mut Outbox> {
        // A failing peer gets a whole comparison when its pause is over.
        if peer.session.is_none() && peer.failures > 0 {
            return None;
        }
        let session = self.with(peer, local, state, now);
        if session.is_none() {
            peer.doubt.confirm();
            peer.compare_by(now + RECHECK);
        }
        Some(&mut session?.outbox)
    }

    /// Takes the news that a connection is gone: closed by the other side, or with an error.
    pub fn closed(
        &mut self,
        id: SessionId,
        error: Option<Error>,
        peers: &mut Peers,
        local: &mut Local,
        now: Instant,
    ) {
        let Some(session) = self.get(id) else { return };
        // It is the dialler that hangs up. If the other side does, it has stopped.
        let mut is_orderly = !session.is_dialled() && session.is_settled();
        // Or it has made room for another caller. Dialling again would push out the next, so its channel is
        // asked which of the two it is.
        if !is_orderly
            && session.is_idle()
            && let Some(peer) =
                peers.get(session.node).filter(|peer| peer.was_open && peer.channel.is_some())
        {
            peer.ping();
            is_orderly = true;
        }
        let error = error.unwrap_or_else(|| Error::protocol("it closed the connection"));
        self.end(id, (!is_orderly).then_some(error), peers, local, now);
    }

    pub fn end(
        &mut self,
        id: SessionId,
        error: Option<Error>,
        peers: &mut Peers,
        local: &mut Local,
        now: Instant,
    ) {
        let Some(position) = self.position(id) else { return };
        let mut session = self.all.remove(position);
        flush(&mut session, peers, local);
        local.effects.push(Effect::Close(id));
        local.counters.failed_sessions += u64::from(error.is_some());
        if let Some(request) = session.one_shot() {
            let native = session.framing.is_native();
            return local.effects.push(Effect::Done(Completion {
                ticket: request.ticket,
                native,
                error,
            }));
        }
        let Some(index) = session.node.and_then(|node| peers.index(node)) else { return };
        let peer = &mut peers.all[index];
        let was_current = peer.session.take_if(|current| *current == id).is_some();
        match error {
            Some(error) if was_current => {
                if !backoff::note_failure(peer, &session, &error, local, now) {
                    peers.forget(index, local);
                }
                peers.review(local, now);
            }
            Some(_) => peer.compare_by(now),
            None => {}
        }
    }

    /// Gives a session its turn, or ends it if it is overdue. Returns the result of an exchange that is over.
    pub fn drive(
        &mut self,
        position: usize,
        peers: &mut Peers,
        local: &mut Local,
        state: &State,
        now: Instant,
    ) -> Option<Exchanged> {
        let session = &mut self.all[position];
        let id = session.id;
        let error = if session.deadline() <= now {
            (!session.is_idle()).then(Error::timed_out)
        } else {
            match speak(session, peers, local, state, now) {
                Ok(Turn::Continues) => return None,
                Ok(Turn::Rests) => return Some(self.conclude(position, state, now)),
                Ok(Turn::Ends) => None,
                Err(error) => Some(error),
            }
        };
        self.end(id, error, peers, local, now);
        None
    }

    fn conclude(&mut self, position: usize, state: &State, now: Instant) -> Exchanged {
        let Session { id, node, .. } = self.all[position];
        let compares_elsewhere =
            node.is_some_and(|node| self.compares_elsewhere(node, Some(id), now));
        let session = &mut self.all[position];
        session.outbox.rooms.clear();
        // An observer may hold more than its peer, so their digests need not be the same.
        let Gaps { refuses, unfinished, .. } = session.gaps;
        let has_caught_up =
            state.room.options.observes && session.comparing.is_some() && !refuses && !unfinished;
        Exchanged {
            node,
            agrees: session.digest == Some(state.tables.digest()) || has_caught_up,
            moved: session.comparing.take(),
            refuses: session.gaps.refuses,
            refused: session.gaps.refused,
            unfinished: std::mem::take(&mut session.gaps.unfinished),
            tried: std::mem::take(&mut session.outbox.tried),
            compares_elsewhere,
        }
    }
}

/// What a session does after it has spoken.
enum Turn {
    Continues,
    /// Both sides have said everything, and it stays open for the next change.
    Rests,
    /// It has done what its command wanted.
    Ends,
}

fn speak(
    session: &mut Session,
    peers: &mut Peers,
    local: &mut Local,
    state: &State,
    now: Instant,
) -> Result<Turn> {
    // In a cloud the first choices of near peers seldom last, and each peer that is told would push for good.
    let near = peers.get(session.node).is_some_and(|peer| peer.near && peer.has_direct_link(local));
    loop {
        // A command has to find out for itself whether anything is turned down.
        let shortages =
            if session.one_shot().is_some() { &Shortages::default() } else { &local.shortages };
        session.speak(state, shortages, near, now)?;
        flush(session, peers, local);
        if !session.comes_to_rest() {
            return Ok(Turn::Continues);
        }
        if session.one_shot().is_none() {
            return Ok(Turn::Rests);
        }
        match session.next_stage()? {
            NextStage::Begun => {}
            NextStage::Awaited => return Ok(Turn::Continues),
            NextStage::None => return Ok(Turn::Ends),
        }
    }
}

fn flush(session: &mut Session, peers: &mut Peers, local: &mut Local) {
    let bytes = std::mem::take(&mut session.framing.output);
    if bytes.is_empty() {
        return;
    }
    local.counters.bytes_sent += bytes.len() as u64;
    if let Some(peer) = peers.get(session.node) {
        peer.bytes_sent += bytes.len() as u64;
    }
    local.effects.push(Effect::Send(session.id, bytes));
}
