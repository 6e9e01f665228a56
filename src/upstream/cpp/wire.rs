//! The C++ program's wire protocol, as a state machine for either end.
//!
//! Three handshake words, then a frame from the client and one from the server, each acknowledged
//! with its length. A frame is a `u8` length and a type name, then a `u32` length and JSON.

use crate::entry::{Kind, TypeId};
use crate::error::{Error, Result, exit};

/// The first word of a connection.
pub const VERSION_WORD: [u8; 4] = [0, 0, 0, 1];
/// The C++ program refuses a longer state, its own included.
pub const MAX_PAYLOAD: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaiting {
    Version,
    /// The client's third word, which is in its own byte order and means nothing.
    Echo,
    Frame,
    /// The owner's call to [`Exchange::send`].
    Turn,
    Acknowledgement(u32),
    Nothing,
}

/// What an exchange needs from its owner.
pub enum Step {
    /// More bytes.
    Wait,
    /// The owner has to give the client's frame to [`Exchange::send`]. The frame is made this late
    /// because a server can keep a client queued, and TTLs do not age on the wire.
    Speak,
    /// A frame has come. A server answers it through [`Exchange::send`].
    Heard(TypeId, Vec<u8>),
    /// The connection can be closed, once the output has gone.
    Done,
}

/// One connection.
pub struct Exchange {
    client: bool,
    awaiting: Awaiting,
    input: Vec<u8>,
    /// Bytes for the socket.
    pub output: Vec<u8>,
}

impl Exchange {
    /// Starts an exchange, as the `client` that dials or as the server.
    pub fn new(client: bool) -> Self {
        let output = if client { VERSION_WORD.to_vec() } else { Vec::new() };
        Self { client, awaiting: Awaiting::Version, input: Vec::new(), output }
    }

    /// Takes bytes from the socket.
    pub fn push(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// The bytes held of an unfinished frame.
    pub fn buffered(&self) -> usize {
        self.input.len()
    }

    /// Sends this end's frame.
    pub fn send(&mut self, id: &TypeId, payload: &str) {
        let start = self.output.len();
        self.output.push(id.name().len() as u8);
        self.output.extend_from_slice(id.name().as_bytes());
        self.output.extend_from_slice(&(payload.len() as u32).to_be_bytes());
        self.output.extend_from_slice(payload.as_bytes());
        self.awaiting = Awaiting::Acknowledgement((self.output.len() - start) as u32);
    }

    /// The error to report if the other end closes the connection at this point.
    pub fn hung_up(&self) -> Error {
        if self.client && self.awaiting == Awaiting::Frame && self.input.is_empty() {
            return Error::new(exit::UNREGISTERED, "the type is not registered there");
        }
        Error::protocol("it closed the connection")
    }

    /// Reads as far as the input goes.
    pub fn step(&mut self) -> Result<Step> {
        loop {
            let word = match (self.awaiting, self.input.first_chunk::<4>()) {
                (Awaiting::Nothing, _) => return Ok(Step::Done),
                (Awaiting::Frame, _) => return self.frame(),
                (Awaiting::Turn, _) | (_, None) => return Ok(Step::Wait),
                (_, Some(word)) => *word,
            };
            self.input.drain(..4);
            self.awaiting = match self.awaiting {
                Awaiting::Version if word != VERSION_WORD => {
                    return Err(Error::protocol("it speaks another version of the protocol"));
                }
                Awaiting::Version => {
                    self.output.extend_from_slice(&VERSION_WORD);
                    if self.client {
                        self.awaiting = Awaiting::Turn;
                        return Ok(Step::Speak);
                    }
                    Awaiting::Echo
                }
                Awaiting::Acknowledgement(length) if word != length.to_be_bytes() => {
                    return Err(Error::protocol("it acknowledged another length than was sent"));
                }
                Awaiting::Acknowledgement(_) if !self.client => Awaiting::Nothing,
                _ => Awaiting::Frame,
            };
        }
    }

    fn frame(&mut self) -> Result<Step> {
        let header = 1 + usize::from(self.input.first().copied().unwrap_or_default()) + 4;
        let Some((name, length)) = self.input.get(1..header).and_then(<[u8]>::split_last_chunk)
        else {
            return Ok(Step::Wait);
        };
        let id = TypeId::new(Kind::Expiring, &String::from_utf8_lossy(name))?;
        let length = u32::from_be_bytes(*length) as usize;
        if length > MAX_PAYLOAD {
            return Err(Error::protocol("its frame is past the limit of 1 MiB"));
        }
        if self.input.len() < header + length {
            return Ok(Step::Wait);
        }
        let rest = self.input.split_off(header + length);
        let mut payload = std::mem::replace(&mut self.input, rest);
        payload.drain(..header);
        self.output.extend_from_slice(&((header + length) as u32).to_be_bytes());
        self.awaiting = if self.client { Awaiting::Nothing } else { Awaiting::Turn };
        Ok(Step::Heard(id, payload))
    }
}
