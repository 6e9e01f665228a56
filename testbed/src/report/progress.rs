//! What a run prints as it goes.

use std::collections::BTreeMap;

use super::Findings;
use super::coverage::Outcome;
use crate::history::{Event, Tone};
use crate::scenario::Scenario;
use crate::text::duration;

pub fn begin(scenario: &Scenario) {
    let about = scenario.file.about.as_ref().map(|about| format!(": {}", about.trim()));
    say!("{}{}", scenario.name(), about.unwrap_or_default());
}

pub fn show(Event { at, tone, text, .. }: &Event) {
    let at = format!("{:8.1} s", *at as f64 / 1000.0);
    match tone {
        Tone::Narration => say!("\n{text}"),
        Tone::Held(0) => say!("{at}  ok: {text}"),
        Tone::Held(took) => say!("{at}  ok: {text}, after {}", duration(*took)),
        Tone::Partly(took) => say!("{at}  partly checked: {text}, after {}", duration(*took)),
        Tone::Broken => say!("{at}  BROKEN: {text}"),
        _ => say!("{at}  {text}"),
    }
}

/// The verdict, in the form of a test's.
pub(super) fn end(Findings { scene, outcomes, stories, .. }: &Findings<'_>, report: &str) {
    say!("");
    let mut unchecked = BTreeMap::<_, Vec<_>>::new();
    for (check, outcome) in outcomes {
        let promise = check.promise();
        match outcome {
            Outcome::Held => say!("ok: {promise}"),
            Outcome::Partly(gaps) => say!("partly checked: {promise}, {gaps}"),
            Outcome::Unchecked(reason) => unchecked.entry(reason).or_default().push(check.name()),
            Outcome::Broken(all) => say!("BROKEN: {promise}: {} ({} more)", all[0], all.len() - 1),
        }
    }
    unchecked
        .iter()
        .for_each(|(reason, checks)| say!("not checked: {}: {reason}", checks.join(", ")));
    if !stories.is_empty() {
        say!("\n{}", super::why(stories));
    }
    say!("report: {report}");
    let verdict = if scene.record.problem().is_none() { "ok" } else { "FAILED" };
    say!("test scenario {} ... {verdict}", scene.scenario.name());
}
