//! The native protocol, as a state machine. Datagrams, bytes and the time come in as arguments, and
//! [`Effect`]s come out. `docs/protocol.md` describes it.

mod backoff;
mod beacon;
mod channel;
mod credentials;
mod discovery;
mod doubt;
mod framing;
pub mod inbox;
mod message;
mod one_shot;
mod outbox;
mod patch;
mod peer;
mod push;
mod session;
mod sessions;
mod shortage;
mod silence;
#[cfg(test)]
mod tests;
mod tree;
mod trickle;
mod turns;

use std::net::SocketAddr;

pub use beacon::GROUP;
pub use channel::MAX_DATAGRAM;
pub use credentials::{CommunityKey, Credential};
pub use peer::Peer;
use peer::Peers;
use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};
use session::Session;
pub use session::{OneShot, SessionId, TIMEOUT};
use shortage::Shortages;
use tree::Tree;
use trickle::Trickle;

use crate::codec::address::scope;
use crate::entry::TypeId;
use crate::error::Error;
use crate::notice::Notice;
use crate::state::State;
use crate::time::{Duration, Instant, earliest};

/// The first four bytes of a session and of a beacon. The C++ program's are `00 00 00 01`.
pub const VERSION_WORD: [u8; 4] = *b"SSR\x02";
/// TCP's segments for the 1,280 bytes that every IPv6 link carries. VLANs and batman-adv often
/// leave less than an interface says, and drop the rest without the ICMP that TCP needs.
pub const SEGMENT: u32 = 1220;
/// The port of beacons and sessions.
pub const PORT: u16 = 3490;
/// How long a comparison is put off while something else may make it needless.
const RECHECK: Duration = Duration::from_secs(1);

/// What the config says about the protocol.
#[derive(Clone, PartialEq, Eq)]
pub struct ProtocolSettings {
    /// The port that this node listens on, or 0 if it does not.
    pub port: u16,
    /// What lets a peer in, the preferred first. Never empty.
    pub credentials: Vec<Credential>,
    /// Peers to reach without hearing them.
    pub peers: Vec<SocketAddr>,
}

impl Default for ProtocolSettings {
    fn default() -> Self {
        Self { port: PORT, credentials: vec![None], peers: Vec::new() }
    }
}

/// An interface that beacons go out on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    /// The interface's index, which is the scope of its addresses.
    pub index: u32,
    /// Whether it spans a batman-adv cloud, so that its neighbours may be many hops away.
    pub cloud: bool,
}

/// Something for the owner of the sockets to do.
#[derive(Debug)]
pub enum Effect {
    /// Send a datagram to [`GROUP`] on the link with this index.
    Multicast(u32, Vec<u8>),
    /// Send a datagram to an address.
    Unicast(SocketAddr, Vec<u8>),
    /// Open a connection.
    Connect(SessionId, SocketAddr),
    /// Send bytes, once the connection is open.
    Send(SessionId, Vec<u8>),
    /// Close a connection, after what was sent.
    Close(SessionId),
    /// Save a type now, and call [`Protocol::saved`].
    Save(SessionId, TypeId),
    /// A [`OneShot`] is over.
    Done(Completion),
    /// Tell the operator.
    Notice(Notice),
}

/// How a [`OneShot`] ended.
#[derive(Debug)]
pub struct Completion {
    /// The request's.
    pub ticket: u64,
    /// Whether the other side showed that it speaks the native protocol.
    pub native: bool,
    /// Why it failed, if it did.
    pub error: Option<Error>,
}

/// Totals since the start.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    /// Beacons sent.
    pub beacons: u64,
    /// Sessions that got as far as a greeting.
    pub sessions: u64,
    /// Sessions that ended in an error.
    pub failed_sessions: u64,
    /// Bytes of sessions and channels received.
    pub bytes_received: u64,
    /// Bytes of sessions and channels sent.
    pub bytes_sent: u64,
    /// Entries of users' types taken from peers.
    pub taken: u64,
    /// Entries from peers that were unreadable or past a limit.
    pub rejected: u64,
}

/// One node's side of the protocol.
pub struct Protocol {
    node: u64,
    settings: ProtocolSettings,
    /// Configured peers that turned out to be this node.
    own_addresses: Vec<SocketAddr>,
    random: StdRng,
    links: Vec<Link>,
    /// What was heard on each of `links`.
    beacon_counts: Vec<discovery::BeaconCounts>,
    trickle: Trickle,
    serial: u64,
    /// Far peers are left alone until then, and how often in a row comparing with one was in vain.
    far_pause: (Instant, u32),
    /// Far peers of its own tree are left alone until then, while it is busy.
    served_pause: Instant,
    peers: Peers,
    /// Set when the near peers have to be chosen again.
    wants_review: bool,

    keeps_all: bool,
    /// The last near peers that have gone, and when each was last heard.
    pub departed: Vec<(String, Instant)>,
    open_channels: usize,
    tree: Tree,
    gathered: push::Gathered,
    pending_syncs: Vec<one_shot::PendingSync>,
    /// When the state last changed.
    changed_at: Instant,
    shortages: Shortages,
    /// Whether there were any at the last poll.
    was_short: bool,
    sessions: Vec<Session>,
    next_session: SessionId,
    effects: Vec<Effect>,
    /// Interfaces by index, so that a message can name the one that a link-local address is on.
    pub interface_names: Vec<(u32, String)>,
    /// Totals since the start.
    pub counters: Counters,
}

