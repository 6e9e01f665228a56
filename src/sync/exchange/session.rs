//! One connection to another node: its purpose, its phases and its deadlines.

use std::net::SocketAddr;

use rand::rngs::StdRng;

use super::inbox::{Context, Inbox, Report};
use super::outbox::{Outbox, Task};
use super::turns::Turns;
use crate::codec::binary::Reader;
use crate::entry::{Builtin, Key, TypeId};
use crate::error::{Error, Result, exit};
use crate::state::{KeyRange, State};
use crate::sync::door::Outsider;
use crate::sync::shortage::Shortages;
use crate::sync::wire::card::Card;
use crate::sync::wire::credentials::Credential;
use crate::sync::wire::framing::Framing;
use crate::sync::wire::message::{Frame, Hello};
use crate::sync::wire::refusal::Refusal;
use crate::time::{Duration, Instant};

/// How long the other side may be silent when it owes something.
pub const TIMEOUT: Duration = Duration::from_secs(10);
/// How long the dialling side keeps an idle session open for the next change. The other side waits a
/// little longer.
const LINGER: Duration = Duration::from_secs(10);
/// No session lasts longer, however it is kept busy.
const LIFETIME: Duration = Duration::from_mins(15);
/// What each unacknowledged byte adds to the timeout, which allows for 8 kbit/s.
const PER_BYTE: Duration = Duration::from_millis(1);

/// Identifies a session to the owner of its socket.
pub type SessionId = u64;

/// Asks for a session that brings one type in step, for one command, and then ends.
#[derive(Clone)]
pub struct OneShot {
    /// The caller's ID for the request.
    pub ticket: u64,
    /// The type to bring in step.
    pub id: TypeId,
    /// Whether the peer also has to confirm that it saved the type.
    pub confirm: bool,
}

/// How far a one-shot session has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Comparing,
    /// It has given up comparing, and sends the whole type.
    SendingAll,
    /// It waits for the peer to save.
    Saving,
}

/// What follows a stage of a one-shot session: another stage has begun, a confirmation is awaited, or
/// nothing.
pub enum NextStage {
    Begun,
    /// The peer has yet to say that it has saved.
    Awaited,
    None,
}

/// Why a session exists.
pub enum Purpose {
    /// The other side dialled.
    Accepted,
    /// This node dialled a peer, to push changes or to compare.
    Dialled,
    OneShot {
        request: OneShot,
        stage: Stage,
        /// How many credentials it has tried.
        attempts: usize,
    },
}

/// How far a session has come. Each phase after the first holds the other side's greeting.
enum Phase {
    /// The other side has yet to say who it is.
    Greeting,
    /// Nothing has come since the greeting, or since both sides last ran out of things to say.
    Resting(Hello),
    /// Frames have come, and their result has yet to be judged.
    Exchanging(Hello),
}

/// What has kept the two sides from ending up the same.
#[derive(Default)]
pub struct Gaps {
    /// Whether this side has turned something down, and whether the other has.
    pub refuses: bool,
    pub refused: bool,
    /// Whether either side has left out part of a comparison, so that it takes another.
    pub unfinished: bool,
}

pub struct Session {
    pub id: SessionId,
    pub address: SocketAddr,
    pub purpose: Purpose,
    phase: Phase,
    /// The peer that the session is with, or was meant to reach.
    pub node: Option<u64>,
    /// The other side's digest in its last frame.
    pub digest: Option<u64>,
    /// How many entries have moved in the current full comparison, or `None` if there is no such
    /// comparison.
    pub comparing: Option<u64>,
    pub gaps: Gaps,
    pub framing: Framing,
    pub outbox: Outbox,
    pub turns: Turns,
    started: Instant,
    active: Instant,
}

impl Session {
    pub fn new(
        id: SessionId,
        address: SocketAddr,
        purpose: Purpose,
        framing: Framing,
        now: Instant,
    ) -> Self {
        Self {
            id,
            address,
            purpose,
            phase: Phase::Greeting,
            node: None,
            digest: None,
            comparing: None,
            gaps: Gaps::default(),
            framing,
            outbox: Outbox::default(),
            turns: Turns::new(),
            started: now,
            active: now,
        }
    }

