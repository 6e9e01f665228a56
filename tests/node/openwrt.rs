//! What OpenWrt's programs and scripts use: ubus, plain values, `watch` and Prometheus.

use std::io::Read;
use std::os::unix::net::UnixListener;

use serde_json::{Map, Value, json};

use crate::nodes::ALL;
use crate::support::{DEADLINE, Node, Running, wait_for, wait_until};
use crate::watching::untimed;
use crate::{pair, with_and_without_daemon};

/// Splits libubox's attributes into their ids and their content.
fn blobs(mut bytes: &[u8]) -> Vec<(u8, &[u8])> {
    let mut all = Vec::new();
    while let [id, a, b, c, ..] = *bytes {
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        all.push((id, &bytes[4..length]));
        bytes = &bytes[length.next_multiple_of(4)..];
    }
    all
}

/// A blobmsg table of strings, 64-bit numbers and tables.
fn table(bytes: &[u8]) -> Value {
    let member = |(id, bytes): (u8, &[u8])| {
        let length = usize::from(u16::from_be_bytes([bytes[0], bytes[1]]));
        let content = &bytes[(length + 3).next_multiple_of(4)..];
        let text =
            |bytes: &[u8]| str::from_utf8(bytes).unwrap().strip_suffix('\0').unwrap().to_owned();
        let value = match id {
            0x82 => table(content),
            0x84 => u64::from_be_bytes(content.try_into().unwrap()).into(),
            _ => text(content).into(),
        };
        (text(&bytes[2..length + 3]), value)
    };
    blobs(bytes).into_iter().map(member).collect::<Map<_, _>>().into()
}

