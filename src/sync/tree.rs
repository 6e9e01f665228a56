//! The spanning tree along which changes are pushed, so that each node gets each change once.
//!
//! A node follows the neighbour that offers the best position. Within one tree a position only improves, so
//! there are no loops. Whoever loses a branch begins a tree of the next epoch, which all prefer.
//! Nothing here can lose a change: what the tree misses, digests find.

use std::cmp::Reverse;

use crate::codec::binary::{Put, Reader, hash_with};
use crate::error::Result;

/// Epochs and costs stop here, so that they can still be encoded after junk.
const GREATEST: u64 = 1 << 55;

/// Where a node is. The greater position is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    epoch: u64,
    root: u64,
    /// Of the way to the root.
    cost: Reverse<u64>,
}

impl Position {
    fn root(epoch: u64, root: u64) -> Self {
        Self { epoch, root, cost: Reverse(0) }
    }

    /// What beacons carry of its tree.
    pub fn mark(&self) -> u16 {
        hash_with(self.epoch, self.root, &[]) as u16
    }
}

/// What a node tells one neighbour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Advert {
    pub position: Position,
    /// It has chosen the neighbour as near.
    pub picks: bool,
    /// The neighbour is its parent.
    pub follows: bool,
    /// It has no other channel, so nothing hangs on it.
    pub alone: bool,
}

impl Advert {
    pub fn encode(&self) -> Vec<u8> {
        let flags = u8::from(self.picks) | u8::from(self.follows) << 1 | u8::from(self.alone) << 2;
        let mut body = vec![flags];
        body.number(self.position.epoch);
        body.word(self.position.root);
        body.number(self.position.cost.0);
        body
    }

    pub fn decode(mut body: Reader<'_>) -> Result<Self> {
        let (flags, epoch, root) = (body.byte()?, body.number()?.min(GREATEST), body.word()?);
        let position = Position { epoch, root, cost: Reverse(body.number()?) };
        Ok(Self { position, picks: flags & 1 != 0, follows: flags & 2 != 0, alone: flags & 4 != 0 })
    }
}

/// A peer whose channel is open.
pub struct Neighbour {
    pub node: u64,
    pub advert: Advert,
    /// Of the link to it; at least 1.
    pub cost: u32,
}

pub struct Tree {
    pub position: Position,
    pub parent: Option<u64>,
    /// The parent, and the children on which others may hang.
    branches: Vec<u64>,
}

impl Tree {
    pub fn new(own: u64) -> Self {
        Self { position: Position::root(0, own), parent: None, branches: Vec::new() }
    }

    /// Whether a neighbour is on this node's tree, where changes reach it without a link of its own.
    pub fn includes(&self, advert: &Advert) -> bool {
        (advert.position.epoch, advert.position.root) == (self.position.epoch, self.position.root)
    }

    /// Whether junk has used up the epochs, so that a broken tree could not be replaced.
    pub fn is_spent(&self) -> bool {
        self.position.epoch >= GREATEST
    }

    /// Takes the best position that there is.
    pub fn review(&mut self, own: u64, neighbours: &[Neighbour]) {
        // The branches are in the order of the neighbours, which is that of the table.
        let mut rest = neighbours.iter();
        let holds = |node: &u64| {
            let found = rest.find(|neighbour| neighbour.node == *node);
            found.is_some_and(|n| self.parent != Some(n.node) || n.advert.position >= self.position)
        };
        if !self.branches.iter().all(holds) {
            // A node that was cut off alone comes back without upsetting the others.
            let epoch = if neighbours.is_empty() { 0 } else { self.position.epoch + 1 };
            self.position = Position::root(epoch.min(GREATEST), own);
            self.parent = None;
        }
        for Neighbour { node, advert, cost } in neighbours {
            let cost = Reverse((advert.position.cost.0 + u64::from(*cost)).min(GREATEST));
            let position = Position { cost, ..advert.position };
            if position > self.position {
                self.position = position;
                self.parent = Some(*node);
            }
        }
        self.branches.clear();
        for Neighbour { node, advert, .. } in neighbours {
            if self.parent == Some(*node) || (advert.follows && !advert.alone) {
                self.branches.push(*node);
            }
        }
    }
}
