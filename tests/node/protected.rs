//! Identities, the policy, and protected types.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::mesh::{all_have, all_show, wait_until_in_step};
use crate::nodes::ALL;
use crate::support::{self, Node, Output, wait_until};
use crate::{FLASH, entries, line, pair};

/// An administrator, with a laptop of their own.
pub struct Admin {
    laptop: Node,
    pub option: String,
}

impl Admin {
    pub fn new() -> Self {
        let laptop = Node::new("laptop");
        let key = laptop.run(&["admin", "keygen", laptop.path("key").to_str().unwrap()]).ok();
        Self { laptop, option: format!("list admin_key '{key}'\n") }
    }

    pub fn on(&self, node: &Node, arguments: &[&str]) -> Output {
        node.feed(&[&["admin"], arguments, &["--key", "-"]].concat(), self.laptop.read("key"))
    }

    /// Alice, bob and carol in a line, who all name this administrator.
    pub fn line(&self) -> [Node; 3] {
        line([&self.option; 3])
    }
}

impl Node {
    pub fn identity(&self) -> String {
        self.run(&["identity"]).ok()
    }

    /// Each row of the policy, as its rule, its type and its node.
    pub fn policy(&self) -> Vec<String> {
        let rows: Vec<Value> =
            serde_json::from_value(self.run(&["admin", "show", "--json"]).json()).unwrap();
        let words = |row: &Value| {
            ["rule", "type", "node"].map(|name| row[name].as_str().unwrap_or("-").to_owned())
        };
        rows.iter().map(|row| words(row).join(" ")).collect()
    }

    pub fn refusals(&self) -> u64 {
        self.status()["counters"]["entries_refused"].as_u64().unwrap()
    }

    fn try_set(&self, key: &str) -> Output {
        self.run(&["multiwriter", "set", "t", key, "1"])
    }
}

#[test]
fn an_identity_is_made_once_for_its_owner_and_never_in_an_image() {
    let node = Node::new("alice");
    node.set("k", "1");
    let in_image =
        support::run(node.command("shared-state").arg("identity").env("IPKG_INSTROOT", "/x"), "");
    in_image.fails(77, "run it on the router");
    assert!(node.files().iter().all(|file| !file.contains("identity") && !file.contains("_ss-")));
    let at_once = node.sh("for n in 1 2 3 4 5 6; do shared-state identity & done | sort -u").ok();
    assert_eq!((at_once.len(), &at_once), (64, &node.identity()));
    assert_ne!(at_once, Node::new("bob").identity());
    let (path, secret) = ("etc/shared-state/identity", node.read("etc/shared-state/identity"));
    assert_eq!(fs::metadata(node.path(path)).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!node.run(&["report"]).ok().contains(&secret[8..40]));
    assert!(include_str!("../../openwrt/files/lib/upgrade/keep.d/shared-state").contains(path));
    node.write(path, &secret[..30]);
    node.run(&["identity"]).fails(22, "identity: it is no private key");
    assert_eq!(node.read(path), secret[..30]);
}

