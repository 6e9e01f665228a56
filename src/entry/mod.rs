//! One write, and the forms in which it is held, stored and sent.
//!
//! An [`Entry`] is one write: a value, a *tombstone* that says that its key was removed, or an *ending*
//! that lists earlier writes which no longer count. Every write has a unique [`Dot`]. Which writes a node
//! keeps is decided in [`crate::state`].
//!
//! - `type_id`, `value`, `dots` and `limits`: the parts of a write, and their limits.
//! - `slot` and `key_map`: how a node holds writes in RAM.
//! - `record`: the binary form. `seen`, `patch_log`, `signature` and format 1's `lineage` are optional
//!   fields of it.
//! - `upstream`: the JSON forms of the Lua and C++ programs.
//! - `merge_patch`: changing a part of a value.

pub mod dots;
pub mod key_map;
pub mod limits;
pub mod lineage;
pub mod merge_patch;
pub mod patch_log;
pub mod record;
pub mod seen;
pub mod signature;
pub mod slot;
pub mod type_id;
pub mod upstream;
pub mod value;

use std::ops::Range;
use std::rc::Rc;

pub use dots::{Dot, Dots, Signer};
pub use key_map::{KeyMap, KeySet};
use limits::MAX_CHANGES;
pub use signature::Signature;
pub use slot::{Cause, Slot, Slots, Visibility};
pub use type_id::{Builtin, Key, Kind, TypeId, key};
pub use value::Value;

use crate::codec::binary::{hash, hash_with};
use crate::time::{Duration, Instant};

/// The fortunes that this program draws. Lua's fortunes stop at 100,000, and Lua's integers at 2^31.
pub const FORTUNES: Range<u32> = 100_001..1 << 31;

/// What a write says.
#[derive(Clone, Debug)]
pub enum Content {
    /// Its key was removed. Such a write is a *tombstone*.
    Removed,
    /// Its key has this value.
    Value(Value),
    /// A value of which only the hash is at hand: in an offer, or in a hidden record.
    Withheld(u64),
    /// The writes with these dots have ended. Such a write is an *ending*, and has no key. The number is
    /// the hash of the dots.
    Ends(Rc<Dots>, u64),
}

impl Content {
    /// The content of an ending that lists these dots.
    pub fn ending(dots: Dots) -> Self {
        let mut bytes = Vec::new();
        dots.encode(&mut bytes);
        Self::Ends(dots.into(), hash(&bytes))
    }

    /// Identifies the content, whether or not the value is at hand.
    pub fn hash(&self) -> u64 {
        match self {
            Self::Removed => 0,
            Self::Value(value) => value.hash(),
            Self::Withheld(hash) | Self::Ends(_, hash) => *hash,
        }
    }

    /// The value, if there is one at hand.
    pub fn value(&self) -> Option<&Value> {
        match self {
            Self::Value(value) => Some(value),
            _ => None,
        }
    }
}

impl From<Option<Value>> for Content {
    fn from(value: Option<Value>) -> Self {
        value.map_or(Self::Removed, Self::Value)
    }
}

/// The lifetime of an expiring entry, on this node's monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life {
    /// When it was written.
    pub born: Instant,
    /// When it expires.
    pub deadline: Instant,
    /// The latest deadline of the entry and of anything that it replaced.
    pub horizon: Instant,
}

impl Life {
    /// The lifetime of an entry that has replaced nothing.
    pub fn new(born: Instant, deadline: Instant) -> Self {
        Self { born, deadline, horizon: deadline }
    }

    /// The TTL that the entry was written with.
    pub fn ttl(self) -> Duration {
        self.deadline - self.born
    }
}

