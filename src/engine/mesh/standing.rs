//! What `nodes` has found of each node: as a table, as figures, and as the verdict of `--check`.

use crate::codec::json;
use crate::control::Format;
use crate::error::{Error, OneLine, Result, exit};
use crate::node::columns::{Cell, Columns};
use crate::node::commands::metrics::{family, labels};
use crate::node::naming::Named;
use crate::time::Instant;
use crate::trust::membership::fingerprint;

/// The last is only in JSON, where a node that asks to join has a row.
const COLUMNS: [&str; 9] = [
    "name",
    "version",
    "reachable",
    "in_step",
    "last_heard",
    "problems",
    "id",
    "fingerprint",
    "asking",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Reachable {
        in_step: bool,
    },
    Unreachable,
    /// Nobody can ask it.
    Unknown,
}

impl Health {
    fn is_reachable(self) -> Option<bool> {
        (self != Self::Unknown).then_some(self != Self::Unreachable)
    }

    fn is_in_step(self) -> Option<bool> {
        (self != Self::Unknown).then_some(self == Self::Reachable { in_step: true })
    }
}

pub struct Standing {
    pub name: String,
    /// The name, with the ID if it has a namesake.
    pub label: String,
    pub id: String,
    pub version: String,
    pub public_key: String,
    pub health: Health,
    pub heard: Option<Instant>,
    pub problems: Vec<String>,
}

pub fn table(nodes: &[Standing], askers: &[Named], format: Format, now: Instant) -> String {
    let (mut rows, mut lines) = (Vec::new(), String::new());
    for node in nodes {
        for problem in &node.problems {
            lines += &format!("\nProblem on {}: {}", OneLine(&node.label), OneLine(problem));
        }
        rows.push(vec![
            Cell::text(&node.name),
            Cell::text(&node.version),
            node.health.is_reachable().map_or(Cell::Absent, Cell::Flag),
            node.health.is_in_step().map_or(Cell::Absent, Cell::Flag),
            Cell::since(node.heard, now),
            match format {
                Format::Json => Cell::Json(json::strings(&node.problems)),
                Format::Text => Cell::Number(node.problems.len() as u64),
            },
            Cell::text(&node.id),
            Cell::text(fingerprint(&node.public_key)),
            Cell::Flag(false),
        ]);
    }
    for asker in askers {
        lines += &format!("\nAsking to join: {}", OneLine(&asker.label()));
        rows.extend((format == Format::Json).then(|| {
            vec![
                Cell::text(&asker.name),
                Cell::Absent,
                Cell::Absent,
                Cell::Absent,
                Cell::Absent,
                Cell::Json("[]".into()),
                Cell::Absent,
                Cell::text(fingerprint(&asker.key)),
                Cell::Flag(true),
            ]
        }));
    }
    match format {
        Format::Json => Columns { names: &COLUMNS, rows }.json(),
        Format::Text => Columns { names: &COLUMNS[..COLUMNS.len() - 1], rows }.plain("") + &lines,
    }
}

pub fn metrics(nodes: &[Standing], askers: &[Named], now: Instant) -> String {
    let mut text = String::new();
    for (name, count) in [("nodes", nodes.len()), ("nodes_asking", askers.len())] {
        family(&mut text, name, &mut [(String::new(), count as u64)].into_iter());
    }
    let mut by_node = |name, figure: &dyn Fn(&Standing) -> Option<u64>| {
        let sample = |node: &Standing| Some((labels("node", &node.name, &node.id), figure(node)?));
        family(&mut text, name, &mut nodes.iter().filter_map(sample));
    };
    by_node("node_reachable", &|node| node.health.is_reachable().map(u64::from));
    by_node("node_in_step", &|node| node.health.is_in_step().map(u64::from));
    by_node("node_problems", &|node| Some(node.problems.len() as u64));
    by_node("node_silent_seconds", &|node| Some((now - node.heard?).secs()));
    text
}

pub fn check(nodes: &[Standing]) -> Result<()> {
    let mut faults = Vec::new();
    for node in nodes {
        let fault = match node.health {
            Health::Unreachable => "is unreachable",
            Health::Reachable { in_step: false } => "is out of step",
            _ if !node.problems.is_empty() => "has a problem",
            _ => continue,
        };
        faults.push(format!("{} {fault}", node.label));
    }
    if faults.is_empty() { Ok(()) } else { Err(Error::new(exit::FAILURE, faults.join(", "))) }
}
