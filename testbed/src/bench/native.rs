//! This project's figures. Groups of nodes that share no link rest side by side.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use shared_state::internals::control::{Client, Dialect, Edit, Insert, Request, Target};
use shared_state::internals::paths::Root;

use super::chart::{Panel, Series};
use super::probe::{Probe, entries, lasting, median, names, rest};
use super::publisher::Publisher;
use super::{Figures, chart};
use crate::backend::{Backend, Conditions};
use crate::capture::Capture;
use crate::data::Type;
use crate::netns::root::ROOTS;
use crate::scenario::topology::{Members, Plan};
use crate::scenario::{File, NodeTable, unplaced};
use crate::waiting::wait_for;

/// The groups that rest: their names, their nodes on one link, and their entries.
const RESTING: [(&str, usize, usize); 4] =
    [("pair", 2, 1000), ("large", 2, 10_000), ("five", 5, 1000), ("hundred", 100, 1000)];
/// Longer than an idle session stays open.
const LINGER: u64 = 16;
/// The mesh sizes whose state one daemon is given.
const MESH_SIZES: [usize; 3] = [100, 300, 1000];

pub fn layout() -> File {
    let mut links: Vec<_> = RESTING.iter().map(|(group, count, _)| names(group, *count)).collect();
    links.push(names("join", 2));
    let (nodes, line) = (Members::Named(names("alone", 5)), Members::Named(names("line", 5)));
    let plan = Plan { nodes: Some(nodes), line: Some(line), links: Some(links), ..Plan::default() };
    let mut file = File::new(plan);
    let config = Some("option max_state_kib '1048576'".into());
    file.nodes.insert(unplaced("alone-4".into()), NodeTable { config, ..NodeTable::default() });
    file
}

/// Starts a group, and gives it `count` entries.
fn start(probe: &mut Probe, group: &str, count: usize) -> Result<Vec<usize>> {
    let (nodes, batch) = (probe.group(group), entries(&lasting(), 0..count, 0));
    probe.mesh.power_on(&nodes)?;
    probe.write(nodes[0], &batch)?;
    nodes.iter().try_for_each(|node| probe.await_batch(*node, &batch))?;
    Ok(nodes)
}

pub fn latency(probe: &mut Probe, figures: &mut Figures) -> Result<()> {
    let nodes = start(probe, "line", 1000)?;
    // The milliseconds that each write takes.
    let samples = |probe: &Probe, runs: usize, pause| {
        let sample = |run: usize| {
            rest(pause)?;
            let batch = entries(&lasting(), run..run + 1, runs);
            let (key, value) = &batch.values[0];
            let get = ["shared-state-multiwriter", "get", "bench", key, "--values"];
            let began = Instant::now();
            probe.write(nodes[0], &batch)?;
            while Some(probe.machine(nodes[4]).run(&get, "")?.success()?.trim()) != value.as_deref()
            {
                anyhow::ensure!(began.elapsed().as_secs() < 60, "a write did not arrive");
            }
            Ok(began.elapsed().as_secs_f64() * 1e3)
        };
        (0..runs).map(sample).collect::<Result<Vec<f64>>>()
    };
    for (label, runs, pause) in [("", 7, LINGER), (", sessions open", 31, 0)] {
        let took = median(samples(probe, runs, pause)?);
        figures.native(&format!("{}{label}", super::LATENCY), format!("{took:.0} ms"));
    }
    for (index, link) in probe.scenario.topology.links.iter().enumerate() {
        if nodes.contains(&link.nodes[0]) {
            probe.mesh.set_link(index, &[Conditions { loss: 20, ..Conditions::default() }; 2])?;
        }
    }
    let slowest = samples(probe, 300, 0)?.into_iter().fold(0.0, f64::max);
    figures
        .native("The slowest of 300 writes over 4 hops with 20% loss", format!("{slowest:.0} ms"));
    probe.mesh.power_off(&nodes)
}

