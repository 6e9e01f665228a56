//! `import`: merging an export as if it came from a peer or, with `--overwrite`, writing its values anew.

use super::pending::{Begun, ImportSummary, Pending};
use super::{conditions, export};
use crate::codec::json;
use crate::codec::json::Members;
use crate::control::Import;
use crate::entry;
use crate::entry::upstream::shape;
use crate::entry::{Entry, Key, KeySet, Kind, Slot, Slots, TypeId, Value};
use crate::error::{Error, Result, excerpt};
use crate::node::Node;
use crate::state::combine::combine;
use crate::state::merge::{Endings, Fate};
use crate::state::write::Values;
use crate::state::writes_by_key::live_weight;
use crate::state::{
    Limits, Rewrite, State, Table, Tables, Write, Writer, WritesByKey, merge, room,
};
use crate::store::Batch;
use crate::time::Instant;

/// What an export has of one type, as JSON. A type without `entries` was dropped.
struct Part<'a> {
    entries: Option<&'a str>,
    rivals: Option<&'a str>,
    endings: Option<&'a str>,
}

/// What an import would do.
#[derive(Default)]
struct Plan {
    batches: Vec<Batch>,
    /// The keys that the file's endings remove.
    ended: Vec<(TypeId, Key)>,
    summary: ImportSummary,
}

pub fn begin(node: &mut Node, flags: &Import, input: Vec<u8>, now: Instant) -> Result<Begun> {
    let mut plan = Plan::default();
    for (name, part) in split(json::decode(&input)?, flags, node.state.room.limits)? {
        let id = TypeId::new(Kind::Multiwriter, &name)?;
        // The first release also exported the built-in types that it relayed.
        if id.clone().for_users().is_ok()
            && (part.entries.is_some() || takes_unsigned(&node.state, &id))
        {
            plan.add_type(node, id, &part, flags, now)?;
        }
    }
    drop(input);
    check_fit(&node.state, &plan.batches)?;
    plan.summary.ended = plan.ended.len();
    if flags.dry_run {
        return Ok((Pending::Done(Ok(plan.preview()).into()), None));
    }
    let (commit, job) = node.begin_commit(plan.batches);
    Ok((Pending::Import { commit, summary: plan.summary }, job))
}

/// Checks that a text is an export, and splits it by type.
fn split<'a>(text: &'a str, flags: &Import, limits: Limits) -> Result<Vec<(String, Part<'a>)>> {
    json::check_width(text, 4, limits.entries())?;
    let file = Members::parse(text)?;
    if file.string("format").ok().as_deref() != Some(export::FORMAT)
        || !matches!(file.integer("version"), Ok(1 | export::VERSION))
    {
        return Err(Error::input(
            "that is not the output of 'shared-state export', version 1 or 2",
        ));
    }
    let section = |name| Members::parse(file.get(name).unwrap_or_default());
    let types = Members::parse(file.require("types")?)?;
    let rivals = section("rivals")?;
    let endings = section("endings")?;
    let mut parts = Vec::new();
    for (name, entries) in types.0 {
        let part =
            Part { entries: Some(entries), rivals: rivals.get(&name), endings: endings.get(&name) };
        parts.push((name, part));
    }
    for (name, endings) in section("dropped")?.0 {
        if !flags.overwrite {
            parts.push((name, Part { entries: None, rivals: None, endings: Some(endings) }));
        }
    }
    Ok(parts)
}

impl Plan {
    fn add_type(
        &mut self,
        node: &mut Node,
        id: TypeId,
        part: &Part<'_>,
        flags: &Import,
        now: Instant,
    ) -> Result<()> {
        let tables = &node.state.tables;
        let name = id.name();
        node.state.room.check_writable(Some(&id))?;
        if node.store.is_partial(&id) {
            return Err(conditions::partly_loaded(&id));
        }
        let read = |key: &str, text| {
            let entry = shape::read_exported(key, text)
                .map_err(|error| error.about(&format!("{name}, key {}", excerpt(key))))?;
            Ok::<_, Error>((entry::key(key)?, Slot::new(entry)))
        };
        // The file's own writes that are new here, and the new writes that `--overwrite` and `--prune` make.
        let mut merged = Slots::new();
        let mut rewritten = Values::new();
        let mut keys_in_file = KeySet::default();
        let merges = !flags.overwrite && takes_unsigned(&node.state, &id);
        if merges && let Some(endings) = part.endings {
            let mut held = tables.endings(&id).all.to_vec();
            merged = export::read_endings(endings).map_err(|error| error.about(name))?;
            merged.retain(|(_, ending)| merge::merge_ending(&mut held, ending.clone()));
        }
        let mut rivals = WritesByKey::default();
        for rival in json::elements(part.rivals.unwrap_or_default())? {
            for (key, text) in Members::parse(rival)?.0 {
                let (key, slot) = read(&key, text)?;
                let writes = rivals.of(&key).cloned().chain([slot]).collect();
                rivals.set(&key, writes);
            }
        }
        for (key, text) in
            Members::parse(part.entries.unwrap_or_default()).map_err(|error| error.about(name))?.0
        {
            let (key, slot) = read(&key, text)?;
            let combination = rivals
                .shown(&key)
                .and_then(|_| combine(&mut [&slot].into_iter().chain(rivals.of(&key))));
            let value = combination.map_or(slot.entry.content.clone(), |it| it.shown.content);
            let value = value.value();
            let differs = tables.value(&id, &key).map(Value::text) != value.map(Value::text);
            self.summary.total += 1;
            if flags.prune {
                keys_in_file.add(&key);
            }
            if merges && is_new(tables, &id, &key, &slot.entry) {
                merged.push((key, slot));
            } else if differs && flags.overwrite {
                rewritten.push((key, value.cloned()));
            } else if differs {
                self.summary.behind += 1;
            }
        }
        for (key, slot) in rivals.iter().filter(|_| merges) {
            self.summary.total += 1;
            if is_new(tables, &id, key, &slot.entry) {
                merged.push((key.clone(), slot.clone()));
            }
        }
        if let Some(table) = tables.get(&id) {
            for (key, slot) in table.slots().filter(|_| flags.prune && part.entries.is_some()) {
                if slot.entry.content.value().is_some() && !keys_in_file.contains(key) {
                    self.summary.pruned += 1;
                    rewritten.push((key.clone(), None));
                }
            }
            for key in keys_ended_by(&merged, table) {
                if keys_in_file.contains(&key) || !flags.prune {
                    self.ended.push((id.clone(), key));
                }
            }
        }
        let write = Write {
            wall: node.machine.wall_clock(),
            rewrite: Rewrite::Always,
            ..Write::new(id, rewritten)
        };
        let mut batch = node.prepare_batch(write, now)?;
        batch.slots.append(&mut merged);
        self.batches.push(batch);
        Ok(())
    }

