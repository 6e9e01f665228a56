//! Ages, expiry, refreshes and hidden records.

use super::*;
use crate::entry::{Content, Entry, Kind, Life, Visibility, record};

fn without_value(entry: Entry) -> Entry {
    Entry { content: Content::Withheld(entry.content.hash()), ..entry }
}

#[test]
fn an_entry_ends_at_its_deadline_as_a_change_that_users_see() {
    let mut state = node("alice", 1);
    state.assign(&expiring(), "1", 0);
    state.tables.take_changes();
    assert_eq!(expiry::next_due(&state.tables), Some(at(MINUTE)));
    expiry::expire(&mut state.tables, at(MINUTE - 1));
    assert_eq!(state.shows(&expiring()), Some("1"));
    expiry::expire(&mut state.tables, at(MINUTE));
    assert_eq!((state.visible_changes(), state.shows(&expiring())), (vec![true], None));
    assert_eq!(Shape::Lua.render(state.tables.get(&expiring()), at(MINUTE)), "[]");
}

#[test]
fn a_second_copy_never_extends_a_lifetime() {
    let mut state = node("alice", 1);
    state.hear(lasting(entry(0, 0, "bob", "1"), 0, MINUTE), 0);
    assert_eq!(state.hear(lasting(entry(0, 0, "bob", "1"), 5000, MINUTE), 5000), Outcome::Known);
    expiry::expire(&mut state.tables, at(MINUTE));
    assert_eq!(state.shows(&expiring()), None);
}

#[test]
fn a_refresh_is_a_write_that_users_do_not_see_unless_the_author_changes() {
    let mut state = node("alice", 1);
    state.assign(&expiring(), "1", 0);
    state.assign(&expiring(), "1", 30_000);
    let held = state.held(&expiring());
    assert_eq!((held.changes, held.life.unwrap().deadline), (1, at(30_000 + MINUTE)));
    state.hear(lasting(entry(2, 0, "bob", "1"), 40_000, MINUTE), 40_000);
    assert_eq!(state.visible_changes(), [true, false, true]);
}

#[test]
fn a_refresh_needs_no_value_where_the_value_is_held() {
    let mut state = node("alice", 1);
    let refresh = without_value(lasting(entry(1, 0, "bob", "1"), 9, MINUTE));
    assert_eq!(state.hear(refresh.clone(), 9), Outcome::Wanted);
    assert_eq!(state.tables.all().count(), 0);
    state.hear(lasting(entry(0, 0, "bob", "1"), 0, MINUTE), 9);
    assert_eq!(state.hear(refresh, 9), Outcome::Taken);
    assert_eq!((state.shows(&expiring()), state.held(&expiring()).changes), (Some("1"), 1));
}

#[test]
fn the_writer_repeats_its_write_above_an_older_entry_and_keeps_its_deadline() {
    let mut state = node("bob", 1);
    state.assign(&expiring(), "\"moved\"", 10_000);
    let older = lasting(entry(40, 0, "alice", "\"old\""), 0, 5 * MINUTE);
    assert_eq!(state.hear(older, 11_000), Outcome::Beaten);
    let held = state.held(&expiring());
    assert_eq!((held.changes, state.shows(&expiring())), (41, Some("\"moved\"")));
    assert_eq!(
        held.life.map(|life| (life.born, life.deadline)),
        Some((at(10_000), at(10_000 + MINUTE)))
    );
}

#[test]
fn the_writer_yields_to_a_younger_entry_and_to_one_that_is_older_only_by_drift() {
    for (born, outcome) in [(1, Outcome::Taken), (-45, Outcome::Taken), (-60, Outcome::Beaten)] {
        let mut state = node("bob", 1);
        state.assign(&expiring(), "1", 0);
        assert_eq!(state.hear(lasting(entry(9, 0, "alice", "2"), born, MINUTE), 50_000), outcome);
    }
}

#[test]
fn a_node_that_only_holds_the_younger_entry_repeats_nothing() {
    let mut state = node("carol", 1);
    state.hear(lasting(entry(0, 0, "bob", "1"), 10_000, MINUTE), 10_000);
    assert_eq!(state.hear(lasting(entry(9, 0, "alice", "2"), 0, MINUTE), 10_000), Outcome::Taken);
}

