//! A node is not its hostname: renamed, reflashed, cloned and namesake routers in `nodes`.

use serde_json::Value;

use crate::nodes::ALL;
use crate::support::{Node, wait_until};
use crate::{FLASH, line, pair};

fn ids(rows: &[Value]) -> Vec<&str> {
    rows.iter().map(|row| row["id"].as_str().unwrap()).collect()
}

#[test]
fn a_node_that_is_renamed_across_a_reboot_keeps_its_row() {
    let (alice, mut bob) = pair("", "");
    let (bobs, _alices) = (bob.start(), alice.start());
    let before = alice.wait_for_nodes(&ALL[..2]);
    bobs.stop();
    bob.name = "tower".into();
    bob.configure(&alice.as_peer());
    let _bobs = bob.start();
    assert_eq!(ids(&alice.wait_for_nodes(&[ALL[0], ("tower", true)])), ids(&before));
    alice.run(&["multiwriter", "set", "t", "k", "1", "--wait-all"]).ok();
}

#[test]
fn a_reflashed_node_gets_its_row_back_whatever_it_is_called() {
    let (alice, mut bob) = pair("", "");
    let (bobs, _alices) = (bob.start(), alice.start());
    let before = alice.wait_for_nodes(&ALL[..2]);
    bobs.stop();
    bob.sh("rm -r etc/shared-state var").ok();
    bob.name = "OpenWrt".into();
    bob.configure(&alice.as_peer());
    let _bobs = bob.start();
    let after = alice.wait_for_nodes(&[("OpenWrt", true), ALL[0]]);
    assert_eq!(after[0]["id"], before[1]["id"]);
}

#[test]
fn a_node_that_ran_upstreams_programs_is_listed_once() {
    let (alice, bob) = pair("", "");
    let _alices = alice.start();
    alice.feed(&["reqsync", "leases"], r#"{"k":{"bleachTTL":30,"author":"bob","data":1}}"#).ok();
    assert_eq!(alice.nodes()[1]["version"], "upstream");
    bob.configure(&alice.as_peer());
    let _bobs = bob.start();
    assert_eq!(alice.wait_for_nodes(&ALL[..2])[1]["version"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn namesakes_are_two_rows_and_each_is_waited_for_and_forgotten_by_its_id() {
    let nodes @ [alice, bob, carol] = &line(["", "", "option hostname bob"]);
    let [_alices, _bobs, carols] = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&[ALL[0], ALL[1], ALL[1]]);
    carol.wait_for_problem("is also called bob");
    drop(carols);
    let rows = alice.nodes();
    let gone = rows.iter().find(|row| row["reachable"] == false).unwrap()["id"].as_str().unwrap();
    alice
        .run(&["multiwriter", "set", "t", "k", "1", "--wait-all=2"])
        .fails(110, &format!("bob ({gone})"));
    alice.run(&["nodes", "forget", "bob"]).fails(22, "give one's ID");
    alice.run(&["nodes", "forget", gone]).ok();
    alice.run(&["multiwriter", "set", "t", "k", "2", "--wait-all"]).ok();
    wait_until("bob has no namesake", || !bob.problems().concat().contains("is also called"));
}

#[test]
fn a_clone_is_listed_beside_its_original_and_says_so() {
    let nodes @ [alice, bob, carol] = &line(["", "", ""]);
    let [_alices, _bobs] = [alice, bob].map(Node::start);
    alice.wait_for_nodes(&ALL[..2]);
    alice.run(&["multiwriter", "set", "t", "k", "1", "--wait-all"]).ok();
    carol.sh(&format!("mkdir -p {FLASH} && cp -a {}/. {FLASH}", bob.path(FLASH).display())).ok();
    let _carols = carol.start();
    carol.wait_for_problem("has a copy of the store of bob");
    for node in nodes {
        node.wait_for_nodes(&ALL);
    }
}

#[test]
fn a_peer_that_was_reported_gone_may_come_back_under_another_name() {
    let (mut alice, bob) = pair("", "");
    let (_bobs, alices) = (bob.start(), alice.start());
    bob.wait_for_nodes(&ALL[..2]);
    alices.stop();
    bob.set("k", "1");
    bob.wait_for_problem("peer alice is gone");
    alice.name = "tower".into();
    alice.configure(&bob.as_peer());
    let _alices = alice.start();
    bob.wait_until_healthy();
}
