//! The push channel: frames to and from one peer as UDP datagrams, with no connection to set up. A
//! session opens the channel, and carries whatever is too large for it. As in a session, each side has at
//! most one frame unacknowledged.

use rand::Rng;
use rand::rngs::StdRng;

use super::outbox::Outbox;
use crate::codec::binary::{Put, Reader};
use crate::error::Result;
use crate::state::State;
use crate::sync::shortage::Shortages;
use crate::sync::tree::Advert;
use crate::sync::wire::credentials::ChannelKey;
use crate::sync::wire::message::{Frame, tag};
use crate::sync::wire::noise::{NOISE_TAG, cipher};
use crate::time::{Duration, Instant};

/// The longest datagram: what IPv6's minimum MTU leaves for UDP.
pub const MAX_DATAGRAM: usize = 1232;
/// The longest datagram from the third try on, in case the link drops large packets. It fits IPv4's 576
/// bytes.
const SMALL_DATAGRAM: usize = 528;
/// The most bytes of a datagram beside its frame.
const ENVELOPE: usize = 4 + 8 + 1 + 4 + NOISE_TAG;
/// Waiting writes go by session if they pass this many bytes before compression, or this many datagrams.
const MAX_BACKLOG: usize = 24 * 1024;
const MAX_BURST: usize = 5;
/// The ticks in a millisecond. A datagram's *stamp* is its sender's clock in ticks, which are short so
/// that each datagram can have its own.
const TICKS: u64 = 64;
/// A datagram that was in transit for longer is dropped, because its entries have not aged meanwhile.
const STALE: Duration = Duration::from_secs(5);
/// The least wait for an acknowledgement. It doubles after the second try and after the fourth.
const RETRY: Duration = Duration::from_millis(200);
/// The wait after each of the first tries on a lossy link.
const QUICK_RETRY: Duration = Duration::from_millis(60);
const QUICK_TRIES: u8 = 6;
/// After `TRIES` tries, which take 2 s, a clean link counts as broken. A lossy link gets up to
/// `MOST_TRIES`.
const TRIES: u8 = 5;
const MOST_TRIES: u8 = 16;
/// A channel that fails to open, as behind a NAT, rests before the next try. The rest doubles each time,
/// from `REST` to `LONGEST_REST`.
const REST: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_mins(120);
/// How many of a peer's keys can be skipped. The peer moves to its next key with each session.
const MAX_SKIPPED: u8 = 16;

/// What it takes to recognise and decrypt one side's datagrams. That side sends it to the other in a
/// session.
#[derive(Clone, Copy)]
pub struct Pass {
    /// The first bytes of each datagram. The top bit is set, which tells such a datagram from a beacon.
    token: [u8; 4],
    /// `None` if the session was not encrypted.
    key: Option<ChannelKey>,
}

/// A [`Pass`], with the stamp after which its datagrams count.
pub struct Offer(Pass, u64);

