//! Room comes back while routers are off or full, and what was removed stays removed.

use serde_json::{Value, json};

use crate::mesh::{all_have, all_show, wait_until_in_step};
use crate::support::{Daemon, Node, wait_until};
use crate::{FLASH, entries, line, pair};

/// A JSON object of `count` values of one byte, whose keys no other `batch` has.
fn batch(batch: usize, count: usize) -> String {
    (0..count).map(|key| (format!("{batch}-{key}"), json!(1))).collect::<Value>().to_string()
}

#[test]
fn removals_never_fill_the_state_while_a_router_is_off_and_it_brings_nothing_back() {
    let nodes @ [alice, bob, carol] = &line(["option max_state_kib 1024"; 3]);
    let [_alices, _bobs, carols] = nodes.each_ref().map(Node::start);
    bob.set("kept", "1");
    alice.insert(&batch(0, 250));
    all_have(&nodes.each_ref(), 251);
    carols.stop();
    for round in 1..=40 {
        alice.mw("remove t --author alice").ok();
        alice.feed(&["multiwriter", "insert", "t", "--wait=15"], batch(round, 250)).ok();
    }
    alice.mw("remove t --author alice").ok();
    let _carols = carol.start();
    all_show(&nodes.each_ref(), json!({"kept": 1}), json!([]));
    carol.insert(&entries(2000, "x", 1));
    all_have(&nodes.each_ref(), 2001);
}

/// Alice's script writes until `is_done`, which is more than bob takes. She then cleans up.
fn room_is_back_after_a_script(options: [&str; 3], is_done: fn(usize) -> bool) {
    let nodes @ [alice, bob, carol] = &line(options);
    let _daemons = nodes.each_ref().map(Node::start);
    carol.set("kept", "1");
    all_have(&nodes.each_ref(), 1);
    let fits = |n| alice.feed(&["multiwriter", "insert", "t"], batch(n, 50)).code == Some(0);
    assert!((0..).take_while(|n| !is_done(*n) && fits(*n)).count() >= 10);
    bob.wait_for_problem("lacks entries of multiwriter type t");
    alice.mw("remove t --author alice").ok();
    alice.mw("purge t").ok();
    all_show(&nodes.each_ref(), json!({"kept": 1}), json!([]));
    for node in nodes {
        wait_until(&format!("{} has its room back", node.name), || node.ram_bytes() < 8 << 10);
    }
    alice.insert(&entries(100, "x", 1));
    all_have(&nodes.each_ref(), 101);
}

#[test]
fn a_removal_and_a_purge_free_every_node_of_a_mesh_that_tiny_values_have_filled() {
    room_is_back_after_a_script(["option max_state_kib 512"; 3], |_| false);
}

#[test]
fn a_removal_and_a_purge_free_a_node_whose_own_quota_was_passed() {
    room_is_back_after_a_script(["", "list quota 't=64'", ""], |batches| batches == 10);
}

#[test]
fn a_router_restored_from_before_tombstones_went_by_themselves_raises_no_conflict_and_no_alarm() {
    let (alice, bob) = pair("option max_state_kib 512", "option max_state_kib 512");
    let (_alices, bobs) = (alice.start(), bob.start());
    alice.insert(&entries(1000, "x", 1));
    bob.set("kept", "1");
    all_have(&[&alice, &bob], 1001);
    bobs.stop();
    bob.back_up();
    let (bobs, before) = (bob.start(), alice.ram_bytes());
    alice.mw("remove t --author alice --wait-all").ok();
    wait_until("most tombstones have gone", || alice.ram_bytes().max(bob.ram_bytes()) < before / 2);
    drop(bobs);
    bob.restore();
    let _bobs = bob.start();
    all_show(&[&alice, &bob], json!({"kept": 1}), json!([]));
    [alice, bob].iter().for_each(Node::wait_until_healthy);
}

#[test]
fn a_drop_on_a_read_only_flash_names_the_cause_and_changes_no_node() {
    let (alice, bob) = pair("", "");
    let (alices, _bobs) = (alice.start(), bob.start());
    alice.insert(r#"{"a":1,"b":2}"#);
    all_have(&[&alice, &bob], 2);
    alices.stop();
    let script = format!(
        "mount --bind {FLASH} {FLASH} && mount -o remount,bind,ro {FLASH} && exec shared-state daemon"
    );
    let _alices = Daemon::start(alice.command("unshare").args(["-Urm", "sh", "-c", &script]));
    wait_until_in_step(&[&alice, &bob]);
    alice.mw("drop t").fails(1, "Read-only file system");
    all_show(&[&alice, &bob], json!({"a": 1, "b": 2}), json!([]));
    bob.set("c", "3");
    alice.wait_for_problem("Read-only file system");
    assert!(!alice.problems().concat().contains("free some"), "{:?}", alice.problems());
}

#[test]
fn the_record_of_what_has_ended_takes_nothing_from_a_quota() {
    let node = Node::new("alice");
    node.configure("list quota 't=1'");
    // Each command without a daemon is a run of its own, and costs the endings a range.
    node.sh("for n in $(seq 100); do shared-state multiwriter set t k $n || exit; done").ok();
    node.set("k", &"x".repeat(600));
}
