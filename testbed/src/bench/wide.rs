//! Every command through every interface, at three sizes, on this machine and in a guest.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value, json};
use shared_state::embed::{Embedded, Kind};

use super::probe::{Probe, median};
use crate::backend::Backend;
use crate::netns::root::ROOTS;
use crate::scenario::topology::{Members, Plan};
use crate::scenario::{File, NodeTable, unplaced};

const SIZES: [usize; 3] = [10, 1000, 50_000];
const HOST: usize = 0;
const GUEST: usize = 1;
const CONFIG: &str = "option max_state_kib '131072'\nconfig dataType\noption name 'e'\n\
                      option scope 'community'\noption ttl '3000'\noption update_interval '30'\n";

/// No router's flash takes the largest size, so the guest's store is in RAM, as this machine's is.
const STORE_IN_RAM: &str = "/etc/init.d/shared-state stop
    mount -t tmpfs tmpfs /etc/shared-state/persistent-data
    /etc/init.d/shared-state start
    until [ -S /var/run/shared-state/control ]; do usleep 10000; done";

/// Whether a job does the same when it is run again.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Runs {
    Once,
    Often,
    /// The largest size is past the limit of a Lua peer's message.
    OftenIfSmall,
}
use Runs::{Often, OftenIfSmall, Once};

