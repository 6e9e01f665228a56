//! The same figures for upstream's programs, set up as in the field.

use std::time::Instant;

use anyhow::Result;

use super::Figures;
use super::probe::{Probe, entries, median, names, rest};
use crate::backend::Backend;
use crate::data::Type;
use crate::scenario::topology::{Members, Plan};
use crate::scenario::{File, NodeTable, Program, unplaced};

/// Seconds between the C++ program's exchanges.
const INTERVAL: u16 = 30;

pub fn layout() -> File {
    let (line, pairs) = (names("cppline", 5), vec![names("cpp", 2), names("lua", 2)]);
    let all = [&line[..], &pairs.concat()].concat();
    let mut file =
        File::new(Plan { line: Some(Members::Named(line)), links: Some(pairs), ..Plan::default() });
    for name in all {
        let program = Some(if name.starts_with("lua") { Program::Lua } else { Program::Cpp });
        file.nodes.insert(unplaced(name), NodeTable { program, ..NodeTable::default() });
    }
    file.expiring.insert("bench".into(), 2400);
    file.upstream_interval = INTERVAL.try_into().ok();
    file
}

/// The CPU for an insert and a `get` on a lone node, less that of entering its root.
fn cpu(probe: &Probe, node: usize, of: &Type, program: &str) -> Result<[String; 2]> {
    let run = |arguments: &[&str]| probe.machine(node).run(arguments, "")?.success().map(drop);
    let entering = probe.cpu(node, 21, |_| run(&["true"]))?;
    let insert = probe.cpu(node, 21, |key| probe.write(node, &entries(of, key..key + 1, 1)))?;
    let get = probe.cpu(node, 21, |_| run(&[program, "get", &of.name]))?;
    Ok([insert, get].map(|cost| format!("{:.1} ms", cost - entering)))
}

/// Starts the first node of a pair, and gives it its entries.
fn start(probe: &mut Probe, group: &str) -> Result<(Type, Vec<usize>)> {
    let (of, nodes) = (Type { expiring: group != "lua", name: "bench".into() }, probe.group(group));
    probe.mesh.power_on(&nodes[..1])?;
    probe.write(nodes[0], &entries(&of, 0..1000, 0))?;
    Ok((of, nodes))
}

pub fn commands(probe: &mut Probe, figures: &mut Figures) -> Result<()> {
    let (of, pair) = start(probe, "lua")?;
    let [insert, get] = cpu(probe, pair[0], &of, "shared-state-multiwriter")?;
    figures.lua(super::INSERT, insert);
    figures.lua(super::GET, get);
    // It writes its whole file for each change.
    let size = probe.mesh.shell(pair[0], "wc -c < /etc/shared-state/persistent-data/bench.json")?;
    figures.lua(super::FLASH, format!("{:.0} KB", size.success()?.trim().parse::<f64>()? / 1e3));
    probe.mesh.power_off(&pair)?;

    let (of, pair) = start(probe, "cpp")?;
    let [insert, get] = cpu(probe, pair[0], &of, "shared-state-async")?;
    figures.cpp(super::INSERT, insert);
    figures.cpp(super::GET, get);
    probe.mesh.power_off(&pair)
}

pub fn link(probe: &mut Probe, figures: &mut Figures) -> Result<()> {
    let (of, pair) = start(probe, "lua")?;
    probe.mesh.power_on(&pair[1..])?;
    probe.await_batch(pair[1], &entries(&of, 100..1000, 0))?;
    let sync = |_| {
        let before = probe.bytes(pair[0])?;
        probe.mesh.shell(pair[0], "shared-state-multiwriter sync bench")?.success()?;
        Ok(probe.bytes(pair[0])? - before)
    };
    let bytes = median((0..5).map(sync).collect::<Result<_>>()?);
    figures.lua(super::RESTING, format!("{:.0} KB a sync", bytes / 1e3));
    probe.mesh.power_off(&pair)?;

    let (of, pair) = start(probe, "cpp")?;
    let resident = probe.resident_mb(pair[0])?;
    probe.mesh.power_on(&pair[1..])?;
    probe.await_batch(pair[1], &entries(&of, 100..1000, 0))?;
    let before = [probe.bytes(pair[0])?, probe.sleeps(pair[0])?];
    rest(120)?;
    let [bytes, sleeps] = [probe.bytes(pair[0])? - before[0], probe.sleeps(pair[0])? - before[1]];
    figures.cpp(super::RESTING, format!("{:.0} KB a minute", bytes / 2e3));
    figures.cpp(super::WAKING, format!("1 in {:.1} s", 120.0 / sleeps));
    let later = probe.resident_mb(pair[0])?;
    figures.cpp(super::RESIDENT, format!("{resident:.1} MB, and {later:.1} MB minutes later"));
    probe.mesh.power_off(&pair)
}

/// Of the C++ program only. Lua's is that of its cron jobs.
pub fn latency(probe: &mut Probe, figures: &mut Figures) -> Result<()> {
    let (of, line) = start(probe, "cppline")?;
    probe.mesh.power_on(&line[1..])?;
    probe.await_batch(line[4], &entries(&of, 0..1000, 0))?;
    let sample = |run: usize| {
        // Its rounds are regular, so each write falls at another point of one.
        rest(u64::from(INTERVAL) * run as u64 / 5)?;
        let (batch, began) = (entries(&of, run..run + 1, 2), Instant::now());
        probe.write(line[0], &batch)?;
        probe.await_batch(line[4], &batch)?;
        Ok(began.elapsed().as_secs_f64())
    };
    let took = median((0..5).map(sample).collect::<Result<_>>()?);
    figures.cpp(super::LATENCY, format!("{took:.0} s"));
    probe.mesh.power_off(&line)
}
