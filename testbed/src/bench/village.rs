//! `village`: the [work](super::work) of a village, in the simulator.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::air::Air;
use super::scale::{LINK, entries, settle};
use super::work::{self, Job, PERIOD, Publishers, Verb};
use crate::backend::{Affliction, Backend, Conditions};
use crate::data::{Ack, Batch, Millis};
use crate::scenario::topology::{Members, Plan};
use crate::scenario::{File, Scenario};
use crate::sim::Sim;

/// From so many nodes on, they share their values in the simulator's memory.
const LARGE: usize = 200;
const MINUTE: Millis = 60_000;
/// How long a router that loses power stays off.
const OUTAGE: std::ops::Range<Millis> = 30_000..180_000;

/// What joins the routers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Layout {
    /// An interface for each radio link, as under babeld
    Links,
    /// One batman-adv cloud over those links
    Cloud,
    /// Both, as LibreMesh has it
    Both,
}

impl Layout {
    /// The links of a village whose nodes have these names. A cloud comes last.
    pub fn links(self, air: &Air, names: &[String]) -> Vec<Vec<String>> {
        let pairs = air.links.iter().filter(|_| self != Self::Cloud);
        let pairs = pairs.map(|pair| pair.map(|node| names[node].clone()).to_vec());
        pairs.chain((self != Self::Links).then(|| names.to_vec())).collect()
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// A community's map, whose wifi links to use [default: a random mesh]
    pub topology: Option<PathBuf>,
    #[arg(long, default_value_t = 50)]
    pub nodes: usize,
    /// The half hours to measure, after the one in which all boot
    #[arg(long, default_value_t = 48, value_parser = clap::value_parser!(u16).range(1..))]
    pub periods: u16,
    /// Measure from the boot instead, and end the work after so many minutes, from 4 to 30
    #[arg(long, conflicts_with = "periods", value_parser = clap::value_parser!(i64).range(4..=30))]
    pub minutes: Option<i64>,
    #[arg(long, value_delimiter = ',', default_value = "links,cloud,both")]
    pub layouts: Vec<Layout>,
    /// The percentage of packets that every link drops
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(..100))]
    pub loss: u8,
    /// How many routers lose power in each half hour
    #[arg(long, default_value_t = 0)]
    pub churn: u16,
    /// Print each minute's traffic, and how far the nodes have come
    #[arg(long)]
    pub progress: bool,
}

impl Options {
    /// One period of a random mesh, without loss or churn.
    pub fn calm(nodes: usize) -> Self {
        let (topology, minutes, layouts) = (None, None, Vec::new());
        Self { topology, nodes, periods: 1, minutes, layouts, loss: 0, churn: 0, progress: false }
    }
}

/// For each node, over the measured time.
#[derive(Debug)]
pub struct Cost {
    /// On the air.
    pub bytes: f64,
    pub packets: f64,
    pub hook_runs: f64,
    pub flash_bytes: f64,
    /// See [`Publishers::news`].
    pub news: f64,
    /// From the last job until all agreed.
    pub settled: Millis,
}

enum Event {
    Job(Job),
    Off(usize),
    On(usize),
    Report,
}

struct Village {
    sim: Sim,
    air: Air,
    cloud: Option<usize>,
    publishers: Publishers,
    /// What each router has last published since it booted.
    published: Vec<BTreeMap<&'static str, Batch>>,
    /// The bytes on the air at the last report.
    reported: u64,
}

impl Village {
    fn new(options: &Options, layout: Layout) -> Result<Self> {
        let air = Air::new(options.topology.as_deref(), options.nodes)?;
        let names: Vec<_> = (0..air.nodes()).map(|node| format!("node-{node}")).collect();
        let (links, nodes) = (Some(layout.links(&air, &names)), Some(Members::Named(names)));
        let mut file = File::new(Plan { nodes, links, ..Plan::default() });
        file.config = Some(format!("option max_state_kib '65536'\n{}", work::registrations()));
        let mut scenario = Scenario::from_file(file, "village")?;
        let cloud = (layout != Layout::Links).then(|| scenario.topology.links.len() - 1);
        cloud.inspect(|cloud| scenario.topology.links[*cloud].cloud = true);
        let mut sim = Sim::new(&scenario)?;
        sim.unwatch();
        if let (Layout::Cloud, Some(cloud)) = (layout, cloud) {
            sim.lay_radio_links(cloud, &air.links);
        }
        if air.nodes() >= LARGE {
            sim.economise();
        }
        for (index, link) in scenario.topology.links.iter().enumerate() {
            let (kbit, delay_ms, loss) = (LINK.0, LINK.1, options.loss);
            let conditions = Conditions { kbit, delay_ms, loss, ..Conditions::default() };
            sim.set_link(index, &vec![conditions; link.nodes.len()])?;
        }
        (0..air.nodes()).try_for_each(|node| sim.afflict(node, Affliction::Hooks(50, 0)))?;
        let published = vec![BTreeMap::new(); air.nodes()];
        Ok(Self { sim, air, cloud, publishers: Publishers::default(), published, reported: 0 })
    }

