//! What a session has yet to say. It names keys and spans, never values, so a frame always carries
//! the latest entry, and a key that changes often travels once.

use std::collections::VecDeque;

use super::message::{put_end, tag};
use super::shortage::{Shortages, tell_room};
use crate::binary::Put;
use crate::state::{Key, Millis, Slot, Span, State, Table, TypeId, record};

/// A span with at most this many entries is listed instead of split.
const LISTED: usize = 12;
/// The most parts that a span is split into.
const PARTS: usize = 16;
/// The most keys that wait one by one. Past it, the type is compared instead.
const MAX_KEYS: usize = 4096;
/// The most bytes of waiting tasks. Past it, they are left to a later round.
const MAX_TASK_BYTES: usize = 192 * 1024;
/// The bytes of relayed values that a frame carries unasked. The peer may have them from elsewhere.
const EAGER: usize = 4096;

/// How an entry is sent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// Without its value, which the peer probably holds.
    Bare,
    /// With its value if that costs little.
    Eager,
    /// With its value.
    Full,
}

pub enum Task {
    Summary,
    /// Ask the peer to compare the whole type.
    Probe(TypeId),
    /// The peer's digest of a span.
    Compare(TypeId, Span, u64),
    /// Send the entries of a span, except those that the peer listed.
    Send(TypeId, Span, Vec<Key>),
    Want(TypeId, Vec<Key>),
    Save(TypeId),
    Saved(bool),
    /// Tell the peer how much room there is for the type.
    Room(TypeId),
}

impl Task {
    fn weight(&self) -> usize {
        let keys = match self {
            Self::Send(.., keys) | Self::Want(_, keys) => &keys[..],
            _ => &[],
        };
        let span = match self {
            Self::Compare(_, span, _) | Self::Send(_, span, _) => {
                span.start.len() + span.end.as_ref().map_or(0, |end| end.len())
            }
            _ => 0,
        };
        64 + span + keys.iter().map(|key| 16 + key.len()).sum::<usize>()
    }
}

#[derive(Default)]
pub struct Outbox {
    tasks: VecDeque<Task>,
    task_bytes: usize,
    /// In order. A map would add its own copy of the tree's code to the binary.
    keys: VecDeque<(TypeId, Key, Form)>,
    /// Whether this node's summary has left, and was unacknowledged when it last spoke.
    pub summary_sent: bool,
    /// Whether a task has been dropped for lack of room since the last frame.
    pub overflowed: bool,
    /// The bytes that the peer has room for, in the types of which it has said so.
    pub rooms: Vec<(TypeId, usize)>,
    /// Whether an entry has been kept back for that.
    pub withheld: bool,
    /// Marks of the types that this comparison tries although one side is short of room.
    pub tried: Vec<u64>,
}

fn message(out: &mut Vec<u8>, tag: u8, id: &TypeId, fill: &mut dyn FnMut(&mut Vec<u8>)) {
    let mut body = Vec::new();
    id.encode(&mut body);
    fill(&mut body);
    out.push(tag);
    out.bytes(&body);
}

