//! What a session has yet to say. It names keys and spans, never values, so a frame always carries
//! the latest entry, and a key that changes often travels once.

use std::cmp::Ordering;
use std::collections::VecDeque;

use super::message::{put_end, tag};
use super::patch;
use super::shortage::{Shortages, tell_room};
use crate::binary::{Put, hash};
use crate::state::{Content, Entry, Key, Millis, Selection, Slot, Span, State, Table, TypeId};
use crate::state::{Value, record};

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
/// The most bytes of replaced values that are kept until their patches are made.
const MAX_BASES: usize = 512 * 1024;
/// What a patch has to save, which is about what naming it costs.
const PATCH_GAIN: usize = 16;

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

/// A key whose entry is to be sent.
#[derive(Clone)]
pub struct Push {
    pub id: TypeId,
    pub key: Key,
    pub form: Form,
    /// The value that the peer probably holds.
    pub base: Option<Value>,
}

impl Push {
    fn weight(&self) -> usize {
        self.base.as_ref().map_or(0, |base| base.text().len())
    }
}

#[derive(Clone)]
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

#[derive(Clone, Default)]
pub struct Outbox {
    /// Messages that go first.
    preface: Vec<u8>,
    tasks: VecDeque<Task>,
    task_bytes: usize,
    /// In order. A map would add its own copy of the tree's code to the binary.
    keys: VecDeque<Push>,
    base_bytes: usize,
    /// Whether the peer reads patches.
    pub patches: bool,
    /// The types that the peer keeps.
    pub keeps: Selection,
    /// Whether this node's summary has left, and was unacknowledged when it last spoke.
    pub summary_sent: bool,
    /// Whether the comparison has to be made again: since the last frame, a task has been dropped for
    /// lack of room, or the peer has shown entries that are gone.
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
    pub fn with_patches() -> Self {
        Self { patches: true, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.preface.is_empty() && self.tasks.is_empty() && self.keys.is_empty()
    }

    /// The number of keys that wait.
    pub fn keys(&self) -> usize {
        self.keys.len()
    }

    pub fn prefix(&mut self, tag: u8, body: &[u8]) {
        self.preface.push(tag);
        self.preface.bytes(body);
    }

    /// Takes on another's keys and tasks.
    pub fn absorb(&mut self, other: Self) {
        other.keys.into_iter().for_each(|push| self.push(push));
        other.tasks.into_iter().for_each(|task| self.add(task));
    }

    /// Gives up all but the first `count` keys.
    pub fn split_off(&mut self, count: usize) -> Self {
        let mut rest = Self::default();
        while let Some(push) = self.remove(count) {
            rest.push(push);
        }
        rest
    }

    fn remove(&mut self, index: usize) -> Option<Push> {
        self.keys.remove(index).inspect(|push| self.base_bytes -= push.weight())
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
        let order = |queued: &Push| (&queued.id, &queued.key).cmp(&(id, key));
        // Keys mostly come in order.
        match self.keys.back().map(order) {
            Some(Ordering::Less) => Err(self.keys.len()),
            _ => self.keys.binary_search_by(order),
        }
    }

    /// Queues a key that the peer lacks, or holds another entry of.
    pub fn queue(&mut self, id: &TypeId, key: &Key, form: Form) {
        let queued = self.place(id, key).ok().and_then(|index| self.remove(index));
        let form = queued.map_or(form, |queued| queued.form.max(form));
        self.push(Push { id: id.clone(), key: key.clone(), form, base: None });
    }

    pub fn push(&mut self, mut push: Push) {
        let probes = |task: &Task| matches!(task, Task::Probe(id) if *id == push.id);
        match self.place(&push.id, &push.key) {
            // The peer still holds what it did before the first of these changes.
            Ok(index) if self.keys[index].form > Form::Bare => {
                self.keys[index].form = push.form.max(self.keys[index].form);
            }
            Ok(index) => {
                self.remove(index);
                self.push(push);
            }
            Err(index) if self.keys.len() < MAX_KEYS => {
                push.base.take_if(|_| self.base_bytes > MAX_BASES);
                self.base_bytes += push.weight();
                self.keys.insert(index, push);
            }
            Err(_) if self.tasks.iter().any(probes) => {}
            Err(_) => self.add(Task::Probe(push.id)),
        }
    }

    /// Forgets a key that the peer turned out to hold as this node does.
    pub fn unqueue(&mut self, id: &TypeId, key: &Key) {
        if let Ok(index) = self.place(id, key) {
            self.remove(index);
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
        let (mut out, mut eager) = (std::mem::take(&mut self.preface), EAGER);
        while let Some(Push { id, .. }) = self.keys.front().filter(|_| out.len() < budget) {
            let (id, mut records, mut patches) = (id.clone(), Vec::new(), Vec::new());
            while self.keys.front().is_some_and(|next| next.id == id)
                && out.len() + records.len() + patches.len() < budget
                && let Some(Push { key, form, base, .. }) = self.remove(0)
            {
                let slot = state.slot(&id, &key).filter(|s| !s.is_leftover());
                let Some(Slot { entry, .. }) = slot else { continue };
                let text = entry.content.value().map_or("", Value::text).as_bytes();
                let patch = base
                    .filter(|_| self.patches)
                    .map(|base| patch::make(base.text().as_bytes(), text))
                    .filter(|patch| patch.len() + PATCH_GAIN < text.len());
                let size = patch.as_ref().map_or(text.len(), Vec::len);
                let cheap = form == Form::Eager && size <= eager;
                eager -= if cheap { size } else { 0 };
                match (patch, cheap || form == Form::Full) {
                    (Some(patch), true) => {
                        let entry =
                            Entry { content: Content::Withheld(hash(text)), ..entry.clone() };
                        record::encode(&mut patches, &key, &entry, false, now);
                        patches.bytes(&patch);
                    }
                    (_, with_value) => record::encode(&mut records, &key, entry, with_value, now),
                }
            }
            for (tag, run) in [(tag::ENTRIES, records), (tag::PATCHES, patches)] {
                if !run.is_empty() {
                    message(&mut out, tag, &id, &mut |body| body.extend_from_slice(&run));
                }
            }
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
                let shared = state.all_tables().filter(|t| state.shares(t.id(), &self.keeps));
                for table in shared.filter(|table| table.digest() != 0) {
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
    if *span == Span::default() && state.table(id).map_or(0, Table::digest) == theirs {
        return;
    }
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
