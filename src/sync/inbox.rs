//! Acting on the messages of a frame.

use super::message::{COMPARES, Frame, Hello, read_span, tag};
use super::outbox::{Form, Outbox, Task, dot_of, wants_by_dot};
use super::shortage::Shortages;
use super::tree::Advert;
use super::{patch, shortage};
use crate::codec::binary::{Reader, hash, hash_with};
use crate::entry;
use crate::entry::limits::MAX_VALUE;
use crate::entry::{Builtin, Cause, Content, Dot, Dots, Entry, Key, Kind, TypeId, Value, record};
use crate::error::{Error, Result};
use crate::state::arrival::NoRoom;
use crate::state::{KeyRange, Outcome, State, Table, Writer, endings, sweep};
use crate::time::Instant;

/// How many keys one `WANT` names, so that it always fits a frame.
const WANTED: usize = 128;
/// The most endings that are asked for at once, and the most types that wait for a sweep by one peer.
const MAX_WANTED_ENDINGS: usize = 4096;
const MAX_TO_SWEEP: usize = 1024;
/// The most ranges that are kept of the endings which a peer has yet to sweep by.
const MAX_AWAITED: usize = 16;
/// The most entries in a `LIST`.
const MAX_LISTED: usize = 256;
/// The most types that either side is taken to be short of room for.
const MAX_SHORT: usize = 64;
/// The most bytes of values that one input patches. A few bytes of it can stand for the largest.
const MAX_PATCHED: usize = 2 << 20;

/// What the messages meant beyond the state and the outbox.
#[derive(Default)]
pub struct Report {
    /// The peer began comparing everything.
    pub summary: bool,
    /// The peer pushes its changes to this node, and would like the same in return.
    pub near: bool,
    /// The peer asks to have this type saved.
    pub save: Option<TypeId>,
    /// The peer says whether it saved.
    pub saved: Option<bool>,
    /// Entries that changed the state, and those of them that are of users' types.
    pub taken: u64,
    pub taken_for_users: u64,
    /// Entries and types that were unreadable or past a limit, and the cause of the first.
    pub rejected: u64,
    pub cause: Option<Error>,
    /// The types that had no room, each with the bytes of an entry that did not fit.
    pub short: Vec<(TypeId, usize)>,
    /// The body of the peer's offer of a channel.
    pub offer: Option<Vec<u8>>,
    pub advert: Option<Advert>,
    /// The bytes that patches have been applied to, and have given.
    patched: usize,
}

/// What the protocol knows beyond one session.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The nodes whose summary is left unanswered, because they are to answer this node's.
    pub asked: &'a [u64],
    pub shortages: &'a Shortages,
    /// The peer's [`super::Peer::futile`].
    pub futile: &'a [u64],
    /// Whether the session is for a command, on either side.
    pub serves_command: bool,
}

pub struct Inbox<'a> {
    state: &'a mut State,
    outbox: &'a mut Outbox,
    report: &'a mut Report,
    peer: &'a Hello,
    context: Context<'a>,
    now: Instant,
    /// The type that the frame is about by now, and those of the peer's endings that this node lacks.
    lacking: Option<(TypeId, Dots)>,
    /// Whether the frame is a channel's, whose peer has read all that this node asked for.
    asks_again: bool,
}

impl<'a> Inbox<'a> {
    pub fn new(
        state: &'a mut State,
        outbox: &'a mut Outbox,
        report: &'a mut Report,
        peer: &'a Hello,
        context: Context<'a>,
        now: Instant,
    ) -> Self {
        Self { state, outbox, report, peer, context, now, lacking: None, asks_again: false }
    }

    /// An error means that the frame is garbage. What came before it stays merged. `awaits_answer` says
    /// that the peer has yet to read this node's last frame.
    pub fn read(&mut self, frame: &Frame<'_>, awaits_answer: bool) -> Result<()> {
        self.read_some(&frame.messages, |tag| tag != tag::TREE)?;
        self.finish(!frame.more && !awaits_answer);
        Ok(())
    }

    /// The same for a channel's frame, which takes no part in comparing.
    pub fn read_pushes(&mut self, frame: &Frame<'_>, awaits_answer: bool) -> Result<()> {
        self.asks_again = !awaits_answer;
        self.read_some(&frame.messages, |tag| {
            matches!(tag, tag::ENDINGS | tag::ENTRIES | tag::PATCHES | tag::WANT | tag::TREE)
        })?;
        self.finish(!frame.more && !awaits_answer);
        Ok(())
    }

    /// Sweeps, once no more writes are to come that may replace those which have ended.
    fn finish(&mut self, has_said_all: bool) {
        self.want_endings();
        if has_said_all && !self.outbox.expects_writes() {
            self.outbox.wanted_endings = Dots::default();
            for (id, awaiting) in std::mem::take(&mut self.outbox.to_sweep) {
                sweep::sweep_after(
                    &mut self.state.tables,
                    &id,
                    Cause::Peer(self.peer.node),
                    &awaiting,
                    self.now,
                );
            }
        }
    }

