//! How modelled upstream nodes exchange their states. The C++ program speaks to a native node over
//! simulated TCP. Lua's HTTP takes only the link's delay, and between two models nothing takes time.

use std::collections::BTreeSet;
use std::net::IpAddr;

use rand::RngExt;
use shared_state::internals::codec::address;
use shared_state::internals::control::{Chore, Command, Request};
use shared_state::internals::engine::Finished;
use shared_state::internals::error::{Error, exit};
use shared_state::internals::sync::SEGMENT;
use shared_state::internals::upstream::cpp::wire::{Exchange, Step};
use shared_state::internals::upstream::exchange::Post;

use super::commands::target;
use super::machine::Simulated;
use super::network::{Segment, Socket};
use super::router::{type_id, type_of};
use super::{Event, Sim, network};
use crate::data::{BLEACH_SECONDS, CPP_ROUND, LUA_ROUND, Millis, Picture, Type};
use crate::scenario::Program;

/// How long a request to a Lua node is waited for.
const HTTP_TIMEOUT: Millis = 10_000;

/// A C++ model's end of a connection, and the type that it has called about.
pub struct End(Exchange, Option<Type>);

fn timed_out() -> Error {
    Error::new(exit::TIMED_OUT, "it did not answer in time")
}

/// An event as a daemon finds it when it thaws: its thread has given up on a Lua peer.
pub(super) fn after_freeze(mut event: Event) -> Event {
    if let Event::Finished(_, _, finished) = &mut event
        && let Finished::Post(_, answer) = &mut **finished
    {
        *answer = Err(timed_out());
    }
    event
}

impl Sim {
    pub(super) fn start_model(&mut self, node: usize) {
        let router = &mut self.routers[node];
        let (run, age) = (router.run, self.random.random_range(0..BLEACH_SECONDS * LUA_ROUND));
        router.model.iter_mut().for_each(|model| model.age = age);
        let first = self.now + self.random.random_range(1..=1000);
        self.schedule(first, Event::Tick(node, run));
    }

    /// The nodes that one can exchange packets with, each with the link.
    pub(super) fn neighbours(&self, node: usize) -> Vec<(usize, usize)> {
        let ends = |link: &usize| {
            self.links[*link].nodes.iter().map({
                let link = *link;
                move |other| (link, *other)
            })
        };
        let hears = |(link, other): &(usize, usize)| {
            *other != node
                && self.passable(*link, node, *other)
                && self.passable(*link, *other, node)
        };
        self.ports[node].iter().flat_map(ends).filter(hears).collect()
    }

    /// One second of an upstream node.
    pub(super) fn tick(&mut self, node: usize) {
        self.schedule(self.now + 1000, Event::Tick(node, self.routers[node].run));
        let Some(model) = &mut self.routers[node].model else { return };
        model.age += 1;
        let is_lua = model.program == Program::Lua;
        if (!is_lua || model.age.is_multiple_of(BLEACH_SECONDS)) && model.bleach() {
            self.changed.insert(node);
        }
        if model.age % if is_lua { LUA_ROUND } else { CPP_ROUND } == 7 {
            for (link, other) in self.neighbours(node) {
                for of in self.types_between(node, other) {
                    self.exchange(node, other, link, &of);
                }
                self.changed.extend([node, other]);
            }
        }
    }

    /// The types that an upstream node and its neighbour hold, of those that both programs can.
    fn types_between(&self, node: usize, other: usize) -> BTreeSet<Type> {
        let Some(own) = &self.routers[node].model else { return BTreeSet::new() };
        let mut types: BTreeSet<Type> = own.types.keys().cloned().collect();
        match (&self.routers[other].model, self.state(other)) {
            (Some(model), _) if model.program == own.program => {
                types.extend(model.types.keys().cloned())
            }
            (_, Some(state)) => {
                types.extend(state.tables.visible().map(|table| type_of(table.id())))
            }
            _ => types.clear(),
        }
        types.retain(|of| own.program.holds(of));
        types
    }

    fn exchange(&mut self, client: usize, server: usize, link: usize, of: &Type) {
        let Some(model) = &self.routers[client].model else { return };
        let (program, request) = (model.program, model.offer(of));
        let answer = match &mut self.routers[server].model {
            Some(other) => {
                other.merge(of, &request);
                other.offer(of)
            }
            None if program == Program::Cpp => return self.dial(client, server, link, of),
            None => {
                match self.call_cgi(server, network::address(client, link).ip(), of, &request) {
                    Some(answer) => answer,
                    None => return,
                }
            }
        };
        if let Some(model) = &mut self.routers[client].model {
            model.merge(of, &answer);
        }
        self.glimpse(server, of);
        self.glimpse(client, of);
        self.links[link].bytes += (request.len() + answer.len()) as u64;
    }