#[test]
fn two_routers_with_one_identity_are_reported() {
    let (alice, bob) = pair("", "");
    alice.identity();
    let _daemons = (alice.start(), bob.start());
    alice.wait_for_nodes(&ALL[..2]);
    bob.write("etc/shared-state/identity", alice.read("etc/shared-state/identity"));
    bob.wait_for_problem("alice has this node's identity");
    alice.wait_for_problem("bob has this node's identity");
    assert_eq!(alice.nodes()[1]["version"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn bad_input_to_admin_changes_nothing_and_a_key_may_be_saved_in_any_way() {
    let (admin, node) = (Admin::new(), Node::new("alice"));
    let (key, file) = (node.identity(), admin.laptop.path("key"));
    admin.laptop.run(&["admin", "keygen", file.to_str().unwrap()]).fails(1, "cannot create");
    admin.on(&node, &["allow", "t", &key]).fails(77, admin.option.trim());
    node.configure(&admin.option.to_uppercase().replace("LIST ADMIN_KEY", "list admin_key"));
    node.run(&["admin", "allow", "t", &key]).fails(234, "--key <FILE> is missing");
    node.run(&["admin", "allow", "t", &key, "--key", "/nowhere"]).fails(1, "cannot read");
    node.feed(&["admin", "allow", "t", &key, "--key", "-"], &key).fails(22, "no private key");
    admin.on(&node, &["allow", "t", &key[1..]]).fails(22, "64 hexadecimal digits");
    admin.on(&node, &["allow", "a/b", &key]).fails(22, "bad type name");
    admin.on(&node, &["allow", "_ss-nodes", &key]).fails(22, "built in");
    admin.on(&node, &["allow", "t", &key, &key, "--own-key", "a"]).fails(22, "one node");
    assert_eq!(node.policy(), ["admin - -"]);
    let saved = format!("\u{feff} {}\r\n\r\n", admin.laptop.read("key").trim());
    for _ in 0..2 {
        node.feed(&["admin", "allow", "t", &key.to_uppercase(), "--key", "-"], &saved).ok();
        assert_eq!(node.policy(), ["admin - -", "allow t -", "protect t -"]);
    }
    admin.on(&node, &["allow", "t", &key, "--own-key", "alice"]).fails(22, "may write every key");
    assert!(
        admin
            .on(&node, &["revoke", &admin.laptop.identity()])
            .stderr
            .contains("no type had allowed")
    );
    node.configure(&format!("list admin_key '{}'", admin.laptop.read("key").trim()));
    node.run(&["admin", "show"]).fails(78, "list admin_key is wrong");
}

#[test]
fn protecting_keeps_the_data_of_both_kinds_and_only_allowed_nodes_write_on() {
    let admin = Admin::new();
    let nodes @ [alice, bob, carol] = &admin.line();
    let (_alices, bobs) = (alice.start(), bob.start());
    bob.insert(r#"{"old":1,"gone":1}"#);
    bob.run(&["set", "t", "old", "1", "--wait-all"]).ok();
    bob.run(&["multiwriter", "remove", "t", "gone", "--wait-all"]).ok();
    let first = admin.on(alice, &["allow", "t", &alice.identity(), "--wait-all"]);
    assert!(first.ok().is_empty() && first.stderr.contains("its 3 entries are kept"));
    let remedy = format!("shared-state admin allow t {} --key FILE", bob.identity());
    for command in
        ["multiwriter set t k 1", "set t k 1", "remove t old", "multiwriter drop t", "purge t"]
    {
        bob.sh(&format!("shared-state {command}")).fails(77, &remedy);
    }
    bob.run(&["multiwriter", "set", "free", "k", "1"]).ok();
    alice.insert(r#"{"new":2}"#);
    alice.feed(&["insert", "t"], entries(200, "x", 10)).ok();
    let _carols = carol.start();
    carol.wait_for_values(r#"{"new":2,"old":1}"#);
    wait_until("it has both", || {
        carol.run(&["get", "t", "--values"]).json().as_object().unwrap().len() == 201
    });
    wait_until("it is named", || carol.policy() == ["admin - -", "allow t alice", "protect t -"]);
    bobs.stop();
    assert_eq!(bob.values(), r#"{"new":2,"old":1}"#);
    assert!(nodes.iter().all(|node| node.refusals() == 0 && node.conflicts().is_empty()));
}

#[test]
#[cfg(feature = "upstream-peers")]
fn every_way_in_refuses_what_is_not_signed_and_counts_it_once() {
    use crate::{REGISTERED, wire};

    let (admin, node) = (Admin::new(), Node::new("alice"));
    node.configure(&format!("{}{REGISTERED}", admin.option));
    let other = Node::new("bob");
    other.set("imported", "1");
    admin.on(&node, &["allow", "t", &other.identity()]).ok();
    let daemon = node.start();
    let lua = |fields: &str| format!(r#"{{"lua":{{{fields},"author":"x","data":1}}}}"#);
    let cpp = r#"{"stateSlice":[{"key":"cpp","value":{"mAuthor":"x","mTtl":{"xint64":600,"xstr64":"600"},"mData":1}}]}"#;
    for round in 0..2 {
        let frame = wire::frame(0, &wire::entries("t", &[wire::record("native", "1")]));
        wire::say(&node, &[wire::greeting(7 + round, 1), frame].concat());
        wire::say(&node, &wire::cpp_call(cpp));
        node.feed(&["reqsync", "t"], lua(r#""bleachTTL":30"#)).ok();
        node.feed(
            &["multiwriter", "reqsync", "t"],
            lua(r#""changes":1,"fortune":7,"lastModified":1"#),
        )
        .ok();
        wait_until("all four are counted", || node.refusals() == 4);
    }
    node.wait_for_problem("entries were refused, the last one");
    let message = json!({"data_type": "t", "json": {"ubus": 1}}).to_string();
    for (object, method) in
        [("shared-state", "insertIntoSharedStateMultiWriter"), ("shared-state-async", "insert")]
    {
        assert_eq!(node.feed(&["rpcd", object, "call", method], &message).json()["error"], 77);
    }
    let export = other.run(&["export"]).ok();
    assert!(node.feed(&["import"], &export).ok().starts_with("imported 0 of 1"));
    node.feed(&["import", "--overwrite"], &export).fails(77, "is protected");
    assert_eq!([node.values(), node.run(&["get", "t", "--values"]).ok()], ["{}"; 2]);
    assert_eq!((node.refusals(), daemon.logged("entries were refused")), (4, 1));
}

#[test]
fn a_node_can_be_held_to_its_own_key() {
    let (admin, node) = (Admin::new(), Node::new("alice"));
    node.configure(&admin.option);
    admin.on(&node, &["allow", "t", &node.identity(), "--own-key", "alice"]).ok();
    node.try_set("alice").ok();
    node.feed(&["multiwriter", "insert", "t"], r#"{"alice":2,"bob":2}"#)
        .fails(77, "'bob' would be refused");
    node.run(&["multiwriter", "drop", "t"]).fails(77, "may write only its own key");
    node.configure(&format!("{}option hostname bob", admin.option));
    node.run(&["multiwriter", "set", "t", "alice", "3"]).fails(77, "may not write that key");
    assert_eq!(node.values(), r#"{"alice":1}"#);
}

#[test]
fn a_node_without_the_administrators_key_relays_all_and_its_own_writes_go_no_further() {
    let admin = Admin::new();
    let nodes @ [alice, bob, carol] = &line([&admin.option, "", &admin.option]);
    let [_alices, mut bobs, _carols] = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    admin.on(alice, &["allow", "t", &alice.identity(), &carol.identity(), "--wait-all"]).ok();
    for (node, value) in [(alice, r#"{"a":1,"b":2}"#), (carol, "3"), (alice, r#"{"b":2,"a":1}"#)] {
        node.run(&["multiwriter", "set", "t", "k", value, "--wait-all"]).ok();
    }
    bob.run(&["multiwriter", "set", "t", "unsigned", "1", "--wait=1"]).fails(110, "turned down");
    assert_eq!([alice.values(), carol.values()], [r#"{"k":{"b":2,"a":1}}"#; 2]);
    bob.configure(&(alice.as_peer() + &admin.option));
    bobs.reload();
    bob.wait_for_values(&alice.values());
    wait_until("it is listed", || alice.conflicts().iter().any(|row| row["key"] == "unsigned"));
    alice.wait_for_nodes(&ALL);
}

#[test]
fn what_a_revoked_node_displaced_or_dropped_comes_back_over_a_reboot() {
    for attack in ["set t mine stolen", "remove t --all", "drop t"] {
        let admin = Admin::new();
        let nodes @ [alice, bob, carol] = &admin.line();
        let [alices, bobs, carols] = nodes.each_ref().map(Node::start);
        alice.wait_for_nodes(&ALL);
        admin.on(alice, &["allow", "t", &bob.identity(), &carol.identity(), "--wait-all"]).ok();
        carol.run(&["multiwriter", "set", "t", "before", "1", "--wait-all"]).ok();
        alices.stop();
        admin.on(alice, &["revoke", &carol.identity()]).ok();
        bob.run(&["multiwriter", "set", "t", "mine", "2", "--wait"]).ok();
        carol.run(&["nodes", "forget", "alice"]).ok();
        carol.sh(&format!("shared-state multiwriter {attack} --wait-all")).ok();
        carol.run(&["multiwriter", "set", "t", "after", "3", "--wait-all"]).ok();
        assert!(!bob.values().contains(r#""mine":2"#));
        drop((bobs, carols));
        let daemons = (alice.start(), bob.start());
        let kept = r#"{"before":1,"mine":2}"#;
        [alice, bob].iter().for_each(|node| node.wait_for_values(kept));
        let _carols = carol.start();
        carol.wait_for_values(kept);
        carol.try_set("k").fails(77, "this node is revoked");
        admin.on(alice, &["allow", "t", &carol.identity()]).fails(22, "is revoked");
        daemons.1.stop();
        assert!(!bob.read(&format!("{FLASH}/t.json")).contains("after"), "{attack}");
        assert_eq!(bob.values(), kept);
    }
}

#[test]
fn of_two_administrators_who_work_apart_the_revocation_wins_and_an_old_policy_changes_nothing() {
    let (first, second, thief) = (Admin::new(), Admin::new(), Node::new("thief").identity());
    let both = first.option.clone() + &second.option;
    let (alice, bob) = pair(&both, &both);
    first.on(&alice, &["allow", "t", &alice.identity()]).ok();
    first.on(&alice, &["revoke", &bob.identity()]).ok();
    second.on(&bob, &["allow", "t", &bob.identity(), &thief]).ok();
    bob.set("k", "1");
    bob.sh(&format!("cp -r {FLASH} backup")).ok();
    let _alices = alice.start();
    for _ in 0..2 {
        let bobs = bob.start();
        wait_until("both agree", || alice.policy().len() == 7 && alice.policy() == bob.policy());
        bob.wait_for_values("{}");
        drop(bobs);
        bob.sh(&format!("rm -r {FLASH} && cp -r backup {FLASH}")).ok();
    }
    assert_eq!(alice.values(), "{}");
}

#[test]
fn discarding_a_nodes_writes_brings_back_what_they_replaced() {
    let admin = Admin::new();
    let (alice, bob) = pair(&admin.option, &admin.option);
    alice.set("k", "1");
    let _daemons = (alice.start(), bob.start());
    alice.wait_for_nodes(&ALL[..2]);
    admin.on(&alice, &["allow", "t", &bob.identity(), "--wait-all"]).ok();
    bob.feed(&["multiwriter", "insert", "t", "--wait-all"], r#"{"k":2,"junk":2}"#).ok();
    admin.on(&alice, &["revoke", &bob.identity(), "--discard"]).ok();
    [&alice, &bob].iter().for_each(|node| node.wait_for_values(r#"{"k":1}"#));
}

#[test]
fn an_allowed_node_purges_and_drops_on_every_node() {
    let admin = Admin::new();
    let nodes @ [alice, bob, carol] = &line([&admin.option, "", &admin.option]);
    let _daemons = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    admin.on(alice, &["allow", "t", &alice.identity(), "--wait-all"]).ok();
    alice.insert(r#"{"kept":1,"gone":1}"#);
    alice.run(&["multiwriter", "remove", "t", "gone", "--wait-all"]).ok();
    alice.run(&["purge", "t", "--wait-all"]).ok();
    assert!(nodes.iter().all(|node| node.slots() == 1));
    alice.run(&["multiwriter", "drop", "t", "--wait-all"]).ok();
    assert!(nodes.iter().all(|node| node.slots() == 0));
    alice.run(&["multiwriter", "set", "t", "gone", "2", "--wait-all"]).ok();
    assert_eq!([bob.values(), carol.values()], [r#"{"gone":2}"#; 2]);
}

#[test]
fn an_administrators_key_is_replaced_without_losing_the_policy() {
    let (old, new, node) = (Admin::new(), Admin::new(), Node::new("alice"));
    node.set("unsigned", "1");
    node.configure(&(old.option.clone() + &new.option));
    old.on(&node, &["allow", "t", &node.identity()]).ok();
    node.set("signed", "1");
    old.on(&node, &["revoke", &node.identity()]).ok();
    new.on(&node, &["sign"]).ok();
    node.configure(&new.option);
    assert_eq!(node.policy(), ["admin - -", "allow t -", "protect t -", "revoke - -"]);
    assert_eq!(node.values(), r#"{"signed":1,"unsigned":1}"#);
    node.try_set("k").fails(77, "revoked");
    old.on(&node, &["sign"]).fails(77, "lacks list admin_key");
}

/// Alice takes what bob has written, and then a thief's script that ends in a drop. She revokes him alone.
fn after_theft(written: &str, script: &str) -> Node {
    let admin = Admin::new();
    let nodes = admin.line();
    let [alice, bob, thief] = &nodes;
    let daemons = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    admin.on(alice, &["allow", "t", &bob.identity(), &thief.identity(), "--wait-all"]).ok();
    bob.feed(&["multiwriter", "insert", "t", "--wait-all"], written).ok();
    thief.sh(script).ok();
    alice.wait_for_values("{}");
    // Until then, all that was dropped could come back from the journal.
    alice.run(&["compact"]).ok();
    drop(daemons);
    admin.on(alice, &["revoke", &thief.identity(), "--discard"]).ok();
    let [alice, ..] = nodes;
    alice
}

#[test]
fn a_value_that_was_overwritten_and_then_dropped_comes_back_without_its_writer() {
    let script = "shared-state multiwriter set t k 2 --wait-all && \
                  shared-state multiwriter drop t --wait-all";
    assert_eq!(after_theft(r#"{"k":1}"#, script).values(), r#"{"k":1}"#);
}

#[test]
fn all_of_a_large_drop_comes_back_when_its_signer_is_revoked() {
    let alice = after_theft(&entries(600, "k", 1), "shared-state multiwriter drop t --wait-all");
    assert_eq!((alice.values(), alice.lost()), (entries(600, "k", 1), json!([])));
}

#[test]
fn values_that_honest_nodes_replaced_long_ago_make_way_for_those_that_a_thief_has_dropped() {
    let admin = Admin::new();
    let nodes @ [alice, bob, thief] = &admin.line();
    let _daemons = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    let keys = nodes.each_ref().map(Node::identity);
    admin.on(alice, &["allow", "t", &keys[0], &keys[1], &keys[2], "--wait-all"]).ok();
    for (round, writer) in [alice, bob].into_iter().cycle().take(6).enumerate() {
        let values = entries(100, &round.to_string(), 3000);
        writer.feed(&["multiwriter", "insert", "t", "--wait-all"], values).ok();
    }
    thief.mw("drop t --wait-all").ok();
    admin.on(thief, &["revoke", &keys[2], "--discard"]).ok();
    // The thief's node keeps none as its own, and has room for about one round.
    assert_eq!(thief.values(), entries(100, "5", 3000));
}

#[test]
fn a_drop_does_not_ask_for_another_because_a_node_keeps_its_displaced_write() {
    let admin = Admin::new();
    let nodes @ [alice, bob, _] = &admin.line();
    let _daemons = nodes.each_ref().map(Node::start);
    alice.wait_for_nodes(&ALL);
    admin.on(alice, &["allow", "t", &alice.identity(), &bob.identity(), "--wait-all"]).ok();
    bob.mw("set t k 1 --wait-all").ok();
    alice.mw("set t k 2 --wait-all").ok();
    wait_until_in_step(&nodes.each_ref());
    let dropped = alice.mw("drop t");
    assert_eq!((dropped.code, dropped.stderr.as_str()), (Some(0), ""));
}

#[test]
fn a_drop_ends_the_values_that_it_saw_although_a_thief_was_about_to_replace_them() {
    let admin = Admin::new();
    let nodes @ [alice, bob, thief] = &crate::mesh::strangers();
    let link = crate::support::Link::new(thief, alice);
    alice.configure(&admin.option);
    bob.configure(&(alice.as_peer() + &admin.option));
    thief.configure(&(link.as_peer() + &admin.option));
    let (keys, _daemons) =
        (nodes.each_ref().map(Node::identity), nodes.each_ref().map(Node::start));
    admin.on(alice, &["allow", "t", &keys[0], &keys[1], &keys[2]]).ok();
    bob.insert(&entries(300, "x", 1));
    crate::mesh::all_have(&nodes.each_ref(), 300);
    link.fail_after(80 << 10);
    thief.insert(&crate::noise(300, 1000));
    wait_until("his first values have come", || {
        link.has_failed() && alice.shown("t")["0000"] != "x"
    });
    alice.mw("drop t").ok();
    admin.on(alice, &["revoke", &keys[2], "--discard"]).ok();
    assert_eq!((&alice.shown("t")["0000"], alice.shown("t").get("0299")), (&json!("x"), None));
}

#[test]
fn a_drop_that_may_yet_be_revoked_settles_no_conflict() {
    let (admin, node) = (Admin::new(), Node::new("alice"));
    node.configure(&admin.option);
    let stolen = node.identity();
    admin.on(&node, &["allow", "t", &stolen]).ok();
    node.set("k", "2");
    admin.on(&node, &["revoke", &stolen, "--discard"]).ok();
    node.sh("rm etc/shared-state/identity").ok();
    admin.on(&node, &["allow", "t", &node.identity()]).ok();
    node.try_set("other").ok();
    node.run(&["multiwriter", "drop", "t"]).ok();
    assert_eq!((node.slots(), node.lost()), (0, json!([["k", 2]])));
}

#[test]
fn no_counter_is_too_high_for_a_write_that_has_seen_it() {
    let (admin, node) = (Admin::new(), Node::new("alice"));
    node.configure(&admin.option);
    let high = r#"{"k":{"changes":2000000000,"fortune":7,"lastModified":1,"author":"x","data":2}}"#;
    node.feed(&["multiwriter", "reqsync", "t"], high).ok();
    admin.on(&node, &["allow", "t", &node.identity()]).ok();
    assert_eq!(node.values(), r#"{"k":2}"#);
    node.try_set("k").ok();
    assert_eq!((node.values(), node.lost()), (r#"{"k":1}"#.into(), json!([])));
}

#[test]
fn a_list_that_was_published_alike_outlasts_the_revocation_of_its_first_publisher() {
    let admin = Admin::new();
    let (alice, bob) = pair(&admin.option, &admin.option);
    let _daemons = (alice.start(), bob.start());
    alice.wait_for_nodes(&ALL[..2]);
    admin.on(&alice, &["allow", "t", &alice.identity(), &bob.identity(), "--wait-all"]).ok();
    let authors = || {
        let all = alice.run(&["get", "t"]).ok();
        ["alice", "bob"].map(|author| all.matches(author).count())
    };
    bob.feed(&["insert", "t", "--wait-all"], entries(200, "k", 1)).ok();
    alice.feed(&["insert", "t"], entries(200, "k", 1)).ok();
    assert_eq!(authors(), [0, 200]);
    admin.on(&alice, &["revoke", &bob.identity(), "--discard"]).ok();
    wait_until("alice's insert is made", || authors() == [200, 0]);
}

#[test]
fn an_allowed_nodes_write_holds_although_it_had_not_reached_the_node_that_protects_its_type() {
    let admin = Admin::new();
    let (alice, bob) = pair(&admin.option, &admin.option);
    alice.set("known", "1");
    bob.set("on its way", "2");
    admin.on(&alice, &["allow", "t", &alice.identity(), &bob.identity()]).ok();
    let _daemons = (alice.start(), bob.start());
    all_show(&[&alice, &bob], json!({"known": 1, "on its way": 2}), json!([]));
}

#[test]
fn a_large_protected_type_can_be_purged_again_and_again_in_the_same_room() {
    let admin = Admin::new();
    let (alice, bob) = pair(&admin.option, &admin.option);
    let _daemons = (alice.start(), bob.start());
    wait_until_in_step(&[&alice, &bob]);
    admin.on(&alice, &["allow", "t", &alice.identity(), "--wait-all"]).ok();
    // Every other write is replaced, so that the live ones make no long range.
    alice.insert(&entries(10_000, "x", 1));
    let every_other = (0..10_000).step_by(2).map(|key| (format!("{key:04}"), json!("y")));
    alice.insert(&every_other.collect::<Value>().to_string());
    wait_until_in_step(&[&alice, &bob]);
    let purge = |round: usize| {
        alice.mw(&format!("remove t {:04} --wait-all", round * 2 + 1)).ok();
        assert_eq!(alice.mw("purge t").ok(), "purged 1 tombstone", "round {round}");
    };
    let stored = || {
        alice.run(&["compact"]).ok();
        alice.sh(&format!("cat {FLASH}/* | wc -c")).json().as_u64().unwrap()
    };
    purge(0);
    let first = stored();
    (1..80).for_each(purge);
    let last = stored();
    assert!(last < first + 50_000, "{first} bytes, and then {last}");
    all_have(&[&alice, &bob], 10_000 - 80);
}

#[test]
fn a_type_of_nine_thousand_entries_is_protected_and_its_signer_revoked_without_a_loss() {
    let admin = Admin::new();
    let nodes @ [alice, bob, carol] = &admin.line();
    let _daemons = (alice.start(), bob.start());
    alice.insert(&entries(9000, "x", 1));
    all_have(&[alice, bob], 9000);
    admin.on(alice, &["allow", "t", &bob.identity(), "--wait-all"]).ok();
    bob.insert(&entries(9000, "y", 1).replace(r#"":"#, r#" signed":"#));
    all_have(&[alice, bob], 18_000);
    admin.on(alice, &["revoke", &bob.identity(), "--wait-all"]).ok();
    bob.try_set("k").fails(77, "this node is revoked");
    let _carols = carol.start();
    all_have(&nodes.each_ref(), 18_000);
}
