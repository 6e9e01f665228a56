//! Dots, and sets of them. A *dot* is the unique ID of one write. The word is from dotted version
//! vectors, and a set of dots is what delta-state CRDTs call a causal context.

use crate::codec::binary::{Put, Reader};
use crate::error::{Error, Result};

/// This bit of an incarnation is set if the dot was derived from the write's content.
const DERIVED: u64 = 1 << 63;
/// This bit is set if the write is signed. The bits in `SIGNER_BITS` then come from the signer's key.
const SIGNED: u64 = 1 << 62;
const SIGNER_BITS: u64 = 0xffff << 48;

/// The first bytes of a node's public key, by which a signature names the node.
pub type Signer = [u8; 8];

/// The ID of a write within its type. No dot is ever used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dot {
    /// A random number that each process draws for each type that it writes. It is never stored,
    /// because a store can be restored or cloned, and would then hand out the same dots again.
    pub incarnation: u64,
    /// Counts the incarnation's writes without gaps, so that one range can stand for many writes.
    pub number: u32,
}

impl Dot {
    /// The first dot of the incarnation with these random bits.
    pub fn first(random: u64) -> Self {
        Self { incarnation: random & !DERIVED, number: 0 }
    }

    /// The dot of a write that came without one, derived from this hash of the write.
    pub fn derived(hash: u64) -> Self {
        Self { incarnation: hash | DERIVED, number: 0 }
    }

    /// Whether the write came from Lua, or from a store or an export of format 1.
    pub fn is_derived(self) -> bool {
        self.incarnation & DERIVED != 0
    }

    /// Whether this is the `other` write, or a later one of the same incarnation.
    pub fn covers(self, other: Self) -> bool {
        self.incarnation == other.incarnation && self.number >= other.number
    }

    /// This dot with its signer bits set for a write by `signer`, or for an unsigned write.
    pub fn for_signer(self, signer: Option<&Signer>) -> Self {
        let incarnation = match signer {
            Some(signer) => self.incarnation & !SIGNER_BITS | signer_bits(signer),
            None => self.incarnation & !SIGNED,
        };
        Self { incarnation, ..self }
    }

    /// Whether `signer` may use this dot. If a thief could give a write the dot of somebody else's
    /// write, an honest node that replaced the thief's write would end the other one unseen.
    pub fn belongs_to(self, signer: Option<&Signer>) -> bool {
        self.is_derived() || self.for_signer(signer) == self
    }

    /// Appends the binary form.
    pub fn encode(self, out: &mut Vec<u8>) {
        out.word(self.incarnation);
        out.number(self.number.into());
    }

    /// Reads the binary form.
    pub fn decode(input: &mut Reader<'_>) -> Result<Self> {
        Ok(Self { incarnation: input.word()?, number: number(input.number()?)? })
    }
}

fn signer_bits(signer: &Signer) -> u64 {
    u64::from_be_bytes(*signer) & !DERIVED & SIGNER_BITS | SIGNED
}

/// Checks a dot's number. `u32::MAX` is refused, since a range ends one past its last dot.
fn number(read: u64) -> Result<u32> {
    let fits = u32::try_from(read).ok().filter(|number| *number < u32::MAX);
    fits.ok_or_else(|| Error::protocol("a number is too large"))
}

/// The dots of one incarnation from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Range {
    incarnation: u64,
    start: u32,
    end: u32,
}

/// A set of dots, as sorted ranges that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Dots(Vec<Range>);

impl From<Vec<Dot>> for Dots {
    fn from(dots: Vec<Dot>) -> Self {
        let range =
            |Dot { incarnation, number }| Range { incarnation, start: number, end: number + 1 };
        Self::sorted(dots.into_iter().map(range).collect())
    }
}

impl Dots {
    /// The empty set.
    pub const NONE: Self = Self(Vec::new());

    /// Each of these dots, and all the earlier dots of its incarnation.
    pub fn up_to(dots: Vec<Dot>) -> Self {
        let range = |Dot { incarnation, number }| Range { incarnation, start: 0, end: number + 1 };
        Self::sorted(dots.into_iter().map(range).collect())
    }

    fn sorted(mut ranges: Vec<Range>) -> Self {
        ranges.sort_unstable();
        Self::joined(ranges)
    }

