//! What upstream's two programs do with state, faults included.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::capture::{self, lua_map};
use crate::data::{Ack, BLEACH_SECONDS, Batch, Held, Type, View, relayed};
use crate::scenario::Program;

/// Entries by key, in Lua's shape. A C++ node's `bleachTTL` counts seconds.
type Entries = BTreeMap<String, Value>;

pub struct Model {
    pub program: Program,
    hostname: String,
    pub types: BTreeMap<Type, Entries>,
    /// Seconds that it has run, from a random start.
    pub age: u32,
    /// Lua never seeds its random numbers, so every write draws the same: 1, with musl.
    fortune: u32,
}

fn ttl(entry: &Value) -> i64 {
    entry["bleachTTL"].as_i64().unwrap_or_default()
}

impl Model {
    pub fn new(program: Program, hostname: &str) -> Self {
        Self { program, hostname: hostname.into(), types: BTreeMap::new(), age: 0, fortune: 1 }
    }

    /// Drops what is in RAM and, if `all`, what is on flash too.
    pub fn forget(&mut self, all: bool) {
        self.types.retain(|of, _| !of.expiring && !all);
    }

    pub fn write(&mut self, batch: &Batch) -> Ack {
        let (is_lua, removes) = (self.program == Program::Lua, batch.input().0 == "remove");
        if !self.program.holds(&batch.of) || (removes && !(is_lua && batch.of.expiring)) {
            return Ack::Refused("upstream has no such command".into());
        }
        let entries = self.types.entry(batch.of.clone()).or_default();
        for (key, text) in &batch.values {
            let data = text.as_deref().and_then(|text| serde_json::from_str(text).ok());
            let data: Value = data.unwrap_or_default();
            let data = if is_lua { relayed(data) } else { data };
            let held = entries.get(key);
            let same = held.map_or(&Value::Null, |held| &held["data"]) == &data;
            if is_lua
                && ((data.is_null() && !removes) || (same && (removes || batch.ttl.is_none())))
            {
                continue;
            }
            let mut entry = match batch.ttl {
                Some(ttl) if is_lua => json!({"bleachTTL": ttl.div_ceil(BLEACH_SECONDS)}),
                Some(ttl) => json!({"bleachTTL": ttl}),
                None => {
                    let changes = held.and_then(|held| held["changes"].as_i64());
                    let changes = changes.map_or(0, |changes| changes + 1);
                    json!({"changes": changes, "fortune": self.fortune, "lastModified": 0})
                }
            };
            entry["author"] = self.hostname.as_str().into();
            if !removes {
                entry["data"] = data;
            }
            entries.insert(key.clone(), entry);
        }
        Ack::Done
    }

    /// Takes one unit off every TTL. Returns whether an entry ended.
    pub fn bleach(&mut self) -> bool {
        let mut ended = false;
        for (_, entries) in self.types.iter_mut().filter(|(of, _)| of.expiring) {
            entries.retain(|_, entry| {
                entry["bleachTTL"] = (ttl(entry) - 1).into();
                ended |= ttl(entry) < 1;
                ttl(entry) > 0
            });
        }
        ended
    }

    /// Its state, as it sends it.
    pub fn offer(&self, of: &Type) -> String {
        let entries = self.types.get(of).cloned().unwrap_or_default();
        if self.program == Program::Lua {
            return if entries.is_empty() { "[]".into() } else { json!(entries).to_string() };
        }
        let row = |(key, entry): (String, Value)| {
            let ttl = json!({"xint64": ttl(&entry), "xstr64": ttl(&entry).to_string()});
            json!({"key": key, "value": {"mAuthor": entry["author"], "mTtl": ttl, "mData": entry["data"]}})
        };
        json!({"stateSlice": entries.into_iter().map(row).collect::<Vec<_>>()}).to_string()
    }

    /// Merges a peer's state.
    pub fn merge(&mut self, of: &Type, state: &str) {
        if self.program == Program::Lua {
            return self.merge_as_lua(of, lua_map(state).unwrap_or_default());
        }
        let rows = serde_json::from_str::<Value>(state).unwrap_or_default()["stateSlice"].take();
        let entries = self.types.entry(of.clone()).or_default();
        for row in rows.as_array().into_iter().flatten() {
            // It loses every entry after one that it cannot read.
            let Ok(read) = capture::dump(&json!([row]).to_string()) else { break };
            for (key, lease) in read {
                let seconds = i64::from(lease.seconds);
                let yields = |held: &Value| {
                    ttl(held) == seconds
                        || (ttl(held) < seconds && held["author"] != *self.hostname)
                };
                if entries.get(&key).is_none_or(yields) {
                    let entry =
                        json!({"bleachTTL": seconds, "author": lease.author, "data": lease.data});
                    entries.insert(key, entry);
                }
            }
        }
    }

    fn merge_as_lua(&mut self, of: &Type, theirs: Entries) {
        let rank = |entry: &Value| match of.expiring {
            true => Some((entry["bleachTTL"].as_i64()?, 0)),
            false => Some((entry["changes"].as_i64()?, entry["fortune"].as_i64().unwrap_or(0))),
        };
        // It crashes on an entry that it cannot rank, and saves nothing.
        if theirs.values().any(|entry| rank(entry).is_none()) {
            return;
        }
        let entries = self.types.entry(of.clone()).or_default();
        for (key, entry) in theirs {
            let alive = !of.expiring || ttl(&entry) > 0;
            if alive && entries.get(&key).is_none_or(|held| rank(held) < rank(&entry)) {
                entries.insert(key, relayed(entry));
            }
        }
    }

    /// Takes a state in Lua's shape as its own.
    pub fn load(&mut self, of: &Type, state: &str) {
        let mut entries: Entries = lua_map(state).unwrap_or_default();
        if self.program == Program::Cpp {
            let seconds = |entry: &Value| ttl(entry) * i64::from(BLEACH_SECONDS);
            entries.values_mut().for_each(|entry| entry["bleachTTL"] = seconds(entry).into());
        }
        if self.program.holds(of) {
            self.merge_as_lua(of, entries);
        }
    }

    pub fn view(&self, of: &Type) -> View {
        let held = |(key, entry): (&String, &Value)| {
            let author = entry["author"].as_str().unwrap_or_default().into();
            Some((key.clone(), Held { value: entry.get("data")?.to_string(), author }))
        };
        self.types.get(of).into_iter().flatten().filter_map(held).collect()
    }
}

#[cfg(test)]
#[path = "model_tests.rs"]
mod tests;
