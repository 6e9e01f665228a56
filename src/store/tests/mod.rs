//! What the tests of the store share: a node on a simulated disk.

mod damage;
mod expiring;
mod faults;
mod flash;

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::flash::BALLAST;
use super::memory::{Fault, Memory};
use super::*;
use crate::node::Node;
use crate::state::shape::{self, Shape};
use crate::state::{Cause, Entry, FORTUNES, Life, Millis, Outcome, Value, Visibility, Write};

const SNAPSHOT: &str = "/etc/shared-state/persistent-data/t.json";
const META: &str = "/etc/shared-state/persistent-data/t.meta";
const JOURNAL: &str = "/etc/shared-state/persistent-data/t.journal";
const TTL: Millis = 600_000;
const QUIET: Millis = backlog::QUIET.millis();
const RETRY: Millis = backlog::RETRY.millis();
const BATCH: Millis = super::BATCH.millis();

fn durable() -> TypeId {
    TypeId::new(Kind::Multiwriter, "t").unwrap()
}

fn expiring() -> TypeId {
    TypeId::new(Kind::Expiring, "t").unwrap()
}

fn open_in_boot(disk: &Memory, boot: u64, now: Millis) -> Node {
    let (fs, mut random) = (Box::new(disk.clone()), StdRng::seed_from_u64(disk.written()));
    let mut node = Node::open(fs, &Root("/".into()), boot << 8, &mut random, now).unwrap();
    node.state.hostname = "alice".into();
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

/// An entry of bob's.
fn entry(changes: u64, value: &str) -> Entry {
    let content = Some(Value::parse(value).unwrap()).into();
    Entry { changes, fortune: FORTUNES.start, firsthand: true, ..Entry::relayed("bob", content) }
}

impl Node {
    /// Inserts a JSON object, or removes the keys of a JSON array.
    fn change(&mut self, id: &TypeId, text: &str, now: Millis) -> Result<()> {
        let read = if text.starts_with('[') { shape::read_keys } else { shape::read_values };
        self.write(Write { id: id.clone(), values: read(text)?, ttl: TTL, wall: 7 }, now)?;
        self.distribute(now);
        Ok(())
    }

    fn receive(&mut self, key: &str, entry: Entry, now: Millis) -> Outcome {
        let id = if entry.life.is_some() { expiring() } else { durable() };
        let outcome = self.state.merge(&id, &key.into(), entry, Cause::Peer(1), now).unwrap();
        self.distribute(now);
        outcome
    }

    fn values(&self, id: &TypeId) -> String {
        Shape::Values.render(self.state.table(id), 0)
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
