//! What this node knows about one other node.

use std::net::SocketAddr;

use super::doubt::Doubt;
use super::silence::Probes;
use crate::codec::address::scope;
use crate::notice::Notice;
use crate::state::KeepList;
use crate::sync::exchange::channel::Channel;
use crate::sync::exchange::session::SessionId;
use crate::sync::local::{Local, ProtocolSettings};
use crate::sync::tree::Advert;
use crate::sync::wire::framing::OTHER_VERSION;
use crate::time::{Duration, Instant, earliest};

/// The most addresses that are kept of one node.
const MAX_ADDRESSES: usize = 4;

/// Another node that speaks the native protocol.
#[derive(Default)]
pub struct Peer {
    /// Its id, which is new each time that its daemon starts.
    pub node: u64,
    /// Its hostname. This is empty until there has been a session.
    pub name: String,
    /// Where it listens. The first address is tried first.
    pub addresses: Vec<SocketAddr>,
    /// Whether the first address is on a direct link, and not across a cloud.
    pub is_reached_directly: bool,
    /// The types that it keeps.
    pub keeps: KeepList,
    /// Whether it lacks entries that it has no room for, and so cannot pass them on.
    pub short: bool,
    /// Whether it is an observer, which is pushed to while it answers, and counts for nothing else.
    pub observes: bool,
    pub bytes_received: u64,
    pub bytes_sent: u64,

    // Discovery.
    /// When it was last heard.
    pub heard: Option<Instant>,
    pub probes: Probes,
    /// The serial number of its last beacon.
    pub serial: u64,
    /// A hash of both nodes' digests at its last beacon. It is only kept if they keep different types.
    pub digests: u64,
    /// Whether its last beacon was from another tree.
    pub apart: bool,

    /// Whether a node with another key or of another community has been heard at its address since it was.
    pub has_left: bool,

    // Sessions.
    pub session: Option<SessionId>,
    /// The index of the credential to call it with.
    pub credential: usize,
    /// How many of this node's calls in a row it has turned down for their credential.
    pub refusals: usize,
    /// How many of its calls in a row this node has turned down.
    pub refused: usize,
    /// How many sessions in a row have failed, since when, and why the last one did.
    pub failures: u32,
    pub failing_since: Instant,
    pub last_error: Option<String>,

    // Comparing.
    /// The last digest that it showed.
    pub digest: Option<u64>,
    /// Whether it had this node's digest when they last compared.
    pub in_step: bool,
    /// Whether entries are on their way to it or from it.
    pub is_transferring: bool,
    /// When to compare with it.
    pub due: Option<Instant>,
    pub doubt: Doubt,
    /// How many comparisons in a row have left a difference.
    pub fruitless: u32,
    /// A hash for each type whose last comparison was in vain, for lack of room.
    pub futile: Vec<u64>,

    // Pushing.
    /// Whether changes are pushed to it, or reach it through the tree.
    pub near: bool,
    /// Whether this node has chosen it as near.
    pub picked: bool,
    /// Whether it has chosen this node as near.
    pub chose_us: bool,
    /// Whether it says that it takes channels.
    pub has_channels: bool,
    pub channel: Option<Box<Channel>>,
    /// Whether its channel was open when the tree was last reviewed.
    pub was_open: bool,
    /// Whether it is this node's parent or child in the tree.
    pub branch: bool,
    /// Changes are pushed to it until then.
    pub eager_until: Instant,
}

impl Peer {
    /// Its hostname or, failing that, its address.
    pub fn label(&self) -> String {
        match self.addresses.first() {
            Some(address) if self.name.is_empty() => address.to_string(),
            _ => self.name.clone(),
        }
    }

    /// Its position in the tree, if its channel is open.
    pub fn advert(&self) -> Option<Advert> {
        self.channel.as_ref()?.advert().copied()
    }

    /// Whether it is in step. A peer that is short of room can have the same digest only because it
    /// passes too little on.
    pub fn agrees(&self) -> bool {
        self.in_step && !self.short && !self.is_transferring
    }

