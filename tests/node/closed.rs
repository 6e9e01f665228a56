//! A closed mesh: `admin close`, `admit`, `revoke` and `open`.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::nodes::ALL;
use crate::protected::Admin;
use crate::support::{Daemon, Node, wait_for, wait_until};
use crate::{line, pair};

impl Node {
    fn fingerprint(&self) -> String {
        self.status()["fingerprint"].as_str().unwrap().into()
    }

    /// The names and the fingerprints of the nodes that ask to join.
    fn askers(&self) -> Vec<String> {
        let rows = self.nodes().into_iter().filter(|row| row["asking"] == true);
        rows.map(|row| {
            format!("{} {}", row["name"].as_str().unwrap(), row["fingerprint"].as_str().unwrap())
        })
        .collect()
    }
}

/// Alice, bob and carol in a line, which alice has closed.
fn closed_line(admin: &Admin) -> ([Node; 3], [Daemon; 3]) {
    let nodes = admin.line();
    let daemons = nodes.each_ref().map(Node::start);
    nodes[0].wait_for_nodes(&ALL);
    admin.on(&nodes[0], &["close", "--wait-all"]).ok();
    (nodes, daemons)
}

/// A node that names `neighbour` as its peer.
fn newcomer(name: &str, host: u8, neighbour: &Node, options: &str) -> Node {
    let node = Node::at(name, [127, 0, 0, host].into());
    node.configure(&(neighbour.as_peer() + options));
    node
}