    /// Reads which endings the peer has of a type.
    fn endings(&mut self, id: TypeId, mut body: Reader<'_>) -> Result<()> {
        let (flags, theirs) = (body.byte()?, Dots::decode(&mut body)?);
        self.want_endings();
        if flags & COMPARES != 0 && self.state.room.shares(&id, &self.peer.keeps) {
            self.outbox.queue_endings(self.state, &id, &theirs);
        }
        self.outbox.to_sweep.retain(|(known, _)| *known != id);
        let awaiting = Dots::decode(&mut body)?.pieces(MAX_AWAITED).next().unwrap_or_default();
        if self.outbox.to_sweep.len() < MAX_TO_SWEEP {
            self.outbox.to_sweep.push((id.clone(), awaiting));
        }
        let lacking = endings::lacking(&self.state.tables, &id, &theirs);
        self.lacking = Some((id, lacking));
        Ok(())
    }

    /// Asks for the endings that were named and have not come. One that is refused is asked for once.
    fn want_endings(&mut self) {
        let Some((id, lacking)) = self.lacking.take() else { return };
        let new = lacking
            .without(&self.outbox.wanted_endings)
            .iter()
            .take(MAX_WANTED_ENDINGS)
            .collect::<Vec<_>>();
        if !new.is_empty() && self.outbox.wanted_endings.ranges() < 4 * MAX_WANTED_ENDINGS {
            self.outbox.want_endings(&id, &new.into());
        }
    }

