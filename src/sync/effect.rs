//! What the protocol asks its owner to do.

use std::net::SocketAddr;

use super::exchange::session::SessionId;
use crate::entry::TypeId;
use crate::error::Error;
use crate::notice::Notice;

/// Something for the owner of the sockets to do.
#[derive(Debug)]
pub enum Effect {
    /// Send a datagram to the beacons' group on the link with this index.
    Multicast(u32, Vec<u8>),
    /// Send a datagram to an address.
    Unicast(SocketAddr, Vec<u8>),
    /// Open a connection.
    Connect(SessionId, SocketAddr),
    /// Send bytes, once the connection is open.
    Send(SessionId, Vec<u8>),
    /// Close a connection, after what was sent.
    Close(SessionId),
    /// Save a type now, and call `Protocol::saved`.
    Save(SessionId, TypeId),
    /// A [`OneShot`] is over.
    Done(Completion),
    /// Tell the operator.
    Notice(Notice),
}

/// How a [`OneShot`] ended.
#[derive(Debug)]
pub struct Completion {
    /// The request's.
    pub ticket: u64,
    /// Whether the other side showed that it speaks the native protocol.
    pub native: bool,
    /// Why it failed, if it did.
    pub error: Option<Error>,
}
