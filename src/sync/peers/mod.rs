//! The table of known nodes.
//!
//! A few of them are *near*: changes are pushed to those, and they are watched. The others are *far*, and are
//! only called on when their beacons show a difference.

pub mod backoff;
pub mod choice;
pub mod doubt;
pub mod peer;
pub mod silence;

use std::net::SocketAddr;

pub use peer::Peer;

use super::local::{Link, Local};
use super::tree::Tree;
use super::wire::credentials::Credential;
use crate::codec::address::scope;
use crate::codec::binary::hash;
use crate::notice::Notice;
use crate::time::{Duration, Instant, earliest};

/// The most nodes in the table. One for each link comes on top, and so do the near peers that have a channel,
/// up to [`MAX_SERVED`].
pub const MAX_PEERS: usize = 32;
const MAX_SERVED: usize = 256;
const MAX_DEPARTED: usize = 4;
/// A link that has left the tree is still pushed on for so long. A change may have passed the link that
/// replaces it before that one was in the tree.
const OVERLAP: Duration = Duration::from_secs(1);

pub struct Departed {
    pub name: String,
    pub heard: Instant,
    pub address: Option<SocketAddr>,
    /// Whether it was a neighbour, whose link may come back.
    pub may_return: bool,
}

#[derive(Default)]
pub struct Peers {
    pub all: Vec<Peer>,
    /// The last near peers that have gone.
    pub departed: Vec<Departed>,
    /// Set when the near peers have to be chosen again.
    pub wants_review: bool,
    /// How many had an open channel when the tree was last reviewed.
    pub open_channels: usize,
}

impl Peers {
    pub fn index(&self, node: u64) -> Option<usize> {
        self.all.iter().position(|peer| peer.node == node)
    }

    pub fn get(&mut self, node: Option<u64>) -> Option<&mut Peer> {
        self.all.iter_mut().find(|peer| Some(peer.node) == node)
    }

    /// The peer that listens at `address`.
    pub fn at(&mut self, address: SocketAddr) -> Option<&mut Peer> {
        self.all.iter_mut().find(|peer| peer.addresses.contains(&address))
    }

    /// Notes that the host at `address` runs, but as a node of another network.
    pub fn note_stranger(&mut self, address: &SocketAddr) {
        for peer in &mut self.all {
            peer.has_left |= peer.was_met_at(*address);
        }
    }

    /// The number of peers on a link.
    pub fn count_on(&self, link: u32) -> usize {
        let is_on_link = |peer: &&Peer| peer.addresses.iter().any(|known| scope(known) == link);
        self.all.iter().filter(is_on_link).count()
    }

    /// Whether nodes may have been left out for lack of room, and so depend on this one's beacons.
    pub fn is_full(&self) -> bool {
        self.all.len() >= MAX_PEERS + MAX_SERVED
    }

    /// Finds a node or adds it. A full table drops the far one that has been silent the longest.
    pub fn admit(&mut self, node: u64, links: &[Link]) -> Option<usize> {
        if let Some(index) = self.index(node) {
            return Some(index);
        }
        let served = self.all.iter().filter(|peer| peer.near && peer.was_open).count();
        if self.all.len() >= MAX_PEERS + links.len() + served.min(MAX_SERVED) {
            let idle = self.all.iter().enumerate().filter(|(_, p)| !p.near && p.session.is_none());
            let (index, _) = idle.min_by_key(|(_, peer)| peer.heard)?;
            self.all.remove(index);
        }
        self.all.push(Peer { node, ..Peer::default() });
        Some(self.all.len() - 1)
    }

    pub fn forget(&mut self, index: usize, local: &mut Local) {
        let peer = self.all.remove(index);
        local.shortages.settle(peer.node);
        local.notify(Notice::Solved(peer.topic()));
        if peer.near
            && !peer.name.is_empty()
            && let Some(heard) = peer.heard
        {
            self.departed.retain(|gone| gone.name != peer.name);
            self.departed.truncate(MAX_DEPARTED - 1);
            self.departed.insert(
                0,
                Departed {
                    address: peer.addresses.first().copied(),
                    may_return: peer.is_reached_directly && !peer.has_left,
                    name: peer.name,
                    heard,
                },
            );
        }
    }

    /// Adds the peers that the config names, chooses the near ones, and plans to greet those that are new.
    pub fn review(&mut self, local: &mut Local, now: Instant) {
        for address in &local.settings.peers {
            // The id is a stand-in until the peer gives its own.
            let stand_in = hash(address.to_string().as_bytes());
            if self.at(*address).is_none()
                && let Some(index) = self.admit(stand_in, &local.links)
            {
                self.all[index].learn(*address, local);
            }
        }
        self.wants_review = false;
        choice::choose_near(&mut self.all, local);
        self.choose_eager(&local.tree, now);
        for peer in &mut self.all {
            // It is greeted even if the digests agree. It may not hear this node, and has to know whom to push to.
            if peer.near && peer.name.is_empty() && peer.session.is_none() && peer.due.is_none() {
                peer.due = Some(now + peer.dialling_delay(local));
            }
        }
    }

    /// Settles who is pushed to: the branches, and the near peers that the tree does not reach.
    pub fn choose_eager(&mut self, tree: &Tree, now: Instant) {
        for peer in &mut self.all {
            let advert = peer.advert();
            let is_reached = advert.is_some_and(|advert| tree.includes(&advert));
            peer.eager_until = if peer.branch || peer.observes || (peer.near && !is_reached) {
                Instant::NEVER
            } else if advert.is_some() {
                peer.eager_until.min(now + OVERLAP)
            } else {
                Instant::default()
            };
        }
    }

    /// Cuts short the pauses before the next comparisons with near peers.
    pub fn recompare(&mut self, now: Instant) {
        for peer in self.all.iter_mut().filter(|peer| peer.near) {
            peer.futile.clear();
            peer.compare_by(now);
        }
    }

    /// Has every peer show its credentials again, now that this node's have changed from `old` to `new`.
    pub fn change_credentials(&mut self, old: &[Credential], new: &[Credential], now: Instant) {
        for peer in &mut self.all {
            // What let a peer in before is tried first, which spares it a refusal.
            let known = old.get(peer.credential);
            peer.credential = new.iter().position(|it| Some(it) == known).unwrap_or(0);
            peer.refusals = 0;
            peer.failures = 0;
            peer.due = Some(now);
            if peer.channel.take().is_some() {
                peer.digest = None;
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let of_peer = |peer: &Peer| {
            let retry = peer.channel.as_ref().and_then(|channel| channel.deadline());
            earliest(earliest(peer.due, peer.probe_at()), retry)
        };
        self.all.iter().filter_map(of_peer).min()
    }
}
