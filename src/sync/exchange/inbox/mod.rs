//! Acting on the messages of a frame that has arrived.

mod comparing;
mod entries;

use super::outbox::{Form, Outbox, Task, wants_by_dot};
use super::renewal::Renewal;
use crate::codec::binary::Reader;
use crate::entry;
use crate::entry::{Builtin, Cause, Dot, Dots, TypeId};
use crate::error::{Error, Result};
use crate::state::{State, endings, sweep};
use crate::sync::door::Outsider;
use crate::sync::shortage::Shortages;
use crate::sync::tree::Advert;
use crate::sync::wire::message::{COMPARES, Frame, Hello, read_span, tag};
use crate::time::Instant;

/// The most endings that are asked for at once, and the most types that wait for a sweep by one peer.
const MAX_WANTED_ENDINGS: usize = 4096;
const MAX_TO_SWEEP: usize = 1024;
/// The most ranges of dots that are remembered of the endings that a peer has not swept yet.
const MAX_AWAITED: usize = 16;
/// The most entries in a `LIST`.
const MAX_LISTED: usize = 256;
/// The most types for which a shortage of room is tracked, on either side.
const MAX_SHORT: usize = 64;

/// The most deposits of one frame that count. Each has a whole type read.
const MAX_DEPOSITS: usize = 16;

/// What the messages mean for the caller, beyond their effect on the state and the outbox.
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
    /// How many entries changed the state, and how many of those belong to users' types.
    pub taken: u64,
    pub taken_for_users: u64,
    /// How many entries and types were unreadable or past a limit, and the error for the first.
    pub rejected: u64,
    pub cause: Option<Error>,
    /// The types that had no room, each with the bytes of an entry that did not fit.
    pub short: Vec<(TypeId, usize)>,
    /// The body of the peer's offer of a channel.
    pub offer: Option<Vec<u8>>,
    pub advert: Option<Advert>,
    /// The bodies of the peer's deposits.
    pub deposits: Vec<Vec<u8>>,
    /// The peer, if this node has turned it away.
    pub outsider: Option<Outsider>,
    /// The bytes that patching has read and produced, and the entries that renewals have read.
    patched: usize,
}

/// What the protocol knows beyond one session.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The nodes whose summary is left unanswered, because they are to answer this node's.
    pub asked: &'a [u64],
    pub shortages: &'a Shortages,
    /// The peer's [`crate::sync::Peer::futile`].
    pub futile: &'a [u64],
    /// Whether the session is for a command, on either side.
    pub serves_command: bool,
    /// The type of this node's command, if the session is for one. A visitor can have such a session dialled to
    /// any host, which must then reach no other type.
    pub only: Option<&'a TypeId>,
    /// The hash of this node's community.
    pub community: u64,
}

pub struct Inbox<'a> {
    state: &'a mut State,
    outbox: &'a mut Outbox,
    report: &'a mut Report,
    peer: &'a Hello,
    context: Context<'a>,
    now: Instant,
    /// The type whose endings the frame listed last, and which of those endings this node lacks.
    lacking: Option<(TypeId, Dots)>,
    /// Whether lacking endings may be asked for again: the frame came by channel, and the peer has read
    /// all of this node's requests.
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

    /// Reads a session's frame. An error means that the frame is malformed, and the messages before the
    /// fault stay merged. `awaits_answer` says that the peer has yet to read this node's last frame.
    pub fn read(&mut self, frame: &Frame<'_>, awaits_answer: bool) -> Result<()> {
        self.read_some(&frame.messages, |tag| tag != tag::TREE)?;
        self.finish(!frame.more && !awaits_answer);
        Ok(())
    }

    /// Like [`Inbox::read`], for a channel's frame. Messages that compare state are ignored.
    pub fn read_pushes(&mut self, frame: &Frame<'_>, awaits_answer: bool) -> Result<()> {
        self.asks_again = !awaits_answer;
        self.read_some(&frame.messages, |tag| {
            matches!(
                tag,
                tag::ENDINGS
                    | tag::ENTRIES
                    | tag::PATCHES
                    | tag::WANT
                    | tag::TREE
                    | tag::RENEWAL
                    | tag::DEPOSIT
            )
        })?;
        self.finish(!frame.more && !awaits_answer);
        Ok(())
    }

    /// Asks for lacking endings. Sweeps once the peer has sent every write that could replace an ended
    /// one.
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

    /// Asks for the endings that the peer listed and has not sent. An ending that this node refuses is
    /// asked for only once.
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
                tag::DEPOSIT
                    if self.report.deposits.len() < MAX_DEPOSITS && self.context.only.is_none() =>
                {
                    self.report.deposits.push(body.0.to_vec())
                }
                tag::TREE => self.report.advert = Some(Advert::decode(body)?),
                tag::SUMMARY
                    if self.context.only.is_none()
                        && !self.context.asked.contains(&self.peer.node) =>
                {
                    self.summary(body)?
                }
                tag::RENEWAL => self.renewal(&Renewal::decode(body, self.now)?)?,
                tag::SAVED => self.report.saved = Some(body.byte()? != 0),
                tag::SPANS..=tag::SAVE | tag::ROOM | tag::PATCHES | tag::ENDINGS => {
                    match TypeId::decode(&mut body) {
                        Ok(id) if self.is_out_of_bounds(tag, &id) => {}
                        Ok(id) => self.typed(tag, id, body)?,
                        Err(error) => self.reject(error),
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A closed node begins any session with its statements, which only an administrator can make.
    fn is_out_of_bounds(&self, tag: u8, id: &TypeId) -> bool {
        let has_statements = tag == tag::ENTRIES
            && Builtin::of(id) == Some(Builtin::Policy)
            && !self.state.trust.admins.is_empty();
        self.context.only.is_some_and(|only| only != id) && !has_statements
    }

    fn reject(&mut self, cause: Error) {
        self.report.rejected += 1;
        self.report.cause.get_or_insert(cause);
    }

    fn typed(&mut self, tag: u8, id: TypeId, mut body: Reader<'_>) -> Result<()> {
        if !self.state.room.keeps(&id) || id.is_retired() {
            // A command has to hear that the type is not kept. A peer's push of it is ignored.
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
                let listed = self.entries(&id, body, tag)?;
                self.send_unlisted(&id, &listed);
                self.outbox.add(Task::Send(
                    id,
                    span,
                    listed.into_iter().map(|(key, _)| key).collect(),
                ));
            }
            tag::ENTRIES | tag::PATCHES => {
                self.entries(&id, body, tag)?;
            }
            tag::WANT => {
                while !body.is_empty() {
                    let key = entry::key(body.text()?)?;
                    let dot =
                        wants_by_dot(&id, &key).then(|| Dot::decode(&mut body)).transpose()?;
                    let Some(table) = self.state.tables.get(&id) else { continue };
                    let named = dot.and_then(|dot| table.find(&key, dot));
                    // If the wanted write has ended since, the peer needs the write that replaced it.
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
}
