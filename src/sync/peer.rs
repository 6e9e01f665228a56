//! The table of known nodes, and the choice of those that changes are pushed to.

use std::net::SocketAddr;

use super::channel::Channel;
use super::doubt::Doubt;
use super::session::SessionId;
use super::silence::Probes;
use super::tree::Advert;
use super::{Link, ProtocolSettings};
use crate::codec::address::scope;
use crate::codec::binary::hash_with;
use crate::state::KeepList;
use crate::time::{Instant, earliest};

/// The most nodes in the table, beside one for each link, and beside so many near ones with a channel.
pub const MAX_PEERS: usize = 32;
const MAX_SERVED: usize = 256;
/// The most addresses of one node.
const MAX_ADDRESSES: usize = 4;
/// The most direct neighbours that are chosen as near, beside those that the tree can serve.
const NEAR_DIRECT: usize = 8;
/// Nodes of a cloud, which may be many hops away, fill the near ones up to this number.
const NEAR_ANY: usize = 4;
/// The most near nodes, with those that asked to be and have no channel.
const NEAR_MOST: usize = 16;
/// A link with more peers than this is crowded.
pub const CROWD: usize = 8;
/// After more failed sessions in a row, other peers are chosen first.
const FORGIVEN: u32 = 2;

/// Another node that speaks the native protocol.
pub struct Peer {
    /// Its id, which is new each time its daemon starts.
    pub node: u64,
    /// Its hostname, once there has been a session.
    pub name: String,
    /// Where it listens, the one to try first.
    pub addresses: Vec<SocketAddr>,
    /// Whether changes are pushed to it, or reach it through the tree.
    pub near: bool,
    /// Whether it had this node's digest when they last compared.
    pub in_step: bool,
    /// When it was last heard.
    pub heard: Option<Instant>,
    /// Bytes of sessions and channels, from it and to it.
    pub bytes: (u64, u64),
    /// Why the last failed session failed.
    pub last_error: Option<String>,
    /// Whether it lacks entries that it has no room for, and so cannot pass them on.
    pub short: bool,

    pub(super) keeps: KeepList,
    /// Where either keeps only some types: a hash of both digests at its last beacon.
    pub(super) digests: u64,
    /// Marks of the types that were last compared with it in vain, for lack of room.
    pub(super) futile: Vec<u64>,
    pub(super) probes: Probes,
    pub(super) digest: Option<u64>,
    pub(super) serial: u64,
    pub credential: usize,
    /// How many of this node's calls in a row it has turned down, for their credential.
    pub(super) refusals: usize,
    /// How many of its calls in a row this node has turned down.
    pub(super) refused: usize,
    /// Whether this node has chosen it as near, and whether it has chosen this node.
    pub(super) picked: bool,
    pub(super) chose_us: bool,
    /// Whether it says that it takes channels.
    pub(super) has_channels: bool,
    /// Whether its channel was open when the tree was last reviewed.
    pub(super) was_open: bool,
    /// Whether it is this node's parent or child.
    pub(super) branch: bool,
    /// Whether its last beacon was of another tree.
    pub(super) apart: bool,
    /// Changes are pushed to it until then.
    pub(super) eager_until: Instant,
    /// Whether its first address is on a direct link.
    pub(super) is_reached_directly: bool,
    pub(super) channel: Option<Box<Channel>>,
    pub(super) doubt: Doubt,
    pub(super) session: Option<SessionId>,
    /// When to compare with it.
    pub(super) due: Option<Instant>,
    /// Sessions in a row that failed, and when the first did.
    pub(super) failures: u32,
    pub(super) failing_since: Instant,
    /// Comparisons in a row that left a difference.
    pub(super) fruitless: u32,
}

impl Peer {
    /// Its hostname or, failing that, its address.
    pub fn label(&self) -> String {
        match self.addresses.first() {
            Some(address) if self.name.is_empty() => address.to_string(),
            _ => self.name.clone(),
        }
    }

    /// Its place, if its channel is open.
    pub(super) fn advert(&self) -> Option<Advert> {
        self.channel.as_ref()?.advert().copied()
    }

