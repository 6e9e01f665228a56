//! Writes made on this node.

use rand::RngExt;

use super::lineage::Lineage;
use super::{Content, Entry, FORTUNES, Key, Kind, Life, Millis, REWRITES};
use super::{Keys, Sorted};
use super::{Slot, State, TypeId, Value};
use crate::error::Result;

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

/// When writing what a key shows already is a write all the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Insistence {
    Never,
    /// If it settles a conflict.
    OnConflict,
    Always,
    /// Always, and its `changes` is never the 0 that stands for an absent key.
    Counted,
}

impl State {
    /// The slots that a write would set. Nothing changes until each goes to [`State::replace`], so
    /// the store can fail in between.
    pub fn prepare(&mut self, write: Write, now: Millis) -> Result<Vec<(Key, Slot)>> {
        self.prepare_over(write, &Sorted::default(), Insistence::Never, now)
    }

    /// [`State::prepare`], where flash has `unloaded` slots that did not fit into RAM.
    pub(crate) fn prepare_over(
        &mut self,
        write: Write,
        unloaded: &Sorted<Slot>,
        insists: Insistence,
        now: Millis,
    ) -> Result<Vec<(Key, Slot)>> {
        let Write { id, values, ttl, wall } = write;
        let mut seen = Keys::default();
        let mut slots = Vec::with_capacity(values.len());
        let (mut freed, mut inserts) = (0, false);
        // The entries of an expiring write differ in little but their keys, and so compress well.
        let shared = (id.kind() == Kind::Expiring).then(|| self.draw());
        let generation = self.generation(&id);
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
            let counts = || match insists {
                Insistence::Never => false,
                Insistence::OnConflict => !self.conflicts_on(&id, &key).is_empty(),
                Insistence::Always | Insistence::Counted => true,
            };
            if unchanged && !counts() {
                continue;
            }
            inserts |= content.value().is_some();
            let life = (id.kind() == Kind::Expiring).then(|| Life::new(now, now + ttl));
            let entry = Entry {
                author: self.hostname.clone(),
                firsthand: true,
                modified: if life.is_none() { wall } else { 0 },
                life,
                changes: (insists == Insistence::Counted).into(),
                ..Entry::relayed("", content)
            };
            let fortune = shared.unwrap_or_else(|| self.draw());
            let slot = self.above_with(held, entry, fortune, generation);
            freed += weight;
            slots.push((key, slot));
        }
        slots.reverse();
        if !id.is_builtin() && self.guard(&id).is_some() {
            self.sign(&id, &mut slots)?;
        }
        if inserts {
            let added: usize = slots.iter().map(|(key, slot)| slot.weight(key)).sum();
            self.check_room(&id, added.saturating_sub(freed), true)?;
        }
        Ok(slots)
    }

    /// Makes `entry` this node's next write to a key that holds `held`.
    pub fn above(&mut self, held: Option<&Slot>, entry: Entry) -> Result<Slot> {
        let fortune = self.draw();
        Ok(self.above_with(held, entry, fortune, 0))
    }

    /// Counts one write for all of an upstream peer's entries, so that they can share a lineage.
    pub(crate) fn begin_import(&mut self) {
        self.writes += 1;
    }

    /// [`State::above`], for one of those.
    pub(crate) fn imported_above(
        &mut self,
        id: &TypeId,
        held: Option<&Slot>,
        entry: Entry,
    ) -> Slot {
        let fortune = self.random.random_range(FORTUNES);
        self.above_with(held, entry, fortune, self.generation(id))
    }

    /// Counts a write, and returns its fortune.
    pub(crate) fn draw(&mut self) -> u32 {
        self.writes += 1;
        self.random.random_range(FORTUNES)
    }

    pub(super) fn above_with(
        &mut self,
        held: Option<&Slot>,
        mut entry: Entry,
        fortune: u32,
        generation: u64,
    ) -> Slot {
        let earlier = held.map(|held| &held.entry);
        let last = if entry.life.is_some() { &mut self.writes } else { &mut self.depth };
        let mut lineage = Lineage::after(earlier, &entry, self.run, last);
        lineage.generation = lineage.generation.max(generation);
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
}
