//! What a session has yet to say. It names keys and spans, never values, so a frame always carries
//! the latest entry, and a key that changes often travels once.

use std::cmp::Ordering;
use std::collections::VecDeque;

use super::message::{COMPARES, put_end, tag};
use super::patch;
use super::shortage::{Shortages, tell_room};
use crate::codec::binary::{Put, hash};
use crate::entry::{Content, Dot, Dots, Entry, Key, Kind, Slot, TypeId, Value, record};
use crate::state::merge::Fate;
use crate::state::{KeepList, KeyRange, State, Table};
use crate::time::Instant;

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

/// A write that is to be sent.
#[derive(Clone)]
pub struct Push {
    pub id: TypeId,
    pub key: Key,
    /// Which of the key's writes, or which ending. Without one, it is an expiring key's latest.
    pub dot: Option<Dot>,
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
    Compare(TypeId, KeyRange, u64),
    /// Send the entries of a span, except those that the peer listed.
    Send(TypeId, KeyRange, Vec<Key>),
    Want(TypeId, Vec<(Key, Dot)>),
    Save(TypeId),
    Saved(bool),
    /// Tell the peer how much room there is for the type.
    Room(TypeId),
}

impl Task {
    fn weight(&self) -> usize {
        let keys: usize = match self {
            Self::Send(.., keys) => keys.iter().map(|key| 16 + key.len()).sum(),
            Self::Want(_, writes) => writes.iter().map(|(key, _)| 32 + key.len()).sum(),
            _ => 0,
        };
        let span = match self {
            Self::Compare(_, span, _) | Self::Send(_, span, _) => {
                span.start.len() + span.end.as_ref().map_or(0, |end| end.len())
            }
            _ => 0,
        };
        64 + span + keys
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
    /// The peer's endings that have been asked for, and have not come.
    pub wanted_endings: Dots,
    /// The types to sweep, once the peer has said all that it has to say, each with the endings whose
    /// sweep the peer is waiting for itself.
    pub to_sweep: Vec<(TypeId, Dots)>,
    /// The types that the peer keeps.
    pub keeps: KeepList,
    /// Whether this node's summary has left, and was unacknowledged when it last spoke.
    pub summary_sent: bool,
    /// Whether the comparison has to be made again: since the last frame, a task has been dropped for
    /// lack of room, or the peer has to be asked for a write whose signature is being checked.
    pub overflowed: bool,
    /// The bytes that the peer has room for, in the types of which it has said so.
    pub rooms: Vec<(TypeId, usize)>,
    /// Whether an entry has been kept back for that.
    pub withheld: bool,
    /// Marks of the types that this comparison tries although one side is short of room.
    pub tried: Vec<u64>,
}

/// The messages of one frame.
struct Messages<'a> {
    out: Vec<u8>,
    state: &'a State,
    /// The type whose endings were named last.
    named: Option<TypeId>,
}

impl Messages<'_> {
    fn put(&mut self, tag: u8, id: &TypeId, fill: &mut dyn FnMut(&mut Vec<u8>)) {
        let mut body = Vec::new();
        id.encode(&mut body);
        fill(&mut body);
        self.out.push(tag);
        self.out.bytes(&body);
    }

    /// Names a type's endings. The peer takes no write of the type until it has them all, since a write
    /// without them could stand beside one that it has replaced, or bring that back.
    fn list_endings(&mut self, id: &TypeId, compares: bool) {
        let state = self.state;
        let table = state.tables.get(id).filter(|table| !table.endings().is_empty());
        if !compares && (table.is_none() || self.named.as_ref() == Some(id)) {
            return;
        }
        // Each signer of a protected type has its own, and the peer may refuse some.
        let dots = if compares || !state.tables.is_protected(id) {
            state.tables.endings(id).dots()
        } else {
            Dots::NONE
        };
        self.named = Some(id.clone());
        self.put(tag::ENDINGS, id, &mut |body| {
            body.push(if compares { COMPARES } else { 0 });
            dots.encode(body);
            table.map_or(&Dots::NONE, Table::tell_unswept).encode(body);
        });
    }
}

/// The digest of some keys, with their rivals.
fn digest(table: Option<&Table>, entries: &[(&Key, &Slot)]) -> u64 {
    let mut sum = 0_u64;
    for (key, slot) in entries {
        for write in table.into_iter().flat_map(|table| table.rivals_of(key)).chain([*slot]) {
            sum = sum.wrapping_add(write.entry.digest(key));
        }
    }
    sum
}

