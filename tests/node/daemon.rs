//! The daemon's life: starting, signals and stopping.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use nix::sys::signal::Signal;

use crate::support::{Daemon, Node, Port, Running};
use crate::wire;

#[test]
fn the_daemon_stops_cleanly_on_sigterm_and_sigint_under_both_its_names() {
    for (signal, program, command) in [
        (Signal::SIGTERM, "shared-state", "daemon"),
        (Signal::SIGINT, "shared-state-async", "peer"),
    ] {
        let node = Node::new("alice");
        let mut daemon = Daemon::start(node.command(program).arg(command));
        node.set("k", "1");
        node.set("k", "2");
        daemon.0.signal(signal);
        daemon.0.finish().ok();
        let port = node.address.port();
        assert_eq!(daemon.log(), format!("Listening on TCP port: {port}\nstopped\n"));
        assert!(node.read("etc/shared-state/persistent-data/t.json").contains(r#""data":2"#));
        assert!(
            !node
                .files()
                .iter()
                .any(|file| file.ends_with("t.journal") || file.ends_with("control"))
        );
    }
}

#[test]
fn a_stop_resets_a_session_in_the_middle_of_a_large_frame_and_lets_a_small_one_finish() {
    let node = Node::new("alice");
    let values = serde_json::json!({ "s": 1, "l": Vec::from_iter(0..20_000) });
    node.feed(&["multiwriter", "insert", "t"], values.to_string()).ok();
    let daemon = node.start();
    let streams = [b's', b'l'].map(|key| {
        // No write has the name, so the node sends the one that the key shows.
        let wants_key = wire::frame(0, &[&[5, 14, 0, 1, b't', 1, key][..], &[0; 9]].concat());
        let mut stream = wire::send(&node, &[wire::greeting(key.into(), 0), wants_key].concat());
        let mut word = [0; 4];
        stream.read_exact(&mut word).unwrap();
        for _packet in ["cover", "greeting", "frame"] {
            stream.read_exact(&mut word).unwrap();
            stream.read_exact(&mut vec![0; u32::from_be_bytes(word) as usize]).unwrap();
        }
        stream
    });
    daemon.stop();
    let ends =
        streams.map(|mut stream| stream.read_to_end(&mut Vec::new()).err().map(|e| e.kind()));
    assert_eq!(ends, [None, Some(ErrorKind::ConnectionReset)]);
}

#[test]
fn acknowledged_writes_of_both_kinds_survive_a_killed_daemon() {
    let node = Node::new("alice");
    let daemon = node.start();
    node.set("k", "1");
    node.run(&["set", "e", "k", "2"]).ok();
    drop(daemon);
    let both = || [node.values(), node.run(&["get", "e", "--values"]).ok()];
    assert_eq!(both(), [r#"{"k":1}"#, r#"{"k":2}"#]);
    let _daemon = node.start();
    assert_eq!(both(), [r#"{"k":1}"#, r#"{"k":2}"#]);
    assert_eq!(node.problems(), [""; 0]);
}

#[test]
fn no_acknowledged_write_is_lost_while_the_daemon_comes_and_goes() {
    let node = Node::new("alice");
    let script = "i=0; until [ -e enough ]; do \
                  i=$((i + 1)); shared-state-multiwriter set t $i 1 && echo $i; done; :";
    let mut writer = Running::start(node.command("sh").args(["-c", script]), "");
    for round in 0..8 {
        let (daemon, written) = (node.start(), writer.stdout().len());
        crate::wait_until("the daemon takes a write", || writer.stdout().len() > written);
        if round % 2 == 0 {
            daemon.stop();
        }
    }
    node.write("enough", "");
    let (acknowledged, values) = (writer.finish().ok(), node.values());
    assert!(acknowledged.lines().all(|key| values.contains(&format!("\"{key}\":1"))), "{values}");
}

#[test]
fn a_second_daemon_is_refused_and_the_first_carries_on() {
    let node = Node::new("alice");
    let _daemon = node.start();
    node.run(&["daemon"]).fails(98, "is in use");
    let other = Port::reserve();
    node.configure(&format!("option port {}", other.number));
    node.run(&["daemon"]).fails(165, "another process has the store open");
    assert_eq!(node.status()["daemon"], true);
}

#[test]
fn the_daemon_outwaits_a_slow_command_and_can_be_stopped_meanwhile() {
    let nodes = [Node::new("alice"), Node::new("bob")];
    let [(lock, mut starting), (_lock, mut stopping)] = nodes.each_ref().map(|node| {
        node.set("k", "1");
        let lock = std::fs::File::open(node.path("var/run/shared-state/lock")).unwrap();
        lock.lock().unwrap();
        (lock, Daemon(Running::start(node.command("shared-state").arg("daemon"), "")))
    });
    starting.wait_for_log("waiting for another process");
    lock.unlock().unwrap();
    starting.wait_for_log("Listening on TCP port");
    assert_eq!(nodes[0].values(), r#"{"k":1}"#);
    stopping.wait_for_log("waiting for another process");
    assert_eq!(stopping.stop().lines().count(), 1);
}

#[test]
fn a_command_gives_up_on_a_frozen_daemon_and_changes_nothing() {
    let node = Node::new("alice");
    let mut daemon = node.start();
    daemon.0.signal(Signal::SIGSTOP);
    node.run(&["multiwriter", "set", "t", "k", "1"]).fails(165, "the daemon has not answered");
    daemon.0.signal(Signal::SIGCONT);
    assert_eq!(node.values(), "{}");
}

#[test]
fn the_control_socket_is_for_its_owner_only() {
    let node = Node::new("alice");
    let _daemon = node.start_after("umask 0");
    let mode = |path| node.path(path).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        [mode("var/run/shared-state"), mode("var/run/shared-state/control")],
        [0o700, 0o600]
    );
}

#[test]
fn garbage_on_the_control_socket_ends_that_connection_only() {
    let node = Node::new("alice");
    let daemon = node.start();
    let connect = || UnixStream::connect(node.path("var/run/shared-state/control")).unwrap();
    let _silent = connect();
    for garbage in
        [&[0xff; 64][..], &[0; 4], &wire::packet(&[99; 9]), &wire::packet(&[0, 0, 0, 0, 9])]
    {
        let mut stream = connect();
        stream.set_read_timeout(Some(crate::support::DEADLINE)).unwrap();
        stream.write_all(garbage).unwrap();
        wire::until_closed(stream);
    }
    node.set("k", "1");
    daemon.stop();
}
