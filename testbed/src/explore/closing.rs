//! Random scenarios in which the mesh is closed, a newcomer is admitted, a stranger is not, and a member is stolen and
//! revoked. Meanwhile the members patch the same keys.

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::generate::{ANY, Generator, KEY};
use crate::run::ROOMY_KIB;
use crate::scenario::step::{Lie, Names, Step, Untruth, Write};
use crate::scenario::topology::{Members, Plan};
use crate::scenario::{File, NodeTable, Program, unplaced};

/// The type that is patched, the one that the thief lies about, and the one that outsiders write.
const PATCHED: &str = "settings";
const PROTECTED: &str = "vouchers";
const INTRUDED: &str = "notes";

struct Village {
    maker: Generator,
    /// The first nodes are honest members. The thief, the newcomer and the stranger follow.
    honest: usize,
    is_stolen: bool,
}

impl Village {
    fn thief(&self) -> usize {
        self.honest
    }

    fn newcomer(&self) -> usize {
        self.honest + 1
    }

    fn stranger(&self) -> usize {
        self.honest + 2
    }

    /// The name of a node that is then on.
    fn on(&mut self, node: usize) -> Names {
        self.maker.wake(node);
        self.maker.name(node)
    }

    /// Administrators work on the first two nodes.
    fn admin(&mut self) -> Names {
        let node = usize::from(self.maker.one_in(4));
        self.on(node)
    }

    fn write(&mut self, on: Names, r#type: &str, key: &str, json: &str, merge: bool) {
        let json = Some(json.replace('#', &self.maker.steps.len().to_string()));
        let write = Write {
            on,
            r#type: r#type.into(),
            key: key.into(),
            json,
            merge,
            outcome: ANY,
            ..Write::default()
        };
        self.maker.steps.push(Step::Write(write));
    }

