//! How often hooks run, what they are told, and what becomes of their jobs and their failures.

use std::time::Instant;

use crate::hooks::{ASYNC, LUA, RECORD, install, wait_for_runs};
use crate::support::{Node, Running, wait_until};
use crate::{BLOCK, with_and_without_daemon};

#[test]
fn a_stream_of_changes_runs_a_hook_at_once_then_with_pauses_and_last_on_the_final_state() {
    let node = Node::new("alice");
    install(&node, ASYNC, RECORD);
    let (_daemon, began) = (node.start(), Instant::now());
    node.run(&["set", "t", "k", "0"]).ok();
    wait_for_runs(&node, &[r#"{"k":0}"#]);
    for value in 1..40 {
        node.run(&["set", "t", "k", &value.to_string()]).ok();
    }
    wait_until("the hook has the last", || node.read("runs").ends_with("{\"k\":39}\n"));
    // However slow this machine is, no pause is shorter than a second.
    let runs = node.read("runs").lines().count() as u64;
    assert!(runs <= began.elapsed().as_secs() + 1, "{runs} runs in {:?}", began.elapsed());
}

#[test]
fn a_hook_is_told_the_type_the_reason_and_the_changed_keys() {
    let report = r#"printf '%s\n' "$SHARED_STATE_TYPE $SHARED_STATE_REASON ${SHARED_STATE_KEYS-any}" \
                    >>"$SHARED_STATE_ROOT/runs""#;
    let change = r#"t change ["$(a) b","c\nd"]"#;
    with_and_without_daemon(|node| {
        install(node, LUA, report);
        node.insert(r#"{"$(a) b":1,"c\nd":2}"#);
        wait_for_runs(node, &[change]);
    });
    let node = Node::new("alice");
    node.run(&["set", "t", "k", "1"]).ok();
    install(&node, LUA, report);
    let mut daemon = node.start();
    wait_for_runs(&node, &["t start any"]);
    daemon.reload();
    wait_for_runs(&node, &["t start any", "t reload any"]);
    node.run(&["set", "t", "k", "1", "--ttl", "1"]).ok();
    wait_for_runs(&node, &["t start any", "t reload any", r#"t expiry ["k"]"#]);
}

#[test]
fn a_hooks_background_job_outlives_it_and_can_write_to_its_error_output() {
    let job =
        format!("({BLOCK}; echo done >&2 && touch finished) &\ntouch \"$SHARED_STATE_ROOT/ran\"");
    with_and_without_daemon(|node| {
        install(node, LUA, &job);
        node.script(&format!("{LUA}/next"), r#"touch "$SHARED_STATE_ROOT/next""#);
        node.set("k", "1");
        wait_until("the hook has ended", || node.path("next").exists());
        node.write("go", "");
        wait_until("its job has finished", || node.path("finished").exists());
    });
}

#[test]
fn every_line_that_a_hook_or_its_job_writes_to_dev_stderr_is_logged() {
    let node = Node::new("alice");
    let mut daemon = node.start();
    let job = format!("({BLOCK}; echo third >/dev/stderr) &");
    install(&node, LUA, &format!("echo first >/dev/stderr; echo second >/dev/stderr\n{job}"));
    node.set("k", "1");
    daemon.wait_for_log("hook: second");
    node.write("go", "");
    daemon.wait_for_log("hook: third");
    assert_eq!(daemon.logged("hook: first"), 1);
}

#[test]
fn a_failed_hook_runs_again_without_a_change_and_the_others_do_not() {
    let node = Node::new("alice");
    let _daemon = node.start();
    install(
        &node,
        LUA,
        r#"cd "$SHARED_STATE_ROOT"; test -e mended && echo "$SHARED_STATE_REASON" >why"#,
    );
    node.script(&format!("{LUA}/other"), r#"echo once >>"$SHARED_STATE_ROOT/runs""#);
    node.set("k", "1");
    node.wait_for_problem("hooks/t/hook failed");
    node.write("mended", "");
    node.wait_until_healthy();
    assert_eq!([node.read("why"), node.read("runs")], ["retry\n", "once\n"]);
}

#[test]
fn a_hook_or_a_publisher_that_is_not_executable_is_named() {
    let node = Node::new("alice");
    let _daemon = node.start();
    node.write(&format!("{LUA}/.disabled"), "");
    for file in [format!("{LUA}/a"), format!("{ASYNC}/b"), "etc/shared-state/publishers/c".into()] {
        node.write(&file, "#!/bin/sh\n");
        node.wait_for_problem(&format!("{file} is not executable"));
        node.sh(&format!("chmod +x {file}")).ok();
        assert_eq!(node.problems(), [""; 0]);
    }
}

#[test]
fn a_hook_does_not_run_while_sighup_would_end_a_dnsmasq_that_is_starting() {
    let node = Node::new("alice");
    // The namespace ends this dnsmasq with the test. A shell cannot trap a signal that came ignored,
    // as under `nohup`.
    let boot = r#"env --default-signal=HUP usr/bin/dnsmasq & echo $! >pid
                  until [ -e blocked ]; do sleep 0.05; done
                  exec shared-state daemon"#;
    let handles = "trap 'touch reread' HUP; while :; do sleep 0.05; done";
    node.script("usr/bin/dnsmasq", &format!("{BLOCK}\n{handles}"));
    install(&node, LUA, r#"kill -HUP "$(cat "$SHARED_STATE_ROOT/pid")""#);
    let own_processes = ["-Urpf", "--mount-proc", "--kill-child", "sh", "-c", boot];
    let daemon = Running::start(node.command("unshare").args(own_processes), "");
    wait_until("the daemon listens", || daemon.stderr().contains("Listening"));
    node.set("k", "1");
    let owed = node.path("var/run/shared-state/hooks-multiwriter-t.owed");
    wait_until("the hook's turn has come", || !owed.exists());
    node.set("k", "2");
    node.write("go", "");
    wait_until("dnsmasq has taken the signal", || node.path("reread").exists());
}
