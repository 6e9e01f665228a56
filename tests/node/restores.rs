//! A node whose store comes from the past, or from another node, moves nobody backwards.

use crate::support::Node;
use crate::{FLASH, pair};

/// Has alice write, keep a copy of her store, and then write again for bob to see. `go_back` gets
/// her while her daemon is down. Returns her, once the two agree again.
fn after_going_back(go_back: impl Fn(&Node)) -> Node {
    let (alice, bob) = pair("", "");
    let (_bobs, alices) = (bob.start(), alice.start());
    alice.set("portal", "old");
    alice.set("voucher", "x");
    alice.sh("cp -a etc/shared-state backup").ok();
    alice.set("portal", "new");
    alice.remove("voucher");
    bob.wait_for_values(r#"{"portal":"new"}"#);
    drop(alices);
    go_back(&alice);
    let _alices = alice.start();
    alice.run(&["multiwriter", "sync", "t", &bob.address.to_string()]).ok();
    assert_eq!([alice.values(), bob.values()], [r#"{"portal":"new"}"#; 2]);
    alice
}

#[test]
fn a_node_that_is_restored_from_a_backup_takes_its_own_later_writes_back() {
    after_going_back(|alice| {
        _ = alice.sh("rm -r etc/shared-state var; mv backup etc/shared-state").ok()
    });
}

#[test]
fn a_flipped_bit_anywhere_in_the_journal_undoes_nothing_and_status_names_the_file() {
    for eighth in 0..8 {
        let alice = after_going_back(|alice| {
            let path = alice.path(format!("{FLASH}/t.journal"));
            let mut journal = std::fs::read(&path).unwrap();
            let place = journal.len() * eighth / 8 + 9;
            journal[place] ^= 4;
            std::fs::write(path, journal).unwrap();
        });
        alice.wait_for_problem("t.journal");
    }
}

#[test]
fn a_write_after_a_reflash_wins_although_it_was_made_before_the_daemon_started() {
    let (alice, bob) = pair("", "");
    let (_bobs, alices) = (bob.start(), alice.start());
    (1..=5).for_each(|value| alice.set("k", &value.to_string()));
    bob.wait_for_values(r#"{"k":5}"#);
    drop(alices);
    alice.sh("rm -r etc/shared-state var").ok();
    alice.set("k", "0");
    let _alices = alice.start();
    bob.wait_for_values(r#"{"k":0}"#);
}

#[test]
fn among_clones_of_one_store_a_change_holds_and_status_reports_the_shared_name() {
    let clones = [2, 3, 4].map(|host| Node::at("LiMe", [127, 0, 0, host].into()));
    let [first, middle, last] = &clones;
    first.insert(r#"{"changed":0,"removed":0}"#);
    for clone in [middle, last] {
        clone.sh(&format!("cp -a {} etc/", first.path("etc/shared-state").display())).ok();
    }
    middle.configure(&(first.as_peer() + &last.as_peer()));
    let _daemons = [first, last, middle].map(Node::start);
    last.remove("removed");
    for (value, writer) in clones.iter().cycle().take(9).enumerate() {
        writer.set("changed", &(value + 1).to_string());
        let expected = format!(r#"{{"changed":{}}}"#, value + 1);
        clones.iter().for_each(|clone| clone.wait_for_values(&expected));
    }
    clones.iter().for_each(|clone| clone.wait_for_problem("is also called LiMe"));
}