impl Offer {
    pub fn decode(mut body: Reader<'_>, encrypted: bool) -> Result<Self> {
        let (token, stamp) = (body.array()?, body.number()?);
        let key = if encrypted {
            Some(ChannelKey { number: body.byte()?, secret: body.array()? })
        } else {
            None
        };
        Ok(Self(Pass { token, key }, stamp))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Nothing is sent until the peer gives a sign of life.
    Closed,
    /// Datagrams have yet to get there and back.
    Trying,
    Open,
}

/// The frame that has been sent and not yet acknowledged.
struct Flight {
    content: Outbox,
    advert: Option<Advert>,
    /// Every datagram with this stamp or a later one has carried all of `content`.
    since: u64,
    tries: u8,
    retry_at: Instant,
}

pub struct Channel {
    own: Pass,
    key: ChannelKey,
    /// The stamp of the last datagram sent. It is also the nonce, and never repeats.
    stamp: u64,
    theirs: Option<Pass>,
    /// The last stamp that was accepted from the peer, and how far this node's clock was ahead of it.
    their_stamp: u64,
    offset: Duration,
    phase: Phase,
    /// How many times in a row the channel has failed to open, and until when it rests.
    duds: (u32, Instant),
    /// Whether this node keeps a burst of writes back.
    pub keeps_back: bool,
    pub outbox: Outbox,
    flight: Option<Flight>,
    /// The stamp to acknowledge.
    owed: Option<u64>,
    /// An estimate that errs on the long side, and the latest measurement.
    round_trip: Duration,
    last_round_trip: Duration,
    /// A measure of the link's loss. It rises with each failed try, and falls slowly with first tries
    /// that succeed.
    losses: u8,
    /// The last advert that went out, and the last that came in.
    pub told: Option<Advert>,
    heard: Option<Advert>,
}

fn ticks(now: Instant) -> u64 {
    now.millis().max(0) as u64 * TICKS
}

fn offset(stamp: u64, now: Instant) -> Duration {
    now - Instant::from_millis((stamp / TICKS) as i64)
}

impl Channel {
    pub fn new(random: &mut StdRng) -> Self {
        let (token, mut key) = ((random.next_u32() | 1 << 31).to_be_bytes(), [0; 32]);
        random.fill_bytes(&mut key);
        Self {
            own: Pass { token, key: None },
            key: ChannelKey { number: 0, secret: key },
            stamp: 0,
            theirs: None,
            their_stamp: 0,
            offset: Duration::ZERO,
            phase: Phase::Closed,
            duds: (0, Instant::default()),
            keeps_back: false,
            outbox: Outbox::default(),
            flight: None,
            owed: None,
            round_trip: Duration::ZERO,
            last_round_trip: Duration::ZERO,
            losses: 0,
            told: None,
            heard: None,
        }
    }

    /// The body of this side's [`Offer`], for a session that is `encrypted` or not.
    pub fn offer(&mut self, encrypted: bool, now: Instant) -> Vec<u8> {
        // Move to the next key, so that whoever gets it cannot read earlier datagrams.
        self.key = self.key.next();
        self.own.key = encrypted.then_some(self.key);
        self.stamp = self.stamp.max(ticks(now));
        let mut body = self.own.token.to_vec();
        body.number(self.stamp);
        if encrypted {
            body.push(self.key.number);
            body.extend(self.key.secret);
        }
        body
    }

    pub fn accept(&mut self, Offer(pass, stamp): Offer, now: Instant) {
        let is_known =
            |known: Pass| (known.token, known.key.is_some()) == (pass.token, pass.key.is_some());
        if !self.theirs.is_some_and(is_known) {
            self.theirs = Some(pass);
            // The peer has a new channel, which knows nothing of what the old one was told.
            self.their_stamp = stamp;
            self.offset = offset(stamp, now);
            self.told = None;
            self.heard = None;
        }
        // If datagrams have overtaken this offer, its key is older than theirs and is ignored.
        if stamp >= self.their_stamp {
            self.theirs = Some(pass);
            self.offset = self.offset.max(offset(stamp, now));
        }
        self.wake();
    }

    /// Tries to open a closed channel again.
    pub fn wake(&mut self) {
        if self.phase == Phase::Closed && self.theirs.is_some() {
            self.phase = Phase::Trying;
            self.told = None;
        }
    }

    /// Whether the channel rests after failing to open. A beacon is then no reason to try it again.
    pub fn rests(&self, now: Instant) -> bool {
        now < self.duds.1
    }

    /// The peer's position in the tree, while the channel is open.
    pub fn advert(&self) -> Option<&Advert> {
        self.heard.as_ref().filter(|_| self.phase == Phase::Open)
    }

    pub fn hear(&mut self, advert: Advert) {
        self.heard = Some(advert);
    }

    /// Sends the advert again, so that the peer answers and shows its digest.
    pub fn ping(&mut self) {
        self.told = None;
    }

    /// Whether the peer has acknowledged all that there was to say.
    pub fn is_idle(&self) -> bool {
        self.flight.is_none() && self.outbox.is_empty() && self.told.is_some()
    }

    /// Whether the peer has yet to acknowledge a frame.
    pub fn awaits_answer(&self) -> bool {
        self.flight.is_some()
    }

    /// Whether writes wait here, or have yet to be acknowledged.
    pub fn carries_writes(&self) -> bool {
        self.outbox.keys() > 0
            || self.flight.as_ref().is_some_and(|flight| flight.content.keys() > 0)
    }

