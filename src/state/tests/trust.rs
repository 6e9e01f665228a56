//! What signatures cost a node, and what a thief cannot make of that.

use crate::codec::binary::Reader;
use crate::entry::{Builtin, Cause, Dot, Entry, Key, Kind, Slot, TypeId, Value, record};
use crate::state::State;
use crate::state::write::Write;
use crate::time::short::at;
use crate::trust::{Identity, Statement, Verb};

fn identity(number: u8) -> Identity {
    Identity::parse(Identity::file([number; 32]).as_bytes()).unwrap()
}

fn id() -> TypeId {
    TypeId::new(Kind::Multiwriter, "t").unwrap()
}

/// One write, as a peer sends it.
fn signed(id: &TypeId, keys: impl Iterator<Item = String>, signer: u8) -> Vec<(Key, Entry)> {
    let values = keys.map(|key| (key.into(), Some(Value::parse("\"\"").unwrap()))).collect();
    let write = Write { signer: Some(identity(signer).into()), ..Write::new(id.clone(), values) };
    let slots = State::new("writer", [0; 32]).prepare(write, at(0)).unwrap();
    slots
        .iter()
        .map(|(key, slot)| copied(key, slot, record::Decoder::new(id.kind(), at(0))))
        .collect()
}

fn copied(key: &str, slot: &Slot, mut decoder: record::Decoder) -> (Key, Entry) {
    let mut bytes = Vec::new();
    record::encode(&mut bytes, key, &slot.entry, true, at(0));
    decoder.decode(Reader(&bytes).bytes().unwrap()).unwrap()
}

/// Returns how many signatures that took.
fn receive(
    state: &mut State,
    id: &TypeId,
    entries: &[(Key, Entry)],
    (peer, budget): (u64, u8),
) -> u8 {
    state.trust.verifier.set_budget(Some(budget));
    for (key, entry) in entries {
        state.merge(id, key, entry.clone(), Cause::Peer(peer), at(0)).unwrap();
    }
    budget - state.trust.verifier.budget.unwrap()
}

/// It holds the policy, but names no administrator yet.
fn relay() -> State {
    let grant = Statement::new(Verb::Allow, "t", &identity(2).public, "", "");
    let keys = [grant, Statement::new(Verb::Protect, "t", "", "", "")].map(|it| it.key(""));
    let (mut state, policy) = (State::new("alice", [1; 32]), Builtin::Policy.into());
    receive(&mut state, &policy, &signed(&policy, keys.into_iter(), 1), (1, 0));
    state
}

fn enforce(state: &mut State) {
    state.trust.verifier.set_budget(None);
    state.set_admins(vec![identity(1).public]);
    state.catch_up_with_policy(at(0));
}

fn singles(count: usize) -> Vec<(Key, Entry)> {
    (0..count).flat_map(|key| signed(&id(), [key.to_string()].into_iter(), 2)).collect()
}

/// Alters the signature of a write of one entry.
fn spoil(entry: &mut Entry) {
    let mut extra = entry.extra.as_deref().unwrap().to_vec();
    let in_signature = extra.len() - 40;
    extra[in_signature] ^= 1;
    entry.extra = Some(extra.into());
}

fn count(state: &State) -> usize {
    state.tables.get(&id()).map_or(0, |table| table.value_count())
}

#[test]
fn a_write_takes_one_check_whatever_its_size_and_none_again_even_after_a_boot() {
    let (mut state, mut booted) = (relay(), relay());
    [&mut state, &mut booted].into_iter().for_each(enforce);
    let write = signed(&id(), (0..200).map(|key| format!("voucher {key}")), 2);
    assert_eq!(receive(&mut state, &id(), &write, (1, 200)), 1);
    assert_eq!(receive(&mut state, &id(), &singles(100), (1, 200)), 100);
    assert_eq!(receive(&mut state, &id(), &[write, singles(100)].concat(), (2, 200)), 0);
    for (key, slot) in state.tables.get(&id()).unwrap().slots() {
        let (key, entry) =
            copied(key, slot, record::Decoder::of_own_files(Kind::Multiwriter, at(0)));
        booted.tables.restore(&id(), &key, Slot::new(entry));
    }
    booted.resume_policy(at(0));
    assert_eq!((count(&booted), booted.trust.has_queued()), (300, false));
}

