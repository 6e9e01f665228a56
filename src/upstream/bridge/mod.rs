//! When to call which upstream peer, and what to make of its answer. There is no I/O here: what is
//! to be done comes out as [`Event`]s.

mod cpp;
mod lua;

use std::net::SocketAddr;

pub use lua::Post;

use super::neighbours::{Neighbours, Protocol};
use super::schedule::{GATHERING, Schedule};
use super::{MergeReport, url};
use crate::config::registry::Registration;
use crate::config::{Access, Options, registry};
use crate::control::Dialect;
use crate::engine::{Instant, Machine};
use crate::error::{Error, Result, exit};
use crate::notice::Notice;
use crate::state::{Cause, Change, Kind, State, TypeId};
use crate::time::{Duration, earliest};

/// One exchange of one type, begun by this node.
pub struct Call {
    /// The engine's name for it, if a command waits for it. Otherwise it is an offer.
    pub ticket: Option<u64>,
    pub id: TypeId,
    pub protocol: Protocol,
    /// Unknown for a URL with a host name.
    pub address: Option<SocketAddr>,
    /// Of a Lua peer, in place of the one that follows from its address.
    pub url: Option<String>,
}

/// What the bridge needs done.
pub enum Event {
    Dial(u64, SocketAddr),
    /// With the time by which the connection has to have moved on.
    Send(u64, Vec<u8>, Instant),
    Close(u64),
    Post(Post),
    /// The call with this ticket is over.
    Finished(u64, Option<Error>),
    /// A neighbour has called in the C++ protocol, with so many bytes each way. It is for
    /// [`Bridge::called_by`].
    Caller(SocketAddr, (u64, u64)),
    /// What became of a peer's entries.
    Merged(TypeId, String, MergeReport),
    Notice(Notice),
}

/// The node, as far as the bridge is concerned with it.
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
    /// The protocols in which a type is offered unasked.
    fn protocols(&self, id: &TypeId) -> impl Iterator<Item = Protocol> + use<> {
        let cpp = registry::find(self.registrations, id).map(|_| Protocol::Cpp);
        cpp.into_iter().chain(is_for_lua(self.machine, id).then_some(Protocol::Lua))
    }

    /// The URL under which the config lists the Lua peer at an address.
    fn candidate(&self, address: SocketAddr) -> Option<&String> {
        let host = |base: &String| url::host_on(self.machine, base, 0).map(|host| host.ip());
        self.options.candidates.iter().find(|base| host(base) == Ok(address.ip()))
    }

    /// The neighbours that a `sync` tries when it names no peer, beside the config's candidates.
    pub fn neighbours_to_sync(&mut self, protocol: Protocol) -> Vec<SocketAddr> {
        let mut hosts = self.neighbours.ready(protocol, self.now);
        hosts.retain(|host| protocol == Protocol::Cpp || self.candidate(*host).is_none());
        hosts
    }

    fn makes_offers(&self) -> bool {
        self.serving && !self.neighbours.hosts.is_empty()
    }

    fn learn(&mut self, address: SocketAddr, protocol: Protocol, error: Option<&Error>) {
        let news = self.neighbours.learn(address.ip(), protocol, error, self.now);
        if let Some(line) = news.filter(|_| self.serving) {
            self.events.push(Event::Notice(Notice::Event(line)));
        }
    }

    fn finish(&mut self, call: &Call, error: Option<Error>) {
        if let Some(address) = call.address {
            if call.ticket.is_none() {
                // What a peer turned down once, it would turn down again.
                let undelivered =
                    |error: &&Error| [exit::REFUSED, exit::TIMED_OUT].contains(&error.code);
                let again = error.as_ref().filter(undelivered).map(|_| &call.id);
                self.neighbours.finished(address.ip(), call.protocol, again);
            }
            self.learn(address, call.protocol, error.as_ref());
        }
        self.events.extend(call.ticket.map(|ticket| Event::Finished(ticket, error)));
    }
}

/// Whether Lua peers are offered a type unasked.
pub fn is_for_lua(machine: &dyn Machine, id: &TypeId) -> bool {
    id.kind() == Kind::Multiwriter || machine.lua_uses(id.name())
}

/// The protocol that upstream's command of a dialect speaks.
pub fn protocol_of(dialect: Dialect) -> Protocol {
    if dialect == Dialect::Async { Protocol::Cpp } else { Protocol::Lua }
}

/// The protocol to try on a named address, where the native one has failed with `error`.
pub fn fallback(dialect: Dialect, error: &Error) -> Option<Protocol> {
    // A C++ server hangs up on another version. A host that is silent has had its deadline.
    match (error.code, dialect) {
        (exit::PROTOCOL, Dialect::Async) => Some(Protocol::Cpp),
        (exit::PROTOCOL | exit::REFUSED, Dialect::Lua | Dialect::Multiwriter) => {
            Some(Protocol::Lua)
        }
        _ => None,
    }
}

