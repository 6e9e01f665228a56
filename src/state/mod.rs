//! Entries, their order, types and digests. There is no I/O here: time arrives as arguments, and
//! randomness as a seed.

mod arrival;
pub mod builtin;
mod conflicts;
mod dots;
mod endings;
mod entry;
mod expiring;
mod incarnations;
mod interner;
pub mod limits;
pub mod lineage;
pub mod merge;
pub mod record;
mod republish;
mod room;
pub mod seen;
pub mod shape;
mod slot;
mod sorted;
mod sweep;
mod table;
#[cfg(test)]
mod tests;
pub mod trust;
mod type_id;
mod value;
mod version;
mod write;
mod writes_by_key;

use std::rc::Rc;

pub use arrival::{Outcome, live_weight};
pub use builtin::Builtin;
pub use conflicts::Conflict;
pub use dots::{Dot, Dots};
pub use entry::{Content, Entry, FORTUNES, Life};
pub use limits::Limits;
use merge::Endings;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
pub use republish::Republisher;
pub use room::{KeepList, TypeOptions};
pub use slot::{Slot, Visibility};
pub use sorted::{KeyMap, KeySet};
pub use sweep::Swept;
pub use table::{KeyRange, Table};
pub use trust::Identity;
pub use type_id::{Key, Kind, RETIRED_DISPLACED, RETIRED_GONE, TypeId, key};
pub use value::{Lens, Value};
pub use write::{Insistence, Slots, Write};
pub use writes_by_key::WritesByKey;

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
    /// This node made or raised a write by itself, with no command waiting for it.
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
    /// The write that is news, if the key can have several or is that of the endings.
    pub dot: Option<Dot>,
    /// Why it changed.
    pub cause: Cause,
    /// Whether users see another value or author than before. A refresh is not visible.
    pub visible: bool,
    /// The entry that users saw before, if the change is visible.
    pub replaced: Option<Box<Entry>>,
    /// Whether that has lost to a rival.
    pub is_rival: bool,
}

/// Every type that a node holds.
pub struct State {
    /// Sorted by id. No table is empty after [`State::expire`].
    tables: Vec<Table>,
    /// By [`Builtin`]. They count in `digest`, and not in `bytes`.
    builtin: Vec<Table>,
    swept: Vec<Swept>,
    /// Whether [`State::tidy`] has changes to look at, and emptied types to forget.
    is_untidy: bool,
    has_surplus: bool,
    /// The writes that this node is about to end.
    owed: Vec<(TypeId, Vec<Dot>)>,
    pub trust: trust::Trust,
    digest: u64,
    bytes: usize,
    changes: Vec<Change>,
    interner: interner::Interner,
    random: StdRng,
    /// Tells this process from the others of its node, in roll calls.
    pub run: u32,
    incarnations: incarnations::Incarnations,
    pub policy: TypeOptions,
    /// The names that have hooks on this node. They are favoured like the registered types.
    pub hooked: Vec<String>,
    /// Whether a write has to take as little flash as it can.
    pub is_flash_full: bool,
    /// The bytes kept free for a write that is on its way to flash.
    pub promised: usize,
    /// The bytes that the last entry which was refused at a limit would have needed.
    pub refused: Option<usize>,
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
    /// One that users do not see, such as an ending's, whose key is empty.
    fn unseen(id: &TypeId, key: &str, dot: Dot, cause: Cause) -> Self {
        let (id, key, dot) = (id.clone(), key.into(), Some(dot));
        Self { id, key, dot, cause, visible: false, replaced: None, is_rival: false }
    }

