//! How much a node holds, and how it divides that up.

use crate::entry::limits::{ENTRY_OVERHEAD, MAX_VALUE};

/// What a daemon needs beside its entries: its stacks and its buffers.
const BASE_MEMORY: u64 = 3 << 20;
/// However short the memory is, a village's state fits.
const LEAST_SHARE: u64 = 1 << 20;
/// The most tombstones of one type.
const MAX_TOMBSTONES: usize = 4096;
/// However low the limit, a list may be this long: it can be a part of one value.
const LEAST_ENTRIES: usize = 1024;

/// The limits that the config sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The number of types.
    pub types: usize,
    /// Bytes of RAM for all entries.
    pub bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { types: 256, bytes: 16 << 20 }
    }
}

impl Limits {
    /// The most entries in one input. More would not fit, however small.
    pub fn entries(&self) -> usize {
        (self.bytes / ENTRY_OVERHEAD).max(LEAST_ENTRIES)
    }

    /// These limits, lowered to what `memory` bytes allow: a command that replaces the whole state
    /// has it in memory three times.
    pub fn within(self, memory: u64) -> Self {
        let fits = (memory.saturating_sub(BASE_MEMORY) / 3 / 1024 * 1024).max(MAX_VALUE as u64);
        Self { bytes: fits.min(self.bytes as u64) as usize, ..self }
    }

    /// These limits, lowered to a fifth of the memory that is `available`. Beside the daemon's three copies of the
    /// state, the command that brings the input has one, and the rest is for the router.
    pub fn beside_others(self, available: u64) -> Self {
        let share = (available / 5 / 1024 * 1024).max(LEAST_SHARE);
        Self { bytes: share.min(self.bytes as u64) as usize, ..self }
    }

    /// How many tombstones a type keeps. They never take more than about an eighth of the limit.
    pub fn tombstones(&self) -> usize {
        (self.bytes / 2048).clamp(16, MAX_TOMBSTONES)
    }

    /// The bytes of endings past which the oldest are forgotten early. A type that a village has written
    /// daily for years takes up to 400 KB.
    pub fn endings(&self) -> usize {
        (self.bytes / 4).max(2 << 20)
    }

    /// Up to so many bytes, a type is small.
    pub fn small(&self) -> usize {
        self.bytes / 8
    }

    /// The most by which small types take the state past its limit.
    pub fn overdraft(&self) -> usize {
        self.bytes / 16 * 3
    }

    /// The most bytes of each built-in type. The largest value fits.
    pub fn builtin(&self) -> usize {
        self.small().max(2 * MAX_VALUE)
    }

    /// What peers may fill. The last sixteenth is for this node's own writes.
    pub fn bytes_for_peers(&self) -> usize {
        self.bytes - self.bytes / 16
    }
}
