//! All the tables of a node, and the log of their changes. Nothing is decided here: callers say which
//! writes a key is to have.

use std::sync::Arc;

use super::conflicts;
use super::interner::Interner;
use super::merge::Endings;
use super::table::Table;
use crate::entry::{Builtin, Cause, Dot, Dots, Entry, Key, Kind, Slot, TypeId, Value};
use crate::time::{Duration, Instant};
use crate::trust::Rules;

/// An entry with less than this to live is about to expire.
const LAST_MOMENT: Duration = Duration::from_secs(30);

/// One change to a key. The store, the peers, the hooks and the history all follow these.
#[derive(Clone, Debug)]
pub struct Change {
    pub id: TypeId,
    /// The key. It is empty for an ending.
    pub key: Key,
    /// The write that is new, for an ending or a multiwriter key. An expiring key has only one write.
    pub dot: Option<Dot>,
    pub cause: Cause,
    /// Whether users see another value or author than before. A refreshed TTL is not visible.
    pub visible: bool,
    /// The entry that users saw before, if the change is visible.
    pub replaced: Option<Box<Entry>>,
    /// Whether that entry has lost to a rival, and was not replaced by a write that had seen it.
    pub is_rival: bool,
    /// Whether the key's previous entry was of the same incarnation.
    pub continues: bool,
    /// Whether the entry or the previous one is about to expire, so that peers have to hear of it at once.
    pub is_pressing: bool,
}

/// Tells the store that writes have left a table.
pub struct Swept {
    pub id: TypeId,
    /// Whether so much has gone that the type's files should be rewritten now.
    pub is_large: bool,
    /// The writes that have gone although no ending lists them. The files have to leave them out too.
    pub let_go: Dots,
}

pub struct Tables {
    /// The users' types, sorted by id.
    users: Vec<Table>,
    /// In the order of [`Builtin::ALL`]. They count in `digest`, but not in `bytes`.
    builtin: Vec<Table>,
    /// The rules of each protected type, if this node enforces the policy.
    rules: Vec<(TypeId, Arc<Rules>)>,
    digest: u64,
    bytes: usize,
    interner: Interner,
    changes: Vec<Change>,
    swept: Vec<Swept>,
    /// Set when a table has changed that may now have too many tombstones, endings or displaced writes.
    pub(super) needs_tidying: bool,
    /// Set when the policy or the list of administrators has changed, until the rules follow.
    pub(super) has_stale_rules: bool,
    /// Whether there are more emptied types than are kept.
    pub(super) has_surplus: bool,
}

impl Change {
    /// The word for what has happened, and the entry that the key shows now.
    pub fn event<'a>(&self, tables: &'a Tables) -> (&'static str, Option<&'a Entry>) {
        let slot = tables.shows(&self.id, &self.key);
        let event = match slot.map(|slot| slot.entry.content.value()) {
            Some(Some(_)) => "set",
            None if self.cause != Cause::Upkeep => "expired",
            _ => "removed",
        };
        (event, slot.map(|slot| &slot.entry))
    }
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            users: Vec::new(),
            builtin: Builtin::ALL.into_iter().map(|which| Table::new(which.into())).collect(),
            rules: Vec::new(),
            digest: 0,
            bytes: 0,
            interner: Interner::default(),
            changes: Vec::new(),
            swept: Vec::new(),
            needs_tidying: false,
            has_stale_rules: false,
            has_surplus: false,
        }
    }
}

/// Reading.
impl Tables {
    /// The types that users see, in order.
    pub fn visible(&self) -> impl Iterator<Item = &Table> + Clone {
        self.users.iter().filter(|table| !table.is_empty())
    }

    /// Every type that has any write or ending, with the built-in types first.
    pub fn all(&self) -> impl Iterator<Item = &Table> {
        self.builtin.iter().chain(&self.users).filter(|table| !table.is_vacant())
    }

    /// The users' types, including those that only have endings.
    pub(super) fn users(&self) -> &[Table] {
        &self.users
    }

    pub fn get(&self, id: &TypeId) -> Option<&Table> {
        let table = self.position(id).ok().map(|index| &self.users[index]);
        table.or_else(|| Some(self.builtin(Builtin::of(id)?)))
    }

    pub fn builtin(&self, which: Builtin) -> &Table {
        &self.builtin[which as usize]
    }

    /// Whether any key of the type has an entry.
    pub fn holds(&self, id: &TypeId) -> bool {
        self.get(id).is_some_and(|table| !table.is_empty())
    }

    /// The first slot of a key.
    pub fn slot(&self, id: &TypeId, key: &str) -> Option<&Slot> {
        self.get(id)?.get(key)
    }

    /// What users see of a key, even if that is a removal.
    pub fn shows(&self, id: &TypeId, key: &str) -> Option<&Slot> {
        self.get(id)?.shows(key)
    }

