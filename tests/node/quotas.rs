//! Keeping one type from taking the room of others, and nodes that read only or keep only some types.

use serde_json::json;

use crate::nodes::ALL;
use crate::support::{Node, wait_until};
use crate::{REGISTERED, entries, line, pair, with_and_without_daemon};

impl Node {
    /// Inserts into a multiwriter type, in ever smaller pieces, until no more fits.
    fn fill(&self, name: &str) {
        let mut number = 0;
        for bytes in [200_000, 20_000, 2000, 1] {
            let mut insert = || {
                number += 1;
                self.feed(
                    &["multiwriter", "insert", name],
                    json!({number.to_string(): "x".repeat(bytes)}).to_string(),
                )
            };
            while insert().code == Some(0) {}
        }
    }

    fn count(&self, name: &str) -> usize {
        self.run(&["multiwriter", "get", name, "--values"]).json().as_object().unwrap().len()
    }
}

#[test]
fn a_quota_holds_for_commands_and_for_peers_and_for_no_other_type() {
    let (alice, bob) = pair("", "list quota 't=8'");
    let _daemons = (alice.start(), bob.start());
    bob.feed(&["insert", "t"], entries(30, "x", 100)).fails(22, "the quota of 8 KiB for t");
    alice.insert(&entries(100, "x", 100));
    alice.feed(&["multiwriter", "insert", "u"], entries(100, "x", 100)).ok();
    bob.wait_for_problem("lacks entries of multiwriter type t, because the quota of 8 KiB");
    bob.wait_for_problem(
        "of a quota are used; multiwriter type t takes 7 KiB, most of it by alice",
    );
    wait_until("the other type is whole", || bob.count("u") == 100);
    assert!(bob.count("t") < 30);
}

#[test]
fn a_new_type_spreads_through_a_mesh_that_junk_has_filled_and_all_of_it_loads_again() {
    let nodes @ [alice, bob, carol] = &line(["", "", ""]);
    let [alices, _bobs, _carols] = nodes.each_ref().map(Node::start);
    alice.fill("junk");
    assert!(alice.status()["ram_bytes"].as_u64().unwrap() > (16 << 20) - 300);
    bob.wait_for_problem("lacks entries of multiwriter type junk");
    carol.wait_for_problem("of the state limit are used; multiwriter type junk takes");
    carol.wait_for_problem("most of it by alice");
    carol.insert(&entries(1000, "x", 500));
    wait_until("alice has it", || alice.keys().len() == 1000);
    alice.run(&["set", "e", "k", "1"]).ok();
    alices.stop();
    let export = alice.run(&["export"]).ok();
    let dave = Node::new("dave");
    dave.feed(&["import"], &export).ok();
    assert!(dave.run(&["export"]).ok() == export);
}

#[test]
fn types_with_hooks_or_a_registration_come_first() {
    let node = Node::new("alice");
    node.configure(&format!("option max_state_kib 256\noption max_types 3\n{REGISTERED}"));
    node.script("etc/shared-state/hooks/hooked/hook", "true");
    let _daemon = node.start();
    ["junk", "small", "more"].iter().for_each(|name| node.fill(name));
    assert!(node.count("small") > 0 && node.count("more") == 0);
    node.run(&["multiwriter", "set", "hooked", "k", "1"]).ok();
    node.run(&["async", "set", "t", "k", "1"]).ok();
    node.fill("hooked");
    assert!(node.status()["ram_bytes"].as_u64().unwrap() <= (256 << 10) / 16 * 19);
}

#[test]
fn emptied_types_do_not_use_up_the_limit_of_types() {
    let (alice, bob) = pair("option max_types 2", "option max_types 2");
    let _daemons = (alice.start(), bob.start());
    for name in ["a", "b", "c", "d"] {
        alice.run(&["multiwriter", "set", name, "k", "1", "--wait"]).ok();
        alice.run(&["multiwriter", "remove", name, "k", "--wait"]).ok();
    }
    alice.set("k", "1");
    bob.wait_for_values(r#"{"k":1}"#);
    alice.run(&["multiwriter", "set", "a", "k", "2"]).ok();
    alice.run(&["multiwriter", "set", "b", "k", "2"]).fails(22, "the limit of 2 types");
}

#[test]
fn visitors_cannot_fill_a_node_through_ubus() {
    with_and_without_daemon(|node| {
        node.configure(REGISTERED);
        let insert = |key: u32| {
            let message = json!({"data_type": "t", "json": {key.to_string(): "x".repeat(100_000)}});
            node.feed(&["rpcd", "shared-state-async", "call", "insert"], message.to_string()).json()
        };
        assert_eq!((0..10).take_while(|key| insert(*key)["error"] == 0).count(), 5);
        assert!(insert(9)["message"].as_str().unwrap().contains("more than ubus may add"));
        assert_eq!(insert(0)["error"], 0, "a refresh adds nothing");
        node.feed(&["async", "insert", "t"], entries(10, "x", 100_000)).ok();
    });
}

#[test]
fn a_node_that_only_reads_refuses_every_write_and_passes_all_on() {
    let nodes @ [alice, bob, carol] = &line(["", "option read_only 1", ""]);
    let _daemons = nodes.each_ref().map(Node::start);
    alice.set("k", "1");
    carol.wait_for_values(r#"{"k":1}"#);
    bob.write("backup", alice.run(&["export"]).ok());
    for command in [
        "set e k 1",
        "multiwriter remove t k",
        "multiwriter drop t",
        "purge t",
        "import backup",
        "nodes forget alice",
        "conflicts --clear",
    ] {
        bob.sh(&format!("shared-state {command}")).fails(77, "option read_only");
    }
    alice.wait_for_nodes(&ALL);
}

#[test]
fn a_node_that_keeps_some_types_is_in_step_and_passes_only_those_on() {
    let nodes @ [alice, bob, carol] = &line(["", "list keep t", ""]);
    alice.run(&["multiwriter", "set", "other", "early", "1"]).ok();
    let mut daemons = nodes.each_ref().map(Node::start);
    alice.run(&["multiwriter", "set", "other", "late", "1"]).ok();
    alice.wait_for_nodes(&[ALL[0], ALL[1], ("carol", false)]);
    alice.run(&["multiwriter", "set", "t", "k", "1", "--wait-all"]).ok();
    assert_eq!([bob, carol].map(|node| (node.count("t"), node.count("other"))), [(1, 0); 2]);
    for node in nodes {
        wait_until("it is in step", || node.status()["in_step"] == true);
        assert_eq!(node.problems(), [""; 0]);
    }
    bob.run(&["set", "other", "k", "1"]).fails(77, "does not keep expiring type other");
    alice.run(&["multiwriter", "sync", "other", &bob.address.to_string()]).fails(71, "turned down");
    bob.configure(&alice.as_peer());
    daemons[1].reload();
    wait_until("the rest has come", || carol.count("other") == 2);
}

#[test]
fn a_wrong_option_is_named_with_its_line() {
    let node = Node::new("alice");
    for option in ["list quota t", "list quota 't=1M'", "list keep ../t", "option read_only maybe"]
    {
        node.configure(option);
        node.run(&["get", "t"]).fails(78, "line 5");
    }
}
