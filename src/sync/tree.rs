//! The spanning tree along which changes are pushed, so that each node gets each change once.
//!
//! A node takes as its parent the neighbour that offers the best position. Within one tree a position
//! only improves, so there are no loops. A node that loses a branch starts a tree of the next epoch,
//! which all nodes prefer. If the tree misses a change, comparing digests finds it.

use std::cmp::Reverse;

use crate::codec::binary::{Put, Reader, hash_with};
use crate::error::Result;

/// The highest epoch and cost, so that they can still be encoded after a peer has sent absurd ones.
const GREATEST: u64 = 1 << 55;

/// A node's position in a tree. The greater position is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    epoch: u64,
    root: u64,
    /// The cost of the path to the root.
    cost: Reverse<u64>,
}

impl Position {
    fn root(epoch: u64, root: u64) -> Self {
        Self { epoch, root, cost: Reverse(0) }
    }

    /// A short hash that identifies the tree in beacons.
    pub fn mark(&self) -> u16 {
        hash_with(self.epoch, self.root, &[]) as u16
    }
}

/// What a node tells one neighbour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Advert {
    pub position: Position,
    /// The sender has chosen this neighbour as a near peer.
    pub picks: bool,
    /// This neighbour is the sender's parent.
    pub follows: bool,
    /// The sender has no other channel, so no node depends on it.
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
    /// The cost of the link to the neighbour, at least 1.
    pub cost: u32,
}

pub struct Tree {
    pub position: Position,
    pub parent: Option<u64>,
    /// The parent, and the children that other nodes may depend on.
    branches: Vec<u64>,
}

impl Tree {
    pub fn new(own: u64) -> Self {
        Self { position: Position::root(0, own), parent: None, branches: Vec::new() }
    }

    /// Whether a neighbour is in this node's tree, so that changes reach it without a direct push.
    pub fn includes(&self, advert: &Advert) -> bool {
        (advert.position.epoch, advert.position.root) == (self.position.epoch, self.position.root)
    }

    /// Whether a peer's absurd epoch has used up the epochs, so that a broken tree could not be replaced.
    pub fn is_spent(&self) -> bool {
        self.position.epoch >= GREATEST
    }

    /// Takes the best position that there is.
    pub fn review(&mut self, own: u64, neighbours: &[Neighbour]) {
        // `branches` is in the same order as `neighbours`, that of the peer table, so one pass finds all.
        let mut rest = neighbours.iter();
        let holds = |node: &u64| {
            let found = rest.find(|neighbour| neighbour.node == *node);
            found.is_some_and(|n| self.parent != Some(n.node) || n.advert.position >= self.position)
        };
        if !self.branches.iter().all(holds) {
            // A node without neighbours returns to epoch 0, so that it rejoins without replacing the
            // others' tree.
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
