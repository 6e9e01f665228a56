//! How thoroughly the store is closed.

/// How much closing the store tidies up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tidy {
    /// Only small snapshots are rewritten: the end of one command.
    Small,
    /// Every snapshot is, as far as there is room: a clean stop of the daemon.
    All,
    /// Every snapshot is, even into the reserve, or else it is an error: going back to Lua.
    Forced,
}
