//! `upkeep`: whether endless removals leave a store flat, and how soon a large mesh answers `nodes`.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use shared_state::internals::control::{Format, MeshCommand, View};

use super::scale::{LINK, settle};
use crate::backend::{Backend, Conditions};
use crate::data::{Ack, Batch, Type};
use crate::scenario::topology::{Members, Plan};
use crate::scenario::{File, Scenario};
use crate::sim::Sim;

/// The keys that stay, those that one command writes or removes, and the pause after each.
const LASTING: usize = 1000;
const BATCH: usize = 100;
const PAUSE_MS: i64 = 100;
const PARTS: usize = 10;

#[derive(clap::Args)]
pub struct Options {
    /// How many keys to write and remove, on a line of three nodes
    #[arg(long, default_value_t = 1_000_000)]
    cycles: usize,
    /// The size of the random mesh that is asked, with three links to two nodes
    #[arg(long, default_value_t = 1000)]
    nodes: usize,
}

fn mesh(plan: Plan, is_large: bool) -> Result<(Sim, usize)> {
    let scenario = Scenario::from_file(File::new(plan), "upkeep")?;
    let (mut sim, nodes) = (Sim::new(&scenario)?, scenario.nodes.len());
    if is_large {
        sim.economise()
    } else {
        sim.unwatch()
    }
    let conditions = Conditions { kbit: LINK.0, delay_ms: LINK.1, ..Conditions::default() };
    (0..scenario.topology.links.len()).try_for_each(|link| sim.set_link(link, &[conditions; 2]))?;
    sim.power_on(&(0..nodes).collect::<Vec<_>>())?;
    sim.run_for(30_000);
    settle(&mut sim, nodes)?;
    Ok((sim, nodes))
}

/// The two ends take turns to write, and each removes what the other wrote.
fn cycle(cycles: usize) -> Result<()> {
    let (mut sim, nodes) = mesh(Plan { line: Some(Members::Count(3)), ..Plan::default() }, false)?;
    let write = |sim: &mut Sim, node, keys: std::ops::Range<usize>, value: Option<&str>| {
        let values = keys.map(|key| (format!("key-{key}"), value.map(String::from))).collect();
        let batch = Batch { of: Type { expiring: false, name: "t".into() }, values, ttl: None };
        let ack = sim.write_at_once(node, &batch);
        sim.run_for(PAUSE_MS);
        if ack == Ack::Done { Ok(()) } else { Err(anyhow::anyhow!("a write failed: {ack:?}")) }
    };
    write(&mut sim, 1, 0..LASTING, Some("\"lasting\""))?;
    say!("| Cycles | Most RAM | Most flash |\n|---|---|---|");
    let (rounds, mut peaks) = (cycles.div_ceil(BATCH * PARTS), Vec::new());
    for part in 0..PARTS {
        let mut peak = [0, 0];
        for round in part * rounds..(part + 1) * rounds {
            let (first, writer) = (LASTING + round * BATCH, round % 2 * 2);
            write(&mut sim, writer, first..first + BATCH, Some("1"))?;
            write(&mut sim, 2 - writer, first..first + BATCH, None)?;
            for node in 0..nodes {
                let ram = sim.state(node).map_or(0, |state| state.tables.bytes() as u64);
                peak = [peak[0].max(ram), peak[1].max(sim.flash_used(node))];
            }
        }
        say!(
            "| {} | {} KiB | {} KiB |",
            (part + 1) * rounds * BATCH,
            peak[0] / 1024,
            peak[1] / 1024
        );
        peaks.push(peak);
    }
    for figure in [0, 1] {
        let most = |half: &[[u64; 2]]| half.iter().map(|peak| peak[figure]).max().unwrap_or(0);
        let (early, late) = peaks.split_at(PARTS / 2);
        ensure!(most(late) <= most(early) + most(early) / 10, "the store grows");
    }
    settle(&mut sim, nodes)?;
    let values = |node| sim.state(node).map(|s| s.tables.visible().map(|t| t.value_count()).sum());
    ensure!((0..nodes).all(|node| values(node) == Some(LASTING)), "keys have gone or come back");
    Ok(())
}

fn call_the_roll(nodes: usize) -> Result<()> {
    let (mut sim, nodes) = mesh(Plan::random(nodes, nodes.saturating_mul(3) / 2, 0), true)?;
    let bytes = |sim: &mut Sim| sim.traffic().map(|links| links.iter().sum::<u64>());
    let (began, before) = (sim.now(), bytes(&mut sim)?);
    let request = MeshCommand::Nodes { view: View::Table(Format::Json), checks: false }.into();
    let response = sim.response(0, request).context("no answer")?;
    let rows: Vec<Value> = serde_json::from_slice(&response.into_result()?)?;
    let (answered, took) =
        (rows.iter().filter(|row| row["in_step"] == true).count(), sim.now() - began);
    sim.run_for(5000);
    let each = (bytes(&mut sim)? - before) as f64 / nodes as f64 / 1000.0;
    say!("\n{answered} of {nodes} nodes answered in {took} ms, for {each:.1} KB each");
    ensure!(answered == nodes && took <= 10_000, "not all were in step within 10 s");
    Ok(())
}

pub fn upkeep(options: &Options) -> Result<()> {
    ensure!(options.cycles > 0 && options.nodes > 1, "use at least one cycle and two nodes");
    cycle(options.cycles)?;
    call_the_roll(options.nodes)
}
