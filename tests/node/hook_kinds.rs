//! Hooks of a name that both kinds of type have.

use crate::support::{Node, wait_until};

fn with_hook(folder: &str) -> Node {
    let node = Node::new("alice");
    let hook = r#"cd "$SHARED_STATE_ROOT" && cat >input && mv input got"#;
    node.script(&format!("etc/shared-state/hooks/{folder}/save"), hook);
    node
}

#[track_caller]
fn wait_for_real_list(node: &Node) {
    wait_until("the hook has the real list", || node.read("got").contains("real"));
    assert!(!node.read("got").contains("stray"));
}

fn reboot(node: &Node) {
    node.sh("rm -rf var tmp got").ok();
}

#[test]
fn a_folder_that_names_its_kind_never_gets_the_other() {
    let node = with_hook("t.multiwriter");
    node.run(&["set", "t", "stray", "1"]).ok();
    assert_eq!(node.read("got"), "");
    node.set("real", "1");
    wait_for_real_list(&node);
    let _daemon = node.start();
    assert_eq!(node.problems(), [""; 0]);

    let node = with_hook("t.expiring");
    node.set("stray", "1");
    assert_eq!(node.read("got"), "");
    node.run(&["set", "t", "real", "1"]).ok();
    wait_for_real_list(&node);
}

#[test]
fn a_stray_type_is_reported_and_dropping_it_puts_the_hook_right_for_good() {
    let node = with_hook("t");
    let daemon = node.start();
    node.run(&["set", "t", "stray", "1"]).ok();
    wait_until("the hook has run", || node.read("got").contains("stray"));
    node.set("real", "1");
    node.wait_for_problem("both kinds have a type t");
    node.run(&["drop", "t"]).ok();
    wait_for_real_list(&node);
    node.wait_until_healthy();

    daemon.stop();
    reboot(&node);
    let _daemon = node.start();
    wait_for_real_list(&node);
}

#[test]
fn so_does_the_end_of_the_stray_entry() {
    let node = with_hook("t");
    let _daemon = node.start();
    node.run(&["set", "t", "stray", "1", "--ttl", "3"]).ok();
    wait_until("the hook has run", || !node.read("got").is_empty());
    node.set("real", "1");
    wait_for_real_list(&node);
}
