//! The steps that change links and nodes.

use anyhow::Result;

use crate::backend::{Adjustment, Conditions};
use crate::data::Millis;
use crate::history::Tone;
use crate::run::Runner;
use crate::scenario::step::{Names, Step};
use crate::text::duration;

/// From this much free flash on, a node has room for all that a scenario's peers send it.
pub const ROOMY_KIB: u32 = 65_536;
/// How long peers' entries gather before they go to flash, and how long a full flash is left alone.
const BATCH: Millis = 2100;
const RETRY: Millis = 31_000;
/// What a real node on a busy machine may take beyond that.
const REAL_DELAY: Millis = 60_000;
/// How long a link that is to be interrupted gets to carry its bytes.
const TRANSFER: Millis = 20_000;

pub(in crate::run) type Done = Result<(Tone, String)>;

impl Runner<'_> {
    /// Takes a step, unless it is an expectation.
    pub(in crate::run) fn act(&mut self, step: &Step) -> Option<Result<()>> {
        let began = self.backend.now();
        let done =
            self.on_time(step).or_else(|| self.on_data(step)).or_else(|| self.on_links(step));
        let done = done.or_else(|| self.on_nodes(step)).or_else(|| self.afflict(step));
        let done = done.or_else(|| self.on_programs(step)).or_else(|| self.on_mesh(step));
        let done = done.or_else(|| self.on_trust(step))?;
        Some(done.map(|(tone, text)| {
            if tone != Tone::Narration {
                self.stirred = began;
            }
            self.note(tone, text);
        }))
    }

    fn on_time(&mut self, step: &Step) -> Option<Done> {
        Some(match step {
            Step::Say(text) => Ok((Tone::Narration, text.clone())),
            Step::Wait(seconds) => {
                let span = self.patience(Some(*seconds));
                let passed = self.pass(self.backend.now() + span);
                passed.map(|()| (Tone::Action, format!("waited {}", duration(span))))
            }
            _ => return None,
        })
    }

    fn on_links(&mut self, step: &Step) -> Option<Done> {
        let topology = &self.scenario.topology;
        let links = match (step, step.links()) {
            (Step::ExpectTraffic { .. }, _) => return None,
            (Step::Partition(side), _) => {
                let inside = |node: &usize| side.contains(&topology.names[*node]);
                let crosses = |link: &usize| {
                    let nodes = &topology.links[*link].nodes;
                    nodes.iter().any(inside) && !nodes.iter().all(inside)
                };
                (0..self.links.len()).filter(crosses).collect()
            }
            (_, names) => match topology.links(names?) {
                Ok(links) => links,
                Err(error) => return Some(Err(error)),
            },
        };
        let which = match links[..] {
            [link] => topology.link_name(link),
            _ => format!("{} links", links.len()),
        };
        let tone = |harms| if harms { Tone::Fault } else { Tone::Repair };
        let (tone, text) = match step {
            Step::Cut(_) | Step::Partition(_) => (Tone::Fault, format!("cut {which}")),
            Step::Heal(_) => (Tone::Repair, format!("healed {which}")),
            Step::Interrupt { after_bytes, .. } => {
                (Tone::Fault, format!("let {after_bytes} bytes cross {which}, and cut that"))
            }
            Step::Unplug(_) => (Tone::Fault, format!("took away the interfaces of {which}")),
            Step::Plug(_) => (Tone::Repair, format!("gave back the interfaces of {which}")),
            Step::Loss { percent, from, multicast_only, .. } => {
                let what = if *multicast_only { "multicast" } else { "packets" };
                let from = from.as_ref().map(|name| format!(" from {name}")).unwrap_or_default();
                (tone(*percent > 0), format!("{percent}% loss of {what}{from} on {which}"))
            }
            Step::Rate { kbit: 0, .. } => (Tone::Repair, format!("no rate limit on {which}")),
            Step::Rate { kbit, .. } => (Tone::Fault, format!("{kbit} kbit/s on {which}")),
            Step::Delay { ms, .. } => (tone(*ms > 0), format!("{ms} ms of delay on {which}")),
            Step::Mtu { bytes: 0, .. } => (Tone::Repair, format!("any packet fits {which}")),
            Step::Mtu { bytes, .. } => {
                (Tone::Fault, format!("{which} drops packets over {bytes} bytes"))
            }
            _ => {
                return Some(self.backend.traffic().map(|traffic| {
                    links.iter().for_each(|link| self.metered[*link] = traffic[*link]);
                    (Tone::Action, format!("began to count bytes on {which}"))
                }));
            }
        };
        let mut applied = links.into_iter().try_for_each(|link| {
            for (end, node) in self.links[link].iter_mut().zip(&topology.links[link].nodes) {
                condition(end, step, &topology.names[*node]);
            }
            self.backend.set_link(link, &self.links[link])
        });
        if let (Step::Interrupt { link, .. }, Ok(())) = (step, &applied) {
            let passed = self.pass(self.backend.now() + TRANSFER);
            applied = passed.and(self.on_links(&Step::Cut(link.clone()))?.map(drop));
        }
        Some(applied.map(|()| (tone, text)))
    }

    fn on_nodes(&mut self, step: &Step) -> Option<Done> {
        let all = |names| self.scenario.topology.nodes(names);
        Some(match step {
            Step::PowerOn(on) => all(on)
                .and_then(|nodes| self.power_on(&nodes))
                .map(|()| (Tone::Repair, format!("powered on {on}"))),
            Step::PowerOff(on) => {
                self.power_off(on).map(|()| (Tone::Fault, format!("cut the power of {on}")))
            }
            Step::Wipe(on) => self.wipe(on).map(|()| (Tone::Fault, format!("reflashed {on}"))),
            Step::Backup(on) => {
                self.back_up(on).map(|()| (Tone::Action, format!("backed up {on}")))
            }
            Step::Restore(on) => {
                self.restore(on).map(|()| (Tone::Fault, format!("restored {on} from a backup")))
            }
            Step::Clone { from, on } => {
                let text = format!("copied the store of {from} to {on}");
                self.clone_store(from, on).map(|()| (Tone::Fault, text))
            }
            Step::Damage(damage) => self
                .damage(damage)
                .map(|files| (Tone::Fault, format!("damaged {files} on {}", damage.on))),
            Step::Restart(on) => self.adjust(on, Adjustment::Restart, "restarted the daemon"),
            Step::Clock { on, year } => {
                self.adjust(on, Adjustment::Clock(*year), &format!("set the clock to {year}"))
            }
            Step::Drift { on, ppm } => {
                self.adjust(on, Adjustment::Drift(*ppm), &format!("{ppm} ppm of drift"))
            }
            Step::Flash { on, free_kib } => {
                let text = format!("left {free_kib} KiB of flash");
                self.adjust(on, Adjustment::Flash(*free_kib), &text)
            }
            Step::Configure { on, config } => {
                let config = self.scenario.config(config, true);
                self.adjust(on, Adjustment::Config(&config), "changed the config")
            }
            _ => return None,
        })
    }

    pub(in crate::run) fn power_on(&mut self, nodes: &[usize]) -> Result<()> {
        let off: Vec<usize> = nodes.iter().copied().filter(|node| !self.on[*node]).collect();
        self.backend.power_on(&off)?;
        off.iter().for_each(|node| self.on[*node] = true);
        self.observe(&off, None)
    }

    pub(in crate::run) fn power_off(&mut self, on: &Names) -> Result<()> {
        let mut nodes = self.scenario.topology.nodes(on)?;
        nodes.retain(|node| self.on[*node]);
        self.backend.power_off(&nodes)?;
        nodes.into_iter().for_each(|node| self.lost_power(node, self.backend.now()));
        Ok(())
    }

    /// What a node showed before this moment is on its flash, if it ran well until `at`.
    pub(in crate::run) fn saved_before(&self, node: usize, at: Millis) -> Millis {
        let usual = if self.backend.sees_every_change() { BATCH } else { REAL_DELAY };
        let saved = self.ailments[node].saved_before(usual, at);
        match self.cramped[node] {
            Some((since, until)) if saved < until => since.min(saved),
            _ => saved,
        }
    }

    /// `at` is the earliest that it can have happened.
    pub(in crate::run) fn lost_power(&mut self, node: usize, at: Millis) {
        self.on[node] = false;
        self.history.power_cuts[node].push(at);
        self.history.lost_power(node, self.saved_before(node, at));
        self.ailments[node].thaw(at);
    }

    fn wipe(&mut self, on: &Names) -> Result<()> {
        self.power_off(on)?;
        for node in self.scenario.topology.nodes(on)? {
            self.backend.wipe(node)?;
            self.history.upgraded.remove(&node);
            self.history.lost_flash(node);
        }
        Ok(())
    }

    pub(in crate::run) fn adjust(
        &mut self,
        on: &Names,
        adjustment: Adjustment<'_>,
        what: &str,
    ) -> Done {
        for node in self.among(on)? {
            self.backend.adjust(node, adjustment)?;
            self.catch_up();
            let now = self.backend.now();
            let cramped = self.cramped[node].filter(|(_, until)| now < *until);
            match adjustment {
                Adjustment::Flash(ROOMY_KIB..) => {
                    self.cramped[node] =
                        cramped.map(|(since, until)| (since, until.min(now + RETRY)));
                }
                Adjustment::Flash(_) => {
                    let since = self.saved_before(node, now);
                    self.cramped[node] = Some((since, Millis::MAX));
                    self.history.cramped =
                        self.history.cramped.or(Some(self.history.next_serial()));
                }
                Adjustment::Restart | Adjustment::Upgrade(_) if cramped.is_some() => {
                    let since = self.saved_before(node, now);
                    self.history.lapses[node].push(since);
                }
                _ => {}
            }
            if let Adjustment::Upgrade(_) = adjustment {
                self.history.upgraded.insert(node);
            }
            if let Adjustment::Restart | Adjustment::Upgrade(_) = adjustment {
                self.history.restarted[node] = Some(now);
                self.observe(&[node], None)?;
            }
        }
        Ok((Tone::Fault, format!("{what} on {on}")))
    }
}

/// Applies a step to what the node called `name` sends on a link.
fn condition(end: &mut Conditions, step: &Step, name: &str) {
    match step {
        Step::Cut(_) | Step::Partition(_) => (end.cut, end.fails_after) = (true, None),
        Step::Interrupt { after_bytes, .. } => {
            (end.cut, end.fails_after) = (false, Some(*after_bytes))
        }
        Step::Heal(_) => end.cut = false,
        Step::Unplug(_) => end.unplugged = true,
        Step::Plug(_) => end.unplugged = false,
        Step::Loss { from: Some(from), .. } if from != name => {}
        Step::Loss { percent, multicast_only: true, .. } => end.multicast_loss = *percent,
        Step::Loss { percent, .. } => (end.loss, end.multicast_loss) = (*percent, 0),
        Step::Mtu { bytes, .. } => end.mtu = *bytes,
        Step::Rate { kbit, .. } => end.kbit = *kbit,
        Step::Delay { ms, jitter_ms, .. } => (end.delay_ms, end.jitter_ms) = (*ms, *jitter_ms),
        _ => {}
    }
}
