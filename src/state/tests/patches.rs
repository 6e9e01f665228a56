//! Patches of one key that were made apart.

use super::*;

impl State {
    /// What `set --merge` does to the key `k`.
    fn patch(&mut self, patch: &str) {
        let id = multiwriter();
        let value = merge_patch::apply(self.shows(&id).unwrap_or_default(), patch).unwrap();
        let [values, patches] =
            [&value, patch].map(|text| vec![("k".into(), Some(Value::parse(text).unwrap()))]);
        let write = Write { patches, rewrite: Rewrite::Always, ..Write::new(id, values) };
        self.try_write(write, 0).unwrap();
    }
}

/// Two nodes that both hold `value`, unless that is empty.
fn pair(value: &str) -> [State; 2] {
    let [mut alice, mut bob] = [node("alice", 1), node("bob", 2)];
    if !value.is_empty() {
        alice.assign(&multiwriter(), value, 0);
        bob.pull(&alice, &multiwriter());
    }
    [alice, bob]
}

/// Brings two nodes in step. Returns the value that both show, and how many conflicts both list.
fn meet(alice: &mut State, bob: &mut State) -> (serde_json::Value, usize) {
    let id = multiwriter();
    alice.pull(bob, &id);
    bob.pull(alice, &id);
    assert_eq!((alice.shows(&id), alice.listed()), (bob.shows(&id), bob.listed()));
    (json(alice.shows(&id).unwrap()), alice.listed().len())
}