    fn run_job(&mut self, job: &Job) -> Result<()> {
        if self.sim.state(job.node).is_none() {
            return Ok(());
        }
        if job.verb == Verb::Sync {
            self.sim.start_sync(job.node, &work::type_of(job.name));
            return Ok(());
        }
        let (batch, _) = self.publishers.run(job);
        match self.sim.write_at_once(job.node, &batch) {
            Ack::Done => drop(self.published[job.node].insert(job.name, batch)),
            refusal => bail!("node-{} refused a write: {refusal:?}", job.node),
        }
        Ok(())
    }

    fn boot(&mut self, nodes: &[usize]) -> Result<()> {
        self.sim.power_on(nodes)?;
        let now = self.sim.now();
        // The list of vouchers is the same on all, so at first only one has to publish it.
        let jobs = nodes.iter().flat_map(|node| work::boot(*node, now));
        jobs.filter(|job| job.name != work::VOUCHERS || job.node == nodes[0])
            .try_for_each(|job| self.run_job(&job))
    }

    fn run_period(&mut self, number: i64, options: &Options) -> Result<()> {
        let (nodes, start) = (self.air.nodes(), number * PERIOD);
        let span = options.minutes.map_or(PERIOD, |minutes| minutes * MINUTE);
        let jobs = work::period(nodes, number).into_iter().filter(|job| job.at < start + span);
        let mut events: Vec<_> = jobs.map(|job| (job.at, Event::Job(job))).collect();
        let mut random = StdRng::seed_from_u64(number as u64);
        for _ in 0..i64::from(options.churn) * span / PERIOD {
            let node = random.random_range(0..nodes);
            let at = start + random.random_range(0..span - OUTAGE.end);
            events.extend([
                (at, Event::Off(node)),
                (at + random.random_range(OUTAGE), Event::On(node)),
            ]);
        }
        let minutes = (1..span / MINUTE).filter(|_| options.progress);
        events.extend(minutes.map(|minute| (start + minute * MINUTE, Event::Report)));
        events.sort_by_key(|(at, _)| *at);
        for (at, event) in events {
            self.sim.run_for(at - self.sim.now());
            match event {
                Event::Job(job) => self.run_job(&job)?,
                Event::Off(node) => {
                    self.published[node].clear();
                    self.sim.power_off(&[node])?;
                }
                Event::On(node) if self.sim.state(node).is_none() => self.boot(&[node])?,
                Event::On(_) => {}
                Event::Report => self.report(),
            }
        }
        Ok(())
    }

    fn report(&mut self) {
        let (nodes, [bytes, ..]) = (self.air.nodes(), self.totals());
        let sent = (bytes - std::mem::replace(&mut self.reported, bytes)) / nodes as u64 / 1000;
        let held =
            (0..nodes).filter_map(|node| self.sim.state(node)).map(|s| s.tables.bytes() / 1000);
        let mut held: Vec<_> = held.collect();
        held.sort();
        let [Some(least), Some(median)] = [0, held.len() / 2].map(|place| held.get(place)) else {
            return;
        };
        say!(
            "Minute {}: {sent} KB sent for each node; {} are on, and hold {least} KB at least and \
             {median} KB in the median.",
            self.sim.now() / MINUTE,
            held.len()
        );
    }

    /// Bytes, packets, hook runs, flash bytes and news, since the start.
    fn totals(&mut self) -> [u64; 5] {
        let (nodes, mut air) = (self.air.nodes(), [0; 2]);
        for ((link, from, to), counts) in self.sim.flows() {
            let times = self.air.transmissions(self.cloud == Some(*link), *from, *to);
            air = [0, 1].map(|what| air[what] + times * counts[what]);
        }
        let hooks = (0..nodes).map(|node| self.sim.hook_runs(node)).sum();
        let flash = (0..nodes).map(|node| self.sim.flash_written(node)).sum();
        [air[0], air[1], hooks, flash, self.publishers.news * (nodes as u64 - 1)]
    }

