//! Writes keep their names across Lua, for which `reqsync` stands in.

use serde_json::{Value, json};

use crate::mesh::{all_show, strangers};
use crate::support::Node;
use crate::{FLASH, pair};

impl Node {
    /// A Lua peer brings its state of `t`, and gets the node's.
    #[track_caller]
    fn reqsync(&self, state: &Value) -> Value {
        self.feed(&["multiwriter", "reqsync", "t"], state.to_string()).json()
    }
}

/// What Lua's `insert` makes of an entry: a new one, with the next count and no other member.
fn edited(entry: &Value, data: &str) -> Value {
    let changes = entry["changes"].as_u64().unwrap() + 1;
    json!({"lastModified": 1, "changes": changes, "fortune": 7, "author": "lua", "data": data})
}

#[test]
fn a_drop_works_beside_lua_and_ends_only_what_was_held() {
    let (alice, bob) = pair("", "");
    let _daemons = (alice.start(), bob.start());
    let first = |data: &str| json!({"changes": 0, "fortune": 7, "author": "lua", "data": data});
    alice.set("native", "1");
    let mut luas = alice.reqsync(&json!({"lua": first("held")}));
    all_show(&[&alice, &bob], json!({"lua": "held", "native": 1}), json!([]));
    bob.mw("drop t --wait-all").ok();
    for node in [&alice, &bob] {
        assert_eq!(
            [node.reqsync(&luas), node.reqsync(&json!({"lua": first("held")}))],
            [json!([]), json!([])]
        );
    }
    luas["unseen"] = first("later");
    alice.reqsync(&luas);
    all_show(&[&alice, &bob], json!({"unseen": "later"}), json!([]));
}

#[test]
fn an_edit_in_lua_ends_the_write_that_it_held_without_a_conflict() {
    let (alice, bob) = pair("", "");
    let _daemons = (alice.start(), bob.start());
    bob.mw("set t k native --wait").ok();
    let held = alice.reqsync(&json!([]));
    alice.reqsync(&json!({"k": edited(&held["k"], "edited")}));
    all_show(&[&alice, &bob], json!({"k": "edited"}), json!([]));
    bob.reqsync(&held);
    all_show(&[&alice, &bob], json!({"k": "edited"}), json!([]));
}

#[test]
fn an_edit_in_lua_ends_no_write_that_it_did_not_hold() {
    let node = Node::new("alice");
    let _daemon = node.start();
    node.set("k", "held");
    let held = node.reqsync(&json!([]));
    node.set("k", "unseen");
    node.reqsync(&json!({"k": edited(&edited(&held["k"], "once"), "twice")}));
    assert_eq!((node.shown("t"), node.lost()), (json!({"k": "twice"}), json!([["k", "unseen"]])));
}

#[test]
fn a_write_keeps_its_name_across_lua_so_a_removal_on_the_far_side_ends_it() {
    let [alice, bob] = &strangers();
    let (_alices, mut bobs) = (alice.start(), bob.start());
    alice.insert(r#"{"edited":1,"kept":1,"removed":1}"#);
    bob.reqsync(&alice.reqsync(&json!([])));
    assert_eq!(bob.version("kept"), alice.version("kept"));
    bob.set("edited", "2");
    bob.remove("removed");
    bob.mw("purge t").ok();
    bob.add_option(&mut bobs, &alice.as_peer());
    all_show(&[alice, bob], json!({"edited": 2, "kept": 1}), json!([]));
}

#[test]
fn a_write_keeps_its_name_in_the_file_that_lua_shares() {
    let (alice, bob) = (Node::new("alice"), Node::new("bob"));
    alice.set("k", "1");
    alice.run(&["compact"]).ok();
    let snapshot = format!("{FLASH}/t.json");
    bob.write(&snapshot, alice.read(&snapshot));
    assert_eq!(bob.version("k"), alice.version("k"));
}
