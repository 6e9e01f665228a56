//! What a write had seen: a bounded version vector, in a tagged field of its record.
//!
//! Its members are *runs*: one start of a daemon, or one command without a daemon. A store can be
//! restored or cloned, and would then use its numbers twice. A run cannot.

use super::limits::MAX_EXTRA;
use super::{Entry, Kind};
use crate::binary::{Put, Reader, hash, hash_with};
use crate::error::Result;

/// The field's tag. It comes first, and is short enough for a length of one byte.
const TAG: u8 = 2;
/// How many runs an entry remembers.
const MAX_MARKS: usize = 8;
/// How often one write is repeated. Each old entry takes one repeat, so only junk gets this far.
const MAX_REPEATS: u8 = 64;
/// A depth that no real history reaches. Past it, a lineage begins anew.
const MAX_DEPTH: u64 = 1 << GENERATION_SHIFT;

/// Names a write among all of its type: its run, and its place in that run, which is its generation
/// and then its depth.
pub(super) type Dot = (u64, u64);
pub(super) const GENERATION_SHIFT: u32 = 40;
pub(super) const MAX_GENERATION: u64 = 0xfffe;
/// An entry without a lineage has a hash below this for its place, and its author for its run.
pub(super) const BARE_PLACES: u64 = MAX_DEPTH - 1;

fn bare_run(author: u16, is_as_written: bool) -> u64 {
    1 << 32 | u64::from(is_as_written) << 16 | u64::from(author)
}

/// The bits of a fortune that name the root of its entry's history, or are 0. Nothing else of a
/// lineage comes back from Lua.
const FAMILY: u32 = 0x3ff << 17;

/// A write, and with it every earlier write of its run to that key.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Mark {
    run: u32,
    /// A hash of its author.
    author: u16,
    /// Rises with each write of its run, and with each that follows another. It is 0 for a write by
    /// an older program.
    depth: u64,
    /// Whether the run began the key's history, as one does after a reflash.
    root: bool,
}

impl Mark {
    /// The mark of an entry that has no lineage, which names only that version.
    fn foreign(entry: &Entry) -> Self {
        let run = hash_with(entry.changes, entry.fortune.into(), &[]) as u32;
        Self { run, author: author(entry), depth: 0, root: false }
    }

    /// The bytes and bits that it sets in [`Lineage::traces`].
    fn traces(&self) -> [(usize, u8); 4] {
        self.run.to_be_bytes().map(|byte| (usize::from(byte >> 4), 1 << (byte & 7)))
    }
}

fn author(entry: &Entry) -> u16 {
    hash(entry.author.as_bytes()) as u16
}

fn is_as_written(entry: &Entry) -> bool {
    entry.firsthand || entry.was_written_by_lua()
}

/// The bytes at the start of an entry's `extra` that hold its lineage.
pub(super) fn field(entry: &Entry) -> &[u8] {
    match entry.extra.as_deref() {
        Some(extra @ [TAG, length @ ..0x80, ..]) => {
            extra.get(..2 + usize::from(*length)).unwrap_or_default()
        }
        _ => &[],
    }
}

/// An entry's own mark, and those of the writes that it stands in place of.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Lineage {
    /// Never empty: the entry's own comes first, and the oldest last.
    marks: Vec<Mark>,
    /// The greatest depth among the marks that had to go.
    forgotten: u64,
    /// A Bloom filter of their runs.
    traces: [u8; 16],
    /// Whether a root was among them.
    lost_root: bool,
    /// Whether an older program wrote in between, and may have seen anything.
    has_gap: bool,
    repeats: u8,
    /// Its type's, when the write was made.
    pub generation: u64,
}

impl Lineage {
    pub fn of(entry: &Entry) -> Self {
        let read = Self::decode(Reader(field(entry).get(2..).unwrap_or_default()));
        read.unwrap_or_else(|_| Self::beginning(vec![Mark::foreign(entry)], true))
    }

