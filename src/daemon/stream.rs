//! One open connection that never blocks.

use std::collections::VecDeque;
use std::io;
use std::io::{ErrorKind, Write};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use socket2::Socket;

use crate::engine::Id;
use crate::os::clock;
use crate::upstream::cpp::statistics::Meter;

pub struct Stream {
    pub id: Id,
    pub socket: Socket,
    /// The other end, unless it is a command.
    pub peer: Option<IpAddr>,
    pub meter: Meter,
    /// Whether the socket has not taken all of the output.
    pub blocked: bool,
    output: VecDeque<Rc<Vec<u8>>>,
    /// How much of the first piece of `output` has gone.
    sent: usize,
}

impl Stream {
    pub fn new(id: Id, socket: Socket, peer: Option<IpAddr>) -> Self {
        let (meter, output) = Default::default();
        Self { id, socket, peer, meter, blocked: false, output, sent: 0 }
    }

    pub fn queue(&mut self, bytes: Rc<Vec<u8>>) {
        self.output.push_back(bytes);
    }

    /// Writes as much as the socket takes, and returns how much that was.
    pub fn flush(&mut self) -> io::Result<usize> {
        let mut total = 0;
        while let Some(piece) = self.output.front() {
            let written = match self.socket.write(&piece[self.sent..]) {
                Err(error) if would_block(&error) => break,
                written => written?,
            };
            self.meter.sent(written, clock::nanos());
            self.sent += written;
            total += written;
            if self.sent == piece.len() {
                self.output.pop_front();
                self.sent = 0;
            }
        }
        self.blocked = !self.output.is_empty();
        Ok(total)
    }

    pub fn reset_on_close(&self) {
        // An ordinary close costs only bytes.
        let _ = self.socket.set_linger(Some(Duration::ZERO));
    }
}

pub fn would_block(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
