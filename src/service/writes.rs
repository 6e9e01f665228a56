//! The commands that wait for flash. Each has two halves, so that the engine can serve others
//! while a job does the waiting.

use super::Service;
use crate::config::registry;
use crate::control::{Dialect, Op, Request, Response};
use crate::error::{Error, Result, excerpt};
use crate::node::Commit;
use crate::state::Keys;
use crate::state::{Kind, Table, Write, shape};
use crate::store::{Batch, FlashJob, Tidy};
use crate::time::{Duration, Instant};
use crate::{json, upstream};

/// A command between its halves.
pub(crate) enum Pending {
    /// With its request, less the input, and what to say beside success.
    Write(Commit, Request, Option<String>),
    /// With the number of entries in the file.
    Import(Commit, usize),
    /// With whether `/var` is to stay as lean as a running daemon keeps it.
    Compact(bool),
}

impl Request {
    /// Whether it needs the flash to itself.
    pub(crate) fn uses_flash(&self) -> bool {
        match self.op {
            Op::Insert | Op::Remove => self.dialect == Dialect::Multiwriter,
            op => matches!(op, Op::Import | Op::Compact),
        }
    }
}

/// What to tell of the keys that a removal did not find.
fn absent(Batch { id, slots, touches }: &Batch) -> Option<String> {
    let mut removed = Keys::default();
    slots.iter().for_each(|(key, _)| _ = removed.add(key));
    let first = excerpt(touches.iter().find(|key| !removed.contains(key))?);
    let outcome =
        if slots.is_empty() { "nothing was removed" } else { "not every key was removed" };
    Some(format!("{outcome}: {id} has no key {first} on this node, though a peer may"))
}

impl Service {
    /// The first half. No other job may be out, unless the type is expiring.
    pub(crate) fn begin(
        &mut self,
        request: Request,
        now: Instant,
    ) -> Result<(Pending, Option<FlashJob>)> {
        match request.op {
            Op::Import => {
                let (batches, total) = self.read_backup(request.body)?;
                let (commit, job) = self.node.begin(batches);
                Ok((Pending::Import(commit, total), job))
            }
            Op::Compact => {
                self.node.propagate(now);
                let job = self.node.store.durable.close(&self.node.state, Tidy::Forced, now);
                Ok((Pending::Compact(request.json), job))
            }
            _ => self.begin_write(request, now),
        }
    }

    fn begin_write(
        &mut self,
        mut request: Request,
        now: Instant,
    ) -> Result<(Pending, Option<FlashJob>)> {
        let (id, body) = (self.allowed(&request)?, std::mem::take(&mut request.body));
        let (text, state) = (json::decode(&body)?, &self.node.state);
        if request.dialect == Dialect::Async {
            // The C++ program refuses empty input, which to Lua is an empty map.
            json::check(text)?;
        }
        json::check_width(text, 1, state.limits.entries())?;
        let values = if request.op == Op::Insert {
            let held = state.table(&id).map_or(0, Table::bytes);
            if text.len() > state.room(true) + held + state.limits.bytes / 16 {
                // What cannot fit is refused before it is in memory twice.
                let size: usize = json::tokens(json::check(text)?).map(str::len).sum();
                state.check_room(&id, size.saturating_sub(held + state.limits.bytes / 16), true)?;
            }
            shape::read_values(text)
        } else {
            shape::read_keys(text)
        }?;
        drop(body);
        let ttl = match request.ttl {
            0 => registry::find(&self.registrations, &id)
                .map_or(upstream::LUA_LIFETIME, |known| known.lifetime()),
            seconds => Duration::from_secs(seconds).millis(),
        };
        let batch =
            self.node.prepare(Write { id, values, ttl, wall: self.machine.wall_clock() }, now)?;
        let warning = (request.op == Op::Remove).then(|| absent(&batch)).flatten();
        let (commit, job) = self.node.begin(vec![batch]);
        Ok((Pending::Write(commit, request, warning), job))
    }

    /// The second half, once the job has run.
    pub(crate) fn complete(
        &mut self,
        pending: Pending,
        job: Option<FlashJob>,
        now: Instant,
    ) -> Response {
        let partly = |verb: &str, count, error: Error| match count {
            0 => error,
            _ => error.about(&format!("only {count} entries were {verb}")),
        };
        match pending {
            Pending::Write(commit, request, warning) => {
                let (count, outcome) = self.node.complete(commit, job, now);
                if outcome.is_ok() && request.dialect.kind() == Kind::Expiring {
                    // It marks the type as one that Lua's commands use.
                    let _ = self.resolve(&request);
                }
                match outcome {
                    Ok(()) => Response::default().warn(warning),
                    Err(error) => partly("removed", count, error).into(),
                }
            }
            Pending::Import(commit, total) => {
                let (count, outcome) = self.node.complete(commit, job, now);
                let text = format!(
                    "imported {count} of {total} entries; this node had the others or later ones"
                );
                outcome.map(|()| text).map_err(|error| partly("imported", count, error)).into()
            }
            Pending::Compact(lean) => {
                let (store, state) = (&mut self.node.store, &mut self.node.state);
                let compacted = store.finish(job, now).1;
                let copied = store.close_expiring(state, (!lean).then_some(Tidy::Forced), now);
                compacted.and(copied).map(|()| String::new()).into()
            }
        }
    }

    /// Both halves.
    pub(super) fn write(&mut self, request: Request, now: Instant) -> Response {
        match self.begin(request, now) {
            Ok((pending, mut job)) => {
                self.node.store.work(&mut job);
                self.complete(pending, job, now)
            }
            Err(error) => error.into(),
        }
    }
}