    fn beginning(marks: Vec<Mark>, has_gap: bool) -> Self {
        let (forgotten, traces, lost_root, repeats, generation) = Default::default();
        Self { marks, forgotten, traces, lost_root, has_gap, repeats, generation }
    }

    fn decode(mut input: Reader<'_>) -> Result<Self> {
        let ([flags, repeats], forgotten) = (input.array()?, input.number()?);
        let traces = if forgotten > 0 { input.array()? } else { [0; 16] };
        let generation = if flags & 4 != 0 { input.number()?.min(MAX_GENERATION) } else { 0 };
        let mut marks = Vec::new();
        while marks.is_empty() || !input.is_empty() {
            let (run, author) = (input.array()?, input.array()?);
            let (run, author) = (u32::from_be_bytes(run), u16::from_be_bytes(author));
            let depth = input.number()?;
            // Larger ones could make the field too long for its length's one byte.
            let (depth, root) = ((depth >> 1).min(MAX_DEPTH), depth & 1 != 0);
            marks.push(Mark { run, author, depth, root });
        }
        let (lost_root, has_gap) = (flags & 1 != 0, flags & 2 != 0);
        Ok(Self { marks, forgotten, traces, lost_root, has_gap, repeats, generation })
    }

    /// Puts it into an entry, unless the entry's other fields leave no room.
    pub fn attach(&self, entry: &mut Entry) -> bool {
        let flags = u8::from(self.lost_root) | u8::from(self.has_gap) << 1;
        let flags = flags | u8::from(self.generation > 0) << 2;
        let mut extra = vec![TAG, 0, flags, self.repeats];
        extra.number(self.forgotten);
        if self.forgotten > 0 {
            extra.extend_from_slice(&self.traces);
        }
        if self.generation > 0 {
            extra.number(self.generation);
        }
        for mark in &self.marks {
            extra.extend_from_slice(&mark.run.to_be_bytes());
            extra.extend_from_slice(&mark.author.to_be_bytes());
            extra.number(mark.depth << 1 | u64::from(mark.root));
        }
        extra[1] = (extra.len() - 2) as u8;
        extra.extend_from_slice(&entry.extra.as_deref().unwrap_or_default()[field(entry).len()..]);
        let fits = extra.len() <= MAX_EXTRA;
        if fits {
            entry.extra = Some(extra.into());
        }
        fits
    }

    /// The lineage of a new write over `held`. It is deeper than the run's `last`, which it raises.
    pub fn after(held: Option<&Entry>, entry: &Entry, run: u32, last: &mut u64) -> Self {
        let earlier = held.map(|held| match Self::of(held) {
            junk if junk.depth() >= MAX_DEPTH => Self::beginning(vec![Mark::foreign(held)], true),
            lineage => lineage,
        });
        let seen = earlier.as_ref().map_or(0, Self::depth);
        let (depth, root) = match entry.kind() {
            Kind::Multiwriter => (seen.max(*last) + 1, seen == 0),
            // An expiring key is forgotten, and its history with it.
            Kind::Expiring => (*last, false),
        };
        // Junk must not take all later writes to the limit.
        *last = if depth < MAX_DEPTH / 2 { depth } else { *last + 1 };
        let own = Mark { run, author: author(entry), depth, root };
        let mut lineage = Self::beginning(vec![own], false);
        if let Some(earlier) = earlier {
            lineage.absorb(&earlier, true);
            lineage.generation = earlier.generation;
        }
        lineage
    }

    fn dot_of(&self, mark: &Mark) -> Dot {
        (mark.run.into(), self.generation << GENERATION_SHIFT | mark.depth.min(BARE_PLACES))
    }

    /// That of its own entry. A repeat has the same.
    pub fn dot(&self, key: &str, entry: &Entry) -> Dot {
        if self.is_known() {
            return self.dot_of(&self.marks[0]);
        }
        let place = hash_with(entry.fortune.into(), 0, key.as_bytes()) >> (64 - GENERATION_SHIFT);
        (bare_run(self.marks[0].author, is_as_written(entry)), place.min(BARE_PLACES - 1))
    }

