//! `--wait-applied`.

use crate::line;
use crate::nodes::ALL;
use crate::support::{Daemon, Node, Output, wait_until};

const HOOK: &str = "etc/shared-state/hooks/t.multiwriter/apply";
/// It takes a while, and logs each value that it applies.
const APPLIES: &str = r#"cd "$SHARED_STATE_ROOT"; value=$(shared-state multiwriter get t k --raw); sleep 0.2; echo "$value" >>applied"#;

fn village(hooks: [&str; 3]) -> ([Node; 3], [Daemon; 3]) {
    let nodes = line(["", "", ""]);
    for (node, hook) in nodes.iter().zip(hooks).filter(|(_, hook)| !hook.is_empty()) {
        node.script(HOOK, hook);
    }
    let daemons = nodes.each_ref().map(Node::start);
    nodes[0].wait_for_nodes(&ALL);
    (nodes, daemons)
}

fn apply(node: &Node, value: &str, seconds: u32) -> Output {
    node.run(&["multiwriter", "set", "t", "k", value, &format!("--wait-applied={seconds}")])
}

#[test]
fn it_returns_once_every_hook_has_run_on_the_write_and_runs_none_twice() {
    let (nodes, _daemons) = village([APPLIES; 3]);
    for (value, log) in [("1", "1\n"), ("2", "1\n2\n"), ("2", "1\n2\n")] {
        let output = apply(&nodes[0], value, 30);
        assert_eq!((output.code, output.stderr.as_str()), (Some(0), ""));
        assert_eq!(nodes.each_ref().map(|node| node.read("applied")), [log; 3]);
    }
}

#[test]
fn it_names_each_failing_hook_with_its_text_the_silent_nodes_and_those_without_a_hook() {
    let ([alice, bob, _], [_alices, _bobs, carols]) =
        village(["", "echo 'no such radio' >&2; exit 3", APPLIES]);
    drop(carols);
    let output = apply(&alice, "1", 4);
    for part in [
        "on bob, hook apply failed (exit status: 3): no such radio",
        "not applied on carol",
        "no hook for it on alice",
    ] {
        output.fails(110, part);
    }
    assert!(alice.problems().iter().all(|problem| !problem.contains("refused")));

    bob.script(HOOK, APPLIES);
    alice.run(&["nodes", "forget", "carol"]).ok();
    let output = apply(&alice, "1", 30);
    assert!(
        output.code == Some(0) && output.stderr.contains("no hook for it on alice"),
        "{}",
        output.stderr
    );
    assert_eq!(bob.read("applied"), "1\n");
}

#[test]
fn a_hook_that_was_installed_after_the_write_is_run_before_it_counts() {
    let ([alice, bob, _], _daemons) = &village(["", "", ""]);
    apply(alice, "1", 30).fails(69, "no hook for it on alice, bob, carol");
    bob.script(HOOK, APPLIES);
    apply(alice, "1", 30).ok();
    assert_eq!(bob.read("applied"), "1\n");
}

#[test]
fn it_serves_removals_and_expiring_types_and_needs_a_daemon() {
    let ([alice, _, carol], daemons) = village(["", "", ""]);
    carol.script(
        "etc/shared-state/hooks/e.expiring/save",
        r#"sleep 0.2; cat >"$SHARED_STATE_ROOT/saved""#,
    );
    alice.run(&["set", "e", "k", "1", "--wait-applied"]).ok();
    assert!(carol.read("saved").contains(r#""data":1"#));
    alice.run(&["remove", "e", "k", "--wait-applied"]).ok();
    assert!(!carol.read("saved").contains("data"));
    drop(daemons);
    apply(&alice, "1", 1).fails(110, "needs the daemon");
    alice.run(&["set", "e", "k", "1", "--wait-applied=soon"]).fails(22, "--wait-applied");
}

#[test]
fn a_write_that_is_replaced_or_expires_before_it_is_applied_does_not_count() {
    let refuses = r#"! grep -q bad || { echo refused >&2; exit 1; }"#;
    let ([alice, bob, _], _daemons) = &village(["", refuses, ""]);
    for repair in [&["set", "t", "k", "good"][..], &["remove", "t", "k"]] {
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| apply(alice, "bad", 60));
            bob.wait_for_problem("apply failed");
            bob.run(&[&["multiwriter"], repair].concat()).ok();
            waiting.join().unwrap().fails(75, "'k' has changed or expired meanwhile");
        });
        wait_until("the hook succeeds", || bob.problems().is_empty());
    }
    bob.script("etc/shared-state/hooks/e.expiring/apply", refuses);
    let output = alice.run(&["set", "e", "k", "bad", "--ttl", "3", "--wait-applied=60"]);
    output.fails(75, "'k' has changed or expired meanwhile");
}

#[test]
fn patches_of_different_members_are_both_applied() {
    let ([alice, bob, carol], [_alices, _bobs, carols]) = village([APPLIES; 3]);
    drop(carols);
    carol.run(&["multiwriter", "set", "t", "k", r#"{"c":1}"#, "--merge"]).ok();
    let patch = ["multiwriter", "set", "t", "k", r#"{"a":1}"#, "--merge", "--wait-applied=60"];
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| alice.run(&patch).ok());
        wait_until("bob has the patch", || {
            bob.run(&["multiwriter", "get", "t", "k"]).code == Some(0)
        });
        let _carols = carol.start();
        waiting.join().unwrap();
    });
    let applied = carol.read("applied");
    assert!(
        applied.lines().any(|it| it.contains(r#""a":1"#) && it.contains(r#""c":1"#)),
        "{applied}"
    );
}
