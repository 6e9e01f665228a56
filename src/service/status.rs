//! `status`, `peers` and `report`: what the node is doing, for its operator.

use super::Service;
use super::columns::{Cell, Columns};
use crate::config::address;
use crate::control::{OPERATOR, Response, Status};
use crate::engine::Instant;
use crate::error::{Error, OneLine, exit};
use crate::json::Object;
use crate::node::Node;
use crate::state::shape::Shape;
use crate::state::{KeyMap, Kind, Table};
use crate::store::RESERVE;
use crate::sync::Peer;
use crate::upstream::neighbours;
use crate::{json, paths, upstream};

/// The most files that are named for one kind of problem.
const MAX_NAMED: usize = 16;

/// A peer that is short of room may agree with this node only because it passes too little on.
pub(super) fn is_in_step(peer: &Peer) -> bool {
    peer.in_step && !peer.short
}

impl Service {
    fn types(&self, now: Instant) -> Columns {
        let row = |table: &Table| {
            vec![
                Cell::text(table.id().name()),
                Cell::text(table.id().kind().as_str()),
                Cell::Number(table.values() as u64),
                Cell::Number(table.bytes() as u64),
                Cell::Number(self.node.store.flash_bytes(table.id())),
                Cell::since(table.changed, now),
                Cell::Text(hex::encode(&table.digest().to_be_bytes()[..4])),
            ]
        };
        Columns {
            names: &[
                "name",
                "kind",
                "entries",
                "ram_bytes",
                "flash_bytes",
                "last_change",
                "digest",
            ],
            rows: self.node.state.tables().map(row).collect(),
        }
    }