/// Whether a write has ended, and is only on show until its type is swept.
fn has_ended(state: &State, table: &Table, key: &str, entry: &Entry) -> bool {
    table.is_unswept()
        && entry.ends().is_none()
        && state.tables.endings(table.id()).fate(key, entry) != Fate::Live
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.preface.is_empty() && self.tasks.is_empty() && self.keys.is_empty()
    }

    /// Whether this node has yet to ask for something, or to go on with a comparison.
    pub fn expects_writes(&self) -> bool {
        self.tasks.iter().any(|task| matches!(task, Task::Want(..) | Task::Compare(..)))
    }

    /// The number of keys that wait.
    pub fn keys(&self) -> usize {
        self.keys.len()
    }

    /// Whether an ending waits.
    pub fn has_ending(&self) -> bool {
        self.keys.iter().any(|push| push.key.is_empty())
    }

    pub fn prefix(&mut self, tag: u8, body: &[u8]) {
        self.preface.push(tag);
        self.preface.bytes(body);
    }

    /// Takes out all that there is to say, and leaves what this node expects of the peer.
    pub fn take_messages(&mut self) -> Self {
        let (wanted_endings, to_sweep) =
            (std::mem::take(&mut self.wanted_endings), std::mem::take(&mut self.to_sweep));
        std::mem::replace(self, Self { wanted_endings, to_sweep, ..Self::default() })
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

    /// Asks for endings before all else, since they may make the rest needless.
    pub fn want_endings(&mut self, id: &TypeId, dots: &Dots) {
        let task = Task::Want(id.clone(), dots.iter().map(|dot| (Key::default(), dot)).collect());
        self.wanted_endings.add(dots);
        self.task_bytes += task.weight();
        self.tasks.push_front(task);
    }

    /// Takes back a summary that has not gone out, because the peer's came first.
    /// Returns whether there was one.
    pub fn cancel_summary(&mut self) -> bool {
        let position = self.tasks.iter().position(|task| matches!(task, Task::Summary));
        let cancelled = position.and_then(|position| self.tasks.remove(position));
        self.task_bytes -= cancelled.as_ref().map_or(0, Task::weight);
        cancelled.is_some()
    }

    fn place(&self, id: &TypeId, key: &Key, dot: Option<Dot>) -> Result<usize, usize> {
        let order = |queued: &Push| (&queued.id, &queued.key, queued.dot).cmp(&(id, key, dot));
        // Keys mostly come in order.
        match self.keys.back().map(order) {
            Some(Ordering::Less) => Err(self.keys.len()),
            _ => self.keys.binary_search_by(order),
        }
    }

    /// Queues a write that the peer lacks.
    pub fn queue(&mut self, id: &TypeId, key: &Key, entry: &Entry, form: Form) {
        let dot = dot_of(entry);
        let queued = self.place(id, key, dot).ok().and_then(|index| self.remove(index));
        let form = queued.map_or(form, |queued| queued.form.max(form));
        self.push(Push { id: id.clone(), key: key.clone(), dot, form, base: None });
    }

    /// Queues the endings of a type, but for those that the peer `has`.
    pub fn queue_endings(&mut self, state: &State, id: &TypeId, has: &Dots) {
        for ending in state
            .tables
            .endings(id)
            .all
            .iter()
            .filter(|it| it.is_live() && !has.contains(it.entry.dot))
        {
            self.queue(id, &Key::default(), &ending.entry, Form::Full);
        }
    }

    pub fn push(&mut self, mut push: Push) {
        let probes = |task: &Task| matches!(task, Task::Probe(id) if *id == push.id);
        match self.place(&push.id, &push.key, push.dot) {
            // The peer still holds what it did before the first of these changes.
            Ok(index) if self.keys[index].form > Form::Bare => {
                self.keys[index].form = push.form.max(self.keys[index].form);
            }
            Ok(index) => {
                self.remove(index);
                self.push(push);
            }
            Err(index) if self.keys.len() < MAX_KEYS => {
                // The peer lacks an earlier write to the key that still waits, and holds what that replaced.
                let beside = [index.wrapping_sub(1), index].map(|index| self.keys.get(index));
                if let Some(earlier) =
                    beside.into_iter().flatten().find(|it| it.id == push.id && it.key == push.key)
                    && push.base.is_some()
                {
                    push.base = earlier.base.clone();
                }
                push.base.take_if(|_| self.base_bytes > MAX_BASES);
                self.base_bytes += push.weight();
                self.keys.insert(index, push);
            }
            Err(_) if self.tasks.iter().any(probes) => {}
            Err(_) => self.add(Task::Probe(push.id)),
        }
    }

    /// Forgets a write that the peer turned out to hold.
    pub fn unqueue(&mut self, id: &TypeId, key: &Key, dot: Option<Dot>) {
        if let Ok(index) = self.place(id, key, dot) {
            self.remove(index);
        }
    }

    /// Takes messages until they pass `budget` bytes. Changes go before catching up.
    pub fn fill(
        &mut self,
        state: &State,
        short: &Shortages,
        budget: usize,
        now: Instant,
    ) -> Vec<u8> {
        let mut frame = Messages { out: std::mem::take(&mut self.preface), state, named: None };
        let (mut eager, mut awaits_endings) = (EAGER, false);
        while frame.out.len() < budget {
            if let Some(id) = self.keys.front().map(|push| push.id.clone()) {
                self.put_pushes(&mut frame, &id, budget, &mut eager, now);
                continue;
            }
            // The endings may make a comparison needless, so that waits for the answer.
            let is_due = self
                .tasks
                .front()
                .is_some_and(|task| !awaits_endings || matches!(task, Task::Want(..)));
            let Some(task) = is_due.then(|| self.tasks.pop_front()).flatten() else { break };
            self.task_bytes -= task.weight();
            awaits_endings |= matches!(&task, Task::Want(_, writes) if writes.iter().any(|it| self.wanted_endings.contains(it.1)));
            if let Some(rest) = self.perform(task, short, &mut frame, budget, now) {
                self.task_bytes += rest.weight();
                self.tasks.push_front(rest);
            }
        }
        frame.out
    }

    /// Takes the writes to one type that wait. `eager` is what is left for values that nobody asked for.
    fn put_pushes(
        &mut self,
        frame: &mut Messages<'_>,
        id: &TypeId,
        budget: usize,
        eager: &mut usize,
        now: Instant,
    ) {
        let (mut records, mut patches) = (Vec::new(), Vec::new());
        while self.keys.front().is_some_and(|next| next.id == *id)
            && frame.out.len() + records.len() + patches.len() < budget
            && let Some(Push { key, dot, form, base, .. }) = self.remove(0)
        {
            let Some(table) = frame.state.tables.get(id) else { continue };
            let slot = dot.map_or_else(|| table.get(&key), |dot| table.find(&key, dot));
            let is_offered = |it: &&Slot| {
                !it.is_leftover()
                    && !it.is_displaced()
                    && !has_ended(frame.state, table, &key, &it.entry)
            };
            let Some(Slot { entry, .. }) = slot.filter(is_offered) else { continue };
            let text = entry.content.value().map_or("", Value::text).as_bytes();
            let patch = base
                .map(|base| patch::make(base.text().as_bytes(), text))
                .filter(|patch| patch.len() + PATCH_GAIN < text.len());
            let size = patch.as_ref().map_or(text.len(), Vec::len);
            let cheap = form == Form::Eager && size <= *eager;
            *eager -= if cheap { size } else { 0 };
            match (patch, cheap || form == Form::Full) {
                (Some(patch), true) => {
                    let entry = Entry { content: Content::Withheld(hash(text)), ..entry.clone() };
                    record::encode(&mut patches, &key, &entry, false, now);
                    patches.bytes(&patch);
                }
                (_, with_value) => record::encode(&mut records, &key, entry, with_value, now),
            }
        }
        for (tag, run) in [(tag::ENTRIES, records), (tag::PATCHES, patches)] {
            if !run.is_empty() {
                frame.list_endings(id, false);
                frame.put(tag, id, &mut |body| body.extend_from_slice(&run));
            }
        }
    }

    /// Whether the peer has room for an entry that it lacks, which then counts as taken.
    fn fits(&mut self, id: &TypeId, key: &str, slot: &Slot) -> bool {
        // A peer without room for a multiwriter tombstone ends it.
        let is_free = slot.entry.is_tombstone() && id.kind() == Kind::Multiwriter;
        let weight = if is_free { 0 } else { slot.weight(key) };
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
        short: &Shortages,
        frame: &mut Messages<'_>,
        budget: usize,
        now: Instant,
    ) -> Option<Task> {
        let state = frame.state;
        match task {
            Task::Summary => {
                self.summary_sent = true;
                short.types().for_each(|id| tell_room(&mut frame.out, state, id));
                let mut body = Vec::new();
                let shared = state.tables.all().filter(|t| state.room.shares(t.id(), &self.keeps));
                for table in shared.filter(|table| table.is_compared()) {
                    table.id().encode(&mut body);
                    body.word(table.digest());
                }
                frame.out.push(tag::SUMMARY);
                frame.out.bytes(&body);
            }
            Task::Probe(id) => frame.put(tag::SPANS, &id, &mut |body| {
                body.text("");
                put_end(body, None);
                body.word(state.tables.get(&id).map_or(0, Table::digest));
            }),
            Task::Compare(id, span, 0) => {
                if span == KeyRange::default() {
                    self.queue_endings(state, &id, &Dots::default());
                }
                return Some(Task::Send(id, span, Vec::new()));
            }
            Task::Compare(id, span, theirs) => {
                if (frame.out.is_empty() || span == KeyRange::default())
                    && short.types().any(|it| *it == id)
                {
                    tell_room(&mut frame.out, state, &id);
                }
                self.compare(frame, &id, &span, theirs, now);
            }
            Task::Send(id, span, listed) => {
                let start = self.send(frame, &id, (&span, &listed), budget, now)?;
                return Some(Task::Send(id, KeyRange { start, end: span.end }, listed));
            }
            Task::Want(id, writes) => frame.put(tag::WANT, &id, &mut |body| {
                for (key, dot) in &writes {
                    body.text(key);
                    if wants_by_dot(&id, key) {
                        dot.encode(body);
                    }
                }
            }),
            Task::Save(id) => frame.put(tag::SAVE, &id, &mut |_| {}),
            Task::Saved(saved) => frame.out.extend([tag::SAVED, 1, u8::from(saved)]),
            Task::Room(id) => tell_room(&mut frame.out, state, &id),
        }
        None
    }

    /// Sends the keys of a span that are not `listed`, and returns the first that has to wait.
    fn send(
        &mut self,
        frame: &mut Messages<'_>,
        id: &TypeId,
        (span, listed): (&KeyRange, &[Key]),
        budget: usize,
        now: Instant,
    ) -> Option<Key> {
        let (state, mut records, mut rest) = (frame.state, Vec::new(), None);
        let table = state.tables.get(id)?;
        for (key, slot) in table.live(span).filter(|(key, _)| !listed.contains(key)) {
            // Rivals go one by one, since those of one key may not fit a frame.
            if frame.out.len() + records.len() >= budget || self.keys.len() >= MAX_KEYS / 2 {
                rest = Some(key.clone());
                break;
            }
            for rival in table.rivals_of(key) {
                if self.fits(id, key, rival) {
                    self.queue(id, key, &rival.entry, Form::Full);
                }
            }
            if !has_ended(state, table, key, &slot.entry) && self.fits(id, key, slot) {
                record::encode(&mut records, key, &slot.entry, true, now);
            }
        }
        if !records.is_empty() {
            frame.list_endings(id, false);
            frame.put(tag::ENTRIES, id, &mut |body| body.extend_from_slice(&records));
        }
        rest
    }

    /// Answers a digest that differs with a list, or with the digests of smaller spans.
    fn compare(
        &mut self,
        frame: &mut Messages<'_>,
        id: &TypeId,
        span: &KeyRange,
        theirs: u64,
        now: Instant,
    ) {
        let (table, is_whole) = (frame.state.tables.get(id), *span == KeyRange::default());
        if is_whole && table.map_or(0, Table::digest) == theirs {
            return;
        }
        let entries: Vec<_> = table.iter().flat_map(|table| table.live(span)).collect();
        if !is_whole && digest(table, &entries) == theirs {
            return;
        }
        frame.list_endings(id, is_whole);
        if entries.len() <= LISTED {
            frame.put(tag::LIST, id, &mut |body| {
                body.text(&span.start);
                put_end(body, span.end.as_deref());
                entries
                    .iter()
                    .for_each(|(key, slot)| record::encode(body, key, &slot.entry, false, now));
            });
            for (key, _) in &entries {
                let rivals = table.into_iter().flat_map(|table| table.rivals_of(key));
                rivals.for_each(|rival| self.queue(id, key, &rival.entry, Form::Bare));
            }
            return;
        }
        frame.put(tag::SPANS, id, &mut |body| {
            body.text(&span.start);
            let size = entries.len().div_ceil(PARTS).max(LISTED * 2 / 3);
            let mut parts = entries.chunks(size).peekable();
            while let Some(part) = parts.next() {
                let next = parts.peek().map(|next| boundary(part[part.len() - 1].0, next[0].0));
                put_end(body, next.or(span.end.as_deref()));
                body.word(digest(table, part));
            }
        });
    }
}

/// What a [`Push`] of the entry has for its name.
pub fn dot_of(entry: &Entry) -> Option<Dot> {
    (entry.life.is_none() || entry.ends().is_some()).then_some(entry.dot)
}

/// Whether a `WANT` has a name after that key. An expiring key has only one write.
pub fn wants_by_dot(id: &TypeId, key: &str) -> bool {
    id.kind() == Kind::Multiwriter || key.is_empty()
}

/// The shortest start of `next` that comes after `last`.
fn boundary<'a>(last: &str, next: &'a str) -> &'a str {
    let mut starts = next.char_indices().map(|(end, _)| &next[..end]);
    starts.find(|start| *start > last).unwrap_or(next)
}
