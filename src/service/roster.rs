//! The list of nodes. Each node enters itself once it has met another, and its neighbours that cannot.

use std::net::IpAddr;

use super::Service;
use crate::binary::hash;
use crate::engine::Instant;
use crate::json;
use crate::state::{Builtin, Key, KeyMap, Kind, Slot, Table, TypeId};
use crate::time::Duration;
use crate::upstream::TRANSPORTS;
use crate::upstream::neighbours::Protocol;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The versions of the nodes that answer no roll call: Lua, C++, and one of those two.
const UPSTREAM: [&str; 3] = ["Lua", "C++", "upstream"];
/// What stands between the version and the public key, of a node that has one.
const KEY: char = '#';
/// Only a contact this fresh lists a neighbour, so that one which is gone can be forgotten.
const FRESH: Duration = Duration::from_secs(1);
/// Namesakes with different versions must not correct each other for ever.
const CORRECTIONS: Duration = Duration::from_mins(10);

pub fn is_upstream(version: &str) -> bool {
    UPSTREAM.contains(&version)
}

/// A node that this one exchanges state with.
pub struct Neighbour {
    pub name: String,
    /// Unless it lists itself.
    pub version: Option<&'static str>,
    pub heard: Instant,
    /// None if it does not answer.
    pub in_step: Option<bool>,
    ip: Option<IpAddr>,
}

#[derive(Default)]
pub(super) struct Roster {
    /// Of all that the last review went by.
    stamp: u64,
    /// What this node is listed as.
    name: Option<Key>,
    corrects_from: Instant,
}

impl Service {
    /// The hostname behind a link-local address, if LibreMesh's `bat-hosts` has its MAC address.
    pub(super) fn name_at(&self, ip: IpAddr) -> Option<&str> {
        let IpAddr::V6(ip) = ip else { return None };
        let [0xfe, .., a, b, c, 0xff, 0xfe, d, e, f] = ip.octets() else { return None };
        let mac = [a ^ 2, b, c, d, e, f].map(|byte| hex::encode([byte])).join(":");
        let hosts = TypeId::new(Kind::Expiring, "bat-hosts").ok()?;
        Some(&self.node.state.slot(&hosts, &mac)?.entry.author)
    }

    /// The upstream ones first, and those that have gone last.
    pub fn neighbours(&self) -> Vec<Neighbour> {
        let mut all = Vec::new();
        for host in self.neighbours.hosts.iter().filter(|_| TRANSPORTS) {
            let ip = host.address.ip();
            for (protocol, contact) in Protocol::ALL.iter().zip(&host.contacts) {
                all.extend(contact.heard.map(|heard| Neighbour {
                    name: self.name_at(ip).map_or_else(|| ip.to_string(), String::from),
                    version: Some(protocol.as_str()),
                    heard: Instant::from_millis(heard),
                    in_step: contact.error.is_none().then_some(true),
                    ip: Some(ip),
                }));
            }
        }
        for peer in self.node.protocol.peers().iter().filter(|peer| !peer.name.is_empty()) {
            let neighbour = Neighbour {
                name: peer.name.clone(),
                version: None,
                heard: Instant::from_millis(peer.heard.unwrap_or_default()),
                in_step: (!peer.is_failing()).then_some(!peer.stays_different()),
                ip: peer.addresses.first().map(|address| address.ip()),
            };
            all.push(neighbour);
        }
        for (name, heard) in self.node.protocol.departed.clone() {
            all.push(Neighbour { name, version: None, heard, in_step: None, ip: None });
        }
        all
    }

    /// Lists a node, or without a `version` takes it off. Returns whether that was a change.
    fn list(&mut self, name: &str, version: Option<&str>, now: Instant) -> bool {
        let (state, text) = (&mut self.node.state, version.map(json::quote));
        let held = state.builtin(Builtin::Nodes).get(name).and_then(|s| s.entry.content.value());
        let corrects = held.is_some() && text.is_some();
        if held.map(|value| value.text()) == text.as_deref()
            || (corrects && now < self.roster.corrects_from)
        {
            return false;
        }
        if corrects {
            self.roster.corrects_from = now + CORRECTIONS;
        }
        state.post(Builtin::Nodes, name, text.as_deref(), now.millis()).is_ok()
    }

