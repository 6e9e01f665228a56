//! The stores and exports that commit 9253a3d wrote. Their README says what they hold.

use std::fs;

use serde_json::{Value, json};

use crate::FLASH;
use crate::mesh::{strangers, wait_until_in_step};
use crate::support::{Daemon, Node, wait_for_equal};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node/format-1-9253a3d");
const OPEN_TYPES: [&str; 7] = ["board", "chores", "guests", "hosts", "leases", "notes", "tickets"];
const PROTECTED_TYPES: [&str; 2] = ["doors", "vouchers"];

/// The line of the sample's config that names its administrator.
fn admin_key() -> String {
    let config = fs::read_to_string(format!("{SAMPLE}/alice/etc/config/shared-state")).unwrap();
    config.lines().find(|line| line.contains("admin_key")).unwrap().to_owned() + "\n"
}

/// The rows of a JSON array, in an order of their own.
fn rows(text: &str) -> Vec<String> {
    let rows: Vec<Value> = serde_json::from_str(text).unwrap();
    let mut rows: Vec<_> = rows.iter().map(Value::to_string).collect();
    rows.sort();
    rows
}

impl Node {
    /// Takes the files of these folders of the sample, each laid over the one before.
    fn take_sample(&self, folders: &[&str]) {
        folders
            .iter()
            .for_each(|folder| _ = self.sh(&format!("cp -R '{SAMPLE}/{folder}'/* .")).ok());
        self.configure(&admin_key());
    }

    /// What the earlier program printed for this node's files.
    fn printed(&self, file: &str) -> String {
        fs::read_to_string(self.path("printed").join(file)).unwrap().trim_end().into()
    }

    #[track_caller]
    fn assert_prints_as_before(&self, when: &str) {
        for name in OPEN_TYPES.iter().chain(&PROTECTED_TYPES) {
            let (output, before) = (self.mw(&format!("get {name}")), format!("{name}.json"));
            assert_eq!((output.ok(), &*output.stderr), (self.printed(&before), ""), "{when}");
        }
        for (command, file) in [("conflicts", "conflicts.json"), ("admin show", "policy.json")] {
            let now = self.sh(&format!("shared-state {command} --json")).ok();
            assert_eq!(rows(&now), rows(&self.printed(file)), "{when}");
        }
        assert_eq!(self.identity(), self.printed("identity"), "{when}");
        assert_eq!(self.run(&["get", "battery", "--values"]).ok(), self.printed("battery.json"));
    }

    fn has_old_records(&self) -> bool {
        self.files().iter().any(|file| file.contains("_ss-gone") || file.contains("_ss-displaced"))
    }
}

/// Alice with the files that she left, and with those of a power cut after a drop and a purge.
/// Each comes once as it was written, and once after a compaction.
fn for_each_state_of_alice(test: impl Fn(&Node)) {
    for folders in [&["alice"][..], &["alice", "cut"]] {
        for is_compacted in [false, true] {
            eprintln!("{folders:?}, compacted: {is_compacted}");
            let [alice] = &strangers();
            alice.take_sample(folders);
            if is_compacted {
                alice.run(&["compact"]).ok();
            }
            test(alice);
        }
    }
}

#[test]
fn each_store_opens_whole_and_a_compaction_leaves_none_of_its_old_records() {
    for folders in [&["alice"][..], &["alice", "cut"], &["bob"]] {
        for has_daemon in [false, true] {
            let node = Node::new(folders[0]);
            node.take_sample(folders);
            let daemon = has_daemon.then(|| node.start());
            node.assert_prints_as_before("as it was written");
            node.run(&["compact"]).ok();
            node.assert_prints_as_before("after a compaction");
            assert!(!node.has_old_records(), "{:?}", node.files());
            drop(daemon);
            let _daemon = node.start();
            node.assert_prints_as_before("after a restart");
            assert_eq!(node.problems(), [""; 0]);
        }
    }
}

#[test]
fn tombstones_still_keep_out_the_values_that_they_removed() {
    for_each_state_of_alice(|alice| {
        let stale = json!({"changes": 0, "fortune": 7, "author": "lua", "data": 1});
        let state = json!({"old": stale, "key": stale}).to_string();
        alice.feed(&["multiwriter", "reqsync", "notes"], state).ok();
        alice.assert_prints_as_before("after a sync with Lua");
        assert_eq!(alice.mw("purge notes").ok(), "purged 2 tombstones");
    });
}

