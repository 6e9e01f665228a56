//! A node that boots a root file system on the host's kernel. Its procd is the first process of a PID
//! namespace, which lasts for one boot.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use shared_state::internals::store::or_absent;

use super::host::limit_flash;
use super::isolation::mount_new;
use super::machine::{Machine, Site, set_config};
use super::namespace::{Namespace, tool};
use super::root::{ROOTS, mount_kernel};
use super::{dialect, root, store_files, wiring};
use crate::backend::{Adjustment, Files, Output};
use crate::bundle::{Content, Item};
use crate::capture::Capture;
use crate::data::{Ack, Batch, Type, View};
use crate::openwrt::{System, node};
use crate::scenario::needs::Ability;
use crate::scenario::{Program, Scenario};
use crate::{openwrt, terminal};

/// Refuses what such nodes cannot do, before anything boots.
pub fn accept(scenario: &Scenario) -> Result<()> {
    let has_users = nix::unistd::geteuid().is_root();
    ensure!(
        has_users,
        "OpenWrt's services have users of their own: run as root, or use --backend qemu"
    );
    openwrt::accept(scenario, |_| true)?;
    scenario.require("netns", |node, ability| match ability {
        Ability::Shell | Ability::Routes | Ability::Mtu | Ability::Upgrade => true,
        Ability::Store | Ability::Confirm => node.program == Program::Native,
        _ => false,
    })
}

pub struct Router {
    site: Site,
    system: Arc<System>,
    root: PathBuf,
    /// Its files, whether it is on or off.
    flash: Namespace,
    /// The namespaces of its latest boot.
    boot: Option<Namespace>,
    /// What it runs now, which an upgrade changes.
    program: Program,
    /// Whether it has yet to boot for the first time.
    blank: bool,
}

impl Router {
    pub fn new(site: Site, system: &Arc<System>) -> Result<Self> {
        let root = Path::new(ROOTS).join(&site.node.name);
        let (flash, program) = (site.namespace.rooted(&root), site.node.program);
        let system = system.clone();
        let mut router = Self { site, system, root, flash, boot: None, program, blank: true };
        router.wipe().map(|()| router)
    }

    fn running(&self) -> Result<&Namespace> {
        self.boot.as_ref().context("it is off")
    }

    fn start(&mut self) -> Result<()> {
        let ports: Vec<&str> = self.site.ports.iter().map(|port| &*port.interface).collect();
        self.site.namespace.enter(|| wiring::remove_all_but(&ports))?;
        let path = self.site.log_path("system");
        let log = File::options().create(true).append(true).open(&path)?;
        let (outside, held) =
            self.site.namespace.hold_boot(&self.root, "/testbed/start-procd", log)?;
        let inside = outside.rooted(&self.root);
        inside.enter(|| ["/dev", "/tmp"].iter().try_for_each(|path| mount_new("tmpfs", path)))?;
        mount_kernel(&outside, &self.root)?;
        root::put(&inside, &[Item::new("dev/console", Content::Link("null".into()))])?;
        self.boot = Some(inside);
        if self.blank {
            self.put(&[node::first_boot(&self.site, |_| false)?])?;
            set_config(self, "", &self.site.node.config)?;
        }
        let earlier = node::boots(&path);
        held.release()?;
        node::await_boot(self, &path, earlier)?;
        if std::mem::take(&mut self.blank) {
            node::check_first_boot(self, &self.site)?;
        }
        node::await_services(self, self.program)
    }
}

impl Machine for Router {
    fn power_on(&mut self) -> Result<()> {
        let log = self.site.log_path("system");
        self.start().map_err(|error| anyhow!("{error:#}; its log is {}", log.display()))
    }

    fn cut_power(&self) -> Result<()> {
        self.site.namespace.kill_all()
    }

    fn wipe(&mut self) -> Result<()> {
        (self.blank, self.program, self.boot) = (true, self.site.node.program, None);
        let roots = self.system.roots.as_ref().context("it has no root file system")?;
        let from = roots.of(self.program).join(".");
        // Out here nothing is mounted on it, and the node's mount goes with its folder.
        or_absent(fs::remove_dir_all(&self.root))?;
        fs::create_dir_all(&self.root)?;
        self.site.namespace.enter(|| {
            mount_new("tmpfs", &self.root)?;
            tool("cp", &["-a", "--", &from.to_string_lossy(), &self.root.to_string_lossy()], "")
        })?;
        // A jail takes powers that this procd lacks. Without the program, procd does without jails.
        self.flash.enter(|| Ok(or_absent(fs::remove_file("/sbin/ujail"))?))
    }

    fn store(&mut self) -> Result<Files> {
        store_files::read(&self.flash)
    }

    fn replace_store(&mut self, files: &Files) -> Result<()> {
        store_files::replace(&self.flash, files)
    }

    fn put(&self, items: &[Item]) -> Result<()> {
        root::put(self.running()?, items)
    }

    fn keep_files(&self, to: &Path) -> Result<()> {
        root::keep(&self.running()?.unrooted(), &self.root, to)
    }

    fn adjust(&mut self, adjustment: Adjustment<'_>) -> Result<()> {
        match adjustment {
            Adjustment::Restart => node::restart(self, self.program),
            Adjustment::Config(config) => {
                let old = std::mem::replace(&mut self.site.node.config, config.into());
                set_config(self, &old, config)?;
                node::reload(self, self.program)
            }
            Adjustment::Upgrade(file) => {
                self.program = Program::Native;
                node::upgrade(self, file.unwrap_or(&self.system.package))
            }
            Adjustment::Flash(kib) => limit_flash(&self.flash, "/", kib),
            Adjustment::Clock(_) | Adjustment::Drift(_) => bail!("it has the host's clock"),
        }
    }

    fn run(&self, arguments: &[&str], input: &str) -> Result<Output> {
        self.running()?.run(&mut node::command(arguments), input)
    }

    fn run_script(&self, script: &str) -> Result<Output> {
        self.running()?.run_script(&mut node::command(&["sh", "-ec", script]))
    }

    fn open_shell(&self) -> Result<()> {
        terminal::shell(self.running()?, &node::command(&["sh", "-il"]))
    }

    fn routes(&self) -> Result<usize> {
        node::routes(self, &self.site)
    }

    fn log(&self) -> Result<String> {
        let log = fs::read(self.site.log_path("system")).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let said = log.lines().filter_map(|line| node::daemon_said(line, self.site.node.program));
        Ok(said.map(|line| format!("{line}\n")).collect())
    }

    fn write(&self, batch: &Batch) -> Result<Ack> {
        dialect::write(self, self.program, batch)
    }

    fn read(&self, of: &Type) -> Result<View> {
        dialect::read(self, self.program, of)
    }

    fn load(&self, capture: &Capture) -> Result<()> {
        dialect::load(self, self.program, capture)
    }
}
