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
            let slot = tables.slot(&id, key).filter(|slot| slot.entry.content.value().is_some());
            let absent = || Error::new(exit::FAILURE, format!("{id} has no key {}", excerpt(key)));
            slot.and_then(|slot| shape.entry(key, &slot.entry, now)).ok_or_else(absent)
        }
    });
    let partial = node
        .store
        .is_partial(&of.id)
        .then(|| "only a part of the type fits the state limit: see 'shared-state status'".into());
    Response::from(text).warn(hints::other_kind(tables, of).or(partial))
}
