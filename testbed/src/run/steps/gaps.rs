//! What an expectation that has held did not look at.

use anyhow::{Result, ensure};

use crate::data::Type;
use crate::history::{Act, Track};
use crate::run::Runner;
use crate::run::ending::{NO_MULTIWRITER, UPSTREAM, lacks_types, uncompared, without};
use crate::scenario::Program;
use crate::scenario::step::Step;
use crate::text::excerpt;

/// Whether a key has had a value, or a step has tried to give it one.
fn has_been(track: &Track) -> bool {
    track.operations.iter().any(|it| matches!(it.act, Act::Write(_)))
        || track.sightings.values().flatten().any(|seen| seen.value.is_some())
}

impl Runner<'_> {
    /// Why a step cannot look at a node, if it cannot.
    fn unfit(&self, step: &Step, node: usize) -> Option<&'static str> {
        let program = self.program(node);
        let cannot_hold = |name| !program.holds(&self.scenario.type_of(name));
        self.absence(node).or(match step {
            Step::ExpectConflicts { .. } if program != Program::Native => Some(UPSTREAM),
            _ => step.type_name().is_some_and(cannot_hold).then_some(NO_MULTIWRITER),
        })
    }

    /// The nodes that an expectation looks at. It fails rather than skip one that is named, or all.
    pub(super) fn witnesses(&self, step: &Step) -> Result<Vec<usize>> {
        let names = step.nodes().cloned().unwrap_or_default();
        let asked = self.scenario.topology.nodes(&names)?;
        let mut fit = asked.clone();
        fit.retain(|node| self.unfit(step, *node).is_none());
        let is_enough = if names.listed().is_some() { fit == asked } else { !fit.is_empty() };
        let reason = |node| self.unfit(step, node).filter(|_| asked.contains(&node));
        ensure!(
            is_enough,
            "'{}' would have to do {}",
            step.name(),
            without(self.scenario, reason).unwrap_or_default()
        );
        Ok(fit)
    }

    /// What stands between a step that has held and a plain "ok".
    pub(super) fn gaps(&self, step: &Step) -> Result<Vec<String>> {
        let mut gaps = Vec::new();
        match step {
            Step::ExpectLog { .. } => {}
            Step::ExpectAgreement { .. } | Step::ExpectRoutes { .. } => {
                let parts = self.parts();
                let unfit = |node| {
                    lacks_types(self.scenario, &self.history, &parts, node)
                        .filter(|_| matches!(step, Step::ExpectAgreement { .. }))
                };
                let reason = |node| self.absence(node).or(uncompared(&parts, node)).or(unfit(node));
                gaps.extend(without(self.scenario, reason));
            }
            _ if step.nodes().is_some_and(|names| names.listed().is_some()) => {}
            _ => gaps.extend(without(self.scenario, |node| self.unfit(step, node))),
        }
        match step {
            Step::ExpectRoutes { .. } if self.history.is_complete => {
                gaps.push("without a routing protocol, since the simulator has none".into());
            }
            Step::ExpectGone { r#type, key, .. } => {
                gaps.extend(self.unknown_key(&self.scenario.type_of(r#type), key)?);
            }
            Step::ExpectEntries { r#type, count: 0, .. }
            | Step::ExpectConflicts { r#type, count: 0, .. } => {
                let tracks = self.history.types.get(&self.scenario.type_of(r#type));
                if !tracks.is_some_and(|tracks| tracks.values().any(has_been)) {
                    gaps.push("although that type has never had an entry".into());
                }
            }
            Step::ExpectAgreement { .. }
                if !self.history.types.values().flat_map(|all| all.values()).any(has_been) =>
            {
                gaps.push("although no node has ever had an entry".into());
            }
            _ => {}
        }
        Ok(gaps)
    }

    /// A key that never was is always gone. It fails if nothing can have written it, or will.
    fn unknown_key(&self, of: &Type, key: &str) -> Result<Option<String>> {
        let tracks = &self.history.types[of];
        let writes = |step: &Step| match step {
            Step::Write(write) => write.r#type == of.name && write.key == key,
            Step::Lie(lie) => lie.r#type == of.name && lie.key == key,
            _ => false,
        };
        if self.scenario.keys(key).iter().filter_map(|key| tracks.get(key)).any(has_been)
            || self.scenario.file.step.iter().any(|step| writes(step.get_ref()))
        {
            return Ok(None);
        }
        ensure!(
            self.scenario.is_scripted(&of.name),
            "no step writes the key {} in {of}: check its spelling",
            excerpt(key)
        );
        Ok(Some("although no node was ever seen to have that key".into()))
    }
}
