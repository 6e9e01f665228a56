//! The open connections to peers, and which of them has to go when there are too many.

use std::net::SocketAddr;

use super::io::{Action, Id};
use super::output::Output;
use crate::sync::TIMEOUT;
use crate::time::Instant;

/// The most connections that peers may have open to this node, plus one for each link. However few
/// descriptors there are, peers may open `MIN_ACCEPTED`.
const MAX_ACCEPTED: usize = 64;
const MIN_ACCEPTED: usize = 4;
/// Descriptors that peers never get: for files, commands, hooks and this node's own sessions.
const SPARE_DESCRIPTORS: usize = 32;
/// The most bytes that all peers together may have buffered here.
const MAX_BUFFERED: usize = 3 << 20;

/// Who gets a connection's bytes.
pub enum Owner {
    /// The first four bytes will tell which protocol this is. Holds the bytes so far.
    Unknown(Vec<u8>),
    /// The native protocol, which keeps the deadline itself.
    Native,
    Bridge,
    /// Nobody: the connection is closed once its output has been sent.
    Closing,
}

pub struct Connection {
    pub id: Id,
    pub peer: SocketAddr,
    pub owner: Owner,
    pub deadline: Option<Instant>,
    accepted: bool,
    /// Whether any bytes have come.
    answered: bool,
    active: Instant,
    unsent: usize,
}

#[derive(Default)]
pub struct Connections(Vec<Connection>);

impl Connections {
    pub fn get(&mut self, id: Id) -> Option<&mut Connection> {
        self.0.iter_mut().find(|connection| connection.id == id)
    }

    /// Whether a connection has shown its protocol, and waits to be let in.
    pub fn waits_at_gate(&self, id: Id) -> bool {
        self.0
            .iter()
            .any(|it| it.id == id && matches!(&it.owner, Owner::Unknown(first) if first.len() >= 4))
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.0.iter().map(|connection| connection.id)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.0.iter().filter_map(|connection| connection.deadline).min()
    }

    /// Adds a connection. It counts as accepted if its owner is unknown, and otherwise as dialled.
    pub fn add(&mut self, id: Id, peer: SocketAddr, owner: Owner, now: Instant) {
        let accepted = matches!(owner, Owner::Unknown(_));
        let deadline = accepted.then_some(now + TIMEOUT);
        self.0.push(Connection {
            id,
            peer,
            owner,
            deadline,
            accepted,
            answered: false,
            active: now,
            unsent: 0,
        });
    }

    pub fn remove(&mut self, id: Id) -> Option<Owner> {
        let index = self.0.iter().position(|connection| connection.id == id)?;
        Some(self.0.remove(index).owner)
    }

    /// Notes that bytes have arrived. Returns the connection, unless its deadline has passed.
    pub fn heard(&mut self, id: Id, now: Instant) -> Option<&mut Connection> {
        let connection =
            self.get(id).filter(|c| c.deadline.is_none_or(|deadline| now < deadline))?;
        connection.answered = true;
        connection.active = now;
        Some(connection)
    }

    pub fn send(&mut self, id: Id, bytes: Vec<u8>, deadline: Option<Instant>, out: &mut Output) {
        if let Some(connection) = self.get(id) {
            connection.unsent += out.send(id, bytes);
            connection.deadline = deadline;
        }
    }

    pub fn written(&mut self, id: Id, bytes: usize, out: &mut Output, now: Instant) {
        let Some(connection) = self.get(id) else { return };
        connection.unsent = connection.unsent.saturating_sub(bytes);
        connection.active = now;
        if connection.unsent == 0 && matches!(connection.owner, Owner::Closing) {
            self.close(id, out, now);
        }
    }

    /// Closes a connection, once its output has gone.
    pub fn close(&mut self, id: Id, out: &mut Output, now: Instant) {
        let Some(connection) = self.get(id) else { return };
        connection.owner = Owner::Closing;
        connection.deadline = Some(now + TIMEOUT);
        // If the peer has never answered, the queued output is not worth waiting for.
        if connection.unsent == 0 || !connection.answered {
            self.remove(id);
            out.push(Action::Close(id));
        }
    }

    pub fn overdue(&self, now: Instant) -> Option<Id> {
        let is_overdue = |c: &&Connection| c.deadline.is_some_and(|deadline| deadline <= now);
        self.0.iter().find(is_overdue).map(|connection| connection.id)
    }

    /// Whether peers have as many connections open as they may, given the process's limit of
    /// `descriptors`.
    pub fn is_full(&self, descriptors: usize, links: usize) -> bool {
        let most =
            descriptors.saturating_sub(SPARE_DESCRIPTORS).clamp(MIN_ACCEPTED, MAX_ACCEPTED + links);
        self.0.iter().filter(|connection| connection.accepted).count() >= most
    }

    /// The accepted connection that has made the least progress. Among equals it is the one idle the
    /// longest.
    pub fn least_useful(&self, is_greeted: &dyn Fn(Id) -> bool) -> Option<Id> {
        let progress = |connection: &Connection| match connection.owner {
            Owner::Unknown(_) => 0,
            Owner::Native if is_greeted(connection.id) => 2,
            _ => 1,
        };
        let accepted = self.0.iter().filter(|connection| connection.accepted);
        accepted.map(|c| (progress(c), c.active, c.id)).min().map(|(.., id)| id)
    }

    /// The connection that holds the most memory, if all together hold too much. `input` gives the bytes
    /// that a connection's owner has buffered.
    pub fn too_large(&self, input: &dyn Fn(Id) -> usize) -> Option<Id> {
        let held = self.0.iter().map(|c| (input(c.id) + c.unsent, c.id));
        let (total, largest) = held.fold((0, (0, 0)), |all, one| (all.0 + one.0, one.max(all.1)));
        (total > MAX_BUFFERED).then_some(largest.1)
    }
}
