//! Random scenarios in which both types are protected, and a stolen router lies.

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::generate::{ANY, EXPIRING, Generator, LASTING};
use crate::run::ROOMY_KIB;
use crate::scenario::step::{Allowed, Lie, Names, Step, Untruth};
use crate::scenario::topology::{Members, Plan};
use crate::scenario::{File, Program};

/// The administrators work on the first two nodes.
const ADMINS: usize = 2;
/// What a link may carry in five minutes beside a node whose entries are refused for good.
const RESTING_BYTES: u64 = 400_000;

impl Generator {
    pub(super) fn wake(&mut self, node: usize) {
        self.steps.extend((!self.on[node]).then(|| Step::PowerOn(self.name(node))));
        self.steps.extend(self.frozen[node].then(|| Step::Thaw(self.name(node))));
        (self.on[node], self.frozen[node]) = (true, false);
    }

    fn lie(&mut self, thief: usize) {
        use Untruth::*;
        self.wake(thief);
        let step = match self.random.random_range(0..8) {
            0 => self.reclaim(thief),
            1 | 2 => self.write(thief),
            _ => Step::Lie(Lie {
                on: self.name(thief),
                r#type: self.pick(&[LASTING, LASTING, EXPIRING]).into(),
                key: self.pick(&["a", "a", "b", "c"]).into(),
                json: (!self.one_in(5)).then(|| format!("\"lie {}\"", self.steps.len())),
                how: self.pick(&[
                    Backdated,
                    Backdated,
                    Inflated,
                    Inflated,
                    Impostor,
                    Unsigned,
                    Altered,
                    Replayed,
                    UnsignedDrop,
                    SweepingDrop,
                    Policy,
                ]),
            }),
        };
        self.steps.push(step);
    }

    fn revoke(&mut self, thief: usize, admin: usize, outcome: Option<Allowed>) {
        self.wake(admin);
        let (on, node, discard) = (self.name(admin), self.names[thief].clone(), self.one_in(6));
        self.steps.push(Step::Revoke { on, node, discard, outcome });
    }

    /// Ordinary steps, among which the thief lies if there is one yet.
    fn carry_on(&mut self, thief: Option<usize>, most: usize) {
        for _ in 0..self.random.random_range(2..most) {
            match thief.filter(|_| self.one_in(3)) {
                Some(thief) => self.lie(thief),
                None => self.step(),
            }
        }
    }

    /// Makes the steps fit for protected types. One honest node keeps its store, and with it the policy.
    fn adapt(&mut self, thief: usize, keeper: usize) {
        let (keeper, thief) = (self.name(keeper), self.names[thief].clone());
        for (number, step) in self.steps.iter_mut().enumerate() {
            match step {
                // A thief's files are not believed.
                Step::Clone { from, on } if *from == thief => *step = Step::PowerOff(on.clone()),
                _ if step.switches_off() && step.nodes() == Some(&keeper) => {
                    *step = Step::PowerOff(step.nodes().cloned().unwrap_or_default());
                }
                Step::Remove { outcome, .. } => *outcome = ANY,
                // A value has to tell its writer.
                Step::Write(write) if write.value.is_some() => write.value = Some(number.into()),
                // What is refused is sent again and again, and compressing it would take most of the time.
                Step::Write(write) => {
                    write.bytes = write.bytes.map(|bytes| if bytes > 1000 { 1300 } else { 20 });
                    write.count = write.count.map(|count| count.min(15));
                }
                _ => {}
            }
        }
    }
}

pub fn scenario(seed: u64) -> File {
    let mut maker = Generator::of_natives(seed, 2..=5);
    let honest = maker.names.clone();
    maker.wire();
    // The honest nodes reach each other without the thief.
    let count = maker.random.random_range(1..=3);
    let neighbours: Vec<String> = honest.sample(&mut maker.random, count).cloned().collect();
    maker.links.extend(neighbours.into_iter().map(|other| vec![other, "thief".into()]));
    maker.join("thief", Program::Native);
    let thief = honest.len();
    maker.reclaims = maker.one_in(3);
    for _ in 0..maker.random.random_range(0..5) {
        let node = maker.random.random_range(0..maker.names.len());
        let write = maker.write(node);
        maker.steps.push(write);
    }
    // Now and then, those writes are still on their way.
    let pause = maker.pick(&[0.0, 5.0, 5.0, 5.0]);
    maker.steps.push(Step::Wait(pause));
    for (admin, name) in [LASTING, EXPIRING].into_iter().enumerate() {
        let mut nodes: Vec<String> = honest.iter().filter(|_| !maker.one_in(6)).cloned().collect();
        nodes.push("thief".into());
        let (on, r#type, nodes) = (maker.name(admin), name.into(), Names::Many(nodes));
        maker.steps.push(Step::Allow { on, r#type, nodes, outcome: None });
    }
    maker.steps.push(Step::Wait(15.0));
    maker.carry_on(None, 16);
    maker.wake(thief);
    maker.steps.push(Step::Steal(maker.name(thief)));
    maker.carry_on(Some(thief), 12);
    let admin = maker.random.random_range(0..ADMINS);
    if !maker.one_in(3) {
        let mut side = vec![honest[admin].clone()];
        side.extend(honest.iter().filter(|_| maker.one_in(4)).cloned());
        maker.steps.push(Step::Partition(side));
    }
    maker.revoke(thief, admin, ANY);
    maker.carry_on(Some(thief), 25);
    if maker.one_in(4) {
        maker.revoke(thief, 1 - admin, ANY);
        maker.carry_on(Some(thief), 8);
    }
    maker.stormy = true;
    maker.repair();
    // A revocation that was refused, or was lost before it spread, is none.
    let undoes = |step: &Step| {
        matches!(step, Step::Flash { .. })
            || (step.switches_off() && !matches!(step, Step::PowerOff(_)))
    };
    if maker.steps.iter().any(undoes) {
        maker
            .steps
            .extend([Step::Flash { on: Names::default(), free_kib: ROOMY_KIB }, Step::Wait(35.0)]);
        maker.revoke(thief, admin, None);
    }
    (0..3).for_each(|_| maker.lie(thief));
    maker.repair();
    if !maker.one_in(4) {
        maker.steps.extend([Step::Wait(5.0), Step::PowerOff(maker.name(thief))]);
    }
    // Comparisons back off to ten minutes, and agreement on values says nothing of the policy.
    maker.steps.extend([Step::Wait(700.0), Step::ExpectAgreement { within: None }]);
    if maker.one_in(3) {
        let all = Names::default;
        maker.steps.extend([Step::Wait(40.0), Step::PowerOff(all()), Step::PowerOn(all())]);
    } else if maker.one_in(8) {
        let (link, at_most) = (Names::default(), Some(RESTING_BYTES));
        maker.steps.extend([Step::Wait(2000.0), Step::Meter(link.clone()), Step::Wait(300.0)]);
        maker.steps.push(Step::ExpectTraffic { link, at_most, percent_of_loaded: None });
    }
    let keeper = maker.random.random_range(0..honest.len());
    maker.adapt(thief, keeper);
    let (nodes, links) = (Some(Members::Named(maker.names.clone())), Some(maker.links.clone()));
    maker.finish(File::new(Plan { nodes, links, ..Plan::default() }), seed)
}
