//! What single pieces of work cost in a mesh. The simulator's tests and the benchmark run the same.

use anyhow::{Result, ensure};

use super::probe::{entries, names};
use super::work::{self, VOUCHERS};
use crate::backend::Backend;
use crate::data::{Ack, Batch, Millis, Type};
use crate::netns::{Mesh, wiring};
use crate::scenario::topology::Plan;
use crate::scenario::{File, NodeTable, Scenario, unplaced};

/// A round's writes are spread over this time. It ends when any session has closed.
const SPREAD: Millis = 4000;
const ROUND: Millis = 20_000;
const ROUNDS: u64 = 5;
/// By then, beacons have their resting pace.
const CALM: Millis = 100_000;
const KEY: &str = "option key '00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff'";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    /// One node changes one value of 200 bytes.
    Change,
    /// Each publishes the same 200 vouchers.
    Vouchers,
    /// Each publishes four links with new signal levels.
    Signals,
    /// One node publishes 240 unchanged entries in six types.
    Unchanged,
}

pub struct Row {
    pub title: &'static str,
    group: &'static str,
    nodes: usize,
    keyed: bool,
    work: Work,
    /// The most bytes.
    pub target: f64,
}

const fn row(
    title: &'static str,
    group: &'static str,
    nodes: usize,
    work: Work,
    target: f64,
) -> Row {
    Row { title, group, nodes, keyed: false, work, target }
}

pub const ROWS: [Row; 9] = [
    row("One change in a cloud of 30, for each node", "thirty", 30, Work::Change, 1000.0),
    Row {
        keyed: true,
        ..row("One change in a cloud of 30, with a key", "keyed", 30, Work::Change, 1000.0)
    },
    row("One change in a cloud of 100, for each node", "many", 100, Work::Change, 1200.0),
    row("20 nodes publish 200 vouchers, for each node", "vouchers", 20, Work::Vouchers, 1000.0),
    row("A grid publishes signal levels, for each delivery", "grid", 16, Work::Signals, 450.0),
    Row {
        keyed: true,
        ..row("A grid publishes signal levels, with a key", "keyedgrid", 16, Work::Signals, 450.0)
    },
    row(
        "240 unchanged entries in six types, for each delivery",
        "unchanged",
        2,
        Work::Unchanged,
        600.0,
    ),
    row("One change between two nodes", "two", 2, Work::Change, 900.0),
    Row {
        keyed: true,
        ..row("One change between two nodes, with a key", "keyedtwo", 2, Work::Change, 900.0)
    },
];

impl Row {
    fn links(&self) -> Vec<Vec<String>> {
        let names = names(self.group, self.nodes);
        if self.work != Work::Signals {
            return vec![names];
        }
        let pairs = (0..self.nodes).flat_map(|node| [(node, node + 1), (node, node + 4)]);
        let pairs = pairs.filter(|(from, to)| *to < self.nodes && (to - from == 4 || to % 4 > 0));
        pairs.map(|(from, to)| vec![names[from].clone(), names[to].clone()]).collect()
    }

    /// What a node writes in a round.
    fn batches(&self, node: usize, round: u64) -> Vec<Batch> {
        match self.work {
            Work::Change if node == round as usize % self.nodes => {
                vec![entries(&Type { expiring: false, name: "notes".into() }, 0..1, round as usize)]
            }
            Work::Unchanged if node == 0 => work::REGISTERED[..6]
                .iter()
                .map(|name| work::batch(name, work::vouchers(0)[..40].to_vec()))
                .collect(),
            Work::Change | Work::Unchanged => Vec::new(),
            Work::Vouchers => vec![work::batch(VOUCHERS, work::vouchers(0))],
            Work::Signals => {
                let links = (format!("node-{node}"), work::wifi_links(node, 4, round));
                vec![work::batch("wifi_links_info", vec![links])]
            }
        }
    }

