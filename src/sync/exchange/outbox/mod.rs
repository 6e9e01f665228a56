//! What a session or a channel has yet to send. The outbox holds keys and ranges of keys, not the values
//! to send, so a frame always carries the latest entry, and a key that changes often travels once.

mod fill;

use std::cmp::Ordering;
use std::collections::VecDeque;

use crate::codec::binary::Put;
use crate::entry::{Dot, Dots, Entry, Key, Kind, TypeId, Value};
use crate::state::{KeepList, KeyRange, State};

/// The most keys that wait one by one. Past it, the type is compared instead.
const MAX_KEYS: usize = 4096;
/// The most bytes of waiting tasks. Past it, they are left to a later round.
const MAX_TASK_BYTES: usize = 192 * 1024;
/// The most bytes of replaced values that are kept until their patches are made.
const MAX_BASES: usize = 512 * 1024;

/// How an entry is sent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// As part of a renewal, since the peer probably holds the same value from the same incarnation.
    Renewed,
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
    /// The dot of the write or the ending. `None` stands for an expiring key's latest write.
    pub dot: Option<Dot>,
    pub form: Form,
    /// The value that the peer probably holds, against which a patch can be made.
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
    /// Compare a range of keys with the peer's digest of it.
    Compare(TypeId, KeyRange, u64),
    /// Send the entries of a range of keys, except those that the peer listed.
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
    /// The key from which the policy has yet to be sent, before all else. A closed node does that for a peer whose
    /// policy differs, so that the peer shuts out the same nodes before it has anything new to pass on.
    pub policy_from: Option<Key>,
    /// Messages that go next.
    preface: Vec<u8>,
    tasks: VecDeque<Task>,
    task_bytes: usize,
    /// Sorted. A `BTreeMap` would add another copy of the B-tree's code to the binary.
    keys: VecDeque<Push>,
    base_bytes: usize,
    /// The peer's endings that have been asked for, and have not come.
    pub wanted_endings: Dots,
    /// The types to sweep once the peer has sent everything. Each comes with the endings that the peer
    /// itself has not swept yet.
    pub to_sweep: Vec<(TypeId, Dots)>,
    /// The types that the peer keeps.
    pub keeps: KeepList,
    /// Whether this node's summary has been sent, and was still unacknowledged when this node last sent a
    /// frame.
    pub summary_sent: bool,
    /// Whether the comparison has to be made again: since the last frame, a task has been dropped for
    /// lack of room, or the peer has to be asked for a write whose signature is being checked.
    pub overflowed: bool,
    /// The bytes that the peer has room for, in the types of which it has said so.
    pub rooms: Vec<(TypeId, usize)>,
    /// Whether an entry has been kept back because the peer has no room for it.
    pub withheld: bool,
    /// A hash for each type that this comparison tries although one side is short of room.
    pub tried: Vec<u64>,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.policy_from.is_none()
            && self.preface.is_empty()
            && self.tasks.is_empty()
            && self.keys.is_empty()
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

    /// Takes out everything that is to be sent, and leaves what this node expects from the peer.
    pub fn take_messages(&mut self) -> Self {
        let (wanted_endings, to_sweep) =
            (std::mem::take(&mut self.wanted_endings), std::mem::take(&mut self.to_sweep));
        std::mem::replace(self, Self { wanted_endings, to_sweep, ..Self::default() })
    }

    /// Adds the keys and the tasks of another outbox.
    pub fn absorb(&mut self, other: Self) {
        for push in other.keys {
            self.push(push);
        }
        for task in other.tasks {
            self.add(task);
        }
    }

    /// Takes out all but the first `count` keys, and returns them as another outbox.
    pub fn split_off(&mut self, count: usize) -> Self {
        let mut rest = Self::default();
        while let Some(push) = self.remove(count) {
            rest.push(push);
        }
        rest
    }

    fn remove(&mut self, index: usize) -> Option<Push> {
        let push = self.keys.remove(index)?;
        self.base_bytes -= push.weight();
        Some(push)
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

    /// Queues the endings of a type, except those that the peer `has`.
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
            // Keep the queued base: the peer still holds the value from before the first of these
            // changes.
            Ok(index) if self.keys[index].form > Form::Bare => {
                self.keys[index].form = push.form.max(self.keys[index].form);
            }
            Ok(index) => {
                push.form = push.form.max(self.keys[index].form);
                self.remove(index);
                self.push(push);
            }
            Err(index) if self.keys.len() < MAX_KEYS => {
                // If an earlier write to the key still waits, the peer holds that write's base, so use
                // it.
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
}

/// The dot by which a [`Push`] identifies the entry. An expiring write needs none, unless it is an
/// ending.
pub fn dot_of(entry: &Entry) -> Option<Dot> {
    (entry.life.is_none() || entry.ends().is_some()).then_some(entry.dot)
}

/// Whether a `WANT` has a dot after this key. An expiring key needs none, since it has only one write.
pub fn wants_by_dot(id: &TypeId, key: &str) -> bool {
    id.kind() == Kind::Multiwriter || key.is_empty()
}
