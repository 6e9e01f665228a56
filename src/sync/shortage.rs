//! The types of which this node has turned entries down for lack of room. Peers are told how much
//! room there is, so that they send only what fits.

use super::wire::message::tag;
use crate::codec::binary::Put;
use crate::entry::TypeId;
use crate::state::{State, Writer};
use crate::time::{Duration, Instant};

/// The most shortages that are tracked. Peers can send any number of types.
const MAX_TYPES: usize = 64;
/// How long a shortage lasts if the sender is not a peer, so that no later comparison would end it.
const UNCONFIRMED: Duration = Duration::from_mins(10);

pub struct Shortage {
    pub id: TypeId,
    /// The bytes of the smallest entry that did not fit.
    pub needed: usize,
    /// The node that sent the entry, and when.
    pub node: u64,
    pub at: Instant,
}

#[derive(Default)]
pub struct Shortages(Vec<Shortage>);

/// The bytes that a peer's entries of a type may take.
pub fn room(state: &State, id: &TypeId) -> usize {
    let State { tables, room, .. } = state;
    room.check(tables, id, 0, Writer::Peer)
        .map_or(0, |()| room.left_for(tables, id, Writer::Peer) + state.reclaimable(id))
}

/// Appends the message that tells a peer of the [`room`].
pub fn tell_room(out: &mut Vec<u8>, state: &State, id: &TypeId) {
    let mut body = Vec::new();
    id.encode(&mut body);
    body.number(room(state, id).min(u32::MAX as usize) as u64);
    out.push(tag::ROOM);
    out.bytes(&body);
}

impl Shortages {
    pub fn note(&mut self, new: Shortage) {
        match self.0.iter().position(|known| known.id == new.id && known.node == new.node) {
            Some(index) => {
                self.0[index] = Shortage { needed: new.needed.min(self.0[index].needed), ..new };
            }
            None if self.0.len() < MAX_TYPES => self.0.push(new),
            None => {}
        }
    }

    pub fn types(&self) -> impl Iterator<Item = &TypeId> {
        self.0.iter().map(|shortage| &shortage.id)
    }

    pub fn includes(&self, id: &TypeId) -> bool {
        self.types().any(|short| short == id)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn involves(&self, node: u64) -> bool {
        self.0.iter().any(|shortage| shortage.node == node)
    }

    /// Ends the shortages that involve `node`, because it has nothing that this node lacks, or is gone.
    pub fn settle(&mut self, node: u64) {
        self.0.retain(|shortage| shortage.node != node);
    }

    /// Ends the shortages that have passed. Returns whether any ended because there is room again.
    pub fn review(&mut self, state: &State, is_peer: &dyn Fn(u64) -> bool, now: Instant) -> bool {
        self.0.retain(|shortage| is_peer(shortage.node) || now < shortage.at + UNCONFIRMED);
        let before = self.0.len();
        self.0.retain(|it| room(state, &it.id) < it.needed.max(1));
        self.0.len() < before
    }

    /// What this node lacks, why, and the remedy.
    pub fn describe(&self, state: &State) -> Option<String> {
        self.0.iter().find_map(|Shortage { id, needed, .. }| {
            let cause =
                state.room.check(&state.tables, id, *needed, Writer::Peer).err()?.message.clone();
            Some(format!("this node lacks entries of {id}, because {cause}"))
        })
    }
}
