//! Beacons, sessions and channels of the native protocol.
//!
//! An input is a run of steps: a byte for the kind, a `u16` length, and that many bytes. Lengths
//! inside a session are filled in, so that a mutation gets past the framing.

use std::net::SocketAddr;

use shared_state::internals::engine::{Action, Id, Input};
use shared_state::internals::store::memory::Memory;
use shared_state::internals::sync::VERSION_WORD;
use shared_state::internals::time::Duration;

use super::rig::{Router, START};

const BYTES: u8 = 0;
const PACKET: u8 = 1;
const DATAGRAM: u8 = 2;
const PAUSE: u8 = 3;
const NATIVE: &str = "option upstream_peers off";

fn address() -> SocketAddr {
    ([192, 0, 2, 1], 3490).into()
}

/// A node that holds enough keys to split a span, and takes both keyed and keyless peers.
fn listener() -> (Router, Id) {
    let options = format!("{NATIVE}\noption key {}\noption accept_keyless on", "07".repeat(32));
    let mut node = Router::start(&Memory::default(), "listener", &options, START);
    let keys: Vec<String> = (0..14).map(|key| format!(r#""k{key}":{key}"#)).collect();
    node.fill(&format!(r#"{{{},"gone":1}}"#, keys.join(",")));
    let session = node.engine.fresh_id();
    node.handle(Input::Accepted(session, address(), [192, 0, 2, 2].into()));
    (node, session)
}

/// Returns whether the node took an entry.
pub fn check(mut input: &[u8]) -> bool {
    let (mut node, session) = listener();
    while let Some((&[kind, high, low], rest)) = input.split_first_chunk() {
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min(u16::from_be_bytes([high, low]).into()));
        match kind % 4 {
            BYTES => node.handle(Input::Bytes(session, bytes)),
            PACKET => {
                let packet = [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
                node.handle(Input::Bytes(session, &packet));
            }
            DATAGRAM => node.handle(Input::Datagram(address(), bytes)),
            _ => node.now = node.now + Duration::from_millis(i64::from(kind).pow(2)),
        }
        node.handle(Input::Tick);
        let is_stuck = node.engine.next_deadline() <= node.now - Duration::from_secs(1);
        assert!(!is_stuck, "a timer is stuck in the past");
    }
    let took = node.engine.node().protocol.counters().taken > 0;
    node.assert_sound();
    took
}

fn step(input: &mut Vec<u8>, kind: u8, bytes: &[u8]) {
    input.push(kind);
    input.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
    input.extend_from_slice(bytes);
}

/// What a node that holds `object` says to the listener until they agree, and when it then writes
/// `change`.
fn record((object, change): (&str, &str)) -> Vec<u8> {
    let (mut listener, accepted) = listener();
    let options = format!(
        "{NATIVE}
list peer {}",
        address()
    );
    let mut dialler = Router::start(&Memory::default(), "peer", &options, START);
    dialler.fill(object);
    let (mut input, mut dialled) = (Vec::new(), 0);
    for now in (0..1000).step_by(20).map(|passed| START + Duration::from_millis(passed)) {
        (dialler.now, listener.now) = (now, now);
        if now == START + Duration::from_millis(500) {
            dialler.fill(change);
        }
        dialler.handle(Input::Tick);
        for action in std::mem::take(&mut dialler.actions) {
            match action {
                Action::Datagram(_, datagram) => {
                    listener.handle(Input::Datagram(address(), &datagram));
                    step(&mut input, DATAGRAM, &datagram);
                }
                Action::Dial(session, ..) => dialled = session,
                Action::Send(to, bytes) if to == dialled => {
                    listener.handle(Input::Bytes(accepted, &bytes));
                    let mut rest = bytes.strip_prefix(&VERSION_WORD).unwrap_or(&bytes);
                    step(&mut input, BYTES, &bytes[..bytes.len() - rest.len()]);
                    while let Some((length, tail)) = rest.split_first_chunk() {
                        let packet;
                        (packet, rest) = tail.split_at(u32::from_be_bytes(*length) as usize);
                        step(&mut input, PACKET, packet);
                    }
                }
                _ => {}
            }
        }
        listener.handle(Input::Tick);
        for action in std::mem::take(&mut listener.actions) {
            match action {
                Action::Send(to, bytes) if to == accepted => {
                    dialler.handle(Input::Bytes(dialled, &bytes))
                }
                Action::Datagram(_, datagram) => {
                    dialler.handle(Input::Datagram(address(), &datagram))
                }
                _ => {}
            }
        }
    }
    assert_eq!(dialler.state().tables.digest(), listener.state().tables.digest());
    step(&mut input, PAUSE + 248, &[]);
    input
}

pub fn samples() -> Vec<Vec<u8>> {
    let many: Vec<String> = (5..30).map(|key| format!(r#""k{key}":"{key}""#)).collect();
    let many = format!("{{{}}}", many.join(","));
    let compressed = format!(r#"{{"long":"{}"}}"#, "x".repeat(900));
    let few = r#"{"k1":{"a":[1.5,null,"\u00f1"]},"k2":2,"new":true,"gone":0}"#;
    let patched = compressed.replacen("xxxx", "x\\\"ñ", 1);
    [(few, r#"{"k2":3}"#), (&many, "{}"), (&compressed, &patched)].map(record).into()
}
