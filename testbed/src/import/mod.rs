//! Turns the reports of real nodes into a scenario that replays them.

mod differences;
mod replay;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use differences::Differences;
use shared_state::internals::config::{Config, uci};

use crate::capture::{Capture, lag};
use crate::invocation;
use crate::scenario::name::{MAX_NAME, node_name};
use crate::scenario::{Overrides, Program, Scenario};
use crate::text::{counted, listed};

/// The options that are replayed. The others are secret, or name what only the real network has.
const KEPT: [&str; 3] = ["hook_timeout", "max_types", "max_state_kib"];

struct Reporter {
    name: String,
    capture: Capture,
    /// As much of its config as is replayed.
    config: Option<String>,
}

impl Reporter {
    fn is_among(&self, heard: &BTreeSet<String>) -> bool {
        self.capture.addresses.iter().chain(&self.capture.hostname).any(|id| heard.contains(id))
    }
}

fn replayed_config(text: &str) -> Result<String> {
    let mut sections = uci::parse(text)?;
    for section in sections.iter_mut().filter(|section| section.kind == "shared-state") {
        section.settings.retain(|setting| KEPT.contains(&setting.name.as_str()));
    }
    sections.retain(|section| ["shared-state", "dataType"].contains(&section.kind.as_str()));
    let text = uci::render(&sections);
    Config::parse(&text)?;
    Ok(text)
}

/// Direct links as the reports show them. A node that was heard only across a cloud, or not at
/// all, is joined to the rest by one link, since the nodes in between sent no report.
fn links(nodes: &[Reporter], notes: &mut Vec<String>) -> Vec<[String; 2]> {
    let pairs = || (0..nodes.len()).flat_map(|high| (0..high).map(move |low| (low, high)));
    let mut part: Vec<usize> = (0..nodes.len()).collect();
    let mut links = Vec::new();
    for evidence in ["direct", "hear each other across a cloud", "show no way to each other"] {
        for (low, high) in pairs() {
            let (one, other) = (&nodes[low], &nodes[high]);
            let heard = |by: &dyn Fn(&Capture) -> &BTreeSet<String>| {
                one.is_among(by(&other.capture)) || other.is_among(by(&one.capture))
            };
            let linked = match evidence {
                "direct" => heard(&|capture| &capture.neighbours),
                _ if part[low] == part[high] => false,
                _ => evidence.starts_with("show") || heard(&|capture| &capture.in_cloud),
            };
            if !linked {
                continue;
            }
            if evidence != "direct" {
                notes.push(format!("{} and {} {evidence}: assumed a link", one.name, other.name));
            }
            let (kept, merged) = (part[low], part[high]);
            part.iter_mut().filter(|part| **part == merged).for_each(|part| *part = kept);
            links.push([one.name.clone(), other.name.clone()]);
        }
    }
    links
}

fn read(reports: &[PathBuf], notes: &mut Vec<String>) -> Result<Vec<Reporter>> {
    let mut nodes: Vec<Reporter> = Vec::new();
    for path in reports {
        let mut capture = Capture::read(path)?;
        notes.append(&mut capture.warnings);
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        if capture.hostname.is_none() {
            notes.push(format!("{} gives no hostname: named after the file", path.display()));
        }
        let mut name = node_name(capture.hostname.as_deref().unwrap_or(&stem));
        // Names become file names, which on some systems ignore case.
        while nodes.iter().any(|node| node.name.eq_ignore_ascii_case(&name)) {
            name.truncate(MAX_NAME - 8);
            name += &format!("-{}", nodes.len() + 1);
        }
        let config =
            capture.config.as_deref().map(replayed_config).transpose().unwrap_or_else(|error| {
                notes.push(format!("the config of {name} is left out: {error}"));
                None
            });
        nodes.push(Reporter { name, capture, config });
    }
    for (node, of, count) in lag::catch_up(nodes.iter_mut().map(|node| &mut node.capture).collect())
    {
        let (name, entries) = (&nodes[node].name, counted(count, "entry"));
        notes.push(format!(
            "the file of {of} on {name} may be older than its state: {entries} taken from the other \
             reports. 'shared-state report' would show whether they really differ"
        ));
    }
    Ok(nodes)
}

fn introduce(Reporter { name, capture, .. }: &Reporter) {
    let title = |(program, _): &(Program, Capture)| match program {
        Program::Lua => "Lua",
        Program::Cpp => "C++",
        _ => "shared-state-rs",
    };
    say!("{name} runs {}: {}", listed(capture.by_program().iter().map(title)), capture.summary());
}

/// Writes the scenarios, each node's state and the differences into `output`, and says what it did.
pub fn import(reports: &[PathBuf], output: &Path) -> Result<()> {
    let [path, upgraded, keys] =
        ["scenario.toml", "upgraded.toml", "differences.txt"].map(|name| output.join(name));
    if let Some(path) = [&path, &upgraded].into_iter().find(|path| path.exists()) {
        bail!("{} exists: remove it, or choose another --output", path.display());
    }
    let mut notes = Vec::new();
    let nodes = read(reports, &mut notes)?;
    let (links, count) = (links(&nodes, &mut notes), counted(nodes.len(), "router"));
    fs::create_dir_all(output).with_context(|| format!("cannot create {}", output.display()))?;
    let actors = replay::as_reported(&nodes);
    replay::write(&actors, &links, format!("{count}, from their reports"), &path)?;
    let has_upstream = Scenario::read(&path, &Overrides::new())?.file.simulate;
    if has_upstream {
        let about = format!("{count} with their reported state, once all run shared-state-rs");
        replay::write(&replay::upgraded(&nodes), &links, about, &upgraded)?;
    }
    let differences = Differences::between(&nodes);
    fs::write(&keys, &differences.keys)?;

    nodes.iter().for_each(introduce);
    links.iter().for_each(|[one, other]| say!("link {one}–{other}"));
    differences.summary.iter().for_each(|line| say!("{line}"));
    if !differences.keys.is_empty() {
        say!("{} names each key that differs", keys.display());
    }
    notes.iter().for_each(|note| say!("note: {note}"));
    let run = |path: &Path| {
        shlex::try_quote(&path.to_string_lossy())
            .map(|it| format!("{} run {it}", invocation::own_name()))
    };
    say!("replay it with: {}", run(&path)?);
    if has_upstream {
        say!("and as it would be after an upgrade: {}", run(&upgraded)?);
    }
    Ok(())
}
