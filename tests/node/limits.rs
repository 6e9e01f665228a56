//! A daemon with 16 MB of memory and a state limit of 4 MiB keeps serving, whatever arrives.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;

use flate2::Compression;
use flate2::write::DeflateEncoder;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::memory::AS_MUSL;
use crate::support::{Daemon, Node, wait_until};
use crate::{pair, wire};

/// 16 MB.
const CAP_KIB: u64 = 15_625;
const STATE_LIMIT: usize = 4 << 20;

/// The capped daemon and an honest peer.
struct Rig {
    node: Node,
    daemon: Daemon,
    honest: Node,
    _honests: Daemon,
    rounds: u32,
}

impl Rig {
    /// An allocation past the cap fails, which aborts the daemon.
    fn new(descriptors: u32) -> Self {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most.min(8192), most).unwrap();
        let (honest, node) = pair("", "option max_state_kib 4096");
        let daemon = node
            .start_after(&format!("{AS_MUSL} && ulimit -d {CAP_KIB} && ulimit -n {descriptors}"));
        let mut rig = Self { _honests: honest.start(), node, daemon, honest, rounds: 0 };
        rig.assert_serves();
        rig
    }

    /// Asserts that a write crosses in each direction, and that the daemon is within the cap.
    #[track_caller]
    fn assert_serves(&mut self) {
        self.rounds += 1;
        let (nodes, round) = ([&self.honest, &self.node], self.rounds);
        for node in nodes {
            node.set(&node.name, &round.to_string());
        }
        for node in nodes {
            node.wait_for_values(&format!(r#"{{"alice":{round},"bob":{round}}}"#));
        }
        // A session that is open already would hide a port that takes no more.
        self.honest.run(&["multiwriter", "sync", "t", &self.node.address.to_string()]).ok();
        assert_eq!(self.node.status()["daemon"], true);
        // The code of a debug build is several times that of a router's.
        let peak = self.daemon.memory("VmHWM") - self.daemon.memory("RssFile");
        assert!(peak < CAP_KIB, "{peak} KiB were resident");
    }

    /// 500 connections that stop before the first word, inside it, or after a greeting.
    fn idle_connections(&self) -> Vec<TcpStream> {
        let start = |id: u64| match id % 4 {
            0 => Vec::new(),
            1 => b"SS".to_vec(),
            2 => wire::VERSION.to_vec(),
            _ => wire::greeting(id, 0),
        };
        (0..500).map(|id| wire::send(&self.node, &start(id))).collect()
    }

    fn say(&self, messages: &[u8]) {
        wire::say(&self.node, &[wire::greeting(1, 0), wire::frame(0, messages)].concat());
    }

    /// Offers 6 MB of entries, of which the node takes what peers may fill.
    fn fill_state(&self) {
        let value = format!("\"{}\"", "x".repeat(3000));
        for batch in 0..20 {
            let records: Vec<_> =
                (0..100).map(|n| wire::record(&format!("{batch}-{n}"), &value)).collect();
            self.say(&wire::entries("filler", &records));
        }
        let held = self.node.status()["ram_bytes"].as_u64().unwrap() as usize;
        assert!((STATE_LIMIT * 14 / 16..=STATE_LIMIT * 15 / 16).contains(&held), "{held}");
    }
}

#[test]
fn five_hundred_idle_connections_keep_nobody_out() {
    let mut rig = Rig::new(1024);
    let _idle = rig.idle_connections();
    rig.assert_serves();
    assert!(rig.daemon.descriptors() < 100);
}

#[test]
fn oversized_and_over_compressed_frames_end_their_connection() {
    let mut rig = Rig::new(1024);
    let mut bomb = DeflateEncoder::new(Vec::new(), Compression::default());
    (0..32).for_each(|_| bomb.write_all(&vec![0; 1 << 20]).unwrap());
    let bomb = wire::frame(wire::COMPRESSED, &bomb.finish().unwrap());
    let failures = |rig: &Rig| rig.node.status()["counters"]["failed_sessions"].as_u64().unwrap();
    let before = failures(&rig);
    for frame in [vec![0xff; 4], wire::frame(0, &vec![0; 400 << 10]), bomb] {
        wire::until_closed(wire::send(&rig.node, &[wire::greeting(1, 0), frame].concat()));
    }
    assert!(failures(&rig) >= before + 3, "a frame was taken, and its session ended when idle");
    rig.assert_serves();
}

#[test]
fn a_flood_of_types_stops_at_the_limit_and_leaves_room_for_local_ones() {
    let mut rig = Rig::new(1024);
    let one_type = |n| wire::entries(&format!("flood-{n}"), &[wire::record("k", "1")]);
    rig.say(&(0..5000).flat_map(one_type).collect::<Vec<u8>>());
    assert_eq!(rig.node.status()["types"].as_array().unwrap().len(), 256);
    rig.node.wait_for_problem("the limit of 256 types is reached: raise option max_types");
    rig.node.run(&["set", "local", "k", "1"]).ok();
    rig.assert_serves();
    assert!(rig.daemon.log().lines().count() < 10);
}

#[test]
fn a_full_state_with_unfinished_frames_and_idle_connections_all_at_once_fits() {
    let mut rig = Rig::new(1024);
    rig.fill_state();
    rig.node.wait_for_problem("the state limit of 4096 KiB is reached");
    let _idle = rig.idle_connections();
    let frame = wire::frame(0, &vec![0; 380 << 10]);
    let unfinished = |id| [&wire::greeting(id, 0), &frame[..frame.len() - 1]].concat();
    let _unfinished: Vec<_> = (0..60).map(|id| wire::send(&rig.node, &unfinished(id))).collect();
    for command in ["multiwriter get filler", "export", "report", "compact", "set local k 1"] {
        rig.node.sh(&format!("shared-state {command} >/dev/null")).ok();
    }
    rig.node.sh("shared-state compact & shared-state report >/dev/null && wait $!").ok();
    rig.assert_serves();
}

#[test]
fn input_that_would_take_many_times_its_size_to_read_is_refused() {
    let mut rig = Rig::new(1024);
    rig.fill_state();
    let many = |member: &str| member.repeat((STATE_LIMIT - 100) / member.len());
    for (command, input, cause) in [
        ("insert", format!(r#"{{{}"":0}}"#, many(r#""":0,"#)), "limit"),
        ("remove", format!(r#"[{}""]"#, many(r#""","#)), "limit"),
        ("reqsync", format!("[{}0]", many("0,")), "limit"),
        ("reqsync", format!(r#"{{"k":{{{}"":0}}}}"#, many(r#""":0,"#)), "limit"),
        ("insert", format!(r#"{{"{}":0}}"#, many("k")), "limit"),
        ("insert", format!(r#"{{"k":"{}"}}"#, many("v")), "limit"),
        ("insert", " ".repeat(STATE_LIMIT + 1), "past the limit of 4096 KiB"),
    ] {
        rig.node.feed(&[command, "e"], input).fails(22, cause);
    }
    rig.node.feed(&["reqsync", "e"], vec![0xff; STATE_LIMIT]).fails(22, "not UTF-8");
    let author = format!(r#"{{"k":{{"bleachTTL":1,"author":"{}"}}}}"#, many("a"));
    assert!(rig.node.feed(&["reqsync", "e"], author).stderr.contains("skipped 1"));
    rig.assert_serves();
}

#[test]
fn a_local_write_may_fill_the_whole_state_and_a_backup_of_it_comes_back() {
    let mut rig = Rig::new(1024);
    let members: Vec<_> = (0..1200).map(|n| format!(r#""{n}":"{}""#, "x".repeat(3000))).collect();
    let large = format!("{{{}}}", members.join(","));
    rig.node.feed(&["multiwriter", "insert", "large"], &large).ok();
    rig.node.feed(&["multiwriter", "insert", "again"], &large).fails(22, "the state limit");
    rig.node.feed(&["multiwriter", "insert", "large"], large.replace('x', "y")).ok();
    rig.assert_serves();
    let mut restored = Rig::new(1024);
    restored.node.feed(&["import"], rig.node.run(&["export", "large"]).ok()).ok();
    restored.assert_serves();
}

#[test]
fn expiring_entries_may_fill_the_whole_state_too() {
    let mut rig = Rig::new(1024);
    rig.node.run(&["register", "large", "community", "30", "600"]).ok();
    let members: Vec<_> = (0..1200).map(|n| format!(r#""{n}":"{}""#, "x".repeat(3000))).collect();
    for letter in ["a", "b", "c", "d"] {
        let large = format!("{{{}}}", members.join(",")).replace('x', letter);
        rig.node.feed(&["insert", "large"], large).ok();
        // The journal and the copy in Lua's format can fall due while a reply waits to be read.
        let mut slow = UnixStream::connect(rig.node.path("var/run/shared-state/control")).unwrap();
        slow.write_all(&wire::get_expiring("large")).unwrap();
        slow.read_exact(&mut [0; 1000]).unwrap();
        rig.node.run(&["compact"]).ok();
        let copy: serde_json::Value =
            serde_json::from_str(&rig.node.read("var/shared-state/data/large.json")).unwrap();
        assert!((0..1200).all(|n| copy[n.to_string()]["data"] == letter.repeat(3000)));
    }
    rig.node.sh("shared-state dump large >/dev/null && shared-state report >/dev/null").ok();
    rig.assert_serves();
    let values = rig.node.run(&["get", "large", "--values"]).ok();
    drop(rig.daemon);
    assert!(rig.node.run(&["get", "large", "--values"]).ok() == values, "the journal is not whole");
}

#[cfg(feature = "upstream-peers")]
#[test]
fn cpp_frames_that_are_too_long_too_wide_or_unfinished_fit() {
    let mut rig = Rig::new(1024);
    rig.fill_state();
    wire::until_closed(wire::send(&rig.node, &wire::cpp_call(&" ".repeat((1 << 20) + 1))));
    let zeros = "0,".repeat(500_000) + "0";
    let as_a_ttl = format!(r#"{{"key":"k","value":{{"mAuthor":"a","mData":1,"mTtl":[{zeros}]}}}}"#);
    for rows in [zeros, as_a_ttl] {
        wire::say(&rig.node, &wire::cpp_call(&format!(r#"{{"stateSlice":[{rows}]}}"#)));
    }
    let call = wire::cpp_call(&" ".repeat(1 << 20));
    let _unfinished: Vec<_> =
        (0..30).map(|_| wire::send(&rig.node, &call[..call.len() - 1])).collect();
    rig.assert_serves();
}

#[test]
fn peers_cannot_take_the_last_descriptors() {
    let mut rig = Rig::new(48);
    rig.node.script("etc/shared-state/hooks/t/hook", r#"cat >"$SHARED_STATE_ROOT/seen""#);
    let _idle = rig.idle_connections();
    rig.assert_serves();
    wait_until("the hook has run", || rig.node.read("seen").matches(r#""data":2"#).count() == 2);
}

#[test]
fn a_daemon_that_has_run_out_of_descriptors_loses_nothing_and_recovers() {
    let mut rig = Rig::new(48);
    let control = rig.node.path("var/run/shared-state/control");
    let commands: Vec<_> = (0..60).map(|_| UnixStream::connect(&control).unwrap()).collect();
    wait_until("no descriptor is left", || rig.daemon.descriptors() == 48);
    rig.honest.run(&["multiwriter", "set", "meanwhile", "k", "1"]).ok();
    let _waiting = wire::send(&rig.node, wire::VERSION);
    drop(commands);
    rig.assert_serves();
    wait_until("it has arrived", || {
        rig.node.run(&["multiwriter", "get", "meanwhile", "k"]).code == Some(0)
    });
    rig.node.wait_until_healthy();
}

#[test]
fn a_flood_of_beacons_fills_neither_the_peer_table_nor_the_log() {
    let (mut rig, nobody) = (Rig::new(1024), Node::new("nobody"));
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    for id in 0..2000 {
        socket.send_to(&wire::beacon(id, nobody.address.port()), rig.node.address).unwrap();
    }
    rig.assert_serves();
    let peers = rig.node.run(&["peers", "--json"]).json();
    // The honest peer has a channel, and so a place of its own.
    assert!((2..=32 + 1).contains(&peers.as_array().unwrap().len()));
    assert!(rig.daemon.log().lines().count() < 100);
}

#[test]
fn commands_that_wait_for_a_frozen_peer_leave_places_for_others() {
    let node = Node::new("alice");
    let frozen = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (_daemon, address) = (node.start(), frozen.local_addr().unwrap().to_string());
    let sync = |_| {
        crate::support::Running::start(
            node.command("shared-state").args(["sync", "t", &address]),
            "",
        )
    };
    let syncs: Vec<_> = (0..66).map(sync).collect();
    let refused =
        |sync: &crate::support::Running| sync.stderr().contains("waiting for peers already");
    wait_until("some are turned away", || syncs.iter().any(refused));
    node.set("k", "1");
}
