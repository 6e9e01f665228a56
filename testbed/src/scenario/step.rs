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

/// What only some backends, or some of their nodes, can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ability {
    Clock,
    Drift,
    Delay,
    Shell,
    Routes,
    Unplug,
    Mtu,
    /// Cutting a link at a certain byte.
    Interrupt,
    /// Copying and changing the files on flash.
    Store,
    /// Having an [`Affliction`](crate::backend::Affliction).
    Affliction,
    /// `--wait` and the commands for the whole mesh, which upstream's programs lack.
    Confirm,
    /// Running another binary.
    Upgrade,
}

impl Step {
    /// The word that names the step in a file, and what follows it.
    pub fn parts(&self) -> (String, serde_json::Value) {
        match serde_json::to_value(self) {
            Ok(serde_json::Value::Object(step)) => step.into_iter().next().unwrap_or_default(),
            _ => Default::default(),
        }
    }

    pub fn name(&self) -> String {
        self.parts().0
    }

    /// The nodes that it acts on or looks at.
    pub fn nodes(&self) -> Option<&Names> {
        match self {
            Self::Write(Write { on, .. })
            | Self::CutWhileWriting(Stream { on, .. })
            | Self::ExpectValue(Expected { on, .. })
            | Self::Remove { on, .. }
            | Self::Drop { on, .. }
            | Self::Purge { on, .. }
            | Self::Clear { on, .. }
            | Self::Forget { on, .. }
            | Self::Allow { on, .. }
            | Self::Revoke { on, .. }
            | Self::Steal(on)
            | Self::Lie(Lie { on, .. })
            | Self::Confirm { on, .. }
            | Self::Load { on, .. }
            | Self::SlowFlash { on, .. }
            | Self::Hooks { on, .. }
            | Self::Firewall { on, .. }
            | Self::Freeze(on)
            | Self::Thaw(on)
            | Self::PowerOff(on)
            | Self::PowerOn(on)
            | Self::Wipe(on)
            | Self::Backup(on)
            | Self::Restore(on)
            | Self::Clone { on, .. }
            | Self::Damage(Damage { on, .. })
            | Self::Restart(on)
            | Self::Clock { on, .. }
            | Self::Drift { on, .. }
            | Self::Flash { on, .. }
            | Self::Configure { on, .. }
            | Self::Install { on, .. }
            | Self::Upgrade { on, .. }
            | Self::Run { on, .. }
            | Self::ExpectGone { on, .. }
            | Self::ExpectConflicts { on, .. }
            | Self::ExpectEntries { on, .. }
            | Self::ExpectLog { on, .. }
            | Self::ExpectOutput { on, .. } => Some(on),
            _ => None,
        }
    }

    /// The links that it acts on or looks at.
    pub fn links(&self) -> Option<&Names> {
        match self {
            Self::Cut(link)
            | Self::Heal(link)
            | Self::Unplug(link)
            | Self::Plug(link)
            | Self::Meter(link)
            | Self::Interrupt { link, .. }
            | Self::Loss { link, .. }
            | Self::Rate { link, .. }
            | Self::Delay { link, .. }
            | Self::Mtu { link, .. }
            | Self::ExpectTraffic { link, .. } => Some(link),
            _ => None,
        }
    }

    /// The type that it writes or looks at.
    pub fn type_name(&self) -> Option<&str> {
        match self {
            Self::Write(Write { r#type, .. })
            | Self::CutWhileWriting(Stream { r#type, .. })
            | Self::ExpectValue(Expected { r#type, .. })
            | Self::Remove { r#type, .. }
            | Self::Drop { r#type, .. }
            | Self::Purge { r#type, .. }
            | Self::Clear { r#type, .. }
            | Self::Allow { r#type, .. }
            | Self::Lie(Lie { r#type, .. })
            | Self::Confirm { r#type, .. }
            | Self::ExpectGone { r#type, .. }
            | Self::ExpectConflicts { r#type, .. }
            | Self::ExpectEntries { r#type, .. } => Some(r#type),
            _ => None,
        }
    }

    /// The name of the file that it reads.
    pub fn file_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Load { file, .. } | Self::Install { from: file, .. } => Some(file),
            Self::Upgrade { binary, .. } => binary.as_mut(),
            _ => None,
        }
    }

    pub fn is_expectation(&self) -> bool {
        self.name().starts_with("expect_")
    }

    /// The seconds that it waits, or may wait.
    pub fn seconds(&self) -> Option<f64> {
        match self {
            Self::Wait(seconds) | Self::ExpectQuiet(seconds) => Some(*seconds),
            Self::Write(write) => write.after,
            Self::ExpectAgreement { within }
            | Self::ExpectValue(Expected { within, .. })
            | Self::ExpectGone { within, .. }
            | Self::ExpectConflicts { within, .. }
            | Self::ExpectEntries { within, .. }
            | Self::ExpectRoutes { within }
            | Self::ExpectOutput { within, .. } => *within,
            _ => None,
        }
    }

    /// Whether it leaves its nodes off, whether they were on or not.
    pub fn switches_off(&self) -> bool {
        use Step::*;
        matches!(self, PowerOff(_) | Wipe(_) | Restore(_) | Clone { .. } | Damage(_))
    }

    pub fn needs(&self) -> Option<Ability> {
        match self {
            Self::Clock { .. } => Some(Ability::Clock),
            Self::Drift { .. } => Some(Ability::Drift),
            Self::Delay { .. } => Some(Ability::Delay),
            Self::Install { .. } | Self::Run { .. } | Self::ExpectOutput { .. } => {
                Some(Ability::Shell)
            }
            Self::Upgrade { .. } => Some(Ability::Upgrade),
            Self::ExpectRoutes { .. } => Some(Ability::Routes),
            Self::Unplug(_) => Some(Ability::Unplug),
            Self::Confirm { .. } | Self::Drop { .. } | Self::Purge { .. } | Self::Forget { .. } => {
                Some(Ability::Confirm)
            }
            Self::Allow { .. } | Self::Revoke { .. } | Self::Steal(_) => Some(Ability::Confirm),
            Self::Clear { .. } | Self::Write(Write { set: Some(_), .. }) => Some(Ability::Confirm),
            Self::Interrupt { .. } => Some(Ability::Interrupt),
            Self::Lie(_)
            | Self::SlowFlash { .. }
            | Self::Hooks { .. }
            | Self::Firewall { .. }
            | Self::Freeze(_)
            | Self::Thaw(_) => Some(Ability::Affliction),
            Self::Mtu { .. } => Some(Ability::Mtu),
            Self::Backup(_) | Self::Restore(_) | Self::Clone { .. } | Self::Damage(_) => {
                Some(Ability::Store)
            }
            _ => None,
        }
    }
}
