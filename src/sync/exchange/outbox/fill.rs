//! Turning what waits in an outbox into the messages of one frame.

use super::{Form, MAX_KEYS, Outbox, Push, Task, wants_by_dot};
use crate::codec::binary::{Put, hash};
use crate::entry::{
    Builtin, Content, Dots, Entry, Key, Kind, Signature, Slot, TypeId, Value, record,
};
use crate::state::merge::Fate;
use crate::state::{KeyRange, State, Table};
use crate::sync::exchange::renewal;
use crate::sync::exchange::renewal::Item;
use crate::sync::shortage::{Shortages, tell_room};
use crate::sync::wire::message::{COMPARES, put_end, tag};
use crate::sync::wire::patch;
use crate::time::Instant;

/// A range of keys with at most this many entries is listed instead of split.
const LISTED: usize = 12;
/// The most parts that a range of keys is split into.
const PARTS: usize = 16;
/// The bytes of relayed values that a frame carries unasked. The peer may have them from elsewhere.
const EAGER: usize = 4096;
/// The bytes that a patch has to save, which is about the overhead of sending one.
const PATCH_GAIN: usize = 16;

/// About the bytes of a record beside its key and its value.
const RECORD: usize = 36;

/// A write that goes into a frame.
struct Outgoing<'a> {
    key: Key,
    entry: &'a Entry,
    form: Form,
    patch: Option<Vec<u8>>,
}

/// The items of a renewal that stands for these writes of one insert, if the peer is likely to make sense of one.
fn renewal_items<'a>(writes: &[Outgoing<'a>]) -> Option<Vec<Item<'a>>> {
    let (mut items, mut continues) = (Vec::new(), false);
    for Outgoing { key, entry, form, patch } in writes {
        let text = entry
            .content
            .value()
            .filter(|_| entry.firsthand && !entry.respelt && Signature::of(entry).is_none())?
            .text();
        continues |= *form == Form::Renewed || (patch.is_some() && entry.extra.is_none());
        let patch = match form {
            Form::Renewed => None,
            Form::Full if text.len() <= renewal::MAX_CHANGED => {
                Some(patch.clone().unwrap_or_else(|| patch::make(&[], text.as_bytes())))
            }
            _ => return None,
        };
        items.push(Item { key: key.clone(), entry, patch });
    }
    continues.then_some(items)
}

