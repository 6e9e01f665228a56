//! Upstream peers that freeze, hang up or send bad entries.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use super::peers::{self, ELSEWHERE, Server, VERSION, cpp_call, cpp_server, data, row, slice};
use crate::recordings::parse;
use crate::support::{BINARY, Node, Running, wait_until};
use crate::{kept, registered, values};

/// A C++ client that has sent the first `length` bytes of its part.
fn client_that_stops(node: &Node, length: usize) -> TcpStream {
    let frame = peers::frame("t", &slice(&[row("half", "cpp", 100, json!("x".repeat(4000)))]));
    let mut stream = peers::connect(node);
    stream.write_all(&[&VERSION[..], &VERSION, &frame].concat()[..length]).unwrap();
    stream
}

#[test]
fn a_frozen_client_and_half_a_frame_keep_nobody_else_waiting_and_are_dropped() {
    let node = registered("new");
    let _daemon = node.start();
    let stalled = [0, 4, 2000].map(|length| client_that_stops(&node, length));
    node.run(&["async", "set", "t", "own", "1"]).ok();
    let answer = cpp_call(&node, "t", &slice(&[row("k", "cpp", 100, json!(2))]));
    assert_eq!(data(&answer), json!({"own": 1}));
    assert_eq!(values(&node, "t"), json!({"own": 1, "k": 2}));
    for mut stream in stalled {
        assert!(peers::rest(&mut stream).len() <= VERSION.len());
    }
    assert_eq!(values(&node, "t"), json!({"own": 1, "k": 2}));
}

#[test]
fn frozen_servers_are_waited_for_side_by_side_and_fail_only_their_sync() {
    let node = registered("new");
    let _daemon = node.start();
    // The kernel accepts for a listener that never does.
    let frozen: Vec<_> = (0..20).map(|_| TcpListener::bind(ELSEWHERE).unwrap()).collect();
    let addresses = || frozen.iter().map(|listener| listener.local_addr().unwrap().to_string());
    let half = Server::<()>::new(ELSEWHERE, |stream, _| {
        (peers::take(stream, 4)? == VERSION).then(|| stream.write_all(&VERSION).unwrap())?;
        peers::take(stream, 4)?;
        let acknowledgement = peers::read_frame(stream)?.2;
        stream.write_all(&[&acknowledgement[..], b"\x01t\0\0\x01\0{"].concat()).ok()?;
        peers::take(stream, 1).map(drop)
    });
    let cpp = cpp_server(ELSEWHERE, slice(&[row("cpp", "cpp", 100, json!(1))]));
    let lua =
        peers::lua_server(ELSEWHERE, json!({"lua": {"bleachTTL": 5, "author": "lua", "data": 1}}));
    let named = addresses().chain([half.address, cpp.address].map(|address| address.to_string()));
    let urls = addresses().map(|address| format!("http://{address}/t")).chain([lua.url("t")]);
    let mut syncs = [
        Running::start(node.command(BINARY).args(["async", "sync", "t"]).args(named), ""),
        Running::start(node.command(BINARY).args(["sync", "t"]).args(urls), ""),
    ];
    wait_until("the good peers are heard", || values(&node, "t") == json!({"cpp": 1, "lua": 1}));
    assert!(syncs.iter_mut().all(Running::is_running));
    for (sync, failures) in syncs.iter_mut().zip([21, 20]) {
        let output = sync.finish();
        output.fails(110, "did not answer in time");
        assert_eq!(output.stderr.matches("did not answer in time").count(), failures);
    }
}

#[test]
fn an_entry_that_lacks_a_field_is_skipped_and_counted_and_the_others_merge() {
    let node = registered("new");
    let daemon = node.start();
    let each_lacking = |whole: serde_json::Value| {
        let mut state = json!({"whole": whole, "scalar": 2});
        for field in whole.as_object().unwrap().keys().filter(|field| *field != "data") {
            state[field] = whole.clone();
            state[field].as_object_mut().unwrap().remove(field);
        }
        state
    };
    let expiring = each_lacking(json!({"bleachTTL": 5, "author": "lua", "data": 1}));
    node.run(&["sync", "e", &peers::lua_server(ELSEWHERE, expiring).url("e")]).ok();
    assert_eq!((values(&node, "e"), peers::skipped(&node)), (json!({"whole": 1}), 3));

    let state = each_lacking(json!({"changes": 0, "fortune": 1, "author": "lua", "data": 1}));
    node.feed(&["multiwriter", "reqsync", "m"], state.to_string()).ok();
    assert_eq!((kept(&node, "m"), peers::skipped(&node)), (json!({"whole": 1}), 3 + 4));

    let state = each_lacking(json!({"mTtl": 100, "mAuthor": "cpp", "mData": 1}));
    let rows =
        state.as_object().unwrap().iter().map(|(key, value)| json!({"key": key, "value": value}));
    cpp_call(&node, "t", &slice(&rows.collect::<Vec<_>>()));
    assert_eq!((values(&node, "t"), peers::skipped(&node)), (json!({"whole": 1}), 3 + 4 + 4));
    assert_eq!(daemon.logged("skipped"), 3);
}

#[test]
fn what_lua_writes_that_is_not_json_spoils_only_its_own_entry() {
    let entry = |data: &[u8]| [br#"{"bleachTTL":5,"author":"lua","data":"#, data, b"}"].concat();
    for bad in [&b"NaN"[..], b"[-Infinity]", b"{\"rate\":Infinity}", b"\"caf\xe9\""] {
        let state =
            [br#"{"bad":"#, &entry(bad)[..], br#","good":"#, &entry(b"\"a NaN\""), b"}"].concat();
        let output = Node::new("new").feed(&["reqsync", "t"], state);
        assert_eq!(output.json(), json!({"good": parse(entry(b"\"a NaN\""))}));
        assert!(output.stderr.contains("skipped 1 of the entries"), "{output:?}");
    }
}

#[test]
fn a_hundred_aborted_syncs_leave_no_file_descriptor_or_memory_behind() {
    let node = registered("new");
    let daemon = node.start();
    let idle = daemon.descriptors();
    node.run(&["async", "set", "t", "k", &"x".repeat(100_000)]).ok();
    let hangs_up = Server::<()>::new(ELSEWHERE, |stream, _| {
        let is_http = peers::take(stream, 4)? == b"POST";
        let start: &[u8] =
            if is_http { b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{" } else { &VERSION };
        stream.write_all(start).ok()
    });
    let address = hangs_up.address.to_string();
    let abort = |rounds: usize| {
        for round in 0..rounds {
            drop(client_that_stops(&node, round * 40));
            let output = node.run(&["async", "sync", "t", &address, &hangs_up.url("t")]);
            assert_eq!(output.code, Some(71), "{output:?}");
        }
        wait_until("every connection is closed", || daemon.descriptors() <= idle + 1);
    };
    abort(10);
    wait_until("the copy for lime-report is there", || {
        node.path("var/shared-state/data/t.json").exists()
    });
    let (files, memory) = (node.files(), daemon.memory("RssAnon"));
    abort(100);
    // The statistics file is replaced through a draft.
    wait_until("the files are the same", || node.files() == files);
    assert!(daemon.memory("RssAnon") < memory + 1024, "from {memory} KiB");
    assert_eq!(values(&node, "t").as_object().unwrap().len(), 1);
}
