//! One version of one key, and the order between versions.

use std::ops::Range;
use std::rc::Rc;

use super::limits::MAX_CHANGES;
use super::{Kind, Millis, Value};
use crate::binary::hash_with;

/// The fortunes that this program draws. Lua's stop at 100,000, and its integers at 2^31.
pub const FORTUNES: Range<u32> = 100_001..1 << 31;

/// What a write put under its key.
#[derive(Clone, Debug)]
pub enum Content {
    /// A removal.
    Removed,
    /// A value.
    Value(Value),
    /// A value of which only the hash is at hand: in an offer, or in a hidden record.
    Withheld(u64),
}

impl Content {
    /// Identifies the content, whether or not the value is at hand.
    pub fn hash(&self) -> u64 {
        match self {
            Self::Removed => 0,
            Self::Value(value) => value.hash(),
            Self::Withheld(hash) => *hash,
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
    pub born: Millis,
    /// When it expires.
    pub deadline: Millis,
    /// The latest deadline of the entry and of anything that it replaced.
    pub horizon: Millis,
}

impl Life {
    /// A life that has replaced nothing.
    pub fn new(born: Millis, deadline: Millis) -> Self {
        Self { born, deadline, horizon: deadline }
    }
}

/// One write to one key.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Raised by one with each write to the key.
    pub changes: u64,
    /// Drawn for each write; decides between rivals.
    pub fortune: u32,
    /// The writer's hostname.
    pub author: Rc<str>,
    /// Written by this program and never relayed by upstream's, which damage values.
    pub firsthand: bool,
    /// The value, or its absence.
    pub content: Content,
    /// The [`Entry::stamp`] of the version that the writer saw. It only labels history.
    pub parent: u16,
    /// The writer's wall clock, in seconds. It is shown and decides nothing.
    pub modified: u64,
    /// Present exactly in expiring types.
    pub life: Option<Life>,
    /// Its tagged fields, known to this release or not: see [`super::record`].
    pub extra: Option<Rc<[u8]>>,
}

impl Entry {
    /// A first write that came through an upstream program, to be completed by the caller.
    pub fn relayed(author: &str, content: Content) -> Self {
        Self {
            changes: 0,
            fortune: 0,
            author: author.into(),
            firsthand: false,
            content,
            parent: 0,
            modified: 0,
            life: None,
            extra: None,
        }
    }

    /// The entry's place in the total order. The higher rank wins.
    pub fn rank(&self) -> (u64, u32, &str, bool, u64) {
        (self.changes, self.fortune, &self.author, self.firsthand, self.content.hash())
    }

    /// A hash of the key and the rank. Digests are sums of these.
    pub fn digest(&self, key: &str) -> u64 {
        let fortune = u64::from(self.fortune) << 1 | u64::from(self.firsthand);
        let version = hash_with(self.changes, fortune, self.author.as_bytes());
        hash_with(version, self.content.hash(), key.as_bytes())
    }

    /// A short mark of this version, for the next write's [`Entry::parent`].
    pub fn stamp(&self) -> u16 {
        self.fortune as u16
    }

    pub(crate) fn kind(&self) -> Kind {
        if self.life.is_some() { Kind::Expiring } else { Kind::Multiwriter }
    }

    /// Ranks it next above `earlier`. A counter at its limit stays there, and the fortune rises.
    pub(super) fn follow(&mut self, earlier: &Self) {
        if earlier.changes >= MAX_CHANGES {
            self.fortune =
                self.fortune.max(earlier.fortune.saturating_add(1)).min(FORTUNES.end - 1);
        }
        (self.changes, self.parent) = (earlier.changes.min(MAX_CHANGES - 1) + 1, earlier.stamp());
    }

    /// Whether this entry was provably written without seeing `earlier`, which it outranks.
    pub fn rivals(&self, earlier: &Self) -> bool {
        let follows = self.changes == earlier.changes + 1;
        self.changes == earlier.changes
            || (follows && self.firsthand && self.parent != earlier.stamp())
    }

    /// Whether the entry's lifetime is over.
    pub fn expired(&self, now: Millis) -> bool {
        self.life.is_some_and(|life| life.deadline <= now)
    }
}
