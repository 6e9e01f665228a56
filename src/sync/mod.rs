//! The native protocol, as a state machine. Datagrams, bytes and the time come in as arguments, and
//! [`Effect`]s come out. `docs/internals/protocol.md` describes it.
//!
//! [`discovery`] finds the [`peers`], [`push`] passes each change on at once, and [`compare`] repairs what
//! that has missed. Both use the [`sessions`], which the [`door`] keeps outsiders from. This file and
//! [`inputs`] only hand each call to the right part.

mod compare;
mod discovery;
mod door;
mod effect;
mod exchange;
mod inputs;
mod local;
mod peers;
mod push;
mod sessions;
mod shortage;
#[cfg(test)]
mod tests;
mod tree;
pub mod wire;

use std::net::SocketAddr;

use compare::Comparisons;
use discovery::Discovery;
use discovery::trickle::Trickle;
pub use effect::{Completion, Effect};
pub use exchange::channel::MAX_DATAGRAM;
use exchange::outbox::Task;
pub use exchange::session::{OneShot, Session, SessionId, TIMEOUT};
use local::Local;
pub use local::{Counters, Link, PORT, ProtocolSettings};
use peers::Peers;
pub use peers::{Departed, Peer};
use push::burst::Burst;
use sessions::Sessions;
use sessions::one_shot::PendingSyncs;
use shortage::Shortages;
pub use wire::beacon::GROUP;
pub use wire::credentials::{CommunityKey, Credential};
#[cfg(any(test, feature = "internals"))]
pub use wire::message::VERSION_WORD;
use wire::message::tag;

use crate::codec::address::scope;
use crate::entry::Cause;
use crate::error::Error;
use crate::state::{Change, State};
use crate::time::Instant;

/// TCP's segments for the 1,280 bytes that every IPv6 link carries. VLANs and batman-adv often
/// leave less than an interface says, and drop the rest without the ICMP that TCP needs.
pub const SEGMENT: u32 = 1220;

/// One node's side of the protocol.
pub struct Protocol {
    local: Local,
    peers: Peers,
    sessions: Sessions,
    discovery: Discovery,
    comparisons: Comparisons,
    burst: Burst,
    pending_syncs: PendingSyncs,
    /// Whether this node was short of room at the last [`Protocol::advance`].
    was_short: bool,
}

/// What other layers ask.
impl Protocol {
    pub fn peers(&self) -> &[Peer] {
        &self.peers.all
    }

    /// The last near peers that have gone.
    pub fn departed(&self) -> &[Departed] {
        &self.peers.departed
    }

    /// The names and the public keys of the nodes that have lately asked this one to join a closed mesh.
    pub fn askers(&self, now: Instant) -> impl Iterator<Item = (&str, &str)> {
        self.local.door.askers(now)
    }

    pub fn links(&self) -> usize {
        self.local.links.len()
    }

    pub fn counters(&self) -> &Counters {
        &self.local.counters
    }

    /// The types of which this node has turned entries down for lack of room.
    pub fn shortages(&self) -> &Shortages {
        &self.local.shortages
    }

    pub fn session(&self, id: SessionId) -> Option<&Session> {
        self.sessions.get(id)
    }

    /// When [`Protocol::advance`] next has work without any input.
    pub fn next_deadline(&self) -> Instant {
        let parts = [
            self.burst.until,
            self.discovery.recall_at,
            self.peers.next_deadline(),
            self.pending_syncs.next_deadline(),
        ];
        let sessions = self.sessions.all.iter().map(Session::deadline);
        parts
            .into_iter()
            .flatten()
            .chain(sessions)
            .fold(self.discovery.trickle.next(), Instant::min)
    }
}

/// What the node and its commands tell it.
impl Protocol {
    /// Its id, timers and session keys follow from `seed`.
    pub fn start(seed: [u8; 32], now: Instant) -> Self {
        Self {
            local: Local::new(seed),
            peers: Peers::default(),
            sessions: Sessions::default(),
            discovery: Discovery::new(now),
            comparisons: Comparisons::new(now),
            burst: Burst::default(),
            pending_syncs: PendingSyncs::default(),
            was_short: false,
        }
    }

    /// A number that no session has, for a command or for a connection of another protocol.
    pub fn fresh_id(&mut self) -> SessionId {
        self.sessions.fresh_id()
    }

