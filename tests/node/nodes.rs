//! `nodes`, `nodes forget` and `--wait-all`.

use serde_json::{Value, json};

use crate::support::{Node, Running, wait_for, wait_until};
use crate::{entries, line};

impl Node {
    pub fn nodes(&self) -> Vec<Value> {
        serde_json::from_value(self.run(&["nodes", "--json"]).json()).unwrap()
    }

    /// Waits until `nodes` shows just these names, each with whether it is in step.
    #[track_caller]
    pub fn wait_for_nodes(&self, wanted: &[(&str, bool)]) -> Vec<Value> {
        wait_for(&format!("{} lists {wanted:?}", self.name), || {
            let rows = self.nodes();
            let shown =
                rows.iter().map(|row| (row["name"].as_str().unwrap(), row["in_step"] == true));
            shown.eq(wanted.iter().copied()).then_some(rows)
        })
    }
}

pub const ALL: [(&str, bool); 3] = [("alice", true), ("bob", true), ("carol", true)];

#[test]
fn the_list_of_nodes_is_not_counted_among_the_entries_taken() {
    let nodes @ [alice, ..] = &line(["", "", ""]);
    let _daemons = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    let text = alice.run(&["status", "--prometheus"]).ok();
    assert!(text.lines().any(|line| line == "shared_state_entries_taken_total 0"), "{text}");
}

#[test]
fn a_node_two_hops_away_is_listed_with_its_version_and_its_problems() {
    let nodes @ [alice, _, carol] = &line(["", "", ""]);
    carol.write("etc/shared-state/hooks/t/idle", "");
    let _daemons = nodes.each_ref().map(Node::start);
    let mut row = alice.wait_for_nodes(&ALL).remove(2);
    assert!(row["problems"].take().to_string().contains("idle is not executable"));
    assert!(row["last_heard"].take().is_u64());
    assert_eq!(row["id"].take().as_str().map(str::len), Some(16));
    let version = env!("CARGO_PKG_VERSION");
    let expected = json!({"id": null, "name": "carol", "version": version, "reachable": true, "in_step": true,
                          "last_heard": null, "problems": null, "fingerprint": null, "asking": false});
    assert_eq!(row, expected);
    wait_until("the table names it", || {
        alice.run(&["nodes"]).ok().contains("\nProblem on carol: ")
    });
}

#[test]
fn a_node_that_is_off_stays_listed_over_a_reboot_until_it_is_forgotten() {
    let nodes @ [alice, bob, carol] = &line(["", "", ""]);
    let [alices, _bobs, carols] = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    drop(carols);
    alices.stop();
    let _alices = alice.start();
    let row = alice.wait_for_nodes(&[ALL[0], ALL[1], ("carol", false)]).remove(2);
    assert_eq!(row["reachable"], false);
    assert!(row["last_heard"].is_u64(), "bob has heard her: {row}");
    alice.run(&["nodes", "forget", "carol", "dave"]).fails(22, "no node is listed as 'dave'");
    alice.run(&["nodes", "forget", "alice"]).fails(22, "cannot forget itself");
    alice.run(&["nodes", "forget", "carol"]).ok();
    bob.wait_for_nodes(&ALL[..2]);
    let _carols = carol.start();
    alice.wait_for_nodes(&ALL);
}

#[test]
fn a_node_that_lacks_entries_is_reachable_and_not_in_step() {
    let nodes @ [alice, ..] = &line(["", "", "list quota t=1"]);
    let _daemons = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    alice.insert(&entries(20, "x", 100));
    let row = alice.wait_for_nodes(&[ALL[0], ALL[1], ("carol", false)]).remove(2);
    assert_eq!(row["reachable"], true);
    let late = alice.run(&["multiwriter", "set", "t", "k", &"x".repeat(1000), "--wait-all=1"]);
    late.fails(110, "carol; see 'shared-state nodes'");
}

