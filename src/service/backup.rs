//! `export` and `import` of multiwriter types.

use super::Service;
use super::edits::Values;
use crate::binary::{Put, Reader, hash};
use crate::control::Request;
use crate::engine::Instant;
use crate::error::{Error, Result, excerpt};
use crate::json::{Members, Object};
use crate::state::merge::{Endings, Fate};
use crate::state::{
    Insistence, Key, KeySet, Kind, Slot, Slots, Table, TypeId, Value, Write, live_weight, merge,
    record, shape,
};
use crate::store::Batch;
use crate::{json, state};

const FORMAT: &str = "shared-state-export";
/// Version 1 had only `types`, and no names.
const VERSION: i64 = 2;

/// What an import would do.
#[derive(Default)]
pub struct Import {
    pub batches: Vec<Batch>,
    /// The entries in the file, and the keys that go because they are not.
    pub total: usize,
    pub pruned: usize,
    /// The keys that go because they had gone where the export was made, and that it has no tombstone of.
    pub ended: Vec<(TypeId, Key)>,
    /// Those that differ from what this node shows, and are left out.
    pub behind: usize,
}

impl Import {
    /// A line for each key that it changes.
    pub fn preview(&self) -> String {
        let mut text = String::new();
        for Batch { id, slots, .. } in &self.batches {
            for (key, slot) in slots.iter().filter(|(_, slot)| slot.entry.ends().is_none()) {
                let verb = if slot.entry.content.value().is_some() { "set" } else { "remove" };
                text += &format!("{verb} {} {}\n", id.name(), json::quote(key));
            }
        }
        for (id, key) in &self.ended {
            text += &format!("remove {} {}\n", id.name(), json::quote(key));
        }
        text
    }

    /// What to say once so many slots are, or would be, stored.
    pub fn summary(&self, stored: usize) -> String {
        let (count, Self { total, pruned, behind, .. }) =
            (stored.saturating_sub(self.pruned), self);
        let mut text = format!("imported {count} of {total} entries");
        if let others @ 1.. = pruned + self.ended.len() {
            text += &format!(" and removed {others} others");
        }
        text += "; this node had the others or later ones";
        if *behind > 0 {
            text +=
                &format!(", or has dropped or protected them; --overwrite would put {behind} back");
        }
        text
    }
}

impl Service {
    /// The named multiwriter types, or all. A removal tombstone is an entry without `data`.
    pub(super) fn export(&self, names: &[String]) -> Result<String> {
        let is_named = |id: &TypeId| names.is_empty() || names.iter().any(|name| name == id.name());
        if let Some(id) = self.node.store.durable.partial().find(|id| is_named(id)) {
            return Err(Error::input(format!(
                "the backup would lack a part of {id}, which is past the state limit: raise \
                 option max_state_kib, or copy its files"
            )));
        }
        for name in names {
            if self.node.state.table(&TypeId::new(Kind::Multiwriter, name)?.for_users()?).is_none()
            {
                return Err(Error::input(format!("this node has no multiwriter type {name}")));
            }
        }
        let mut file = Object::with_capacity(self.node.state.bytes());
        file.text("format", FORMAT).raw("version", &VERSION);
        let state = &self.node.state;
        let is_exported =
            |id: &TypeId| is_named(id) && id.kind() == Kind::Multiwriter && !id.is_builtin();
        let tables = || state.all_tables().filter(|table| is_exported(table.id()));
        file.open("types");
        for table in tables().filter(|table| !table.is_empty()) {
            file.open(table.id().name());
            table.slots().for_each(|(key, slot)| {
                _ = file.raw(key, &shape::lua_entry(key, &slot.entry, None))
            });
            file.close();
        }
        file.close().open("rivals");
        for table in tables().filter(|table| table.rivals().next().is_some()) {
            let rival = |(key, slot): (&Key, &Slot)| {
                Object::default().raw(key, &shape::lua_entry(key, &slot.entry, None)).end()
            };
            file.raw(
                table.id().name(),
                &json::array(&table.rivals().map(rival).collect::<Vec<_>>()),
            );
        }
        for (section, is_dropped) in [("endings", false), ("dropped", true)] {
            file.close().open(section);
            for table in tables()
                .filter(|table| !table.endings().is_empty() && table.is_empty() == is_dropped)
            {
                let mut records = Vec::new();
                table
                    .endings()
                    .iter()
                    .for_each(|it| record::encode(&mut records, "", &it.entry, true, 0));
                records.word(hash(&records));
                file.text(table.id().name(), &hex::encode(records));
            }
        }
        Ok(file.close().end())
    }