fn digest(entries: &[(&Key, &Slot)]) -> u64 {
    entries.iter().fold(0, |sum: u64, (key, slot)| sum.wrapping_add(slot.entry.digest(key)))
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.keys.is_empty()
    }

    pub fn add(&mut self, task: Task) {
        if self.task_bytes > MAX_TASK_BYTES {
            self.overflowed = true;
            return;
        }
        self.task_bytes += task.weight();
        self.tasks.push_back(task);
    }

    /// Takes back a summary that has not gone out, because the peer's came first.
    /// Returns whether there was one.
    pub fn cancel_summary(&mut self) -> bool {
        let position = self.tasks.iter().position(|task| matches!(task, Task::Summary));
        let cancelled = position.and_then(|position| self.tasks.remove(position));
        self.task_bytes -= cancelled.as_ref().map_or(0, Task::weight);
        cancelled.is_some()
    }

    fn place(&self, id: &TypeId, key: &Key) -> Result<usize, usize> {
        self.keys.binary_search_by(|queued| (&queued.0, &queued.1).cmp(&(id, key)))
    }

    pub fn queue(&mut self, id: &TypeId, key: &Key, form: Form) {
        if self.keys.len() < MAX_KEYS {
            match self.place(id, key) {
                Ok(index) => self.keys[index].2 = form.max(self.keys[index].2),
                Err(index) => self.keys.insert(index, (id.clone(), key.clone(), form)),
            }
        } else if !self.tasks.iter().any(|task| matches!(task, Task::Probe(other) if other == id)) {
            self.add(Task::Probe(id.clone()));
        }
    }

    /// Forgets a key that the peer turned out to hold as this node does.
    pub fn unqueue(&mut self, id: &TypeId, key: &Key) {
        if let Ok(index) = self.place(id, key) {
            self.keys.remove(index);
        }
    }

    /// Takes messages until they pass `budget` bytes. Changes go before catching up.
    pub fn fill(
        &mut self,
        state: &State,
        short: &Shortages,
        budget: usize,
        now: Millis,
    ) -> Vec<u8> {
        let mut out = Vec::new();
        let mut eager = EAGER;
        while let Some((id, ..)) = self.keys.front().filter(|_| out.len() < budget) {
            let (id, room) = (id.clone(), budget - out.len());
            message(&mut out, tag::ENTRIES, &id, &mut |body| {
                while self.keys.front().is_some_and(|next| next.0 == id)
                    && let Some((_, key, form)) = self.keys.pop_front()
                {
                    let slot = state.slot(&id, &key).filter(|s| !s.is_leftover());
                    let Some(Slot { entry, .. }) = slot else { continue };
                    let size = entry.content.value().map_or(0, |value| value.text().len());
                    let cheap = form == Form::Eager && size <= eager;
                    eager -= if cheap { size } else { 0 };
                    record::encode(body, &key, entry, cheap || form == Form::Full, now);
                    if body.len() >= room {
                        break;
                    }
                }
            });
        }
        while out.len() < budget {
            let Some(task) = self.tasks.pop_front() else { break };
            self.task_bytes -= task.weight();
            let room = budget - out.len();
            if let Some(rest) = self.perform(task, (state, short), &mut out, room, now) {
                self.task_bytes += rest.weight();
                self.tasks.push_front(rest);
            }
        }
        out
    }

    /// Whether the peer has room for an entry that it lacks, which then counts as taken.
    fn fits(&mut self, id: &TypeId, weight: usize) -> bool {
        let Some((_, room)) = self.rooms.iter_mut().find(|(known, _)| known == id) else {
            return true;
        };
        let fits = weight <= *room;
        *room -= if fits { weight } else { 0 };
        self.withheld |= !fits;
        fits
    }

    /// Appends a task's message, and returns what is left of the task.
    fn perform(
        &mut self,
        task: Task,
        (state, short): (&State, &Shortages),
        out: &mut Vec<u8>,
        room: usize,
        now: Millis,
    ) -> Option<Task> {
        let mut rest = None;
        match task {
            Task::Summary => {
                self.summary_sent = true;
                short.types().for_each(|id| tell_room(out, state, id));
                let mut body = Vec::new();
                for table in state.tables().iter().filter(|table| table.digest() != 0) {
                    table.id().encode(&mut body);
                    body.word(table.digest());
                }
                out.push(tag::SUMMARY);
                out.bytes(&body);
            }
            Task::Probe(id) => message(out, tag::SPANS, &id, &mut |body| {
                body.text("");
                put_end(body, None);
                body.word(state.table(&id).map_or(0, Table::digest));
            }),
            Task::Compare(id, span, 0) => rest = Some(Task::Send(id, span, Vec::new())),
            Task::Compare(id, span, theirs) => {
                if out.is_empty() || span == Span::default() {
                    short
                        .types()
                        .filter(|short| **short == id)
                        .take(1)
                        .for_each(|id| tell_room(out, state, id));
                }
                compare(out, state, &id, &span, theirs, now);
            }
            Task::Send(id, span, listed) => {
                let lacks = |(key, slot): &(&Key, &Slot)| {
                    !listed.contains(key) && self.fits(&id, slot.weight(key))
                };
                let mut entries = state.table(&id)?.live(&span).filter(lacks);
                let mut next = Some(entries.next()?);
                message(out, tag::ENTRIES, &id, &mut |body| {
                    while let Some((key, slot)) = next {
                        record::encode(body, key, &slot.entry, true, now);
                        next = entries.next();
                        if body.len() >= room {
                            break;
                        }
                    }
                });
                let (start, slot) = next.map(|(key, slot)| (key.clone(), slot))?;
                drop(entries);
                // It has not gone yet.
                let rooms = self.rooms.iter_mut().filter(|(known, _)| *known == id);
                rooms.for_each(|(_, room)| *room += slot.weight(&start));
                rest = Some(Task::Send(id, Span { start, end: span.end }, listed));
            }
            Task::Want(id, keys) => {
                message(out, tag::WANT, &id, &mut |body| {
                    keys.iter().for_each(|key| body.text(key))
                });
            }
            Task::Save(id) => message(out, tag::SAVE, &id, &mut |_| {}),
            Task::Saved(saved) => out.extend([tag::SAVED, 1, u8::from(saved)]),
            Task::Room(id) => tell_room(out, state, &id),
        }
        rest
    }
}

/// Answers a digest that differs with a list, or with the digests of smaller spans.
fn compare(out: &mut Vec<u8>, state: &State, id: &TypeId, span: &Span, theirs: u64, now: Millis) {
    let entries: Vec<_> = state.table(id).iter().flat_map(|table| table.live(span)).collect();
    if digest(&entries) == theirs {
        return;
    }
    let listed = entries.len() <= LISTED;
    message(out, if listed { tag::LIST } else { tag::SPANS }, id, &mut |body| {
        body.text(&span.start);
        if listed {
            put_end(body, span.end.as_deref());
            for (key, slot) in &entries {
                record::encode(body, key, &slot.entry, false, now);
            }
            return;
        }
        let size = entries.len().div_ceil(PARTS).max(LISTED * 2 / 3);
        let mut parts = entries.chunks(size).peekable();
        while let Some(part) = parts.next() {
            let next = parts.peek().map(|next| boundary(part[part.len() - 1].0, next[0].0));
            put_end(body, next.or(span.end.as_deref()));
            body.word(digest(part));
        }
    });
}

/// The shortest start of `next` that comes after `last`.
fn boundary<'a>(last: &str, next: &'a str) -> &'a str {
    let mut starts = next.char_indices().map(|(end, _)| &next[..end]);
    starts.find(|start| *start > last).unwrap_or(next)
}