    /// The output of `--dry-run`: a line for each key that would change, and then the summary.
    fn preview(&self) -> String {
        let mut text = String::new();
        let mut count = 0;
        for Batch { id, slots, .. } in &self.batches {
            for (key, slot) in slots.iter().filter(|(_, slot)| slot.entry.ends().is_none()) {
                let verb = if slot.entry.content.value().is_some() { "set" } else { "remove" };
                text += &format!("{verb} {} {}\n", id.name(), json::quote(key));
                count += 1;
            }
        }
        for (id, key) in &self.ended {
            text += &format!("remove {} {}\n", id.name(), json::quote(key));
        }
        text + "would have " + &self.summary.describe(count)
    }
}

/// Whether an export's writes can go into a type as they are. They have no signatures.
fn takes_unsigned(state: &State, id: &TypeId) -> bool {
    state.room.keeps(id) && (state.trust.admins.is_empty() || !state.tables.is_protected(id))
}

/// Whether this node would hold an imported write, and does not hold it yet.
fn is_new(tables: &Tables, id: &TypeId, key: &str, entry: &Entry) -> bool {
    let makes_needless = |held: &Slot| {
        if held.entry.dot == entry.dot {
            !entry.improves_on(&held.entry)
        } else {
            merge::is_outdated(entry, &held.entry)
        }
    };
    tables.endings(id).fate(key, entry) == Fate::Live
        && !tables.writes_of(id, key).iter().any(makes_needless)
}

/// The keys of a table that lose all their values to the endings among the `imported` slots, and get nothing
/// in their place.
fn keys_ended_by(imported: &Slots, table: &Table) -> Vec<Key> {
    let mut all = Vec::new();
    let mut written = KeySet::default();
    for (key, slot) in imported {
        if slot.entry.ends().is_some() {
            all.push(slot.clone());
        } else {
            written.add(key);
        }
    }
    let endings = Endings { all: &all, rules: None };
    let mut ended = Vec::new();
    for (key, shown) in table.slots().filter(|_| !all.is_empty()) {
        let mut values = table.writes().of(key).filter(|it| !it.entry.is_tombstone());
        if !shown.entry.is_tombstone()
            && !written.contains(key)
            && values.all(|it| endings.fate(key, &it.entry) != Fate::Live)
        {
            ended.push(key.clone());
        }
    }
    ended
}

/// Refuses an import that is larger than what this node could have come to hold through writes and peers.
fn check_fit(State { tables, room, .. }: &State, batches: &[Batch]) -> Result<()> {
    let limits = room.limits;
    // The growth of the large types and of the small ones, and the number of new types.
    let (mut large, mut small, mut new_types) = (0, 0, 0);
    for Batch { id, slots, .. } in batches {
        let (mut added, mut freed) = (0_usize, 0);
        for (key, slot) in slots.iter().filter(|(_, slot)| slot.entry.ends().is_none()) {
            added += slot.weight(key);
            freed += live_weight(key, &tables.writes_of(id, key));
        }
        let growth = added.saturating_sub(freed);
        let is_small = growth + tables.get(id).map_or(0, Table::bytes) <= limits.small();
        if is_small {
            small += growth;
        } else {
            large += growth;
        }
        if !tables.holds(id) && slots.iter().any(|(_, slot)| slot.entry.content.value().is_some()) {
            new_types += 1;
        }
        if added > 0 {
            room.check(tables, id, if is_small { growth } else { large }, Writer::Local)?;
        }
    }
    // A node may hold that many types of its own, and as many again from its peers.
    if new_types > 0 && room::own_types(tables) + new_types > 2 * limits.types {
        return Err(Error::input(format!("that passes the limit of {} types", limits.types)));
    }
    let has_large = large > 0 || tables.visible().any(|table| table.bytes() > limits.small());
    let overdraft = if has_large { small.min(limits.overdraft()) } else { 0 };
    if large + small - overdraft > room.left(tables, Writer::Local) {
        return Err(room.limit_reached());
    }
    Ok(())
}
