//! Reading the *lineage*, a field of format 1 that gave each write a position. Format 1 identifies writes
//! by that position in its drops and purges, and in its lists of the unsigned writes that a protected
//! type keeps.

use super::{Entry, seen};
use crate::codec::binary::{Reader, hash, hash_with};
use crate::error::Result;

/// A write's ID in format 1: its incarnation, and its position, which is a generation and then a depth.
pub type OldDot = (u64, u64);

/// The bit of a position at which the generation begins.
pub const GENERATION_SHIFT: u32 = 40;
const MAX_DEPTH: u64 = (1 << GENERATION_SHIFT) - 1;

/// The old dot of a lineage's own write, and the hash of its author. A write of depth 0 has no old dot.
fn first_mark(mut input: Reader<'_>) -> Result<(Option<OldDot>, u16)> {
    let ([flags, _repeats], forgotten) = (input.array()?, input.number()?);
    input.take(if forgotten > 0 { 16 } else { 0 })?;
    let generation = if flags & 4 != 0 { input.number()?.min(0xfffe) } else { 0 };
    let (run, author) = (u32::from_be_bytes(input.array()?), u16::from_be_bytes(input.array()?));
    let depth = (input.number()? >> 1).min(MAX_DEPTH);
    Ok(((depth > 0).then_some((run.into(), generation << GENERATION_SHIFT | depth)), author))
}

/// The old dot of a write of format 1. If its lineage has none, it is derived from the write.
pub fn dot(key: &str, entry: &Entry) -> OldDot {
    let mark = match seen::field(entry) {
        [seen::LINEAGE_TAG, _, lineage @ ..] => first_mark(Reader(lineage)).ok(),
        _ => None,
    };
    let (dot, author) = mark.unwrap_or((None, hash(entry.author.as_bytes()) as u16));
    dot.unwrap_or_else(|| {
        let is_as_written = entry.firsthand || entry.was_written_by_lua();
        let place = hash_with(entry.fortune.into(), 0, key.as_bytes()) >> (64 - GENERATION_SHIFT);
        (1 << 32 | u64::from(is_as_written) << 16 | u64::from(author), place.min(MAX_DEPTH - 1))
    })
}
