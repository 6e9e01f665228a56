//! Beacons: finding peers, and deciding when to compare with one.

use std::net::SocketAddr;

use rand::RngExt;

use super::beacon::Beacon;
use super::doubt::BUSY_SPACING;
use super::framing::NO_SHARED_KEY;
use super::trickle::Trickle;
use super::{Effect, Link, Protocol};
use crate::codec::address::scope;
use crate::codec::binary::{hash, hash_with};
use crate::notice::Notice;
use crate::state::State;
use crate::time::{Duration, Instant};

/// Trickle's k: a beacon is left out after this many that agree with it.
const REDUNDANCY: u32 = 2;
/// It is also left out after this many of any kind, so that a busy cloud is not flooded.
const CROWD: u32 = 6;
/// The waits before dialling. They differ, so that two nodes seldom dial each other at once.
const FIRST_TURN: Duration = Duration::from_millis(20);
const SECOND_TURN: Duration = Duration::from_millis(200);
/// The least time between calls on far peers, of which a cloud has many.
const FAR_SPACING: Duration = Duration::from_secs(1);

/// A busy node calls on a far peer of its tree only after so many beacons in a row have differed.
const BUSY_DOUBT: u32 = 4;

const MAX_DEPARTED: usize = 4;

/// The beacons heard on one link.
#[derive(Clone, Copy, Default)]
pub struct BeaconCounts {
    /// Since this node's last turn.
    agreeing: u32,
    total: u32,
    /// Since the last that agreed.
    differing: u32,
}

impl Protocol {
    /// Sets the interfaces to send beacons on.
    pub fn on_links(&mut self, found: &[(Link, String)], now: Instant) {
        self.interface_names =
            found.iter().map(|(link, name)| (link.index, name.clone())).collect();
        let links: Vec<Link> = found.iter().map(|(link, _)| link.clone()).collect();
        if links == self.links {
            return;
        }
        if links.iter().any(|link| !self.links.contains(link)) {
            self.trickle = Trickle::new(now);
        }
        let old = std::mem::replace(&mut self.links, links);
        self.beacon_counts = vec![BeaconCounts::default(); self.links.len()];
        for gone in old.iter().filter(|link| !self.links.contains(link)).collect::<Vec<_>>() {
            let lost = |address: &SocketAddr| scope(address) == gone.index;
            while let Some(id) = self.sessions.iter().find(|s| lost(&s.address)).map(|s| s.id) {
                self.end(id, Some(crate::error::Error::protocol("its interface is gone")), now);
            }
            self.peers.0.iter_mut().for_each(|peer| peer.addresses.retain(|known| !lost(known)));
        }
        while let Some(index) = self.peers.0.iter().position(|peer| peer.addresses.is_empty()) {
            self.forget(index);
        }
        self.review(now);
    }

    pub(super) fn forget(&mut self, index: usize) {
        let peer = self.peers.0.remove(index);
        self.shortages.settle(peer.node);
        self.notify(Notice::Solved(peer.topic()));
        if let (true, false, Some(heard)) = (peer.near, peer.name.is_empty(), peer.heard) {
            self.departed.retain(|(name, _)| *name != peer.name);
            self.departed.truncate(MAX_DEPARTED - 1);
            self.departed.insert(0, (peer.name, heard));
        }
    }

    /// Brings the table in line with the config, and greets peers that have become near.
    pub(super) fn review(&mut self, now: Instant) {
        for address in self.settings.peers.clone() {
            if !self.peers.0.iter().any(|peer| peer.addresses.contains(&address))
                // The id is a stand-in until the peer gives its own.
                && let Some(index) = self.peers.admit(hash(address.to_string().as_bytes()), &self.links)
            {
                self.peers.0[index].learn(address, &self.links);
            }
        }
        self.wants_review = false;
        self.peers.choose(self.node, self.uses_channels(), &self.settings, &self.links);
        self.choose_eager(now);
        for index in 0..self.peers.0.len() {
            let peer = &self.peers.0[index];
            // Even with equal digests: it may not hear this node, and has to know whom to push to.
            if peer.near && peer.name.is_empty() && peer.session.is_none() && peer.due.is_none() {
                self.peers.0[index].due = Some(now + self.turn(index));
            }
        }
    }

