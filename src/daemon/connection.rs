//! One open socket that never blocks, and what it is for.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::rc::Rc;

use socket2::Socket;

use crate::control::Request;
use crate::state::{Millis, TypeId};
use crate::system;
use crate::upstream::statistics::Meter;

/// What is spoken on a connection.
pub enum Role {
    /// Accepted from the network; the first word, of which this much has come, will tell.
    Unknown(Vec<u8>),
    /// A session of the engine's, which keeps its deadline.
    Native,
    /// The C++ protocol, for a call of this node's or else as the server.
    #[cfg(feature = "upstream-peers")]
    Cpp(crate::upstream::cpp::Exchange, Option<super::exchanges::cpp::Call>),
    /// A command, of whose request this much has come.
    Asking(Vec<u8>),
    /// A command that waits for the memory of its reply.
    Reading(Request),
    /// A command that waits for the flash.
    Storing,
    /// A command that waits for peers.
    Waiting,
    /// `watch`.
    Watching(TypeId),
    /// To be closed when its output has gone.
    Closing,
}

pub struct Connection {
    pub id: u64,
    pub socket: Socket,
    pub role: Role,
    /// The other end, unless it is a command.
    pub peer: Option<SocketAddr>,
    pub accepted: bool,
    pub deadline: Option<Millis>,
    #[cfg(feature = "upstream-peers")]
    pub opened: Millis,
    pub active: Millis,
    pub meter: Meter,
    /// Bytes received and sent.
    pub bytes: (u64, u64),
    /// The memory that a large command waits for, unread, and that it has been given.
    pub wants: usize,
    pub holds: usize,
    output: VecDeque<Rc<Vec<u8>>>,
    /// How much of the first piece of `output` has gone.
    sent: usize,
}

impl Connection {
    pub fn new(id: u64, socket: Socket, role: Role, peer: Option<SocketAddr>, now: Millis) -> Self {
        Self {
            id,
            socket,
            role,
            peer,
            accepted: false,
            deadline: None,
            #[cfg(feature = "upstream-peers")]
            opened: now,
            active: now,
            meter: Meter::default(),
            bytes: (0, 0),
            wants: 0,
            holds: 0,
            output: VecDeque::new(),
            sent: 0,
        }
    }

    /// The bytes of output that are held.
    pub fn unsent(&self) -> usize {
        self.output.iter().map(|piece| piece.len()).sum()
    }

    /// The same, with shared pieces divided among their holders.
    pub fn own_share(&self) -> usize {
        self.output.iter().map(|piece| piece.len() / Rc::strong_count(piece)).sum()
    }

    /// Queues bytes for [`Connection::flush`].
    pub fn queue(&mut self, bytes: Vec<u8>) {
        self.share(Rc::new(bytes));
    }

    /// Queues bytes that other connections send too.
    pub fn share(&mut self, bytes: Rc<Vec<u8>>) {
        if !bytes.is_empty() {
            self.output.push_back(bytes);
        }
    }

    pub fn discard(&mut self) {
        (self.output, self.sent) = Default::default();
    }

    /// Writes as much as the socket takes.
    pub fn flush(&mut self) -> io::Result<()> {
        while let Some(piece) = self.output.front() {
            let written = match self.socket.write(&piece[self.sent..]) {
                Err(error) if would_block(&error) => break,
                written => written?,
            };
            self.meter.sent(written, system::nanos());
            self.active = system::now();
            self.bytes.1 += written as u64;
            self.sent += written;
            if self.sent == piece.len() {
                self.output.pop_front();
                self.sent = 0;
            }
        }
        Ok(())
    }
}

pub fn would_block(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
