//! From the command line's options to a mesh that is ready to run.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::netns::{self, Mesh, Programs, isolation};
use crate::qemu;
use crate::scenario::{Overrides, Routing, Scenario};

/// Marks a folder as the output of a run, which the next run may replace.
const MARKER: &str = "repeat.sh";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum BackendKind {
    /// The real binary, in network namespaces
    Netns,
    /// The simulator
    Sim,
    /// The ipk, in routers that QEMU boots
    Qemu,
}

#[derive(clap::Args)]
pub struct Options {
    /// The scenario file
    pub scenario: PathBuf,
    /// What runs the nodes
    #[arg(long, default_value = "netns")]
    pub backend: BackendKind,
    /// Use PATH in place of the file that the scenario calls NAME
    #[arg(long = "file", value_name = "NAME=PATH", value_parser = replacement)]
    files: Vec<(String, PathBuf)>,
    /// Route with this, whatever the scenario says
    #[arg(long)]
    routing: Option<Routing>,
    /// Draw every random choice from this, whatever the scenario says
    #[arg(long)]
    seed: Option<u64>,
    /// The binary under test [default: built from this checkout]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// A router's root with upstream's programs, for the nodes that run those
    #[arg(long, value_name = "TREE")]
    upstream: Option<PathBuf>,
    /// Where logs and reports go [default: runs/SCENARIO]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    #[command(flatten)]
    qemu: qemu::Options,
}

fn replacement(text: &str) -> Result<(String, PathBuf)> {
    let (name, path) = text.split_once('=').context("write it as NAME=PATH")?;
    Ok((name.into(), path.into()))
}

/// The given binary or, under cargo, one freshly built with the testbed's own profile.
pub fn binary(given: Option<&Path>) -> Result<PathBuf> {
    let beside = env::current_exe()?.with_file_name("shared-state");
    if let Some(cargo) = env::var_os("CARGO").filter(|_| given.is_none() && !isolation::is_inside())
    {
        let folder = beside.parent().and_then(Path::file_name).and_then(|name| name.to_str());
        let profile = folder.filter(|folder| *folder != "debug").unwrap_or("dev");
        let mut build = Command::new(cargo);
        build.args(["build", "--quiet", "--package", "shared-state-rs", "--profile", profile]);
        ensure!(build.status()?.success(), "shared-state does not build");
    }
    let binary = given.unwrap_or(&beside);
    ensure!(binary.is_file(), "{} does not exist: name the binary with --binary", binary.display());
    Ok(std::path::absolute(binary)?)
}

/// Makes `folder` an empty place for a run, with a script that repeats it.
pub fn prepare_folder(folder: &Path) -> Result<PathBuf> {
    let failed = || format!("cannot use {} for the output", folder.display());
    if folder.join(MARKER).is_file() {
        for name in ["nodes", "report.html", "junit.xml"].map(|name| folder.join(name)) {
            // Each is a file, a folder, or absent.
            let _ = fs::remove_file(&name).or_else(|_| fs::remove_dir_all(&name));
        }
    }
    fs::create_dir_all(folder).with_context(failed)?;
    ensure!(!folder.join("nodes").exists(), "{}: it holds something else's 'nodes'", failed());
    let script =
        format!("#!/bin/sh\n# Repeats this run, from the checkout.\n{}\n", repeat_command()?);
    fs::write(folder.join(MARKER), script).with_context(failed)?;
    Ok(std::path::absolute(folder)?)
}

pub fn repeat_command() -> Result<String> {
    let arguments: Vec<String> =
        env::args_os().skip(1).map(|argument| argument.to_string_lossy().into()).collect();
    Ok(format!("cargo testbed {}", shlex::try_join(arguments.iter().map(String::as_str))?))
}

impl Options {
    pub fn scenario(&self) -> Result<Scenario> {
        let overrides: Overrides = self.files.iter().cloned().collect();
        let mut scenario = Scenario::read(&self.scenario, &overrides)?;
        scenario.file.routing = self.routing.or(scenario.file.routing);
        scenario.file.seed = self.seed.or(scenario.file.seed);
        Ok(scenario)
    }

    pub fn folder(&self, scenario: &Scenario) -> Result<PathBuf> {
        prepare_folder(&self.output.clone().unwrap_or(Path::new("runs").join(scenario.name())))
    }

    /// Does what needs the host, moves into the testbed's namespaces, and builds the mesh there.
    /// What comes before the move happens twice, once on each side.
    pub fn mesh(&self, scenario: &Scenario) -> Result<(Mesh, PathBuf)> {
        let upstream = self.upstream.as_ref().map(std::path::absolute).transpose()?;
        netns::tree::accept(scenario, upstream.as_deref())?;
        let firmware = if self.backend == BackendKind::Qemu {
            Some(self.qemu.prepare(scenario)?)
        } else {
            ensure!(!self.qemu.any_given(), "--arch, --ipk and --image need --backend qemu");
            netns::accept(scenario).map(|()| None)?
        };
        let only_guests = firmware.is_some() && scenario.nodes.iter().all(|node| node.guest);
        let binary = if only_guests { PathBuf::new() } else { binary(self.binary.as_deref())? };
        isolation::enter_with(firmware.as_ref().map(qemu::Firmware::variable))?;
        let programs = Programs { binary, firmware, upstream };
        let folder = self.folder(scenario)?;
        Ok((Mesh::new(scenario, &programs, &folder)?, folder))
    }
}
