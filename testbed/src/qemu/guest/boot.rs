//! How a guest boots: the built-in system, a user's root file system, or a user's image.

use std::process::Stdio;

use anyhow::{Context, Result, bail};

use super::{Guest, SCRATCH};
use crate::netns::machine::Machine;
use crate::netns::wiring::Port;
use crate::openwrt::{System, node};
use crate::qemu::agent::Agent;
use crate::qemu::process::Process;
use crate::qemu::{Arch, emulator};
use crate::scenario::Program;
use crate::waiting::wait_for;

/// Typed at an image's prompt. The kit is a tar archive that stands in for a disk.
const LOGIN: &str = "for disk in /dev/sda* /dev/vd[ab]; do tar -xf $disk -C /tmp testbed 2>/dev/null; done; \
                     PATH=$PATH:/tmp/testbed exec /tmp/testbed/guest-agent";
const FOLLOW_LOG: &str = "adopt-image follow-log </dev/null >/dev/console 2>&1 &";
/// The first year that a 32-bit BusyBox cannot work in to its end.
const OVERFLOW: u16 = 2038;
/// The speed of QEMU's Malta board, and how many boots a guest gets to measure it.
const MALTA_MHZ: f64 = 333.33;
const CALIBRATIONS: usize = 5;

impl Guest {
    /// OpenWrt takes its date from the hardware clock. A 32-bit guest cannot boot in every year.
    fn year_of_hardware_clock(&self) -> Option<u16> {
        let can_boot = |year: &u16| self.firmware.arch == Arch::X86_64 || *year < OVERFLOW;
        self.year.filter(|year| self.system.is_some() && can_boot(year))
    }

    fn start_emulator(&mut self) -> Result<()> {
        let mut qemu = emulator::command(
            &self.firmware,
            &self.site,
            &self.console,
            &self.root,
            &self.storage,
        )?;
        if let Some(year) = self.year_of_hardware_clock() {
            qemu.args(["-rtc", &format!("base={year}-01-01")]);
        }
        qemu.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(self.console.append()?);
        let mut child = self.site.namespace.spawn(qemu.env("TMPDIR", SCRATCH))?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        self.process = Some(Process::new(child));
        let (requests, replies) = pipes.context("QEMU has no pipes")?;
        let login = self.firmware.image.as_ref().map(|_| LOGIN);
        self.agent = Some(Agent::connect(requests, replies, login)?);
        Ok(())
    }

    /// Starts the emulator until the guest's clock runs true. Linux on Malta times its CPU by
    /// polling for two ticks of the real-time clock. If a busy host makes it miss them for 26 s,
    /// its counter wraps, and every timer in the guest runs several times too fast.
    fn start_calibrated(&mut self) -> Result<()> {
        for _ in 0..CALIBRATIONS {
            self.start_emulator()?;
            let said = self.run(&["sh", "-c", "dmesg | grep 'CPU frequency'"], "")?.stdout;
            let mhz = said.split_whitespace().rev().nth(1).and_then(|word| word.parse().ok());
            let wrong = |mhz: &f64| (mhz / MALTA_MHZ - 1.0).abs() > 0.005;
            let Some(mhz) = mhz.filter(wrong).filter(|_| self.firmware.arch.is_malta()) else {
                return Ok(());
            };
            self.cut_power()?;
            self.console.note(&format!("booting again: the guest took its CPU for {mhz} MHz"))?;
        }
        bail!("the host is too busy for the guest to calibrate its clock")
    }

    /// The arguments of `mesh-up`.
    fn network(&self) -> String {
        let routing = self.site.routing;
        let protocols = [
            (routing.has_babeld(), "babeld"),
            (routing.has_batman(), "batman-adv"),
            (self.firmware.libremesh, "libremesh"),
        ];
        let protocols: Vec<&str> = protocols.iter().filter(|p| p.0).map(|p| p.1).collect();
        let kind = |port: &Port| match self.firmware.libremesh {
            true => "air",
            false => port.kind(|node| self.firmware.guests[node]),
        };
        let links: Vec<&str> = self.site.ports.iter().map(kind).collect();
        format!("{} '{}' {}", self.site.index + 1, protocols.join(","), links.join(" "))
    }

