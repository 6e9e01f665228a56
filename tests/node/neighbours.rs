//! Who syncs with whom: communities, observers, and peers that have a host name.

use crate::nodes::ALL;
use crate::support::{Node, wait_until};
use crate::{line, pair};

#[test]
fn another_community_gets_nothing_and_is_no_problem() {
    for alices in ["option community north", ""] {
        let (alice, bob) = pair(alices, "option community south");
        alice.set("a", "1");
        bob.set("b", "2");
        let _daemons = [bob.start(), alice.start()];
        alice.run(&["multiwriter", "sync", "t", &bob.address.to_string()]).fails(71, "community");
        assert_eq!([alice.values(), bob.values()], [r#"{"a":1}"#, r#"{"b":2}"#]);
        assert_eq!((bob.problems(), bob.nodes().len()), (vec![], 1));
    }
}

#[test]
fn nodes_of_one_community_sync() {
    let (alice, bob) = pair("option community 'Monte Net'", "option community 'Monte Net'");
    let _daemons = [bob.start(), alice.start()];
    alice.set("k", "1");
    bob.wait_for_values(r#"{"k":1}"#);
}

#[test]
fn an_observer_reads_and_is_neither_listed_nor_waited_for() {
    let nodes @ [alice, _, laptop] = &line(["", "", "option observer 1"]);
    let [_alices, _bobs, laptops] = nodes.each_ref().map(Node::start);
    alice.set("k", "1");
    laptop.wait_for_values(r#"{"k":1}"#);
    laptop.wait_for_nodes(&ALL[..2]);
    laptop.run(&["multiwriter", "set", "t", "k", "2"]).fails(77, "observer");
    drop(laptops);
    alice.run(&["multiwriter", "set", "t", "k", "3", "--wait-all"]).ok();
    alice.wait_for_nodes(&ALL[..2]);
}

#[test]
fn an_observer_carries_nothing_from_one_village_into_another() {
    let [north, south, laptop] = line(["", "", ""]);
    south.configure("");
    north.set("north", "1");
    south.set("south", "2");
    laptop.configure(&format!("{}{}option observer 1", north.as_peer(), south.as_peer()));
    let _daemons = [&north, &south, &laptop].map(Node::start);
    laptop.wait_for_values(r#"{"north":1,"south":2}"#);
    for village in [&north, &south] {
        // Whichever side asks, and however the exchange ends.
        laptop.run(&["multiwriter", "sync", "t", &village.address.to_string()]);
        village.run(&["multiwriter", "sync", "t", &laptop.address.to_string()]);
        assert_eq!((village.keys().len(), village.nodes().len()), (1, 1));
    }
}

#[test]
fn an_observer_confirms_no_write() {
    let (alice, laptop) = pair("", "option observer 1");
    let _daemons = [laptop.start(), alice.start()];
    alice.set("k", "1");
    laptop.wait_for_values(r#"{"k":1}"#);
    alice.run(&["multiwriter", "set", "t", "k", "2", "--wait=1"]).fails(110, "no neighbour");
}

#[cfg(feature = "upstream-peers")]
#[test]
fn a_peers_host_name_is_resolved_also_if_that_fails_at_first() {
    let (alice, bob) = pair("", "");
    alice.configure(&format!("list peer gateway.example:{}", bob.address.port()));
    bob.set("k", "1");
    alice.write("hosts", "");
    alice.write("nsswitch.conf", "hosts: files\n");
    let script = "mount --bind hosts /etc/hosts && mount --bind nsswitch.conf /etc/nsswitch.conf && exec shared-state daemon";
    let _daemons = [
        bob.start(),
        crate::support::Daemon::start(alice.command("unshare").args(["-Urm", "sh", "-c", script])),
    ];
    alice.wait_for_problem("gateway.example");
    alice.sh(&format!("echo {} gateway.example >>hosts", bob.address.ip())).ok();
    alice.wait_for_values(r#"{"k":1}"#);
    alice.wait_until_healthy();
}

#[cfg(not(feature = "upstream-peers"))]
#[test]
fn a_peers_host_name_is_resolved_also_if_that_fails_at_first() {
    let (alice, bob) = pair("", "");
    alice.configure(&format!("list peer gateway.example:{}", bob.address.port()));
    bob.set("k", "1");
    alice.script("usr/bin/resolveip", r#"cat "$SHARED_STATE_ROOT/$1""#);
    let _daemons = [bob.start(), alice.start()];
    alice.wait_for_problem("gateway.example");
    alice.write("gateway.example", format!("{}\n", bob.address.ip()));
    alice.wait_for_values(r#"{"k":1}"#);
    alice.wait_until_healthy();
}

#[test]
fn a_node_that_keeps_as_many_types_as_are_allowed_syncs() {
    let keeps: String = (1..256).map(|number| format!("list keep type{number}\n")).collect();
    let options = keeps + "list keep t";
    let (alice, bob) = pair(&options, &options);
    let _daemons = [bob.start(), alice.start()];
    alice.run(&["multiwriter", "set", "t", "k", "1", "--wait"]).ok();
    assert_eq!(bob.values(), r#"{"k":1}"#);
}

#[test]
fn nobody_says_in_step_in_the_middle_of_a_transfer() {
    let (alice, bob) = pair("", "");
    let link = crate::support::Link::new(&alice, &bob);
    alice.configure(&link.as_peer());
    bob.insert(&crate::noise(1500, 100));
    link.stall_after(40_000);
    let _daemons = [bob.start(), alice.start()];
    let says_in_step = |node: &Node| {
        let peers = node.run(&["peers", "--json"]).json();
        peers.as_array().unwrap().iter().any(|peer| peer["in_step"] == true)
    };
    wait_until("the link stalls", || link.has_failed());
    assert!(!says_in_step(&alice) && !says_in_step(&bob) && alice.keys().len() < 1500);
    link.heal();
    wait_until("they are in step", || says_in_step(&bob));
    assert_eq!(alice.keys().len(), 1500);
}
