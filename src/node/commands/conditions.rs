//! `--if-changes` and `--if-version`.

use crate::control::Condition;
use crate::entry::{Entry, Kind, TypeId};
use crate::error::{Error, Result, excerpt, exit};
use crate::node::Node;
use crate::state::write::Values;

/// The entry of a key that has a value. It fails if the key may be in a part that is not loaded.
pub fn shown<'a>(node: &'a Node, id: &TypeId, key: &str) -> Result<Option<&'a Entry>> {
    let slot = node.state.tables.shows(id, key);
    if slot.is_none() && node.store.is_partial(id) {
        return Err(partly_loaded(id));
    }
    Ok(slot.map(|slot| &slot.entry).filter(|entry| entry.content.value().is_some()))
}

pub fn partly_loaded(id: &TypeId) -> Error {
    Error::input(format!("only a part of {id} is loaded: see 'status'"))
}

/// Fails unless the condition holds for the one key of a write.
pub fn check(node: &Node, id: &TypeId, values: &Values, condition: &Condition) -> Result<()> {
    if !condition.is_given() {
        return Ok(());
    }
    let ([(key, _)], Kind::Multiwriter) = (&values[..], id.kind()) else {
        return Err(condition.misuse());
    };
    let shown = shown(node, id, key)?;
    let has_other_version = condition
        .version
        .as_ref()
        .is_some_and(|version| shown.is_none_or(|shown| shown.version(key) != *version));
    let mut rivals = node.state.tables.get(id).into_iter().flat_map(|table| table.rivals_of(key));
    // A patch that joins the value leaves its counter as it was.
    let is_combined = node.state.tables.get(id).is_some_and(|table| table.combined(key).is_some());
    let cause = match (shown, condition.changes) {
        _ if has_other_version => "no longer has that version".into(),
        (None, Some(count @ 1..)) => format!("has 0 changes, not {count}"),
        (Some(shown), Some(count)) if shown.changes != count => {
            format!("has {} changes, not {count}", shown.changes)
        }
        // Lua counts a first write as 0, but here 0 means that the key is absent.
        (Some(_), Some(0)) => "is not absent".into(),
        (Some(_), Some(count))
            if is_combined || rivals.any(|rival| rival.entry.changes == count) =>
        {
            format!(
                "has rival writes with {count} changes: use --if-version, or settle the conflict"
            )
        }
        _ => return Ok(()),
    };
    Err(Error::new(exit::CHANGED, format!("nothing was changed: {} {cause}", excerpt(key))))
}
