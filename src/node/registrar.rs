//! Keeping this node's own row in the [list of nodes](super::roster) up to date, and its upstream neighbours'.

use super::node_id::Choice;
use super::{Node, node_id, roster};
use crate::codec::binary::{hash, hash_with};
use crate::codec::json;
use crate::entry::{Builtin, Value};
use crate::notice::Notice;
use crate::state::State;
use crate::time::{Duration, Instant};

/// A neighbour is listed only if it was heard this recently, so that one which is gone can be forgotten.
const FRESH: Duration = Duration::from_secs(1);
/// A few rows may be corrected at once, and then one in each pause. Two nodes that disagree about a row would
/// otherwise never stop.
const CORRECTIONS: i64 = 4;
const CORRECTION_PAUSE: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Registrar {
    /// A hash of all that the last review went by.
    stamp: u64,
    has_settled_id: bool,
    /// The row of the node whose store this one has, until that has been reported.
    original: Option<String>,
    /// When the corrections so far will have been paid for.
    paid_at: Instant,
}

impl Node {
    pub fn review_list_of_nodes(&mut self, now: Instant) {
        let State { tables, author, trust, room, .. } = &self.state;
        let name = author.hostname.clone();
        let key = trust.own_key();
        let heard = self
            .upstream
            .heard()
            .filter_map(|(.., contact)| contact.heard)
            .max()
            .unwrap_or_default();
        let stamp = tables.builtin(Builtin::Nodes).digest()
            ^ hash_with(self.protocol.counters().sessions, heard.millis() as u64, name.as_bytes())
            ^ hash(key.as_bytes());
        if std::mem::replace(&mut self.registrar.stamp, stamp) == stamp || room.options.observes {
            return;
        }
        let neighbours = roster::neighbours(tables, &self.protocol, &self.upstream);
        if neighbours.is_empty() && !self.registrar.has_settled_id {
            return;
        }
        let version = if key.is_empty() {
            roster::VERSION.into()
        } else {
            format!("{}{}{key}", roster::VERSION, roster::KEY_SEPARATOR)
        };
        self.settle_id(now);
        let (id, state) = (self.state.author.node_id.clone(), &mut self.state);
        if let Some(row) =
            state.tables.slot(&Builtin::Nodes.into(), &id).filter(|row| !row.entry.is_tombstone())
            && row.entry.author != name
        {
            let old_name = row.entry.author.clone();
            roster::retire_name(state, &old_name, now);
        }
        let registrar = &mut self.registrar;
        registrar.set(state, &id, Some(&version), now);
        // It was listed by its name while it ran upstream's programs, or release 0.1.
        registrar.set(state, &name, None, now);
        for other in neighbours.iter().filter(|other| now - other.heard <= FRESH) {
            // It was listed by its address while it ran upstream's programs, or had no known name.
            if let Some(address) = other.ip.map(|ip| ip.to_string())
                && address != other.name
            {
                registrar.set(state, &address, None, now);
            }
            if let Some(program) = other.program
                && *other.name != *name
            {
                registrar.set(state, &other.name, Some(program.as_str()), now);
            }
        }
        self.report_original(now);
    }

    /// This waits for the first neighbour, since a booting router gets its MAC addresses late.
    fn settle_id(&mut self, now: Instant) {
        if std::mem::replace(&mut self.registrar.has_settled_id, true) {
            return;
        }
        let Choice { id, stored, replaces_stored } =
            node_id::choose(&*self.machine, &mut *self.store.fs, &self.root);
        if *id != *stored {
            node_id::store(&id, &mut *self.store.fs, &self.root);
            if replaces_stored {
                // If this store is a copy after all, the original lists itself again.
                self.registrar.set(&mut self.state, &stored, None, now);
            }
            self.registrar.original = Some(stored);
        }
        self.state.author.node_id = id;
    }

    fn report_original(&mut self, now: Instant) {
        let Some(original) = &self.registrar.original else { return };
        let row = self.state.tables.slot(&Builtin::Nodes.into(), original);
        if let Some(row) = row.filter(|row| !row.entry.is_tombstone()) {
            let text = format!(
                "this node has a copy of the store of {}, and is listed beside it; if that node is gone for good, \
                 use 'nodes forget {}'",
                row.entry.author,
                original.trim_start_matches(node_id::PREFIX)
            );
            self.registrar.original = None;
            self.tell(Notice::incident("clone", text), now);
        }
    }
}

impl Registrar {
    /// Lists a node or, without a `version`, takes it off the list.
    fn set(&mut self, state: &mut State, key: &str, version: Option<&str>, now: Instant) {
        let value = version.and_then(|version| Value::parse(&json::quote(version)).ok());
        let held = state.tables.slot(&Builtin::Nodes.into(), key).map(|slot| &slot.entry);
        let held = held.filter(|entry| !entry.is_tombstone());
        let is_own = *key == *state.author.node_id;
        let is_renamed = is_own && held.is_some_and(|entry| entry.author != state.author.hostname);
        if !is_renamed
            && held.and_then(|entry| entry.content.value()).map(Value::text)
                == value.as_ref().map(Value::text)
        {
            return;
        }
        if held.is_some() && (value.is_some() || *key == *state.author.hostname) {
            if self.paid_at - now > CORRECTION_PAUSE * CORRECTIONS {
                // The next review tries again.
                self.stamp = 0;
                return;
            }
            self.paid_at = self.paid_at.max(now) + CORRECTION_PAUSE;
        }
        // If the list is full, the node stays unlisted.
        let _ = state.write_builtin(Builtin::Nodes, key, value, now);
    }
}