    /// The value that a key shows.
    pub fn value(&self, id: &TypeId, key: &str) -> Option<&Value> {
        self.shows(id, key)?.entry.content.value()
    }

    /// One write of a key or, if the key is empty, one ending.
    pub fn find(&self, id: &TypeId, key: &str, dot: Dot) -> Option<&Slot> {
        self.get(id)?.find(key, dot)
    }

    /// A copy of all the writes of a key, with the shown one first.
    pub fn writes_of(&self, id: &TypeId, key: &str) -> Vec<Slot> {
        self.get(id).map(|table| table.writes().of(key).cloned().collect()).unwrap_or_default()
    }

    pub fn endings(&self, id: &TypeId) -> Endings<'_> {
        Endings { all: self.get(id).map_or(&[], Table::endings), rules: self.rules(id) }
    }

    /// The rules of a type, if it is protected and this node enforces that.
    pub fn rules(&self, id: &TypeId) -> Option<&Rules> {
        self.shared_rules(id).map(Arc::as_ref)
    }

    /// The same rules, for a caller that keeps them.
    pub fn shared_rules(&self, id: &TypeId) -> Option<&Arc<Rules>> {
        self.rules.iter().find(|(of, _)| of == id).map(|(_, rules)| rules)
    }

    /// The types that have [`Tables::rules`].
    pub fn enforced(&self) -> Vec<TypeId> {
        self.rules.iter().map(|(id, _)| id.clone()).collect()
    }

    /// Whether the policy protects a type. A node without administrators goes by the unchecked statement.
    pub fn is_protected(&self, id: &TypeId) -> bool {
        let policy = self.builtin(Builtin::Policy);
        self.rules(id).is_some()
            || (policy.value_count() > 0
                && policy.starting_with(["protect/", id.name(), "/"].concat()).next().is_some())
    }

    /// A hash of every live entry. Two nodes that are in step have the same digest.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// The same for only some of the types.
    pub fn digest_of(&self, counts: &dyn Fn(&TypeId) -> bool) -> u64 {
        self.all()
            .filter(|table| counts(table.id()))
            .fold(0, |sum, table| sum.wrapping_add(table.share()))
    }

    /// The bytes that count against the state limit.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn position(&self, id: &TypeId) -> std::result::Result<usize, usize> {
        self.users.binary_search_by(|table| table.id().cmp(id))
    }
}

