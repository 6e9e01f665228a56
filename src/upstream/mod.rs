//! Talking to LibreMesh's Lua and C++ programs.
//!
//! The engine knows only the [`bridge`], which decides when to call whom and does no I/O. [`lua`] and
//! [`cpp`] have each program's formats. [`expiring`] merges their entries, which have no versions.

pub mod bridge;
pub mod cpp;
pub mod entries;
pub mod exchange;
pub mod expiring;
pub mod lua;
pub mod neighbours;
pub mod schedule;

/// Whether this build calls upstream peers and is called by them. Without, the linker drops the
/// bridge, and only `reqsync` is left.
pub const TRANSPORTS: bool = cfg!(feature = "upstream-peers");
/// The most bytes of a Lua peer's state, whatever the state limit: anyone on the LAN can send one.
pub const MAX_BODY: usize = 4 << 20;
