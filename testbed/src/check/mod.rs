//! The promises, checked against the [`History`] alone. Nothing here reads the product's records,
//! counters or constants. Whatever is excused is in [`exceptions`].

mod agreement;
mod case;
mod exceptions;
mod expiring;
mod follow;
mod multiwriter;
mod protected;
#[cfg(test)]
mod tests;

pub use agreement::Mesh;
use case::Case;
use expiring::Expiring;
use multiwriter::Multiwriter;
use serde::{Deserialize, Serialize};

use crate::data::Millis;
use crate::history::History;
use crate::scenario::Scenario;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Agreement,
    Exact,
    Lost,
    Resurrected,
    Backwards,
    Expiry,
    Hooks,
    Confirmed,
    Dials,
    PlugIns,
    Conflicts,
    Trusted,
}

impl Check {
    /// Those that are made from the history, on every backend.
    pub const OF_HISTORY: [Self; 7] = [
        Self::Agreement,
        Self::Exact,
        Self::Lost,
        Self::Resurrected,
        Self::Backwards,
        Self::Expiry,
        Self::Conflicts,
    ];
    /// Those that only the simulator can make, since it sees all that a node does.
    pub const OF_CONDUCT: [Self; 3] = [Self::Hooks, Self::Confirmed, Self::Dials];

    pub fn promise(self) -> &'static str {
        match self {
            Self::Agreement => "nodes that reach each other agree",
            Self::Exact => "every value shown was written",
            Self::Lost => "no acknowledged write is lost",
            Self::Resurrected => "nothing is resurrected",
            Self::Backwards => "no value goes backwards",
            Self::Expiry => "entries expire on time",
            Self::Hooks => "hooks run at their pace",
            Self::Confirmed => "what is confirmed is stored on a neighbour",
            Self::Dials => "a peer that refuses is left in peace",
            Self::Conflicts => "what is listed as a conflict has really lost",
            Self::Trusted => "only what an allowed node has signed counts",
            Self::PlugIns => "no hook or publisher is failing",
        }
    }
}

pub type Violation = (Check, String);

/// Every broken promise but agreement. `settled` are the nodes that have had all that they will get
/// by `end`.
pub fn violations(
    history: &History,
    scenario: &Scenario,
    settled: &[Vec<usize>],
    end: Millis,
) -> Vec<Violation> {
    let mut found = Vec::new();
    for (of, tracks) in history.types.iter().filter(|(of, _)| !scenario.is_scripted(&of.name)) {
        let keys = tracks.iter().map(|(key, track)| Case::new(history, scenario, of, key, track));
        let cases: Vec<Case<'_>> = keys.collect();
        found.extend(match of.expiring {
            true => follow::judge::<Expiring>(cases, settled, end),
            false => follow::judge::<Multiwriter>(cases, settled, end),
        });
    }
    found
}
