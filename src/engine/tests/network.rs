//! Connections to peers, without the rest of the engine.

use super::*;
use crate::error::{Error, exit};
use crate::sync::VERSION_WORD;

fn accept(network: &mut Network, id: Id, node: &mut Node, out: &mut Output) {
    network.accepted(id, host(2), host(1).ip(), node, out, at(0));
}

#[test]
fn a_flood_of_silent_connections_pushes_out_its_own_oldest() {
    let ((node, out), mut network) = (&mut surroundings(""), Network::default());
    accept(&mut network, 1, node, out);
    network.received(1, &VERSION_WORD, node, out, at(0));
    (2..=66).for_each(|id| accept(&mut network, id, node, out));
    assert_eq!(closed(&out.actions), [2, 3]);
}

#[test]
fn a_connection_that_says_nothing_is_closed_after_ten_seconds() {
    let ((node, out), mut network) = (&mut surroundings(""), Network::default());
    accept(&mut network, 1, node, out);
    assert_eq!(network.next_deadline(&node.upstream), Some(at(10_000)));
    network.advance(node, out, at(10_000));
    assert_eq!(closed(&out.actions), [1]);
}

#[test]
fn a_connection_to_an_address_that_all_routers_share_is_closed_unread() {
    let ((node, out), mut network) = (&mut surroundings(""), Network::default());
    network.surveyed(vec![host(1).ip()], node, at(0));
    accept(&mut network, 1, node, out);
    assert_eq!(closed(&out.actions), [1]);
}

#[test]
fn without_descriptors_a_peer_makes_room_or_else_accepting_pauses() {
    let ((node, out), mut network) = (&mut surroundings(""), Network::default());
    accept(&mut network, 1, node, out);
    network.exhausted(node, out, at(0));
    assert_eq!((closed(&out.actions), network.accepts()), (vec![1], true));
    network.exhausted(node, out, at(0));
    assert!(!network.accepts());
    let resumes = network.next_deadline(&node.upstream).unwrap();
    network.advance(node, out, resumes);
    assert!(network.accepts());
}

#[test]
fn a_peer_that_refuses_is_dialled_ever_more_seldom_and_with_small_segments() {
    let mut engine = engine("list peer '192.0.2.2'", &Memory::default());
    let (mut dials, mut now) = (Vec::new(), at(0));
    while dials.len() < 6 {
        now = engine.next_deadline().max(now);
        for (id, _, segment) in dialled(&engine.handle(Input::Tick, now)) {
            dials.push((now, segment));
            engine.handle(Input::Closed(id, Some(Error::new(exit::REFUSED, "refused"))), now);
        }
    }
    let pauses: Vec<_> = dials.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    assert!(pauses.windows(2).all(|pair| pair[0] < pair[1]), "{pauses:?}");
    assert_eq!(
        dials.iter().map(|dial| dial.1).collect::<Vec<_>>(),
        [1220, 536, 536, 536, 536, 536]
    );
}