    /// The most bytes of an export. One can be larger than its state, since a character of a key may
    /// take six.
    pub fn import_limit(&self) -> usize {
        let limit = self.node.state.limits.bytes;
        (crate::input::for_import(limit) as u64).min(self.memory / 2).max(limit as u64) as usize
    }

    /// Checks an export, and works out what importing it changes.
    pub(super) fn read_backup(&mut self, request: &Request, now: Instant) -> Result<Import> {
        let text = json::decode(&request.body)?;
        json::check_width(text, 4, self.node.state.limits.entries())?;
        let file = Members::parse(text)?;
        if file.string("format").ok().as_deref() != Some(FORMAT)
            || !matches!(file.integer("version"), Ok(1 | VERSION))
        {
            return Err(Error::input(
                "that is not the output of 'shared-state export', version 1 or 2",
            ));
        }
        let section = |name| Members::parse(file.get(name).unwrap_or_default());
        let (types, rivals, endings) =
            (Members::parse(file.require("types")?)?, section("rivals")?, section("endings")?);
        let mut all = Vec::new();
        for (name, entries) in types.0 {
            let parts = Parts {
                entries: Some(entries),
                rivals: rivals.get(&name),
                endings: endings.get(&name),
            };
            all.push((name, parts));
        }
        for (name, endings) in
            section("dropped")?.0.into_iter().filter(|_| !request.has("overwrite"))
        {
            all.push((name, Parts { entries: None, rivals: None, endings: Some(endings) }));
        }
        let mut import = Import::default();
        for (name, parts) in all {
            let id = TypeId::new(Kind::Multiwriter, &name)?;
            // The first release exported the built-in types that it relayed.
            if id.clone().for_users().is_ok()
                && (parts.entries.is_some() || self.takes_as_they_are(&id))
            {
                self.read_type(id, &parts, request, &mut import, now)?;
            }
        }
        self.check_fit(&import.batches)?;
        Ok(import)
    }

    fn read_type(
        &mut self,
        id: TypeId,
        parts: &Parts<'_>,
        request: &Request,
        import: &mut Import,
        now: Instant,
    ) -> Result<()> {
        let (state, name) = (&self.node.state, id.name());
        state.check_writable(Some(&id))?;
        if self.is_partial(&id) {
            return Err(Error::input(format!("only a part of {id} is loaded: see 'status'")));
        }
        let (mut slots, mut values, mut named) = (Slots::new(), Values::new(), KeySet::default());
        let read = |key: &str, text| {
            let entry = shape::read_exported(key, text);
            let entry =
                entry.map_err(|error| error.about(&format!("{name}, key {}", excerpt(key))))?;
            Ok::<_, Error>((state::key(key)?, Slot::new(entry)))
        };
        let merges = !request.has("overwrite") && self.takes_as_they_are(&id);
        if merges {
            let endings =
                parts.endings.map(read_endings).transpose().map_err(|error| error.about(name))?;
            let mut held = state.sieve(&id).endings.to_vec();
            slots.extend(
                endings
                    .into_iter()
                    .flatten()
                    .filter(|(_, ending)| merge::merge_ending(&mut held, ending.clone())),
            );
        }
        for (key, text) in
            Members::parse(parts.entries.unwrap_or_default()).map_err(|error| error.about(name))?.0
        {
            let (key, slot) = read(&key, text)?;
            let content = &slot.entry.content;
            let shown = state.slot(&id, &key).and_then(|slot| slot.entry.content.value());
            let differs = shown.map(Value::text) != content.value().map(Value::text);
            import.total += 1;
            if request.has("prune") {
                named.add(&key);
            }
            if request.has("overwrite") {
                values.extend(differs.then(|| (key, content.value().cloned())));
            } else if merges && self.is_news(&id, &key, &slot) {
                slots.push((key, slot));
            } else {
                import.behind += usize::from(differs);
            }
        }
        for rival in json::elements(parts.rivals.filter(|_| merges).unwrap_or_default())? {
            for (key, text) in Members::parse(rival)?.0 {
                import.total += 1;
                slots.extend(
                    Some(read(&key, text)?).filter(|(key, slot)| self.is_news(&id, key, slot)),
                );
            }
        }
        let held = state
            .table(&id)
            .filter(|_| request.has("prune") && parts.entries.is_some())
            .into_iter();
        for (key, slot) in held.flat_map(Table::slots) {
            if slot.entry.content.value().is_some() && !named.contains(key) {
                import.pruned += 1;
                values.push((key.clone(), None));
            }
        }
        import.ended.extend(
            ended_by(&slots, state.table(&id))
                .into_iter()
                .filter(|key| named.contains(key) || !request.has("prune"))
                .map(|key| (id.clone(), key)),
        );
        let (wall, insists) = (self.machine.wall_clock(), Insistence::Always);
        let write = Write { wall, insists, ..Write::new(id, values) };
        let mut batch = self.node.prepare(write, now)?;
        batch.slots.append(&mut slots);
        import.batches.push(batch);
        Ok(())
    }

