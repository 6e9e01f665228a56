//! From the command line's options to a mesh that is ready to run.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::invocation::repeat_command;
use crate::netns::{self, Mesh, Programs, isolation};
use crate::scenario::topology::Link;
use crate::scenario::{Overrides, Program, Routing, Scenario};
use crate::{openwrt, qemu, report};

/// Marks a folder as the output of a run, which the next run may replace.
const TOMBSTONE: &str = "repeat.sh";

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
    /// The binary under test [default: built from this checkout, or installed beside the testbed]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// A router's root with upstream's programs, for the nodes that run those
    #[arg(long, value_name = "TREE")]
    upstream: Option<PathBuf>,
    /// A checkout of lime-packages, for the scenario's 'packages'
    #[arg(long, value_name = "DIR")]
    lime_packages: Option<PathBuf>,
    /// Where logs and reports go [default: runs/SCENARIO]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Capture what is sent on each link, into the output's pcap/
    #[arg(long)]
    pub pcap: bool,
    /// Keep the nodes' files even if the run passes
    #[arg(long)]
    pub keep_files: bool,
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
    if folder.join(TOMBSTONE).is_file() {
        for name in ["nodes", "pcap", "report.html", "junit.xml", "mesh.log", report::FAILURE]
            .map(|name| folder.join(name))
        {
            // Each is a file, a folder, or absent.
            let _ = fs::remove_file(&name).or_else(|_| fs::remove_dir_all(&name));
        }
    }
    fs::create_dir_all(folder).with_context(failed)?;
    ensure!(!folder.join("nodes").exists(), "{}: it holds something else's 'nodes'", failed());
    let here = shlex::try_quote(&env::current_dir()?.to_string_lossy())?.into_owned();
    let script = format!("#!/bin/sh\n# Repeats this run.\ncd {here} &&\n{}\n", repeat_command()?);
    fs::write(folder.join(TOMBSTONE), script)
        .and_then(|()| {
            fs::set_permissions(folder.join(TOMBSTONE), fs::Permissions::from_mode(0o755))
        })
        .with_context(failed)?;
    Ok(std::path::absolute(folder)?)
}

impl Options {
    pub fn scenario(&self) -> Result<Scenario> {
        let overrides: Overrides = self.files.iter().cloned().collect();
        let mut scenario = Scenario::read(&self.scenario, &overrides)?;
        scenario.file.routing = self.routing.or(scenario.file.routing);
        scenario.file.seed = self.seed.or(scenario.file.seed);
        // An image has upstream's programs too.
        let is_unmarked = scenario.file.nodes.values().all(|table| table.guest.is_none());
        if self.backend == BackendKind::Qemu && self.qemu.has_image() && is_unmarked {
            scenario.nodes.iter_mut().for_each(|node| node.guest = true);
        }
        let (path, is_simulated) = (scenario.path.display(), self.backend == BackendKind::Sim);
        let needs_system = self.qemu.has_image() || !scenario.file.packages.is_empty();
        ensure!(
            !(is_simulated && needs_system),
            "{path}: the simulator takes no --image and no 'packages'"
        );
        Ok(scenario)
    }

    pub fn folder(&self, scenario: &Scenario) -> Result<PathBuf> {
        self.folder_named(&scenario.name())
    }

    pub fn folder_named(&self, name: &str) -> Result<PathBuf> {
        prepare_folder(&self.output.clone().unwrap_or(Path::new("runs").join(name)))
    }

    /// Does what needs the host, moves into the testbed's namespaces, and builds the mesh there.
    /// What comes before the move happens twice, once on each side.
    pub fn mesh(&self, scenario: &Scenario) -> Result<(Mesh, PathBuf)> {
        let upstream = self.upstream.as_ref().map(std::path::absolute).transpose()?;
        let is_qemu = self.backend == BackendKind::Qemu;
        let root = self.qemu.root()?;
        let boots_root = root.is_some() && !is_qemu;
        if !boots_root {
            netns::tree::accept(scenario, upstream.as_deref())?;
        }
        let (path, has_image) = (scenario.path.display(), self.qemu.has_image());
        ensure!(has_image || scenario.file.packages.is_empty(), "{path}: 'packages' needs --image");
        let packages = openwrt::read_packages(scenario, self.lime_packages.as_deref())?;
        let firmware = if is_qemu {
            self.qemu.prepare(scenario)?
        } else {
            self.qemu.accept_without_guests()?;
            netns::accept(scenario, boots_root).map(|()| qemu::Firmwares::default())?
        };
        let package = has_image.then(|| self.qemu.package()).transpose()?;
        let only_guests = (0..scenario.nodes.len()).all(|node| firmware.of(node).is_some());
        let binary = if only_guests || boots_root {
            PathBuf::new()
        } else {
            binary(self.binary.as_deref())?
        };
        isolation::enter_with(firmware.variable()?)?;
        let system = package.map(|package| {
            let has_upstream = scenario.nodes.iter().any(|node| node.program != Program::Native);
            let assemble = |root: openwrt::Root| {
                root.assemble(&packages, &package, firmware.tools().as_deref(), has_upstream)
            };
            let roots = root.map(assemble).transpose()?;
            anyhow::Ok(Arc::new(openwrt::System { packages, package, roots }))
        });
        let system = system.transpose()?;
        let programs = Programs { binary, firmware, upstream, system };
        let folder = self.folder(scenario)?;
        let mut mesh = Mesh::new(scenario, &programs, &folder)?;
        let links = scenario.topology.links.iter().enumerate().filter(|_| self.pcap);
        let capture = |(number, link): (usize, &Link)| {
            let [first, second] = [0, 1].map(|end| &scenario.topology.names[link.nodes[end]]);
            folder.join(format!("pcap/{number}-{first}-{second}.pcap"))
        };
        mesh.record(links.map(capture).collect())?;
        Ok((mesh, folder))
    }

    /// Gives another run the same backend and programs.
    pub fn pass_on(&self, run: &mut Command) {
        let backend = self.backend.to_possible_value().unwrap_or_default();
        run.args(["--backend", backend.get_name()]);
        for (flag, path) in [
            ("--binary", &self.binary),
            ("--upstream", &self.upstream),
            ("--lime-packages", &self.lime_packages),
        ] {
            path.iter().for_each(|path| _ = run.arg(flag).arg(path));
        }
        self.qemu.pass_on(run);
    }
}
