//! A node whose programs run on the host's kernel, in the node's namespaces.

use std::fs;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nix::mount::{MsFlags, mount};
use nix::sys::signal::{Signal, kill};
use nix::sys::statvfs::statvfs;
use nix::unistd::Pid;
use shared_state::internals::store::or_absent;

use super::machine::{Machine, Site, await_reload, count_routes, set_config};
use super::namespace::Namespace;
use super::root::{ROM, ROOTS};
use super::{root, store_files, wiring};
use crate::backend::{Adjustment, Files, Output};
use crate::bundle::{Content, Item};
use crate::waiting::wait_for;
use crate::{bundle, terminal};

const BINARY: &str = "usr/bin/shared-state";
/// What plug-ins expect of OpenWrt.
const STAND_INS: [(&str, &str); 6] = [
    ("sbin/uci", include_str!("../../../qemu/files/sbin/uci")),
    ("usr/lib/lua/luci/jsonc.lua", include_str!("../../../tests/upstream/lua/luci/jsonc.lua")),
    ("etc/init.d/shared-state", include_str!("../../stand-ins/shared-state")),
    ("etc/init.d/shared-state-async", NO_SERVICE),
    ("etc/init.d/cron", NO_SERVICE),
    ("etc/init.d/dnsmasq", NO_SERVICE),
];
const NO_SERVICE: &str = "#!/bin/sh\n";
const PUBLISHERS: [(&str, &str); 2] = [
    ("/etc/shared-state/publishers", "shared-state-publish-all"),
    ("/usr/share/shared-state/publishers", "shared-state-async-publish-all"),
];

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

/// `namespace` has the host's root.
pub fn babeld_routes(namespace: &Namespace) -> Result<usize> {
    let table = namespace.enter(|| Ok(fs::read_to_string("/proc/thread-self/net/ipv6_route")?));
    Ok(count_routes(&table?))
}

/// Leaves so much free on the tmpfs that is a node's flash. `inside` has the node's root.
pub fn limit_flash(inside: &Namespace, flash: &str, free_kib: u32) -> Result<()> {
    inside.enter(|| {
        let usage = statvfs(flash)?;
        let used = (usage.blocks() - usage.blocks_free()) * usage.block_size();
        // To tmpfs, a size of 0 is no limit.
        let size = format!("size={}", (used + u64::from(free_kib) * 1024).max(1));
        Ok(mount(None::<&str>, flash, None::<&str>, MsFlags::MS_REMOUNT, Some(size.as_str()))?)
    })
}

/// Replaces a node's config in one step.
fn write_config(root: &Path, config: &str) -> Result<()> {
    let path = root.join(shared_state::internals::paths::CONFIG);
    fs::write(path.with_extension("new"), config)?;
    Ok(fs::rename(path.with_extension("new"), path)?)
}

pub struct Host {
    /// With the node's root as that of its namespaces.
    site: Site,
    /// Those with the host's root.
    outside: Arc<Namespace>,
    root: PathBuf,
    under_test: PathBuf,
    daemon: Option<Child>,
    /// babeld and the publishers.
    others: Vec<Child>,
}

impl Host {
    pub fn new(mut site: Site, binary: &Path) -> Result<Self> {
        let (root, outside) = (Path::new(ROOTS).join(&site.node.name), site.namespace.clone());
        outside.enter(|| wiring::set_up_loopback(site.address()))?;
        site.namespace = outside.rooted(&root).into();
        let under_test = binary.into();
        let mut host = Self { site, outside, root, under_test, daemon: None, others: Vec::new() };
        host.wipe().map(|()| host)
    }

