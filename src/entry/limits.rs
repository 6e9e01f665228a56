//! The limits on a single entry. They are the same on every node.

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
/// The most bytes of fields that an entry carries beside its value, whether this release knows them or not.
pub const MAX_EXTRA: usize = 16 * 1024;
/// The longest patch log, which leaves room for a signature.
pub const MAX_PATCH_LOG: usize = MAX_EXTRA - 1024;
/// The highest write counter: the last integer that every JSON reader holds exactly.
pub const MAX_CHANGES: u64 = 1 << 53;
/// The longest TTL, in seconds: ten years.
pub const MAX_TTL: u32 = 10 * 365 * 24 * 3600;
/// What holding an entry costs in RAM beyond its key and value: less on a 32-bit machine.
pub const ENTRY_OVERHEAD: usize = if usize::BITS == 32 { 192 } else { 256 };
