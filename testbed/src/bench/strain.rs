//! What a large type and a long cut cost.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::Figures;
use super::probe::{Probe, entries, lasting, names, rest};
use crate::backend::{Backend, Conditions};
use crate::scenario::File;
use crate::scenario::topology::Plan;
use crate::waiting::wait_for;

/// The pairs of nodes. Each is cut for a time of its own, so that their timers are caught in different phases.
const PAIRS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
const SHORTEST_CUT: u64 = 120;
const CUTS_APART: u64 = 7;
const SYNCS: usize = 100;

pub fn layout() -> File {
    let links = PAIRS.iter().map(|pair| names(pair, 2)).collect();
    let mut file = File::new(Plan { links: Some(links), ..Plan::default() });
    file.config = Some("option max_state_kib '131072'".into());
    file
}

pub fn measure(probe: &mut Probe, figures: &mut Figures) -> Result<()> {
    let pairs = PAIRS.map(|pair| probe.group(pair));
    for count in [4000, 32_000] {
        let took = taking(probe, &pairs[0], count)?;
        figures.native(&format!("CPU for taking {count} entries from a peer"), took);
    }
    figures.native("Peak memory to insert and import 50000 entries", peak(probe, pairs[0][0])?);
    let batch = entries(&lasting(), 0..1000, 0);
    for nodes in &pairs {
        probe.mesh.power_on(nodes)?;
        probe.write(nodes[0], &batch)?;
        probe.await_batch(nodes[1], &batch)?;
    }
    figures.native("The slowest agreement after a cut of minutes", reunions(probe, &pairs)?);
    figures.native("Bytes for a sync on a node that is in step", syncing(probe, pairs[0][0])?);
    Ok(())
}

/// Asks a node, so that its peer spends nothing on being watched.
fn await_peer_of(probe: &Probe, node: usize) -> Result<()> {
    wait_for("the peer to be in step", 600, || {
        let status = probe.machine(node).run(&["shared-state", "status"], "")?;
        Ok(status.stdout.contains("in step with 1 of 1 peers"))
    })
}

fn reflash(probe: &mut Probe, nodes: &[usize]) -> Result<()> {
    probe.mesh.power_off(nodes)?;
    nodes.iter().try_for_each(|node| probe.mesh.wipe(*node))
}

fn taking(probe: &mut Probe, nodes: &[usize], count: usize) -> Result<String> {
    let (giver, taker) = (nodes[0], nodes[1]);
    probe.mesh.power_on(&[giver])?;
    probe.write(giver, &entries(&lasting(), 0..count, 0))?;
    probe.mesh.power_on(&[taker])?;
    await_peer_of(probe, giver)?;
    let seconds = probe.cpu_seconds(taker)?;
    ensure!(probe.machine(taker).read(&lasting())?.len() == count, "the peer lacks entries");
    reflash(probe, nodes)?;
    Ok(format!("{seconds:.2} s"))
}

fn peak(probe: &mut Probe, node: usize) -> Result<String> {
    probe.mesh.power_on(&[node])?;
    probe.write(node, &entries(&lasting(), 0..50_000, 0))?;
    let (inserted, machine) = (probe.peak_mb(node)?, probe.machine(node));
    let backup = machine.run(&["shared-state", "export"], "")?.success()?;
    machine.run(&["shared-state", "import"], &backup)?.success()?;
    let (imported, size) = (probe.peak_mb(node)?, backup.len() as f64 / 1e6);
    reflash(probe, &[node])?;
    Ok(format!("{imported:.0} MB; {inserted:.0} MB before the export, which has {size:.0} MB"))
}

fn reunions(probe: &mut Probe, pairs: &[Vec<usize>]) -> Result<String> {
    let batch = entries(&lasting(), 0..1, 1);
    for nodes in pairs {
        let cut = Conditions { cut: true, ..Conditions::default() };
        probe.mesh.set_link(probe.link(nodes[0])?, &[cut; 2])?;
        probe.write(nodes[0], &batch)?;
    }
    rest(SHORTEST_CUT)?;
    let mut slowest = 0.0_f64;
    for nodes in pairs {
        probe.mesh.set_link(probe.link(nodes[0])?, &[Conditions::default(); 2])?;
        let began = Instant::now();
        probe.await_batch(nodes[1], &batch)?;
        slowest = slowest.max(began.elapsed().as_secs_f64());
        rest(CUTS_APART)?;
    }
    Ok(format!("{slowest:.1} s"))
}

fn syncing(probe: &mut Probe, node: usize) -> Result<String> {
    let before = probe.bytes(node)?;
    for _ in 0..SYNCS {
        probe.machine(node).run(&["shared-state-multiwriter", "sync", "bench"], "")?.success()?;
    }
    Ok(format!("{:.0} B", (probe.bytes(node)? - before) / SYNCS as f64))
}
