//! What a node does about the ways in which upstream peers lose or damage information.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::peers::{ELSEWHERE, cpp_call, cpp_server, data, lua_server, row, slice};
use crate::recordings::{self, parse, records, unnamed};
use crate::support::{Node, wait_until};
use crate::{kept, registered, values};

fn merge_kept(node: &Node, state: &Value) -> Value {
    node.feed(&["multiwriter", "reqsync", "t"], state.to_string()).json()
}

fn written(changes: u64, author: &str, data: Value) -> Value {
    json!({"lastModified": 1, "changes": changes, "fortune": 1, "author": author, "data": data})
}

/// A Lua peer brings its entry for `k`, and gets this one back.
fn lua_brings(node: &Node, ttl: u32, author: &str, data: &str) -> (Value, Value) {
    let state = json!({"k": {"bleachTTL": ttl, "author": author, "data": data}});
    let entry = &node.feed(&["reqsync", "t"], state.to_string()).json()["k"];
    (entry["bleachTTL"].clone(), entry["data"].clone())
}

fn cpp_brings(node: &Node, ttl: i64, author: &str, value: &str) -> Value {
    cpp_call(node, "t", &slice(&[row("k", author, ttl, json!(value))]))
}

fn ttl(rows: &Value) -> i64 {
    rows[0]["value"]["mTtl"]["xint64"].as_i64().unwrap()
}

#[test]
fn nodes_that_each_see_one_side_of_a_recorded_tie_choose_the_same_winner() {
    let rivals = &records("lua/fortune-divergence.jsonl")[..2];
    let rivals = [0, 1].map(|side| parse(rivals[side].get("file_after")));
    let (left, right) = (Node::new("left"), Node::new("right"));
    let firsts = [merge_kept(&left, &rivals[0]), merge_kept(&right, &rivals[1])];
    let fortune = |state: &Value| state["k"]["fortune"].as_u64().unwrap();
    assert!(firsts.iter().all(|state| (100_001..1 << 31).contains(&fortune(state))));
    assert_ne!(fortune(&firsts[0]), fortune(&firsts[1]));
    let winner = firsts.into_iter().max_by_key(fortune).unwrap();
    assert_eq!(merge_kept(&left, &rivals[1]), winner);
    assert_eq!(merge_kept(&right, &rivals[0]), winner);
}

#[test]
fn the_fortune_is_the_same_for_every_recorded_value_before_and_after_lua_encodes_it() {
    let intact = recordings::json("values.json");
    let encoded = recordings::json("lua/multiwriter-values.reqsync.stdout");
    let entry = |key: &String| (key.clone(), written(0, "alice", intact[key].clone()));
    let intact =
        merge_kept(&Node::new("a"), &encoded.as_object().unwrap().keys().map(entry).collect());
    for (key, entry) in merge_kept(&Node::new("b"), &encoded).as_object().unwrap() {
        assert_eq!(entry["fortune"], intact[key]["fortune"], "{key}");
    }
}

#[test]
fn lua_peers_that_were_split_on_a_key_agree_once_a_node_joins_them() {
    let sides = [("127.0.0.8:0", "alice"), ("127.0.0.9:0", "bob")]
        .map(|(address, name)| lua_server(address, json!({"k": written(3, name, json!(name))})));
    let node = Node::new("new");
    node.configure(
        &sides.each_ref().map(|side| format!("list candidates '{}'\n", side.url(""))).concat(),
    );
    let _daemon = node.start();
    node.run(&["multiwriter", "sync", "t"]).ok();
    wait_until("all three hold one entry", || {
        let own = node.run(&["multiwriter", "get", "t"]).json();
        sides.iter().all(|side| side.heard().pop().map(unnamed).as_ref() == Some(&own))
    });
}

#[test]
fn a_damaged_copy_never_replaces_the_intact_one_and_is_repaired_by_it() {
    let (alice, bob) = (Node::new("alice"), Node::at("bob", Ipv4Addr::new(127, 0, 0, 2)));
    let _daemons = [alice.start(), bob.start()];
    let intact = json!({"empty": {}, "null": null, "big": 9_007_199_254_740_993_u64});
    let damaged = json!({"empty": [], "big": 9_007_199_254_740_992.0});
    for (words, read) in [(&[][..], values as fn(&Node, &str) -> Value), (&["multiwriter"], kept)] {
        let command =
            |node: &Node, more: &[&str], input: &str| node.feed(&[words, more].concat(), input);
        command(&alice, &["set", "t", "k", &intact.to_string()], "").ok();
        let mut relayed = command(&alice, &["reqsync", "t"], "").json();
        relayed["k"]["data"] = damaged.clone();
        command(&alice, &["reqsync", "t"], &relayed.to_string()).ok();
        command(&bob, &["reqsync", "t"], &relayed.to_string()).ok();
        assert_eq!([&read(&alice, "t")["k"], &read(&bob, "t")["k"]], [&intact, &damaged]);
        command(&bob, &["sync", "t", &alice.address.to_string()], "").ok();
        wait_until("the copy is repaired", || read(&bob, "t")["k"] == intact);
        command(&bob, &["reqsync", "t"], &relayed.to_string()).ok();
        assert_eq!([&read(&alice, "t")["k"], &read(&bob, "t")["k"]], [&intact, &intact]);
    }
}

