//! `drop`, `purge`, and markers that go by themselves.

use std::fs;

use serde_json::json;

use crate::nodes::ALL;
use crate::support::{Node, wait_for, wait_until};
use crate::{FLASH, entries, line, pair, with_and_without_daemon};

impl Node {
    /// The number of keys of `t` that the node holds, markers included.
    pub fn slots(&self) -> usize {
        self.run(&["export"]).json()["types"]["t"].as_object().map_or(0, |all| all.len())
    }

    pub fn has_files(&self) -> bool {
        self.files().iter().any(|file| file.starts_with(&format!("{FLASH}/t.")))
    }
}

#[test]
fn a_dropped_type_leaves_no_file_and_its_name_can_be_used_again() {
    with_and_without_daemon(|node| {
        node.script("etc/shared-state/hooks/t/hook", r#"cat >"$SHARED_STATE_ROOT/seen""#);
        node.insert(&entries(50, "x", 100));
        node.remove("0000");
        node.run(&["set", "t", "k", "1"]).ok();
        assert!(node.run(&["multiwriter", "drop", "t"]).stderr.contains("any mesh that this node"));
        assert_eq!((node.slots(), node.has_files()), (0, false));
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
        assert_eq!((node.ram_bytes(), node.lost()), (0, json!([])));
        node.run(&["compact"]).ok();
        assert!(!node.has_files());
        assert!(fs::metadata(node.path(format!("{FLASH}/_ss-gone.json"))).unwrap().len() < 1000);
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
    node.run(&["multiwriter", "purge", "t"]).fails(22, "only a part");
    node.run(&["multiwriter", "drop", "t"]).ok();
    node.wait_until_healthy();
    assert_eq!((node.slots(), node.has_files()), (0, false));
}

#[test]
fn a_node_that_missed_a_drop_brings_nothing_back_and_shows_what_only_it_held() {
    let nodes @ [alice, bob, carol] = &line(["", "", ""]);
    let [_alices, bobs, carols] = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    alice.run(&["multiwriter", "set", "t", "old", "1", "--wait-all"]).ok();
    drop((bobs, carols));
    carol.set("unseen", "2");
    let dropped = alice.run(&["multiwriter", "drop", "t"]);
    assert!(dropped.ok().is_empty() && dropped.stderr.contains("bob, carol did not answer"));
    alice.set("new", "3");
    let _bobs = bob.start();
    bob.wait_for_values(r#"{"new":3}"#);
    assert_eq!(bob.lost(), json!([]), "he held what alice did");
    let _carols = carol.start();
    carol.wait_for_values(r#"{"new":3}"#);
    wait_until("alice lists it", || alice.lost().to_string().contains(r#"["unseen",2]"#));
    assert_eq!(alice.values(), r#"{"new":3}"#);
}

#[test]
fn markers_go_by_themselves_once_every_listed_node_has_them() {
    let nodes @ [alice, bob, carol] = &line(["", "", ""]);
    let [_alices, _bobs, carols] = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    alice.feed(&["multiwriter", "insert", "t", "--wait-all"], entries(300, "x", 10)).ok();
    bob.run(&["multiwriter", "set", "t", "kept", "1", "--wait-all"]).ok();
    drop(carols);
    carol.set("unseen", "2");
    bob.run(&["multiwriter", "remove", "t", "--author", "alice"]).ok();
    alice.wait_for_values(r#"{"kept":1}"#);
    alice.run(&["multiwriter", "purge", "t"]).fails(110, "carol did not confirm");
    assert_eq!([alice.slots(), bob.slots()], [301; 2]);
    alice.run(&["nodes", "forget", "carol"]).ok();
    wait_until("they are gone", || [alice.slots(), bob.slots()] == [1; 2]);
    assert_eq!(alice.lost(), json!([]));
    let _carols = carol.start();
    nodes.iter().for_each(|node| node.wait_for_values(r#"{"kept":1,"unseen":2}"#));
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
    assert_eq!(alice.run(&["purge", "t", "--wait-all"]).ok(), "purged 1 markers");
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
    wait_until("it has purged", || alice.slots() == 0 && !alice.has_files());
    let _bobs = bob.start();
    alice.wait_for_values(r#"{"0001":"of the mesh","kept":1}"#);
    assert_eq!((bob.values(), bob.lost()), (alice.values(), json!([])));
}

#[test]
fn a_purge_frees_the_markers_of_the_last_release_and_keeps_its_values() {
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
    assert_eq!(bob.run(&["multiwriter", "purge", "t", "--wait-all"]).ok(), "purged 2997 markers");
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
    wait_for("a purge succeeds", || (alice.run(&["purge", "t"]).code == Some(0)).then_some(()));
    assert!(alice.slots() <= 1);
    assert_eq!(alice.lost(), json!([]));
}

#[test]
fn a_snapshot_that_has_lost_its_lineages_is_kept_and_reported() {
    let node = Node::new("alice");
    node.set("old", "1");
    node.run(&["multiwriter", "drop", "t"]).ok();
    node.set("new", "\"precious\"");
    fs::remove_file(node.path(format!("{FLASH}/t.meta"))).unwrap();
    let _daemon = node.start();
    node.wait_for_problem("was set aside; delete it");
    assert!(node.sh(&format!("cat {FLASH}/t.json.damaged-*")).ok().contains("precious"));
}

#[test]
fn a_router_that_is_alone_purges_nothing_that_would_end_a_meshs_writes() {
    let node = Node::new("alice");
    (0..9).for_each(|run| node.set("k", &run.to_string()));
    node.remove("k");
    node.run(&["purge", "t"]).fails(77, "once this node has met its mesh");
    assert_eq!(node.slots(), 1);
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
fn a_node_says_so_when_it_loses_more_of_luas_entries_than_it_can_list() {
    let (alice, bob) = pair("", "");
    alice.set("k", "1");
    alice.run(&["multiwriter", "drop", "t"]).ok();
    let entry = |n| format!(r#""{n}":{{"changes":1,"fortune":7,"author":"bob","data":1}}"#);
    let all = (0..600).map(entry).collect::<Vec<_>>().join(",");
    bob.write(&format!("{FLASH}/t.json"), format!("{{{all}}}"));
    let _daemons = (alice.start(), bob.start());
    alice.wait_for_problem("more writes have lost than could be listed");
}

#[test]
fn markers_that_take_a_quotas_room_go_at_once() {
    let node = Node::new("alice");
    node.configure("list quota 't=16'");
    let _daemon = node.start();
    for round in 0..3 {
        node.insert(&entries(55, "x", 1).replace("\"00", &format!("\"{round}0")));
        node.run(&["multiwriter", "remove", "t", "--all"]).ok();
        wait_until("they are gone", || node.slots() == 0);
    }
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
