//! `drop`, `purge` and `conflicts --clear`: the writes that only end others.

use super::Service;
use super::writes::Pending;
use crate::control::{Request, Response};
use crate::engine::Instant;
use crate::error::{Error, Result};
use crate::state::{Builtin, Dot, Dots, Key, Kind, Millis, TypeId, Write};
use crate::store::FlashJob;

/// What a node holds of a type, as a drop has to know it.
#[derive(Default)]
pub struct Holding {
    pub dots: Dots,
    /// For an expiring type, how long the last of it lives.
    pub life: Millis,
}

impl Holding {
    pub fn add(&mut self, other: &Self) {
        self.dots.add(&other.dots);
        self.life = self.life.max(other.life);
    }
}

type Begun = Result<(Pending, Option<FlashJob>)>;

impl Service {
    /// That includes what did not fit into RAM, and the writes that this node has put off.
    pub fn holding(&mut self, id: &TypeId, now: Instant) -> Holding {
        self.node.publish_deferred(Some(id), now);
        let mut dots = self.node.state.held_dots(id);
        dots.add(&self.node.store.durable.unloaded_dots(id));
        Holding { dots, life: self.node.state.longest_life(id, now.millis()) }
    }

    fn begin_ending(
        &mut self,
        writes: Vec<Write>,
        rows: Vec<Key>,
        response: Response,
        now: Instant,
    ) -> Begun {
        let batches =
            writes.into_iter().map(|write| self.node.prepare(write, now)).collect::<Result<_>>()?;
        let (mut commit, job) = self.node.begin(batches);
        commit.settles = rows;
        Ok((Pending::Ending(commit, response), job))
    }

    /// Ends what this node holds of a type, and what the `others` have said that they do.
    pub fn begin_drop(
        &mut self,
        id: TypeId,
        mut all: Holding,
        warning: Option<String>,
        now: Instant,
    ) -> Begun {
        self.node.state.check_ender(&id)?;
        all.add(&self.holding(&id, now));
        // What only waits for its successor has just been named too, and goes with the rest.
        self.node.state.sweep(&id, now.millis());
        // A revocation can take a protected type's drop back, and its rows would be lost.
        let settles = id.kind() == Kind::Multiwriter && !self.node.state.is_protected(&id);
        let rows = if settles { self.node.state.rows(Some(id.name()), None) } else { Vec::new() };
        let write = Write { ttl: all.life, ..Write::ending(id, all.dots) };
        self.begin_ending(vec![write], rows, Response::default().warn(warning), now)
    }

    pub(super) fn begin_purge(&mut self, request: &Request, now: Instant) -> Begun {
        let (id, state) = (self.allowed(request)?, &self.node.state);
        state.check_writable(Some(&id))?;
        state.check_ender(&id)?;
        let tombstones = state.tombstone_dots(&id, true);
        let response = match tombstones.len() {
            0 => Response::default().warn(Some(
                "nothing was changed: this node has no such type, or no tombstone in it".into(),
            )),
            count => Ok(format!("purged {count} tombstones")).into(),
        };
        self.begin_ending(vec![Write::ending(id, tombstones.into())], Vec::new(), response, now)
    }

    pub(super) fn begin_clear(&mut self, request: &Request, now: Instant) -> Begun {
        let (state, dot, key) = (&mut self.node.state, request.named()?, request.flag("of"));
        state.check_writable(None)?;
        // A loser that has ended already would stay listed until its sweep.
        let contested = state.tables().filter(|table| table.conflicts(key).next().is_some());
        for id in contested.map(|table| table.id().clone()).collect::<Vec<_>>() {
            state.sweep(&id, now.millis());
        }
        let (mut writes, mut refusal) = (Vec::new(), None::<Error>);
        for table in state.tables().filter(|table| dot.is_none_or(|dot| dot == table.id().name())) {
            let losers: Vec<Dot> = table.conflicts(key).map(|it| it.loser.dot).collect();
            match state.check_ender(table.id()) {
                _ if losers.is_empty() => {}
                Ok(()) => writes.push(Write::ending(table.id().clone(), losers.into())),
                Err(error) if dot.is_some() => return Err(error),
                Err(error) => refusal = Some(error),
            }
        }
        let warning = refusal.map(|error| format!("some conflicts stay: {}", error.message));
        let rows = state.row_dots(&state.rows(dot, key));
        if !rows.is_empty() {
            writes.push(Write::ending(Builtin::Conflicts.into(), rows.into()));
        }
        self.begin_ending(writes, Vec::new(), Response::default().warn(warning), now)
    }
}
