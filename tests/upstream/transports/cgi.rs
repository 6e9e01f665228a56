//! The packaged CGI endpoints, called as uhttpd calls them.

use std::process::Command;

use serde_json::json;

use super::peers::{Message, gunzip, gzip};
use crate::recordings::{lua_meaning, parse, stream};
use crate::support::{Node, run, wait_until};
use crate::{AWKWARD, kept, packaged, values};

/// The endpoint for a request. It gets no length when the body is chunked, as Lua peers send it.
fn endpoint(node: &Node, method: &str, target: &str, length: Option<&str>) -> Command {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let (script, name) = path.strip_prefix("/cgi-bin/").unwrap().split_once('/').unwrap();
    let mut command = node.command(packaged(&format!("www/cgi-bin/{script}")));
    command.env("REQUEST_METHOD", method).env("PATH_INFO", format!("/{name}"));
    command.env("QUERY_STRING", query).envs(length.map(|length| ("CONTENT_LENGTH", length)));
    command
}

/// The status and the body of an endpoint's output.
fn answer(output: &[u8]) -> (u16, Vec<u8>) {
    let message = Message::read(&[b"HTTP/1.0 200 OK\r\n", output].concat()[..]).unwrap();
    let status = message.header("status").map_or(200, |status| status[..3].parse().unwrap());
    let kind = if status == 200 { "application/json" } else { "text/plain; charset=utf-8" };
    assert_eq!(message.header("content-type"), Some(kind));
    assert_eq!(message.header("content-encoding"), None);
    (status, message.body)
}

fn post(node: &Node, target: &str, body: impl AsRef<[u8]>) -> (u16, Vec<u8>) {
    answer(&run(&mut endpoint(node, "POST", &format!("/cgi-bin/{target}"), None), body).stdout)
}

fn recorded(name: &str) -> [Message; 2] {
    ["c2s", "s2c"]
        .map(|end| Message::read(&stream(&format!("lua/http/{name}.jsonl"), end)[..]).unwrap())
}

fn replay(node: &Node, request: &Message) -> (u16, Vec<u8>) {
    let method = request.head[0].split(' ').next().unwrap();
    let mut command = endpoint(node, method, request.target(), request.header("content-length"));
    answer(&run(&mut command, &request.body).stdout)
}

#[test]
fn recorded_requests_get_the_recorded_answers() {
    let bob = Node::new("bob");
    let _daemon = bob.start();
    bob.run(&["set", "s", "b", "[1]"]).ok();
    // The recorded server's own entry, which as Lua's first write has no changes.
    let own =
        json!({"b": {"lastModified": 1, "changes": 0, "fortune": 1, "author": "bob", "data": [1]}});
    bob.feed(&["multiwriter", "reqsync", "s"], own.to_string()).ok();
    for name in [
        "single-linklocal",
        "single-ipv4",
        "single-empty-linklocal",
        "single-values",
        "multiwriter-linklocal",
        "scripted-chunked-request",
        "scripted-http10",
        "scripted-keepalive",
        "scripted-gzip",
    ] {
        let [request, recorded] = recorded(name);
        let plain = |body: &[u8]| if name.contains("gzip") { gunzip(body) } else { body.into() };
        let (status, body) = replay(&bob, &request);
        assert_eq!(status, 200, "{name}");
        assert_eq!(lua_meaning(plain(&body)), lua_meaning(plain(&recorded.body)), "{name}");
    }
}

#[test]
fn recorded_mistakes_get_a_status_and_a_cause() {
    let bob = Node::new("bob");
    for (name, status, cause) in [
        ("scripted-get-method", 405, "POST"),
        ("scripted-bad-type-name", 400, "bad type name"),
        ("single-gzip-query-plain-body", 400, "gzip"),
        ("scripted-malformed-entry", 200, "[]"),
    ] {
        let (ours, body) = replay(&bob, &recorded(name)[0]);
        let body = String::from_utf8(body).unwrap();
        assert!(ours == status && body.contains(cause), "{name}: {ours} {body}");
    }
}

#[test]
fn awkward_characters_come_back_the_same_through_cgi() {
    let bob = Node::new("bob");
    let state = json!({AWKWARD: {"changes": 0, "fortune": 1, "author": AWKWARD, "data": AWKWARD}});
    let (_, body) =
        post(&bob, "shared-state-multiwriter/t?gzip", gzip(state.to_string().as_bytes()));
    let entry = &parse(gunzip(&body))[AWKWARD];
    assert_eq!([&entry["author"], &entry["data"]], [AWKWARD; 2]);
    assert_eq!(kept(&bob, "t"), json!({AWKWARD: AWKWARD}));
}

#[test]
fn a_body_past_the_limit_is_refused_compressed_or_not() {
    let (bob, spaces) = (Node::new("bob"), vec![b' '; (4 << 20) + 1]);
    let mut announced = endpoint(&bob, "POST", "/cgi-bin/shared-state/t", Some("5000000"));
    for (status, body) in [
        post(&bob, "shared-state/t", &spaces),
        post(&bob, "shared-state/t?gzip", gzip(&spaces)),
        answer(&run(&mut announced, "").stdout),
    ] {
        assert_eq!((status, &body[..]), (400, &b"the input is past the limit of 4096 KiB\n"[..]));
    }
}

#[test]
fn the_endpoint_ends_while_a_hook_still_runs_since_uhttpd_waits_for_that() {
    for with_daemon in [true, false] {
        let bob = Node::new("bob");
        let hook = r#"cd "$SHARED_STATE_ROOT"
            for _ in $(seq 600); do [ -e answered ] && exec touch hooked; sleep 0.1; done"#;
        bob.script("etc/shared-state/hooks/t/slow", hook);
        let _daemon = with_daemon.then(|| bob.start());
        let state = json!({"k": {"bleachTTL": 5, "author": "alice", "data": 1}});
        assert_eq!(parse(post(&bob, "shared-state/t", state.to_string()).1), state);
        bob.write("answered", "");
        wait_until("the hook ends", || bob.path("hooked").exists());
    }
}

#[test]
fn upstream_peers_can_be_kept_from_writing_or_from_reading_too() {
    let bob = Node::new("bob");
    bob.run(&["set", "t", "own", "1"]).ok();
    let state = r#"{"k": {"bleachTTL": 5, "author": "alice", "data": 1}}"#;
    bob.configure("option upstream_peers 'read'");
    assert_eq!(parse(post(&bob, "shared-state/t", state).1)["own"]["data"], 1);
    bob.configure("option upstream_peers 'off'");
    assert_eq!(post(&bob, "shared-state/t", state).0, 403);
    assert_eq!(values(&bob, "t"), json!({"own": 1}));
}
