//! One node without its sockets: the state, its files and the protocol, kept in step with each
//! other. The daemon, a command that runs without it, and the simulator all drive this.

use rand::Rng;
use rand::rngs::StdRng;

use crate::error::Result;
use crate::paths::Root;
use crate::state::{Cause, Change, Key, Kind, Limits, Millis, State, Write, earliest};
use crate::store::{Batch, Fs, Job, Store, Tidy};
use crate::sync::{Action, Engine};

/// A node's three parts.
pub struct Node {
    /// What it holds.
    pub state: State,
    /// Where it keeps that.
    pub store: Store,
    /// How it shares that.
    pub engine: Engine,
    changes: Vec<Change>,
}

/// A write that the state takes once it is on flash. Peers are served in between.
pub(crate) struct Commit {
    pub batches: Vec<Batch>,
    /// The digest of what each slot's key held when the write began.
    bases: Vec<u64>,
}

impl Node {
    /// Loads the node below `root`. `boot` identifies this boot.
    pub fn open(
        fs: Box<dyn Fs>,
        root: &Root,
        boot: u64,
        random: &mut StdRng,
        now: Millis,
    ) -> Result<Self> {
        let limits = Limits { bytes: usize::MAX, ..Limits::default() };
        let mut node = Self::open_within(fs, root, boot, limits, random, now)?;
        node.state.limits = Limits::default();
        Ok(node)
    }

    /// [`Node::open`], which leaves on flash what is past `limits`.
    #[doc(hidden)]
    pub fn open_within(
        fs: Box<dyn Fs>,
        root: &Root,
        boot: u64,
        limits: Limits,
        random: &mut StdRng,
        now: Millis,
    ) -> Result<Self> {
        let mut seeds = [[0; 32]; 2];
        random.fill_bytes(seeds.as_flattened_mut());
        let mut state = State::new("", seeds[0]);
        state.limits = limits;
        let store = Store::open_within_limits(fs, root, boot, &mut state, now)?;
        state.expire(now);
        Ok(Self { state, store, engine: Engine::new(seeds[1], now), changes: Vec::new() })
    }

    /// Makes a write. A multiwriter one is on flash when this succeeds, and nowhere when it fails.
    pub fn write(&mut self, write: Write, now: Millis) -> Result<()> {
        let batch = self.prepare(write, now)?;
        let (commit, mut job) = self.begin(vec![batch]);
        self.store.work(&mut job);
        self.complete(commit, job, now).1
    }

    /// The slots that a write would set.
    pub(crate) fn prepare(&mut self, write: Write, now: Millis) -> Result<Batch> {
        self.state.expire(now);
        self.distribute(now);
        let id = write.id.clone();
        let touches: Vec<Key> = write.values.iter().map(|(key, _)| key.clone()).collect();
        let unloaded = self.store.unloaded(&id, &touches)?;
        Ok(Batch { id, slots: self.state.prepare_over(write, &unloaded, now)?, touches })
    }

    /// Begins a write to types of one kind. Its job has to run before [`Node::complete`].
    pub(crate) fn begin(&mut self, batches: Vec<Batch>) -> (Commit, Option<Job>) {
        let (mut bases, mut growth) = (Vec::new(), 0);
        for Batch { id, slots, .. } in &batches {
            for (key, slot) in slots {
                let held = self.state.slot(id, key);
                bases.push(held.map_or(0, |held| held.entry.digest(key)));
                growth += slot.weight(key).saturating_sub(held.map_or(0, |held| held.weight(key)));
            }
        }
        let durable = batches.first().is_some_and(|batch| batch.id.kind() == Kind::Multiwriter);
        let job = durable.then(|| self.store.durable.commit(&self.state, &batches)).flatten();
        if job.is_some() {
            self.state.promised = growth;
        }
        (Commit { batches, bases }, job)
    }

    /// Gives the state what has reached flash, and returns the number of those slots.
    pub(crate) fn complete(
        &mut self,
        commit: Commit,
        job: Option<Job>,
        now: Millis,
    ) -> (usize, Result<()>) {
        let durable = job.is_some();
        let (stored, outcome) = self.store.finish(job, now);
        let mut bases =
            commit.bases.into_iter().take(if outcome.is_ok() { usize::MAX } else { stored });
        let mut taken = 0;
        if durable {
            self.state.promised = 0;
        }
        for Batch { id, slots, .. } in commit.batches {
            for ((key, slot), base) in slots.into_iter().zip(&mut bases) {
                let held = self.state.slot(&id, &key).map(|held| &held.entry);
                let meanwhile = held.filter(|held| held.digest(&key) != base).cloned();
                // What is imported is no write of this node's, and may have come twice.
                if slot.claim.is_none() && held.is_some_and(|held| held.rank() >= slot.entry.rank())
                {
                    continue;
                }
                self.state.replace(&id, &key, slot, Cause::Local, now);
                taken += 1;
                // If it no longer fits, the peer that sent it still has it.
                let _ =
                    meanwhile.map(|rival| self.state.merge(&id, &key, rival, Cause::Peer(0), now));
            }
        }
        if durable {
            self.store.load_more(&mut self.state, now);
        }
        (taken, outcome)
    }

    /// Tells the store and the protocol of the state's latest changes.
    pub fn distribute(&mut self, now: Millis) {
        let mut changes = self.state.take_changes();
        for change in &changes {
            self.store.note(change, now);
            self.engine.changed(change, &self.state, now);
        }
        self.changes.append(&mut changes);
    }

    /// Runs the timers of the state and the protocol, and returns what is to be done. Call it after
    /// every input, and [`Node::tidy`] once the actions are under way.
    pub fn poll(&mut self, now: Millis) -> Vec<Action> {
        self.state.expire(now);
        self.distribute(now);
        let mut actions = self.engine.poll(&self.state, now);
        let mut answers = false;
        let delegates = self.store.delegates;
        let is_ours = |action: &mut Action| matches!(action, Action::Save(_, id) if !delegates || id.kind() == Kind::Expiring);
        for action in actions.extract_if(.., is_ours) {
            if let Action::Save(session, id) = action {
                self.engine.saved(session, self.store.save(&mut self.state, &id, now).is_ok());
                answers = true;
            }
        }
        if answers {
            actions.append(&mut self.engine.poll(&self.state, now));
        }
        actions
    }

    /// Does the file work that is due. It can be slow, so peers are served first.
    pub fn tidy(&mut self, now: Millis) {
        self.store.tick(&mut self.state, now);
    }

    /// When there is next work without any input.
    pub fn next_wake(&self) -> Millis {
        let next = earliest(self.state.next_expiry(), self.store.next_tick());
        next.unwrap_or(Millis::MAX).min(self.engine.next_poll())
    }

    /// The changes since the last call, for hooks and the like.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// Saves everything.
    pub fn close(&mut self, tidy: Tidy, now: Millis) -> Result<()> {
        self.distribute(now);
        self.store.close(&mut self.state, tidy, now)
    }
}
