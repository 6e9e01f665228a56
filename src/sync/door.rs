//! What a node remembers of those that a closed mesh keeps apart: the outsiders that it has turned away, and the
//! closed hosts that want a proof of it. Every list is bounded, and so is the work that strangers can cause.

use std::net::SocketAddr;

use super::wire::card::Proof;
use crate::error::{Error, Result};
use crate::state::State;
use crate::time::{Duration, Instant};

const MAX_OUTSIDERS: usize = 32;
const MAX_CLOSED_HOSTS: usize = 64;
/// The most characters of an outsider's name that are kept.
const MAX_NAME: usize = 63;
/// An outsider's beacons are ignored for the first time, and it is listed as asking for the second.
const SHUNNED: Duration = Duration::from_mins(5);
const LISTED: Duration = Duration::from_mins(11);
/// A closed node makes a burst of so many handshakes with hosts that it does not know, and then one in each pause.
const BURST: i64 = 64;
const PAUSE: Duration = Duration::from_millis(500);

/// A node that has been turned away.
pub struct Outsider {
    node: u64,
    pub name: String,
    /// Its public key, if an admission is all that it lacks.
    pub key: Option<String>,
    address: SocketAddr,
    at: Instant,
}

impl Outsider {
    pub fn new(
        node: u64,
        name: &str,
        key: Option<String>,
        address: SocketAddr,
        at: Instant,
    ) -> Self {
        Self { node, name: name.chars().take(MAX_NAME).collect(), key, address, at }
    }
}

#[derive(Default)]
pub struct Door {
    /// The latest first.
    outsiders: Vec<Outsider>,
    closed_hosts: Vec<SocketAddr>,
    /// When the handshakes with strangers so far will have been paid for.
    paid_at: Instant,
    /// The counts of the [membership](crate::trust::Membership) that have been acted on.
    exclusions: u32,
    revisions: u32,
}

impl Door {
    /// The names and the public keys of the nodes that have lately asked to join, the latest first.
    pub fn askers(&self, now: Instant) -> impl Iterator<Item = (&str, &str)> {
        let recent = self.outsiders.iter().filter(move |it| now < it.at + LISTED);
        recent.filter_map(|it| Some((it.name.as_str(), it.key.as_deref()?)))
    }

    pub fn shuns(&self, node: u64, now: Instant) -> bool {
        self.outsiders.iter().any(|it| it.node == node && now < it.at + SHUNNED)
    }

    pub fn note_outsider(&mut self, new: Outsider) {
        self.outsiders.retain(|it| it.node != new.node && (it.key.is_none() || it.key != new.key));
        self.outsiders.truncate(MAX_OUTSIDERS - 1);
        self.outsiders.insert(0, new);
    }

    /// Notes whether the node that listens at `address` wants a proof of this one's identity.
    pub fn note_host(&mut self, address: SocketAddr, wants_proof: bool) {
        self.closed_hosts.retain(|known| *known != address);
        if wants_proof {
            self.closed_hosts.truncate(MAX_CLOSED_HOSTS - 1);
            self.closed_hosts.insert(0, address);
        }
    }

    /// The proof to dial `address` with, if it takes one.
    pub fn proof_for(
        &self,
        address: SocketAddr,
        state: &State,
        now: Instant,
    ) -> Result<Option<Proof>> {
        let is_closed = state.trust.membership.is_closed();
        let proof =
            (is_closed || self.closed_hosts.contains(&address)).then(|| Proof::of(state, now));
        match proof.flatten() {
            None if is_closed => {
                Err(Error::protocol("the mesh is closed, and this node has no identity"))
            }
            proof => Ok(proof),
        }
    }

    /// Whether there is time for a handshake with a stranger. If so, it is counted.
    pub fn has_time_for_stranger(&mut self, state: &State, now: Instant) -> bool {
        let has_time = self.paid_at - now < PAUSE * BURST;
        if has_time && state.trust.membership.is_closed() {
            self.paid_at = self.paid_at.max(now) + PAUSE;
        }
        has_time
    }

    /// Whether the policy has shut anybody out since the last call.
    pub fn has_shut_out(&mut self, state: &State) -> bool {
        let exclusions = state.trust.membership.exclusions;
        std::mem::replace(&mut self.exclusions, exclusions) != exclusions
    }

    /// If the policy has changed since the last call, it forgets the outsiders that are now let in, and returns where
    /// they listen.
    pub fn take_admitted(&mut self, state: &State) -> Option<Vec<SocketAddr>> {
        let (membership, mut addresses) = (&state.trust.membership, Vec::new());
        if std::mem::replace(&mut self.revisions, membership.revisions) == membership.revisions {
            return None;
        }
        self.outsiders.retain(|it| {
            let is_let_in = membership.lets_in(it.key.as_deref().unwrap_or_default());
            addresses.extend(is_let_in.then_some(it.address));
            !is_let_in
        });
        Some(addresses)
    }
}