    /// How long an answer may take.
    pub fn timeout(&self) -> Duration {
        RETRY + self.round_trip * 2
    }

    /// How long the last answer took, while the channel is open.
    pub fn last_round_trip(&self) -> Option<Duration> {
        self.advert().map(|_| self.last_round_trip)
    }

    /// The link's cost in the spanning tree, which rises with its losses.
    pub fn cost(&self) -> u32 {
        1 + u32::from(self.losses / 4)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.flight.as_ref().map(|flight| flight.retry_at)
    }

    /// Whether it has run out of tries.
    pub fn has_failed(&self, now: Instant) -> bool {
        let most =
            if self.losses > 0 { (QUICK_TRIES + 2 + self.losses).min(MOST_TRIES) } else { TRIES };
        self.flight.as_ref().is_some_and(|flight| flight.retry_at <= now && flight.tries >= most)
    }

    /// Closes the channel, and returns what the peer has not acknowledged.
    pub fn close(&mut self, now: Instant) -> Outbox {
        if self.phase == Phase::Trying {
            self.duds = (self.duds.0 + 1, now + REST.doubled(self.duds.0, LONGEST_REST));
        }
        if let Some(flight) = self.flight.take() {
            self.outbox.absorb(flight.content);
        }
        self.phase = Phase::Closed;
        std::mem::take(&mut self.outbox)
    }

    pub fn is_for(&self, datagram: &[u8]) -> bool {
        self.theirs.is_some_and(|pass| datagram.starts_with(&pass.token))
    }

    /// Returns a datagram's frame, unless it is forged, replayed or stale.
    pub fn receive(&mut self, datagram: &[u8], now: Instant) -> Option<Vec<u8>> {
        let mut input = Reader(datagram.get(4..)?);
        let stamp = input.number().ok().filter(|stamp| *stamp > self.their_stamp)?;
        let mut body = input.0.to_vec();
        if let Some(known) = &mut self.theirs.as_mut()?.key {
            let skipped = Some(input.byte().ok()?.wrapping_sub(known.number));
            let key = (0..skipped.filter(|n| *n <= MAX_SKIPPED)?).fold(*known, |key, _| key.next());
            let length = input.0.len().checked_sub(NOISE_TAG)?;
            cipher(&key.secret)?.decrypt(stamp, &[], input.0, &mut body).ok()?;
            body.truncate(length);
            *known = key;
        }
        let (mut frame, mut is_fresh) = (&body[..], offset(stamp, now) <= self.offset + STALE);
        self.their_stamp = stamp;
        self.wake();
        if Frame::is_acknowledgement(frame) {
            let echo;
            (frame, echo) = frame.split_last_chunk()?;
            let age = (self.stamp as u32).wrapping_sub(u32::from_be_bytes(*echo));
            let echo = self.stamp.checked_sub(age.into())?;
            is_fresh |= offset(echo, now) <= STALE;
            self.acknowledged(echo, now);
        }
        if !is_fresh {
            // The two clocks may only have drifted apart. A quick answer will show that.
            self.ping();
            return None;
        }
        self.offset = offset(stamp, now);
        if Frame::has_messages(frame) {
            self.owed = Some(stamp);
        }
        Some(frame.to_vec())
    }

    fn acknowledged(&mut self, echo: u64, now: Instant) {
        self.last_round_trip = offset(echo, now);
        let sample = self.last_round_trip.min(STALE / 2);
        self.round_trip = sample.max((self.round_trip * 3 + sample) / 4);
        if let Some(flight) = self.flight.take_if(|flight| echo >= flight.since) {
            self.phase = Phase::Open;
            self.duds = Default::default();
            self.losses = match flight.tries {
                1 => self.losses.saturating_sub(1),
                tries => (self.losses + 4 * (tries - 1)).min(2 * MOST_TRIES),
            };
        }
    }

