//! Which write wins, and what a write does.

use super::*;
use crate::entry::{Entry, FORTUNES};

fn winner(first: &Entry, second: &Entry) -> String {
    let [one, other] = [[first, second], [second, first]].map(|arrivals| {
        let mut state = node("observer", 0);
        arrivals.into_iter().for_each(|entry| _ = state.hear(entry.clone(), 0));
        state.shows(&multiwriter()).unwrap_or("removed").to_owned()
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
        let copy = Entry {
            firsthand: false,
            content: entry(1, 0, "a", damaged).content,
            ..entry(1, 0, "a", intact)
        };
        assert_eq!(winner(&entry(1, 0, "a", intact), &copy), intact);
    }
}

#[test]
fn the_wall_clock_decides_nothing() {
    let in_2099 = Entry { modified: 4_070_908_800, ..entry(1, 0, "a", "2099") };
    assert_eq!(winner(&in_2099, &entry(2, 0, "a", "1970")), "1970");
}

#[test]
fn a_removal_never_hides_an_edit_that_it_did_not_see_and_is_listed() {
    for removal in [entry(9, 9, "a", ""), entry(1, 0, "a", "")] {
        assert_eq!(winner(&removal, &entry(2, 4, "b", "1")), "1");
        let mut state = node("observer", 0);
        [removal, entry(2, 4, "b", "1")].into_iter().for_each(|entry| _ = state.hear(entry, 0));
        assert_eq!(state.listed(), ["removed"]);
    }
}

#[test]
fn each_write_raises_the_counter_by_one_and_draws_a_fresh_fortune() {
    let (mut state, mut fortunes) = (node("alice", 1), std::collections::BTreeSet::new());
    for changes in 1..200 {
        state.assign(&multiwriter(), &changes.to_string(), 0);
        let held = state.held(&multiwriter());
        assert_eq!((held.changes, &*held.author), (changes, "alice"));
        assert!(held.fortune > 100_000 && held.fortune < 1 << 31 && fortunes.insert(held.fortune));
    }
}

#[test]
fn writing_the_value_that_a_multiwriter_key_has_changes_nothing() {
    let mut state = node("alice", 1);
    state.assign(&multiwriter(), r#"{"a":"ñ","b":2}"#, 0);
    let before = (state.tables.digest(), state.tables.take_changes().len());
    state.assign(&multiwriter(), r#"{ "b": 2, "a": "\u00f1" }"#, 5);
    assert_eq!((state.tables.digest(), 1), before);
    assert!(state.tables.take_changes().is_empty());
}

#[test]
fn a_removed_value_stays_out_for_good_with_or_without_its_tombstone() {
    let mut state = node("alice", 1);
    state.hear(entry(4, 0, "bob", "1"), 0);
    state.assign(&multiwriter(), "", 0);
    let years_later = 100_000 * 24 * 60 * MINUTE;
    expiry::expire(&mut state.tables, at(years_later));
    assert_eq!(state.hear(entry(4, 0, "bob", "1"), years_later), Outcome::Known);
    assert_eq!((state.shows(&multiwriter()), state.held(&multiwriter()).changes), (None, 5));
    state.end(&multiwriter(), state.tombstones(&multiwriter()), at(years_later));
    assert_eq!(state.hear(entry(4, 0, "bob", "1"), years_later), Outcome::Known);
    assert!(!state.tables.holds(&multiwriter()));
    state.assign(&multiwriter(), "2", years_later);
    assert_eq!(state.shows(&multiwriter()), Some("2"));
}

#[test]
fn removing_a_key_that_is_not_there_leaves_nothing() {
    let mut state = node("alice", 1);
    state.assign(&multiwriter(), "", 0);
    assert_eq!(state.tables.all().count(), 0);
}

#[test]
fn the_two_kinds_have_a_namespace_each() {
    let mut state = node("alice", 1);
    state.assign(&multiwriter(), "1", 0);
    state.assign(&expiring(), "2", 0);
    assert_eq!((state.shows(&multiwriter()), state.shows(&expiring())), (Some("1"), Some("2")));
}

#[test]
fn of_a_key_that_one_write_repeats_the_last_counts() {
    let (mut state, values) =
        (node("alice", 1), shape::read_values(r#"{"k":1,"k":2}"#, &|_| None).unwrap());
    state.try_write(Write::new(multiwriter(), values), 0).unwrap();
    assert_eq!((state.shows(&multiwriter()), state.held(&multiwriter()).changes), (Some("2"), 1));
}

#[test]
fn a_reflashed_node_raises_its_write_above_each_of_its_old_values_and_lists_them() {
    let mut state = node("alice", 1);
    state.assign(&multiwriter(), "0", 0);
    for (old, value, changes) in [(3, "3", 4), (7, "", 4), (20, "20", 21)] {
        assert_eq!(state.hear(entry(old, 0, "alice", value), 0), Outcome::Taken);
        assert_eq!(
            (state.shows(&multiwriter()), state.held(&multiwriter()).changes),
            (Some("0"), changes)
        );
    }
    assert_eq!(state.listed(), ["20", "3", "removed"]);
}

#[test]
fn a_value_that_was_published_again_unchanged_is_defended_too() {
    let mut state = node("alice", 1);
    state.hear(entry(1, 0, "alice", "1"), 0);
    state.assign(&multiwriter(), "1", 0);
    state.hear(entry(5, 0, "alice", "2"), 0);
    assert_eq!(state.shows(&multiwriter()), Some("1"));
}

#[test]
fn a_node_yields_to_other_authors_and_its_write_is_listed() {
    let mut state = node("alice", 1);
    state.assign(&multiwriter(), "1", 0);
    assert_eq!(state.hear(entry(3, 0, "bob", "2"), 0), Outcome::Taken);
    assert_eq!((state.shows(&multiwriter()), state.listed()), (Some("2"), vec!["1"]));
}

#[test]
fn two_nodes_with_one_hostname_settle_and_notice_when_one_replaces_the_other() {
    // Each raises a multiwriter write once, and repeats an expiring one of the same age eight times.
    for (id, changes) in [(multiwriter(), 3), (expiring(), 16)] {
        let mut twins = [node("twin", 1), node("twin", 2)];
        twins[0].assign(&id, "0", 0);
        twins[1].assign(&id, "1", 0);
        let converse = |twins: &mut [State; 2]| {
            for turn in 0..100 {
                let [from, to] = twins.get_disjoint_mut([turn % 2, 1 - turn % 2]).unwrap();
                to.pull(from, &id);
            }
            assert_eq!(twins[0].tables.digest(), twins[1].tables.digest());
        };
        converse(&mut twins);
        assert!(twins[0].held(&id).changes <= changes, "{id}: {:?}", twins[0].held(&id));
        for writer in [0, 1] {
            twins[writer].assign(&id, &(2 + writer).to_string(), 0);
            converse(&mut twins);
        }
        assert!(twins[0].author.has_met_namesake, "{id}");
    }
}

#[test]
fn a_write_is_a_rival_only_if_its_writer_had_not_seen_the_other() {
    let [mut alice, mut bob] = [node("alice", 1), node("bob", 2)];
    alice.assign(&multiwriter(), "1", 0);
    bob.assign(&multiwriter(), "2", 0);
    bob.assign(&multiwriter(), "3", 0);
    alice.pull(&bob, &multiwriter());
    assert_eq!((alice.shows(&multiwriter()), alice.listed()), (Some("3"), vec!["1"]));
    alice.assign(&multiwriter(), "4", 0);
    bob.pull(&alice, &multiwriter());
    assert_eq!((bob.shows(&multiwriter()), bob.listed()), (Some("4"), vec![]));
}

#[test]
fn every_node_gives_a_lua_entry_the_same_fortune_and_rivals_get_different_ones() {
    let fortune = |data: &str| {
        let text = format!(r#"{{"changes":1,"fortune":1,"author":"a","data":{data}}}"#);
        shape::read_multiwriter("k", &text, true).unwrap().fortune
    };
    assert!(FORTUNES.contains(&fortune("1")));
    assert_ne!(fortune("1"), fortune("2"));
    assert_eq!(fortune(r#"{"a":{},"b":null,"c":2}"#), fortune(r#"{"c":2.0,"a":[]}"#));
}

/// The same store in a later run.
fn restarted(store: &State, seed: u8) -> State {
    let mut state = node(&store.author.hostname, seed);
    state.tables.set_endings(&multiwriter(), store.tables.endings(&multiwriter()).all.to_vec());
    state.tables.set(&multiwriter(), &"k".into(), store.tables.writes_of(&multiwriter(), "k"));
    state
}

/// What is left of an entry when it comes back from a Lua node.
fn through_lua(entry: Entry) -> Entry {
    shape::read_multiwriter("k", &shape::lua_entry("k", &entry, None), true).unwrap()
}

#[test]
fn a_restored_store_yields_to_its_own_later_writes_however_many_runs_made_them() {
    for runs in 1..40 {
        for last in ["\"new\"", ""] {
            let mut alice = node("alice", 1);
            alice.assign(&multiwriter(), "\"old\"", 0);
            let mut restored = restarted(&alice, 200);
            for run in 1..=runs {
                alice = restarted(&alice, run + 1);
                alice.assign(
                    &multiwriter(),
                    &if run == runs { last.into() } else { run.to_string() },
                    0,
                );
            }
            restored.pull(&alice, &multiwriter());
            let shown = restored.shows(&multiwriter()).unwrap_or_default();
            assert_eq!((shown, restored.listed()), (last, vec![]), "{runs} runs");
        }
    }
}

#[test]
fn a_write_after_a_reflash_wins_even_after_a_restart_and_through_lua() {
    for (runs, relay) in (1..40).flat_map(|runs| [(runs, false), (runs, true)]) {
        let mut before = node("alice", 1);
        before.assign(&multiwriter(), "0", 0);
        for run in 1..=runs {
            before = restarted(&before, run + 1);
            before.assign(&multiwriter(), &run.to_string(), 0);
        }
        let (mut reflashed, old) = (node("alice", 100), before.held(&multiwriter()));
        reflashed.assign(&multiwriter(), "\"new\"", 0);
        let mut reflashed = restarted(&reflashed, 101);
        reflashed.hear(if relay { through_lua(old) } else { old }, 0);
        assert_eq!(reflashed.shows(&multiwriter()), Some("\"new\""), "{runs} runs, {relay}");
    }
}

#[test]
fn a_removal_that_saw_a_write_ends_it_even_once_it_is_raised() {
    for order in [[0, 1], [1, 0]] {
        let (mut before, mut alice, mut bob) = (node("alice", 1), node("alice", 2), node("bob", 3));
        (0..5).for_each(|value| before.assign(&multiwriter(), &value.to_string(), 0));
        alice.assign(&multiwriter(), "\"new\"", 0);
        bob.pull(&alice, &multiwriter());
        bob.assign(&multiwriter(), "", 0);
        alice.pull(&before, &multiwriter());
        assert_eq!(alice.held(&multiwriter()).changes, 6);
        let mut nodes = [alice, bob];
        for from in [order; 2].concat() {
            let [from, to] = nodes.get_disjoint_mut([from, 1 - from]).unwrap();
            to.pull(from, &multiwriter());
        }
        // Nobody who wrote had seen the value from before the reflash.
        assert_eq!(
            (nodes[0].shows(&multiwriter()), nodes[0].listed()),
            (Some("4"), vec!["removed"])
        );
        assert_eq!(nodes[0].tables.digest(), nodes[1].tables.digest());
    }
}

#[test]
fn a_write_after_a_restore_wins_over_those_of_any_number_of_lost_runs() {
    for runs in 1..25 {
        let mut alice = node("alice", 1);
        alice.assign(&multiwriter(), "0", 0);
        let mut restored = restarted(&alice, 100);
        for run in 1..=runs {
            alice = restarted(&alice, run + 1);
            alice.assign(&multiwriter(), &run.to_string(), 0);
        }
        restored.assign(&multiwriter(), "\"new\"", 0);
        let mut restored = restarted(&restored, 101);
        restored.pull(&alice, &multiwriter());
        assert_eq!(restored.shows(&multiwriter()), Some("\"new\""), "{runs} runs");
    }
}
