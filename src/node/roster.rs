//! The list of nodes, which is the built-in type `_ss-nodes`. Its keys are hostnames, and its values are
//! versions. A node lists itself once it has met another node, and it lists its upstream neighbours.

use std::net::IpAddr;

use crate::codec::binary::hash;
use crate::codec::json;
use crate::entry::{Builtin, Key, KeyMap, Kind, Slot, TypeId, Value};
use crate::error::{Error, Result, excerpt};
use crate::state::{State, Table, Tables};
use crate::sync::Protocol;
use crate::time::{Duration, Instant};
use crate::upstream::neighbours::{Neighbours, Program};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// What stands in place of the version for a node that runs upstream's programs, if it is not known which.
const SOME_UPSTREAM: &str = "upstream";
/// What separates the version from the public key, for a node that has a key.
const KEY_SEPARATOR: char = '#';
/// A neighbour is listed only if it was heard this recently, so that one which is gone can be forgotten.
const FRESH: Duration = Duration::from_secs(1);
/// The least time between two corrections. Namesakes with different versions would otherwise never stop.
const CORRECTION_PAUSE: Duration = Duration::from_mins(10);

/// Whether a listed version means upstream's programs, which answer no roll call.
pub fn is_upstream(version: &str) -> bool {
    version == SOME_UPSTREAM || Program::ALL.iter().any(|program| program.as_str() == version)
}

/// A node that this one exchanges state with.
pub struct Neighbour {
    pub name: String,
    /// Set for an upstream node, which cannot list itself.
    pub program: Option<Program>,
    pub heard: Instant,
    /// None if it does not answer.
    pub in_step: Option<bool>,
    ip: Option<IpAddr>,
}

/// All neighbours: the upstream ones first, and those that have gone last.
pub fn neighbours(tables: &Tables, protocol: &Protocol, upstream: &Neighbours) -> Vec<Neighbour> {
    let mut all = Vec::new();
    for (address, program, contact) in upstream.heard() {
        let ip = address.ip();
        all.push(Neighbour {
            name: hostname_at(tables, ip).map_or_else(|| ip.to_string(), String::from),
            program: Some(program),
            heard: contact.heard.unwrap_or_default(),
            in_step: contact.error.is_none().then_some(true),
            ip: Some(ip),
        });
    }
    for peer in protocol.peers().iter().filter(|peer| !peer.name.is_empty()) {
        all.push(Neighbour {
            name: peer.name.clone(),
            program: None,
            heard: peer.heard.unwrap_or_default(),
            in_step: (!peer.is_failing()).then_some(!peer.stays_different()),
            ip: peer.addresses.first().map(|address| address.ip()),
        });
    }
    for (name, heard) in protocol.departed() {
        all.push(Neighbour {
            name: name.clone(),
            program: None,
            heard: *heard,
            in_step: None,
            ip: None,
        });
    }
    all
}

/// The hostname behind a link-local address, if LibreMesh's `bat-hosts` type has its MAC address.
pub fn hostname_at(tables: &Tables, ip: IpAddr) -> Option<&str> {
    let IpAddr::V6(ip) = ip else { return None };
    let [0xfe, .., a, b, c, 0xff, 0xfe, d, e, f] = ip.octets() else { return None };
    let mac = [a ^ 2, b, c, d, e, f].map(|byte| hex::encode([byte])).join(":");
    let hosts = TypeId::new(Kind::Expiring, "bat-hosts").ok()?;
    Some(&tables.slot(&hosts, &mac)?.entry.author)
}

/// Every node with its version. An upstream node that is nobody's neighbour is known only as an author,
/// for as long as its expiring entries live.
pub fn listed(state: &State) -> KeyMap<String> {
    let mut all = KeyMap::default();
    let expiring = state.tables.visible().filter(|table| table.id().kind() == Kind::Expiring);
    for (_, Slot { entry, .. }) in
        expiring.flat_map(Table::slots).filter(|(_, slot)| slot.is_live())
    {
        if !entry.firsthand
            && !has_row(&state.tables, &entry.author)
            && !all.contains(&entry.author)
        {
            all.insert(entry.author.clone(), SOME_UPSTREAM.into());
        }
    }
    for (name, slot) in state.tables.builtin(Builtin::Nodes).slots() {
        if let Some(version) = slot.entry.content.value() {
            let mut version = json::string(version.text()).unwrap_or_default();
            version.truncate(version.find(KEY_SEPARATOR).unwrap_or(version.len()));
            all.insert(name.clone(), version);
        }
    }
    all.insert(state.author.hostname.clone(), VERSION.into());
    all
}

