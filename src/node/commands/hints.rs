//! What the user probably meant, when a command names a type that exists only in the other kind.

use crate::control::{Dialect, Target};
use crate::entry::TypeId;
use crate::state::Tables;

/// The type with the same name in the other kind, if this node holds that one and not this one.
fn namesake(tables: &Tables, id: &TypeId) -> Option<TypeId> {
    Some(id.of_other_kind()).filter(|other| !tables.holds(id) && tables.holds(other))
}

/// For a command that works on both kinds.
pub fn other_kind(tables: &Tables, of: &Target) -> Option<String> {
    let other = namesake(tables, &of.id)?;
    let advice = match of.dialect {
        Dialect::Lua => "use 'shared-state multiwriter'",
        Dialect::Async => "use 'multiwriter' in place of 'async'",
        Dialect::Multiwriter => "leave out 'multiwriter'",
    };
    Some(format!("to reach the {other}, {advice}"))
}

/// For a `command` that works only on multiwriter types.
pub fn only_for_multiwriter(tables: &Tables, id: &TypeId, command: &str) -> Option<String> {
    let name = namesake(tables, id)?.name().to_owned();
    Some(format!("{name} is an expiring type, and '{command}' is only for multiwriter types"))
}
