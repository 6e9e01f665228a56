//! As much of generic netlink as `mac80211_hwsim` takes. The layouts are those of Linux's
//! `linux/netlink.h` and `linux/genetlink.h`.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, sockopt};

/// `nlmsghdr` and `genlmsghdr`.
const HEAD: usize = 20;
const REQUEST: u16 = 1;
/// The family that knows the others, its command, and its attributes.
const CONTROL: u16 = 0x10;
const GET_FAMILY: u8 = 3;
const FAMILY_ID: u16 = 1;
const FAMILY_NAME: u16 = 2;

pub struct Family {
    pub socket: OwnedFd,
    id: u16,
}

pub struct Message<'a> {
    pub command: u8,
    attributes: &'a [u8],
}

impl<'a> Message<'a> {
    pub fn get(&self, wanted: u16) -> Option<&'a [u8]> {
        let mut rest = self.attributes;
        loop {
            let [a, b, c, d] = *rest.first_chunk()?;
            let length = usize::from(u16::from_ne_bytes([a, b]));
            let value = rest.get(4..length)?;
            if u16::from_ne_bytes([c, d]) == wanted {
                return Some(value);
            }
            rest = rest.get(length.next_multiple_of(4)..)?;
        }
    }
}

impl Family {
    pub fn open(name: &str) -> io::Result<Self> {
        let (kind, flags) = (SockType::Raw, SockFlag::empty());
        let socket =
            socket::socket(AddressFamily::Netlink, kind, flags, SockProtocol::NetlinkGeneric)?;
        socket::setsockopt(&socket, sockopt::RcvBufForce, &(1 << 20))?;
        let (mut family, mut buffer) = (Self { socket, id: CONTROL }, [0; 4096]);
        family.send(GET_FAMILY, &[(FAMILY_NAME, format!("{name}\0").as_bytes())])?;
        let answer = family.receive(&mut buffer)?;
        let id = answer.and_then(|answer| answer.get(FAMILY_ID)?.first_chunk().copied());
        family.id = u16::from_ne_bytes(id.ok_or(io::Error::other(format!("no family {name}")))?);
        Ok(family)
    }

    pub fn send(&self, command: u8, attributes: &[(u16, &[u8])]) -> io::Result<()> {
        let mut message = vec![0; HEAD];
        for (kind, value) in attributes {
            message.extend([value.len() as u16 + 4, *kind].map(u16::to_ne_bytes).concat());
            message.extend(*value);
            message.resize(message.len().next_multiple_of(4), 0);
        }
        let length = message.len() as u32;
        message[..4].copy_from_slice(&length.to_ne_bytes());
        message[4..8].copy_from_slice(&[self.id, REQUEST].map(u16::to_ne_bytes).concat());
        message[16..18].copy_from_slice(&[command, 1]);
        Ok(socket::send(self.socket.as_raw_fd(), &message, MsgFlags::empty()).map(drop)?)
    }

    /// The next message, unless that is an error for an earlier request.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> io::Result<Option<Message<'a>>> {
        let length = socket::recv(self.socket.as_raw_fd(), buffer, MsgFlags::empty())?;
        let parts = buffer[..length].split_at_checked(HEAD);
        let own = parts.filter(|(head, _)| head[4..6] == self.id.to_ne_bytes());
        Ok(own.map(|(head, attributes)| Message { command: head[16], attributes }))
    }
}