    /// What users are told has happened, and the entry that the key has now.
    pub fn event<'a>(&self, state: &'a State) -> (&'static str, Option<&'a Entry>) {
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
            incarnations: incarnations::Incarnations::default(),
            policy: TypeOptions::default(),
            hooked: Vec::new(),
            is_flash_full: false,
            builtin: Builtin::ALL.into_iter().map(|which| Table::new(which.into())).collect(),
            swept: Vec::new(),
            is_untidy: false,
            has_surplus: false,
            owed: Vec::new(),
            trust: trust::Trust::default(),
            promised: 0,
            refused: None,
            tables: Vec::new(),
            digest: 0,
            bytes: 0,
            changes: Vec::new(),
            interner: interner::Interner::default(),
            random,
            hostname: hostname.into(),
            limits: Limits::default(),
            registered: Vec::new(),
            namesake: false,
        }
    }

    /// Every type that users see, in order.
    pub fn tables(&self) -> impl Iterator<Item = &Table> + Clone {
        self.tables.iter().filter(|table| !table.is_empty())
    }

    /// Whether users see the type.
    pub fn holds(&self, id: &TypeId) -> bool {
        self.table(id).is_some_and(|table| !table.is_empty())
    }

    /// Every type that has any write, the built-in ones first.
    pub fn all_tables(&self) -> impl Iterator<Item = &Table> {
        self.builtin.iter().chain(&self.tables).filter(|table| !table.is_vacant())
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

    /// What decides which writes of a type have ended.
    pub fn sieve(&self, id: &TypeId) -> Endings<'_> {
        Endings { endings: self.table(id).map_or(&[], Table::endings), rules: self.rules(id) }
    }

    /// A copy of a key's writes, the shown one first.
    pub fn writes_of(&self, id: &TypeId, key: &str) -> Vec<Slot> {
        self.table(id).map(|table| table.writes().of(key).cloned().collect()).unwrap_or_default()
    }

    /// One key's first slot, whoever sees it.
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

    /// Changes a table, and keeps the totals of the state right.
    fn edit(&mut self, id: &TypeId, change: &mut dyn FnMut(&mut Table)) {
        self.is_untidy |= id.kind() == Kind::Multiwriter || self.rules(id).is_some();
        let table = self.table_mut(id);
        let (share, bytes) = (table.share(), table.bytes());
        change(table);
        let (new_share, new_bytes) = (table.share(), table.bytes());
        self.digest = self.digest.wrapping_sub(share).wrapping_add(new_share);
        if !id.is_builtin() {
            self.bytes = self.bytes + new_bytes - bytes;
        }
    }

    /// Sets a key's writes as they are, without limits and without announcing a change. Returns
    /// those that it had.
    pub fn set(&mut self, id: &TypeId, key: &Key, mut writes: Vec<Slot>) -> Vec<Slot> {
        writes.iter_mut().for_each(|slot| self.interner.share(&mut slot.entry, self.bytes));
        self.edit(id, &mut |table| writes = table.set(key, std::mem::take(&mut writes)));
        writes
    }

    /// Sets a type's endings in the same way.
    pub fn set_endings(&mut self, id: &TypeId, mut endings: Vec<Slot>) {
        self.edit(id, &mut |table| table.set_endings(std::mem::take(&mut endings)));
    }

    /// Sets a key's writes and announces the change, in which the write `name` is news.
    fn put(
        &mut self,
        id: &TypeId,
        key: &Key,
        writes: Vec<Slot>,
        dot: Option<Dot>,
        cause: Cause,
        now: Millis,
    ) -> Vec<Slot> {
        let is_shown = |slot: &&Slot| !slot.is_hidden() && !slot.is_displaced();
        let earlier = self.set(id, key, writes);
        let old = earlier.first().filter(is_shown).map(|slot| &slot.entry);
        let new = self.slot(id, key).filter(is_shown).map(|slot| &slot.entry);
        let (visible, is_rival) = match (old, new) {
            (Some(old), Some(new)) => (looks_different(old, new), self.has_lost(id, key, old, new)),
            // A multiwriter tombstone shows as nothing.
            (Some(only), None) if cause == Cause::Upkeep => (!only.is_tombstone(), false),
            (old, new) => (old.is_some() || new.is_some(), false),
        };
        let replaced = old.filter(|_| visible).cloned().map(Box::new);
        if visible {
            self.table_mut(id).changed = Some(now);
        }
        let (id, key) = (id.clone(), key.clone());
        self.trust.is_stale |= Builtin::of(&id) == Some(Builtin::Policy);
        self.changes.push(Change { id, key, dot, cause, visible, replaced, is_rival });
        earlier
    }

    /// Whether `old`, which a key showed before `new`, has lost to it as a rival.
    fn has_lost(&self, id: &TypeId, key: &str, old: &Entry, new: &Entry) -> bool {
        match id.kind() {
            Kind::Expiring => old.dot != new.dot && !new.saw(old),
            Kind::Multiwriter => {
                let mut rivals = self.table(id).into_iter().flat_map(|table| table.rivals_of(key));
                rivals.any(|rival| rival.entry.dot == old.dot) && merge::is_conflict(old, new)
            }
        }
    }

    /// The writes of an expiring key, with `slot` in place of its entry.
    fn with_entry(&self, id: &TypeId, key: &str, slot: Slot) -> Vec<Slot> {
        let displaced = self.table(id).map_or(&[][..], |table| table.writes().others_of(key));
        [slot].into_iter().chain(displaced.iter().cloned()).collect()
    }

    /// Sets an expiring key's entry as it is, without limits and without announcing a change.
    pub fn restore(&mut self, id: &TypeId, key: &Key, slot: Slot) {
        self.set(id, key, self.with_entry(id, key, slot));
    }

    /// Sets an expiring key's entry and announces the change.
    pub fn replace(&mut self, id: &TypeId, key: &Key, slot: Slot, cause: Cause, now: Millis) {
        self.put(id, key, self.with_entry(id, key, slot), None, cause, now);
    }

    /// When [`State::expire`] next has work.
    pub fn next_expiry(&self) -> Option<Millis> {
        let due = |table: &Table| earliest(table.due, table.unswept.as_ref().map(|it| it.until));
        self.all_tables().filter_map(due).min()
    }

    /// Hides the entries whose time has run out, and forgets old hidden records.
    pub fn expire(&mut self, now: Millis) {
        let has_waited = |table: &&Table| table.unswept.as_ref().is_some_and(|it| it.until <= now);
        while let Some(id) = { self.all_tables().find(has_waited).map(|table| table.id().clone()) }
        {
            self.sweep(&id, now);
        }
        let is_due = |table: &&Table| table.due.is_some_and(|due| due <= now);
        while let Some(id) = { self.all_tables().find(is_due).map(|table| table.id().clone()) } {
            self.expire_type(&id, now);
        }
        self.tables.retain(|table| !table.is_vacant());
    }

    fn expire_type(&mut self, id: &TypeId, now: Millis) {
        let is_due = |slot: &Slot| slot.due().is_some_and(|due| due <= now);
        let all = self.table(id).into_iter().flat_map(|table| table.writes().iter());
        let keys: Vec<Key> = all.filter(|it| is_due(it.1)).map(|it| it.0.clone()).collect();
        for key in keys {
            let shown =
                self.slot(id, &key).filter(|slot| is_due(slot) && !slot.is_hidden()).cloned();
            // A leftover was never offered, so it has nothing to answer for.
            let was_leftover = shown.as_ref().is_some_and(Slot::is_leftover);
            if let Some(mut slot) = shown {
                slot.hide(now);
                self.replace(id, &key, slot, Cause::Expiry, now);
            }
            let mut writes = self.writes_of(id, &key);
            writes.retain(|slot| !(is_due(slot) || (was_leftover && slot.is_hidden())));
            self.set(id, &key, writes);
        }
        self.expire_endings(id, now);
        let table = self.table_mut(id);
        let all = table.writes().iter().map(|it| it.1).chain(table.endings());
        table.due = all.filter_map(Slot::due).min().map(|due| due.max(now + EXPIRY_STEP));
    }
}

/// Whether users see another value or author in `new` than in `old`.
fn looks_different(old: &Entry, new: &Entry) -> bool {
    let texts = [old, new].map(|entry| entry.content.value().map(Value::text));
    old.content.hash() != new.content.hash()
        || old.author != new.author
        || (new.respelt && texts[0] != texts[1])
}
