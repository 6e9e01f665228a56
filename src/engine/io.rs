//! What goes into the engine, and what comes out.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;

use crate::control::{Request, Response};
use crate::entry::TypeId;
use crate::error::{Error, Result};
use crate::hooks::schedule::Call;
use crate::notice::Notice;
use crate::store::FlashJob;
use crate::sync::Link;
use crate::upstream::cpp::statistics::Meter;
use crate::upstream::exchange::Post;

/// Names a connection or a command. Those that the driver brings get theirs from
/// [`Engine::fresh_id`](super::Engine::fresh_id).
pub type Id = u64;

/// Something that has happened.
pub enum Input<'a> {
    /// [`Engine::next_deadline`](super::Engine::next_deadline) has come.
    Tick,
    /// A datagram, with its sender.
    Datagram(SocketAddr, &'a [u8]),
    /// A connection from an address, to one of this node's.
    Accepted(Id, SocketAddr, IpAddr),
    /// A connection to the control socket.
    Called(Id),
    /// A connection could not be accepted, for lack of descriptors.
    Exhausted,
    /// Bytes from a connection.
    Bytes(Id, &'a [u8]),
    /// So many bytes of a connection's output have gone.
    Written(Id, usize),
    /// A connection is gone: closed by the other end, or with an error.
    Closed(Id, Option<Error>),
    /// A command from the driver itself, which gets an [`Action::Reply`].
    Command(Id, Request),
    /// A [`Job`] is over.
    Finished(Finished),
    /// Something for the operator, from a job.
    Notice(Notice),
    /// How fast an exchange with a peer was.
    Measured(IpAddr, Meter),
    /// An interface or an address has changed.
    LinksChanged,
    /// The operator wants the config read again.
    Reload,
    /// The node is to stop. It goes on until [`Engine::has_stopped`](super::Engine::has_stopped).
    Stop,
}

/// Something for the driver to do. The order matters.
pub enum Action {
    /// Send a datagram.
    Datagram(SocketAddr, Vec<u8>),
    /// Open a connection, whose segments have at most so many bytes.
    Dial(Id, SocketAddr, u32),
    /// Open a connection to ubusd.
    OpenBus(Id),
    /// Send bytes, which other connections may share, and report them as [`Input::Written`].
    Send(Id, Rc<Vec<u8>>),
    /// Close a connection now. Nothing more is to be reported of it.
    Close(Id),
    /// The same, and the kernel is to drop what it has not delivered.
    Reset(Id),
    /// The answer to an [`Input::Command`].
    #[allow(dead_code, reason = "only the simulator has several such commands to tell apart")]
    Reply(Id, Response),
    /// Start work that may block, and report it as [`Input::Finished`].
    Run(Job),
}

/// Work that the engine must not wait for. Each ends in the [`Finished`] of the same name.
pub enum Job {
    /// Write to flash. There is one at a time.
    Flash(FlashJob),
    /// Run a type's hooks.
    Hooks {
        /// Which, and why.
        call: Call,
        /// Those that failed in their last run.
        failed: Vec<PathBuf>,
        /// The seconds that each may take.
        timeout: u32,
    },
    /// Exchange a state with a Lua peer.
    Post(Post),
    /// Look for hosts.
    Scan {
        /// A program that lists some.
        helper: Option<PathBuf>,
        /// The links to send an echo on.
        echo: Vec<Link>,
        /// The port of those that come without one.
        port: u16,
    },
    /// Find the interfaces, and hear beacons on them: those named, the usual ones if the list is
    /// empty, and none without a list.
    Survey(Option<Vec<String>>),
    /// Listen at another address.
    Listen(SocketAddr),
}

/// The result of a [`Job`].
pub enum Finished {
    /// The job, which holds its results.
    Flash(FlashJob),
    /// The hooks that failed, or none if the type has no hooks to run.
    Hooks(TypeId, Option<Vec<PathBuf>>),
    /// The [`Post::number`], and the answer.
    Post(u64, Result<Vec<u8>>),
    /// What was found.
    Scan(Findings),
    /// The interfaces with their names, and the addresses that all routers share.
    Survey(Vec<(Link, String)>, Vec<IpAddr>),
    /// After a failure, the old address is still in use.
    Listen(Result<SocketAddr>),
}

/// What a scan found.
#[derive(Default)]
pub struct Findings {
    /// The hosts.
    pub hosts: Vec<SocketAddr>,
    /// Why the helper failed.
    pub fault: Option<String>,
    /// What is wrong with a line that it printed.
    pub junk: Option<String>,
}
