//! A write on this node, in two halves. [`State::prepare`] works out the slots and changes no entry.
//! The caller then stores them, which can fail, and only after that gives them to [`State::apply`].

use super::merge::{Endings, Fate};
use super::room::Writer;
use super::write::{Rewrite, Write};
use super::{State, sweep};
use crate::entry;
use crate::entry::{Builtin, Cause, Dot, Key, Kind, Life, Slots, TypeId, Value};
use crate::error::Result;
use crate::time::{Duration, Instant};

/// How long the question or the answer of a roll call lives.
const ROLL_CALL_TTL: Duration = Duration::from_secs(30);

impl State {
    /// The slots that a write adds, signed if the type is protected. It fails if they do not fit.
    pub fn prepare(&mut self, mut write: Write, now: Instant) -> Result<Slots> {
        let id = write.id.clone();
        let Self { tables, author, trust, room, .. } = self;
        let own_identity = tables.rules(&id).and(trust.identity.clone());
        let identity = write.signer.take().or(own_identity);
        let signer = identity.as_ref().map(|identity| identity.signer());
        let signer = signer.as_ref();
        let (entries, freed) = match id.kind() {
            Kind::Multiwriter => {
                author.multiwriter_entries(tables, &mut write, signer, room.limits.tombstones())
            }
            Kind::Expiring => author.expiring_entries(tables, &mut write, signer, now),
        };
        let life = (id.kind() == Kind::Expiring).then(|| Life::new(now, now + write.ttl));
        let mut slots = entries;
        let endings = author.endings(tables, &id, write.ends, life, signer);
        let first_entry = endings.len();
        slots.splice(..0, endings.into_iter().map(|ending| (Key::default(), ending)));
        trust.sign(&id, identity.as_deref(), tables.rules(&id), &mut slots)?;
        // A removal never needs room.
        if slots.iter().any(|(_, slot)| slot.entry.content.value().is_some()) {
            let added: usize =
                slots[first_entry..].iter().map(|(key, slot)| slot.weight(key)).sum();
            self.claim_room(&id, added.saturating_sub(freed), Writer::Local, now)?;
        }
        Ok(slots)
    }

    /// Takes the slots that [`State::prepare`] returned.
    pub fn apply(&mut self, id: &TypeId, slots: Slots, cause: Cause, now: Instant) {
        let has_ending = slots.iter().any(|(_, slot)| slot.entry.ends().is_some());
        let has_tombstone = slots.iter().any(|(_, slot)| slot.entry.is_tombstone());
        // The policy may have changed while the write was on its way to flash.
        let is_void = self.tables.rules(id).is_some_and(|rules| {
            slots.iter().any(|(key, slot)| rules.judge(key, &slot.entry).is_err())
        });
        let unswept = self.tables.get(id).and_then(|table| table.unswept.as_ref());
        let awaiting_successors = unswept.map(|unswept| unswept.dots.clone());
        let replaced = if is_void { self.own_writes_ended_by(id, &slots) } else { Vec::new() };
        for (key, slot) in slots {
            self.adopt(id, &key, slot, cause, now);
        }
        if is_void {
            self.enforce_on(id, now);
            self.end(id, replaced, now);
        }
        match awaiting_successors {
            // The values that a peer is in the middle of replacing stay on show.
            Some(spared) if has_ending => sweep::sweep_except(&mut self.tables, id, &spared, now),
            None if has_ending => sweep::sweep(&mut self.tables, id, now),
            _ => {}
        }
        if has_tombstone {
            self.trim_tombstones(id, self.room.limits.tombstones(), now);
        }
    }

    /// The writes of this node's that a write replaces. If the policy has come meanwhile, they have been signed, and
    /// the write's own ending has not.
    fn own_writes_ended_by(&self, id: &TypeId, slots: &Slots) -> Vec<Dot> {
        let (mut endings, mut ended) = (Vec::new(), Vec::new());
        for (key, slot) in slots {
            if slot.entry.ends().is_some() {
                endings.push(slot.clone());
                continue;
            }
            for held in self.tables.writes_of(id, key).iter().filter(|held| held.own) {
                if (Endings { all: &endings, rules: None }).fate(key, &held.entry) != Fate::Live {
                    ended.push(held.entry.dot);
                }
            }
        }
        ended
    }

    /// Makes a write that no command waits for. It reaches the flash later, as a peer's write does.
    pub fn write_unasked(&mut self, write: Write, now: Instant) -> Result<()> {
        let id = write.id.clone();
        let slots = self.prepare(write, now)?;
        self.apply(&id, slots, Cause::Rewrite, now);
        Ok(())
    }

    /// Writes a key of a built-in type in that way. Without a value it leaves a tombstone.
    pub fn write_builtin(
        &mut self,
        to: Builtin,
        key: &str,
        value: Option<Value>,
        now: Instant,
    ) -> Result<()> {
        let write = Write::new(to.into(), vec![(entry::key(key)?, value)]);
        self.write_unasked(Write { ttl: ROLL_CALL_TTL, rewrite: Rewrite::Always, ..write }, now)
    }

    /// Ends writes in that way. If the policy does not let this node end them, they stay.
    pub fn end(&mut self, id: &TypeId, dots: Vec<Dot>, now: Instant) {
        if !dots.is_empty() {
            let _ = self.write_unasked(Write::ending(id.clone(), dots.into()), now);
        }
    }
}
