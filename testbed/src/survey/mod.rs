//! `survey`: what a community's map says of its mesh. Which routers hold it together, and how a write
//! spreads over links of the qualities that the map gives.

mod splits;
mod spread;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use spread::{Spread, Trial};

use crate::scenario::graph_file::{self, Graph};
use crate::scenario::topology::{Members, Plan, Topology};
use crate::text::{counted, duration, excerpt, listed};

/// A link that delivers less than this share of its packets, in one direction, is a poor one.
const POOR: f64 = 0.5;

#[derive(clap::Args)]
pub struct Options {
    /// The map, in any format that a scenario's topology can have
    map: PathBuf,
    /// Use only the links of this type, such as wifi
    #[arg(long, value_name = "TYPE")]
    only: Option<String>,
    /// The routers that write, in turn [default: five across the mesh]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    from: Vec<String>,
    /// The size of the value that each writes
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(16..=200_000))]
    bytes: u32,
    /// How often a radio tries a packet for one neighbour; it sends a multicast once
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=32))]
    tries: u8,
    /// Name every router whose loss splits the mesh, and every router that it cuts off
    #[arg(long)]
    all: bool,
    /// Draw every random choice from this
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// The share of its packets that the link between two of a map's nodes delivers, in its worse direction.
fn worse_quality(graph: &Graph, (one, other): (usize, usize)) -> Option<f64> {
    [graph.quality(one, other), graph.quality(other, one)].into_iter().flatten().reduce(f64::min)
}

/// The map without the links that carry nothing, and the plan of that.
fn working(graph: &Graph) -> Plan {
    let works = |pair: &&(usize, usize)| worse_quality(graph, **pair) != Some(0.0);
    let names = |(one, other): &(usize, usize)| {
        vec![graph.names[*one].clone(), graph.names[*other].clone()]
    };
    let links = Some(graph.links.iter().filter(works).map(names).collect());
    Plan { nodes: Some(Members::Named(graph.names.clone())), links, ..Plan::default() }
}

fn describe(graph: &Graph, whole: &Topology, mesh: &Topology) {
    let qualities =
        Vec::from_iter(graph.links.iter().filter_map(|pair| worse_quality(graph, *pair)));
    let count = |fits: fn(f64) -> bool| qualities.iter().filter(|quality| fits(**quality)).count();
    say!(
        "The map has {} and {}.",
        counted(graph.names.len(), "router"),
        counted(graph.links.len(), "link")
    );
    for (links, what) in [
        (
            count(|it| it > 0.0 && it < POOR),
            "Links that lose over half their packets in one direction",
        ),
        (
            count(|it| it == 0.0),
            "Links that are left out, since they carry nothing in one direction",
        ),
        (
            graph.links.len() - qualities.len(),
            "Links that count as perfect, since it gives no quality",
        ),
    ] {
        if links > 0 {
            say!("  {what}: {links}");
        }
    }
    let parts = whole.parts(|_| true, |_| true).len();
    if parts > 1 {
        let (routers, links) = (mesh.names.len(), counted(mesh.links.len(), "link"));
        say!(
            "It is already in {parts} parts. What follows is of the largest: {routers} routers on {links}."
        );
    }
}

fn writers(options: &Options, mesh: &Topology) -> Result<Vec<usize>> {
    let (routers, turns) = (mesh.names.len(), mesh.names.len().min(5));
    if options.from.is_empty() {
        return Ok((0..turns).map(|turn| turn * routers / turns).collect());
    }
    let find = |name: &String| {
        let router = mesh.names.iter().position(|label| label == name);
        router.with_context(|| {
            format!("--from: the map's largest part has no router '{}'", excerpt(name))
        })
    };
    options.from.iter().map(find).collect()
}

fn show(mesh: &Topology, writer: usize, spread: &Spread) {
    let reached = |percent| spread.reached(percent).map_or("never".into(), duration);
    let last = spread.arrivals.iter().enumerate().max_by_key(|(_, at)| at.unwrap_or(i64::MAX));
    let sent = match spread.sent {
        0 => "Hidden by the idle traffic".into(),
        bytes => format!("{:.1} KB", bytes as f64 / 1e3),
    };
    say!(
        "| {} | {} | {} | {} | {} | {sent} | {:.1} KB |",
        mesh.names[writer],
        reached(50),
        reached(90),
        reached(100),
        last.map_or("", |(node, _)| &mesh.names[node]),
        spread.flashed as f64 / 1e3,
    );
}

pub fn survey(options: &Options) -> Result<()> {
    let graph = graph_file::read(&options.map, options.only.as_deref())?;
    let (whole, path) = (working(&graph), options.map.display());
    ensure!(whole.links.iter().flatten().count() > 0, "{path} has no link that works");
    let plan = Plan { largest_part: true, ..whole.clone() };
    let [whole, mesh] = [&whole, &plan].map(|plan| plan.build(|name| name.into()));
    let (whole, mut mesh) = (whole.with_context(|| path.to_string())?, mesh?);
    // The whole topology numbers its nodes as the map does.
    let on_map = mesh.names.iter().map(|name| whole.node(name)).collect::<Result<Vec<_>>>()?;
    mesh.names = on_map.iter().map(|node| graph.labels[*node].clone()).collect();
    let writers = writers(options, &mesh)?;
    describe(&graph, &whole, &mesh);
    say!("\n{}", splits::describe(&mesh, options.all));

    let quality = |from: usize, to: usize| graph.quality(on_map[from], on_map[to]).unwrap_or(1.0);
    let mut trial = Trial::new(plan, &quality, options)?;
    say!("In the simulator, one write of {} bytes reaches:\n", options.bytes);
    say!("| Writer | Half | 90% | All | The last router | Sent in all | Flash in all |");
    say!("|---|---|---|---|---|---|---|");
    let mut missed = Vec::new();
    for (turn, writer) in writers.into_iter().enumerate() {
        let spread = trial.write(writer, &format!("key-{turn}"), options.bytes)?;
        show(&mesh, writer, &spread);
        let nodes = spread.arrivals.iter().zip(&mesh.names).filter(|(at, _)| at.is_none());
        missed.extend(nodes.map(|(_, name)| name));
    }
    missed.sort();
    missed.dedup();
    if !missed.is_empty() {
        say!(
            "\nAfter {}, a write had still not reached {}.",
            duration(spread::PATIENCE),
            listed(missed)
        );
    }
    let idle = trial.idle_rate * 3600.0 * 1000.0 / mesh.names.len() as f64 / 1e3;
    say!("\nBeside that, each router sends {idle:.0} KB an hour while nothing is written.");
    Ok(())
}
