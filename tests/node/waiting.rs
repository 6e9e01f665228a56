//! `--wait` and `--wait-all` exit 0 only if the write or the removal holds, or is listed.

use serde_json::json;

use crate::mesh::{all_have, all_show, wait_until_in_step};
use crate::support::{Daemon, Node, Running, wait_until};
use crate::{entries, pair};

/// Both hold `gate` as `closed`. While they are apart, bob inserts `news`, and alice begins
/// `command`. It has to succeed once he is back.
fn across_a_cut(news: &str, command: &str) -> (Node, Node, [Daemon; 2]) {
    let (alice, bob) = pair("", "");
    let (alices, bobs) = (alice.start(), bob.start());
    bob.set("gate", "closed");
    all_have(&[&alice, &bob], 1);
    bobs.stop();
    alices.stop();
    bob.insert(news);
    // It accepts and says nothing, so a round of `--wait` stays in the daemon.
    let frozen = std::net::TcpListener::bind(bob.address).unwrap();
    let alices = alice.start();
    let line = format!("exec shared-state multiwriter {command}");
    let mut waiting = Running::start(alice.command("sh").args(["-c", &line]), "");
    wait_until("the daemon has the command", || alices.commands() == 1);
    // Writes take their turns, so the command's is over after this one.
    alice.mw("set other k 1").ok();
    assert!(waiting.is_running(), "{command}: {}", waiting.stderr());
    // Closing is not enough while another test's child holds a copy, between its fork and its exec.
    socket2::SockRef::from(&frozen).shutdown(std::net::Shutdown::Both).unwrap();
    let bobs = bob.start();
    waiting.finish().ok();
    (alice, bob, [alices, bobs])
}

#[test]
fn a_confirmed_write_of_the_value_that_a_cut_off_node_shows_holds_or_is_listed() {
    let insert = |flag| format!("insert t {flag} <<end\n{}\nend", json!({"gate": "closed"}));
    let set = |flag| format!("set t gate closed {flag}");
    for command in [set("--wait-all"), set("--wait"), insert("--wait-all"), insert("--wait")] {
        let (alice, bob, _daemons) = across_a_cut(r#"{"gate":"open"}"#, &command);
        wait_until_in_step(&[&alice, &bob]);
        let shown = alice.shown("t");
        let other = if shown["gate"] == "open" { "closed" } else { "open" };
        all_show(&[&alice, &bob], shown, json!([["gate", other]]));
    }
}

#[test]
fn a_confirmed_removal_takes_a_key_that_had_not_reached_its_node() {
    for flag in ["--wait-all", "--wait"] {
        let (alice, bob, _daemons) =
            across_a_cut(r#"{"guest":1}"#, &format!("remove t guest {flag}"));
        assert_eq!([alice.values(), bob.values()], [r#"{"gate":"closed"}"#; 2], "{flag}");
        all_show(&[&alice, &bob], json!({"gate": "closed"}), json!([]));
    }
}

#[test]
fn a_removal_too_large_for_its_tombstones_fails_if_an_edit_has_kept_a_key() {
    let (alice, bob) = pair("option max_state_kib 256", "");
    alice.insert(&entries(400, "x", 1));
    bob.feed(&["import"], alice.run(&["export"]).ok()).ok();
    bob.set("0399", "edited");
    let alices = alice.start();
    let line = "exec shared-state multiwriter remove t --all --wait-all";
    let mut waiting = Running::start(alice.command("sh").args(["-c", line]), "");
    alice.wait_for_values("{}");
    let _daemons = (alices, bob.start());
    waiting.finish().fails(75, "1 keys such as '0399' stay");
}

#[test]
fn a_confirmed_expiring_write_outlasts_a_crash_however_large_the_state() {
    for flag in ["--wait", "--wait-all"] {
        let (alice, bob) = crate::pair("", "");
        let daemons = [bob.start(), alice.start()];
        alice.wait_for_nodes(&crate::nodes::ALL[..2]);
        alice.feed(&["insert", "large"], crate::entries(1500, "x", 1000)).ok();
        let has_it_all = || bob.run(&["get", "large", "--values"]).ok().len() > 1_500_000;
        crate::support::wait_until("bob has over 1 MiB", has_it_all);
        alice.run(&["set", "leases", "k", "1", flag]).ok();
        drop(daemons);
        assert_eq!(bob.run(&["get", "leases", "--values"]).ok(), r#"{"k":1}"#);
    }
}