#[test]
fn a_peer_with_many_signatures_holds_up_no_other() {
    let mut state = relay();
    enforce(&mut state);
    assert_eq!((receive(&mut state, &id(), &singles(50), (1, 2)), count(&state)), (2, 2));
    receive(&mut state, &id(), &signed(&id(), ["other".into()].into_iter(), 2), (2, 2));
    for turn in 0..24 {
        assert_eq!(count(&state), 3 + 2 * turn);
        state.trust.verifier.set_budget(Some(2));
        state.check_queued(at(0));
    }
    assert_eq!((count(&state), state.trust.has_queued()), (51, false));
}

#[test]
fn a_wrong_signature_is_checked_once_and_goes_from_a_node_that_had_taken_it_unchecked() {
    let (mut state, mut entries) = (relay(), singles(2));
    spoil(&mut entries[0].1);
    receive(&mut state, &id(), &entries, (1, 0));
    assert_eq!(count(&state), 2);
    enforce(&mut state);
    assert_eq!((count(&state), state.trust.verifier.refusals()), (1, 1));
    let mut other = relay();
    enforce(&mut other);
    assert_eq!([0; 2].map(|_| receive(&mut other, &id(), &entries, (1, 9))), [2, 0]);
    assert_eq!(receive(&mut state, &id(), &singles(1), (1, 9)), 1);
    assert_eq!((count(&state), other.trust.verifier.refusals()), (2, 1));
}

#[test]
fn a_signature_is_bound_to_the_type_the_key_the_version_and_the_author() {
    let (mut state, (key, entry)) = (relay(), singles(1).remove(0));
    enforce(&mut state);
    let other = TypeId::new(Kind::Multiwriter, "u").unwrap();
    let altered = [
        signed(&other, ["0".into()].into_iter(), 2).remove(0),
        signed(&id(), ["0".into()].into_iter(), 3).remove(0),
        ("1".into(), entry.clone()),
        (key.clone(), Entry { changes: 2, ..entry.clone() }),
        (key.clone(), Entry { fortune: entry.fortune ^ 1, ..entry.clone() }),
        (key.clone(), Entry { dot: Dot { number: 9, ..entry.dot }, ..entry.clone() }),
        (key.clone(), Entry { conditional: true, ..entry.clone() }),
        (key.clone(), Entry { modified: 1, ..entry.clone() }),
        (key.clone(), Entry { author: "other".into(), ..entry.clone() }),
        (key.clone(), Entry { content: None.into(), ..entry.clone() }),
    ];
    receive(&mut state, &id(), &altered, (1, 99));
    assert_eq!((state.tables.get(&id()).is_none(), state.trust.verifier.refusals()), (true, 10));
    receive(&mut state, &id(), &[(key, entry)], (1, 99));
    assert_eq!(count(&state), 1);
}

#[test]
fn a_peer_that_fills_the_queue_keeps_no_other_waiting_or_out() {
    let (mut state, mut junk) = (relay(), singles(400));
    enforce(&mut state);
    let padding =
        Value::parse(&format!("\"{}\"", "x".repeat(state.room.limits.builtin() / 100))).ok();
    junk.iter_mut().for_each(|(_, entry)| entry.content = padding.clone().into());
    receive(&mut state, &id(), &[singles(1), junk].concat(), (1, 0));
    let honest = signed(&id(), ["a", "b", "c"].map(String::from).into_iter(), 2);
    receive(&mut state, &id(), &honest, (2, 0));
    state.trust.verifier.set_budget(Some(3));
    state.check_queued(at(0));
    assert_eq!(count(&state), 4);
    assert!(
        (50..100).contains(&state.trust.verifier.refusals()),
        "{}",
        state.trust.verifier.refusals()
    );
}

#[test]
fn many_forgeries_that_were_taken_unchecked_go_in_one_sweep() {
    let (mut state, mut entries) = (relay(), singles(100));
    entries.iter_mut().skip(1).for_each(|(_, entry)| spoil(entry));
    receive(&mut state, &id(), &entries, (1, 0));
    let mut turns = 0;
    state.set_admins(vec![identity(1).public]);
    state.catch_up_with_policy(at(0));
    while state.trust.has_queued() {
        state.trust.verifier.set_budget(Some(2));
        state.check_queued(at(0));
        state.catch_up_with_policy(at(0));
        turns += 1;
    }
    let sweeps = state.tables.take_swept().iter().filter(|swept| swept.id == id()).count();
    assert_eq!((count(&state), turns, sweeps), (1, 51, 2));
}
