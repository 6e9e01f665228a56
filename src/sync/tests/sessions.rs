//! Two protocols whose bytes the test delivers, so that what they say can cross.

use std::net::Ipv4Addr;

use rand::distr::Alphanumeric;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::entry::{Cause, Kind, TypeId, Value};
use crate::state::Write;
use crate::sync::exchange::outbox;
use crate::sync::*;
use crate::time::Duration;

/// The bytes of a value, and about what is left of them after compression.
const VALUE: usize = 2000;
const PACKED: u64 = 1550;

/// A connection: each side's name for it, and whether it holds bytes back.
#[derive(Default)]
struct Wire {
    ids: [SessionId; 2],
    stalled: bool,
}

struct Pair {
    protocols: [Protocol; 2],
    states: [State; 2],
    wires: Vec<Wire>,
    /// What is on its way to each side, and on which wire.
    coming: [Vec<(usize, Vec<u8>)>; 2],
    /// The size of each write to a wire.
    sent: Vec<usize>,
    random: StdRng,
    now: Instant,
}

fn address(side: usize) -> SocketAddr {
    (Ipv4Addr::new(10, 0, 0, side as u8 + 1), PORT).into()
}

impl Pair {
    /// Two strangers. Side 0 has the lower id.
    fn new() -> Self {
        let mut protocols = [1, 2].map(|seed| Protocol::start([seed; 32], Instant::default()));
        protocols.sort_by_key(|protocol| protocol.local.node);
        let states = [State::new("a", [1; 32]), State::new("b", [2; 32])];
        let random = StdRng::seed_from_u64(0);
        Self {
            protocols,
            states,
            wires: Vec::new(),
            coming: Default::default(),
            sent: Vec::new(),
            random,
            now: Instant::default(),
        }
    }

    fn wait(&mut self, millis: i64) {
        self.now = self.now + Duration::from_millis(millis);
    }

    /// Gives a side new keys, which no push announces.
    fn write(&mut self, side: usize, count: usize) {
        let mut entry = || {
            let mut letters = (&mut self.random).sample_iter(Alphanumeric).map(char::from);
            let [key, text] = [8, VALUE].map(|size| String::from_iter(letters.by_ref().take(size)));
            (format!("{side}{key}").into(), Some(Value::parse(&format!("\"{text}\"")).unwrap()))
        };
        let values = (0..count).map(|_| entry()).collect();
        let (id, state) = (TypeId::new(Kind::Multiwriter, "t").unwrap(), &mut self.states[side]);
        let slots = state.prepare(Write::new(id.clone(), values), self.now).unwrap();
        state.apply(&id, slots, Cause::Local, self.now);
    }

    /// Gives a side the other's beacon.
    fn hear(&mut self, side: usize) {
        let other = 1 - side;
        self.protocols[other].solicit(address(side), &self.states[other]);
        let Some(Effect::Unicast(_, beacon)) = self.protocols[other].local.effects.pop() else {
            panic!("no beacon");
        };
        self.protocols[side].on_datagram(&beacon, address(other), &mut self.states[side], self.now);
    }

    /// These sides hear the other, and dial at the same moment.
    fn dial(&mut self, sides: &[usize]) {
        sides.iter().for_each(|side| self.hear(*side));
        self.wait(200);
        self.speak();
    }

    fn speak(&mut self) {
        self.poll(0);
        self.poll(1);
    }

    fn poll(&mut self, side: usize) {
        let other = 1 - side;
        for action in self.protocols[side].advance(&self.states[side], self.now) {
            match action {
                Effect::Connect(id, _) => {
                    let (mut wire, accepted) = (Wire::default(), self.protocols[other].fresh_id());
                    let state = &self.states[other];
                    self.protocols[other].on_accept(accepted, address(side), state, self.now);
                    (wire.ids[side], wire.ids[other]) = (id, accepted);
                    self.wires.push(wire);
                }
                Effect::Send(id, bytes) => {
                    let wire = self.wires.iter().position(|wire| wire.ids[side] == id).unwrap();
                    self.sent.push(bytes.len());
                    self.coming[other].push((wire, bytes));
                }
                _ => {}
            }
        }
    }

