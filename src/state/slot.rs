//! What a node holds under one key: the winning entry, and what it knows beside it.

use super::limits::ENTRY_OVERHEAD;
use super::{Content, Entry, Millis, lineage};

/// How long a hidden record outlasts the latest deadline that it stands against.
pub const RECORD_GRACE: Millis = 10 * 60 * 1000;
/// The [`Slot::claim`] of a new write.
pub const REWRITES: u8 = 8;
/// How many earlier values of a key are recognised when an upstream peer sends them back.
const ECHOES: usize = 6;

/// Who gets to see a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Users and peers.
    Live,
    /// Nobody: it has expired, and only answers versions that it beats.
    Hidden,
    /// Users only: it is from an earlier boot, so its age is unknown.
    Leftover,
}

/// What is remembered of a key for the sake of upstream peers, whose entries have no version.
#[derive(Clone, Debug, Default)]
pub struct Echoes {
    /// The [`Entry::likeness`] and the deadline of values that the key had, oldest first.
    pub past: Vec<(u64, Millis)>,
    /// The deadline to offer upstream so that the entry beats an echo there.
    pub bid: Option<Millis>,
}

/// A key's winning entry.
#[derive(Clone, Debug)]
pub struct Slot {
    /// The entry.
    pub entry: Entry,
    /// Who sees it.
    pub standing: Standing,
    /// Set while the entry is this node's own write. Only release 0.1.1 reads the number.
    pub claim: Option<u8>,
    /// Absent until there is something to remember.
    pub echoes: Option<Box<Echoes>>,
}

impl Slot {
    /// A live slot that this node did not write.
    pub fn new(entry: Entry) -> Self {
        Self { entry, standing: Standing::Live, claim: None, echoes: None }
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
            Standing::Hidden => life.horizon.max(self.offered_deadline()) + RECORD_GRACE,
            _ => life.deadline,
        })
    }

    /// The deadline that upstream peers are told.
    pub fn offered_deadline(&self) -> Millis {
        let deadline = self.entry.life.map_or(Millis::MAX, |life| life.deadline);
        self.echoes.as_ref().and_then(|echoes| echoes.bid).map_or(deadline, |bid| bid.max(deadline))
    }

    /// Takes over what `earlier`, which this slot replaces, stood against.
    pub(super) fn succeed(&mut self, earlier: &Self) {
        let (Some(life), Some(old)) = (&mut self.entry.life, earlier.entry.life) else { return };
        life.horizon = life.horizon.max(old.horizon).max(earlier.offered_deadline());
        self.echoes.clone_from(&earlier.echoes);
        let same = self.entry.author == earlier.entry.author
            && self.entry.content.hash() == earlier.entry.content.hash();
        if !same {
            self.remember(earlier);
        }
    }

    /// Turns the slot into a hidden record, which holds no value.
    pub(super) fn hide(&mut self, now: Millis) {
        self.remember(&self.clone());
        self.standing = Standing::Hidden;
        let lineage = lineage::field(&self.entry);
        self.entry.extra = (!lineage.is_empty()).then(|| lineage.into());
        if let Content::Value(value) = &self.entry.content {
            self.entry.content = Content::Withheld(value.hash());
        }
        if let Some(life) = &mut self.entry.life {
            life.deadline = life.deadline.min(now).max(life.born);
        }
    }

    fn remember(&mut self, gone: &Self) {
        if gone.standing == Standing::Hidden || matches!(gone.entry.content, Content::Withheld(_)) {
            return;
        }
        let likeness = gone.entry.likeness();
        let echoes = self.echoes.get_or_insert_default();
        echoes.bid = None;
        let mut deadline = gone.offered_deadline();
        if let Some(known) = echoes.past.iter().position(|echo| echo.0 == likeness) {
            deadline = deadline.max(echoes.past.remove(known).1);
        } else if echoes.past.len() >= ECHOES {
            echoes.past.remove(0);
        }
        echoes.past.push((likeness, deadline));
    }
}
