//! What one side has dropped or purged ends no write of the other's, when the two meet.

use serde_json::json;

use crate::mesh::{all_have, all_show, strangers, wait_until_in_step};
use crate::support::{Link, Node, wait_for_equal, wait_until};
use crate::{entries, noise};

#[test]
fn new_routers_that_purge_after_a_broken_transfer_take_nothing_from_the_mesh() {
    let mut partial_transfers = 0;
    for kib in [4, 8, 12] {
        let nodes @ [alice, bob, carol, dave] = &strangers();
        alice.configure(&bob.as_peer());
        dave.configure(&carol.as_peer());
        let [_alices, _bobs, mut carols, _daves] = nodes.each_ref().map(Node::start);
        alice.insert(&noise(3200, 8));
        alice.feed(&["multiwriter", "remove", "t"], json!(alice.keys()[..200]).to_string()).ok();
        all_have(&[alice, bob], 3000);
        wait_until_in_step(&[carol, dave]);

        let link = Link::new(carol, bob);
        link.fail_after(kib << 10);
        let broken = carol.mw(&format!("sync t {}", link.address()));
        assert!(link.has_failed() && broken.code != Some(0), "{broken:?}");
        wait_until_in_step(&[carol, dave]);
        // A node does the same by itself, in its own time.
        let purged = carol.mw("purge t").ok();
        partial_transfers += usize::from(purged.starts_with("purged") && !purged.contains(" 0 "));

        link.heal();
        carol.add_option(&mut carols, &link.as_peer());
        all_have(&nodes.each_ref(), 3000);
    }
    assert!(partial_transfers > 0, "no tombstone had arrived before the link failed");
}

#[test]
fn a_router_that_dropped_a_type_alone_takes_nothing_from_the_mesh_that_it_joins() {
    let nodes @ [alice, bob, carol] = &strangers();
    bob.configure(&alice.as_peer());
    alice.insert(&entries(400, "x", 10));
    carol.set("0007", "on the bench");
    carol.mw("drop t").ok();
    carol.configure(&bob.as_peer());
    let _daemons = nodes.each_ref().map(Node::start);
    all_have(&nodes.each_ref(), 400);
}

#[test]
fn a_router_that_dropped_an_expiring_type_alone_takes_nothing_from_the_mesh_that_it_joins() {
    let nodes @ [alice, bob] = &strangers();
    let [_alices, mut bobs] = nodes.each_ref().map(Node::start);
    alice.feed(&["insert", "e"], entries(400, "x", 10)).ok();
    bob.sh("shared-state set e other 1 && shared-state drop e").ok();
    bob.add_option(&mut bobs, &alice.as_peer());
    wait_until_in_step(&[alice, bob]);
    for node in [bob, alice] {
        wait_for_equal("the number of entries", 400, || {
            node.run(&["get", "e", "--values"]).json().as_object().unwrap().len()
        });
    }
}

#[test]
fn of_two_meshes_that_meet_the_one_that_dropped_a_type_takes_nothing_from_the_other() {
    let nodes @ [alice, bob, carol, dave] = &strangers();
    alice.configure(&bob.as_peer());
    dave.configure(&carol.as_peer());
    let [_alices, _bobs, mut carols, _daves] = nodes.each_ref().map(Node::start);
    alice.insert(&entries(400, "x", 10));
    dave.insert(&entries(500, "y", 10));
    all_have(&[carol, dave], 500);
    carol.mw("drop t --wait-all").ok();
    dave.set("since", "1");
    carol.add_option(&mut carols, &bob.as_peer());
    all_have(&nodes.each_ref(), 401);
}

