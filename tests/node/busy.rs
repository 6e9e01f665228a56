//! Nodes that publish without rest: what travels, and who counts as the author.

use serde_json::Value;

use crate::hooks::{ASYNC, install};
use crate::support::{Daemon, Node, wait_until};
use crate::{entries, pair};

const KEY: &str =
    "\toption key '00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff'\n";

impl Node {
    fn counter(&self, name: &str) -> u64 {
        self.status()["counters"][name].as_u64().unwrap()
    }

    fn publish(&self, values: &str, ttl: &str) {
        self.feed(&["insert", "t", "--ttl", ttl], values).ok();
    }

    /// Those of the expiring type, in the order of its keys.
    fn authors(&self) -> Vec<String> {
        let all: Value = serde_json::from_str(&self.run(&["get", "t"]).ok()).unwrap();
        let all = all.as_object().into_iter().flat_map(|all| all.values());
        all.map(|entry| entry["author"].as_str().unwrap().into()).collect()
    }

    #[track_caller]
    fn wait_for_authors(&self, authors: &[&str]) {
        wait_until(&format!("{} shows {authors:?}", self.name), || self.authors() == authors);
    }
}

fn running(options: &str) -> (Node, Node, [Daemon; 2]) {
    let (alice, bob) = pair(options, options);
    let daemons = [bob.start(), alice.start()];
    alice.set("met", "1");
    bob.wait_for_values(r#"{"met":1}"#);
    (alice, bob, daemons)
}

#[test]
fn a_small_change_to_a_large_value_travels_alone_and_arrives_exact() {
    // Digits that compress little, with what a patch could get wrong around them.
    let noise: String =
        (1..3000_u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_string()).collect();
    let value =
        |signal| format!(r#"{{"a":"{noise}","ñ":[{signal},{{}},null,1.10],"z":"{noise}é"}}"#);
    for options in ["", KEY] {
        let (alice, bob, _daemons) = running(options);
        let mut before = 0;
        for signal in ["-60", "-7", "9007199254740993", r#""ü""#] {
            alice.insert(&format!(r#"{{"met":{}}}"#, value(signal)));
            bob.wait_for_values(&format!(r#"{{"met":{}}}"#, value(signal)));
            let cost = bob.counter("received_bytes") - before;
            assert!(if before == 0 { cost > 20_000 } else { cost < 2000 }, "{cost} bytes");
            before += cost;
        }
    }
}

#[test]
fn a_list_that_two_nodes_publish_keeps_its_author_and_runs_no_hook() {
    let (alice, bob, _daemons) = running("");
    install(&bob, ASYNC, r#"echo "$SHARED_STATE_KEYS" >>"$SHARED_STATE_ROOT/runs""#);
    let list = entries(200, "v", 50);
    alice.publish(&list, "3600");
    bob.wait_for_authors(&["alice"; 200]);
    // A key of its own marks how far the hooks have come. Their input can be ahead of the named keys.
    let mark = |key: &str| {
        alice.run(&["set", "t", key, "1"]).ok();
        wait_until("the hook has run", || bob.read("runs").contains(key));
        bob.read("runs")
    };
    let before = mark("x-first");
    [&bob, &alice, &bob, &alice, &bob].iter().for_each(|node| node.publish(&list, "3600"));
    assert_eq!(mark("x-second"), before + "[\"x-second\"]\n");
    assert_eq!(bob.authors(), ["alice"; 202]);
}

#[test]
fn a_short_list_settles_once_each_node_has_published_it() {
    let (alice, bob, _daemons) = running("");
    let list = entries(3, "v", 5);
    alice.publish(&list, "3600");
    bob.wait_for_authors(&["alice"; 3]);
    bob.publish(&list, "3600");
    alice.wait_for_authors(&["bob"; 3]);
    alice.publish(&list, "3600");
    assert_eq!(alice.authors(), ["bob"; 3]);
}

#[test]
fn a_lease_takes_the_author_that_it_moves_to_and_back() {
    let (alice, bob, _daemons) = running("");
    for node in [&alice, &bob, &alice, &bob] {
        node.publish(r#"{"lease":"phone"}"#, "3600");
        [&alice, &bob].iter().for_each(|each| each.wait_for_authors(&[&node.name]));
    }
    // Also two at once, when the router has said that it has none.
    for (from, to) in [(&bob, &alice), (&alice, &bob), (&bob, &alice)] {
        from.publish("{}", "3600");
        to.publish(r#"{"b":2,"lease":"phone"}"#, "3600");
        from.wait_for_authors(&[to.name.as_str(); 2]);
    }
    // Also among the leases that a router has had all along.
    for _ in 0..2 {
        alice.publish(r#"{"a":1,"b":2,"lease":"phone"}"#, "3600");
        bob.wait_for_authors(&["alice"; 3]);
        bob.publish(r#"{"lease":"phone"}"#, "3600");
        alice.wait_for_authors(&["alice", "alice", "bob"]);
    }
}

#[test]
fn a_stop_or_a_wait_makes_the_writes_that_were_put_off() {
    let (alice, bob, [bobs, _alices]) = running("");
    let list = entries(200, "v", 5);
    bob.publish(&list, "3600");
    alice.wait_for_authors(&["bob"; 200]);
    alice.feed(&["insert", "t", "--ttl", "3600", "--wait"], &list).ok();
    assert_eq!(bob.authors(), ["alice"; 200]);
    bob.publish(&list, "3600");
    assert_eq!(bob.authors(), ["alice"; 200]);
    bobs.stop();
    assert_eq!(bob.authors(), ["bob"; 200]);
}
