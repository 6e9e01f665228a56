//! Conditional writes, patches, conflicts, and undoing.

use serde_json::{Value, json};

use crate::support::{Node, Output, wait_for, wait_until};
use crate::{entries, pair, with_and_without_daemon};

impl Node {
    #[track_caller]
    pub fn conflicts(&self) -> Vec<Value> {
        serde_json::from_value(self.run(&["multiwriter", "conflicts", "--json"]).json()).unwrap()
    }

    fn set_with(&self, value: &str, flags: &[&str]) -> Output {
        self.run(&[&["multiwriter", "set", "t", "k", value], flags].concat())
    }

    fn changes(&self) -> Value {
        self.run(&["multiwriter", "get", "t", "k"]).json()["changes"].take()
    }
}

#[test]
fn two_scripts_that_each_add_one_fifty_times_end_at_a_hundred() {
    with_and_without_daemon(|node| {
        let add = || {
            let read = node.run(&["multiwriter", "get", "t", "k"]);
            let entry =
                if read.code == Some(0) { read.json() } else { json!({"changes": 0, "data": 0}) };
            let sum = (entry["data"].as_u64().unwrap() + 1).to_string();
            let code = node.set_with(&sum, &["--if-changes", &entry["changes"].to_string()]).code;
            assert!(matches!(code, Some(0 | 75)), "{code:?}");
            code == Some(0)
        };
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| (0..50).for_each(|_| wait_until("it has added", add)));
            }
        });
        assert_eq!(node.values(), r#"{"k":100}"#);
        assert!(node.problems().iter().all(|problem| !problem.contains("refused")));
    });
}

