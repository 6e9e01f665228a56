//! Power cuts and damage in a type that has rivals, endings and displaced writes.

use super::*;
use crate::entry::{Builtin, Slot};
use crate::state::{conflicts, sweep};
use crate::trust::{Identity, Statement, Verb};

const ADMIN: u8 = 1;
const ALICE: u8 = 2;
const BOB: u8 = 3;

fn key_file(number: u8) -> Vec<u8> {
    Identity::file([number; 32]).into()
}

fn identity(number: u8) -> Identity {
    Identity::parse(&key_file(number)).unwrap()
}

fn open_alice(disk: &Memory) -> Node {
    open_under(disk, &identity(ADMIN).public, &key_file(ALICE))
}

/// The type's endings, and then its other writes.
fn records(state: &State, id: &TypeId) -> Vec<(Key, Slot)> {
    let endings = state.tables.endings(id).all.iter().map(|it| (Key::default(), it.clone()));
    let writes = state.tables.get(id).into_iter().flat_map(|table| table.writes().iter());
    endings.chain(writes.map(|(key, slot)| (key.clone(), slot.clone()))).collect()
}

fn take(node: &mut Node, id: &TypeId, records: &[(Key, Slot)]) {
    for (key, slot) in records.iter().filter(|(_, slot)| slot.is_live()) {
        node.state.merge(id, key, slot.entry.clone(), Cause::Peer(1), at(0)).unwrap();
    }
    sweep::sweep(&mut node.state.tables, id, at(0));
    node.propagate(at(0));
}

fn pull(node: &mut Node, peer: &Node) {
    for id in [Builtin::Policy.into(), multiwriter()] {
        take(node, &id, &records(&peer.state, &id));
    }
}

/// Protects the type for alice and bob, and keeps nothing that it holds.
fn protect(node: &mut Node) {
    let allow = |node| Statement::new(Verb::Allow, "t", &identity(node).public, "", "");
    let statements = [allow(ALICE), allow(BOB), Statement::new(Verb::Protect, "t", "", "", "")];
    let values = statements.map(|it| (it.key("").into(), Value::parse("\"\"").ok()));
    let write = Write::new(Builtin::Policy.into(), values.into());
    node.write(Write { signer: Some(identity(ADMIN).into()), ..write }, 0).unwrap();
}

fn contents(node: &Node) -> Vec<String> {
    let line = |(key, Slot { entry, visibility, own, .. }): (Key, Slot)| {
        format!("{key} {visibility:?} {own} {:?} {}", entry.rank(), entry.is_withheld())
    };
    let mut lines: Vec<_> = records(&node.state, &multiwriter()).into_iter().map(line).collect();
    lines.sort();
    lines
}

/// Alice's disk, bob, and every record that either has held.
struct History {
    disk: Memory,
    bob: Node,
    all: Vec<(Key, Slot)>,
}

