//! Native peers on loopback, honest and otherwise.

use std::net::{TcpListener, UdpSocket};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{Node, Running, wait_until};
use crate::{pair, wire};

#[test]
fn writes_and_removals_of_both_kinds_cross_a_node_in_between() {
    let ((alice, bob), carol) = (pair("", ""), Node::new("carol"));
    carol.configure(&bob.as_peer());
    alice.set("before", "1");
    let _daemons = [bob.start(), alice.start(), carol.start()];
    carol.wait_for_values(r#"{"before":1}"#);
    carol.run(&["multiwriter", "remove", "t", "before"]).ok();
    carol.run(&["set", "e", "k", "{}"]).ok();
    alice.wait_for_values("{}");
    wait_until("alice has it", || alice.run(&["get", "e", "--values"]).ok() == r#"{"k":{}}"#);
}

#[test]
fn one_removal_on_any_node_clears_keys_of_the_wrong_shape() {
    let (alice, bob) = pair("", "");
    let _daemons = [bob.start(), alice.start()];
    let wrong = r#"{"":1,"--help":1,"1":1,"a\nb":1,"table: 0x77 ":1}"#;
    alice.feed(&["multiwriter", "insert", "t"], wrong).ok();
    bob.wait_for_values(wrong);
    bob.run(&["multiwriter", "remove", "t", "--", "", "--help", "1", "a\nb", "table: 0x77 "]).ok();
    alice.wait_for_values("{}");
}

#[test]
fn sync_exchanges_one_type_with_a_named_peer_with_the_daemon_and_without() {
    crate::with_and_without_daemon(|alice| {
        let bob = Node::new("bob");
        let _daemon = bob.start();
        alice.set("a", "1");
        bob.set("b", "2");
        bob.run(&["set", "other", "k", "3"]).ok();
        alice.run(&["multiwriter", "sync", "t", &bob.address.to_string()]).ok();
        assert_eq!([alice.values(), bob.values()], [r#"{"a":1,"b":2}"#; 2]);
        assert_eq!(alice.run(&["get", "other"]).ok(), "[]");
    });
}

/// Gives a node keys that fall between those of any other node, so that every span differs.
fn insert_own_keys(node: &Node, numbers: impl Iterator<Item = usize>) {
    let entry = |number| format!(r#""{number}-aa:bb:cc:dd:ee:ff-{}":1"#, node.name);
    let entries = numbers.map(entry).collect::<Vec<_>>().join(",");
    node.feed(&["multiwriter", "insert", "t"], format!("{{{entries}}}")).ok();
}

#[test]
fn sync_finishes_a_difference_that_is_too_large_for_one_comparison_on_either_side() {
    for counts in [[20_000, 3000], [3000, 20_000]] {
        let nodes = [Node::new("alice"), Node::new("bob")];
        nodes.iter().zip(counts).for_each(|(node, count)| insert_own_keys(node, 0..count));
        let _daemon = nodes[1].start();
        nodes[0].run(&["multiwriter", "sync", "t", &nodes[1].address.to_string()]).ok();
        assert_eq!(nodes.each_ref().map(|node| node.values().split(',').count()), [23_000; 2]);
    }
}

#[test]
fn a_full_node_that_differs_widely_from_its_peer_still_gets_a_write_confirmed() {
    let (alice, bob) = pair("option max_state_kib 6000", "");
    insert_own_keys(&alice, 0..20_000);
    insert_own_keys(&bob, (0..18_000).step_by(6));
    let _daemon = bob.start();
    alice.run(&["multiwriter", "set", "t", "last", "1", "--wait"]).ok();
    assert_eq!(bob.values().split(',').count(), 23_001);
    assert!(alice.values().split(',').count() < 23_001, "alice is not full");
}

#[test]
fn sync_without_a_daemon_or_a_name_reaches_the_peers_of_the_config() {
    let (alice, bob) = pair("", "");
    let _daemon = bob.start();
    bob.set("k", "1");
    alice.run(&["multiwriter", "sync", "t"]).ok();
    assert_eq!(alice.values(), r#"{"k":1}"#);
    assert_eq!(alice.run(&["neighbours"]).ok(), "127.0.0.3");
    assert_eq!(
        alice.run(&["discover"]).ok(),
        format!("ipv6://[::ffff:127.0.0.3]:{}", bob.address.port())
    );
}

#[test]
fn sync_fails_if_a_named_peer_does_and_still_serves_the_others() {
    let (alice, bob, absent) = (Node::new("alice"), Node::new("bob"), Node::new("absent"));
    alice.configure(&format!("option upstream_peers off\n{}", crate::REGISTERED));
    let _daemon = bob.start();
    bob.run(&["set", "t", "k", "1"]).ok();
    let [up, down] = [&bob, &absent].map(|node| node.address.to_string());
    alice
        .run(&["async", "sync", "t", &down, &up])
        .fails(111, &format!("{down}: Connection refused"));
    assert_eq!(alice.run(&["async", "get", "t"]).ok(), r#"{"k":1}"#);
}

#[test]
fn a_frozen_peer_and_half_a_frame_hold_nobody_up_and_are_dropped() {
    let frozen = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = frozen.local_addr().unwrap().to_string();
    let (alice, bob) = pair(&format!("list peer {address}"), "");
    let _daemons = [bob.start(), alice.start()];
    let frame = wire::frame(0, &wire::entries("t", &[wire::record("half", "1")]));
    let half = wire::send(&alice, &[&wire::greeting(1, 0), &frame[..frame.len() - 1]].concat());
    let silent = wire::send(&alice, b"");
    let mut sync = Running::start(alice.command("shared-state").args(["sync", "e", &address]), "");
    alice.set("a", "1");
    bob.set("b", "2");
    for node in [&alice, &bob] {
        node.wait_for_values(r#"{"a":1,"b":2}"#);
    }
    assert!(sync.is_running(), "all that happened while the frozen peer was being waited for");
    sync.finish().fails(110, "did not answer in time");
    wire::until_closed(half);
    wire::until_closed(silent);
    assert_eq!(alice.values(), r#"{"a":1,"b":2}"#);
}

#[test]
fn garbage_ends_its_own_connection_and_nothing_else() {
    let (alice, bob) = pair("", "");
    let _daemons = [bob.start(), alice.start()];
    let (mut random, mut noise) = (StdRng::seed_from_u64(1), [0; 300]);
    let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();
    for _ in 0..20 {
        random.fill_bytes(&mut noise);
        for start in
            [&b""[..], b"GET / HTTP/1.1\r\n", b"SSR\x03", wire::VERSION, &wire::greeting(1, 0)]
        {
            let garbage = [start, &noise].concat();
            wire::until_closed(wire::send(&bob, &garbage));
            datagrams.send_to(&garbage, bob.address).unwrap();
        }
    }
    alice.set("k", "1");
    bob.wait_for_values(r#"{"k":1}"#);
    assert_eq!(bob.status()["types"].as_array().unwrap().len(), 1);
}

#[test]
fn a_session_with_the_earlier_version_word_changes_nothing() {
    let node = Node::new("alice");
    let _daemon = node.start();
    let session = |key: &str| {
        let frame = wire::frame(0, &wire::entries("t", &[wire::record(key, "1")]));
        [wire::greeting(1, 0), frame].concat()
    };
    wire::say(&node, &[b"SSR\x01", &session("earlier")[wire::VERSION.len()..]].concat());
    wire::say(&node, &session("current"));
    assert_eq!(node.values(), r#"{"current":1}"#);
}

#[test]
fn a_bad_entry_from_a_native_peer_is_skipped_counted_and_shown() {
    let node = Node::new("alice");
    let _daemon = node.start();
    let records = [wire::record("a", "1"), wire::record("bad", "{"), wire::record("c", "3")];
    let unknown_message = [200, 1, 0];
    let messages = [&unknown_message[..], &wire::entries("t", &records)].concat();
    wire::say(&node, &[wire::greeting(1, 0), wire::frame(0, &messages)].concat());
    assert_eq!(node.values(), r#"{"a":1,"c":3}"#);
    assert_eq!(node.status()["counters"]["entries_rejected"], 1);
    node.wait_for_problem("multiwriter type t: 'bad': invalid JSON");
}

#[test]
fn aborted_sessions_leave_no_file_descriptor_or_memory_behind() {
    let node = Node::new("alice");
    node.feed(&["multiwriter", "insert", "t"], format!(r#"{{"k":"{}"}}"#, "x".repeat(100_000)))
        .ok();
    let daemon = node.start();
    let (files, descriptors) = (node.files(), daemon.descriptors());
    let large = wire::entries("t", &[wire::record("new", &"1".repeat(100_000))]);
    let asks_for_everything = wire::frame(0, &[1, 0]);
    let session = [wire::greeting(1, 0), asks_for_everything, wire::frame(0, &large)].concat();
    let hundred_aborts = || {
        for length in (0..50).chain((1..=50).map(|step| step * 2000)) {
            drop(wire::send(&node, &session[..length]));
        }
        // Connections are accepted in order.
        wire::say(&node, b"");
        wait_until("all are closed", || daemon.descriptors() == descriptors);
        daemon.memory("RssAnon")
    };
    let warm = hundred_aborts();
    // Each round would leave 10 MB. What the allocator keeps is bounded by 3 MiB of buffers.
    let later = (0..5).map(|_| hundred_aborts()).max().unwrap();
    assert!(later < warm + 4096, "{warm} KiB, then {later} KiB");
    wait_until("no file is left", || node.files() == files);
    assert_eq!((daemon.log().lines().count(), node.problems().len()), (1, 0));
}

#[test]
fn a_peer_that_restarts_catches_up_and_is_listed_once() {
    let (alice, bob) = pair("", "");
    let (_alices, bobs) = (alice.start(), bob.start());
    alice.set("k", "1");
    bob.wait_for_values(r#"{"k":1}"#);
    drop(bobs);
    alice.set("k", "2");
    let _bobs = bob.start();
    bob.wait_for_values(r#"{"k":2}"#);
    wait_until("alice lists one peer", || alice.run(&["peers"]).ok().lines().count() == 2);
}

#[test]
fn a_node_that_is_named_in_its_own_config_does_not_take_itself_for_a_peer() {
    let (alice, bob) = pair("", "");
    alice.configure(&(alice.as_peer() + &bob.as_peer()));
    let (_bobs, mut alices) = (bob.start(), alice.start());
    wait_until("alice is in step with bob alone", || {
        let status = alice.status();
        // Both ends of her call to herself have failed.
        status["in_step"] == true && status["counters"]["failed_sessions"] == 2
    });
    alices.reload();
    alice.run(&["set", "t", "k", "1", "--wait"]).ok();
    let status = alice.status();
    assert_eq!(status["counters"]["failed_sessions"], 2, "she has dialled herself again");
    assert!(status["peers"] == 1 && status["problems"] == serde_json::json!([]), "{status}");
}

#[test]
fn a_configured_peer_that_is_heard_but_takes_no_connection_is_listed_once() {
    let (alice, bob) = pair("", "");
    let (bobs_beacons, _alices) = (UdpSocket::bind(bob.address).unwrap(), alice.start());
    bobs_beacons.send_to(&wire::beacon(1, bob.address.port()), alice.address).unwrap();
    let peers = || alice.run(&["peers", "--json"]).json();
    wait_until("it is heard", || peers()[0]["last_contact"].is_u64());
    assert_eq!(peers().as_array().unwrap().len(), 1);
}
