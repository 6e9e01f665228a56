//! What a connection to a peer needs on LibreMesh's links: small packets, and an address of this
//! node's own. Every router also has the same addresses on `anygw`, and answers to those go to
//! whichever router is nearest.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use nix::sys::socket::SockaddrStorage;
use socket2::Socket;

use crate::codec::address::scope;

/// The interface of the addresses that all routers share.
pub const ANYGW: &str = "anygw";

/// An address of this node's own.
pub struct Own {
    pub ip: IpAddr,
    mask: IpAddr,
    pub interface: String,
}

fn bits(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

impl Own {
    /// Whether `ip` is on its subnet.
    pub fn reaches(&self, ip: IpAddr) -> bool {
        (bits(self.ip) ^ bits(ip)) & bits(self.mask) == 0
    }
}

/// The node's addresses, if it has an [`ANYGW`].
#[derive(Default)]
pub struct Addresses {
    pub shared: Vec<IpAddr>,
    own: Vec<Own>,
}

impl Addresses {
    pub fn find() -> Self {
        let mut found = Self::default();
        let ip = |address: SockaddrStorage| match address.as_sockaddr_in() {
            Some(address) => Some(IpAddr::V4(address.ip())),
            None => address.as_sockaddr_in6().map(|address| IpAddr::V6(address.ip())),
        };
        let all = nix::net::if_::if_nametoindex(ANYGW).and_then(|_| nix::ifaddrs::getifaddrs());
        for item in all.into_iter().flatten() {
            let Some((ip, mask)) = item.address.and_then(ip).zip(item.netmask.and_then(ip)) else {
                continue;
            };
            if item.interface_name == ANYGW {
                found.shared.push(ip);
            } else if !ip.is_loopback()
                && !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
            {
                found.own.push(Own { ip, mask, interface: item.interface_name });
            }
        }
        found
    }

    fn is_shared(&self, ip: IpAddr) -> bool {
        self.shared.contains(&ip.to_canonical())
    }

    /// The address to send to `to` from, if the kernel would choose a shared one.
    pub fn source(&self, to: SocketAddr) -> io::Result<Option<&Own>> {
        if self.shared.is_empty() {
            return Ok(None);
        }
        let any = if to.is_ipv4() { IpAddr::from([0; 4]) } else { IpAddr::from([0; 16]) };
        // Connecting a datagram socket sends nothing.
        let probe = UdpSocket::bind(SocketAddr::new(any, 0))?;
        probe.connect(to)?;
        if !self.is_shared(probe.local_addr()?.ip()) {
            return Ok(None);
        }
        let usable = !self.is_shared(to.ip()) && scope(&to) == 0;
        let mut own = self.own.iter().filter(|own| usable && own.ip.is_ipv4() == to.is_ipv4());
        let none = || io::Error::other("only anygw, which all routers share, leads there");
        own.clone().find(|own| own.reaches(to.ip())).or(own.next()).map(Some).ok_or_else(none)
    }

    /// Has a socket dial `to` from one of the node's own addresses.
    pub fn bind(&self, socket: &Socket, to: SocketAddr) -> io::Result<()> {
        let Some(own) = self.source(to)? else { return Ok(()) };
        if own.reaches(to.ip()) {
            // The mesh drops frames with anygw's MAC address, whatever their IP address.
            socket.bind_device(Some(own.interface.as_bytes()))?;
        }
        socket.bind(&SocketAddr::new(own.ip, 0).into())
    }
}

/// Limits the segments of both ends. It has to come before the handshake.
pub fn limit_segments(socket: &Socket, bytes: u32) {
    // Where it cannot be set, as under an emulator, a session works on most links all the same.
    let _ = socket.set_tcp_mss(bytes);
}
