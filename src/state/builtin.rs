//! The types that nodes keep for themselves. They travel and are stored like any other, so release
//! 0.1.1 relays them, but no command, hook or limit of the user's sees them.

use super::{Cause, Content, Entry, Kind, Life, Millis, Slot, State, Table, TypeId, Value};
use crate::error::Result;

/// How long a question or an answer lives.
const CALL_TTL: Millis = 30_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Builtin {
    /// The administrators' statements. It comes first, since it says which other entries count.
    Policy,
    /// The writes that have lost, until they are settled.
    Conflicts,
    /// For each type, what has been dropped or purged.
    Gone,
    /// Each node that the mesh has known, with its version.
    Nodes,
    /// The questions and answers of roll calls.
    Calls,
    /// What another signer has replaced in protected types, of each kind. These two stay on their node.
    Displaced,
    DisplacedExpiring,
}

impl Builtin {
    pub const ALL: [Self; 7] = {
        use Builtin::*;
        [Policy, Conflicts, Gone, Nodes, Calls, Displaced, DisplacedExpiring]
    };

    pub fn name(self) -> &'static str {
        let names = ["_ss-policy", "_ss-conflicts", "_ss-gone", "_ss-nodes", "_ss-calls"];
        names.get(self as usize).unwrap_or(&"_ss-displaced")
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Calls | Self::DisplacedExpiring => Kind::Expiring,
            _ => Kind::Multiwriter,
        }
    }

    pub fn of(id: &TypeId) -> Option<Self> {
        let name = Some(id.name()).filter(|name| name.starts_with('_'))?;
        Self::ALL.into_iter().find(|known| known.name() == name && known.kind() == id.kind())
    }
}

/// Bytes as a JSON value.
pub(crate) fn pack(bytes: &[u8]) -> String {
    format!("\"{}\"", hex::encode(bytes))
}

/// What [`pack`] was given.
pub(crate) fn unpack(slot: &Slot) -> Option<Vec<u8>> {
    hex::decode(slot.entry.content.value()?.text().trim_matches('"')).ok()
}

impl State {
    pub(crate) fn builtin(&self, which: Builtin) -> &Table {
        &self.builtin[which as usize]
    }

    /// Whether a node has an entry of its own in the list of nodes.
    pub(crate) fn lists(&self, name: &str) -> bool {
        self.builtin(Builtin::Nodes).get(name).is_some()
    }

    /// Whether it has never known of another node, as when it is new or has been reflashed.
    pub(crate) fn is_alone(&self) -> bool {
        self.builtin(Builtin::Nodes).slots().all(|(name, _)| *name == self.hostname)
    }

    /// Writes a key, or a marker even where there is no key. It reaches flash as a peer's entry does.
    pub(crate) fn post(
        &mut self,
        to: Builtin,
        key: &str,
        json: Option<&str>,
        now: Millis,
    ) -> Result<()> {
        let life = (to == Builtin::Calls).then(|| Life::new(now, now + CALL_TTL));
        self.post_for(to, key, json, life, now)
    }

    pub(super) fn post_for(
        &mut self,
        to: Builtin,
        key: &str,
        json: Option<&str>,
        life: Option<Life>,
        now: Millis,
    ) -> Result<()> {
        let (id, key) = (self.builtin(to).id().clone(), super::key(key)?);
        let content = Content::from(json.map(Value::parse).transpose()?);
        let author = self.hostname.clone();
        let entry = Entry { author, firsthand: true, life, ..Entry::relayed("", content) };
        let (held, fortune) = (self.slot(&id, &key).cloned(), self.draw());
        let slot = self.above_with(held.as_ref(), entry, fortune, self.generation(&id));
        let mut write = [(key, slot)];
        if self.guard(&id).is_some_and(|guard| guard.protects(&write[0].0)) {
            self.sign(&id, &mut write)?;
        }
        let [(key, slot)] = write;
        let growth = slot.weight(&key).saturating_sub(held.map_or(0, |held| held.weight(&key)));
        self.check_room(&id, growth, true)?;
        self.replace(&id, &key, slot, Cause::Rewrite, now);
        Ok(())
    }
}
