//! Two ends of a channel, whose datagrams the test delivers, keeps or changes.

use rand::distr::Alphanumeric;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::codec::binary::Reader;
use crate::entry::{Cause, Kind, TypeId, Value};
use crate::state::{State, Write};
use crate::sync::exchange::channel::{Channel, MAX_DATAGRAM, Offer};
use crate::sync::exchange::outbox::{Form, Outbox};
use crate::sync::tree::{Advert, Tree};
use crate::time::short::at;
use crate::time::{Duration, Instant};

struct Ends {
    channels: [Channel; 2],
    state: State,
    bulk: Outbox,
    /// Each side's clock.
    now: [Instant; 2],
}

impl Ends {
    /// A channel that has been open since a moment ago.
    fn new(encrypted: bool) -> Self {
        let mut channels = [1, 2].map(|seed| Channel::new(&mut StdRng::seed_from_u64(seed)));
        let now = [5000, 987_654_321].map(Instant::from_millis);
        for side in [0, 1] {
            let offer = channels[side].offer(encrypted, now[side]);
            channels[1 - side]
                .accept(Offer::decode(Reader(&offer), encrypted).unwrap(), now[1 - side]);
        }
        let mut ends =
            Self { channels, state: State::new("a", [0; 32]), bulk: Outbox::default(), now };
        ends.converse();
        ends
    }

    fn wait(&mut self, millis: i64) {
        self.now = self.now.map(|now| now + Duration::from_millis(millis));
    }

    fn speak(&mut self, side: usize) -> Option<Vec<u8>> {
        let advert =
            Advert { position: Tree::new(0).position, picks: true, follows: false, alone: true };
        self.channels[side].speak(&self.state, Some(advert), &mut self.bulk, self.now[side])
    }

    fn takes(&mut self, side: usize, datagram: &[u8]) -> bool {
        self.channels[side].is_for(datagram)
            && self.channels[side].receive(datagram, self.now[side]).is_some()
    }

    /// Returns the sizes of side 0's datagrams.
    fn converse(&mut self) -> Vec<usize> {
        let (mut sizes, mut quiet) = (Vec::new(), 0);
        for side in [0, 1].into_iter().cycle().take(100) {
            let Some(datagram) = self.speak(side) else {
                quiet += 1;
                continue;
            };
            sizes.extend((side == 0).then_some(datagram.len()));
            self.takes(1 - side, &datagram);
        }
        assert!(quiet > 50 && self.channels.iter().all(Channel::is_idle));
        sizes
    }

    /// Has side 0 push values that do not compress. Larger ones have earlier keys.
    fn push(&mut self, count: u8, bytes: usize) {
        let (id, mut random) =
            (TypeId::new(Kind::Multiwriter, "t").unwrap(), StdRng::seed_from_u64(0));
        let entry = |key: u8| {
            let letters = (&mut random).sample_iter(Alphanumeric).take(bytes).map(char::from);
            let text = format!("\"secret{}\"", String::from_iter(letters));
            (format!("{}/{key}", 9999 - bytes).into(), Some(Value::parse(&text).unwrap()))
        };
        let slots = self
            .state
            .prepare(Write::new(id.clone(), (0..count).map(entry).collect()), at(0))
            .unwrap();
        for (key, slot) in &slots {
            self.channels[0].outbox.queue(&id, key, &slot.entry, Form::Full);
        }
        self.state.apply(&id, slots, Cause::Local, at(0));
    }

    fn datagram(&mut self) -> Vec<u8> {
        self.push(1, 20);
        self.speak(0).unwrap()
    }
}

#[test]
fn a_datagram_counts_once() {
    for encrypted in [false, true] {
        let mut ends = Ends::new(encrypted);
        let datagram = ends.datagram();
        assert!(ends.takes(1, &datagram));
        ends.converse();
        assert!(!ends.takes(1, &datagram));
        assert_eq!(ends.speak(1), None, "a replay gets an answer");
        assert!(!ends.takes(0, &datagram), "its own sender takes it");
    }
}

#[test]
fn a_node_that_has_lost_its_side_takes_nothing_from_before_the_new_offer() {
    let mut ends = Ends::new(true);
    let datagram = ends.datagram();
    ends.channels[1] = Channel::new(&mut StdRng::seed_from_u64(3));
    assert!(!ends.takes(1, &datagram));
    let offer = ends.channels[0].offer(true, ends.now[0]);
    ends.channels[1].accept(Offer::decode(Reader(&offer), true).unwrap(), ends.now[1]);
    assert!(!ends.takes(1, &datagram));
}

