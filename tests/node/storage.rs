//! The store on a real file system, and the format that releases have to keep opening.

use serde_json::{Value, json};

use crate::support::{Node, wait_until};
use crate::{FLASH, pair, with_and_without_daemon};

#[test]
fn a_write_that_fills_the_disk_fails_and_leaves_the_old_data_whole() {
    let (node, copy) = (Node::new("alice"), Node::new("copy"));
    let (_daemon, flash) = node.start_on_flash_of(128);
    node.set("k", "1");
    let large = format!(r#"{{"k":2,"large":"{}"}}"#, "x".repeat(200_000));
    let refused = node.feed(&["multiwriter", "insert", "t"], large);
    refused.fails(1, "nothing was changed");
    assert!(refused.stderr.contains("No space left on device"));
    node.set("after", "3");
    copy.sh(&format!("mkdir -p {FLASH} && cp {}/* {FLASH}", flash.display())).ok();
    assert_eq!([node.values(), copy.values()], [r#"{"after":3,"k":1}"#; 2]);
    assert_eq!(node.problems(), [""; 0]);
}

#[test]
fn on_nearly_full_flash_peers_entries_are_held_in_ram_and_status_says_so() {
    let (alice, bob) = pair("", "");
    let (_alices, (_bobs, flash)) = (alice.start(), bob.start_on_flash_of(128));
    std::fs::write(flash.join("filler"), vec![0; 80 << 10]).unwrap();
    alice.run(&["multiwriter", "set", "t", "k", "1", "--wait=1"]).fails(110, "no room to store it");
    assert_eq!(bob.values(), r#"{"k":1}"#);
    bob.wait_for_problem("held in RAM only");
    bob.run(&["multiwriter", "set", "own", "k", "1"]).ok();
    std::fs::remove_file(flash.join("filler")).unwrap();
    alice.run(&["multiwriter", "set", "t", "k", "2", "--wait"]).ok();
    bob.run(&["compact"]).ok();
    bob.wait_until_healthy();
}

#[test]
fn without_a_daemon_a_write_that_is_cut_short_fails_and_leaves_the_old_data_whole() {
    let node = Node::new("alice");
    node.set("k", "1");
    node.write("large", format!(r#"{{"k":"{}"}}"#, "x".repeat(20_000)));
    for kind in ["multiwriter", ""] {
        let limited = format!("trap '' XFSZ; ulimit -f 8; shared-state {kind} insert t <large");
        let refused = node.sh(&limited);
        assert!(
            refused.code == Some(1) && refused.stderr.contains("File too large"),
            "{refused:?}"
        );
    }
    assert_eq!([node.values(), node.run(&["get", "t"]).ok()], [r#"{"k":1}"#, "[]"]);
}

#[test]
fn a_damaged_file_is_set_aside_and_reported_and_peers_refill_the_type() {
    let (alice, bob) = pair("", "");
    bob.set("k", "1");
    alice.write(&format!("{FLASH}/t.json"), r#"{"k":{"chan"#);
    let _daemons = [bob.start(), alice.start()];
    alice.wait_for_values(r#"{"k":1}"#);
    alice.wait_for_problem("was set aside; delete it");
    assert_eq!(alice.sh(&format!("cat {FLASH}/t.json.damaged-*")).ok(), r#"{"k":{"chan"#);
    alice.sh(&format!("rm {FLASH}/t.json.damaged-*")).ok();
    alice.wait_until_healthy();
}

#[test]
fn compact_leaves_luas_file_complete() {
    with_and_without_daemon(|node| {
        node.set("large", &"x".repeat(50_000));
        node.set("k", "1");
        let snapshot = || node.read(&format!("{FLASH}/t.json"));
        assert!(!snapshot().contains(r#""k":"#));
        node.run(&["compact"]).ok();
        let mut file: Value = serde_json::from_str(&snapshot()).unwrap();
        for entry in file.as_object_mut().unwrap().values_mut() {
            assert!(entry.as_object_mut().unwrap().remove("ssVersion").unwrap().is_string());
        }
        assert_eq!(file, node.run(&["multiwriter", "get", "t"]).json());
    });
}

#[test]
fn the_folder_of_expiring_types_can_be_swapped_for_a_link_under_the_daemon() {
    let node = Node::new("alice");
    let daemon = node.start();
    node.run(&["set", "e", "before", "1"]).ok();
    node.sh("mkdir stick && rm -r var/shared-state && ln -s ../stick var/shared-state").ok();
    node.run(&["set", "e", "after", "2"]).ok();
    wait_until("Lua's copy is on the stick", || node.read("stick/data/e.json").contains("before"));
    drop(daemon);
    assert_eq!(node.run(&["get", "e", "--values"]).ok(), r#"{"after":2,"before":1}"#);
}

/// The files are those of the first release, and must never be written again.
const FIRST_SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node/format-1");

/// Asserts that the node has the entries of the sample's export, and that its tombstones still count.
#[track_caller]
fn assert_has_the_first_sample(node: &Node) {
    let export = std::fs::read(format!("{FIRST_SAMPLE}/export.json")).unwrap();
    let mut export: Value = serde_json::from_slice(&export).unwrap();
    let mut entries = export["types"]["nodes"].take();
    entries.as_object_mut().unwrap().retain(|_, entry| entry.get("data").is_some());
    let stale = json!({"changes": 0, "fortune": 7, "author": "lua", "data": 1});
    let state = json!({"removed": stale, "removed later": stale});
    node.feed(&["multiwriter", "reqsync", "nodes"], state.to_string()).ok();
    let opened = node.run(&["multiwriter", "get", "nodes"]);
    assert_eq!((opened.json(), &*opened.stderr), (entries, ""));
    assert_eq!(node.status()["conflicts"].as_u64().unwrap_or(0), 0);
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let node = Node::new("alice");
    node.sh(&format!("cp -R '{FIRST_SAMPLE}'/* .")).ok();
    for _ in ["as it was written", "after a compaction"] {
        assert_has_the_first_sample(&node);
        assert_eq!(
            node.run(&["get", "leases", "--values"]).ok(),
            r#"{"phone":{"ip":"10.13.0.7"}}"#
        );
        node.run(&["compact"]).ok();
    }
}

#[test]
fn an_export_of_format_1_imports_whole_and_agrees_with_its_store() {
    let (alice, bob) = pair("", "");
    alice.sh(&format!("cp -R '{FIRST_SAMPLE}'/* .")).ok();
    let imported = bob.run(&["import", &format!("{FIRST_SAMPLE}/export.json")]).ok();
    assert!(imported.starts_with("imported 10 of 10 entries"), "{imported}");
    assert_has_the_first_sample(&bob);
    let _daemon = bob.start();
    alice.run(&["multiwriter", "sync", "nodes"]).ok();
    [alice, bob].iter().for_each(assert_has_the_first_sample);
}

#[test]
fn a_multiwriter_write_that_is_on_flash_succeeds_although_var_is_full() {
    let node = Node::new("alice");
    let script = "mkdir -p var/shared-state && mount -t tmpfs -o size=16k ram var/shared-state
        shared-state set e k 1 --ttl 1
        cat /dev/zero >var/shared-state/filler 2>/dev/null
        while shared-state get e k >/dev/null 2>&1; do sleep 0.1; done
        shared-state multiwriter set t k 1 2>/dev/null";
    let mut command = node.command("unshare");
    crate::support::run(command.args(["-Urm", "sh", "-c", script]), "").ok();
    assert_eq!(node.values(), r#"{"k":1}"#);
}