/// Bytes and wake-ups on one link. Returns the chart of how they grow with its nodes.
pub fn link(probe: &mut Probe, figures: &mut Figures) -> Result<String> {
    let groups = RESTING.map(|(group, _, count)| start(probe, group, count));
    let groups = groups.into_iter().collect::<Result<Vec<_>>>()?;
    let sample = |probe: &mut Probe| -> Result<Vec<[f64; 2]>> {
        let mut samples = Vec::new();
        for nodes in &groups {
            let sleeps = nodes.iter().map(|node| probe.sleeps(*node)).sum::<Result<f64>>()?;
            samples.push([probe.bytes(nodes[0])?, sleeps / nodes.len() as f64]);
        }
        Ok(samples)
    };
    // Ten minutes hold one of each of the daemon's timers.
    rest(90)?;
    let before = sample(probe)?;
    rest(600)?;
    let rested = sample(probe)?;
    groups.iter().try_for_each(|nodes| probe.write(nodes[0], &entries(&lasting(), 500..501, 1)))?;
    rest(LINGER)?;
    let changed = sample(probe)?;
    let mut points = [(); 3].map(|()| Vec::new());
    for (index, (_, nodes, count)) in RESTING.iter().enumerate() {
        let [bytes, sleeps] = [0, 1].map(|what| (rested[index][what] - before[index][what]) / 10.0);
        let change = changed[index][0] - rested[index][0];
        let label = match (nodes, count) {
            (2, 1000) => String::new(),
            (2, _) => format!(", {count} entries"),
            _ => format!(", {nodes} nodes"),
        };
        figures.native(
            &format!("{}{label}", super::RESTING),
            format!("{:.2} KB a minute", bytes / 1e3),
        );
        figures.native(&format!("{}{label}", super::CHANGE), format!("{:.1} KB", change / 1e3));
        figures
            .native(&format!("{}{label}", super::WAKING), format!("1 in {:.1} s", 60.0 / sleeps));
        for (points, value) in points.iter_mut().zip([bytes / 1e3, change / 1e3, sleeps]) {
            points.extend((*count == 1000).then(|| (*nodes as f64, value, String::new())));
        }
    }
    groups[2..].iter().try_for_each(|nodes| probe.mesh.power_off(nodes))?;
    for (nodes, label) in groups.iter().zip(["", ", 10000 entries"]) {
        let bytes = one_difference(probe, nodes)?;
        figures.native(&format!("Finding one difference after a partition{label}"), bytes);
    }
    figures.native("Republishing 1,000 unchanged values", republish(probe, &groups[0])?);
    groups[..2].iter().try_for_each(|nodes| probe.mesh.power_off(nodes))?;
    let titles = [
        "KB a minute on the link at rest",
        "KB on the link for one change",
        "Wake-ups a minute per node",
    ];
    let panel =
        |(title, points)| Panel { title, series: vec![Series { name: "", joined: true, points }] };
    Ok(chart::render(&titles.into_iter().zip(points).map(panel).collect::<Vec<_>>()))
}

fn one_difference(probe: &mut Probe, nodes: &[usize]) -> Result<String> {
    let (link, batch) = (probe.link(nodes[0])?, entries(&lasting(), 700..701, 2));
    probe.mesh.set_link(link, &[Conditions { cut: true, ..Conditions::default() }; 2])?;
    probe.write(nodes[0], &batch)?;
    // By then it has given up pushing the write, so the two have to find it.
    rest(LINGER)?;
    let before = probe.bytes(nodes[0])?;
    probe.mesh.set_link(link, &[Conditions::default(); 2])?;
    probe.await_batch(nodes[1], &batch)?;
    rest(LINGER)?;
    Ok(format!("{:.1} KB", (probe.bytes(nodes[0])? - before) / 1e3))
}

fn republish(probe: &mut Probe, nodes: &[usize]) -> Result<String> {
    let batch = entries(&Type { expiring: true, name: "leases".into() }, 0..1000, 0);
    probe.write(nodes[0], &batch)?;
    probe.await_batch(nodes[1], &batch)?;
    rest(LINGER)?;
    let before = probe.bytes(nodes[0])?;
    probe.write(nodes[0], &batch)?;
    rest(LINGER)?;
    Ok(format!("{:.0} B a key", (probe.bytes(nodes[0])? - before) / 1000.0))
}