    /// Builds a set from sorted ranges, joining those that touch or overlap.
    fn joined(mut ranges: Vec<Range>) -> Self {
        ranges.dedup_by(|next, last| {
            let touches = next.incarnation == last.incarnation && next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        ranges.shrink_to_fit();
        Self(ranges)
    }

    /// Whether the set has no dots.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of dots.
    pub fn count(&self) -> u64 {
        self.0.iter().map(|range| u64::from(range.end - range.start)).sum()
    }

    /// The number of ranges, which is what the set costs.
    pub fn ranges(&self) -> usize {
        self.0.len()
    }

    /// The number of incarnations that have a dot in the set.
    pub fn incarnations(&self) -> usize {
        self.0.chunk_by(|first, second| first.incarnation == second.incarnation).count()
    }

    /// The RAM that it takes.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }

    /// The ranges from the one that contains the given dot, or else from the next one.
    fn after(&self, incarnation: u64, number: u32) -> &[Range] {
        &self.0[self
            .0
            .partition_point(|range| (range.incarnation, range.end) <= (incarnation, number))..]
    }

    /// Whether the set contains the dot.
    pub fn contains(&self, Dot { incarnation, number }: Dot) -> bool {
        self.after(incarnation, number)
            .first()
            .is_some_and(|it| it.incarnation == incarnation && it.start <= number)
    }

    /// Every dot, in order.
    pub fn iter(&self) -> impl Iterator<Item = Dot> {
        self.0.iter().flat_map(|it| {
            (it.start..it.end).map(|number| Dot { incarnation: it.incarnation, number })
        })
    }

    /// Adds the dots of another set.
    pub fn add(&mut self, other: &Self) {
        let (mut all, mut rest) = (Vec::with_capacity(self.0.len() + other.0.len()), &self.0[..]);
        for range in &other.0 {
            let (before, after) = rest.split_at(rest.partition_point(|own| own < range));
            all.extend_from_slice(before);
            all.push(*range);
            rest = after;
        }
        all.extend_from_slice(rest);
        *self = Self::joined(all);
    }

    /// The dots of this set that are not in `other`.
    pub fn without(&self, other: &Self) -> Self {
        let mut left = Vec::new();
        for &Range { incarnation, mut start, end } in &self.0 {
            for cut in other
                .after(incarnation, start)
                .iter()
                .take_while(|it| it.incarnation == incarnation && it.start < end)
            {
                left.push(Range { incarnation, start, end: cut.start });
                start = cut.end;
            }
            left.push(Range { incarnation, start, end });
        }
        left.retain(|range| range.start < range.end);
        Self(left)
    }

    /// Splits the set into pieces of at most `ranges` ranges.
    pub fn pieces(&self, ranges: usize) -> impl Iterator<Item = Self> {
        self.0.chunks(ranges).map(|piece| Self(piece.to_vec()))
    }

    /// Appends the binary form.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut body = Vec::new();
        for ranges in self.0.chunk_by(|first, second| first.incarnation == second.incarnation) {
            body.word(ranges[0].incarnation);
            body.number(ranges.len() as u64);
            let mut last = 0;
            for range in ranges {
                body.number((range.start - last).into());
                body.number((range.end - range.start - 1).into());
                last = range.end;
            }
        }
        out.bytes(&body);
    }

    /// Reads the binary form.
    pub fn decode(input: &mut Reader<'_>) -> Result<Self> {
        let (mut body, mut ranges) = (Reader(input.bytes()?), Vec::new());
        while !body.is_empty() {
            let (incarnation, mut end) = (body.word()?, 0);
            for _ in 0..body.number()? {
                let start = number(u64::from(end) + body.number()?)?;
                end = number(u64::from(start) + body.number()?)? + 1;
                ranges.push(Range { incarnation, start, end });
            }
        }
        Ok(Self::sorted(ranges))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn ranges_hold_what_a_plain_set_would() {
        let mut random = StdRng::seed_from_u64(0);
        let mut draw = || -> BTreeSet<Dot> {
            let count = random.random_range(0..60);
            let dot = |_| Dot {
                incarnation: random.random_range(0..3),
                number: random.random_range(0..20),
            };
            (0..count).map(dot).collect()
        };
        let ranges = |set: &BTreeSet<Dot>| Dots::from(Vec::from_iter(set.iter().copied()));
        for _ in 0..2000 {
            let (first, second) = (draw(), draw());
            let mut union = ranges(&first);
            union.add(&ranges(&second));
            assert_eq!(union, ranges(&(&first | &second)));
            assert_eq!(ranges(&first).without(&ranges(&second)), ranges(&(&first - &second)));
            assert!(ranges(&first).iter().eq(first.iter().copied()));
            assert!(second.iter().all(|dot| ranges(&first).contains(*dot) == first.contains(dot)));

            let mut bytes = Vec::new();
            union.encode(&mut bytes);
            assert_eq!(Dots::decode(&mut Reader(&bytes)), Ok(union));
        }
    }

    #[test]
    fn the_writes_of_one_run_take_one_range() {
        let dots = Dots::from(Vec::from_iter(
            (0..5000).rev().map(|number| Dot { incarnation: 7, number }),
        ));
        assert_eq!((dots.ranges(), dots.count()), (1, 5000));
    }
}
