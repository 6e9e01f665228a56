//! How a command reaches the daemon: one request and one reply over a Unix socket.
//!
//! The daemon sends one byte when it accepts. A command that gets none knows that nothing was done,
//! and can try again. Then each side sends a `u32` length and that many bytes, and the daemon
//! follows its reply with the output.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use crate::binary::{Put, Reader};
use crate::error::{Error, Result, exit};
use crate::paths::{self, Root};
use crate::state::{Kind, TypeId};

/// The daemon's first byte: the version of this protocol.
pub const GREETING: u8 = 1;
/// How long a command waits for the daemon to accept, as upstream waits for its lock.
pub const PATIENCE: Duration = Duration::from_secs(10);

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
    /// `--ttl` in seconds, or the milliseconds that [`Op::Confirm`] may take, or 0.
    pub ttl: u32,
    /// The input.
    pub body: Vec<u8>,
}

impl Request {
    /// A request without arguments.
    pub fn new(op: Op, dialect: Dialect, name: &str) -> Self {
        let (name, arguments, body) = (name.into(), Vec::new(), Vec::new());
        Self { op, dialect, name, arguments, json: false, values: false, ttl: 0, body }
    }

    /// Has a `get` leave out the removed keys of an expiring type. Its output is JSON anyway, so
    /// that flag is free.
    pub(crate) fn without_removed(self) -> Self {
        Self { json: true, ..self }
    }

    /// The type that it names.
    pub fn id(&self) -> Result<TypeId> {
        TypeId::new(self.dialect.kind(), &self.name)
    }

    fn send(&self, stream: &mut UnixStream) -> io::Result<()> {
        let mut head =
            vec![self.op as u8, self.dialect as u8, self.json.into(), self.values.into()];
        head.text(&self.name);
        head.number(self.ttl.into());
        head.number(self.arguments.len() as u64);
        self.arguments.iter().for_each(|argument| head.text(argument));
        head.splice(..0, ((head.len() + self.body.len()) as u32).to_be_bytes());
        stream.write_all(&head)?;
        stream.write_all(&self.body)
    }

    /// Reads a request, with its length in front.
    pub fn decode(mut bytes: Vec<u8>) -> Result<Self> {
        let mut input = Reader(bytes.get(4..).unwrap_or_default());
        let [op, dialect, json, values] = input.array()?.map(usize::from);
        let unknown = || Error::new(exit::USAGE, "the daemon is of an earlier release: restart it");
        let dialects = [Dialect::Lua, Dialect::Multiwriter, Dialect::Async];
        let (op, dialect) = Op::ALL.get(op).zip(dialects.get(dialect)).ok_or_else(unknown)?;
        let mut request = Self::new(*op, *dialect, input.text()?);
        (request.json, request.values, request.ttl) =
            (json != 0, values != 0, input.number()? as u32);
        for _ in 0..input.number()? {
            request.arguments.push(input.text()?.into());
        }
        let head = bytes.len() - input.0.len();
        bytes.drain(..head);
        request.body = bytes;
        Ok(request)
    }
}

/// What a command prints, and how it ends.
#[derive(Default)]
pub struct Reply {
    /// For standard output.
    pub output: Vec<u8>,
    /// For standard error, and the exit code. With code 0 it is a warning.
    pub error: Option<Error>,
}

impl From<Result<String>> for Reply {
    fn from(result: Result<String>) -> Self {
        match result {
            Ok(mut text) => {
                if !text.is_empty() && !text.ends_with('\n') {
                    text.reserve_exact(1);
                    text.push('\n');
                }
                Self { output: text.into_bytes(), error: None }
            }
            Err(error) => Self { output: Vec::new(), error: Some(error) },
        }
    }
}

impl Reply {
    /// The output, unless the command failed.
    pub fn into_result(self) -> Result<Vec<u8>> {
        self.error.filter(|error| error.code != 0).map_or(Ok(self.output), Err)
    }

    /// What goes before the output.
    pub fn head(&self) -> Vec<u8> {
        let mut head = vec![self.error.is_some().into(), self.error.as_ref().map_or(0, |e| e.code)];
        head.text(self.error.as_ref().map_or("", |error| &error.message));
        head.number(self.output.len() as u64);
        head.splice(..0, (head.len() as u32).to_be_bytes());
        head
    }
}

/// Calls `act` with a path of the control socket. A socket's path has at most 107 bytes, so below
/// a long root it is reached through its folder's descriptor.
pub fn at_socket<T>(root: &Root, act: &dyn Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = root.join(paths::RUN).join("control");
    if path.as_os_str().len() <= 107 {
        return act(&path);
    }
    let folder = File::open(root.join(paths::RUN))?;
    act(Path::new(&format!("/proc/self/fd/{}/control", folder.as_raw_fd())))
}

/// A connection that the daemon has accepted.
pub struct Client(pub UnixStream);

impl Client {
    /// Returns none if no daemon runs.
    pub fn connect(root: &Root) -> Result<Option<Self>> {
        let greeted = at_socket(root, &|path| UnixStream::connect(path)).and_then(|mut stream| {
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.read_exact(&mut [0])?;
            stream.set_read_timeout(None)?;
            Ok(stream)
        });
        match greeted {
            Ok(stream) => Ok(Some(Self(stream))),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(Error::new(exit::LOCKED, "the daemon has not answered for 10 s: restart it"))
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(Error::io(
                "only the node's owner may use it: run as root, or use --root",
                &error,
            )),
            Err(_) => Ok(None),
        }
    }

    /// Sends a request and reads its reply. The lines of `watch` follow on the stream.
    pub fn call(&mut self, request: &Request) -> Result<Reply> {
        let lost = |_| Error::new(exit::FAILURE, "the daemon stopped before it answered");
        // The daemon answers a request that is too long without reading all of it.
        let _ = request.send(&mut self.0);
        let mut length = [0; 4];
        self.0.read_exact(&mut length).map_err(lost)?;
        let mut head = vec![0; (u32::from_be_bytes(length) as usize).min(1 << 20)];
        self.0.read_exact(&mut head).map_err(lost)?;
        let mut input = Reader(&head);
        let ([failed, code], message) = (input.array()?, input.text()?);
        let mut output = vec![0; input.number()? as usize];
        self.0.read_exact(&mut output).map_err(lost)?;
        Ok(Reply { output, error: (failed != 0).then(|| Error::new(code, message)) })
    }
}
