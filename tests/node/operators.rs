//! `status`, `peers`, `--wait`, `watch`, `history` and `report`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Node, Running, wait_for, wait_until};
use crate::watching::untimed;
use crate::{REGISTERED, pair};

/// The cells of an aligned table's first row that starts with `first`, each under its heading.
#[track_caller]
fn row(table: &str, headings: &[&str], first: &str) -> Vec<String> {
    let line = |start: &str| table.lines().find(|line| line.starts_with(start)).expect(table);
    let (top, row) = (line(headings[0]), line(first));
    let cell =
        |heading: &&str| row[top.find(heading).expect(table)..].split("  ").next().unwrap().into();
    headings.iter().map(cell).collect()
}

fn wait_until_in_step(node: &Node) {
    // A beacon can show agreement before a session has given the peer's name.
    wait_until("it is in step with a peer that it has met", || {
        let peer = node.run(&["peers", "--json"]).json()[0].take();
        peer["in_step"] == true && peer["name"].is_string()
    });
}

#[test]
fn status_shows_each_type_and_exits_0_when_all_is_well() {
    let (alice, bob) = pair("", "");
    let _daemons = [bob.start(), alice.start()];
    alice.feed(&["multiwriter", "insert", "t"], r#"{"a":1,"b":2,"c":3}"#).ok();
    alice.run(&["multiwriter", "remove", "t", "c"]).ok();
    alice.run(&["set", "leases", "k", "1", "--wait"]).ok();
    let digests = |node: &Node| [0, 1].map(|index| node.status()["types"][index]["digest"].take());
    wait_until("both show the same digests", || digests(&alice) == digests(&bob));
    assert_ne!(digests(&alice)[0], digests(&alice)[1]);
    wait_until_in_step(&alice);
    let text = alice.run(&["status"]).ok();
    assert!(text.starts_with("Node   alice, in step with 1 of 1 peers\nKey    none\n"), "{text}");
    assert_eq!(row(&text, &["NAME", "KIND", "ENTRIES"], "t "), ["t", "multiwriter", "2"]);
    let leases = row(&text, &["NAME", "KIND", "FLASH BYTES", "LAST CHANGE"], "leases");
    assert!(leases[1..3] == ["expiring", "0"] && leases[3].ends_with(" s ago"), "{text}");
    let stored = alice.sh("cat etc/shared-state/persistent-data/* | wc -c").json();
    let status = alice.run(&["status", "--json"]).json();
    assert_eq!([&status["flash_bytes"], &status["types"][0]["flash_bytes"]], [&stored; 2]);
}

#[test]
fn status_fails_without_a_daemon_and_still_shows_the_types() {
    let node = Node::new("alice");
    node.set("k", "1");
    node.wait_for_problem("the daemon is not running");
    let status = node.status();
    assert_eq!((&status["in_step"], &status["types"][0]["entries"]), (&json!(false), &json!(1)));
}

#[test]
fn a_peer_that_is_down_is_named_in_status_and_peers_until_it_is_back() {
    let (alice, bob) = pair("", "");
    let (bobs, alices) = (bob.start(), alice.start());
    wait_until_in_step(&alice);
    bobs.stop();
    alice.set("k", "1");
    alice.wait_for_problem("cannot sync with bob: Connection refused");
    assert!(alice.run(&["status"]).text().contains("0 of 1 peers; OUT OF STEP with bob\n"));
    let bobs_row = row(&alice.run(&["peers"]).ok(), &["NAME", "IN STEP", "LAST ERROR"], "bob");
    assert!(bobs_row[1] == "no" && bobs_row[2].starts_with("Connection refused"), "{bobs_row:?}");
    let _bobs = bob.start();
    alice.wait_until_healthy();
    wait_until_in_step(&alice);
    assert_eq!(alices.logged("cannot sync with bob"), 2, "when it began, and when it was over");
}

#[test]
fn both_sides_of_a_quota_say_why_they_are_out_of_step_until_it_is_raised() {
    let (alice, bob) = pair("", "option max_state_kib 1");
    alice.set("k", &"x".repeat(2000));
    let (mut bobs, _alices) = (bob.start(), alice.start());
    bob.wait_for_problem("the state limit of 1 KiB is reached");
    alice.wait_for_problem("not in step with bob: it turns entries down");
    bob.configure("");
    bobs.reload();
    bob.wait_for_values(&alice.values());
    alice.wait_until_healthy();
    bob.wait_until_healthy();
}

#[test]
fn two_nodes_with_one_hostname_are_reported() {
    let (alice, bob) = pair("", "option hostname alice");
    let _daemons = [bob.start(), alice.start()];
    alice.wait_for_problem("is also called alice");
    bob.wait_for_problem("is also called alice");
}

#[test]
fn prometheus_gets_a_typed_number_for_each_metric_even_when_there_are_problems() {
    let (alice, bob) = pair("", "option hostname alice");
    let _daemons = [bob.start(), alice.start()];
    bob.set("k", "1");
    alice.wait_for_values(r#"{"k":1}"#);
    let text = alice.run(&["status", "--prometheus"]).ok();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let name = series.split('{').next().unwrap();
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        assert!(value.parse::<u64>().is_ok() && text.contains(&format!("# TYPE {name} {kind}\n")));
    }
    for metric in
        ["up", "problems", "entries_taken_total", r#"entries{kind="multiwriter",type="t"}"#]
    {
        assert!(text.lines().any(|line| line == format!("shared_state_{metric} 1")), "{text}");
    }
}

#[test]
fn peers_lists_each_peer_as_text_and_as_json() {
    let (alice, bob) = pair("", "");
    let _bobs = bob.start();
    assert_eq!([bob.run(&["peers"]).ok(), bob.run(&["peers", "--json"]).ok()], ["No peers.", "[]"]);
    let _alices = alice.start();
    wait_until_in_step(&bob);
    let headings = ["NAME", "ADDRESS", "INTERFACE", "PROTOCOL", "IN STEP", "LAST ERROR"];
    let cells = row(&bob.run(&["peers"]).ok(), &headings, "alice");
    assert_eq!(cells, ["alice", "127.0.0.2", "-", "native", "yes", "-"]);
    let peer = bob.run(&["peers", "--json"]).json()[0].take();
    assert!(peer["name"] == "alice" && peer["in_step"] == true && peer["last_contact"].is_u64());
    assert!(peer["bytes_in"].as_u64() > Some(0) && peer["bytes_out"].as_u64() > Some(0), "{peer}");
}

#[test]
fn a_peers_name_cannot_forge_a_line_or_drive_the_terminal() {
    let (alice, bob) = pair("", "option hostname 'bob\nProblem: \x1b[2J'");
    let (_bobs, alices) = (bob.start(), alice.start());
    bob.set("k", "1");
    alice.wait_for_values(r#"{"k":1}"#);
    alice.set("k", "2");
    let shown =
        alice.sh("shared-state peers; shared-state multiwriter history t").ok() + &alices.log();
    assert_eq!(shown.matches(r"bob\nProblem: \u{1b}[2J").count(), 3, "{shown}");
}

#[test]
fn wait_returns_once_a_neighbour_has_the_write_in_its_files() {
    for daemon in [false, true] {
        let (alice, bob) = pair("", "");
        let _alices = daemon.then(|| alice.start());
        for (command, values) in [("set t k 1", r#"{"k":1}"#), ("remove t k", "{}")] {
            let bobs = bob.start();
            alice.sh(&format!("shared-state multiwriter {command} --wait")).ok();
            drop(bobs);
            assert_eq!(bob.values(), values);
        }
    }
}

#[test]
fn wait_gives_up_in_time_and_says_that_the_write_is_on_this_node() {
    let (alice, bob) = pair("", "option max_state_kib 1");
    let _daemons = [alice.start(), bob.start()];
    let too_large_for_bob = "x".repeat(2000);
    let refused = alice.run(&["multiwriter", "set", "t", "k", &too_large_for_bob, "--wait=1"]);
    refused.fails(110, "the write is on this node, but no neighbour has confirmed it");
    assert!(alice.values().contains(&too_large_for_bob));
    Node::new("alone")
        .run(&["set", "t", "k", "1", "--wait=1"])
        .fails(110, "no native peer is known");
}

#[test]
fn a_number_after_wait_is_refused_and_not_taken_for_a_key() {
    let node = Node::new("alice");
    node.feed(&["multiwriter", "insert", "t"], r#"{"5":1,"k":2}"#).ok();
    node.run(&["multiwriter", "remove", "t", "k", "--wait", "5"]).fails(234, "--wait=SECONDS");
    assert_eq!(node.values(), r#"{"5":1,"k":2}"#);
}

#[test]
fn watch_prints_a_line_for_each_change_and_none_for_a_refresh() {
    let (alice, bob) = pair("", "");
    let (_bobs, alices) = (bob.start(), alice.start());
    let mut watch = Running::start(alice.command("shared-state").args(["watch", "t"]), "");
    let mut probe = 0;
    wait_until("it watches", || {
        probe += 1;
        alice.run(&["set", "t", "probe", &probe.to_string()]).ok();
        !watch.stdout().is_empty()
    });
    bob.run(&["set", "t", "k", r#"{"a":"\n"}"#, "--wait"]).ok();
    for command in ["set other k 1", "remove t k", "set t k 2", "set t k 2 --ttl 1"] {
        alice.sh(&format!("shared-state {command}")).ok();
    }
    wait_until("the entry expires", || watch.stdout().contains("expired"));
    alices.stop();
    let output = watch.finish();
    assert!(output.code == Some(1) && output.stderr.contains("the daemon has stopped"));
    let lines = output.text();
    let lines = lines.lines().filter(|line| !line.contains("probe"));
    let expected = [
        json!({"key": "k", "event": "set", "author": "bob", "value": {"a": "\n"}}),
        json!({"key": "k", "event": "removed", "author": "alice"}),
        json!({"key": "k", "event": "set", "author": "alice", "value": 2}),
        json!({"key": "k", "event": "expired"}),
    ];
    assert_eq!(lines.map(|line| untimed(line).parse().unwrap()).collect::<Vec<Value>>(), expected);
}

#[test]
fn a_watcher_that_stops_reading_is_dropped() {
    let node = Node::new("alice");
    let daemon = node.start();
    let mut watch = Running::start(node.command("shared-state").args(["watch", "t"]), "");
    let mut round = 0;
    let mut write = || {
        round += 1;
        node.feed(&["insert", "t"], format!(r#"{{"k":[{round},"{}"]}}"#, "x".repeat(200_000))).ok();
    };
    wait_until("it watches", || {
        write();
        !watch.stdout().is_empty()
    });
    watch.signal(Signal::SIGSTOP);
    (0..30).for_each(|_| write());
    wait_until("it is dropped", || daemon.commands() == 0);
    watch.signal(Signal::SIGCONT);
    assert!(watch.finish().stderr.contains("read too slowly"));
}

#[test]
fn history_shows_who_replaced_each_value() {
    let (alice, bob) = pair("", "");
    let _daemons = [bob.start(), alice.start()];
    assert_eq!(alice.run(&["multiwriter", "history", "t"]).ok(), "Nothing was replaced lately.");
    alice.run(&["multiwriter", "set", "t", "k", "first", "--wait"]).ok();
    bob.run(&["multiwriter", "set", "t", "k", "second", "--wait"]).ok();
    alice.run(&["multiwriter", "remove", "t", "k"]).ok();
    for value in ["1", "2"] {
        alice.set("other", value);
    }
    let text = alice.run(&["multiwriter", "history", "t", "k"]).ok();
    let rows = text
        .lines()
        .skip(1)
        .map(|line| line.split_whitespace().skip(3).collect::<Vec<_>>().join(" "));
    let expected = [r#"k replaced bob no alice "first""#, r#"k removed alice no bob "second""#];
    assert_eq!(rows.collect::<Vec<_>>(), expected);
    assert_eq!(alice.run(&["multiwriter", "history", "t", "--json"]).json()[2]["key"], "other");
}

#[test]
fn a_write_that_loses_a_race_can_be_seen_and_put_back_even_after_many_other_changes() {
    let (alice, bob) = pair("", "");
    let nodes = [&alice, &bob];
    for node in nodes {
        node.set("k", &node.name);
    }
    let _daemons = nodes.map(Node::start);
    let history = |node: &Node| node.run(&["multiwriter", "history", "t", "k", "--json"]).json();
    let loser =
        wait_for("one has lost", || nodes.into_iter().find(|node| history(node) != json!([])));
    for value in 0..2 {
        let members: Vec<_> = (0..1000).map(|key| format!(r#""{key}":{value}"#)).collect();
        loser.feed(&["insert", "busy"], format!("{{{}}}", members.join(","))).ok();
    }
    assert_eq!(loser.run(&["history", "busy", "--json"]).json().as_array().unwrap().len(), 255);
    let lost = history(loser)[0].take();
    assert!(lost["rival"] == true && lost["old_author"] == *loser.name, "{lost}");
    loser.set("k", &lost["old_value"].to_string());
    for node in nodes {
        node.wait_for_values(&format!(r#"{{"k":"{}"}}"#, loser.name));
    }
}

#[test]
fn a_report_holds_the_config_the_peers_and_the_state() {
    let (alice, bob) = pair(REGISTERED, "");
    let _daemons = [bob.start(), alice.start()];
    alice.set("k", "1");
    alice.run(&["set", "t", "k", "2", "--wait"]).ok();
    wait_until_in_step(&alice);
    let report = alice.run(&["report"]).json();
    assert!(report["format"] == "shared-state-report" && report["status"]["hostname"] == "alice");
    assert!(report["config"].as_str().unwrap().contains("option update_interval '30'"));
    assert_eq!(report["peers"][0]["name"], "bob");
    assert_eq!(report["multiwriter"]["t"], alice.run(&["multiwriter", "get", "t"]).json());
    assert_eq!(report["expiring"]["t"][0]["value"]["mData"], 2);
}

#[test]
fn a_node_without_peers_is_not_in_step() {
    let node = Node::new("alone");
    let _daemon = node.start();
    assert_eq!(node.status()["in_step"], false);
}
