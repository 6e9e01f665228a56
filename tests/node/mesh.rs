//! What tests of several nodes share: making them, joining them, and judging where they end up.

use serde_json::{Value, json};

use crate::FLASH;
use crate::support::{Daemon, Node, Output, wait_for_equal};

/// Nodes that know nothing of each other, each at an address of its own.
pub fn strangers<const N: usize>() -> [Node; N] {
    let names = ["alice", "bob", "carol", "dave"];
    std::array::from_fn(|n| Node::at(names[n], [127, 0, 0, n as u8 + 2].into()))
}

/// Waits until the first lists just these nodes, and all hold what it holds.
#[track_caller]
pub fn wait_until_in_step(nodes: &[&Node]) {
    let mut rows: Vec<_> = nodes.iter().map(|node| (&*node.name, true)).collect();
    rows.sort();
    nodes[0].wait_for_nodes(&rows);
}

/// Once the nodes are in step, each shows these values of `t`, and lists what is [`Node::lost`].
#[track_caller]
pub fn all_show(nodes: &[&Node], values: Value, lost: Value) {
    wait_until_in_step(nodes);
    for node in nodes {
        let (what, expected) = (format!("{} shows", node.name), json!([values, lost]).to_string());
        wait_for_equal(&what, expected, || json!([node.shown("t"), node.lost()]).to_string());
    }
}

/// Once the nodes are in step, each has so many values in `t`, and lists no conflict.
#[track_caller]
pub fn all_have(nodes: &[&Node], count: usize) {
    wait_until_in_step(nodes);
    for node in nodes {
        let what = format!("the values and conflicts of {}", node.name);
        wait_for_equal(&what, (count, 0), || (node.keys().len(), node.conflicts().len()));
    }
}

impl Node {
    /// Runs `shared-state multiwriter` with the words of a shell command line.
    #[track_caller]
    pub fn mw(&self, words: &str) -> Output {
        self.sh(&format!("exec shared-state multiwriter {words}"))
    }

    /// The values of a multiwriter type.
    #[track_caller]
    pub fn shown(&self, name: &str) -> Value {
        self.run(&["multiwriter", "get", name, "--values"]).json()
    }

    /// The key and the value of each conflict, in order. A removal has the value `null`.
    #[track_caller]
    pub fn lost(&self) -> Value {
        let mut rows: Vec<_> =
            self.conflicts().iter().map(|row| json!([row["key"], row["value"]])).collect();
        rows.sort_by_key(Value::to_string);
        rows.into()
    }

    pub fn ram_bytes(&self) -> u64 {
        self.status()["ram_bytes"].as_u64().unwrap()
    }

    /// Adds a line to the config, and has the node's daemon take it.
    #[track_caller]
    pub fn add_option(&self, daemon: &mut Daemon, line: &str) {
        let path = "etc/config/shared-state";
        self.write(path, self.read(path) + line);
        daemon.reload();
    }

    pub fn back_up(&self) {
        self.sh(&format!("cp -r {FLASH} backup")).ok();
    }

    pub fn restore(&self) {
        self.sh(&format!("rm -r {FLASH} && cp -r backup {FLASH}")).ok();
    }

    /// Leaves only the config.
    pub fn reflash(&self) {
        self.sh("rm -rf etc/shared-state var tmp").ok();
    }
}