    /// Records what a model has just merged, since its next neighbour may replace that within the same moment.
    fn glimpse(&mut self, node: usize, of: &Type) {
        if let Some(model) =
            self.routers[node].model.as_ref().filter(|_| self.watched && !of.expiring)
        {
            let picture = Picture { shown: model.view(of), ..Picture::default() };
            self.glimpses.push((node, of.clone(), picture, self.now));
        }
    }

    /// What a native node answers to a Lua node's state.
    fn call_cgi(&mut self, node: usize, from: IpAddr, of: &Type, state: &str) -> Option<String> {
        self.routers[node].daemon.as_ref().filter(|daemon| daemon.frozen.is_none())?;
        let reqsync = Chore::Reqsync { of: target(of).ok()?, from: Some(from.to_string()) };
        let id =
            self.ask(node, Request { command: Command::Chore(reqsync), input: state.into() })?;
        String::from_utf8(self.replies.remove(&(node, id))?.into_result().ok()?).ok()
    }

    /// Carries out a native node's request to a Lua node, and returns how long it takes.
    pub(super) fn post(&mut self, node: usize, post: Post) -> (Millis, Finished) {
        let failed = |takes, error| (takes, Finished::Post(post.number, Err(error)));
        let parts: Vec<&str> = post.url.split('/').collect();
        let ["http:", "", host, "cgi-bin", program, name] = parts[..] else {
            return failed(0, network::refusal());
        };
        let host = address::parse(&Simulated(self.routers[node].board.clone()), host, 80);
        let Some((other, link)) = host.ok().and_then(network::locate) else {
            return failed(0, network::refusal());
        };
        if !self.neighbours(node).contains(&(link, other)) {
            return failed(HTTP_TIMEOUT, timed_out());
        }
        let takes = 2 + 4 * Millis::from(self.links[link].ends[&node].conditions.delay_ms);
        let model = self.routers[other].model.as_mut();
        let Some(model) = model.filter(|model| model.program == Program::Lua) else {
            return failed(takes, network::refusal());
        };
        let of = Type { expiring: program == "shared-state", name: name.into() };
        model.merge(&of, &String::from_utf8_lossy(&post.body));
        let answer = model.offer(&of);
        self.changed.insert(other);
        self.glimpse(other, &of);
        self.links[link].bytes += (post.body.len() + answer.len()) as u64;
        (takes, Finished::Post(post.number, Ok(answer.into_bytes())))
    }

    fn dial(&mut self, client: usize, server: usize, link: usize, of: &Type) {
        if let Some(socket) = self.connect(client, None, network::address(server, link), SEGMENT) {
            self.exchanges.insert(socket, End(Exchange::new(true), Some(of.clone())));
            self.deliver_to_model(client, socket, Segment::Data(Vec::new()));
        }
    }

    pub(super) fn deliver_to_model(&mut self, node: usize, socket: Socket, segment: Segment) {
        let end = self.exchanges.remove(&socket);
        let (End(mut exchange, called), bytes) = match (segment, end) {
            (Segment::Syn, _) => (End(Exchange::new(false), None), Vec::new()),
            (Segment::Data(bytes), Some(end)) => (end, bytes),
            _ => return self.send(socket, Segment::Fin),
        };
        let Some(model) = &mut self.routers[node].model else { return };
        exchange.push(&bytes);
        let over = loop {
            match (exchange.step(), &called) {
                (Ok(Step::Wait), _) => break false,
                (Ok(Step::Speak), Some(of)) => {
                    type_id(of).iter().for_each(|id| exchange.send(id, &model.offer(of)));
                }
                (Ok(Step::Heard(id, state)), _) => {
                    model.merge(&type_of(&id), &String::from_utf8_lossy(&state));
                    self.changed.insert(node);
                    if called.is_none() {
                        exchange.send(&id, &model.offer(&type_of(&id)));
                    }
                }
                _ => break true,
            }
        };
        self.send(socket, Segment::Data(std::mem::take(&mut exchange.output)));
        match over {
            true => self.send(socket, Segment::Fin),
            false => drop(self.exchanges.insert(socket, End(exchange, called))),
        }
    }
}