    pub fn is_dialled(&self) -> bool {
        !matches!(self.purpose, Purpose::Accepted)
    }

    /// Where the other side listens, by its greeting.
    pub fn listener(&self, hello: &Hello) -> SocketAddr {
        let mut address = self.address;
        if !self.is_dialled() {
            address.set_port(hello.port);
        }
        address
    }

    pub fn hello(&self) -> Option<&Hello> {
        match &self.phase {
            Phase::Greeting => None,
            Phase::Resting(hello) | Phase::Exchanging(hello) => Some(hello),
        }
    }

    pub fn is_greeted(&self) -> bool {
        self.hello().is_some()
    }

    pub fn one_shot(&self) -> Option<&OneShot> {
        if let Purpose::OneShot { request, .. } = &self.purpose { Some(request) } else { None }
    }

    /// Takes bytes from the socket.
    pub fn receive(
        &mut self,
        bytes: &[u8],
        state: &mut State,
        (credentials, random): (&[Credential], &mut StdRng),
        context: Context<'_>,
        report: &mut Report,
        now: Instant,
    ) -> Result<()> {
        self.active = now;
        self.framing.push(bytes);
        while let Some(frame) = self.framing.next(credentials, random)? {
            let (Phase::Resting(hello) | Phase::Exchanging(hello)) = &mut self.phase else {
                self.take_greeting(Reader(&frame), state, context.community, report, now)?;
                continue;
            };
            if let [reason] = frame[..] {
                return Err(self.framing.note_refusal(Refusal::of(reason)));
            }
            let frame = Frame::decode(&frame)?;
            self.turns.heard(&frame, now);
            self.gaps.refused |= frame.refuses;
            self.gaps.unfinished |= frame.postpones;
            report.near |= frame.near;
            let (outbox, peer) = (&mut self.outbox, &*hello);
            let serves_command = context.serves_command || peer.one_shot;
            let context = Context { serves_command, ..context };
            let read = Inbox::new(state, outbox, report, peer, context, now)
                .read(&frame, self.turns.unacknowledged().is_some());
            // Add the digest of the types that the two do not share, so that it compares with this node's
            // own.
            let unshared = state
                .tables
                .digest()
                .wrapping_sub(state.room.shared_digest(&state.tables, &hello.keeps));
            self.digest = Some(frame.digest.wrapping_add(unshared));
            self.phase = Phase::Exchanging(std::mem::take(hello));
            read?;
        }
        self.gaps.refuses |= report.rejected > 0;
        Ok(())
    }

    /// Lets the other side in, or tells it why not.
    fn take_greeting(
        &mut self,
        mut frame: Reader<'_>,
        state: &mut State,
        community: u64,
        report: &mut Report,
        now: Instant,
    ) -> Result<()> {
        let card = self.framing.remote_key().map(|key| Card::decode(Reader(frame.bytes()?), key));
        let (card, hello) = (card.transpose()?, Hello::decode(frame.0)?);
        self.framing.greet()?;
        if hello.community != community {
            return Err(Error::protocol("it has another 'option community'"));
        }
        if let Some(card) = card {
            if let Some(refusal) = card.refusal(state, now) {
                self.framing.send(&[refusal as u8])?;
                let key = Some(card.key).filter(|_| refusal == Refusal::NotAdmitted);
                let address = self.listener(&hello);
                report.outsider = Some(Outsider::new(hello.node, &hello.name, key, address, now));
                return Err(Error::new(
                    exit::FORBIDDEN,
                    "the mesh is closed, and has not admitted it",
                ));
            }
            if state.trust.membership.is_closed()
                && card.policy != state.tables.builtin(Builtin::Policy).digest()
            {
                self.outbox.policy_from = Some(Key::default());
            }
        }
        self.outbox.keeps = hello.keeps.clone();
        self.phase = Phase::Resting(hello);
        Ok(())
    }