    /// For each run that it names, the last dot that it may have replaced. Copies that have lost
    /// their lineage count by their authors.
    pub fn last_dots(&self) -> impl Iterator<Item = Dot> {
        let marks = self.marks.iter().filter(|mark| mark.depth > 0);
        marks.flat_map(|mark| [self.dot_of(mark), (bare_run(mark.author, false), BARE_PLACES - 1)])
    }

    pub fn is_whole(&self) -> bool {
        self.forgotten == 0 && !self.has_gap
    }

    fn depth(&self) -> u64 {
        self.marks.iter().fold(self.forgotten, |depth, mark| depth.max(mark.depth))
    }

    /// Takes on what `other` had seen and, with `itself`, that write too.
    pub fn absorb(&mut self, other: &Self, itself: bool) {
        for mark in &other.marks[usize::from(!itself)..] {
            match self.marks.iter().position(|known| known.run == mark.run) {
                // The entry's own mark names it, and so keeps its depth.
                Some(0) => self.marks[0].root |= mark.root,
                Some(index) => {
                    let known = &mut self.marks[index];
                    (known.depth, known.root) =
                        (known.depth.max(mark.depth), known.root | mark.root);
                }
                None => self.marks.push(*mark),
            }
        }
        self.forgotten = self.forgotten.max(other.forgotten);
        self.traces.iter_mut().zip(other.traces).for_each(|(own, other)| *own |= other);
        self.lost_root |= other.lost_root;
        self.has_gap |= other.has_gap;
        while self.marks.len() > MAX_MARKS {
            // Roots go last: they show a history to be another, however long both have grown. Half
            // of the places stay for recent writes.
            let roots = self.marks.iter().filter(|mark| mark.root).count();
            let goes = |mark: &Mark| mark.root == (roots > MAX_MARKS / 2);
            let gone = self.marks.remove(self.marks.iter().rposition(goes).unwrap_or(0).max(1));
            self.forgotten = self.forgotten.max(gone.depth);
            if gone.depth > 0 {
                gone.traces().into_iter().for_each(|(byte, bit)| self.traces[byte] |= bit);
            }
            self.lost_root |= gone.root;
        }
    }

    fn families(&self) -> impl Iterator<Item = u32> {
        self.marks.iter().filter(|mark| mark.root).map(|mark| (mark.run | 1 << 17) & FAMILY)
    }

    /// Makes a new write's fortune name its root, if it has only one.
    pub fn brand(&self, fortune: u32) -> u32 {
        let is_sole = !self.has_gap && !self.lost_root && self.families().count() == 1;
        let family = self.families().next().filter(|_| is_sole);
        // Without a family, the bit above keeps it within the range of fortunes.
        fortune & !FAMILY | family.unwrap_or(u32::from(fortune < 1 << 27) << 27)
    }

    /// Whether a fortune names a root that this history lacks.
    pub fn is_unrelated_to(&self, fortune: u32) -> bool {
        fortune & FAMILY != 0 && self.families().all(|family| family != fortune & FAMILY)
    }

    /// Counts one more repeat, if one is left.
    pub fn repeat(&mut self) -> bool {
        self.repeats = self.repeats.saturating_add(1);
        self.repeats <= MAX_REPEATS
    }

    /// Whether a program that keeps lineages made the write.
    pub fn is_known(&self) -> bool {
        self.marks[0].depth > 0
    }

    pub fn is_of_run(&self, run: u32) -> bool {
        self.marks[0].run == run
    }

    /// Whether it stands in place of a write of that run.
    pub fn follows_run(&self, run: u32) -> bool {
        self.marks[1..].iter().any(|mark| mark.run == run)
    }

