//! A write as a node holds it, with what only this node knows of it.

use super::dots::{Dot, Dots};
use super::limits::ENTRY_OVERHEAD;
use super::seen::Seen;
use super::signature::Signature;
use super::type_id::Key;
use super::upstream::echoes::Echoes;
use super::{Content, Entry, seen};
use crate::time::{Duration, Instant};

/// How long a hidden record is kept past the latest deadline of the entries that it keeps from returning.
const RECORD_GRACE: Duration = Duration::from_mins(10);

/// How long a transfer to an upstream peer can stall and still complete. TTLs stand still meanwhile.
const LONGEST_STALL: Duration = Duration::from_mins(2);

/// How many rivals that have lost, and writes that those had replaced, a key remembers.
const MAX_BURIED: usize = 6;

/// The slots of one write, each with its key. The endings come first.
pub type Slots = Vec<(Key, Slot)>;

/// Why a slot changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A write on this node.
    Local,
    /// This node made or raised a write by itself, with no command waiting for it.
    Rewrite,
    /// An entry from the native peer with this id.
    Peer(u64),
    /// An entry from an upstream peer.
    Import,
    /// The entry's time ran out.
    Expiry,
    /// Something that concerns this node alone, such as a leftover being loaded, or an entry
    /// being taken away because its type was dropped.
    Upkeep,
}

/// Who gets to see a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    /// Users and peers.
    Live,
    /// Nobody: it has expired, and is kept only to turn down older versions of its key.
    Hidden,
    /// Users only: it is from an earlier boot, so its age is unknown.
    Leftover,
    /// Nobody: another signer has ended it. It returns if that signer is revoked.
    Displaced,
}

/// A write that a node holds.
#[derive(Clone, Debug)]
pub struct Slot {
    /// The write.
    pub entry: Entry,
    /// Who sees it.
    pub visibility: Visibility,
    /// Whether this node made the write.
    pub own: bool,
    /// The bridge's ID of the C++ peer that the write came from, or else 0.
    pub source: u32,
    /// What is remembered of the key's past. Absent until there is something to remember.
    pub echoes: Option<Box<Echoes>>,
}

impl Slot {
    /// A live slot that this node did not write.
    pub fn new(entry: Entry) -> Self {
        Self { entry, visibility: Visibility::Live, own: false, source: 0, echoes: None }
    }

    /// Whether users and peers see it.
    pub fn is_live(&self) -> bool {
        self.visibility == Visibility::Live
    }

    pub fn is_hidden(&self) -> bool {
        self.visibility == Visibility::Hidden
    }

    pub fn is_leftover(&self) -> bool {
        self.visibility == Visibility::Leftover
    }

    pub fn is_displaced(&self) -> bool {
        self.visibility == Visibility::Displaced
    }

    /// The bytes that count against the state limit. The overhead covers the list of what a write had
    /// seen, and a tombstone's author, so that neither a reissue nor a removal ever needs room.
    pub fn weight(&self, key: &str) -> usize {
        let entry = &self.entry;
        let extra = entry.extra.as_ref().map_or(0, |it| it.len() - seen::field(entry).len());
        let value =
            entry.content.value().map_or(0, |value| entry.author.len() + value.text().len());
        ENTRY_OVERHEAD + key.len() + value + entry.ends().map_or(0, Dots::bytes) + extra
    }

    /// When the slot expires or, if it has, when it is forgotten.
    pub fn due(&self) -> Option<Instant> {
        match self.visibility {
            Visibility::Live | Visibility::Leftover => self.entry.life.map(|life| life.deadline),
            Visibility::Hidden | Visibility::Displaced => self.forgotten_at(),
        }
    }

    /// When even the hidden record of an expiring entry is forgotten.
    pub fn forgotten_at(&self) -> Option<Instant> {
        self.entry.life.map(|life| life.horizon.max(self.offered_deadline()) + RECORD_GRACE)
    }

    /// Inherits the horizon and the echoes of `earlier`, the slot that this one replaces.
    pub fn succeed(&mut self, earlier: &Self) {
        let (Some(life), Some(old)) = (&mut self.entry.life, earlier.entry.life) else { return };
        life.horizon = life.horizon.max(old.horizon).max(earlier.offered_deadline());
        self.echoes.clone_from(&earlier.echoes);
        let is_same = self.entry.author == earlier.entry.author
            && self.entry.content.hash() == earlier.entry.content.hash();
        if !is_same {
            self.remember_echo(earlier);
        }
    }