impl History {
    /// It leaves each kind of write both in the compacted files and in the journal.
    fn new(is_protected: bool, value_bytes: usize) -> Self {
        let (disk, id, mut all) = (Memory::default(), multiwriter(), Vec::new());
        let (mut alice, elsewhere) = (open_alice(&disk), Memory::default());
        put(&elsewhere, "/seed", "another run");
        let mut bob = open_under(&elsewhere, &identity(ADMIN).public, &key_file(BOB));
        bob.state.author.hostname = "bob".into();
        if is_protected {
            protect(&mut alice);
            pull(&mut bob, &alice);
        }
        let mut count = 0;
        let mut set = |node: &mut Node, keys: &[&str]| {
            for key in keys {
                count += 1;
                let object = format!(r#"{{"{key}":"{count}{}"}}"#, "x".repeat(value_bytes));
                node.change(&id, &object, 0).unwrap();
            }
        };
        set(
            &mut alice,
            &["a1", "a2", "b1", "b2", "c1", "c2", "d1", "d2", "e1", "e2", "f1", "f2", "g"],
        );
        pull(&mut bob, &alice);
        for round in [1, 2] {
            all.extend(records(&alice.state, &id));
            let [replaced, removed, contested, kept, gone, purged] =
                ["a", "b", "c", "d", "e", "f"].map(|it| format!("{it}{round}"));
            set(&mut bob, &[&replaced, &contested, &contested, "g"]);
            bob.change(&id, &format!(r#"["{removed}","{kept}"]"#), 0).unwrap();
            set(&mut alice, &[&contested, &kept]);
            alice.change(&id, &format!(r#"["{gone}","{purged}"]"#), 0).unwrap();
            all.extend(records(&alice.state, &id));
            let mut ended = vec![alice.state.tables.slot(&id, &purged).unwrap().entry.dot];
            // The value that only the meta file has comes to be shown.
            ended.extend(
                (round == 2).then(|| alice.state.tables.slot(&id, "c1").unwrap().entry.dot),
            );
            alice.write(Write::ending(id.clone(), ended.into()), 0).unwrap();
            pull(&mut alice, &bob);
            pull(&mut bob, &alice);
            if round == 1 { alice.close(Tidy::All, 0) } else { alice.save() }.unwrap();
        }
        let table = alice.state.tables.get(&id).unwrap();
        let displaced = table.writes().iter().filter(|(_, slot)| slot.is_displaced()).count();
        assert_eq!((conflicts::in_table(table, None).len(), displaced >= 4), (3, is_protected));
        disk.power_cut(None);
        assert_eq!(contents(&open_alice(&disk)), contents(&alice));
        Self { disk, bob, all }
    }

    fn disk(&self) -> Memory {
        let disk = self.disk.copy();
        disk.power_cut(None);
        disk
    }

    /// Strikes at each operation of `act`, which may write the key `new`. Returns the last disk.
    fn interrupt(&self, free: Option<u64>, act: impl Fn(&mut Node) -> Result<()>) -> Memory {
        let expected = contents(&open_alice(&self.disk));
        for step in 0.. {
            for (fault, luck) in [
                (Fault::Crash, 0),
                (Fault::Crash, 1),
                (Fault::Crash, 2),
                (Fault::ShortWrite, 3),
                (Fault::DiskFull, 4),
            ] {
                let (disk, when) = (self.disk(), format!("{fault:?} at {step}, luck {luck}"));
                disk.set_capacity(free.map(|free| disk.used() + free));
                let mut node = open_alice(&disk);
                disk.set_fault(Some((step, fault)));
                let outcome = act(&mut node);
                if !disk.faulted() {
                    assert!(outcome.is_ok() && step > 8, "{outcome:?} after {step} steps");
                    return disk;
                }
                disk.power_cut((luck > 0).then_some(&mut StdRng::seed_from_u64(5 * step + luck)));
                disk.set_capacity(None);
                for pass in ["after the cut", "after the next compaction"] {
                    let mut node = open_alice(&disk);
                    for has_heard_old_records in [false, true] {
                        let mut found = contents(&node);
                        found.retain(|line| !line.starts_with("new "));
                        assert_eq!(found, expected, "{when}, {pass}, {has_heard_old_records}");
                        take(&mut node, &multiwriter(), &self.all);
                    }
                    assert_eq!(node.complaints(), [""; 0], "{when}, {pass}");
                    node.close(Tidy::Forced, 0).unwrap();
                    disk.power_cut(None);
                }
            }
        }
        unreachable!()
    }
}

#[test]
fn an_interrupted_compaction_keeps_every_rival_ending_and_displaced_write() {
    for is_protected in [false, true] {
        let disk = History::new(is_protected, 10).interrupt(None, |node| node.close(Tidy::All, 0));
        assert_eq!(read(&disk, JOURNAL), [0; 0]);
    }
}

#[test]
fn an_interrupted_squeeze_keeps_every_rival_ending_and_displaced_write() {
    let object = format!(r#"{{"new":"{}"}}"#, "x".repeat(9000));
    for is_protected in [false, true] {
        let history = History::new(is_protected, 4000);
        let disk = history.interrupt(Some(8192), |node| node.change(&multiwriter(), &object, 0));
        assert_eq!(read(&disk, SNAPSHOT), [0; 0], "there was room for a compaction");
    }
}

#[test]
fn what_a_node_had_replaced_or_removed_before_a_protection_does_not_come_back_from_its_flash() {
    for is_compacted in [false, true] {
        let disk = Memory::default();
        let mut alice = open_alice(&disk);
        for change in [r#"{"replaced":1,"removed":1}"#, r#"{"replaced":2}"#, r#"["removed"]"#] {
            alice.change(&multiwriter(), change, 0).unwrap();
        }
        protect(&mut alice);
        is_compacted.then(|| alice.close(Tidy::All, 0).unwrap());
        disk.power_cut(None);
        let alice = open_alice(&disk);
        assert_eq!(alice.values(&multiwriter()), r#"{"replaced":2}"#);
        assert!(!["replaced", "removed"].iter().any(|key| conflicts::is_contested(
            &alice.state.tables,
            &multiwriter(),
            key
        )));
    }
}

/// The file with a flipped bit, cut short, and with a stretch of zeros, each at many places.
fn damages(file: &[u8]) -> impl Iterator<Item = (String, Vec<u8>)> {
    (0..file.len()).step_by(5).map(|place| {
        let mut damaged = file.to_vec();
        match place / 5 % 8 {
            0 => damaged.truncate(place),
            1 => damaged[place..].iter_mut().take(64).for_each(|byte| *byte = 0),
            _ => damaged[place] ^= 1 << (place % 7),
        }
        (format!("byte {place}"), damaged)
    })
}

#[test]
fn damage_to_any_file_ends_no_write_and_a_peer_makes_it_good() {
    for is_protected in [false, true] {
        let history = History::new(is_protected, 10);
        let live = |node: &Node| {
            records(&node.state, &multiwriter()).into_iter().filter(|it| it.1.is_live())
        };
        for path in [META, SNAPSHOT, JOURNAL] {
            let file = read(&history.disk, path);
            let cases = damages(&file).map(|(place, file)| (place, Some(file)));
            for (place, content) in cases.chain([("deleted".into(), None)]) {
                let (mut disk, when) = (history.disk(), format!("{path}, {place}, {is_protected}"));
                match content {
                    Some(content) => put(&disk, path, content),
                    None => disk.remove(Path::new(path)).unwrap(),
                }
                let mut alice = open_alice(&disk);
                // Her next ending absorbs whatever she has read of the others.
                for object in [r#"{"new":1}"#, r#"{"new":2}"#] {
                    alice.change(&multiwriter(), object, 0).unwrap();
                }
                alice.close(Tidy::All, 0).unwrap();
                let (mut alice, mut bob) = (open_alice(&disk), open_alice(&Memory::default()));
                pull(&mut bob, &history.bob);
                pull(&mut bob, &alice);
                pull(&mut alice, &bob);
                for (key, Slot { entry, .. }) in live(&history.bob).filter(|it| !it.0.is_empty()) {
                    for node in [&alice, &bob] {
                        let held =
                            node.state.tables.get(&multiwriter()).unwrap().find(&key, entry.dot);
                        let held = held.filter(|slot| slot.is_live()).map(|slot| slot.entry.rank());
                        assert_eq!(held, Some(entry.rank()), "{when}: {key}");
                    }
                }
                let others = live(&bob).filter(|(key, _)| !["", "new"].contains(&&**key));
                let expected = live(&history.bob).filter(|(key, _)| !key.is_empty());
                let keys = |all: &mut dyn Iterator<Item = (Key, Slot)>| {
                    all.map(|it| it.0).collect::<Vec<_>>()
                };
                assert_eq!(
                    keys(&mut { others }),
                    keys(&mut { expected }),
                    "{when}: a write was invented"
                );
            }
        }
    }
}
