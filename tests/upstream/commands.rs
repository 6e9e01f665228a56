//! The recorded command lines, and the helpers that come with them.

use std::fs::File;
use std::net::Ipv4Addr;

use serde_json::{Value, json};

use crate::recordings::{self, Record, cpp_meaning, lua_meaning, parse, records};
use crate::support::{Node, Output, Port, run, wait_until};
use crate::{AWKWARD, kept, registered, values};

/// How this program departs from a recorded Lua case. `docs/reference/upstream.md` has the reasons.
#[derive(Clone, Copy)]
enum Instead {
    /// It exits with this code, changes nothing and runs no hook.
    Nothing(i32),
    /// It succeeds, and these are the values.
    Holds(&'static str),
    /// The rivals' hashes decide, as `mixed` shows.
    EitherRival,
    /// All is as recorded, but that the hooks get nothing of the removed entry.
    HooksGetNothing,
    /// All is as recorded, but that a first write has `changes` 1.
    CountsFromOne,
}

const BOTH: &[(&str, Instead)] = &[
    ("reqsync, bad JSON", Instead::Nothing(22)),
    ("insert, bad JSON", Instead::Nothing(22)),
    ("insert, string", Instead::Nothing(22)),
    ("insert, array", Instead::Nothing(22)),
    ("insert, null value", Instead::Holds(r#"{"n":null}"#)),
    ("insert null over a key", Instead::Holds(r#"{"a":null}"#)),
    ("reqsync, top-level scalar member", Instead::Nothing(0)),
    ("sync, peer without httpd", Instead::Nothing(111)),
];

const EXPIRING: &[(&str, Instead)] = &[
    ("remove", Instead::HooksGetNothing),
    ("insert, same value", Instead::Nothing(0)),
    ("bleach", Instead::Nothing(0)),
    ("bleach expires it", Instead::Nothing(0)),
    ("reqsync, equal TTL", Instead::Holds(r#"{"k":"two"}"#)),
    ("reqsync, zero TTL", Instead::Nothing(0)),
    ("reqsync, entry lacks bleachTTL", Instead::Nothing(0)),
    ("reqsync, string TTL", Instead::Nothing(0)),
    ("reqsync, member with bleachTTL 0 is not stored", Instead::Nothing(0)),
];

const MULTIWRITER: &[(&str, Instead)] = &[
    ("insert", Instead::CountsFromOne),
    ("remove", Instead::Holds("{}")),
    ("remove, absent key", Instead::Nothing(0)),
    ("reqsync, equal changes and fortune", Instead::EitherRival),
    ("reqsync, higher fortune", Instead::EitherRival),
    ("reqsync, entry without data", Instead::Holds("{}")),
    ("reqsync, entry lacks changes", Instead::Nothing(0)),
    ("reqsync, new entry lacks fortune", Instead::Nothing(0)),
    ("reqsync, same entry again", Instead::Nothing(0)),
];

/// The cases before which the recorder emptied the type.
const FRESH: [&str; 3] = ["insert", "reqsync, new entry with unknown field", "reqsync, TTL 1"];
const LOCKED: &str = "get, file locked by another process for over 10 s";

fn shell(node: &Node, line: &str, input: &str) -> Output {
    run(node.command("sh").args(["-c", line]), input)
}

/// Runs each case on a new node that holds what the case before it left.
fn replay_lua(program: &str, recording: &str, differences: &[(&str, Instead)]) {
    let (mut held, closed) = (String::new(), Port::reserve());
    for record in records(recording).iter().filter(|record| record.get("case") != LOCKED) {
        let (node, case) = (Node::new("alice"), record.get("case"));
        let get = || lua_meaning(shell(&node, &format!("{program} get t"), "").ok());
        if !FRESH.contains(&case) {
            shell(&node, &format!("{program} reqsync t"), &held).ok();
        }
        let before = get();
        node.script("etc/shared-state/hooks/t/keep", r#"cat >"$SHARED_STATE_ROOT/hooked""#);
        let nobody = format!("127.0.0.1:{}", closed.number);
        let line = record.get("cmd").replace("[fe80::3%eth0]", &nobody);
        let output = shell(&node, &line, record.get("stdin"));
        let bare = || shell(&node, &format!("{program} get t --values"), "").json();
        let instead =
            BOTH.iter().chain(differences).find(|known| known.0 == case).map(|known| known.1);
        match instead {
            Some(Instead::Nothing(code)) => {
                let outcome = (output.code, get(), node.read("hooked"));
                assert_eq!(outcome, (Some(code), before, String::new()), "{case}");
            }
            Some(Instead::Holds(values)) => {
                assert_eq!((output.code, bare()), (Some(0), parse(values)), "{case}");
            }
            Some(Instead::EitherRival) => {
                assert!([json!({"k": "one"}), json!({"k": "two"})].contains(&bare()), "{case}");
            }
            Some(Instead::CountsFromOne) => {
                let counted = record.get("file_after").replace(r#""changes":0"#, r#""changes":1"#);
                assert_eq!(output.ok(), record.get("stdout"), "{case}");
                for state in [get(), lua_meaning(node.read("hooked"))] {
                    assert_eq!(state, lua_meaning(&counted), "{case}");
                }
            }
            None if record.exit() != 0 => output.fails(record.exit(), "--help"),
            None | Some(Instead::HooksGetNothing) => {
                let same = |ours: &str, field: &str| {
                    assert_eq!(ours.is_empty(), record.get(field).is_empty(), "{case}: {field}");
                    assert_eq!(lua_meaning(ours), lua_meaning(record.get(field)), "{case}");
                };
                same(&output.ok(), "stdout");
                if instead.is_some() {
                    assert_eq!(node.read("hooked").trim_end(), "[]", "{case}");
                } else {
                    same(&node.read("hooked"), "hook_stdin");
                }
                let after = record.0.get("file_after").map(|_| record.get("file_after"));
                assert_eq!(get(), after.map_or(before, lua_meaning), "{case}");
            }
        }
        if let Some(after) = record.0["file_after"].as_str() {
            held = after.into();
        }
    }
}

#[test]
fn luas_recorded_commands_mean_the_same() {
    replay_lua("shared-state", "lua/single-cli.jsonl", EXPIRING);
}

#[test]
fn the_recorded_multiwriter_commands_mean_the_same() {
    replay_lua("shared-state-multiwriter", "lua/multiwriter-cli.jsonl", MULTIWRITER);
}

#[test]
fn a_store_that_stays_locked_gives_the_recorded_exit_code() {
    let node = Node::new("alice");
    node.run(&["set", "t", "k", "1"]).ok();
    let lock = File::open(node.path("var/run/shared-state/lock")).unwrap();
    lock.lock().unwrap();
    let record = records("lua/single-cli.jsonl").into_iter().find(|r| r.get("case") == LOCKED);
    node.sh("shared-state get t").fails(record.unwrap().exit(), "locked");
}

#[test]
fn every_value_that_lua_recorded_is_taken_and_given_back() {
    for (program, kind) in [("shared-state", "single"), ("shared-state-multiwriter", "multiwriter")]
    {
        let state = recordings::text(&format!("lua/{kind}-values.reqsync.stdout"));
        let answer = shell(&Node::new("bob"), &format!("{program} reqsync t"), &state).ok();
        assert_eq!(lua_meaning(answer), lua_meaning(state));
    }
}

/// The recorded async cases that end otherwise here, with their exit codes.
const ASYNC: &[(&str, i32)] = &[
    ("get, no config file", 208),
    ("register, no config file", 0),
    ("register, non-numeric interval", 22),
    ("get, no daemon", 0),
    ("dump, no daemon", 0),
    ("insert, no daemon", 0),
    ("sync, no daemon, live peer", 0),
    ("insert, array", 22),
    ("insert, string", 22),
    ("insert, number", 22),
    ("insert, null", 22),
];

/// A field's text, or that of the file that it names.
fn resolved(record: &Record, field: &str) -> String {
    match record.get(field).strip_prefix('<').and_then(|name| name.strip_suffix('>')) {
        Some("values.json") => recordings::text("values.json"),
        Some(name) => recordings::text(&format!("async/{name}")),
        None => record.get(field).into(),
    }
}

#[test]
fn the_recorded_async_commands_mean_the_same() {
    let (alice, bob) = (Node::new("alice"), Node::at("bob", Ipv4Addr::new(127, 0, 0, 2)));
    let (mut daemons, nobody) = (vec![bob.start()], Node::new("nobody"));
    // Discovery and a silent peer have tests of their own.
    let own_test = |case: &str| case.contains("helper") || case.contains("link down");
    for record in records("async/cli.jsonl").iter().filter(|record| !own_test(record.get("case"))) {
        let case = record.get("case");
        if case == "second daemon" {
            // The recorded insert failed without a daemon.
            alice.run(&["remove", "t", "a"]).ok();
            daemons.push(alice.start());
        }
        let line = (record.get("cmd").replace("fe80::3%eth0", &nobody.address.to_string()))
            .replace("fe80::2%eth0", &bob.address.to_string())
            .replace("192.0.2.2", &bob.address.to_string());
        let output = shell(&alice, &line, &resolved(record, "stdin"));
        let instead = ASYNC.iter().find(|known| known.0 == case).map(|known| known.1);
        assert_eq!(output.code, Some(instead.unwrap_or(record.exit())), "{case}: {output:?}");
        match resolved(record, "stdout") {
            _ if instead.is_some() || case == "help" => {}
            stdout if stdout.is_empty() => assert_eq!(output.text(), "", "{case}"),
            stdout => {
                assert_eq!(cpp_meaning(&output.json()), cpp_meaning(&parse(stdout)), "{case}")
            }
        }
    }
    let registry = parse(alice.read("tmp/shared-state/shared-state-async.conf"));
    assert_eq!(registry, recordings::json("async/shared-state-async.conf"));
    assert_eq!(values(&bob, "t"), recordings::json("values.json"));
}

#[test]
fn an_async_hook_reads_what_was_recorded() {
    let node = registered("alice");
    node.script("usr/share/shared-state/hooks/t/keep", r#"cat >"$SHARED_STATE_ROOT/hooked""#);
    node.feed(&["async", "insert", "t"], recordings::text("values.json")).ok();
    assert_eq!(parse(node.read("hooked")), recordings::json("async/hook-stdin.json"));
}

#[test]
fn the_daemon_runs_under_the_cpp_programs_name_and_says_once_where_it_listens() {
    let node = Node::new("alice");
    let daemon = crate::support::Daemon::start(node.command("shared-state-async").arg("peer"));
    let line = format!("Listening on TCP port: {}", node.address.port());
    assert_eq!(daemon.stop().matches(&line).count(), 1);
}

#[test]
fn publish_all_runs_its_own_publishers_past_one_that_fails() {
    let node = registered("alice");
    let insert = |key: &str| format!(r#"echo '{{"{key}": 1}}' | shared-state insert t"#);
    node.script("etc/shared-state/publishers/a", "exit 3");
    node.script("etc/shared-state/publishers/b", &insert("lua"));
    node.write("etc/shared-state/publishers/c", insert("not executable"));
    node.script("usr/share/shared-state/publishers/a", &insert("async"));
    node.sh("shared-state-publish-all").fails(3, "publishers/a failed");
    assert_eq!(values(&node, "t"), json!({"lua": 1}));
    node.sh("shared-state-async-publish-all").ok();
    assert_eq!(values(&node, "t"), json!({"lua": 1, "async": 1}));
}

#[test]
fn hooks_run_after_publish_all_although_nothing_changed() {
    let node = Node::new("alice");
    node.run(&["set", "t", "k", "1"]).ok();
    node.script("etc/shared-state/hooks/t/keep", r#"cat >"$SHARED_STATE_ROOT/hooked""#);
    node.sh("shared-state-publish-all").ok();
    assert_eq!(parse(node.read("hooked"))["k"]["data"], 1);
}

#[test]
fn an_insert_whose_caller_has_gone_with_the_output_closed_is_carried_out() {
    let node = Node::new("alice");
    node.sh(r#"echo '{"k": 1}' | shared-state insert t >&- 2>&- &"#).ok();
    wait_until("the insert is done", || values(&node, "t") == json!({"k": 1}));
}

#[test]
fn bleach_expires_what_is_due_and_runs_the_hooks() {
    let node = Node::new("alice");
    node.run(&["set", "t", "stays", "1"]).ok();
    node.run(&["set", "t", "goes", "1", "--ttl", "1"]).ok();
    node.script("etc/shared-state/hooks/t/keep", r#"cat >"$SHARED_STATE_ROOT/hooked""#);
    wait_until("the entry is due", || values(&node, "t") == json!({"stays": 1}));
    node.run(&["bleach", "t"]).ok();
    let left: Value = json!({"stays": {"bleachTTL": 30, "author": "alice", "data": 1}});
    assert_eq!(parse(node.read("hooked")), left);
    assert_eq!(parse(node.read("var/shared-state/data/t.json")), left);
}

#[test]
fn awkward_characters_come_back_the_same_through_the_commands() {
    let (node, input) = (registered("alice"), json!({AWKWARD: AWKWARD}));
    shell(&node, "shared-state-async insert t", &input.to_string()).ok();
    shell(&node, "shared-state-multiwriter insert t", &input.to_string()).ok();
    assert_eq!(node.sh("shared-state-async get t").json(), input);
    assert_eq!(node.sh("shared-state get t").json()[AWKWARD]["data"], AWKWARD);
    assert_eq!(kept(&node, "t"), input);
}

#[test]
fn the_lines_of_an_administrators_helper_are_listed_and_synced_with() {
    let (alice, bob) = (registered("alice"), Node::at("bob", Ipv4Addr::new(127, 0, 0, 2)));
    let _bob = bob.start();
    bob.run(&["set", "t", "k", "1"]).ok();
    alice.script("usr/bin/shared-state-async-discover", &format!("echo {}", bob.address));
    let url = format!("ipv6://[::ffff:127.0.0.2]:{}", bob.address.port());
    assert_eq!(alice.sh("shared-state-async discover").ok(), url);
    assert_eq!(alice.sh("shared-state-get_candidates_neigh").ok(), "127.0.0.2");
    assert_eq!(alice.read("tmp/shared-state-get_candidates_neigh.cache"), "127.0.0.2\n");
    alice.sh("shared-state-async sync t").ok();
    assert_eq!(values(&alice, "t"), json!({"k": 1}));
}

#[test]
fn junk_from_a_helper_is_named_and_its_other_lines_count() {
    let node = Node::new("alice");
    node.script("usr/bin/shared-state-async-discover", "echo junk; echo 127.0.0.9");
    let output = node.sh("shared-state-get_candidates_neigh");
    assert_eq!(output.ok(), "127.0.0.9");
    assert!(output.stderr.contains("bad peer address 'junk'"), "{}", output.stderr);
}

#[test]
fn a_discover_script_that_fails_fails_the_commands_that_depend_on_it() {
    let node = registered("alice");
    node.script("usr/bin/shared-state-async-discover", "exit 1");
    let commands =
        ["shared-state-async discover", "shared-state neighbours", "shared-state sync t"];
    let all_fail = || {
        commands
            .iter()
            .for_each(|line| node.sh(line).fails(1, "discover: it failed (exit status: 1)"))
    };
    all_fail();
    let _daemon = node.start();
    all_fail();
    assert!(node.run(&["status"]).text().contains("discover: it failed (exit status: 1)"));
}

#[test]
fn a_helper_may_add_to_this_programs_own_list() {
    let node = Node::new("alice");
    let script = "shared-state-get_candidates_neigh; echo 127.0.0.9";
    node.script("usr/bin/shared-state-async-discover", script);
    assert_eq!(node.sh("shared-state neighbours").ok(), "127.0.0.9");
}
