//! Sending beacons, and learning of peers from theirs.

pub mod trickle;

use std::net::SocketAddr;

use trickle::Trickle;

use super::compare::Difference;
use super::effect::Effect;
use super::local::{Link, Local};
use super::peers::choice::CROWD;
use super::peers::{Departed, Peer, Peers};
use super::wire::beacon::Beacon;
use crate::codec::address::scope;
use crate::codec::binary::hash_with;
use crate::state::State;
use crate::time::{Duration, Instant};

/// Trickle's k: a beacon is left out after this many that agree with it.
const REDUNDANCY: u32 = 2;
/// It is also left out after this many of any kind, so that a busy cloud is not flooded.
const FLOOD: u32 = 6;

/// batman-adv repeats a broadcast three times on every router. So among nodes that are joined by their radio
/// neighbours anyway, a cloud carries one beacon in this time.
const CLOUD_GAP: Duration = Duration::from_mins(4);
/// A neighbour that has gone is asked for a beacon this often, for so long. A link that returns gives no sign.
const RECALL: Duration = Duration::from_secs(7);
const RECALLED_FOR: Duration = Duration::from_mins(20);

/// The beacons heard on one link.
#[derive(Clone, Copy, Default)]
struct Heard {
    /// How many there were since this node's last turn, and how many of those agreed with it.
    total: u32,
    agreeing: u32,
    /// How many have differed since the last that agreed.
    differing: u32,
    /// When the last one was heard or sent.
    last: Option<Instant>,
}

pub struct Discovery {
    pub trickle: Trickle,
    /// The number of this node's last beacon.
    serial: u64,
    /// In the order of the links.
    heard: Vec<Heard>,
    /// When the neighbours that have gone are asked next.
    pub recall_at: Option<Instant>,
}

impl Discovery {
    pub fn new(now: Instant) -> Self {
        Self { trickle: Trickle::new(now), serial: 0, heard: Vec::new(), recall_at: None }
    }

    pub fn change_links(&mut self, old: &[Link], new: &[Link], now: Instant) {
        if new.iter().any(|link| !old.contains(link)) {
            self.trickle = Trickle::new(now);
        }
        self.heard = vec![Heard::default(); new.len()];
    }

    fn beacon(&mut self, solicits: bool, local: &mut Local, state: &State) -> Vec<u8> {
        self.serial += 1;
        local.counters.beacons += 1;
        let beacon = Beacon {
            node: local.node,
            serial: self.serial,
            // Without a port, nobody takes the sender for a peer.
            port: if state.room.options.observes { 0 } else { local.settings.port },
            community: local.settings.community,
            digest: state.tables.digest(),
            solicits,
            short: !local.shortages.is_empty(),
            keeps_back: local.keeps_back,
            tree: local.tree_mark(),
        };
        beacon.encode(&local.settings.credentials)
    }

    /// Sends this turn's beacons.
    pub fn announce(&mut self, peers: &Peers, local: &mut Local, state: &State, now: Instant) {
        let has_direct_peer = peers.all.iter().any(|peer| peer.branch && peer.is_reached_directly);
        // A node that does not listen can only be answered.
        let solicits =
            local.settings.port == 0 || (state.room.options.observes && self.trickle.is_quick());
        for index in 0..local.links.len() {
            let link = local.links[index].index;
            let Heard { agreeing, total, differing, last } = self.heard[index];
            self.heard[index] = Heard { differing, last, ..Heard::default() };
            let is_recent = last.is_some_and(|last| now < last + CLOUD_GAP);
            if local.links[index].cloud
                && has_direct_peer
                && is_recent
                && !self.trickle.is_quick()
                && peers.count_on(link) > CROWD
            {
                continue;
            }
            // Among few nodes, one that falls silent would be asked, which costs more than its beacon.
            let is_watched = peers.count_on(link) <= CROWD || peers.is_full();
            if (is_watched && !self.trickle.is_quick()) || (agreeing < REDUNDANCY && total < FLOOD)
            {
                self.heard[index].last = Some(now);
                let beacon = self.beacon(solicits, local, state);
                local.effects.push(Effect::Multicast(link, beacon));
            }
        }
        for address in local.settings.peers.clone() {
            self.solicit(address, local, state);
        }
    }

    /// Asks whoever is at `address` for a beacon.
    pub fn solicit(&mut self, address: SocketAddr, local: &mut Local, state: &State) {
        let beacon = self.beacon(true, local, state);
        local.effects.push(Effect::Unicast(address, beacon));
    }

    /// Asks the near peers that have fallen silent, and reports those that do not answer.
    pub fn probe(&mut self, peers: &mut Peers, local: &mut Local, state: &State, now: Instant) {
        for peer in &mut peers.all {
            if peer.probe_at().is_none_or(|at| at > now) {
                continue;
            }
            if let Some(earlier) = peer.probes.take(now) {
                self.solicit(peer.addresses[earlier % peer.addresses.len()], local, state);
                continue;
            }
            let cause = "it has not answered for a minute";
            peer.in_step = false;
            peer.digest = None;
            peer.last_error = Some(cause.into());
            // The sessions that then fail have it forgotten.
            peer.compare_by(now);
            peer.report_gone(cause, local);
        }
    }