    fn read_some(&mut self, messages: &[u8], counts: fn(u8) -> bool) -> Result<()> {
        let mut input = Reader(messages);
        while !input.is_empty() {
            let (tag, mut body) = (input.byte()?, Reader(input.bytes()?));
            match tag {
                _ if !counts(tag) => {}
                tag::CHANNEL => self.report.offer = Some(body.0.to_vec()),
                tag::TREE => self.report.advert = Some(Advert::decode(body)?),
                tag::SUMMARY if !self.context.asked.contains(&self.peer.node) => {
                    self.summary(body)?
                }
                tag::SAVED => self.report.saved = Some(body.byte()? != 0),
                tag::SPANS..=tag::SAVE | tag::ROOM | tag::PATCHES | tag::ENDINGS => {
                    match TypeId::decode(&mut body) {
                        Ok(id) => self.typed(tag, id, body)?,
                        Err(error) => self.reject(error),
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn reject(&mut self, cause: Error) {
        self.report.rejected += 1;
        self.report.cause.get_or_insert(cause);
    }

    /// Notes a lack of room, and tells the peer before it sends more.
    fn lack_room(&mut self, id: &TypeId, needed: usize) {
        let short = &mut self.report.short;
        if let Some((_, least)) = short.iter_mut().find(|(known, _)| known == id) {
            *least = needed.min(*least);
        } else if short.len() < MAX_SHORT {
            short.push((id.clone(), needed));
            self.outbox.add(Task::Room(id.clone()));
        }
    }

    /// Compares a type that differs, unless that came to nothing the last time for lack of room,
    /// and neither side's entries nor its room have changed since.
    fn compare_type(&mut self, id: TypeId, theirs: u64) {
        if !self.state.room.shares(&id, &self.peer.keeps) {
            return;
        }
        let own = self.context.shortages.types().find(|short| **short == id);
        let told = self.outbox.rooms.iter().find(|(known, _)| *known == id).map(|told| told.1);
        // Room counts by its magnitude, since other types make it vary all the time.
        let rooms = [own.map(|id| shortage::room(self.state, id)), told];
        if rooms != [None; 2] && self.outbox.tried.len() < 2 * MAX_SHORT {
            let rooms = rooms.map(|room| room.map_or(0, |room| 1 + room.leading_zeros() as u8));
            let mark =
                hash_with(theirs, self.state.tables.get(&id).map_or(0, Table::digest), &rooms);
            self.outbox.tried.push(mark);
            if self.context.futile.contains(&mark) {
                self.outbox.withheld |= told.is_some();
                return;
            }
        }
        self.compare(id, KeyRange::default(), theirs);
    }

    /// Compares a span, unless the type could not be held anyway.
    fn compare(&mut self, id: TypeId, span: KeyRange, digest: u64) {
        match self.state.room.check(&self.state.tables, &id, 0, Writer::Peer) {
            // The peer may have only the endings of a type that was dropped.
            Err(error) if digest != 0 && span != KeyRange::default() => {
                self.lack_room(&id, 0);
                self.reject(error.about(&id.to_string()));
            }
            _ => self.outbox.add(Task::Compare(id, span, digest)),
        }
    }

    fn summary(&mut self, mut body: Reader<'_>) -> Result<()> {
        self.report.summary = true;
        let mut unnamed: Vec<TypeId> = self
            .state
            .tables
            .all()
            .filter(|table| table.is_compared())
            .map(Table::id)
            .filter(|id| !id.is_builtin())
            .cloned()
            .collect();
        // These are compared first, since the policy says which writes to the others count.
        let mut builtin = [0; Builtin::ALL.len()];
        let mut named = body.clone();
        while !named.is_empty() {
            let (id, digest) = (TypeId::decode(&mut named), named.word()?);
            id.ok().and_then(|id| Builtin::of(&id)).inspect(|it| builtin[*it as usize] = digest);
        }
        for (which, digest) in Builtin::ALL.into_iter().zip(builtin) {
            if self.state.tables.builtin(which).digest() != digest {
                self.compare_type(which.into(), digest);
            }
        }
        while !body.is_empty() {
            let (id, digest) = (TypeId::decode(&mut body), body.word()?);
            match id {
                Ok(id) if id.is_builtin() => {}
                Ok(id) => {
                    if let Ok(index) = unnamed.binary_search(&id) {
                        unnamed.remove(index);
                    }
                    if self.state.tables.get(&id).map_or(0, Table::digest) != digest {
                        self.compare_type(id, digest);
                    }
                }
                Err(error) => self.reject(error),
            }
        }
        unnamed.into_iter().for_each(|id| self.compare_type(id, 0));
        Ok(())
    }

    fn typed(&mut self, tag: u8, id: TypeId, mut body: Reader<'_>) -> Result<()> {
        if !self.state.room.keeps(&id) || id.is_retired() {
            // A command has to learn of it. A peer that pushes it knows no better.
            if self.peer.one_shot {
                self.reject(Error::input(format!("{id} is not in list keep")));
            }
            return Ok(());
        }
        match tag {
            tag::ENDINGS => self.endings(id, body)?,
            tag::SPANS => {
                let mut start = Some(entry::key(body.text()?)?);
                while let Some(first) = start.filter(|_| !body.is_empty()) {
                    let span = read_span(&mut body, first)?;
                    start = span.end.clone();
                    self.compare(id.clone(), span, body.word()?);
                }
            }
            tag::LIST => {
                let start = entry::key(body.text()?)?;
                let span = read_span(&mut body, start)?;
                let listed = self.entries(&id, body, false)?;
                if listed.len() > MAX_LISTED {
                    return Err(Error::protocol("a list is past the limit"));
                }
                self.send_unlisted(&id, &listed);
                self.outbox.add(Task::Send(
                    id,
                    span,
                    listed.into_iter().map(|(key, _)| key).collect(),
                ));
            }
            tag::ENTRIES | tag::PATCHES => drop(self.entries(&id, body, tag == tag::PATCHES)?),
            tag::WANT => {
                while !body.is_empty() {
                    let key = entry::key(body.text()?)?;
                    let dot =
                        wants_by_dot(&id, &key).then(|| Dot::decode(&mut body)).transpose()?;
                    let Some(table) = self.state.tables.get(&id) else { continue };
                    let named = dot.and_then(|dot| table.find(&key, dot));
                    // If it has ended since, the peer needs what has replaced it.
                    if let Some(slot) = named.or_else(|| table.get(&key)) {
                        self.outbox.queue(&id, &key, &slot.entry, Form::Full);
                    }
                    if named.is_none() && key.is_empty() {
                        self.outbox.queue_endings(self.state, &id, &Dots::default());
                    }
                }
            }
            tag::ROOM => {
                let (rooms, room) =
                    (&mut self.outbox.rooms, body.number()?.min(u32::MAX as u64 / 2));
                rooms.retain(|(known, _)| *known != id);
                rooms.truncate(MAX_SHORT - 1);
                rooms.push((id, room as usize));
            }
            _ => self.report.save = Some(id),
        }
        Ok(())
    }

    /// The value whose text has the hash `check`, if this node holds it or the one before.
    fn patched(&mut self, id: &TypeId, key: &str, patch: &[u8], check: u64) -> Option<Value> {
        let held = self.state.tables.slot(id, key)?.entry.content.value()?;
        self.report.patched =
            Some(self.report.patched).filter(|done| *done < MAX_PATCHED)? + held.text().len();
        if hash(held.text().as_bytes()) == check {
            return Some(held.clone());
        }
        let text = patch::apply(held.text().as_bytes(), patch);
        self.report.patched += text.as_ref().map_or(MAX_VALUE, Vec::len);
        let text = text.ok()?;
        Value::parse(str::from_utf8(&text).ok().filter(|_| hash(&text) == check)?).ok()
    }

    /// Queues this node's other writes to the multiwriter keys that the peer has `listed`.
    fn send_unlisted(&mut self, id: &TypeId, listed: &[(Key, Dot)]) {
        let Some(table) = self.state.tables.get(id).filter(|_| id.kind() == Kind::Multiwriter)
        else {
            return;
        };
        for (key, dot) in listed {
            for (index, slot) in table.writes().of(key).enumerate() {
                if slot.is_live() && slot.entry.dot != *dot {
                    // The peer sends its rivals after the list, and may have these.
                    self.outbox.queue(
                        id,
                        key,
                        &slot.entry,
                        if index == 0 { Form::Full } else { Form::Bare },
                    );
                }
            }
        }
    }

    /// Merges records, skipping bad ones, and returns their keys and names.
    fn entries(
        &mut self,
        id: &TypeId,
        mut body: Reader<'_>,
        patches: bool,
    ) -> Result<Vec<(Key, Dot)>> {
        let mut decoder = record::Decoder::new(id.kind(), self.now);
        let (mut read, mut wanted) = (Vec::new(), Vec::new());
        while !body.is_empty() {
            let (record, patch) = (body.bytes()?, patches.then(|| body.bytes()).transpose()?);
            let merged = decoder.decode(record).and_then(|(key, entry)| {
                read.push((key.clone(), entry.dot));
                let is_wanted = self.entry(id, &key, entry, patch)?;
                wanted.extend(read.last().filter(|_| is_wanted).cloned());
                Ok(())
            });
            if let Err(error) = merged {
                self.reject(error.about(&id.to_string()));
            }
        }
        for writes in wanted.chunks(WANTED) {
            self.outbox.add(Task::Want(id.clone(), writes.to_vec()));
        }
        Ok(read)
    }

    /// Merges one, and returns whether it has to be asked for.
    fn entry(
        &mut self,
        id: &TypeId,
        key: &Key,
        mut entry: Entry,
        patch: Option<&[u8]>,
    ) -> Result<bool> {
        let lacking = self.lacking.as_ref().filter(|(of, _)| of == id).map(|(_, dots)| dots);
        if let Some(lacking) = lacking.filter(|it| {
            !it.is_empty() && entry.ends().is_none() && !self.state.tables.is_protected(id)
        }) {
            let is_refused =
                self.report.rejected > 0 && lacking.without(&self.outbox.wanted_endings).is_empty();
            let is_news = id.kind() == Kind::Expiring
                || self.state.tables.get(id).and_then(|it| it.find(key, entry.dot)).is_none();
            if is_news && !is_refused && self.asks_again {
                // They may be too large for the channel. Asked for together, the write follows them.
                self.outbox.wanted_endings = self.outbox.wanted_endings.without(lacking);
            }
            return Ok(is_news && !is_refused);
        }
        if let Some(patch) = patch {
            let Some(value) = self.patched(id, key, patch, entry.content.hash()) else {
                return Ok(true);
            };
            entry.content = Content::Value(value);
        }
        let (content, dot, is_ending) =
            (entry.content.hash(), dot_of(&entry), entry.ends().is_some());
        let outcome = match self.state.merge(id, key, entry, Cause::Peer(self.peer.node), self.now)
        {
            Ok(outcome) => outcome,
            Err(NoRoom { error, needed }) => {
                if let Some(needed) = needed {
                    self.lack_room(id, needed);
                }
                return Err(error);
            }
        };
        if let Some((of, lacking)) = self.lacking.as_mut().filter(|_| is_ending) {
            *lacking = endings::lacking(
                &self.state.tables,
                of,
                &lacking.without(&Vec::from_iter(dot).into()),
            );
        }
        match outcome {
            Outcome::Taken => {
                self.report.taken += 1;
                self.report.taken_for_users += u64::from(!id.is_builtin() && !is_ending);
                self.outbox.unqueue(id, key, dot);
            }
            Outcome::Known => self.outbox.unqueue(id, key, dot),
            // A command has to learn of a refusal, and has to wait for a check.
            Outcome::Refused(cause) if self.context.serves_command => {
                return Err(Error::input(cause));
            }
            Outcome::Refused(_) | Outcome::Queued => {
                self.outbox.overflowed |= self.context.serves_command
            }
            Outcome::Wanted => return Ok(true),
            Outcome::Beaten => {
                let table = self.state.tables.get(id);
                if let Some(own) =
                    table.and_then(|it| dot.map_or_else(|| it.get(key), |dot| it.find(key, dot)))
                {
                    let form =
                        if own.entry.content.hash() == content { Form::Bare } else { Form::Full };
                    self.outbox.queue(id, key, &own.entry, form);
                }
            }
        }
        Ok(false)
    }
}
