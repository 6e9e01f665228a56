//! What the state of a large village takes on a 32-bit router with 64 MB.

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use super::Figures;
use super::probe::{Probe, rest};
use super::work::{self, Job, LUA, Publishers, REGISTERED, Verb};
use crate::backend::Backend;
use crate::data::BLEACH_SECONDS;
use crate::netns::machine::program;
use crate::scenario::topology::{Members, Plan};
use crate::scenario::{File, NodeTable, unplaced};
use crate::waiting::wait_for;

const SIZES: [usize; 2] = [300, 1000];
/// The nodes whose entries come at once.
const PIECE: usize = 100;
const SOURCE: usize = 0;
const ROUTER: usize = 1;

/// A guest, and a neighbour that stands for the rest of the mesh.
pub fn layout() -> File {
    let line = Some(Members::Named(vec!["source".into(), "router".into()]));
    let mut file = File::new(Plan { line, ..Plan::default() });
    // The default limit leaves most of the memory to the router, and would hold about half of this.
    file.config = Some(format!("option max_state_kib '16384'\n{}", work::registrations()));
    (file.ram_mib, file.flash_kib) = (Some(64), Some(2048));
    let guest = NodeTable { guest: Some(true), ..NodeTable::default() };
    file.nodes.insert(unplaced("router".into()), guest);
    file
}

/// Gives the source what some nodes publish in a round, under their own names, as a Lua peer would.
fn publish(probe: &Probe, nodes: std::ops::Range<usize>, round: u64) -> Result<()> {
    for name in REGISTERED.into_iter().chain(LUA) {
        let (of, mut state) = (work::type_of(name), Map::new());
        for node in nodes.clone() {
            let job = Job { at: 0, node, verb: Verb::Insert, name, round };
            let (batch, _) = Publishers::default().run(&job);
            for (key, value) in batch.values {
                let data: Value = serde_json::from_str(&value.unwrap_or_default())?;
                let mut entry = match batch.ttl {
                    Some(ttl) => json!({"bleachTTL": ttl / BLEACH_SECONDS + round as u32}),
                    None => json!({"changes": 0, "fortune": 1, "lastModified": 1_770_000_000}),
                };
                (entry["author"], entry["data"]) = (format!("node-{node}").into(), data);
                state.insert(key, entry);
            }
        }
        let input = Value::from(state).to_string();
        probe.machine(SOURCE).run(&[program(&of), "reqsync", name], &input)?.success()?;
    }
    Ok(())
}

fn status(probe: &Probe, node: usize) -> Result<Value> {
    let output = probe.machine(node).run(&["shared-state", "status", "--json"], "")?;
    serde_json::from_str(&output.stdout).with_context(|| output.stderr.clone())
}

fn await_agreement(probe: &Probe) -> Result<()> {
    let digests = |node| -> Result<Vec<Value>> {
        let status = status(probe, node)?;
        Ok(status["types"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|of| of["digest"].clone())
            .collect())
    };
    wait_for("the router to catch up", 900, || {
        rest(2)?;
        Ok(digests(ROUTER)? == digests(SOURCE)?)
    })
}

/// The daemon's process id and, in KiB, its anonymous memory and `/var`.
fn usage(probe: &mut Probe) -> Result<[f64; 3]> {
    let script = "pid=$(pidof shared-state); echo $pid; grep RssAnon /proc/$pid/status; \
                  du -skL /var/shared-state";
    let output = probe.mesh.shell(ROUTER, script)?.success()?;
    let numbers = output.split_whitespace().filter_map(|word| word.parse().ok());
    numbers
        .collect::<Vec<f64>>()
        .try_into()
        .ok()
        .with_context(|| format!("the guest said {output}"))
}

pub fn measure(probe: &mut Probe, figures: &mut Figures) -> Result<()> {
    probe.mesh.power_on(&[SOURCE, ROUTER])?;
    let ([daemon, ..], mut done) = (usage(probe)?, 0);
    for size in SIZES {
        // The second round replaces what changes, which leaves its traces.
        for (round, first) in
            [0, 1].into_iter().flat_map(|r| (done..size).step_by(PIECE).map(move |n| (r, n)))
        {
            publish(probe, first..first + PIECE, round)?;
            await_agreement(probe)?;
        }
        done = size;
        // The copies for lime-report are at most a minute behind.
        rest(61)?;
        let [_, resident, files] = usage(probe)?.map(|kib| kib * 1024.0 / 1e6);
        let each = (resident + files) * 1e3 / size as f64;
        figures.native(
            &format!("RAM on a mips router, for each of {size} nodes"),
            format!("{each:.1} KB: {resident:.1} MB resident, {files:.1} MB in /var"),
        );
    }
    for name in REGISTERED.into_iter().chain(LUA) {
        let [got, wanted] =
            [ROUTER, SOURCE].map(|node| probe.machine(node).read(&work::type_of(name)));
        let (got, wanted) = (got?, wanted?);
        ensure!(
            got.len() >= done && got == wanted,
            "'get {name}' on the router shows another state"
        );
    }
    ensure!(usage(probe)?[0] == daemon, "the router's daemon has been restarted");
    let problems = &status(probe, ROUTER)?["problems"];
    figures.native("Its problems, once 'get' has shown every type", problems.to_string());
    Ok(())
}