/// Alice and bob are a mesh, in which she runs `ending`. Bob is then reflashed. He and carol, who
/// is new, write to the type `t` of a `kind` before they join.
fn writes_spread_after(ending: &str, kind: &str) {
    let nodes @ [alice, bob, carol] = &strangers();
    bob.configure(&alice.as_peer());
    let (alices, bobs) = (alice.start(), bob.start());
    wait_until_in_step(&[alice, bob]);
    alices.stop();
    alice.sh(&format!("for run in $(seq 9); do shared-state {kind} set t k $run; done")).ok();
    let alices = alice.start();
    alice.sh(ending).ok();
    drop((bobs, alices));
    bob.reflash();
    bob.configure(&carol.as_peer());
    let (_carols, mut bobs) = (carol.start(), bob.start());
    bob.sh(&format!("shared-state {kind} set t reflashed 1 --wait")).ok();
    carol.sh(&format!("shared-state {kind} set t new 2 --wait")).ok();
    let _alices = alice.start();
    bob.add_option(&mut bobs, &alice.as_peer());
    wait_until_in_step(&nodes.each_ref());
    for node in nodes {
        let values = || node.sh(&format!("shared-state {kind} get t --values")).ok();
        wait_for_equal(&node.name, r#"{"new":2,"reflashed":1}"#.into(), values);
        assert_eq!(node.lost(), json!([]));
    }
}

#[test]
fn new_and_reflashed_routers_write_to_a_type_that_was_dropped() {
    writes_spread_after("shared-state multiwriter drop t --wait-all", "multiwriter");
}

#[test]
fn new_and_reflashed_routers_write_to_an_expiring_type_that_was_dropped() {
    writes_spread_after("shared-state drop t --wait-all", "");
}

#[test]
fn new_and_reflashed_routers_write_to_a_type_that_was_purged_of_a_key_of_many_runs() {
    let ending =
        "shared-state multiwriter remove t k --wait-all && shared-state purge t --wait-all";
    writes_spread_after(ending, "multiwriter");
}

#[test]
fn new_and_reflashed_routers_write_to_a_type_that_was_purged_of_a_key_of_luas() {
    let ending = r#"echo '{"lua":{"changes":3,"fortune":7,"author":"lua","data":1}}' |
        shared-state multiwriter reqsync t &&
        shared-state multiwriter remove t --all --wait-all && shared-state purge t --wait-all"#;
    writes_spread_after(ending, "multiwriter");
}

#[test]
fn a_drop_ends_nothing_that_is_written_after_it_on_a_node_that_it_has_not_reached() {
    let [alice, bob] = &strangers();
    let link = Link::new(alice, bob);
    alice.configure(&link.as_peer());
    let _daemons = (bob.start(), alice.start());
    alice.insert(r#"{"edited":1,"old":1}"#);
    all_have(&[alice, bob], 2);
    link.fail_after(0);
    alice.mw("drop t").ok();
    bob.insert(r#"{"edited":2,"new":2}"#);
    assert_eq!((alice.keys().len(), bob.keys().len()), (0, 3));
    link.heal();
    wait_until("the two have met again", || !bob.values().contains("old"));
    all_show(&[alice, bob], json!({"edited": 2, "new": 2}), json!([]));
}

#[test]
fn keys_that_are_being_rewritten_stay_on_show_through_a_broken_transfer_and_other_writes() {
    let nodes @ [alice, bob, carol] = &strangers();
    let link = Link::new(bob, alice);
    bob.configure(&link.as_peer());
    carol.configure(&bob.as_peer());
    let _daemons = nodes.each_ref().map(Node::start);
    alice.insert(&entries(1000, "x", 1));
    carol.set("other", "0");
    all_have(&nodes.each_ref(), 1001);

    // That is more than the largest frame, and a fraction of the new values.
    link.fail_after(80 << 10);
    alice.insert(&noise(1000, 1000));
    let is_new = |node: &Node, key: &str| node.shown("t")[key] != "x";
    wait_until("the first values have come", || is_new(carol, "0000"));
    wait_until("the link has failed", || link.has_failed());
    for (writer, value) in [(bob, 1), (carol, 2)] {
        writer.set("other", &value.to_string());
        wait_until("both show it", || {
            [bob, carol].iter().all(|it| it.shown("t")["other"] == value)
        });
        assert_eq!([bob.keys().len(), carol.keys().len()], [1001; 2]);
    }
    assert!(!is_new(bob, "0999"));
}

#[test]
fn two_nodes_that_bring_each_other_a_removal_agree_at_once() {
    let [alice, bob] = &strangers();
    alice.insert(r#"{"a":1,"b":2,"c":3}"#);
    bob.feed(&["import"], alice.run(&["export"]).ok()).ok();
    for (node, key) in [(alice, "a"), (bob, "b")] {
        node.remove(key);
        node.mw("purge t").ok();
    }
    let _daemons = (alice.start(), bob.start());
    alice.mw(&format!("sync t {}", bob.address)).ok();
    assert_eq!([alice.values(), bob.values()], [r#"{"c":3}"#; 2]);
}

#[test]
fn a_dropped_expiring_value_stays_gone_after_ten_runs_have_replaced_it() {
    let [alice, bob] = &strangers();
    let (mut alices, _bobs) = (alice.start(), bob.start());
    let sync = format!("shared-state sync e {}", bob.address);
    bob.run(&["set", "e", "k", "old"]).ok();
    alice.sh(&sync).ok();
    alices.stop();
    alice
        .sh("for n in $(seq 10); do shared-state set e k $n || exit; done && shared-state drop e")
        .ok();
    alices = alice.start();
    alice.sh(&sync).ok();
    assert_eq!([alice, bob].map(|node| node.run(&["get", "e", "--values"]).ok()), ["{}"; 2]);
    alices.stop();
}
