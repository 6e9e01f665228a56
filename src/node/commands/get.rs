//! `get` and `dump`.

use super::hints;
use crate::control::{Response, Target};
use crate::error::{Error, excerpt, exit};
use crate::node::Node;
use crate::state::Shape;
use crate::time::Instant;

pub fn get(node: &Node, of: &Target, key: Option<&str>, shape: Shape, now: Instant) -> Response {
    let tables = &node.state.tables;
    let text = node.settings.admit(of).and_then(|id| match key {
        None => Ok(shape.render(tables.get(&id), now)),
        Some(key) => {
            let slot = tables.shows(&id, key).filter(|slot| slot.entry.content.value().is_some());
            let absent = || Error::new(exit::FAILURE, format!("{id} has no key {}", excerpt(key)));
            slot.and_then(|slot| shape.entry(key, &slot.entry, now)).ok_or_else(absent)
        }
    });
    Response::from(text).warn(reading_warning(node, of))
}

/// What the reader of a type should know: that it has named the other kind, or sees only a part.
pub fn reading_warning(node: &Node, of: &Target) -> Option<String> {
    let partial = "only a part of the type fits the state limit: see 'shared-state status'";
    hints::other_kind(&node.state.tables, of)
        .or_else(|| node.store.is_partial(&of.id).then(|| partial.into()))
}
