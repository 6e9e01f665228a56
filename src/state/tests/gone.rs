//! The sets of writes that drops and purges end.

use rand::{RngExt, SeedableRng};

use super::*;
use crate::binary::Reader;

type Writes = Vec<(Key, Entry)>;

/// Three nodes that write, remove and hear each other at random, and all that they have written.
fn history(random: &mut StdRng) -> ([State; 3], Writes) {
    let (mut nodes, mut all) = ([1, 2, 3].map(|seed| node(&seed.to_string(), seed)), Writes::new());
    for _ in 0..40 {
        let (state, key) = (&mut nodes[random.random_range(0..3)], random.random_range(0..6));
        let value = random.random_bool(0.6).then(|| Value::parse(&all.len().to_string()).unwrap());
        let (id, key): (_, Key) = (durable(), key.to_string().into());
        let values = vec![(key.clone(), value)];
        state.try_write(Write { id: id.clone(), values, ttl: 0, wall: 0 }, 0).unwrap();
        all.extend(state.slot(&id, &key).map(|slot| (key, slot.entry.clone())));
        if let Some((key, entry)) = all.get(random.random_range(0..=all.len())).cloned() {
            nodes[random.random_range(0..3)].merge(&id, &key, entry, Cause::Peer(1), 0).unwrap();
        }
    }
    (nodes, all)
}

fn plans(nodes: &[State; 3], random: &mut StdRng) -> [Gone; 3] {
    nodes.each_ref().map(|state| {
        Gone::sparing(state.table(&durable()).unwrap(), random.random_range(0..3), &|_, _| true)
    })
}

#[test]
fn a_plan_ends_every_marker_and_what_that_saw_and_no_value_that_is_held() {
    for seed in 0..500 {
        let mut random = StdRng::seed_from_u64(seed);
        let (nodes, all) = history(&mut random);
        for (state, plan) in nodes.iter().zip(plans(&nodes, &mut random)) {
            for (key, slot) in state.table(&durable()).unwrap().slots() {
                let is_marker = slot.entry.content.value().is_none();
                assert_eq!(plan.has(key, &slot.entry), is_marker, "seed {seed}");
                let marker = lineage::Version::of(&slot.entry);
                for (_, entry) in all.iter().filter(|write| is_marker && write.0 == *key) {
                    let bare = Entry { extra: None, firsthand: false, ..entry.clone() };
                    let is_ended = plan.has(key, entry) && plan.has(key, &bare);
                    assert!(is_ended || !marker.saw(&lineage::Version::of(entry)), "seed {seed}");
                }
            }
        }
    }
}

#[test]
fn joining_gives_the_union_in_one_spelling_whatever_the_order() {
    for seed in 0..500 {
        let mut random = StdRng::seed_from_u64(seed);
        let (nodes, all) = history(&mut random);
        let [a, b, c] = plans(&nodes, &mut random);
        let union = a.join(&b).join(&c);
        assert_eq!(union, c.join(&a).join(&b.join(&a)), "seed {seed}");
        assert_eq!(Gone::decode(&mut Reader(&union.encode())).unwrap(), union);
        assert!([&a, &b, &c].iter().all(|plan| union.includes(plan)), "seed {seed}");
        let ends_more = all.iter().any(|(key, entry)| b.has(key, entry) && !a.has(key, entry));
        assert!(!(ends_more && a.includes(&b)), "seed {seed}");
        for (key, entry) in &all {
            let is_in_one = [&a, &b, &c].iter().any(|plan| plan.has(key, entry));
            assert_eq!(union.has(key, entry), is_in_one, "seed {seed}");
        }
    }
}

#[test]
fn a_damaged_record_is_refused_or_joins_and_leaves_the_type_writable() {
    let mut understood = 0;
    for seed in 0..3000 {
        let mut random = StdRng::seed_from_u64(seed);
        let (mut nodes, _) = history(&mut random);
        let [mut bytes, ..] = plans(&nodes, &mut random).map(|plan| plan.encode());
        let place = random.random_range(0..bytes.len());
        let junk = vec![random.random::<u8>() | 0x80; random.random_range(0..8)];
        bytes.splice(place..=place, junk.into_iter().chain([random.random()]));
        understood += usize::from(Gone::decode(&mut Reader(&bytes)).is_ok());
        let state = &mut nodes[1];
        state.post(Builtin::Gone, &durable().path(), Some(&builtin::pack(&bytes)), 0).unwrap();
        state.put(&durable(), "1", 0);
        assert_eq!(state.shows(&durable()), Some("1"));
    }
    assert!((150..2850).contains(&understood), "{understood}");
}
