//! Entries, their order, types and digests. There is no I/O here: time arrives as arguments, and
//! randomness as a seed.

pub(crate) mod builtin;
mod conflicts;
mod entry;
mod gone;
pub mod limits;
mod lineage;
mod merge;
mod name;
mod pool;
mod reclaim;
pub mod record;
mod republish;
mod room;
pub mod shape;
mod slot;
mod sorted;
mod table;
#[cfg(test)]
mod tests;
pub(crate) mod trust;
mod value;
mod write;

use std::rc::Rc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

pub(crate) use builtin::Builtin;
pub use entry::{Content, Entry, FORTUNES, Life};
pub(crate) use gone::Gone;
pub use limits::Limits;
pub use merge::Outcome;
pub use name::{Key, Kind, TypeId, key};
pub(crate) use reclaim::{Consent, GONE, RECORDS_FULL};
pub(crate) use republish::Republisher;
pub(crate) use room::{Policy, Selection};
pub use slot::{RECORD_GRACE, REWRITES, Slot, Visibility};
pub(crate) use sorted::{Keys, Sorted};
pub use table::{Span, Table};
#[doc(hidden)]
pub use trust::Identity;
pub(crate) use value::Lens;
pub use value::Value;
pub(crate) use write::Insistence;
pub use write::Write;

pub use crate::released::state::*;

/// Milliseconds on the node's monotonic clock. An entry can be older than the boot, so it is signed.
pub type Millis = i64;

/// Expiry scans a type at most this often, so that a mass expiry costs few scans.
const EXPIRY_STEP: Millis = 100;

/// The sooner of two optional times.
pub fn earliest(first: Option<Millis>, second: Option<Millis>) -> Option<Millis> {
    first.into_iter().chain(second).min()
}

/// Why a slot changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A write on this node.
    Local,
    /// This node repeated a write above an entry that must not win.
    Rewrite,
    /// An entry from the native peer with this id.
    Peer(u64),
    /// An entry from an upstream peer.
    Import,
    /// The entry's time ran out.
    Expiry,
    /// Something that concerns this node alone, such as a leftover being loaded, or an entry
    /// being taken away because its type was dropped.
    Upkeep,
}

/// One change to a slot, for the store, the peers, the hooks and the history.
#[derive(Clone, Debug)]
pub struct Change {
    /// The type.
    pub id: TypeId,
    /// The key.
    pub key: Key,
    /// Why it changed.
    pub cause: Cause,
    /// Whether users see another value or author than before. A refresh is not visible.
    pub visible: bool,
    /// The entry that users saw before, if the change is visible.
    pub replaced: Option<Box<Entry>>,
}

/// Every type that a node holds.
pub struct State {
    /// Sorted by id. No table is empty after [`State::expire`].
    tables: Vec<Table>,
    /// By [`Builtin`]. They count in `digest`, and not in `bytes`.
    builtin: Vec<Table>,
    reclaimed: reclaim::Reclaimed,
    pub(crate) trust: trust::Trust,
    digest: u64,
    bytes: usize,
    changes: Vec<Change>,
    pool: pool::Pool,
    random: StdRng,
    /// This run's name in lineages, and the number of its writes.
    pub(crate) run: u32,
    writes: u64,
    /// Of its last multiwriter write.
    depth: u64,
    pub(crate) policy: Policy,
    /// The names that have hooks on this node. They are favoured like the registered types.
    pub(crate) hooked: Vec<String>,
    /// See [`Machine::is_older`](crate::machine::Machine::is_older).
    pub(crate) is_older: bool,
    /// Only a whole node does. A program that merges tables by itself would never see the list, and
    /// its digests would differ.
    pub(crate) lists_conflicts: bool,
    /// The bytes kept free for a write that is on its way to flash.
    pub(crate) promised: usize,
    /// The bytes that the last entry which was refused at a limit would have needed.
    pub(crate) refused: Option<usize>,
    /// The author of this node's writes.
    pub hostname: Rc<str>,
    /// How much it holds.
    pub limits: Limits,
    /// The types registered on this node. They find room even when other types have taken it all.
    pub registered: Vec<TypeId>,
    /// Set when another node has replaced a write of this one's under the same hostname.
    pub namesake: bool,
}

impl Change {
    /// What users are told has happened, and the entry that the key has now.
    pub(crate) fn event<'a>(&self, state: &'a State) -> (&'static str, Option<&'a Entry>) {
        let slot = state.slot(&self.id, &self.key).filter(|slot| !slot.is_hidden());
        let event = match slot.map(|slot| slot.entry.content.value()) {
            Some(Some(_)) => "set",
            None if self.cause != Cause::Upkeep => "expired",
            _ => "removed",
        };
        (event, slot.map(|slot| &slot.entry))
    }
}

impl State {
    /// An empty state, whose fortunes follow from `seed`.
    pub fn new(hostname: &str, seed: [u8; 32]) -> Self {
        let mut random = StdRng::from_seed(seed);
        Self {
            run: random.next_u32(),
            writes: 0,
            depth: 0,
            policy: Policy::default(),
            hooked: Vec::new(),
            is_older: false,
            lists_conflicts: false,
            builtin: Builtin::ALL.into_iter().map(|which| Table::new(which.into())).collect(),
            reclaimed: reclaim::Reclaimed::default(),
            trust: trust::Trust::default(),
            promised: 0,
            refused: None,
            tables: Vec::new(),
            digest: 0,
            bytes: 0,
            changes: Vec::new(),
            pool: pool::Pool::default(),
            random,
            hostname: hostname.into(),
            limits: Limits::default(),
            registered: Vec::new(),
            namesake: false,
        }
    }