pub fn commands(probe: &mut Probe, figures: &mut Figures) -> Result<()> {
    let nodes = probe.group("alone");
    probe.mesh.power_on(&nodes[..3])?;
    for (node, count) in nodes.iter().copied().zip([1000, 100, 10_000]) {
        probe.write(node, &entries(&lasting(), 0..count, 0))?;
        let insert =
            |run| probe.write(node, &entries(&lasting(), run % 100..run % 100 + 1, run + 1));
        let label = if count == 1000 { String::new() } else { format!(", {count} entries") };
        let cost = probe.cpu(node, 201, insert)?;
        figures.native(&format!("{}{label}", super::INSERT), format!("{cost:.2} ms"));
    }
    let get = ["shared-state-multiwriter", "get", "bench"];
    let cost =
        probe.cpu(nodes[0], 201, |_| probe.machine(nodes[0]).run(&get, "")?.success().map(drop))?;
    figures.native(super::GET, format!("{cost:.2} ms"));
    probe.mesh.power_off(&nodes[..3])
}

/// Memory and flash over a long life. The writes go straight to the control socket, as commands do.
pub fn wear(probe: &mut Probe, figures: &mut Figures) -> Result<()> {
    let node = probe.group("alone")[3];
    probe.mesh.power_on(&[node])?;
    probe.write(node, &entries(&lasting(), 0..1000, 0))?;
    let root = Root(Path::new(ROOTS).join(&probe.scenario.nodes[node].name));
    let (mut resident, written) = (vec![probe.resident_mb(node)?], probe.written(node)?);
    for number in 1..=100_000 {
        let key = number * 7 % 1000;
        let body = entries(&lasting(), key..key + 1, number).input().1.into_bytes();
        let request = Request::edit(
            Edit::Insert(Insert::new(Target::new(Dialect::Multiwriter, "bench")?)),
            body,
        );
        Client::connect(&root)?.context("the daemon has stopped")?.ask(&request)?.into_result()?;
        if number == 10_000 {
            let each = (probe.written(node)? - written) / 10_000.0;
            figures.native(super::FLASH, format!("{:.2} KB", each / 1e3));
        }
        if number == 10_000 || number == 100_000 {
            resident.push(probe.resident_mb(node)?);
        }
    }
    for (megabytes, label) in
        resident.iter().zip(["", " after 10,000 writes", " after 100,000 writes"])
    {
        figures.native(&format!("{}{label}", super::RESIDENT), format!("{megabytes:.2} MB"));
    }
    probe.mesh.power_off(&[node])
}

/// What a real node's data costs to join with, and a whole mesh of such nodes to hold.
pub fn field(probe: &mut Probe, figures: &mut Figures, capture: &Capture) -> Result<()> {
    let nodes = probe.group("join");
    probe.mesh.power_on(&nodes[..1])?;
    probe.mesh.load(nodes[0], capture)?;
    let before = probe.bytes(nodes[0])?;
    probe.mesh.power_on(&nodes[1..])?;
    for of in capture.types() {
        let wanted = probe.machine(nodes[0]).read(&of)?;
        wait_for("the new node to fill", 60, || Ok(probe.machine(nodes[1]).read(&of)? == wanted))?;
    }
    let (bytes, whole) = (probe.bytes(nodes[0])? - before, capture.json_bytes()? as f64);
    let share =
        format!("{:.1} KB, {:.0}% of {:.1} KB", bytes / 1e3, bytes / whole * 100.0, whole / 1e3);
    figures.native("A new node joins with the report's data", share);
    probe.mesh.power_off(&nodes)?;

    let (node, publisher) = (probe.group("alone")[4], Publisher::new(capture)?);
    probe.mesh.power_on(&[node])?;
    let mut done = 0;
    for size in MESH_SIZES {
        // In pieces of a frame's size, as peers would bring it.
        for first in (done..size).step_by(20) {
            let mut batches = publisher.batches(first);
            for others in (first + 1..first + 20).map(|other| publisher.batches(other)) {
                batches.iter_mut().zip(others).for_each(|(all, one)| all.values.extend(one.values));
            }
            batches.iter().try_for_each(|batch| probe.write(node, batch))?;
        }
        done = size;
        // The copies for lime-report are at most a minute behind.
        rest(61)?;
        let files = probe.mesh.shell(node, r#"du -sk "$SHARED_STATE_ROOT/var""#)?.success()?;
        let files: f64 = files.split_whitespace().next().unwrap_or_default().parse()?;
        let (resident, files) = (probe.resident_mb(node)?, files * 1024.0 / 1e6);
        let total =
            format!("{:.1} MB: {resident:.1} resident, {files:.1} in /var", resident + files);
        figures.native(&format!("RAM for the state of {size} such nodes"), total);
    }
    probe.mesh.power_off(&[node])
}
