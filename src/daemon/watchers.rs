//! The lines of `watch`, and a bound on those that nobody reads.

use std::rc::Rc;

use super::connection::{Connection, Role};
use crate::json::Object;
use crate::state::{Change, Millis, Standing, State, TypeId};

pub const MAX_WATCHERS: usize = 16;
/// The most bytes that all watchers together may be behind, before the lines of one more write.
const MAX_BACKLOG: usize = 4 << 20;

fn watched(connection: &Connection) -> Option<&TypeId> {
    if let Role::Watching(id) = &connection.role { Some(id) } else { None }
}

/// Queues the lines of `changes`. The watchers of one type share them.
pub fn tell(connections: &mut [Connection], changes: &[Change], state: &State, now: Millis) {
    for run in changes.chunk_by(|first, second| first.id == second.id) {
        let is_for = |connection: &Connection| watched(connection) == Some(&run[0].id);
        if !connections.iter().any(is_for) {
            continue;
        }
        shed(connections, now);
        let lines: String = run.iter().map(|change| describe(change, state)).collect();
        let lines = Rc::new(lines.into_bytes());
        connections.iter_mut().filter(|c| is_for(c)).for_each(|c| c.share(Rc::clone(&lines)));
    }
}

/// Ends the watchers that are furthest behind, until the rest fit.
fn shed(connections: &mut [Connection], now: Millis) {
    loop {
        let watchers = connections.iter_mut().filter(|connection| watched(connection).is_some());
        let (mut total, mut slowest) = (0, None::<&mut Connection>);
        for watcher in watchers {
            total += watcher.own_share();
            if slowest.as_ref().is_none_or(|slowest| slowest.unsent() < watcher.unsent()) {
                slowest = Some(watcher);
            }
        }
        let Some(slowest) = slowest.filter(|_| total > MAX_BACKLOG) else { return };
        slowest.discard();
        (slowest.role, slowest.deadline) = (Role::Closing, Some(now));
    }
}

fn describe(change: &Change, state: &State) -> String {
    let slot = state.slot(&change.id, &change.key).filter(|slot| slot.standing != Standing::Hidden);
    let mut line = Object::default();
    line.text("key", &change.key);
    match slot.map(|slot| (&slot.entry.author, slot.entry.content.value())) {
        None => line.text("event", "expired"),
        Some((author, None)) => line.text("event", "removed").text("author", author),
        Some((author, Some(value))) => {
            line.text("event", "set").text("author", author).raw("value", &value.text())
        }
    };
    line.end() + "\n"
}
