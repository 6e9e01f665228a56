//! Talking to *upstream*: LibreMesh's Lua and C++ programs.
//!
//! - [`bridge`] is what the engine calls. It decides when to call which peer, and does no I/O.
//! - `neighbours` tracks the hosts that may run those programs, and `schedule` plans the offers to them.
//!   An *offer* is an exchange that this node starts unasked.
//! - [`lua`] and [`cpp`] have each program's formats and protocol. `exchange` and `entries` have what
//!   both need.
//! - [`expiring`] merges their expiring entries, which have no versions.

pub mod bridge;
pub mod cpp;
pub mod entries;
pub mod exchange;
pub mod expiring;
pub mod lua;
pub mod neighbours;
pub mod schedule;

use crate::config::{Access, Options};
use crate::error::{Error, exit};
use crate::state::State;

/// Whether this build calls upstream peers and is called by them. If not, the linker drops the bridge,
/// and only `reqsync` is left.
pub const TRANSPORTS: bool = cfg!(feature = "upstream-peers");
/// The most bytes of a Lua peer's state, whatever the state limit: anyone on the LAN can send one.
pub const MAX_BODY: usize = 4 << 20;

/// What upstream peers may do here. They cannot prove an identity, so a closed mesh shuts them out.
pub fn access(options: &Options, state: &State) -> Access {
    if state.trust.membership.is_closed() { Access::Off } else { options.upstream }
}

/// The error for an exchange that [`access`] rules out.
pub fn turned_off() -> Error {
    Error::new(
        exit::FORBIDDEN,
        "upstream peers are turned off here, by option upstream_peers or in a closed mesh",
    )
}
