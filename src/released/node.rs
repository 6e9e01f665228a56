//! A node that waits for the flash itself, in bare milliseconds.

use rand::rngs::StdRng;

use super::at;
use crate::error::Result;
use crate::node::Node;
use crate::paths::Root;
use crate::state::{Insistence, Limits, Millis, Write};
use crate::store::{Fs, Tidy};
use crate::sync::Action;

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
        let mut node = Self::load(fs, root, boot, (limits, Vec::new(), false), random, at(now))?;
        node.state.limits = Limits::default();
        Ok(node)
    }

    /// Makes a write. A multiwriter one is on flash when this succeeds, and nowhere when it fails.
    pub fn write(&mut self, write: Write, now: Millis) -> Result<()> {
        let batch = self.prepare(write, Insistence::Never, at(now))?;
        let (commit, mut job) = self.begin(vec![batch]);
        self.store.work(&mut job);
        self.complete(commit, job, at(now)).1
    }

    /// Tells the store and the protocol of the state's latest changes.
    pub fn distribute(&mut self, now: Millis) {
        self.propagate(at(now));
    }

    /// Runs the timers of the state and the protocol, and returns what is to be done. Call it after
    /// every input, and [`Node::tidy`] once the actions are under way.
    pub fn poll(&mut self, now: Millis) -> Vec<Action> {
        let (mut actions, mut answers) = (self.advance(at(now)), false);
        for action in actions.extract_if(.., |action| matches!(action, Action::Save(..))) {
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
        self.next_deadline().millis()
    }

    /// Saves everything.
    pub fn close(&mut self, tidy: Tidy, now: Millis) -> Result<()> {
        self.shut(tidy, at(now))
    }
}