    /// Refuses what this node could not have come to hold by itself.
    fn check_fit(&self, batches: &[Batch]) -> Result<()> {
        let state = &self.node.state;
        let (limits, mut large, mut small, mut new) = (state.limits, 0, 0, 0);
        for Batch { id, slots, .. } in batches {
            let held = |key: &Key| live_weight(key, &state.writes_of(id, key));
            let sums = |(a, b), (key, slot): &(Key, Slot)| (a + slot.weight(key), b + held(key));
            let keyed = slots.iter().filter(|(_, slot)| slot.entry.ends().is_none());
            let (added, freed): (usize, usize) = keyed.fold((0, 0), sums);
            let (growth, table) = (added.saturating_sub(freed), state.table(id));
            let is_small = growth + table.map_or(0, Table::bytes) <= limits.small();
            *if is_small { &mut small } else { &mut large } += growth;
            new += usize::from(
                !state.holds(id) && slots.iter().any(|s| s.1.entry.content.value().is_some()),
            );
            if added > 0 {
                state.check_room(id, if is_small { growth } else { large }, true)?;
            }
        }
        // A node holds up to that many types of its own, beside as many of its peers'.
        if new > 0 && state.own_types() + new > 2 * limits.types {
            return Err(Error::input(format!("that passes the limit of {} types", limits.types)));
        }
        let has_large = large > 0 || state.tables().any(|t| t.bytes() > limits.small());
        let spared = if has_large { small.min(limits.overdraft()) } else { 0 };
        if large + small - spared > state.room(true) {
            return Err(state.lack_of_room());
        }
        Ok(())
    }

    /// Whether an export's writes can go into a type unchanged. They have no signatures.
    fn takes_as_they_are(&self, id: &TypeId) -> bool {
        let state = &self.node.state;
        state.policy.keeps.has(id) && (state.policy.admins.is_empty() || !state.is_protected(id))
    }

    /// Whether this node would hold an imported write, and does not yet.
    fn is_news(&self, id: &TypeId, key: &str, slot: &Slot) -> bool {
        let (state, entry) = (&self.node.state, &slot.entry);
        let makes_needless = |held: &Slot| match held.entry.dot == entry.dot {
            true => !entry.improves_on(&held.entry),
            false => merge::is_outdated(entry, &held.entry),
        };
        state.sieve(id).fate(key, entry) == Fate::Live
            && !state.writes_of(id, key).iter().any(makes_needless)
    }
}

/// What an export has of one type. Without `entries`, the type was dropped.
struct Parts<'a> {
    entries: Option<&'a str>,
    rivals: Option<&'a str>,
    endings: Option<&'a str>,
}

/// The keys of a table whose values all end by the endings among imported `slots`, with nothing in
/// their place.
fn ended_by(slots: &Slots, table: Option<&Table>) -> Vec<Key> {
    let (mut endings, mut written) = (Vec::new(), KeySet::default());
    for (key, slot) in slots {
        match slot.entry.ends() {
            Some(_) => endings.push(slot.clone()),
            None => _ = written.add(key),
        }
    }
    let (sieve, mut ended) = (Endings { endings: &endings, rules: None }, Vec::new());
    for (key, shown) in table.filter(|_| !endings.is_empty()).into_iter().flat_map(Table::slots) {
        let mut values = table
            .into_iter()
            .flat_map(|table| table.writes().of(key))
            .filter(|it| !it.entry.is_tombstone());
        if !shown.entry.is_tombstone()
            && !written.contains(key)
            && values.all(|it| sieve.fate(key, &it.entry) != Fate::Live)
        {
            ended.push(key.clone());
        }
    }
    ended
}

/// They have a checksum, since a damaged one could end any write.
fn read_endings(text: &str) -> Result<Slots> {
    let bytes = hex::decode(json::string(text)?).unwrap_or_default();
    let intact = bytes
        .split_last_chunk()
        .filter(|(records, check)| hash(records) == u64::from_be_bytes(**check));
    let mut input = Reader(intact.ok_or_else(|| Error::input("its endings are damaged"))?.0);
    let (mut decoder, mut endings) = (record::Decoder::new(Kind::Multiwriter, 0), Slots::new());
    while !input.is_empty() {
        let (key, entry) = decoder.decode(input.bytes()?)?;
        endings.extend(entry.ends().is_some().then(|| (key, Slot::new(entry))));
    }
    Ok(endings)
}
