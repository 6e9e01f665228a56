//! How much a node holds.

/// The longest type name, in bytes.
pub const MAX_TYPE_NAME: usize = 128;
/// The longest key, in bytes.
pub const MAX_KEY: usize = 1024;
/// The longest value, in bytes of JSON without white space.
pub const MAX_VALUE: usize = 256 * 1024;
/// The deepest value. At 30, a Lua peer drops the whole state.
pub const MAX_DEPTH: usize = 28;
/// The longest author, in bytes.
pub const MAX_AUTHOR: usize = 255;
/// The most bytes of unknown fields that an entry carries along.
pub const MAX_EXTRA: usize = 4096;
/// The highest write counter: the last integer that every JSON reader holds exactly.
pub const MAX_CHANGES: u64 = 1 << 53;
/// The longest TTL, in seconds: ten years.
pub const MAX_TTL: u32 = 10 * 365 * 24 * 3600;
/// What holding an entry costs in RAM beyond its key and value: less on a 32-bit machine.
pub const ENTRY_OVERHEAD: usize = if usize::BITS == 32 { 192 } else { 256 };
/// What a daemon needs beside its entries: its stacks and its buffers.
const BASE_MEMORY: u64 = 3 << 20;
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