    /// Every node shows the same, and in that what each has last published.
    fn check(&mut self) -> Result<()> {
        if let Some((_, text)) = self.sim.misconduct().into_iter().flatten().next() {
            bail!(text);
        }
        let states: Vec<_> =
            (0..self.air.nodes()).filter_map(|node| self.sim.state(node)).collect();
        ensure!(states.len() == self.air.nodes(), "a node is still off");
        ensure!(
            states.iter().all(|state| entries(state).eq(entries(states[0]))),
            "the nodes differ"
        );
        let shown: BTreeMap<_, _> =
            entries(states[0]).map(|(name, key, _, value)| ((name, key), value)).collect();
        for batch in self.published.iter().flat_map(BTreeMap::values) {
            for (key, value) in &batch.values {
                let held = shown.get(&(&batch.of.name, key)).copied().flatten();
                ensure!(held == value.as_deref(), "the mesh lacks {} {key}", batch.of);
            }
        }
        Ok(())
    }
}

pub fn measure(options: &Options, layout: Layout) -> Result<Cost> {
    let mut village = Village::new(options, layout)?;
    let nodes = village.air.nodes();
    village.boot(&(0..nodes).collect::<Vec<_>>())?;
    village.run_period(0, options)?;
    let periods = if options.minutes.is_some() { 0 } else { i64::from(options.periods) };
    let before = if periods > 0 { village.totals() } else { [0; 5] };
    (1..=periods).try_for_each(|number| village.run_period(number, options))?;
    let settled = settle(&mut village.sim, nodes)?;
    village.check()?;
    if periods > 0 {
        village.sim.run_for((periods + 1) * PERIOD - village.sim.now());
    }
    let after = village.totals();
    let [bytes, packets, hook_runs, flash_bytes, news] =
        std::array::from_fn(|what| (after[what] - before[what]) as f64 / nodes as f64);
    Ok(Cost { bytes, packets, hook_runs, flash_bytes, news, settled })
}

pub fn village(options: &Options) -> Result<()> {
    say!("{}.\n", Air::new(options.topology.as_deref(), options.nodes)?.describe());
    say!(
        "| For each node | On the air | Packets | The least | Hook runs | Flash | Agreement after \
         the last write |\n|---|---|---|---|---|---|---|"
    );
    for layout in &options.layouts {
        let Cost { bytes, packets, hook_runs, flash_bytes, news, settled } =
            measure(options, *layout)?;
        say!(
            "| {layout:?} | {:.2} MB | {packets:.0} | {:.2} MB | {hook_runs:.0} | {flash_bytes:.0} B \
             | {:.1} s |",
            bytes / 1e6,
            news / 1e6,
            settled as f64 / 1e3
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(nodes: usize, loss: u8, churn: u16) -> Options {
        Options { loss, churn, progress: true, ..Options::calm(nodes) }
    }

    #[test]
    fn half_an_hour_of_a_village_stays_within_its_airtime() {
        for (layout, most_a_day) in
            [(Layout::Links, 3e6), (Layout::Cloud, 3e6), (Layout::Both, 3.5e6)]
        {
            let cost = measure(&options(50, 0, 0), layout).unwrap();
            println!("{layout:?}: {cost:?}");
            assert!(cost.bytes * 48.0 < most_a_day && cost.flash_bytes == 0.0);
        }
    }

    #[test]
    fn crons_sync_costs_nothing_on_a_node_that_is_in_step() {
        let bytes = [0, 100].map(|syncs| {
            let mut village = Village::new(&options(10, 0, 0), Layout::Links).unwrap();
            village.boot(&Vec::from_iter(0..10)).unwrap();
            village.sim.run_for(10 * MINUTE);
            for _ in 0..syncs {
                village.sim.start_sync(0, &work::type_of(work::LUA[0]));
                village.sim.run_for(1000);
            }
            village.sim.run_for(15 * MINUTE - village.sim.now());
            village.totals()[0]
        });
        assert_eq!(bytes[0], bytes[1]);
    }

    #[test]
    fn a_village_agrees_through_loss_and_churn() {
        for layout in [Layout::Links, Layout::Cloud] {
            measure(&options(20, 30, 20), layout).unwrap();
        }
    }

    #[test]
    fn a_village_agrees_when_its_first_minutes_have_had_loss_and_churn() {
        let first = Options { minutes: Some(4), ..options(20, 30, 60) };
        assert!(measure(&first, Layout::Links).unwrap().news > 19.0 * 4991.0);
    }
}
