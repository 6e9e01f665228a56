//! Black-box tests of the program: its commands, its daemon and native peers on loopback.

#[path = "../support/mod.rs"]
mod support;

mod applied;
mod backup;
mod bad_input;
mod busy;
mod closed;
mod commands;
mod conditions;
mod config;
mod daemon;
mod damage;
mod edits;
mod embedded;
mod full;
mod help;
mod hook_kinds;
mod hook_runs;
mod hooks;
mod joining;
mod key;
mod limits;
mod listing;
mod lua;
mod manual;
mod memory;
mod mesh;
mod migration;
mod neighbours;
mod nodes;
mod openwrt;
mod operators;
mod outcomes;
mod peers;
mod protected;
mod publishers;
mod quotas;
mod reclaim;
mod restores;
mod rivals;
mod room;
mod secrets;
mod storage;
mod waiting;
mod watching;
mod wire;

use std::path::PathBuf;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;
use support::{Daemon, Node, wait_until};

/// Where multiwriter types are stored.
const FLASH: &str = "etc/shared-state/persistent-data";
/// In a script: waits until the test makes the file `go`, or has ended. The sign of that is the
/// config's absence: a file that the script makes while the root is being deleted can stay.
const BLOCK: &str = r#"cd "$SHARED_STATE_ROOT"; touch blocked
                       while [ ! -e go ] && [ -e etc/config/shared-state ]; do sleep 0.05; done"#;
/// A `dataType` section for the type `t`, whose inserts live 631 s.
const REGISTERED: &str = "config dataType\n\toption name t\n\toption scope community\n\
                          \toption ttl 600\n\toption update_interval 30\n";

/// Runs a test on a node without a daemon, and then on another with one.
fn with_and_without_daemon(test: impl Fn(&Node)) {
    test(&Node::new("alice"));
    let node = Node::new("alice");
    let daemon = node.start();
    test(&node);
    daemon.stop();
}

/// Alice and bob, each at an address of its own. Alice names bob as a peer.
fn pair(alices_options: &str, bobs_options: &str) -> (Node, Node) {
    let alice = Node::at("alice", [127, 0, 0, 2].into());
    let bob = Node::at("bob", [127, 0, 0, 3].into());
    alice.configure(&(bob.as_peer() + alices_options));
    bob.configure(bobs_options);
    (alice, bob)
}

/// Alice, bob and carol in a line, each with its options.
fn line(options: [&str; 3]) -> [Node; 3] {
    let nodes = [("alice", 2), ("bob", 3), ("carol", 4)];
    let nodes = nodes.map(|(name, host)| Node::at(name, [127, 0, 0, host].into()));
    nodes[0].configure(options[0]);
    (1..3).for_each(|n| nodes[n].configure(&(nodes[n - 1].as_peer() + options[n])));
    nodes
}

/// A JSON object of `count` keys, each with a string of `bytes` times `letter`.
fn entries(count: usize, letter: &str, bytes: usize) -> String {
    let member = |key| format!(r#""{key:04}":"{}""#, letter.repeat(bytes));
    format!("{{{}}}", (0..count).map(member).collect::<Vec<_>>().join(","))
}

/// The same with values that do not compress: `bytes` random ones, in hexadecimal.
fn noise(count: usize, bytes: usize) -> String {
    let (mut random, mut value) = (StdRng::seed_from_u64(1), vec![0; bytes]);
    let member = |key| {
        random.fill_bytes(&mut value);
        (format!("{key:04}"), hex::encode(&value))
    };
    (0..count).map(member).collect::<Value>().to_string()
}

/// Short forms for the multiwriter type `t`, and for `status`.
impl Node {
    #[track_caller]
    fn set(&self, key: &str, value: &str) {
        self.run(&["multiwriter", "set", "t", key, value]).ok();
    }

    #[track_caller]
    fn insert(&self, values: &str) {
        self.feed(&["multiwriter", "insert", "t"], values).ok();
    }

    #[track_caller]
    fn remove(&self, key: &str) {
        self.run(&["multiwriter", "remove", "t", key]).ok();
    }

    #[track_caller]
    fn keys(&self) -> Vec<String> {
        let values: serde_json::Map<String, Value> = serde_json::from_str(&self.values()).unwrap();
        values.keys().cloned().collect()
    }

    #[track_caller]
    fn values(&self) -> String {
        self.run(&["multiwriter", "get", "t", "--values"]).ok()
    }

    #[track_caller]
    fn wait_for_values(&self, values: &str) {
        wait_until(&format!("{} has {values}", self.name), || self.values() == values);
    }

    fn status(&self) -> Value {
        serde_json::from_slice(&self.run(&["status", "--json"]).stdout).unwrap()
    }

    fn problems(&self) -> Vec<String> {
        serde_json::from_value(self.status()["problems"].take()).unwrap()
    }

    /// Waits until `status` fails and names the problem.
    #[track_caller]
    fn wait_for_problem(&self, cause: &str) {
        wait_until(&format!("{} reports '{cause}'", self.name), || {
            let status = self.run(&["status"]);
            let named = |line: &str| line.starts_with("Problem: ") && line.contains(cause);
            status.code == Some(1) && status.text().lines().any(named)
        });
    }

    /// Waits until `status` has a notice, which is no problem.
    #[track_caller]
    fn wait_for_notice(&self, cause: &str) {
        wait_until(&format!("{} notes '{cause}'", self.name), || {
            let named = |line: &str| line.starts_with("Notice: ") && line.contains(cause);
            self.run(&["status"]).text().lines().any(named)
        });
    }

    #[track_caller]
    fn wait_until_healthy(&self) {
        wait_until(&format!("{} has no problem", self.name), || self.problems().is_empty());
    }

    /// Starts the daemon on a flash of `kib`, and returns the path by which others reach that.
    fn start_on_flash_of(&self, kib: u32) -> (Daemon, PathBuf) {
        let script = format!(
            "mkdir -p {FLASH} && mount -t tmpfs -o size={kib}k flash {FLASH} && exec shared-state daemon"
        );
        let daemon = Daemon::start(self.command("unshare").args(["-Urm", "sh", "-c", &script]));
        let flash = format!("/proc/{}/root{}", daemon.0.pid(), self.path(FLASH).display());
        (daemon, flash.into())
    }

    /// Starts the daemon from a shell that first runs `setup`, such as a `ulimit`.
    #[track_caller]
    fn start_after(&self, setup: &str) -> Daemon {
        Daemon::start(
            self.command("sh").args(["-c", &format!("{setup} && exec shared-state daemon")]),
        )
    }
}
