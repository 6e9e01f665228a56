//! Writes made on this node.

use rand::RngExt;

use super::lineage::Lineage;
use super::{Content, Entry, FORTUNES, Key, Kind, Life, Millis, REWRITES};
use super::{Keys, Sorted};
use super::{Slot, State, TypeId, Value};
use crate::error::{Error, Result};

/// An insert or a removal, which happens whole or not at all.
pub struct Write {
    /// The type.
    pub id: TypeId,
    /// Each key with its value, or with none to remove it. Of a repeated key the last counts.
    pub values: Vec<(Key, Option<Value>)>,
    /// How long the entries live, if the type is expiring.
    pub ttl: Millis,
    /// The wall clock, in seconds, for `lastModified`.
    pub wall: u64,
}

impl State {
    /// The slots that a write would set. Nothing changes until each goes to [`State::replace`], so
    /// the store can fail in between.
    pub fn prepare(&mut self, write: Write, now: Millis) -> Result<Vec<(Key, Slot)>> {
        self.prepare_over(write, &Sorted::default(), now)
    }

    /// [`State::prepare`], where flash has `unloaded` slots that did not fit into RAM.
    pub(crate) fn prepare_over(
        &mut self,
        write: Write,
        unloaded: &Sorted<Slot>,
        now: Millis,
    ) -> Result<Vec<(Key, Slot)>> {
        let Write { id, values, ttl, wall } = write;
        let mut seen = Keys::default();
        let mut slots = Vec::with_capacity(values.len());
        let (mut added, mut freed, mut inserts) = (0, 0, false);
        // The entries of an expiring write differ in little but their keys, and so compress well.
        let shared = (id.kind() == Kind::Expiring).then(|| self.draw());
        for (key, value) in values.into_iter().rev() {
            if !seen.add(&key) {
                continue;
            }
            let held = self.slot(&id, &key).cloned();
            let weight = held.as_ref().map_or(0, |held| held.weight(&key));
            let stored = unloaded.get(&key).filter(|stored| {
                held.as_ref().is_none_or(|held| held.entry.rank() < stored.entry.rank())
            });
            let held = stored.or(held.as_ref());
            let content = Content::from(value);
            let unchanged = match (held, content.value()) {
                (None, value) => value.is_none(),
                (Some(held), None) => held.is_hidden() || held.entry.content.hash() == 0,
                // An entry under this node's name that its store did not make is from before a
                // reflash. The value has to stand against the later ones of that time.
                (Some(held), Some(value)) => {
                    id.kind() == Kind::Multiwriter
                        && held.entry.content.value().map(Value::hash) == Some(value.hash())
                        && (held.is_own()
                            || !held.entry.firsthand
                            || held.entry.author != self.hostname)
                }
            };
            if unchanged {
                continue;
            }
            inserts |= content.value().is_some();
            let life = (id.kind() == Kind::Expiring).then(|| Life::new(now, now + ttl));
            let entry = Entry {
                author: self.hostname.clone(),
                firsthand: true,
                modified: if life.is_none() { wall } else { 0 },
                life,
                ..Entry::relayed("", content)
            };
            let fortune = shared.unwrap_or_else(|| self.draw());
            let slot = self.above_with(held, entry, fortune);
            (added, freed) = (added + slot.weight(&key), freed + weight);
            slots.push((key, slot));
        }
        if inserts {
            self.check_room(&id, added.saturating_sub(freed), true)?;
        }
        slots.reverse();
        Ok(slots)
    }

    /// Makes `entry` this node's next write to a key that holds `held`.
    pub fn above(&mut self, held: Option<&Slot>, entry: Entry) -> Result<Slot> {
        let fortune = self.draw();
        Ok(self.above_with(held, entry, fortune))
    }

    /// Counts one write for all of an upstream peer's entries, so that they can share a lineage.
    pub(crate) fn begin_import(&mut self) {
        self.writes += 1;
    }

    /// [`State::above`], for one of those.
    pub(crate) fn imported_above(&mut self, held: Option<&Slot>, entry: Entry) -> Slot {
        let fortune = self.random.random_range(FORTUNES);
        self.above_with(held, entry, fortune)
    }

    /// Counts a write, and returns its fortune.
    fn draw(&mut self) -> u32 {
        self.writes += 1;
        self.random.random_range(FORTUNES)
    }

    fn above_with(&self, held: Option<&Slot>, mut entry: Entry, fortune: u32) -> Slot {
        let earlier = held.map(|held| &held.entry);
        let lineage = Lineage::after(earlier, &entry, self.run, self.writes);
        lineage.attach(&mut entry);
        entry.fortune = fortune;
        if entry.life.is_none() {
            entry.fortune = lineage.brand(entry.fortune);
        }
        earlier.inspect(|earlier| entry.follow(earlier));
        let mut slot = Slot { claim: Some(REWRITES), ..Slot::new(entry) };
        if let Some(held) = held {
            slot.succeed(held);
            if held.is_live()
                && held.entry.content.value().is_some()
                && held.entry.content.hash() == slot.entry.content.hash()
            {
                // Peers take a refresh without its value, so all keep the same spelling of it.
                slot.entry.content = held.entry.content.clone();
            }
        }
        slot
    }

    /// The number of types that this node has written to.
    pub fn own_types(&self) -> usize {
        self.tables.iter().filter(|table| table.written_here).count()
    }

    /// The bytes that are left for `local` writes, or for peers'.
    pub(crate) fn room(&self, local: bool) -> usize {
        let limit = if local { self.limits.bytes } else { self.limits.bytes_for_peers() };
        limit.saturating_sub(self.bytes + self.promised)
    }

    /// Checks that a type may grow by `bytes`, through a `local` write or through a peer's.
    pub fn check_room(&self, id: &TypeId, bytes: usize, local: bool) -> Result<()> {
        if self.table(id).is_none() && !self.registered.contains(id) {
            // Types that only peers write do not use up the room for this node's own.
            let held = if local { self.own_types() } else { self.tables.len() };
            if held >= self.limits.types {
                let limit = self.limits.types;
                return Err(Error::input(format!(
                    "the limit of {limit} types is reached: raise option max_types"
                )));
            }
        }
        if bytes > self.room(local) {
            let limit = self.limits.bytes / 1024;
            return Err(Error::input(format!(
                "the state limit of {limit} KiB is reached: remove entries or raise option \
                 max_state_kib"
            )));
        }
        Ok(())
    }
}
