//! `export` and `import`.

use crate::support::Node;
use crate::{pair, with_and_without_daemon};

#[test]
fn a_backup_restores_every_multiwriter_entry_as_it_was() {
    let source = Node::new("bob");
    source
        .feed(&["multiwriter", "insert", "t"], r#"{"a":{},"b":null,"c":9007199254740993,"d":1}"#)
        .ok();
    source.run(&["multiwriter", "remove", "t", "d"]).ok();
    source.run(&["multiwriter", "set", "u", "k", "1"]).ok();
    source.run(&["set", "expiring", "k", "1"]).ok();
    let backup = source.run(&["export"]).ok();
    with_and_without_daemon(|node| {
        node.write("backup.json", format!("\u{feff}{backup}\r\n"));
        assert!(node.run(&["import", "backup.json"]).ok().starts_with("imported 5 of 5 entries"));
        assert!(node.feed(&["import"], &backup).ok().starts_with("imported 0 of 5 entries"));
        assert_eq!([node.run(&["export"]).ok(), node.values()], [backup.clone(), source.values()]);
        assert_eq!(node.run(&["get", "expiring"]).ok(), "[]");
    });
}

#[test]
fn export_takes_the_names_of_types() {
    let node = Node::new("alice");
    for name in ["t", "u"] {
        node.run(&["multiwriter", "set", name, "k", "1"]).ok();
    }
    let types = node.run(&["export", "u"]).json()["types"].take();
    assert_eq!(types.as_object().unwrap().keys().collect::<Vec<_>>(), ["u"]);
    node.run(&["export", "u", "typo"]).fails(22, "no multiwriter type typo");
}

#[test]
fn an_import_never_moves_a_key_backwards() {
    with_and_without_daemon(|node| {
        node.feed(&["multiwriter", "insert", "t"], r#"{"changed":1,"removed":1}"#).ok();
        let backup = node.run(&["export"]).ok();
        node.set("changed", "2");
        node.set("added", "3");
        node.run(&["multiwriter", "remove", "t", "removed"]).ok();
        node.feed(&["import"], backup).ok();
        assert_eq!(node.values(), r#"{"added":3,"changed":2}"#);
    });
}

#[test]
fn an_import_keeps_what_a_node_has_written_since_it_was_reflashed() {
    let (before, after) = (Node::new("alice"), Node::new("alice"));
    for value in ["1", "2", "3"] {
        before.set("k", value);
    }
    after.set("k", "4");
    after.feed(&["import"], before.run(&["export"]).ok()).ok();
    assert_eq!(after.values(), r#"{"k":4}"#);
}

#[test]
fn an_import_is_durable_and_reaches_peers_and_hooks() {
    let (source, (alice, bob)) = (Node::new("carol"), pair("", ""));
    source.set("k", "1");
    alice.script("etc/shared-state/hooks/t/hook", r#"touch "$SHARED_STATE_ROOT/ran""#);
    let daemons = [bob.start(), alice.start()];
    alice.feed(&["import"], source.run(&["export"]).ok()).ok();
    bob.wait_for_values(r#"{"k":1}"#);
    crate::wait_until("the hook has run", || alice.path("ran").exists());
    drop(daemons);
    assert_eq!(alice.values(), r#"{"k":1}"#);
}

#[test]
fn a_bad_backup_is_refused_whole() {
    let good = r#""t":{"k":{"changes":0,"fortune":1,"author":"a","data":1}}"#;
    let backup = |more: &str| {
        format!(r#"{{"format":"shared-state-export","version":1,"types":{{{good}{more}}}}}"#)
    };
    with_and_without_daemon(|node| {
        for (input, cause) in [
            (String::new(), "not the output of 'shared-state export'"),
            (backup("").replace(r#""version":1"#, r#""version":3"#), "version"),
            (backup("")[..60].into(), "invalid JSON"),
            (backup(r#","u":{"x":{"data":1}}"#), "u, key 'x': it lacks the field"),
            (backup(r#","../u":{}"#), "bad type name"),
        ] {
            node.feed(&["import"], input).fails(22, cause);
        }
        assert_eq!(node.values(), "{}");
    });
}