#[test]
fn listed_conflicts_stay_until_they_are_cleared() {
    for_each_state_of_alice(|alice| {
        alice.mw("set board other 1").ok();
        alice.mw("remove board other").ok();
        alice.mw("purge board").ok();
        alice.start().stop();
        assert_eq!(alice.lost(), json!([["gate", null], ["meeting", "Saturday"]]));
        alice.run(&["conflicts", "board", "--clear"]).ok();
        let _daemon = alice.start();
        let shown = json!({"gate": "open", "meeting": "Sunday"});
        assert_eq!((alice.lost(), alice.shown("board")), (json!([]), shown));
    });
}

#[test]
fn old_drops_and_purges_end_no_later_write_of_a_command_of_lua_or_of_a_new_router() {
    let ended =
        [("chores", "sweep"), ("guests", "luis"), ("leases", "tablet"), ("tickets", "spent")];
    for_each_state_of_alice(|alice| {
        let [_, _, _, dave] = &strangers();
        dave.configure(&(alice.as_peer() + &admin_key()));
        let expected = ended.map(|(name, key)| {
            let mut values = alice.shown(name);
            (values[key], values["lua"], values["dave"]) = (json!(1), json!(2), json!(3));
            values
        });
        let daemon = alice.start();
        for (name, key) in ended {
            alice.mw(&format!("set {name} {key} 1")).ok();
            let luas = r#"{"lua":{"changes":0,"fortune":7,"author":"lua-router","data":2}}"#;
            alice.feed(&["multiwriter", "reqsync", name], luas).ok();
            dave.mw(&format!("set {name} dave 3")).ok();
        }
        alice.mw("set doors front 4").ok();
        alice.run(&["nodes", "forget", "bob", "carol"]).ok();
        let daves = dave.start();
        wait_until_in_step(&[dave, alice]);
        // Alice is killed once she has stored it all, so her old records may still be on flash.
        for (name, _) in ended {
            dave.mw(&format!("set {name} dave 3 --wait")).ok();
        }
        drop(daemon);
        daves.stop();
        for node in [alice, alice, dave] {
            assert_eq!(ended.map(|(name, _)| node.shown(name)), expected, "{}", node.name);
            assert_eq!(node.shown("doors"), json!({"back": 2, "front": 4}));
            assert_eq!(node.conflicts().len(), 2);
            node.run(&["compact"]).ok();
        }
    });
}

#[test]
fn the_policy_holds_and_a_revocation_brings_back_what_was_displaced_before_the_migration() {
    for_each_state_of_alice(|alice| {
        let policy: Value = serde_json::from_str(&alice.printed("policy.json")).unwrap();
        let bobs = policy.as_array().unwrap().iter().find(|row| row["node"] == "bob").unwrap();
        let (bob, key) = (bobs["key"].as_str().unwrap(), format!("{SAMPLE}/admin.key"));
        let mut values = alice.shown("vouchers");
        alice.run(&["admin", "revoke", bob, "--discard", "--key", &key]).ok();
        values["price"] = "of alice".into();
        assert_eq!(alice.shown("vouchers"), values);
        fs::remove_file(alice.path("etc/shared-state/identity")).unwrap();
        alice.mw("set doors back 3").fails(77, "shared-state identity");
    });
}

#[test]
fn a_new_router_takes_all_that_a_migrated_store_holds_signatures_included() {
    for_each_state_of_alice(|alice| {
        let [_, _, _, dave] = &strangers();
        dave.configure(&(alice.as_peer() + &admin_key()));
        let _daemons = (alice.start(), dave.start());
        for name in OPEN_TYPES.iter().chain(&PROTECTED_TYPES) {
            let before = alice.printed(&format!("{name}.json"));
            wait_for_equal(name, before, || dave.mw(&format!("get {name}")).ok());
        }
        wait_for_equal("the conflicts", alice.lost(), || dave.lost());
        assert_eq!(dave.refusals(), 0);
    });
}

