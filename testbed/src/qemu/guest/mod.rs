//! A node that is a router in QEMU.

mod boot;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use guest_agent::Request;
use shared_state::internals::error::exit::LOCKED;

use super::agent::Agent;
use super::aim::Phase;
use super::console::Console;
use super::flash::Flash;
use super::image::{Image, partitioned};
use super::process::Process;
use super::{Arch, Firmware, emulator, files, nand};
use crate::backend::{Adjustment, Conditions, Files, Output};
use crate::bundle::{Content, Item};
use crate::capture::Capture;
use crate::data::{Ack, Batch, Type, View};
use crate::netns::dialect;
use crate::netns::machine::{Machine, Site, count_routes, set_config};
use crate::netns::namespace::tool;
use crate::netns::wiring::Port;
use crate::openwrt::{System, node};
use crate::scenario::{Overlay, Program};
use crate::waiting::wait_for;

/// Each guest has a folder here, in RAM.
const SCRATCH: &str = "/run/guests";
const BINARY: &str = "/usr/bin/shared-state";
const SERVICE: &str = "/etc/init.d/shared-state";
/// The smallest ext4 that has a journal and room to spare.
const EXT4_KIB: u32 = 4096;

pub struct Guest {
    site: Site,
    firmware: Firmware,
    /// The user's own system, if it runs that in place of the stand-ins.
    system: Option<Arc<System>>,
    /// What it runs now, which an upgrade changes.
    program: Program,
    /// Its squashfs, unless it boots an image.
    root: PathBuf,
    console: Console,
    /// The file that outlives a power cut, and the flash in it if that is JFFS2.
    storage: PathBuf,
    flash: Option<Flash>,
    /// Whether the config has yet to be put on it.
    blank: bool,
    process: Option<Process>,
    agent: Option<Agent>,
    /// What the scenario has set, which each boot sets again.
    year: Option<u16>,
    ppm: i16,
    delays: BTreeMap<usize, (u32, u32)>,
    /// Cuts take turns at two aims: plain writes and compactions, or UBI and UBIFS.
    other_aim_is_next: AtomicBool,
}

/// Seconds from 1970 to the start of a year.
fn start_of(year: u16) -> i64 {
    let leaps = |year| year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    (1970..year).map(|year| (365 + i64::from(leaps(year))) * 86_400).sum()
}

/// How many guests the output of `batctl originators` has a live route to. A route stays listed
/// for minutes after its last announcement.
fn count_originators(table: &str) -> usize {
    let reached = table.lines().filter_map(|line| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let ["*", address, seen, ..] = fields[..] else { return None };
        let node = address.strip_prefix(emulator::MAC_PREFIX)?.get(..5)?;
        (seen.strip_suffix('s')?.parse::<f64>().ok()? < 10.0).then_some(node)
    });
    reached.collect::<BTreeSet<_>>().len()
}

impl Guest {
    pub fn new(site: Site, firmware: &Firmware, system: Option<Arc<System>>) -> Result<Self> {
        let scratch = Path::new(SCRATCH).join(site.index.to_string());
        fs::create_dir_all(&scratch)?;
        emulator::make_taps(&site)?;
        let root = match system.as_ref().and_then(|system| system.roots.as_ref()) {
            Some(roots) => roots.squashed(site.node.program)?,
            None => firmware.folder.join("root.squashfs"),
        };
        let mut guest = Self {
            program: site.node.program,
            system,
            root,
            console: Console { socket: scratch.join("console"), log: site.log_path("console") },
            site,
            firmware: firmware.clone(),
            storage: scratch.join("storage"),
            flash: None,
            blank: true,
            process: None,
            agent: None,
            year: None,
            ppm: 0,
            delays: BTreeMap::new(),
            other_aim_is_next: AtomicBool::new(false),
        };
        guest.wipe()?;
        Ok(guest)
    }

    fn parts(&self) -> Result<(&Process, &Agent)> {
        self.process.as_ref().zip(self.agent.as_ref()).context("it is off")
    }

    fn is_off(&self) -> bool {
        self.process.as_ref().is_none_or(Process::was_killed)
    }

    fn ask(&self, request: &Request) -> Result<Output> {
        let (process, agent) = self.parts()?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        match agent.ask(request)? {
            Some(reply) => Ok(Output {
                code: Some(reply.code.into()),
                stdout: text(&reply.stdout),
                stderr: text(&reply.stderr),
            }),
            None if process.was_killed() => Ok(Output::default()),
            None => bail!("the guest has stopped; {}", self.console.end()),
        }
    }

    /// Runs a command that must succeed.
    fn must(&self, arguments: &[&str], input: &str) -> Result<String> {
        let command = || shlex::try_join(arguments.iter().copied()).unwrap_or_default();
        self.run(arguments, input)?.success().with_context(command)
    }