    fn turn(&mut self, index: usize) -> Duration {
        let peer = &self.peers.0[index];
        self.jitter(if peer.heard.is_none() || self.node < peer.node {
            FIRST_TURN
        } else {
            SECOND_TURN
        })
    }

    fn beacon(&mut self, state: &State, solicits: bool) -> Vec<u8> {
        self.serial += 1;
        self.counters.beacons += 1;
        let (node, serial, port) = (self.node, self.serial, self.settings.port);
        let short = !self.shortages.is_empty();
        let tree = self.uses_channels().then(|| self.tree.position.mark());
        let beacon =
            Beacon { node, serial, port, digest: state.tables.digest(), solicits, short, tree };
        beacon.encode(&self.settings.credentials)
    }

    /// The number of peers on a link.
    fn known_on(&self, link: u32) -> usize {
        let on_link = |peer: &&super::Peer| peer.addresses.iter().any(|known| scope(known) == link);
        self.peers.0.iter().filter(on_link).count()
    }

    /// Sends this turn's beacons.
    pub(super) fn announce(&mut self, state: &State) {
        // A node that does not listen can only be answered.
        let solicits = self.settings.port == 0;
        for index in 0..self.links.len() {
            let BeaconCounts { agreeing, total, differing } = self.beacon_counts[index];
            self.beacon_counts[index] = BeaconCounts { differing, ..BeaconCounts::default() };
            // Among few nodes, one that falls silent would be asked, which costs more than its beacon.
            let is_watched = self.known_on(self.links[index].index) <= super::peer::CROWD
                || self.peers.is_full();
            if (is_watched && !self.trickle.is_quick()) || (agreeing < REDUNDANCY && total < CROWD)
            {
                let beacon = self.beacon(state, solicits);
                self.effects.push(Effect::Multicast(self.links[index].index, beacon));
            }
        }
        for address in self.settings.peers.clone() {
            self.solicit(address, state);
        }
    }

    /// Asks whoever is at `address` for a beacon.
    pub fn solicit(&mut self, address: SocketAddr, state: &State) {
        let beacon = self.beacon(state, true);
        self.effects.push(Effect::Unicast(address, beacon));
    }

    pub(super) fn stranger(&mut self, address: &SocketAddr) {
        let host = self.host(address);
        self.notify(Notice::Incident {
            topic: format!("key {}", address.ip()),
            text: format!("not syncing with {host}: {NO_SHARED_KEY}; give both one 'option key'"),
        });
    }

    pub(super) fn acquaintance(&mut self, address: &SocketAddr) {
        self.notify(Notice::Solved(format!("key {}", address.ip())));
    }

    /// Takes a datagram, and returns whether it was a beacon.
    pub fn on_datagram(
        &mut self,
        datagram: &[u8],
        from: SocketAddr,
        state: &State,
        now: Instant,
    ) -> bool {
        let Ok((beacon, credential)) = Beacon::decode(datagram, &self.settings.credentials) else {
            return false;
        };
        if beacon.node == self.node {
            return true;
        }
        if beacon.solicits && self.settings.port != 0 {
            let answer = self.beacon(state, false);
            self.effects.push(Effect::Unicast(from, answer));
        }
        match credential {
            None => self.stranger(&from),
            Some(credential) if beacon.port != 0 => {
                self.meet(&beacon, credential, from, state, now)
            }
            Some(_) => {}
        }
        true
    }