    /// Gives a side the oldest bytes that are on their way to it. Returns whether there were any.
    fn deliver(&mut self, side: usize) -> bool {
        let next = self.coming[side].iter().position(|(wire, _)| !self.wires[*wire].stalled);
        let Some((wire, bytes)) = next.map(|next| self.coming[side].remove(next)) else {
            return false;
        };
        let id = self.wires[wire].ids[side];
        self.protocols[side].on_bytes(id, &bytes, &mut self.states[side], self.now);
        true
    }

    /// Delivers what is on its way, and lets both sides answer. Returns whether there was anything.
    fn round(&mut self) -> bool {
        self.wait(1);
        let mut moved = false;
        while self.deliver(0) || self.deliver(1) {
            moved = true;
        }
        self.speak();
        moved
    }

    fn settle(&mut self) {
        assert!((0..1000).any(|_| !self.round()), "they never stop talking");
    }

    /// Runs until a side has taken an entry.
    fn begin_transfer(&mut self) {
        while self.protocols.iter().all(|protocol| protocol.counters().taken == 0) {
            assert!(self.round(), "no entry was sent");
        }
    }

    fn compare(&mut self, sides: &[usize]) {
        sides.iter().for_each(|side| self.protocols[*side].recompare(self.now));
        self.speak();
    }

    /// Asserts that they come to agree without a pause, for the bytes of `count` entries.
    #[track_caller]
    fn assert_agree_for(&mut self, count: u64) {
        self.settle();
        assert_eq!(self.states[0].tables.digest(), self.states[1].tables.digest());
        let bytes: u64 = self.protocols.iter().map(|protocol| protocol.counters().bytes_sent).sum();
        assert!(bytes < count * PACKED * 11 / 10, "{bytes} bytes for {count} entries");
    }
}

fn session_with_peer<'a>(
    protocol: &'a mut Protocol,
    state: &State,
    now: Instant,
) -> &'a mut Session {
    protocol.sessions.with(&mut protocol.peers.all[0], &mut protocol.local, state, now).unwrap()
}

#[test]
fn summaries_that_cross_on_a_session_send_each_entry_once() {
    for dialler in [0, 1] {
        let mut pair = Pair::new();
        pair.dial(&[dialler]);
        pair.settle();
        pair.write(0, 40);
        pair.write(1, 40);
        pair.compare(&[0, 1]);
        pair.assert_agree_for(80);
        assert_eq!(pair.wires.len(), 1);
    }
}

#[test]
fn nodes_that_dial_each_other_at_once_send_each_entry_once() {
    for holder in [0, 1] {
        let mut pair = Pair::new();
        pair.write(holder, 80);
        pair.dial(&[0, 1]);
        pair.begin_transfer();
        let fruitless = pair.protocols.each_ref().map(|protocol| protocol.peers()[0].fruitless);
        assert_eq!(fruitless, [0, 0], "the unanswered summary counts as a lasting difference");
        pair.assert_agree_for(80);
        assert_eq!(pair.wires.len(), 2);
    }
}

#[test]
fn a_session_dialled_before_the_peer_restarted_does_not_begin_a_second_comparison() {
    let mut pair = Pair::new();
    pair.write(0, 80);
    pair.hear(1);
    pair.protocols[0] = Protocol::start([3; 32], Instant::default());
    pair.dial(&[0]);
    pair.wires[1].stalled = true;
    pair.begin_transfer();
    pair.wires[1].stalled = false;
    pair.assert_agree_for(80);
}

/// Two sessions, and a transfer from side 0 under way on the one that side 1 would not pick.
fn transfer_on_the_older_session() -> Pair {
    let mut pair = Pair::new();
    pair.dial(&[0, 1]);
    pair.settle();
    for (side, wire) in [(0, 0), (1, 1)] {
        pair.protocols[side].peers.all[0].session = Some(pair.wires[wire].ids[side]);
    }
    pair.write(0, 80);
    pair.compare(&[0]);
    pair.begin_transfer();
    pair
}

