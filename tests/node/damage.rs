//! Damage costs only what is damaged, and `status` says so.

use crate::support::Node;
use crate::{FLASH, entries, pair};

/// A node with 200 entries and a removal tombstone, after `damage` was run among its files.
fn damaged(node: Node, damage: &str) -> Node {
    node.insert(&entries(201, "x", 20));
    node.remove("0100");
    node.run(&["compact"]).ok();
    node.sh(&format!("cd {FLASH} && {damage}")).ok();
    node
}

#[test]
fn a_snapshot_that_is_cut_short_keeps_its_whole_entries_and_the_file() {
    for (cut, kept) in [(1, 200), (2, 199), (30, 199)] {
        let node = damaged(Node::new("alice"), &format!("truncate -s -{cut} t.json; cp t.json .."));
        assert_eq!(node.keys().len(), kept, "{cut}");
        node.start().stop();
        node.wait_for_problem("t.json.damaged-");
        node.sh(&format!("cd {FLASH} && cmp ../t.json t.json.damaged-*")).ok();
        assert_eq!(node.keys().len(), kept, "{cut}");
    }
}

#[test]
fn a_copy_that_is_unfinished_is_not_said_to_be_set_aside() {
    let node = damaged(Node::new("alice"), "head -c 9 t.json >t.json.damaged-00000000.tmp");
    let _daemon = node.start();
    node.wait_until_healthy();
}

#[test]
fn a_meta_file_that_is_cut_short_keeps_its_removal_tombstones_and_is_named() {
    let node = damaged(Node::new("alice"), "truncate -s -1 t.meta");
    node.wait_for_problem("t.meta");
    let old = r#"{"0100":{"changes":0,"fortune":5,"author":"bob","data":1}}"#;
    node.feed(&["multiwriter", "reqsync", "t"], old).ok();
    assert_eq!(node.keys().len(), 200);
}

#[test]
fn entries_that_the_snapshot_lacks_are_reported_and_their_loss_does_not_spread() {
    for damage in [": >t.json", "rm t.json", "echo '{}' >t.json"] {
        let (alice, bob) = pair("", "");
        let copy = format!("cp -a .. {}", bob.path("etc/shared-state").display());
        let alice = damaged(alice, &format!("{copy} && {damage}"));
        alice.wait_for_problem("t.json");
        let _daemons = [bob.start(), alice.start()];
        alice.run(&["multiwriter", "sync", "t", &bob.address.to_string()]).ok();
        assert_eq!([alice.keys().len(), bob.keys().len()], [200; 2], "{damage}");
    }
}

#[test]
fn a_value_or_a_key_that_was_altered_on_flash_is_not_passed_on() {
    for edit in ["s/xxxx/xxyx/", r#"s/"0007"/"0p07"/"#] {
        let node = damaged(Node::new("alice"), &format!("sed -i '{edit}' t.json"));
        assert_eq!(node.keys().len(), 199, "{edit}");
        assert!(!node.values().contains(['y', 'p']), "{edit}");
        node.wait_for_problem("t.json");
    }
}
