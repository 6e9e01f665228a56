//! Publishers that hang, and publications that are refused.

use crate::support::{Node, Running, wait_until};
use crate::{BLOCK, with_and_without_daemon};

const FOLDER: &str = "etc/shared-state/publishers";

#[test]
fn a_publisher_that_hangs_delays_no_other_for_long_and_is_ended_at_its_limit() {
    let node = Node::new("alice");
    node.configure("option hook_timeout 15");
    let _daemon = node.start();
    node.script(&format!("{FOLDER}/1-hangs"), BLOCK);
    node.script(&format!("{FOLDER}/2-later"), "shared-state multiwriter set t k 1");
    let mut round = Running::start(&mut node.command("shared-state-publish-all"), "");
    node.wait_for_values(r#"{"k":1}"#);
    assert!(round.is_running(), "the later one ran only once the first had been ended");
    round.finish().fails(110, "1-hangs was ended after");
    node.wait_for_problem("1-hangs was ended after");
}

#[test]
fn a_publication_with_a_latin_1_byte_is_refused_by_its_key_and_status_keeps_that() {
    with_and_without_daemon(|node| {
        let mut values = crate::entries(30, "x", 5).into_bytes();
        let place = values.windows(4).position(|key| key == b"0017").unwrap() + 8;
        values[place] = 0xf1;
        node.write("values", &values);
        node.feed(&["insert", "t"], values).fails(22, "'0017'");
        node.script(&format!("{FOLDER}/quiet"), "shared-state insert other <values 2>/dev/null; :");
        node.sh("shared-state-publish-all").ok();
        node.wait_for_problem("type other was refused: key '0017'");
        node.run(&["set", "other", "k", "1"]).ok();
        wait_until("it is withdrawn", || !node.problems().concat().contains("type other"));
    });
}
