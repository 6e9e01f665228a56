//! What a run leaves in its folder, and prints.

mod html;
mod junit;
mod map;
pub mod progress;
mod timeline;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::backend::{Backend, Line};
use crate::invocation;
use crate::run::Record;
use crate::scenario::Scenario;
use crate::text::printable;

/// The file that says what went wrong first, if anything did.
pub const FAILURE: &str = "failure.txt";
/// The most keys whose history is written out.
const MAX_KEYS: usize = 10;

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

/// The commands and the sightings of each key that a check has found fault with, in their order.
fn broken_keys(scenario: &Scenario, record: &Record) -> String {
    let mut text = String::new();
    for (of, tracks) in &record.history.types {
        for (key, track) in tracks.iter().filter(|(key, _)| record.blames(of, key)).take(MAX_KEYS) {
            let name = |node: usize| &scenario.nodes[node].name;
            let commands = track.operations.iter().map(|it| {
                (
                    it.serials.start,
                    it.started,
                    format!("{} {}: {:?}", name(it.node), it.act, it.ack),
                )
            });
            let sightings = track.sightings.iter().flat_map(|(node, all)| {
                all.iter()
                    .map(|it| (it.serial, it.first, format!("    {} shows {it}", name(*node))))
            });
            text += &printable(&format!("{of} {key}"));
            for (_, at, line) in BTreeSet::from_iter(commands.chain(sightings)) {
                text += &format!("\n{:9.3} {}", at as f64 / 1000.0, printable(&line));
            }
            text += "\n\n";
        }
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
    if !record.violations.is_empty() {
        fs::write(folder.join("keys.txt"), broken_keys(scenario, record))?;
    }
    for (index, node) in scenario.nodes.iter().enumerate() {
        let folder = folder.join("nodes").join(&node.name);
        fs::create_dir_all(&folder)?;
        let path = folder.join("shared-state.log");
        if !path.exists() {
            fs::write(path, backend.log(index).unwrap_or_else(|error| format!("{error:#}\n")))?;
        }
        if (keep_files || record.problem().is_some())
            && let Err(error) = backend.keep_files(index, &folder.join("files"))
        {
            say!("files not kept: {error:#}");
        }
    }
    fs::write(folder.join("junit.xml"), junit::render(&scenario.name(), record)?)?;
    let page = folder.join("report.html");
    fs::write(&page, html::render(scenario, record, &invocation::repeat_command()?))?;
    let here = std::env::current_dir()?;
    progress::end(scenario, record, &page.strip_prefix(here).unwrap_or(&page).to_string_lossy());
    Ok(record.problem().is_none())
}
