//! What one real node reported about itself: through `lime-report`, or `shared-state report`.

pub mod lag;
mod lime_report;
mod sections;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use shared_state::internals::entry::limits::MAX_TTL;
use shared_state::internals::entry::upstream::shape;
use shared_state::internals::entry::{Kind, TypeId};

use crate::data::{BLEACH_SECONDS, Batch, Type};
use crate::scenario::Program;
use crate::text;

const FORMAT: &str = "shared-state-report";

/// Entries by key, as JSON text.
type Entries = BTreeMap<String, Box<RawValue>>;

/// Expiring entries, by type and key.
type Leases = BTreeMap<String, BTreeMap<String, Lease>>;

/// An expiring entry.
#[derive(Clone, Debug)]
pub struct Lease {
    pub author: String,
    pub seconds: u32,
    pub data: Box<RawValue>,
}

#[derive(Clone, Debug, Default)]
pub struct Capture {
    pub hostname: Option<String>,
    /// `/etc/config/shared-state`.
    pub config: Option<String>,
    /// Its own link-local addresses.
    pub addresses: BTreeSet<String>,
    /// The addresses or names of its direct neighbours, and of those that it hears across a cloud.
    pub neighbours: BTreeSet<String>,
    pub in_cloud: BTreeSet<String>,
    /// KiB left on its overlay.
    pub flash_free: Option<u32>,
    /// Each entry in Lua's shape.
    pub multiwriter: BTreeMap<String, Entries>,
    pub expiring: Leases,
    /// The same, as each of upstream's programs held it, if the node ran that.
    pub in_lua: Option<Leases>,
    pub in_cpp: Option<Leases>,
    /// The types that it had in files which may be older than its state.
    pub lagging: BTreeSet<Type>,
    /// What could not be read.
    pub warnings: Vec<String>,
}

/// A row of `shared-state-async dump`.
#[derive(Deserialize, Serialize)]
struct Row {
    key: String,
    value: RowValue,
}

#[derive(Deserialize, Serialize)]
struct RowValue {
    #[serde(rename = "mAuthor")]
    author: String,
    #[serde(rename = "mTtl")]
    ttl: Box<RawValue>,
    #[serde(rename = "mData")]
    data: Box<RawValue>,
}

/// An entry as Lua holds it, less what only multiwriter ones have.
#[derive(Deserialize, Serialize)]
pub struct LuaEntry {
    #[serde(rename = "bleachTTL", default)]
    pub units: u32,
    #[serde(default)]
    pub author: String,
    #[serde(default, deserialize_with = "present")]
    pub data: Option<Box<RawValue>>,
}

/// Tells `"data": null` from no `data`.
fn present<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(input).map(Some)
}

/// Reads a JSON map. Lua writes an empty one as `[]`, or as nothing.
pub fn lua_map<T: serde::de::DeserializeOwned>(
    text: &str,
) -> serde_json::Result<BTreeMap<String, T>> {
    match text.split_whitespace().take(3).collect::<String>().as_str() {
        "" | "[]" => Ok(BTreeMap::new()),
        _ => serde_json::from_str(text),
    }
}

