//! Driving the channels of all peers, and keeping the tree on those that are open.

use std::net::SocketAddr;

use super::burst;
use crate::state::State;
use crate::sync::discovery::trickle::Trickle;
use crate::sync::effect::Effect;
use crate::sync::exchange::inbox::{Context, Inbox, Report};
use crate::sync::exchange::outbox::Outbox;
use crate::sync::local::Local;
use crate::sync::peers::{Peer, Peers};
use crate::sync::sessions::Sessions;
use crate::sync::tree::{Advert, Neighbour};
use crate::sync::wire::message::{Frame, Hello};
use crate::time::Instant;

/// What a link across a batman-adv cloud adds to the cost of a way. Any chain of direct links is cheaper.
const CLOUD_COST: u32 = 256;

/// Takes a datagram, and returns whether it was a channel's.
pub fn receive(
    datagram: &[u8],
    from: SocketAddr,
    peers: &mut Peers,
    sessions: &Sessions,
    local: &mut Local,
    state: &mut State,
    now: Instant,
) -> bool {
    let is_sender =
        |peer: &&mut Peer| peer.channel.as_ref().is_some_and(|channel| channel.is_for(datagram));
    let Some(peer) = peers.all.iter_mut().find(is_sender) else { return false };
    let Some(channel) = &mut peer.channel else { return false };
    let Some(bytes) = channel.receive(datagram, now) else { return false };
    let Ok(frame) = Frame::decode(&bytes) else { return false };
    let sender = Hello { node: peer.node, name: peer.name.clone(), ..Hello::default() };
    let context = Context {
        asked: &[],
        shortages: &local.shortages,
        futile: &[],
        serves_command: false,
        only: None,
        community: local.settings.community,
    };
    let (awaits_answer, mut report) = (channel.awaits_answer(), Report::default());
    let mut inbox = Inbox::new(state, &mut channel.outbox, &mut report, &sender, context, now);
    // Garbage shows as a difference in the digests, and a session then names it.
    let _ = inbox.read_pushes(&frame, awaits_answer);
    if let Some(advert) = report.advert {
        channel.hear(advert);
        peers.wants_review |= peer.chose_us != advert.picks;
        peer.chose_us = advert.picks;
    }
    let has_said_all = !frame.more && channel.is_idle();
    local.counters.bytes_received += datagram.len() as u64;
    peer.bytes_received += datagram.len() as u64;
    peer.prefer(from, local);
    peer.hear(local, now);
    peer.digest = Some(frame.digest);
    if frame.postpones || local.keeps_back {
        // The digests will say something once the burst has gone out.
        peer.doubt.dispel();
        peer.due = peer.due.map(|due| due.max(now + burst::GAP));
    } else if frame.digest == state.tables.digest() {
        peer.agree(local);
    } else if frame.more {
        peer.in_step = false;
    } else if has_said_all && !sessions.is_busy_with(peer.node) {
        peer.doubt_by_channel(now);
    }
    local.account(&mut report, &sender, now);
    true
}

/// Closes the channels that have run out of tries. What they held goes by session, and beacons speed up.
pub fn close_failed(
    peers: &mut Peers,
    sessions: &mut Sessions,
    trickle: &mut Trickle,
    local: &mut Local,
    state: &State,
    now: Instant,
) {
    for peer in &mut peers.all {
        if !local.uses_channels() {
            peer.drop_channel(now);
        }
        let Some(channel) = peer.channel.as_mut().filter(|channel| channel.has_failed(now)) else {
            continue;
        };
        let was_open = channel.advert().is_some();
        let unsent = channel.close(now);
        if was_open && peer.near {
            peer.in_step = false;
            peer.digest = None;
            peer.doubt.raise();
            peer.compare_by(now);
            trickle.reset(now, &mut local.random);
            send_by_session(unsent, peer, sessions, local, state, now);
        }
    }
}

/// Finds this node's position among the peers whose channels are open, and with it the tree's branches.
pub fn tend_tree(peers: &mut Peers, local: &mut Local, now: Instant) {
    let neighbour = |peer: &Peer| {
        let channel = peer.channel.as_ref()?;
        let cost = channel.cost() * if peer.is_reached_directly { 1 } else { CLOUD_COST };
        Some(Neighbour { node: peer.node, advert: *channel.advert()?, cost })
    };
    let neighbours: Vec<_> = peers.all.iter().filter_map(neighbour).collect();
    local.tree.review(local.node, &neighbours);
    peers.open_channels = neighbours.len();
    for peer in &mut peers.all {
        let advert = peer.advert();
        let is_branch =
            local.tree.parent == Some(peer.node) || advert.is_some_and(|advert| advert.follows);
        if peer.branch != is_branch {
            peer.doubt.raise();
        }
        peers.wants_review |= peer.branch != is_branch || peer.was_open != advert.is_some();
        peer.branch = is_branch;
        peer.was_open = advert.is_some();
    }
    if peers.wants_review {
        peers.review(local, now);
    }
    peers.choose_eager(&local.tree, now);
}

/// Sends each channel's datagram, if one is due.
pub fn drive(
    peers: &mut Peers,
    sessions: &mut Sessions,
    local: &mut Local,
    state: &State,
    now: Instant,
) {
    for peer in &mut peers.all {
        let (Some(channel), Some(address)) = (&mut peer.channel, peer.addresses.first()) else {
            continue;
        };
        let advert = Advert {
            position: local.tree.position,
            picks: peer.picked,
            follows: local.tree.parent == Some(peer.node),
            alone: peers.open_channels == usize::from(peer.was_open),
        };
        // A peer that is no longer near is told that much, and then left alone.
        let concerns_it = peer.near || channel.told.is_none_or(|told| told.picks || told.follows);
        channel.keeps_back = local.keeps_back;
        let mut bulk = Outbox::default();
        if let Some(datagram) = channel.speak(state, concerns_it.then_some(advert), &mut bulk, now)
        {
            local.counters.bytes_sent += datagram.len() as u64;
            peer.bytes_sent += datagram.len() as u64;
            local.effects.push(Effect::Unicast(*address, datagram));
        }
        send_by_session(bulk, peer, sessions, local, state, now);
    }
}

fn send_by_session(
    pushes: Outbox,
    peer: &mut Peer,
    sessions: &mut Sessions,
    local: &mut Local,
    state: &State,
    now: Instant,
) {
    if pushes.is_empty() {
        return;
    }
    // A dial takes longer than a channel to find that the peer is gone.
    if peer.session.is_none() {
        peer.ping();
    }
    if let Some(outbox) = sessions.outbox_for(peer, local, state, now) {
        outbox.absorb(pushes);
    }
}
