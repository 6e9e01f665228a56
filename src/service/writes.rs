//! The commands that wait for flash. Each has two halves, so that the engine can serve others
//! while a job does the waiting.

use super::backup::Import;
use super::{Service, edits};
use crate::config::registry;
use crate::control::{Dialect, Op, Request, Response};
use crate::engine::Instant;
use crate::error::{Error, Result, excerpt, exit};
use crate::node::Commit;
use crate::state::limits::ENTRY_OVERHEAD;
use crate::state::{Key, KeySet, Kind, Slot, State, Table, TypeId, Write, shape};
use crate::store::{Batch, FlashJob, Tidy};
use crate::time::Duration;
use crate::{json, upstream};

/// A command between its halves.
pub enum Pending {
    /// With its request, less the input, and its response if it succeeds.
    Write(Commit, Request, Response),
    Import(Commit, Import),
    /// A drop, a purge or the settling of conflicts, with its response if it succeeds.
    Ending(Commit, Response),
    /// One that changes nothing, with its output.
    Preview(String),
    /// With whether `/var` is to stay as lean as a running daemon keeps it.
    Compact(bool),
}

impl Request {
    /// Whether it needs the flash to itself.
    pub fn uses_flash(&self) -> bool {
        match self.op {
            Op::Insert | Op::Remove => self.dialect == Dialect::Multiwriter,
            op => matches!(op, Op::Import | Op::Compact),
        }
    }
}

/// The keys that a removal did not find.
fn absent(Batch { id, slots, touches }: &Batch, state: &State) -> Vec<String> {
    let mut marked = KeySet::default();
    slots
        .iter()
        .filter(|(_, slot)| slot.entry.is_tombstone())
        .for_each(|(key, _)| _ = marked.add(key));
    // A large removal leaves fewer tombstones than it takes values.
    let has_value =
        |key: &str| state.slot(id, key).is_some_and(|slot| slot.entry.content.value().is_some());
    touches
        .iter()
        .filter(|key| !has_value(key) && !marked.contains(key))
        .map(|key| key.to_string())
        .collect()
}