#[test]
fn a_renamed_node_is_listed_once() {
    let [alice, bob, mut carol] = line(["", "", ""]);
    let mut daemons = [&alice, &bob, &carol].map(Node::start);
    alice.wait_for_nodes(&ALL);
    carol.name = "dave".into();
    carol.configure(&bob.as_peer());
    daemons[2].reload();
    alice.wait_for_nodes(&[ALL[0], ALL[1], ("dave", true)]);
}

#[test]
fn waiting_for_all_ends_once_each_has_the_write_on_flash() {
    let nodes @ [alice, ..] = &line(["", "", ""]);
    let daemons = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    let backup = r#"{"format":"shared-state-export","version":1,
                     "types":{"t":{"k":{"changes":0,"fortune":1,"author":"a","data":1}}}}"#;
    alice.feed(&["import", "--wait-all"], backup).ok();
    alice.feed(&["multiwriter", "insert", "t", "--wait-all"], entries(100, "x", 1)).ok();
    alice.run(&["multiwriter", "remove", "t", "0000", "--wait-all"]).ok();
    alice.run(&["set", "e", "k", "1", "--wait-all"]).ok();
    drop(daemons);
    for node in nodes {
        assert_eq!(node.keys().len(), 100);
        assert_eq!(node.run(&["get", "e", "k", "--values"]).ok(), "1");
    }
}

#[test]
fn waiting_for_all_names_a_node_that_is_off_and_outlasts_its_absence() {
    let nodes @ [alice, _, carol] = &line(["", "", ""]);
    let [_alices, _bobs, carols] = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    drop(carols);
    alice.run(&["multiwriter", "set", "t", "k", "1", "--wait-all=1"]).fails(110, "carol;");
    alice.run(&["multiwriter", "remove", "t", "k", "--wait-all", "5"]).fails(234, "ambiguous");
    alice.run(&["multiwriter", "remove", "t", "k", "--wait-all=soon"]).fails(22, "--wait-all is");
    assert_eq!(alice.values(), r#"{"k":1}"#);
    let arguments = ["multiwriter", "set", "t", "k", "2", "--wait-all=60"];
    let mut waiting = Running::start(alice.command("shared-state").args(arguments), "");
    alice.wait_for_values(r#"{"k":2}"#);
    let carols = carol.start();
    waiting.finish().ok();
    drop(carols);
    assert_eq!(carol.values(), r#"{"k":2}"#);
}

#[test]
fn a_node_that_has_met_no_other_confirms_nothing_and_stores_no_list() {
    let node = Node::new("alice");
    node.run(&["nodes"]).fails(111, "needs the daemon");
    let set = || node.run(&["multiwriter", "set", "t", "k", "1", "--wait-all=1"]);
    set().fails(110, "yet to meet");
    let daemon = node.start();
    set().fails(110, "yet to meet");
    node.wait_for_nodes(&ALL[..1]);
    daemon.stop();
    assert!(node.files().iter().all(|file| !file.contains("_ss-")), "{:?}", node.files());
}

#[test]
fn the_built_in_types_are_no_types_for_commands() {
    let node = Node::new("alice");
    for command in ["get", "insert", "reqsync", "drop"] {
        node.feed(&["multiwriter", command, "_ss-nodes"], "{}").fails(22, "is built in");
    }
}

#[test]
fn waiting_for_all_tells_of_a_rival_that_has_won() {
    let (alice, bob) = crate::pair("", "");
    let (alices, bobs) = (alice.start(), bob.start());
    alice.wait_for_nodes(&ALL[..2]);
    alices.stop();
    bobs.stop();
    ["1", "2", "3"].iter().for_each(|value| bob.set("k", value));
    let _alices = alice.start();
    let arguments = ["multiwriter", "set", "t", "k", "mine", "--wait-all=100"];
    let mut waiting = Running::start(alice.command("shared-state").args(arguments), "");
    alice.wait_for_values(r#"{"k":"mine"}"#);
    let _bobs = bob.start();
    let output = waiting.finish();
    assert!(output.ok().is_empty() && output.stderr.contains("a write to 'k' has lost"));
}
