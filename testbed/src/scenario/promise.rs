//! The promises that a run is checked against, by the names that scenario files use.

use serde::{Deserialize, Serialize};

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
    Closed,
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

    /// As a scenario writes it.
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }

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
            Self::Closed => "a closed mesh shows nothing new to an outsider",
            Self::PlugIns => "no hook or publisher is failing",
        }
    }
}

pub type Violation = (Check, String);