    /// The datagram that is due, if any. `advert` goes with it unless the peer has it. What is too
    /// large for the channel is added to `bulk`.
    pub fn speak(
        &mut self,
        state: &State,
        advert: Option<Advert>,
        bulk: &mut Outbox,
        now: Instant,
    ) -> Option<Vec<u8>> {
        let advert = advert.filter(|advert| self.told != Some(*advert));
        let frame = loop {
            let has_news =
                advert.is_some_and(|advert| self.told != Some(advert)) || !self.outbox.is_empty();
            let flight = match self.flight.take_if(|flight| flight.retry_at <= now) {
                Some(overdue) => overdue,
                None if self.flight.is_none() && has_news && self.phase != Phase::Closed => {
                    self.told = advert.or(self.told);
                    let content = self.outbox.take_messages();
                    Flight { content, advert, since: self.stamp + 1, tries: 0, retry_at: now }
                }
                None => break self.owed.map(|_| self.frame(Vec::new(), state))?,
            };
            if let Some(frame) = self.fly(flight, state, bulk, now) {
                break frame;
            }
        };
        self.wrap(frame, now)
    }

    fn frame(&self, messages: Vec<u8>, state: &State) -> Vec<u8> {
        let (acknowledges, more) = (self.owed.is_some(), !self.outbox.is_empty());
        let (digest, messages) = (state.tables.digest(), messages.into());
        Frame {
            acknowledges,
            more,
            postpones: self.keeps_back,
            digest,
            messages,
            ..Frame::default()
        }
        .encode()
    }

    /// Cuts a flight down to one datagram, and returns its frame. Returns `None` if nothing is left to
    /// send.
    fn fly(
        &mut self,
        mut flight: Flight,
        state: &State,
        bulk: &mut Outbox,
        now: Instant,
    ) -> Option<Vec<u8>> {
        let room = if flight.tries < 2 { MAX_DATAGRAM } else { SMALL_DATAGRAM } - ENVELOPE;
        let frame = loop {
            let mut rest = flight.content.clone();
            if let Some(advert) = flight.advert {
                rest.prefix(tag::TREE, &advert.encode());
            }
            let messages = rest.fill(state, &Shortages::default(), MAX_BACKLOG, now);
            if messages.is_empty() {
                return None;
            }
            let frame = (messages.len() < MAX_BACKLOG).then(|| self.frame(messages, state));
            let (size, keys) = (frame.as_ref().map_or(usize::MAX, Vec::len), flight.content.keys());
            match frame {
                Some(frame) if size <= room => break frame,
                _ if keys > 1 && size <= MAX_BURST * MAX_DATAGRAM => {
                    self.outbox.absorb(flight.content.split_off((keys * room / size).max(1)));
                }
                _ => {
                    if flight.content.has_ending() {
                        // The peer takes no write before it has the ending, so the waiting writes go by
                        // session too.
                        bulk.absorb(self.outbox.split_off(0));
                    }
                    bulk.absorb(std::mem::take(&mut flight.content));
                    // An earlier try went unanswered, so still send an advert to learn whether the peer
                    // is there.
                    flight.advert = flight.advert.or(self.told.filter(|_| flight.tries > 0));
                }
            }
        };
        // On a link that is known to lose packets, silence soon means one more loss.
        let is_quick = self.losses > 0 && flight.tries < QUICK_TRIES;
        flight.retry_at = now
            + if is_quick {
                QUICK_RETRY + self.round_trip * 2
            } else {
                self.timeout() * (1 << (flight.tries / 2).min(2))
            };
        flight.tries += 1;
        self.flight = Some(flight);
        Some(frame)
    }

    fn wrap(&mut self, mut frame: Vec<u8>, now: Instant) -> Option<Vec<u8>> {
        frame.extend(self.owed.take().iter().flat_map(|echo| (*echo as u32).to_be_bytes()));
        self.stamp = (self.stamp + 1).max(ticks(now));
        let mut datagram = self.own.token.to_vec();
        datagram.number(self.stamp);
        datagram.extend(self.own.key.map(|key| key.number));
        let start = datagram.len();
        datagram.extend_from_slice(&frame);
        if let Some(key) = &self.own.key {
            datagram.extend([0; NOISE_TAG]);
            cipher(&key.secret)?.encrypt(self.stamp, &[], &frame, &mut datagram[start..]);
        }
        Some(datagram)
    }
}
