//! Which keys a failure is about.

use crate::data::{Type, canonical};
use crate::history::{History, Track};
use crate::run::Record;
use crate::scenario::Scenario;
use crate::scenario::step::{Step, json_of};

pub struct Suspect {
    pub of: Type,
    pub key: String,
    /// The node on which an expectation has failed.
    pub node: Option<usize>,
    /// What the expectation wanted, if it says: a value, or that there be none.
    pub wanted: Option<Option<String>>,
}

/// The keys that keep an expectation from holding on a node.
fn of_step(scenario: &Scenario, history: &History, step: &Step, node: usize) -> Vec<Suspect> {
    let Some(of) = step.type_name().map(|name| scenario.type_of(name)) else { return Vec::new() };
    let Some(tracks) = history.types.get(&of) else { return Vec::new() };
    let shown = |node: usize, key: &str| history.current(node, &of, key);
    let (mut keys, mut wanted) = (Vec::from_iter(tracks.keys().cloned()), None);
    match step {
        Step::ExpectValue(expected) => {
            let value = canonical(&json_of(&expected.value, &expected.json).unwrap_or_default());
            keys = Vec::from_iter(scenario.keys(&expected.key));
            keys.retain(|key| !shown(node, key).is_some_and(|it| it.is(&value, &expected.author)));
            wanted = Some(Some(value));
        }
        Step::ExpectGone { key, .. } => {
            keys = Vec::from_iter(scenario.keys(key));
            keys.retain(|key| shown(node, key).is_some());
            wanted = Some(None);
        }
        Step::ExpectEntries { count, .. } => {
            let has_too_few = keys.iter().filter_map(|key| shown(node, key)).count() < *count;
            keys.retain(|key| shown(node, key).is_none() == has_too_few);
            // Those on which other nodes differ from this one are the likely ones.
            let differs = |key: &String| {
                (0..scenario.nodes.len()).any(|other| shown(other, key).is_some() == has_too_few)
            };
            if keys.iter().any(differs) {
                keys.retain(differs);
            }
        }
        _ => {
            let has_rivals = |track: &Track| {
                track.operations.len() > 1
                    || track.sightings.values().flatten().any(|seen| !seen.listed.is_empty())
            };
            keys.retain(|key| has_rivals(&tracks[key]));
        }
    }
    let suspect = |key| Suspect { of: of.clone(), key, node: Some(node), wanted: wanted.clone() };
    keys.into_iter().map(suspect).collect()
}

/// The keys of the step that has failed, and then those that a check has found fault with.
pub fn suspects(scenario: &Scenario, record: &Record) -> Vec<Suspect> {
    if record.problem().is_none() {
        return Vec::new();
    }
    let mut found = match record.ending.failed_step {
        Some((step, Some(node))) => {
            of_step(scenario, &record.history, scenario.file.step[step].get_ref(), node)
        }
        _ => Vec::new(),
    };
    for (of, tracks) in &record.history.types {
        for key in tracks.keys().filter(|key| record.blames(of, key)) {
            if !found.iter().any(|it| it.of == *of && it.key == *key) {
                found.push(Suspect { of: of.clone(), key: key.clone(), node: None, wanted: None });
            }
        }
    }
    found
}