    fn patch(&mut self, node: usize) {
        let on = self.on(node);
        let (key, patch) = self.maker.pick(&[
            ("own", r#"{"{node}":#}"#),
            ("own", r#"{"radio":{"{node}":#}}"#),
            ("shared", r#"{"a":#}"#),
            ("shared", r#"{"b":#,"c":#}"#),
            ("shared", r#"{"c":null}"#),
            ("shared", r#"{"radio":{"x":#}}"#),
            ("shared", r#"{"radio":{"y":[#]},"{node}":#}"#),
        ]);
        self.write(on, PATCHED, key, patch, true);
    }

    fn cheat(&mut self) {
        use Untruth::*;
        let (on, stranger) = (self.on(self.thief()), self.maker.name(self.stranger()));
        let step = match self.maker.random.random_range(0..6) {
            0 => Step::Open { on, outcome: ANY },
            1 => Step::Admit { on, nodes: stranger, outcome: ANY },
            _ => Step::Lie(Lie {
                on,
                r#type: PROTECTED.into(),
                key: "v".into(),
                json: Some(format!("\"lie {}\"", self.maker.steps.len())),
                how: self.maker.pick(&[
                    Backdated,
                    Inflated,
                    Impostor,
                    Unsigned,
                    Altered,
                    Replayed,
                    SweepingDrop,
                    Policy,
                ]),
            }),
        };
        self.maker.steps.push(step);
    }

    /// Ordinary steps on the first `nodes`.
    fn carry_on(&mut self, nodes: usize, most: usize) {
        for _ in 0..self.maker.random.random_range(1..most) {
            let node = self.maker.random.random_range(0..nodes);
            match self.maker.random.random_range(0..10) {
                0..=2 => self.patch(node),
                3 => {
                    let admin = usize::from(self.maker.one_in(4));
                    self.maker.wake(admin);
                    let write = self.maker.write(admin);
                    self.maker.steps.push(write);
                }
                4 if self.is_stolen => self.cheat(),
                _ => self.maker.step_on(node),
            }
        }
    }

    fn order(&mut self, step: impl FnOnce(Names) -> Step) {
        let on = self.admin();
        self.maker.steps.push(step(on));
    }

    /// Whatever was refused or lost with a store is said again, and then has to hold.
    fn settle(&mut self) {
        let (all, first) = (Names::default, self.maker.name(0));
        self.maker.stormy = true;
        self.maker.repair();
        let members = (0..self.honest).chain([self.newcomer()]);
        let members = Names::Many(members.map(|it| self.maker.names[it].clone()).collect());
        let thief = self.maker.names[self.thief()].clone();
        self.maker.steps.extend([
            Step::Flash { on: all(), free_kib: ROOMY_KIB },
            Step::Wait(35.0),
            Step::Close { on: first.clone(), outcome: None },
            Step::Admit { on: first.clone(), nodes: members.clone(), outcome: None },
            Step::Revoke { on: first.clone(), node: thief, discard: false, outcome: None },
            Step::Wait(700.0),
            Step::ExpectAgreement { within: None },
        ]);
        self.write(first.clone(), INTRUDED, "last", "#", false);
        self.maker.steps.push(Step::Confirm {
            on: first.clone(),
            r#type: INTRUDED.into(),
            wait: 120,
            all: true,
            outcome: ANY,
        });
        self.write(self.maker.name(self.thief()), INTRUDED, "intrusion", "#", false);
        let gone = Step::ExpectGone {
            on: members,
            r#type: INTRUDED.into(),
            key: "intrusion".into(),
            within: Some(0.0),
        };
        self.maker.steps.extend([Step::Wait(40.0), gone]);
        if self.maker.one_in(4) {
            self.maker.steps.extend([
                Step::PowerOff(self.maker.name(self.thief())),
                Step::Open { on: first, outcome: None },
                Step::Wait(700.0),
            ]);
        }
    }

    /// Leaves out what a closed mesh makes no promise about: a member's files on another router, and a damaged policy.
    fn adapt(&mut self) {
        for step in &mut self.maker.steps {
            match step {
                Step::Clone { on, .. } => *step = Step::Wipe(on.clone()),
                Step::Damage(damage) => *step = Step::PowerOff(damage.on.clone()),
                // Until the end, the history does not say whom a node takes for members.
                Step::Confirm { all, .. } => *all = false,
                Step::Write(write) => {
                    write.bytes = write.bytes.map(|bytes| bytes.min(1300));
                    write.count = write.count.map(|count| count.min(15));
                }
                _ => {}
            }
        }
    }
}

pub fn scenario(seed: u64) -> File {
    let mut maker = Generator::of_natives(seed, 2..=4);
    let honest = maker.names.clone();
    maker.wire();
    for name in ["thief", "newcomer", "stranger"] {
        let count = maker.random.random_range(1..=2);
        let neighbours: Vec<String> = honest.sample(&mut maker.random, count).cloned().collect();
        maker.links.extend(neighbours.into_iter().map(|other| vec![other, name.into()]));
        maker.join(name, Program::Native);
    }
    let mut village = Village { maker, honest: honest.len(), is_stolen: false };
    let (thief, everybody) = (village.thief(), village.maker.names.len());
    village.maker.on[thief + 1..].fill(false);

    let (first, members) =
        (village.maker.name(0), Names::Many(village.maker.names[..=thief].into()));
    village.maker.steps.push(Step::Allow {
        on: first.clone(),
        r#type: PROTECTED.into(),
        nodes: members.clone(),
        outcome: None,
    });
    village.maker.steps.push(Step::Wait(15.0));
    village.write(first, PROTECTED, "v", "#", false);
    if village.maker.one_in(2) {
        village.maker.steps.push(Step::Backup(members));
        village.maker.backed_up[..=thief].fill(true);
    }
    for key in ["own", "shared"] {
        if village.maker.one_in(2) {
            let on = village.admin();
            village.write(on, PATCHED, key, r#"{"a":0,"c":0,"radio":{"x":0,"z":0}}"#, false);
        }
    }
    village.carry_on(thief + 1, 10);
    village.order(|on| Step::Close { on, outcome: ANY });
    village.on(village.stranger());
    village.carry_on(everybody, 14);
    let nodes = village.maker.name(village.newcomer());
    village.order(|on| Step::Admit { on, nodes, outcome: ANY });
    village.carry_on(everybody, 10);
    if village.maker.one_in(6) {
        village.order(|on| Step::Open { on, outcome: ANY });
        village.carry_on(everybody, 6);
        village.order(|on| Step::Close { on, outcome: ANY });
    }
    let on = village.on(thief);
    village.maker.steps.push(Step::Steal(on));
    village.is_stolen = true;
    village.carry_on(everybody, 8);
    if village.maker.one_in(2) {
        village.maker.steps.push(Step::Partition(vec![honest[0].clone()]));
    }
    village.order(|on| Step::Revoke { on, node: "thief".into(), discard: false, outcome: ANY });
    village.carry_on(everybody, 16);
    village.adapt();
    village.settle();

    let mut maker = village.maker;
    let (nodes, links) = (Some(Members::Named(maker.names.clone())), Some(maker.links.clone()));
    let mut file = File::new(Plan { nodes, links, ..Plan::default() });
    for name in &maker.names[thief + 1..] {
        file.nodes
            .insert(unplaced(name.clone()), NodeTable { off: Some(true), ..NodeTable::default() });
    }
    file.config = maker.one_in(10).then(|| format!("option key '{KEY}'"));
    maker.finish(file, seed)
}
