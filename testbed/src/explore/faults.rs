//! The random faults of stores, links and nodes.

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::generate::*;
use crate::run::ROOMY_KIB;
use crate::scenario::Program;
use crate::scenario::step::{Damage, Names, Step, Stream, Write};

impl Generator {
    /// Backs a node up, or gives it a store that is old, another's or damaged.
    pub fn store_fault(&mut self, node: usize) -> Step {
        let (on, other) = (self.name(node), self.random.random_range(0..self.names.len()));
        let step = match self.random.random_range(0..6) {
            0 if other != node && self.programs[other] == Program::Native => {
                Step::Clone { from: self.names[other].clone(), on }
            }
            1 => {
                let (flip, cut) = match self.one_in(2) {
                    true => (Some(self.random.random_range(0..4000)), None),
                    false => (None, Some(self.pick(&[1, 2, 40, 300, 1_000_000]))),
                };
                Step::Damage(Damage { on, file: None, flip, cut })
            }
            _ if self.backed_up[node] && !self.one_in(4) => Step::Restore(on),
            _ => Step::Backup(on),
        };
        self.backed_up[node] |= matches!(step, Step::Backup(_));
        self.on[node] = !step.switches_off();
        step
    }

    pub fn link_fault(&mut self) -> Step {
        let index = self.random.random_range(0..self.links.len());
        let (link, from) =
            (Names::Many(self.links[index][..2].into()), self.links[index][0].clone());
        match self.random.random_range(0..14) {
            0..=2 => Step::Cut(link),
            13 => self.interruption(link),
            3 => Step::Heal(link),
            4 => Step::Heal(Names::default()),
            5 => {
                let size = self.random.random_range(1..self.names.len());
                Step::Partition(self.names.sample(&mut self.random, size).cloned().collect())
            }
            6 => {
                let percent = self.pick(&[0, 10, 30, 60]);
                Step::Loss { link, percent, from: None, multicast_only: false }
            }
            7 => {
                Step::Loss { link, percent: 100, from: Some(from), multicast_only: self.one_in(2) }
            }
            8 => Step::Rate { link, kbit: self.pick(&[32, 128, 1000]) },
            9 => {
                Step::Delay { link, ms: self.pick(&[5, 200, 900]), jitter_ms: self.pick(&[0, 900]) }
            }
            10 => Step::Unplug(link),
            // Upstream's protocols have no smaller packets to fall back on.
            11 if self.upstream.is_none() => {
                Step::Mtu { link, bytes: self.pick(&[0, 700, 1200, 1400]) }
            }
            _ => Step::Plug(Names::default()),
        }
    }

    pub fn node_fault(&mut self, node: usize) -> Step {
        let on = self.name(node);
        let fault = self.random.random_range(0..12);
        let native = self.programs[node] == Program::Native;
        let streams = native && self.upstream != Some(Program::Cpp);
        self.on[node] = fault > 6;
        match fault {
            0 => {
                self.on.fill(false);
                Step::PowerOff(Names::default())
            }
            // A router publishes under its own key again, before it has heard of the old value.
            1 if native && self.upstream.is_none() => {
                let write = |number: usize| {
                    let (r#type, key, json) =
                        (LASTING.into(), "{node}".into(), Some(number.to_string()));
                    Step::Write(Write {
                        on: on.clone(),
                        r#type,
                        key,
                        json,
                        outcome: ANY,
                        ..Write::default()
                    })
                };
                let number = self.steps.len();
                self.steps.extend([
                    write(number),
                    Step::Wait(0.3),
                    Step::Wipe(on.clone()),
                    Step::PowerOn(on.clone()),
                ]);
                self.on[node] = true;
                write(number + 4)
            }
            1 | 2 => Step::Wipe(on),
            3 | 4 if streams => {
                self.strains[node] += 1;
                let (keys, bytes) = (self.pick(&[1, 3]), self.pick(&[20, 900]));
                Step::CutWhileWriting(Stream {
                    on,
                    r#type: LASTING.into(),
                    keys,
                    bytes,
                    times: None,
                })
            }
            3..=6 => Step::PowerOff(on),
            7 => Step::Restart(on),
            8 => Step::Clock { on, year: self.pick(&[1970, 2026, 2037, 2099]) },
            9 => Step::Drift { on, ppm: self.pick(&[-500, -50, 50, 500]) },
            _ => {
                self.strains[node] += 1;
                Step::Flash { on, free_kib: self.pick(&[0, 1, 20, 65, 70, 268, ROOMY_KIB]) }
            }
        }
    }

    /// Slows a node down, freezes it or shuts its port.
    pub fn affliction(&mut self, node: usize) -> Step {
        let on = self.name(node);
        match self.random.random_range(0..8) {
            0 | 1 => Step::SlowFlash { on, ms: self.pick(&[0, 20, 300, 3000]) },
            2..=4 => {
                let (ms, failing) =
                    (self.pick(&[1, 50, 2000, 40_000]), self.pick(&[0, 0, 50, 100]));
                Step::Hooks { on, ms, failing }
            }
            5 => Step::Firewall { on, closed: !self.one_in(4) },
            _ => {
                self.frozen[node] = true;
                Step::Freeze(on)
            }
        }
    }
}
