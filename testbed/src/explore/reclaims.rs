//! The steps of a random scenario that drop, purge and forget.

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::generate::{ANY, EXPIRING, Generator, LASTING};
use crate::scenario::Program;
use crate::scenario::step::{Expected, Names, Step, Write};

impl Generator {
    pub(super) fn removal(&self, node: usize, key: &str, count: Option<usize>) -> Step {
        Step::Remove {
            on: self.name(node),
            r#type: LASTING.into(),
            key: key.into(),
            count,
            outcome: ANY,
        }
    }

    /// Has some nodes go away, and now and then be forgotten.
    fn send_away(&mut self, node: usize) {
        let others: Vec<usize> = (0..self.names.len()).filter(|other| *other != node).collect();
        let count = self.random.random_range(1..=others.len().min(3));
        let away: Vec<usize> = others.sample(&mut self.random, count).copied().collect();
        if self.stormy && !self.is_apart && !self.one_in(3) {
            self.steps.push(Step::Partition(away.iter().map(|n| self.names[*n].clone()).collect()));
            let able: Vec<usize> =
                away.iter().copied().filter(|n| self.on[*n] && !self.frozen[*n]).collect();
            for writer in able.into_iter().cycle().take(self.random.random_range(0..4)) {
                let write = self.write(writer);
                self.steps.push(write);
            }
        } else {
            for other in &away {
                (self.on[*other], self.frozen[*other]) = (false, false);
                self.steps.push(Step::PowerOff(self.name(*other)));
            }
        }
        for other in away {
            if self.one_in(4) {
                let forgotten = self.names[other].clone();
                self.steps.push(Step::Forget {
                    on: self.name(node),
                    node: forgotten,
                    outcome: ANY,
                });
            }
        }
    }

    /// The last of a few steps that lead to a drop or a purge.
    pub(super) fn reclaim(&mut self, node: usize) -> Step {
        if self.one_in(2) {
            self.send_away(node);
        }
        let (on, r#type) = (self.name(node), LASTING.to_owned());
        match self.random.random_range(0..40) {
            0 => self.fill(node, 130),
            1..=5 => Step::Drop { on, r#type: EXPIRING.into(), outcome: ANY },
            6..=20 => Step::Drop { on, r#type, outcome: ANY },
            _ => {
                let key = self.pick(&["a", "a", "b", "c", "bulk-{n}"]);
                self.steps.push(self.removal(node, key, key.contains('{').then_some(10)));
                Step::Purge { on, r#type, outcome: ANY }
            }
        }
    }

    /// Expects that both types can be used again.
    pub(super) fn reuse(&mut self) {
        if self.programs.iter().any(|program| *program != Program::Native) {
            return;
        }
        let node = self.random.random_range(0..self.names.len());
        // Comparisons back off to ten minutes.
        self.steps.push(Step::Wait(700.0));
        for name in [LASTING, EXPIRING] {
            let (r#type, key, value) = (name.to_owned(), "a".to_owned(), Some("again".into()));
            let (on, json, author, within) = (Names::default(), None, None, None);
            let expected = Expected { on, r#type, key, value, json, author, within };
            let Expected { r#type, key, value, .. } = expected.clone();
            let write = Write { on: self.name(node), r#type, key, value, ..Write::default() };
            self.steps.extend([Step::Write(write), Step::ExpectValue(expected)]);
        }
    }
}
