//! A crash, a short write and a full disk at every file operation of a write and of a compaction.

use super::*;
use crate::codec::json;

/// What a write does to each store: two keys, so that half of it would show.
const WRITE: &str = r#"{"a":"new","z":"new"}"#;

/// A store that is new, one with only Lua's file, and one with all three files and a tombstone.
fn stores() -> [fn(&Memory) -> Node; 3] {
    let from_lua = |disk: &Memory| {
        put(disk, SNAPSHOT, r#"{"a":{"changes":3,"fortune":1,"author":"bob","data":"lua"}}"#);
        open(disk)
    };
    let used = |disk: &Memory| {
        let mut node = open(disk);
        node.change(&multiwriter(), r#"{"a":1,"b":2,"c":3,"d":4}"#, 0).unwrap();
        node.change(&multiwriter(), r#"["d"]"#, 0).unwrap();
        node.close(Tidy::All, 0).unwrap();
        node.change(&multiwriter(), r#"{"b":5,"e":6}"#, 0).unwrap();
        node.change(&multiwriter(), r#"["c"]"#, 0).unwrap();
        node
    };
    [open, from_lua, used]
}

/// Every write that has a key, with its flags, and the names of the endings.
fn contents(node: &Node) -> String {
    let slots =
        node.state.tables.get(&multiwriter()).into_iter().flat_map(|table| table.writes().iter());
    let endings = format!("{:?}\n", node.state.tables.endings(&multiwriter()).dots());
    slots.map(|slot| format!("{slot:?}\n")).chain([endings]).collect()
}

struct Trial {
    disk: Memory,
    node: Node,
    fault: Fault,
    /// Decides which unsynced data survives; none at all for 0.
    luck: u64,
    before: String,
    outcome: Result<()>,
    name: String,
}

impl Trial {
    fn cut_power(&self) -> Node {
        let mut luck = StdRng::seed_from_u64(self.luck);
        self.disk.power_cut((self.luck > 0).then_some(&mut luck));
        let mut node = open(&self.disk);
        assert_eq!(node.complaints(), [""; 0], "{}", self.name);
        node
    }

    /// Asserts that `node` takes a write and a compaction, and has everything after each.
    fn assert_usable(&self, node: &mut Node) {
        node.change(&multiwriter(), r#"{"later":true}"#, 0).unwrap();
        assert_eq!(contents(&open(&self.disk)), contents(node), "{}", self.name);
        node.close(Tidy::Forced, 0).unwrap();
        assert_eq!(contents(&self.cut_power()), contents(node), "{}", self.name);
        let files = self.disk.clone().list(Path::new(SNAPSHOT).parent().unwrap()).unwrap();
        assert!(files.iter().all(|name| !name.ends_with(".tmp")), "{}: {files:?}", self.name);
    }
}

fn at_every_operation(act: impl Fn(&mut Node) -> Result<()>, judge: impl Fn(Trial)) {
    in_stores(&stores(), act, judge);
}

/// Runs `act` on each store with each fault at each of its operations, and has each result judged.
fn in_stores(
    stores: &[fn(&Memory) -> Node],
    act: impl Fn(&mut Node) -> Result<()>,
    judge: impl Fn(Trial),
) {
    let mut trials = 0;
    for (number, store) in stores.iter().enumerate() {
        for fault in [Fault::Crash, Fault::ShortWrite, Fault::DiskFull] {
            'operations: for operation in 0.. {
                for luck in 0..12 {
                    let disk = Memory::default();
                    let mut node = store(&disk);
                    let before = contents(&node);
                    disk.set_fault(Some((operation, fault)));
                    let outcome = act(&mut node);
                    if !disk.faulted() {
                        break 'operations;
                    }
                    let name = format!("store {number}, {fault:?} at {operation}, luck {luck}");
                    judge(Trial { disk, node, fault, luck, before, outcome, name });
                    trials += 1;
                }
            }
        }
    }
    assert!(trials > 300, "only {trials} faults struck");
}

fn write(node: &mut Node) -> Result<()> {
    node.change(&multiwriter(), WRITE, 0)
}

#[test]
fn after_a_power_cut_a_write_is_there_if_acknowledged_absent_if_refused_and_never_half() {
    at_every_operation(write, |trial| {
        let mut node = trial.cut_power();
        if trial.outcome.is_ok() || trial.fault != Fault::Crash {
            assert_eq!(contents(&node), contents(&trial.node), "{}", trial.name);
        } else if contents(&node) != trial.before {
            assert_eq!(node.values(&multiwriter()).matches("new").count(), 2, "{}", trial.name);
        }
        trial.assert_usable(&mut node);
    });
}

#[test]
fn a_write_that_fails_changes_nothing_and_the_node_carries_on() {
    at_every_operation(write, |mut trial| {
        if trial.fault == Fault::Crash {
            return;
        }
        if let Err(error) = &trial.outcome {
            assert!(error.message.starts_with("nothing was changed"), "{error}");
            assert_eq!(contents(&trial.node), trial.before, "{}", trial.name);
            assert_eq!(contents(&open(&trial.disk)), trial.before, "{}", trial.name);
        }
        trial.disk.set_fault(None);
        let mut node = std::mem::replace(&mut trial.node, open(&Memory::default()));
        trial.assert_usable(&mut node);
    });
}

#[test]
fn a_compaction_that_is_interrupted_loses_nothing_and_leaves_lua_a_whole_file() {
    at_every_operation(
        |node| node.close(Tidy::All, 0),
        |trial| {
            let mut node = trial.cut_power();
            assert_eq!(contents(&node), trial.before, "{}", trial.name);
            json::check(str::from_utf8(&read(&trial.disk, SNAPSHOT)).unwrap()).unwrap();
            trial.assert_usable(&mut node);
        },
    );
}

#[test]
fn a_node_carries_on_after_a_compaction_that_failed() {
    at_every_operation(
        |node| node.close(Tidy::All, 0),
        |mut trial| {
            trial.disk.set_fault(None);
            let mut node = std::mem::replace(&mut trial.node, open(&Memory::default()));
            trial.assert_usable(&mut node);
        },
    );
}

#[test]
fn an_interrupted_compaction_lets_no_removed_value_come_back() {
    let act = |node: &mut Node| {
        node.receive_edit("d", entry(9, "\"again\""), QUIET);
        node.tidy(QUIET);
        Ok(())
    };
    // The first write of the store that has been used, which follows from the same seed.
    let mut first = open(&Memory::default());
    first.change(&multiwriter(), r#"{"a":1,"b":2,"c":3,"d":4}"#, 0).unwrap();
    let removed = &first.state.tables.slot(&multiwriter(), "d").unwrap().entry;
    in_stores(&stores()[2..], act, |trial| {
        let outcome = trial.cut_power().receive("d", removed.clone(), 0);
        assert_eq!(outcome, Outcome::Known, "{}", trial.name);
    });
}

#[test]
fn entries_from_peers_that_could_not_be_saved_are_saved_later() {
    let act = |node: &mut Node| {
        node.receive("peer", entry(0, "1"), 0);
        node.save()
    };
    at_every_operation(act, |mut trial| {
        trial.disk.set_fault(None);
        trial.node.tidy(RETRY);
        assert_eq!(contents(&trial.cut_power()), contents(&trial.node), "{}", trial.name);
    });
}

/// A flash with no room for a second copy of its entries, of which most have been removed.
fn cramped(disk: &Memory) -> Node {
    let mut node = open(disk);
    for key in 0..24 {
        node.change(&multiwriter(), &format!(r#"{{"k{key}":"{}"}}"#, "x".repeat(4000)), 0).unwrap();
    }
    node.close(Tidy::All, 0).unwrap();
    node.change(&multiwriter(), r#"["k1","k3","k5","k7","k9"]"#, 0).unwrap();
    node.change(&multiwriter(), r#"{"k2":"short"}"#, 0).unwrap();
    disk.set_capacity(Some(disk.used() + 8192));
    node
}

#[test]
fn a_write_that_is_interrupted_while_it_reclaims_space_loses_nothing() {
    let act = |node: &mut Node| {
        node.change(&multiwriter(), &format!(r#"{{"new":"{}"}}"#, "x".repeat(9000)), 0)
    };
    let disk = Memory::default();
    act(&mut cramped(&disk)).unwrap();
    assert_eq!(read(&disk, SNAPSHOT), [0; 0], "there was room for a compaction");
    in_stores(&[cramped], act, |trial| {
        let mut node = trial.cut_power();
        let found = contents(&node);
        let (new, old): (Vec<_>, Vec<_>) = found.lines().partition(|l| l.starts_with("(\"new\""));
        assert!(old == trial.before.lines().collect::<Vec<_>>(), "{}", trial.name);
        assert!(trial.outcome.is_err() || new.len() == 1, "{}", trial.name);
        node.change(&multiwriter(), r#"["k0"]"#, 0).unwrap();
        trial.disk.set_capacity(None);
        trial.assert_usable(&mut node);
    });
}