/// The exchanges with upstream peers that are planned or under way.
#[derive(Default)]
pub struct Bridge {
    schedule: Schedule,
    cpp: cpp::Connections,
    lua: lua::Posts,
}

impl Bridge {
    pub fn call(&mut self, mut call: Call, local: &mut Local<'_>) {
        match (call.protocol, call.url.take(), call.address) {
            (Protocol::Lua, Some(url), _) => self.lua.start(call, url, local),
            (Protocol::Lua, None, Some(address)) => {
                let url = match local.candidate(address) {
                    Some(base) => url::below(base, &call.id),
                    None => url::of_neighbour(local.machine, &address, &call.id),
                };
                self.lua.start(call, url, local);
            }
            (Protocol::Cpp, _, Some(address)) => self.cpp.start(call, address, local),
            (.., None) => local.finish(&call, Some(Error::input("it has no address"))),
        }
    }

    /// Takes on a connection whose first bytes are the C++ program's.
    pub fn accept(&mut self, id: u64, peer: SocketAddr, local: &mut Local<'_>) {
        match local.options.upstream {
            Access::Off => local.events.push(Event::Close(id)),
            _ => self.cpp.accept(id, peer, local.now),
        }
    }

    pub fn received(&mut self, id: u64, bytes: &[u8], local: &mut Local<'_>) {
        self.cpp.received(id, bytes, local);
    }

    /// Without an error, the other end closed it.
    pub fn closed(&mut self, id: u64, error: Option<Error>, local: &mut Local<'_>) {
        self.cpp.closed(id, error, local);
    }

    /// The bytes held of a connection's unfinished frame.
    pub fn buffered(&self, id: u64) -> usize {
        self.cpp.buffered(id)
    }

    /// Takes the answer to an [`Event::Post`].
    pub fn answered(&mut self, number: u64, answer: Result<Vec<u8>>, local: &mut Local<'_>) {
        self.lua.answered(number, answer, local);
    }

    /// A neighbour that calls in the C++ protocol runs that program, whatever it ran before.
    /// `is_upstream` is false for a host that is no neighbour, or has only just been heard as native: it
    /// calls so until it hears this node's first beacon.
    pub fn called_by(
        &mut self,
        mut peer: SocketAddr,
        bytes: (u64, u64),
        is_upstream: bool,
        local: &mut Local<'_>,
    ) {
        if is_upstream {
            peer.set_port(local.options.port);
            self.found(peer, local);
        }
        local.learn(peer, Protocol::Cpp, None);
        local.neighbours.count(peer.ip(), Protocol::Cpp, bytes);
    }

    /// Notes a host that is not native. A new one is offered everything.
    pub fn found(&mut self, address: SocketAddr, local: &mut Local<'_>) {
        if !local.neighbours.sight(address, local.now) || !local.serving {
            return;
        }
        let held = local.state.tables().map(|table| table.id());
        for id in held.chain(local.registrations.iter().map(|known| &known.id)) {
            for protocol in local.protocols(id) {
                local.neighbours.offer(protocol, id, Some(address.ip()));
            }
        }
        self.plan_regular_offers(local);
    }

    pub fn changed(&mut self, changes: &[Change], local: &Local<'_>) {
        // Peers let their own copies expire.
        let news = |run: &&[Change]| run.iter().any(|change| change.cause != Cause::Expiry);
        for run in
            changes.chunk_by(|a, b| a.id == b.id).filter(|_| local.makes_offers()).filter(news)
        {
            for protocol in local.protocols(&run[0].id) {
                self.schedule.plan_spaced(protocol, &run[0].id, local.now + GATHERING);
            }
        }
    }

    pub fn plan_regular_offers(&mut self, local: &Local<'_>) {
        for known in local.registrations.iter().filter(|_| local.makes_offers()) {
            let at = local.now + Duration::from_secs(known.interval);
            self.schedule.plan(Protocol::Cpp, &known.id, at);
        }
    }

    /// Makes the offers that are due or, if the node is `stopping`, drops them.
    pub fn advance(&mut self, stopping: bool, local: &mut Local<'_>) {
        let due = self.schedule.due(local.now);
        due.iter().for_each(|(protocol, id)| local.neighbours.offer(*protocol, id, None));
        if !due.is_empty() {
            self.plan_regular_offers(local);
        }
        for protocol in Protocol::ALL {
            while let Some((address, id)) = local.neighbours.take_due(protocol, local.now) {
                if stopping || local.options.upstream == Access::Off {
                    local.neighbours.finished(address.ip(), protocol, None);
                    continue;
                }
                let address = Some(address);
                self.call(Call { ticket: None, id, protocol, address, url: None }, local);
            }
        }
    }

    /// When [`Bridge::advance`] next has work.
    pub fn next_deadline(&self, neighbours: &Neighbours) -> Option<Instant> {
        earliest(self.schedule.next_deadline(), neighbours.next_deadline())
    }
}
