//! The state, its files and the protocol, kept in step with each other.

use rand::Rng;
use rand::rngs::StdRng;

use crate::error::Result;
use crate::notice::Notice;
use crate::paths::Root;
use crate::state::{
    Cause, Change, Insistence, Key, Kind, Limits, Republisher, State, TypeId, Write,
};
use crate::store::{Batch, FlashJob, Fs, Store, Tidy};
use crate::sync::{Effect, Protocol};
use crate::time::{Instant, earliest};

/// A node's three parts.
pub struct Node {
    /// What it holds.
    pub state: State,
    /// Where it keeps that.
    pub store: Store,
    /// How it shares that.
    pub engine: Protocol,
    changes: Vec<Change>,
    /// Only a node that goes on running can put a write off.
    pub(crate) republisher: Option<Republisher>,
}

/// A write that the state takes once it is on flash. Peers are served in between.
pub(crate) struct Commit {
    pub batches: Vec<Batch>,
    /// The digest of what each slot's key held when the write began.
    bases: Vec<u64>,
    /// The conflicts that its keys had then.
    settles: Vec<Key>,
}

impl Node {
    /// Loads the node below `root`, and leaves on flash what is past `limits`. `boot` identifies
    /// this boot.
    pub(crate) fn load(
        fs: Box<dyn Fs>,
        root: &Root,
        boot: u64,
        (limits, admins, is_older): (Limits, Vec<String>, bool),
        random: &mut StdRng,
        now: Instant,
    ) -> Result<Self> {
        let mut seeds = [[0; 32]; 2];
        random.fill_bytes(seeds.as_flattened_mut());
        let mut state = State::new("", seeds[0]);
        (state.limits, state.policy.admins, state.is_older) = (limits, admins, is_older);
        let store = Store::load(fs, root, boot, &mut state, now)?;
        state.expire(now.millis());
        let engine = Protocol::start(seeds[1], now);
        Ok(Self { state, store, engine, changes: Vec::new(), republisher: None })
    }

    /// The slots that a write would set.
    pub(crate) fn prepare(
        &mut self,
        mut write: Write,
        insists: Insistence,
        now: Instant,
    ) -> Result<Batch> {
        self.state.expire(now.millis());
        self.propagate(now);
        let id = write.id.clone();
        if !write.values.is_empty() {
            self.state.check_signer(&id)?;
        }
        let touches: Vec<Key> = write.values.iter().map(|(key, _)| key.clone()).collect();
        let unloaded = self.store.unloaded(&id, &touches)?;
        let republisher = self.republisher.as_mut().filter(|_| id.kind() == Kind::Expiring);
        let split = republisher.as_ref().map(|r| r.split(&mut write, &self.state, now.millis()));
        let slots = self.state.prepare_over(write, &unloaded, insists, now.millis())?;
        if let Some((republisher, split)) = republisher.zip(split) {
            republisher.record(split, &self.state, now.millis());
        }
        Ok(Batch { id, slots, touches })
    }

    /// Makes the writes that were put off: to one type, or to all.
    pub(crate) fn publish_deferred(&mut self, id: Option<&TypeId>, now: Instant) {
        self.republisher.iter_mut().for_each(|r| r.review(id, true, now.millis()));
        self.propagate(now);
    }

    fn publish_due(&mut self, now: Instant) {
        let Some(republisher) = &mut self.republisher else { return };
        while let Some((write, born)) = republisher.take_due(&self.state, now.millis()) {
            let id = write.id.clone();
            let slots = self.state.prepare(write, born).unwrap_or_else(|error| {
                let text = format!("a republication of {id} was dropped: {}", error.message);
                self.store.notices.push(Notice::Incident { topic: format!("dropped {id}"), text });
                Vec::new()
            });
            for (key, slot) in slots {
                self.state.replace(&id, &key, slot, Cause::Local, now.millis());
            }
        }
    }

