//! One period of the village's [work](super::work) in real time, by this program and by others side
//! by side. A day is 48 of them.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result};

use super::air::Air;
use super::probe::{Probe, names, rest};
use super::rivals::{alfred, serf};
use super::village::Layout;
use super::work::{self, Job, LUA, PERIOD, Publishers, REGISTERED, VOUCHERS, Verb};
use crate::backend::Backend;
use crate::data::{Batch, Millis};
use crate::netns::machine::program;
use crate::netns::wiring;
use crate::scenario::topology::Plan;
use crate::scenario::{File, NodeTable, Program, unplaced};
use crate::threads::{join, side_by_side};
use crate::waiting::wait_for;

pub const NOT_MEASURED: &str = "Not measured";
const DAY: Millis = 48 * PERIOD;
/// The C++ program sends all that it has every 30 s, whatever has changed. So it runs
/// only until its publishers are through.
const CPP_SPAN: Millis = 5 * 60 * 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Carrier {
    Native,
    Cpp,
    Lua,
    Serf,
    Alfred,
}

/// A village of its own.
pub struct Group {
    title: &'static str,
    pub name: &'static str,
    carrier: Carrier,
    layout: Layout,
}

/// The one that [`cloud`](super::cloud) runs by itself.
pub const GUESTS: Group =
    Group { title: "Guests", name: "guest", carrier: Carrier::Native, layout: Layout::Cloud };

/// Those that there are programs for. Serf needs routes and alfred one link, so they get the cloud.
/// In a cloud, upstream talks only to the nodes that answer within 2 ms, so it gets the links.
pub fn groups(upstream: bool, rivals: bool) -> Vec<Group> {
    let all = [
        (true, "This project, on the links", "links", Carrier::Native, Layout::Links),
        (
            true,
            "This project, on the links and in the cloud",
            "both",
            Carrier::Native,
            Layout::Both,
        ),
        (true, "This project, in the cloud", "cloud", Carrier::Native, Layout::Cloud),
        (upstream, "C++, its 11 types on the links", "async", Carrier::Cpp, Layout::Links),
        (upstream, "Lua, its 6 types on the links", "cron", Carrier::Lua, Layout::Links),
        (rivals, "Serf, in the cloud", "serf", Carrier::Serf, Layout::Cloud),
        (rivals, "alfred, in the cloud", "alfred", Carrier::Alfred, Layout::Cloud),
    ];
    let group = |(_, title, name, carrier, layout)| Group { title, name, carrier, layout };
    all.into_iter().filter(|each| each.0).map(group).collect()
}

pub fn layout(air: &Air, groups: &[Group]) -> File {
    let links = groups.iter().flat_map(|g| g.layout.links(air, &names(g.name, air.nodes())));
    let mut file = File::new(Plan { links: Some(links.collect()), ..Plan::default() });
    // The work has the crontab's own calls of `sync`.
    (file.config, file.upstream_interval) = (Some(work::registrations()), u16::MAX.try_into().ok());
    for Group { name, carrier, layout, .. } in groups {
        let program = match carrier {
            Carrier::Cpp => Some(Program::Cpp),
            Carrier::Lua => Some(Program::Lua),
            _ => None,
        };
        // No routing daemon runs, by which a node would know its radio links beside br-lan.
        let links = (0..air.nodes()).map(|link| format!(" mesh{link}")).collect::<String>();
        let interfaces =
            (*layout == Layout::Both).then(|| format!("list interface 'br-lan{links}'"));
        let config = (program == Some(Program::Lua)).then(String::new).or(interfaces);
        for name in names(name, air.nodes()) {
            let table = NodeTable { program, config: config.clone(), ..NodeTable::default() };
            file.nodes.insert(unplaced(name), table);
        }
    }
    file
}

/// Gives one group its jobs.
pub struct Crontab<'a> {
    group: &'a Group,
    nodes: Vec<usize>,
    publishers: Publishers,
    /// What each node has last published, by its place in the group.
    latest: BTreeMap<(usize, &'static str), Batch>,
    /// Serf's, since the period began.
    events: usize,
    failed_syncs: usize,
}

fn number_of(name: &str) -> usize {
    REGISTERED
        .iter()
        .chain(&LUA)
        .position(|known| *known == name)
        .unwrap_or(REGISTERED.len() + LUA.len())
}

impl Group {
    fn nodes(&self, probe: &Probe) -> Result<Vec<usize>> {
        let names = names(self.name, probe.group(self.name).len());
        names.iter().map(|name| probe.scenario.topology.node(name)).collect()
    }
}

