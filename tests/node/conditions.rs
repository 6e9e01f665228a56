//! `--if-changes` and `--if-version` between nodes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::mesh::{all_show, wait_until_in_step};
use crate::support::{Daemon, Node, wait_for_equal, wait_until};
use crate::{FLASH, line, pair, with_and_without_daemon};

impl Node {
    /// The token of the write that a key of `t` shows.
    #[track_caller]
    pub fn version(&self, key: &str) -> String {
        let entry = self.run(&["multiwriter", "get", "t", key, "--with-version"]).json();
        entry["version"].as_str().unwrap().into()
    }
}

#[test]
fn no_changes_means_absent_also_beside_a_key_that_a_plain_write_has_made() {
    let (alice, bob) = pair("", "");
    let _daemons = (alice.start(), bob.start());
    alice.mw("set t set 1").ok();
    alice.insert(r#"{"inserted":1}"#);
    bob.wait_for_values(r#"{"inserted":1,"set":1}"#);
    for key in ["set", "inserted"] {
        bob.mw(&format!("set t {key} 2 --if-changes 0")).fails(75, key);
        bob.mw(&format!("remove t {key} --if-changes 0")).fails(75, key);
    }
    all_show(&[&alice, &bob], json!({"inserted": 1, "set": 1}), json!([]));
}

#[test]
fn no_changes_means_absent_also_beside_a_first_write_of_luas() {
    let node = Node::new("alice");
    let luas = r#"{"k":{"changes":0,"fortune":7,"author":"lua","data":1}}"#;
    node.feed(&["multiwriter", "reqsync", "t"], luas).ok();
    node.mw("set t k 2 --if-changes 0").fails(75, "'k'");
    assert_eq!(node.values(), r#"{"k":1}"#);
}

/// Two nodes write their names to `k` equally often, `read` it, and meet. The loser comes first.
fn race(read: fn(&Node) -> String) -> ([(Node, String); 2], [Daemon; 2]) {
    let mut sides = <[Node; 2]>::from(pair("", "")).map(|node| {
        ["first", &node.name].iter().for_each(|value| node.set("k", value));
        let reading = read(&node);
        (node, reading)
    });
    let daemons = sides.each_ref().map(|side| side.0.start());
    wait_until_in_step(&[&sides[0].0, &sides[1].0]);
    sides.sort_by_key(|(node, _)| node.shown("t")["k"] == node.name);
    (sides, daemons)
}

#[test]
fn a_count_that_a_rival_has_too_meets_no_condition() {
    let ([(loser, count), (winner, _)], _daemons) =
        race(|node| node.mw("get t k").json()["changes"].to_string());
    for node in [&loser, &winner] {
        node.mw(&format!("set t k mine --if-changes {count}")).fails(75, "'k'");
    }
    all_show(&[&loser, &winner], json!({"k": winner.name}), json!([["k", loser.name]]));
}

#[test]
fn a_version_that_a_rival_has_replaced_fails_and_a_new_reading_works_and_clears_no_conflict() {
    let ([(loser, stale), (winner, current)], _daemons) = race(|node| node.version("k"));
    loser.mw(&format!("set t k mine --if-version={stale}")).fails(75, "'k'");
    assert_eq!(loser.version("k"), current);
    loser.mw(&format!("set t k mine --if-version={current}")).ok();
    all_show(&[&loser, &winner], json!({"k": "mine"}), json!([["k", loser.name]]));
}

#[test]
fn of_two_routers_that_add_one_to_the_same_count_one_is_listed() {
    let (alice, bob) = pair("", "");
    let daemons = (alice.start(), bob.start());
    alice.mw("set t k 41 --wait").ok();
    drop(daemons);
    let changes = bob.mw("get t k").json()["changes"].take();
    for node in [&alice, &bob] {
        node.mw(&format!("set t k 42 --if-changes {changes}")).ok();
    }
    let _daemons = (alice.start(), bob.start());
    all_show(&[&alice, &bob], json!({"k": 42}), json!([["k", 42]]));
}

/// Reads the list in `k`, and adds `item` if the entry's `field` is still the same.
fn append(node: &Node, field: &str, item: &str) -> bool {
    let flag = if field == "version" { "--with-version" } else { "" };
    let mut entry = node.mw(&format!("get t k {flag}")).json();
    entry["data"].as_array_mut().unwrap().push(item.into());
    let condition = format!("--if-{field}={}", entry[field].to_string().trim_matches('"'));
    let written =
        node.run(&["multiwriter", "set", "t", "k", &entry["data"].to_string(), &condition]);
    assert!(matches!(written.code, Some(0 | 75)), "{written:?}");
    written.code == Some(0)
}

/// Three routers `add` thirty items each. Every one that was acknowledged is shown or listed.
fn no_addition_is_lost_unlisted(add: fn(&Node, &str) -> bool) {
    let nodes = &line(["", "", ""]);
    let daemons = nodes.each_ref().map(Node::start);
    wait_until_in_step(&nodes.each_ref());
    nodes[0].mw("set t k [] --wait-all").ok();
    drop(daemons);
    let add_all = |node: &Node, numbers: std::ops::Range<usize>| {
        let items = numbers.map(|number| format!("{} {number}", node.name));
        items.filter(|item| add(node, item)).collect::<Vec<_>>()
    };
    // They begin apart, so there are rivals however the rest is timed.
    let mut added: BTreeSet<_> = (0..3).flat_map(|n| add_all(&nodes[n], 0..n + 1)).collect();
    assert_eq!(added.len(), 6);
    let _daemons = nodes.each_ref().map(Node::start);
    wait_until_in_step(&nodes.each_ref());
    std::thread::scope(|scope| {
        let scripts = [0, 1, 2].map(|n| scope.spawn(move || add_all(&nodes[n], n + 1..30)));
        added.extend(scripts.into_iter().flat_map(|script| script.join().unwrap()));
    });
    assert!(added.len() > 6);
    wait_until_in_step(&nodes.each_ref());
    for node in nodes {
        wait_for_equal("neither shown nor listed", Vec::new(), || {
            let listed = node.conflicts().into_iter().map(|mut row| row["value"].take());
            let lists: Vec<Value> = listed.chain([node.shown("t")["k"].take()]).collect();
            let has = |list: &Value, item: &str| list.as_array().unwrap().contains(&item.into());
            added.iter().filter(|item| !lists.iter().any(|list| has(list, item))).collect()
        });
    }
}

#[test]
fn every_addition_by_count_on_three_routers_is_shown_or_listed() {
    // A rival with the same count refuses every try until it is settled, so each item gets one.
    no_addition_is_lost_unlisted(|node, item| append(node, "changes", item));
}

#[test]
fn every_addition_by_version_on_three_routers_is_shown_or_listed() {
    no_addition_is_lost_unlisted(|node, item| {
        wait_until("it has added", || append(node, "version", item));
        true
    });
}

#[test]
fn a_version_names_one_write_for_set_insert_and_remove() {
    with_and_without_daemon(|node| {
        node.insert(r#"{"k":1,"other":1}"#);
        let (first, other) = (node.version("k"), node.version("other"));
        let mut all = node.mw("get t --with-version").json();
        for (key, version) in [("k", &first), ("other", &other)] {
            assert_eq!(all[key].as_object_mut().unwrap().remove("version").unwrap(), **version);
        }
        assert_eq!(all, node.mw("get t").json());

        node.set("k", "1");
        let insert = |version: &str| {
            let condition = format!("--if-version={version}");
            node.feed(&["multiwriter", "insert", "t", &condition], r#"{"k":3}"#)
        };
        for wrong in [&first, &other] {
            node.mw(&format!("set t k 2 --if-version={wrong}")).fails(75, "'k'");
            node.mw(&format!("remove t k --if-version={wrong}")).fails(75, "'k'");
            insert(wrong).fails(75, "'k'");
        }
        assert_eq!(node.values(), r#"{"k":1,"other":1}"#);

        node.mw(&format!("set t k 2 --if-version={}", node.version("k"))).ok();
        insert(&node.version("k")).ok();
        let last = node.version("k");
        node.mw(&format!("remove t k --if-version={last}")).ok();
        node.mw(&format!("set t k 4 --if-version={last}")).fails(75, "'k'");
        assert_eq!(node.values(), r#"{"other":1}"#);
    });
}

#[test]
fn a_version_outlasts_a_restart_and_is_not_given_again_after_a_drop_or_a_restore() {
    let node = Node::new("alice");
    node.set("k", "1");
    node.back_up();
    let mut versions = BTreeSet::from([node.version("k")]);
    node.start().stop();
    assert!(versions.contains(&node.version("k")));
    let restore = format!("rm -r {FLASH} && cp -r backup {FLASH}");
    for step in ["true", &restore, "shared-state multiwriter drop t", "rm -r etc/shared-state"] {
        node.sh(step).ok();
        node.set("k", "1");
        assert!(versions.insert(node.version("k")), "after {step}");
    }
}