/// Changing. No method here checks a limit.
impl Tables {
    /// The changes since the last call, oldest first.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub fn take_swept(&mut self) -> Vec<Swept> {
        std::mem::take(&mut self.swept)
    }

    /// Logs a change that users do not see, so that the write is stored and passed on.
    pub(super) fn log_unseen(&mut self, id: &TypeId, key: &str, dot: Dot, cause: Cause) {
        self.changes.push(Change {
            id: id.clone(),
            key: key.into(),
            dot: Some(dot),
            cause,
            visible: false,
            replaced: None,
            is_rival: false,
            continues: false,
            is_pressing: false,
        });
    }

    pub(super) fn log_swept(&mut self, id: &TypeId, is_large: bool, let_go: Dots) {
        self.swept.push(Swept { id: id.clone(), is_large, let_go });
    }

    /// Replaces all rules, and returns the types whose rules are different now.
    pub(super) fn set_rules(&mut self, rules: Vec<(TypeId, Arc<Rules>)>) -> Vec<TypeId> {
        let earlier = std::mem::replace(&mut self.rules, rules);
        let changed = self.rules.iter().filter(|it| !earlier.contains(it));
        let lifted = earlier.iter().filter(|it| self.rules(&it.0).is_none());
        changed.chain(lifted).map(|it| it.0.clone()).collect()
    }

    /// A table, which is added if need be. Its writes may only be changed through [`Tables::edit`].
    pub(super) fn get_mut(&mut self, id: &TypeId) -> &mut Table {
        if let Some(which) = Builtin::of(id) {
            return &mut self.builtin[which as usize];
        }
        let index = self.position(id).unwrap_or_else(|index| {
            self.users.insert(index, Table::new(id.clone()));
            index
        });
        &mut self.users[index]
    }

    /// Changes a table, and keeps the totals right.
    pub(super) fn edit(&mut self, id: &TypeId, change: &mut dyn FnMut(&mut Table)) {
        self.needs_tidying |= id.kind() == Kind::Multiwriter || self.rules(id).is_some();
        let table = self.get_mut(id);
        let (old_share, old_bytes) = (table.share(), table.bytes());
        change(table);
        let (new_share, new_bytes) = (table.share(), table.bytes());
        self.digest = self.digest.wrapping_sub(old_share).wrapping_add(new_share);
        if !id.is_builtin() {
            self.bytes = self.bytes + new_bytes - old_bytes;
        }
    }

    /// Removes and returns the users' tables that `goes` picks. None of them may count in the digest.
    pub(super) fn remove(&mut self, goes: &dyn Fn(&Table) -> bool) -> Vec<Table> {
        let removed: Vec<Table> = self.users.extract_if(.., |table| goes(table)).collect();
        self.bytes -= removed.iter().map(Table::bytes).sum::<usize>();
        removed
    }

    /// Sets the writes of a key without logging a change. Returns the writes that it had.
    pub fn set(&mut self, id: &TypeId, key: &Key, mut writes: Vec<Slot>) -> Vec<Slot> {
        for slot in &mut writes {
            self.interner.share(&mut slot.entry, self.bytes);
        }
        self.edit(id, &mut |table| writes = table.set(key, std::mem::take(&mut writes)));
        writes
    }

    /// Sets the endings of a type without logging a change.
    pub fn set_endings(&mut self, id: &TypeId, mut endings: Vec<Slot>) {
        self.edit(id, &mut |table| table.set_endings(std::mem::take(&mut endings)));
    }

    /// Sets the writes of a key and logs the change, in which the write `dot` is new. Returns the writes
    /// that the key had.
    pub(super) fn put(
        &mut self,
        id: &TypeId,
        key: &Key,
        writes: Vec<Slot>,
        dot: Option<Dot>,
        cause: Cause,
        now: Instant,
    ) -> Vec<Slot> {
        let is_shown = |slot: &&Slot| !slot.is_hidden() && !slot.is_displaced();
        let combined = self.get(id).and_then(|table| table.combined(key)).cloned();
        let earlier = self.set(id, key, writes);
        let old = combined.as_ref().or(earlier.first()).filter(is_shown).map(|slot| &slot.entry);
        let new = self.shows(id, key).filter(is_shown).map(|slot| &slot.entry);
        let (visible, is_rival) = match (old, new) {
            (Some(old), Some(new)) => (looks_different(old, new), self.has_lost(id, key, old, new)),
            // Users do not see a multiwriter tombstone, so they do not see it go either.
            (Some(only), None) if cause == Cause::Upkeep => (!only.is_tombstone(), false),
            (old, new) => (old.is_some() || new.is_some(), false),
        };
        let continues = old.zip(new).is_some_and(|(old, new)| {
            old.dot.incarnation == new.dot.incarnation && old.dot.number != new.dot.number
        });
        let ends_soon =
            |entry: Option<&Entry>| entry.is_some_and(|entry| entry.expired(now + LAST_MOMENT));
        let is_pressing = ends_soon(old) || ends_soon(new);
        let replaced = old.filter(|_| visible).cloned().map(Box::new);
        if visible {
            self.get_mut(id).changed = Some(now);
        }
        self.has_stale_rules |= Builtin::of(id) == Some(Builtin::Policy);
        self.changes.push(Change {
            id: id.clone(),
            key: key.clone(),
            dot,
            cause,
            visible,
            replaced,
            is_rival,
            continues,
            is_pressing,
        });
        earlier
    }

    /// Sets the entry of an expiring key, and logs the change.
    pub fn replace(&mut self, id: &TypeId, key: &Key, slot: Slot, cause: Cause, now: Instant) {
        self.put(id, key, self.with_displaced(id, key, slot), None, cause, now);
    }

    /// Sets the entry of an expiring key without logging a change.
    pub fn restore(&mut self, id: &TypeId, key: &Key, slot: Slot) {
        self.set(id, key, self.with_displaced(id, key, slot));
    }

    fn with_displaced(&self, id: &TypeId, key: &str, slot: Slot) -> Vec<Slot> {
        let displaced = self.get(id).map_or(&[][..], |table| table.writes().others_of(key));
        [slot].into_iter().chain(displaced.iter().cloned()).collect()
    }

    /// Whether `old`, which the key showed before `new`, has lost to it as a rival.
    fn has_lost(&self, id: &TypeId, key: &str, old: &Entry, new: &Entry) -> bool {
        match id.kind() {
            Kind::Expiring => old.dot != new.dot && !new.saw(old),
            Kind::Multiwriter => self.get(id).is_some_and(|table| {
                conflicts::in_table(table, Some(key)).iter().any(|it| it.loser.dot == old.dot)
            }),
        }
    }
}

/// Whether users see another value or author in `new` than in `old`.
fn looks_different(old: &Entry, new: &Entry) -> bool {
    let texts = [old, new].map(|entry| entry.content.value().map(Value::text));
    old.content.hash() != new.content.hash()
        || old.author != new.author
        || (new.respelt && texts[0] != texts[1])
}

/// For the model check, which moves one table between a node and its search.
#[cfg(test)]
impl Tables {
    /// Makes `table` the only one.
    pub fn resume_with(&mut self, table: &Table) {
        self.digest = table.share();
        self.bytes = table.bytes();
        self.users = vec![table.clone()];
        self.changes.clear();
        self.swept.clear();
    }

    pub fn take_last(&mut self) -> Option<Table> {
        self.users.pop()
    }
}
