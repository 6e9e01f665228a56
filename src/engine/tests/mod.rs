//! What the tests of the engine's parts share: a node on a disk in memory, and a look at actions.

mod clients;
#[cfg(feature = "upstream-peers")]
mod mesh;
mod network;
#[cfg(feature = "upstream-peers")]
mod scan;
mod stop;
mod syncs;

use super::*;
use crate::control::{Dialect, Edit, Insert, Response, Target};
use crate::node::bare::Bare;
use crate::store::memory::Memory;
use crate::time::short::at;

fn host(number: u8) -> SocketAddr {
    ([192, 0, 2, number], 3490).into()
}

fn node(options: &str, disk: &Memory) -> Node {
    Bare::new(options).open(disk, 0, at(0))
}

/// What a part that is tested alone is given.
fn surroundings(options: &str) -> (Node, Output) {
    (node(options, &Memory::default()), Output::default())
}

fn engine(options: &str, disk: &Memory) -> Engine {
    let mut engine = Engine::serve(node(options, disk), host(1), at(0));
    engine.handle(Input::Tick, at(0));
    engine
}

fn target(dialect: Dialect, name: &str) -> Target {
    Target::new(dialect, name).unwrap()
}

fn insert(dialect: Dialect, object: &str) -> Request {
    Request::edit(Edit::Insert(Insert::new(target(dialect, "t"))), object)
}

fn closed(actions: &[Action]) -> Vec<Id> {
    let id = |action: &Action| match action {
        Action::Close(id) | Action::Reset(id) => Some(*id),
        _ => None,
    };
    actions.iter().filter_map(id).collect()
}

/// Each connection that is opened, with its peer and its segments' size.
fn dialled(actions: &[Action]) -> Vec<(Id, SocketAddr, u32)> {
    let dial = |action: &Action| match action {
        Action::Dial(id, to, segment) => Some((*id, *to, *segment)),
        _ => None,
    };
    actions.iter().filter_map(dial).collect()
}

/// Each command that is answered, with its exit code.
fn replies(actions: &[Action]) -> Vec<(Id, u8)> {
    let reply = |action: &Action| match action {
        Action::Reply(id, response) => Some((*id, response.status.parts().0)),
        _ => None,
    };
    actions.iter().filter_map(reply).collect()
}
