//! Reading one of the kernel's tables.

use std::io::{Read, Write};
use std::net::IpAddr;

use nix::libc;
use socket2::{Domain, Socket, Type};

/// The length of `struct nlmsghdr`.
const HEADER: usize = 16;

/// One row: a header of the table's own, and then attributes.
pub struct Row {
    pub bytes: Vec<u8>,
    header: usize,
}

/// The length and the type that an attribute or a message begins with are in the machine's byte order.
pub fn number(bytes: &[u8]) -> u32 {
    match *bytes {
        [a, b] => u16::from_ne_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]),
        _ => 0,
    }
}

impl Row {
    /// An attribute's content, which is empty if the row lacks it.
    pub fn get(&self, kind: u32) -> &[u8] {
        self.find(kind).unwrap_or_default()
    }

    /// An attribute that is an address.
    pub fn ip(&self, kind: u16) -> Option<IpAddr> {
        let octets = self.get(kind.into());
        <[u8; 16]>::try_from(octets)
            .map(IpAddr::from)
            .or(<[u8; 4]>::try_from(octets).map(IpAddr::from))
            .ok()
    }

    pub fn find(&self, kind: u32) -> Option<&[u8]> {
        let mut rest = &self.bytes[self.header..];
        while let Some(content) =
            rest.get(..2).and_then(|length| rest.get(4..number(length) as usize))
        {
            if number(&rest[2..4]) == kind {
                return Some(content);
            }
            rest = rest.get(4 + content.len().next_multiple_of(4)..).unwrap_or_default();
        }
        None
    }
}

/// Asks for a table. The first `header` bytes of the `request` are as long as each row's header. After a
/// failure it returns the rows so far.
pub fn dump(protocol: i32, kind: u16, request: &[u8], header: usize) -> Vec<Row> {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let length = ((HEADER + request.len()) as u32).to_ne_bytes();
    let message =
        [&length[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], request].concat();
    let (mut rows, mut buffer) = (Vec::new(), vec![0; 32 * 1024]);
    let Ok(mut socket) =
        Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, Some(protocol.into()))
    else {
        return rows;
    };
    let is_asked = socket.write_all(&message).is_ok();
    while is_asked && let Ok(length @ 1..) = socket.read(&mut buffer) {
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            let body = rest.get(..4).and_then(|length| rest.get(HEADER..number(length) as usize));
            // The kernel's own types of message say that the table has ended, or that there is none.
            let is_row = |body: &&[u8]| {
                number(&rest[4..6]) >= libc::NLMSG_MIN_TYPE as u32 && body.len() >= header
            };
            let Some(body) = body.filter(is_row) else { return rows };
            rows.push(Row { bytes: body.to_vec(), header });
            rest = rest.get(HEADER + body.len().next_multiple_of(4)..).unwrap_or_default();
        }
    }
    rows
}
