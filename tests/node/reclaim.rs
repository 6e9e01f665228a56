//! `drop`, `purge`, and tombstones that go by themselves.

use std::fs;

use serde_json::{Value, json};

use crate::mesh::{all_have, all_show};
use crate::nodes::ALL;
use crate::support::{Node, wait_until};
use crate::{FLASH, entries, line, pair, with_and_without_daemon};

/// More than a type's files take when they hold only what has ended.
const EMPTIED_BYTES: u64 = 1000;

impl Node {
    /// The number of keys of `t` that the node holds, tombstones included.
    pub fn slots(&self) -> usize {
        let metrics = self.run(&["status", "--prometheus"]).ok();
        let read = |name: &str| {
            let series = format!(r#"shared_state_{name}{{kind="multiwriter",type="t"}} "#);
            let count = metrics.lines().find_map(|line| line.strip_prefix(&series));
            count.map_or(0, |count| count.parse::<usize>().unwrap())
        };
        read("entries") + read("type_markers")
    }

    /// Whether `status` lists the multiwriter type `t` no more, and its files hold next to nothing.
    fn is_rid_of_it(&self) -> bool {
        let is_it = |row: &Value| row["name"] == "t" && row["kind"] == "multiwriter";
        let bytes = self.sh(&format!("cat {FLASH}/t.* | wc -c")).json().as_u64().unwrap();
        bytes < EMPTIED_BYTES && !self.status()["types"].as_array().unwrap().iter().any(is_it)
    }
}

#[test]
fn a_dropped_type_leaves_next_to_nothing_and_its_name_can_be_used_again() {
    with_and_without_daemon(|node| {
        node.script("etc/shared-state/hooks/t/hook", r#"cat >"$SHARED_STATE_ROOT/seen""#);
        node.insert(&entries(50, "x", 100));
        node.remove("0000");
        node.run(&["set", "t", "k", "1"]).ok();
        node.run(&["multiwriter", "drop", "t"]).ok();
        assert_eq!(node.slots(), 0);
        wait_until("its files have shrunk", || node.is_rid_of_it());
        assert!(node.run(&["multiwriter", "drop", "t"]).stderr.contains("nothing was changed"));
        node.set("0000", "1");
        assert_eq!(node.values(), r#"{"0000":1}"#);
        assert_eq!(node.run(&["get", "t", "--values"]).ok(), r#"{"k":1}"#);
        node.run(&["drop", "t"]).ok();
        assert_eq!(node.run(&["get", "t"]).ok(), "[]");
        node.run(&["multiwriter", "drop", "t"]).ok();
        wait_until("the hook has seen it empty", || node.read("seen").trim() == "[]");
    });
}

#[test]
fn a_drop_frees_a_full_mesh_for_a_few_kilobytes_and_lists_no_conflict() {
    let options =
        ["option max_state_kib 4096", "option max_state_kib 2048", "option max_state_kib 1024"];
    let nodes @ [alice, bob, carol] = &line(options);
    let daemons = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    alice.insert(&entries(9000, "x", 100));
    alice.feed(&["insert", "e"], entries(100, "x", 1)).ok();
    [bob, carol]
        .iter()
        .for_each(|node| node.wait_for_problem("lacks entries of multiwriter type t"));
    wait_until("carol is full", || carol.status()["ram_bytes"].as_u64() > Some(959 << 10));
    carol.run(&["multiwriter", "drop", "t", "--wait-all"]).ok();
    bob.run(&["drop", "e", "--wait-all"]).ok();
    drop(daemons);
    for node in nodes {
        assert_eq!((node.run(&["get", "e"]).ok(), node.lost()), ("[]".into(), json!([])));
        assert!(node.ram_bytes() < 8 << 10, "{}", node.ram_bytes());
        node.run(&["compact"]).ok();
        assert_eq!(node.slots(), 0);
        wait_until("its files have shrunk", || node.is_rid_of_it());
    }
}

#[test]
fn a_drop_works_on_a_flash_that_is_full_and_on_a_type_that_is_loaded_in_part() {
    let node = Node::new("alice");
    let (daemon, flash) = node.start_on_flash_of(256);
    node.insert(&entries(50, "x", 1000));
    node.run(&["compact"]).ok();
    assert!(fs::write(flash.join("filler"), vec![1; 256 << 10]).is_err());
    node.run(&["multiwriter", "drop", "t"]).ok();
    node.set("k", "1");
    daemon.stop();

    node.insert(&entries(50, "x", 10_000));
    node.configure("option max_state_kib 128");
    let _daemon = node.start();
    node.wait_for_problem("only a part");
    node.run(&["multiwriter", "drop", "t"]).ok();
    node.wait_until_healthy();
    assert_eq!(node.slots(), 0);
    wait_until("its files have shrunk", || node.is_rid_of_it());
}

#[test]
fn a_node_that_missed_a_drop_brings_nothing_back_and_keeps_what_only_it_held() {
    let nodes @ [alice, bob, carol] = &line(["", "", ""]);
    let [_alices, bobs, carols] = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    alice.run(&["multiwriter", "set", "t", "old", "1", "--wait-all"]).ok();
    drop((bobs, carols));
    carol.set("unseen", "2");
    let dropped = alice.run(&["multiwriter", "drop", "t"]);
    assert!(
        dropped.ok().contains("1 entry") && dropped.stderr.contains("bob, carol did not answer")
    );
    alice.set("new", "3");
    let _bobs = bob.start();
    bob.wait_for_values(r#"{"new":3}"#);
    assert_eq!(bob.lost(), json!([]), "he held what alice did");
    let _carols = carol.start();
    all_show(&nodes.each_ref(), json!({"new": 3, "unseen": 2}), json!([]));
}

#[test]
fn a_purge_waits_for_no_node_and_one_that_was_off_brings_nothing_back() {
    let nodes @ [alice, bob, carol] = &line(["", "", ""]);
    let [_alices, _bobs, carols] = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    alice.feed(&["multiwriter", "insert", "t", "--wait-all"], entries(300, "x", 10)).ok();
    bob.run(&["multiwriter", "set", "t", "kept", "1", "--wait-all"]).ok();
    drop(carols);
    carol.set("unseen", "2");
    bob.run(&["multiwriter", "remove", "t", "--author", "alice"]).ok();
    wait_until("both have the tombstones", || alice.keys().len() == 1 && alice.slots() == 301);
    assert_eq!(alice.run(&["multiwriter", "purge", "t"]).ok(), "purged 300 tombstones");
    wait_until("they are gone", || [alice.slots(), bob.slots()] == [1; 2]);
    let _carols = carol.start();
    all_show(&nodes.each_ref(), json!({"kept": 1, "unseen": 2}), json!([]));
}

#[test]
fn a_type_keeps_only_its_latest_few_thousand_tombstones() {
    let (alice, bob) = pair("", "");
    let _daemons = (alice.start(), bob.start());
    alice.insert(&entries(6000, "x", 1));
    bob.set("kept", "1");
    all_have(&[&alice, &bob], 6001);
    alice.run(&["multiwriter", "remove", "t", "--author", "alice"]).ok();
    all_have(&[&alice, &bob], 1);
    for node in [&alice, &bob] {
        wait_until("the oldest have gone", || (2000..=4096 + 1).contains(&node.slots()));
    }
}

#[test]
fn neither_old_files_nor_an_old_export_bring_a_purged_key_back() {
    let (alice, bob) = pair("", "");
    let (_alices, bobs) = (alice.start(), bob.start());
    alice.wait_for_nodes(&ALL[..2]);
    alice.feed(&["multiwriter", "insert", "t", "--wait-all"], r#"{"gone":1,"kept":2}"#).ok();
    bobs.stop();
    bob.back_up();
    let (export, bobs) = (bob.run(&["export"]).ok(), bob.start());
    alice.run(&["multiwriter", "remove", "t", "gone", "--wait-all"]).ok();
    assert_eq!(alice.run(&["purge", "t", "--wait-all"]).ok(), "purged 1 tombstone");
    assert_eq!([alice.slots(), bob.slots()], [1; 2]);
    assert!(alice.feed(&["import"], &export).ok().ends_with("--overwrite would put 1 back"));
    drop(bobs);
    bob.restore();
    let bobs = bob.start();
    bob.wait_for_values(r#"{"kept":2}"#);
    drop(bobs);
    fs::remove_dir_all(bob.path(FLASH)).unwrap();
    bob.feed(&["import"], &export).ok();
    let _bobs = bob.start();
    bob.wait_for_values(r#"{"kept":2}"#);
    bob.run(&["multiwriter", "set", "t", "gone", "3", "--wait-all"]).ok();
    assert_eq!(alice.values(), r#"{"gone":3,"kept":2}"#);
}

#[test]
fn a_new_router_that_has_purged_alone_takes_nothing_from_the_mesh_that_it_joins() {
    let (alice, bob) = pair("", "");
    bob.insert(r#"{"0001":"of the mesh","kept":1}"#);
    let _alices = alice.start();
    alice.insert(&entries(200, "x", 1));
    alice.run(&["multiwriter", "remove", "t", "--all"]).ok();
    assert_eq!(alice.run(&["purge", "t"]).ok(), "purged 200 tombstones");
    let _bobs = bob.start();
    alice.wait_for_values(r#"{"0001":"of the mesh","kept":1}"#);
    assert_eq!((bob.values(), bob.lost()), (alice.values(), json!([])));
}

#[test]
fn a_purge_frees_the_tombstones_of_an_old_export_and_keeps_its_values() {
    let (alice, bob) = pair("", "");
    let entry = |n: u32| {
        let data = if n < 3 { r#","data":1"# } else { "" };
        format!(r#""{n}":{{"changes":1,"fortune":{},"author":"dave"{data}}}"#, 200_000 + n)
    };
    let keys = (0..3000).map(entry).collect::<Vec<_>>().join(",");
    alice
        .feed(
            &["import"],
            format!(r#"{{"format":"shared-state-export","version":1,"types":{{"t":{{{keys}}}}}}}"#),
        )
        .ok();
    let daemons = (alice.start(), bob.start());
    alice.wait_for_nodes(&ALL[..2]);
    assert_eq!(
        bob.run(&["multiwriter", "purge", "t", "--wait-all"]).ok(),
        "purged 2997 tombstones"
    );
    drop(daemons);
    for node in [alice, bob] {
        assert_eq!((node.values(), node.slots()), (r#"{"0":1,"1":1,"2":1}"#.into(), 3));
    }
}

#[test]
fn a_key_that_never_rests_holds_up_no_purge() {
    let (alice, bob) = pair("", "");
    let _daemons = (alice.start(), bob.start());
    alice.wait_for_nodes(&ALL[..2]);
    let flapping = "while shared-state multiwriter set t hot 1; do shared-state multiwriter remove t hot; done";
    let _script = crate::support::Running::start(bob.command("sh").args(["-c", flapping]), "");
    alice.insert(&entries(20, "x", 1));
    alice.run(&["multiwriter", "remove", "t", "--author", "alice", "--wait-all=1"]);
    alice.run(&["purge", "t"]).ok();
    assert!(alice.slots() <= 1);
    assert_eq!(alice.lost(), json!([]));
}

#[test]
fn a_write_after_a_drop_outlasts_the_loss_of_the_meta_file() {
    let (alice, bob) = pair("", "");
    let daemons = (alice.start(), bob.start());
    alice.run(&["multiwriter", "set", "t", "old", "1", "--wait"]).ok();
    alice.run(&["multiwriter", "drop", "t", "--wait-all"]).ok();
    drop(daemons);
    alice.set("new", "precious");
    alice.run(&["compact"]).ok();
    fs::remove_file(alice.path(format!("{FLASH}/t.meta"))).unwrap();
    let _daemons = (alice.start(), bob.start());
    all_show(&[&alice, &bob], json!({"new": "precious"}), json!([]));
}

#[test]
fn a_router_that_is_alone_purges_a_key_that_many_runs_have_written() {
    let node = Node::new("alice");
    (0..9).for_each(|run| node.set("k", &run.to_string()));
    node.remove("k");
    assert_eq!(node.slots(), 1);
    assert_eq!((node.run(&["purge", "t"]).ok(), node.slots()), ("purged 1 tombstone".into(), 0));
}

#[test]
fn a_rival_that_lost_before_the_removal_does_not_come_back_from_a_backup() {
    let (alice, bob) = pair("", "");
    ["1", "2"].iter().for_each(|value| alice.set("k", value));
    bob.set("k", "3");
    bob.back_up();
    let (_alices, bobs) = (alice.start(), bob.start());
    alice.wait_for_nodes(&ALL[..2]);
    alice.run(&["multiwriter", "remove", "t", "k", "--wait-all"]).ok();
    alice.run(&["purge", "t", "--wait-all"]).ok();
    bob.run(&["multiwriter", "set", "t", "after", "1", "--wait-all"]).ok();
    alice.wait_for_nodes(&ALL[..2]);
    drop(bobs);
    bob.restore();
    let _bobs = bob.start();
    bob.wait_for_values(r#"{"after":1}"#);
    assert_eq!(alice.values(), r#"{"after":1}"#);
}

#[test]
fn a_router_that_comes_from_lua_keeps_its_entries_of_a_type_that_the_mesh_once_dropped() {
    let (alice, bob) = pair("", "");
    alice.set("k", "1");
    alice.run(&["multiwriter", "drop", "t"]).ok();
    let entry = |n| format!(r#""{n}":{{"changes":1,"fortune":7,"author":"bob","data":1}}"#);
    let all = (0..600).map(entry).collect::<Vec<_>>().join(",");
    bob.write(&format!("{FLASH}/t.json"), format!("{{{all}}}"));
    let _daemons = (alice.start(), bob.start());
    all_have(&[&alice, &bob], 600);
}

#[test]
fn tombstones_that_take_a_quotas_room_make_way_for_a_write() {
    let node = Node::new("alice");
    node.configure("list quota 't=16'");
    let _daemon = node.start();
    for round in 0..6 {
        node.insert(&entries(45, "x", 1).replace("\"00", &format!("\"{round}0")));
        node.run(&["multiwriter", "remove", "t", "--all"]).ok();
    }
    assert!(node.ram_bytes() <= 16 << 10);
}

#[test]
fn a_node_can_drop_a_type_that_it_has_no_room_for() {
    let (alice, bob) = pair("list quota 't=0'", "");
    bob.insert(&entries(5, "x", 1));
    let _daemons = (alice.start(), bob.start());
    alice.wait_for_problem("lacks entries of multiwriter type t");
    alice.run(&["multiwriter", "drop", "t", "--wait-all"]).ok();
    assert_eq!(bob.slots(), 0);
}
