//! What a request says beyond its fields. It goes among the arguments, spelt as on the command line.

use super::{Op, Request};

/// Whether this build has the commands and flags for running a whole mesh. Without, the linker drops
/// them, and the node only does its part in those of others.
pub const OPERATOR: bool = true;

/// Added to a request's first byte if it has flags. A daemon that would ignore them then refuses it.
pub(super) const FLAGGED: u8 = 0x80;

impl Request {
    /// Adds `--NAME` or `--NAME=VALUE`.
    pub fn with(mut self, flag: &str) -> Self {
        self.arguments.push(format!("--{flag}"));
        self
    }

    pub fn has_flags(&self) -> bool {
        use Op::*;
        matches!(self.op, Insert | Remove | Import | Confirm | Status | Peers | Watch)
            && self.arguments.first().is_some_and(|first| first.starts_with("--"))
    }

    /// The values that a flag was given with. Without one, that is the empty text.
    pub fn flags<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.arguments.iter().filter_map(move |argument| {
            let (flag, value) = argument.split_once('=').unwrap_or((argument, ""));
            (flag.strip_prefix("--")? == name).then_some(value)
        })
    }

    pub fn flag<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        if OPERATOR { self.flags(name).next() } else { None }
    }

    pub fn has(&self, name: &str) -> bool {
        self.flag(name).is_some()
    }
}
