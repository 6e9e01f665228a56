//! The commands that write. Each has two halves, so that the daemon can serve others while a job waits for
//! the flash. [`begin`] is the first half, and [`Pending::complete`](super::pending::Pending::complete) the second.

use super::pending::{Begun, Pending};
use super::{admin, endings, hints, import, insert, remove};
use crate::control::Edit;
use crate::error::Result;
use crate::node::Node;
use crate::store::Tidy;
use crate::time::Instant;

/// No other job may be out, unless the edit is of an expiring type.
pub fn begin(node: &mut Node, edit: Edit, input: Vec<u8>, now: Instant) -> Result<Begun> {
    let hint = edit.target().and_then(|of| hints::other_kind(&node.state.tables, of));
    let begun = match edit {
        Edit::Insert(insert) => insert::begin(node, insert, input, hint.clone(), now),
        Edit::Remove(remove) => remove::begin(node, remove, input, hint.clone(), now),
        Edit::Import(flags) => import::begin(node, &flags, input, now),
        Edit::Purge { id } => endings::begin_purge(node, id, now),
        Edit::ClearConflicts { of, key } => {
            endings::begin_clear(node, of.as_ref(), key.as_deref(), now)
        }
        Edit::Amend(amendment) => admin::begin(node, &amendment, &input, now),
        Edit::Compact { lean } => {
            node.propagate(now);
            Ok((Pending::Compact { lean }, node.store.flash.close(&node.state, Tidy::Forced, now)))
        }
    };
    begun.map_err(|error| match hint {
        Some(hint) => error.noting(&hint),
        None => error,
    })
}