#[test]
fn with_a_key_a_datagram_is_unreadable_and_any_change_spoils_it() {
    let shows = |datagram: &[u8]| datagram.windows(6).any(|part| part == b"secret");
    assert!(shows(&Ends::new(false).datagram()));
    let mut ends = Ends::new(true);
    let datagram = ends.datagram();
    assert!(!shows(&datagram));
    for bit in 0..datagram.len() * 8 {
        let mut forged = datagram.clone();
        forged[bit / 8] ^= 1 << (bit % 8);
        assert!(!ends.takes(1, &forged) && !ends.takes(1, &datagram[..bit / 8]));
    }
    assert!(ends.takes(1, &datagram));
}

#[test]
fn a_datagram_that_has_waited_is_not_taken() {
    let mut ends = Ends::new(true);
    let datagram = ends.datagram();
    ends.wait(6000);
    assert!(!ends.takes(1, &datagram));
}

#[test]
fn clocks_that_have_drifted_apart_cost_one_more_try() {
    let mut ends = Ends::new(true);
    ends.wait(7 * 86_400_000);
    ends.now[1] = ends.now[1] + Duration::from_secs(60);
    let first = ends.datagram();
    assert!(!ends.takes(1, &first));
    let question = ends.speak(1).unwrap();
    assert!(ends.takes(0, &question));
    let answer = ends.speak(0).unwrap();
    assert!(ends.takes(1, &answer));
    ends.wait(200);
    let second = ends.speak(0).unwrap();
    assert!(second.len() == first.len() && ends.takes(1, &second));
}

#[test]
fn a_few_datagrams_worth_goes_in_pieces_and_more_by_session() {
    let mut ends = Ends::new(true);
    ends.push(20, 200);
    let sizes = ends.converse();
    assert!(sizes.len() <= 5 && sizes.iter().all(|size| *size <= MAX_DATAGRAM), "{sizes:?}");
    assert!(ends.bulk.is_empty());
    for (count, bytes) in [(1, 2000), (100, 300)] {
        ends.push(count, bytes);
        assert!(ends.converse().is_empty());
        assert_eq!(std::mem::take(&mut ends.bulk).keys(), usize::from(count));
    }
}

#[test]
fn a_silent_peer_gets_smaller_datagrams_and_after_two_seconds_none() {
    let mut ends = Ends::new(false);
    ends.push(4, 250);
    let mut sizes = Vec::new();
    while !ends.channels[0].has_failed(ends.now[0]) {
        sizes.extend(ends.speak(0).map(|datagram| datagram.len()));
        ends.wait(100);
    }
    assert_eq!(ends.now[0], Instant::from_millis(7000));
    assert_eq!(
        sizes.iter().map(|size| *size > 528).collect::<Vec<_>>(),
        [true, true, false, false, false]
    );
    assert_eq!(ends.channels[0].close(ends.now[0]).keys(), 4);
    assert_eq!(ends.speak(0), None);
}

#[test]
fn a_later_offer_opens_no_earlier_datagram_and_the_peer_follows_without_it() {
    let mut ends = Ends::new(true);
    let earlier = ends.datagram();
    let (offer, mut thief) = (ends.channels[0].offer(true, ends.now[0]), Ends::new(true));
    // The token, a stamp from before everything, and the key under the earlier one's number.
    let (token, secret) = (&offer[..4], &offer[offer.len() - 32..]);
    for number in [0, 1, 2] {
        let stolen = [token, &[0, number], secret].concat();
        thief.channels[1] = Channel::new(&mut StdRng::seed_from_u64(3));
        thief.channels[1].accept(
            Offer::decode(Reader(&stolen), true).unwrap(),
            Instant::from_millis(987_654_321),
        );
        assert!(!thief.takes(1, &earlier));
    }
    ends.wait(200);
    let later = ends.speak(0).unwrap();
    assert!(thief.takes(1, &later) && ends.takes(1, &later));
}

#[test]
fn what_waits_behind_an_entry_that_is_too_large_goes_at_once() {
    let mut ends = Ends::new(false);
    ends.push(2, 20);
    ends.push(1, 2000);
    assert!(ends.speak(0).is_some());
    assert_eq!(ends.bulk.keys(), 1);
}

#[test]
fn a_channel_that_never_opens_rests_ever_longer() {
    let mut ends = Ends::new(false);
    ends.channels[0].close(ends.now[0]);
    let mut attempts = 0;
    for _ in 0..86_400 {
        ends.wait(1000);
        let (channel, now) = (&mut ends.channels[0], ends.now[0]);
        if channel.has_failed(now) {
            channel.close(now);
            attempts += 1;
        } else if !channel.rests(now) {
            channel.wake();
        }
        ends.speak(0);
    }
    assert!((12..25).contains(&attempts), "{attempts} in a day");
}
