//! Which write wins, and what a write does.

use super::*;

fn winner(first: &Entry, second: &Entry) -> String {
    let [one, other] = [[first, second], [second, first]].map(|arrivals| {
        let mut state = node("observer", 0);
        arrivals.into_iter().for_each(|entry| _ = state.hear(entry.clone(), 0));
        state.shows(&durable()).unwrap_or("removed").to_owned()
    });
    assert_eq!(one, other);
    one
}

#[test]
fn the_counter_decides_then_the_fortune_then_the_author() {
    assert_eq!(winner(&entry(2, 0, "a", "1"), &entry(1, 9, "z", "2")), "1");
    assert_eq!(winner(&entry(1, 9, "a", "1"), &entry(1, 0, "z", "2")), "1");
    assert_eq!(winner(&entry(1, 0, "z", "1"), &entry(1, 0, "a", "2")), "1");
}

#[test]
fn the_content_breaks_the_last_tie() {
    let (first, second) = (entry(1, 0, "a", "1"), entry(1, 0, "a", "2"));
    assert_ne!(first.rank(), second.rank());
    assert_eq!(winner(&first, &second), if first.rank() > second.rank() { "1" } else { "2" });
}

#[test]
fn an_intact_entry_beats_its_copy_from_a_lua_relay() {
    for (intact, damaged) in [("{}", "[]"), ("[1,null]", "[1]"), ("4294967296", "4294967296.0")] {
        let copy = Entry { firsthand: false, ..entry(1, 0, "a", damaged) };
        assert_eq!(winner(&entry(1, 0, "a", intact), &copy), intact);
    }
}

#[test]
fn the_wall_clock_decides_nothing() {
    let in_2099 = Entry { modified: 4_070_908_800, ..entry(1, 0, "a", "2099") };
    assert_eq!(winner(&in_2099, &entry(2, 0, "a", "1970")), "1970");
}

#[test]
fn a_removal_wins_and_loses_like_any_write() {
    assert_eq!(winner(&entry(2, 0, "a", ""), &entry(1, 9, "b", "1")), "removed");
    assert_eq!(winner(&entry(2, 5, "a", ""), &entry(2, 4, "b", "1")), "removed");
    assert_eq!(winner(&entry(2, 5, "a", ""), &entry(2, 6, "b", "1")), "1");
}

#[test]
fn each_write_raises_the_counter_by_one_and_draws_a_fresh_fortune() {
    let (mut state, mut fortunes) = (node("alice", 1), std::collections::BTreeSet::new());
    for changes in 0..200 {
        state.put(&durable(), &changes.to_string(), 0);
        let held = state.held(&durable());
        assert_eq!((held.changes, &*held.author), (changes, "alice"));
        assert!(held.fortune > 100_000 && held.fortune < 1 << 31 && fortunes.insert(held.fortune));
    }
}

