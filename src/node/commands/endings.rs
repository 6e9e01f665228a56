//! `drop`, `purge` and `conflicts --clear`: the commands that write only endings.

use super::hints;
use super::pending::{Begun, Pending};
use crate::control::Response;
use crate::entry::{Builtin, Dots, Key, Kind, TypeId, Value};
use crate::error::Result;
use crate::node::Node;
use crate::state::{Rewrite, Table, Write, conflicts, sweep};
use crate::time::{Duration, Instant};

/// What a node holds of a type, as far as a drop has to know it.
#[derive(Default)]
pub struct Holding {
    pub dots: Dots,
    /// For an expiring type, how long the last of its entries lives.
    pub life: Duration,
}

impl Holding {
    /// This includes what did not fit into RAM, and the writes that this node has put off.
    pub fn of(node: &mut Node, id: &TypeId, now: Instant) -> Self {
        node.republish_now(Some(id), now);
        let mut holding = Self { dots: node.store.flash.unloaded_dots(id), life: Duration::ZERO };
        if let Some(table) = node.state.tables.get(id) {
            holding.add(&Self {
                dots: node.state.author.dots_to_drop(table),
                life: table.longest_life(now),
            });
        }
        holding
    }

    pub fn add(&mut self, other: &Self) {
        self.dots.add(&other.dots);
        self.life = self.life.max(other.life);
    }
}

/// The last step of a drop, after its roll call: ends what the nodes were `found` to hold. A write that has
/// come while the drop waited for the flash stays, since the response does not count it.
pub fn begin_drop(
    node: &mut Node,
    id: TypeId,
    found: Holding,
    response: Response,
    now: Instant,
) -> Result<Begun> {
    node.state.check_may_end(&id)?;
    node.owed_hooks.add_dropped(&id, &node.state.tables);
    // A value that only waits for its successor has been listed too, and goes with the rest.
    sweep::sweep(&mut node.state.tables, &id, now);
    // A revocation can take back the drop of a protected type, so the rows of its conflicts stay.
    let tables = &node.state.tables;
    let settles_rows = id.kind() == Kind::Multiwriter && !tables.is_protected(&id);
    let rows =
        if settles_rows { conflicts::rows(tables, Some(id.name()), None) } else { Vec::new() };
    begin(
        node,
        vec![Write { ttl: found.life, ..Write::ending(id, found.dots) }],
        rows,
        response,
        now,
    )
}

pub fn begin_purge(node: &mut Node, id: TypeId, now: Instant) -> Result<Begun> {
    let state = &node.state;
    state.room.check_writable(Some(&id))?;
    state.check_may_end(&id)?;
    let tombstones =
        state.tables.get(&id).map(|table| table.tombstone_dots(true)).unwrap_or_default();
    let response =
        match (tombstones.len(), hints::only_for_multiwriter(&state.tables, &id, "purge")) {
            (0, Some(hint)) => Response::warning(Some(format!(
                "nothing was changed: {hint}; 'drop' frees an expiring type at once"
            ))),
            (0, None) => Response::warning(Some(
                "nothing was changed: this node has no such type, or no tombstone in it".into(),
            )),
            (1, _) => Ok("purged 1 tombstone".into()).into(),
            (count, _) => Ok(format!("purged {count} tombstones")).into(),
        };
    begin(node, vec![Write::ending(id, tombstones.into())], Vec::new(), response, now)
}

/// Ends the writes that have lost: in all types, in the type `of`, or under one of its keys.
pub fn begin_clear(
    node: &mut Node,
    of: Option<&TypeId>,
    key: Option<&str>,
    now: Instant,
) -> Result<Begun> {
    let state = &node.state;
    state.room.check_writable(None)?;
    let mut writes = Vec::new();
    let mut warning = of.and_then(|id| hints::only_for_multiwriter(&state.tables, id, "conflicts"));
    for table in state.tables.visible().filter(|table| of.is_none_or(|id| id == table.id())) {
        let write = settlement(table, key)?;
        match state.check_may_end(table.id()) {
            _ if write.ends.is_empty() && write.values.is_empty() => {}
            Ok(()) => writes.push(Write { wall: node.machine.wall_clock(), ..write }),
            Err(error) if of.is_some() => return Err(error),
            Err(error) => warning = Some(format!("some conflicts stay: {}", error.message)),
        }
    }
    let mut rows = conflicts::rows(&state.tables, of.map(TypeId::name), key);
    // Nobody has seen a row that is not listed, and its write may yet be voided again.
    rows.retain(|row| super::conflicts::is_listed(&state.tables, row));
    let rows = conflicts::row_dots(&state.tables, &rows);
    if !rows.is_empty() {
        writes.push(Write::ending(Builtin::Conflicts.into(), rows.into()));
    }
    begin(node, writes, Vec::new(), Response::warning(warning), now)
}

/// The write that takes the conflicts of a table, or of one key, off the list.
fn settlement(table: &Table, key: Option<&str>) -> Result<Write> {
    let mut write =
        Write { rewrite: Rewrite::Always, ..Write::new(table.id().clone(), Vec::new()) };
    let mut losers = Vec::new();
    for conflict in conflicts::in_table(table, key) {
        let Some(combined) = table.combined(conflict.key) else {
            losers.push(conflict.loser.dot);
            continue;
        };
        // A patch that has lost one member still holds its others. An empty patch takes those over.
        write.values.push((conflict.key.clone(), combined.entry.content.value().cloned()));
        write.patches.push((conflict.key.clone(), Some(Value::parse("{}")?)));
    }
    write.ends = losers.into();
    Ok(write)
}

fn begin(
    node: &mut Node,
    writes: Vec<Write>,
    settles: Vec<Key>,
    response: Response,
    now: Instant,
) -> Result<Begun> {
    let ends = writes.iter().map(|write| write.ends.clone()).collect();
    let batches =
        writes.into_iter().map(|write| node.prepare_batch(write, now)).collect::<Result<_>>()?;
    let (mut commit, job) = node.begin_commit(batches);
    (commit.settles, commit.ends) = (settles, ends);
    Ok((Pending::Write { commit, response, of: None }, job))
}
