//! A store that waits for the flash itself, in bare milliseconds.

use super::at;
use crate::error::Result;
use crate::paths::Root;
use crate::state::{Change, Key, Kind, Millis, Slot, State, TypeId};
use crate::store::{Batch, Fs, Store, Tidy};
use crate::time::Instant;

impl Store {
    /// Loads everything below `root` into `state`, and writes nothing. `boot` identifies this boot.
    pub fn open(
        fs: Box<dyn Fs>,
        root: &Root,
        boot: u64,
        state: &mut State,
        now: Millis,
    ) -> Result<Self> {
        let limit = std::mem::replace(&mut state.limits.bytes, usize::MAX);
        let store = Self::load(fs, root, boot, state, at(now));
        state.limits.bytes = limit;
        store
    }

    /// Makes a local write to a multiwriter type durable before `state` takes its `slots`.
    /// `touches` are all its keys, also those that it leaves as they are.
    pub fn commit(
        &mut self,
        state: &State,
        id: &TypeId,
        slots: &[(Key, Slot)],
        touches: &[Key],
        now: Millis,
    ) -> Result<()> {
        let batch = Batch { id: id.clone(), slots: slots.to_vec(), touches: touches.to_vec() };
        let job = self.durable.commit(state, &[batch]);
        self.run(job, at(now))
    }

    /// Notes a change, to be saved by [`Store::tick`].
    pub fn note(&mut self, change: &Change, now: Millis) {
        self.track(change, at(now));
    }

    /// When [`Store::tick`] next has work.
    pub fn next_tick(&self) -> Option<Millis> {
        self.next_deadline().map(Instant::millis)
    }

    /// Does the saving and compacting that is due. Failures become notices, and are tried again.
    pub fn tick(&mut self, state: &mut State, now: Millis) {
        // Saving can make more saving due, or a compaction.
        while let job @ Some(_) = self.durable.upkeep(state, at(now)) {
            let _ = self.run(job, at(now));
        }
        self.tend_expiring(state, at(now));
    }

    /// Saves at once whatever of a type is only in RAM.
    pub fn save(&mut self, state: &mut State, id: &TypeId, now: Millis) -> Result<()> {
        if id.kind() == Kind::Expiring {
            return self.flush_expiring(state, at(now));
        }
        let job = self.durable.save(state, id);
        self.run(job, at(now))
    }

    /// Saves the latest expiring entries. A failure leaves them in RAM, and is reported.
    pub fn save_expiring(&mut self, state: &mut State, now: Millis) {
        let _ = self.flush_expiring(state, at(now));
    }

    /// Picks up a folder of expiring types that was swapped for another.
    pub fn follow(&mut self, state: &mut State, now: Millis) {
        self.follow_folder(state, at(now));
    }

    /// Saves everything, for the last time.
    pub fn close(&mut self, state: &mut State, tidy: Tidy, now: Millis) -> Result<()> {
        self.shut(state, tidy, at(now))
    }
}