/// Whether the list has an entry for a node, even if that says that it was forgotten.
pub fn has_row(tables: &Tables, name: &str) -> bool {
    tables.builtin(Builtin::Nodes).get(name).is_some()
}

/// Whether this node has never known of another, as when it is new or has been reflashed.
pub fn is_alone(state: &State) -> bool {
    state.tables.builtin(Builtin::Nodes).slots().all(|(name, _)| *name == state.author.hostname)
}

/// The nodes that list themselves with a public key. Nothing proves that they have it.
pub fn names_with_key<'a>(tables: &'a Tables, key: &str) -> Vec<&'a str> {
    let end = format!("{KEY_SEPARATOR}{key}\"");
    let has_it =
        |slot: &Slot| slot.entry.content.value().is_some_and(|it| it.text().ends_with(&end));
    tables
        .builtin(Builtin::Nodes)
        .slots()
        .filter(|(_, slot)| has_it(slot))
        .map(|(name, _)| &**name)
        .collect()
}

/// `nodes forget`.
pub fn forget(state: &mut State, names: &[String], now: Instant) -> Result<()> {
    state.room.check_writable(None)?;
    let listed = listed(state);
    for name in names {
        if **name == *state.author.hostname {
            return Err(Error::input("a node cannot forget itself: do it on another"));
        }
        if !listed.contains(name) {
            return Err(Error::input(format!("no node is listed as {}", excerpt(name))));
        }
    }
    names.iter().try_for_each(|name| state.write_builtin(Builtin::Nodes, name, None, now))
}

/// The names of nodes for a message. Of very many, it has the first ones.
pub fn join_names(all: &mut dyn Iterator<Item = &Key>) -> String {
    const MAX_NAMED: usize = 100;
    let text = all.take(MAX_NAMED).map(|name| &**name).collect::<Vec<_>>().join(", ");
    match all.count() {
        0 => text,
        more => format!("{text} and {more} more"),
    }
}

/// Keeps this node's own entries in the list up to date.
#[derive(Default)]
pub struct Roster {
    /// A hash of all that the last review went by.
    stamp: u64,
    /// What this node is listed as.
    name: Option<Key>,
    may_correct_from: Instant,
}

impl Roster {
    pub fn review(
        &mut self,
        state: &mut State,
        protocol: &Protocol,
        upstream: &Neighbours,
        now: Instant,
    ) {
        let list = state.tables.builtin(Builtin::Nodes);
        let name = state.author.hostname.clone();
        let key = state.trust.identity.as_ref().map(|identity| &identity.public);
        let heard =
            upstream.heard().filter_map(|(.., contact)| contact.heard).max().unwrap_or_default();
        let stamp = list.digest()
            ^ protocol.counters().sessions
            ^ (heard.millis() as u64) << 20
            ^ key.map_or(0, |key| hash(key.as_bytes()));
        let is_renamed = self.name.as_ref().is_some_and(|old| *old != name);
        if std::mem::replace(&mut self.stamp, stamp) == stamp && !is_renamed {
            return;
        }
        let neighbours = neighbours(&state.tables, protocol, upstream);
        if neighbours.is_empty() && list.bytes() == 0 {
            return;
        }
        let version = key.map_or(VERSION.into(), |key| format!("{VERSION}{KEY_SEPARATOR}{key}"));
        if let Some(old) = self.name.replace(name.clone())
            && is_renamed
        {
            self.set(state, &old, None, now);
        }
        self.set(state, &name, Some(&version), now);
        for other in neighbours.iter().filter(|other| now - other.heard <= FRESH) {
            // It was listed by its address while it ran upstream's programs, or had no known name.
            if let Some(address) = other.ip.map(|ip| ip.to_string())
                && address != other.name
            {
                self.set(state, &address, None, now);
            }
            if let Some(program) = other.program
                && *other.name != *name
            {
                self.set(state, &other.name, Some(program.as_str()), now);
            }
        }
    }

    /// Lists a node or, without a `version`, takes it off the list.
    fn set(&mut self, state: &mut State, name: &str, version: Option<&str>, now: Instant) {
        let value = version.and_then(|version| Value::parse(&json::quote(version)).ok());
        let held = state.tables.value(&Builtin::Nodes.into(), name);
        if held.map(Value::text) == value.as_ref().map(Value::text) {
            return;
        }
        if held.is_some() && value.is_some() {
            if now < self.may_correct_from {
                return;
            }
            self.may_correct_from = now + CORRECTION_PAUSE;
        }
        // If the list is full, the node stays unlisted.
        let _ = state.write_builtin(Builtin::Nodes, name, value, now);
    }
}
