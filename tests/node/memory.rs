//! What a daemon does with less memory than its state, and with clients that tie it up.

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;

use crate::support::{Node, Running, wait_until};
use crate::{entries, pair, wire};

/// musl, which routers have, always gives a large block back, and has one heap for all threads. glibc
/// has to be told to.
pub const AS_MUSL: &str = "export MALLOC_MMAP_THRESHOLD_=131072 MALLOC_ARENA_MAX=1";

#[test]
fn a_daemon_with_less_memory_than_its_state_serves_what_fits_and_loses_nothing() {
    for cap in ["ulimit -d 24000", "ulimit -v 48000"] {
        let node = Node::new("alice");
        node.configure("option max_state_kib 16384");
        node.insert(&entries(150, "x", 100_000));
        let daemon = node.start_after(&format!("{AS_MUSL} && {cap}"));
        node.wait_for_problem("only a part of multiwriter type t fits");
        assert!((30..150).contains(&node.keys().len()), "{cap}");
        node.remove("0149");
        node.remove("0000");
        node.set("new", "1");
        node.run(&["compact"]).ok();
        daemon.stop();
        let keys = node.keys();
        assert_eq!((keys.len(), &*keys[0], &*keys[147], &*keys[148]), (149, "0001", "0148", "new"));
    }
}

#[test]
fn a_state_limit_that_was_lowered_holds_while_loading() {
    let node = Node::new("alice");
    node.insert(&entries(60, "x", 100_000));
    node.set("zzz", "1");
    node.configure("option max_state_kib 1024");
    let _daemon = node.start();
    assert!(node.status()["ram_bytes"].as_u64().unwrap() <= 1 << 20);
    node.wait_for_problem("only a part of multiwriter type t fits the state limit of 1024 KiB");
    node.run(&["export"]).fails(22, "the backup would lack a part");
    let backup = r#"{"format":"shared-state-export","version":1,"types":{"t":{}}}"#;
    node.feed(&["import"], backup).fails(22, "only a part");
    node.set("zzz", "1");
    assert_eq!(node.run(&["multiwriter", "get", "t", "zzz", "--values"]).ok(), "1");
}

#[test]
fn the_copies_in_var_count_against_the_state_limit() {
    let node = Node::new("alice");
    node.configure("option max_state_kib 1024");
    let _daemon = node.start();
    for letter in ["a", "b", "c", "d"] {
        node.feed(&["insert", "e"], entries(6, letter, 100_000)).ok();
        node.wait_for_problem("no room to copy the expiring entries");
        let files = node.files().into_iter().filter(|file| file.starts_with("var/shared-state"));
        let copies: u64 =
            files.flat_map(|file| node.path(file).metadata()).map(|it| it.len()).sum();
        assert!(copies + node.status()["ram_bytes"].as_u64().unwrap() <= 1 << 20, "{copies}");
    }
}

#[test]
fn sixteen_watchers_that_stop_reading_cost_four_mib_together() {
    let node = Node::new("alice");
    let daemon = node.start_after(AS_MUSL);
    let write = |letters: &[&str]| {
        letters.iter().for_each(|letter| node.insert(&entries(10, letter, 100_000)));
        daemon.memory("VmHWM")
    };
    let alone = write(&["a", "b", "c"]);
    // A command can end before the daemon has closed its connection.
    wait_until("the last command has left", || daemon.commands() == 0);
    let watcher = |_| {
        let mut stream = UnixStream::connect(node.path("var/run/shared-state/control")).unwrap();
        stream.write_all(&wire::watch_multiwriter("t")).unwrap();
        stream
    };
    let _watchers: Vec<_> = (0..16).map(watcher).collect();
    wait_until("all are watching", || daemon.commands() == 16);
    let watched = write(&["a", "b", "c"].repeat(5));
    // Beside the 4 MiB, the lines of the write in hand, as they grow.
    assert!(watched < alone + 4096 + 3072, "{alone} KiB, then {watched} KiB");
}

#[test]
fn syncs_with_a_thousand_frozen_peers_hold_up_no_other_peer_or_command() {
    let (alice, bob) = pair("", "");
    let (alices, _bobs) = (alice.start_after("ulimit -n 256"), bob.start());
    let frozen: Vec<_> = (0..64).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
    let peers: Vec<_> = frozen.iter().map(|peer| peer.local_addr().unwrap().to_string()).collect();
    let sync = |n: u32| {
        let name = format!("type-{n}");
        Running::start(alice.command("shared-state").args(["sync", &name]).args(&peers), "")
    };
    let mut syncs: Vec<_> = (0..17).map(sync).collect();
    wait_until("they are under way", || alices.descriptors() > 64 + 17);
    for round in 0..10 {
        bob.set("k", &round.to_string());
        alice.run(&["multiwriter", "sync", "t", &bob.address.to_string()]).ok();
        assert_eq!(alice.values(), format!(r#"{{"k":{round}}}"#));
        assert!(alices.descriptors() < 200);
    }
    assert!(syncs.iter_mut().all(Running::is_running));
}
