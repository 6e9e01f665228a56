//! What a run leaves in its folder, and prints.

mod axis;
mod coverage;
mod health;
mod html;
mod junit;
mod map;
pub mod progress;
mod story;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use coverage::Outcomes;
use health::Health;
use story::{Scene, Story, Suspect};

use crate::backend::{Backend, Line};
use crate::invocation;
use crate::run::Record;
use crate::run::ending::UPSTREAM;
use crate::scenario::{Program, Scenario};
use crate::text::printable;

/// The file that says what went wrong first, if anything did.
pub const FAILURE: &str = "failure.txt";
/// The most keys whose history is written out.
const MAX_KEYS: usize = 10;

/// All that is known of a run that is over.
struct Findings<'a> {
    scene: Scene<'a>,
    outcomes: Outcomes<'a>,
    /// These two are empty unless it has failed.
    suspects: Vec<Suspect>,
    stories: Vec<Story>,
}

impl<'a> Findings<'a> {
    fn new(scenario: &'a Scenario, record: &'a Record, health: &'a [Health]) -> Self {
        let (scene, suspects) =
            (Scene { scenario, record, health }, story::suspects(scenario, record));
        let outcomes = coverage::outcomes(scenario, record, health);
        Self { scene, outcomes, stories: story::tell(scene, &suspects), suspects }
    }
}

/// Why a node cannot be asked how it is, if it cannot.
fn unaskable(scenario: &Scenario, record: &Record, node: usize) -> Option<&'static str> {
    record.ending.absent[node]
        .or((record.history.program(scenario, node) != Program::Native).then_some(UPSTREAM))
}

fn examine(scenario: &Scenario, record: &Record, backend: &mut dyn Backend) -> Vec<Health> {
    let ask = |node| match unaskable(scenario, record, node) {
        None => Health::of(backend, node),
        Some(_) => Health::default(),
    };
    (0..scenario.nodes.len()).map(ask).collect()
}

/// The stories as text.
fn why(stories: &[Story]) -> String {
    let text = |Story { title, lines }: &Story| {
        let lines = lines.iter().map(|line| format!("  {}\n", printable(line)));
        format!("{}:\n{}", printable(title), String::from_iter(lines))
    };
    Vec::from_iter(stories.iter().map(text)).join("\n")
}

/// The steps, and what the nodes logged meanwhile.
fn merged_log(record: &Record, mut lines: Vec<Line>) -> String {
    let events = record.history.events.iter();
    lines.extend(events.map(|event| (event.at, "--".into(), event.text.clone())));
    lines.sort_by_key(|line| line.0);
    let width = lines.iter().map(|line| line.1.len()).max().unwrap_or(0);
    let show = |(at, node, text): &Line| {
        format!("{:9.3} {node:width$} {}\n", *at as f64 / 1000.0, printable(text))
    };
    lines.iter().map(show).collect()
}

/// The commands and the sightings of each key that is at fault, in their order.
fn broken_keys(Findings { scene, suspects, .. }: &Findings<'_>) -> String {
    let mut text = String::new();
    for Suspect { of, key, .. } in suspects.iter().take(MAX_KEYS) {
        let Some(track) = scene.record.history.types[of].get(key) else { continue };
        let name = |node: usize| &scene.scenario.nodes[node].name;
        let commands = track.operations.iter().map(|it| {
            (it.serials.start, it.started, format!("{} {}: {:?}", name(it.node), it.act, it.ack))
        });
        let sightings = track.sightings.iter().flat_map(|(node, all)| {
            all.iter().map(|it| (it.serial, it.first, format!("    {} shows {it}", name(*node))))
        });
        text += &printable(&format!("{of} {key}"));
        for (_, at, line) in BTreeSet::from_iter(commands.chain(sightings)) {
            text += &format!("\n{:9.3} {}", at as f64 / 1000.0, printable(&line));
        }
        text += "\n\n";
    }
    text
}

/// Writes the logs and the reports, prints the verdict, and returns whether the run passed.
pub fn conclude(
    scenario: &Scenario,
    record: &Record,
    backend: &mut dyn Backend,
    folder: &Path,
    keep_files: bool,
) -> Result<bool> {
    fs::write(folder.join("mesh.log"), merged_log(record, backend.lines()?))?;
    record.problem().map(|problem| fs::write(folder.join(FAILURE), problem + "\n")).transpose()?;
    let health = examine(scenario, record, backend);
    let findings = Findings::new(scenario, record, &health);
    for (name, text) in [("why.txt", why(&findings.stories)), ("keys.txt", broken_keys(&findings))]
    {
        match text.is_empty() {
            // An earlier run may have left one.
            true => drop(fs::remove_file(folder.join(name))),
            false => fs::write(folder.join(name), text)?,
        }
    }
    for (index, node) in scenario.nodes.iter().enumerate() {
        let folder = folder.join("nodes").join(&node.name);
        fs::create_dir_all(&folder)?;
        let path = folder.join("shared-state.log");
        if !path.exists() {
            fs::write(path, backend.log(index).unwrap_or_else(|error| format!("{error:#}\n")))?;
        }
        health::keep(backend, index, unaskable(scenario, record, index), &folder)?;
        if (keep_files || record.problem().is_some())
            && let Err(error) = backend.keep_files(index, &folder.join("files"))
        {
            say!("files not kept: {error:#}");
        }
    }
    fs::write(
        folder.join("junit.xml"),
        junit::render(&scenario.name(), record, &findings.outcomes)?,
    )?;
    let page = folder.join("report.html");
    fs::write(&page, html::render(&findings, &invocation::repeat_command()?))?;
    let here = std::env::current_dir()?;
    progress::end(&findings, &page.strip_prefix(here).unwrap_or(&page).to_string_lossy());
    Ok(record.problem().is_none())
}
