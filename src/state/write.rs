//! Writes made on this node.

use std::rc::Rc;

use rand::RngExt;

use super::arrival::live_weight;
use super::dots::{Dot, Dots};
use super::entry::{Content, Entry, FORTUNES, Life};
use super::limits::MAX_CHANGES;
use super::seen::Seen;
use super::slot::Slot;
use super::sorted::KeySet;
use super::trust::Identity;
use super::type_id::{Key, Kind, TypeId};
use super::value::Value;
use super::writes_by_key::WritesByKey;
use super::{Cause, Millis, State, merge, seen};
use crate::error::Result;

/// When writing what a multiwriter key shows already is a write all the same.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Insistence {
    /// Never, as for a publisher's insert.
    #[default]
    Never,
    /// If it settles a row of the list of conflicts.
    OnConflict,
    /// Always.
    Always,
    /// Always, and it leaves the key's conflicts alone.
    Conditional,
}

/// An insert, a removal or a drop, which happens whole or not at all.
pub struct Write {
    /// The type.
    pub id: TypeId,
    /// Each key with its value, or with none to remove it. Of a repeated key the last counts.
    pub values: Vec<(Key, Option<Value>)>,
    /// The writes that it ends beside those of its keys.
    pub ends: Dots,
    /// How long the entries and the endings live, if the type is expiring.
    pub ttl: Millis,
    /// The wall clock, in seconds, for `lastModified`.
    pub wall: u64,
    /// Whether a value that the key shows already is written.
    pub insists: Insistence,
    /// Who signs it, if not the node itself.
    pub signer: Option<Rc<Identity>>,
    /// The writes to its keys that are on flash, and did not fit into RAM.
    pub unloaded: WritesByKey,
}

impl Write {
    /// A write of these values, with no lifetime and no other option.
    pub fn new(id: TypeId, values: Vec<(Key, Option<Value>)>) -> Self {
        let (ends, insists, unloaded) = Default::default();
        Self { id, values, ends, ttl: 0, wall: 0, insists, signer: None, unloaded }
    }

    /// One that only ends the writes with these names.
    pub fn ending(id: TypeId, ends: Dots) -> Self {
        Self { ends, ..Self::new(id, Vec::new()) }
    }
}

/// The slots of one write. Its endings come first.
pub type Slots = Vec<(Key, Slot)>;

/// What a drop has to name, so as to end an entry. Of an expiring one, that includes what it replaced.
pub(super) fn dots_to_end<'a>(writes: &mut dyn Iterator<Item = (&'a Key, &'a Slot)>) -> Dots {
    let (mut exact, mut and_earlier) = (Vec::new(), Vec::new());
    for (key, Slot { entry, .. }) in writes {
        if entry.kind() == Kind::Multiwriter {
            exact.push(entry.dot);
        } else {
            let dots = Seen::of(entry).writes.into_iter().chain([entry.dot]);
            and_earlier.extend(dots.map(|dot| seen::under_key(dot, key)));
        }
    }
    if exact.is_empty() { Dots::up_to(and_earlier) } else { exact.into() }
}

impl State {
    /// The slots that a write would add. Nothing changes until they go to [`State::apply`], so the
    /// store can fail in between.
    pub fn prepare(&mut self, mut write: Write, now: Millis) -> Result<Slots> {
        let id = write.id.clone();
        let own = self.trust.identity.clone().filter(|_| self.rules(&id).is_some());
        let identity = write.signer.take().or(own);
        let signer = identity.as_ref().map(|identity| identity.signer());
        let (mut slots, freed) = match id.kind() {
            Kind::Multiwriter => self.prepare_lasting(&mut write, signer.as_ref()),
            Kind::Expiring => self.prepare_expiring(&mut write, signer.as_ref(), now),
        };
        let life = (id.kind() == Kind::Expiring).then(|| Life::new(now, now + write.ttl));
        let endings = self.endings_of(&id, write.ends, life, signer.as_ref());
        let count = endings.len();
        slots.splice(..0, endings.into_iter().map(|ending| (Key::default(), ending)));
        self.sign(&id, identity.as_deref(), &mut slots)?;
        if slots.iter().any(|(_, slot)| slot.entry.content.value().is_some()) {
            let added: usize = slots[count..].iter().map(|(key, slot)| slot.weight(key)).sum();
            self.claim_room(&id, added.saturating_sub(freed), true, now)?;
        }
        Ok(slots)
    }

