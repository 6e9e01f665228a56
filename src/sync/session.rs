//! One connection to another node: greetings, taking turns, and deadlines.
//!
//! Each side has at most one frame with messages unacknowledged. That keeps entries out of socket
//! buffers, where their ages would stand still and newer values could not replace them.

use std::net::SocketAddr;

use rand::rngs::StdRng;

use super::channel::Channel;
use super::credentials::Credential;
use super::inbox::{Context, Inbox, Report};
use super::message::{Frame, Hello};
use super::outbox::Outbox;
use super::shortage::Shortages;
use crate::error::Result;
use crate::state::{Millis, State, TypeId};

/// How long the other side may be silent when it owes something.
pub const PATIENCE: Millis = 10_000;
/// How long a dialler keeps an idle session for the next change. The other side waits a little more.
const LINGER: Millis = 10_000;
/// No session lasts longer, however it is kept busy.
const LIFETIME: Millis = 15 * 60 * 1000;
/// A frame's size starts small, so that a poor link loses little when it is cut.
const FIRST_BUDGET: usize = 8 * 1024;
const MAX_BUDGET: usize = 64 * 1024;

/// Names a session to the owner of its socket.
pub type SessionId = u64;

/// A session that serves one command.
#[derive(Clone)]
pub struct Errand {
    /// The caller's name for it.
    pub ticket: u64,
    /// The type to bring in step.
    pub id: TypeId,
    /// Whether the peer also has to confirm that it saved the type.
    pub confirm: bool,
}

pub struct Session {
    pub id: SessionId,
    pub address: SocketAddr,
    pub dialled: bool,
    /// The peer that the session is with, or was meant to reach.
    pub node: Option<u64>,
    pub errand: Option<Errand>,
    /// How many credentials an errand has tried.
    pub attempts: usize,
    pub channel: Channel,
    pub outbox: Outbox,
    /// This node's greeting, until it can be sent.
    greeting: Option<Hello>,
    /// The other side's.
    pub hello: Option<Hello>,
    /// The other side's digest in its last frame.
    pub digest: Option<u64>,
    /// While everything is being compared: how many entries have moved.
    pub comparing: Option<u64>,
    /// Whether this node's summary has left, and was unacknowledged when it last spoke.
    pub asking: bool,
    /// Whether either side has turned something down.
    pub refuses: bool,
    pub refused: bool,
    /// Whether either side has left out part of a comparison, so that it takes another.
    pub unfinished: bool,
    /// Whether frames have come since the session was last found settled.
    pub stirred: bool,
    /// Whether an errand has given up comparing, and sent the whole type.
    pub sent_all: bool,
    /// Whether an errand waits for the peer to save.
    pub awaits_save: bool,
    /// When the unacknowledged frame left, and its size.
    in_flight: Option<(Millis, usize)>,
    /// Whether that frame used up the budget. A smaller one says nothing of what the link can carry.
    filled: bool,
    owes_acknowledgement: bool,
    said_more: bool,
    other_has_more: bool,
    budget: usize,
    started: Millis,
    active: Millis,
}

impl Session {
    pub fn new(
        id: SessionId,
        address: SocketAddr,
        channel: Channel,
        greeting: Hello,
        now: Millis,
    ) -> Self {
        Self {
            id,
            address,
            dialled: !channel.output.is_empty(),
            node: None,
            errand: None,
            attempts: 1,
            channel,
            outbox: Outbox::default(),
            greeting: Some(greeting),
            hello: None,
            digest: None,
            comparing: None,
            asking: false,
            refuses: false,
            refused: false,
            unfinished: false,
            stirred: false,
            sent_all: false,
            awaits_save: false,
            in_flight: None,
            filled: false,
            owes_acknowledgement: false,
            said_more: false,
            other_has_more: false,
            budget: FIRST_BUDGET,
            started: now,
            active: now,
        }
    }

