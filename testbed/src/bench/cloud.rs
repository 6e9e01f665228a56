//! A period of the village's [work](super::work) on guests that run batman-adv, beside what the simulator says of
//! the same radio links.

use anyhow::{Context, Result};

use super::air::Air;
use super::day::{self, Crontab};
use super::probe::{Probe, names};
use super::village::{self, Layout};
use super::work::{self, PERIOD};
use crate::backend::Backend;
use crate::scenario::topology::Plan;
use crate::scenario::{File, NodeTable, Routing, unplaced};

/// As many as two cores emulate with ease.
const GUESTS: usize = 8;
const PERIODS_A_DAY: f64 = 48.0;

/// Prints the bytes and packets of batman-adv's interfaces, and then those of its own routing messages.
const COUNTERS: &str = "for unit in bytes packets; do
        cat /sys/class/net/mesh*_146/statistics/tx_$unit | awk '{ sum += $1 } END { print sum }'
    done
    for name in mgmt_tx_bytes mgmt_tx; do
        batctl statistics | awk -v name=$name: '$1 == name { print $2 }'
    done";

fn air() -> Result<Air> {
    Air::new(None, GUESTS)
}

pub fn layout() -> Result<File> {
    let names = names(day::GUESTS.name, GUESTS);
    let links = Some(Layout::Links.links(&air()?, &names));
    let mut file = File::new(Plan { links, ..Plan::default() });
    file.config = Some(format!("list interface 'br-lan'\n{}", work::registrations()));
    file.routing = Some(Routing::BatmanAdv);
    let guest = NodeTable { guest: Some(true), ..NodeTable::default() };
    file.nodes.extend(names.into_iter().map(|name| (unplaced(name), guest.clone())));
    Ok(file)
}

/// The bytes and packets that the guests have sent over their links, less batman-adv's routing messages.
fn sent(probe: &Probe) -> Result<[f64; 2]> {
    let mut sum = [0.0; 2];
    for node in 0..GUESTS {
        let text = probe.machine(node).run(&["sh", "-ec", COUNTERS], "")?.success()?;
        let numbers: Vec<f64> = text.lines().filter_map(|line| line.parse().ok()).collect();
        let [bytes, packets, routing_bytes, routing_packets] =
            numbers.try_into().ok().with_context(|| format!("a guest's counters are {text}"))?;
        sum = [sum[0] + bytes - routing_bytes, sum[1] + packets - routing_packets];
    }
    Ok(sum)
}

/// Returns a table, on a mesh of [`layout`] that is off.
pub fn measure(probe: &mut Probe) -> Result<String> {
    let (air, nodes) = (air()?, Vec::from_iter(0..GUESTS));
    let simulated = village::measure(&village::Options::calm(GUESTS), Layout::Cloud)?;
    probe.mesh.power_on(&nodes)?;
    let mut crontab = Crontab::boot(&day::GUESTS, probe)?;
    day::warm_up()?;
    let before = sent(probe)?;
    crontab.run_jobs(probe, PERIOD)?;
    let after = sent(probe)?;
    let [bytes, packets] = [0, 1].map(|what| (after[what] - before[what]) / GUESTS as f64);
    let row = |title: &str, bytes: f64, packets: f64| {
        let [megabytes, packets] = [bytes / 1e6, packets].map(|figure| figure * PERIODS_A_DAY);
        format!("| {title} | {megabytes:.2} MB | {packets:.0} |\n")
    };
    Ok(format!(
        "{}. The guests have {:.1}% of the latest publications.\n\n\
         | A day in the cloud, for each node | On the air | Packets |\n|---|---|---|\n{}{}",
        air.describe(),
        crontab.delivered(probe)? * 100.0,
        row("Guests, over batman-adv", bytes, packets),
        row("Simulated", simulated.bytes, simulated.packets),
    ))
}