/// Lets the first publications spread.
pub fn warm_up() -> Result<()> {
    rest(120)
}

impl<'a> Crontab<'a> {
    /// Makes the publications that follow a boot. The group's nodes are on.
    pub fn boot(group: &'a Group, probe: &Probe) -> Result<Self> {
        let (nodes, (publishers, latest)) = (group.nodes(probe)?, Default::default());
        let mut crontab = Self { group, nodes, publishers, latest, events: 0, failed_syncs: 0 };
        for job in (0..crontab.nodes.len()).flat_map(|node| work::boot(node, 0)) {
            if crontab.carries(&job) {
                crontab.run(probe, &job, true).context(group.title)?;
            }
        }
        Ok(crontab)
    }

    fn carries(&self, job: &Job) -> bool {
        match self.group.carrier {
            Carrier::Native => true,
            Carrier::Cpp => REGISTERED.contains(&job.name),
            Carrier::Lua => !REGISTERED.contains(&job.name),
            // One node speaks for all that have the same list.
            Carrier::Serf | Carrier::Alfred => job.name != VOUCHERS || job.node == 0,
        }
    }

    fn run(&mut self, probe: &Probe, job: &Job, warming_up: bool) -> Result<()> {
        let (node, carrier) = (self.nodes[job.node], self.group.carrier);
        if job.verb == Verb::Sync {
            return if carrier == Carrier::Alfred { self.alfred_round(probe, job) } else { Ok(()) };
        }
        let (batch, changed) = self.publishers.run(job);
        match carrier {
            Carrier::Serf if changed.is_empty() || warming_up => {}
            Carrier::Serf => {
                let values = changed.into_iter().map(|(key, value)| (key, Some(value))).collect();
                serf::publish(probe, node, &Batch { values, ..batch.clone() })?;
                self.events += 1;
            }
            Carrier::Alfred => alfred::publish(probe, node, number_of(job.name), &batch)?,
            _ => probe.write(node, &batch)?,
        }
        self.latest.insert((job.node, job.name), batch);
        Ok(())
    }

    /// alfred forgets a block after ten minutes. So in place of one of the syncs that come every five,
    /// a node sets its own again, and fetches those of the others.
    fn alfred_round(&mut self, probe: &Probe, job: &Job) -> Result<()> {
        let node = self.nodes[job.node];
        for ((_, name), batch) in
            self.latest.iter().filter(|((place, _), _)| *place == 0 && job.name == LUA[0])
        {
            let own = self.latest.get(&(job.node, name));
            own.map(|own| alfred::publish(probe, node, number_of(name), own)).transpose()?;
            let blocks = if batch.of.name == VOUCHERS { 1 } else { self.nodes.len() };
            self.failed_syncs +=
                usize::from(alfred::fetch(probe, node, number_of(name), blocks).is_err());
        }
        Ok(())
    }

    /// Runs the jobs of the period's first `span`.
    pub fn run_jobs(&mut self, probe: &Probe, span: Millis) -> Result<()> {
        let began = Instant::now();
        let wait = |at: Millis| {
            wait_for("a job's time", u64::MAX, || Ok(began.elapsed().as_millis() as Millis >= at))
        };
        std::thread::scope(|scope| {
            let mut syncs = Vec::new();
            for job in work::period(self.nodes.len(), 1) {
                if !self.carries(&job) || job.at - PERIOD > span {
                    continue;
                }
                wait(job.at - PERIOD)?;
                let has_command = matches!(self.group.carrier, Carrier::Native | Carrier::Lua);
                if job.verb == Verb::Sync && has_command {
                    // Lua's takes seconds, and each router has a cron of its own.
                    let machine = probe.machine(self.nodes[job.node]);
                    let sync = [program(&work::type_of(job.name)), "sync", job.name];
                    syncs.push(scope.spawn(move || machine.run(&sync, "")));
                } else {
                    self.run(probe, &job, false)?;
                }
            }
            wait(span)?;
            for sync in syncs {
                self.failed_syncs += usize::from(join(sync)?.success().is_err());
            }
            Ok(())
        })
    }

