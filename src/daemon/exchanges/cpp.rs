//! Connections in the C++ program's protocol, dialled and accepted.
//!
//! As a client, this node first sends nothing and only learns the peer's state. A second connection
//! then brings what the peer lacks. A blind push could take it past the size at which it stops.

use std::net::SocketAddr;

use crate::config::Access;
use crate::daemon::Daemon;
use crate::daemon::connection::{Connection, Role};
use crate::error::{Error, Result};
use crate::notice::Notice;
use crate::state::{Millis, TypeId};
use crate::sync::{PATIENCE, scope};
use crate::upstream::LUA_LIFETIME;
use crate::upstream::cpp::{Exchange, Step};
use crate::upstream::cpp_state::{self, Inventory};
use crate::upstream::neighbours::Protocol;

/// The longest that a connection may take, however it is kept busy.
const LIFETIME: Millis = 120_000;

/// Why this node dialled.
pub struct Call {
    /// The attempt's.
    pub ticket: u64,
    id: TypeId,
    /// What the peer held when it last spoke.
    held: Inventory,
    /// Whether this is the second connection.
    pushes: bool,
}

impl Daemon<'_> {
    pub(super) fn start_cpp(&mut self, ticket: u64, id: &TypeId, address: SocketAddr) {
        self.begin(ticket, Protocol::Cpp);
        let call = Call { ticket, id: id.clone(), held: Inventory::default(), pushes: false };
        self.dial_cpp(call, address);
    }

    fn dial_cpp(&mut self, call: Call, address: SocketAddr) {
        match self.ports.connect(address, false) {
            Ok(socket) => {
                let id = self.service.node.engine.fresh_id();
                let role = Role::Cpp(Exchange::new(true), Some(call));
                self.connections.push(Connection::new(id, socket, role, Some(address), self.now));
                self.cpp_received(id, &[]);
            }
            Err(error) => self.finish(call.ticket, Some(Error::network(&error))),
        }
    }

    pub(in crate::daemon) fn serve_cpp(&mut self, id: u64, first: &[u8]) {
        let allowed = self.access() != Access::Off;
        match self.connection(id) {
            Some(connection) if allowed => connection.role = Role::Cpp(Exchange::new(false), None),
            _ => return self.end(id, None),
        }
        self.cpp_received(id, first);
    }

    pub(in crate::daemon) fn cpp_received(&mut self, id: u64, bytes: &[u8]) {
        let now = self.now;
        let Some(connection) = self.connection(id) else { return };
        let (Role::Cpp(mut exchange, mut call), Some(peer)) =
            (std::mem::replace(&mut connection.role, Role::Closing), connection.peer)
        else {
            return;
        };
        exchange.push(bytes);
        let over = self.advance_cpp(&mut exchange, call.as_mut(), peer);
        let Some(connection) = self.connection(id) else { return };
        // A millisecond for ten bytes allows for a slow link while the peer is silent.
        let patience = PATIENCE + exchange.output.len() as Millis / 10;
        connection.deadline = Some((now + patience).min(connection.opened + LIFETIME));
        connection.queue(std::mem::take(&mut exchange.output));
        let bytes = connection.bytes;
        match (over, call) {
            (Ok(false), call) => return connection.role = Role::Cpp(exchange, call),
            (Ok(true), Some(call)) => self.cpp_answered(call, peer),
            (Ok(true), None) => self.cpp_called(peer),
            (Err(error), Some(call)) => self.finish(call.ticket, Some(error)),
            (Err(_), None) => {}
        }
        self.service.neighbours.count(peer.ip(), Protocol::Cpp, bytes);
    }

    /// Returns whether the exchange is complete.
    fn advance_cpp(
        &mut self,
        exchange: &mut Exchange,
        mut call: Option<&mut Call>,
        peer: SocketAddr,
    ) -> Result<bool> {
        loop {
            match (exchange.step()?, call.as_deref_mut()) {
                (Step::Wait, _) | (Step::Speak, None) => return Ok(false),
                (Step::Done, _) => return Ok(true),
                (Step::Speak, Some(Call { id, held, pushes: true, .. })) => {
                    exchange.send(id, &self.cpp_offer(id, held, true, peer).payload);
                }
                (Step::Speak, Some(call)) => exchange.send(&call.id, cpp_state::NOTHING),
                (Step::Heard(id, _), Some(call)) if id != call.id => {
                    return Err(Error::protocol("it answered for another type"));
                }
                (Step::Heard(id, payload), Some(call)) => {
                    call.held = self.cpp_take(&id, payload, peer);
                    if !call.held.is_readable() {
                        return Err(Error::protocol("its answer is not a state"));
                    }
                }
                (Step::Heard(id, payload), None) => {
                    let held = self.cpp_take(&id, payload, peer);
                    exchange.send(&id, &self.cpp_offer(&id, &held, false, peer).payload);
                }
            }
        }
    }

    fn cpp_take(&mut self, id: &TypeId, payload: Vec<u8>, peer: SocketAddr) -> Inventory {
        let lifetime = self.service.lifetime(id).unwrap_or(LUA_LIFETIME);
        let terms = (self.access() == Access::Write, lifetime);
        let state = &mut self.service.node.state;
        let (held, tally) = cpp_state::take(state, id, &payload, terms, self.now);
        self.service.count(id, &peer.ip().to_string(), tally, self.now);
        held
    }

    fn cpp_offer(
        &mut self,
        id: &TypeId,
        held: &Inventory,
        only_news: bool,
        peer: SocketAddr,
    ) -> cpp_state::Offer {
        let offer = cpp_state::offer(&self.service.node.state, id, held, only_news, self.now);
        if offer.withheld > 0 {
            let (name, withheld, ip) = (id.name(), offer.withheld, peer.ip());
            let text = format!(
                "{withheld} entries of {name} do not fit the 1 MiB of the C++ peer at {ip}; \
                 upgrade that node"
            );
            let topic = format!("withheld {name}");
            self.service.notify(Notice::Incident { topic, text }, self.now);
        }
        offer
    }

    fn cpp_answered(&mut self, call: Call, peer: SocketAddr) {
        if !call.pushes && self.cpp_offer(&call.id, &call.held, true, peer).entries > 0 {
            self.dial_cpp(Call { pushes: true, ..call }, peer);
        } else {
            self.finish(call.ticket, None);
        }
    }

    /// A neighbour that calls in the C++ protocol runs that program, whatever it ran before. A
    /// native one does so only until it hears this node's first beacon.
    fn cpp_called(&mut self, mut peer: SocketAddr) {
        if scope(&peer) != 0 && !self.was_just_native(peer.ip()) {
            peer.set_port(self.service.config.options.port);
            self.forget_native(peer.ip());
            self.add_neighbour(peer);
        }
        self.judge(peer, Protocol::Cpp, None);
    }
}
