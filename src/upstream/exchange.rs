//! One exchange with an upstream peer, and what the code of both programs needs for one.

use std::net::{IpAddr, SocketAddr};

use super::entries::MergeReport;
use super::lua::url;
use super::neighbours::{Neighbours, Program};
use crate::config::registry::Registration;
use crate::config::{Access, Options, registry};
use crate::control::Dialect;
use crate::entry::{Kind, TypeId};
use crate::error::{Error, exit};
use crate::machine::Machine;
use crate::notice::Notice;
use crate::state::State;
use crate::time::Instant;

/// One exchange of one type, begun by this node.
pub struct Call {
    /// The engine's ID for the call, if a command waits for it. A call without one is an offer.
    pub ticket: Option<u64>,
    pub id: TypeId,
    pub program: Program,
    /// The peer's address. It is unknown for a URL with a host name.
    pub address: Option<SocketAddr>,
    /// A Lua peer's URL, to use instead of the one that follows from its address.
    pub url: Option<String>,
}

/// What the bridge needs done.
pub enum Event {
    Dial(u64, SocketAddr),
    /// Send bytes on a connection, which times out if it has made no progress by this deadline.
    Send(u64, Vec<u8>, Instant),
    Close(u64),
    Post(Post),
    /// The call with this ticket is over.
    Finished(u64, Option<Error>),
    /// A neighbour has called in the C++ protocol, with the bytes received and sent. The engine passes
    /// this on to [`Bridge::called_by`](super::bridge::Bridge::called_by).
    Caller(SocketAddr, (u64, u64)),
    /// What became of a peer's entries.
    Merged(TypeId, String, MergeReport),
    Notice(Notice),
}

/// The parts of the node that the bridge may use.
pub struct Local<'a> {
    pub state: &'a mut State,
    pub neighbours: &'a mut Neighbours,
    pub options: &'a Options,
    pub registrations: &'a [Registration],
    pub machine: &'a dyn Machine,
    /// Whether a daemon runs the node. A single command offers nothing, and keeps no log.
    pub serving: bool,
    pub events: &'a mut Vec<Event>,
    pub now: Instant,
}

impl Local<'_> {
    pub fn access(&self) -> Access {
        super::access(self.options, self.state)
    }

    /// The protocols in which a type is offered unasked.
    pub fn programs(&self, id: &TypeId) -> impl Iterator<Item = Program> + use<> {
        let cpp = registry::find(self.registrations, id).map(|_| Program::Cpp);
        cpp.into_iter().chain(is_for_lua(self.machine, id).then_some(Program::Lua))
    }

    /// The URL under which the config lists the Lua peer at an address.
    pub fn candidate(&self, address: SocketAddr) -> Option<&String> {
        let host = |base: &String| url::host_on(self.machine, base, 0).map(|host| host.ip());
        self.options.candidates.iter().find(|base| host(base) == Ok(address.ip()))
    }

    /// The neighbours that a `sync` tries when it names no peer, beside the config's candidates.
    pub fn neighbours_to_sync(&mut self, program: Program) -> Vec<SocketAddr> {
        let mut hosts = self.neighbours.ready(program, self.now);
        hosts.retain(|host| program == Program::Cpp || self.candidate(*host).is_none());
        hosts
    }

    pub fn makes_offers(&self) -> bool {
        self.serving && !self.neighbours.hosts.is_empty()
    }

    pub fn learn(&mut self, address: SocketAddr, program: Program, error: Option<&Error>) {
        let news = self.neighbours.learn(address.ip(), program, error, self.now);
        if let Some(line) = news.filter(|_| self.serving) {
            self.events.push(Event::Notice(Notice::Event(line)));
        }
    }

    pub fn finish(&mut self, call: &Call, error: Option<Error>) {
        if let Some(address) = call.address {
            if call.ticket.is_none() {
                // Retry only an offer that was not delivered. What a peer turned down, it would turn down
                // again.
                let undelivered =
                    |error: &&Error| [exit::REFUSED, exit::TIMED_OUT].contains(&error.code);
                let again = error.as_ref().filter(undelivered).map(|_| &call.id);
                self.neighbours.finished(address.ip(), call.program, again);
            }
            self.learn(address, call.program, error.as_ref());
        }
        self.events.extend(call.ticket.map(|ticket| Event::Finished(ticket, error)));
    }
}

/// Whether Lua peers are offered a type unasked.
fn is_for_lua(machine: &dyn Machine, id: &TypeId) -> bool {
    id.kind() == Kind::Multiwriter || machine.lua_uses(id.name())
}

/// The protocol that upstream's command of a dialect speaks.
pub fn program_of(dialect: Dialect) -> Program {
    if dialect == Dialect::Async { Program::Cpp } else { Program::Lua }
}

/// The protocol to try on a named address, where the native one has failed with `error`.
pub fn fallback(dialect: Dialect, error: &Error) -> Option<Program> {
    // A C++ server hangs up on another protocol version. A silent host has used up its time already.
    match (error.code, dialect) {
        (exit::PROTOCOL, Dialect::Async) => Some(Program::Cpp),
        (exit::PROTOCOL | exit::REFUSED, Dialect::Lua | Dialect::Multiwriter) => Some(Program::Lua),
        _ => None,
    }
}

/// A state to send to a Lua peer.
#[cfg_attr(not(feature = "upstream-peers"), allow(dead_code, reason = "only ureq sends it"))]
pub struct Post {
    /// Identifies the request when its answer comes back.
    pub number: u64,
    /// Where it goes.
    pub url: String,
    /// The peer, unless the URL has a host name.
    pub peer: Option<IpAddr>,
    /// The state.
    pub body: Vec<u8>,
    /// The most bytes of the answer.
    pub limit: usize,
}