#[test]
fn two_stores_that_migrate_apart_agree_and_invent_no_conflict() {
    for_each_state_of_alice(|alice| {
        let [_, bob] = &strangers();
        bob.take_sample(&["bob"]);
        bob.configure(&(alice.as_peer() + &admin_key()));
        bob.run(&["compact"]).ok();
        let mut notes = alice.shown("notes");
        notes["offline"] = "only on bob".into();
        let _alices = alice.start();
        alice.run(&["nodes", "forget", "carol"]).ok();
        let _bobs = bob.start();
        wait_until_in_step(&[alice, bob]);
        for node in [alice, bob] {
            wait_for_equal("the notes", notes.clone(), || node.shown("notes"));
            for name in ["board", "doors", "guests", "hosts", "leases", "tickets", "vouchers"] {
                let before = alice.printed(&format!("{name}.json"));
                wait_for_equal(name, before, || node.mw(&format!("get {name}")).ok());
            }
            assert_eq!(node.lost(), json!([["gate", null], ["meeting", "Saturday"]]));
            assert_eq!(node.refusals(), 0);
        }
        // Bob missed that drop, so he may bring its values back.
        assert_eq!(alice.shown("chores"), bob.shown("chores"));
        // Both know an entry by one name, so a write over it leaves no rival.
        bob.mw("set hosts printer 1 --wait-all").ok();
        alice.mw("remove vouchers unsigned --wait-all").ok();
        assert_eq!([alice.conflicts().len(), bob.conflicts().len()], [2; 2]);
        assert_eq!(bob.shown("vouchers").get("unsigned"), None);
    });
}

#[test]
fn an_old_export_fills_an_empty_node_and_adds_nothing_to_the_store_that_it_was_made_of() {
    for_each_state_of_alice(|alice| {
        let imported = alice.run(&["import", "printed/export.json"]).ok();
        assert!(imported.starts_with("imported 0 of 23 entries"), "{imported}");
        alice.assert_prints_as_before("after an import");
    });
    let [alice, bob] = &strangers();
    alice.take_sample(&["alice"]);
    for export in ["alice", "bob"] {
        bob.run(&["import", &format!("{SAMPLE}/{export}/printed/export.json")]).ok();
    }
    for name in ["board", "doors", "guests", "hosts", "leases", "tickets", "vouchers"] {
        assert_eq!(bob.mw(&format!("get {name}")).ok(), alice.printed(&format!("{name}.json")));
    }
    let mut notes = alice.shown("notes");
    notes["offline"] = "only on bob".into();
    assert_eq!((bob.shown("notes"), bob.lost()), (notes, json!([])));
}

#[test]
fn a_store_on_a_nearly_full_flash_opens_whole_and_migrates_once_there_is_room() {
    for free_kib in [0, 4, 8, 16] {
        let (alice, copy) = (Node::new("alice"), Node::new("alice"));
        alice.take_sample(&["alice", "cut"]);
        let script = format!(
            "set -e; mv {FLASH} old; mkdir {FLASH}; mount -t tmpfs -o size=512k flash {FLASH}
             cp old/* {FLASH}; cat /dev/zero >{FLASH}/filler 2>/dev/null || true
             truncate -s -{free_kib}K {FLASH}/filler; exec shared-state daemon"
        );
        let daemon = Daemon::start(alice.command("unshare").args(["-Urm", "sh", "-c", &script]));
        let flash = format!("/proc/{}/root{}", daemon.0.pid(), alice.path(FLASH).display());
        // What a power cut would leave.
        let assert_flash_is_whole = |when: &str| {
            alice.assert_prints_as_before(when);
            copy.take_sample(&["alice"]);
            copy.sh(&format!("rm -r {FLASH} && cp -R {flash}/. {FLASH}")).ok();
            copy.assert_prints_as_before(when);
        };
        let tried = alice.run(&["compact"]);
        assert!(matches!(tried.code, Some(0 | 1)), "{tried:?}");
        assert_flash_is_whole(&format!("with {free_kib} KiB free"));
        fs::remove_file(format!("{flash}/filler")).unwrap();
        alice.run(&["compact"]).ok();
        assert_flash_is_whole("with room");
        assert!(!copy.has_old_records(), "{:?}", copy.files());
    }
}

#[test]
fn old_tombstones_are_kept_past_the_limit_of_tombstones_since_no_ending_is_behind_them() {
    let export = |entry: &str| {
        let keys: Vec<_> = (0..9000)
            .map(|key| format!(r#""{key}":{{{entry},"fortune":200000,"author":"x"}}"#))
            .collect();
        format!(
            r#"{{"format":"shared-state-export","version":1,"types":{{"t":{{{}}}}}}}"#,
            keys.join(",")
        )
    };
    let node = Node::new("alice");
    node.feed(&["import"], export(r#""changes":1"#)).ok();
    node.feed(&["import"], export(r#""changes":0,"data":1"#)).ok();
    assert_eq!((node.values(), node.slots()), ("{}".into(), 9000));
}

#[test]
fn a_displaced_value_stays_away_when_the_write_that_held_it_down_is_dropped() {
    for_each_state_of_alice(|alice| {
        alice.run(&["multiwriter", "drop", "vouchers"]).ok();
        alice.run(&["compact"]).ok();
        assert_eq!(alice.shown("vouchers"), serde_json::json!({}));
    });
}
