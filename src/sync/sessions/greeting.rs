//! What follows when the other side of a session has said who it is.

use std::net::SocketAddr;

use super::Sessions;
use crate::error::{Error, Result};
use crate::notice::Notice;
use crate::state::State;
use crate::sync::exchange::channel::Channel;
use crate::sync::exchange::session::Session;
use crate::sync::local::Local;
use crate::sync::peers::doubt::RECHECK;
use crate::sync::peers::peer::silence_topic;
use crate::sync::peers::{Peer, Peers};
use crate::sync::wire::message::{Hello, tag};
use crate::time::Instant;

const MAX_OWN_ADDRESSES: usize = 24;

/// Enters the sender of `hello` in the table of peers, unless the session only serves a command.
pub fn take(
    hello: &Hello,
    position: usize,
    sessions: &mut Sessions,
    peers: &mut Peers,
    local: &mut Local,
    state: &State,
    now: Instant,
) -> Result<()> {
    local.counters.sessions += 1;
    let session = &sessions.all[position];
    if session.one_shot().is_some() || hello.one_shot || hello.port == 0 {
        return Ok(());
    }
    // Another session may have begun to compare while this one was opening.
    let compares_elsewhere = sessions.compares_elsewhere(hello.node, Some(session.id), now);
    let session = &mut sessions.all[position];
    session.node = Some(hello.node);
    if compares_elsewhere && session.outbox.cancel_summary() {
        session.comparing = None;
    }
    let address = session.listener(hello);
    let has_restarted = forget_earlier_peers_at(address, hello, peers, local);
    if hello.node == local.node {
        note_own_address(address, local);
        return Err(Error::protocol("it is this node"));
    }
    let Some(index) = peers.admit(hello.node, &local.links) else { return Ok(()) };
    let peer = &mut peers.all[index];
    let is_new = peer.name.is_empty();
    update(peer, hello, address, session, local, now);
    if is_new && !session.is_dialled() && peer.digest != Some(state.tables.digest()) {
        // The dialler may have come only to push one change.
        peer.compare_by(now + RECHECK);
    } else if is_new && session.is_dialled() && session.comparing.is_none() {
        peer.compare_by(now);
    }
    let name = peer.name.clone();
    peers.review(local, now);
    local.report_admitted(&address);
    if is_new && *name == *state.author.hostname && !hello.observes {
        local.notify(Notice::Event(format!(
            "the node at {} is also called {name}",
            local.host(&address)
        )));
    }
    if is_new && peers.get(Some(hello.node)).is_some_and(|peer| peer.near) {
        let what = if has_restarted { "is back at" } else { "found at" };
        local.notify(Notice::Event(format!("peer {name} {what} {address}")));
    }
    Ok(())
}

/// Whoever else was known at the address has restarted, or was a stand-in from the config.
/// Returns whether one of them had the sender's name.
fn forget_earlier_peers_at(
    address: SocketAddr,
    hello: &Hello,
    peers: &mut Peers,
    local: &mut Local,
) -> bool {
    let is_earlier = |peer: &Peer| peer.node != hello.node && peer.addresses.contains(&address);
    let mut had_its_name = false;
    while let Some(index) = peers.all.iter().position(is_earlier) {
        had_its_name |= peers.all[index].name == hello.name;
        peers.forget(index, local);
    }
    // It may have come back under another name.
    for gone in peers.departed.iter().filter(|gone| gone.address == Some(address)) {
        local.notify(Notice::Solved(silence_topic(&gone.name)));
    }
    had_its_name
}

/// Every router of a firmware has the same config, which may name this one.
fn note_own_address(address: SocketAddr, local: &mut Local) {
    local.settings.peers.retain(|peer| *peer != address);
    if !local.own_addresses.contains(&address) {
        local.own_addresses.truncate(MAX_OWN_ADDRESSES);
        local.own_addresses.push(address);
    }
}

/// Copies what a greeting says to its sender's row, and offers the sender a channel if both use them.
fn update(
    peer: &mut Peer,
    hello: &Hello,
    address: SocketAddr,
    session: &mut Session,
    local: &mut Local,
    now: Instant,
) {
    peer.learn(address, local);
    peer.name = if hello.name.is_empty() { address.to_string() } else { hello.name.clone() };
    peer.keeps = hello.keeps.clone();
    peer.observes = hello.observes;
    peer.has_channels = hello.channels;
    peer.chose_us |= hello.near;
    peer.session = Some(session.id);
    peer.credential = session.framing.credential;
    peer.refusals = 0;
    peer.refused = 0;
    if hello.channels && local.uses_channels() {
        let channel = peer.channel.get_or_insert_with(|| Box::new(Channel::new(&mut local.random)));
        session.outbox.prefix(tag::CHANNEL, &channel.offer(session.framing.is_encrypted(), now));
    } else {
        peer.drop_channel(now);
    }
    peer.hear(local, now);
    peer.report_found(local);
}