    /// Makes the frame that can be sent now. `near` asks the other side to push its changes.
    pub fn speak(
        &mut self,
        state: &State,
        short: &Shortages,
        near: bool,
        now: Instant,
    ) -> Result<()> {
        self.framing.greet()?;
        if !self.is_greeted() {
            return Ok(());
        }
        if self.turns.unacknowledged().is_none() {
            self.outbox.summary_sent = false;
        }
        let is_ours = self.turns.is_ours(!self.outbox.is_empty());
        let messages = if is_ours {
            self.outbox.fill(state, short, self.turns.budget, now)
        } else {
            Vec::new()
        };
        self.gaps.refused |= std::mem::take(&mut self.outbox.withheld);
        // Tasks can yield no messages. The other side may be waiting for them, so it still gets a frame.
        if !is_ours && !self.turns.owes_acknowledgement() {
            return Ok(());
        }
        let postpones = std::mem::take(&mut self.outbox.overflowed);
        self.gaps.unfinished |= postpones;
        let frame = Frame {
            acknowledges: self.turns.owes_acknowledgement(),
            more: !self.outbox.is_empty(),
            refuses: self.gaps.refuses,
            postpones,
            near,
            digest: state.room.shared_digest(&state.tables, &self.outbox.keeps),
            messages: messages.into(),
        };
        let bytes = frame.encode();
        self.turns.spoke(&frame, bytes.len(), now);
        self.active = now;
        self.framing.send(&bytes)
    }

    /// Whether neither side has anything more to say.
    pub fn is_settled(&self) -> bool {
        self.is_greeted()
            && self.turns.is_idle()
            && self.outbox.is_empty()
            && self.framing.buffered() == 0
    }

    /// Whether it is only kept open for the next change.
    pub fn is_idle(&self) -> bool {
        self.is_settled() && self.one_shot().is_none()
    }

    /// Takes a one-shot session further, once both sides have said everything.
    pub fn next_stage(&mut self) -> Result<NextStage> {
        let Purpose::OneShot { request, stage, .. } = &mut self.purpose else {
            return Ok(NextStage::None);
        };
        if self.gaps.refused || (self.gaps.refuses && !request.confirm) {
            return Err(Error::protocol(
                "some entries were turned down: see 'shared-state status'",
            ));
        }
        let (id, is_unfinished) = (request.id.clone(), std::mem::take(&mut self.gaps.unfinished));
        let task = match *stage {
            Stage::Saving => return Ok(NextStage::Awaited),
            // The entries that this node turns down would fill every further comparison too. For a
            // confirmation it is enough that the peer has all that this node has, so send everything.
            Stage::Comparing if is_unfinished && self.gaps.refuses => {
                *stage = Stage::SendingAll;
                Task::Send(id, KeyRange::default(), Vec::new())
            }
            Stage::Comparing if is_unfinished => Task::Probe(id),
            _ if request.confirm => {
                *stage = Stage::Saving;
                Task::Save(id)
            }
            _ => return Ok(NextStage::None),
        };
        self.outbox.add(task);
        Ok(NextStage::Begun)
    }

    /// Returns whether an exchange has just come to its end, which is then to be judged.
    pub fn comes_to_rest(&mut self) -> bool {
        let settled = self.is_settled();
        let (true, Phase::Exchanging(hello)) = (settled, &mut self.phase) else { return false };
        self.phase = Phase::Resting(std::mem::take(hello));
        true
    }

    /// Whether a comparison is under way, and has not fallen silent.
    pub fn is_comparing(&self, now: Instant) -> bool {
        self.is_greeted() && self.comparing.is_some() && now - self.active < TIMEOUT
    }

    /// When the session ends if nothing happens.
    pub fn deadline(&self) -> Instant {
        let deadline = match (&self.phase, self.turns.unacknowledged()) {
            (Phase::Greeting, _) => self.started + TIMEOUT,
            (_, Some(bytes)) => self.active + TIMEOUT + PER_BYTE * bytes as i64,
            // The other side's frame may be stuck behind retransmissions.
            _ if !self.is_settled() => self.active + TIMEOUT * 2,
            _ if self.is_dialled() => self.active + LINGER,
            _ => self.active + LINGER + TIMEOUT / 2,
        };
        deadline.min(self.started + LIFETIME)
    }
}
