//! `scale`: what large meshes cost, in the simulator, when every node publishes at once.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use shared_state::internals::state::State;

use super::chart;
use super::chart::{Panel, Series};
use super::publisher::Publisher;
use crate::backend::{Backend, Conditions};
use crate::capture::Capture;
use crate::data::{Ack, Batch, Millis, Type};
use crate::run::steps::values::random_value;
use crate::scenario::topology::Plan;
use crate::scenario::{File, Scenario};
use crate::sim::Sim;

/// A fair wifi link.
pub const LINK: (u32, u32) = (10_000, 2);
const PATIENCE: Millis = 1800 * 1000;

#[derive(clap::Args)]
pub struct Options {
    /// The report of a real node. Each simulated node publishes what that one did
    #[arg(long, value_name = "REPORT")]
    like: PathBuf,
    /// Sizes of random meshes, with three links to two nodes
    #[arg(long, value_delimiter = ',', value_name = "N,...", default_value = "10,30,100")]
    nodes: Vec<usize>,
    /// Communities' maps, of which the largest connected part is run
    topologies: Vec<PathBuf>,
    /// Where scale.svg goes
    #[arg(long, value_name = "DIR", default_value = "runs/scale")]
    output: PathBuf,
}

struct Row {
    name: String,
    nodes: usize,
    seconds: f64,
    /// Per node.
    sent: f64,
    held: f64,
    /// For one more write.
    write_ms: Millis,
    write_bytes: f64,
}

/// Every entry of a node, for comparing it with another's without trusting digests.
pub fn entries(state: &State) -> impl Iterator<Item = (&str, &str, &str, Option<&str>)> {
    state.tables.visible().flat_map(|table| {
        table.shown().map(|(key, slot)| {
            let value = slot.entry.content.value().map(|value| value.text());
            (table.id().name(), &**key, &*slot.entry.author, value)
        })
    })
}

/// Runs until every node's digest is the same, and returns how long that took.
pub fn settle(sim: &mut Sim, nodes: usize) -> Result<Millis> {
    let began = sim.now();
    let digest = |sim: &Sim, node| sim.state(node).map(|state| state.tables.digest());
    while (1..nodes).any(|node| digest(sim, node) != digest(sim, 0)) {
        ensure!(sim.now() < began + PATIENCE, "the nodes did not agree in half an hour");
        sim.wait(sim.now() + 1000)?;
    }
    Ok(sim.now() - began)
}

fn publish(sim: &mut Sim, node: usize, batch: &Batch) -> Result<()> {
    match sim.write_at_once(node, batch) {
        Ack::Done => Ok(()),
        refusal => bail!("a node refused a write: {refusal:?}"),
    }
}

fn measure(name: String, plan: Plan, publisher: &Publisher) -> Result<Row> {
    let mut file = File::new(plan);
    // The default limit would stop the largest meshes short of what is to be measured.
    file.config = Some("option max_state_kib '1048576'".into());
    let scenario = Scenario::from_file(file, &name)?;
    let (mut sim, nodes) = (Sim::new(&scenario)?, scenario.nodes.len());
    sim.economise();
    let conditions = Conditions { kbit: LINK.0, delay_ms: LINK.1, ..Conditions::default() };
    for link in 0..scenario.topology.links.len() {
        sim.set_link(link, &[conditions; 2])?;
    }
    sim.power_on(&(0..nodes).collect::<Vec<_>>())?;
    for node in 0..nodes {
        publisher.batches(node).iter().try_for_each(|batch| publish(&mut sim, node, batch))?;
    }
    let seconds = settle(&mut sim, nodes)? as f64 / 1000.0;
    let states: Vec<&State> = (0..nodes).filter_map(|node| sim.state(node)).collect();
    ensure!(entries(states[0]).count() == nodes * publisher.size().0, "entries are missing");
    ensure!(states.iter().all(|state| entries(state).eq(entries(states[0]))), "the nodes differ");
    let held = states[0].tables.bytes() as f64;
    let per_node =
        |sim: &mut Sim| sim.traffic().map(|all| all.iter().sum::<u64>() as f64 / nodes as f64);
    sim.run_for(120_000);
    let sent = per_node(&mut sim)?;
    let of = Type { expiring: false, name: "notes".into() };
    publish(
        &mut sim,
        0,
        &Batch { of, values: vec![("k".into(), Some(random_value(0, 200)))], ttl: None },
    )?;
    let write_ms = settle(&mut sim, nodes)?;
    sim.run_for(30_000);
    let write_bytes = per_node(&mut sim)? - sent;
    let row = Row { name, nodes, seconds, sent, held, write_ms, write_bytes };
    say!(
        "| {} | {nodes} | {} | {seconds:.1} s | {:.2} MB | {:.2} MB | {} ms | {:.1} KB |",
        row.name,
        scenario.topology.links.len(),
        row.sent / 1e6,
        row.held / 1e6,
        row.write_ms,
        row.write_bytes / 1e3,
    );
    Ok(row)
}

pub fn scale(options: &Options) -> Result<()> {
    let publisher = Publisher::new(&Capture::read(&options.like)?)?;
    let (entries, bytes) = publisher.size();
    say!("Each node publishes {entries} entries, {bytes} bytes of keys and values.\n");
    say!(
        "| Mesh | Nodes | Links | Agreement | Sent per node | State per node | One more write \
         | Its bytes per node |\n|---|---|---|---|---|---|---|---|"
    );
    let (mut random, mut real) = (Vec::new(), Vec::new());
    for path in &options.topologies {
        let file = Some(std::path::absolute(path)?.to_string_lossy().into());
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into();
        real.push(measure(name, Plan { file, largest_part: true, ..Plan::default() }, &publisher)?);
    }
    for nodes in &options.nodes {
        let plan = Plan::random(*nodes, nodes.saturating_mul(3) / 2, 0);
        random.push(measure("random".into(), plan, &publisher)?);
    }
    let panel = |title, value: fn(&Row) -> f64| {
        let series = |name, rows: &[Row], joined| {
            let label = |row: &Row| if joined { String::new() } else { row.name.clone() };
            let points = rows.iter().map(|row| (row.nodes as f64, value(row), label(row)));
            Series { name, joined, points: points.collect() }
        };
        Panel {
            title,
            series: vec![series("random meshes", &random, true), series("", &real, false)],
        }
    };
    let chart = chart::render(&[
        panel("Seconds to agreement", |row| row.seconds),
        panel("MB sent per node", |row| row.sent / 1e6),
        panel("MB of state per node", |row| row.held / 1e6),
    ]);
    fs::create_dir_all(&options.output)?;
    Ok(fs::write(options.output.join("scale.svg"), chart)?)
}
