//! Frames of the C++ program, as its client and as its server.
//!
//! The first byte of an input chooses the end, the size of the pieces in which the rest arrives,
//! and whether the rest is the whole stream or only a frame's JSON.

use shared_state::internals::codec::json;
use shared_state::internals::entry::{Kind, TypeId};
use shared_state::internals::store::memory::Memory;
use shared_state::internals::time::Duration;
use shared_state::internals::upstream::cpp;
use shared_state::internals::upstream::cpp::wire::{Exchange, MAX_PAYLOAD, Step, VERSION_WORD};

use super::rig::{Router, START};

const CLIENT: u8 = 1;
const ONLY_JSON: u8 = 2;

fn stream(client: bool, payload: &[u8]) -> Vec<u8> {
    let third = if client { (6 + cpp::state::NOTHING.len() as u32).to_be_bytes() } else { [0; 4] };
    [&VERSION_WORD, &third, &b"\x01t"[..], &(payload.len() as u32).to_be_bytes(), payload].concat()
}

/// Returns whether the node took an entry.
pub fn check(input: &[u8]) -> bool {
    let Some((&mode, rest)) = input.split_first() else { return false };
    let (disk, client) = (Memory::default(), mode & CLIENT != 0);
    let stream = if mode & ONLY_JSON != 0 { stream(client, rest) } else { rest.to_vec() };
    let mut node = Router::start(&disk, "bob", "", START);
    node.fill(r#"{"held":{},"gone":1}"#);
    let (before, mut exchange) = (node.state().tables.digest(), Exchange::new(client));
    'stream: for piece in stream.chunks(1 + usize::from(mode >> 2).pow(2)) {
        exchange.push(piece);
        loop {
            match exchange.step() {
                Ok(Step::Wait) => break,
                Ok(Step::Speak) => {
                    exchange.send(&TypeId::new(Kind::Expiring, "t").unwrap(), cpp::state::NOTHING);
                }
                Ok(Step::Heard(id, payload)) => {
                    let state = node.state();
                    let (held, _) = cpp::state::take(
                        state,
                        &id,
                        &payload,
                        cpp::state::Terms {
                            write: true,
                            lifetime: Duration::from_secs(60),
                            is_answer: client,
                        },
                        [192, 0, 2, 1].into(),
                        START,
                    );
                    let answer = cpp::state::offer(state, &id, &held, client, START).payload;
                    assert!(answer.len() <= MAX_PAYLOAD && json::check(&answer).is_ok());
                    if !client {
                        exchange.send(&id, &answer);
                    }
                }
                Ok(Step::Done) | Err(_) => break 'stream,
            }
        }
    }
    let took = node.state().tables.digest() != before;
    node.assert_sound();
    took
}

pub fn samples() -> Vec<Vec<u8>> {
    let payload = br#"{"stateSlice":[
        {"key":"a","value":{"mAuthor":"alice","mTtl":{"xint64":90,"xstr64":"90"},"mData":[1e3,{}]}},
        {"key":"held","value":{"mAuthor":"bob","mTtl":{"xstr64":"2400"},"mData":"\u00f1"}},
        {"key":"gone","value":{"mAuthor":"carol","mTtl":70,"mData":null}}]}"#;
    vec![
        [&[40], &stream(false, payload)[..]].concat(),
        [&[CLIENT], &stream(true, payload)[..]].concat(),
        [&[240 | ONLY_JSON], &payload[..]].concat(),
    ]
}
