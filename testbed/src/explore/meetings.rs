//! The steps of a random scenario in which routers meet that have never met, or have much to tell.

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::generate::{ANY, EXPIRING, Generator, LASTING};
use crate::scenario::Program;
use crate::scenario::step::{Names, Step, Write};

impl Generator {
    /// Some of the nodes, and not all.
    pub(super) fn group(&mut self) -> Vec<usize> {
        let all: Vec<usize> = (0..self.names.len()).collect();
        let size = self.random.random_range(1..all.len().min(5));
        all.sample(&mut self.random, size).copied().collect()
    }

    fn names_of(&self, group: &[usize]) -> Vec<String> {
        group.iter().map(|node| self.names[*node].clone()).collect()
    }

    /// Starts a group of routers that are off and empty, apart from the rest. Unless they stay new, both
    /// sides then live as meshes of their own. At last they meet, often over links that fail.
    pub(super) fn meet(&mut self, group: &[usize]) {
        let names = self.names_of(group);
        self.steps
            .extend([Step::Partition(names.clone()), Step::PowerOn(Names::Many(names.clone()))]);
        group.iter().for_each(|node| (self.on[*node], self.frozen[*node]) = (true, false));
        let stay_new = self.one_in(3);
        self.is_apart = true;
        for _ in 0..self.random.random_range(2..16) {
            let node = self.random.random_range(0..self.names.len());
            if !(stay_new && group.contains(&node)) {
                self.step_on(node);
            }
        }
        self.is_apart = false;
        let pause = self.pick(&[0.3, 3.0, 12.0]);
        self.steps.push(Step::Wait(pause));
        for link in self.links.clone() {
            let ends = [true, false].map(|side| link.iter().find(|it| names.contains(it) == side));
            if let [Some(one), Some(other)] = ends {
                let link = Names::Many(vec![one.clone(), other.clone()]);
                if self.one_in(2) {
                    let (interruption, pause) =
                        (self.interruption(link.clone()), self.pick(&[1.0, 40.0]));
                    self.steps.extend([interruption, Step::Wait(pause)]);
                }
                self.steps.push(Step::Heal(link));
            }
        }
    }

    /// Reflashes a group of routers, which then meet the rest anew.
    pub(super) fn renew(&mut self) {
        let group = self.group();
        self.steps.push(Step::Wipe(Names::Many(self.names_of(&group))));
        self.meet(&group);
    }

    pub(super) fn interruption(&mut self, link: Names) -> Step {
        let most = self.pick(&[2500, 5000, 12_000, 40_000]);
        Step::Interrupt { link, after_bytes: self.random.random_range(most / 4..most) }
    }

    /// Writes so many keys, and removes some of them.
    pub(super) fn fill(&mut self, node: usize, count: usize) -> Step {
        let (on, r#type, key) = (self.name(node), LASTING.to_owned(), "many-{n}".to_owned());
        let (json, removed) = (Some(self.steps.len().to_string()), count / self.pick(&[1, 2, 15]));
        let write =
            Write { on, r#type, key, json, count: Some(count), outcome: ANY, ..Write::default() };
        self.steps.extend([Step::Write(write), Step::Wait(0.3)]);
        self.removal(node, "many-{n}", Some(removed))
    }

    /// Has the native nodes that are awake write in so many runs of their daemons.
    pub(super) fn restart_often(&mut self, runs: usize) {
        let is_able =
            |it: &usize| self.on[*it] && !self.frozen[*it] && self.programs[*it] == Program::Native;
        let able: Vec<usize> = (0..self.names.len()).filter(is_able).collect();
        let name = self.pick(&[LASTING, LASTING, EXPIRING]);
        for _ in 0..runs {
            let Some(node) = able.choose(&mut self.random).copied() else { return };
            let (on, json) = (self.name(node), Some(self.steps.len().to_string()));
            let (r#type, key) = (name.into(), self.pick(&["a", "a", "b"]).into());
            let write = Write { on, r#type, key, json, outcome: ANY, ..Write::default() };
            let pause = self.pick(&[0.0, 0.01, 1.0]);
            self.steps.extend([
                Step::Restart(self.name(node)),
                Step::Wait(pause),
                Step::Write(write),
            ]);
        }
    }
}
