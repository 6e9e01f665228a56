//! Keeping the number and the size of a type's endings bounded.
//!
//! Every edit makes an ending. A new ending *absorbs* some earlier ones: it lists their dots and all that
//! they listed, and they then go. So a type has only a handful of endings, however often it is written.

use super::tables::Tables;
use crate::entry::limits::{MAX_CHANGES, MAX_VALUE};
use crate::entry::{Dot, Dots, Entry, TypeId};

/// An ending absorbs those that have up to this many times its own ranges. A dot then travels only a few
/// times in its life, and a type has about one ending for each power of this number.
const GROWTH: usize = 3;
/// An ending with more ranges than this is absorbed by only one write in [`LARGE_ODDS`]. Otherwise all
/// the nodes that write at the same moment would each send a copy of it.
const LARGE: usize = 256;
pub const LARGE_ODDS: u32 = 16;
/// An ending that lists this many incarnations is *closed*, and is never absorbed.
pub const CLOSED: usize = 2048;
/// A closed ending is forgotten once the later endings list this many incarnations together. A router that
/// has been away all that time can then bring an old value back. Without this bound, the daily reboots of
/// a village would fill the flash.
const REMEMBERED: usize = 8192;
/// The ranges in each piece of an ending that is too large for one entry.
const MAX_RANGES: usize = 8192;
/// The same on a full flash, where each piece has to fit into the reserve.
pub const MAX_RANGES_ON_FULL_FLASH: usize = 256;

/// The dots that an ending lists.
pub fn listed(ending: &Entry) -> &Dots {
    static NONE: Dots = Dots::NONE;
    ending.ends().unwrap_or(&NONE)
}

fn is_closed(ending: &Entry) -> bool {
    listed(ending).ranges() >= CLOSED && listed(ending).incarnations() >= CLOSED
}

/// The counter of the ending that follows the `earlier` ones.
pub fn next_counter(earlier: &[&Entry]) -> u64 {
    earlier
        .iter()
        .map(|ending| ending.changes)
        .filter(|count| *count < MAX_CHANGES)
        .fold(0, u64::max)
        + 1
}

/// Adds to `ended`, the dots of a new ending, those of the `earlier` endings that it absorbs or forgets.
pub fn absorb(ended: &mut Dots, earlier: &[&Entry], takes_large: bool) {
    let mut open = Vec::new();
    for ending in earlier.iter().filter(|ending| ending.changes < MAX_CHANGES) {
        let later = earlier.iter().filter(|later| later.changes > ending.changes);
        if !is_closed(ending) {
            open.push(*ending);
        } else if later.map(|later| listed(later).incarnations()).sum::<usize>() >= REMEMBERED {
            ended.add(&vec![ending.dot].into());
        }
    }
    while let Some(index) = open.iter().position(|ending| {
        let ranges = listed(ending).ranges();
        ranges <= GROWTH * ended.ranges() && (ranges <= LARGE || takes_large)
    }) {
        let ending = open.swap_remove(index);
        let mut both = Dots::from(vec![ending.dot]);
        both.add(ended);
        both.add(listed(ending));
        // The result must stay in one piece. Otherwise a node could get the piece that ends the absorbed
        // ending, and miss the piece with the dots that it listed.
        if fits_one_entry(&both) {
            *ended = both;
        }
    }
}

/// The most ranges in each piece of an ending of these dots.
pub fn piece_size(ended: &Dots) -> usize {
    if fits_one_entry(ended) { usize::MAX } else { MAX_RANGES }
}

fn fits_one_entry(dots: &Dots) -> bool {
    let mut bytes = Vec::new();
    dots.encode(&mut bytes);
    bytes.len() <= MAX_VALUE
}

/// Of the endings that a peer has, those that this node neither holds nor has seen absorbed.
pub fn lacking(tables: &Tables, id: &TypeId, theirs: &Dots) -> Dots {
    let endings = tables.endings(id).all;
    let held: Vec<Dot> = endings.iter().map(|ending| ending.entry.dot).collect();
    let lacking = theirs.without(&held.into());
    // In a protected type, a thief's ending can list another signer's ending without absorbing it.
    if tables.is_protected(id) {
        return lacking;
    }
    endings.iter().fold(lacking, |lacking, ending| lacking.without(listed(&ending.entry)))
}