#[test]
fn a_condition_that_fails_or_cannot_be_read_changes_nothing() {
    with_and_without_daemon(|node| {
        node.set_with("1", &["--if-changes=0"]).ok();
        node.set_with("2", &["--if-changes=0"]).fails(75, "'k' has 1 changes, not 0");
        node.set_with("2", &["--if-changes=one"]).fails(22, "a whole number");
        node.run(&["set", "e", "k", "1", "--if-changes=0"]).fails(22, "a multiwriter type");
        node.run(&["multiwriter", "remove", "t", "k", "j", "--if-changes=1"]).fails(22, "one key");
        node.run(&["multiwriter", "remove", "t", "k", "--if-changes=2"]).fails(75, "not 2");
        assert_eq!(node.values(), r#"{"k":1}"#);
        node.run(&["multiwriter", "remove", "t", "k", "--if-changes=1"]).ok();
        node.set_with("3", &["--if-changes=0"]).ok();
    });
}

#[test]
fn a_merge_patch_changes_what_it_names_and_spells_the_rest_as_it_was() {
    with_and_without_daemon(|node| {
        for (patch, result) in [
            (r#"{"z":1.50,"a":{"b":null,"c":[null]}}"#, r#"{"z":1.50,"a":{"c":[null]}}"#),
            (r#"{"new":{},"a":{"d":2}}"#, r#"{"z":1.50,"a":{"c":[null],"d":2},"new":{}}"#),
            (r#"{"z":{"y":1},"a":null,"none":null}"#, r#"{"z":{"y":1},"new":{}}"#),
            ("[1]", "[1]"),
            (r#"{"a":1,"a":2}"#, r#"{"a":2}"#),
        ] {
            node.set_with(patch, &["--merge"]).ok();
            node.feed(&["insert", "e", "--merge"], format!(r#"{{"k":{patch}}}"#)).ok();
            let expected = format!(r#"{{"k":{result}}}"#);
            assert_eq!([node.values(), node.run(&["get", "e", "--values"]).ok()], [&*expected; 2]);
        }
        let half = |name: &str| json!({name: "x".repeat(140_000)}).to_string();
        let merge =
            |name| node.feed(&["multiwriter", "set", "t", "k", "--stdin", "--merge"], half(name));
        node.set_with("a:2", &["--merge"]).fails(22, "the patch");
        merge("b").ok();
        merge("c").fails(22, "past the limit of 256 KiB");
    });
}

#[test]
fn setting_the_present_value_is_always_a_write_and_inserting_it_only_on_purpose() {
    with_and_without_daemon(|node| {
        for (flags, changes) in
            [(&[][..], 1), (&[], 2), (&["--force"], 3), (&["--if-changes=3"], 4)]
        {
            node.set_with("1", flags).ok();
            assert_eq!(node.changes(), changes);
        }
        for (flags, changes) in [(&[][..], 4), (&["--force"], 5)] {
            node.feed(&[&["multiwriter", "insert", "t"], flags].concat(), r#"{"k":1}"#).ok();
            assert_eq!(node.changes(), changes);
        }
    });
}

#[test]
fn every_loser_is_listed_on_every_node_over_a_reboot_until_it_is_settled() {
    let (alice, bob) = pair("", "");
    alice.insert(r#"{"removed":0,"same":0}"#);
    alice.remove("removed");
    alice.insert(r#"{"k":"of alice","j":"of alice"}"#);
    for round in 0..9 {
        bob.insert(&json!({"k": round, "j": round, "removed": round, "same": 0}).to_string());
    }
    let daemons = (alice.start(), bob.start());
    wait_until("bob lists them", || bob.conflicts().len() == 3);
    (0..300).for_each(|round| _ = bob.run(&["set", "e", "k", &round.to_string()]).ok());
    daemons.0.stop();
    daemons.1.stop();
    for node in [&alice, &bob] {
        std::fs::remove_dir_all(node.path("var")).unwrap();
        assert_eq!(node.status()["conflicts"], 3);
    }
    let row = |key: &str, event: &str, value: Value| json!([{"type": "t", "key": key, "event": event, "author": "alice", "lost_to": "bob", "value": value}]);
    assert_eq!(
        alice.run(&["conflicts", "t", "k", "--json"]).json(),
        row("k", "set", "of alice".into())
    );
    assert_eq!(
        bob.run(&["conflicts", "t", "removed", "--json"]).json(),
        row("removed", "removed", Value::Null)
    );
    assert_eq!(bob.run(&["conflicts", "u"]).ok(), "No conflicts.");
    bob.run(&["conflicts", "../t"]).fails(22, "bad type name");

    let _daemons = (alice.start(), bob.start());
    bob.insert(r#"{"k":8}"#);
    assert_eq!(bob.conflicts().len(), 3, "a publisher settles nothing");
    bob.set("k", "8");
    alice.set("j", "of alice");
    let left =
        wait_for("two are settled", || Some(alice.conflicts()).filter(|rows| rows.len() == 1));
    assert_eq!(left[0]["key"], "removed");
    alice.run(&["conflicts", "t", "--clear"]).ok();
    wait_until("bob lists none", || bob.conflicts().is_empty());
    bob.wait_for_values(r#"{"j":"of alice","k":8,"removed":8,"same":0}"#);
}

#[test]
fn writes_that_follow_each_other_are_no_conflict_for_a_node_that_was_away() {
    let (alice, bob) = pair("", "");
    let (_alices, bobs) = (alice.start(), bob.start());
    bob.set("k", "0");
    alice.wait_for_values(r#"{"k":0}"#);
    bobs.stop();
    (1..20).for_each(|round| alice.set("k", &round.to_string()));
    let _bobs = bob.start();
    bob.wait_for_values(r#"{"k":19}"#);
    assert_eq!((alice.conflicts(), bob.conflicts()), (vec![], vec![]));
}

#[test]
fn an_import_puts_yesterdays_data_back_on_every_node() {
    let (alice, bob) = pair("", "");
    let _daemons = (alice.start(), bob.start());
    alice.insert(r#"{"changed":1,"removed":1,"same":1,"revived":1}"#);
    alice.remove("revived");
    let (yesterday, values) = (alice.run(&["export"]).ok(), alice.values());
    bob.wait_for_values(&values);
    bob.insert(r#"{"changed":2,"added":2,"revived":2}"#);
    bob.remove("removed");
    let today = bob.values();
    alice.wait_for_values(&today);
    assert!(alice.feed(&["import"], &yesterday).ok().ends_with("--overwrite would put 3 back"));
    let preview = alice.feed(&["import", "--overwrite", "--prune", "--dry-run"], &yesterday).ok();
    let expected = "set t \"changed\"\nset t \"removed\"\nremove t \"revived\"\nremove t \"added\"\n\
                    would have imported 3 of 4 entries and removed 1 others";
    assert!(preview.starts_with(expected), "{preview}");
    alice.feed(&["import", "--overwrite", "--prune"], &yesterday[..90]).fails(22, "invalid JSON");
    assert_eq!(alice.values(), today);
    alice.feed(&["import", "--overwrite"], &yesterday).ok();
    bob.wait_for_values(r#"{"added":2,"changed":1,"removed":1,"same":1}"#);
    alice.feed(&["import", "--prune"], &yesterday).ok();
    bob.wait_for_values(&values);
    bob.run(&["multiwriter", "drop", "t"]).ok();
    bob.feed(&["import", "--overwrite"], &yesterday).ok();
    alice.wait_for_values(&values);
}

#[test]
fn an_export_that_is_larger_than_the_state_limit_can_be_imported() {
    let source = Node::new("bob");
    source.configure("option max_state_kib 512");
    for round in 0..8 {
        let key = |n| (format!("{round}{n}{}", "\u{1}".repeat(1000)), json!(1));
        source.insert(&Value::Object((0..50).map(key).collect()).to_string());
    }
    let (export, node) = (source.run(&["export"]).ok(), Node::new("alice"));
    assert!(export.len() > 4 * (512 << 10));
    node.configure("option max_state_kib 512");
    let _daemon = node.start();
    assert!(node.feed(&["import"], &export).ok().starts_with("imported 400 of 400"));
}

#[test]
fn remove_takes_all_keys_or_those_of_one_author() {
    let (alice, bob) = pair("", "");
    let _daemons = (alice.start(), bob.start());
    alice.insert(r#"{"a":1,"b":1}"#);
    bob.set("c", "2");
    bob.wait_for_values(r#"{"a":1,"b":1,"c":2}"#);
    bob.run(&["multiwriter", "remove", "t", "a", "--all"]).fails(234, "cannot be used with");
    let typo = bob.run(&["multiwriter", "remove", "t", "--author", "alicia"]);
    assert!(typo.stderr.contains("nothing was removed"));
    bob.run(&["multiwriter", "remove", "t", "--author", "alice"]).ok();
    alice.wait_for_values(r#"{"c":2}"#);
    alice.run(&["multiwriter", "remove", "t", "--all"]).ok();
    bob.wait_for_values("{}");
}

#[test]
fn the_output_of_get_is_not_inserted_unnoticed() {
    let node = Node::new("alice");
    node.set("k", "1");
    node.run(&["set", "e", "k", "1"]).ok();
    for get in ["multiwriter get t", "get e"] {
        let piped = |flags| {
            node.sh(&format!("shared-state {get} | shared-state multiwriter insert t {flags}"))
        };
        piped("").fails(22, "use 'get --values'");
        assert_eq!(node.values(), r#"{"k":1}"#);
        piped("--force").ok();
        node.sh("shared-state get e --values | shared-state multiwriter insert t").ok();
    }
    for line in ["get e | sed 's/^{/{\"new\":1,/'", "get e k", "multiwriter get t k"] {
        node.sh(&format!("shared-state {line} | shared-state insert e")).fails(22, "--force");
    }
    node.insert(r#"{"k":{"author":"Neruda","data":"1924"}}"#);
}

#[test]
fn settled_conflicts_leave_room_for_new_ones_while_a_node_is_off() {
    let nodes @ [alice, bob, _] = &crate::line(["option max_state_kib 4096"; 3]);
    let [_alices, bobs, carols] = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&crate::nodes::ALL);
    drop(carols);
    bobs.stop();
    for round in 0..5 {
        alice.insert(&entries(300, "a", round + 1));
        bob.insert(&entries(300, "b", round + 1));
        let bobs = bob.start();
        wait_until("all are listed", || alice.conflicts().len() == 300);
        alice.run(&["conflicts", "--clear"]).ok();
        wait_until("both agree", || alice.values() == bob.values() && bob.conflicts().is_empty());
        bobs.stop();
    }
}
