//! A mesh under measurement, and the kernel's own counters of its processes.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::clock_getcpuclockid;

use crate::backend::Backend;
use crate::data::{Ack, Batch, Type};
use crate::netns::isolation::check_interrupt;
use crate::netns::machine::Machine;
use crate::netns::{Mesh, Programs};
use crate::run::steps::values::random_value;
use crate::scenario::step::Names;
use crate::scenario::{File, Program, Routing, Scenario};
use crate::waiting::wait_for;

const VALUE_BYTES: usize = 200;

pub fn lasting() -> Type {
    Type { expiring: false, name: "bench".into() }
}

/// The keys numbered `keys`, with the values of one `version`.
pub fn entries(of: &Type, keys: std::ops::Range<usize>, version: usize) -> Batch {
    let entry = |key| (format!("key-{key:05}"), Some(random_value((key, version), VALUE_BYTES)));
    Batch { of: of.clone(), values: keys.map(entry).collect(), ttl: of.expiring.then_some(2400) }
}

/// The nodes of a group, as [`Probe::group`] finds them.
pub fn names(group: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{group}-{number}")).collect()
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn rest(seconds: u64) -> Result<()> {
    let end = Instant::now() + Duration::from_secs(seconds);
    wait_for("time to pass", u64::MAX, || Ok(Instant::now() >= end))
}

/// The number after `name` in a file of `/proc`.
fn field(path: &Path, name: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

pub struct Probe {
    pub scenario: Scenario,
    pub mesh: Mesh,
}

impl Probe {
    /// Builds a mesh with every node off, and by default without routing. Links of more than two are clouds.
    pub fn new(mut file: File, programs: &Programs, folder: &Path) -> Result<Self> {
        file.routing.get_or_insert(Routing::None);
        let mut scenario = Scenario::from_file(file, "bench")?;
        scenario.topology.links.iter_mut().for_each(|link| link.cloud = link.nodes.len() > 2);
        scenario.nodes.iter_mut().for_each(|node| node.apart = node.program == Program::Native);
        Ok(Self { mesh: Mesh::new(&scenario, programs, folder)?, scenario })
    }

    /// The nodes whose names begin with `group`.
    pub fn group(&self, group: &str) -> Vec<usize> {
        let names = self.scenario.topology.names.iter().enumerate();
        names.filter(|(_, name)| name.split('-').next() == Some(group)).map(|(n, _)| n).collect()
    }

    pub fn machine(&self, node: usize) -> &dyn Machine {
        &*self.mesh.machines[node]
    }

    pub fn write(&self, node: usize, batch: &Batch) -> Result<()> {
        let ack = self.machine(node).write(batch)?;
        ensure!(ack == Ack::Done, "a write failed: {ack:?}");
        check_interrupt()
    }

    /// Waits until a node shows all of a batch.
    pub fn await_batch(&self, node: usize, batch: &Batch) -> Result<()> {
        wait_for("a write to arrive", 600, || {
            let view = self.machine(node).read(&batch.of)?;
            let held = |key: &String| view.get(key).map(|held| &held.value);
            Ok(batch.values.iter().all(|(key, value)| held(key) == value.as_ref()))
        })
    }

    /// A node's first link.
    pub fn link(&self, node: usize) -> Result<usize> {
        let topology = &self.scenario.topology;
        Ok(topology.links(&Names::One(topology.names[node].clone()))?[0])
    }

    /// The bytes on that link so far.
    pub fn bytes(&mut self, node: usize) -> Result<f64> {
        Ok(self.mesh.traffic()?[self.link(node)?] as f64)
    }

    /// Sums a counter over the node's processes or, with `tasks`, over all their threads.
    fn sum(&self, node: usize, tasks: bool, file: &str, name: &str) -> Result<f64> {
        let mut sum = 0;
        for pid in self.mesh.processes(node)? {
            let folder = Path::new("/proc").join(pid.to_string());
            // Upstream's daemon runs under a shell that respawns it.
            if !fs::read_to_string(folder.join("comm")).is_ok_and(|c| c.starts_with("shared-st")) {
                continue;
            }
            let threads = fs::read_dir(folder.join("task")).into_iter().flatten().flatten();
            let folders =
                if tasks { threads.map(|task| task.path()).collect() } else { vec![folder] };
            sum += folders.iter().filter_map(|each| field(&each.join(file), name)).sum::<u64>();
        }
        Ok(sum as f64)
    }

    /// The CPU time of the processes that run on a node, with that of the children that they have had.
    pub fn cpu_seconds(&self, node: usize) -> Result<f64> {
        let ticks = |pid| -> Option<u64> {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
            let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(4);
            times.map(|time| time.parse::<u64>().ok()).sum()
        };
        Ok(self.mesh.processes(node)?.into_iter().filter_map(ticks).sum::<u64>() as f64 / 100.0)
    }

    pub fn resident_mb(&self, node: usize) -> Result<f64> {
        Ok(self.sum(node, false, "status", "VmRSS:")? * 1024.0 / 1e6)
    }

    /// The most that has been resident so far.
    pub fn peak_mb(&self, node: usize) -> Result<f64> {
        Ok(self.sum(node, false, "status", "VmHWM:")? * 1024.0 / 1e6)
    }

    /// How often its daemon has gone to sleep.
    pub fn sleeps(&self, node: usize) -> Result<f64> {
        self.sum(node, true, "status", "voluntary_ctxt_switches:")
    }

    /// The bytes that its daemon has passed to `write`, which sockets do not use.
    pub fn written(&self, node: usize) -> Result<f64> {
        self.sum(node, false, "io", "wchar:")
    }

    /// The median CPU milliseconds of `work`: of the commands that it runs, and of the node's standing processes,
    /// such as its daemon or its emulator. Threads that have ended count too.
    pub fn cpu(&self, node: usize, runs: usize, work: impl Fn(usize) -> Result<()>) -> Result<f64> {
        let processes = self.mesh.processes(node)?.into_iter();
        let clocks: Vec<_> = processes.filter_map(|pid| clock_getcpuclockid(pid).ok()).collect();
        // In microseconds. A process that has ended has no reading.
        let readings = || -> Result<Vec<Option<i64>>> {
            let usage = getrusage(UsageWho::RUSAGE_CHILDREN).context("getrusage")?;
            let commands = (usage.user_time() + usage.system_time()).num_microseconds();
            let standing = clocks.iter().map(|clock| Some(clock.now().ok()?.num_microseconds()));
            Ok(standing.chain([Some(commands)]).collect())
        };
        let (mut samples, mut before) = (Vec::new(), readings()?);
        for run in 0..runs {
            work(run)?;
            let after = readings()?;
            let spent = after
                .iter()
                .zip(&before)
                .filter_map(|(after, before)| Some((*after)? - (*before)?));
            samples.push(spent.sum::<i64>() as f64 / 1e3);
            before = after;
        }
        Ok(median(samples))
    }
}
