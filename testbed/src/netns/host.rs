//! A node whose programs run on the host's kernel, in the node's namespaces.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use nix::mount::{MsFlags, mount};
use nix::sys::signal::{Signal, kill};
use nix::sys::statvfs::statvfs;
use nix::unistd::Pid;

use super::isolation::mount_new;
use super::machine::{Machine, Site, await_reload, count_routes, wait_for};
use super::wiring;
use crate::backend::{Adjustment, Output};

/// Each node's root is a folder here, in RAM, which every node can see.
pub const ROOTS: &str = "/run/mesh";
const NAMES: [&str; 3] = ["shared-state", "shared-state-multiwriter", "shared-state-async"];

/// Starts a program in the background, with its output appended to the node's log of that name.
pub fn start(site: &Site, log: &str, command: &mut Command) -> Result<Child> {
    let log = File::options().create(true).append(true).open(site.log_path(log))?;
    site.namespace.spawn(command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log))
}

/// Starts babeld on the node's interfaces, if the scenario routes with it. `state` is a folder.
pub fn start_babeld(site: &Site, state: &Path) -> Result<Option<Child>> {
    if !site.routing.has_babeld() || site.ports.is_empty() {
        return Ok(None);
    }
    let mut babeld = Command::new("babeld");
    babeld.args(["-c", "/dev/null", "-I", "", "-h", "1", "-H", "1", "-S"]);
    babeld.arg(state.join("babel-state")).args(site.ports.iter().map(|port| &port.interface));
    start(site, "babeld", &mut babeld).map(Some)
}

pub fn babeld_routes(site: &Site) -> Result<usize> {
    let table =
        site.namespace.enter(|| Ok(fs::read_to_string("/proc/thread-self/net/ipv6_route")?));
    Ok(count_routes(&table?))
}

pub struct Host {
    site: Site,
    root: PathBuf,
    daemon: Option<Child>,
    babeld: Option<Child>,
}

impl Host {
    /// Makes the node's root. Its flash is a file system of its own, so that it can be filled.
    pub fn new(site: Site, binary: &Path) -> Result<Self> {
        let root = Path::new(ROOTS).join(&site.node.name);
        let binary = site.node.binary.as_deref().unwrap_or(binary);
        for folder in ["etc/config", "etc/shared-state", "bin"] {
            fs::create_dir_all(root.join(folder))?;
        }
        let flash = root.join("etc/shared-state");
        site.namespace.enter(|| mount_new("tmpfs", &flash))?;
        site.namespace.enter(|| wiring::set_up_loopback(site.address()))?;
        fs::write(root.join("etc/config/shared-state"), &site.node.config)?;
        for name in NAMES {
            let path = root.join("bin").join(name);
            let Some(emulator) = &site.node.emulator else {
                symlink(binary, path)?;
                continue;
            };
            let group = name.strip_prefix("shared-state-").unwrap_or_default();
            let binary = binary.to_string_lossy();
            let call = shlex::try_join([emulator.as_str(), &binary])?;
            fs::write(&path, format!("#!/bin/sh\nexec {call} {group} \"$@\"\n"))?;
            fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
        }
        Ok(Self { site, root, daemon: None, babeld: None })
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let path = std::env::var("PATH").unwrap_or_default();
        let mut command = Command::new(arguments[0]);
        command.args(&arguments[1..]).env("SHARED_STATE_ROOT", &self.root);
        command.env("PATH", format!("{}/bin:{path}", self.root.display()));
        command
    }

    fn start_daemon(&mut self) -> Result<()> {
        let mut daemon =
            start(&self.site, "shared-state", &mut self.command(&["shared-state", "daemon"]))?;
        wait_for("the daemon to start", 60, || {
            if let Some(status) = daemon.try_wait()? {
                bail!("the daemon ended ({status}): {}", self.log()?.lines().last().unwrap_or(""));
            }
            // Unlike most commands, this one does not do without the daemon.
            Ok(self.run(&["shared-state", "peers"], "")?.code == Some(0))
        })?;
        self.daemon = Some(daemon);
        Ok(())
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let daemon = self.daemon.as_ref().context("the daemon is not running")?;
        Ok(kill(Pid::from_raw(daemon.id() as i32), signal)?)
    }

    fn limit_flash(&self, free_kib: u32) -> Result<()> {
        let flash = self.root.join("etc/shared-state");
        self.site.namespace.enter(|| {
            let usage = statvfs(&flash)?;
            let used = (usage.blocks() - usage.blocks_free()) * usage.block_size();
            // To tmpfs, a size of 0 is no limit.
            let size = format!("size={}", (used + u64::from(free_kib) * 1024).max(1));
            Ok(mount(None::<&str>, &flash, None::<&str>, MsFlags::MS_REMOUNT, Some(size.as_str()))?)
        })
    }
}

impl Machine for Host {
    fn power_on(&mut self) -> Result<()> {
        for mut ended in [self.daemon.take(), self.babeld.take()].into_iter().flatten() {
            ended.wait()?;
        }
        for in_ram in ["var", "tmp"].map(|name| self.root.join(name)) {
            fs::create_dir_all(&in_ram)?;
            fs::remove_dir_all(&in_ram)?;
            fs::create_dir(&in_ram)?;
        }
        self.babeld = start_babeld(&self.site, &self.root.join("tmp"))?;
        self.start_daemon()
    }

    fn cut_power(&self) -> Result<()> {
        self.site.namespace.kill_all()
    }

    fn wipe(&mut self) -> Result<()> {
        let flash = self.root.join("etc/shared-state");
        self.site.namespace.enter(|| mount_new("tmpfs", &flash))
    }

    fn store_folder(&self) -> Result<PathBuf> {
        Ok(self.root.join(shared_state::paths::PERSISTENT))
    }

    fn adjust(&mut self, adjustment: Adjustment<'_>) -> Result<()> {
        match adjustment {
            Adjustment::Restart => {
                self.signal(Signal::SIGTERM)?;
                let mut daemon = self.daemon.take().context("the daemon is not running")?;
                wait_for("the daemon to stop", 60, || Ok(daemon.try_wait()?.is_some()))?;
                self.start_daemon()
            }
            Adjustment::Config(config) => {
                let path = self.root.join("etc/config/shared-state");
                fs::write(path.with_extension("new"), config)?;
                fs::rename(path.with_extension("new"), path)?;
                self.signal(Signal::SIGHUP)?;
                await_reload(self)
            }
            Adjustment::Flash(free_kib) => self.limit_flash(free_kib),
            Adjustment::Clock(_) | Adjustment::Drift(_) => bail!("it has the host's clock"),
        }
    }

    fn run(&self, arguments: &[&str], input: &str) -> Result<Output> {
        self.site.namespace.run(&mut self.command(arguments), input)
    }

    fn open_shell(&self) -> Result<()> {
        let mut shell = self.command(&["sh", "-i"]);
        shell.env("PS1", format!("{}# ", self.site.node.name)).current_dir(&self.root);
        self.site.namespace.enter(|| Ok(shell.status().map(drop)?))
    }

    fn routes(&self) -> Result<usize> {
        babeld_routes(&self.site)
    }

    fn log(&self) -> Result<String> {
        let log = fs::read(self.site.log_path("shared-state")).unwrap_or_default();
        Ok(String::from_utf8_lossy(&log).into())
    }
}
