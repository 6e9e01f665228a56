//! What the network and the clock bring to the [`Protocol`], and which of its parts gets each.

use std::net::SocketAddr;

use super::discovery::Sighting;
use super::exchange::channel::Channel;
use super::exchange::session::Purpose;
use super::peers::backoff::LASTING;
use super::push::channels;
use super::sessions::{arrival, one_shot};
use super::wire::beacon::Beacon;
use super::wire::card::Proof;
use super::wire::framing::Framing;
use super::wire::refusal::Refusal;
use super::{Effect, Protocol, Session, SessionId};
use crate::error::Error;
use crate::state::State;
use crate::time::Instant;

impl Protocol {
    /// Takes a datagram, and returns whether it came from a native node.
    pub fn on_datagram(
        &mut self,
        datagram: &[u8],
        from: SocketAddr,
        state: &mut State,
        now: Instant,
    ) -> bool {
        let Self { peers, sessions, local, .. } = self;
        if channels::receive(datagram, from, peers, sessions, local, state, now) {
            return true;
        }
        let Ok((beacon, credential)) = Beacon::decode(datagram, &local.settings.credentials) else {
            return false;
        };
        if beacon.node == local.node {
            return true;
        }
        self.discovery.answer(&beacon, from, local, state);
        let is_ours = beacon.community == local.settings.community;
        let Some(credential) = credential.filter(|_| is_ours) else {
            peers.note_stranger(&from);
            if is_ours {
                local.report_stranger(&from, Refusal::Credential);
            }
            return true;
        };
        let is_shunned = local.door.shuns(beacon.node, now) && peers.index(beacon.node).is_none();
        if beacon.port != 0 && !is_shunned {
            let mut address = from;
            address.set_port(beacon.port);
            let sighting = Sighting { beacon, address, credential };
            if let Some(difference) = self.discovery.hear(&sighting, peers, local, state, now) {
                self.comparisons.consider(difference, peers, local, now);
            }
        }
        true
    }

    /// Takes a connection that another node opened, under a number from [`Protocol::fresh_id`].
    pub fn on_accept(&mut self, id: SessionId, from: SocketAddr, state: &State, now: Instant) {
        let is_known = self.peers.all.iter().any(|peer| peer.was_met_at(from));
        if !is_known && !self.local.door.has_time_for_stranger(state, now) {
            return self.local.effects.push(Effect::Close(id));
        }
        let (hello, is_closed) = (self.local.hello(state), state.trust.membership.is_closed());
        let framing = Framing::accept(hello.encode(), Proof::of(state, now), is_closed);
        self.sessions.all.push(Session::new(id, from, Purpose::Accepted, framing, now));
    }

    /// Takes bytes of a session.
    pub fn on_bytes(&mut self, id: SessionId, bytes: &[u8], state: &mut State, now: Instant) {
        arrival::receive(
            id,
            bytes,
            &mut self.sessions,
            &mut self.peers,
            &mut self.local,
            state,
            now,
        );
    }

    /// Takes the news that a connection is gone: closed by the other side, or with an error.
    pub fn on_close(&mut self, id: SessionId, error: Option<Error>, now: Instant) {
        self.sessions.closed(id, error, &mut self.peers, &mut self.local, now);
    }

    /// Runs the timers and returns what is to be done. Call it after every input.
    pub fn advance(&mut self, state: &State, now: Instant) -> Vec<Effect> {
        self.follow_membership(state, now);
        self.review_room(state, now);
        let Self { peers, sessions, local, discovery, .. } = self;
        channels::close_failed(peers, sessions, &mut discovery.trickle, local, state, now);
        channels::tend_tree(peers, local, now);
        let announces = discovery.trickle.fires(now, &mut local.random);
        discovery.probe(peers, local, state, now);
        discovery.recall(peers, local, state, now);
        // A comparison would show the writes that are kept back.
        let compares = !sessions.all.is_empty()
            || peers.all.iter().any(|peer| peer.due.is_some_and(|due| due <= now));
        if self.burst.until.is_some_and(|until| until <= now || compares) {
            self.end_burst(state, now);
        }
        let Self { peers, sessions, local, .. } = self;
        self.comparisons.start_due(peers, sessions, local, state, now);
        channels::drive(peers, sessions, local, state, now);
        if announces {
            self.discovery.announce(peers, local, state, now);
        }
        self.pending_syncs.advance(peers, sessions, local, state, now);
        // From the last to the first, because a session that ends leaves the table.
        for position in (0..sessions.all.len()).rev() {
            if let Some(result) = sessions.drive(position, peers, local, state, now)
                && let Some(peer) = peers.get(result.node)
            {
                self.comparisons.judge(result, peer, local, now);
            }
        }
        for peer in &mut peers.all {
            let is_pushed_to = peer.channel.as_deref().is_some_and(Channel::carries_writes);
            peer.is_transferring = is_pushed_to || sessions.is_busy_with(peer.node);
        }
        std::mem::take(&mut local.effects)
    }

    /// Once the policy has shut anybody out, nothing more leaves by the sessions and the channels that were open:
    /// every peer has to prove its identity again. Those that it has let in are called on.
    fn follow_membership(&mut self, state: &State, now: Instant) {
        if self.local.door.has_shut_out(state) {
            for _ in 0..self.sessions.all.len() {
                // A command goes on in a new session.
                one_shot::retry(0, 0, &mut self.sessions, &mut self.local, state, now);
                self.end(self.sessions.all[0].id, Some("the policy has shut a node out"), now);
            }
            let credentials = &self.local.settings.credentials;
            self.peers.change_credentials(credentials, credentials, now);
        }
        let Some(admitted) = self.local.door.take_admitted(state) else { return };
        for address in admitted {
            self.solicit(address, state);
        }
        // This node may have new papers for those that have turned it away.
        for peer in self.peers.all.iter_mut().filter(|peer| peer.failures > LASTING) {
            peer.compare_by(now);
        }
    }

    /// When room comes back, the peers are compared with again. Beacons tell them of each change in that.
    fn review_room(&mut self, state: &State, now: Instant) {
        let Self { peers, local, .. } = self;
        local.relays_all = state.room.relays_all();
        if local.shortages.review(state, &|node| peers.index(node).is_some(), now) {
            peers.recompare(now);
        }
        let is_short = !local.shortages.is_empty();
        if is_short != self.was_short {
            self.was_short = is_short;
            self.discovery.trickle.reset(now, &mut local.random);
        }
    }
}
