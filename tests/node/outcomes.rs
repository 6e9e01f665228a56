//! Exit 0 means that it happened, and a command that could not do its work says why.

use std::net::TcpListener;

use nix::sys::signal::Signal;

use crate::support::{Node, Running, run, wait_until};
use crate::{FLASH, pair, with_and_without_daemon};

#[test]
fn a_write_in_a_jail_with_its_own_var_fails_and_says_why() {
    let node = Node::new("alice");
    let _daemon = node.start();
    for (namespaces, command) in
        [("-Urm", "set t k 1"), ("-Urm", "multiwriter set t k 1"), ("-Urmn", "set t k 1")]
    {
        let script = format!("mount -t tmpfs jail var && shared-state {command}");
        run(node.command("unshare").args([namespaces, "sh", "-c", &script]), "").fails(111, "jail");
    }
    assert_eq!([node.values(), node.run(&["get", "t"]).ok()], ["{}", "[]"]);
}

#[test]
fn wait_waits_although_the_command_has_a_warning() {
    let node = Node::new("alice");
    // The first is warned of the expiring type of that name, and the second of the absent key.
    node.run(&["set", "t", "k", "1"]).ok();
    for command in ["set t k 2", "remove t k absent"] {
        let output = node.sh(&format!("shared-state multiwriter {command} --wait=1"));
        assert!(output.code == Some(110) && output.stderr.contains("no neighbour"), "{output:?}");
    }
}

#[test]
fn wait_ends_at_its_own_limit_and_not_at_that_of_a_frozen_neighbour() {
    let (alice, bob) = pair("", "");
    let (mut bobs, _alices) = (bob.start(), alice.start());
    alice.run(&["multiwriter", "set", "t", "k", "1", "--wait"]).ok();
    bobs.0.signal(Signal::SIGSTOP);
    let frozen = TcpListener::bind("127.0.0.1:0").unwrap();
    let peer = frozen.local_addr().unwrap().to_string();
    let mut sync = Running::start(alice.command("shared-state").args(["sync", "t", &peer]), "");
    let _held = frozen.accept().unwrap();
    alice
        .run(&["multiwriter", "set", "t", "k", "2", "--wait=1"])
        .fails(110, "did not answer in time");
    assert!(sync.is_running(), "it lasted as long as a peer may take to answer");
}

#[test]
fn removing_a_key_that_has_not_arrived_says_that_nothing_was_removed() {
    with_and_without_daemon(|node| {
        for kind in ["multiwriter", ""] {
            let output = node.sh(&format!("shared-state {kind} remove t k"));
            assert_eq!((output.ok(), output.stderr.lines().count()), (String::new(), 1));
            assert!(output.stderr.contains("nothing was removed"), "{}", output.stderr);
        }
    });
}

#[test]
fn a_hundred_writers_at_once_are_all_stored() {
    with_and_without_daemon(|node| {
        // Each command without a daemon reads these, so the queue outlasts the 10 s that one waits.
        node.insert(&crate::entries(20_000, "x", 20));
        let writer = |key: u32| {
            let arguments = ["multiwriter", "set", "t", &key.to_string(), "1"];
            Running::start(node.command("shared-state").args(arguments), "")
        };
        let mut writers: Vec<_> = (0..100).map(writer).collect();
        writers.iter_mut().for_each(|writer| _ = writer.finish().ok());
        assert_eq!(node.keys().len(), 20_100);
    });
}

#[test]
fn a_flash_that_does_not_answer_holds_up_only_the_writes_to_it() {
    let (alice, bob) = pair("", "");
    let _daemons = [bob.start(), alice.start()];
    alice.set("k", "1");
    // Opening a FIFO blocks until somebody reads it.
    alice.sh(&format!("mkfifo {FLASH}/slow.journal")).ok();
    let arguments = ["multiwriter", "set", "slow", "k", "1"];
    let mut write = Running::start(alice.command("shared-state").args(arguments), "");
    for round in 0..20 {
        bob.set("b", &round.to_string());
        alice.wait_for_values(&format!(r#"{{"b":{round},"k":1}}"#));
        alice.run(&["set", "e", "k", &round.to_string()]).ok();
    }
    wait_until("bob has the last", || bob.run(&["get", "e", "--values"]).ok() == r#"{"k":19}"#);
    assert!(write.is_running(), "it was acknowledged before it was on flash");
    assert_eq!(alice.run(&["multiwriter", "get", "slow", "--values"]).ok(), "{}");
}
