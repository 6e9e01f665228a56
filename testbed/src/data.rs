//! What the runner gives to nodes and gets from them.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Map, Value, json};

/// Milliseconds since the run began.
pub type Millis = i64;

/// The seconds in one unit of Lua's `bleachTTL`, which is how often cron runs `bleach`.
pub const BLEACH_SECONDS: u32 = 120;
/// Seconds between a C++ node's rounds of its neighbours, as the field configures it.
pub const CPP_ROUND: u32 = 30;
/// Seconds between a Lua node's rounds of its neighbours, which a cron job starts.
pub const LUA_ROUND: u32 = 300;

/// Bytes and packets by link, sender and receiver. A multicast has no receiver.
pub type Flows = BTreeMap<(usize, usize, Option<usize>), [u64; 2]>;

/// A type's kind and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Type {
    pub expiring: bool,
    pub name: String,
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name)
    }
}

/// One insert or one removal.
#[derive(Clone, Debug)]
pub struct Batch {
    pub of: Type,
    /// Keys with JSON text, or all with none for a removal.
    pub values: Vec<(String, Option<String>)>,
    /// Seconds, in an expiring type.
    pub ttl: Option<u32>,
}

impl Batch {
    /// The command, and its standard input.
    pub fn input(&self) -> (&'static str, String) {
        let quote = |key: &str| Value::from(key).to_string();
        let members = self.values.iter().map(|(key, value)| match value {
            Some(value) => format!("{}:{value}", quote(key)),
            None => quote(key),
        });
        let members = members.collect::<Vec<_>>().join(",");
        if self.values.iter().all(|(_, value)| value.is_none()) {
            ("remove", format!("[{members}]"))
        } else {
            ("insert", format!("{{{members}}}"))
        }
    }
}

/// Which command makes a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Manner {
    /// `insert` or `remove`.
    Plain,
    /// `set` of one multiwriter key.
    Set,
    /// `set --merge`.
    Merge,
    /// `set --if-changes`.
    IfChanges(u64),
    /// `set --if-version`.
    IfVersion(String),
}

/// What a node said to a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ack {
    Done,
    /// It had none of the keys that it was to remove.
    Absent,
    Refused(String),
    /// Nothing: it lost power first.
    Unknown,
}

/// What a node shows under a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Held {
    /// JSON text.
    pub value: String,
    pub author: String,
}

/// A type as a node shows it.
pub type View = BTreeMap<String, Held>;

/// A row of `conflicts`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Conflict {
    /// Canonical JSON, or none for a removal.
    pub value: Option<String>,
    pub author: String,
    /// Whether it names a rival that it has lost to.
    pub has_lost: bool,
}

/// The rows of one type, by key.
pub type Conflicts = BTreeMap<String, Vec<Conflict>>;

/// Reads what `conflicts --json` prints, into the rows of each type.
pub fn conflicts(json: &str) -> serde_json::Result<BTreeMap<String, Conflicts>> {
    let mut types: BTreeMap<String, Conflicts> = BTreeMap::new();
    for row in serde_json::from_str::<Vec<Value>>(json)? {
        let text = |name| row[name].as_str().unwrap_or_default().to_owned();
        let rows = types.entry(text("type")).or_default().entry(text("key")).or_default();
        let value = (row["event"] != "removed").then(|| row["value"].to_string());
        rows.push(Conflict { value, author: text("author"), has_lost: row["lost_to"].is_string() });
        rows.sort();
    }
    Ok(types)
}

/// All that a user sees of a type on one node.
#[derive(Clone, Debug, Default)]
pub struct Picture {
    pub shown: View,
    pub listed: Conflicts,
}

/// One spelling for all the ways to write a JSON value.
pub fn canonical(json: &str) -> String {
    serde_json::from_str::<Value>(json).map_or_else(|_| json.into(), |v| v.to_string())
}

/// A value after Lua has read and written it.
pub fn relayed(value: Value) -> Value {
    match value {
        Value::Object(members) => {
            let kept = members.into_iter().filter(|(_, member)| !member.is_null());
            let kept: Map<_, _> = kept.map(|(name, member)| (name, relayed(member))).collect();
            if kept.is_empty() { json!([]) } else { kept.into() }
        }
        Value::Array(mut items) => {
            while items.pop_if(|item| item.is_null()).is_some() {}
            items.into_iter().map(relayed).collect()
        }
        Value::String(text) => text.split('\0').next().unwrap_or_default().into(),
        Value::Number(number) => {
            // It reads integers as signed, and then holds every number as a double.
            let most = if number.is_u64() { i64::MAX as f64 } else { f64::MAX };
            let double = number.as_f64().unwrap_or_default().min(most);
            let whole = double.fract() == 0.0 && double.abs() < i64::MAX as f64;
            if whole { json!(double as i64) } else { json!(double) }
        }
        other => other,
    }
}

/// The [`canonical`] spelling of a value that has crossed a Lua node.
pub fn through_lua(json: &str) -> String {
    serde_json::from_str(json).map_or_else(|_| json.into(), |value| relayed(value).to_string())
}