    /// Runs a period, and returns its row of the table.
    fn measure(&mut self, probe: &Probe, air: &Air) -> Result<String> {
        let span = if self.group.carrier == Carrier::Cpp { CPP_SPAN } else { PERIOD };
        let (before, began) = (self.totals(probe, air)?, Instant::now());
        self.run_jobs(probe, span)?;
        let (taken, after) = (began.elapsed().as_millis() as Millis, self.totals(probe, air)?);
        let late = (taken - span) / 1000;
        // What the C++ program sends goes by the clock, and not by its jobs, which it can hold up.
        let span = if self.group.carrier == Carrier::Cpp { taken } else { span };
        let share = DAY as f64 / span as f64 / air.nodes() as f64;
        let [bytes, packets, cpu] = [0, 1, 2].map(|what| (after[what] - before[what]) * share);
        let (delivered, failed) = (self.delivered(probe)? * 100.0, self.failed_syncs);
        Ok(format!(
            "{:.1} MB | {packets:.0} | {cpu:.1} s | {delivered:.1}% | {failed} | {late} s",
            bytes / 1e6
        ))
    }

    /// Bytes and packets on the air, and its daemons' CPU seconds.
    fn totals(&self, probe: &Probe, air: &Air) -> Result<[f64; 3]> {
        let place = |node: usize| self.nodes.iter().position(|known| *known == node);
        let cpu = self.nodes.iter().map(|node| probe.cpu_seconds(*node)).sum::<Result<_>>()?;
        let mut total = [0.0, 0.0, cpu];
        for ((link, from, to), counts) in wiring::flows()? {
            let Some(from) = place(from) else { continue };
            let cloud = probe.scenario.topology.links[link].cloud;
            let times = air.transmissions(cloud, from, to.and_then(place));
            (0..2).for_each(|what| total[what] += (times * counts[what]) as f64);
        }
        Ok(total)
    }

    /// The share of the latest publications that its nodes have.
    pub fn delivered(&self, probe: &Probe) -> Result<f64> {
        let (mut had, mut all) = (0, 0);
        for node in self.nodes.iter().copied() {
            match self.group.carrier {
                Carrier::Serf => {
                    (had, all) = (had + serf::received(probe, node)?, all + self.events)
                }
                Carrier::Alfred => {
                    let blocks = self.nodes.len();
                    had += usize::from(alfred::fetch(probe, node, 0, blocks).is_ok());
                    all += 1;
                }
                _ => {
                    let mut views = BTreeMap::new();
                    for ((_, name), batch) in &self.latest {
                        if !views.contains_key(name) {
                            views.insert(name, probe.machine(node).read(&batch.of)?);
                        }
                        for (key, value) in
                            batch.values.iter().take(if *name == VOUCHERS { 1 } else { usize::MAX })
                        {
                            let held = views[name]
                                .get(key)
                                .map(|held| crate::data::through_lua(&held.value));
                            had +=
                                usize::from(held == value.as_deref().map(crate::data::through_lua));
                            all += 1;
                        }
                    }
                }
            }
        }
        Ok(had as f64 / all as f64)
    }
}

/// Boots the groups, and runs them side by side. Returns their rows of the table.
fn measure_together(probe: &mut Probe, air: &Air, groups: &[&Group]) -> Result<Vec<String>> {
    for group in groups {
        let nodes = group.nodes(probe)?;
        match group.carrier {
            Carrier::Serf => serf::start(probe, &nodes)?,
            Carrier::Alfred => alfred::start(probe, &nodes)?,
            _ => probe.mesh.power_on(&nodes)?,
        }
    }
    let crontabs: Vec<_> =
        groups.iter().map(|group| Crontab::boot(group, probe)).collect::<Result<_>>()?;
    warm_up()?;
    let probe = &*probe;
    // One group's failure does not cost the others their half hour.
    side_by_side(crontabs, |mut crontab| {
        let figures = crontab.measure(probe, air);
        crontab.nodes.iter().try_for_each(|node| probe.machine(*node).cut_power())?;
        let figures =
            figures.unwrap_or_else(|error| format!("{NOT_MEASURED}: {error:#} | | | | |"));
        let row = format!("| {} | {figures} |\n", crontab.group.title);
        say!("{}", row.trim_end());
        Ok(row)
    })
}

/// Returns a table, on a mesh of [`layout`] that is off.
pub fn measure(probe: &mut Probe, air: &Air, groups: &[Group]) -> Result<String> {
    probe.mesh.count_flows()?;
    // The C++ daemons take all the CPU that there is, so they run by themselves.
    let (alone, together): (Vec<_>, _) = groups.iter().partition(|g| g.carrier == Carrier::Cpp);
    let mut table = format!(
        "{}.\n\n| A day, for each node | On the air | Packets | CPU of its daemons | Delivered | Failed \
         syncs | Ended late by |\n|---|---|---|---|---|---|---|\n",
        air.describe()
    );
    for groups in [together, alone].iter().filter(|groups| !groups.is_empty()) {
        table += &measure_together(probe, air, groups)?.concat();
    }
    Ok(table)
}