    /// Applies the config. New credentials end every session, and peers have to show theirs again.
    pub fn apply(&mut self, mut settings: ProtocolSettings, now: Instant) {
        settings.peers.retain(|peer| !self.local.own_addresses.contains(peer));
        if settings.community != self.local.settings.community {
            self.end_all(Some("the community changed"), now);
            while !self.peers.all.is_empty() {
                self.peers.forget(0, &mut self.local);
            }
            self.discovery.trickle = Trickle::new(now);
        }
        if settings.credentials != self.local.settings.credentials {
            self.end_all(Some("the community key changed"), now);
            self.peers.change_credentials(
                &self.local.settings.credentials,
                &settings.credentials,
                now,
            );
            self.discovery.trickle = Trickle::new(now);
        }
        let old = std::mem::replace(&mut self.local.settings, settings.clone());
        let is_dropped = |peer: &Peer| peer.is_configured(&old) && !peer.is_configured(&settings);
        while let Some(index) = self.peers.all.iter().position(is_dropped) {
            self.peers.forget(index, &mut self.local);
        }
        self.peers.review(&mut self.local, now);
    }

    /// Sets the interfaces to send beacons on, each with its name.
    pub fn on_links(&mut self, found: &[(Link, String)], now: Instant) {
        self.local.interface_names =
            found.iter().map(|(link, name)| (link.index, name.clone())).collect();
        let links: Vec<Link> = found.iter().map(|(link, _)| link.clone()).collect();
        if links == self.local.links {
            return;
        }
        self.discovery.change_links(&self.local.links, &links, now);
        let old = std::mem::replace(&mut self.local.links, links.clone());
        for gone in old.iter().filter(|link| !links.contains(link)) {
            let is_lost = |address: &SocketAddr| scope(address) == gone.index;
            while let Some(session) = self.sessions.all.iter().find(|it| is_lost(&it.address)) {
                self.end(session.id, Some("its interface is gone"), now);
            }
            for peer in &mut self.peers.all {
                peer.addresses.retain(|address| !is_lost(address));
            }
        }
        while let Some(index) = self.peers.all.iter().position(|peer| peer.addresses.is_empty()) {
            self.peers.forget(index, &mut self.local);
        }
        self.peers.review(&mut self.local, now);
    }

    /// Sets the addresses in a cloud that are one radio link away, and asks the new ones for a beacon.
    pub fn on_adjacent(&mut self, addresses: Vec<SocketAddr>, state: &State) {
        let earlier = std::mem::replace(&mut self.local.adjacent, addresses.clone());
        self.peers.wants_review |= earlier != addresses;
        for address in addresses.into_iter().filter(|address| !earlier.contains(address)) {
            self.solicit(address, state);
        }
    }

    /// Cuts short the pauses before the next comparisons with near peers.
    pub fn recompare(&mut self, now: Instant) {
        self.peers.recompare(now);
    }

    /// Has the near peers learn this node's new hostname, or which types it keeps now.
    pub fn greet_again(&mut self, now: Instant) {
        while let Some(session) = self.sessions.all.iter().find(|it| it.node.is_some()) {
            self.end(session.id, None, now);
        }
        for peer in &mut self.peers.all {
            peer.digest = None;
            peer.channel = None;
        }
        self.peers.recompare(now);
    }

    /// Asks the near peers that have been silent for long, also on crowded links.
    pub fn check_on_peers(&mut self, now: Instant) {
        for peer in &mut self.peers.all {
            peer.probes.insist(peer.heard, now);
        }
    }

    /// Has every open channel measure its round trip. That is done when [`Protocol::are_channels_idle`].
    pub fn ping_peers(&mut self) {
        self.peers.all.iter_mut().filter(|peer| peer.was_open).for_each(Peer::ping);
    }

    pub fn are_channels_idle(&self) -> bool {
        let mut channels =
            self.peers.all.iter().filter(|peer| peer.was_open).flat_map(|peer| &peer.channel);
        channels.all(|channel| channel.is_idle())
    }

    /// Asks whoever is at `address` for a beacon.
    pub fn solicit(&mut self, address: SocketAddr, state: &State) {
        self.discovery.solicit(address, &mut self.local, state);
    }

    /// Counts entries that were turned down outside this protocol.
    pub fn count_rejected(&mut self, entries: u64) {
        self.local.counters.rejected += entries;
    }

