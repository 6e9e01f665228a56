//! Choosing the near peers.

use super::peer::Peer;
use crate::codec::address::scope;
use crate::codec::binary::hash_with;
use crate::sync::local::Local;

/// The most direct neighbours that are chosen as near, beside those that the tree can serve.
const NEAR_DIRECT: usize = 8;
/// Nodes of a cloud, which may be many hops away, fill the near ones up to this number.
const NEAR_ANY: usize = 4;
/// The most near nodes, with the ones that asked to be near and have no channel.
const NEAR_MOST: usize = 16;
/// A link with more peers than this is crowded.
pub const CROWD: usize = 8;
/// After more failed sessions in a row, other peers are chosen first.
const FORGIVEN: u32 = 2;

/// Two nodes rank each other alike, so the choice tends to be mutual. The rank is a hash of both ids, so the
/// choices on a large link do not all fall on the same few.
pub fn choose_near(peers: &mut [Peer], local: &Local) {
    let rank = |(index, peer): (usize, &Peer)| {
        let in_cloud = !peer.has_direct_link(local);
        (in_cloud, peer.failures > FORGIVEN, hash_with(local.node ^ peer.node, 0, &[]), index)
    };
    let mut order: Vec<_> = peers.iter().enumerate().map(rank).collect();
    order.sort_unstable();
    let links: Vec<_> = peers.iter().map(|peer| peer.addresses.first().map(scope)).collect();
    let (mut chosen, mut chosen_in_cloud) = (0, 0);
    for (in_cloud, .., index) in order {
        let peer = &mut peers[index];
        if peer.observes {
            peer.near = false;
            continue;
        }
        peer.probes.crowded = links.iter().filter(|link| **link == links[index]).count() > CROWD;
        peer.is_reached_directly = peer.addresses.first().is_some_and(|at| local.is_direct(at));
        // A channel that is no branch costs nothing, and gives the tree a way round.
        let is_free = local.uses_channels() && peer.has_channels && !peer.probes.crowded;
        let is_needed = if in_cloud {
            chosen < NEAR_ANY || chosen_in_cloud == 0
        } else {
            chosen < NEAR_DIRECT || is_free
        };
        peer.picked = is_needed || peer.is_configured(&local.settings);
        let has_room = chosen < NEAR_MOST || peer.was_open;
        peer.near = peer.picked || peer.branch || (peer.chose_us && has_room);
        if peer.picked || (peer.near && !peer.was_open) {
            chosen += 1;
            chosen_in_cloud += usize::from(in_cloud);
        }
    }
}
