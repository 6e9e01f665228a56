//! A node that is full, on flash or at its state limit, can always get out.

use crate::support::{Node, wait_until};
use crate::{FLASH, entries, noise, pair};

#[test]
fn a_small_flash_takes_overwrites_and_removals_without_end() {
    let (node, copy) = (Node::new("alice"), Node::new("copy"));
    let (_daemon, flash) = node.start_on_flash_of(268);
    for write in 0..45 * 7 {
        node.set(&format!("{:04}", write % 45), &["a", "b"][write / 45 % 2].repeat(2000));
    }
    copy.sh(&format!("mkdir -p {FLASH} && cp {}/* {FLASH}", flash.display())).ok();
    assert!(copy.values() == entries(45, "a", 2000));
    node.keys().iter().for_each(|key| node.remove(key));
    assert_eq!((node.values(), node.problems()), ("{}".into(), vec![]));
}

#[test]
fn removals_succeed_on_a_flash_that_another_program_has_filled_and_make_room() {
    let node = Node::new("alice");
    let (_daemon, flash) = node.start_on_flash_of(268);
    node.insert(&entries(45, "x", 2000));
    node.run(&["compact"]).ok();
    assert!(std::fs::write(flash.join("filler"), vec![1; 300 << 10]).is_err());
    node.feed(&["multiwriter", "insert", "t"], entries(9, "y", 3000))
        .fails(1, "nothing was changed");
    node.keys().iter().for_each(|key| node.remove(key));
    node.insert(&entries(9, "y", 3000));
}

#[test]
fn a_flash_without_a_free_byte_or_a_reserve_is_reclaimed_from_what_was_overwritten() {
    let node = Node::new("alice");
    let (_daemon, flash) = node.start_on_flash_of(400);
    node.insert(&entries(45, "x", 2000));
    node.run(&["compact"]).ok();
    node.insert(&entries(44, "y", 2000));
    node.remove("0044");
    std::fs::remove_file(flash.join(".reserve")).unwrap();
    assert!(std::fs::write(flash.join("filler"), vec![1; 400 << 10]).is_err());
    node.insert(&entries(10, "z", 2000));
    node.keys().iter().for_each(|key| node.remove(key));
}

#[test]
fn a_flash_that_is_full_of_tiny_entries_takes_the_removal_of_them_all() {
    let node = Node::new("alice");
    let _daemon = node.start_on_flash_of(96);
    let fits = |count: &usize| {
        node.feed(&["multiwriter", "insert", "t"], entries(count * 200, "", 0)).code == Some(0)
    };
    assert!((1..50).take_while(fits).count() < 49);
    for keys in node.keys().chunks(200) {
        node.feed(&["multiwriter", "remove", "t"], serde_json::to_string(keys).unwrap()).ok();
    }
    assert_eq!(node.values(), "{}");
}

#[test]
fn a_value_of_a_third_of_the_flash_can_be_overwritten_again_and_again() {
    let node = Node::new("alice");
    let _daemon = node.start_on_flash_of(268);
    for letter in ["a", "b"].repeat(5) {
        node.insert(&entries(1, letter, 90_000));
    }
}

#[test]
fn a_node_with_a_long_hostname_can_remove_every_key_of_a_full_mesh() {
    let limit = "option max_state_kib 1024\n";
    let (author, relay) = pair(limit, limit);
    let remover = Node::new(&"long".repeat(15));
    remover.configure(&(relay.as_peer() + limit));
    // As many as peers take, with values that are smaller than that name.
    author.insert(&entries(3681, "", 0));
    let _daemons = [relay.start(), author.start(), remover.start()];
    wait_until("the remover has them all", || remover.keys().len() == 3681);
    author.set("one more", "1");
    relay.wait_for_problem("the state limit of 1024 KiB is reached");
    let keys = serde_json::to_string(&remover.keys()).unwrap();
    remover.feed(&["multiwriter", "remove", "t"], keys).ok();
    [author, relay, remover].iter().for_each(|node| node.wait_for_values(r#"{"one more":1}"#));
}

#[test]
fn a_node_that_refuses_entries_is_not_in_step_and_a_retry_costs_little() {
    let (alice, bob) = pair("", "option max_state_kib 1024");
    let carol = Node::new("carol");
    carol.configure(&bob.as_peer());
    alice.insert(&noise(1000, 1400));
    let _daemons = [bob.start(), alice.start(), carol.start()];
    bob.wait_for_problem("the state limit of 1024 KiB is reached");
    for neighbour in [&alice, &carol] {
        neighbour.wait_for_problem("bob has no room for all entries");
    }
    assert!([&alice, &bob, &carol].iter().all(|node| node.status()["in_step"] == false));
    let retry = || {
        alice.run(&["multiwriter", "sync", "t", &bob.address.to_string()]);
        alice.status()["counters"]["sent_bytes"].as_u64().unwrap()
    };
    let (before, after) = (retry(), [retry(), retry(), retry()][2]);
    assert!(after - before < 30_000, "three retries took {} bytes", after - before);
}
