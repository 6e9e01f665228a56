//! `set` and `insert`.

use super::pending::Begun;
use super::{conditions, pending};
use crate::codec::json;
use crate::codec::json::Members;
use crate::config::registry;
use crate::control::{Dialect, Insert, Response, Target};
use crate::entry::limits::ENTRY_OVERHEAD;
use crate::entry::upstream::shape;
use crate::entry::{Slot, TypeId, Value, merge_patch};
use crate::error::{Error, Result, excerpt};
use crate::node::Node;
use crate::state::write::Values;
use crate::state::{Rewrite, State, Table, Write, Writer};
use crate::time::Instant;

pub fn begin(
    node: &mut Node,
    insert: Insert,
    input: Vec<u8>,
    hint: Option<String>,
    now: Instant,
) -> Result<Begun> {
    let id = node.settings.admit(&insert.of)?;
    let text = read_input(&node.state, &insert.of, &input)?;
    check_size(&node.state, &id, text)?;
    let table = node.state.tables.get(&id);
    let mut values = shape::read_values(text, &|key| table?.get(key)?.entry.content.value())?;
    drop(input);
    conditions::check(node, &id, &values, &insert.condition)?;
    let patches = if insert.merge { apply_patches(node, &id, &mut values)? } else { Values::new() };
    if !insert.takes_any_value {
        check_not_output_of_get(&values)?;
    }
    if insert.is_from_visitor {
        check_visitors_share(&node.state, &id, &values)?;
    }
    let rewrite = if insert.condition.is_given() {
        Rewrite::Conditional
    } else if insert.rewrites {
        Rewrite::Always
    } else {
        Rewrite::Never
    };
    let ttl =
        insert.ttl.unwrap_or_else(|| registry::default_ttl(&node.settings.registrations, &id));
    if insert.rewrites || insert.is_from_visitor {
        // A person may be waiting, so this write is no part of the publishers' burst.
        node.protocol.end_burst(&node.state, now);
    }
    let write =
        Write { ttl, wall: node.machine.wall_clock(), rewrite, patches, ..Write::new(id, values) };
    let batch = node.prepare_batch(write, now)?;
    Ok(pending::write(node, vec![batch], Some(insert.of), Response::warning(hint)))
}

/// The input of an insert or a removal as text, once the type may be written and the input is not too wide.
pub fn read_input<'a>(state: &State, of: &Target, input: &'a [u8]) -> Result<&'a str> {
    let text = json::decode(input)?;
    state.room.check_writable(Some(&of.id))?;
    if of.dialect == Dialect::Async {
        // The C++ program refuses empty input, which for Lua is an empty map.
        json::check(text)?;
    }
    json::check_width(text, 1, state.room.limits.entries())?;
    Ok(text)
}

/// Refuses input that cannot fit, before parsing puts it into memory a second time.
fn check_size(state: &State, id: &TypeId, text: &str) -> Result<()> {
    let State { tables, room, .. } = state;
    let may_be_freed =
        tables.get(id).map_or(0, Table::bytes) + state.reclaimable(id) + room.limits.bytes / 16;
    if text.len() > room.left_for(tables, id, Writer::Local) + may_be_freed {
        let size: usize = json::tokens(json::check(text)?).map(str::len).sum();
        room.check(tables, id, size.saturating_sub(may_be_freed), Writer::Local)?;
    }
    Ok(())
}

/// Replaces each patch with the value that it gives, and returns the patches.
fn apply_patches(node: &Node, id: &TypeId, values: &mut Values) -> Result<Values> {
    let patches = values.clone();
    for (key, value) in values {
        let held = conditions::shown(node, id, key)?.and_then(|entry| entry.content.value());
        let patched = merge_patch::apply(
            held.map_or("", Value::text),
            value.as_ref().map_or("", Value::text),
        );
        let patched = patched.and_then(|text| Value::parse(&text));
        *value = Some(patched.map_err(|error| error.about(&format!("key {}", excerpt(key))))?);
    }
    Ok(patches)
}

/// Refuses what `get` prints without `--values`: a whole type, or one entry.
fn check_not_output_of_get(values: &Values) -> Result<()> {
    let is_entry = |has_member: &dyn Fn(&str) -> bool| {
        let shapes: [&[&str]; 2] =
            [&["lastModified", "changes", "fortune", "author", "data"], &["bleachTTL", "author"]];
        shapes.iter().any(|members| members.iter().all(|name| has_member(name)))
    };
    let is_wrapped = |value: &Value| {
        value.text().contains("\"author\":")
            && Members::parse(value.text())
                .is_ok_and(|members| is_entry(&|name| members.get(name).is_some()))
    };
    if values.iter().filter_map(|(_, value)| value.as_ref()).any(is_wrapped)
        || is_entry(&|name| values.iter().any(|(key, _)| **key == *name))
    {
        let text =
            "that is the output of 'get', authors and all: use 'get --values', or add --force";
        return Err(Error::input(text));
    }
    Ok(())
}

/// Keeps visitors from filling the mesh. Through one node they get a 32nd of the state limit in each type,
/// and through all nodes together they never get the last quarter.
fn check_visitors_share(state: &State, id: &TypeId, values: &Values) -> Result<()> {
    let mut growth = 0;
    let mut own = state.tables.get(id).map_or(0, Table::own_bytes);
    for (key, value) in values {
        let weight = ENTRY_OVERHEAD
            + key.len()
            + state.author.hostname.len()
            + value.as_ref().map_or(0, |value| value.text().len());
        let held = state.tables.slot(id, key);
        let freed = |held: Option<&Slot>| held.map_or(0, |held| held.weight(key));
        growth += weight.saturating_sub(freed(held));
        own += weight.saturating_sub(freed(held.filter(|held| held.own)));
    }
    let limit = state.room.limits.bytes;
    if growth > 0 && (own > limit / 32 || state.tables.bytes() + growth > limit / 4 * 3) {
        return Err(Error::input(
            "that is more than ubus may add: use 'shared-state async insert'",
        ));
    }
    Ok(())
}
