//! Watching the mesh from one node: `nodes --check`, `nodes --prometheus` and `--node`.

use serde_json::{Value, json};

use crate::nodes::ALL;
use crate::support::{Node, wait_until};
use crate::{entries, line};

fn ubus(node: &Node, method: &str, message: Value) -> Value {
    node.feed(&["rpcd", "shared-state", "call", method], message.to_string()).json()
}

/// An event without its member `time`, which has to be the second at which this test ran.
pub fn untimed(event: &str) -> String {
    let time = event.parse::<Value>().unwrap()["time"].as_u64().expect(event);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!((now - 600..=now).contains(&time), "{event}");
    event.replace(&format!(r#","time":{time}"#), "")
}

#[test]
fn the_check_and_the_figures_name_a_node_that_has_a_problem_or_is_dead() {
    let nodes @ [alice, bob, _] = &line(["", "", ""]);
    let [_alices, _bobs, carols] = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    wait_until("all is well", || alice.run(&["nodes", "--check"]).code == Some(0));
    assert_eq!(ubus(alice, "nodes", json!({"check": true}))["error"], 0);
    bob.write("etc/shared-state/hooks/t/idle", "");
    drop(carols);
    let checked = alice.run(&["nodes", "--check", "--prometheus"]);
    assert_eq!(checked.code, Some(1));
    assert!(
        checked.stderr.contains("bob has a problem, carol is unreachable"),
        "{}",
        checked.stderr
    );
    let figure = |name: &str, node: &str| {
        let start = format!("shared_state_{name}{{node=\"{node}\",");
        checked
            .text()
            .lines()
            .find(|line| line.starts_with(&start))
            .map(|line| line.ends_with(" 0"))
    };
    let zeros = [
        figure("node_reachable", "carol"),
        figure("node_reachable", "bob"),
        figure("node_problems", "bob"),
    ];
    assert_eq!(zeros, [Some(true), Some(false), Some(false)]);
    assert_eq!(ubus(alice, "nodes", json!({"check": true}))["error"], 1);
    assert!(
        ubus(alice, "nodes", json!({"prometheus": true}))["data"]["text"]
            .as_str()
            .unwrap()
            .contains("shared_state_nodes 3")
    );
    assert_eq!(ubus(alice, "nodes", json!({"check": "yes"}))["error"], 22);
}

#[test]
fn another_node_shows_its_status_with_what_it_lacks_and_its_links() {
    let nodes @ [alice, _, carol] = &line(["", "", "list quota t=1"]);
    let [_alices, _bobs, carols] = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    let status = alice.run(&["status", "--node", "bob", "--json"]).json();
    assert_eq!((&status["hostname"], &status["lacks"]), (&json!("bob"), &json!([])));
    wait_until("both links have a round trip", || {
        let peers = ubus(alice, "peers", json!({"node": "bob"}));
        peers["data"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|peer| peer["round_trip_ms"].is_u64())
            .count()
            == 2
    });

    alice.insert(&entries(20, "x", 200));
    carol.wait_for_problem("the quota of 1 KiB");
    let (status, lacking) = (alice.run(&["status", "--node", "carol"]), 20 - carol.keys().len());
    assert_eq!(status.code, Some(1));
    assert!(
        status.text().contains(&format!(
            "\nLacks: {lacking} of the asking node's entries of multiwriter type t\n"
        )),
        "{}",
        status.text()
    );

    alice.run(&["peers", "--node", "dave"]).fails(22, "no node is listed as 'dave'");
    alice.run(&["status", "--node", "bob", "--prometheus"]).fails(234, "nodes --prometheus");
    drop(carols);
    alice.run(&["status", "--node", "carol"]).fails(110, "carol has not answered");
}
