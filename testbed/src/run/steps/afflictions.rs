//! The steps that slow a node down, freeze it or shut its port.

use anyhow::Result;

use crate::backend::Affliction;
use crate::data::Millis;
use crate::history::Tone;
use crate::run::Runner;
use crate::scenario::step::Step;

/// What delays a node's saving.
#[derive(Clone, Copy, Default)]
pub struct Ailments {
    /// The longest that a job on its flash has ever been allowed to take.
    slowest_flash: Millis,
    /// From when and until when it last stood still, with hardly a pause.
    frozen: Option<(Millis, Millis)>,
}

impl Ailments {
    pub fn is_frozen(&self) -> bool {
        self.frozen.is_some_and(|(_, until)| until == Millis::MAX)
    }

    pub fn thaw(&mut self, now: Millis) {
        self.frozen = self.frozen.map(|(since, until)| (since, until.min(now)));
    }

    /// What it showed before this moment is saved at `at`, if it takes `usual` to begin that.
    pub fn saved_before(&self, usual: Millis, at: Millis) -> Millis {
        // The job that saves may have to wait for another.
        let delay = usual + 2 * self.slowest_flash;
        match self.frozen {
            Some((since, until)) if at - delay < until => since.min(at) - delay,
            _ => at - delay,
        }
    }
}

impl Runner<'_> {
    /// Takes a step, if it is one of these.
    pub(in crate::run) fn afflict(&mut self, step: &Step) -> Option<Result<(Tone, String)>> {
        let (affliction, harms, text) = match step {
            Step::SlowFlash { ms, .. } => {
                (Affliction::SlowFlash(*ms), *ms > 0, format!("flash of {ms} ms"))
            }
            Step::Hooks { ms, failing, .. } => {
                let text = format!("hooks of {ms} ms, which fail in {failing}% of runs,");
                (Affliction::Hooks(*ms, *failing), true, text)
            }
            Step::Firewall { closed, .. } => {
                let verb = if *closed { "closed" } else { "opened" };
                (Affliction::Firewall(*closed), *closed, format!("{verb} the TCP port"))
            }
            Step::Freeze(_) => (Affliction::Frozen(true), true, "froze the daemon".into()),
            Step::Thaw(_) => (Affliction::Frozen(false), false, "thawed the daemon".into()),
            _ => return None,
        };
        let on = step.nodes()?;
        let nodes = self.scenario.topology.nodes(on);
        let done = nodes.and_then(|nodes| {
            nodes.into_iter().try_for_each(|node| self.afflict_node(node, affliction))
        });
        Some(
            done.map(|()| {
                (if harms { Tone::Fault } else { Tone::Repair }, format!("{text} on {on}"))
            }),
        )
    }

    fn afflict_node(&mut self, node: usize, affliction: Affliction) -> Result<()> {
        let now = self.backend.now();
        match affliction {
            Affliction::Frozen(true) if self.answers(node) => {
                self.observe(&[node], None)?;
                // If it has not caught up since the last time, that one still counts.
                let since = self.saved_before(node, now);
                self.ailments[node].frozen = Some((since, Millis::MAX));
            }
            Affliction::Frozen(false) if self.ailments[node].is_frozen() => {
                self.ailments[node].thaw(now);
                self.backend.afflict(node, affliction)?;
                // What it last showed has not been shown until now.
                return self.look(vec![node], None, false);
            }
            Affliction::Frozen(_) => return Ok(()),
            Affliction::SlowFlash(ms) => {
                let slowest = &mut self.ailments[node].slowest_flash;
                *slowest = Millis::from(ms).max(*slowest);
            }
            Affliction::Hooks(..) | Affliction::Firewall(_) => {}
        }
        self.backend.afflict(node, affliction)
    }
}
