//! What a type keeps over the years, and what its endings cost. `--nocapture` prints the figures.

use std::collections::VecDeque;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::entry::{Cause, Entry, Kind, Value, record};
use crate::node::bare::Bare;
use crate::store::Tidy;
use crate::store::memory::Memory;
use crate::time::Instant;

const ROUTERS: usize = 50;
const KIB: usize = 1024;

impl State {
    /// Sets a key or removes it, and returns the bytes of the endings that go to each peer for that.
    fn publish(&mut self, id: &TypeId, key: &str, value: Option<usize>) -> usize {
        let value = value.map(|number| Value::parse(&number.to_string()).unwrap());
        self.try_write(Write::new(id.clone(), vec![(key.into(), value)]), 0).unwrap();
        let mut sent = Vec::new();
        for Change { key, dot, .. } in self.follow_up(0) {
            let ending =
                self.tables.get(id).zip(dot).and_then(|(table, dot)| table.find(&key, dot));
            if let Some(ending) = ending.filter(|_| key.is_empty()) {
                record::encode(&mut sent, "", &ending.entry, true, at(0));
            }
        }
        sent.len()
    }

    /// Does what a node does after each input.
    fn follow_up(&mut self, now: i64) -> Vec<Change> {
        expiry::expire(&mut self.tables, at(now));
        self.tidy(at(now));
        self.tables.take_swept();
        self.tables.take_changes()
    }

    fn reboot(&mut self) {
        self.author.incarnations = incarnations::Incarnations::default();
    }

    fn ending_bytes(&self) -> usize {
        self.tables.get(&multiwriter()).map_or(0, Table::ending_bytes)
    }
}

/// What the type takes on the flash of a router that has just compacted it.
fn on_flash(state: &State) -> usize {
    let now = Instant::default();
    let mut node = Bare::new("").open(&Memory::default(), 0, now);
    node.state.pull(state, &multiwriter());
    node.shut(Tidy::All, now).unwrap();
    node.store.flash_bytes(&multiwriter()) as usize
}

/// One state stands for the routers, which are in step. Each day each boots, rewrites its key, adds a
/// voucher or two, and removes as many of those from a week ago.
#[test]
fn ten_years_of_a_village_stay_within_fixed_bounds() {
    let (mut village, id, mut random) = (node("", 1), multiwriter(), StdRng::seed_from_u64(0));
    let (mut vouchers, mut issued, mut by_day) = (VecDeque::new(), 0, Vec::<Vec<Entry>>::new());
    for year in 1..=10 {
        let (mut sent, mut most_endings, mut most_bytes) = (Vec::new(), 0, 0);
        let mut memory = usize::MAX;
        for day in 0..365 {
            let mut today = Vec::new();
            for router in 0..ROUTERS {
                village.reboot();
                village.author.hostname = format!("router-{router}").into();
                let key = village.author.hostname.clone();
                sent.push(village.publish(&id, &key, Some(by_day.len())));
                today.push(village.tables.slot(&id, &key).unwrap().entry.clone());
                for _ in 0..random.random_range(1..=2) {
                    vouchers.push_back(format!("voucher-{issued}"));
                    issued += 1;
                    sent.push(village.publish(&id, &vouchers[vouchers.len() - 1], Some(issued)));
                    if vouchers.len() > 7 * ROUTERS * 3 / 2 {
                        sent.push(village.publish(&id, &vouchers.pop_front().unwrap(), None));
                    }
                }
                most_endings = most_endings.max(village.tables.endings(&id).all.len());
                most_bytes = most_bytes.max(village.ending_bytes());
            }
            let has_ended =
                |write: &Entry| village.tables.endings(&id).fate("", write) == merge::Fate::Gone;
            if day % 5 == 0 {
                let is_forgotten = |day: &Vec<Entry>| !day.iter().all(has_ended);
                memory = memory.min(by_day.iter().rev().position(is_forgotten).unwrap_or(memory));
            }
            by_day.push(today);
        }
        let (table, flash) = (village.tables.get(&id).unwrap(), on_flash(&village));
        let (mean, largest) =
            (sent.iter().sum::<usize>() / sent.len(), *sent.iter().max().unwrap());
        println!(
            "year {year}: {} values, {} tombstones, {} KiB of them in RAM, {} KiB of flash; at most {most_endings} \
             endings of {} KiB; {mean} bytes of them per write, {largest} at most; corrects {memory} days",
            table.value_count(),
            table.tombstone_count(),
            table.bytes() / KIB,
            flash / KIB,
            most_bytes / KIB
        );
        assert_eq!((table.value_count(), table.rivals().count()), (ROUTERS + vouchers.len(), 0));
        assert!(table.bytes() < 1300 * KIB && flash < 480 * KIB && most_bytes < 450 * KIB);
        assert!(most_endings <= 48 && mean < 120 && memory >= 30);
    }
}