/// Each is run in `/tmp`, where `values` has the entries. `m` is a multiwriter type, and `e` a registered one.
/// `$run` counts a job's runs.
const JOBS: &[(&str, Runs, &str)] = &[
    ("`--version`", Often, "shared-state --version"),
    ("Multiwriter `insert` of all", Once, "shared-state multiwriter insert m <values"),
    ("The same again", Often, "shared-state multiwriter insert m <values"),
    ("Multiwriter `set`", Often, "shared-state multiwriter set m k $run"),
    ("`set --merge`", Often, r#"shared-state multiwriter set m o "{\"a\":$run}" --merge"#),
    ("`get` of one key", Often, "shared-state multiwriter get m k"),
    ("`get` of all", Often, "shared-state multiwriter get m >shown"),
    ("`remove`", Once, "shared-state multiwriter remove m k"),
    ("`history`", Often, "shared-state multiwriter history m"),
    ("`status`", Often, "shared-state status --json || [ $? = 1 ]"),
    ("`peers`", Often, "shared-state peers"),
    ("`nodes`", Often, "shared-state nodes"),
    ("`conflicts`", Often, "shared-state conflicts"),
    (
        "ubus `insert` of one key",
        Often,
        r#"echo "{\"data_type\":\"m\",\"json\":{\"u\":$run}}" |
           shared-state rpcd shared-state call insertIntoSharedStateMultiWriter"#,
    ),
    (
        "The CGI, with a peer's equal state",
        OftenIfSmall,
        "REQUEST_METHOD=POST PATH_INFO=/m shared-state multiwriter cgi <shown >reply
         if grep ^Status reply >&2; then exit 1; fi",
    ),
    (
        "Lua's `insert` of one key",
        Often,
        r#"lua -e "require('shared-state').SharedStateMultiWriter.new('m'):insert({l = $run})""#,
    ),
    (
        "Lua's `toJsonString`",
        Often,
        r#"lua -e "require('shared-state').SharedStateMultiWriter.new('m'):toJsonString()""#,
    ),
    ("`compact`", Once, "shared-state compact"),
    ("`export`", Often, "shared-state export >backup"),
    ("`import` of the same", Often, "shared-state import <backup"),
    ("`remove --all`", Once, "shared-state multiwriter remove m --all"),
    ("`import --overwrite`", Once, "shared-state import --overwrite <backup"),
    ("`purge`", Once, "shared-state multiwriter purge m"),
    ("Multiwriter `drop`", Once, "shared-state multiwriter drop m"),
    ("Expiring `insert` of all", Once, "shared-state async insert e <values"),
    ("The same again, expiring", Often, "shared-state async insert e <values"),
    ("Expiring `set`", Often, "shared-state set e k $run"),
    ("`async get`", Often, "shared-state async get e"),
    ("`async dump`", Often, "shared-state async dump e"),
    ("`sync`", Often, "shared-state sync e"),
    ("`report`", Often, "shared-state report"),
    (
        "ubus `get` of a page",
        Often,
        r#"echo '{"data_type":"e","from":""}' | shared-state rpcd shared-state-async call get"#,
    ),
    ("Expiring `drop`", Once, "shared-state drop e"),
];

pub fn layout() -> File {
    let nodes = Some(Members::Named(vec!["host".into(), "guest".into()]));
    let mut file = File::new(Plan { nodes, ..Plan::default() });
    (file.config, file.ram_mib) = (Some(CONFIG.into()), Some(240));
    let guest = NodeTable { guest: Some(true), ..NodeTable::default() };
    file.nodes.insert(unplaced("guest".into()), guest);
    file
}

/// Records of mixed shapes and sizes, under keys in no order.
fn values(count: usize) -> Map<String, Value> {
    let mut random = StdRng::seed_from_u64(count as u64);
    let entry = |number: usize| {
        let word = format!("{:x}", random.random::<u64>()).repeat(random.random_range(1..5));
        let value = match number % 3 {
            0 => json!({"ip": format!("10.0.{}.{}", number / 250, number % 250), "name": word}),
            1 => json!([number, random.random::<f64>(), {"ñandú": [word, null]}]),
            _ => json!(word),
        };
        (format!("{:x}", random.random::<u64>() >> 16), value)
    };
    (0..count).map(entry).collect()
}

/// The CPU milliseconds of one run of a job. A guest's are those of its emulator.
fn time(probe: &Probe, node: usize, runs: usize, job: &str) -> Result<f64> {
    let script = format!("cd /tmp; for run in $(seq {runs}); do {{ {job}; }} >/dev/null; done");
    let work = |_| probe.machine(node).run(&["sh", "-ec", &script], "")?.success().map(drop);
    Ok(probe.cpu(node, 1, work)? / runs as f64)
}

/// A column of the table: each job's time on a node with a fresh store.
fn column(probe: &mut Probe, node: usize, size: usize) -> Result<Vec<Option<f64>>> {
    probe.mesh.wipe(node)?;
    probe.mesh.power_on(&[node])?;
    if node == GUEST {
        probe.machine(node).run(&["sh", "-ec", STORE_IN_RAM], "")?.success()?;
    }
    let input = Value::from(values(size)).to_string();
    probe.machine(node).run(&["sh", "-c", "cat >/tmp/values"], &input)?.success()?;
    let job = |(title, runs, job): &(&str, Runs, &str)| {
        if *runs == OftenIfSmall && size == SIZES[2] {
            return Ok(None);
        }
        let count = if *runs == Once { 1 } else { (20_000 / size).clamp(2, 10) };
        let what = format!("{title}, with {size} entries on {}", probe.scenario.nodes[node].name);
        let time = time(probe, node, count, job).context(what.clone())?;
        say!("{what}: {time:.1} ms");
        if *runs == Once {
            // A large write starts a compaction, which is not to count towards the next job.
            probe.machine(node).run(&["shared-state", "compact"], "")?.success()?;
        }
        Ok(Some(time))
    };
    let times = JOBS.iter().map(job).collect();
    probe.mesh.power_off(&[node])?;
    times
}

const EMBEDDED: [&str; 4] = ["set", "get", "entries", "remove"];

/// The milliseconds that each of [`EMBEDDED`] takes in this process.
fn embedded(size: usize) -> Result<[f64; 4]> {
    let root = Path::new(ROOTS).join(format!("embedded-{size}"));
    fs::create_dir_all(root.join("etc/config"))?;
    let config = format!("config shared-state 'options'\noption address '127.0.0.1'\n{CONFIG}");
    fs::write(root.join("etc/config/shared-state"), config)?;
    let node = Embedded::start(&root)?;
    let (map, values) = (node.map(Kind::Multiwriter, "m")?, values(size));
    values.iter().try_for_each(|(key, value)| map.set(key, &value.to_string()))?;
    let time = |work: &dyn Fn(&str) -> shared_state::embed::Result<()>| -> Result<f64> {
        let sample = |key: &String| {
            let began = Instant::now();
            work(key)?;
            Ok(began.elapsed().as_secs_f64() * 1e3)
        };
        Ok(median(values.keys().take(9).map(sample).collect::<Result<_>>()?))
    };
    Ok([
        time(&|key| map.set(key, "1"))?,
        time(&|key| map.get(key).map(drop))?,
        time(&|_| map.entries().map(drop))?,
        time(&|key| map.remove(key))?,
    ])
}

fn row(title: &str, times: impl Iterator<Item = Option<f64>>) -> String {
    let cell = |time: Option<f64>| match time {
        Some(time) => format!(" {time:.*} |", usize::from(time < 9.95)),
        None => " Too large |".into(),
    };
    format!("| {title} |{}\n", times.map(cell).collect::<String>())
}

/// Returns a table, on a mesh of [`layout`] that is off.
pub fn measure(probe: &mut Probe) -> Result<String> {
    let mut columns = Vec::new();
    for (node, size) in [HOST, GUEST].into_iter().flat_map(|node| SIZES.map(|size| (node, size))) {
        columns.push(column(probe, node, size)?);
    }
    let sizes = SIZES.map(|size| size.to_string()).join(" | ");
    let mut table = format!("| Milliseconds | Here: {sizes} | In the guest: {sizes} |\n");
    table += &format!("|{}\n", "---|".repeat(1 + columns.len()));
    for (index, (title, ..)) in JOBS.iter().enumerate() {
        table += &row(title, columns.iter().map(|column| column[index]));
    }
    let columns = SIZES.map(embedded).into_iter().collect::<Result<Vec<_>>>()?;
    for (index, call) in EMBEDDED.iter().enumerate() {
        table +=
            &row(&format!("`embed`'s `{call}`"), columns.iter().map(|column| Some(column[index])));
    }
    Ok(table)
}
