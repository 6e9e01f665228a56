//! A node of a mixed mesh, in a [`Root`] of its own. It runs one of upstream's programs, started as
//! their packages start them, or this project's beside upstream's web server and plug-ins.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Child;

use anyhow::{Result, bail};
use nix::sys::signal::{Signal, kill};
use shared_state::internals::config::Config;

use super::host::{babeld_routes, limit_flash, start, start_babeld};
use super::isolation::mount_new;
use super::machine::{Machine, Site, await_reload, set_config};
use super::namespace::Namespace;
use super::tree::{Root, own_program};
use super::{dialect, root, store_files, wiring};
use crate::backend::{Adjustment, Files, Output};
use crate::bundle::Item;
use crate::capture::Capture;
use crate::data::{Ack, BLEACH_SECONDS, Batch, Type, View};
use crate::scenario::{Program, Scenario};
use crate::terminal;
use crate::waiting::wait_for;

/// Seconds between upstream's exchanges, unless the scenario says.
const INTERVAL: u32 = 3;
/// A file system of its own, so that it can be filled.
const FLASH: &str = "/etc/shared-state/persistent-data";

/// A type that the C++ program is told of.
struct Registration {
    name: String,
    interval: u32,
    ttl: u32,
}

pub struct Router {
    site: Site,
    root: Root,
    /// Its namespaces, with that as their root.
    inside: Namespace,
    under_test: PathBuf,
    interval: u32,
    /// What a Lua node syncs, beside the types that it has a file of.
    types: BTreeSet<Type>,
    registrations: Vec<Registration>,
    serves_http: bool,
    processes: Vec<Child>,
}

/// The config's `dataType` sections.
fn configured(config: &str) -> Result<Vec<Registration>> {
    let configured = Config::parse(config)?.types.into_iter().map(|known| Registration {
        name: known.id.name().into(),
        interval: known.interval,
        ttl: known.ttl,
    });
    Ok(configured.collect())
}

/// Among C++ nodes, the scenario's expiring types.
fn registrations(scenario: &Scenario, interval: u32) -> Vec<Registration> {
    let mut all = Vec::new();
    for (name, lifetime) in scenario.file.expiring.iter().filter(|_| scenario.runs(Program::Cpp)) {
        let ttl = lifetime.saturating_sub(interval + 1).max(1);
        all.push(Registration { name: name.clone(), interval, ttl });
    }
    all
}

impl Router {
    pub fn new(site: Site, scenario: &Scenario, tree: &Path, binary: &Path) -> Result<Self> {
        let root = Root::new(&site, tree)?;
        site.namespace.enter(|| wiring::set_up_loopback(site.address()))?;
        root.write("etc/config/shared-state", &site.node.config)?;
        let inside = site.namespace.rooted(&root.0);
        if site.node.program == Program::Native {
            root::put(&inside, &own_program(site.node.binary.as_deref().unwrap_or(binary))?)?;
        }
        let interval =
            scenario.file.upstream_interval.map_or(INTERVAL, |seconds| seconds.get().into());
        let stepped = scenario.file.step.iter().filter_map(|step| step.get_ref().type_name());
        let loaded = scenario.captures.values().flat_map(Capture::types);
        let mut router = Self {
            types: stepped.map(|name| scenario.type_of(name)).chain(loaded).collect(),
            registrations: registrations(scenario, interval),
            serves_http: site.node.program != Program::Cpp && scenario.runs(Program::Lua),
            processes: Vec::new(),
            interval,
            under_test: binary.into(),
            inside,
            root,
            site,
        };
        router.wipe().map(|()| router)
    }

    /// Signals its daemon, and returns that. A Lua node has none.
    fn signal(&self, signal: Signal) -> Result<Vec<nix::unistd::Pid>> {
        let mut daemons = self.site.namespace.processes()?;
        daemons.retain(|pid| {
            let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            line == b"shared-state-async\0peer\0"
        });
        daemons.iter().try_for_each(|pid| kill(*pid, signal))?;
        Ok(daemons)
    }

    /// The loop that runs the daemon starts it again.
    fn restart(&self) -> Result<()> {
        let stopped = self.signal(Signal::SIGTERM)?;
        if stopped.is_empty() {
            return Ok(());
        }
        wait_for("the daemon to stop", 60, || {
            Ok(!self.site.namespace.processes()?.iter().any(|pid| stopped.contains(pid)))
        })?;
        self.await_port(3490)
    }

    fn start(&mut self, log: &str, script: &str) -> Result<()> {
        let mut command = self.root.command(&["sh", "-c", script]);
        start(&self.site, log, &mut command).map(|child| self.processes.push(child))
    }

    fn await_port(&self, port: u16) -> Result<()> {
        let local = format!(":{port:04X}");
        wait_for(&format!("a server on port {port}, or see its log"), 60, || {
            let read = || Ok(fs::read_to_string("/proc/thread-self/net/tcp6")?);
            let listens = |line: &str| {
                let fields: Vec<&str> = line.split_whitespace().collect();
                matches!(fields[..], [_, address, _, "0A", ..] if address.ends_with(&local))
            };
            Ok(self.site.namespace.enter(read)?.lines().any(listens))
        })
    }

    /// This and the next work for either program that has the name `shared-state-async`.
    fn register(&self, registrations: &[Registration]) -> Result<()> {
        for Registration { name, interval, ttl } in registrations {
            let [interval, ttl] = [interval, ttl].map(u32::to_string);
            let register = ["shared-state-async", "register", name, "community", &interval, &ttl];
            self.run(&register, "")?.success()?;
        }
        Ok(())
    }

