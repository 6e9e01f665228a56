//! How a command reaches the daemon: one request and one reply over a Unix socket.
//!
//! The daemon sends one byte when it accepts. A command that gets none knows that nothing was done,
//! and can try again. Then each side sends a `u32` length and that many bytes, and the daemon
//! follows its reply with the output.

mod client;
mod flags;
mod response;

pub use client::{Client, PATIENCE, at_socket};
pub use flags::OPERATOR;
pub use response::{Response, Status};

use crate::binary::{Put, Reader};
use crate::error::{Error, Result, exit};
use crate::state::{Kind, TypeId};

/// The daemon's first byte: the version of this protocol.
pub const GREETING: u8 = 2;

/// For a command and a daemon that would misread each other.
pub fn other_release() -> Error {
    Error::new(exit::USAGE, "the daemon is of another release: restart it")
}

/// Puts the length of a message in front of its head, which `rest` more bytes will follow.
fn with_length(head: &[u8], rest: usize) -> Vec<u8> {
    [&((head.len() + rest) as u32).to_be_bytes(), head].concat()
}

/// Which of upstream's three commands is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// `shared-state`: expiring types, in Lua's shape.
    Lua,
    /// `shared-state-multiwriter`.
    Multiwriter,
    /// `shared-state-async`: registered expiring types, as bare values.
    Async,
}

impl Dialect {
    /// The dialect that reaches every type of a kind.
    pub fn of(kind: Kind) -> Self {
        if kind == Kind::Multiwriter { Self::Multiwriter } else { Self::Lua }
    }

    /// The kind of its types.
    pub fn kind(self) -> Kind {
        if self == Self::Multiwriter { Kind::Multiwriter } else { Kind::Expiring }
    }
}

/// What is asked. Most are the commands of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`--help` describes each command")]
pub enum Op {
    Get,
    Dump,
    Insert,
    Remove,
    Reqsync,
    Bleach,
    Register,
    Sync,
    /// Succeeds once a peer has saved the type as this node holds it.
    Confirm,
    Discover,
    /// Runs the hooks of every type that has entries.
    RunHooks,
    Compact,
    Status,
    Metrics,
    Peers,
    Watch,
    History,
    Export,
    Import,
    Report,
}

impl Op {
    const ALL: [Self; 20] = {
        use Op::*;
        [
            Get, Dump, Insert, Remove, Reqsync, Bleach, Register, Sync, Confirm, Discover,
            RunHooks, Compact, Status, Metrics, Peers, Watch, History, Export, Import, Report,
        ]
    };

    /// Whether it leaves every file as it is.
    pub fn only_reads(self) -> bool {
        use Op::*;
        matches!(self, Get | Dump | Status | Metrics | Peers | Watch | History | Export | Report)
    }

    /// Whether it talks to peers.
    pub fn needs_network(self) -> bool {
        matches!(self, Self::Sync | Self::Confirm | Self::Discover)
    }
}

/// One command.
#[derive(Clone, Debug)]
pub struct Request {
    /// What is asked.
    pub op: Op,
    /// Through which of the three commands.
    pub dialect: Dialect,
    /// The type's name, if the command has one.
    pub name: String,
    /// The further arguments.
    pub arguments: Vec<String>,
    /// `--json`.
    pub json: bool,
    /// `--values`.
    pub values: bool,
    /// Whether a value that its key shows already is written, as by `set` and with `--wait`.
    pub insists: bool,
    /// Whether it is the second round of a removal that waits.
    pub again: bool,
    /// `--with-version`.
    pub versions: bool,
    /// `--ttl` in seconds, or the milliseconds that [`Op::Confirm`] may take, or 0.
    pub ttl: u32,
    /// The input.
    pub body: Vec<u8>,
}

impl Request {
    /// A request without arguments.
    pub fn new(op: Op, dialect: Dialect, name: &str) -> Self {
        let (name, arguments, body) = (name.into(), Vec::new(), Vec::new());
        Self {
            op,
            dialect,
            name,
            arguments,
            json: false,
            values: false,
            insists: false,
            again: false,
            versions: false,
            ttl: 0,
            body,
        }
    }

    /// Has a `get` leave out the removed keys of an expiring type. Its output is JSON anyway, so
    /// that flag is free.
    pub fn without_removed(self) -> Self {
        Self { json: true, ..self }
    }

    /// Marks an insert as made through the ubus object that any visitor may call. An insert prints
    /// nothing, so that flag is free.
    pub fn marked(self) -> Self {
        Self { json: true, ..self }
    }

    pub fn is_public(&self) -> bool {
        self.json && self.dialect == Dialect::Async
    }

    /// Whether the first bytes of a request can be those of an import.
    pub fn may_be_import(start: &[u8]) -> bool {
        start.get(4).is_none_or(|op| op & !flags::FLAGGED == Op::Import as u8)
    }

    /// The name of its type, where that is optional.
    pub fn named(&self) -> Result<Option<&str>> {
        if self.name.is_empty() { Ok(None) } else { self.id().map(|_| Some(&*self.name)) }
    }

    /// The type that it names.
    pub fn id(&self) -> Result<TypeId> {
        TypeId::new(self.dialect.kind(), &self.name)
    }

    /// What goes before the input.
    pub fn head(&self) -> Vec<u8> {
        let op = self.op as u8 | if self.has_flags() { flags::FLAGGED } else { 0 };
        let mut head = vec![
            op,
            self.dialect as u8,
            self.json.into(),
            u8::from(self.values)
                | u8::from(self.insists) << 1
                | u8::from(self.versions) << 2
                | u8::from(self.again) << 3,
        ];
        head.text(&self.name);
        head.number(self.ttl.into());
        head.number(self.arguments.len() as u64);
        self.arguments.iter().for_each(|argument| head.text(argument));
        with_length(&head, self.body.len())
    }

    /// Reads a request, with its length in front.
    pub fn decode(mut bytes: Vec<u8>) -> Result<Self> {
        let mut input = Reader(bytes.get(4..).unwrap_or_default());
        let [op, dialect, json, values] = input.array()?.map(usize::from);

        let dialects = [Dialect::Lua, Dialect::Multiwriter, Dialect::Async];
        let op = if OPERATOR { op & !usize::from(flags::FLAGGED) } else { op };
        let (op, dialect) = Op::ALL.get(op).zip(dialects.get(dialect)).ok_or_else(other_release)?;
        let mut request = Self::new(*op, *dialect, input.text()?);
        (request.json, request.values, request.ttl) =
            (json != 0, values & 1 != 0, input.number()? as u32);
        (request.insists, request.versions) = (values & 2 != 0, values & 4 != 0);
        request.again = values & 8 != 0;
        for _ in 0..input.number()? {
            request.arguments.push(input.text()?.into());
        }
        let head = bytes.len() - input.0.len();
        bytes.drain(..head);
        request.body = bytes;
        Ok(request)
    }
}