fn json(text: &str) -> serde_json::Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn patches_of_different_members_both_hold() {
    for (base, first, second, both) in [
        (r#"{"a":0,"b":0,"c":0}"#, r#"{"a":1}"#, r#"{"b":2}"#, r#"{"a":1,"b":2,"c":0}"#),
        (r#"{"a":0,"b":0}"#, r#"{"a":null}"#, r#"{"c":[2]}"#, r#"{"b":0,"c":[2]}"#),
        (
            r#"{"w":{"x":0}}"#,
            r#"{"w":{"y":1}}"#,
            r#"{"w":{"z":2}}"#,
            r#"{"w":{"x":0,"y":1,"z":2}}"#,
        ),
        (r#"{"w":5}"#, r#"{"w":{"y":1}}"#, r#"{"w":{}}"#, r#"{"w":{"y":1}}"#),
        (r#"{"a":0}"#, r#"{"a":1,"b":1}"#, r#"{"a":1,"c":2}"#, r#"{"a":1,"b":1,"c":2}"#),
        ("", r#"{"a":1}"#, r#"{"a\"\"b":2}"#, r#"{"a":1,"a\"\"b":2}"#),
        (r#""text""#, r#"{"a":1}"#, r#"{"b":2}"#, r#"{"a":1,"b":2}"#),
    ] {
        let [mut alice, mut bob] = pair(base);
        alice.patch(first);
        bob.patch(second);
        assert_eq!(meet(&mut alice, &mut bob), (json(both), 0), "{base} {first} {second}");
    }
}

#[test]
fn the_members_that_no_patch_names_keep_their_places_and_their_spelling() {
    let [mut alice, mut bob] = pair(r#"{"z":1.50,"m":null,"a":9007199254740993}"#);
    alice.patch(r#"{"b":1}"#);
    bob.patch(r#"{"z":2.50}"#);
    meet(&mut alice, &mut bob);
    assert_eq!(
        alice.shows(&multiwriter()),
        Some(r#"{"z":2.50,"m":null,"a":9007199254740993,"b":1}"#)
    );
}

#[test]
fn patches_of_one_member_are_rivals_and_their_other_members_still_hold() {
    for (first, second) in [(r#"{"x":1}"#, r#"{"x":2}"#), ("null", r#"{"x":2}"#), ("7", "null")] {
        let [mut alice, mut bob] = pair(r#"{"w":{"x":0}}"#);
        alice.patch(&format!(r#"{{"w":{first},"a":1}}"#));
        bob.patch(&format!(r#"{{"w":{second},"b":2}}"#));
        let (value, conflicts) = meet(&mut alice, &mut bob);
        assert_eq!((&value["a"], &value["b"], conflicts), (&json("1"), &json("2"), 1));
        assert!([json(first), json(second)].contains(&value["w"]), "{value}");
    }
}

#[test]
fn a_patch_that_has_seen_another_replaces_it_however_often_it_is_made() {
    let [mut alice, mut bob] = pair("{}");
    alice.patch(r#"{"a":0}"#);
    meet(&mut alice, &mut bob);
    (1..=500).for_each(|count| bob.patch(&format!(r#"{{"a":{count}}}"#)));
    (1..=900).for_each(|count| alice.patch(&format!(r#"{{"b":{count}}}"#)));
    assert_eq!(meet(&mut alice, &mut bob), (json(r#"{"a":500,"b":900}"#), 0));
    assert!(patch_log::body(&alice.held(&multiwriter())).len() < 60);
}

#[test]
fn a_patch_of_a_key_that_has_not_arrived_wipes_nothing() {
    let migrated = Entry { dot: Dot::derived(1), ..entry(0, 0, "alice", r#"{"a":0,"b":0}"#) };
    for base in [entry(7, 0, "alice", r#"{"a":0,"b":0}"#), migrated] {
        let [mut alice, mut bob] = pair("");
        alice.hear(base, 0);
        bob.patch(r#"{"b":1}"#);
        bob.patch(r#"{"c":{}}"#);
        assert_eq!(meet(&mut alice, &mut bob), (json(r#"{"a":0,"b":1,"c":{}}"#), 0));
        alice.patch(r#"{"d":2}"#);
        bob.patch(r#"{"c":null}"#);
        assert_eq!(meet(&mut alice, &mut bob), (json(r#"{"a":0,"b":1,"d":2}"#), 0));
    }
}

#[test]
fn a_whole_value_keeps_the_patches_that_it_has_seen_replaced() {
    let [mut alice, mut bob] = pair("");
    alice.patch(r#"{"a":1,"b":1}"#);
    meet(&mut alice, &mut bob);
    bob.assign(&multiwriter(), r#"{"a":4}"#, 0);
    bob.assign(&multiwriter(), r#"{"a":5}"#, 0);
    alice.patch(r#"{"c":1}"#);
    assert_eq!(meet(&mut alice, &mut bob), (json(r#"{"a":5,"c":1}"#), 0));
}

#[test]
fn a_whole_value_and_a_patch_of_the_value_before_it_are_rivals() {
    let [mut alice, mut bob] = pair(r#"{"a":0}"#);
    alice.assign(&multiwriter(), r#"{"z":1}"#, 0);
    bob.patch(r#"{"b":2}"#);
    assert_eq!(meet(&mut alice, &mut bob).1, 1);
}

#[test]
fn a_patch_that_a_removal_did_not_see_keeps_the_whole_value() {
    let [mut alice, mut bob] = pair(r#"{"a":0}"#);
    alice.assign(&multiwriter(), "", 0);
    bob.patch(r#"{"b":2}"#);
    assert_eq!(meet(&mut alice, &mut bob), (json(r#"{"a":0,"b":2}"#), 1));
}

#[test]
fn members_that_a_removal_has_taken_do_not_come_back_unlisted_beside_the_next_patch() {
    for began_as_patch in [false, true] {
        let [mut alice, mut bob] = pair(if began_as_patch { "" } else { "{}" });
        bob.patch(r#"{"secret":0}"#);
        meet(&mut alice, &mut bob);
        alice.assign(&multiwriter(), "", 0);
        alice.patch(r#"{"a":1}"#);
        bob.patch(r#"{"b":2}"#);
        assert_eq!(meet(&mut alice, &mut bob), (json(r#"{"a":1}"#), 1));
    }
}

#[test]
fn a_patch_of_a_removed_key_combines_with_what_came_after_the_removal() {
    for case in ["a value", "a patch", "a newcomer's patch"] {
        let [mut alice, mut bob] = pair(r#"{"secret":0}"#);
        alice.assign(&multiwriter(), "", 0);
        bob.pull(&alice, &multiwriter());
        alice.patch(r#"{"a":1}"#);
        if case == "a newcomer's patch" {
            bob = node("carol", 3);
        }
        match case {
            "a value" => bob.assign(&multiwriter(), r#"{"b":2}"#, 0),
            _ => bob.patch(r#"{"b":2}"#),
        }
        assert_eq!(meet(&mut alice, &mut bob), (json(r#"{"a":1,"b":2}"#), 0), "{case}");
    }
}

#[test]
fn patches_that_would_pass_a_limit_together_stay_rivals() {
    let large =
        |name| format!(r#"{{"{name}":"{}"}}"#, "x".repeat(crate::entry::limits::MAX_VALUE * 2 / 3));
    let wide = |name| {
        format!("{{{}}}", Vec::from_iter((0..3000).map(|n| format!(r#""{name}{n}":1"#))).join(","))
    };
    for [first, second] in [["a", "b"].map(large), ["a", "b"].map(wide)] {
        let [mut alice, mut bob] = pair("{}");
        alice.patch(&first);
        bob.patch(&second);
        assert_eq!(meet(&mut alice, &mut bob).1, 1);
    }
}
