//! How a mesh stood when its run ended, and which of its nodes could not be looked at.

use std::collections::BTreeMap;

use crate::backend::Conditions;
use crate::check::Uncompared;
use crate::data::{CPP_ROUND, LUA_ROUND, Millis};
use crate::history::History;
use crate::scenario::{Program, Scenario};
use crate::text::listed;

pub const OFF: &str = "off";
pub const FROZEN: &str = "frozen";
pub const NO_MULTIWRITER: &str = "C++, which has no multiwriter types";
pub const UPSTREAM: &str = "upstream's program";

pub struct Ending {
    /// For each node, why it did not answer, if it did not.
    pub absent: Vec<Option<&'static str>>,
    /// For each link, for each of its nodes.
    pub links: Vec<Vec<Conditions>>,
    /// The groups of nodes that could reach each other.
    pub parts: Vec<Vec<usize>>,
    /// Whether the nodes have had all that they will get, so that their end state was judged.
    pub is_settled: bool,
    pub partly_compared: Uncompared,
    /// The index of the step that failed, and the node on which its expectation did not hold.
    pub failed_step: Option<(usize, Option<usize>)>,
}

/// Why a node was compared with no other, if it was not. `parts` are the groups that were compared.
pub fn uncompared(parts: &[Vec<usize>], node: usize) -> Option<&'static str> {
    match parts.iter().find(|part| part.contains(&node)) {
        None => Some("stolen, or shut out"),
        Some(part) => (part.len() == 1).then_some("in reach of no other node"),
    }
}

/// Says so if a node cannot hold a type that others in its part have.
pub fn lacks_types(
    scenario: &Scenario,
    history: &History,
    parts: &[Vec<usize>],
    node: usize,
) -> Option<&'static str> {
    let part = parts.iter().find(|part| part.contains(&node))?;
    let holds = |node: usize, of| history.program(scenario, node).holds(of);
    let mut types = history.types.iter().filter(|(_, keys)| !keys.is_empty());
    types
        .any(|(of, _)| !holds(node, of) && part.iter().any(|other| holds(*other, of)))
        .then_some(NO_MULTIWRITER)
}

/// Names the nodes that there is a reason to leave out: `without a and b (off)`.
pub fn without(
    scenario: &Scenario,
    reason: impl Fn(usize) -> Option<&'static str>,
) -> Option<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, node) in scenario.nodes.iter().enumerate() {
        reason(index).into_iter().for_each(|why| groups.entry(why).or_default().push(&node.name));
    }
    let group = |(why, names): (&str, Vec<&String>)| format!("without {} ({why})", listed(names));
    (!groups.is_empty()).then(|| Vec::from_iter(groups.into_iter().map(group)).join(", "))
}

/// How long a node of upstream's can take to pass an entry on. Real nodes that keep the testbed's own
/// quick pace count as 0.
pub fn round(scenario: &Scenario, history: &History, node: usize) -> Millis {
    let seconds = match (history.program(scenario, node), history.is_complete) {
        (Program::Native, _) => 0,
        (_, false) => scenario.file.upstream_interval.map_or(0, |seconds| seconds.get().into()),
        (Program::Cpp, true) => CPP_ROUND,
        (_, true) => LUA_ROUND,
    };
    Millis::from(seconds) * 1000
}