#[test]
fn a_newcomer_asks_with_its_fingerprint_and_gets_nothing_until_it_is_admitted() {
    let admin = Admin::new();
    let ([alice, _, carol], _daemons) = &closed_line(&admin);
    alice.set("secret", "1");
    let dave = newcomer("dave", 5, carol, &admin.option);
    dave.set("own", "2");
    let _daves = dave.start();
    let fingerprint = dave.fingerprint();
    assert_eq!(fingerprint, dave.identity()[..16]);
    dave.wait_for_problem(&format!("admin admit {fingerprint} --key FILE"));
    assert_eq!(alice.askers(), [format!("dave {fingerprint}")]);
    assert!(
        alice
            .run(&["nodes", "--check"])
            .ok()
            .ends_with(&format!("Asking to join: dave ({fingerprint})"))
    );
    dave.run(&["multiwriter", "sync", "t", &carol.address.to_string()])
        .fails(71, "has not admitted this node");
    assert_eq!([dave.keys(), carol.keys()], [["own"], ["secret"]]);

    assert_eq!(admin.on(alice, &["admit", "dave"]).ok(), format!("dave ({fingerprint})"));
    [alice, &dave].iter().for_each(|node| node.wait_for_values(r#"{"own":2,"secret":1}"#));
    wait_until("dave has no problem with that", || !dave.problems().concat().contains("admit"));
    assert!(alice.askers().is_empty() && dave.status()["closed"] == true);
}

#[test]
fn a_name_that_two_askers_have_admits_neither() {
    let admin = Admin::new();
    let ([alice, bob, _], _daemons) = &closed_line(&admin);
    let twins = [5, 6].map(|host| newcomer("dave", host, bob, &admin.option));
    let _twins = twins.each_ref().map(Node::start);
    wait_until("both ask", || alice.askers().len() == 2);
    let policy = alice.policy();
    admin.on(alice, &["admit", "dave"]).fails(22, &format!("dave ({})", twins[1].fingerprint()));
    admin.on(alice, &["admit", "erin"]).fails(22, "no node with an identity is known as 'erin'");
    assert_eq!(alice.policy(), policy);
    admin.on(alice, &["admit", &twins[1].fingerprint().to_uppercase()]).ok();
    wait_until("one has joined", || twins[1].status()["closed"] == true);
    assert_eq!(alice.askers(), [format!("dave {}", twins[0].fingerprint())]);
}

#[test]
fn a_revoked_router_reads_nothing_more_and_is_not_waited_for() {
    let admin = Admin::new();
    let ([alice, _, carol], _daemons) = &closed_line(&admin);
    alice.set("before", "1");
    carol.wait_for_values(r#"{"before":1}"#);
    admin.on(alice, &["revoke", "carol"]).ok();
    alice.run(&["multiwriter", "set", "t", "after", "2", "--wait-all"]).ok();
    carol.wait_for_problem("this node is revoked");
    assert_eq!(carol.keys(), ["before"]);
    alice.wait_for_nodes(&ALL[..2]);
    admin.on(alice, &["admit", &carol.identity()]).fails(22, "revoked for good");

    // The router is found again.
    std::fs::remove_file(carol.path("etc/shared-state/identity")).unwrap();
    let fingerprint = carol.fingerprint();
    wait_until("it asks again", || alice.askers() == [format!("carol {fingerprint}")]);
    admin.on(alice, &["admit", "carol"]).ok();
    carol.wait_for_values(r#"{"after":2,"before":1}"#);
}

#[test]
fn a_key_that_is_no_nodes_is_refused_or_questioned() {
    let admin = Admin::new();
    let ([alice, ..], _daemons) = &closed_line(&admin);
    let own = admin.option.split('\'').nth(1).unwrap();
    for verb in ["revoke", "admit"] {
        admin.on(alice, &[verb, own]).fails(22, "administrator's key");
    }
    let dave = newcomer("dave", 5, alice, &admin.option);
    let output = admin.on(alice, &["admit", &dave.identity()]);
    assert!(output.code == Some(0) && output.stderr.contains("check it"), "{}", output.stderr);

    // The closing arrives during the first session of a node without a daemon.
    alice.set("k", "1");
    dave.run(&["multiwriter", "sync", "t", &alice.address.to_string()]).ok();
    assert_eq!(dave.keys(), ["k"]);
}

#[test]
fn a_router_that_was_off_takes_a_neighbours_admission_and_the_opening_from_that_neighbour() {
    let admin = Admin::new();
    let ([alice, bob, carol], [alices, bobs, carols]) = closed_line(&admin);
    carols.stop();
    let dave = newcomer("dave", 5, &bob, &(carol.as_peer() + &admin.option));
    let daves = dave.start();
    admin.on(&alice, &["admit", &dave.identity()]).ok();
    alice.set("k", "1");
    dave.wait_for_values(r#"{"k":1}"#);
    bobs.stop();
    let carols = carol.start();
    carol.wait_for_values(r#"{"k":1}"#);

    drop((daves, carols));
    admin.on(&alice, &["open"]).ok();
    admin.on(&alice, &["open"]).fails(22, "knows of no closing");
    let erin = newcomer("erin", 6, &alice, &(carol.as_peer() + &admin.option));
    let _erins = erin.start();
    erin.wait_for_values(r#"{"k":1}"#);
    alices.stop();
    let _carols = carol.start();
    wait_until("carol is open", || carol.status()["closed"] == false);
}

#[test]
fn closing_is_refused_while_a_listed_node_could_never_be_admitted() {
    let admin = Admin::new();
    let nodes @ [alice, bob, _] = &line([&admin.option, &admin.option, ""]);
    let _daemons = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    let preview = alice.run(&["admin", "close", "--dry-run"]);
    assert_eq!(preview.code, Some(77));
    assert!(
        preview.stderr.contains("no identity on carol")
            && preview.text().contains(&bob.fingerprint())
    );
    admin.on(alice, &["close"]).fails(77, "no identity on carol");
    assert_eq!(alice.policy(), ["admin - -"]);
}

#[cfg(feature = "upstream-peers")]
#[test]
fn upstream_nodes_stop_a_closing_and_get_nothing_after_it() {
    let (admin, alice) = (Admin::new(), Node::new("alice"));
    alice.configure(&admin.option);
    let daemon = alice.start();
    alice.feed(&["reqsync", "hosts"], r#"{"k":{"author":"old","bleachTTL":30,"data":1}}"#).ok();
    admin.on(&alice, &["close"]).fails(77, "upstream's programs run on old");
    alice.run(&["nodes", "forget", "old"]).ok();
    admin.on(&alice, &["close"]).ok();
    let mut caller = TcpStream::connect(alice.address).unwrap();
    caller.write_all(&[0, 0, 0, 1]).unwrap();
    assert_eq!(caller.read(&mut [0; 4]).unwrap(), 0);
    alice.feed(&["reqsync", "hosts"], "{}").fails(77, "closed mesh");
    daemon.stop();
    alice.feed(&["reqsync", "hosts"], "{}").fails(77, "closed mesh");
}

#[test]
fn an_admitted_node_of_another_administrator_stays_out_because_it_would_stay_open() {
    let admin = Admin::new();
    let ([alice, bob, _], _daemons) = &closed_line(&admin);
    for (host, options) in [(5, Admin::new().option), (6, String::new())] {
        let dave = newcomer("dave", host, bob, &options);
        let _daves = dave.start();
        admin.on(alice, &["admit", &dave.identity(), "--wait-all"]).ok();
        alice.run(&["multiwriter", "set", "t", "k", "1", "--wait-all"]).ok();
        dave.wait_for_problem("that this node's list admin_key lacks");
        dave.run(&["multiwriter", "sync", "t", &bob.address.to_string()]).fails(71, "admin_key");
        assert!(dave.keys().is_empty() && alice.askers().is_empty());
    }
}

#[test]
fn a_closed_mesh_still_needs_its_community_key() {
    let (admin, key) = (Admin::new(), format!("option key '{}'\n", "07".repeat(32)));
    let (alice, bob) = pair(&(key.clone() + &admin.option), &(key + &admin.option));
    let (_alices, mut bobs) = (alice.start(), bob.start());
    alice.wait_for_nodes(&ALL[..2]);
    admin.on(&alice, &["close", "--wait-all"]).ok();
    alice.run(&["multiwriter", "set", "t", "k", "1", "--wait"]).ok();
    bob.configure(&admin.option);
    bobs.reload();
    alice.wait_for_problem("another community key");
}

#[test]
fn a_flood_of_strangers_gets_few_handshakes_and_members_go_on() {
    let admin = Admin::new();
    let ([alice, bob, carol], _daemons) = &closed_line(&admin);
    let is_answered = |_: &usize| {
        let socket =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        socket.bind(&std::net::SocketAddr::from(([127, 0, 0, 9], 0)).into()).unwrap();
        socket.connect(&bob.address.into()).unwrap();
        let mut caller = TcpStream::from(socket);
        caller.write_all(b"SSR\x02").unwrap();
        caller.read(&mut [0; 4]).is_ok_and(|length| length > 0)
    };
    let began = std::time::Instant::now();
    let answered = (0..400).filter(is_answered).count() as u64;
    assert!((1..=66 + 2 * began.elapsed().as_secs() + 2).contains(&answered), "{answered}");
    alice.set("k", "1");
    wait_for("carol has it", || carol.keys().pop());
}
