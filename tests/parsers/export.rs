//! Exports and the states of Lua peers, with the version tokens that both carry.
//!
//! The first byte of an input chooses the command that reads the rest.

use shared_state::internals::control::{
    Chore, Command, Dialect, Edit, Import, Query, Request, Status, Target,
};
use shared_state::internals::entry::{Kind, TypeId};
use shared_state::internals::store::memory::Memory;

use super::rig::{Router, START};

const IMPORT: u8 = 0;
const REQSYNC: u8 = 1;
const FORMAT_1: &[u8] = include_bytes!("../node/format-1/export.json");

fn import() -> Command {
    Command::Edit(Edit::Import(Import { overwrite: false, prune: false, dry_run: false }))
}

fn export() -> Command {
    Command::Query(Query::Export { names: vec!["t".into()] })
}

fn reqsync() -> Command {
    let of = Target::new(Dialect::Multiwriter, "t").unwrap();
    Command::Chore(Chore::Reqsync { of, from: None })
}

fn run(router: &mut Router, command: Command, input: &[u8]) -> Option<Vec<u8>> {
    let response = router.command(Request { command, input: input.into() });
    (!matches!(response.status, Status::Failed(_))).then_some(response.output)
}

/// Returns whether the node took an entry.
pub fn check(input: &[u8]) -> bool {
    let Some((&mode, body)) = input.split_first() else { return false };
    let mut router = Router::start(&Memory::default(), "bob", "", START);
    router.fill(r#"{"a":"unseen","gone":1}"#);
    let (id, before) =
        (TypeId::new(Kind::Multiwriter, "t").unwrap(), router.state().tables.bytes());
    let unseen = router.state().tables.slot(&id, "a").unwrap().entry.dot;
    let answer = run(&mut router, if mode % 2 == IMPORT { import() } else { reqsync() }, body);
    let took = router.state().tables.bytes() != before;
    assert!(answer.is_some() || !took, "a refused input was taken in part");
    let held = router.state().tables.get(&id).unwrap().find("a", unseen);
    assert_eq!(held.unwrap().entry.content.value().unwrap().text(), r#""unseen""#);
    router.assert_sound();
    took
}

pub fn samples() -> Vec<Vec<u8>> {
    let [mut alice, mut dave] =
        ["alice", "dave"].map(|name| Router::start(&Memory::default(), name, "", START));
    dave.fill(r#"{"a":"rival"}"#);
    alice.fill(r#"{"a":1,"b":{"ñ":[null]},"gone":1}"#);
    run(&mut alice, import(), &run(&mut dave, export(), b"").unwrap()).unwrap();
    vec![
        [vec![IMPORT], run(&mut alice, export(), b"").unwrap()].concat(),
        [&[IMPORT], FORMAT_1].concat(),
        [vec![REQSYNC], run(&mut alice, reqsync(), b"{}").unwrap()].concat(),
    ]
}
