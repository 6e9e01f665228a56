//! Accepting, reading, writing and ending connections, within firm bounds.

use std::io::{self, Read};
use std::net::SocketAddrV6;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use socket2::Socket;

use super::connection::{Connection, Role, would_block};
use super::flash::Waiter;
use super::{Daemon, sockets};
use crate::config::address;
use crate::error::{Error, exit};
use crate::state::Millis;
use crate::sync::{Action, GROUP, PATIENCE};
use crate::system;

/// The most connections that peers may have open to this node.
const MAX_ACCEPTED: usize = 64;
/// Descriptors that peers never get: for files, commands, hooks and this node's own sessions.
const SPARE_DESCRIPTORS: usize = 32;
/// The most bytes that all peers together may have buffered here.
const MAX_BUFFERED: usize = 3 << 20;
/// Accepting pauses this long when there is no descriptor to be had.
const ACCEPT_PAUSE: Millis = 100;

impl Daemon<'_> {
    pub(super) fn connection(&mut self, id: u64) -> Option<&mut Connection> {
        self.connections.iter_mut().find(|connection| connection.id == id)
    }

    /// The next connection on a listening socket.
    pub(super) fn accept(&mut self, command: bool) -> Option<(Socket, socket2::SockAddr)> {
        let listener = if command { &self.control } else { &self.ports.listener }.as_ref()?;
        match listener.accept4(nix::libc::SOCK_CLOEXEC | nix::libc::SOCK_NONBLOCK) {
            Ok(accepted) => return Some(accepted),
            Err(error) if would_block(&error) => {}
            Err(_) if self.evict() => {}
            Err(_) => self.accept_at = Some(self.now + ACCEPT_PAUSE),
        }
        None
    }

    pub(super) fn accept_peers(&mut self) {
        let descriptors =
            getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft.min(1024));
        let most = (descriptors as usize).saturating_sub(SPARE_DESCRIPTORS).clamp(4, MAX_ACCEPTED);
        // Few at a time, so that a peer gets to speak before a flood can push it out.
        for _ in 0..most / 4 {
            let Some((socket, from)) = self.accept(false) else { return };
            let Some(from) = from.as_socket().filter(|_| sockets::tune(&socket).is_ok()) else {
                continue;
            };
            let local = socket.local_addr().ok().and_then(|local| local.as_socket());
            if local.iter().chain([&from]).any(|end| self.ports.addresses.is_shared(end.ip())) {
                continue;
            }
            let (id, role) = (self.service.node.engine.fresh_id(), Role::Unknown(Vec::new()));
            let mut connection =
                Connection::new(id, socket, role, Some(address::canonical(from)), self.now);
            (connection.accepted, connection.deadline) = (true, Some(self.now + PATIENCE));
            while self.connections.iter().filter(|c| c.accepted).count() >= most && self.evict() {}
            self.connections.push(connection);
        }
    }

    /// Drops the accepted connection that has come least far, and of those the longest idle.
    fn evict(&mut self) -> bool {
        let progress = |connection: &Connection| match connection.role {
            Role::Unknown(_) => 0,
            Role::Native if self.service.node.engine.progress(connection.id).0 => 2,
            _ => 1,
        };
        let accepted = self.connections.iter().filter(|connection| connection.accepted);
        let victim = accepted.min_by_key(|c| (progress(c), c.active, c.id)).map(|c| c.id);
        victim
            .inspect(|id| self.end(*id, Some(Error::protocol("there are too many connections"))))
            .is_some()
    }

    /// Drops the peers that hold the most memory, until all fit.
    fn shed(&mut self) {
        loop {
            let held = |connection: &Connection| {
                let input = match &connection.role {
                    #[cfg(feature = "upstream-peers")]
                    Role::Cpp(exchange, _) => exchange.buffered(),
                    _ => self.service.node.engine.progress(connection.id).1,
                };
                (input + connection.unsent(), connection.id)
            };
            let held = self.connections.iter().filter(|c| c.peer.is_some()).map(held);
            let (total, largest) =
                held.fold((0, (0, 0)), |all, one| (all.0 + one.0, one.max(all.1)));
            if total <= MAX_BUFFERED {
                return;
            }
            self.end(largest.1, Some(Error::protocol("too much data is waiting")));
        }
    }

    pub(super) fn read(&mut self, id: u64) {
        let mut buffer = [0; 16 * 1024];
        // A few pieces at a time, so that every connection has its turn.
        for _ in 0..4 {
            let now = self.now;
            let Some(connection) = self.connection(id) else { return };
            let length = match connection.socket.read(&mut buffer) {
                Ok(0) => return self.end(id, None),
                Ok(length) => length,
                Err(error) if would_block(&error) => break,
                Err(error) => return self.end(id, Some(Error::network(&error))),
            };
            connection.meter.received(length, system::nanos());
            (connection.active, connection.bytes.0) = (now, connection.bytes.0 + length as u64);
            self.take(id, &buffer[..length]);
            if length < buffer.len() || self.connection(id).is_some_and(|c| c.wants > 0) {
                break;
            }
        }
        self.shed();
    }

    fn take(&mut self, id: u64, bytes: &[u8]) {
        let now = self.now;
        let Some(connection) = self.connection(id) else { return };
        match (&mut connection.role, connection.peer) {
            (Role::Unknown(first), Some(from)) => {
                first.extend_from_slice(bytes);
                if first.len() < 4 {
                    return;
                }
                let first = std::mem::take(first);
                #[cfg(feature = "upstream-peers")]
                if first.starts_with(&crate::upstream::cpp::VERSION_WORD) {
                    return self.serve_cpp(id, &first);
                }
                (connection.role, connection.deadline) = (Role::Native, None);
                let node = &mut self.service.node;
                node.engine.accept(id, from, &node.state, now);
                self.take(id, &first);
            }
            (Role::Native, Some(from)) => {
                let node = &mut self.service.node;
                node.engine.received(id, bytes, &mut node.state, now);
                if node.engine.progress(id).0 {
                    self.note_native(from.ip());
                }
            }
            #[cfg(feature = "upstream-peers")]
            (Role::Cpp(..), _) => self.cpp_received(id, bytes),
            (Role::Asking(_), _) => self.request_received(id, bytes),
            _ => {}
        }
    }

    /// Removes a connection and tells whoever used it. Without an error, the other end closed it.
    pub(super) fn end(&mut self, id: u64, error: Option<Error>) {
        let Some(index) = self.connections.iter().position(|c| c.id == id) else { return };
        let connection = self.connections.remove(index);
        if let Some(peer) = connection.peer {
            self.record(peer, &connection.meter);
        }
        match connection.role {
            Role::Native => self.service.node.engine.closed(id, error, self.now),
            #[cfg(feature = "upstream-peers")]
            Role::Cpp(exchange, Some(call)) => {
                self.finish(call.ticket, Some(error.unwrap_or_else(|| exchange.hung_up())));
            }
            _ => {}
        }
    }

    pub(super) fn close(&mut self, id: u64) {
        let deadline = self.now + PATIENCE;
        if let Some(connection) = self.connection(id) {
            (connection.role, connection.deadline) = (Role::Closing, Some(deadline));
        }
    }

    /// Has the sockets that are in the middle of a large frame reset when they close.
    pub(super) fn drop_unacknowledged(&self) {
        let engine = &self.service.node.engine;
        for connection in self.connections.iter().filter(|c| engine.is_sending_bulk(c.id)) {
            // An ordinary close costs only bytes.
            let _ = connection.socket.set_linger(Some(Duration::ZERO));
        }
    }

    pub(super) fn end_overdue(&mut self) {
        let overdue = |c: &&Connection, now| c.deadline.is_some_and(|deadline| deadline <= now);
        while let Some(id) = self.connections.iter().find(|c| overdue(c, self.now)).map(|c| c.id) {
            self.end(id, Some(Error::new(exit::TIMED_OUT, "it did not answer in time")));
        }
    }

    /// Writes what is queued, and returns whether no connection failed.
    pub(super) fn flush(&mut self) -> bool {
        let mut ended: Vec<(u64, io::Result<()>)> = Vec::new();
        for connection in &mut self.connections {
            let flushed = connection.flush();
            if flushed.is_err()
                || (matches!(connection.role, Role::Closing) && connection.unsent() == 0)
            {
                ended.push((connection.id, flushed));
            }
        }
        let clean = ended.iter().all(|(_, flushed)| flushed.is_ok());
        for (id, flushed) in ended {
            self.end(id, flushed.err().as_ref().map(Error::network));
        }
        clean
    }

    /// Whether the last session with the peer at an address has failed.
    fn is_failing(&self, address: std::net::SocketAddr) -> bool {
        let mut peers = self.service.node.engine.peers().iter();
        peers.any(|peer| peer.is_failing() && peer.addresses.contains(&address))
    }

    pub(super) fn perform(&mut self, action: Action) {
        match action {
            Action::Multicast(link, datagram) => {
                let port = self.service.config.options.port;
                self.ports.send(&datagram, SocketAddrV6::new(GROUP, port, 0, link).into());
            }
            Action::Unicast(to, datagram) => self.ports.send(&datagram, to),
            Action::Connect(id, to) => match self.ports.connect(to, self.is_failing(to)) {
                Ok(socket) => self.connections.push(Connection::new(
                    id,
                    socket,
                    Role::Native,
                    Some(to),
                    self.now,
                )),
                Err(error) => {
                    self.service.node.engine.closed(id, Some(Error::network(&error)), self.now)
                }
            },
            Action::Send(id, bytes) => self.connection(id).map_or((), |c| c.queue(bytes)),
            Action::Close(id) => {
                // What a dial that never got through has queued is of no use to anyone.
                let unanswered = self.connection(id).is_some_and(|c| c.bytes.0 == 0);
                if unanswered { self.end(id, None) } else { self.close(id) }
            }
            Action::Done(outcome) => self.errand_done(outcome),
            Action::Notice(notice @ crate::notice::Notice::Event(_)) if !self.service.serving => {
                drop(notice)
            }
            Action::Notice(notice) => self.service.notify(notice, self.now),
            Action::Save(session, id) => {
                let waiting = &mut self.flash.waiting;
                if !waiting.iter().any(|known| matches!(known, Waiter::Peer(s, _) if *s == session))
                {
                    waiting.push_back(Waiter::Peer(session, id));
                }
            }
        }
    }
}