/// Reads what `shared-state-async dump` printed.
pub fn dump(text: &str) -> serde_json::Result<BTreeMap<String, Lease>> {
    let rows: Vec<Row> = if text.trim() == "{}" { Vec::new() } else { serde_json::from_str(text)? };
    let lease = |Row { key, value }| {
        let seconds = shape::read_wide(value.ttl.get())
            .map_err(|error| serde::de::Error::custom(format!("mTtl: {}", error.message)))?;
        let seconds = seconds.clamp(1, MAX_TTL.into()) as u32;
        Ok((key, Lease { author: value.author, seconds, data: value.data }))
    };
    rows.into_iter().map(lease).collect()
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Status {
    hostname: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Peer {
    name: Option<String>,
    interface: Option<String>,
}

/// What `shared-state report` prints, as far as a scenario needs it.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Report {
    format: String,
    version: u32,
    status: Status,
    config: Option<String>,
    peers: Vec<Peer>,
    multiwriter: BTreeMap<String, Box<RawValue>>,
    expiring: BTreeMap<String, Box<RawValue>>,
}

impl Capture {
    pub fn read(path: &Path) -> Result<Self> {
        // A lime-report pastes whatever bytes its commands printed, and comes through a terminal.
        let text = String::from_utf8_lossy(&text::read_bytes(path)?).replace("\r\n", "\n");
        let text = anstream::adapter::strip_str(&text).to_string().replace('\r', "\n");
        let name = path.display().to_string();
        let start = text.find(&format!("{{\"format\":\"{FORMAT}\""));
        let is_json = text.trim_start().starts_with('{');
        let mut capture = match start.or(is_json.then_some(0)) {
            Some(start) => Self::from_report(&text, start, &name)?,
            None => lime_report::parse(&text, &name)?,
        };
        for of in capture.types() {
            TypeId::new(Kind::Expiring, &of.name).map_err(|e| anyhow!("{name}: {}", e.message))?;
        }
        for (of, entries) in &mut capture.multiwriter {
            entries.retain(|key, entry| {
                let fault = shape::read_multiwriter(key, entry.get(), true).err();
                let warn =
                    |fault| format!("{name}: {of} {} is left out: {fault}", text::excerpt(key));
                capture.warnings.extend(fault.as_ref().map(warn));
                fault.is_none()
            });
        }
        Ok(capture)
    }

    /// What comes before `start`, such as an ssh banner, or after the report, is no part of it.
    fn from_report(text: &str, start: usize, name: &str) -> Result<Self> {
        let line = |offset: usize, error: &serde_json::Error| {
            text::line_at(text.as_bytes(), offset) + error.line().saturating_sub(1)
        };
        let mut reader = serde_json::Deserializer::from_str(&text[start..]);
        let report = Report::deserialize(&mut reader)
            .map_err(|error| anyhow!("{name}:{}: {error}", line(start, &error)))?;
        ensure!(
            report.format == FORMAT && report.version == 1,
            "{name}:1: this JSON is not the output of 'shared-state report', version 1"
        );
        let mut capture =
            Self { hostname: report.status.hostname, config: report.config, ..Self::default() };
        for Peer { name, interface } in report.peers {
            let cloud = interface.is_some_and(|name| name == "br-lan" || name.starts_with("bat"));
            if cloud { &mut capture.in_cloud } else { &mut capture.neighbours }.extend(name);
        }
        let about = |of: &str, part: &RawValue| {
            let offset = text.find(part.get()).unwrap_or(start);
            format!("{name}:{}: {}", text::line_at(text.as_bytes(), offset), text::excerpt(of))
        };
        for (of, entries) in report.multiwriter {
            let entries = lua_map(entries.get()).with_context(|| about(&of, &entries))?;
            capture.multiwriter.insert(of, entries);
        }
        for (of, rows) in report.expiring {
            let leases = dump(rows.get()).with_context(|| about(&of, &rows))?;
            capture.expiring.insert(of, leases);
        }
        Ok(capture)
    }

    /// Its hostname and state, as `shared-state report` would print them.
    pub fn to_report(&self) -> Result<String> {
        let status = Status { hostname: self.hostname.clone() };
        let mut report = Report { format: FORMAT.into(), version: 1, status, ..Report::default() };
        for (of, entries) in &self.multiwriter {
            report.multiwriter.insert(of.clone(), serde_json::value::to_raw_value(entries)?);
        }
        for (of, leases) in &self.expiring {
            let mut rows = Vec::new();
            for (key, Lease { author, seconds, data }) in leases.clone() {
                let ttl = serde_json::value::to_raw_value(&seconds)?;
                rows.push(Row { key, value: RowValue { author, ttl, data } });
            }
            report.expiring.insert(of.clone(), serde_json::value::to_raw_value(&rows)?);
        }
        Ok(serde_json::to_string_pretty(&report)? + "\n")
    }

    /// The programs that it ran, Lua before C++, each with the state that was its own.
    pub fn by_program(&self) -> Vec<(Program, Self)> {
        let lua =
            self.in_lua.clone().map(|expiring| (Program::Lua, Self { expiring, ..self.clone() }));
        let cpp = self.in_cpp.clone().map(|expiring| {
            (Program::Cpp, Self { expiring, multiwriter: BTreeMap::new(), ..self.clone() })
        });
        let upstream = Vec::from_iter(lua.into_iter().chain(cpp));
        if upstream.is_empty() { vec![(Program::Native, self.clone())] } else { upstream }
    }

    pub fn types(&self) -> impl Iterator<Item = Type> {
        let of = |expiring| move |name: &String| Type { expiring, name: name.clone() };
        self.multiwriter.keys().map(of(false)).chain(self.expiring.keys().map(of(true)))
    }

    /// A type as a Lua peer would send it. That is the one way in that keeps the authors of
    /// expiring entries, and it rounds their TTLs up to whole units.
    pub fn lua_state(&self, of: &Type) -> Result<String> {
        if !of.expiring {
            return Ok(serde_json::to_string(&self.multiwriter[&of.name])?);
        }
        let entry = |lease: &Lease| LuaEntry {
            units: lease.seconds.div_ceil(BLEACH_SECONDS),
            author: lease.author.clone(),
            data: Some(lease.data.clone()),
        };
        let entries = self.expiring[&of.name].iter().map(|(key, lease)| (key, entry(lease)));
        Ok(serde_json::to_string(&entries.collect::<BTreeMap<_, _>>())?)
    }

    /// The size of all its entries, as compact JSON in Lua's shapes.
    pub fn json_bytes(&self) -> Result<usize> {
        self.types().map(|of| Ok(crate::data::canonical(&self.lua_state(&of)?).len())).sum()
    }

    /// Its multiwriter types, as `shared-state import` takes them.
    pub fn backup(&self) -> Result<String> {
        let types = serde_json::to_string(&self.multiwriter)?;
        Ok(format!(r#"{{"format":"shared-state-export","version":1,"types":{types}}}"#))
    }

    /// Each entry as the write that loading it amounts to.
    pub fn batches(&self) -> impl Iterator<Item = Batch> {
        let batch = |name: &str, key: &str, data: &RawValue, ttl: Option<u32>| Batch {
            of: Type { expiring: ttl.is_some(), name: name.into() },
            values: vec![(key.into(), Some(data.get().into()))],
            ttl,
        };
        let lasting = self.multiwriter.iter().flat_map(move |(name, entries)| {
            entries.iter().filter_map(move |(key, entry)| {
                let data = serde_json::from_str::<LuaEntry>(entry.get()).ok()?.data?;
                Some(batch(name, key, &data, None))
            })
        });
        lasting.chain(self.expiring.iter().flat_map(move |(name, leases)| {
            leases.iter().map(move |(key, lease)| {
                batch(name, key, &lease.data, Some(lease.seconds.next_multiple_of(BLEACH_SECONDS)))
            })
        }))
    }

    pub fn summary(&self) -> String {
        let lasting: usize = self.multiwriter.values().map(BTreeMap::len).sum();
        let expiring: usize = self.expiring.values().map(BTreeMap::len).sum();
        let types = text::counted(self.expiring.len(), "expiring type");
        format!("{}, and {expiring} in {types}", text::counted(lasting, "multiwriter entry"))
    }
}