#[test]
fn each_change_is_an_event_on_ubus() {
    let node = Node::new("alice");
    std::fs::create_dir_all(node.path("var/run/ubus")).unwrap();
    let ubusd = UnixListener::bind(node.path("var/run/ubus/ubus.sock")).unwrap();
    ubusd.set_nonblocking(true).unwrap();
    let _daemon = node.start();
    node.insert(r#"{"ñ\u0000$(k)":1}"#);
    let (mut stream, _) = wait_for("it connects", || ubusd.accept().ok());
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    node.run(&["multiwriter", "remove", "t", "--all"]).ok();
    node.run(&["set", "e", "k", "1", "--ttl", "1"]).ok();
    let key = "ñ\u{fffd}$(k)";
    for data in [
        json!({"kind": "multiwriter", "type": "t", "key": key, "event": "set", "author": "alice"}),
        json!({"kind": "multiwriter", "type": "t", "key": key, "event": "removed", "author": "alice"}),
        json!({"kind": "expiring", "type": "e", "key": "k", "event": "set", "author": "alice"}),
        json!({"kind": "expiring", "type": "e", "key": "k", "event": "expired"}),
    ] {
        let mut head = [0; 12];
        stream.read_exact(&mut head).unwrap();
        assert_eq!(head[..9], [0, 5, 0, 0, 0, 0, 0, 1, 0]);
        let mut message = vec![0; u32::from_be_bytes(*head.last_chunk().unwrap()) as usize - 4];
        stream.read_exact(&mut message).unwrap();
        let [(3, [0, 0, 0, 1]), (4, b"send\0"), (7, call)] = blobs(&message)[..] else {
            panic!("{message:?}")
        };
        let mut event = table(call);
        event["data"] = untimed(&event["data"].to_string()).parse().unwrap();
        assert_eq!(event, json!({"id": "shared-state.change", "data": data}));
    }
    for round in 0..4 {
        node.insert(&crate::entries(9000, &round.to_string(), 1));
    }
    assert_eq!(node.keys().len(), 9000, "a ubusd that stops reading holds nothing up");
}

#[test]
fn ubus_removes_and_shows_the_node_and_the_mesh() {
    let (alice, bob) = pair("", "");
    alice.insert(r#"{"k":1,"j":1}"#);
    (2..4).for_each(|value| bob.set("k", &value.to_string()));
    alice.write("etc/shared-state/hooks/t/idle", "");
    let _daemons = (alice.start(), bob.start());
    alice.wait_for_nodes(&ALL[..2]);
    let call = |method, message: Value| {
        alice.feed(&["rpcd", "shared-state", "call", method], message.to_string()).json()
    };
    assert_eq!(call("status", json!({}))["data"]["problems"], json!(alice.problems()));
    assert_eq!(call("peers", json!({}))["data"][0]["name"], "bob");
    assert_eq!(call("nodes", json!({}))["data"][0]["name"], "alice");
    assert_eq!(call("conflicts", json!({"data_type": "t"}))["data"][0]["value"], 1);
    assert_eq!(call("conflicts", json!({"data_type": "u"})), json!({"data": [], "error": 0}));
    for bad in
        [json!({"data_type": "t"}), json!({"data_type": "t", "keys": "j"}), json!({"keys": ["j"]})]
    {
        assert_eq!(call("remove", bad)["error"], 22);
    }
    assert_eq!(
        call("remove", json!({"data_type": "t", "keys": ["j"]})),
        json!({"data": {}, "error": 0})
    );
    bob.wait_for_values(r#"{"k":3}"#);
    let absent = call("remove", json!({"data_type": "t", "keys": ["j"]}));
    assert!(absent["data"]["warning"].to_string().contains("nothing was removed"));
}

#[test]
fn the_acl_keeps_every_method_of_the_multiwriter_object_for_the_administrator() {
    let acl = include_str!("../../openwrt/files/usr/share/rpcd/acl.d/shared-state.json");
    let acl: Map<String, Value> = serde_json::from_str(acl).unwrap();
    assert_eq!(acl.keys().collect::<Vec<_>>(), ["shared-state"]);
    let granted =
        |access: &str| acl["shared-state"][access]["ubus"]["shared-state"].as_array().unwrap();
    assert_eq!(granted("write"), &["insertIntoSharedStateMultiWriter", "remove"]);
    let mut all: Vec<_> =
        granted("read").iter().chain(granted("write")).map(|m| m.as_str().unwrap()).collect();
    all.sort_unstable();
    let list = Node::new("alice").run(&["rpcd", "shared-state", "list"]).json();
    assert_eq!(all, list.as_object().unwrap().keys().collect::<Vec<_>>());
}

#[test]
fn a_value_goes_in_by_a_pipe_and_comes_out_raw() {
    with_and_without_daemon(|node| {
        let set = |input: &[u8]| node.feed(&["multiwriter", "set", "t", "k", "--stdin"], input);
        for (input, raw) in [
            ("two\n\"lines\"\n", "two\n\"lines\""),
            ("\u{feff}saved by Notepad\r\n", "saved by Notepad"),
            ("\u{feff}{\r\n \"a\": 1.50\r\n}\r\n", r#"{"a":1.50}"#),
            ("\"\\u00f1\"", "ñ"),
        ] {
            set(input.as_bytes()).ok();
            assert_eq!(node.run(&["multiwriter", "get", "t", "k", "--raw"]).ok(), raw);
        }
        set(b"").fails(22, "standard input is empty");
        set(b"\xf1").fails(22, "not UTF-8");
        node.run(&["multiwriter", "set", "t", "k", "1", "--stdin"])
            .fails(234, "cannot be used with");
        node.run(&["multiwriter", "get", "t", "--raw"]).fails(234, "needs a <KEY>");
        node.run(&["multiwriter", "get", "t", "j", "--raw"]).fails(1, "no key");
    });
}

#[test]
fn watch_takes_all_types_and_can_begin_with_what_is_there() {
    let node = Node::new("alice");
    let _daemon = node.start();
    node.set("k", "1");
    let watch = |arguments: &str| {
        Running::start(node.command("shared-state").args(arguments.split(' ')), "")
    };
    let watchers =
        ["watch --snapshot", "multiwriter watch --snapshot", "multiwriter watch t --snapshot"]
            .map(watch);
    wait_until("all are ready", || {
        watchers.iter().all(|watcher| watcher.stdout().contains("ready"))
    });
    node.run(&["set", "e", "j", "2"]).ok();
    node.run(&["multiwriter", "drop", "t"]).ok();
    let all = [
        r#"{"kind":"multiwriter","type":"t","key":"k","event":"set","author":"alice","value":1}"#,
        r#"{"event":"ready"}"#,
        r#"{"kind":"expiring","type":"e","key":"j","event":"set","author":"alice","value":2}"#,
        r#"{"kind":"multiwriter","type":"t","key":"k","event":"removed"}"#,
    ];
    let lasting = [all[0], all[1], all[3]].join("\n");
    let one = lasting.replace(r#""kind":"multiwriter","type":"t","#, "");
    for (watcher, expected) in watchers.iter().zip([all.join("\n"), lasting, one]) {
        wait_until("it has the last line", || {
            watcher.stdout().contains("removed") && watcher.stdout().ends_with('\n')
        });
        let timed = |line: &str| if line == all[1] { line.into() } else { untimed(line) };
        assert_eq!(watcher.stdout().lines().map(timed).collect::<Vec<_>>().join("\n"), expected);
    }
}

#[test]
fn peers_shows_the_key_that_let_each_in_and_prometheus_each_type_and_peer() {
    let [new, old] = ["1", "2"].map(|digit| digit.repeat(64));
    let (alice, mut bob) = pair(&format!("option key {new}\noption accept_key {old}"), "");
    bob.name = "b\"o\\b".into();
    bob.configure(&format!("option key {old}"));
    let _daemons = (bob.start(), alice.start());
    alice.insert(r#"{"k":1,"j":1}"#);
    alice.run(&["multiwriter", "remove", "t", "j", "--wait"]).ok();
    for (node, key) in [(&alice, "accept_key"), (&bob, "key")] {
        wait_until("it is shown", || node.run(&["peers", "--json"]).json()[0]["key"] == key);
    }
    let metrics = || alice.run(&["status", "--prometheus"]).ok();
    assert!(metrics().contains("\nshared_state_type_markers{kind=\"multiwriter\",type=\"t\"} 1\n"));
    let peer = r#"shared_state_peer_in_step{peer="b\"o\\b",id=""#;
    wait_until("bob is in step", || {
        metrics().lines().any(|line| line.starts_with(peer) && line.ends_with(" 1"))
    });
}