    fn script(&self, script: &str, input: &str) -> Result<String> {
        self.must(&["sh", "-ec", script], input)
    }

    fn configure(&self, old: &str) -> Result<()> {
        set_config(self, old, &self.site.node.config)?;
        self.script("sync", "").map(drop)
    }

    fn set_clock(&self, year: u16) -> Result<()> {
        self.ask(&Request::SetClock(start_of(year)))?.success().map(drop)
    }

    fn apply_drift(&self) -> Result<()> {
        self.script(&format!("adjtimex -qf {}", i32::from(self.ppm) << 16), "").map(drop)
    }

    fn apply_delay(&self, port: usize) -> Result<()> {
        let (delay, jitter) = self.delays[&port];
        let name = if self.system.is_some() { "eth" } else { "mesh" };
        let line =
            format!("tc qdisc replace dev {name}{port} root netem delay {delay}ms {jitter}ms");
        self.must(&line.split(' ').collect::<Vec<_>>(), "").map(drop)
    }
}

impl Machine for Guest {
    fn power_on(&mut self) -> Result<()> {
        self.boot().map_err(|error| anyhow!("{error:#}; {}", self.console.end()))
    }

    fn cut_power(&self) -> Result<()> {
        let Some(process) = self.process.as_ref().filter(|process| !process.was_killed()) else {
            return Ok(());
        };
        let has_nand = self.firmware.overlay == Overlay::Ubifs;
        let saved = if has_nand { nand::save(self) } else { Ok(()) };
        process.kill().and(saved)
    }

    fn await_cut(&self, moment: f64) -> Result<()> {
        if self.firmware.overlay == Overlay::Ubifs {
            let tears = self.other_aim_is_next.fetch_not(Ordering::Relaxed);
            return self.console.note(nand::await_cut(self, tears, moment)?);
        }
        let Some((process, flash)) = self.process.as_ref().zip(self.flash.as_ref()) else {
            std::thread::sleep(Duration::from_secs(2).mul_f64(moment));
            return Ok(());
        };
        let compaction = self.other_aim_is_next.fetch_not(Ordering::Relaxed);
        let wanted = if compaction { Phase::Compaction } else { Phase::Write };
        self.console.note(match process.freeze_in(wanted, flash, moment)? {
            Phase::Write => "power cut in the middle of a write",
            Phase::Compaction => "power cut in the middle of a compaction",
            Phase::Unknown => "power cut after a change to the flash",
        })
    }

    fn wipe(&mut self) -> Result<()> {
        (self.blank, self.program) = (true, self.site.node.program);
        match &self.firmware.image {
            Some(Image { disk: None, .. }) => {}
            Some(Image { disk: Some(disk), .. }) if self.firmware.arch == Arch::Mipsel => {
                let parts = [fs::read(disk)?, fs::read(self.firmware.folder.join("kit.tar"))?];
                fs::write(&self.storage, partitioned(&parts))?;
            }
            Some(Image { disk: Some(disk), .. }) => fs::write(&self.storage, fs::read(disk)?)?,
            None if self.firmware.overlay == Overlay::Ubifs => {
                fs::write(&self.storage, fs::read(self.firmware.folder.join("nand.img"))?)?;
            }
            None if self.firmware.overlay == Overlay::Jffs2 => {
                self.flash = Some(Flash::erased(
                    &self.storage,
                    self.firmware.arch,
                    self.firmware.flash_kib,
                    self.firmware.ram_mib,
                )?);
            }
            None => {
                let (path, size) = (self.storage.to_string_lossy(), format!("{EXT4_KIB}k"));
                tool("mkfs.ext4", &["-qF", "-m0", &path, &size], "")?;
            }
        }
        Ok(())
    }

    fn store(&mut self) -> Result<Files> {
        self.with_agent(files::store)
    }

    fn replace_store(&mut self, new: &Files) -> Result<()> {
        self.with_agent(|agent| files::replace_store(agent, new))
    }

    fn put(&self, items: &[Item]) -> Result<()> {
        files::put(self.parts()?.1, items)
    }

    fn keep_files(&self, to: &Path) -> Result<()> {
        files::keep(self.parts()?.1, to)
    }

    fn adjust(&mut self, adjustment: Adjustment<'_>) -> Result<()> {
        match adjustment {
            Adjustment::Restart if self.system.is_some() => node::restart(self, self.program),
            Adjustment::Restart => {
                self.must(&[SERVICE, "restart"], "")?;
                self.await_daemon()
            }
            Adjustment::Config(config) => {
                let old = std::mem::replace(&mut self.site.node.config, config.into());
                self.configure(&old)?;
                node::reload(self, self.program)
            }
            Adjustment::Upgrade(binary) => {
                if let Some(system) = &self.system {
                    self.program = Program::Native;
                    return node::upgrade(self, binary.unwrap_or(&system.package));
                }
                let content = match binary {
                    Some(binary) => Content::File(fs::read(binary)?, 0o755),
                    None => Content::Link(format!("/rom{BINARY}").into()),
                };
                self.must(&[SERVICE, "stop"], "")?;
                self.put(&[Item::new(BINARY, content)]).context("is 'flash_kib' enough for it?")?;
                self.must(&[BINARY, "--version"], "")?;
                self.adjust(Adjustment::Restart)
            }
            Adjustment::Flash(kib) => self.must(&["fill-flash", &kib.to_string()], "").map(drop),
            Adjustment::Clock(year) => {
                self.year = Some(year);
                self.set_clock(year)
            }
            Adjustment::Drift(ppm) => {
                self.ppm = ppm;
                self.apply_drift()
            }
        }
    }

