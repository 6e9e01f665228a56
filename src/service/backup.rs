//! `export` and `import` of multiwriter types.

use super::Service;
use crate::error::{Error, Result, excerpt};
use crate::json::{self, Members, Object};
use crate::state::{self, Key, Kind, Slot, TypeId, shape};
use crate::store::Batch;

const FORMAT: &str = "shared-state-export";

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
            if self.node.state.table(&TypeId::new(Kind::Multiwriter, name)?).is_none() {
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

    /// Checks an export, and returns what of it moves a key forward and the number of its entries.
    pub(super) fn read_backup(&self, body: Vec<u8>) -> Result<(Vec<Batch>, usize)> {
        let text = json::decode(&body)?;
        json::check_width(text, 4, self.node.state.limits.entries())?;
        let file = Members::parse(text)?;
        if file.string("format").ok().as_deref() != Some(FORMAT) || file.integer("version") != Ok(1)
        {
            return Err(Error::input("that is not the output of 'shared-state export', version 1"));
        }
        let (mut batches, mut total, mut growth) = (Vec::new(), 0, 0);
        for (name, entries) in Members::parse(file.require("types")?)?.0 {
            let id = TypeId::new(Kind::Multiwriter, &name)?;
            if self.node.store.durable.partial().any(|partial| *partial == id) {
                return Err(Error::input(format!("only a part of {id} is loaded: see 'status'")));
            }
            let mut slots: Vec<(Key, Slot)> = Vec::new();
            for (key, text) in Members::parse(entries).map_err(|error| error.about(&name))?.0 {
                let about = |error: Error| error.about(&format!("{name}, key {}", excerpt(&key)));
                let slot = Slot::new(shape::read_multiwriter(text, true).map_err(about)?);
                total += 1;
                if self.improves(&id, &key, &slot) {
                    let held = self.node.state.slot(&id, &key).map_or(0, |held| held.weight(&key));
                    growth += slot.weight(&key).saturating_sub(held);
                    slots.push((state::key(&key)?, slot));
                }
            }
            self.node.state.check_room(&id, growth, true)?;
            batches.push(Batch { id, slots, touches: Vec::new() });
        }
        let new = batches.iter().filter(|batch| self.node.state.table(&batch.id).is_none()).count();
        let limit = self.node.state.limits.types;
        if new > 0 && self.node.state.own_types() + new > limit {
            return Err(Error::input(format!("that passes the limit of {limit} types")));
        }
        Ok((batches, total))
    }

    /// Whether an imported slot moves its key forward. An old entry of this node's does not beat
    /// what it has written since a reflash.
    fn improves(&self, id: &TypeId, key: &str, slot: &Slot) -> bool {
        self.node.state.slot(id, key).is_none_or(|held| {
            let own = held.is_own() && slot.entry.author == self.node.state.hostname;
            !own && slot.entry.rank() > held.entry.rank()
        })
    }
}
