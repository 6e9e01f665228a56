//! What a run prints as it goes.

use crate::history::{Event, Tone};
use crate::run::Record;
use crate::scenario::Scenario;
use crate::text::duration;

pub fn begin(scenario: &Scenario) {
    let about = scenario.file.about.as_ref().map(|about| format!(": {}", about.trim()));
    say!("{}{}", scenario.name(), about.unwrap_or_default());
}

pub fn show(Event { at, tone, text }: &Event) {
    let at = format!("{:8.1} s", *at as f64 / 1000.0);
    match tone {
        Tone::Narration => say!("\n{text}"),
        Tone::Held(0) => say!("{at}  ok: {text}"),
        Tone::Held(took) => say!("{at}  ok: {text}, after {}", duration(*took)),
        Tone::Broken => say!("{at}  BROKEN: {text}"),
        _ => say!("{at}  {text}"),
    }
}

/// The verdict, in the form of a test's.
pub fn end(scenario: &Scenario, record: &Record, report: &str) {
    say!("");
    for check in &record.checked {
        let mut broken = record.violations.iter().filter(|violation| violation.0 == *check);
        match broken.next() {
            None => say!("ok: {}", check.promise()),
            Some((_, first)) => {
                say!("BROKEN: {}: {first} ({} more)", check.promise(), broken.count());
            }
        }
    }
    say!("report: {report}");
    let verdict = if record.problem().is_none() { "ok" } else { "FAILED" };
    say!("test scenario {} ... {verdict}", scenario.name());
}