#[test]
fn endings_stay_few_where_all_routers_write_at_the_same_moment() {
    for reboots in [false, true] {
        let id = multiwriter();
        let mut routers: Vec<State> =
            (0..ROUTERS).map(|it| node(&it.to_string(), it as u8)).collect();
        let (mut hub, mut most, mut most_bytes, mut sent) = (node("hub", 255), 0, 0, 0);
        const ROUNDS: usize = 80;
        for round in 0..ROUNDS {
            for router in &mut routers {
                if reboots {
                    router.reboot();
                }
                sent += router.publish(&id, &router.author.hostname.clone(), Some(round));
                hub.pull(router, &id);
            }
            routers.iter_mut().for_each(|router| {
                router.pull(&hub, &id);
                router.follow_up(0);
                assert_eq!(router.tables.digest(), hub.tables.digest());
            });
            most = most.max(hub.tables.endings(&id).all.len());
            most_bytes = most_bytes.max(hub.ending_bytes());
        }
        let mean = sent / ROUNDS / ROUTERS;
        println!(
            "reboots {reboots}: at most {most} endings of {} KiB; {mean} bytes per write",
            most_bytes / KIB
        );
        assert!(most <= 4 * ROUTERS && most_bytes < 1024 * KIB && mean < 4 * KIB);
        assert_eq!((hub.tables.get(&id).unwrap().value_count(), hub.listed()), (ROUTERS, vec![]));
    }
}

#[test]
fn a_node_that_gets_one_piece_of_a_huge_drop_forgets_no_earlier_ending() {
    let (id, mut alice) = (multiwriter(), node("alice", 1));
    alice.assign(&id, "1", 0);
    let removed = alice.held(&id);
    alice.assign(&id, "", 0);
    alice.reboot();
    alice.assign(&id, "2", 0);
    // The first pieces are full with the lower of the two runs, so they are in different pieces.
    let dots: Vec<Dot> =
        (0..3 * 8192 - 1).map(Dot::first).chain((0..9).map(Dot::derived)).collect();
    let pieces = alice.prepare(Write::ending(id.clone(), dots.into()), at(0)).unwrap();
    assert_eq!(pieces.len(), 4);
    for (key, piece) in pieces {
        let mut bob = node("bob", 2);
        bob.pull(&alice, &id);
        bob.merge(&id, &key, piece.entry, Cause::Peer(1), at(0)).unwrap();
        assert_eq!(bob.hear(removed.clone(), 0), Outcome::Known);
    }
}

#[test]
fn the_endings_of_a_large_type_that_one_run_keeps_rewriting_follow_its_entries() {
    let (id, mut alice, mut random) = (multiwriter(), node("alice", 1), StdRng::seed_from_u64(0));
    let one = Value::parse("1").ok();
    for _ in 0..300 {
        let values =
            (0..1000).map(|_| (random.random_range(0..20_000).to_string().into(), one.clone()));
        let write = Write::new(id.clone(), values.collect());
        alice.try_write(Write { rewrite: Rewrite::Always, ..write }, 0).unwrap();
    }
    let table = alice.tables.get(&id).unwrap();
    // Each live write can part two ranges, in the oldest ending and in those that it has yet to join.
    assert!(table.ending_bytes() < 4 * 16 * table.value_count(), "{}", table.ending_bytes());
}

#[test]
fn past_512_emptied_types_the_nodes_agree_and_forget_the_same_ones() {
    let ids: Vec<_> =
        (0..600).map(|it| TypeId::new(Kind::Multiwriter, &format!("t{it}")).unwrap()).collect();
    // Bob has held the values, and carol only ever hears of their end.
    let [mut alice, mut bob, mut carol] = [node("alice", 1), node("bob", 2), node("carol", 3)];
    for id in &ids {
        alice.publish(id, "k", Some(1));
        bob.pull(&alice, id);
        alice.try_write(Write::ending(id.clone(), alice.dots_to_drop(id)), 0).unwrap();
        bob.pull(&alice, id);
        carol.pull(&alice, id);
    }
    let mut nodes = [alice, bob, carol];
    nodes.iter_mut().for_each(|node| _ = node.follow_up(0));
    assert!(nodes.iter().all(|node| node.tables.digest() == nodes[0].tables.digest()));
    for node in &mut nodes {
        node.follow_up(11 * MINUTE);
        assert_eq!(
            (node.tables.all().count(), node.tables.visible().count()),
            (room::MAX_EMPTIED, 0)
        );
    }
    assert!(nodes.iter().all(|node| node.tables.digest() == nodes[0].tables.digest()));
}