    pub(super) fn boot(&mut self) -> Result<()> {
        self.start_calibrated()?;
        match self.system.clone() {
            None => self.start_stand_ins()?,
            Some(_) if self.firmware.has_root => self.start_root()?,
            Some(system) => self.start_image(&system)?,
        }
        if std::mem::take(&mut self.blank) && self.system.is_some() {
            node::check_first_boot(self, &self.site)?;
        }
        self.delays.keys().try_for_each(|port| self.apply_delay(*port))?;
        if self.ppm != 0 {
            self.apply_drift()?;
        }
        self.await_daemon()?;
        // OpenWrt moves its clock on to its newest file, and the stand-ins cannot boot in every year.
        let is_due = |year: &u16| self.system.is_some() || *year >= OVERFLOW;
        self.year.filter(is_due).map_or(Ok(()), |year| self.set_clock(year))
    }

    fn start_stand_ins(&self) -> Result<()> {
        self.year.filter(|year| *year < OVERFLOW).map(|year| self.set_clock(year)).transpose()?;
        if self.blank {
            self.configure("")?;
        }
        let name = shlex::try_quote(&self.site.node.hostname)?;
        self.script(&format!("hostname -- {name}; boot; mesh-up {}", self.network()), "").map(drop)
    }

    fn prepare_first_boot(&self) -> Result<()> {
        self.put(&[node::first_boot(&self.site, |node| self.firmware.guests[node])?])?;
        self.configure("")
    }

    fn start_root(&self) -> Result<()> {
        if self.blank {
            self.prepare_first_boot()?;
        }
        self.await_procd("echo >/tmp/go")
    }

    /// Runs the script after which the system log goes to the console, and waits for the boot's end.
    fn await_procd(&self, script: &str) -> Result<()> {
        let earlier = node::boots(&self.console.log);
        self.script(script, "")?;
        node::await_boot(self, &self.console.log, earlier)
    }

    /// An image boots by itself. Until it has its name and its packages, it is kept off the links.
    fn start_image(&self, system: &System) -> Result<()> {
        emulator::connect(&self.site, !self.blank)?;
        self.await_procd(FOLLOW_LOG)?;
        if self.blank {
            self.script("adopt-image stop", "")?;
            self.put(&system.packages)?;
            self.script(&node::enable_services(&system.packages)?, "")?;
            if self.program == Program::Native {
                self.script("adopt-image build-in", "")?;
            }
            self.prepare_first_boot()?;
            self.script("adopt-image apply", "")?;
        }
        emulator::connect(&self.site, true)
    }

    pub(super) fn await_daemon(&self) -> Result<()> {
        if self.system.is_some() {
            return node::await_services(self, self.program);
        }
        // Before there is a socket, a command would take the store from under the starting daemon.
        let script = "[ -S /var/run/shared-state/control ] && shared-state peers";
        let answers = || Ok(self.run(&["sh", "-c", script], "")?.code == Some(0));
        wait_for("the daemon to start", 120, answers)
    }

    /// Works on its files. If it is off, it is booted for that, as far as the agent. An image
    /// goes on by itself, so its daemon has to be stopped.
    pub(super) fn with_agent<T>(&mut self, work: impl FnOnce(&Agent) -> Result<T>) -> Result<T> {
        if !self.is_off() {
            return work(self.parts()?.1);
        }
        self.start_emulator()?;
        if self.firmware.image.is_some() {
            self.await_procd(FOLLOW_LOG)?;
            self.script("adopt-image stop", "")?;
        }
        let done = work(self.parts()?.1);
        self.cut_power().and(done)
    }
}
