//! The types that nodes keep for themselves. They travel and are stored like any other, but no command,
//! hook or limit of the user's sees them.

use super::slot::Slot;
use super::table::Table;
use super::type_id::{Kind, TypeId};
use super::value::Value;
use super::write::{Insistence, Write};
use super::{Millis, State};
use crate::error::Result;

/// How long a question or an answer lives.
const CALL_TTL: Millis = 30_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Builtin {
    /// The administrators' statements. It comes first, since it says which other entries count.
    Policy,
    /// The writes that have lost, and are no longer in their types.
    Conflicts,
    /// Each node that the mesh has known, with its version.
    Nodes,
    /// The questions and answers of roll calls.
    Calls,
}

impl Builtin {
    pub const ALL: [Self; 4] = [Self::Policy, Self::Conflicts, Self::Nodes, Self::Calls];

    pub fn name(self) -> &'static str {
        ["_ss-policy", "_ss-conflicts", "_ss-nodes", "_ss-calls"][self as usize]
    }

    pub fn kind(self) -> Kind {
        if self == Self::Calls { Kind::Expiring } else { Kind::Multiwriter }
    }

    pub fn of(id: &TypeId) -> Option<Self> {
        let name = Some(id.name()).filter(|name| name.starts_with('_'))?;
        Self::ALL.into_iter().find(|known| known.name() == name && known.kind() == id.kind())
    }
}

/// Bytes as a JSON value.
pub fn pack(bytes: &[u8]) -> String {
    format!("\"{}\"", hex::encode(bytes))
}

/// What [`pack`] was given.
pub fn unpack(slot: &Slot) -> Option<Vec<u8>> {
    hex::decode(slot.entry.content.value()?.text().trim_matches('"')).ok()
}

impl State {
    pub fn builtin(&self, which: Builtin) -> &Table {
        &self.builtin[which as usize]
    }

    /// Whether a node has an entry of its own in the list of nodes.
    pub fn lists(&self, name: &str) -> bool {
        self.builtin(Builtin::Nodes).get(name).is_some()
    }

    /// Whether it has never known of another node, as when it is new or has been reflashed.
    pub fn is_alone(&self) -> bool {
        self.builtin(Builtin::Nodes).slots().all(|(name, _)| *name == self.hostname)
    }

    /// Writes a key, or a tombstone even where there is no key. It reaches flash as a peer's entry does.
    pub fn post(&mut self, to: Builtin, key: &str, json: Option<&str>, now: Millis) -> Result<()> {
        let values = vec![(super::key(key)?, json.map(Value::parse).transpose()?)];
        let write = Write::new(to.into(), values);
        self.write_unasked(Write { ttl: CALL_TTL, insists: Insistence::Always, ..write }, now)
    }
}
