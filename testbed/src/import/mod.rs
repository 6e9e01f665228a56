//! Turns the reports of real nodes into a scenario that replays them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use shared_state::internals::config::{Config, uci};

use crate::capture::{Capture, lag};
use crate::invocation;
use crate::scenario::name::{MAX_NAME, node_name};
use crate::scenario::step::{Names, Step};
use crate::scenario::topology::{Members, Plan};
use crate::scenario::{File, NodeTable, Overrides, Scenario, unplaced};
use crate::text::counted;

/// The options that are replayed. The others are secret, or name what only the real network has.
const KEPT: [&str; 3] = ["hook_timeout", "max_types", "max_state_kib"];

struct Reporter {
    name: String,
    capture: Capture,
}

impl Reporter {
    fn is_among(&self, heard: &BTreeSet<String>) -> bool {
        self.capture.addresses.iter().chain(&self.capture.hostname).any(|id| heard.contains(id))
    }

    fn config(&self) -> Result<Option<String>> {
        let Some(text) = &self.capture.config else { return Ok(None) };
        let mut sections = uci::parse(text)?;
        for section in sections.iter_mut().filter(|section| section.kind == "shared-state") {
            section.settings.retain(|setting| KEPT.contains(&setting.name.as_str()));
        }
        sections.retain(|section| ["shared-state", "dataType"].contains(&section.kind.as_str()));
        let text = uci::render(&sections);
        Config::parse(&text)?;
        Ok(Some(text))
    }
}

/// Direct links as the reports show them. A node that was heard only across a cloud, or not at
/// all, is joined to the rest by one link, since the nodes in between sent no report.
fn links(nodes: &[Reporter], notes: &mut Vec<String>) -> Vec<Vec<String>> {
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
            links.push(vec![one.name.clone(), other.name.clone()]);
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
        nodes.push(Reporter { name, capture });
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

/// Writes `scenario.toml` and each node's state into `output`, and says what it did.
pub fn import(reports: &[PathBuf], output: &Path) -> Result<()> {
    let path = output.join("scenario.toml");
    if path.exists() {
        bail!("{} exists: remove it, or choose another --output", path.display());
    }
    let mut notes = Vec::new();
    let nodes = read(reports, &mut notes)?;
    let names = Members::Named(nodes.iter().map(|node| node.name.clone()).collect());
    let links = Some(links(&nodes, &mut notes));
    let mut file = File::new(Plan { nodes: Some(names), links, ..Plan::default() });
    file.about = Some(format!("{} nodes, from their reports", nodes.len()));
    let mut steps = vec![Step::Cut(Names::default())];
    fs::create_dir_all(output).with_context(|| format!("cannot create {}", output.display()))?;
    for node in &nodes {
        let config = node.config().unwrap_or_else(|error| {
            notes.push(format!("the config of {} is left out: {error}", node.name));
            None
        });
        let usable = |name: &String| name.len() <= 64 && !name.contains(char::is_control);
        let hostname = node.capture.hostname.clone().filter(|n| *n != node.name && usable(n));
        let table = NodeTable { hostname, config, ..NodeTable::default() };
        file.nodes.insert(unplaced(node.name.clone()), table);
        for (name, leases) in &node.capture.expiring {
            let longest = leases.values().map(|lease| lease.seconds).max().unwrap_or(2400);
            let ttl = file.expiring.entry(name.clone()).or_default();
            *ttl = longest.max(*ttl);
        }
        let (on, state) = (Names::One(node.name.clone()), format!("{}.json", node.name));
        fs::write(output.join(&state), node.capture.to_report()?)?;
        steps.push(Step::Load { on: on.clone(), file: state });
        steps.extend(node.capture.flash_free.map(|free_kib| Step::Flash { on, free_kib }));
        say!("{}: {}", node.name, node.capture.summary());
    }
    steps.extend([Step::Heal(Names::default()), Step::ExpectAgreement { within: None }]);
    file.step = steps.into_iter().map(unplaced).collect();
    // Each node's copy of an entry has a TTL of its own, and the longest may win.
    file.slack = Some(240);
    fs::write(&path, file.render()?)?;
    let topology = Scenario::read(&path, &Overrides::new())?.topology;
    (0..topology.links.len()).for_each(|link| say!("link {}", topology.link_name(link)));
    notes.iter().for_each(|note| say!("note: {note}"));
    let path = path.to_string_lossy();
    say!("replay it with: {} run {}", invocation::own_name(), shlex::try_quote(&path)?);
    Ok(())
}