/// The messages of one frame.
struct Messages<'a> {
    out: Vec<u8>,
    state: &'a State,
    /// The type whose endings were listed last.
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

    /// Adds the statements from the key `start` on. Returns the first key that did not fit.
    fn put_policy(&mut self, start: Key, budget: usize, now: Instant) -> Option<Key> {
        let (span, policy) =
            (KeyRange { start, end: None }, self.state.tables.builtin(Builtin::Policy));
        let mut statements = policy.live(&span);
        self.put(tag::ENTRIES, policy.id(), &mut |body| {
            while body.len() < budget
                && let Some((key, slot)) = statements.next()
            {
                record::encode(body, key, &slot.entry, true, now);
            }
        });
        statements.next().map(|(key, _)| key.clone())
    }

    /// Adds writes of one type, each in its shortest form.
    fn put_writes(&mut self, id: &TypeId, writes: &[Outgoing<'_>], now: Instant) {
        let (mut records, mut patches, mut renewals) = (Vec::new(), Vec::new(), Vec::new());
        let insert_of =
            |write: &Outgoing<'_>| (write.entry.dot, write.entry.life.map(|life| life.deadline));
        for insert in writes.chunk_by(|one, next| insert_of(one) == insert_of(next)) {
            let table = self
                .state
                .tables
                .get(id)
                .filter(|_| id.kind() == Kind::Expiring && !id.is_builtin());
            if let Some(body) =
                table.and_then(|table| renewal::encode(table, &renewal_items(insert)?, now))
            {
                renewals.push(tag::RENEWAL);
                renewals.bytes(&body);
                continue;
            }
            for Outgoing { key, entry, form, patch } in insert {
                if let (Some(patch), Form::Full) = (patch, form) {
                    let text = entry.content.value().map_or("", Value::text);
                    let entry = Entry {
                        content: Content::Withheld(hash(text.as_bytes())),
                        ..(*entry).clone()
                    };
                    record::encode(&mut patches, key, &entry, false, now);
                    patches.bytes(patch);
                } else {
                    record::encode(&mut records, key, entry, *form == Form::Full, now);
                }
            }
        }
        if !writes.is_empty() {
            self.list_endings(id, false);
        }
        for (tag, run) in [(tag::ENTRIES, records), (tag::PATCHES, patches)] {
            if !run.is_empty() {
                self.put(tag, id, &mut |body| body.extend_from_slice(&run));
            }
        }
        self.out.append(&mut renewals);
    }

    /// Lists the dots of a type's endings. The peer takes no write of the type until it has all these
    /// endings. Without them, a write could become a rival of one that it has replaced, or bring that one
    /// back.
    fn list_endings(&mut self, id: &TypeId, compares: bool) {
        let state = self.state;
        let table = state.tables.get(id).filter(|table| !table.endings().is_empty());
        if !compares && (table.is_none() || self.named.as_ref() == Some(id)) {
            return;
        }
        // In a protected type each signer has its own endings, and the peer may refuse some. So those are
        // listed only in a comparison.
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
    /// Takes messages until they pass `budget` bytes. Changes go before catching up.
    pub fn fill(
        &mut self,
        state: &State,
        short: &Shortages,
        budget: usize,
        now: Instant,
    ) -> Vec<u8> {
        let mut frame = Messages { out: Vec::new(), state, named: None };
        self.policy_from =
            self.policy_from.take().and_then(|start| frame.put_policy(start, budget, now));
        if self.policy_from.is_some() {
            return frame.out;
        }
        frame.out.append(&mut self.preface);
        let (mut eager, mut awaits_endings) = (EAGER, false);
        while frame.out.len() < budget {
            if let Some(id) = self.keys.front().map(|push| push.id.clone()) {
                self.put_pushes(&mut frame, &id, budget, &mut eager, now);
                continue;
            }
            // The wanted endings may make a comparison needless, so other tasks wait for the answer.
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

    /// Adds one type's waiting writes to the frame. `eager` is the bytes left for values that nobody
    /// asked for.
    fn put_pushes(
        &mut self,
        frame: &mut Messages<'_>,
        id: &TypeId,
        budget: usize,
        eager: &mut usize,
        now: Instant,
    ) {
        let (mut items, mut bytes) = (Vec::new(), frame.out.len());
        while self.keys.front().is_some_and(|next| next.id == *id)
            && bytes < budget
            && let Some(Push { key, dot, form, base, .. }) = self.remove(0)
        {
            let Some(table) = frame.state.tables.get(id) else { continue };
            let slot = dot.map_or_else(|| table.get(&key), |dot| table.find(&key, dot));
            let is_offered = |it: &&Slot| {
                frame.state.room.passes_on(id, it)
                    && !it.is_leftover()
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
            let form = if cheap { Form::Full } else { form };
            bytes += RECORD
                + key.len()
                + entry.author.len()
                + entry.extra.as_ref().map_or(0, |extra| extra.len());
            bytes +=
                entry.ends().map_or(0, Dots::bytes) + if form == Form::Full { size } else { 0 };
            items.push(Outgoing { key, entry, form, patch });
        }
        frame.put_writes(id, &items, now);
    }

    /// Whether the peer has room for an entry that it lacks. If so, the entry is deducted from that room.
    fn fits(&mut self, id: &TypeId, key: &str, slot: &Slot) -> bool {
        // A multiwriter tombstone needs no room: a peer that has none ends the tombstone.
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
                for id in short.types() {
                    tell_room(&mut frame.out, state, id);
                }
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

    /// Sends the keys of a range that are not `listed`. Returns the first key that did not fit the frame.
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
            // Rivals are queued one by one, since those of one key may not fit a frame.
            if frame.out.len() + records.len() >= budget || self.keys.len() >= MAX_KEYS / 2 {
                rest = Some(key.clone());
                break;
            }
            for rival in table.rivals_of(key) {
                if self.fits(id, key, rival) {
                    self.queue(id, key, &rival.entry, Form::Full);
                }
            }
            if state.room.passes_on(id, slot)
                && !has_ended(state, table, key, &slot.entry)
                && self.fits(id, key, slot)
            {
                record::encode(&mut records, key, &slot.entry, true, now);
            }
        }
        if !records.is_empty() {
            frame.list_endings(id, false);
            frame.put(tag::ENTRIES, id, &mut |body| body.extend_from_slice(&records));
        }
        rest
    }

    /// Answers a digest that differs with a list of entries, or with the digests of smaller ranges of
    /// keys.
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
        if entries.len() <= LISTED && frame.state.room.options.observes {
            // A list would pass entries on. The digest 0 asks for all that the peer has in the range.
            return frame.put(tag::SPANS, id, &mut |body| {
                body.text(&span.start);
                put_end(body, span.end.as_deref());
                body.word(0);
            });
        }
        if entries.len() <= LISTED {
            let state = frame.state;
            frame.put(tag::LIST, id, &mut |body| {
                body.text(&span.start);
                put_end(body, span.end.as_deref());
                for (key, Slot { entry, .. }) in &entries {
                    if !table.is_some_and(|table| has_ended(state, table, key, entry)) {
                        record::encode(body, key, entry, false, now);
                    }
                }
            });
            for (key, _) in &entries {
                let rivals = table.into_iter().flat_map(|table| table.rivals_of(key));
                for rival in rivals {
                    self.queue(id, key, &rival.entry, Form::Bare);
                }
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

/// The shortest prefix of `next` that sorts after `last`.
fn boundary<'a>(last: &str, next: &'a str) -> &'a str {
    let mut starts = next.char_indices().map(|(end, _)| &next[..end]);
    starts.find(|start| *start > last).unwrap_or(next)
}