    /// Takes bytes from the socket.
    pub fn receive(
        &mut self,
        bytes: &[u8],
        state: &mut State,
        (credentials, random): (&[Credential], &mut StdRng),
        context: Context<'_>,
        report: &mut Report,
        now: Millis,
    ) -> Result<()> {
        self.active = now;
        self.channel.push(bytes);
        while let Some(frame) = self.channel.next(credentials, random)? {
            let Some(peer) = &self.hello else {
                self.hello = Some(Hello::decode(&frame)?);
                continue;
            };
            let frame = Frame::decode(&frame)?;
            if let Some((sent, _)) = self.in_flight.take_if(|_| frame.acknowledges) {
                let budget = match now - sent {
                    1500.. => self.budget / 2,
                    _ if self.filled => self.budget * 2,
                    _ => self.budget,
                };
                self.budget = budget.clamp(FIRST_BUDGET / 2, MAX_BUDGET);
            }
            self.owes_acknowledgement |= !frame.messages.is_empty();
            self.other_has_more = frame.more;
            self.refused |= frame.refuses;
            self.unfinished |= frame.postpones;
            report.near |= frame.near;
            (self.digest, self.stirred) = (Some(frame.digest), true);
            let outbox = &mut self.outbox;
            Inbox { state, outbox, report, peer, context, now }.read(&frame.messages)?;
        }
        self.refuses |= report.rejected > 0;
        Ok(())
    }

    /// Puts what can be said now into the channel. `near` asks the other side to push its changes.
    pub fn speak(
        &mut self,
        state: &State,
        short: &Shortages,
        near: bool,
        now: Millis,
    ) -> Result<()> {
        if let Some(greeting) = self.greeting.take_if(|_| self.channel.is_open()) {
            self.channel.send(&greeting.encode())?;
        }
        if self.hello.is_none() {
            return Ok(());
        }
        let promised = self.in_flight.is_none() && (self.said_more || !self.outbox.is_empty());
        let summary_waited = promised && self.outbox.has_summary();
        let messages =
            if promised { self.outbox.fill(state, short, self.budget, now) } else { Vec::new() };
        self.refused |= std::mem::take(&mut self.outbox.withheld);
        if self.in_flight.is_none() {
            self.asking = summary_waited && !self.outbox.has_summary();
        }
        // Tasks can come to nothing. The other side may be waiting for them, so it is told.
        if !promised && !self.owes_acknowledgement {
            return Ok(());
        }
        let (speaks, filled) = (!messages.is_empty(), messages.len() >= self.budget);
        self.said_more = !self.outbox.is_empty();
        let postpones = std::mem::take(&mut self.outbox.overflowed);
        self.unfinished |= postpones;
        let frame = Frame {
            acknowledges: std::mem::take(&mut self.owes_acknowledgement),
            more: self.said_more,
            refuses: self.refuses,
            postpones,
            near,
            digest: state.digest(),
            messages: messages.into(),
        }
        .encode();
        if speaks {
            (self.in_flight, self.filled) = (Some((now, frame.len())), filled);
        }
        self.active = now;
        self.channel.send(&frame)
    }

    /// Whether neither side has anything more to say.
    pub fn is_settled(&self) -> bool {
        self.hello.is_some()
            && self.in_flight.is_none()
            && !self.other_has_more
            && self.outbox.is_empty()
            && self.channel.buffered() == 0
    }

    /// Whether the unacknowledged frame, if any, is larger than a session's first may be.
    pub fn is_sending_bulk(&self) -> bool {
        self.in_flight.is_some_and(|(_, size)| size > FIRST_BUDGET)
    }

    /// Whether a comparison is under way, and has not fallen silent.
    pub fn is_comparing(&self, now: Millis) -> bool {
        self.hello.is_some() && self.comparing.is_some() && now - self.active < PATIENCE
    }

    /// When the session ends if nothing happens.
    pub fn deadline(&self) -> Millis {
        let deadline = match (&self.hello, self.in_flight) {
            (None, _) => self.started + PATIENCE,
            // A millisecond a byte allows for 8 kbit/s.
            (_, Some((_, size))) => self.active + PATIENCE + size as Millis,
            // The other side's frame may be stuck behind retransmissions.
            _ if !self.is_settled() => self.active + 2 * PATIENCE,
            _ if self.dialled => self.active + LINGER,
            _ => self.active + LINGER + PATIENCE / 2,
        };
        deadline.min(self.started + LIFETIME)
    }
}