#[test]
fn no_comparison_begins_while_another_session_carries_one() {
    let mut pair = transfer_on_the_older_session();
    pair.compare(&[1]);
    pair.assert_agree_for(80);
}

#[test]
fn a_node_that_waits_for_a_comparison_does_not_dial_meanwhile() {
    let mut pair = transfer_on_the_older_session();
    pair.protocols[1].end(pair.wires[1].ids[1], None, pair.now);
    pair.compare(&[1]);
    assert_eq!(pair.wires.len(), 2);
}

#[test]
fn a_dial_that_gets_no_answer_does_not_hold_up_a_session_that_works() {
    let mut pair = Pair::new();
    pair.dial(&[0]);
    pair.wires[0].stalled = true;
    // The other side calls as for a push, without a summary.
    pair.hear(1);
    session_with_peer(&mut pair.protocols[1], &pair.states[1], pair.now);
    pair.speak();
    pair.settle();
    pair.write(0, 40);
    pair.compare(&[0]);
    pair.assert_agree_for(40);
}

#[test]
fn a_comparison_that_has_fallen_silent_gives_way_to_another() {
    let mut pair = transfer_on_the_older_session();
    pair.wires[0].stalled = true;
    pair.compare(&[1]);
    // Any message keeps the other session open.
    pair.wait(TIMEOUT.millis() - 100);
    let id = pair.states[0].tables.visible().next().unwrap().id().clone();
    let session = session_with_peer(&mut pair.protocols[1], &pair.states[1], pair.now);
    session.outbox.add(outbox::Task::Want(id, Vec::new()));
    pair.speak();
    pair.settle();
    assert_ne!(pair.states[0].tables.digest(), pair.states[1].tables.digest());
    pair.wait(1000);
    pair.speak();
    pair.settle();
    assert_eq!(pair.states[0].tables.digest(), pair.states[1].tables.digest());
    assert_eq!(
        pair.protocols.each_ref().map(|protocol| protocol.counters().failed_sessions),
        [0, 0]
    );
}

#[test]
fn frames_grow_only_once_full_ones_have_got_through() {
    let mut pair = Pair::new();
    pair.write(0, 100);
    pair.write(1, 1);
    pair.dial(&[0]);
    pair.assert_agree_for(101);
    // A frame is filled until it passes 8, 16, 32 and then 64 KiB.
    let entries = pair.sent.iter().map(|bytes| (*bytes as u64 + PACKED / 2) / PACKED);
    assert_eq!(entries.filter(|count| *count > 1).take(4).collect::<Vec<_>>(), [5, 9, 17, 33]);
}

#[test]
fn without_loss_each_entry_travels_once_in_any_order_of_beacons_dials_and_frames() {
    for seed in 0..1000 {
        let (mut pair, mut dice) = (Pair::new(), StdRng::seed_from_u64(seed));
        let (holder, restarted) = (dice.random_range(0..2), dice.random_range(0..3));
        pair.write(holder, 30);
        if restarted < 2 {
            pair.hear(1 - restarted);
            pair.protocols[restarted] = Protocol::start(dice.random(), Instant::default());
        }
        for _ in 0..150 {
            let (side, open) = (dice.random_range(0..2), pair.wires.len());
            match dice.random_range(0..10) {
                0 => pair.hear(side),
                1 => pair.wait(dice.random_range(0..200)),
                2 => pair.wires.iter_mut().for_each(|wire| wire.stalled &= dice.random::<bool>()),
                3..6 => drop(pair.deliver(side)),
                _ => pair.poll(side),
            }
            // A connection takes a while to open. After that, the link keeps the order of packets.
            pair.wires[open..].iter_mut().for_each(|wire| wire.stalled = true);
        }
        println!("seed {seed}");
        pair.wires.iter_mut().for_each(|wire| wire.stalled = false);
        pair.dial(&[0, 1]);
        pair.assert_agree_for(30);
    }
}