    /// Remembers `beaten` and what it had replaced, if it was a rival of this write.
    pub fn bury(&mut self, beaten: &Entry) {
        if self.entry.dot != beaten.dot && !self.entry.saw(beaten) {
            let buried = &mut self.echoes.get_or_insert_default().buried;
            for dot in Seen::of(beaten).writes.into_iter().rev() {
                buried.insert(0, (dot, true));
            }
            buried.insert(0, (beaten.dot, false));
            buried.truncate(MAX_BURIED);
        }
    }

    pub fn buried(&self) -> &[(Dot, bool)] {
        self.echoes.as_ref().map_or(&[], |echoes| &echoes.buried)
    }

    /// Whether a beaten rival of this write had replaced `other`, which does not say the same of this write. Only
    /// unsigned writes by native nodes count, since others cannot be reissued or may be echoes.
    pub fn knows_as_replaced(&self, other: &Entry) -> bool {
        let covers = |(dot, was_replaced): &(Dot, bool)| *was_replaced && dot.covers(other.dot);
        let is_plain = |entry: &Entry| entry.firsthand && Signature::of(entry).is_none();
        is_plain(&self.entry)
            && is_plain(other)
            && other.dot != self.entry.dot
            && !other.saw(&self.entry)
            && self.buried().iter().any(covers)
    }

    /// Remembers a value that is `gone`, in case an upstream peer sends it back.
    fn remember_echo(&mut self, gone: &Self) {
        if !gone.is_hidden() && !gone.entry.is_withheld() {
            // A native author would send such a value natively if it wrote it again. So a copy from an upstream
            // peer is an echo even if a stalled transfer has added to its TTL.
            let stall = if gone.entry.firsthand { LONGEST_STALL } else { Duration::ZERO };
            let (echoes, fingerprint) =
                (self.echoes.get_or_insert_default(), gone.entry.fingerprint());
            echoes.remember(fingerprint, gone.offered_deadline() + stall);
            if gone.own && gone.entry.firsthand {
                echoes.last_written = Some(fingerprint);
            }
        }
    }

    /// Whether `other` came through an upstream peer, and is a value that this node, `hostname`, wrote before the live
    /// one. Nobody knows that better, however long the copy was in transit.
    pub fn has_replaced_own(&self, other: &Entry, hostname: &str) -> bool {
        if !self.is_live() || other.firsthand || other.is_withheld() || *other.author != *hostname {
            return false;
        }
        let fingerprint = other.fingerprint();
        let was_held =
            |it: &Echoes| it.is_full() || it.past.iter().any(|echo| echo.0 == fingerprint);
        self.entry.fingerprint() != fingerprint && self.echoes.as_deref().is_some_and(was_held)
    }

    /// Whether this node has written another value to the key since it wrote `own`.
    pub fn has_overwritten(&self, own: &Entry) -> bool {
        let last = self.echoes.as_ref().and_then(|echoes| echoes.last_written);
        last.is_some_and(|last| last != own.fingerprint())
    }

    /// The deadline that upstream peers are told.
    pub fn offered_deadline(&self) -> Instant {
        let deadline = self.entry.life.map_or(Instant::NEVER, |life| life.deadline);
        self.echoes.as_ref().and_then(|echoes| echoes.bid).map_or(deadline, |bid| bid.max(deadline))
    }

    /// Turns the slot into a hidden record, which holds no value.
    pub fn hide(&mut self, now: Instant) {
        self.remember_echo(&self.clone());
        self.visibility = Visibility::Hidden;
        let seen = seen::field(&self.entry);
        if Signature::of(&self.entry).is_none() {
            self.entry.extra = (!seen.is_empty()).then(|| seen.into());
        }
        if let Content::Value(value) = &self.entry.content {
            self.entry.content = Content::Withheld(value.hash());
        }
        if let Some(life) = &mut self.entry.life {
            life.deadline = life.deadline.min(now).max(life.born);
        }
    }
}
