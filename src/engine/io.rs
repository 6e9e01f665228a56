//! What goes into the engine, and what comes out.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;

use crate::control::{Request, Response};
use crate::entry::TypeId;
use crate::error::{Error, Result};
use crate::hooks::schedule::{Call, Outcome};
use crate::notice::Notice;
use crate::store::FlashJob;
use crate::sync::Link;
use crate::upstream::cpp::statistics::Meter;
use crate::upstream::exchange::Post;
use crate::visitors::Mesh;

/// Identifies a connection or a command. The driver, which is the daemon or the simulator, gets new IDs
/// from [`Engine::fresh_id`](super::Engine::fresh_id).
pub type Id = u64;

/// Something that has happened.
pub enum Input<'a> {
    /// [`Engine::next_deadline`](super::Engine::next_deadline) has come.
    Tick,
    /// A datagram, with its sender.
    Datagram(SocketAddr, &'a [u8]),
    /// An accepted connection, with the remote address and then the local one.
    Accepted(Id, SocketAddr, IpAddr),
    /// A connection to the control socket.
    Called(Id),
    /// A connection could not be accepted, for lack of descriptors.
    Exhausted,
    /// Bytes from a connection.
    Bytes(Id, &'a [u8]),
    /// This many bytes of a connection's output have been sent.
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
    /// Open a connection, with this maximum TCP segment size.
    Dial(Id, SocketAddr, u32),
    /// Open a connection to ubusd.
    OpenBus(Id),
    /// Send bytes, which other connections may share, and report them as [`Input::Written`].
    Send(Id, Rc<Vec<u8>>),
    /// Close a connection now, and report nothing more about it.
    Close(Id),
    /// Like [`Action::Close`], but the kernel also drops the bytes that it has not delivered.
    Reset(Id),
    /// The answer to an [`Input::Command`].
    #[allow(dead_code, reason = "only the simulator has several such commands to tell apart")]
    Reply(Id, Response),
    /// Start work that may block, and report it as [`Input::Finished`].
    Run(Job),
}

/// Work that the engine must not wait for. Each ends in the [`Finished`] of the same name.
pub enum Job {
    /// Write to flash. Only one such job runs at a time.
    Flash(FlashJob),
    /// Run a type's hooks.
    Hooks {
        /// Which type's hooks to run, and why.
        call: Call,
        /// How their last runs ended.
        last: Vec<Outcome>,
        /// The seconds that each hook may take.
        timeout: u32,
    },
    /// Exchange a state with a Lua peer.
    Post(Post),
    /// Look for hosts.
    Scan(Search),
    /// Find out which of these hosts are routers.
    Vet(Vec<SocketAddr>, Mesh),
    /// Find the interfaces and, if the node `discovers` peers, listen for beacons on them. An empty list of
    /// `wanted` ones means the usual ones.
    Survey { wanted: Vec<String>, discovers: bool },
    /// Listen at another address.
    Listen(SocketAddr),
}

/// The result of a [`Job`].
pub enum Finished {
    /// The job, which holds its results.
    Flash(FlashJob),
    /// How each hook stands, or `None` if the type has no folder of hooks.
    Hooks(TypeId, Option<Vec<Outcome>>),
    /// The [`Post::number`], and the answer.
    Post(u64, Result<Vec<u8>>),
    /// What was found.
    Scan(Findings),
    /// The routers among the hosts.
    Vet(Vec<SocketAddr>),
    Survey {
        /// The interfaces with their names.
        links: Vec<(Link, String)>,
        /// The addresses that all routers share.
        shared: Vec<IpAddr>,
        /// If a batman-adv cloud is all that there is, the addresses in it that are one radio link away.
        adjacent: Vec<SocketAddr>,
        /// Set if this node serves visitors.
        mesh: Option<Mesh>,
    },
    /// The new address. After a failure, the old address is still in use.
    Listen(Result<SocketAddr>),
}

/// Where a scan looks.
pub struct Search {
    /// The discovery helper, a program that lists hosts.
    pub helper: Option<PathBuf>,
    /// The host names of the config.
    pub names: Vec<String>,
    /// The links on which to send an echo request, or ping.
    pub echo: Vec<Link>,
    /// The port for hosts that are found without one.
    pub port: u16,
}

/// What a scan found.
#[derive(Default)]
pub struct Findings {
    /// The hosts that the helper has printed.
    pub listed: Vec<SocketAddr>,
    /// Each host name with its addresses, of which an unknown name has none.
    pub resolved: Vec<(String, Vec<SocketAddr>)>,
    /// The hosts that have answered the echo, without visitors.
    pub hosts: Vec<SocketAddr>,
    /// Why the helper failed.
    pub fault: Option<String>,
    /// What is wrong with a line that the helper printed.
    pub junk: Option<String>,
}
