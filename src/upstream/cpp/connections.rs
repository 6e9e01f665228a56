//! Connections in the C++ program's protocol, dialled and accepted.
//!
//! As a client, this node first sends an empty state, to learn the peer's. A second connection then
//! brings what the peer lacks. A blind push could take the peer's state past 1 MiB, where it stops
//! syncing.

use std::net::SocketAddr;

use super::state;
use super::state::{Inventory, Offer, Terms};
use super::wire::{Exchange, Step};
use crate::config::{Access, registry};
use crate::entry::TypeId;
use crate::error::{Error, Result};
use crate::notice::Notice;
use crate::sync::TIMEOUT;
use crate::time::{Duration, Instant};
use crate::upstream::exchange::{Call, Event, Local};
use crate::upstream::neighbours::Program;
use crate::upstream::turned_off;

/// The longest that a connection may take, however it is kept busy.
const LIFETIME: Duration = Duration::from_mins(2);
/// The bytes that add a millisecond to the timeout, which allows for a slow link.
const BYTES_PER_MILLI: usize = 10;
/// Dialled connections get their IDs from here on, far from the engine's own IDs.
const FIRST_ID: u64 = 1 << 62;

/// What a connection is for.
enum Role {
    Server,
    /// The first connection of a call, which finds out what the peer holds.
    Asks(Call, Inventory),
    /// The second connection, which pushes what the peer lacked on the first.
    Pushes(Call, Inventory),
}

struct Connection {
    id: u64,
    peer: SocketAddr,
    role: Role,
    exchange: Exchange,
    opened: Instant,
    /// Bytes received and sent.
    bytes: (u64, u64),
}

#[derive(Default)]
pub struct Connections {
    open: Vec<Connection>,
    dialled: u64,
}

impl Connections {
    pub fn start(&mut self, call: Call, peer: SocketAddr, local: &mut Local<'_>) {
        self.dial(Role::Asks(call, Inventory::default()), peer, local);
    }

    fn dial(&mut self, role: Role, peer: SocketAddr, local: &mut Local<'_>) {
        self.dialled += 1;
        let id = FIRST_ID + self.dialled;
        local.events.push(Event::Dial(id, peer));
        self.add(id, peer, role, local.now);
        self.received(id, &[], local);
    }

    pub fn accept(&mut self, id: u64, peer: SocketAddr, now: Instant) {
        self.add(id, peer, Role::Server, now);
    }

    fn add(&mut self, id: u64, peer: SocketAddr, role: Role, opened: Instant) {
        let exchange = Exchange::new(!matches!(role, Role::Server));
        self.open.push(Connection { id, peer, role, exchange, opened, bytes: (0, 0) });
    }

    fn position(&self, id: u64) -> Option<usize> {
        self.open.iter().position(|connection| connection.id == id)
    }

    pub fn buffered(&self, id: u64) -> usize {
        self.position(id).map_or(0, |index| self.open[index].exchange.buffered())
    }

    pub fn received(&mut self, id: u64, bytes: &[u8], local: &mut Local<'_>) {
        let Some(index) = self.position(id) else { return };
        let connection = &mut self.open[index];
        connection.exchange.push(bytes);
        let over = if local.access() == Access::Off {
            Err(turned_off())
        } else {
            connection.advance(local)
        };
        let output = std::mem::take(&mut connection.exchange.output);
        connection.bytes.0 += bytes.len() as u64;
        connection.bytes.1 += output.len() as u64;
        let transfer = Duration::from_millis((output.len() / BYTES_PER_MILLI) as i64);
        let deadline = (local.now + TIMEOUT + transfer).min(connection.opened + LIFETIME);
        local.events.push(Event::Send(id, output, deadline));
        if over == Ok(false) {
            return;
        }
        let Connection { peer, role, bytes, .. } = self.open.remove(index);
        local.events.push(Event::Close(id));
        match (role, over.err()) {
            (Role::Server, None) => return local.events.push(Event::Caller(peer, bytes)),
            (Role::Server, Some(_)) => {}
            (Role::Asks(call, held), None)
                if offer(&call.id, &held, true, peer, local).entries > 0 =>
            {
                self.dial(Role::Pushes(call, held), peer, local);
            }
            (Role::Asks(call, _) | Role::Pushes(call, _), error) => local.finish(&call, error),
        }
        local.neighbours.count(peer.ip(), Program::Cpp, bytes);
    }

    pub fn closed(&mut self, id: u64, error: Option<Error>, local: &mut Local<'_>) {
        let Some(index) = self.position(id) else { return };
        let Connection { role, exchange, .. } = self.open.remove(index);
        if let Role::Asks(call, _) | Role::Pushes(call, _) = role {
            local.finish(&call, Some(error.unwrap_or_else(|| exchange.hung_up())));
        }
    }
}

impl Connection {
    /// Returns whether the exchange is complete.
    fn advance(&mut self, local: &mut Local<'_>) -> Result<bool> {
        let Self { exchange, role, peer, .. } = self;
        let is_answer = matches!(role, Role::Pushes(..));
        loop {
            match (exchange.step()?, &mut *role) {
                (Step::Wait, _) | (Step::Speak, Role::Server) => return Ok(false),
                (Step::Done, _) => return Ok(true),
                (Step::Speak, Role::Asks(call, _)) => exchange.send(&call.id, state::NOTHING),
                (Step::Speak, Role::Pushes(call, held)) => {
                    exchange.send(&call.id, &offer(&call.id, held, true, *peer, local).payload);
                }
                (Step::Heard(id, payload), Role::Server) => {
                    let held = take(&id, payload, *peer, is_answer, local);
                    exchange.send(&id, &offer(&id, &held, false, *peer, local).payload);
                }
                (Step::Heard(id, payload), Role::Asks(call, held) | Role::Pushes(call, held)) => {
                    if id != call.id {
                        return Err(Error::protocol("it answered for another type"));
                    }
                    *held = take(&id, payload, *peer, is_answer, local);
                    if !held.is_readable() {
                        return Err(Error::protocol("its answer is not a state"));
                    }
                }
            }
        }
    }
}

fn take(
    id: &TypeId,
    payload: Vec<u8>,
    peer: SocketAddr,
    is_answer: bool,
    local: &mut Local<'_>,
) -> Inventory {
    let lifetime = registry::default_ttl(local.registrations, id);
    let terms = Terms { write: local.access() == Access::Write, lifetime, is_answer };
    let (held, report) = state::take(local.state, id, &payload, terms, peer.ip(), local.now);
    local.events.push(Event::Merged(id.clone(), peer.ip().to_string(), report));
    held
}

fn offer(
    id: &TypeId,
    held: &Inventory,
    only_news: bool,
    peer: SocketAddr,
    local: &mut Local<'_>,
) -> Offer {
    let offer = state::offer(local.state, id, held, only_news, local.now);
    if offer.withheld > 0 {
        let (name, withheld, ip) = (id.name(), offer.withheld, peer.ip());
        let text = format!(
            "{withheld} entries of {name} do not fit the 1 MiB of the C++ peer at {ip}; \
             upgrade that node"
        );
        let topic = format!("withheld {name}");
        local.events.push(Event::Notice(Notice::Incident { topic, text }));
    }
    offer
}