    /// The files by which the node's binary is called.
    fn program(&self) -> Result<Vec<Item>> {
        let binary = self.site.node.binary.as_ref().unwrap_or(&self.under_test).canonicalize()?;
        let binary = Path::new(ROM).join(binary.strip_prefix("/")?);
        let Some(emulator) = &self.site.node.emulator else {
            return Ok(vec![Item::new(BINARY, Content::Link(binary))]);
        };
        let call = shlex::try_join([emulator.as_str(), &binary.to_string_lossy()])?;
        let script = |(end, group)| {
            Item::program(
                format!("{BINARY}{end}"),
                format!("#!/bin/sh\nexec {call} {group} \"$@\"\n"),
            )
        };
        Ok([("", ""), ("-multiwriter", "multiwriter"), ("-async", "async")].map(script).into())
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let path = std::env::var("PATH").unwrap_or_default();
        let mut command = Command::new(arguments[0]);
        command.args(&arguments[1..]).env("SHARED_STATE_ROOT", "/").env_remove("TMPDIR");
        command.env("PATH", format!("/usr/sbin:/usr/bin:/sbin:/bin:{path}")).env("HOME", "/root");
        command.env("LUA_PATH", "/usr/lib/lua/?.lua;/usr/lib/lua/?/init.lua;;");
        command.env("LUA_CPATH", "/usr/lib/lua/?.so;;");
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
            let has_socket = self.root.join("var/run/shared-state/control").exists();
            Ok(has_socket && self.run(&["shared-state", "peers"], "")?.code == Some(0))
        })?;
        self.daemon = Some(daemon);
        Ok(())
    }

    /// Starts the publishers in the background, as the init scripts do at boot.
    fn publish(&mut self) -> Result<()> {
        for (folder, command) in PUBLISHERS {
            if self.site.namespace.enter(|| Ok(Path::new(folder).is_dir()))? {
                self.others.push(start(&self.site, "publishers", &mut self.command(&[command]))?);
            }
        }
        Ok(())
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let daemon = self.daemon.as_ref().context("the daemon is not running")?;
        Ok(kill(Pid::from_raw(daemon.id() as i32), signal)?)
    }
}

impl Machine for Host {
    fn power_on(&mut self) -> Result<()> {
        for mut ended in self.others.drain(..).chain(self.daemon.take()) {
            ended.wait()?;
        }
        for in_ram in ["run", "tmp", "var"] {
            or_absent(fs::remove_dir_all(self.root.join(in_ram)))?;
        }
        for folder in ["run", "tmp", "var/hosts", "var/lock", "var/log", "var/run"] {
            fs::create_dir_all(self.root.join(folder))?;
        }
        self.others.extend(start_babeld(&self.site, Path::new("/tmp"))?);
        self.start_daemon()?;
        self.publish()
    }

    fn cut_power(&self) -> Result<()> {
        self.site.namespace.kill_all()
    }

    fn wipe(&mut self) -> Result<()> {
        let path = self.root.join(shared_state::internals::paths::CONFIG);
        let config = fs::read_to_string(path).unwrap_or_else(|_| self.site.node.config.clone());
        root::build(&self.outside, &self.root)?;
        let hosts = Content::File(b"127.0.0.1 localhost\n::1 localhost\n".into(), 0o644);
        let mut system = STAND_INS.map(|(path, text)| Item::program(path, text)).to_vec();
        system.push(Item::new("etc/hosts", hosts));
        let dhcp = include_bytes!("../../../qemu/files/etc/config/dhcp");
        system.push(Item::new("etc/config/dhcp", Content::File(dhcp.into(), 0o644)));
        self.put(&[system, bundle::own_package(), self.program()?].concat())?;
        write_config(&self.root, &config)
    }

    fn put(&self, items: &[Item]) -> Result<()> {
        root::put(&self.site.namespace, items)
    }

    fn keep_files(&self, to: &Path) -> Result<()> {
        root::keep(&self.outside, &self.root, to)
    }

    fn store(&mut self) -> Result<Files> {
        store_files::read(&self.site.namespace)
    }

    fn replace_store(&mut self, files: &Files) -> Result<()> {
        store_files::replace(&self.site.namespace, files)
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
                let old = std::mem::replace(&mut self.site.node.config, config.into());
                set_config(self, &old, config)?;
                self.signal(Signal::SIGHUP)?;
                await_reload(self)
            }
            Adjustment::Upgrade(binary) => {
                self.site.node.binary = binary.map(Into::into);
                self.put(&self.program()?)?;
                self.adjust(Adjustment::Restart)
            }
            Adjustment::Flash(kib) => limit_flash(&self.site.namespace, "/etc/shared-state", kib),
            Adjustment::Clock(_) | Adjustment::Drift(_) => bail!("it has the host's clock"),
        }
    }

    fn run(&self, arguments: &[&str], input: &str) -> Result<Output> {
        self.site.namespace.run(&mut self.command(arguments), input)
    }

    fn run_script(&self, script: &str) -> Result<Output> {
        self.site.namespace.run_script(&mut self.command(&["sh", "-ec", script]))
    }

    fn open_shell(&self) -> Result<()> {
        let mut shell = self.command(&["sh", "-i"]);
        terminal::shell(
            &self.site.namespace,
            shell.env("PS1", format!("{}# ", self.site.node.name)),
        )
    }

    fn routes(&self) -> Result<usize> {
        babeld_routes(&self.outside)
    }

    fn log(&self) -> Result<String> {
        let log = fs::read(self.site.log_path("shared-state")).unwrap_or_default();
        Ok(String::from_utf8_lossy(&log).into())
    }
}
