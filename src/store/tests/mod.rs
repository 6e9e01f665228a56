//! What the tests of the store share: a node on a simulated disk.

mod damage;
mod expiring;
mod faults;
mod flash;
mod migration;
mod rivals;

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::flash::backlog;
use super::flash::job::BALLAST;
use super::memory::{Fault, Memory};
use super::*;
use crate::codec::binary::hash_with;
use crate::entry::upstream::shape;
use crate::entry::{Cause, Content, Dot, Entry, FORTUNES, Life, Value, Visibility};
use crate::node::Node;
use crate::node::bare::Bare;
use crate::state::{Outcome, Shape, Write};
use crate::time::short::{at, millis};

const SNAPSHOT: &str = "/etc/shared-state/persistent-data/t.json";
const META: &str = "/etc/shared-state/persistent-data/t.meta";
const JOURNAL: &str = "/etc/shared-state/persistent-data/t.journal";
const TTL: i64 = 600_000;
const QUIET: i64 = backlog::QUIET.millis();
const RETRY: i64 = backlog::RETRY.millis();
const BATCH: i64 = super::BATCH.millis();

fn multiwriter() -> TypeId {
    TypeId::new(Kind::Multiwriter, "t").unwrap()
}

fn expiring() -> TypeId {
    TypeId::new(Kind::Expiring, "t").unwrap()
}

fn open_in_boot(disk: &Memory, boot: u64, now: i64) -> Node {
    Bare { boot: boot << 8, ..Bare::new("") }.open(disk, disk.written(), at(now))
}

/// A node that has an administrator's public key, and the file of its own private one.
fn open_under(disk: &Memory, admin: &str, identity: &[u8]) -> Node {
    let machine =
        Bare { identity: identity.into(), ..Bare::new(&format!("list admin_key '{admin}'")) };
    let mut node = machine.open(disk, disk.written() + disk.used(), at(0));
    node.propagate(at(0));
    node
}

fn open(disk: &Memory) -> Node {
    open_in_boot(disk, 1, 0)
}

/// The node as it comes back after losing power.
fn after_power_cut(disk: &Memory) -> Node {
    disk.power_cut(None);
    open(disk)
}

fn put(disk: &Memory, path: &str, content: impl AsRef<[u8]>) {
    replace(&mut disk.clone(), Path::new(path), content.as_ref(), true).unwrap();
}

fn read(disk: &Memory, path: &str) -> Vec<u8> {
    disk.clone().read(Path::new(path)).unwrap_or_default()
}

/// An entry of bob's, in a run of its own.
fn entry(changes: u64, value: &str) -> Entry {
    let content = Some(Value::parse(value).unwrap()).into();
    let name = Dot::first(hash_with(changes, 0, value.as_bytes()));
    Entry {
        dot: name,
        changes,
        fortune: FORTUNES.start,
        firsthand: true,
        ..Entry::relayed("bob", content)
    }
}

impl Node {
    /// Inserts a JSON object, or removes the keys of a JSON array.
    fn change(&mut self, id: &TypeId, text: &str, now: i64) -> Result<()> {
        let read = if text.starts_with('[') {
            shape::read_keys
        } else {
            |text: &str| shape::read_values(text, &|_| None)
        };
        self.write(Write { ttl: millis(TTL), wall: 7, ..Write::new(id.clone(), read(text)?) }, now)
    }

    /// Does what the engine does for a command, and waits for the flash.
    fn write(&mut self, write: Write, now: i64) -> Result<()> {
        let batch = self.prepare_batch(write, at(now))?;
        let (commit, mut job) = self.begin_commit(vec![batch]);
        self.store.work(&mut job);
        let outcome = self.complete_commit(commit, job, at(now)).1;
        self.propagate(at(now));
        outcome
    }

    /// Does the saving and compacting that is due.
    fn tidy(&mut self, now: i64) {
        while let job @ Some(_) = self.store.flash.upkeep(&self.state, at(now)) {
            let _ = self.store.run(job, at(now));
        }
        self.store.tend_expiring(&mut self.state, at(now));
    }

    /// Saves what peers have sent of the multiwriter type.
    fn save(&mut self) -> Result<()> {
        let job = self.store.flash.save(&self.state, &multiwriter());
        self.store.run(job, at(0))
    }

    fn close(&mut self, tidy: Tidy, now: i64) -> Result<()> {
        self.shut(tidy, at(now))
    }

    /// Takes a write of bob's that has seen all those of its key.
    fn receive_edit(&mut self, key: &str, entry: Entry, now: i64) {
        let held = self.state.tables.writes_of(&multiwriter(), key);
        let names: Vec<Dot> = held.iter().map(|slot| slot.entry.dot).collect();
        if !names.is_empty() {
            let (name, content) = (Dot { number: 1, ..entry.dot }, Content::ending(names.into()));
            self.receive("", Entry { dot: name, content, ..entry.clone() }, now);
        }
        assert_eq!(self.receive(key, entry, now), Outcome::Taken);
    }

    fn receive(&mut self, key: &str, entry: Entry, now: i64) -> Outcome {
        let id = if entry.life.is_some() { expiring() } else { multiwriter() };
        let outcome = self.state.merge(&id, &key.into(), entry, Cause::Peer(1), at(now)).unwrap();
        self.propagate(at(now));
        outcome
    }

    fn values(&self, id: &TypeId) -> String {
        Shape::Values.render(self.state.tables.get(id), at(0))
    }

    /// What has been reported since the last call.
    fn complaints(&mut self) -> Vec<String> {
        let text = |notice| match notice {
            Notice::Problem { text, .. } | Notice::Incident { text, .. } => Some(text),
            _ => None,
        };
        self.store.notices.drain(..).filter_map(text).collect()
    }
}