    /// What its traffic is divided by.
    fn shares(&self) -> usize {
        match self.work {
            Work::Signals => self.nodes * (self.nodes - 1),
            _ if self.nodes == 2 => 1,
            _ => self.nodes,
        }
    }
}

/// Groups of nodes that share no link, one for each row.
pub fn layout() -> File {
    let links = ROWS.iter().flat_map(Row::links).collect();
    let mut file = File::new(Plan { links: Some(links), ..Plan::default() });
    file.config = Some("option upstream_peers 'off'".into());
    for name in ROWS.iter().filter(|row| row.keyed).flat_map(|row| names(row.group, row.nodes)) {
        let table = NodeTable { config: Some(KEY.into()), ..NodeTable::default() };
        file.nodes.insert(unplaced(name), table);
    }
    file
}

/// What the measuring needs beyond a [`Backend`].
pub trait Metered: Backend {
    /// The bytes and the packets sent on each link so far.
    fn sent(&mut self) -> Result<Vec<[u64; 2]>>;

    /// Gives a node a hook on a type, before it boots.
    fn add_hook(&mut self, node: usize, of: &Type) -> Result<()>;

    fn hook_runs(&mut self, node: usize) -> Result<u64>;

    fn pass_until(&mut self, until: Millis) -> Result<()> {
        while self.now() < until {
            self.wait(until)?;
        }
        Ok(())
    }
}

impl Metered for Mesh {
    fn sent(&mut self) -> Result<Vec<[u64; 2]>> {
        let mut sent = vec![[0; 2]; self.traffic()?.len()];
        for ((link, _), counts) in wiring::sent()? {
            sent[link] = [0, 1].map(|what| sent[link][what] + counts[what]);
        }
        Ok(sent)
    }

    fn add_hook(&mut self, node: usize, of: &Type) -> Result<()> {
        let script = format!(
            r#"cd "$SHARED_STATE_ROOT"; mkdir -p etc/shared-state/hooks/{of}
            printf '#!/bin/sh\necho >>%s/runs\n' "$PWD" >etc/shared-state/hooks/{of}/count
            chmod +x etc/shared-state/hooks/{of}/count; : >runs"#
        );
        self.shell(node, &script)?.success().map(drop)
    }

