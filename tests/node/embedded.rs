//! A node inside this process, beside the real program.

use shared_state::embed::{Embedded, Kind, exit};

use crate::support::Node;

#[test]
fn an_embedded_node_shares_with_a_daemon_and_answers_the_commands_of_its_root() {
    let (alice, bob) = (Node::new("alice"), Node::new("bob"));
    alice.configure(&format!("list peer '{}'", bob.address));
    let (_daemon, embedded) = (bob.start(), Embedded::start(alice.root()).unwrap());
    let map = embedded.map(Kind::Multiwriter, "t").unwrap();
    let mut updates = map.watch().unwrap().map(|update| (update.key, update.value));
    bob.set("from bob", "1");
    assert_eq!(updates.next(), Some(("from bob".into(), Some("1".into()))));
    map.set("from \"alice\"", "[ null ]").unwrap();
    map.remove("from bob").unwrap();
    assert_eq!(updates.nth(1), Some(("from bob".into(), None)));
    assert_eq!(map.get("from bob"), Ok(None));
    for node in [&alice, &bob] {
        node.wait_for_values(r#"{"from \"alice\"":[null]}"#);
    }
    embedded.stop().unwrap();
    assert_eq!(updates.next(), None);
    assert_eq!(map.get("k").unwrap_err().code, exit::REFUSED);
    let again = Embedded::start(alice.root()).unwrap();
    let entries = again.map(Kind::Multiwriter, "t").unwrap().entries().unwrap();
    assert_eq!(entries, [("from \"alice\"".into(), "[null]".into())]);
}

#[test]
fn an_embedded_node_refuses_what_is_not_one_value_and_says_why_it_cannot_start() {
    let node = Node::new("alice");
    let embedded = Embedded::start(node.root()).unwrap();
    let map = embedded.map(Kind::Expiring, "t").unwrap();
    assert_eq!(map.set("k", r#"1,"other":2"#).unwrap_err().code, exit::BAD_INPUT);
    assert_eq!(map.entries(), Ok(Vec::new()));
    assert!(embedded.map(Kind::Expiring, "../t").is_err());
    assert_eq!(Embedded::start(node.root()).err().unwrap().code, exit::PORT_IN_USE);
}
