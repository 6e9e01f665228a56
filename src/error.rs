//! The one error type: a line for the user and an exit code for scripts.

use std::fmt::Write;
use std::{fmt, io};

/// The exit codes. Those that upstream's programs use keep upstream's numbers.
pub mod exit {
    /// Any failure without a number of its own.
    pub const FAILURE: u8 = 1;
    /// Invalid JSON, a wrong shape, a bad type name, or input past a limit.
    pub const BAD_INPUT: u8 = 22;
    /// `--wait-applied` found no node with a hook for the type.
    pub const NO_HOOK: u8 = 69;
    /// A peer answered with something that this node cannot use.
    pub const PROTOCOL: u8 = 71;
    /// The key has changed since `--if-changes` was worked out.
    pub const CHANGED: u8 = 75;
    /// The config does not allow it, or an upstream node is in the way.
    pub const FORBIDDEN: u8 = 77;
    /// The config file cannot be used.
    pub const CONFIG: u8 = 78;
    /// The daemon's port is taken.
    pub const PORT_IN_USE: u8 = 98;
    /// A peer did not answer in time.
    pub const TIMED_OUT: u8 = 110;
    /// A peer refused the connection or cannot be reached.
    pub const REFUSED: u8 = 111;
    /// Another process kept the store locked.
    pub const LOCKED: u8 = 165;
    /// An async command named a type that is not registered.
    pub const UNREGISTERED: u8 = 208;
    /// The command line is wrong.
    pub const USAGE: u8 = 234;
    /// A peer's address cannot be understood.
    pub const BAD_ADDRESS: u8 = 242;
}

/// What failed, why, and the way out, on one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// One of [`exit`].
    pub code: u8,
    /// The text, before control characters are escaped for display.
    pub message: String,
}

/// A [`Failure`] on the heap. That keeps every `Result` small, which saves 6 KB of flash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Failure>);

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// An error with the given exit code.
    pub fn new(code: u8, message: impl Into<String>) -> Self {
        Self(Box::new(Failure { code, message: message.into() }))
    }

    /// An error in what a user or a peer supplied.
    pub fn input(message: impl Into<String>) -> Self {
        Self::new(exit::BAD_INPUT, message)
    }

    /// A mistake on the command line.
    pub(crate) fn usage(mistake: &str) -> Self {
        Self::new(exit::USAGE, format!("{mistake}; see --help"))
    }

    /// An error in what a peer said.
    pub fn protocol(message: impl Into<String>) -> Self {
        Self::new(exit::PROTOCOL, message)
    }

    /// A failed system call, with what was being done.
    pub fn io(doing: &str, cause: &io::Error) -> Self {
        Self::new(exit::FAILURE, format!("{doing}: {cause}"))
    }

    /// A failed exchange with a peer.
    pub fn network(cause: &io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut};
        let code = match cause.kind() {
            TimedOut => exit::TIMED_OUT,
            ConnectionReset | BrokenPipe => exit::PROTOCOL,
            _ => exit::REFUSED,
        };
        Self::new(code, cause.to_string())
    }

    /// A peer's deadline has passed.
    pub(crate) fn timed_out() -> Self {
        Self::new(exit::TIMED_OUT, "it did not answer in time")
    }

    /// Adds a remark after the message.
    pub fn noting(mut self, remark: &str) -> Self {
        self.0.message = format!("{}; {remark}", self.message);
        self
    }

    /// Puts what the error is about in front of its message.
    pub fn about(mut self, subject: &str) -> Self {
        self.0.message = format!("{subject}: {}", self.message);
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        OneLine(&self.message).fmt(f)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Failure {}
impl std::error::Error for Error {}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        *error.0
    }
}

impl std::ops::Deref for Error {
    type Target = Failure;

    fn deref(&self) -> &Failure {
        &self.0
    }
}

/// Shows text with its control characters escaped, so that it cannot forge a log line or drive a
/// terminal.
pub struct OneLine<'a>(pub &'a str);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if c.is_control() { c.escape_default().fmt(f) } else { f.write_char(c) }
        })
    }
}

/// Quotes the start of a user's text, for an error message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("'{}...'", &text[..end]),
        None => format!("'{text}'"),
    }
}