    /// Asks the neighbours that have gone lately whether they are back.
    pub fn recall(&mut self, peers: &mut Peers, local: &mut Local, state: &State, now: Instant) {
        let is_due = self.recall_at.take_if(|at| *at <= now).is_some();
        for index in 0..peers.departed.len() {
            let Departed { address, heard, may_return, .. } = peers.departed[index];
            if let Some(address) = address
                .filter(|at| may_return && now < heard + RECALLED_FOR && peers.at(*at).is_none())
            {
                self.recall_at.get_or_insert(now + RECALL);
                if is_due {
                    self.solicit(address, local, state);
                }
            }
        }
    }

    /// Answers another node's beacon if it asks for that.
    pub fn answer(&mut self, beacon: &Beacon, from: SocketAddr, local: &mut Local, state: &State) {
        if beacon.solicits && local.settings.port != 0 {
            let answer = self.beacon(false, local, state);
            local.effects.push(Effect::Unicast(from, answer));
        }
    }

    /// Notes what a beacon says of its sender. Returns the difference, if its digest is not this node's.
    pub fn hear(
        &mut self,
        sighting: &Sighting,
        peers: &mut Peers,
        local: &mut Local,
        state: &State,
        now: Instant,
    ) -> Option<Difference> {
        let Sighting { beacon, address, .. } = sighting;
        let index = peers.admit(beacon.node, &local.links)?;
        let peer = &mut peers.all[index];
        if beacon.serial <= peer.serial {
            return None;
        }
        // The rest of the link has not heard a beacon that was meant for this node alone.
        let is_public = !beacon.solicits && !peer.probes.have_begun();
        let has_same_digest = update(peer, sighting, local, state, now);
        // The tree will bring a burst that either side keeps back.
        let is_early =
            (beacon.keeps_back || local.keeps_back) && beacon.tree.is_some() && !peer.apart;
        let agrees = (has_same_digest || is_early) && !peer.apart;
        if peer.learn(*address, local) {
            // The stand-in for a configured address has served, even if no session gets through.
            let stands_in = |peer: &Peer| peer.heard.is_none() && peer.addresses == [*address];
            if let Some(index) = peers.all.iter().position(stands_in) {
                peers.forget(index, local);
            }
            peers.review(local, now);
            local.report_admitted(address);
        }
        let link = scope(address);
        let mut in_a_row = 2;
        if let Some(position) = local.links.iter().position(|known| known.index == link) {
            let heard = &mut self.heard[position];
            heard.total += u32::from(is_public);
            if is_public && agrees {
                heard.last = Some(now);
            }
            heard.agreeing += u32::from(agrees && is_public);
            heard.differing = if agrees { 0 } else { heard.differing.saturating_add(1) };
            in_a_row = heard.differing;
        }
        let index = peers.index(beacon.node)?;
        let peer = &mut peers.all[index];
        // Over a channel, a difference counts only once it has been looked into.
        peer.in_step = has_same_digest || (peer.in_step && peer.was_open);
        if agrees {
            if has_same_digest {
                peer.agree(local);
            }
            return None;
        }
        Some(Difference { peer: index, link, in_a_row })
    }
}

/// The beacon of a node that listens, and that shares a credential with this one.
pub struct Sighting {
    pub beacon: Beacon,
    /// Where the sender listens.
    pub address: SocketAddr,
    /// The index of the shared credential.
    pub credential: usize,
}

/// Copies what a beacon says to its sender's row. Returns whether the two nodes count as holding the same.
fn update(
    peer: &mut Peer,
    sighting: &Sighting,
    local: &mut Local,
    state: &State,
    now: Instant,
) -> bool {
    let (beacon, own_digest) = (&sighting.beacon, state.tables.digest());
    // Two trees have to meet before a change needs the way from one to the other.
    let rests = peer.channel.as_ref().is_some_and(|channel| channel.rests(now));
    peer.apart =
        !rests && beacon.tree.zip(local.tree_mark()).is_some_and(|(theirs, own)| theirs != own);
    let mut digest = beacon.digest;
    if !(state.room.relays_all() && peer.keeps.is_all()) {
        // Their digests always differ. They agree while neither has changed since they compared.
        let both = hash_with(digest, own_digest, &[]);
        let is_unchanged = std::mem::replace(&mut peer.digests, both) == both && peer.in_step;
        digest = own_digest ^ u64::from(!is_unchanged);
    }
    peer.digest = Some(digest);
    peer.serial = beacon.serial;
    peer.credential = sighting.credential;
    peer.short = beacon.short;
    peer.has_channels = beacon.tree.is_some();
    if !peer.has_channels {
        peer.drop_channel(now);
    } else if peer.near
        && !rests
        && let Some(channel) = &mut peer.channel
    {
        channel.wake();
    }
    peer.hear(local, now);
    digest == own_digest
}
