//! Exchanges with modelled upstream nodes. The shipped formats and merging run. Transports and
//! scheduling are the daemon's, so here each exchange is instant, and started by the upstream side.

use std::collections::BTreeSet;

use rand::RngExt;
use shared_state::config::Access;
use shared_state::state::Kind;
use shared_state::upstream::{cpp_state, lua};

use super::router::type_id;
use super::{Event, Sim};
use crate::data::{BLEACH_SECONDS, CPP_ROUND, Millis, Type};
use crate::scenario::Program;

/// Seconds between a Lua node's rounds of its neighbours, which a cron job starts.
const LUA_ROUND: u32 = 300;
/// How long an insert lives with the field's config.
const CPP_LIFETIME: Millis = 2_431_000;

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
                self.work(other);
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
            (_, Some(state)) => types.extend(state.tables().iter().map(|table| Type {
                expiring: table.id().kind() == Kind::Expiring,
                name: table.id().name().into(),
            })),
            _ => types.clear(),
        }
        types.retain(|of| own.program.holds(of));
        types
    }

    fn exchange(&mut self, client: usize, server: usize, link: usize, of: &Type) {
        let Ok([client, server]) = self.routers.get_disjoint_mut([client, server]) else { return };
        let (Some(model), Ok(id)) = (&mut client.model, type_id(of)) else { return };
        let (request, now) = (model.offer(of), server.clock.read(self.now));
        let access = server.config.options.upstream;
        let answer = match (&mut server.model, &mut server.node) {
            (Some(other), _) => {
                other.merge(of, &request);
                other.offer(of)
            }
            (_, Some(node)) if access != Access::Off => {
                let (state, writes) = (&mut node.state, access == Access::Write);
                state.expire(now);
                if model.program == Program::Cpp {
                    let terms = (writes, CPP_LIFETIME);
                    let (theirs, _) = cpp_state::take(state, &id, request.as_bytes(), terms, now);
                    cpp_state::offer(state, &id, &theirs, false, now).payload
                } else {
                    let merged = writes.then(|| lua::merge(state, &id, request.as_bytes(), now));
                    let stale = merged.and_then(Result::ok).unwrap_or_default().stale;
                    lua::offer(state, &id, &stale, now)
                }
            }
            _ => return,
        };
        model.merge(of, &answer);
        self.links[link].bytes += (request.len() + answer.len()) as u64;
    }
}