    fn meet(
        &mut self,
        beacon: &Beacon,
        credential: usize,
        mut address: SocketAddr,
        state: &State,
        now: Instant,
    ) {
        let Some(index) = self.peers.admit(beacon.node, &self.links) else { return };
        let mark = self.uses_channels().then(|| self.tree.position.mark());
        let peer = &mut self.peers.0[index];
        if beacon.serial <= peer.serial {
            return;
        }
        address.set_port(beacon.port);
        // Two trees have to meet before a change needs the way from one to the other.
        let rests = peer.channel.as_ref().is_some_and(|channel| channel.rests(now));
        peer.apart = !rests && beacon.tree.zip(mark).is_some_and(|(theirs, own)| theirs != own);
        let mut digest = beacon.digest;
        if !(state.room.options.keeps.is_all() && peer.keeps.is_all()) {
            // Their digests always differ. They agree while neither has changed since they compared.
            let both = hash_with(digest, state.tables.digest(), &[]);
            let stand = std::mem::replace(&mut peer.digests, both) == both && peer.in_step;
            digest = state.tables.digest() ^ u64::from(!stand);
        }
        let agrees = digest == state.tables.digest() && !peer.apart;
        peer.has_channels = beacon.tree.is_some();
        peer.channel.iter_mut().filter(|_| peer.near && !rests).for_each(|channel| channel.wake());
        (peer.serial, peer.credential, peer.short) = (beacon.serial, credential, beacon.short);
        peer.digest = Some(digest);
        // The rest of the link has not heard a beacon that was meant for this node alone.
        let is_public = !beacon.solicits && !peer.is_probed();
        if beacon.tree.is_none() {
            self.drop_channel(index, now);
        }
        self.hear(index, now);
        if self.peers.0[index].learn(address, &self.links) {
            // The stand-in for a configured address has served, even if no session gets through.
            let stands_in =
                |peer: &super::Peer| peer.heard.is_none() && peer.addresses == [address];
            if let Some(index) = self.peers.0.iter().position(stands_in) {
                self.forget(index);
            }
            self.review(now);
            self.acquaintance(&address);
        }
        let mut doubt = 2;
        if let Some(link) = self.links.iter().position(|link| link.index == scope(&address)) {
            let beacon_counts = &mut self.beacon_counts[link];
            beacon_counts.total += u32::from(is_public);
            beacon_counts.agreeing += u32::from(agrees && is_public);
            beacon_counts.differing =
                if agrees { 0 } else { beacon_counts.differing.saturating_add(1) };
            doubt = beacon_counts.differing;
        }
        let Some(index) = self.peers.index(beacon.node) else { return };
        let peer = &mut self.peers.0[index];
        // Over a channel, a difference counts once it has been looked into.
        peer.in_step = digest == state.tables.digest() || (peer.in_step && peer.was_open);
        if agrees {
            self.agree(index);
        } else {
            self.differ(index, scope(&address), doubt, now);
        }
    }

    pub(super) fn agree(&mut self, index: usize) {
        let peer = &mut self.peers.0[index];
        peer.in_step = true;
        peer.doubt.dispel();
        self.shortages.settle(peer.node);
        if peer.failures == 0 && !peer.name.is_empty() && !peer.apart {
            peer.due = None;
        }
        if std::mem::take(&mut peer.fruitless) > 0 {
            let topic = peer.topic();
            self.notify(Notice::Solved(topic));
        }
    }

    /// A beacon showed a difference. `doubt` counts such beacons in a row on its `link`.
    fn differ(&mut self, index: usize, link: u32, doubt: u32, now: Instant) {
        let (known, busy) = (self.known_on(link).max(1) as u32, self.is_busy(now));
        let peer = &mut self.peers.0[index];
        // Its pause stands, and so does the pace of beacons.
        if peer.failures > 0 || peer.fruitless > 0 {
            return;
        }
        if !peer.near {
            // When one node of a cloud lags, only a few of the others should call on it. A node
            // that hears nothing but other digests is the one that lags.
            if now < self.far_pause.0 || (doubt < 2 && self.random.random_range(0..known) > 1) {
                return;
            }
            // The tree will bring it what is on its way.
            let is_served = busy && peer.has_channels && !peer.apart && self.open_channels > 0;
            if !is_served {
                self.far_pause.0 = now + FAR_SPACING;
            } else if doubt < BUSY_DOUBT || now < self.served_pause {
                return;
            } else {
                self.served_pause = now + BUSY_SPACING;
            }
        }
        let turn = self.turn(index);
        self.peers.0[index].compare_by(now + turn);
    }
}
