//! What runs behind one node's interfaces.

use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::config;
use super::namespace::Namespace;
use super::wiring::Port;
use crate::backend::{Adjustment, Conditions, Files, Output};
use crate::bundle::Item;
use crate::capture::{Capture, LuaEntry, lua_map};
use crate::data::{Ack, Batch, Held, Type, View};
use crate::scenario::{Node, Routing};

/// A node's place in the mesh, which the backend has prepared.
#[derive(Clone)]
pub struct Site {
    pub index: usize,
    pub node: Node,
    pub namespace: Arc<Namespace>,
    /// Its interfaces, which are up while it has power.
    pub ports: Vec<Port>,
    pub routing: Routing,
    /// Whether any link of the mesh is a shared `br-lan`.
    pub has_cloud: bool,
    /// For its logs, which outlast the run.
    pub folder: PathBuf,
}

impl Site {
    /// The address that the node's routing daemon announces.
    pub fn address(&self) -> Ipv6Addr {
        Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, self.index as u16 + 1)
    }

    pub fn log_path(&self, program: &str) -> PathBuf {
        self.folder.join(format!("{program}.log"))
    }
}

/// How many nodes' addresses a copy of `/proc/net/ipv6_route` reaches through a gateway.
pub fn count_routes(table: &str) -> usize {
    let reached = table.lines().filter_map(|line| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let [target, "80", _, _, gateway, ..] = fields[..] else { return None };
        (target.starts_with("fd00") && gateway.starts_with("fe80")).then_some(target)
    });
    reached.collect::<std::collections::BTreeSet<_>>().len()
}

impl Output {
    /// What the command printed, if it succeeded.
    pub fn success(self) -> Result<String> {
        match self.code {
            Some(0) => Ok(self.stdout),
            Some(code) => bail!("exit {code}: {}", self.stderr.trim()),
            None => bail!("it was killed"),
        }
    }

    /// What this means as the answer to a write.
    pub fn ack(self) -> Ack {
        match self.code {
            Some(0) if self.stderr.contains("nothing was removed") => Ack::Absent,
            Some(0) if self.stderr.contains("nothing was changed") => Ack::Absent,
            Some(0) => Ack::Done,
            Some(_) => Ack::Refused(self.stderr.trim().into()),
            None => Ack::Unknown,
        }
    }
}

/// Reads what `get` prints in Lua's shape.
pub fn lua_view(text: &str) -> Result<View> {
    let entries = lua_map::<LuaEntry>(text).context("'get' printed no state")?;
    let held = |(key, LuaEntry { author, data, .. })| {
        Some((key, Held { value: data?.get().into(), author }))
    };
    Ok(entries.into_iter().filter_map(held).collect())
}

pub fn program(of: &Type) -> &'static str {
    if of.expiring { "shared-state" } else { "shared-state-multiwriter" }
}

/// Makes a write with this project's commands.
pub fn native_write(machine: &(impl Machine + ?Sized), batch: &Batch) -> Result<Ack> {
    let ((verb, input), ttl) = (batch.input(), batch.ttl.map(|ttl| ttl.to_string()));
    let mut arguments = vec![program(&batch.of), verb];
    arguments.extend(ttl.iter().filter(|_| verb == "insert").flat_map(|ttl| ["--ttl", ttl]));
    arguments.extend(["--", &batch.of.name]);
    Ok(machine.run(&arguments, &input)?.ack())
}

pub fn native_load(machine: &(impl Machine + ?Sized), capture: &Capture) -> Result<()> {
    machine.run(&["shared-state-multiwriter", "import"], &capture.backup()?)?.success()?;
    for of in capture.types().filter(|of| of.expiring) {
        let state = capture.lua_state(&of)?;
        machine.run(&["shared-state", "reqsync", "--", &of.name], &state)?.success()?;
    }
    Ok(())
}

/// Puts the scenario's `new` config in place of its `old` one, in one step.
pub fn set_config(machine: &impl Machine, old: &str, new: &str) -> Result<()> {
    let current = machine.run(&["cat", "/etc/config/shared-state"], "")?.stdout;
    let write = "cd /etc/config; cat >.new; mv .new shared-state";
    machine.run(&["sh", "-ec", write], &config::replace(&current, old, new))?.success().map(drop)
}

/// Returns once a daemon has acted on a SIGHUP, which it does before it answers another command.
/// If no daemon runs, there is nothing to wait for.
pub fn await_reload(machine: &impl Machine) -> Result<()> {
    machine.run(&["shared-state", "peers"], "").map(drop)
}

pub trait Machine: Send + Sync {
    /// Returns once its daemon answers.
    fn power_on(&mut self) -> Result<()>;

    /// Stops it dead. Another thread may be inside [`Machine::run`], whose output then has no
    /// exit code. It may be called more than once.
    fn cut_power(&self) -> Result<()>;

    /// Erases its flash, all but the config. It is off.
    fn wipe(&mut self) -> Result<()>;

    /// Its multiwriter files. It may be off.
    fn store(&mut self) -> Result<Files>;

    /// It is off.
    fn replace_store(&mut self, files: &Files) -> Result<()>;

    /// Puts files on it, in place of any that it has there.
    fn put(&self, items: &[Item]) -> Result<()>;

    /// Copies the files that it may have changed to a folder of the host.
    fn keep_files(&self, to: &Path) -> Result<()>;

    fn adjust(&mut self, adjustment: Adjustment<'_>) -> Result<()>;

    /// Delays what it sends on a port. Only machines with the ability are asked to.
    fn set_delay(&mut self, port: &Port, _: &Conditions) -> Result<()> {
        bail!("this node cannot delay packets on {}", port.interface)
    }

    /// Runs a program from its PATH, where the `shared-state` commands are. `$SHARED_STATE_ROOT`
    /// is `/`, or empty.
    fn run(&self, arguments: &[&str], input: &str) -> Result<Output>;

    /// Runs a scenario's script with `sh -e`. What it leaves in the background goes on.
    fn run_script(&self, script: &str) -> Result<Output>;

    /// Gives the user a shell on it, until that ends.
    fn open_shell(&self) -> Result<()>;

    /// See [`crate::backend::Backend::routes`].
    fn routes(&self) -> Result<usize>;

    /// All that its daemon has logged, over all boots. It may be off.
    fn log(&self) -> Result<String>;

    /// Called during a stream of writes. It returns when the power is to be cut, which `moment`,
    /// from 0 to 1, picks.
    fn await_cut(&self, moment: f64) -> Result<()> {
        std::thread::sleep(Duration::from_millis(150).mul_f64(moment));
        Ok(())
    }

    fn write(&self, batch: &Batch) -> Result<Ack> {
        native_write(self, batch)
    }

    fn read(&self, of: &Type) -> Result<View> {
        lua_view(&self.run(&[program(of), "get", "--", &of.name], "")?.success()?)
    }

    fn load(&self, capture: &Capture) -> Result<()> {
        native_load(self, capture)
    }
}
