//! The merge of a multiwriter type, as pure functions. "Merging" in `docs/internals/architecture.md` says the
//! same in words.
//!
//! A type is its endings and, for each key, its live writes. Merging is the union of both, less
//! the writes that an ending lists. Nothing ends in any other way, but for writes without a history:
//! see [`goes_by_counter`].

use crate::entry::seen::Seen;
use crate::entry::{Dots, Entry, Kind, Signature, Signer, Slot, Visibility, patch_log, seen};
use crate::trust::Rules;

/// What becomes of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// It is shown, or is a rival of the write that is.
    Live,
    /// It has ended on another signer's word, and is kept in case that signer is revoked.
    Displaced,
    /// It has ended.
    Gone,
}

/// The endings of a type, with all else that decides which of its writes have ended.
#[derive(Clone, Copy, Default)]
pub struct Endings<'a> {
    pub all: &'a [Slot],
    /// Its policy, if it is protected and this node enforces that.
    pub rules: Option<&'a Rules>,
}

/// Adds an ending to a type's, and takes out those that it has absorbed. Returns whether it is news.
pub fn merge_ending(endings: &mut Vec<Slot>, new: Slot) -> bool {
    let makes_needless = |held: &Slot| {
        if held.entry.dot == new.entry.dot {
            held.entry.improves_on(&new.entry)
        } else {
            absorbs(&held.entry, &new.entry)
        }
    };
    if endings.iter().any(makes_needless) {
        return false;
    }
    endings.retain(|held| held.entry.dot != new.entry.dot && !absorbs(&new.entry, &held.entry));
    endings.push(new);
    true
}

/// Whether an ending stands in place of an `earlier` one. Each signer keeps its own, so that a
/// revocation can void them and no others.
fn absorbs(ending: &Entry, earlier: &Entry) -> bool {
    ending.changes > earlier.changes
        && ending.ends().is_some_and(|dots| dots.contains(earlier.dot))
        && Signature::signer_of(ending) == Signature::signer_of(earlier)
}

/// Adds a write to those of its key. Of two copies of one write, the better one stays.
pub fn merge_write(key: &str, mut writes: Vec<Slot>, new: Slot, endings: Endings<'_>) -> Vec<Slot> {
    match writes.iter_mut().find(|held| held.entry.dot == new.entry.dot) {
        Some(held) if held.entry.improves_on(&new.entry) => {}
        Some(held) => *held = Slot { own: held.own || new.own, ..new },
        None => writes.push(new),
    }
    sift(key, writes, endings)
}

/// Takes out the writes of a key that have ended, and puts the one to show first: the highest value
/// or, if there is none, a tombstone. So a removal never hides an edit that it did not see.
pub fn sift(key: &str, writes: Vec<Slot>, endings: Endings<'_>) -> Vec<Slot> {
    let fates: Vec<Fate> = writes.iter().map(|it| endings.fate_among(key, it, &writes)).collect();
    let mut kept: Vec<Slot> = Vec::with_capacity(writes.len());
    for (mut write, fate) in writes.into_iter().zip(fates) {
        write.visibility = match fate {
            Fate::Live => Visibility::Live,
            Fate::Displaced => Visibility::Displaced,
            Fate::Gone => continue,
        };
        let place = kept.partition_point(|other| precedence(other) > precedence(&write));
        kept.insert(place, write);
    }
    kept
}

fn precedence(write: &Slot) -> impl Ord {
    (write.is_live(), write.is_live() && !write.entry.is_tombstone(), write.entry.rank())
}

/// Whether a live write that is not `shown` is a conflict. It is none if it says the same.
pub fn is_conflict(rival: &Entry, shown: &Entry) -> bool {
    rival.content.hash() != shown.content.hash() || (rival.conditional && !rival.is_tombstone())
}

/// Whether a write gives way to any with a higher counter, as in Lua. Endings do not cross Lua, and
/// format 1 had none, so nothing else tells who has seen it.
fn goes_by_counter(write: &Entry) -> bool {
    write.dot.is_derived() || !write.firsthand
}

/// Whether `write` gives way to `other` for that reason. A patch of an absent key has certainly not seen it.
pub fn is_outdated(write: &Entry, other: &Entry) -> bool {
    goes_by_counter(write) && other.changes > write.changes && !patch_log::lacks_base(other)
}

impl<'a> Endings<'a> {
    /// The dots of the endings themselves. A peer is told these before it gets any write of the type.
    pub fn dots(&self) -> Dots {
        self.all
            .iter()
            .filter(|ending| ending.is_live())
            .map(|ending| ending.entry.dot)
            .collect::<Vec<_>>()
            .into()
    }

    /// The endings by one signer, or the unsigned ones.
    pub fn by(&self, signer: Option<&Signer>) -> Vec<&'a Entry> {
        self.all
            .iter()
            .map(|ending| &ending.entry)
            .filter(|ending| Signature::signer_of(ending) == signer)
            .collect()
    }

    /// What the endings make of a write.
    pub fn fate(&self, key: &str, write: &Entry) -> Fate {
        let (dot, unsigned) = match write.kind() {
            // One that was signed afterwards also ends by the dot that it had before.
            Kind::Multiwriter => (write.dot, Seen::of(write).writes.pop()),
            Kind::Expiring => (seen::under_key(write.dot, key), None),
        };
        let has_it =
            |dots: &Dots| dots.contains(dot) || unsigned.is_some_and(|it| dots.contains(it));
        let lists_it = |ending: &&Entry| {
            ending.ends().is_some_and(has_it)
                && self.rules.is_none_or(|rules| rules.may_end(ending, key))
        };
        let endings = self.all.iter().map(|ending| &ending.entry).filter(lists_it);
        endings.map(|ending| self.ended_by(write, ending)).fold(Fate::Live, Fate::max)
    }

    /// What the endings and the key's other writes make of a write. The other writes matter only for one that
    /// [goes by its counter](goes_by_counter).
    fn fate_among(&self, key: &str, slot: &Slot, all: &[Slot]) -> Fate {
        let write = &slot.entry;
        // Other nodes may lack a displaced write, so it has no say over one that they hold.
        let outdates = |other: &&Slot| {
            is_outdated(write, &other.entry) && (slot.is_displaced() || !other.is_displaced())
        };
        let fates = all.iter().filter(outdates).map(|other| self.ended_by(write, &other.entry));
        let fate = fates.fold(self.fate(key, write), Fate::max);
        // Suppose that a value from Lua with the counter 3 is displaced only because this write has 4. If this
        // write went for good, that value would show again. So this write stays, displaced, as long as that does.
        let holds_down = |Slot { entry: lower, .. }: &Slot| {
            is_outdated(lower, write)
                && self.ended_by(lower, write) == Fate::Displaced
                && self.fate(key, lower) == Fate::Live
        };
        if fate == Fate::Gone && all.iter().any(holds_down) { Fate::Displaced } else { fate }
    }

    fn ended_by(&self, write: &Entry, cause: &Entry) -> Fate {
        let signer = Signature::signer_of(cause);
        let can_be_voided = self.rules.is_some() && signer.is_some();
        // An expiring tombstone is all that stands against the value which it has removed.
        let is_needed = !write.is_tombstone() || write.kind() == Kind::Expiring;
        if can_be_voided && signer != Signature::signer_of(write) && is_needed {
            Fate::Displaced
        } else {
            Fate::Gone
        }
    }
}
