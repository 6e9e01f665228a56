//! Exports and the states of Lua peers, with the version tokens that both carry.
//!
//! The first byte of an input chooses the command that reads the rest.

use shared_state::internals::control::{Dialect, Op, Request, Status};
use shared_state::internals::state::{Kind, TypeId};
use shared_state::internals::store::memory::Memory;

use super::rig::{Router, START};

const IMPORT: u8 = 0;
const REQSYNC: u8 = 1;
const FORMAT_1: &[u8] = include_bytes!("../node/format-1/export.json");

fn run(router: &mut Router, op: Op, body: &[u8]) -> Option<Vec<u8>> {
    let response = router
        .command(Request { body: body.into(), ..Request::new(op, Dialect::Multiwriter, "t") });
    (!matches!(response.status, Status::Failed(_))).then_some(response.output)
}

/// Returns whether the node took an entry.
pub fn check(input: &[u8]) -> bool {
    let Some((&mode, body)) = input.split_first() else { return false };
    let mut router = Router::start(&Memory::default(), "bob", "", START);
    router.fill(r#"{"a":"unseen","gone":1}"#);
    let (id, before) = (TypeId::new(Kind::Multiwriter, "t").unwrap(), router.state().bytes());
    let unseen = router.state().slot(&id, "a").unwrap().entry.dot;
    let answer = run(&mut router, if mode % 2 == IMPORT { Op::Import } else { Op::Reqsync }, body);
    let took = router.state().bytes() != before;
    assert!(answer.is_some() || !took, "a refused input was taken in part");
    let held = router.state().table(&id).unwrap().find("a", unseen);
    assert_eq!(held.unwrap().entry.content.value().unwrap().text(), r#""unseen""#);
    router.assert_sound();
    took
}

pub fn samples() -> Vec<Vec<u8>> {
    let [mut alice, mut dave] =
        ["alice", "dave"].map(|name| Router::start(&Memory::default(), name, "", START));
    dave.fill(r#"{"a":"rival"}"#);
    alice.fill(r#"{"a":1,"b":{"ñ":[null]},"gone":1}"#);
    run(&mut alice, Op::Import, &run(&mut dave, Op::Export, b"").unwrap()).unwrap();
    vec![
        [vec![IMPORT], run(&mut alice, Op::Export, b"").unwrap()].concat(),
        [&[IMPORT], FORMAT_1].concat(),
        [vec![REQSYNC], run(&mut alice, Op::Reqsync, b"{}").unwrap()].concat(),
    ]
}
