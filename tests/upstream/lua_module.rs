//! The packaged module under Lua 5.1.

use std::net::Ipv4Addr;

use serde_json::json;

use crate::support::{Node, Output, run};
use crate::{AWKWARD, kept, packaged, values};

/// Runs `script` with the module in `ss`, and `arguments` in `arg`.
fn lua(node: &Node, script: &str, arguments: &[&str]) -> Output {
    let (module, root) = (packaged("usr/lib/lua/?.lua"), env!("CARGO_MANIFEST_DIR"));
    let path = format!("{};{root}/tests/upstream/lua/?.lua;;", module.display());
    let script = format!("local ss = require('shared-state')\n{script}");
    run(node.command("lua5.1").env("LUA_PATH", path).arg("-").args(arguments), script)
}

#[test]
fn both_ways_to_call_new_reach_the_same_type() {
    let node = Node::new("alice");
    let script = "for _, class in pairs{ss.SharedState, ss.SharedStateMultiWriter} do
        assert(next(class.new('t'):get()) == nil)
        class.new('t', print):insert{old = {member = true}}
        class:new('t'):insert{new = 2}
        local all = class:new('t', print):get()
        print(all.old.data.member, all.new.data, all.new.author, all.new.bleachTTL, all.new.changes)
    end";
    let lines = "true\t2\talice\t30\tnil\ntrue\t2\talice\tnil\t1";
    assert_eq!(lua(&node, script, &[]).ok(), lines);
}

#[test]
fn a_removed_key_has_no_data_or_in_a_multiwriter_type_is_not_there() {
    let script =
        "local expiring, kept = ss.SharedState.new('t'), ss.SharedStateMultiWriter.new('t')
        for _, db in pairs{expiring, kept} do db:insert{k = 1}; db:remove{'k'}; db:remove{} end
        print(expiring:get().k.author, expiring:get().k.data, kept:get().k)";
    assert_eq!(lua(&Node::new("alice"), script, &[]).ok(), "alice\tnil\tnil");
}

#[test]
fn insert_takes_an_empty_table_numbers_as_keys_and_a_ttl() {
    let node = Node::new("alice");
    let script = "local db = ss.SharedState.new('-t')
        db:insert{}; db:insert({'first'}, 7); db:bleach()
        print(db:get()['1'].data, db:get()['1'].bleachTTL)";
    assert_eq!(lua(&node, script, &[]).ok(), "first\t7");
}

#[test]
fn merge_takes_what_get_gave_elsewhere() {
    let node = Node::new("alice");
    node.run(&["multiwriter", "set", "from", "k", "1"]).ok();
    let script = "local to = ss.SharedStateMultiWriter.new('to')
        to:merge(nil); to:merge(ss.SharedStateMultiWriter.new('from'):get())";
    lua(&node, script, &[]).ok();
    assert_eq!(kept(&node, "to"), json!({"k": 1}));
}

#[test]
fn sync_reaches_a_peer_and_only_logs_one_that_is_away() {
    let (alice, bob) = (Node::new("alice"), Node::at("bob", Ipv4Addr::new(127, 0, 0, 2)));
    let _bob = bob.start();
    bob.run(&["set", "t", "k", "1"]).ok();
    let script = "local db = ss.SharedState.new('t', function(level) print(level) end)
        print(db:sync(), db:sync{}, db:sync{arg[1]}, (db:sync{arg[2]}))";
    let away = format!("http://{}/'$(touch gone)'", alice.address);
    let output = lua(&alice, script, &[&bob.address.to_string(), &away]).ok();
    assert_eq!(output, "debug\ntrue\ttrue\ttrue\tfalse");
    assert_eq!(values(&alice, "t"), json!({"k": 1}));
    assert!(!alice.path("gone").exists());
}

#[test]
fn awkward_characters_come_back_the_same_through_lua() {
    let node = Node::new("alice");
    let script = "local db = ss.SharedStateMultiWriter.new('t')
        db:insert{[arg[1]] = arg[1]}
        io.write(db:get()[arg[1]].data)";
    assert_eq!(lua(&node, script, &[AWKWARD]).ok(), AWKWARD);
    assert_eq!(kept(&node, "t"), json!({AWKWARD: AWKWARD}));
    assert!(!node.path("gone").exists());
}

#[test]
fn a_type_name_never_reaches_the_shell_unchecked() {
    let node = Node::new("alice");
    let output = lua(&node, "ss.SharedState.new('t; touch gone'):get()", &[]);
    assert!(output.code == Some(1) && output.stderr.contains("bad type name"), "{output:?}");
    assert!(!node.path("gone").exists());
}

#[test]
fn a_write_that_fails_raises_an_error_and_leaves_no_file() {
    let script = "local tmpname, names = os.tmpname, {}
        os.tmpname = function() names[#names + 1] = tmpname(); return names[#names] end
        local db = ss.SharedStateMultiWriter.new('t')
        local ok, failure = pcall(db.insert, db, {k = ('x'):rep(300000)})
        print(ok, failure:match('exit code %d+'), #names, (io.open(names[1])))";
    let output = lua(&Node::new("alice"), script, &[]);
    assert_eq!(output.ok(), "false\texit code 22\t1\tnil");
    assert!(output.stderr.contains("past the limit of 256 KiB"), "{output:?}");
}
