//! When hooks run, what they get, and that they hold nobody up.

use crate::support::{Node, wait_for, wait_until};
use crate::{BLOCK, REGISTERED, pair, with_and_without_daemon};

pub const LUA: &str = "etc/shared-state/hooks/t";
pub const ASYNC: &str = "usr/share/shared-state/hooks/t";
/// Adds the hook's input to the file `runs`.
pub const RECORD: &str = r#"cat >>"$SHARED_STATE_ROOT/runs""#;

pub fn install(node: &Node, folder: &str, body: &str) {
    node.script(&format!("{folder}/hook"), body);
}

/// Waits until the inputs of all runs so far are `expected`.
#[track_caller]
pub fn wait_for_runs(node: &Node, expected: &[&str]) {
    let enough = |runs: &String| runs.matches('\n').count() >= expected.len();
    let runs = wait_for("the hook has run", || Some(node.read("runs")).filter(enough));
    assert_eq!(runs.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn each_folder_gets_its_shape_with_no_arguments_and_no_other_descriptors() {
    with_and_without_daemon(|node| {
        let report = r#"echo "$# $(ls /proc/self/fd | xargs) $(cat)" >>"$SHARED_STATE_ROOT/runs""#;
        install(node, LUA, report);
        install(node, ASYNC, report);
        node.sh("shared-state set t k 1 7</dev/null").ok();
        // The fourth descriptor is the one that `ls` reads.
        let lua = r#"0 0 1 2 3 {"k":{"bleachTTL":30,"author":"alice","data":1}}"#;
        wait_for_runs(node, &[lua, r#"0 0 1 2 3 {"k":1}"#]);
    });
}

#[test]
fn a_multiwriter_hook_sees_no_removed_keys() {
    with_and_without_daemon(|node| {
        install(node, LUA, RECORD);
        node.set("k", "1");
        let first = node.run(&["multiwriter", "get", "t"]).ok();
        wait_for_runs(node, &[&first]);
        node.run(&["multiwriter", "remove", "t", "k"]).ok();
        wait_for_runs(node, &[&first, "[]"]);
    });
}

#[test]
fn a_hook_of_an_expiring_type_gets_no_entry_without_data() {
    with_and_without_daemon(|node| {
        install(node, LUA, RECORD);
        node.feed(&["insert", "t"], r#"{"gone":1,"kept":2}"#).ok();
        wait_until("the hook has run", || node.read("runs").ends_with('\n'));
        std::fs::remove_file(node.path("runs")).unwrap();
        node.run(&["remove", "t", "gone"]).ok();
        wait_for_runs(node, &[r#"{"kept":{"bleachTTL":30,"author":"alice","data":2}}"#]);
    });
}

#[test]
fn a_peers_multiwriter_type_does_not_take_the_hooks_of_an_expiring_one_even_after_a_reboot() {
    let (alice, bob) = pair("", "");
    install(&alice, LUA, r#"grep -o '"data":[0-9]' >>"$SHARED_STATE_ROOT/runs""#);
    let (_bobs, alices) = (bob.start(), alice.start());
    alice.run(&["set", "t", "k", "1"]).ok();
    wait_for_runs(&alice, &[r#""data":1"#]);
    bob.set("k", "9");
    alice.wait_for_values(r#"{"k":9}"#);
    alice.run(&["set", "t", "k", "2"]).ok();
    wait_for_runs(&alice, &[r#""data":1"#, r#""data":2"#]);
    alices.stop();
    alice.sh("rm -r var runs").ok();
    let _alices = alice.start();
    alice.run(&["set", "t", "k", "3"]).ok();
    wait_until("the hook has the last", || alice.read("runs").contains(r#""data":3"#));
    assert!(!alice.read("runs").contains('9'));
}

#[test]
fn executables_run_in_order_under_their_own_path_even_after_one_fails() {
    with_and_without_daemon(|node| {
        node.script("target", r#"echo "${0#"$SHARED_STATE_ROOT"/}" >>"$SHARED_STATE_ROOT/runs""#);
        node.script(&format!("{LUA}/1-fails"), "exit 1");
        node.write(&format!("{LUA}/2-not-executable"), "echo");
        node.sh(&format!("ln -s $PWD/target {LUA}/4 && ln -s $PWD/target {LUA}/3")).ok();
        node.run(&["set", "t", "k", "1"]).ok();
        wait_for_runs(node, &[&format!("{LUA}/3"), &format!("{LUA}/4")]);
    });
}

#[test]
fn hooks_run_on_a_change_a_removal_and_an_expiry_but_not_on_a_refresh() {
    let node = Node::new("alice");
    let _daemon = node.start();
    install(&node, ASYNC, RECORD);
    let runs = [r#"{"k":1}"#, r#"{"k":2}"#, "{}", r#"{"k":3}"#, "{}"];
    for (index, commands) in [
        "set t k 1",
        "set t k 1; set t k 1; set t k 2",
        "remove t k",
        "set t k 3",
        "set t k 3 --ttl 1",
    ]
    .into_iter()
    .enumerate()
    {
        commands
            .split("; ")
            .for_each(|command| _ = node.sh(&format!("shared-state {command}")).ok());
        wait_for_runs(&node, &runs[..=index]);
    }
}

#[test]
fn hooks_of_types_with_entries_run_at_start_on_reload_and_after_publishing() {
    let node = Node::new("alice");
    node.run(&["set", "t", "k", "1"]).ok();
    install(&node, ASYNC, RECORD);
    install(&node, "usr/share/shared-state/hooks/empty", RECORD);
    let (mut daemon, state) = (node.start(), r#"{"k":1}"#);
    wait_for_runs(&node, &[state]);
    daemon.reload();
    wait_for_runs(&node, &[state; 2]);
    node.sh("shared-state-publish-all").ok();
    wait_for_runs(&node, &[state; 3]);
}

#[test]
fn a_slow_hook_holds_nobody_up_and_a_burst_folds_into_one_run_on_the_latest_state() {
    let (alice, bob) = pair("", "");
    install(&bob, ASYNC, &format!("{RECORD}\n{BLOCK}"));
    install(&bob, "etc/shared-state/hooks/other", r#"touch "$SHARED_STATE_ROOT/other""#);
    let _daemons = [bob.start(), alice.start()];
    alice.run(&["set", "t", "k", "0"]).ok();
    wait_until("the hook is under way", || bob.path("blocked").exists());
    for value in 1..=10 {
        bob.run(&["set", "t", "k", &value.to_string()]).ok();
    }
    alice.run(&["set", "other", "k", "1"]).ok();
    wait_until("another type's hook has run", || bob.path("other").exists());
    wait_until("alice has the last", || alice.run(&["get", "t", "k", "--values"]).ok() == "10");
    bob.write("go", "");
    wait_for_runs(&bob, &[r#"{"k":0}"#, r#"{"k":10}"#]);
}

#[test]
fn without_a_daemon_a_slow_hook_keeps_no_other_command_waiting() {
    let node = Node::new("alice");
    install(&node, ASYNC, &format!("{RECORD}\n{BLOCK}"));
    let mut first = crate::support::Running::start(
        node.command("shared-state").args(["set", "t", "k", "1"]),
        "",
    );
    wait_until("the hook is under way", || node.path("blocked").exists());
    node.run(&["set", "t", "k", "2"]).ok();
    node.write("go", "");
    first.finish().ok();
    wait_for_runs(&node, &[r#"{"k":1}"#, r#"{"k":2}"#]);
}

#[test]
fn a_hook_may_read_and_write_its_own_type_and_an_unchanged_value_ends_it() {
    with_and_without_daemon(|node| {
        node.configure(REGISTERED);
        let body = r#"shared-state-async set t copy "$(shared-state-async get t k)""#;
        install(node, ASYNC, &format!("{body}\n{RECORD}"));
        node.run(&["set", "t", "k", "1"]).ok();
        let runs =
            [r#"{"k":1}"#, r#"{"copy":1,"k":1}"#, r#"{"copy":1,"k":2}"#, r#"{"copy":2,"k":2}"#];
        wait_for_runs(node, &runs[..2]);
        node.run(&["set", "t", "k", "2"]).ok();
        wait_for_runs(node, &runs);
    });
}

#[test]
fn a_failing_hook_is_logged_and_shown_until_it_succeeds() {
    let node = Node::new("alice");
    let daemon = node.start();
    install(&node, LUA, r"printf 'no such \033[2Jfile\n' >&2; echo ignored; exit 3");
    node.set("k", "1");
    node.wait_for_problem("hooks/t/hook failed (exit status: 3)");
    assert_eq!(daemon.logged(r"hooks/t/hook: no such \u{1b}[2Jfile"), 1);
    assert_eq!(daemon.logged("ignored"), 0);
    install(&node, LUA, "true");
    node.set("k", "2");
    node.wait_until_healthy();
}

#[test]
fn the_problem_of_a_failing_hook_ends_when_the_hook_is_deleted() {
    let node = Node::new("alice");
    let _daemon = node.start();
    install(&node, LUA, "exit 3");
    node.set("k", "1");
    node.wait_for_problem("hooks/t/hook failed");
    std::fs::remove_dir_all(node.path(LUA)).unwrap();
    node.wait_until_healthy();
}

#[test]
fn a_hook_that_cannot_be_run_is_named() {
    let node = Node::new("alice");
    let _daemon = node.start();
    install(&node, LUA, "true");
    node.sh(&format!(r"sed -i 's/$/\r/' {LUA}/hook")).ok();
    node.set("k", "1");
    node.wait_for_problem("hooks/t/hook cannot be run");
}

#[test]
fn a_hook_is_ended_at_its_time_limit_and_what_it_left_in_the_background_is_spared() {
    let node = Node::new("alice");
    node.configure("option hook_timeout 2");
    let _daemon = node.start();
    install(&node, LUA, &format!("({BLOCK}; touch spared) &\nsleep 600"));
    node.set("k", "1");
    node.wait_for_problem("was ended after 2 s; raise option hook_timeout");
    node.write("go", "");
    wait_until("the background job has finished", || node.path("spared").exists());
}

#[test]
fn a_stop_does_not_wait_for_a_slow_hook() {
    let node = Node::new("alice");
    let daemon = node.start();
    install(&node, LUA, &format!("echo $$ >\"$SHARED_STATE_ROOT/pid\"\n{BLOCK}"));
    node.set("k", "1");
    wait_until("the hook is under way", || node.path("blocked").exists());
    daemon.stop();
    assert_ne!(node.sh("kill -0 $(cat pid)").code, Some(0));
}

#[test]
fn a_hook_that_ignores_a_large_input_and_floods_its_error_output_floods_no_log() {
    let node = Node::new("alice");
    let daemon = node.start();
    install(&node, LUA, "seq 100000 >&2; exit 1");
    node.feed(&["insert", "t"], format!(r#"{{"k":"{}"}}"#, "x".repeat(200_000))).ok();
    node.wait_for_problem("failed");
    assert!(daemon.log().lines().count() < 100);
}

#[test]
fn an_expiring_write_to_the_name_of_a_multiwriter_type_does_not_reach_its_hooks() {
    with_and_without_daemon(|node| {
        install(node, LUA, r#"grep -o '"data":[0-9]' >>"$SHARED_STATE_ROOT/runs""#);
        node.set("k", "1");
        wait_for_runs(node, &[r#""data":1"#]);
        node.run(&["set", "t", "k", "2"]).ok();
        node.set("k", "3");
        wait_for_runs(node, &[r#""data":1"#, r#""data":3"#]);
    });
}

#[test]
fn disabling_a_failing_hook_ends_its_problem() {
    let node = Node::new("alice");
    install(&node, LUA, "exit 3");
    let _daemon = node.start();
    node.set("k", "1");
    node.wait_for_problem("hooks/t/hook");
    node.sh(&format!("chmod -x {LUA}/hook")).ok();
    node.wait_until_healthy();
}

#[test]
fn an_expiring_entry_that_came_by_mistake_does_not_keep_the_hooks_once_it_has_gone() {
    let (alice, bob) = pair("", "");
    install(&bob, LUA, RECORD);
    let (_alices, bobs) = (alice.start(), bob.start());
    bob.run(&["set", "t", "k", "1", "--ttl", "1"]).ok();
    wait_until("it has expired", || bob.read("runs").ends_with("[]\n"));
    bobs.stop();
    bob.sh("rm -r var").ok();
    let _bobs = bob.start();
    alice.set("k", "2");
    wait_until("the hook has the multiwriter type", || bob.read("runs").contains(r#""data":2"#));
}