    fn hook_runs(&mut self, node: usize) -> Result<u64> {
        Ok(self.shell(node, r#"wc -l <"$SHARED_STATE_ROOT/runs""#)?.success()?.trim().parse()?)
    }
}

/// The mean of a round, with the beacons of that time.
#[derive(Debug)]
pub struct Cost {
    pub bytes: f64,
    pub packets: f64,
    /// Only of the row that has hooks.
    pub hook_runs: Option<f64>,
}

fn play(mesh: &mut dyn Metered, groups: &[Vec<usize>], round: u64) -> Result<()> {
    let (start, mut writes) = (mesh.now(), Vec::new());
    for (row, nodes) in ROWS.iter().zip(groups) {
        for (place, node) in nodes.iter().enumerate() {
            let at = start + SPREAD * place as Millis / row.nodes as Millis;
            writes.extend(row.batches(place, round).into_iter().map(|batch| (at, *node, batch)));
        }
    }
    writes.sort_by_key(|write| write.0);
    for (at, node, batch) in writes {
        mesh.pass_until(at)?;
        let ack = mesh.write(node, &batch)?;
        ensure!(ack == Ack::Done, "a write failed: {ack:?}");
    }
    mesh.pass_until(start + ROUND)?;
    for (row, nodes) in ROWS.iter().zip(groups) {
        let batches: Vec<_> = (0..row.nodes).flat_map(|node| row.batches(node, round)).collect();
        for views in mesh.read(nodes, &[batches[0].of.clone()])? {
            let shows = |(key, value): &(String, Option<String>)| {
                views[0].get(key).map(|held| &held.value) == value.as_ref()
            };
            let arrived = batches
                .iter()
                .filter(|batch| batch.of == batches[0].of)
                .flat_map(|batch| &batch.values)
                .all(shows);
            ensure!(arrived, "a write has not reached all of '{}'", row.group);
        }
    }
    Ok(())
}

/// The cost of each of [`ROWS`], on a mesh of [`layout`] that is off.
pub fn measure(mesh: &mut dyn Metered, scenario: &Scenario) -> Result<Vec<Cost>> {
    let topology = &scenario.topology;
    let group = |row: &Row| names(row.group, row.nodes).iter().map(|n| topology.node(n)).collect();
    let groups: Vec<Vec<usize>> = ROWS.iter().map(group).collect::<Result<_>>()?;
    let hooked = ROWS.iter().zip(&groups).filter(|(row, _)| row.work == Work::Vouchers);
    let hooked: Vec<usize> = hooked.flat_map(|(_, nodes)| nodes.clone()).collect();
    hooked.iter().try_for_each(|node| mesh.add_hook(*node, &work::type_of(VOUCHERS)))?;
    mesh.power_on(&groups.concat())?;
    play(mesh, &groups, 0)?;
    mesh.pass_until(mesh.now() + CALM)?;
    let read = |mesh: &mut dyn Metered| -> Result<_> {
        let runs: u64 = hooked.iter().map(|node| mesh.hook_runs(*node)).sum::<Result<_>>()?;
        Ok((mesh.sent()?, runs))
    };
    let before = read(mesh)?;
    ensure!(before.1 >= hooked.len() as u64, "the hooks have not run for the first list");
    (1..=ROUNDS).try_for_each(|round| play(mesh, &groups, round))?;
    let after = read(mesh)?;
    let cost = |(row, nodes): (&Row, &Vec<usize>)| {
        let links = topology.links.iter().enumerate().filter(|(_, l)| nodes.contains(&l.nodes[0]));
        let mean = |total: u64| total as f64 / (ROUNDS as usize * row.shares()) as f64;
        let [bytes, packets] = [0, 1].map(|what| {
            mean(links.clone().map(|(link, _)| after.0[link][what] - before.0[link][what]).sum())
        });
        let hook_runs = (row.work == Work::Vouchers).then(|| mean(after.1 - before.1));
        Cost { bytes, packets, hook_runs }
    };
    Ok(ROWS.iter().zip(&groups).map(cost).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::Sim;

    impl Metered for Sim {
        fn sent(&mut self) -> Result<Vec<[u64; 2]>> {
            let mut sent = vec![[0; 2]; self.traffic()?.len()];
            for ((link, ..), counts) in self.flows() {
                sent[*link] = [0, 1].map(|what| sent[*link][what] + counts[what]);
            }
            Ok(sent)
        }

        fn add_hook(&mut self, node: usize, _: &Type) -> Result<()> {
            self.afflict(node, crate::backend::Affliction::Hooks(50, 0))
        }

        fn hook_runs(&mut self, node: usize) -> Result<u64> {
            Ok(Sim::hook_runs(self, node))
        }
    }

    #[test]
    fn each_piece_of_work_stays_within_its_bytes() {
        assert!((1050..1150).contains(&work::wifi_links(0, 4, 0).to_string().len()));
        for seed in 0..3 {
            let mut scenario =
                Scenario::from_file(File { seed: Some(seed), ..layout() }, "busy").unwrap();
            scenario.topology.links.iter_mut().for_each(|link| link.cloud = link.nodes.len() > 2);
            let mut sim = Sim::new(&scenario).unwrap();
            sim.unwatch();
            let costs = measure(&mut sim, &scenario).unwrap();
            for (row, cost) in ROWS.iter().zip(&costs) {
                println!("{}: {cost:?}", row.title);
                assert!(cost.bytes <= row.target && cost.hook_runs.is_none_or(|runs| runs == 0.0));
            }
            assert!(costs[2].bytes <= 1.2 * costs[0].bytes);
        }
    }
}