#[test]
fn a_hidden_record_answers_a_late_copy_and_stays_out_of_the_digest() {
    let mut state = node("alice", 1);
    state.hear(lasting(entry(3, 0, "bob", "1"), 0, MINUTE), 0);
    expiry::expire(&mut state.tables, at(MINUTE));
    for changes in [3, 2] {
        let late = lasting(entry(changes, 0, "bob", "1"), 500, MINUTE);
        assert_eq!(state.hear(late, MINUTE), Outcome::Beaten);
    }
    assert_eq!((state.shows(&expiring()), state.tables.digest()), (None, 0));
    assert_eq!(state.tables.get(&expiring()).unwrap().live(&KeyRange::default()).count(), 0);
}

#[test]
fn a_hidden_record_ends_a_neighbours_copy_but_is_not_stored_where_the_key_is_unknown() {
    let [mut early, mut late, mut stranger] = [node("a", 1), node("b", 2), node("c", 3)];
    early.hear(lasting(entry(3, 0, "bob", "1"), 0, MINUTE), 0);
    late.hear(lasting(entry(3, 0, "bob", "1"), 500, MINUTE), 500);
    expiry::expire(&mut early.tables, at(MINUTE));
    assert_eq!(late.hear(early.held(&expiring()), MINUTE), Outcome::Taken);
    assert_eq!(late.shows(&expiring()), None);
    assert_eq!(stranger.hear(early.held(&expiring()), MINUTE), Outcome::Known);
    assert_eq!(stranger.tables.all().count(), 0);
}

#[test]
fn a_hidden_record_lasts_ten_minutes_past_the_latest_deadline_that_it_replaced() {
    let long = lasting(entry(0, 0, "bob", "1"), 0, 60 * MINUTE);
    let short = lasting(entry(1, 0, "bob", "2"), 0, MINUTE);
    for arrivals in [[&long, &short], [&short, &long]] {
        let mut state = node("alice", 1);
        arrivals.into_iter().for_each(|entry| _ = state.hear(entry.clone(), 0));
        expiry::expire(&mut state.tables, at(59 * MINUTE));
        assert_eq!(state.hear(long.clone(), 59 * MINUTE), Outcome::Beaten);
        expiry::expire(&mut state.tables, at(70 * MINUTE - 1));
        assert_eq!(state.tables.slot(&expiring(), "k").unwrap().visibility, Visibility::Hidden);
        expiry::expire(&mut state.tables, at(70 * MINUTE));
        assert_eq!((state.tables.all().count(), state.tables.bytes()), (0, 0));
    }
}

#[test]
fn a_new_write_brings_an_expired_key_back_above_its_record() {
    let mut state = node("alice", 1);
    state.assign(&expiring(), "1", 0);
    expiry::expire(&mut state.tables, at(MINUTE));
    state.tables.take_changes();
    state.assign(&expiring(), "1", MINUTE);
    assert_eq!((state.shows(&expiring()), state.held(&expiring()).changes), (Some("1"), 1));
    assert_eq!(state.visible_changes(), [true]);
}

#[test]
fn a_removed_key_shows_only_in_luas_shape_and_without_data() {
    let mut state = node("alice", 1);
    state.assign(&expiring(), "1", 0);
    state.assign(&expiring(), "", 0);
    let render = |shape: Shape| shape.render(state.tables.get(&expiring()), at(0));
    assert_eq!(render(Shape::Lua), r#"{"k":{"bleachTTL":1,"author":"alice"}}"#);
    assert_eq!([render(Shape::Values), render(Shape::Dump)], ["{}", "{}"]);
}

#[test]
fn a_record_carries_an_age_so_clocks_need_not_agree() {
    let mut bytes = Vec::new();
    record::encode(
        &mut bytes,
        "k",
        &lasting(entry(0, 0, "a", "1"), 9000, MINUTE),
        true,
        at(10_000),
    );
    let (_, entry) = record::Decoder::new(Kind::Expiring, at(50)).decode(&bytes[1..]).unwrap();
    assert_eq!(entry.life, Some(Life::new(at(-950), at(MINUTE - 950))));
}
