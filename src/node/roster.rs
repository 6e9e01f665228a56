//! The list of nodes, which is the built-in type `_ss-nodes`. A native node lists itself under its
//! [ID](super::node_id) once it has met another node, and the author of that row is its name. It lists its
//! upstream neighbours under their names. The values are versions.

use std::net::IpAddr;
use std::rc::Rc;

use super::node_id;
use crate::codec::json;
use crate::entry::{Builtin, Key, KeyMap, Kind, Slot, TypeId};
use crate::error::{Error, Result, excerpt};
use crate::state::{State, Tables};
use crate::sync::{Departed, Protocol};
use crate::time::Instant;
use crate::upstream::neighbours::{Neighbours, Program};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// What stands in place of the version for a node that runs upstream's programs, if it is not known which.
const SOME_UPSTREAM: &str = "upstream";
/// What separates the version from the public key, for a node that has a key.
pub(super) const KEY_SEPARATOR: char = '#';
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
    pub ip: Option<IpAddr>,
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
    for peer in protocol.peers().iter().filter(|peer| !peer.name.is_empty() && !peer.observes) {
        all.push(Neighbour {
            name: peer.name.clone(),
            program: None,
            heard: peer.heard.unwrap_or_default(),
            in_step: (!peer.is_failing()).then_some(!peer.stays_different()),
            ip: peer.addresses.first().map(|address| address.ip()),
        });
    }
    for Departed { name, heard, .. } in protocol.departed() {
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

/// One row of the list.
pub struct Listed {
    pub key: Key,
    pub name: Rc<str>,
    pub version: String,
    /// The public key that it says it has, or nothing.
    pub public_key: String,
}

impl Listed {
    /// Only a native node has one.
    pub fn id(&self) -> Option<&str> {
        self.key.strip_prefix(node_id::PREFIX)
    }
}

/// Nodes in the order of their names.
#[derive(Default)]
pub struct List(KeyMap<Listed>);

impl List {
    pub fn add(&mut self, key: &Key, name: &Rc<str>, version: &str, public_key: &str) {
        let (version, public_key) = (version.into(), public_key.into());
        let row = Listed { key: key.clone(), name: name.clone(), version, public_key };
        self.0.insert(format!("{name}\0{key}").into(), row);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Listed> {
        self.0.iter().map(|(_, row)| row)
    }

    pub fn called<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Listed> {
        self.0.from(name).map(|(_, row)| row).take_while(move |row| *row.name == *name)
    }

    /// The one node that a user means by a name or an ID, among those that `test` picks.
    pub fn find(&self, name: &str, test: &dyn Fn(&Listed) -> bool) -> Result<&Listed> {
        let is_meant = |row: &Listed| (*row.name == *name || row.id() == Some(name)) && test(row);
        let mut meant = self.iter().filter(|row| is_meant(row));
        match (meant.next(), meant.next()) {
            (Some(row), None) => Ok(row),
            (Some(_), _) => {
                Err(Error::input(format!("that may be {}: give one's ID", self.join(&is_meant))))
            }
            (None, _) => Err(Error::input(format!("no node is listed as {}", excerpt(name)))),
        }
    }

    /// A node's name, with its ID if it has a namesake.
    pub fn label(&self, row: &Listed) -> String {
        match row.id().filter(|_| self.called(&row.name).count() > 1) {
            Some(id) => format!("{} ({id})", row.name),
            None => row.name.to_string(),
        }
    }

    /// The labels of the nodes that `test` picks, for a message. Of very many, it has the first ones.
    pub fn join(&self, test: &dyn Fn(&Listed) -> bool) -> String {
        const MAX_NAMED: usize = 100;
        let (mut labels, mut more) = (Vec::new(), 0);
        for row in self.iter().filter(|row| test(row)) {
            if labels.len() < MAX_NAMED { labels.push(self.label(row)) } else { more += 1 }
        }
        let text = labels.join(", ");
        if more == 0 { text } else { format!("{text} and {more} more") }
    }
}

/// Every node. An upstream node that is nobody's neighbour is known only as an author, for as long as its
/// expiring entries live. A closed mesh lists only its members.
pub fn listed(State { tables, author, room, trust, .. }: &State) -> List {
    let mut all = List::default();
    for (key, Slot { entry, .. }) in tables.builtin(Builtin::Nodes).slots() {
        if let Some(version) = entry.content.value().filter(|_| *key != author.node_id) {
            let version = json::string(version.text()).unwrap_or_default();
            let name = if key.starts_with(node_id::PREFIX) { &entry.author } else { key };
            let (version, public_key) = version.split_once(KEY_SEPARATOR).unwrap_or((&version, ""));
            if trust.membership.lets_in(public_key) {
                all.add(key, name, version, public_key);
            }
        }
    }
    if !room.options.observes {
        all.add(&author.node_id, &author.hostname, VERSION, trust.own_key());
    }
    if trust.membership.is_closed() {
        return all;
    }
    for table in tables.visible().filter(|table| table.id().kind() == Kind::Expiring) {
        for (_, Slot { entry, .. }) in table.slots().filter(|(_, slot)| slot.is_live()) {
            if !entry.firsthand
                && !has_row(tables, &entry.author)
                && all.called(&entry.author).next().is_none()
            {
                all.add(&entry.author, &entry.author, SOME_UPSTREAM, "");
            }
        }
    }
    all
}

/// Whether the list has an entry under a key, even if that says that its node was forgotten.
pub fn has_row(tables: &Tables, key: &str) -> bool {
    tables.builtin(Builtin::Nodes).get(key).is_some()
}

/// Whether this node has never known of another, as when it is new or has been reflashed.
pub fn is_alone(state: &State) -> bool {
    state.tables.builtin(Builtin::Nodes).slots().all(|(key, _)| *key == state.author.node_id)
}

/// The names of the nodes that list themselves with a public key, except for the row `but`. Nothing proves that
/// they have the key.
pub fn names_with_key<'a>(tables: &'a Tables, key: &str, but: &[&str]) -> Vec<&'a str> {
    let end = format!("{KEY_SEPARATOR}{key}\"");
    let mut names = Vec::new();
    for (row, Slot { entry, .. }) in tables.builtin(Builtin::Nodes).slots() {
        if !but.contains(&&**row)
            && entry.content.value().is_some_and(|it| it.text().ends_with(&end))
        {
            names.push(&*entry.author);
        }
    }
    names
}

/// `nodes forget`. It takes names or IDs.
pub fn forget(state: &mut State, names: &[String], now: Instant) -> Result<()> {
    state.room.check_writable(None)?;
    let (listed, mut chosen) = (listed(state), Vec::new());
    for name in names {
        let own = listed.find(name, &|row| row.key == state.author.node_id);
        chosen.push(match listed.find(name, &|row| row.key != state.author.node_id) {
            Err(_) if own.is_ok() && listed.find(name, &|_| true).is_ok() => {
                return Err(Error::input("a node cannot forget itself: do it on another"));
            }
            other => other?,
        });
    }
    for row in chosen {
        state.write_builtin(Builtin::Nodes, &row.key, None, now)?;
        retire_name(state, &row.name, now);
    }
    Ok(())
}

/// Keeps a name that is no longer used from being listed for its entries, once upstream nodes have relayed them.
pub(super) fn retire_name(state: &mut State, name: &str, now: Instant) {
    if !has_row(&state.tables, name) {
        // If the list is full, the name is listed until those entries expire.
        let _ = state.write_builtin(Builtin::Nodes, name, None, now);
    }
}
