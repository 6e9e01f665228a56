//! Merging is commutative, associative and idempotent, over seeded states full of ties.

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::*;
use crate::entry::{Cause, Content, Entry, Key, Value};

type Row = (TypeId, Key, Entry);

const SEEDS: std::ops::Range<u64> = 0..500;

/// Each field has few values, so that every step of the order gets to decide. The key `lua` has
/// writes that go by their counters, and the others have writes that endings name.
fn rows(random: &mut StdRng) -> Vec<Row> {
    let mut rows = Vec::<Row>::new();
    for _ in 0..random.random_range(0..24) {
        let mut pick = |words: &[&'static str]| *words.choose(random).unwrap();
        let (key, author) = (pick(&["a", "lua", ""]), pick(&["alice", "bob"]));
        let value = pick(&["", "1", "1.0", "null", "{}", "[]"]);
        let mut entry = entry(random.random_range(0..2), random.random_range(0..2), author, value);
        entry.dot = Dot::first(entry.digest(key));
        entry.modified = random.random_range(0..1 << 32);
        if random.random() {
            entry.firsthand = random.random();
            rows.push((
                expiring(),
                key.into(),
                lasting(entry, -random.random_range(0..999), MINUTE),
            ));
            continue;
        }
        if key == "lua" && random.random() {
            entry.derive_dot(key);
            entry.firsthand = false;
        } else if key != "lua" && random.random_ratio(1, 3) {
            let content = Content::ending(vec![entry.dot].into());
            let dot = Dot { number: 1, ..entry.dot };
            rows.push((multiwriter(), Key::default(), Entry { dot, content, ..entry.clone() }));
            if random.random() {
                continue;
            }
        }
        rows.push((multiwriter(), key.into(), entry));
    }
    rows
}

/// What stays of some entries, and their digest.
fn join(parts: &[&[Row]]) -> (Vec<Row>, u64) {
    let mut state = node("observer", 0);
    for (id, key, entry) in parts.concat() {
        state.merge(&id, &key, entry, Cause::Peer(1), at(0)).unwrap();
    }
    sweep::sweep(&mut state.tables, &multiwriter(), at(0));
    let (mut rows, no_key) = (Vec::new(), Key::default());
    for table in state.tables.all() {
        let mut endings: Vec<_> = table.endings().iter().map(|it| (&no_key, it)).collect();
        endings.sort_by_key(|(_, ending)| ending.entry.dot);
        for (key, slot) in endings.into_iter().chain(table.writes().iter()) {
            rows.push((table.id().clone(), key.clone(), slot.entry.clone()));
        }
    }
    (rows, state.tables.digest())
}

#[track_caller]
fn assert_same(first: &(Vec<Row>, u64), second: &(Vec<Row>, u64), seed: u64) {
    let face = |(id, key, entry): &Row| {
        format!("{id} {key} {:?} {:?}", entry.rank(), entry.content.value().map(Value::text))
    };
    let faces = |rows: &[Row]| rows.iter().map(face).collect::<Vec<_>>();
    assert_eq!((faces(&first.0), first.1), (faces(&second.0), second.1), "seed {seed}");
}

fn states(seed: u64) -> [Vec<Row>; 3] {
    let mut random = StdRng::seed_from_u64(seed);
    [(); 3].map(|()| join(&[&rows(&mut random)]).0)
}

#[test]
fn merging_is_commutative() {
    for seed in SEEDS {
        let [a, b, _] = states(seed);
        assert_same(&join(&[&a, &b]), &join(&[&b, &a]), seed);
    }
}

#[test]
fn merging_is_associative() {
    for seed in SEEDS {
        let [a, b, c] = states(seed);
        assert_same(&join(&[&join(&[&a, &b]).0, &c]), &join(&[&a, &join(&[&b, &c]).0]), seed);
    }
}

#[test]
fn merging_is_idempotent_and_a_repeat_announces_nothing() {
    for seed in SEEDS {
        let (all, mut state) = (states(seed).concat(), node("observer", 0));
        assert_same(&join(&[&all, &all]), &join(&[&all]), seed);
        for _ in 0..2 {
            state.tables.take_changes();
            for (id, key, entry) in all.clone() {
                state.merge(&id, &key, entry, Cause::Peer(1), at(0)).unwrap();
            }
        }
        assert!(state.tables.take_changes().is_empty(), "seed {seed}");
    }
}

#[test]
fn any_order_and_repetition_of_entries_gives_the_same_state() {
    for seed in SEEDS {
        let mut random = StdRng::seed_from_u64(seed);
        let sent = rows(&mut random);
        let mut arrived = [&sent[..], &sent[..sent.len() / 2]].concat();
        arrived.shuffle(&mut random);
        assert_same(&join(&[&sent]), &join(&[&arrived]), seed);
    }
}

#[test]
fn the_digest_changes_with_each_entry_that_is_taken_and_with_no_other() {
    for seed in SEEDS {
        let mut state = node("observer", 0);
        for (id, key, entry) in rows(&mut StdRng::seed_from_u64(seed)) {
            let before = state.tables.digest();
            let outcome = state.merge(&id, &key, entry, Cause::Peer(1), at(0)).unwrap();
            assert_eq!(outcome == Outcome::Taken, state.tables.digest() != before, "seed {seed}");
        }
    }
}
