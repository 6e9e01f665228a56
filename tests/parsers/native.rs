//! Beacons, sessions and lanes of the native protocol.
//!
//! An input is a run of steps: a byte for the kind, a `u16` length, and that many bytes. Lengths
//! inside a session are filled in, so that a mutation gets past the framing.

use std::net::SocketAddr;

use shared_state::engine::Instant;
use shared_state::node::Node;
use shared_state::state::Millis;
use shared_state::store::memory::Memory;
use shared_state::sync::{Action, CommunityKey, Settings, VERSION_WORD};

use super::rig::{self, START};

const BYTES: u8 = 0;
const PACKET: u8 = 1;
const DATAGRAM: u8 = 2;
const PAUSE: u8 = 3;

fn address() -> SocketAddr {
    ([192, 0, 2, 1], 3490).into()
}

/// A node that holds enough keys to split a span, and takes both keyed and keyless peers.
fn listener(disk: &Memory) -> (Node, u64) {
    let mut node = rig::open(disk, "listener", START);
    let keys: Vec<String> = (0..14).map(|key| format!(r#""k{key}":{key}"#)).collect();
    rig::fill(&mut node, &format!(r#"{{{},"gone":1}}"#, keys.join(",")), START);
    let credentials = vec![None, Some(CommunityKey([7; 32]))];
    node.engine.configure(Settings { credentials, ..Settings::default() }, START);
    node.engine.allow_lanes(true);
    let session = node.engine.fresh_id();
    node.engine.accept(session, address(), &node.state, START);
    (node, session)
}

fn hear(node: &mut Node, datagram: &[u8], now: Millis) {
    node.engine.on_lane(datagram, address(), &mut node.state, Instant::from_millis(now));
    node.engine.heard(datagram, address(), &node.state, now);
}

/// Returns whether the node took an entry.
pub fn check(mut input: &[u8]) -> bool {
    let disk = Memory::default();
    let ((mut node, session), mut now) = (listener(&disk), START);
    while let Some((&[kind, high, low], rest)) = input.split_first_chunk() {
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min(u16::from_be_bytes([high, low]).into()));
        match kind % 4 {
            BYTES => node.engine.received(session, bytes, &mut node.state, now),
            PACKET => {
                let packet = [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
                node.engine.received(session, &packet, &mut node.state, now);
            }
            DATAGRAM => hear(&mut node, bytes, now),
            _ => now += Millis::from(kind).pow(2),
        }
        node.poll(now);
        node.tidy(now);
        assert!(node.next_wake() > now - 1000, "a timer is stuck in the past");
    }
    let took = node.engine.counters.taken > 0;
    rig::assert_sound(node, &disk, now);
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
    let (mut listener, accepted) = listener(&Memory::default());
    let mut dialler = rig::open(&Memory::default(), "peer", START);
    rig::fill(&mut dialler, object, START);
    dialler.engine.configure(Settings { peers: vec![address()], ..Settings::default() }, START);
    dialler.engine.allow_lanes(true);
    let (mut input, mut dialled) = (Vec::new(), 0);
    for now in (START..START + 1000).step_by(20) {
        if now == START + 500 {
            rig::fill(&mut dialler, change, now);
        }
        for action in dialler.poll(now) {
            match action {
                Action::Unicast(_, datagram) => {
                    hear(&mut listener, &datagram, now);
                    step(&mut input, DATAGRAM, &datagram);
                }
                Action::Connect(session, _) => dialled = session,
                Action::Send(_, bytes) => {
                    listener.engine.received(accepted, &bytes, &mut listener.state, now);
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
        for action in listener.poll(now) {
            match action {
                Action::Send(_, bytes) => {
                    dialler.engine.received(dialled, &bytes, &mut dialler.state, now)
                }
                Action::Unicast(_, datagram) => hear(&mut dialler, &datagram, now),
                _ => {}
            }
        }
    }
    assert_eq!(dialler.state.digest(), listener.state.digest());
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
