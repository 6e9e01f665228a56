//! The handlers of the commands that need no network. [`answer`] picks one, except for a daemon's
//! multiwriter edits, which `engine/flash.rs` gives to [`edits`] in their turn.

pub mod admin;
pub mod chores;
pub mod closing;
pub mod conditions;
pub mod conflicts;
pub mod edits;
pub mod endings;
pub mod export;
pub mod get;
pub mod hints;
pub mod import;
pub mod insert;
pub mod metrics;
pub mod peers;
pub mod pending;
pub mod remove;
pub mod status;

use super::Node;
use crate::control::{Command, Query, Request, Response};
use crate::error::{Error, Result, exit};
use crate::time::Instant;

/// Carries out a request from start to end, and waits for the flash if it has to. Call
/// [`Node::follow_up`] afterwards.
pub fn answer(node: &mut Node, Request { command, input }: Request, now: Instant) -> Response {
    node.catch_up(now);
    let response = match command {
        Command::Query(query) => answer_query(node, query, now),
        Command::Chore(chore) => chores::run(node, chore, &input, now),
        Command::Edit(edit) => edits::begin(node, edit, input, now).map(|(pending, mut job)| {
            node.store.work(&mut job);
            pending.complete(node, job, now)
        }),
        Command::Peers(_) | Command::Mesh(_) | Command::Watch { .. } => Err(needs_daemon()),
    };
    response.unwrap_or_else(Response::from)
}

fn answer_query(node: &mut Node, query: Query, now: Instant) -> Result<Response> {
    let text = match query {
        Query::Get { of, key, shape } => {
            return Ok(get::get(node, &of, key.as_deref(), shape, now));
        }
        Query::Status { format } => return Ok(status::status(node, format, None, now)),
        Query::Conflicts { of, key, format } => {
            let rows = conflicts::list(&node.state.tables, of.as_ref(), key.as_deref());
            let hint =
                of.and_then(|id| hints::only_for_multiwriter(&node.state.tables, &id, "conflicts"));
            return Ok(Response::from(Ok(rows.render(format, "No conflicts."))).warn(hint));
        }
        Query::History { .. } | Query::Peers { .. } if !node.is_daemon => {
            return Err(needs_daemon());
        }
        Query::History { of, key, format } => {
            let rows = node.history.show(&node.settings.admit(&of)?, key.as_deref(), now);
            let hint = hints::other_kind(&node.state.tables, &of);
            return Ok(
                Response::from(Ok(rows.render(format, "Nothing was replaced lately."))).warn(hint)
            );
        }
        Query::Peers { format } => peers::show(node, format, now),
        Query::Export { names } => export::export(&node.state.tables, &node.store, &names)?,
        Query::Closing => {
            node.propagate(now);
            return Ok(closing::preview(&node.state));
        }
        Query::Metrics => metrics::metrics(node, now),
        Query::Report => status::report(node, now),
        Query::Policy { format } => {
            node.propagate(now);
            admin::show(&node.state)
                .render(format, "This node has no list admin_key, and protects nothing.")
        }
    };
    Ok(Ok(text).into())
}

pub fn needs_daemon() -> Error {
    Error::new(exit::REFUSED, "that needs the daemon: start it with 'shared-state daemon'")
}
