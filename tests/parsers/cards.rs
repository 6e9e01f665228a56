//! The card and the greeting that a closed node gets, once a handshake has proved the caller's identity.
//!
//! An input is a byte that picks the caller's identity, and its card.

use rand::SeedableRng;
use rand::rngs::StdRng;
use shared_state::internals::control::{Amendment, Edit, Request};
use shared_state::internals::engine::{Action, Input};
use shared_state::internals::store::memory::Memory;
use shared_state::internals::sync::Session;
use shared_state::internals::sync::wire::card::Proof;
use shared_state::internals::sync::wire::framing::Framing;
use shared_state::internals::sync::wire::message::Hello;
use shared_state::internals::trust::Identity;

use super::rig::{Router, START};

const ADMIN: u8 = 1;
/// The listener knows of the first caller's admission, and not of the second's. The third is revoked, and the fourth
/// was never admitted.
const CALLERS: [u8; 4] = [3, 4, 5, 6];

fn identity(number: u8) -> Identity {
    Identity::parse(Identity::file([number; 32]).as_bytes()).unwrap()
}

fn router(own: u8, amendments: Vec<Amendment>) -> Router {
    let options = format!("list admin_key {}", identity(ADMIN).public);
    let mut node = Router::start(&Memory::default(), "node", &options, START);
    for amendment in amendments {
        node.command(Request::edit(Edit::Amend(amendment), Identity::file([ADMIN; 32])))
            .into_result()
            .unwrap();
    }
    node.state().trust.identity = Some(identity(own).into());
    node
}

fn admit(callers: &[u8]) -> Amendment {
    Amendment::Admit { nodes: callers.iter().map(|it| identity(*it).public).collect() }
}

fn listener() -> Router {
    let revoke = Amendment::Revoke { node: identity(CALLERS[2]).public, discard: true };
    let mut node = router(2, vec![admit(&CALLERS[..1]), revoke]);
    node.command(Request::edit(Edit::Amend(Amendment::Close), Identity::file([ADMIN; 32])))
        .into_result()
        .unwrap();
    node.fill(r#"{"secret":1,"gone":1}"#);
    node
}

/// Returns whether the node answered the greeting with a verdict.
pub fn check(input: &[u8]) -> bool {
    let Some((choice, card)) = input.split_first() else { return false };
    let (caller, mut random) = (usize::from(*choice) % CALLERS.len(), StdRng::seed_from_u64(0));
    let proof = Proof { secret: identity(CALLERS[caller]).handshake_secret(), card: card.to_vec() };
    let hello = Hello { node: 7, port: 3490, name: "caller".into(), ..Hello::default() };
    let mut framing = Framing::dial(hello.encode(), Some(proof), &[None], 0, &mut random).unwrap();
    let mut node = listener();
    let (session, mut frames) = (node.engine.fresh_id(), Vec::new());
    node.handle(Input::Accepted(session, ([192, 0, 2, 1], 3490).into(), [192, 0, 2, 2].into()));
    for _ in 0..2 {
        node.handle(Input::Bytes(session, &std::mem::take(&mut framing.output)));
        for action in std::mem::take(&mut node.actions) {
            if let Action::Send(to, bytes) = action
                && to == session
            {
                framing.push(&bytes);
            }
        }
        while let Some(frame) = framing.next(&[None], &mut random).unwrap() {
            frames.push(frame);
        }
        framing.greet().unwrap();
    }
    let is_let_in = node.engine.node().protocol.session(session).is_some_and(Session::is_greeted);
    assert!(if is_let_in {
        caller < 2
    } else {
        frames.iter().skip(1).all(|frame| frame.len() == 1)
    });
    assert!(
        node.state().trust.membership.is_closed() && node.state().trust.verifier.refusals() == 0
    );
    node.assert_sound();
    is_let_in || frames.len() > 1
}

pub fn samples() -> Vec<Vec<u8>> {
    let sample = |(index, caller): (usize, &u8)| {
        let mut node = router(*caller, vec![admit(&CALLERS[..3])]);
        [vec![index as u8], Proof::of(node.state(), START).unwrap().card].concat()
    };
    CALLERS.iter().enumerate().map(sample).collect()
}