#[test]
fn fractions_that_the_cpp_program_misreads_are_still_an_echo() {
    // What it was given, and what it gave back.
    let intact =
        "[1.8208765671617471,-12.302001513040537,42.741225017227748,1.2568332230972724e-07]";
    let misread =
        "[1.8208765671617473,-12.302001513040535,42.74122501722774,1.2568332230972726e-7]";
    let node = registered("relay");
    let _daemon = node.start();
    let after = |value: &str| {
        let state = String::from_utf8(slice(&[row("k", "far", 900, json!("?"))])).unwrap();
        cpp_call(&node, "t", state.replace("\"?\"", value).as_bytes());
        node.run(&["get", "t", "k", "--values"]).ok()
    };
    assert_eq!([after(intact), after(misread)], [intact; 2]);
    let moved = intact.replace("42.741225017", "42.741225117");
    assert_eq!(after(&moved), moved);
}

#[test]
fn unknown_fields_of_an_entry_cross_native_nodes() {
    let (alice, bob) = (Node::new("alice"), Node::new("bob"));
    let (_bob, mut entry) = (bob.start(), written(0, "lua", json!(1)));
    entry["v"] = json!({"since": 7});
    merge_kept(&alice, &json!({"k": entry}));
    alice.run(&["multiwriter", "sync", "t", &bob.address.to_string()]).ok();
    assert_eq!(merge_kept(&bob, &json!([]))["k"]["v"], entry["v"]);
}

#[test]
fn a_removal_is_kept_from_lua_and_its_old_value_cannot_come_back() {
    let (node, old) = (Node::new("new"), json!({"k": written(4, "lua", json!(1))}));
    let given = merge_kept(&node, &old);
    node.sh("shared-state-multiwriter remove t k && shared-state compact").ok();
    assert_eq!(node.read("etc/shared-state/persistent-data/t.json").trim(), "[]");
    assert_eq!([merge_kept(&node, &old), merge_kept(&node, &given)], [json!([]), json!([])]);
    assert_eq!(kept(&node, "t"), json!({}));
}

#[test]
fn a_reflashed_nodes_write_replaces_its_old_one_on_a_lua_peer_in_one_sync() {
    let node = Node::new("new");
    let server = lua_server(ELSEWHERE, json!({"k": written(5, "new", json!("before"))}));
    node.run(&["multiwriter", "set", "t", "k", "after"]).ok();
    node.run(&["multiwriter", "sync", "t", &server.url("t")]).ok();
    assert_eq!(server.heard().last().unwrap()["k"]["data"], "after");

    // The peer never takes a removal, so asking again would be in vain.
    node.run(&["multiwriter", "remove", "t", "k"]).ok();
    node.run(&["multiwriter", "sync", "t", &server.url("t")]).ok();
    assert_eq!(server.heard().len(), 2 + 1);
}

#[test]
fn beside_a_listed_lua_peer_a_purge_and_a_multiwriter_drop_work_and_an_expiring_drop_does_not() {
    let first = |data: u32| written(0, "lua", json!(data));
    let server = lua_server(ELSEWHERE, json!({"dropped": first(1), "purged": first(2)}));
    let node = Node::new("new");
    node.configure(&format!("list candidates '{}'", server.url("")));
    let _daemon = node.start();
    let synced = || {
        node.run(&["multiwriter", "sync", "t", &server.url("t")]).ok();
        kept(&node, "t")
    };
    node.run(&["multiwriter", "sync", "t"]).ok();
    wait_until("it is listed", || node.run(&["nodes", "--json"]).json()[1].is_object());
    node.run(&["multiwriter", "remove", "t", "purged"]).ok();
    assert_eq!(node.run(&["purge", "t"]).ok(), "purged 1 tombstone");
    assert_eq!(synced(), json!({"dropped": 1}));
    node.run(&["multiwriter", "drop", "t"]).ok();
    assert_eq!(synced(), json!({}));
    node.run(&["set", "e", "k", "1"]).ok();
    node.run(&["drop", "e"]).fails(77, "nothing was dropped");
}

#[test]
fn a_counter_that_lua_could_not_raise_is_a_bad_entry() {
    let node = Node::new("new");
    let state = json!({"ok": written((1 << 31) - 1, "x", json!(1)), "frozen": written(1 << 31, "x", json!(1))});
    let output = node.feed(&["multiwriter", "reqsync", "t"], state.to_string());
    assert!(output.stderr.contains("'frozen': its write counter is too large"), "{output:?}");
    assert_eq!(kept(&node, "t"), json!({"ok": 1}));
}

