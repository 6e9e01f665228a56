//! A patch encodes a value as its difference from the previous value: pieces of new text, each followed
//! by a stretch to copy from the old text. `docs/internals/protocol.md` has the layout.

use crate::codec::binary::{Put, Reader};
use crate::error::{Error, Result};

/// The number of bytes by which a stretch is looked up. A shorter stretch is not worth a reference.
const ANCHOR: usize = 6;
/// How many bytes around its expected start the next stretch is looked for. A number that has gained or
/// lost digits shifts the text by about this much.
const NEARBY: usize = 3;

fn bucket(text: &[u8], buckets: usize) -> Option<usize> {
    let mix = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x9e37_79b1);
    Some((text.get(..ANCHOR)?.iter().fold(0, mix) >> 8) as usize % buckets)
}

/// Makes the patch with which [`apply`] turns `old` into `new`.
pub fn make(old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut index = vec![0_u32; old.len() / 2 + 1];
    for start in (0..old.len()).rev() {
        if let Some(bucket) = bucket(&old[start..], index.len()) {
            index[bucket] = start as u32;
        }
    }
    // How far the patch has come in each text, and where the next stretch is being looked for.
    let (mut patch, mut read, mut written, mut at) = (Vec::new(), 0, 0, 0);
    while let Some(bucket) = bucket(&new[at..], index.len()).filter(|_| !old.is_empty()) {
        let expected: usize = read + (at - written);
        let (mut start, mut length) = (0, 0);
        let nearby = expected.saturating_sub(NEARBY)..=expected + NEARBY;
        for candidate in nearby.chain([index[bucket] as usize]) {
            let pairs = old.iter().skip(candidate).zip(&new[at..]);
            let shared = pairs.take_while(|(old, new)| old == new).count();
            if shared > length {
                start = candidate;
                length = shared;
            }
        }
        if length < ANCHOR {
            at += 1;
            continue;
        }
        patch.bytes(&new[written..at]);
        patch.number((start.abs_diff(expected) << 1 | usize::from(start < expected)) as u64);
        patch.number(length as u64);
        read = start + length;
        written = at + length;
        at += length;
    }
    if written < new.len() {
        patch.bytes(&new[written..]);
    }
    patch
}

/// Applies a patch. If `old` is not the text that it was made from, the result is an error or nonsense.
/// It copies no further than `most` bytes.
pub fn apply(old: &[u8], patch: &[u8], most: usize) -> Result<Vec<u8>> {
    let (mut input, mut new, mut read) = (Reader(patch), Vec::new(), 0_u64);
    while !input.is_empty() {
        let piece = input.bytes()?;
        new.extend_from_slice(piece);
        if input.is_empty() {
            break;
        }
        let (expected, shift) = (read + piece.len() as u64, input.number()?);
        let start = match shift & 1 {
            0 => expected + (shift >> 1),
            _ => expected.saturating_sub(shift >> 1),
        };
        read = start + input.number()?;
        if read > old.len() as u64 || new.len() + (read - start) as usize > most {
            return Err(Error::protocol("a patch does not fit"));
        }
        new.extend_from_slice(&old[start as usize..read as usize]);
    }
    Ok(new)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::entry::limits::MAX_VALUE;

    fn text(random: &mut StdRng, length: usize) -> Vec<u8> {
        (0..length).map(|_| random.random_range(b'a'..=b'f')).collect()
    }

    #[test]
    fn any_edits_come_out_exactly_and_cost_about_their_size() {
        for seed in 0..2000 {
            let random = &mut StdRng::seed_from_u64(seed);
            let length = random.random_range(0..3000);
            let old = text(random, length);
            let (mut new, edits) = (old.clone(), random.random_range(0..8));
            for _ in 0..edits {
                let start = random.random_range(0..=new.len());
                let end = (start + random.random_range(0..40)).min(new.len());
                match random.random_range(0..12) {
                    0 => new.rotate_left(start),
                    length => drop(new.splice(start..end, text(random, length))),
                }
            }
            let patch = make(&old, &new);
            assert_eq!(apply(&old, &patch, MAX_VALUE).unwrap(), new, "seed {seed}");
            assert!(patch.len() <= 8 + edits * 40, "seed {seed}: {} bytes", patch.len());
        }
    }

    #[test]
    fn a_few_changes_far_apart_in_the_largest_value_make_a_small_patch() {
        let old = text(&mut StdRng::seed_from_u64(0), MAX_VALUE);
        let mut new = old.clone();
        for at in (0..MAX_VALUE).step_by(50_000) {
            new[at] = b'z';
        }
        assert!(make(&old, &new).len() < 50);
    }

    #[test]
    fn a_patch_cannot_grow_a_value_without_bound() {
        let (old, mut patch) = (vec![b'a'; 1000], Vec::new());
        for _ in 0..10_000 {
            patch.bytes(&[]);
            patch.number(2001);
            patch.number(1000);
        }
        assert!(apply(&old, &patch, MAX_VALUE).is_err());
    }
}
