//! `drop`, `purge` and `conflicts --clear`: the writes that only end others.

use super::{Pending, Service};
use crate::control::{Request, Response};
use crate::error::{Error, Result};
use crate::state::{Builtin, Key, Kind, Millis, Name, Names, TypeId, Write};
use crate::store::FlashJob;
use crate::time::Instant;

/// What a node holds of a type, as a drop has to know it.
#[derive(Default)]
pub(crate) struct Holding {
    pub names: Names,
    /// For an expiring type, how long the last of it lives.
    pub life: Millis,
}

impl Holding {
    pub fn add(&mut self, other: &Self) {
        self.names.add(&other.names);
        self.life = self.life.max(other.life);
    }
}

type Begun = Result<(Pending, Option<FlashJob>)>;

impl Service {
    /// That includes what did not fit into RAM, and the writes that this node has put off.
    pub(crate) fn holding(&mut self, id: &TypeId, now: Instant) -> Holding {
        self.node.publish_deferred(Some(id), now);
        let mut names = self.node.state.held_names(id);
        names.add(&self.node.store.durable.unloaded_names(id));
        Holding { names, life: self.node.state.longest_life(id, now.millis()) }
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
    pub(crate) fn begin_drop(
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
        let write = Write { ttl: all.life, ..Write::ending(id, all.names) };
        self.begin_ending(vec![write], rows, Response::default().warn(warning), now)
    }

    pub(super) fn begin_purge(&mut self, request: &Request, now: Instant) -> Begun {
        let (id, state) = (self.allowed(request)?, &self.node.state);
        state.check_writable(Some(&id))?;
        state.check_ender(&id)?;
        let markers = state.marker_names(&id, true);
        let response = match markers.len() {
            0 => Response::default().warn(Some(
                "nothing was changed: this node has no such type, or no marker in it".into(),
            )),
            count => Ok(format!("purged {count} markers")).into(),
        };
        self.begin_ending(vec![Write::ending(id, markers.into())], Vec::new(), response, now)
    }

    pub(super) fn begin_clear(&mut self, request: &Request, now: Instant) -> Begun {
        let (state, name, key) = (&mut self.node.state, request.named()?, request.flag("of"));
        state.check_writable(None)?;
        // A loser that has ended already would stay listed until its sweep.
        let contested = state.tables().filter(|table| table.conflicts(key).next().is_some());
        for id in contested.map(|table| table.id().clone()).collect::<Vec<_>>() {
            state.sweep(&id, now.millis());
        }
        let (mut writes, mut refusal) = (Vec::new(), None::<Error>);
        for table in
            state.tables().filter(|table| name.is_none_or(|name| name == table.id().name()))
        {
            let losers: Vec<Name> = table.conflicts(key).map(|it| it.loser.name).collect();
            match state.check_ender(table.id()) {
                _ if losers.is_empty() => {}
                Ok(()) => writes.push(Write::ending(table.id().clone(), losers.into())),
                Err(error) if name.is_some() => return Err(error),
                Err(error) => refusal = Some(error),
            }
        }
        let warning = refusal.map(|error| format!("some conflicts stay: {}", error.message));
        let rows = state.row_names(&state.rows(name, key));
        if !rows.is_empty() {
            writes.push(Write::ending(Builtin::Conflicts.into(), rows.into()));
        }
        self.begin_ending(writes, Vec::new(), Response::default().warn(warning), now)
    }
}