/// One write.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The write's unique ID, by which endings list it.
    pub dot: Dot,
    /// The counter: one more than that of any write to the key that the writer held. An ending's counter
    /// is one more than that of any other ending.
    pub changes: u64,
    /// A random number that breaks a tie between equal counters. A multiwriter tombstone competes with
    /// nothing, so it keeps its position in the order of removals here.
    pub fortune: u32,
    /// The writer's hostname.
    pub author: Rc<str>,
    /// Whether this program wrote the entry and no upstream program has relayed it. Those can damage
    /// values.
    pub firsthand: bool,
    /// Whether the write was made with `--if-changes` or `--if-version`. Such a write is a conflict even
    /// if it loses to the same value: of two equal increments, one is lost.
    pub conditional: bool,
    /// Whether the value only respells the previous value. Both then have the same hash, but a peer must
    /// not use the previous text in place of this one.
    pub respelt: bool,
    /// What it says.
    pub content: Content,
    /// A field of format 1. It decides nothing, but signatures of that format cover it.
    pub parent: u16,
    /// The writer's wall clock, in seconds. It is shown and decides nothing.
    pub modified: u64,
    /// The lifetime. Entries of expiring types have one, and no others do.
    pub life: Option<Life>,
    /// The tagged fields, whether this release knows them or not: see [`record`].
    pub extra: Option<Rc<[u8]>>,
}

impl Entry {
    /// A first write that came through an upstream program, to be completed by the caller.
    pub fn relayed(author: &str, content: Content) -> Self {
        Self {
            dot: Dot::derived(0),
            changes: 0,
            fortune: FORTUNES.start,
            author: author.into(),
            firsthand: false,
            conditional: false,
            respelt: false,
            content,
            parent: 0,
            modified: 0,
            life: None,
            extra: None,
        }
    }

    /// Gives a write that came without a dot the one that every node derives for it. The value is not
    /// hashed, since Lua can damage it. It counts through the fortune instead.
    pub fn derive_dot(&mut self, key: &str) {
        let version = hash_with(self.changes, self.fortune.into(), self.author.as_bytes());
        self.dot = Dot::derived(hash_with(version, self.modified, key.as_bytes()));
    }

    /// The entry's rank among its rivals. The highest is shown.
    pub fn rank(&self) -> (u64, u32, &str, bool, u64, Dot) {
        (self.changes, self.fortune, &self.author, self.firsthand, self.content.hash(), self.dot)
    }

    /// Whether this copy of a write is better than the `other` copy: it is firsthand, or has a higher
    /// rank.
    pub fn improves_on(&self, other: &Self) -> bool {
        (self.firsthand, self.rank()) > (other.firsthand, other.rank())
    }

    /// A hash of the key and the rank. Digests are sums of these.
    pub fn digest(&self, key: &str) -> u64 {
        let fortune = u64::from(self.fortune) << 33 | u64::from(self.firsthand) << 32;
        let version =
            hash_with(self.changes, fortune | u64::from(self.dot.number), self.author.as_bytes());
        hash_with(version ^ self.dot.incarnation, self.content.hash(), key.as_bytes())
    }

    /// The kind of its type.
    pub fn kind(&self) -> Kind {
        if self.life.is_some() { Kind::Expiring } else { Kind::Multiwriter }
    }

    /// Whether it says that its key was removed.
    pub fn is_tombstone(&self) -> bool {
        matches!(self.content, Content::Removed)
    }

    /// Whether it came without its value.
    pub fn is_withheld(&self) -> bool {
        matches!(self.content, Content::Withheld(_))
    }

    /// The dots that it lists, if it is an ending.
    pub fn ends(&self) -> Option<&Dots> {
        match &self.content {
            Content::Ends(dots, _) => Some(dots),
            _ => None,
        }
    }

    /// Ranks this entry just above `earlier`. If the counter is at its limit, the fortune rises instead.
    pub fn follow(&mut self, earlier: &Self) {
        if earlier.changes >= MAX_CHANGES {
            self.fortune =
                self.fortune.max(earlier.fortune.saturating_add(1)).min(FORTUNES.end - 1);
        }
        self.changes = earlier.changes.min(MAX_CHANGES - 1) + 1;
    }

    /// Whether the entry's lifetime is over.
    pub fn expired(&self, now: Instant) -> bool {
        self.life.is_some_and(|life| life.deadline <= now)
    }
}
