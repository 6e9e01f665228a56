//! The other end of a connection, scripted byte by byte.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};

use crate::support::{DEADLINE, Node};

pub const VERSION: &[u8] = b"SSR\x02";
/// The flag of a frame whose messages are deflated.
pub const COMPRESSED: u8 = 8;

/// The protocol's encodings, written apart from the program's own.
trait Put {
    fn number(&mut self, number: u64);
    fn word(&mut self, word: u64);
    fn bytes(&mut self, bytes: &[u8]);
    fn text(&mut self, text: &str) {
        self.bytes(text.as_bytes());
    }
}

impl Put for Vec<u8> {
    fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.push(number as u8);
    }

    fn word(&mut self, word: u64) {
        self.extend(word.to_be_bytes());
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.extend(bytes);
    }
}

pub fn packet(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// `get NAME` on the control socket.
pub fn get_expiring(name: &str) -> Vec<u8> {
    // A query, its variant, the dialect and the kind. After the name: no key, and Lua's shape.
    let mut request = vec![0, 0, 0, 1];
    request.text(name);
    request.extend([0, 0]);
    packet(&request)
}

/// `multiwriter watch NAME` on the control socket.
pub fn watch_multiwriter(name: &str) -> Vec<u8> {
    // A watch, of one type, the dialect and the kind. After the name: no snapshot.
    let mut request = vec![5, 0, 1, 0];
    request.text(name);
    request.push(0);
    packet(&request)
}

/// The start of a keyless session by a node called `scripted` that listens on `port`, or on none.
pub fn greeting(id: u64, port: u16) -> Vec<u8> {
    let mut hello = vec![0];
    hello.word(id);
    hello.extend(port.to_be_bytes());
    hello.text("scripted");
    [VERSION, &packet(&[0]), &packet(&hello)].concat()
}

/// The beacon of a keyless node that listens on `port` and holds something.
pub fn beacon(id: u64, port: u16) -> Vec<u8> {
    let (mut beacon, mut body) = (VERSION.to_vec(), vec![1]);
    body.word(id);
    // The serial.
    body.number(1);
    body.extend(port.to_be_bytes());
    body.word(id);
    beacon.bytes(&body);
    beacon
}

pub fn frame(flags: u8, messages: &[u8]) -> Vec<u8> {
    packet(&[&[flags][..], &[0; 8], messages].concat())
}

/// A multiwriter entry. `value` is taken as it is.
pub fn record(key: &str, value: &str) -> Vec<u8> {
    let mut record = Vec::new();
    record.text(key);
    record.push(3);
    record.text("scripted");
    // The wall clock, the counter, the fortune and the parent.
    record.extend([0, 0, 0, 0x10, 0, 0, 0, 0]);
    record.text(value);
    record
}

/// The message that carries records of a multiwriter type.
pub fn entries(name: &str, records: &[Vec<u8>]) -> Vec<u8> {
    let (mut message, mut body) = (vec![4], vec![0]);
    body.text(name);
    records.iter().for_each(|record| body.bytes(record));
    message.bytes(&body);
    message
}

/// What a C++ client says, up to the end of its frame for the type `t`.
#[cfg(feature = "upstream-peers")]
pub fn cpp_call(payload: &str) -> Vec<u8> {
    [&b"\0\0\0\x01\0\0\0\x01\x01t"[..], &packet(payload.as_bytes())].concat()
}

/// Connects and sends `bytes`, or as many as the node takes before it hangs up.
pub fn send(node: &Node, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect_timeout(&node.address, DEADLINE).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.set_write_timeout(Some(DEADLINE)).unwrap();
    let _ = stream.write_all(bytes);
    stream
}

/// Waits until the node hangs up, and returns what it said.
#[track_caller]
pub fn until_closed(mut stream: impl Read) -> Vec<u8> {
    let mut answer = Vec::new();
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the node did not hang up");
    }
    answer
}

/// Sends `bytes` and nothing more, and returns once the node has dealt with them.
#[track_caller]
pub fn say(node: &Node, bytes: &[u8]) -> Vec<u8> {
    let stream = send(node, bytes);
    let _ = stream.shutdown(Shutdown::Write);
    until_closed(stream)
}
