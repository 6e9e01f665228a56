//! What must not leak from a router, and settings that are not where the daemon looks.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use crate::support::Node;
use crate::{FLASH, with_and_without_daemon};

const KEY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// The files with this text that other users can reach and read.
fn exposing(node: &Node, text: &str) -> Vec<String> {
    let is_open = |name: &str, mode: u32| {
        let path = node.path(name);
        let mut folders = path.ancestors().skip(1).take_while(|folder| *folder != node.root());
        mode & 0o044 != 0 && folders.all(|folder| folder.metadata().unwrap().mode() & 0o011 != 0)
    };
    let names = node.files().into_iter().filter(|name| !name.starts_with("usr/bin"));
    let holders: Vec<_> =
        names.filter_map(|name| Some((mode_if_it_has(node, &name, text)?, name))).collect();
    assert!(!holders.is_empty());
    holders.into_iter().filter(|(mode, name)| is_open(name, *mode)).map(|it| it.1).collect()
}

/// The mode of a file that has this text. Both come from one handle, since a daemon renames its temporary files
/// in its own time.
fn mode_if_it_has(node: &Node, name: &str, text: &str) -> Option<u32> {
    let (mut file, mut bytes) = (File::open(node.path(name)).ok()?, Vec::new());
    file.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).contains(text).then(|| file.metadata().unwrap().mode())
}

#[test]
fn only_its_owner_reads_the_store_and_its_copies() {
    with_and_without_daemon(|node| {
        node.set("k", "voucher");
        node.run(&["set", "pirania", "k", "voucher"]).ok();
        assert_eq!(exposing(node, "voucher"), [""; 0]);
        node.run(&["compact"]).ok();
        assert_eq!(exposing(node, "voucher"), [""; 0]);
    });
}

#[test]
fn files_that_upstream_left_open_are_closed() {
    let node = Node::new("alice");
    node.write(
        &format!("{FLASH}/t.json"),
        r#"{"k":{"changes":0,"fortune":1,"author":"a","data":"voucher"}}"#,
    );
    node.write(
        "var/shared-state/data/pirania.json",
        r#"{"k":{"bleachTTL":9,"author":"a","data":"voucher"}}"#,
    );
    node.sh("chmod -R a+rX etc/shared-state var").ok();
    assert_eq!(exposing(&node, "voucher").len(), 2);
    let _daemon = node.start();
    assert_eq!(exposing(&node, "voucher"), [""; 0]);
}

#[test]
fn a_key_in_a_file_that_libremesh_gives_away_is_reported() {
    let node = Node::new("alice");
    node.configure(&format!("option key {KEY}"));
    let _daemon = node.start();
    for (file, text) in [
        (
            "etc/config/lime-community",
            format!("\tlist uci_set 'shared-state.options.key={}'\n", "7".repeat(64)),
        ),
        ("etc/lime-assets/community/setup.sh", format!("SECRET={}\n", KEY.to_uppercase())),
    ] {
        node.write(file, text);
        node.wait_for_problem(&format!("{file} has a community key"));
        assert!(!node.run(&["status"]).text().to_lowercase().contains(KEY));
        node.write(file, "# list uci_set 'shared-state.options.key='\n");
        node.wait_until_healthy();
    }
}

#[test]
fn a_key_that_uci_shows_is_in_force_or_else_reported() {
    let node = Node::new("alice");
    let mut daemon = node.start();
    node.write("tmp/.uci/shared-state", format!("shared-state.options.key='{KEY}'\n"));
    daemon.reload();
    node.wait_for_problem("uci commit shared-state");
    // A commit leaves the file empty.
    node.write("tmp/.uci/shared-state", "");
    node.wait_until_healthy();

    let overriding = node.read("etc/config/shared-state") + &format!("option key {KEY}\n");
    node.write("var/run/uci/shared-state", overriding);
    daemon.reload();
    assert_eq!(node.status()["keyed"], true);
}