    /// Takes the slots of [`State::prepare`].
    pub fn apply(&mut self, id: &TypeId, slots: Slots, cause: Cause, now: Millis) {
        let (mut ends, mut removes, mut is_overtaken) = (false, false, false);
        let awaited =
            self.table(id).and_then(|table| table.unswept.as_ref()).map(|it| it.dots.clone());
        for (key, slot) in slots {
            ends |= slot.entry.ends().is_some();
            removes |= slot.entry.is_tombstone();
            // A rule may have come while it was on its way to flash.
            is_overtaken |= self.rules(id).is_some_and(|it| it.judge(&key, &slot.entry).is_err());
            self.adopt(id, &key, slot, cause, now);
        }
        if is_overtaken {
            self.enforce_on(id, now);
        }
        match awaited {
            // What a peer is still replacing stays on show.
            Some(awaited) if ends => self.sweep_but(id, &awaited, now),
            None if ends => self.sweep(id, now),
            _ => {}
        }
        if removes {
            self.trim_tombstones(id, self.limits.tombstones(), now);
        }
    }

    /// Makes a write that no command waits for. It reaches flash as a peer's does.
    pub fn write_unasked(&mut self, write: Write, now: Millis) -> Result<()> {
        let id = write.id.clone();
        let slots = self.prepare(write, now)?;
        self.apply(&id, slots, Cause::Rewrite, now);
        Ok(())
    }

    /// Returns the slots, and the bytes of those that they replace. Their names join `write.ends`.
    fn prepare_lasting(&mut self, write: &mut Write, signer: Option<&[u8; 8]>) -> (Slots, usize) {
        let (id, conditional) = (&write.id, write.insists == Insistence::Conditional);
        let order = u64::from(FORTUNES.start) + self.next_ending_count(id, signer);
        let (mut slots, mut ended, mut freed) = (Slots::new(), Vec::new(), 0);
        let mut tombstones_left = self.limits.tombstones();
        for (key, value) in last_of_each_key(std::mem::take(&mut write.values)) {
            let loaded = self.writes_of(id, &key);
            let add =
                |held, slot: &Slot| merge::merge_write(&key, held, slot.clone(), self.sieve(id));
            let mut held = write.unloaded.of(&key).fold(loaded.clone(), add);
            held.retain(Slot::is_live);
            let (content, shown) = (Content::from(value), held.first().cloned());
            let counts = match write.insists {
                Insistence::Never => false,
                Insistence::OnConflict => !self.rows_on(id, &key).is_empty(),
                Insistence::Always | Insistence::Conditional => true,
            };
            if !counts && self.shows_already(shown.as_ref(), &content) {
                continue;
            }
            let changes = held.iter().map(|it| it.entry.changes).fold(0, u64::max);
            if let Some(shown) = shown.as_ref().filter(|_| conditional) {
                held.retain(|it| {
                    it.entry.dot == shown.entry.dot || !merge::is_conflict(&it.entry, &shown.entry)
                });
            }
            freed += live_weight(&key, &held).min(live_weight(&key, &loaded));
            // Or this node's earlier write would come back if whoever displaced it were revoked.
            let displaced = loaded.iter().filter(|it| self.is_own_displaced(it) && !conditional);
            ended.extend(held.iter().chain(displaced).map(|it| it.entry.dot));
            let fortune = match content {
                Content::Removed if tombstones_left == 0 => continue,
                Content::Removed => {
                    tombstones_left -= 1;
                    order.min(u64::from(FORTUNES.end - 1)) as u32
                }
                _ => self.random.random_range(FORTUNES),
            };
            let entry = Entry {
                dot: self.next_dot(id, signer),
                changes: MAX_CHANGES.min(changes + 1),
                fortune,
                conditional,
                modified: write.wall,
                ..self.own_entry(content, shown.as_ref())
            };
            slots.push((key, Slot { own: true, ..Slot::new(entry) }));
        }
        write.ends.add(&ended.into());
        (slots, freed)
    }

