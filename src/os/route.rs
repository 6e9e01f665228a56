//! What a connection to a peer needs on LibreMesh's links: small packets, and an address of this
//! node's own. Every router also has the same addresses on `anygw`, and answers to those go to
//! whichever router is nearest.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use nix::libc;
use socket2::Socket;

use super::interfaces::Kernel;
use super::netlink::{self, number};
use crate::codec::address::{Interfaces, scope};

/// The interface of the addresses that all routers share.
pub const ANYGW: &str = "anygw";

/// The length of `struct ifaddrmsg`.
const ADDRESS_HEADER: usize = 8;

/// An address of this node's own.
pub struct Own {
    pub ip: IpAddr,
    /// How many of the address's last bits vary within its subnet.
    host_bits: u32,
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
        (bits(self.ip) ^ bits(ip)).unbounded_shr(self.host_bits) == 0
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
        let Some(anygw) = Kernel.index(ANYGW) else { return found };
        for row in netlink::dump(
            libc::NETLINK_ROUTE,
            libc::RTM_GETADDR,
            &[0; ADDRESS_HEADER],
            ADDRESS_HEADER,
        ) {
            // On a point-to-point link, IFA_ADDRESS is the other end's.
            let Some(ip) = row.ip(libc::IFA_LOCAL).or(row.ip(libc::IFA_ADDRESS)) else { continue };
            let interface = number(&row.bytes[4..8]);
            if interface == anygw {
                found.shared.push(ip);
            } else if !ip.is_loopback()
                && !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
            {
                let host_bits = if ip.is_ipv4() { 32 } else { 128 } - u32::from(row.bytes[1]);
                found.own.push(Own {
                    ip,
                    host_bits,
                    interface: Kernel.name(interface).unwrap_or_default(),
                });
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