    pub(super) fn peers(&self, now: Instant) -> Columns {
        let mut rows = Vec::new();
        let mut add = |name: &str,
                       at,
                       protocol,
                       in_step,
                       heard,
                       bytes: (u64, u64),
                       error: &Option<String>,
                       key| {
            let known = || self.name_at(std::net::SocketAddr::ip(at));
            rows.push(vec![
                Cell::text(if name.is_empty() { known().unwrap_or_default() } else { name }),
                Cell::Text(std::net::SocketAddr::ip(at).to_string()),
                Cell::text(&address::interface_on(&*self.machine, at)),
                Cell::text(protocol),
                in_step,
                Cell::since(heard, now),
                Cell::Number(bytes.0),
                Cell::Number(bytes.1),
                Cell::text(error.as_deref().unwrap_or_default()),
                Cell::text(key),
            ]);
        };
        for peer in self.node.protocol.peers() {
            // A far peer is not followed closely enough to call it out of step.
            let in_step =
                if peer.near || peer.in_step { Cell::Flag(is_in_step(peer)) } else { Cell::Absent };
            if let Some(at) = peer.addresses.first() {
                let key = match self.config.options.credentials.get(peer.credential) {
                    _ if peer.heard.is_none() => "",
                    Some(Some(_)) if peer.credential == 0 => "key",
                    Some(Some(_)) => "accept_key",
                    Some(None) => "none",
                    None => "",
                };
                add(
                    &peer.name,
                    at,
                    "native",
                    in_step,
                    peer.heard,
                    peer.bytes,
                    &peer.last_error,
                    key,
                );
            }
        }
        for host in self.neighbours.hosts.iter().filter(|_| upstream::TRANSPORTS) {
            let protocols = neighbours::Protocol::ALL;
            for (protocol, contact) in protocols.iter().zip(&host.contacts) {
                if contact.heard.is_some() {
                    let in_step = Cell::Flag(contact.error.is_none());
                    add(
                        "",
                        &host.address,
                        protocol.as_str(),
                        in_step,
                        contact.heard,
                        contact.bytes,
                        &contact.error,
                        "none",
                    );
                }
            }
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
            ],
            rows,
        }
    }

    /// The near peers that are in step, and all near peers.
    pub(super) fn agreement(&self) -> (usize, usize) {
        let near = || self.node.protocol.peers().iter().filter(|peer| peer.near);
        (near().filter(|peer| is_in_step(peer)).count(), near().count())
    }

    /// Whether this node lacks entries that it has no room for.
    pub fn is_short(&self) -> bool {
        let Node { state, store, protocol, .. } = &self.node;
        protocol.shortage(state).is_some() || store.durable.partial().next().is_some()
    }

    /// The problems that show in the table of peers.
    fn problems_of_peers(&self, problems: &mut Vec<String>) {
        let Node { state, protocol, .. } = &self.node;
        problems.extend(protocol.shortage(state));
        for peer in protocol.peers() {
            let name = peer.label();
            if peer.near && peer.short {
                problems.push(format!(
                    "{name} has no room for all entries, and cannot pass them on; \
                     'shared-state status' there says why"
                ));
            }
            let twin = format!("is also called {name}; rename one");
            if *peer.name == *state.hostname && !problems.iter().any(|known| known.ends_with(&twin))
            {
                let host = peer
                    .addresses
                    .first()
                    .map(|at| address::host_on(&*self.machine, at))
                    .unwrap_or_default();
                problems.push(format!("the node at {host} {twin}"));
            }
        }
    }

    /// Warns from four fifths of the state limit or of a quota on, and says who takes the most.
    fn problems_of_room(&self, problems: &mut Vec<String>) {
        let state = &self.node.state;
        let mut warn = |used: usize, limit: usize, what: &str, table: &Table| {
            if used < limit - limit / 5 {
                return;
            }
            let mut authors = KeyMap::default();
            for (key, slot) in table.slots() {
                let bytes = authors.get(&slot.entry.author).unwrap_or(&0) + slot.weight(key);
                authors.insert(slot.entry.author.clone(), bytes);
            }
            let author = authors.iter().max_by_key(|author| author.1).map_or("", |author| author.0);
            problems.push(format!(
                "{} of the {} KiB of {what} are used; {} takes {} KiB, most of it by {author}; \
                 remove, purge or drop it",
                used / 1024,
                limit / 1024,
                table.id(),
                table.bytes() / 1024
            ));
        };
        let largest = state.tables().max_by_key(|table| table.bytes());
        largest.inspect(|table| warn(state.bytes(), state.limits.bytes, "the state limit", table));
        for table in state.tables() {
            state
                .policy
                .quota(table.id())
                .inspect(|quota| warn(table.bytes(), *quota, "a quota", table));
        }
    }

    pub(super) fn current_problems(&mut self, now: Instant) -> Vec<String> {
        self.node.protocol.check_on_peers(now);
        self.known_problems(now)
    }

    /// The same, without asking silent peers.
    pub fn known_problems(&mut self, now: Instant) -> Vec<String> {
        self.take_notices(now);
        let mut problems = self.problems.current(&|hook| self.machine.is_executable(hook), now);
        self.problems_of_peers(&mut problems);
        self.problems_of_room(&mut problems);
        problems.extend(self.twin());
        problems.append(&mut self.machine.complaints());
        let idle = self.machine.idle_plugins().into_iter();
        for path in idle.filter(|path| !self.problems.disabled.contains(path)).take(MAX_NAMED) {
            problems.push(format!(
                "{} is not executable, and never runs; use 'chmod +x', or start its name with a dot",
                path.display()
            ));
        }
        let (limits, wanted) = (self.node.state.limits, self.config.options.limits);
        if limits != wanted && self.is_short() {
            problems.push(format!(
                "the memory that this process may use allows only {} KiB of option max_state_kib; \
                 remove entries, or give it more",
                limits.bytes / 1024
            ));
        }
        if !self.serving {
            problems.push(
                "the daemon is not running; start it with '/etc/init.d/shared-state start'".into(),
            );
        }
        if self.awaits_reload {
            problems.push(
                "the options have changed; apply them with '/etc/init.d/shared-state reload'"
                    .into(),
            );
        }
        let credentials = &self.config.options.credentials;
        if credentials.iter().skip(1).any(Option::is_some) {
            problems.push("a second key is accepted; remove option accept_key once every node has the new key".into());
        }
        if credentials.iter().skip(1).any(Option::is_none) {
            problems.push("peers without the key are accepted; remove option accept_keyless once every node has it".into());
        }
        if self.node.store.flash_free().is_some_and(|free| free < RESERVE) {
            problems
                .push("the flash is nearly full, so peers' entries stay in RAM; free some".into());
        }
        let folder = self.root.join(paths::PERSISTENT);
        for name in self
            .node
            .store
            .fs
            .list(&folder)
            .unwrap_or_default()
            .iter()
            .filter(|n| n.contains(".damaged-") && !n.ends_with(".tmp"))
        {
            let path = folder.join(name);
            problems.push(format!(
                "{} was set aside; delete it once you have looked at it",
                path.display()
            ));
        }
        problems
    }

    pub(super) fn flash_used(&self) -> u64 {
        self.node.state.tables().map(|table| self.node.store.flash_bytes(table.id())).sum()
    }

    fn status_json(&mut self, problems: &[String], now: Instant) -> String {
        let (in_step, near) = self.agreement();
        let free = self.node.store.flash_free().unwrap_or(0);
        let mut counters = Object::default();
        self.counters().iter().for_each(|(name, count)| _ = counters.raw(name, count));
        let mut status = Object::default();
        status
            .text("hostname", &self.node.state.hostname)
            .text("version", env!("CARGO_PKG_VERSION"))
            .raw("daemon", &self.serving)
            .raw("keyed", &self.config.options.credentials[0].is_some())
            .raw("in_step", &(self.serving && near > 0 && in_step == near && !self.is_short()))
            .raw("peers", &near)
            .raw("peers_in_step", &in_step)
            .raw("ram_bytes", &self.node.state.bytes())
            .raw("ram_limit", &self.node.state.limits.bytes)
            .raw("flash_bytes", &self.flash_used())
            .raw("flash_free", &free)
            .raw("types", &self.types(now).json())
            .raw("counters", &counters.end())
            .raw("problems", &json::strings(problems));
        if OPERATOR {
            status.raw("conflicts", &self.conflicts(None, None).rows.len());
        }
        status.end()
    }

    pub(super) fn status(&mut self, as_json: bool, now: Instant) -> Response {
        let problems = self.current_problems(now);
        let text = if as_json {
            self.status_json(&problems, now)
        } else {
            let agreement = match self.agreement() {
                _ if !self.serving => "not running".into(),
                _ if self.is_short() => "OUT OF STEP: it has no room for all entries".into(),
                (_, 0) => "no native peers".into(),
                (in_step, near) => {
                    let mut text = format!("in step with {in_step} of {near} peers");
                    let mut joint = "; OUT OF STEP with";
                    for peer in
                        self.node.protocol.peers().iter().filter(|p| p.near && !is_in_step(p))
                    {
                        text += &format!("{joint} {}", OneLine(&peer.label()));
                        joint = ",";
                    }
                    text
                }
            };
            let key = if self.config.options.credentials[0].is_some() { "set" } else { "none" };
            let mut text = format!(
                "Node   {}, {agreement}\nKey    {key}\nRAM    {} of {} KiB\nFlash  {} KiB used, {} KiB free\n\n{}",
                OneLine(&self.node.state.hostname),
                self.node.state.bytes().div_ceil(1024),
                self.node.state.limits.bytes / 1024,
                self.flash_used().div_ceil(1024),
                self.node.store.flash_free().unwrap_or(0) / 1024,
                self.types(now).plain("No types yet."),
            );
            if let count @ 1.. = self.conflicts(None, None).rows.len() {
                text += &format!("\nConflicts: {count}; 'shared-state conflicts' lists them");
            }
            problems.iter().for_each(|problem| text += &format!("\nProblem: {}", OneLine(problem)));
            text
        };
        let mut response = Response::from(Ok(text));
        if !problems.is_empty() {
            response.status = Status::Failed(Error::new(exit::FAILURE, ""));
        }
        response
    }

    pub(super) fn counters(&self) -> [(&'static str, u64); 8] {
        let counters = self.node.protocol.counters;
        [
            ("beacons_sent", counters.beacons),
            ("sessions", counters.sessions),
            ("failed_sessions", counters.failed_sessions),
            ("received_bytes", counters.bytes_received),
            ("sent_bytes", counters.bytes_sent),
            ("entries_taken", counters.taken),
            ("entries_rejected", counters.rejected),
            ("entries_refused", self.node.state.trust.verifier.refusals),
        ]
    }

    /// Everything that a maintainer needs to replay this node, without its keys.
    pub(super) fn report(&mut self, now: Instant) -> String {
        let problems = self.current_problems(now);
        let mut file = Object::with_capacity(self.node.state.bytes() + 64 * 1024);
        file.text("format", "shared-state-report")
            .raw("version", &1)
            .raw("status", &self.status_json(&problems, now))
            .text("config", &self.config.without_keys())
            .raw("peers", &self.peers(now).json());
        for (kind, shape) in [(Kind::Multiwriter, Shape::Lua), (Kind::Expiring, Shape::Dump)] {
            file.open(kind.as_str());
            for table in self.node.state.tables().filter(|t| t.id().kind() == kind) {
                shape.append(file.member(table.id().name()), Some(table), now.millis());
            }
            file.close();
        }
        file.end()
    }
}
