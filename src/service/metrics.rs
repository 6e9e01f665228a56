//! `status --prometheus`.

use super::Service;
use super::status::is_in_step;
use crate::control::OPERATOR;
use crate::engine::Instant;
use crate::state::Table;
use crate::sync::Peer;

/// Adds a family in Prometheus's text format: each sample's labels and value.
fn family(text: &mut String, name: &str, samples: &mut dyn Iterator<Item = (String, u64)>) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    *text += &format!("# TYPE shared_state_{name} {kind}\n");
    samples.for_each(|(labels, value)| *text += &format!("shared_state_{name}{labels} {value}\n"));
}

/// Type names need no escaping.
fn of_type(table: &Table) -> String {
    format!("{{kind=\"{}\",type=\"{}\"}}", table.id().kind().as_str(), table.id().name())
}

/// The id tells namesakes apart, and a daemon from the one before, whose counters were others.
fn of_peer(peer: &Peer) -> String {
    let name = peer.label().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!("{{peer=\"{name}\",id=\"{}\"}}", hex::encode(peer.node.to_be_bytes()))
}

impl Service {
    pub(super) fn metrics(&mut self, now: Instant) -> String {
        let (in_step, near) = self.agreement();
        let mut text = String::new();
        let mut single = |name: &str, value| {
            family(&mut text, name, &mut [(String::new(), value)].into_iter());
        };
        for (name, value) in [
            ("up", u64::from(self.serving)),
            ("problems", self.current_problems(now).len() as u64),
            ("peers", near as u64),
            ("peers_in_step", in_step as u64),
            ("ram_bytes", self.node.state.bytes() as u64),
            ("flash_bytes", self.flash_used()),
            ("flash_free_bytes", self.node.store.flash_free().unwrap_or(0)),
        ] {
            single(name, value);
        }
        self.counters().iter().for_each(|(name, value)| single(&format!("{name}_total"), *value));
        if OPERATOR {
            single("ram_limit_bytes", self.node.state.limits.bytes as u64);
            single("conflicts", self.conflicts(None, None).rows.len() as u64);
        }
        let mut by_type = |name, figure: &dyn Fn(&Table) -> u64| {
            let tables = self.node.state.tables();
            family(&mut text, name, &mut tables.map(|table| (of_type(table), figure(table))));
        };
        by_type("entries", &|table| table.values() as u64);
        if !OPERATOR {
            return text;
        }
        by_type("type_markers", &|table| table.tombstones() as u64);
        by_type("type_ram_bytes", &|table| table.bytes() as u64);
        by_type("type_flash_bytes", &|table| self.node.store.flash_bytes(table.id()));
        let mut by_peer = |name, figure: &dyn Fn(&Peer) -> Option<u64>| {
            let peers = self.node.protocol.peers().iter().filter(|peer| peer.near);
            family(&mut text, name, &mut peers.filter_map(|p| Some((of_peer(p), figure(p)?))));
        };
        by_peer("peer_in_step", &|peer| Some(is_in_step(peer).into()));
        by_peer("peer_silent_seconds", &|peer| Some((now.millis() - peer.heard?) as u64 / 1000));
        by_peer("peer_received_bytes_total", &|peer| Some(peer.bytes.0));
        by_peer("peer_sent_bytes_total", &|peer| Some(peer.bytes.1));
        text
    }
}
