//! Reading and writing, with the daemon and without it.

use serde_json::json;

use crate::support::{Node, Running, wait_until};
use crate::{REGISTERED, with_and_without_daemon};

#[test]
fn expiring_entries_are_inserted_read_and_removed_in_luas_shape() {
    with_and_without_daemon(|node| {
        assert_eq!(node.run(&["get", "t"]).ok(), "[]");
        assert_eq!(node.feed(&["insert", "t"], r#"{"a":{"x":1},"b":2}"#).ok(), "");
        assert_eq!(node.feed(&["remove", "t"], r#"["b","never there"]"#).ok(), "");
        node.run(&["bleach", "t"]).ok();
        let expected = json!({
            "a": {"bleachTTL": 30, "author": "alice", "data": {"x": 1}},
            "b": {"bleachTTL": 30, "author": "alice"},
        });
        assert_eq!(node.run(&["get", "t"]).json(), expected);
    });
}

#[test]
fn multiwriter_entries_are_inserted_read_and_removed_under_both_names() {
    with_and_without_daemon(|node| {
        node.sh(r#"echo '{"a":1,"b":2}' | shared-state-multiwriter insert t"#).ok();
        node.feed(&["multiwriter", "insert", "t"], r#"{"a":3}"#).ok();
        node.sh(r#"echo '["b"]' | shared-state-multiwriter remove t"#).ok();
        let all = node.run(&["multiwriter", "get", "t"]).json();
        let (fortune, modified) = (&all["a"]["fortune"], &all["a"]["lastModified"]);
        let entry = json!({
            "lastModified": modified, "changes": 2, "fortune": fortune, "author": "alice", "data": 3,
        });
        assert_eq!(all, json!({"a": entry}));
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        assert!(now.abs_diff(modified.as_u64().unwrap()) < 600 && fortune.as_u64() > Some(100_000));
    });
}

#[test]
fn async_commands_need_a_registered_type_and_show_bare_values() {
    with_and_without_daemon(|node| {
        for command in ["get", "dump", "insert", "remove", "sync"] {
            node.feed(&["async", command, "t"], "{}").fails(208, "t is not registered");
        }
        node.sh("shared-state-async register t community 30 600").ok();
        assert_eq!(node.run(&["async", "get", "t"]).ok(), "{}");
        node.sh(r#"echo '{"a":[1],"b":2}' | shared-state-async insert t"#).ok();
        node.run(&["async", "remove", "t", "b"]).ok();
        assert_eq!(node.run(&["async", "get", "t"]).ok(), r#"{"a":[1]}"#);
        let dump = node.run(&["dump", "t"]).json();
        let left = dump[0]["value"]["mTtl"]["xint64"].as_i64().unwrap();
        let ttl = json!({"xint64": left, "xstr64": left.to_string()});
        assert_eq!(
            dump,
            json!([{"key": "a", "value": {"mAuthor": "alice", "mTtl": ttl, "mData": [1]}}])
        );
        assert!((601..=631).contains(&left), "{left}");
    });
}

#[test]
fn a_type_in_the_config_sets_the_lifetime_of_luas_inserts_too() {
    with_and_without_daemon(|node| {
        node.configure(REGISTERED);
        node.run(&["set", "t", "k", "1"]).ok();
        assert_eq!(node.run(&["get", "t", "k"]).json()["bleachTTL"], 6);
    });
}

#[test]
fn reqsync_merges_a_state_and_prints_the_result() {
    with_and_without_daemon(|node| {
        node.set("own", "1");
        let theirs = r#"{"k":{"lastModified":1,"changes":2,"fortune":1,"author":"bob","data":2}}"#;
        let merged = node.feed(&["multiwriter", "reqsync", "t"], theirs).json();
        assert_eq!((&merged["own"]["data"], &merged["k"]["author"]), (&json!(1), &json!("bob")));
        assert_eq!(node.values(), r#"{"k":2,"own":1}"#);
    });
}

#[test]
fn set_takes_json_or_else_text() {
    with_and_without_daemon(|node| {
        for (arguments, stored) in [
            (&["42"][..], "42"),
            (&["-7"], "-7"),
            (&["null"], "null"),
            (&[r#"{ "a": [] }"#], r#"{"a":[]}"#),
            (&["hello there"], r#""hello there""#),
            (&["007"], r#""007""#),
            (&["10.13.0.1"], r#""10.13.0.1""#),
            (&[""], r#""""#),
            (&["--string", "42"], r#""42""#),
            (&["--string", "[draft]"], r#""[draft]""#),
            (&["--", "-x"], r#""-x""#),
        ] {
            node.run(&[&["multiwriter", "set", "t", "k"], arguments].concat()).ok();
            assert_eq!(node.run(&["multiwriter", "get", "t", "k", "--values"]).ok(), stored);
        }
    });
}

#[test]
fn get_with_a_key_prints_that_entry_or_fails() {
    with_and_without_daemon(|node| {
        node.feed(&["insert", "t"], r#"{"a":1,"b":2}"#).ok();
        node.run(&["remove", "t", "b"]).ok();
        let entry = json!({"bleachTTL": 30, "author": "alice", "data": 1});
        assert_eq!(node.run(&["get", "t", "a"]).json(), entry);
        assert_eq!(node.run(&["get", "t", "--values"]).ok(), r#"{"a":1}"#);
        node.run(&["get", "t", "b"]).fails(1, "expiring type t has no key 'b'");
    });
}

#[test]
fn values_come_back_exact() {
    with_and_without_daemon(|node| {
        let values =
            r#"{"a":{},"b":null,"c":9007199254740993,"d":0.1,"e":2.0,"f":[1,null],"g":"\u0000"}"#;
        for kind in [&[][..], &["multiwriter"]] {
            node.feed(&[kind, &["insert", "t"]].concat(), values).ok();
            assert_eq!(node.run(&[kind, &["get", "t", "--values"]].concat()).ok(), values);
        }
    });
}

#[test]
fn quotes_substitutions_newlines_and_accents_stay_text() {
    with_and_without_daemon(|node| {
        let text = "it's $(touch pwned) `x` \"ñ\"\n\\n";
        node.set(text, text);
        assert_eq!(node.run(&["multiwriter", "get", "t", "--values"]).json(), json!({text: text}));
        assert!(!node.path("pwned").exists());
    });
}

#[test]
fn a_byte_order_mark_crlf_and_luas_empty_map_are_ordinary_input() {
    with_and_without_daemon(|node| {
        for input in ["\u{feff}{\r\n\t\"a\": 1,\r\n\t\"b\": 2\r\n}\r\n", "[]", "", "{}\n"] {
            node.feed(&["multiwriter", "insert", "t"], input).ok();
        }
        node.feed(&["multiwriter", "remove", "t"], "\u{feff}[\r\n\"b\"\r\n]\r\n").ok();
        assert_eq!(node.values(), r#"{"a":1}"#);
    });
}

#[test]
fn an_entry_ends_after_its_ttl() {
    with_and_without_daemon(|node| {
        node.run(&["set", "t", "short", "1", "--ttl", "1"]).ok();
        node.feed(&["insert", "t", "--ttl", "1200"], r#"{"long":2}"#).ok();
        let rest = json!({"long": {"bleachTTL": 10, "author": "alice", "data": 2}});
        wait_until("one entry is left", || node.run(&["get", "t"]).json() == rest);
    });
}

#[test]
fn naming_a_type_of_the_other_kind_gets_a_hint() {
    with_and_without_daemon(|node| {
        node.set("k", "1");
        let hint = "to reach the multiwriter type t, use 'shared-state multiwriter'";
        let empty = node.run(&["get", "t"]);
        assert!(empty.ok() == "[]" && empty.stderr.contains(hint), "{empty:?}");
        node.run(&["get", "t", "k"]).fails(1, hint);
        assert!(node.run(&["set", "t", "k", "2"]).stderr.contains(hint));
        assert_eq!(node.run(&["get", "t"]).stderr, "");
    });
}

#[test]
fn reading_creates_nothing() {
    let node = Node::new("alice");
    node.configure(REGISTERED);
    let before = node.files();
    for command in ["get t", "multiwriter get t", "async get t", "dump t", "export", "report"] {
        node.sh(&format!("shared-state {command}")).ok();
    }
    assert_eq!(node.run(&["status"]).code, Some(1));
    assert!(node.files() == before && !node.path("var").exists(), "{:?}", node.files());
}

#[test]
fn the_root_is_an_option_or_a_variable_and_may_be_relative_or_long() {
    let node = Node::new("alice");
    let root = "long/".repeat(30);
    node.write(&format!("{root}etc/config/shared-state"), node.read("etc/config/shared-state"));
    let _daemon = node.start_after(&format!("SHARED_STATE_ROOT={root}"));
    node.run(&["--root", &root, "multiwriter", "set", "t", "k", "1"]).ok();
    assert_eq!(node.run(&["status", "--json", "--root", &root]).json()["types"][0]["name"], "t");
    assert_eq!(node.values(), "{}");
}

#[test]
fn a_write_succeeds_with_standard_output_and_error_closed() {
    with_and_without_daemon(|node| {
        node.sh(r#"echo '{"k":1}' | shared-state-multiwriter insert t >&- 2>&-"#).ok();
        node.sh("shared-state-multiwriter get t >&-").ok();
        assert_eq!(node.values(), r#"{"k":1}"#);
    });
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    Node::new("alice").sh("shared-state export >/dev/full").fails(1, "No space left");
}

#[test]
fn writes_at_the_same_time_are_all_kept() {
    with_and_without_daemon(|node| {
        let start = |key: u32| {
            let arguments = ["set", "t", &key.to_string(), "1"];
            Running::start(node.command("shared-state-multiwriter").args(arguments), "")
        };
        let writers: Vec<Running> = (0..20).map(start).collect();
        writers.into_iter().for_each(|mut writer| _ = writer.finish().ok());
        assert_eq!(node.values().matches(":1").count(), 20);
    });
}

#[test]
fn commands_about_a_running_node_say_that_they_need_the_daemon() {
    let node = Node::new("alice");
    for command in [&["peers"][..], &["watch", "t"], &["history", "t"]] {
        node.run(command).fails(111, "needs the daemon");
    }
}
