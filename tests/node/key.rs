//! The community key.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};

use crate::support::{DEADLINE, Daemon, Node, wait_until};
use crate::{pair, wire};

const OLD: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const NEW: &str = "fedcba9876543210fedcba9876543210fedcba9876543210fedcba9876543210";
const WHY: &str = "another community key";

fn keyed(key: &str) -> String {
    format!("option key '{key}'\n")
}

#[test]
fn keygen_prints_a_new_key_each_time_and_nodes_that_share_it_sync() {
    let keygen = || Node::new("any").run(&["keygen"]).ok();
    let key = keygen();
    assert!(key.len() == 64 && key != keygen());
    let (alice, bob) = pair(&keyed(&key), &keyed(&key.to_uppercase()));
    let _daemons = [bob.start(), alice.start()];
    let noise: String =
        (0..40_000).map(|n: u32| format!("{:x}", n.wrapping_mul(2_654_435_761) >> 8)).collect();
    let larger_than_a_noise_message = format!(r#"{{"k":"{noise}"}}"#);
    bob.feed(&["multiwriter", "insert", "t"], &larger_than_a_noise_message).ok();
    wait_until("alice has it", || alice.values() == larger_than_a_noise_message);
    assert_eq!((alice.status()["keyed"].take(), alice.problems()), (true.into(), vec![]));
}

fn shut_out(alices_options: &str, bobs_options: &str) {
    let (alice, bob) = pair(alices_options, bobs_options);
    alice.set("a", "1");
    bob.set("b", "2");
    let daemons = [bob.start(), alice.start()];
    alice.run(&["multiwriter", "sync", "t", &bob.address.to_string()]).fails(71, WHY);
    // Past the number of failures after which a peer is reported as out of reach.
    wait_until("alice has tried again and again", || {
        alice.status()["counters"]["failed_sessions"].as_u64() >= Some(8)
    });
    assert_eq!([alice.values(), bob.values()], [r#"{"a":1}"#, r#"{"b":2}"#]);
    // Alice's config names a peer that she cannot have. To bob, she is a stranger.
    alice.wait_for_problem(WHY);
    bob.wait_for_notice(WHY);
    assert_eq!([alice.problems().len(), bob.problems().len()], [1, 0]);
    assert_eq!(daemons.map(|daemon| daemon.logged(WHY)), [1, 1]);
}

#[test]
fn a_node_with_another_key_can_neither_read_nor_write_and_both_sides_say_why_once() {
    shut_out(&keyed(OLD), &keyed(NEW));
}

#[test]
fn a_node_without_the_key_can_neither_read_nor_write_and_both_sides_say_why_once() {
    shut_out("", &keyed(NEW));
}

#[test]
fn a_node_with_a_key_does_not_fall_back_to_none() {
    shut_out(&keyed(NEW), "");
}

#[test]
fn a_stranger_that_ignores_the_refusal_is_told_nothing_and_changes_nothing() {
    let node = Node::new("alice");
    node.configure(&keyed(NEW));
    let _daemon = node.start();
    let frame = wire::frame(0, &wire::entries("t", &[wire::record("k", "1")]));
    let answer = wire::until_closed(wire::send(&node, &[wire::greeting(1, 0), frame].concat()));
    assert_eq!(
        (answer, node.values()),
        ([wire::VERSION, &wire::packet(&[2, 0])].concat(), "{}".into())
    );
}

/// Copies one direction of a connection, and returns what passed.
fn relay(mut from: &TcpStream, mut to: &TcpStream) -> Vec<u8> {
    let (mut passed, mut piece) = (Vec::new(), [0; 4096]);
    from.set_read_timeout(Some(DEADLINE)).unwrap();
    while let Ok(length @ 1..) = from.read(&mut piece) {
        passed.extend_from_slice(&piece[..length]);
        let _ = to.write_all(&piece[..length]);
    }
    let _ = to.shutdown(Shutdown::Write);
    passed
}

/// Records what alice says in a sync with bob, wipes bob, and says it to him again. Returns whether
/// her value could be read on the way, and bob's values after the replay.
fn replay(options: &str) -> (bool, String) {
    let (alice, bob) = (Node::new("alice"), Node::new("bob"));
    for node in [&alice, &bob] {
        node.configure(options);
    }
    alice.set("k", "voucher");
    let (daemon, tap) = (bob.start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (tapped, target) = (tap.local_addr().unwrap().to_string(), bob.address);
    let recording = std::thread::spawn(move || {
        let (near, far) = (tap.accept().unwrap().0, TcpStream::connect(target).unwrap());
        std::thread::scope(|scope| {
            scope.spawn(|| relay(&far, &near));
            relay(&near, &far)
        })
    });
    alice.run(&["multiwriter", "sync", "t", &tapped]).ok();
    let recorded = recording.join().unwrap();
    assert_eq!(bob.values(), r#"{"k":"voucher"}"#);
    daemon.stop();
    std::fs::remove_dir_all(bob.path("etc/shared-state")).unwrap();
    let _daemon = bob.start();
    wire::say(&bob, &recorded);
    (String::from_utf8_lossy(&recorded).contains("voucher"), bob.values())
}

#[test]
fn recorded_traffic_can_be_read_and_replayed_only_without_a_key() {
    assert_eq!(replay(""), (true, r#"{"k":"voucher"}"#.into()));
    assert_eq!(replay(&keyed(NEW)), (false, "{}".into()));
}

#[test]
fn a_beacon_counts_only_as_its_sender_wrote_it() {
    let (alice, bob) = pair("", &keyed(NEW));
    let tap = UdpSocket::bind("127.0.0.1:0").unwrap();
    tap.set_read_timeout(Some(DEADLINE)).unwrap();
    alice.configure(&format!("{}list peer {}", keyed(NEW), tap.local_addr().unwrap()));
    let (_daemons, mut beacon) = ([alice.start(), bob.start()], [0; 512]);
    let length = tap.recv(&mut beacon).unwrap();
    let peers = || bob.run(&["peers", "--json"]).json().as_array().unwrap().len();
    let mut forged = beacon[..length].to_vec();
    // A bit of the node's id.
    forged[8] ^= 1;
    tap.send_to(&forged, bob.address).unwrap();
    bob.wait_for_notice(WHY);
    assert_eq!(peers(), 0);
    tap.send_to(&beacon[..length], bob.address).unwrap();
    wait_until("the true one has counted", || peers() == 1);
}

/// Takes two running nodes through `stages` of options, one node at a time and in either order.
/// After each step a write has to cross in both directions.
fn roll_out(stages: &[(String, &str)]) {
    for order in [[0, 1], [1, 0]] {
        let (alice, bob) = pair(&stages[0].0, &stages[0].0);
        let (nodes, peers) = ([&alice, &bob], [bob.as_peer(), String::new()]);
        let (mut daemons, mut step) = (nodes.map(Node::start), 0);
        for (options, warning) in &stages[1..] {
            for index in order {
                nodes[index].configure(&format!("{}{options}", peers[index]));
                daemons[index].reload();
                step += 1;
                for node in nodes {
                    node.set(&node.name, &step.to_string());
                }
                for node in nodes {
                    node.wait_for_values(&format!(r#"{{"alice":{step},"bob":{step}}}"#));
                }
                if !warning.is_empty() {
                    nodes[index].wait_for_problem(warning);
                }
            }
        }
        nodes.into_iter().for_each(Node::wait_until_healthy);
    }
}

#[test]
fn a_live_mesh_takes_its_first_key_one_node_at_a_time() {
    roll_out(&[
        (String::new(), ""),
        (keyed(NEW) + "option accept_keyless 1", "remove option accept_keyless"),
        (keyed(NEW), ""),
    ]);
}

#[test]
fn a_live_mesh_changes_its_key_one_node_at_a_time() {
    roll_out(&[
        (keyed(OLD), ""),
        (format!("{}option accept_key {OLD}", keyed(NEW)), "remove option accept_key"),
        (keyed(NEW), ""),
    ]);
}

#[test]
fn a_reload_that_drops_a_key_ends_the_sessions_that_used_it() {
    let (alice, bob) = pair(&keyed(OLD), &format!("{}option accept_key {OLD}", keyed(NEW)));
    let (mut bobs, _alices) = (bob.start(), alice.start());
    alice.set("k", "1");
    bob.wait_for_values(r#"{"k":1}"#);
    bob.configure(&keyed(NEW));
    bobs.reload();
    alice.run(&["multiwriter", "set", "t", "k", "2", "--wait=1"]).fails(110, WHY);
    assert_eq!(bob.values(), r#"{"k":1}"#);
}

#[test]
fn keys_appear_in_no_output_no_log_and_no_file_but_the_config() {
    let options = format!("{}option accept_key {OLD}\noption kye {NEW}\n", keyed(NEW));
    let (alice, bob) = pair(&options, &options);
    let mut daemons: Vec<Daemon> = vec![bob.start(), alice.start()];
    alice.run(&["multiwriter", "set", "t", "k", "1", "--wait"]).ok();
    let commands = "for command in status 'status --json' 'status --prometheus' peers report export
                    do shared-state $command 2>&1; done";
    let mut seen = alice.sh(commands).text();
    for broken in
        [format!("option key {NEW}0"), format!("option key {OLD} {NEW}"), format!("key {NEW}")]
    {
        alice.configure(&broken);
        daemons[1].0.signal(nix::sys::signal::Signal::SIGHUP);
        seen += &alice.sh(commands).text();
    }
    seen.extend(daemons.into_iter().map(Daemon::stop));
    seen += &alice.sh(commands).text();
    let is_ours = |file: &&String| !file.starts_with("usr/bin") && !file.starts_with("etc/config");
    seen.extend(alice.files().iter().filter(is_ours).map(|file| alice.read(file)));
    assert!(seen.contains("option hostname 'alice'") && seen.contains("option key is wrong"));
    assert!(!seen.contains(&OLD[..16]) && !seen.contains(&NEW[..16]), "{seen}");
}

/// Each setting, with whether upstream peers may read and write under it.
fn access() -> [(String, bool, bool); 6] {
    [
        (String::new(), true, true),
        ("option upstream_peers read".into(), true, false),
        ("option upstream_peers off".into(), false, false),
        (keyed(NEW), false, false),
        (keyed(NEW) + "option upstream_peers read", true, false),
        (keyed(NEW) + "option upstream_peers write", true, true),
    ]
}

#[test]
fn option_upstream_peers_governs_reqsync() {
    for (options, reads, writes) in access() {
        let node = Node::new("alice");
        node.configure(&options);
        node.run(&["set", "t", "own", "1"]).ok();
        let answer =
            node.feed(&["reqsync", "t"], r#"{"theirs":{"bleachTTL":9,"author":"b","data":2}}"#);
        if reads {
            assert!(answer.ok().contains("own"), "{options}");
        } else {
            answer.fails(77, "by option upstream_peers");
        }
        assert_eq!(node.run(&["get", "t"]).ok().contains("theirs"), writes, "{options}");
    }
}

#[cfg(feature = "upstream-peers")]
#[test]
fn option_upstream_peers_governs_the_cpp_protocol() {
    let state = r#"{"stateSlice":[{"key":"theirs","value":{"mAuthor":"b","mTtl":90,"mData":2}}]}"#;
    for (options, reads, writes) in access() {
        let node = Node::new("alice");
        node.configure(&options);
        let _daemon = node.start();
        node.run(&["set", "t", "own", "1"]).ok();
        let mut stream = wire::send(&node, &wire::cpp_call(state));
        // The version, the acknowledgement, and the header of the answer.
        let mut head = [0; 14];
        let answered = stream.read_exact(&mut head).is_ok();
        let mut answer = vec![0; u32::from_be_bytes(*head.last_chunk().unwrap()) as usize];
        assert_eq!(answered && stream.read_exact(&mut answer).is_ok(), reads, "{options}");
        assert_eq!(String::from_utf8_lossy(&answer).contains("own"), reads, "{options}");
        assert_eq!(node.run(&["get", "t"]).ok().contains("theirs"), writes, "{options}");
    }
}