    /// Whether the two are one write, of which either may be a repeat.
    pub fn is_same_write(&self, other: &Self) -> bool {
        (self.marks[0].run, self.marks[0].depth) == (other.marks[0].run, other.marks[0].depth)
    }

    fn covers(&self, mark: &Mark) -> bool {
        self.marks.iter().any(|known| known.run == mark.run && known.depth >= mark.depth)
    }

    /// Whether the mark is missing, and cannot have been forgotten.
    fn lacks(&self, mark: &Mark) -> bool {
        let traceless = mark.traces().iter().any(|(byte, bit)| self.traces[*byte] & bit == 0);
        let unforgotten = mark.depth > self.forgotten || (mark.depth > 0 && traceless);
        !self.covers(mark) && (unforgotten || (mark.root && !self.lost_root))
    }

    /// Whether the write was certainly made without seeing `other`, gaps aside.
    pub fn missed(&self, other: &Self) -> bool {
        !self.covers(&other.marks[0])
            && other.marks.iter().enumerate().any(|(index, mark)| {
                // Beside its own mark and its roots, an entry holds marks that only some nodes know.
                (index == 0 || mark.root) && self.lacks(mark)
            })
    }

    /// Whether `other` replaced a write of this one's author that the author did not know of any
    /// more, or not yet: the author has lost its store in between.
    pub fn missed_own_write_in(&self, other: &Self) -> bool {
        let own = |mark: &&Mark| mark.author == self.marks[0].author && mark.depth > 0;
        !self.has_gap
            && !self.covers(&other.marks[0])
            && other.marks[1..].iter().filter(own).any(|mark| self.lacks(mark))
    }
}

/// An entry with its lineage.
pub(super) struct Version<'a> {
    pub entry: &'a Entry,
    pub lineage: Lineage,
}

impl<'a> Version<'a> {
    pub fn of(entry: &'a Entry) -> Self {
        Self { entry, lineage: Lineage::of(entry) }
    }

    /// Whether this write stands in place of `other`, which is another write.
    pub fn saw(&self, other: &Self) -> bool {
        // An older program records only a stamp of the entry before, which a repeat keeps.
        let next = self.entry.changes == other.entry.changes + 1 || other.lineage.repeats > 0;
        let stamped = self.lineage.has_gap && next && self.entry.parent == other.entry.stamp();
        // At the very top of the order, all writes have one counter and one fortune.
        let bare = Mark::foreign(other.entry).run;
        let counters_tell = bare != Mark::foreign(self.entry).run;
        !self.lineage.is_same_write(&other.lineage)
            && (self.lineage.covers(&other.lineage.marks[0])
                || (counters_tell && (self.lineage.follows_run(bare) || stamped)))
    }

    /// Whether it has all the lineage that it ever had. A copy that comes back from Lua, or from a
    /// snapshot whose meta file is damaged, has lost it.
    pub fn is_as_written(&self) -> bool {
        is_as_written(self.entry)
    }

    /// Whether `loser`, which has given way to this write, was certainly unknown to it.
    pub fn is_rival_of(&self, loser: &Self) -> bool {
        let (own, other) = (&self.lineage, &loser.lineage);
        if self.saw(loser) || self.entry.fortune == loser.entry.fortune {
            return false;
        }
        match own.is_known() && other.is_known() {
            true => own.missed(other),
            false => (!own.has_gap && loser.is_as_written()) || self.entry.rivals(loser.entry),
        }
    }

    /// Whether any node may put this entry above `other`, which outranks it.
    pub fn supersedes(&self, other: &Self) -> bool {
        // An author that lost its store is about to repeat the write that this one replaced. That
        // must not come back because this one has lost meanwhile.
        let forestalls = self.entry.kind() == Kind::Multiwriter
            && self.entry.author != other.entry.author
            && self.is_as_written()
            && other.lineage.missed_own_write_in(&self.lineage);
        !other.saw(self) && (self.saw(other) || forestalls)
    }
}