    /// Brings the list in line with what this node knows. Returns whether it has changed.
    pub fn review_roster(&mut self, now: Instant) -> bool {
        let (listed, name) = (self.node.state.builtin(Builtin::Nodes), &self.node.state.hostname);
        let contacts =
            self.neighbours.hosts.iter().filter(|_| TRANSPORTS).flat_map(|h| &h.contacts);
        let heard = contacts.filter_map(|contact| contact.heard).max().unwrap_or_default();
        let stamp = listed.digest() ^ self.node.protocol.counters.sessions ^ (heard as u64) << 20;
        let own = self.node.state.trust.identity.as_ref();
        let version = own.map_or(VERSION.into(), |own| format!("{VERSION}{KEY}{}", own.public));
        let stamp = stamp ^ own.map_or(0, |own| hash(own.public.as_bytes()));
        let is_renamed = self.roster.name.as_ref().is_some_and(|old| old != name);
        if std::mem::replace(&mut self.roster.stamp, stamp) == stamp && !is_renamed {
            return false;
        }
        let (neighbours, name) = (self.neighbours(), name.clone());
        if neighbours.is_empty() && listed.bytes() == 0 {
            return false;
        }
        let old = self.roster.name.replace(name.clone()).filter(|_| is_renamed);
        let mut changed = old.is_some_and(|old| self.list(&old, None, now));
        changed |= self.list(&name, Some(&version), now);
        for other in neighbours.iter().filter(|other| now - other.heard <= FRESH) {
            // It was listed by its address while it ran an upstream program, or had no name.
            let address = other.ip.map(|ip| ip.to_string()).filter(|ip| *ip != other.name);
            changed |= address.is_some_and(|address| self.list(&address, None, now));
            if other.version.is_some() && *other.name != *name {
                changed |= self.list(&other.name, other.version, now);
            }
        }
        changed
    }

    /// The nodes that list themselves with that public key. Nothing vouches for it.
    pub(super) fn named_with(&self, key: &str) -> Vec<&str> {
        let (listed, end) =
            (self.node.state.builtin(Builtin::Nodes).slots(), format!("{KEY}{key}\""));
        let has_it =
            |slot: &Slot| slot.entry.content.value().is_some_and(|it| it.text().ends_with(&end));
        listed.filter(|(_, slot)| has_it(slot)).map(|(name, _)| &**name).collect()
    }

    /// The problem of another node with this one's identity.
    pub(super) fn twin(&self) -> Option<String> {
        let state = &self.node.state;
        let names = self.named_with(&state.trust.identity.as_ref()?.public);
        let twin = names.into_iter().find(|name| **name != *state.hostname)?;
        Some(format!(
            "{twin} has this node's identity; delete /etc/shared-state/identity on one or, if that is \
             this node's old name, use 'nodes forget'"
        ))
    }

    /// Every node with its version. An upstream one that is nobody's neighbour shows for as long as its
    /// expiring entries live.
    pub fn listed(&self) -> KeyMap<String> {
        let (state, mut all) = (&self.node.state, KeyMap::default());
        let roster = state.builtin(Builtin::Nodes);
        let expiring = state.tables().filter(|table| table.id().kind() == Kind::Expiring);
        for (_, slot) in expiring.flat_map(Table::slots).filter(|(_, slot)| slot.is_live()) {
            let entry = &slot.entry;
            let is_known = state.lists(&entry.author) || all.contains(&entry.author);
            if !is_known && !entry.firsthand {
                all.insert(entry.author.clone(), UPSTREAM[2].into());
            }
        }
        for (name, slot) in roster.slots() {
            if let Some(version) = slot.entry.content.value() {
                let mut version = json::string(version.text()).unwrap_or_default();
                version.truncate(version.find(KEY).unwrap_or(version.len()));
                all.insert(name.clone(), version);
            }
        }
        all.insert(state.hostname.clone(), VERSION.into());
        all
    }
}
