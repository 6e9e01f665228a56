//! `export` and `import` of multiwriter types.

use super::Service;
use super::edits::Values;
use crate::control::Request;
use crate::error::{Error, Result, excerpt};
use crate::json::{self, Members, Object};
use crate::state::{self, Insistence, Key, Keys, Kind, Slot, Table, TypeId, Write, shape};
use crate::store::Batch;
use crate::time::Instant;

const FORMAT: &str = "shared-state-export";

/// What an import would do.
#[derive(Default)]
pub(crate) struct Import {
    pub batches: Vec<Batch>,
    /// The entries in the file, and the keys that go because they are not.
    pub total: usize,
    pub pruned: usize,
    /// Those that differ from what this node shows, and are left out.
    pub behind: usize,
}

impl Import {
    /// A line for each key that it changes.
    pub fn preview(&self) -> String {
        let mut text = String::new();
        for Batch { id, slots, .. } in &self.batches {
            for (key, slot) in slots {
                let verb = if slot.entry.content.value().is_some() { "set" } else { "remove" };
                text += &format!("{verb} {} {}\n", id.name(), json::quote(key));
            }
        }
        text
    }

    /// What to say once so many slots are, or would be, stored.
    pub fn summary(&self, stored: usize) -> String {
        let (count, Self { total, pruned, behind, .. }) =
            (stored.saturating_sub(self.pruned), self);
        let mut text = format!("imported {count} of {total} entries");
        if *pruned > 0 {
            text += &format!(" and removed {pruned} others");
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
    /// The named multiwriter types, or all. A removal marker is an entry without `data`.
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
        file.text("format", FORMAT).raw("version", &1).open("types");
        for table in self.node.state.tables() {
            if is_named(table.id()) && table.id().kind() == Kind::Multiwriter {
                file.open(table.id().name());
                for (key, slot) in table.slots() {
                    file.raw(key, &shape::lua_entry(&slot.entry, None));
                }
                file.close();
            }
        }
        Ok(file.close().end())
    }

    /// The most bytes of an export. One can be larger than its state, since a character of a key may
    /// take six.
    pub(crate) fn import_limit(&self) -> usize {
        let limit = self.node.state.limits.bytes;
        (crate::input::for_import(limit) as u64).min(self.memory / 2).max(limit as u64) as usize
    }

    /// Checks an export, and works out what importing it changes.
    pub(super) fn read_backup(&mut self, request: &Request, now: Instant) -> Result<Import> {
        let text = json::decode(&request.body)?;
        json::check_width(text, 4, self.node.state.limits.entries())?;
        let file = Members::parse(text)?;
        if file.string("format").ok().as_deref() != Some(FORMAT) || file.integer("version") != Ok(1)
        {
            return Err(Error::input("that is not the output of 'shared-state export', version 1"));
        }
        let mut import = Import::default();
        for (name, entries) in Members::parse(file.require("types")?)?.0 {
            let id = TypeId::new(Kind::Multiwriter, &name)?;
            // Release 0.1.1 exports these like any other.
            if !id.is_builtin() {
                self.read_type(id, entries, request, &mut import, now)?;
            }
        }
        self.check_fit(&import.batches)?;
        Ok(import)
    }

    fn read_type(
        &mut self,
        id: TypeId,
        entries: &str,
        request: &Request,
        import: &mut Import,
        now: Instant,
    ) -> Result<()> {
        let (state, name) = (&self.node.state, id.name());
        state.check_writable(Some(&id))?;
        if self.is_partial(&id) {
            return Err(Error::input(format!("only a part of {id} is loaded: see 'status'")));
        }
        let (mut slots, mut values, mut named) = (Vec::new(), Values::new(), Keys::default());
        for (key, text) in Members::parse(entries).map_err(|error| error.about(name))?.0 {
            let about = |error: Error| error.about(&format!("{name}, key {}", excerpt(&key)));
            let slot = Slot::new(shape::read_multiwriter(text, true).map_err(about)?);
            let (key, content) = (state::key(&key)?, &slot.entry.content);
            let differs =
                state.slot(&id, &key).map_or(0, |s| s.entry.content.hash()) != content.hash();
            import.total += 1;
            if request.has("prune") {
                named.add(&key);
            }
            if request.has("overwrite") {
                values.extend(differs.then(|| (key, content.value().cloned())));
            } else if self.improves(&id, &key, &slot) {
                slots.push((key, slot));
            } else {
                import.behind += usize::from(differs);
            }
        }
        let held = state.table(&id).filter(|_| request.has("prune")).into_iter();
        for (key, slot) in held.flat_map(Table::slots) {
            if slot.entry.content.value().is_some() && !named.contains(key) {
                import.pruned += 1;
                values.push((key.clone(), None));
            }
        }
        let write = Write { id, values, ttl: 0, wall: self.machine.wall_clock() };
        let mut batch = self.node.prepare(write, Insistence::Never, now)?;
        batch.slots.append(&mut slots);
        import.batches.push(batch);
        Ok(())
    }

    /// Refuses what this node could not have come to hold by itself.
    fn check_fit(&self, batches: &[Batch]) -> Result<()> {
        let state = &self.node.state;
        let (limits, mut large, mut small, mut new) = (state.limits, 0, 0, 0);
        for Batch { id, slots, .. } in batches {
            let held = |key: &Key| state.slot(id, key).map_or(0, |held| held.weight(key));
            let sums = |(a, b), (key, slot): &(Key, Slot)| (a + slot.weight(key), b + held(key));
            let (added, freed): (usize, usize) = slots.iter().fold((0, 0), sums);
            let (growth, table) = (added.saturating_sub(freed), state.table(id));
            let is_small = growth + table.map_or(0, Table::bytes) <= limits.small();
            *if is_small { &mut small } else { &mut large } += growth;
            new += usize::from(
                table.is_none() && slots.iter().any(|s| s.1.entry.content.value().is_some()),
            );
            state.check_room(id, if is_small { growth } else { large }, true)?;
        }
        // A node holds up to that many types of its own, beside as many of its peers'.
        if new > 0 && state.own_types() + new > 2 * limits.types {
            return Err(Error::input(format!("that passes the limit of {} types", limits.types)));
        }
        let has_large = large > 0 || state.tables().iter().any(|t| t.bytes() > limits.small());
        let spared = if has_large { small.min(limits.overdraft()) } else { 0 };
        if large + small - spared > state.room(true) {
            return Err(state.lack_of_room());
        }
        Ok(())
    }

    /// Whether an imported slot moves its key forward. An old entry of this node's does not beat
    /// what it has written since a reflash.
    fn improves(&self, id: &TypeId, key: &str, slot: &Slot) -> bool {
        let state = &self.node.state;
        // An export has no signatures.
        (state.policy.admins.is_empty() || !state.is_protected(id))
            && !state.is_gone(id, key, &slot.entry)
            && state.slot(id, key).is_none_or(|held| {
                let own = held.is_own() && slot.entry.author == state.hostname;
                !own && slot.entry.rank() > held.entry.rank()
            })
    }
}
