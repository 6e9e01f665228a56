//! `remove`.

use super::pending::{Begun, Pending};
use super::{conditions, insert, pending};
use crate::codec::json;
use crate::config::registry;
use crate::control::{Remove, Response, Round, Selection};
use crate::entry::upstream::shape;
use crate::entry::{Dots, Entry, Key, KeySet, Kind, Slot, TypeId};
use crate::error::{Error, Result, excerpt, exit};
use crate::node::Node;
use crate::state::write::Values;
use crate::state::{Rewrite, Table, Tables, Write};
use crate::store::Batch;
use crate::time::{Duration, Instant};

pub fn begin(
    node: &mut Node,
    remove: Remove,
    input: Vec<u8>,
    hint: Option<String>,
    now: Instant,
) -> Result<Begun> {
    let id = node.settings.admit(&remove.of)?;
    let text = insert::read_input(&node.state, &remove.of, &input)?;
    let table = node.state.tables.get(&id);
    let (keys, ends) = match &remove.keys {
        Selection::Listed => (shape::read_keys(text)?, Dots::NONE),
        Selection::All => select(table, None),
        Selection::Author(author) => select(table, Some(author)),
    };
    drop(input);
    let is_listed = matches!(remove.keys, Selection::Listed);
    // Most keys of a large removal get no tombstone. If one of them loses to a rival, nothing lists that,
    // so the second round looks at each key.
    let is_large =
        id.kind() == Kind::Multiwriter && keys.len() > node.state.room.limits.tombstones() / 2;
    if remove.round == Round::Second && is_large && is_listed {
        check_removed(&node.state.tables, &id, &keys)?;
        return Ok((Pending::Done(Response::default()), None));
    }
    conditions::check(node, &id, &keys, &remove.condition)?;
    let rewrite =
        if remove.condition.is_given() { Rewrite::Conditional } else { Rewrite::ToSettle };
    let default_ttl = registry::default_ttl(&node.settings.registrations, &id);
    let ttl =
        longest_ttl(&node.state.tables, &id, &keys).map_or(default_ttl, |ttl| ttl.min(default_ttl));
    let write = Write {
        ttl,
        wall: node.machine.wall_clock(),
        rewrite,
        ends,
        ..Write::new(id.clone(), keys)
    };
    // A removal is no part of the publishers' burst.
    node.protocol.end_burst(&node.state, now);
    let batch = node.prepare_batch(write, now)?;

    let absent = absent_keys(&batch, &node.state.tables);
    let outcome =
        if batch.slots.is_empty() { "nothing was removed" } else { "not every key was removed" };
    let warning = match (hint, absent.first()) {
        (Some(hint), _) => Some(format!("{outcome}: this node has no {id}; {hint}")),
        _ if !is_listed && node.store.is_partial(&id) => {
            Some("only a part of the type was loaded: run it again, or use 'drop'".into())
        }
        _ if !is_listed && batch.slots.is_empty() => {
            Some(format!("{outcome}: {id} has no such key on this node"))
        }
        (_, Some(first)) => Some(format!(
            "{outcome}: {id} has no key {} on this node, though a peer may",
            excerpt(first)
        )),
        (_, None) => None,
    };
    let next_round = match remove.round {
        Round::Only => None,
        Round::First if is_large => Some(batch.touches.iter().map(|key| key.to_string()).collect()),
        Round::First => warning.is_some().then_some(absent),
        Round::Second => (!batch.slots.is_empty()).then(Vec::new),
    };
    let output = next_round.map(|keys| json::strings(&keys).into()).unwrap_or_default();
    let response = Response { output, ..Response::default() }.warn(warning);
    Ok(pending::write(node, vec![batch], Some(remove.of), response))
}

/// The keys that `--all` or `--author` removes. A key that also has another author's value stays, and only
/// the dots of this author's writes to it are returned, to be ended.
fn select(table: Option<&Table>, author: Option<&str>) -> (Values, Dots) {
    let Some(table) = table else { return Default::default() };
    let mut keys = Values::new();
    let mut dots = Vec::new();
    for (key, _) in table.shown() {
        let writes = table.rivals_of(key).chain(table.get(key)).map(|slot| &slot.entry);
        let values = writes.filter(|entry| entry.content.value().is_some());
        let (meant, others): (Vec<&Entry>, _) =
            values.partition(|entry| author.is_none_or(|author| *author == *entry.author));
        if !others.is_empty() {
            dots.extend(meant.iter().map(|entry| entry.dot));
        } else if !meant.is_empty() {
            keys.push((key.clone(), None));
        }
    }
    (keys, dots.into())
}

/// The keys that a removal did not find.
fn absent_keys(Batch { id, slots, touches }: &Batch, tables: &Tables) -> Vec<String> {
    let mut with_tombstone = KeySet::default();
    for (key, _) in slots.iter().filter(|(_, slot)| slot.entry.is_tombstone()) {
        with_tombstone.add(key);
    }
    let is_absent = |key: &&Key| tables.value(id, key).is_none() && !with_tombstone.contains(key);
    touches.iter().filter(is_absent).map(|key| key.to_string()).collect()
}

/// Fails if one of the removed keys shows a value, and its removal is not listed as having lost.
fn check_removed(tables: &Tables, id: &TypeId, keys: &Values) -> Result<()> {
    let stays = |key: &&Key| {
        let writes = tables.writes_of(id, key);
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

/// The longest TTL that the keys' entries were written with. A tombstone lives no longer than that, because on a
/// Lua node the key's next write would have to outlive it. An entry from upstream has lost its first TTL.
fn longest_ttl(tables: &Tables, id: &TypeId, keys: &Values) -> Option<Duration> {
    let mut longest = None;
    for slot in
        keys.iter().filter_map(|(key, _)| tables.slot(id, key)).filter(|slot| !slot.is_hidden())
    {
        let life = slot.entry.life.filter(|_| slot.entry.firsthand)?;
        longest = longest.max(Some(life.deadline - life.born));
    }
    longest
}
