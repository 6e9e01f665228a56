//! Sessions that serve one command: `sync` and `--wait`.

use std::net::SocketAddr;

use super::Sessions;
use crate::error::Error;
use crate::state::State;
use crate::sync::effect::{Completion, Effect};
use crate::sync::exchange::outbox::Task;
use crate::sync::exchange::session::{OneShot, Purpose, Stage};
use crate::sync::local::Local;
use crate::sync::peers::{Peer, Peers};
use crate::sync::wire::message::Hello;
use crate::time::Instant;

/// The requests that wait for a peer's digest, which may make a session needless.
#[derive(Default)]
pub struct PendingSyncs(Vec<Pending>);

struct Pending {
    address: SocketAddr,
    request: OneShot,
    until: Instant,
}

impl PendingSyncs {
    /// If the peer at `address` has an open channel, it is asked for its digest there.
    pub fn add(&mut self, address: SocketAddr, request: OneShot, peers: &mut Peers, now: Instant) {
        let mut until = now;
        if !request.confirm
            && let Some(Peer { was_open: true, channel: Some(channel), .. }) = peers.at(address)
        {
            channel.ping();
            until = now + channel.timeout() * 2;
        }
        self.0.push(Pending { address, request, until });
    }

    pub fn cancel(&mut self, ticket: u64) {
        self.0.retain(|pending| pending.request.ticket != ticket);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.0.iter().map(|pending| pending.until).min()
    }

    /// Ends those whose peer has shown by its channel that it has everything, and dials for the others.
    pub fn advance(
        &mut self,
        peers: &mut Peers,
        sessions: &mut Sessions,
        local: &mut Local,
        state: &State,
        now: Instant,
    ) {
        for pending in std::mem::take(&mut self.0) {
            let peer = peers.at(pending.address).map(|peer| &*peer);
            let asked = peer.filter(|peer| peer.was_open && now < pending.until);
            match asked.and_then(|peer| Some((peer.channel.as_ref()?, peer.digest?))) {
                Some((channel, _)) if !channel.is_idle() => self.0.push(pending),
                Some((_, digest)) if digest == state.tables.digest() => {
                    finish(&pending.request, None, local)
                }
                _ => {
                    let credential = peer.map_or(0, |peer| peer.credential);
                    let call = Call { address: pending.address, credential, attempts: 1 };
                    dial(call, pending.request, sessions, local, state, now);
                }
            }
        }
    }
}

struct Call {
    address: SocketAddr,
    credential: usize,
    /// How many credentials have been tried, this one included.
    attempts: usize,
}

fn dial(
    call: Call,
    request: OneShot,
    sessions: &mut Sessions,
    local: &mut Local,
    state: &State,
    now: Instant,
) {
    let hello = Hello { one_shot: true, ..local.hello(state) };
    let purpose = Purpose::OneShot {
        request: request.clone(),
        stage: Stage::Comparing,
        attempts: call.attempts,
    };
    match sessions.dial((call.address, call.credential), purpose, &hello, local, state, now) {
        Ok(session) => session.outbox.add(Task::Probe(request.id)),
        Err(error) => finish(&request, Some(error), local),
    }
}

fn finish(request: &OneShot, error: Option<Error>, local: &mut Local) {
    local.effects.push(Effect::Done(Completion { ticket: request.ticket, native: true, error }));
}

/// Hands the request of a session that was turned down to a new session, which skips `tried` credentials.
/// Returns whether it had a request, and a credential was left to try.
pub fn retry(
    position: usize,
    tried: usize,
    sessions: &mut Sessions,
    local: &mut Local,
    state: &State,
    now: Instant,
) -> bool {
    let session = &mut sessions.all[position];
    let Purpose::OneShot { request, attempts, .. } = &session.purpose else { return false };
    if *attempts + tried > local.settings.credentials.len() {
        return false;
    }
    let call = Call {
        address: session.address,
        credential: session.framing.credential + tried,
        attempts: attempts + tried,
    };
    let request = request.clone();
    session.purpose = Purpose::Dialled;
    dial(call, request, sessions, local, state, now);
    true
}
