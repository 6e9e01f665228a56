//! The steps of a scenario. `docs/testbed/scenarios.md` describes each.

use serde::{Deserialize, Serialize};

/// One node, several, or `"*"` for all.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(untagged, expecting = "expected a node's name, a list of names, or \"*\" for all")]
pub enum Names {
    One(String),
    Many(Vec<String>),
}

impl Default for Names {
    fn default() -> Self {
        Self::One("*".into())
    }
}

impl Names {
    /// The names, or none for all.
    pub fn listed(&self) -> Option<&[String]> {
        match self {
            Self::One(name) if name == "*" => None,
            Self::One(name) => Some(std::slice::from_ref(name)),
            Self::Many(names) => Some(names),
        }
    }

    fn is_all(&self) -> bool {
        self.listed().is_none()
    }
}

impl std::fmt::Display for Names {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.listed().map_or("all".into(), |names| names.join(", ")))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Step {
    Say(String),
    Wait(f64),
    Write(Write),
    Remove {
        on: Names,
        r#type: String,
        key: String,
        count: Option<usize>,
        outcome: Option<Allowed>,
    },
    Drop {
        on: Names,
        r#type: String,
        outcome: Option<Allowed>,
    },
    Purge {
        on: Names,
        r#type: String,
        outcome: Option<Allowed>,
    },
    Clear {
        on: Names,
        r#type: String,
        outcome: Option<Allowed>,
    },
    Forget {
        on: Names,
        node: String,
        outcome: Option<Allowed>,
    },
    Allow {
        on: Names,
        r#type: String,
        nodes: Names,
        outcome: Option<Allowed>,
    },
    Revoke {
        on: Names,
        node: String,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        discard: bool,
        outcome: Option<Allowed>,
    },
    Close {
        on: Names,
        outcome: Option<Allowed>,
    },
    Open {
        on: Names,
        outcome: Option<Allowed>,
    },
    Admit {
        on: Names,
        nodes: Names,
        outcome: Option<Allowed>,
    },
    Steal(Names),
    Lie(Lie),
    Confirm {
        on: Names,
        r#type: String,
        /// The seconds of `--wait`.
        wait: u32,
        /// Whether it is `--wait-all`.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        all: bool,
        outcome: Option<Allowed>,
    },
    Load {
        on: Names,
        file: String,
    },
    Cut(Names),
    Heal(Names),
    Partition(Vec<String>),
    Interrupt {
        link: Names,
        after_bytes: u32,
    },
    Unplug(Names),
    Plug(Names),
    Loss {
        #[serde(default, skip_serializing_if = "Names::is_all")]
        link: Names,
        percent: u8,
        from: Option<String>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        multicast_only: bool,
    },
    Rate {
        #[serde(default, skip_serializing_if = "Names::is_all")]
        link: Names,
        kbit: u32,
    },
    Delay {
        #[serde(default, skip_serializing_if = "Names::is_all")]
        link: Names,
        ms: u32,
        #[serde(default)]
        jitter_ms: u32,
    },
    Mtu {
        #[serde(default, skip_serializing_if = "Names::is_all")]
        link: Names,
        bytes: u16,
    },
    PowerOff(Names),
    PowerOn(Names),
    Wipe(Names),
    Backup(Names),
    Restore(Names),
    Clone {
        from: String,
        on: Names,
    },
    Damage(Damage),
    Restart(Names),
    CutWhileWriting(Stream),
    Clock {
        on: Names,
        year: u16,
    },
    Drift {
        on: Names,
        ppm: i16,
    },
    Flash {
        on: Names,
        free_kib: u32,
    },
    SlowFlash {
        on: Names,
        ms: u16,
    },
    Hooks {
        on: Names,
        ms: u32,
        /// The percentage of runs that fail.
        #[serde(default)]
        failing: u8,
    },
    Firewall {
        on: Names,
        closed: bool,
    },
    Freeze(Names),
    Thaw(Names),
    Configure {
        on: Names,
        config: String,
    },
    Install {
        on: Names,
        from: String,
        to: Option<String>,
    },
    Upgrade {
        on: Names,
        /// Without it, the one under test.
        binary: Option<String>,
    },
    Run {
        on: Names,
        script: String,
    },
    Meter(Names),
    ExpectAgreement {
        within: Option<f64>,
    },
    ExpectValue(Expected),
    ExpectGone {
        #[serde(default, skip_serializing_if = "Names::is_all")]
        on: Names,
        r#type: String,
        key: String,
        within: Option<f64>,
    },
    ExpectEntries {
        #[serde(default, skip_serializing_if = "Names::is_all")]
        on: Names,
        r#type: String,
        count: usize,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        or_more: bool,
        within: Option<f64>,
    },
    ExpectConflicts {
        #[serde(default, skip_serializing_if = "Names::is_all")]
        on: Names,
        r#type: String,
        count: usize,
        within: Option<f64>,
    },
    ExpectRoutes {
        within: Option<f64>,
    },
    ExpectQuiet(f64),
    ExpectTraffic {
        #[serde(default, skip_serializing_if = "Names::is_all")]
        link: Names,
        at_most: Option<u64>,
        /// Of the compact JSON of all that the scenario loads.
        percent_of_loaded: Option<u8>,
    },
    ExpectLog {
        on: Names,
        contains: String,
        times: Option<usize>,
    },
    ExpectOutput {
        on: Names,
        script: String,
        contains: Option<String>,
        equals: Option<String>,
        within: Option<f64>,
    },
}

