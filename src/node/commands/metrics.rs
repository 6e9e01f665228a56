//! `status --prometheus`.

use super::{conflicts, status};
use crate::node::{Node, problems};
use crate::state::Table;
use crate::sync::Peer;
use crate::time::Instant;

pub fn metrics(node: &mut Node, now: Instant) -> String {
    let (in_step, near) = status::agreement(node.protocol.peers());
    let mut text = String::new();
    let mut single =
        |name: &str, value| family(&mut text, name, &mut [(String::new(), value)].into_iter());
    single("up", node.is_daemon.into());
    single("problems", problems::current(node, now).len() as u64);
    single("peers", near as u64);
    single("peers_in_step", in_step as u64);
    single("ram_bytes", node.state.tables.bytes() as u64);
    single("flash_bytes", status::flash_used(node));
    single("flash_free_bytes", node.store.flash_free().unwrap_or(0));
    for (name, value) in status::counters(node) {
        single(&format!("{name}_total"), value);
    }
    single("ram_limit_bytes", node.state.room.limits.bytes as u64);
    single("conflicts", conflicts::count(&node.state.tables) as u64);

    let mut by_type = |name, figure: &dyn Fn(&Table) -> u64| {
        family(
            &mut text,
            name,
            &mut node.state.tables.visible().map(|table| (of_type(table), figure(table))),
        );
    };
    by_type("entries", &|table| table.value_count() as u64);
    by_type("type_markers", &|table| table.tombstone_count() as u64);
    by_type("type_ram_bytes", &|table| table.bytes() as u64);
    by_type("type_flash_bytes", &|table| node.store.flash_bytes(table.id()));

    let mut by_peer = |name, figure: &dyn Fn(&Peer) -> Option<u64>| {
        let peers = node.protocol.peers().iter().filter(|peer| peer.near);
        family(&mut text, name, &mut peers.filter_map(|peer| Some((of_peer(peer), figure(peer)?))));
    };
    by_peer("peer_in_step", &|peer| Some(peer.agrees().into()));
    by_peer("peer_silent_seconds", &|peer| Some((now - peer.heard?).secs()));
    by_peer("peer_received_bytes_total", &|peer| Some(peer.bytes_received));
    by_peer("peer_sent_bytes_total", &|peer| Some(peer.bytes_sent));
    text
}

/// Adds a family in Prometheus's text format: each sample's labels and value.
pub fn family(text: &mut String, name: &str, samples: &mut dyn Iterator<Item = (String, u64)>) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    *text += &format!("# TYPE shared_state_{name} {kind}\n");
    for (labels, value) in samples {
        *text += &format!("shared_state_{name}{labels} {value}\n");
    }
}

/// Type names need no escaping.
fn of_type(table: &Table) -> String {
    format!("{{kind=\"{}\",type=\"{}\"}}", table.id().kind().as_str(), table.id().name())
}

/// The id tells namesakes apart, and a daemon from the one before, whose counters were others.
fn of_peer(peer: &Peer) -> String {
    labels("peer", &peer.label(), &hex::encode(peer.node.to_be_bytes()))
}

/// The labels of a peer or a node, whose name and ID can be any text.
pub fn labels(what: &str, name: &str, id: &str) -> String {
    let [name, id] =
        [name, id].map(|text| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
    format!("{{{what}=\"{name}\",id=\"{id}\"}}")
}