    fn start_daemon(&mut self) -> Result<()> {
        self.root.write("tmp/shared-state/shared-state-async.conf", "{}")?;
        self.register(&self.registrations)?;
        let config = fs::read_to_string(self.root.0.join(shared_state::internals::paths::CONFIG))?;
        self.register(&configured(&config)?)?;
        // As under procd, which also waits 5 s.
        let respawn = r#"while :; do shared-state-async peer; echo "exit $?"; sleep 5; done"#;
        self.start("shared-state", respawn)?;
        self.await_port(3490)
    }

    /// Does what the crontab does, but syncs at the scenario's pace.
    fn start_cron(&mut self) -> Result<()> {
        for of in &self.types {
            // It leaves a file.
            self.read(of)?;
        }
        let each = |folder: &str, command: &str| {
            format!(
                r#"for f in {folder}/*.json; do [ -e "$f" ] && {command} "$(basename "$f" .json)"; done"#
            )
        };
        let expiring = |verb| each("/var/shared-state/data", &format!("shared-state {verb}"));
        let kept = each("/etc/shared-state/persistent-data", "shared-state-multiwriter sync");
        let (interval, bleach, sync) = (self.interval, expiring("bleach"), expiring("sync"));
        self.start("shared-state", &format!("while sleep {BLEACH_SECONDS}; do {bleach}; done"))?;
        self.start("shared-state", &format!("while sleep {interval}; do {sync}; {kept}; done"))
    }
}

impl Machine for Router {
    fn power_on(&mut self) -> Result<()> {
        self.processes.drain(..).try_for_each(|mut ended| ended.wait().map(drop))?;
        ["tmp", "var"].into_iter().try_for_each(|in_ram| self.root.empty(in_ram))?;
        // Upstream looks for neighbours on br-lan, and on the interfaces in this file.
        let meshing = self.site.ports.iter().filter(|port| port.interface != "br-lan");
        let lines: String = meshing.map(|port| format!("interface {}\n", port.interface)).collect();
        self.root.write("var/etc/babeld.conf", &lines)?;
        self.processes.extend(start_babeld(&self.site, &self.root.0.join("tmp"))?);
        if self.serves_http {
            self.start("uhttpd", "exec uhttpd -f -h /www -x /cgi-bin -t 60 -T 30 -n 3 -p [::]:80")?;
            self.await_port(80)?;
        }
        match self.site.node.program {
            Program::Lua => self.start_cron(),
            Program::Cpp | Program::Native => self.start_daemon(),
        }
    }

    fn cut_power(&self) -> Result<()> {
        self.site.namespace.kill_all()
    }

    fn wipe(&mut self) -> Result<()> {
        self.root.empty(&FLASH[1..])?;
        self.inside.enter(|| mount_new("tmpfs", FLASH))
    }

    fn put(&self, items: &[Item]) -> Result<()> {
        root::put(&self.inside, items)
    }

    fn keep_files(&self, to: &Path) -> Result<()> {
        root::keep(&self.site.namespace, &self.root.0, to)
    }

    fn store(&mut self) -> Result<Files> {
        store_files::read(&self.inside)
    }

    fn replace_store(&mut self, files: &Files) -> Result<()> {
        store_files::replace(&self.inside, files)
    }

    fn adjust(&mut self, adjustment: Adjustment<'_>) -> Result<()> {
        match adjustment {
            Adjustment::Restart => self.restart(),
            Adjustment::Config(config) => {
                let old = std::mem::replace(&mut self.site.node.config, config.into());
                set_config(self, &old, config)?;
                // Lua reads it at each command, and the C++ program is only told of its types.
                match self.site.node.program {
                    Program::Lua => Ok(()),
                    Program::Cpp => self.register(&configured(config)?),
                    Program::Native => self.signal(Signal::SIGHUP).and_then(|_| await_reload(self)),
                }
            }
            Adjustment::Upgrade(binary) => {
                self.put(&own_program(binary.unwrap_or(&self.under_test))?)?;
                self.restart()
            }
            Adjustment::Flash(free_kib) => limit_flash(&self.inside, FLASH, free_kib),
            Adjustment::Clock(_) | Adjustment::Drift(_) => bail!("it has the host's clock"),
        }
    }

    fn run(&self, arguments: &[&str], input: &str) -> Result<Output> {
        self.site.namespace.run(&mut self.root.command(arguments), input)
    }

    fn run_script(&self, script: &str) -> Result<Output> {
        self.site.namespace.run_script(&mut self.root.command(&["sh", "-ec", script]))
    }

    fn open_shell(&self) -> Result<()> {
        terminal::shell(&self.site.namespace, &self.root.command(&["sh", "-i"]))
    }

    fn routes(&self) -> Result<usize> {
        babeld_routes(&self.site.namespace)
    }

    fn log(&self) -> Result<String> {
        let log = fs::read(self.site.log_path("shared-state")).unwrap_or_default();
        Ok(String::from_utf8_lossy(&log).into())
    }

    fn write(&self, batch: &Batch) -> Result<Ack> {
        dialect::write(self, self.site.node.program, batch)
    }

    fn read(&self, of: &Type) -> Result<View> {
        dialect::read(self, self.site.node.program, of)
    }

    fn load(&self, capture: &Capture) -> Result<()> {
        dialect::load(self, self.site.node.program, capture)
    }
}