impl Protocol {
    /// Its id, timers and session keys follow from `seed`.
    pub fn start(seed: [u8; 32], now: Instant) -> Self {
        let mut random = StdRng::from_seed(seed);
        let node = random.next_u64();
        Self {
            node,
            settings: ProtocolSettings::default(),
            own_addresses: Vec::new(),
            random,
            links: Vec::new(),
            beacon_counts: Vec::new(),
            trickle: Trickle::new(now),
            serial: 0,
            far_pause: (now, 0),
            served_pause: now,
            peers: Peers::default(),
            wants_review: false,

            keeps_all: true,
            departed: Vec::new(),
            open_channels: 0,
            tree: Tree::new(node),
            gathered: push::Gathered::default(),
            pending_syncs: Vec::new(),
            changed_at: now - doubt::BUSY,
            shortages: Shortages::default(),
            was_short: false,
            sessions: Vec::new(),
            next_session: 0,
            effects: Vec::new(),
            interface_names: Vec::new(),
            counters: Counters::default(),
        }
    }

    pub fn departed(&self) -> &[(String, Instant)] {
        &self.departed
    }

    /// The known nodes.
    pub fn peers(&self) -> &[Peer] {
        &self.peers.0
    }

    pub fn links(&self) -> usize {
        self.links.len()
    }

    /// A number that no session has, for a connection of another protocol.
    pub fn fresh_id(&mut self) -> SessionId {
        self.next_session += 1;
        self.next_session
    }

    /// Applies the config. New credentials end every session, and peers have to show theirs again.
    pub fn apply(&mut self, mut settings: ProtocolSettings, now: Instant) {
        settings.peers.retain(|peer| !self.own_addresses.contains(peer));
        if settings.credentials != self.settings.credentials {
            while let Some(id) = self.sessions.last().map(|session| session.id) {
                self.end(id, Some(Error::protocol("the community key changed")), now);
            }
            for peer in &mut self.peers.0 {
                // What let a peer in before is tried first, which spares it a refusal.
                let known = self.settings.credentials.get(peer.credential);
                let kept = settings.credentials.iter().position(|new| Some(new) == known);
                (peer.credential, peer.refusals) = (kept.unwrap_or(0), 0);
                (peer.failures, peer.due) = (0, Some(now));
                if peer.channel.take().is_some() {
                    peer.digest = None;
                }
            }
            self.trickle = Trickle::new(now);
        }
        let dropped = std::mem::replace(&mut self.settings, settings);
        while let Some(index) =
            self.peers.0.iter().position(|peer| {
                peer.is_configured(&dropped) && !peer.is_configured(&self.settings)
            })
        {
            self.forget(index);
        }
        self.review(now);
    }

    /// Cuts short the pauses before the next comparisons with near peers.
    pub fn recompare(&mut self, now: Instant) {
        for peer in self.peers.0.iter_mut().filter(|peer| peer.near) {
            peer.futile.clear();
            peer.compare_by(now);
        }
    }

    /// Has the near peers learn this node's new hostname, or which types it keeps now.
    pub fn greet_again(&mut self, now: Instant) {
        while let Some(id) = self.sessions.iter().find(|s| s.node.is_some()).map(|s| s.id) {
            self.end(id, None, now);
        }
        for peer in &mut self.peers.0 {
            (peer.digest, peer.channel) = (None, None);
        }
        self.recompare(now);
    }

    /// What this node has no room for, why, and the remedy.
    pub fn shortage(&self, state: &State) -> Option<String> {
        self.shortages.describe(state)
    }

    pub fn lacks_room_for(&self, id: &TypeId) -> bool {
        self.shortages.types().any(|short| short == id)
    }

    /// Runs the timers and returns what is to be done. Call it after every input.
    pub fn advance(&mut self, state: &State, now: Instant) -> Vec<Effect> {
        self.keeps_all = state.room.options.keeps.is_all();
        let peers = &self.peers;
        if self.shortages.review(state, &|node| peers.index(node).is_some(), now) {
            self.recompare(now);
        }
        if std::mem::replace(&mut self.was_short, !self.shortages.is_empty()) != self.was_short {
            self.trickle.reset(now, &mut self.random);
        }
        self.tend_tree(state, now);
        let announces = self.trickle.fires(now, &mut self.random);
        self.probe_silent_peers(state, now);
        self.compare_with_due_peers(state, now);
        self.release_refreshes(announces, state, now);
        self.drive_channels(state, now);
        if announces {
            self.announce(state);
        }
        self.continue_pending_syncs(state, now);
        self.drive_sessions(state, now);
        std::mem::take(&mut self.effects)
    }

    /// When [`Protocol::advance`] next has work without any input.
    pub fn next_deadline(&self) -> Instant {
        let mut next = self.gathered.until.unwrap_or(Instant::NEVER).min(self.trickle.next());
        for peer in &self.peers.0 {
            let retry = peer.channel.as_ref().and_then(|channel| channel.deadline());
            next = earliest(earliest(peer.due, peer.probe_at()), retry)
                .map_or(next, |at| at.min(next));
        }
        let pending_syncs = self.pending_syncs.iter().map(|pending| pending.until);
        pending_syncs.chain(self.sessions.iter().map(Session::deadline)).fold(next, Ord::min)
    }

    fn notify(&mut self, notice: Notice) {
        self.effects.push(Effect::Notice(notice));
    }

    /// An address as `ping` and `ssh` take it: `fe80::1%eth0`.
    fn host(&self, address: &SocketAddr) -> String {
        match self.interface_names.iter().find(|(index, _)| *index == scope(address)) {
            Some((_, name)) => format!("{}%{name}", address.ip()),
            None => address.ip().to_string(),
        }
    }

    /// Between three quarters of `delay` and all of it.
    fn jitter(&mut self, delay: Duration) -> Duration {
        let longest = delay.millis() as u32;
        Duration::from_millis((longest - self.random.random_range(0..=longest / 4)).into())
    }
}
