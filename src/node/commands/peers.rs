//! `peers`.

use std::net::SocketAddr;

use crate::codec::address;
use crate::control::Format;
use crate::node::columns::{Cell, Columns};
use crate::node::{Node, roster};
use crate::time::{Duration, Instant};

/// One peer, in one protocol.
struct Row<'a> {
    name: &'a str,
    address: SocketAddr,
    protocol: &'a str,
    in_step: Cell,
    heard: Option<Instant>,
    bytes: (u64, u64),
    error: Option<&'a str>,
    /// The option whose key let it in.
    key: &'a str,
    round_trip: Option<Duration>,
}

pub fn show(node: &Node, format: Format, now: Instant) -> String {
    list(node, now).render(format, "No peers.")
}

pub fn list(node: &Node, now: Instant) -> Columns {
    let mut rows = Vec::new();
    for peer in node.protocol.peers() {
        let Some(&address) = peer.addresses.first() else { continue };
        let key = match node.settings.options().credentials.get(peer.credential) {
            _ if peer.heard.is_none() => "",
            Some(Some(_)) if peer.credential == 0 => "key",
            Some(Some(_)) => "accept_key",
            Some(None) => "none",
            None => "",
        };
        // A far peer is not followed closely enough to call it out of step.
        let in_step =
            if peer.near || peer.in_step { Cell::Flag(peer.agrees()) } else { Cell::Absent };
        let row = Row {
            name: &peer.name,
            address,
            protocol: "native",
            in_step,
            heard: peer.heard,
            bytes: (peer.bytes_received, peer.bytes_sent),
            error: peer.last_error.as_deref(),
            key,
            round_trip: peer.channel.as_ref().and_then(|channel| channel.last_round_trip()),
        };
        rows.push(row.cells(node, now));
    }
    for (address, program, contact) in node.upstream.heard() {
        let row = Row {
            name: "",
            address,
            protocol: program.as_str(),
            in_step: Cell::Flag(contact.error.is_none()),
            heard: contact.heard,
            bytes: contact.bytes,
            error: contact.error.as_deref(),
            key: "none",
            round_trip: None,
        };
        rows.push(row.cells(node, now));
    }
    Columns {
        names: &[
            "name",
            "address",
            "interface",
            "protocol",
            "in_step",
            "last_contact",
            "bytes_in",
            "bytes_out",
            "last_error",
            "key",
            "round_trip_ms",
        ],
        rows,
    }
}

impl Row<'_> {
    fn cells(self, node: &Node, now: Instant) -> Vec<Cell> {
        let ip = self.address.ip();
        let name = if self.name.is_empty() {
            roster::hostname_at(&node.state.tables, ip).unwrap_or_default()
        } else {
            self.name
        };
        vec![
            Cell::text(name),
            Cell::Text(ip.to_string()),
            Cell::text(&address::interface_on(&*node.machine, &self.address)),
            Cell::text(self.protocol),
            self.in_step,
            Cell::since(self.heard, now),
            Cell::Number(self.bytes.0),
            Cell::Number(self.bytes.1),
            Cell::text(self.error.unwrap_or_default()),
            Cell::text(self.key),
            self.round_trip.map_or(Cell::Absent, |time| Cell::Number(time.unsigned_millis())),
        ]
    }
}
