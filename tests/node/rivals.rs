//! A write holds, is replaced by one that saw it, or is listed.

use serde_json::{Value, json};

use crate::mesh::{all_have, all_show, strangers, wait_until_in_step};
use crate::support::{Node, wait_for_equal};
use crate::{entries, pair};

#[test]
fn history_calls_a_write_a_rival_just_if_conflicts_lists_it() {
    let (alice, bob) = pair("", "");
    let (_alices, bobs) = (alice.start(), bob.start());
    alice.insert(r#"{"followed":"old","lost":"old"}"#);
    wait_until_in_step(&[&alice, &bob]);
    bobs.stop();
    alice.set("lost", "of alice");
    alice.set("new", "of alice");
    (1..=3).for_each(|n| bob.insert(&json!({"followed": n, "lost": n, "new": n}).to_string()));
    let _bobs = bob.start();
    let lost = json!([["lost", "of alice"], ["new", "of alice"]]);
    all_show(&[&alice, &bob], json!({"followed": 3, "lost": 3, "new": 3}), lost);
    let verdicts = |key: &str| {
        let rows = alice.mw(&format!("history t {key} --json")).json();
        rows.as_array().unwrap().iter().map(|row| json!([row["old_value"], row["rival"]])).collect()
    };
    let expected = [
        json!([["old", false]]),
        json!([["old", false], ["of alice", true]]),
        json!([["of alice", true]]),
    ];
    let found: [Value; 3] = ["followed", "lost", "new"].map(verdicts);
    assert_eq!(found, expected);
}

#[test]
fn a_set_that_only_spells_a_value_differently_is_read_back_as_written_on_every_node() {
    let (alice, bob) = pair("", "");
    let daemons = [&alice, &bob].map(Node::start);
    let spellings = [r#"{"a":1,"b":"ñ"}"#, r#"{"b":"ñ","a":1}"#, r#"{"b":"\u00f1","a":1}"#];
    for (value, flags) in spellings.into_iter().zip([&[][..], &[], &["--force"]]) {
        alice.run(&[&["multiwriter", "set", "t", "k", value], flags].concat()).ok();
        assert_eq!(alice.values(), format!(r#"{{"k":{value}}}"#));
        bob.wait_for_values(&alice.values());
    }
    // A node that was away compares, where the others had the write pushed to them.
    let [_alices, bobs] = daemons;
    bobs.stop();
    alice.set("k", spellings[0]);
    let _bobs = bob.start();
    bob.wait_for_values(&format!(r#"{{"k":{}}}"#, spellings[0]));
}

#[test]
fn a_removal_hides_no_edit_that_it_did_not_see_and_is_listed() {
    let (alice, bob) = pair("", "");
    let daemons = (alice.start(), bob.start());
    alice.mw("set t k old --wait").ok();
    drop(daemons);
    (0..5).for_each(|value| alice.set("k", &value.to_string()));
    alice.remove("k");
    bob.set("k", "edit");
    let _daemons = (alice.start(), bob.start());
    all_show(&[&alice, &bob], json!({"k": "edit"}), json!([["k", null]]));
    assert_eq!(bob.conflicts()[0]["event"], "removed");
}

#[test]
fn thousands_of_rivals_are_all_listed_and_clearing_them_changes_no_value() {
    let (alice, bob) = pair("", "");
    alice.insert(&entries(3000, "a", 400));
    bob.insert(&entries(3000, "b", 400));
    let _daemons = (alice.start(), bob.start());
    wait_until_in_step(&[&alice, &bob]);
    wait_for_equal("the number of conflicts", 3000, || bob.conflicts().len());
    let shown = bob.shown("t");
    let differs = |row: &Value| row["value"] != shown[row["key"].as_str().unwrap()];
    assert!(bob.conflicts().iter().all(|row| row["value"].is_string() && differs(row)));
    bob.run(&["conflicts", "--clear"]).ok();
    all_show(&[&alice, &bob], shown, json!([]));
}

#[test]
fn a_write_after_a_reflash_is_shown_and_the_value_of_the_lost_store_is_listed() {
    let (alice, bob) = pair("", "");
    let (_bobs, alices) = (bob.start(), alice.start());
    (1..=5).for_each(|value| alice.set("k", &value.to_string()));
    alice.set("untouched", "1");
    all_have(&[&alice, &bob], 2);
    drop(alices);
    alice.reflash();
    alice.set("k", "0");
    let _alices = alice.start();
    bob.wait_for_values(r#"{"k":0,"untouched":1}"#);
    all_show(&[&alice, &bob], json!({"k": 0, "untouched": 1}), json!([["k", 5]]));
}

#[test]
fn after_hundreds_of_runs_a_stale_router_brings_nothing_back_and_its_own_write_is_listed() {
    let (alice, bob) = pair("", "");
    let (alices, bobs) = (alice.start(), bob.start());
    bob.insert(r#"{"changed":0,"purged":0,"raced":0}"#);
    all_have(&[&alice, &bob], 3);
    alices.stop();
    bobs.stop();
    bob.set("raced", "of bob");
    // Each command without a daemon is a run.
    (1..=300)
        .for_each(|n| alice.insert(&json!({"changed": n, "purged": n, "raced": n}).to_string()));
    alice.remove("purged");
    alice.mw("purge t").ok();
    let _daemons = (alice.start(), bob.start());
    all_show(&[&alice, &bob], json!({"changed": 300, "raced": 300}), json!([["raced", "of bob"]]));
}

#[test]
fn an_export_carries_versions_rivals_tombstones_and_what_has_ended() {
    let [alice, bob, carol] = &strangers();
    alice.configure(&bob.as_peer());
    alice.insert(r#"{"changed":0,"purged":0,"removed":0}"#);
    let earlier = alice.run(&["export"]).ok();
    alice.remove("purged");
    alice.mw("purge t").ok();
    alice.remove("removed");
    alice.insert(r#"{"changed":1,"lost removal":1,"raced":"of alice"}"#);
    alice.remove("lost removal");
    ["first", "of bob"].iter().for_each(|value| bob.set("raced", value));
    bob.set("lost removal", "2");
    let _daemons = (alice.start(), bob.start());
    let values = json!({"changed": 1, "lost removal": 2, "raced": "of bob"});
    let lost = json!([["lost removal", null], ["raced", "of alice"]]);
    all_show(&[alice, bob], values, lost);

    let whole = |node: &Node| {
        (node.mw("get t --with-version").ok(), node.conflicts(), node.run(&["export"]).ok())
    };
    for export in [alice.run(&["export"]).ok(), earlier] {
        carol.feed(&["import"], export).ok();
        assert_eq!(whole(carol), whole(alice));
    }
    // Carol has the very same writes, so hers replaces both rivals.
    carol.set("raced", "of carol");
    carol.mw(&format!("sync t {}", alice.address)).ok();
    let values = json!({"changed": 1, "lost removal": 2, "raced": "of carol"});
    all_show(&[alice, bob], values, json!([["lost removal", null]]));
}

#[test]
fn a_value_that_was_edited_in_an_export_is_a_write_of_its_own() {
    let nodes @ [alice, bob] = &strangers();
    alice.set("k", "typo");
    bob.feed(&["import"], alice.run(&["export"]).ok().replace("typo", "fixed")).ok();
    bob.configure(&alice.as_peer());
    let _daemons = nodes.each_ref().map(Node::start);
    wait_until_in_step(&[alice, bob]);
    let shown = alice.shown("t");
    let other = if shown["k"] == "typo" { "fixed" } else { "typo" };
    all_show(&[alice, bob], shown, json!([["k", other]]));
}

#[test]
fn an_import_says_which_keys_had_gone_where_the_export_was_made() {
    let [alice, bob] = &strangers();
    alice.insert(r#"{"a":1,"b":2}"#);
    bob.feed(&["import"], alice.run(&["export"]).ok()).ok();
    bob.set("own", "3");
    alice.mw("drop t").ok();
    let export = alice.run(&["export"]).ok();
    let preview = bob.feed(&["import", "--dry-run"], &export).ok();
    assert!(preview.starts_with("remove t \"a\"\nremove t \"b\"\nwould have"), "{preview}");
    assert!(bob.feed(&["import"], &export).ok().contains("removed 2 others"));
    assert_eq!(bob.values(), r#"{"own":3}"#);
}

#[test]
fn an_import_that_overwrites_puts_the_spelling_of_a_value_back() {
    let node = Node::new("alice");
    node.set("k", r#"{"b":2,"a":1}"#);
    let export = node.run(&["export"]).ok();
    node.set("k", r#"{"a":1,"b":2}"#);
    node.feed(&["import", "--overwrite"], &export).ok();
    assert_eq!(node.values(), r#"{"k":{"b":2,"a":1}}"#);
}

#[test]
fn removing_an_author_ends_its_writes_whether_shown_or_not_and_no_others() {
    let [alice, junk] = &strangers();
    for (node, shown, listed) in [(alice, "a", "j"), (junk, "j", "a")] {
        [shown, shown, listed].iter().for_each(|key| node.set(key, &node.name));
    }
    alice.feed(&["import"], junk.run(&["export"]).ok()).ok();
    alice.mw(&format!("remove t --author {}", junk.name)).ok();
    assert_eq!(
        (alice.shown("t"), alice.lost()),
        (json!({"a": alice.name, "j": alice.name}), json!([]))
    );
}
