//! What a node holds under one key: the winning entry, and what it knows beside it.

use super::limits::ENTRY_OVERHEAD;
use super::trust::Seal;
use super::{Content, Entry, Millis, lineage};
use crate::upstream::echoes::{self, Echoes};

/// How long a hidden record outlasts the latest deadline that it stands against.
pub const RECORD_GRACE: Millis = 10 * 60 * 1000;
/// The [`Slot::claim`] of a new write.
pub const REWRITES: u8 = 8;

/// Who gets to see a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    /// Users and peers.
    Live,
    /// Nobody: it has expired, and only answers versions that it beats.
    Hidden,
    /// Users only: it is from an earlier boot, so its age is unknown.
    Leftover,
}

/// A key's winning entry.
#[derive(Clone, Debug)]
pub struct Slot {
    /// The entry.
    pub entry: Entry,
    /// Who sees it.
    pub standing: Visibility,
    /// Set while the entry is this node's own write. Only release 0.1.1 reads the number.
    pub claim: Option<u8>,
    /// What the bridge to upstream peers remembers of the key. Absent until there is something to remember.
    pub echoes: Option<Box<Echoes>>,
}

impl Slot {
    /// A live slot that this node did not write.
    pub fn new(entry: Entry) -> Self {
        Self { entry, standing: Visibility::Live, claim: None, echoes: None }
    }

    pub(crate) fn is_live(&self) -> bool {
        self.standing == Visibility::Live
    }

    pub(crate) fn is_hidden(&self) -> bool {
        self.standing == Visibility::Hidden
    }

    pub(crate) fn is_leftover(&self) -> bool {
        self.standing == Visibility::Leftover
    }

    /// Whether the entry is this node's own write.
    pub(crate) fn is_own(&self) -> bool {
        self.claim.is_some()
    }

    /// The bytes that count against the state limit. The overhead covers the lineage, and a
    /// marker's author, so that neither a repeat nor a removal ever needs room.
    pub fn weight(&self, key: &str) -> usize {
        let entry = &self.entry;
        let extra = entry.extra.as_ref().map_or(0, |e| e.len() - lineage::field(entry).len());
        let value =
            entry.content.value().map_or(0, |value| entry.author.len() + value.text().len());
        ENTRY_OVERHEAD + key.len() + value + extra
    }

    /// When the slot expires or, if it has, when it is forgotten.
    pub fn due(&self) -> Option<Millis> {
        self.entry.life.map(|life| match self.standing {
            Visibility::Hidden => life.horizon.max(self.offered_deadline()) + RECORD_GRACE,
            _ => life.deadline,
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
        self.standing = Visibility::Hidden;
        let lineage = lineage::field(&self.entry);
        if Seal::of(&self.entry).is_none() {
            self.entry.extra = (!lineage.is_empty()).then(|| lineage.into());
        }
        if let Content::Value(value) = &self.entry.content {
            self.entry.content = Content::Withheld(value.hash());
        }
        if let Some(life) = &mut self.entry.life {
            life.deadline = life.deadline.min(now).max(life.born);
        }
    }
}