#[test]
fn a_copy_from_cpp_extends_a_lifetime_only_past_the_slack() {
    let node = registered("new");
    let _daemon = node.start();
    let own_ttl = || ttl(&node.run(&["dump", "t"]).json());
    cpp_brings(&node, 1000, "cpp", "same");
    cpp_brings(&node, 1025, "cpp", "same");
    assert!(own_ttl() <= 1000);
    cpp_brings(&node, 1200, "cpp", "same");
    assert!(own_ttl() > 1100);
}

#[test]
fn a_copy_from_lua_extends_a_lifetime_only_past_the_slack() {
    let node = Node::new("new");
    lua_brings(&node, 10, "lua", "same");
    assert_eq!(lua_brings(&node, 11, "lua", "same").0, 10);
    assert_eq!(lua_brings(&node, 13, "lua", "same").0, 13);
}

#[test]
fn an_expired_value_is_not_revived_by_a_peer_whose_timer_runs_late() {
    let node = registered("new");
    let _daemon = node.start();
    cpp_brings(&node, 1, "cpp", "old");
    wait_until("the entry expires", || values(&node, "t") == json!({}));
    assert_eq!(cpp_brings(&node, 25, "cpp", "old"), json!([]));
    assert_eq!(values(&node, "t"), json!({}));
    cpp_brings(&node, 2400, "cpp", "old");
    assert_eq!(values(&node, "t"), json!({"k": "old"}));
}

#[test]
fn a_replaced_or_removed_value_does_not_come_back_with_a_higher_ttl() {
    let node = registered("new");
    let _daemon = node.start();
    cpp_brings(&node, 9000, "cpp", "old");
    node.run(&["async", "set", "t", "k", "new"]).ok();
    let answer = cpp_brings(&node, 9020, "cpp", "old");
    assert!(data(&answer) == json!({"k": "new"}) && ttl(&answer) > 9020, "{answer}");
    node.run(&["remove", "t", "k"]).ok();
    assert_eq!(cpp_brings(&node, 9020, "cpp", "old"), json!([]));
    assert_eq!(lua_brings(&node, 75, "cpp", "old"), (json!(76), Value::Null));
}

#[test]
fn a_newer_write_is_pushed_to_a_cpp_peer_above_its_old_value() {
    let node = registered("new");
    let server = cpp_server(ELSEWHERE, slice(&[row("k", "new", 9000, json!("before the reboot"))]));
    node.run(&["async", "set", "t", "k", "after"]).ok();
    node.run(&["async", "sync", "t", &server.address.to_string()]).ok();
    let pushed = &server.heard()[1].1;
    assert!(data(pushed) == json!({"k": "after"}) && ttl(pushed) > 9000, "{pushed}");
    assert!(ttl(&node.run(&["dump", "t"]).json()) <= 6001);
}

#[test]
fn each_of_several_quick_writes_reaches_a_lua_peer_in_one_sync() {
    let (node, server) = (Node::new("new"), lua_server(ELSEWHERE, json!({})));
    for value in ["1", "2", "3", "1"] {
        node.run(&["set", "t", "k", value]).ok();
        node.run(&["sync", "t", &server.url("t")]).ok();
        assert_eq!(server.heard().last().unwrap()["k"]["data"].to_string(), value);
    }
}

#[test]
fn a_ttl_raised_for_one_lua_peer_does_not_undo_the_authors_next_write() {
    let node = Node::new("new");
    let _daemon = node.start();
    lua_brings(&node, 30, "author", "first");
    assert_eq!(lua_brings(&node, 30, "author", "second"), (json!(30), json!("second")));
    assert_eq!(lua_brings(&node, 30, "author", "first"), (json!(31), json!("second")));
    let third = json!({"k": {"bleachTTL": 30, "author": "author", "data": "third"}});
    let author = lua_server(ELSEWHERE, third);
    node.run(&["sync", "t", &author.url("t")]).ok();
    assert_eq!(values(&node, "t"), json!({"k": "third"}));
}

#[test]
fn other_values_merge_as_upstream_merges_them() {
    let node = registered("new");
    let _daemon = node.start();
    lua_brings(&node, 10, "a", "held");
    assert_eq!(lua_brings(&node, 9, "b", "lower").1, "held");
    assert_eq!(lua_brings(&node, 10, "c", "equal").1, "held");
    assert_eq!(lua_brings(&node, 11, "d", "higher").1, "higher");
    assert_eq!(data(&cpp_brings(&node, 1200, "e", "lower"))["k"], "higher");
    cpp_brings(&node, 1320, "f", "equal");
    assert_eq!(values(&node, "t")["k"], "equal");
}