    fn set_delay(&mut self, port: &Port, conditions: &Conditions) -> Result<()> {
        let number = self.site.ports.iter().position(|own| own.link == port.link);
        let number = number.context("it is not on that link")?;
        self.delays.insert(number, (conditions.delay_ms, conditions.jitter_ms));
        if self.is_off() { Ok(()) } else { self.apply_delay(number) }
    }

    fn run(&self, arguments: &[&str], input: &str) -> Result<Output> {
        let command = arguments.iter().map(|word| word.as_bytes().into()).collect();
        let (request, mut output) =
            (Request::Run { command, input: input.into() }, Output::default());
        // A guest's clock runs on while the host gives it no CPU, so a command's patience with a
        // busy daemon can end after a moment's work. The daemon has then not seen the command.
        wait_for("a busy daemon", 120, || {
            output = self.ask(&request)?;
            let busy =
                output.code == Some(LOCKED.into()) && arguments[0].starts_with("shared-state");
            if busy {
                self.console.note(&format!("asking again after: {}", output.stderr.trim()))?;
            }
            Ok(!busy)
        })?;
        Ok(output)
    }

    fn write(&self, batch: &Batch) -> Result<Ack> {
        let ack = dialect::write(self, self.program, batch)?;
        let is_refused = matches!(ack, Ack::Refused(_));
        if is_refused && self.firmware.overlay == Overlay::Ubifs && nand::is_cut(self)? {
            // A real router would not have lived to answer.
            wait_for("the power to go", 120, || Ok(self.parts()?.0.was_killed()))?;
            return Ok(Ack::Unknown);
        }
        Ok(ack)
    }

    fn read(&self, of: &Type) -> Result<View> {
        dialect::read(self, self.program, of)
    }

    fn load(&self, capture: &Capture) -> Result<()> {
        dialect::load(self, self.program, capture)
    }

    fn run_script(&self, script: &str) -> Result<Output> {
        // The agent would wait for a job in the background to close its pipes.
        let apart = r#"sh -ec "$0" >/tmp/.out$$ 2>/tmp/.err$$; code=$?
            cat /tmp/.out$$; cat /tmp/.err$$ >&2; rm -f /tmp/.out$$ /tmp/.err$$; exit $code"#;
        self.run(&["sh", "-c", apart, script], "")
    }

    fn open_shell(&self) -> Result<()> {
        self.console.attach()
    }

    fn routes(&self) -> Result<usize> {
        if self.system.is_some() {
            return node::routes(self, &self.site);
        }
        let (routing, mut counts) = (self.site.routing, Vec::new());
        if routing.has_babeld() {
            counts.push(count_routes(&self.must(&["busybox", "cat", "/proc/net/ipv6_route"], "")?));
        }
        // Namespace nodes have no batman-adv, so among them only babeld reaches everyone.
        if routing.has_batman() && self.firmware.guests.iter().all(|guest| *guest) {
            counts.push(count_originators(&self.run(&["batctl", "originators", "-n"], "")?.stdout));
        }
        Ok(counts.into_iter().min().unwrap_or_default())
    }

    fn log(&self) -> Result<String> {
        Ok(self.console.daemon_log(self.site.node.program))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn years_begin_where_the_calendar_says() {
        assert_eq!([1970, 2037, 2099].map(start_of), [0, 2_114_380_800, 4_070_908_800]);
    }

    #[test]
    fn a_guest_counts_once_and_only_while_it_is_heard() {
        let table = "\
   Originator        last-seen (#/255) Nexthop           [outgoingIF]
 * 02:01:00:01:00:00    0.412s   (255) 02:01:00:01:00:00 [ mesh0_146]
 * 02:01:00:01:00:01    0.412s   (255) 02:01:00:01:00:00 [ mesh0_146]
 * 02:01:00:02:00:01    1.020s   (225) 02:01:00:01:00:00 [ mesh0_146]
   02:01:00:04:00:03    0.100s   (  9) 02:01:00:01:00:00 [ mesh0_146]
 * 02:01:00:03:00:02   61.500s   (198) 02:01:00:01:00:00 [ mesh0_146]";
        assert_eq!(count_originators(table), 2);
    }
}
