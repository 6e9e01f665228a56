//! How thoroughly the store is closed.

/// How much closing the store tidies up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tidy {
    /// Rewrite only small snapshots. This is for the end of a command without a daemon.
    Small,
    /// Rewrite every snapshot that there is room for. This is for a clean stop of the daemon.
    All,
    /// Rewrite every snapshot, even into the reserve, or else fail. This is for going back to Lua.
    Forced,
}
