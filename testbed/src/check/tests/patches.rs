//! The rules of a key that is patched.

use super::{A, B, Story, write};
use crate::scenario::Check;

const BASE: &str = r#"{"a":0,"b":0}"#;
const FIRST: &str = r#"{"a":1,"b":0}"#;

impl Story {
    fn patches(self, node: usize, patch: &str, result: &str) -> Self {
        self.does(node, write(patch), |it| it.is_patch = true).shows(node, result)
    }
}

/// A has patched the member `a`, and B still shows the whole value from before.
fn patched() -> Story {
    Story::new(false).writes(A, BASE).shows(B, BASE).patches(A, r#"{"a":1}"#, FIRST)
}

#[test]
fn patches_of_different_members_both_hold_and_are_no_conflict() {
    let ending = |words| patched().patches(B, r#"{"b":2}"#, r#"{"a":0,"b":2}"#).all_show(words);
    assert_eq!(ending(r#"{"a":1,"b":2}"#).broken(), []);
    assert_eq!(ending(FIRST).broken(), [Check::Lost]);
    assert_eq!(ending(r#"{"a":1,"b":3}"#).broken(), [Check::Exact]);
    assert_eq!(ending(r#"{"a":1,"b":2} {"a":1,"b":0}"#).broken(), [Check::Conflicts]);
}

#[test]
fn the_loser_of_two_patches_of_one_member_is_listed() {
    let ending = |words| patched().patches(B, r#"{"a":2}"#, r#"{"a":2,"b":0}"#).all_show(words);
    assert_eq!(ending(r#"{"a":2,"b":0} {"a":1,"b":0}"#).broken(), []);
    assert_eq!(ending(r#"{"a":2,"b":0}"#).broken(), [Check::Lost]);
}

#[test]
fn a_patched_value_is_gone_for_good_only_with_the_store_of_its_next_patch() {
    assert_eq!(patched().shows(B, "-").shows(B, FIRST).broken(), []);
    let ending = |wiped| patched().at(9).reboots(A, wiped).all_show("-").broken();
    assert_eq!(ending(true), []);
    assert_eq!(ending(false), [Check::Lost]);
}
