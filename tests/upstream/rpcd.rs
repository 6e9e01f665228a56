//! The packaged plug-ins, called as rpcd calls them: `list`, or `call METHOD` with a message.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use crate::recordings::{parse, records};
use crate::support::{Node, Output, run};
use crate::{AWKWARD, packaged, registered, values};

fn plugin(node: &Node, line: &str, message: &str) -> Output {
    let mut words = line.trim_start_matches('/').split(' ');
    run(node.command(packaged(words.next().unwrap())).args(words), message)
}

fn call(node: &Node, method: &str, message: Value) -> Value {
    let line = format!("usr/libexec/rpcd/shared-state-async call {method}");
    plugin(node, &line, &message.to_string()).json()
}

/// Takes out of a list of methods the one argument that upstream lacks.
fn without_paging(mut methods: Value) -> Value {
    for signature in methods.as_object_mut().unwrap().values_mut() {
        signature.as_object_mut().unwrap().remove("from");
    }
    methods
}

#[test]
fn the_lua_object_answers_as_recorded() {
    let node = Node::new("alice");
    node.feed(&["insert", "s"], r#"{"a": "x/ñ", "b": [1]}"#).ok();
    for record in records("lua/rpcd.jsonl") {
        let output = plugin(&node, record.get("cmd"), record.get("stdin"));
        match record.get("case") {
            "list" => {
                let listed = without_paging(output.json());
                for (method, signature) in parse(record.get("stdout")).as_object().unwrap() {
                    assert_eq!(listed[method], *signature);
                }
            }
            "get, no data_type" => assert_eq!(output.json()["error"], 22),
            // Lua answered nothing, which rpcd reports as a failed call.
            "multiwriter insert" => assert_eq!(output.json(), json!({"data": {}, "error": 0})),
            case => {
                // Lua had turned the empty object into an array.
                let intact = record.get("stdout").replace(r#""e":[]"#, r#""e":{}"#);
                assert_eq!(output.json(), parse(intact), "{case}");
            }
        }
    }
}

#[test]
fn the_async_object_answers_as_recorded() {
    let (node, bob) = (registered("alice"), Node::at("bob", Ipv4Addr::new(127, 0, 0, 2)));
    let (_bob, address) = (bob.start(), bob.address.to_string());
    for record in records("async/rpcd-before-23c12680.jsonl") {
        let message = record.get("stdin").replace("192.0.2.2", &address);
        let message = message.replace("fe80::2%eth0", &address);
        let mut answer = plugin(&node, record.get("cmd"), &message).json();
        if record.get("case") == "list" {
            answer = without_paging(answer);
        }
        let explained = answer.as_object_mut().unwrap().remove("message").is_some();
        let expected = match record.get("case") {
            "insert, value with a space" | "publish_all, no publishers" => {
                json!({"data": {}, "error": 0})
            }
            "get" => json!({"data": {"a": {"b": "x/y"}, "s": "x y"}, "error": 0}),
            "unknown method" => json!({"error": "Method not found"}),
            _ => parse(record.get("stdout")),
        };
        assert_eq!(answer, expected, "{}", record.get("case"));
        assert_eq!(explained, expected["error"].as_i64() > Some(0));
    }
    assert_eq!(values(&bob, "t"), values(&node, "t"));
}

#[test]
fn the_acl_gives_lime_app_every_method_of_the_async_object() {
    let acl = std::fs::read(packaged("usr/share/rpcd/acl.d/shared-state-async.json"));
    let acl = parse(acl.unwrap());
    let granted = |access: &str| acl["lime-app"][access]["ubus"]["shared-state-async"].as_array();
    let mut granted: Vec<&str> = (granted("read").into_iter().chain(granted("write")))
        .flatten()
        .map(|method| method.as_str().unwrap())
        .collect();
    granted.sort_unstable();
    let list = plugin(&Node::new("alice"), "usr/libexec/rpcd/shared-state-async list", "").json();
    assert_eq!(granted, list.as_object().unwrap().keys().collect::<Vec<_>>());
}

#[test]
fn awkward_characters_come_back_the_same_through_ubus() {
    let (node, input) = (registered("alice"), json!({AWKWARD: AWKWARD}));
    let lua = |method: &str, message: Value| {
        plugin(&node, &format!("usr/libexec/rpcd/shared-state call {method}"), &message.to_string())
    };
    assert_eq!(call(&node, "insert", json!({"data_type": "t", "json": input}))["error"], 0);
    assert_eq!(call(&node, "get", json!({"data_type": "t"}))["data"], input);
    lua("insertIntoSharedStateMultiWriter", json!({"data_type": "t", "json": input})).ok();
    let answer = lua("getFromSharedStateMultiWriter", json!({"data_type": "t"})).json();
    assert_eq!(answer["data"], input);
    assert!(!node.path("gone").exists());
}

#[test]
fn insert_takes_its_json_as_a_string_as_the_signature_says() {
    let node = registered("alice");
    assert_eq!(call(&node, "insert", json!({"data_type": "t", "json": "{\"k\": 1}"}))["error"], 0);
    assert_eq!(values(&node, "t"), json!({"k": 1}));
}

#[test]
fn a_publishers_output_stays_out_of_the_answer() {
    let node = registered("alice");
    let publisher = "echo noise; shared-state async set t k 1; exit 7";
    node.script("usr/share/shared-state/publishers/shared-state-publish_t", publisher);
    assert_eq!(call(&node, "publish", json!({"data_type": "t"}))["error"], 7);
    assert_eq!(values(&node, "t"), json!({"k": 1}));
}

#[test]
fn publish_all_answers_0_when_a_publisher_fails_and_status_names_it_until_it_succeeds() {
    let node = registered("alice");
    let _daemon = node.start();
    let folder = "usr/share/shared-state/publishers";
    node.script(&format!("{folder}/1"), r#"echo noise; test -e "$SHARED_STATE_ROOT/mended""#);
    node.script(&format!("{folder}/2"), "shared-state async set t k 1");
    assert_eq!(call(&node, "publish_all", json!({}))["error"], 0);
    assert_eq!(values(&node, "t"), json!({"k": 1}));
    let status = node.run(&["status"]);
    assert!(status.code == Some(1) && status.text().contains("publishers/1 failed"), "{status:?}");
    node.write("mended", "");
    assert_eq!(call(&node, "publish_all", json!({}))["error"], 0);
    node.run(&["status"]).ok();
}

#[test]
fn publish_cannot_name_a_path_outside_its_folder() {
    let node = registered("alice");
    node.write("usr/share/shared-state/publishers/shared-state-publish_x/keep", "");
    node.script("usr/share/shared-state/outside", r#"touch "$SHARED_STATE_ROOT/ran""#);
    assert_eq!(call(&node, "publish", json!({"data_type": "x/../../outside"}))["error"], 22);
    assert!(!node.path("ran").exists());
}

#[test]
fn a_bad_message_gets_an_error_in_valid_json() {
    let node = registered("alice");
    let url = format!("http://{}/", node.address);
    assert_eq!(call(&node, "sync", json!({"data_type": "t", "peers_ip": url}))["error"], 242);
    assert_eq!(call(&node, "sync", json!({"data_type": "t", "peers_ip": [5]}))["error"], 22);
    assert_eq!(call(&node, "insert", json!({"data_type": "t", "json": [1]}))["error"], 22);
    assert_eq!(call(&node, "get", json!({"data_type": 5}))["error"], 22);
    assert_eq!(call(&node, "get", json!("t"))["error"], 22);
}

#[test]
fn a_type_past_the_limit_of_ubus_is_refused_whole_and_can_be_read_in_parts() {
    let node = registered("alice");
    // Each zero takes twelve bytes on the bus.
    let zeros = json!(vec![0; 30_000]);
    for key in ["a", "b", "c"] {
        let whole = call(&node, "get", json!({"data_type": "t"}));
        assert_eq!(whole["error"], 0);
        assert_eq!(
            call(&node, "insert", json!({"data_type": "t", "json": {key: zeros}}))["error"],
            0
        );
    }
    let whole = call(&node, "get", json!({"data_type": "t"}));
    assert!(whole["error"] == 22 && whole["message"].to_string().contains("in parts"), "{whole}");

    let first = call(&node, "get", json!({"data_type": "t", "from": ""}));
    assert!(first == json!({"data": {"a": zeros, "b": zeros}, "error": 0, "next": "c"}));
    let last = call(&node, "get", json!({"data_type": "t", "from": "c"}));
    assert!(last == json!({"data": {"c": zeros}, "error": 0}));
}

#[test]
fn a_value_that_is_too_large_by_itself_does_not_hide_those_after_it() {
    let node = registered("alice");
    node.feed(&["async", "insert", "t"], json!({"a": vec![0; 100_000], "b": 1}).to_string()).ok();
    let first = call(&node, "get", json!({"data_type": "t", "from": ""}));
    assert!(first["error"] == 22 && first["next"] == "b", "{first}");
    assert_eq!(call(&node, "get", json!({"data_type": "t", "from": "b"}))["data"], json!({"b": 1}));
}

#[test]
fn the_next_key_has_no_nul_at_which_ubus_would_cut_it() {
    let (node, zeros) = (registered("alice"), json!(vec![0; 50_000]));
    node.feed(&["async", "insert", "t"], json!({"a": zeros, "a\0b": zeros}).to_string()).ok();
    let next = call(&node, "get", json!({"data_type": "t", "from": ""}))["next"].take();
    assert!(!next.as_str().unwrap().contains('\0'));
    assert!(
        call(&node, "get", json!({"data_type": "t", "from": next}))["data"]
            == json!({"a\0b": zeros})
    );
}
