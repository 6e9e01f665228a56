//! What release 0.1.1 made public, and the code now has under another name or with other types.
//! Each item only passes on to its successor, and is exported where it was. Only tests use them.

pub mod address;
pub mod control;
pub mod daemon;
mod neighbours;
mod node;
pub mod schedule;
mod service;
pub mod state;
mod store;
pub mod sync;
pub mod url;

use crate::time::Instant;

fn at(millis: crate::state::Millis) -> Instant {
    Instant::from_millis(millis)
}
