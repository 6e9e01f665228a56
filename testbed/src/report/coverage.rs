//! What became of each check: whether it held, and how much of the run it has really judged.

use std::collections::BTreeSet;

use super::health::Health;
use crate::check;
use crate::data::Type;
use crate::run::Record;
use crate::run::ending::{UPSTREAM, lacks_types, uncompared, without};
use crate::scenario::step::Step;
use crate::scenario::{Check, Program, Scenario};
use crate::text::listed;

const UNTESTED: &str = "the run has nothing to judge";

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome<'a> {
    Held,
    /// It found no fault, but left out what the text says.
    Partly(String),
    /// The reason.
    Unchecked(&'static str),
    Broken(Vec<&'a str>),
}

pub type Outcomes<'a> = Vec<(Check, Outcome<'a>)>;

/// What a check has left out, or why it has judged nothing.
type Gaps = Result<Vec<Option<String>>, &'static str>;

struct Run<'a> {
    scenario: &'a Scenario,
    record: &'a Record,
    /// The types that nodes hold, and that no step names. They were never read.
    unread: BTreeSet<&'a Type>,
}

impl<'a> Run<'a> {
    fn has(&self, fits: impl Fn(&Step) -> bool) -> bool {
        self.scenario.file.step.iter().any(|step| fits(step.get_ref()))
    }

    /// The types of which a node has shown an entry, or been told to write one.
    fn types(&self) -> impl Iterator<Item = &'a Type> + use<'a> {
        self.record.history.types.iter().filter(|(_, keys)| !keys.is_empty()).map(|(of, _)| of)
    }

    fn upstream(&self, node: usize) -> Option<&'static str> {
        let is_upgraded = self.record.history.upgraded.contains(&node);
        (self.scenario.nodes[node].program != Program::Native).then_some(if is_upgraded {
            "upstream's program at first"
        } else {
            UPSTREAM
        })
    }

    fn agreement(&self) -> Gaps {
        let ending = &self.record.ending;
        if ending.parts.iter().all(|part| part.len() < 2) {
            return Err("no two nodes reach each other at the end");
        }
        self.types().next().ok_or("no node shows an entry of a type that a step names")?;
        let reason = |node: usize| {
            let unfit = lacks_types(self.scenario, &self.record.history, &ending.parts, node);
            ending.absent[node].or(uncompared(&ending.parts, node)).or(unfit)
        };
        Ok(vec![
            without(self.scenario, reason),
            ending.partly_compared.text(),
            types_left_out(self.unread.iter().copied(), "which no step names"),
        ])
    }

    /// A check that follows each native node through the history of each key.
    fn history(&self, check: Check) -> Gaps {
        let Record { history, ending, .. } = self.record;
        let concerns = |of: &&Type| match check {
            Check::Expiry => of.expiring,
            Check::Conflicts => !of.expiring,
            Check::Trusted => history.trust.rules.contains_key(&of.name),
            _ => true,
        };
        let (mut scripted, judged): (BTreeSet<_>, BTreeSet<_>) =
            self.types().filter(concerns).partition(|of| self.scenario.is_scripted(&of.name));
        scripted.extend(self.unread.iter().copied().filter(concerns));
        if judged.is_empty() {
            return Err(if scripted.is_empty() { UNTESTED } else { "scripts write those types" });
        }
        let reason = |node: usize| {
            let was_never_on = ending.absent[node].is_some()
                && history.lives[node].boot == 0
                && self.scenario.nodes[node].off;
            let at_the_end = ending.absent[node].filter(|_| was_never_on || check == Check::Lost);
            self.upstream(node).or(at_the_end)
        };
        let is_lenient = history.trust.broken_at.is_some() && check != Check::Trusted;
        let unsettled = check == Check::Lost && !ending.is_settled;
        Ok(vec![
            without(self.scenario, reason),
            types_left_out(scripted, "which scripts write"),
            is_lenient.then(|| {
                "with only the end state of protected types after a theft or a revocation".into()
            }),
            unsettled.then(|| "without the end state, since the mesh did not settle".into()),
        ])
    }

    fn gaps(&self, check: Check) -> Gaps {
        if self.scenario.file.unchecked.contains(&check) {
            return Err("the scenario leaves it out");
        }
        if !self.record.checked.contains(&check) {
            let is_hidden = Check::OF_CONDUCT.contains(&check) && !self.record.history.is_complete;
            return Err(if is_hidden { "it needs the simulator" } else { "the run ended early" });
        }
        match check {
            Check::Agreement => self.agreement(),
            Check::PlugIns => {
                let reason = |node| super::unaskable(self.scenario, self.record, node);
                let is_asked = (0..self.scenario.nodes.len()).any(|node| reason(node).is_none());
                is_asked
                    .then(|| vec![without(self.scenario, reason)])
                    .ok_or("no node could be asked")
            }
            _ if !self.scenario.runs(Program::Native) => {
                Err("all nodes began with upstream's programs")
            }
            Check::Hooks if !self.has(|step| matches!(step, Step::Hooks { .. })) => Err(UNTESTED),
            Check::Confirmed if !self.has(|it| matches!(it, Step::Confirm { .. })) => Err(UNTESTED),
            Check::Hooks | Check::Confirmed => Ok(Vec::new()),
            Check::Closed if check::secrets(&self.record.history).is_empty() => {
                Err("nothing was written on a node that had closed the mesh")
            }
            Check::Closed => Ok(Vec::new()),
            Check::Dials => Ok(vec![without(self.scenario, |node| self.upstream(node))]),
            _ => self.history(check),
        }
    }

    fn outcome(&self, check: Check) -> Outcome<'a> {
        let broken = self.record.violations.iter().filter(|violation| violation.0 == check);
        let faults = Vec::from_iter(broken.map(|violation| violation.1.as_str()));
        if !faults.is_empty() {
            return Outcome::Broken(faults);
        }
        match self.gaps(check).map(|gaps| Vec::from_iter(gaps.into_iter().flatten())) {
            Err(reason) => Outcome::Unchecked(reason),
            Ok(gaps) if gaps.is_empty() => Outcome::Held,
            Ok(gaps) => Outcome::Partly(gaps.join(", ")),
        }
    }
}

fn types_left_out<'a>(types: impl IntoIterator<Item = &'a Type>, why: &str) -> Option<String> {
    let names = listed(types.into_iter().map(|of| &of.name));
    (!names.is_empty()).then(|| format!("without {names} ({why})"))
}

/// The outcome of each check that bears on the scenario. A control's own check has had its own line.
pub fn outcomes<'a>(
    scenario: &'a Scenario,
    record: &'a Record,
    health: &'a [Health],
) -> Outcomes<'a> {
    let held = health.iter().flat_map(|health| &health.types);
    let unread = held.filter(|of| !record.history.types.contains_key(*of)).collect();
    let run = Run { scenario, record, unread };
    let installs = run.has(|step| matches!(step, Step::Install { .. }));
    let checks = (Check::OF_HISTORY.into_iter())
        .chain(scenario.protects().then_some(Check::Trusted))
        .chain(scenario.closes().then_some(Check::Closed))
        .chain(Check::OF_CONDUCT)
        .chain((installs || record.checked.contains(&Check::PlugIns)).then_some(Check::PlugIns));
    let control = scenario.file.must_break.filter(|_| record.failure.is_none());
    checks
        .filter(|check| Some(*check) != control)
        .map(|check| (check, run.outcome(check)))
        .collect()
}
