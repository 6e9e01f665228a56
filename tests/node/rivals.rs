//! A write holds, is replaced by one that saw it, or is listed.

use serde_json::json;

use crate::mesh::{all_show, wait_until_in_step};
use crate::pair;
use crate::support::Node;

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
    let found: [serde_json::Value; 3] = ["followed", "lost", "new"].map(verdicts);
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
