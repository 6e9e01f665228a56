//! The C++ wire protocol, with the binary at either end.

use std::io::Write;

use serde_json::{Value, json};

use super::peers::{
    self, ELSEWHERE, Server, VERSION, cpp_call, cpp_server, data, row, slice, take,
};
use crate::recordings::{self, cpp_meaning, parse, records, stream};
use crate::support::{Node, Output, wait_for};
use crate::{registered, values};

fn wire(name: &str, direction: &str) -> Vec<u8> {
    stream(&format!("async/wire/{name}.jsonl"), direction)
}

/// The rows that one end sent. Two words come before either end's frame.
fn rows(name: &str, direction: &str) -> Value {
    peers::read_frame(&mut &wire(name, direction)[8..]).unwrap().1
}

/// A node with the settings of the recordings.
fn recorded_node(name: &str) -> Node {
    let node = Node::new(name);
    node.run(&["register", "t", "community", "999999", "2400"]).ok();
    node
}

fn sync<T>(node: &Node, server: &Server<T>) -> Output {
    node.run(&["async", "sync", "t", &server.address.to_string()])
}

#[test]
fn recorded_clients_get_the_recorded_answers() {
    for name in ["empty", "empty-bigendian-client", "values"] {
        let bob = recorded_node("bob");
        let _daemon = bob.start();
        if name == "values" {
            bob.run(&["async", "set", "t", "from_bob", r#"{"ip": "fd00::2"}"#]).ok();
        }
        let (mut stream, request) = (peers::connect(&bob), wire(name, "c2s"));
        // The last word acknowledges the length of an indented answer.
        for piece in request[..request.len() - 4].chunks(3) {
            stream.write_all(piece).unwrap();
        }
        assert_eq!(take(&mut stream, 8).unwrap(), wire(name, "s2c")[..8]);
        let (answered, answer, acknowledgement) = peers::read_frame(&mut stream).unwrap();
        stream.write_all(&acknowledgement).unwrap();
        assert_eq!((answered.as_str(), peers::rest(&mut stream)), ("t", Vec::new()));
        // The C++ program also sends a client's own entries back, which can only lengthen their lives.
        let (recorded, all) = (rows(name, "s2c"), cpp_call(&bob, "t", &slice(&[])));
        let mut news = recorded.clone();
        news.as_array_mut().unwrap().retain(|row| row["value"]["mAuthor"] == "bob");
        assert_eq!(cpp_meaning(&answer), cpp_meaning(&news), "{name}");
        assert_eq!(cpp_meaning(&all), cpp_meaning(&recorded), "{name}");
        assert_eq!(values(&bob, "t"), data(&all));
    }
}

#[test]
fn a_client_of_another_version_is_hung_up_on() {
    let bob = recorded_node("bob");
    let _daemon = bob.start();
    for name in ["version2-client", "version2-client-pipelined"] {
        let mut stream = peers::connect(&bob);
        stream.write_all(&wire(name, "c2s")).unwrap();
        assert_eq!(peers::rest(&mut stream), wire(name, "s2c"));
    }
}

#[test]
fn a_type_that_is_not_registered_is_answered_and_relayed() {
    let bob = Node::new("bob");
    let _daemon = bob.start();
    cpp_call(&bob, "only_alice", &slice(&[row("k", "alice", 100, json!(1))]));
    assert_eq!(data(&cpp_call(&bob, "only_alice", &slice(&[]))), json!({"k": 1}));
}

#[test]
fn every_recorded_form_is_read_as_the_cpp_program_reads_it() {
    let bob = Node::new("bob");
    let _daemon = bob.start();
    for (index, record) in records("async/reader-forms.jsonl").iter().enumerate() {
        let sent =
            [record.get("sent").into(), hex::decode(record.get("sent_hex")).unwrap()].concat();
        cpp_call(&bob, &format!("t{index}"), &sent);
        let (case, answer) =
            (record.get("case"), cpp_call(&bob, &format!("t{index}"), &slice(&[])));
        let spoilt = ["ttl zero", "ttl negative", "key with NUL", "data is invalid UTF-8"];
        if spoilt.contains(&case) {
            assert_eq!(answer, json!([]), "{case}");
        } else if case.starts_with("middle entry") && !case.contains("plain ttl") {
            assert_eq!(data(&answer), json!({"a": 1, "z": 1}), "{case}");
        } else {
            let reply = &parse(record.get("reply"))["stateSlice"];
            assert_eq!(cpp_meaning(&answer), cpp_meaning(reply), "{case}");
        }
    }
}

#[test]
fn a_recorded_server_is_sent_what_the_recorded_client_sent() {
    let alice = recorded_node("alice");
    alice.feed(&["async", "insert", "t"], recordings::text("values.json")).ok();
    let server = cpp_server(ELSEWHERE, wire("empty", "s2c")[14..].into());
    sync(&alice, &server).ok();
    let sent: Vec<Value> = server.heard().iter().map(|call| cpp_meaning(&call.1)).collect();
    assert_eq!(sent, [json!([]), cpp_meaning(&rows("values", "c2s"))]);
}

#[test]
fn a_recorded_servers_state_is_taken_and_not_sent_back() {
    let (carol, server) =
        (recorded_node("carol"), cpp_server(ELSEWHERE, wire("values", "s2c")[14..].into()));
    sync(&carol, &server).ok();
    let dump = carol.run(&["dump", "t"]).json();
    assert_eq!(cpp_meaning(&dump), cpp_meaning(&rows("values", "s2c")));
    assert_eq!(server.heard(), [("t".into(), json!([]))]);
}

#[test]
fn a_server_that_fails_as_recorded_fails_the_sync_with_the_cause() {
    for (name, cause) in
        [("version2-server", "another version"), ("server-closes-at-handshake", "closed")]
    {
        let server = Server::<()>::new(ELSEWHERE, move |stream, _| {
            (take(stream, 4)? == VERSION).then(|| stream.write_all(&wire(name, "s2c")).unwrap())
        });
        sync(&registered("alice"), &server).fails(71, cause);
    }
}

#[test]
fn a_server_that_lacks_the_type_fails_the_sync_with_that_cause() {
    let server = Server::<()>::new(ELSEWHERE, |stream, _| {
        (take(stream, 4)? == VERSION).then(|| stream.write_all(&VERSION).unwrap())?;
        take(stream, 4)?;
        let acknowledgement = peers::read_frame(stream)?.2;
        stream.write_all(&acknowledgement).ok()
    });
    sync(&registered("alice"), &server).fails(208, "not registered there");
}

#[test]
fn a_server_whose_answer_is_no_state_fails_the_sync_and_is_sent_nothing() {
    let (alice, server) = (registered("alice"), cpp_server(ELSEWHERE, b"hello".into()));
    alice.run(&["set", "t", "k", "1"]).ok();
    sync(&alice, &server).fails(71, "not a state");
    assert_eq!(server.heard().len(), 1);
}

/// The size of a state as the C++ program writes it.
fn indented(rows: Vec<Value>) -> usize {
    let text = serde_json::to_string_pretty(&json!({"stateSlice": rows})).unwrap();
    // serde_json indents by two.
    text.len() + text.lines().map(|line| line.len() - line.trim_start().len()).sum::<usize>()
}

#[test]
fn a_peer_is_filled_close_to_its_limit_and_never_past_it() {
    let alice = registered("alice");
    let daemon = alice.start();
    let nested =
        |number: usize| (format!("k{number}"), json!({"a": [[[1, 2, 3]]], "b": {"c": []}}));
    alice.feed(&["insert", "t"], (0..3000).map(nested).collect::<Value>().to_string()).ok();
    let own = row("own", "bob", 100, json!("x".repeat(200_000)));
    let server = cpp_server(ELSEWHERE, slice(std::slice::from_ref(&own)));
    sync(&alice, &server).ok();
    let mut pushed = server.heard()[1].1.as_array().unwrap().clone();
    pushed.push(own.clone());
    let answered = cpp_call(&alice, "t", &slice(&[own])).as_array().unwrap().clone();
    for size in [indented(pushed), indented(answered)] {
        assert!((900_000..1 << 20).contains(&size), "{size}");
    }
    assert_eq!(daemon.logged("do not fit the 1 MiB"), 1);
}

#[test]
fn what_would_spoil_a_peers_state_is_kept_from_it() {
    let alice = registered("alice");
    let _daemon = alice.start();
    alice
        .feed(
            &["insert", "t"],
            r#"{"a": [1e999], "b\u0000": 1, "c": 0e999, "gone": 1, "z": 1e308}"#,
        )
        .ok();
    alice.run(&["remove", "t", "gone"]).ok();
    assert_eq!(data(&cpp_call(&alice, "t", &slice(&[]))), json!({"z": 1e308}));
    let for_lua = alice.run(&["reqsync", "t"]).json();
    assert_eq!(for_lua.as_object().unwrap().keys().collect::<Vec<_>>(), ["gone", "z"]);
}

#[test]
fn a_peer_is_not_answered_with_what_came_from_it_and_would_gain_time_on_the_way() {
    let bob = registered("bob");
    let _daemon = bob.start();
    cpp_call(&bob, "t", &slice(&[row("k", "alice", 100, json!(1))]));
    let answer = cpp_call(&bob, "t", &slice(&[row("k", "alice", 99, json!(1))]));
    assert_eq!((answer, values(&bob, "t")), (json!([]), json!({"k": 1})));
}

#[test]
fn a_frame_past_the_limit_is_refused_at_its_header() {
    let bob = registered("bob");
    let _daemon = bob.start();
    let mut stream = peers::connect(&bob);
    stream.write_all(&VERSION).unwrap();
    take(&mut stream, 4).unwrap();
    let length = ((1_u32 << 20) + 1).to_be_bytes();
    stream.write_all(&[&VERSION[..], b"\x01t", &length].concat()).unwrap();
    assert_eq!(peers::rest(&mut stream), b"");

    let server = cpp_server(ELSEWHERE, vec![b' '; (1 << 20) + 1]);
    sync(&bob, &server).fails(71, "past the limit of 1 MiB");
}

#[test]
fn the_statistics_file_has_the_recorded_shape_and_this_exchanges_figures() {
    let (alice, start) = (registered("alice"), std::time::Instant::now());
    let (_daemon, server) = (alice.start(), cpp_server(ELSEWHERE, slice(&[])));
    sync(&alice, &server).ok();
    let peer = wait_for("the file has a peer", || {
        parse(alice.read("tmp/shared-state/network_statistics.json"))["stats"].get(0).cloned()
    });
    let recorded = recordings::json("async/network_statistics.json");
    let fields =
        |peer: &Value| peer["value"][0].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(fields(&peer), fields(&recorded["stats"][0]));
    assert_eq!(peer["key"], "::ffff:127.0.0.9");
    let round_trip = peer["value"][0]["mRttExt"]["xint64"].as_u64().unwrap();
    assert!((1..start.elapsed().as_micros()).contains(&round_trip.into()), "{peer}");
}