    /// Whether it can be relied on to hold every type, and to make a write that this node has put off.
    pub fn takes_deposits(&self) -> bool {
        self.near && self.has_channels && !self.is_failing()
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// Whether it has stayed different, although the two have compared.
    pub fn stays_different(&self) -> bool {
        self.fruitless > 0 && !self.is_failing()
    }

    pub fn topic(&self) -> String {
        format!("peer {:x}", self.node)
    }

    pub fn is_configured(&self, settings: &ProtocolSettings) -> bool {
        self.addresses.iter().any(|address| settings.peers.contains(address))
    }

    /// Whether there has been a session with it, and a connection from `from` may be another.
    pub fn was_met_at(&self, from: SocketAddr) -> bool {
        let same_host =
            |known: &SocketAddr| known.ip() == from.ip() && scope(known) == scope(&from);
        !self.name.is_empty() && self.addresses.iter().any(same_host)
    }

    pub fn has_direct_link(&self, local: &Local) -> bool {
        self.addresses.iter().any(|address| local.is_direct(address))
    }

    /// Adds an address. One on a direct link goes before those across a cloud.
    pub fn learn(&mut self, address: SocketAddr, local: &Local) -> bool {
        if self.addresses.contains(&address) {
            return false;
        }
        self.addresses.truncate(MAX_ADDRESSES - 1);
        let clouded = self.addresses.iter().position(|known| !local.is_direct(known));
        let place = clouded.filter(|_| local.is_direct(&address));
        self.addresses.insert(place.unwrap_or(self.addresses.len()), address);
        true
    }

    /// Answers where a datagram came from, unless that would trade a direct link for a cloud.
    pub fn prefer(&mut self, from: SocketAddr, local: &Local) {
        if let Some(known) = self.addresses.iter().position(|known| *known == from)
            && (local.is_direct(&from) || !self.is_reached_directly)
        {
            self.addresses.swap(0, known);
        }
    }

    /// Looks into a digest that came by its channel and differs, unless it has a pause to sit out.
    pub fn doubt_by_channel(&mut self, now: Instant) {
        if let (Some(channel), 0, 0) = (&self.channel, self.failures, self.fruitless) {
            self.due = self.due.or(Some(now + channel.timeout()));
        }
    }

    /// Asks it to answer over its channel, if it has one.
    pub fn ping(&mut self) {
        if let Some(channel) = &mut self.channel {
            channel.ping();
        }
    }

    /// Forgets its channel. What was on its way there is left to a comparison.
    pub fn drop_channel(&mut self, now: Instant) {
        if self.channel.take().is_some() && self.near {
            self.compare_by(now);
        }
    }

    /// How long to wait before dialling it. Of two nodes, the one with the lower id goes first, so that they
    /// seldom dial each other at once.
    pub fn dialling_delay(&self, local: &mut Local) -> Duration {
        const FIRST: Duration = Duration::from_millis(20);
        const SECOND: Duration = Duration::from_millis(200);
        local.jitter(if self.heard.is_none() || local.node < self.node { FIRST } else { SECOND })
    }

    /// Notes that its digest is this node's.
    pub fn agree(&mut self, local: &mut Local) {
        self.in_step = true;
        self.doubt.dispel();
        local.shortages.settle(self.node);
        if self.failures == 0 && !self.name.is_empty() && !self.apart {
            self.due = None;
        }
        if std::mem::take(&mut self.fruitless) > 0 {
            local.notify(Notice::Solved(self.topic()));
        }
    }

    /// Notes a sign of life.
    pub fn hear(&mut self, local: &mut Local, now: Instant) {
        self.heard = Some(now);
        self.has_left = false;
        if self.probes.answered() {
            self.report_found(local);
        }
    }

    /// When to ask it for a beacon, if it stays silent.
    pub fn probe_at(&self) -> Option<Instant> {
        self.probes.next(self.heard.filter(|_| self.near && !self.name.is_empty())?)
    }

    /// The report stays in `status` for a while after the peer has been forgotten.
    pub fn report_gone(&self, cause: &str, local: &mut Local) {
        if self.has_left {
            return local.notify(Notice::Event(format!(
                "peer {} has left for another network",
                self.label()
            )));
        }
        let remedy = remedy(cause, "check its power and its link");
        let text = format!("peer {} is gone: {cause}; {remedy}", self.label());
        local.notify(if self.name.is_empty() {
            Notice::Event(text)
        } else {
            Notice::Incident { topic: silence_topic(&self.name), text }
        });
    }

    /// Takes that report back.
    pub fn report_found(&self, local: &mut Local) {
        local.notify(Notice::Solved(silence_topic(&self.name)));
    }

    /// Has it compared with at `at` at the latest.
    pub fn compare_by(&mut self, at: Instant) {
        self.due = earliest(self.due, Some(at));
    }
}

pub fn silence_topic(name: &str) -> String {
    format!("silent {name}")
}

/// What the operator can do about a peer that fails with `cause`.
pub fn remedy(cause: &str, usual: &'static str) -> &'static str {
    if cause.starts_with(OTHER_VERSION) { "run the same release on both" } else { usual }
}
