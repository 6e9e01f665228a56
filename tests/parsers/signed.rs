//! Signatures, the policy's statements and private keys.
//!
//! An input is a run of steps: a byte for the kind, a `u16` length, and that many bytes.

use shared_state::internals::codec::binary::{Reader, hash};
use shared_state::internals::engine::Input;
use shared_state::internals::entry::{Cause, Dot, Entry, Key, Kind, Slot, TypeId, Value, record};
use shared_state::internals::state::{State, Write};
use shared_state::internals::store::memory::Memory;
use shared_state::internals::time::Duration;
use shared_state::internals::trust::Identity;

use super::rig::{Router, START};

/// The first three are a record of that type from a peer.
const TYPES: [(Kind, &str); 3] =
    [(Kind::Multiwriter, "t"), (Kind::Expiring, "t"), (Kind::Multiwriter, "_ss-policy")];
/// A key and a line of text, which the administrator signs.
const STATEMENT: u8 = 3;
const PRIVATE_KEY: u8 = 4;
/// All that the allowed node has signed.
const GENUINE: [(&str, &str); 3] = [("a", "1"), ("b", r#"{"x":1,"y":"ñ"}"#), ("c", "[]")];

fn identity(number: u8) -> Identity {
    Identity::parse(Identity::file([number; 32]).as_bytes()).unwrap()
}

fn id(index: usize) -> TypeId {
    TypeId::new(TYPES[index].0, TYPES[index].1).unwrap()
}

/// A write of those keys and values, if they are within the limits.
fn write(id: &TypeId, values: &[(&str, &str)], signer: u8) -> Option<Vec<(Key, Slot)>> {
    let read = |(key, json): &(&str, &str)| {
        Some((shared_state::internals::entry::key(key).ok()?, Some(Value::parse(json).ok()?)))
    };
    let seed = hash(format!("{values:?}").as_bytes()) as u8;
    let values = values.iter().map(read).collect::<Option<_>>()?;
    let write = Write {
        ttl: Duration::from_secs(60),
        wall: 1,
        signer: Some(identity(signer).into()),
        ..Write::new(id.clone(), values)
    };
    // Each write has a run of its own.
    State::new("writer", [seed; 32]).prepare(write, START).ok()
}

fn encoded(key: &str, entry: &Entry) -> Vec<u8> {
    let mut bytes = Vec::new();
    record::encode(&mut bytes, key, entry, true, START);
    Reader(&bytes).bytes().unwrap().to_vec()
}

fn receive(state: &mut State, id: &TypeId, bytes: &[u8]) {
    if let Ok((key, entry)) = record::Decoder::new(id.kind(), START).decode(bytes) {
        state.merge(id, &key, entry, Cause::Peer(1), START).unwrap();
    }
}

fn state_that(state: &mut State, key: &str, listed: &str) {
    for (key, slot) in write(&id(2), &[(key, &format!("\"{listed}\""))], 1).unwrap_or_default() {
        receive(state, &id(2), &encoded(&key, &slot.entry));
    }
}

/// Returns whether the protected type took an entry.
pub fn check(mut input: &[u8]) -> bool {
    let options = format!("list admin_key {}", identity(1).public);
    let mut node = Router::start(&Memory::default(), "listener", &options, START);
    // The rule below spares none of what the type held before.
    node.fill(r#"{"a":"unsigned","gone":1}"#);
    let (state, mut is_amended) = (node.state(), false);
    state_that(state, &format!("allow/t/{}/0/", identity(2).public), "");
    state_that(state, "protect/t//0/", "");
    while let Some((&[kind, high, low], rest)) = input.split_first_chunk() {
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min(u16::from_be_bytes([high, low]).into()));
        let text = String::from_utf8_lossy(bytes);
        match kind % 5 {
            STATEMENT => {
                let (key, listed) = text.split_once('\n').unwrap_or((&text, ""));
                state_that(state, key, listed);
                is_amended = true;
            }
            PRIVATE_KEY => match Identity::parse(bytes) {
                Ok(read) => assert!(text.contains("private-") && read.public.len() == 64),
                Err(error) => assert!(!error.message.contains("0303"), "{error}"),
            },
            index => receive(state, &id(index.into()), bytes),
        }
    }
    while node.engine.next_deadline() <= START {
        node.handle(Input::Tick);
    }
    node.handle(Input::Tick);
    let state = node.state();
    let tables = [0, 1].map(|index| state.tables.get(&id(index)));
    let held: Vec<_> = tables.into_iter().flatten().flat_map(|table| table.shown()).collect();
    for (key, slot) in held.iter().filter(|_| !is_amended) {
        let value = slot.entry.content.value().map_or("", Value::text);
        assert!(GENUINE.contains(&(key, value)), "{key} is {value}");
        assert_eq!(
            (&*slot.entry.author, slot.entry.changes),
            ("writer", u64::from(slot.entry.life.is_none()))
        );
    }
    assert!(is_amended || state.tables.get(&id(2)).unwrap().slots().count() == 2);
    let took = !held.is_empty();
    node.assert_sound();
    took
}

pub fn samples() -> Vec<Vec<u8>> {
    let step =
        |kind: u8, bytes: &[u8]| [&[kind], &(bytes.len() as u16).to_be_bytes()[..], bytes].concat();
    let signed = |kind: u8, index: usize| {
        let (key, slot) = write(&id(kind.into()), &GENUINE, 2).unwrap().remove(index);
        encoded(&key, &slot.entry)
    };
    let (key, slot) = write(&id(2), &[("protect/u//0/", "\"\"")], 2).unwrap().remove(0);
    let revocation = format!("revoke//{}/0/\n{}", identity(3).public, "0".repeat(64));
    let mut writer = State::new("writer", [0; 32]);
    let unseen = Write::ending(id(0), vec![Dot::first(7)].into());
    let (_, ending) = writer
        .prepare(Write { signer: Some(identity(2).into()), ..unseen }, START)
        .unwrap()
        .remove(0);
    vec![
        step(0, &signed(0, 1)),
        step(1, &signed(1, 2)),
        [step(2, &encoded(&key, &slot.entry)), step(0, &signed(0, 0))].concat(),
        [step(STATEMENT, revocation.as_bytes()), step(0, &signed(0, 2))].concat(),
        [step(PRIVATE_KEY, Identity::file([3; 32]).as_bytes()), step(1, &signed(1, 0))].concat(),
        [step(0, &signed(0, 0)), step(0, &encoded("", &ending.entry))].concat(),
    ]
}
