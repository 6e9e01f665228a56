//! `shrink`: cuts a failing scenario down to what its failure needs.

pub mod cuts;
mod premises;

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};

use crate::invocation;
use crate::launch::Options;
use crate::report::FAILURE;
use crate::scenario::topology::{Link, Members, Plan};
use crate::scenario::{File, Overrides, Scenario, unplaced};
use crate::text::counted;

/// The exit code of a panic, which in the simulator can be the product's.
const PANIC: i32 = 101;

struct Failure {
    /// What has to stay the same for it to be the same failure.
    kind: String,
    /// The line of the step that failed, unless a check did.
    line: Option<usize>,
}

impl Failure {
    /// Reads a [`Record::problem`](crate::run::Record::problem) of the scenario at `path`.
    fn parse(text: &str, path: &Path) -> Self {
        let placed = text.strip_prefix(&format!("{}:", path.display()));
        let Some((line, text)) = placed.and_then(|rest| rest.split_once(": ")) else {
            return Self { kind: text.split(": ").take(2).collect(), line: None };
        };
        // Which node shows it first, and how late, may vary.
        let kind = text.split_once(", but after ").and_then(|(wanted, rest)| {
            Some(format!("{wanted} {}", rest.split_once(": ")?.1.split_once(' ')?.1))
        });
        Self { kind: kind.unwrap_or(text.into()), line: line.parse().ok() }
    }
}

/// The scenario with every node and link spelt out, and with paths that hold from any folder.
fn explicit(scenario: &Scenario) -> File {
    let (mut file, topology) = (scenario.file.clone(), &scenario.topology);
    let names = |link: &Link| link.nodes.iter().map(|n| topology.names[*n].clone()).collect();
    let (clouds, links): (Vec<_>, Vec<_>) = topology.links.iter().partition(|link| link.cloud);
    file.topology = unplaced(Plan {
        nodes: Some(Members::Named(topology.names.clone())),
        cloud: clouds.first().map(|cloud| Members::Named(names(cloud))),
        links: Some(links.into_iter().map(names).collect()),
        ..Plan::default()
    });
    file.files_mut().for_each(|name| *name = scenario.locate(name).to_string_lossy().into());
    file
}

/// Runs a scenario in a process of its own. One that cannot run is an error.
fn attempt(file: &File, path: &Path, options: &Options) -> Result<Option<Failure>> {
    let output = path.with_extension("");
    fs::write(path, file.render()?)?;
    let mut run = Command::new(env::current_exe()?);
    options.pass_on(run.arg("run").arg(path).arg("--output").arg(&output));
    let ran = run.output()?;
    Ok(match ran.status.code() {
        Some(0) => None,
        Some(1) => Some(Failure::parse(fs::read_to_string(output.join(FAILURE))?.trim(), path)),
        Some(PANIC) => Some(Failure { kind: "it panicked".into(), line: None }),
        _ => {
            bail!("{}", String::from_utf8_lossy(&ran.stderr).trim().trim_start_matches("testbed: "))
        }
    })
}

pub fn command(options: &Options) -> Result<()> {
    let given = options.scenario()?;
    let folder = options.folder_named(&format!("{}-shrunk", given.name()))?;
    let (tried, result) = (folder.join("attempt.toml"), folder.join("shrunk.toml"));
    let failure = attempt(&explicit(&given), &tried, options)?;
    let failure = failure.with_context(|| format!("{} does not fail", given.path.display()))?;
    let scenario = Scenario::read(&tried, &Overrides::new())?;
    let mut whole = scenario.file.clone();
    let place = failure.line.map(|line| format!("{}:{line}", tried.display()));
    if let Some(last) = whole.step.iter().position(|step| Some(scenario.place(step)) == place) {
        whole.step.truncate(last + 1);
    }
    let size = |file: &File| {
        let nodes =
            Scenario::from_file(file.clone(), "shrunk").map_or(0, |small| small.nodes.len());
        format!("{} on {}", counted(file.step.len(), "step"), counted(nodes, "node"))
    };
    // It is written after each cut, so that Ctrl-C loses nothing.
    let keep = |file: &File| -> Result<()> {
        say!("still fails with {}", size(file));
        Ok(fs::write(&result, file.render()?)?)
    };
    keep(&whole)?;
    let small = cuts::shrink(whole.clone(), |file| {
        (failure.line.is_none() || premises::hold(&whole, file))
            && matches!(attempt(file, &tried, options), Ok(Some(new)) if new.kind == failure.kind)
            && keep(file).is_ok()
    });
    fs::remove_file(&tried)?;
    fs::remove_dir_all(tried.with_extension(""))?;
    let mut run = Command::new("run");
    options.pass_on(run.arg(&result));
    let arguments: Vec<_> = run.get_args().map(|word| word.to_string_lossy()).collect();
    let arguments = shlex::try_join(arguments.iter().map(AsRef::as_ref))?;
    say!("shrunk to {}: {} run {arguments}", size(&small), invocation::own_name());
    Ok(())
}
