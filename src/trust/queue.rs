//! The entries that wait for their signatures to be checked. Their senders take turns.

use std::collections::VecDeque;

use crate::entry::{Builtin, Cause, Entry, Key, Slot, TypeId};

pub struct Waiting {
    pub id: TypeId,
    pub key: Key,
    pub slot: Slot,
}

/// What one sender has brought, in its order.
struct Line {
    /// [`Cause::Upkeep`] for entries that are held already. They take no room.
    cause: Cause,
    waiting: VecDeque<Waiting>,
    bytes: usize,
}

#[derive(Default)]
pub struct Queue(VecDeque<Line>);

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, cause: Cause) -> bool {
        self.0.iter().any(|line| line.cause == cause)
    }

    /// Whether the next entry of that sender is a statement.
    pub fn has_statement(&self, cause: Cause) -> bool {
        let mut next =
            self.0.iter().filter(|line| line.cause == cause).flat_map(|line| line.waiting.front());
        next.any(|waiting| Builtin::of(&waiting.id) == Some(Builtin::Policy))
    }

    pub fn next(&self) -> Option<&Waiting> {
        self.0.front()?.waiting.front()
    }

    /// Past `room`, the longest line loses its last. That comes again with a later comparison.
    pub fn push(&mut self, id: &TypeId, key: &Key, entry: &Entry, cause: Cause, room: usize) {
        let waiting = Waiting { id: id.clone(), key: key.clone(), slot: Slot::new(entry.clone()) };
        let index = self.0.iter().position(|line| line.cause == cause).unwrap_or_else(|| {
            self.0.push_back(Line { cause, waiting: VecDeque::new(), bytes: 0 });
            self.0.len() - 1
        });
        let line = &mut self.0[index];
        line.bytes += if cause == Cause::Upkeep { 0 } else { waiting.slot.weight(&waiting.key) };
        line.waiting.push_back(waiting);
        while self.0.iter().map(|line| line.bytes).sum::<usize>() > room
            && let Some(line) = self.0.iter_mut().max_by_key(|line| line.bytes)
            && let Some(last) = line.waiting.pop_back()
        {
            line.bytes -= last.slot.weight(&last.key);
        }
        self.0.retain(|line| !line.waiting.is_empty());
    }

    pub fn pop(&mut self) -> Option<(Waiting, Cause)> {
        let mut line = self.0.pop_front()?;
        let (next, cause) = (line.waiting.pop_front()?, line.cause);
        line.bytes = line.bytes.saturating_sub(next.slot.weight(&next.key));
        if !line.waiting.is_empty() {
            self.0.push_back(line);
        }
        Some((next, cause))
    }

    /// Takes out the held entries of a type.
    pub fn forget_held(&mut self, id: &TypeId) {
        self.0.retain_mut(|line| {
            line.waiting.retain(|waiting| line.cause != Cause::Upkeep || waiting.id != *id);
            !line.waiting.is_empty()
        });
    }
}