    /// Whether this node made a write that another signer has ended. A cloned store has others' too.
    pub(super) fn is_own_displaced(&self, slot: &Slot) -> bool {
        slot.is_displaced() && slot.own && slot.entry.author == self.hostname
    }

    fn shows_already(&self, shown: Option<&Slot>, content: &Content) -> bool {
        let Some(Slot { entry, own, .. }) = shown else { return content.value().is_none() };
        // A value under this node's name that its store did not make is from before a reflash. The
        // new write has to stand against the later ones of that time.
        let is_of_lost_store = !own && entry.firsthand && entry.author == self.hostname;
        entry.content.hash() == content.hash() && (entry.is_tombstone() || !is_of_lost_store)
    }

    fn prepare_expiring(
        &mut self,
        write: &mut Write,
        signer: Option<&[u8; 8]>,
        now: Millis,
    ) -> (Slots, usize) {
        // The entries of one insert differ in little but their keys, and so compress well.
        let (id, fortune) = (&write.id, self.draw());
        let (dot, life) = (self.next_dot(id, signer), Some(Life::new(now, now + write.ttl)));
        let (mut slots, mut freed) = (Slots::new(), 0);
        for (key, value) in last_of_each_key(std::mem::take(&mut write.values)) {
            let held = self.slot(id, &key);
            if value.is_none()
                && held.is_none_or(|held| held.is_hidden() || held.entry.is_tombstone())
            {
                continue;
            }
            let mut entry = Entry { dot, fortune, life, ..self.own_entry(value.into(), held) };
            if let Some(held) = held.filter(|_| entry.respelt && write.insists == Insistence::Never)
            {
                // Peers take a refresh without its value, so all keep the same spelling of it.
                (entry.content, entry.respelt) = (held.entry.content.clone(), false);
            }
            freed += held.map_or(0, |held| held.weight(&key));
            slots.push((key, above(held, entry)));
        }
        (slots, freed)
    }

    fn own_entry(&self, content: Content, held: Option<&Slot>) -> Entry {
        let values = content.value().zip(held.and_then(|held| held.entry.content.value()));
        let respelt =
            values.is_some_and(|(new, old)| new.hash() == old.hash() && new.text() != old.text());
        Entry {
            author: self.hostname.clone(),
            firsthand: true,
            respelt,
            ..Entry::relayed("", content)
        }
    }

    /// Makes an upstream peer's expiring `entry`, which has no version, a write of this node's with
    /// that name.
    pub fn imported_above(&mut self, held: Option<&Slot>, entry: Entry, dot: Dot) -> Slot {
        above(held, Entry { dot, fortune: self.draw(), ..entry })
    }

    /// A name for a write to the type that no other has had.
    pub fn next_dot(&mut self, id: &TypeId, signer: Option<&[u8; 8]>) -> Dot {
        let table = self.builtin.iter().chain(&self.tables).find(|table| table.id() == id);
        let ended =
            table.map_or(&[][..], super::Table::endings).iter().filter_map(|it| it.entry.ends());
        let has_ended = |dot| ended.clone().any(|dots| dots.contains(dot));
        self.incarnations.next(id, signer, &mut self.random, &has_ended)
    }

    /// A random fortune.
    pub fn draw(&mut self) -> u32 {
        self.random.random_range(FORTUNES)
    }
}

fn last_of_each_key(mut values: Vec<(Key, Option<Value>)>) -> Vec<(Key, Option<Value>)> {
    let mut seen = KeySet::default();
    values.reverse();
    values.retain(|(key, _)| seen.add(key));
    values.reverse();
    values
}

/// Makes `entry` this node's next write to an expiring key that has `held`.
pub fn above(held: Option<&Slot>, mut entry: Entry) -> Slot {
    if let Some(held) = held {
        entry.follow(&held.entry);
        Seen::after(&held.entry, &entry).attach(&mut entry);
    }
    let mut slot = Slot { own: true, ..Slot::new(entry) };
    if let Some(held) = held {
        slot.succeed(held);
    }
    slot
}
