//! The way of a command's write through the node.
//!
//! 1. [`Node::prepare_batch`] works out the write's entries, and checks that they are allowed and fit.
//! 2. [`Node::begin_commit`] makes the job that appends them to the journal. The caller runs the job.
//! 3. [`Node::complete_commit`] puts what is on flash into the state. Only now can anybody see it.

use super::Node;
use crate::entry::{Builtin, Cause, Dots, Key, Kind, TypeId};
use crate::error::Result;
use crate::notice::Notice;
use crate::state::writes_by_key::live_weight;
use crate::state::{Write, conflicts, expiry, sweep};
use crate::store::{Batch, FlashJob};
use crate::time::Instant;

/// A write that is on its way to flash.
pub struct Commit {
    batches: Vec<Batch>,
    /// The rows of the list of conflicts that it settles.
    pub settles: Vec<Key>,
    /// For each batch of a command that only ends writes, those writes. They go at once, even if a peer has ended
    /// them too and may still send their successors.
    pub ends: Vec<Dots>,
}

impl Node {
    pub fn prepare_batch(&mut self, mut write: Write, now: Instant) -> Result<Batch> {
        expiry::expire(&mut self.state.tables, now);
        self.propagate(now);
        let id = write.id.clone();
        if !(write.values.is_empty() && write.ends.is_empty()) {
            self.state.check_may_write(&id)?;
        }
        let touches: Vec<Key> = write.values.iter().map(|(key, _)| key.clone()).collect();
        write.unloaded = self.store.unloaded(&id, &touches)?;
        let can_deposit = self.protocol.can_deposit();
        let republisher = self.republisher.as_mut().filter(|_| id.kind() == Kind::Expiring);
        let put_off =
            republisher.as_ref().map(|it| it.split(&mut write, can_deposit, &self.state, now));

        self.state.author.is_flash_full =
            id.kind() == Kind::Multiwriter && self.store.is_flash_full();
        let slots = self.state.prepare(write, now);
        self.state.author.is_flash_full = false;
        let slots = slots?;
        if let Some((republisher, put_off)) = republisher.zip(put_off) {
            if let Some(deposit) = &put_off.deposit {
                self.protocol.deposit(deposit, &self.state, now);
            }
            republisher.record(put_off, &self.state, now);
        }
        Ok(Batch { id, slots, touches })
    }

    /// The batches have to be of one kind. Expiring ones need no job.
    pub fn begin_commit(&mut self, batches: Vec<Batch>) -> (Commit, Option<FlashJob>) {
        let tables = &self.state.tables;
        let mut settles = Vec::new();
        let mut growth = 0;
        for Batch { id, slots, .. } in &batches {
            for (key, slot) in slots {
                growth +=
                    slot.weight(key).saturating_sub(live_weight(key, &tables.writes_of(id, key)));
                if slot.own && !slot.entry.conditional {
                    settles.append(&mut conflicts::rows_on(tables, id, key));
                }
            }
        }
        let is_multiwriter =
            batches.first().is_some_and(|batch| batch.id.kind() == Kind::Multiwriter);
        let job =
            if is_multiwriter { self.store.flash.commit(&self.state, &batches) } else { None };
        if job.is_some() {
            self.state.room.promised = growth;
        }
        (Commit { batches, settles, ends: Vec::new() }, job)
    }

    /// Returns the number of entries that were written. After a failure, that can be a part of a removal
    /// or of an import.
    pub fn complete_commit(
        &mut self,
        commit: Commit,
        job: Option<FlashJob>,
        now: Instant,
    ) -> (usize, Result<()>) {
        let used_flash = job.is_some();
        let (stored, outcome) = self.store.finish(job, now);
        if used_flash {
            self.state.room.promised = 0;
        }
        let mut left = if outcome.is_ok() { usize::MAX } else { stored };
        let mut written = 0;
        for (index, Batch { id, mut slots, .. }) in commit.batches.into_iter().enumerate() {
            slots.truncate(left);
            left -= slots.len();
            written += slots.iter().filter(|(_, slot)| slot.entry.ends().is_none()).count();
            self.state.apply(&id, slots, Cause::Local, now);
            if let Some(ends) = commit.ends.get(index) {
                sweep::sweep_only(&mut self.state.tables, &id, ends, now);
            }
        }
        if outcome.is_ok() {
            let rows = conflicts::row_dots(&self.state.tables, &commit.settles);
            self.state.end(&Builtin::Conflicts.into(), rows, now);
        }
        if used_flash {
            self.store.load_more(&mut self.state, now);
        }
        (written, outcome)
    }

    /// Makes the writes that the [`Republisher`] has put off, to one type or to all, and sends what a burst keeps back.
    pub fn republish_now(&mut self, id: Option<&TypeId>, now: Instant) {
        if let Some(republisher) = &mut self.republisher {
            republisher.review(id, true, now);
        }
        self.propagate(now);
        self.protocol.end_burst(&self.state, now);
    }

    pub(super) fn make_due_republications(&mut self, now: Instant) {
        for deposit in self.protocol.take_deposits() {
            // A malformed one is ignored, as its sender still has the write.
            let _ = self.republisher.as_mut().map(|it| it.take_deposit(&deposit, &self.state, now));
        }
        while let Some(due) = self.republisher.as_mut().and_then(|it| it.take_due(&self.state, now))
        {
            if !due.is_own {
                self.state.prolong(due, now);
                continue;
            }
            let id = due.write.id.clone();
            match self.state.prepare(due.write, due.born) {
                Ok(slots) => self.state.apply(&id, slots, Cause::Local, now),
                Err(error) => {
                    let text = format!("a republication of {id} was dropped: {}", error.message);
                    self.tell(Notice::incident(&format!("dropped {id}"), text), now);
                }
            }
        }
    }
}
