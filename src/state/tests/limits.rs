//! Each limit, at its last allowed value and at the first past it.

use super::*;
use crate::entry::limits::{ENTRY_OVERHEAD, MAX_CHANGES};
use crate::entry::{Cause, Content, Entry, FORTUNES, Key, Kind, Value, key, record};

fn insert(state: &mut State, name: &str, object: &str) -> Result<()> {
    let (id, values) =
        (TypeId::new(Kind::Multiwriter, name)?, shape::read_values(object, &|_| None)?);
    state.try_write(Write::new(id, values), 0)
}

fn receive(state: &mut State, name: &str, key: &str) -> Result<Outcome> {
    let id = TypeId::new(Kind::Multiwriter, name)?;
    state
        .merge(&id, &key.into(), entry(0, 0, "b", "1"), Cause::Peer(1), at(0))
        .map_err(|refusal| refusal.error)
}

#[test]
fn a_type_name_is_safe_as_a_file_name() {
    assert!(TypeId::new(Kind::Expiring, &"aZ0_-xyz".repeat(16)).is_ok());
    for name in ["", "..", "a/b", "a.json", "a b", "ñ", "a\n", "a\0", &"a".repeat(129)] {
        assert!(TypeId::new(Kind::Expiring, name).is_err(), "{name}");
    }
}

#[test]
fn a_key_has_at_most_1024_bytes() {
    assert!(key(&"ñ".repeat(512)).is_ok());
    assert!(key(&("ñ".repeat(512) + "x")).unwrap_err().message.contains("has 1025 bytes"));
}

#[test]
fn a_value_has_at_most_256_kib_without_its_white_space() {
    let value = |length: usize| Value::parse(&format!("[   \"{}\"   ]", "x".repeat(length - 4)));
    assert_eq!(value(256 * 1024).unwrap().text().len(), 256 * 1024);
    assert!(value(256 * 1024 + 1).unwrap_err().message.contains("256 KiB"));
}

#[test]
fn a_value_is_nested_at_most_28_deep() {
    let nested = |depth| Value::parse(&("[".repeat(depth) + &"]".repeat(depth)));
    assert!(nested(28).is_ok());
    for depth in [29, 100_000] {
        assert!(nested(depth).unwrap_err().message.contains("28 deep"));
    }
}

#[test]
fn a_write_that_passes_the_state_limit_changes_nothing() {
    let mut state = node("a", 1);
    state.room.limits.bytes = 2 * (ENTRY_OVERHEAD + 3);
    assert!(insert(&mut state, "t", r#"{"x":1,"y":22}"#).is_err());
    assert_eq!(state.tables.all().count(), 0);
    insert(&mut state, "t", r#"{"x":1,"y":2}"#).unwrap();
}

#[test]
fn a_node_that_is_past_a_lowered_limit_can_still_shrink() {
    let mut state = node("a", 1);
    state.assign(&multiwriter(), "1234", 0);
    state.room.limits = Limits { types: 1, bytes: 1 };
    state.assign(&multiwriter(), "12", 0);
    let mut peer = node("b", 2);
    peer.pull(&state, &multiwriter());
    peer.assign(&multiwriter(), "1", 0);
    state.pull(&peer, &multiwriter());
    assert_eq!(state.shows(&multiwriter()), Some("1"));
    state.assign(&multiwriter(), "", 0);
    assert_eq!(state.shows(&multiwriter()), None);
}

#[test]
fn a_node_whose_endings_fill_their_room_still_takes_one_that_absorbs_others() {
    let (mut state, mut peer) = (node("a", 1), node("b", 2));
    ["1", "2"].into_iter().for_each(|value| peer.assign(&multiwriter(), value, 0));
    state.pull(&peer, &multiwriter());
    let junk = TypeId::new(Kind::Multiwriter, "junk").unwrap();
    let mut take_junk = |number: u32, runs: u64| {
        let content = Content::ending(Vec::from_iter((0..runs).map(Dot::first)).into());
        let ending =
            Entry { dot: Dot { incarnation: 1 << 40, number }, content, ..entry(1, 0, "", "") };
        state.merge(&junk, &Key::default(), ending, Cause::Peer(1), at(0)).is_ok()
    };
    let large = (0..100).take_while(|number| take_junk(*number, 8000)).count();
    let small = (100..2000).take_while(|number| take_junk(*number, 1)).count();
    assert!(large < 100 && small < 1900);
    for value in ["3", "4"] {
        peer.assign(&multiwriter(), value, 0);
        state.pull(&peer, &multiwriter());
        assert_eq!(state.shows(&multiwriter()), Some(value));
    }
}

#[test]
fn peers_leave_a_sixteenth_of_the_state_for_local_writes() {
    let mut state = node("a", 1);
    state.room.limits.bytes = 16 * (ENTRY_OVERHEAD + 3);
    let taken = ('a'..='z').filter(|key| receive(&mut state, "t", &key.to_string()).is_ok());
    assert_eq!(taken.count(), 15);
    insert(&mut state, "own", r#"{"x":1}"#).unwrap();
}

#[test]
fn a_flood_of_types_leaves_room_for_local_and_registered_ones() {
    let mut state = node("a", 1);
    (state.room.limits.types, state.room.registered) = (2, vec![expiring()]);
    let taken = (0..10).filter(|n| receive(&mut state, &format!("flood{n}"), "k").is_ok());
    assert_eq!(taken.count(), 2);
    assert_eq!(state.hear(lasting(entry(0, 0, "b", "1"), 0, MINUTE), 0), Outcome::Taken);
    let written = (0..10).filter(|n| insert(&mut state, &format!("own{n}"), r#"{"k":1}"#).is_ok());
    assert_eq!(written.count(), 2);
}

#[test]
fn a_key_whose_counter_is_at_its_limit_can_be_overwritten_and_removed_everywhere() {
    // The second has the highest rank that there is.
    for (fortune, author) in [(0, "a"), (FORTUNES.end - FORTUNES.start - 1, "\u{10ffff}")] {
        let mut nodes = [node("a", 1), node("b", 2)];
        let junk = entry(MAX_CHANGES, fortune, author, "2");
        nodes.iter_mut().for_each(|node| _ = node.hear(junk.clone(), 0));
        for (turn, value) in ["3", "4", "", "5", ""].into_iter().enumerate() {
            let [writer, other] = nodes.get_disjoint_mut([turn % 2, 1 - turn % 2]).unwrap();
            writer.assign(&multiwriter(), value, 0);
            other.pull(writer, &multiwriter());
            for node in &mut nodes {
                node.hear(junk.clone(), 0);
                assert_eq!(node.shows(&multiwriter()).unwrap_or_default(), value, "{fortune}");
                assert_eq!(node.held(&multiwriter()).changes, MAX_CHANGES);
            }
        }
    }
    assert!(record::check(&entry(MAX_CHANGES + 1, 0, "a", "2")).is_err());
}