/// An insert. `{node}` in the key or the value is the writer's name, and `{n}` counts to `count`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Write {
    pub on: Names,
    pub r#type: String,
    pub key: String,
    pub value: Option<serde_json::Value>,
    /// The value as JSON text, for what TOML cannot say.
    pub json: Option<String>,
    /// The size of a random value, which is the same for the same key and `seed`.
    pub bytes: Option<usize>,
    pub seed: Option<u64>,
    pub count: Option<usize>,
    pub ttl: Option<u32>,
    /// It is made with `set`, on this condition.
    pub set: Option<Condition>,
    /// The value is a patch, for `set --merge`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub merge: bool,
    /// The seconds between reading the key for that and writing it.
    pub after: Option<f64>,
    pub outcome: Option<Allowed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Always,
    IfChanges,
    IfVersion,
}

/// What a stolen router offers under a key. Without `json`, that is a removal.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Lie {
    pub on: Names,
    pub r#type: String,
    pub key: String,
    pub json: Option<String>,
    pub how: Untruth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Untruth {
    Backdated,
    Inflated,
    Impostor,
    Unsigned,
    Altered,
    Replayed,
    UnsignedDrop,
    SweepingDrop,
    Policy,
}

impl Untruth {
    /// Whether it has the thief's good signature, and so counts until he is revoked.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::Backdated | Self::Inflated | Self::Impostor | Self::SweepingDrop)
    }
}

/// Damage to one file of a node's multiwriter store.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Damage {
    pub on: Names,
    /// Such as `nodes.json`. Without it, the scenario's seed picks one of those that there are.
    pub file: Option<String>,
    /// The byte to flip a bit of, counted round the file's end.
    pub flip: Option<usize>,
    /// How many bytes to cut off its end.
    pub cut: Option<usize>,
}

/// How a write may end, other than by succeeding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Allowed {
    Error,
    Any,
}

/// Writes, one after the other, until the power goes. The nodes stay off after the last cut.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Stream {
    pub on: Names,
    pub r#type: String,
    /// How many keys each node takes turns to write.
    pub keys: usize,
    pub bytes: usize,
    /// How often to cut.
    pub times: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Expected {
    #[serde(default, skip_serializing_if = "Names::is_all")]
    pub on: Names,
    pub r#type: String,
    pub key: String,
    pub value: Option<serde_json::Value>,
    pub json: Option<String>,
    pub author: Option<String>,
    pub within: Option<f64>,
}

/// The JSON text of a step's `value` or `json`.
pub fn json_of(value: &Option<serde_json::Value>, json: &Option<String>) -> Option<String> {
    json.clone().or_else(|| value.as_ref().map(ToString::to_string))
}
