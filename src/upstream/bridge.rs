//! When to call which upstream peer, and what to make of its answer. There is no I/O here: what is
//! to be done comes out as [`Event`]s.

use std::net::SocketAddr;

use super::cpp::connections::Connections;
use super::exchange::{Call, Event, Local};
use super::lua::posts::Posts;
use super::lua::url;
use super::neighbours::{Neighbours, Program};
use super::schedule::{GATHERING, Schedule};
use crate::config::Access;
use crate::entry::Cause;
use crate::error::{Error, Result};
use crate::state::Change;
use crate::time::{Duration, Instant, earliest};

/// The exchanges with upstream peers that are planned or under way.
#[derive(Default)]
pub struct Bridge {
    schedule: Schedule,
    cpp: Connections,
    lua: Posts,
}

impl Bridge {
    pub fn call(&mut self, mut call: Call, local: &mut Local<'_>) {
        match (call.program, call.url.take(), call.address) {
            (Program::Lua, Some(url), _) => self.lua.start(call, url, local),
            (Program::Lua, None, Some(address)) => {
                let url = match local.candidate(address) {
                    Some(base) => url::below(base, &call.id),
                    None => url::of_neighbour(local.machine, &address, &call.id),
                };
                self.lua.start(call, url, local);
            }
            (Program::Cpp, _, Some(address)) => self.cpp.start(call, address, local),
            (.., None) => local.finish(&call, Some(Error::input("it has no address"))),
        }
    }

    /// Takes on a connection whose first bytes are the C++ program's.
    pub fn accept(&mut self, id: u64, peer: SocketAddr, local: &mut Local<'_>) {
        match local.access() {
            Access::Off => local.events.push(Event::Close(id)),
            _ => self.cpp.accept(id, peer, local.now),
        }
    }

    pub fn received(&mut self, id: u64, bytes: &[u8], local: &mut Local<'_>) {
        self.cpp.received(id, bytes, local);
    }

    /// Notes that a connection is gone. Without an error, the other end closed it.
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

    /// Notes that a host has called in the C++ protocol. Such a neighbour runs that program, whatever it
    /// ran before. `is_upstream` is false for a host that is no neighbour, or that was just heard as
    /// native: a native node also calls in that protocol until it hears this node's first beacon.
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
        local.learn(peer, Program::Cpp, None);
        local.neighbours.count(peer.ip(), Program::Cpp, bytes);
    }

    /// Notes a host that is not native. A new one is offered everything.
    pub fn found(&mut self, address: SocketAddr, local: &mut Local<'_>) {
        if !local.neighbours.sight(address, local.now) || !local.serving {
            return;
        }
        let held = local.state.tables.visible().map(|table| table.id());
        for id in held.chain(local.registrations.iter().map(|known| &known.id)) {
            for program in local.programs(id) {
                local.neighbours.offer(program, id, Some(address.ip()));
            }
        }
        self.plan_regular_offers(local);
    }

    pub fn changed(&mut self, changes: &[Change], local: &Local<'_>) {
        // An expiry is not worth an offer, since peers let their own copies expire.
        let news = |run: &&[Change]| run.iter().any(|change| change.cause != Cause::Expiry);
        for run in
            changes.chunk_by(|a, b| a.id == b.id).filter(|_| local.makes_offers()).filter(news)
        {
            for program in local.programs(&run[0].id) {
                self.schedule.plan_spaced(program, &run[0].id, local.now + GATHERING);
            }
        }
    }

    pub fn plan_regular_offers(&mut self, local: &Local<'_>) {
        for known in local.registrations.iter().filter(|_| local.makes_offers()) {
            let at = local.now + Duration::from_secs(known.interval);
            self.schedule.plan(Program::Cpp, &known.id, at);
        }
    }

    /// Makes the offers that are due or, if the node is `stopping`, drops them.
    pub fn advance(&mut self, stopping: bool, local: &mut Local<'_>) {
        let due = self.schedule.due(local.now);
        for (program, id) in due.iter() {
            local.neighbours.offer(*program, id, None);
        }
        if !due.is_empty() {
            self.plan_regular_offers(local);
        }
        for program in Program::ALL {
            while let Some((address, id)) = local.neighbours.take_due(program, local.now) {
                if stopping || local.access() == Access::Off {
                    local.neighbours.finished(address.ip(), program, None);
                    continue;
                }
                let address = Some(address);
                self.call(Call { ticket: None, id, program, address, url: None }, local);
            }
        }
    }

    /// When [`Bridge::advance`] next has work.
    pub fn next_deadline(&self, neighbours: &Neighbours) -> Option<Instant> {
        earliest(self.schedule.next_deadline(), neighbours.next_deadline())
    }
}