    /// Every type, in order.
    pub fn tables(&self) -> &[Table] {
        &self.tables
    }

    /// The same, after the built-in ones that have entries.
    pub(crate) fn all_tables(&self) -> impl Iterator<Item = &Table> {
        self.builtin.iter().filter(|table| table.bytes() > 0).chain(&self.tables)
    }

    fn table_mut(&mut self, id: &TypeId) -> &mut Table {
        if let Some(which) = Builtin::of(id) {
            return &mut self.builtin[which as usize];
        }
        let index = self.position(id).unwrap_or_else(|index| {
            self.tables.insert(index, Table::new(id.clone()));
            index
        });
        &mut self.tables[index]
    }

    fn position(&self, id: &TypeId) -> Result<usize, usize> {
        self.tables.binary_search_by(|table| table.id().cmp(id))
    }

    /// One type, if the node holds anything of it.
    pub fn table(&self, id: &TypeId) -> Option<&Table> {
        let own = self.position(id).ok().map(|index| &self.tables[index]);
        own.or_else(|| Some(self.builtin(Builtin::of(id)?)))
    }

    /// One key's slot, whoever sees it.
    pub fn slot(&self, id: &TypeId, key: &str) -> Option<&Slot> {
        self.table(id)?.get(key)
    }

    /// A digest of every live entry. Nodes that agree have the same one.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// The bytes that count against the state limit.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The changes since the last call, oldest first.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// Sets a slot as it is, without limits and without announcing a change.
    pub fn restore(&mut self, id: &TypeId, key: &Key, slot: Slot) {
        self.set(id, key, Some(slot));
    }

    pub(crate) fn set(&mut self, id: &TypeId, key: &Key, mut slot: Option<Slot>) -> Option<Slot> {
        slot.iter_mut().for_each(|slot| self.pool.share(&mut slot.entry, self.bytes));
        let table = self.table_mut(id);
        let (share, bytes) = (table.share(), table.bytes());
        let earlier = table.set(key, slot);
        let (new_share, new_bytes) = (table.share(), table.bytes());
        self.digest = self.digest.wrapping_sub(share).wrapping_add(new_share);
        if !id.is_builtin() {
            self.bytes = self.bytes + new_bytes - bytes;
        }
        earlier
    }

    /// Sets a slot and announces the change.
    pub fn replace(&mut self, id: &TypeId, key: &Key, slot: Slot, cause: Cause, now: Millis) {
        let face = |slot: &Slot| {
            let shown = !slot.is_hidden();
            shown.then(|| (slot.entry.content.hash(), slot.entry.author.clone()))
        };
        let after = face(&slot);
        if cause != Cause::Local && !id.is_builtin() && self.guard(id).is_some() {
            self.note_displacing(id, key, &slot.entry, now);
        }
        let earlier = self.set(id, key, Some(slot));
        let visible = earlier.as_ref().and_then(face) != after;
        if visible {
            self.table_mut(id).changed = Some(now);
            self.reclaimed.note_change(id, key);
        }
        let replaced =
            earlier.filter(|slot| visible && !slot.is_hidden()).map(|slot| Box::new(slot.entry));
        self.changes.push(Change { id: id.clone(), key: key.clone(), cause, visible, replaced });
        match Builtin::of(id) {
            Some(Builtin::Gone) => self.follow_record(key, now),
            Some(Builtin::Policy) => self.trust.is_stale = true,
            _ => {}
        }
    }

    /// When [`State::expire`] next has work.
    pub fn next_expiry(&self) -> Option<Millis> {
        self.all_tables().filter_map(|table| table.due).min()
    }

    /// Hides the entries whose time has run out, and forgets old hidden records.
    pub fn expire(&mut self, now: Millis) {
        self.reclaimed.expire(now);
        let is_due = |table: &&Table| table.due.is_some_and(|due| due <= now);
        while let Some(table) = { self.all_tables().find(is_due) } {
            let id = table.id().clone();
            let due: Vec<(Key, Slot)> = table
                .slots()
                .filter(|(_, slot)| slot.due().is_some_and(|due| due <= now))
                .map(|(key, slot)| (key.clone(), slot.clone()))
                .collect();
            for (key, mut slot) in due {
                let was_leftover = slot.is_leftover();
                if !slot.is_hidden() {
                    slot.hide(now);
                    self.replace(&id, &key, slot.clone(), Cause::Expiry, now);
                }
                // A leftover was never offered, so it has nothing to answer for.
                if was_leftover || slot.due().is_some_and(|due| due <= now) {
                    self.set(&id, &key, None);
                }
            }
            let table = self.table_mut(&id);
            let next = table.slots().filter_map(|(_, slot)| slot.due()).min();
            table.due = next.map(|due| due.max(now + EXPIRY_STEP));
        }
        self.tables.retain(|table| table.bytes() > 0);
    }
}
