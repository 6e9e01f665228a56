//! This node's end of the protocol: what it tells its peers about itself, and what it has to send.

use std::net::SocketAddr;

use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};

use super::door::Door;
use super::effect::Effect;
use super::exchange::inbox::Report;
use super::shortage::{Shortage, Shortages};
use super::tree::Tree;
use super::wire::credentials::Credential;
use super::wire::message::Hello;
use super::wire::refusal::Refusal;
use crate::codec::address::scope;
use crate::notice::Notice;
use crate::state::State;
use crate::time::{Duration, Instant};

/// The port of beacons and sessions.
pub const PORT: u16 = 3490;

/// What the config says about the protocol.
#[derive(Clone, PartialEq, Eq)]
pub struct ProtocolSettings {
    /// The port that this node listens on, or 0 if it does not.
    pub port: u16,
    /// What lets a peer in, the preferred first. Never empty.
    pub credentials: Vec<Credential>,
    /// A hash of the community's name, or 0 without one.
    pub community: u64,
    /// Peers to reach without hearing them.
    pub peers: Vec<SocketAddr>,
}

impl Default for ProtocolSettings {
    fn default() -> Self {
        Self { port: PORT, credentials: vec![None], community: 0, peers: Vec::new() }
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

pub struct Local {
    /// This node's id, which is new each time that its daemon starts.
    pub node: u64,
    pub settings: ProtocolSettings,
    /// The configured peers that turned out to be this node.
    pub own_addresses: Vec<SocketAddr>,
    pub links: Vec<Link>,
    /// The interfaces' names by index, for messages about link-local addresses.
    pub interface_names: Vec<(u32, String)>,
    /// Whether the config has this node keep every type, and pass it on.
    pub relays_all: bool,
    /// The addresses in a cloud that are one radio link away.
    pub adjacent: Vec<SocketAddr>,
    /// Whether a burst keeps writes back, so that the node's digest cannot be its peers'.
    pub keeps_back: bool,
    pub shortages: Shortages,
    pub tree: Tree,
    pub door: Door,
    pub random: StdRng,
    pub effects: Vec<Effect>,
    pub deposits: Vec<Vec<u8>>,
    pub counters: Counters,
}

impl Local {
    pub fn new(seed: [u8; 32]) -> Self {
        let mut random = StdRng::from_seed(seed);
        let node = random.next_u64();
        Self {
            node,
            settings: ProtocolSettings::default(),
            own_addresses: Vec::new(),
            links: Vec::new(),
            interface_names: Vec::new(),
            relays_all: true,
            adjacent: Vec::new(),
            keeps_back: false,
            shortages: Shortages::default(),
            tree: Tree::new(node),
            door: Door::default(),
            random,
            effects: Vec::new(),
            deposits: Vec::new(),
            counters: Counters::default(),
        }
    }

    /// A node that does not listen, or cannot pass everything on, has no channels and stays out of the tree.
    pub fn uses_channels(&self) -> bool {
        self.settings.port != 0
            && !self.tree.is_spent()
            && self.relays_all
            && self.shortages.is_empty()
    }

    /// What this node's beacons say of its tree.
    pub fn tree_mark(&self) -> Option<u16> {
        self.uses_channels().then(|| self.tree.position.mark())
    }

    /// Whether an address is a neighbour's, and not many hops away across a cloud.
    pub fn is_direct(&self, address: &SocketAddr) -> bool {
        self.adjacent.contains(address)
            || !self.links.iter().any(|link| link.cloud && link.index == scope(address))
    }

    /// The greeting that opens an ordinary session.
    pub fn hello(&self, state: &State) -> Hello {
        Hello {
            node: self.node,
            port: self.settings.port,
            one_shot: false,
            near: false,
            channels: self.uses_channels(),
            observes: state.room.options.observes,
            community: self.settings.community,
            name: state.author.hostname.to_string(),
            keeps: state.room.options.keeps.clone(),
        }
    }

    pub fn notify(&mut self, notice: Notice) {
        self.effects.push(Effect::Notice(notice));
    }

    /// Reports that the node at `address` has other keys than this one. That is only a problem if the config
    /// names it, since a neighbouring network has every right to its own.
    pub fn report_stranger(&mut self, address: &SocketAddr, refusal: Refusal) {
        let (host, cause) = (self.host(address), refusal.cause());
        let (topic, text) = (key_topic(address), format!("not syncing with {host}: {cause}"));
        let option = if refusal == Refusal::Credential { "option key" } else { "list admin_key" };
        self.notify(if self.settings.peers.iter().any(|peer| peer.ip() == address.ip()) {
            Notice::Incident { topic, text: format!("{text}; give both one '{option}'") }
        } else {
            Notice::Remark { topic, text }
        });
    }

    /// Takes that report back.
    pub fn report_admitted(&mut self, address: &SocketAddr) {
        self.notify(Notice::Solved(key_topic(address)));
    }

    /// Counts what a frame brought, and reports what was turned down.
    pub fn account(&mut self, report: &mut Report, sender: &Hello, now: Instant) {
        let Hello { name, node, .. } = sender;
        self.counters.taken += report.taken_for_users;
        self.counters.rejected += report.rejected;
        self.deposits.append(&mut report.deposits);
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

    /// An address as `ping` and `ssh` take it: `fe80::1%eth0`.
    pub fn host(&self, address: &SocketAddr) -> String {
        match self.interface_names.iter().find(|(index, _)| *index == scope(address)) {
            Some((_, name)) => format!("{}%{name}", address.ip()),
            None => address.ip().to_string(),
        }
    }

    /// A random time between three quarters of `delay` and all of it.
    pub fn jitter(&mut self, delay: Duration) -> Duration {
        let longest = delay.millis() as u32;
        Duration::from_millis((longest - self.random.random_range(0..=longest / 4)).into())
    }
}

fn key_topic(address: &SocketAddr) -> String {
    format!("key {}", address.ip())
}