impl Service {
    /// The first half. No other job may be out, unless the type is expiring.
    pub fn begin(&mut self, request: Request, now: Instant) -> Result<(Pending, Option<FlashJob>)> {
        match request.op {
            Op::Import => {
                let mut import = self.read_backup(&request, now)?;
                if request.has("dry-run") {
                    let slots = import.batches.iter().flat_map(|batch| &batch.slots);
                    let count = slots.filter(|(_, slot)| slot.entry.ends().is_none()).count();
                    let text = format!("{}would have {}", import.preview(), import.summary(count));
                    return Ok((Pending::Preview(text), None));
                }
                drop(request);
                let (commit, job) = self.node.begin(std::mem::take(&mut import.batches));
                Ok((Pending::Import(commit, import), job))
            }
            Op::Compact => {
                self.node.propagate(now);
                let job = self.node.store.durable.close(&self.node.state, Tidy::Forced, now);
                Ok((Pending::Compact(request.json), job))
            }
            _ if request.has("purge") => self.begin_purge(&request, now),
            _ if request.has("clear") => self.begin_clear(&request, now),
            _ if request.has("admin") => {
                let (batches, warning) = self.amend(&request, now)?;
                let (commit, job) = self.node.begin(batches);
                Ok((
                    Pending::Write(
                        commit,
                        Request { body: Vec::new(), ..request },
                        Response::default().warn(warning),
                    ),
                    job,
                ))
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
        state.check_writable(Some(&id))?;
        let swept =
            self.swept_keys(&request, &id).filter(|_| !request.again || text.trim_ascii() == "[]");
        if request.dialect == Dialect::Async && swept.is_none() {
            // The C++ program refuses empty input, which to Lua is an empty map.
            json::check(text)?;
        }
        json::check_width(text, 1, state.limits.entries())?;
        let is_sweep = swept.is_some();
        let (swept, ends) = swept.unzip();
        let mut values = if request.op == Op::Insert {
            let held = state.table(&id).map_or(0, Table::bytes) + state.reclaimable(&id);
            if text.len() > state.room_for(&id, true) + held + state.limits.bytes / 16 {
                // What cannot fit is refused before it is in memory twice.
                let size: usize = json::tokens(json::check(text)?).map(str::len).sum();
                state.check_room(&id, size.saturating_sub(held + state.limits.bytes / 16), true)?;
            }
            shape::read_values(text)
        } else {
            swept.map_or_else(|| shape::read_keys(text), Ok)
        }?;
        drop(body);
        // Most tombstones of a large removal are not kept, so one that loses to a rival would go unlisted.
        let is_large = request.op == Op::Remove
            && id.kind() == Kind::Multiwriter
            && values.len() > state.limits.tombstones() / 2;
        if request.again && is_large && !is_sweep {
            return self
                .check_removed(&id, &values)
                .map(|()| (Pending::Preview(String::new()), None));
        }
        self.edit(&request, &id, &mut values)?;
        let wrapped = edits::check_unwrapped(&request, &values)?;
        let ttl = match request.ttl {
            0 => registry::find(&self.registrations, &id)
                .map_or(upstream::LUA_LIFETIME, |known| known.lifetime()),
            seconds => Duration::from_secs(seconds).millis(),
        };
        let (wall, insists) = (self.machine.wall_clock(), request.insistence());
        let write =
            Write { ttl, wall, insists, ends: ends.unwrap_or_default(), ..Write::new(id, values) };
        if request.is_public() {
            self.check_public(&write)?;
        }
        let batch = self.node.prepare(write, now)?;
        let absent =
            if request.op == Op::Remove { absent(&batch, &self.node.state) } else { Vec::new() };
        let warning = match absent.first() {
            _ if is_sweep && self.is_partial(&batch.id) => {
                Some("only a part of the type was loaded: run it again, or use 'drop'".into())
            }
            _ if is_sweep && batch.slots.is_empty() => {
                Some(format!("nothing was removed: {} has no such key on this node", batch.id))
            }
            Some(first) => {
                let outcome = if batch.slots.is_empty() {
                    "nothing was removed"
                } else {
                    "not every key was removed"
                };
                Some(format!(
                    "{outcome}: {} has no key {} on this node, though a peer may",
                    batch.id,
                    excerpt(first)
                ))
            }
            None => wrapped,
        };
        // A command that waits sends these keys again, once this node has all that its peers have.
        let again = match (request.op == Op::Remove && request.insists, request.again) {
            (true, true) => (!batch.slots.is_empty()).then(Vec::new),
            (true, false) if is_large => {
                Some(batch.touches.iter().map(|key| key.to_string()).collect())
            }
            (true, false) => warning.is_some().then_some(absent),
            (false, _) => None,
        };
        let output = again.map(|keys| json::strings(&keys).into()).unwrap_or_default();
        let response = Response { output, ..Response::default() }.warn(warning);
        let (commit, job) = self.node.begin(vec![batch]);
        Ok((Pending::Write(commit, request, response), job))
    }

    /// Fails if one of the keys of a removal shows a value, and the removal is not listed as having lost.
    fn check_removed(&self, id: &TypeId, keys: &edits::Values) -> Result<()> {
        let stays = |key: &&Key| {
            let writes = self.node.state.writes_of(id, key);
            writes.iter().any(Slot::is_live) && !writes.iter().any(|it| it.entry.is_tombstone())
        };
        let mut staying = keys.iter().map(|(key, _)| key).filter(stays);
        let Some(first) = staying.next().map(|key| excerpt(key)) else { return Ok(()) };
        let text = format!(
            "{} keys such as {first} stay, with writes that the removal did not see: run it again",
            1 + staying.count()
        );
        Err(Error::new(exit::CHANGED, text))
    }

    /// Keeps visitors from filling the mesh: through one node they get a 32nd of the limit in each type,
    /// and through all of them never the last quarter.
    fn check_public(&self, Write { id, values, .. }: &Write) -> Result<()> {
        let state = &self.node.state;
        let (mut growth, mut own) = (0, state.table(id).map_or(0, Table::own_bytes));
        for (key, value) in values {
            let weight = ENTRY_OVERHEAD + key.len() + state.hostname.len();
            let weight = weight + value.as_ref().map_or(0, |value| value.text().len());
            let held = state.slot(id, key);
            let freed = |held: Option<&Slot>| held.map_or(0, |held| held.weight(key));
            growth += weight.saturating_sub(freed(held));
            own += weight.saturating_sub(freed(held.filter(|held| held.own)));
        }
        let limit = state.limits.bytes;
        if growth > 0 && (own > limit / 32 || state.bytes() + growth > limit / 4 * 3) {
            return Err(Error::input(
                "that is more than ubus may add: use 'shared-state async insert'",
            ));
        }
        Ok(())
    }

    /// The second half, once the job has run.
    pub fn complete(&mut self, pending: Pending, job: Option<FlashJob>, now: Instant) -> Response {
        let partly = |verb: &str, count, error: Error| match count {
            0 => error,
            _ => error.about(&format!("only {count} entries were {verb}")),
        };
        match pending {
            Pending::Write(commit, request, response) => {
                let (count, outcome) = self.node.complete(commit, job, now);
                if outcome.is_ok() && request.dialect.kind() == Kind::Expiring {
                    // It marks the type as one that Lua's commands use.
                    let _ = self.resolve(&request);
                }
                match outcome {
                    Ok(()) => response,
                    Err(error) => partly("removed", count, error).into(),
                }
            }
            Pending::Import(commit, import) => {
                let (count, outcome) = self.node.complete(commit, job, now);
                let outcome = outcome.map_err(|error| partly("imported", count, error));
                outcome.map(|()| import.summary(count)).into()
            }
            Pending::Ending(commit, response) => match self.node.complete(commit, job, now).1 {
                Ok(()) => response,
                Err(error) => error.into(),
            },
            Pending::Preview(text) => Ok(text).into(),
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