#[test]
fn writing_the_value_that_a_multiwriter_key_has_changes_nothing() {
    let mut state = node("alice", 1);
    state.put(&durable(), r#"{"a":"ñ","b":2}"#, 0);
    let before = (state.digest(), state.take_changes().len());
    state.put(&durable(), r#"{ "b": 2, "a": "\u00f1" }"#, 5);
    assert_eq!((state.digest(), 1), before);
    assert!(state.take_changes().is_empty());
}

#[test]
fn a_removal_keeps_a_marker_that_beats_the_old_value_for_good() {
    let mut state = node("alice", 1);
    state.hear(entry(4, 0, "bob", "1"), 0);
    state.put(&durable(), "", 0);
    let years_later = 100_000 * 24 * 60 * MINUTE;
    state.expire(years_later);
    assert_eq!(state.hear(entry(4, 0, "bob", "1"), years_later), Outcome::Beaten);
    assert_eq!((state.shows(&durable()), state.held(&durable()).changes), (None, 5));
    state.put(&durable(), "2", years_later);
    assert_eq!((state.shows(&durable()), state.held(&durable()).changes), (Some("2"), 6));
}

#[test]
fn removing_a_key_that_is_not_there_leaves_nothing() {
    let mut state = node("alice", 1);
    state.put(&durable(), "", 0);
    assert!(state.tables().is_empty());
}

#[test]
fn the_two_kinds_have_a_namespace_each() {
    let mut state = node("alice", 1);
    state.put(&durable(), "1", 0);
    state.put(&expiring(), "2", 0);
    assert_eq!((state.shows(&durable()), state.shows(&expiring())), (Some("1"), Some("2")));
}

#[test]
fn of_a_key_that_one_write_repeats_the_last_counts() {
    let (mut state, values) = (node("alice", 1), shape::read_values(r#"{"k":1,"k":2}"#).unwrap());
    state.try_write(Write { id: durable(), values, ttl: 0, wall: 0 }, 0).unwrap();
    assert_eq!((state.shows(&durable()), state.held(&durable()).changes), (Some("2"), 0));
}

#[test]
fn a_reflashed_node_writes_again_above_each_of_its_old_entries() {
    let mut state = node("alice", 1);
    state.put(&durable(), "\"new\"", 0);
    for (old, value) in [(3, "\"old\""), (7, ""), (20, "\"older\"")] {
        assert_eq!(state.hear(entry(old, 0, "alice", value), 0), Outcome::Beaten);
        assert_eq!(state.shows(&durable()), Some("\"new\""));
        assert_eq!(state.held(&durable()).changes, old + 1);
    }
}

#[test]
fn a_value_that_was_published_again_unchanged_is_defended_too() {
    let mut state = node("alice", 1);
    state.hear(entry(1, 0, "alice", "1"), 0);
    state.put(&durable(), "1", 0);
    state.hear(entry(5, 0, "alice", "2"), 0);
    assert_eq!(state.shows(&durable()), Some("1"));
}

#[test]
fn a_node_yields_to_other_authors_and_then_defends_nothing() {
    let mut state = node("alice", 1);
    state.put(&durable(), "1", 0);
    assert_eq!(state.hear(entry(3, 0, "bob", "2"), 0), Outcome::Taken);
    assert_eq!(state.hear(entry(4, 0, "alice", "3"), 0), Outcome::Taken);
}

#[test]
fn two_nodes_with_one_hostname_settle_with_one_repeat_and_one_notices() {
    for id in [durable(), expiring()] {
        let mut twins = [node("twin", 1), node("twin", 2)];
        twins[0].put(&id, "0", 0);
        twins[1].put(&id, "1", 0);
        for turn in 0..100 {
            let entry = twins[turn % 2].held(&id);
            twins[1 - turn % 2].hear(entry, 0);
        }
        assert_eq!(twins[0].digest(), twins[1].digest());
        assert_eq!(twins[0].held(&id).changes, 1);
        assert!(twins[0].namesake != twins[1].namesake);
    }
}

#[test]
fn a_write_is_a_rival_only_if_its_writer_had_not_seen_the_other() {
    let [mut alice, mut bob] = [node("alice", 1), node("bob", 2)];
    alice.put(&durable(), "1", 0);
    bob.put(&durable(), "2", 0);
    let (first, seen_by_bob) = (alice.held(&durable()), bob.held(&durable()));
    assert!(seen_by_bob.rivals(&first));
    bob.put(&durable(), "3", 0);
    assert!(bob.held(&durable()).rivals(&first));
    assert!(!bob.held(&durable()).rivals(&seen_by_bob));
}

#[test]
fn every_node_gives_a_lua_entry_the_same_fortune_and_rivals_get_different_ones() {
    let fortune = |data: &str| {
        let text = format!(r#"{{"changes":1,"fortune":1,"author":"a","data":{data}}}"#);
        shape::read_multiwriter(&text, true).unwrap().fortune
    };
    assert!(FORTUNES.contains(&fortune("1")));
    assert_ne!(fortune("1"), fortune("2"));
    assert_eq!(fortune(r#"{"a":{},"b":null,"c":2}"#), fortune(r#"{"c":2.0,"a":[]}"#));
}

/// The same store in a later run.
fn restarted(store: &State, seed: u8) -> State {
    let mut state = node(&store.hostname, seed);
    state.restore(&durable(), &"k".into(), store.slot(&durable(), "k").unwrap().clone());
    state
}

/// What is left of an entry when it comes back from a Lua node.
fn through_lua(entry: Entry) -> Entry {
    Entry { firsthand: false, extra: None, parent: 0, ..entry }
}

#[test]
fn a_restored_store_yields_to_its_own_later_writes_however_many_runs_made_them() {
    for (runs, relay) in (1..40).flat_map(|runs| [(runs, false), (runs, true)]) {
        for last in ["\"new\"", ""] {
            let mut alice = node("alice", 1);
            alice.put(&durable(), "\"old\"", 0);
            let mut restored = restarted(&alice, 200);
            for run in 1..=runs {
                alice = restarted(&alice, run + 1);
                alice.put(&durable(), &if run == runs { last.into() } else { run.to_string() }, 0);
            }
            let held = alice.held(&durable());
            let outcome = restored.hear(if relay { through_lua(held) } else { held }, 0);
            let shown = restored.shows(&durable()).unwrap_or_default();
            assert_eq!((outcome, shown), (Outcome::Taken, last), "{runs} runs, {relay}");
        }
    }
}

#[test]
fn a_write_after_a_reflash_wins_even_after_a_restart_and_through_lua() {
    for (runs, relay) in (1..40).flat_map(|runs| [(runs, false), (runs, true)]) {
        let mut before = node("alice", 1);
        before.put(&durable(), "0", 0);
        for run in 1..=runs {
            before = restarted(&before, run + 1);
            before.put(&durable(), &run.to_string(), 0);
        }
        let (mut reflashed, old) = (node("alice", 100), before.held(&durable()));
        reflashed.put(&durable(), "\"new\"", 0);
        let mut reflashed = restarted(&reflashed, 101);
        reflashed.hear(if relay { through_lua(old) } else { old }, 0);
        assert_eq!(reflashed.shows(&durable()), Some("\"new\""), "{runs} runs, {relay}");
    }
}

#[test]
fn a_removal_that_saw_a_write_beats_it_even_once_it_is_repeated() {
    for order in [[0, 1], [1, 0]] {
        let (mut before, mut alice, mut bob) = (node("alice", 1), node("alice", 2), node("bob", 3));
        (0..5).for_each(|value| before.put(&durable(), &value.to_string(), 0));
        alice.put(&durable(), "\"new\"", 0);
        bob.hear(alice.held(&durable()), 0);
        bob.put(&durable(), "", 0);
        assert_eq!(alice.hear(before.held(&durable()), 0), Outcome::Beaten);
        let mut nodes = [alice, bob];
        for from in [order; 2].concat() {
            let entry = nodes[from].held(&durable());
            nodes[1 - from].hear(entry, 0);
        }
        assert_eq!(nodes.each_ref().map(|node| node.shows(&durable())), [None; 2]);
        assert_eq!(nodes[0].digest(), nodes[1].digest());
    }
}

#[test]
fn a_write_after_a_restore_wins_over_more_runs_than_a_lineage_lists() {
    for runs in 1..25 {
        let mut alice = node("alice", 1);
        alice.put(&durable(), "0", 0);
        let mut restored = restarted(&alice, 100);
        for run in 1..=runs {
            alice = restarted(&alice, run + 1);
            alice.put(&durable(), &run.to_string(), 0);
        }
        restored.put(&durable(), "\"new\"", 0);
        let mut restored = restarted(&restored, 101);
        restored.hear(alice.held(&durable()), 0);
        assert_eq!(restored.shows(&durable()), Some("\"new\""), "{runs} runs");
    }
}
