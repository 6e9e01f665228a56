//! The entries that a node holds, and the rules by which they change.
//!
//! There is no I/O here: the time arrives as an argument, and randomness as a seed. A [`State`] has four
//! parts, each with its own data. The operations that need several of them are in these files:
//!
//! - [`writing`] makes a write on this node.
//! - [`arrival`] takes a write from elsewhere. [`merge`] and [`expiring`] decide which writes stay.
//! - [`combine`] shows patches that were made apart as one value.
//! - [`reclaim`] ends tombstones and forgets old endings, to get room back.
//! - [`protected`] applies the administrators' policy.

pub mod arrival;
pub mod author;
pub mod combine;
pub mod conflicts;
pub mod endings;
pub mod expiring;
pub mod expiry;
pub mod incarnations;
pub mod interner;
pub mod limits;
pub mod merge;
pub mod protected;
pub mod reclaim;
pub mod republish;
pub mod room;
pub mod shape;
pub mod sweep;
pub mod table;
pub mod tables;
#[cfg(test)]
mod tests;
pub mod write;
pub mod writes_by_key;
pub mod writing;

pub use arrival::Outcome;
pub use author::Author;
pub use limits::Limits;
use protected::Enforcement;
pub use room::{KeepList, Room, TypeOptions, Writer};
pub use shape::Shape;
pub use table::{KeyRange, Table};
pub use tables::{Change, Swept, Tables};
pub use write::{Rewrite, Write};
pub use writes_by_key::WritesByKey;

use crate::entry::{Dot, TypeId};
use crate::trust::Trust;

/// Everything that a node holds in RAM.
pub struct State {
    /// The entries, in one table for each type.
    pub tables: Tables,
    /// Which types the node takes, and how far each may grow.
    pub room: Room,
    /// Makes this node's own entries.
    pub author: Author,
    /// Signs entries, and judges those of protected types.
    pub trust: Trust,
    enforcement: Enforcement,
    /// The writes that the next [`State::tidy`] ends. One ending then serves a whole frame of them.
    to_end: Vec<(TypeId, Vec<Dot>)>,
}

impl State {
    /// An empty state. All its random choices follow from `seed`.
    pub fn new(hostname: &str, seed: [u8; 32]) -> Self {
        Self {
            tables: Tables::default(),
            room: Room::default(),
            author: Author::new(hostname, seed),
            trust: Trust::default(),
            enforcement: Enforcement::default(),
            to_end: Vec::new(),
        }
    }
}
