//! A write as a node holds it, with what only this node knows of it.

use super::dots::Dots;
use super::entry::{Content, Entry};
use super::limits::ENTRY_OVERHEAD;
use super::trust::Signature;
use super::{Millis, seen};
use crate::upstream::echoes;
use crate::upstream::echoes::Echoes;

/// How long a hidden record outlasts the latest deadline that it stands against.
const RECORD_GRACE: Millis = 10 * 60 * 1000;

/// Who gets to see a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    /// Users and peers.
    Live,
    /// Nobody: it has expired, and only answers versions that it beats.
    Hidden,
    /// Users only: it is from an earlier boot, so its age is unknown.
    Leftover,
    /// Nobody: another signer has ended it, and it returns if that one is revoked.
    Displaced,
}

/// A write that a node holds.
#[derive(Clone, Debug)]
pub struct Slot {
    /// The write.
    pub entry: Entry,
    /// Who sees it.
    pub visibility: Visibility,
    /// Whether this store made it.
    pub own: bool,
    /// The C++ peer that it came from, as the bridge knows that, or else 0.
    pub source: u32,
    /// What the bridge to upstream peers remembers of the key. Absent until there is something to remember.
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

    /// The bytes that count against the state limit. The overhead covers what a write had seen, and
    /// a tombstone's author, so that neither a repeat nor a removal ever needs room.
    pub fn weight(&self, key: &str) -> usize {
        let entry = &self.entry;
        let extra = entry.extra.as_ref().map_or(0, |it| it.len() - seen::field(entry).len());
        let value =
            entry.content.value().map_or(0, |value| entry.author.len() + value.text().len());
        ENTRY_OVERHEAD + key.len() + value + entry.ends().map_or(0, Dots::bytes) + extra
    }

    /// When the slot expires or, if it has, when it is forgotten.
    pub fn due(&self) -> Option<Millis> {
        self.entry.life.map(|life| match self.visibility {
            Visibility::Live | Visibility::Leftover => life.deadline,
            _ => life.horizon.max(self.offered_deadline()) + RECORD_GRACE,
        })
    }

    /// Takes over what `earlier`, which this slot replaces, stood against.
    pub(super) fn succeed(&mut self, earlier: &Self) {
        let (Some(life), Some(old)) = (&mut self.entry.life, earlier.entry.life) else { return };
        life.horizon = life.horizon.max(old.horizon).max(earlier.offered_deadline());
        echoes::inherit(self, earlier);
    }

    /// Turns the slot into a hidden record, which holds no value.
    pub(super) fn hide(&mut self, now: Millis) {
        echoes::remember(self, &self.clone());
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
