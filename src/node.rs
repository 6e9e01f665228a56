//! The state, its files and the protocol, kept in step with each other.

use rand::Rng;
use rand::rngs::StdRng;

use crate::engine::Instant;
use crate::error::Result;
use crate::notice::Notice;
use crate::paths::Root;
use crate::state::{
    Builtin, Cause, Change, Key, Kind, Limits, Republisher, State, TypeId, Write, live_weight,
};
use crate::store::{Batch, FlashJob, Fs, RESERVE, Store, Tidy};
use crate::sync::{Effect, Protocol};
use crate::time::earliest;

/// A node's three parts.
pub struct Node {
    /// What it holds.
    pub state: State,
    /// Where it keeps that.
    pub store: Store,
    /// How it shares that.
    pub protocol: Protocol,
    changes: Vec<Change>,
    /// Only a node that goes on running can put a write off.
    pub republisher: Option<Republisher>,
}

/// A write that the state takes once it is on flash. Peers are served in between.
pub struct Commit {
    pub batches: Vec<Batch>,
    /// The rows of the list of conflicts that it settles.
    pub settles: Vec<Key>,
}

impl Node {
    /// Loads the node below `root`, and leaves on flash what is past `limits`. `boot` identifies
    /// this boot.
    pub fn load(
        fs: Box<dyn Fs>,
        root: &Root,
        boot: u64,
        (limits, admins): (Limits, Vec<String>),
        random: &mut StdRng,
        now: Instant,
    ) -> Result<Self> {
        let mut seeds = [[0; 32]; 2];
        random.fill_bytes(seeds.as_flattened_mut());
        let mut state = State::new("", seeds[0]);
        (state.limits, state.policy.admins) = (limits, admins);
        let store = Store::load(fs, root, boot, &mut state, now)?;
        state.expire(now.millis());
        let protocol = Protocol::start(seeds[1], now);
        Ok(Self { state, store, protocol, changes: Vec::new(), republisher: None })
    }

    /// The slots that a write would set.
    pub fn prepare(&mut self, mut write: Write, now: Instant) -> Result<Batch> {
        self.state.expire(now.millis());
        self.propagate(now);
        let id = write.id.clone();
        if !(write.values.is_empty() && write.ends.is_empty()) {
            self.state.check_signer(&id)?;
        }
        let touches: Vec<Key> = write.values.iter().map(|(key, _)| key.clone()).collect();
        write.unloaded = self.store.unloaded(&id, &touches)?;
        self.state.is_flash_full = id.kind() == Kind::Multiwriter
            && self.store.flash_free().is_some_and(|free| free < RESERVE);
        let republisher = self.republisher.as_mut().filter(|_| id.kind() == Kind::Expiring);
        let split = republisher.as_ref().map(|r| r.split(&mut write, &self.state, now.millis()));
        let slots = self.state.prepare(write, now.millis());
        self.state.is_flash_full = false;
        let slots = slots?;
        if let Some((republisher, split)) = republisher.zip(split) {
            republisher.record(split, &self.state, now.millis());
        }
        Ok(Batch { id, slots, touches })
    }

    /// Makes the writes that were put off: to one type, or to all.
    pub fn publish_deferred(&mut self, id: Option<&TypeId>, now: Instant) {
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
            self.state.apply(&id, slots, Cause::Local, now.millis());
        }
    }

    /// Begins a write to types of one kind. Its job has to run before [`Node::complete`].
    pub fn begin(&mut self, batches: Vec<Batch>) -> (Commit, Option<FlashJob>) {
        let (mut settles, mut growth) = (Vec::new(), 0);
        for Batch { id, slots, .. } in &batches {
            for (key, slot) in slots {
                growth += slot
                    .weight(key)
                    .saturating_sub(live_weight(key, &self.state.writes_of(id, key)));
                if slot.own && !slot.entry.conditional {
                    settles.append(&mut self.state.rows_on(id, key));
                }
            }
        }
        let durable = batches.first().is_some_and(|batch| batch.id.kind() == Kind::Multiwriter);
        let job = durable.then(|| self.store.durable.commit(&self.state, &batches)).flatten();
        if job.is_some() {
            self.state.promised = growth;
        }
        (Commit { batches, settles }, job)
    }

    /// Gives the state what has reached flash, and returns the number of those writes, less the endings.
    pub fn complete(
        &mut self,
        commit: Commit,
        job: Option<FlashJob>,
        now: Instant,
    ) -> (usize, Result<()>) {
        let durable = job.is_some();
        let (stored, outcome) = self.store.finish(job, now);
        let (mut left, mut taken) = (if outcome.is_ok() { usize::MAX } else { stored }, 0);
        if durable {
            self.state.promised = 0;
        }
        for Batch { id, mut slots, .. } in commit.batches {
            slots.truncate(left);
            left -= slots.len();
            taken += slots.iter().filter(|(_, slot)| slot.entry.ends().is_none()).count();
            self.state.apply(&id, slots, Cause::Local, now.millis());
        }
        if outcome.is_ok() {
            self.state.end(
                &Builtin::Conflicts.into(),
                self.state.row_dots(&commit.settles),
                now.millis(),
            );
        }
        if durable {
            self.store.load_more(&mut self.state, now);
        }
        (taken, outcome)
    }

    /// Tells the store and the protocol of the state's latest changes.
    pub fn propagate(&mut self, now: Instant) {
        self.state.catch_up_with_policy(now.millis());
        self.publish_due(now);
        self.state.tidy(now.millis());
        let mut changes = self.state.take_changes();
        for change in &changes {
            self.republisher
                .iter_mut()
                .for_each(|r| r.review(Some(&change.id), false, now.millis()));
            self.store.track(change, &self.state, now);
            self.protocol.on_change(change, &self.state, now);
        }
        for swept in self.state.take_swept() {
            self.store.swept(&swept, now);
        }
        changes.retain(|change| !change.id.is_builtin());
        self.changes.append(&mut changes);
    }

    /// Runs the timers of the state and the protocol, and returns what is to be done.
    pub fn advance(&mut self, now: Instant) -> Vec<Effect> {
        self.state.expire(now.millis());
        self.propagate(now);
        self.protocol.advance(&self.state, now)
    }

    /// When there is next work without any input.
    pub fn next_deadline(&self) -> Instant {
        let deferred = self.republisher.as_ref().and_then(Republisher::next_due);
        let expiry =
            crate::state::earliest(self.state.next_expiry(), deferred).map(Instant::from_millis);
        let next = earliest(expiry, self.store.next_deadline());
        next.unwrap_or(Instant::NEVER).min(self.protocol.next_deadline())
    }

    /// The changes since the last call, for hooks and the like.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// Saves everything.
    pub fn shut(&mut self, tidy: Tidy, now: Instant) -> Result<()> {
        self.propagate(now);
        self.store.shut(&mut self.state, tidy, now)
    }
}