    /// Passes a change of the state on.
    pub fn on_change(&mut self, change: &Change, state: &State, now: Instant) {
        self.comparisons.note_change(now);
        let Some(mut push) = push::for_change(change, state) else { return };
        if push::needs_beacons(&self.peers) {
            self.discovery.trickle.reset(now, &mut self.local.random);
        } else {
            let Some(urgent) = self.burst.gather(push, change, now) else {
                self.local.keeps_back = true;
                return;
            };
            push = urgent;
            if change.cause == Cause::Local {
                // What waits can go in the same packet, or has to go before this.
                self.end_burst(state, now);
            }
        }
        let sender = if let Cause::Peer(node) = change.cause { Some(node) } else { None };
        push::send(push, sender, &mut self.peers, &mut self.sessions, &mut self.local, state, now);
    }

    /// Sends the writes that wait for the rest of their burst.
    pub fn end_burst(&mut self, state: &State, now: Instant) {
        self.local.keeps_back = false;
        for push in self.burst.take() {
            push::send(
                push,
                None,
                &mut self.peers,
                &mut self.sessions,
                &mut self.local,
                state,
                now,
            );
        }
    }

    /// Whether there is a neighbour to give a [deposit](crate::state::republish) to.
    pub fn can_deposit(&self) -> bool {
        self.peers.all.iter().any(Peer::takes_deposits)
    }

    pub fn deposit(&mut self, deposit: &[u8], state: &State, now: Instant) {
        let Self { peers, sessions, local, .. } = self;
        let Some(peer) = peers
            .all
            .iter_mut()
            .filter(|peer| peer.takes_deposits())
            .max_by_key(|peer| peer.branch)
        else {
            return;
        };
        if let Some(channel) = peer.channel.as_mut().filter(|channel| channel.advert().is_some()) {
            channel.outbox.prefix(tag::DEPOSIT, deposit);
        } else if let Some(outbox) = sessions.outbox_for(peer, local, state, now) {
            outbox.prefix(tag::DEPOSIT, deposit);
        }
    }

    /// The deposits that neighbours have given this node since the last call.
    pub fn take_deposits(&mut self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.local.deposits)
    }

    /// The near peers that a `sync` has to call. A peer that is in step on this node's tree gets every change
    /// unasked, and passes on its own.
    pub fn peers_to_sync(&mut self, state: &State, now: Instant) -> Vec<SocketAddr> {
        if self.burst.has_news() {
            self.end_burst(state, now);
        }
        let mut addresses = Vec::new();
        for peer in self.peers.all.iter().filter(|peer| peer.near) {
            let is_served = peer.agrees()
                && peer.due.is_none()
                && peer.channel.as_ref().is_some_and(|channel| {
                    channel.is_idle()
                        && channel.advert().is_some_and(|advert| self.local.tree.includes(advert))
                });
            if !is_served {
                addresses.extend(peer.addresses.first());
            }
        }
        addresses
    }

    /// Brings one type in step with whoever is at `address`. It ends with [`Effect::Done`].
    pub fn start_one_shot(
        &mut self,
        address: SocketAddr,
        request: OneShot,
        state: &State,
        now: Instant,
    ) {
        self.end_burst(state, now);
        self.pending_syncs.add(address, request, &mut self.peers, now);
        self.pending_syncs.advance(
            &mut self.peers,
            &mut self.sessions,
            &mut self.local,
            state,
            now,
        );
    }

    /// Gives up one that nobody waits for any more.
    pub fn cancel_one_shot(&mut self, ticket: u64, now: Instant) {
        self.pending_syncs.cancel(ticket);
        let is_it = |session: &&Session| session.one_shot().is_some_and(|it| it.ticket == ticket);
        if let Some(session) = self.sessions.all.iter().find(is_it) {
            self.end(session.id, None, now);
        }
    }

    /// Answers [`Effect::Save`].
    pub fn saved(&mut self, id: SessionId, saved: bool) {
        if let Some(position) = self.sessions.position(id) {
            self.sessions.all[position].outbox.add(Task::Saved(saved));
        }
    }

    fn end_all(&mut self, cause: Option<&str>, now: Instant) {
        while let Some(session) = self.sessions.all.last() {
            self.end(session.id, cause, now);
        }
    }

    fn end(&mut self, id: SessionId, cause: Option<&str>, now: Instant) {
        self.sessions.end(id, cause.map(Error::protocol), &mut self.peers, &mut self.local, now);
    }
}