    /// Whether it is in step. A peer that is short of room can have the same digest only because it
    /// passes too little on.
    pub fn agrees(&self) -> bool {
        self.in_step && !self.short
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// Whether it has stayed different, although the two have compared.
    pub fn stays_different(&self) -> bool {
        self.fruitless > 0 && !self.is_failing()
    }

    pub(super) fn topic(&self) -> String {
        format!("peer {:x}", self.node)
    }

    pub(super) fn is_configured(&self, settings: &ProtocolSettings) -> bool {
        self.addresses.iter().any(|address| settings.peers.contains(address))
    }

    /// Whether there has been a session with it, and a connection from `from` may be another.
    pub(super) fn was_met_at(&self, from: SocketAddr) -> bool {
        let same_host =
            |known: &SocketAddr| known.ip() == from.ip() && scope(known) == scope(&from);
        !self.name.is_empty() && self.addresses.iter().any(same_host)
    }

    pub(super) fn has_direct_link(&self, links: &[Link]) -> bool {
        self.addresses.iter().any(|address| is_direct(address, links))
    }

    /// Adds an address. One on a direct link goes before those across a cloud.
    pub(super) fn learn(&mut self, address: SocketAddr, links: &[Link]) -> bool {
        if self.addresses.contains(&address) {
            return false;
        }
        self.addresses.truncate(MAX_ADDRESSES - 1);
        let clouded = self.addresses.iter().position(|known| !is_direct(known, links));
        let place = clouded.filter(|_| is_direct(&address, links));
        self.addresses.insert(place.unwrap_or(self.addresses.len()), address);
        true
    }

    /// Answers where a datagram came from, unless that would trade a direct link for a cloud.
    pub(super) fn prefer(&mut self, from: SocketAddr, links: &[Link]) {
        if let Some(known) = self.addresses.iter().position(|known| *known == from)
            && (is_direct(&from, links) || !self.is_reached_directly)
        {
            self.addresses.swap(0, known);
        }
    }

    /// Looks into a digest that came by its channel and differs, unless it has a pause to sit out.
    pub(super) fn doubt_by_channel(&mut self, now: Instant) {
        if let (Some(channel), 0, 0) = (&self.channel, self.failures, self.fruitless) {
            self.due = self.due.or(Some(now + channel.timeout()));
        }
    }

    /// Compares at `at` at the latest.
    pub(super) fn compare_by(&mut self, at: Instant) {
        self.due = earliest(self.due, Some(at));
    }
}

fn is_direct(address: &SocketAddr, links: &[Link]) -> bool {
    !links.iter().any(|link| link.cloud && link.index == scope(address))
}

/// The known nodes.
#[derive(Default)]
pub struct Peers(pub Vec<Peer>);

impl Peers {
    pub fn index(&self, node: u64) -> Option<usize> {
        self.0.iter().position(|peer| peer.node == node)
    }

    pub fn get(&mut self, node: Option<u64>) -> Option<&mut Peer> {
        self.0.iter_mut().find(|peer| Some(peer.node) == node)
    }

    /// Whether nodes may have been left out for lack of room, and so depend on this one's beacons.
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_PEERS + MAX_SERVED
    }

    /// Finds a node or adds it. A full table drops the far one that has been silent the longest.
    pub fn admit(&mut self, node: u64, links: &[Link]) -> Option<usize> {
        if let Some(index) = self.index(node) {
            return Some(index);
        }
        let served = self.0.iter().filter(|peer| peer.near && peer.was_open).count();
        if self.0.len() >= MAX_PEERS + links.len() + served.min(MAX_SERVED) {
            let idle = self.0.iter().enumerate().filter(|(_, p)| !p.near && p.session.is_none());
            let (index, _) = idle.min_by_key(|(_, peer)| peer.heard)?;
            self.0.remove(index);
        }
        self.0.push(Peer {
            node,
            name: String::new(),
            addresses: Vec::new(),
            near: false,
            in_step: false,
            heard: None,
            bytes: (0, 0),
            last_error: None,
            short: false,

            keeps: KeepList::default(),
            digests: 0,
            futile: Vec::new(),
            probes: Probes::default(),
            digest: None,
            serial: 0,
            credential: 0,
            refusals: 0,
            refused: 0,
            picked: false,
            chose_us: false,
            has_channels: false,
            was_open: false,
            branch: false,
            apart: false,
            eager_until: Instant::default(),
            is_reached_directly: false,
            channel: None,
            doubt: Doubt::default(),
            session: None,
            due: None,
            failures: 0,
            failing_since: Instant::default(),
            fruitless: 0,
        });
        Some(self.0.len() - 1)
    }

    /// Picks the near peers. Two nodes rank each other alike, so the choice tends to be mutual, and
    /// the choices on a large link do not all fall on the same few.
    pub fn choose(
        &mut self,
        own: u64,
        channels: bool,
        settings: &ProtocolSettings,
        links: &[Link],
    ) {
        let mut order = Vec::with_capacity(self.0.len());
        for (index, peer) in self.0.iter().enumerate() {
            let direct = peer.has_direct_link(links);
            let rank =
                (!direct, peer.failures > FORGIVEN, hash_with(own ^ peer.node, 0, &[]), index);
            order.insert(order.partition_point(|other| *other < rank), rank);
        }
        let (mut chosen, mut clouded) = (0, 0);
        let on: Vec<_> = self.0.iter().map(|peer| peer.addresses.first().map(scope)).collect();
        for (in_cloud, .., index) in order {
            let peer = &mut self.0[index];
            peer.probes.crowded = on.iter().filter(|link| **link == on[index]).count() > CROWD;
            peer.is_reached_directly =
                peer.addresses.first().is_some_and(|at| is_direct(at, links));
            // A channel that is no branch costs nothing, and gives the tree a way round.
            let is_free = channels && peer.has_channels && !peer.probes.crowded;
            peer.picked = peer.is_configured(settings)
                || match in_cloud {
                    false => chosen < NEAR_DIRECT || is_free,
                    true => chosen < NEAR_ANY || clouded == 0,
                };
            let has_room = chosen < NEAR_MOST || peer.was_open;
            peer.near = peer.picked || peer.branch || (peer.chose_us && has_room);
            let counts = peer.picked || (peer.near && !peer.was_open);
            chosen += usize::from(counts);
            clouded += usize::from(counts && in_cloud);
        }
    }
}