    /// Begins a write to types of one kind. Its job has to run before [`Node::complete`].
    pub(crate) fn begin(&mut self, batches: Vec<Batch>) -> (Commit, Option<FlashJob>) {
        let (mut bases, mut settles, mut growth) = (Vec::new(), Vec::new(), 0);
        for Batch { id, slots, .. } in &batches {
            for (key, slot) in slots {
                let held = self.state.slot(id, key);
                bases.push(held.map_or(0, |held| held.entry.digest(key)));
                growth += slot.weight(key).saturating_sub(held.map_or(0, |held| held.weight(key)));
                if slot.is_own() {
                    settles.append(&mut self.state.conflicts_on(id, key));
                }
            }
        }
        let durable = batches.first().is_some_and(|batch| batch.id.kind() == Kind::Multiwriter);
        let job = durable.then(|| self.store.durable.commit(&self.state, &batches)).flatten();
        if job.is_some() {
            self.state.promised = growth;
        }
        (Commit { batches, bases, settles }, job)
    }

    /// Gives the state what has reached flash, and returns the number of those slots.
    pub(crate) fn complete(
        &mut self,
        commit: Commit,
        job: Option<FlashJob>,
        now: Instant,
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
            let mut is_overtaken = false;
            for ((key, slot), base) in slots.into_iter().zip(&mut bases) {
                let held = self.state.slot(&id, &key).map(|held| &held.entry);
                let meanwhile = held.filter(|held| held.digest(&key) != base).cloned();
                // What is imported is no write of this node's, and may have come twice.
                if !slot.is_own() && held.is_some_and(|held| held.rank() >= slot.entry.rank()) {
                    continue;
                }
                is_overtaken |= self.state.excludes(&id, &key, &slot.entry);
                self.state.replace(&id, &key, slot, Cause::Local, now.millis());
                taken += 1;
                // If it no longer fits, the peer that sent it still has it.
                let _ = meanwhile
                    .map(|rival| self.state.merge(&id, &key, rival, Cause::Peer(0), now.millis()));
            }
            if is_overtaken {
                self.state.sweep(&id, now.millis());
            }
        }
        if outcome.is_ok() {
            self.state.settle(&commit.settles, now.millis());
        }
        if durable {
            self.store.load_more(&mut self.state, now);
        }
        (taken, outcome)
    }

    /// Tells the store and the protocol of the state's latest changes.
    pub(crate) fn propagate(&mut self, now: Instant) {
        self.state.catch_up_with_policy(now.millis());
        for (id, unseen) in self.state.take_swept() {
            self.republisher
                .iter_mut()
                .for_each(|republisher| republisher.forget(&id, &self.state));
            self.store.swept(&id, unseen, &self.state, now);
        }
        self.publish_due(now);
        let mut changes = self.state.take_changes();
        for change in &changes {
            self.republisher
                .iter_mut()
                .for_each(|r| r.review(Some(&change.id), false, now.millis()));
            self.store.track(change, now);
            self.engine.on_change(change, &self.state, now);
        }
        changes.retain(|change| !change.id.is_builtin());
        self.changes.append(&mut changes);
    }

    /// Runs the timers of the state and the protocol, and returns what is to be done.
    pub(crate) fn advance(&mut self, now: Instant) -> Vec<Effect> {
        self.state.expire(now.millis());
        self.propagate(now);
        self.engine.advance(&self.state, now)
    }

    /// When there is next work without any input.
    pub(crate) fn next_deadline(&self) -> Instant {
        let deferred = self.republisher.as_ref().and_then(Republisher::next_due);
        let expiry =
            crate::state::earliest(self.state.next_expiry(), deferred).map(Instant::from_millis);
        let next = earliest(expiry, self.store.next_deadline());
        next.unwrap_or(Instant::NEVER).min(self.engine.next_deadline())
    }

    /// The changes since the last call, for hooks and the like.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// Saves everything.
    pub(crate) fn shut(&mut self, tidy: Tidy, now: Instant) -> Result<()> {
        self.propagate(now);
        self.store.shut(&mut self.state, tidy, now)
    }
}
