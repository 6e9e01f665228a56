//! `up`: a mesh that keeps running, with a prompt for shells and faults.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::launch::{BackendKind, Options};
use crate::netns::isolation;
use crate::report;
use crate::run::Runner;
use crate::scenario::Check;
use crate::scenario::step::{Names, Step};

const HELP: &str = "\
  shell NODE          open a shell on a node
  on NODE COMMAND     run one command there
  cut A B, heal A B   a link; without names, all
  off NODE, start NODE, wipe NODE
  agree               wait for the nodes to agree
  NAME = {...}        any step, as a scenario has it: loss = { percent = 30 }
  quit                write the report, and take the mesh down";

/// Reads no further than one line, since the rest may be meant for a shell.
fn read_line() -> std::io::Result<Option<String>> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while nix::unistd::read(std::io::stdin(), &mut byte)? > 0 {
        line.extend(byte);
        if byte == *b"\n" {
            break;
        }
    }
    Ok((!line.is_empty()).then(|| String::from_utf8_lossy(&line).into()))
}

/// The next line of input, or none at its end or after Ctrl-C.
fn prompt() -> Result<Option<String>> {
    print!("mesh> ");
    std::io::stdout().flush()?;
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(read_line()));
    while isolation::check_interrupt().is_ok() {
        match receiver.recv_timeout(Duration::from_millis(100)) {
            Err(RecvTimeoutError::Timeout) => {}
            line => return Ok(line??),
        }
    }
    Ok(None)
}

fn obey(runner: &mut Runner<'_>, line: &str) -> Result<()> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let names = || match words[1..] {
        [] => Names::default(),
        _ => Names::Many(words[1..].iter().map(|name| (*name).into()).collect()),
    };
    let step = match words[..] {
        [] => return Ok(()),
        ["shell", name] => {
            let opened = runner.backend.open_shell(runner.running_node(name)?);
            isolation::clear_interrupt();
            return opened;
        }
        ["on", name, _, ..] => {
            let (_, script) = line.trim_start()[2..].split_once(name).unwrap_or_default();
            let output = runner.backend.shell(runner.running_node(name)?, script)?;
            say!("{}", format!("{}{}", output.stdout, output.stderr).trim_end());
            return Ok(());
        }
        _ if line.contains('=') => {
            toml::from_str(line).map_err(|error| anyhow::anyhow!(error.message().to_owned()))?
        }
        ["cut", ..] => Step::Cut(names()),
        ["heal", ..] => Step::Heal(names()),
        ["off", _, ..] => Step::PowerOff(names()),
        ["start", _, ..] => Step::PowerOn(names()),
        ["wipe", _, ..] => Step::Wipe(names()),
        ["agree"] => Step::ExpectAgreement { within: None },
        _ => bail!("the commands are:\n  {HELP}"),
    };
    if let Step::Load { .. } = step {
        bail!("put 'load' in the scenario, so that its file is read before the start");
    }
    runner.scenario.check_step(&step)?;
    runner.take(&step)
}

/// Returns whether the scenario's own steps held.
pub fn up(options: &Options) -> Result<bool> {
    anyhow::ensure!(options.backend != BackendKind::Sim, "the simulator has no shells: use 'run'");
    let mut scenario = options.scenario()?;
    // What is written from a shell is not in the history, so the checks would not know it.
    scenario.file.unchecked = Check::OF_HISTORY.into();
    let (mut mesh, folder) = options.mesh(&scenario)?;
    report::progress::begin(&scenario);
    let mut listener = report::progress::show;
    let mut runner = Runner::new(&scenario, &mut mesh, &mut listener);
    let played = runner.play();
    if let Err(error) = &played {
        say!("{error:#}");
    }
    say!("The mesh is up, with {}.\n  {HELP}", scenario.topology.names.join(", "));
    while let Some(line) = prompt().context("cannot read a command")? {
        if matches!(line.trim(), "quit" | "exit") {
            break;
        }
        if let Err(error) = obey(&mut runner, &line) {
            say!("{error:#}");
            isolation::clear_interrupt();
        }
    }
    isolation::clear_interrupt();
    let record = runner.finish(played);
    report::conclude(&scenario, &record, &mut mesh, &folder, options.keep_files)
}
