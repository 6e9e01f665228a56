//! The sockets that the daemon listens on.

use std::io;
use std::io::IoSlice;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;

use nix::libc;
use nix::sys::socket as netlink;
use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrStorage, sendmsg};
use socket2::{Domain, SockAddr, Socket, Type};

use super::workers::{Event, Mailbox};
use crate::control::client;
use crate::engine::Finished;
use crate::error::{Error, Result, exit};
use crate::notice::Notice;
use crate::os::interfaces::Found;
use crate::os::route::{Addresses, Own};
use crate::os::{batman, interfaces, route};
use crate::paths::Root;
use crate::store::or_absent;
use crate::sync::{GROUP, Link, SEGMENT};
use crate::visitors::Mesh;

/// The netlink groups of links and of addresses.
const RTMGRP_LINK: u32 = 0x1;
const RTMGRP_IPV4_IFADDR: u32 = 0x10;
const RTMGRP_IPV6_IFADDR: u32 = 0x100;
/// The connections that may wait to be accepted: Linux's usual limit.
const BACKLOG: i32 = 128;

fn open(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    Ok(socket)
}

/// The node's place on the network.
pub struct Ports {
    pub address: SocketAddr,
    /// Absent for a command that runs without a daemon.
    pub listener: Option<Socket>,
    pub beacons: UdpSocket,
    addresses: Addresses,
    /// What the last survey has found, if this node serves visitors.
    pub mesh: Option<Mesh>,
    /// The interfaces on which beacons are heard.
    joined: Vec<(Link, String)>,
}

impl Ports {
    /// Listens at `address` or, with port 0, only opens a socket for beacons.
    pub fn open(address: SocketAddr) -> Result<Self> {
        let steps = || {
            let listener = (address.port() != 0).then(|| {
                let listener = open(address, Type::STREAM)?;
                listener.set_reuse_address(true)?;
                route::limit_segments(&listener, SEGMENT);
                listener.bind(&address.into())?;
                listener.listen(BACKLOG).map(|()| listener)
            });
            let (listener, beacons) = (listener.transpose()?, open(address, Type::DGRAM)?);
            beacons.bind(&address.into())?;
            if address.is_ipv6() {
                beacons.set_multicast_loop_v6(false)?;
            }
            Ok(Self {
                address,
                listener,
                beacons: beacons.into(),
                addresses: Addresses::find(),
                mesh: None,
                joined: Vec::new(),
            })
        };
        steps().map_err(|error: io::Error| match error.kind() {
            io::ErrorKind::AddrInUse => Error::new(
                exit::PORT_IN_USE,
                format!(
                    "port {} is in use: stop the other daemon, or set option port",
                    address.port()
                ),
            ),
            _ => Error::io(&format!("cannot listen on {address} (see option address)"), &error),
        })
    }

    /// Finds the node's addresses and the `wanted` interfaces, and hears beacons on those.
    pub fn survey(
        &mut self,
        wanted: &[String],
        discovers: bool,
        root: &Root,
        mailbox: &Mailbox,
    ) -> Finished {
        self.addresses = Addresses::find();
        let Found { mut links, mesh } = interfaces::find(wanted, root);
        links.retain(|_| discovers);
        self.mesh = mesh.clone();
        for (link, _) in self.joined.iter().filter(|link| !links.contains(link)) {
            // The interface may be gone, and the membership with it.
            let _ = self.beacons.leave_multicast_v6(&GROUP, link.index);
        }
        for (link, name) in links.iter().filter(|link| !self.joined.contains(link)) {
            let topic = format!("interface {name}");
            mailbox.send(Event::Notice(match self.beacons.join_multicast_v6(&GROUP, link.index) {
                Ok(()) => Notice::Solved(topic),
                Err(error) => Notice::Incident {
                    topic,
                    text: format!("cannot hear peers on {name} ({error}); list fewer interfaces"),
                },
            }));
        }
        self.joined = links.clone();
        let adjacent = match &links[..] {
            [(Link { index, cloud: true }, _), ..] if links.iter().all(|(link, _)| link.cloud) => {
                batman::adjacent(*index)
            }
            _ => Vec::new(),
        };
        Finished::Survey { links, adjacent, shared: self.addresses.shared.clone(), mesh }
    }

    /// Sends a datagram. One that cannot go is like one that is lost: the next follows.
    pub fn send(&self, datagram: &[u8], mut to: SocketAddr) {
        let own = if to.ip().is_multicast() || !self.address.ip().is_unspecified() {
            Ok(None)
        } else {
            self.addresses.source(to)
        };
        let Ok(own) = own.map(|own| own.map(|own| (own, own.reaches(to.ip())))) else { return };
        if let (true, IpAddr::V4(ip)) = (self.address.is_ipv6(), to.ip()) {
            to.set_ip(ip.to_ipv6_mapped().into());
        }
        match own {
            Some((own, on_link)) => self.send_from(own, on_link, datagram, to),
            None => {
                let _ = self.beacons.send_to(datagram, to);
            }
        }
    }

    /// Sends from an address of this node's choice and, if `to` is `on_link`, through its interface.
    fn send_from(&self, own: &Own, on_link: bool, datagram: &[u8], to: SocketAddr) {
        let index = nix::net::if_::if_nametoindex(own.interface.as_str()).ok().filter(|_| on_link);
        let index = index.unwrap_or(0);
        let (four, six);
        let source = match own.ip {
            IpAddr::V4(ip) => {
                let ip = libc::in_addr { s_addr: ip.to_bits().to_be() };
                four = libc::in_pktinfo { ipi_ifindex: index as _, ipi_spec_dst: ip, ipi_addr: ip };
                ControlMessage::Ipv4PacketInfo(&four)
            }
            IpAddr::V6(ip) => {
                let ip = libc::in6_addr { s6_addr: ip.octets() };
                six = libc::in6_pktinfo { ipi6_addr: ip, ipi6_ifindex: index as _ };
                ControlMessage::Ipv6PacketInfo(&six)
            }
        };
        let (socket, to) = (self.beacons.as_raw_fd(), SockaddrStorage::from(to));
        let _ = sendmsg(socket, &[IoSlice::new(datagram)], &[source], MsgFlags::empty(), Some(&to));
    }

    /// Begins to open a connection, whose segments have at most so many bytes. An error may also
    /// come later, from reading or writing.
    pub fn connect(&self, to: SocketAddr, segment: u32) -> io::Result<Socket> {
        let socket = open(to, Type::STREAM)?;
        tune(&socket)?;
        route::limit_segments(&socket, segment);
        let own = self.address.ip();
        if !own.is_unspecified() && own.is_ipv4() == to.is_ipv4() {
            // The peer will call back at the address that it sees.
            socket.bind(&SocketAddr::new(own, 0).into())?;
        } else {
            self.addresses.bind(&socket, to)?;
        }
        match socket.connect(&to.into()) {
            Err(error) if error.raw_os_error() != Some(nix::libc::EINPROGRESS) => Err(error),
            _ => Ok(socket),
        }
    }
}

/// Frames are whole when they are written, and a lost one should be repeated soon.
pub fn tune(socket: &Socket) -> io::Result<()> {
    // qemu-user does not pass this one on, and a session works without it.
    let _ = socket.set_tcp_thin_linear_timeouts(true);
    socket.set_tcp_nodelay(true)
}

/// Listens for commands. The caller holds the store's lock, so any socket there is a dead one.
pub fn control(root: &Root) -> Result<Socket> {
    let bind = |path: &std::path::Path| {
        or_absent(std::fs::remove_file(path))?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        socket.bind(&SockAddr::unix(path)?)?;
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600))?;
        socket.listen(BACKLOG).map(|()| socket)
    };
    client::at_socket(root, &bind)
        .map_err(|error| Error::io("cannot open the control socket", &error))
}

/// A connection to ubusd, if one runs. OpenWrt 19.07 has its socket at the second path.
pub fn bus(root: &Root) -> Option<Socket> {
    let paths = ["var/run/ubus/ubus.sock", "var/run/ubus.sock"];
    paths.into_iter().find_map(|path| {
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None).ok()?;
        socket.connect(&SockAddr::unix(root.join(path)).ok()?).ok().map(|()| socket)
    })
}

/// A socket that becomes readable when an interface or an address changes. Its messages are not
/// parsed.
pub fn link_changes() -> nix::Result<OwnedFd> {
    let flags = netlink::SockFlag::SOCK_CLOEXEC | netlink::SockFlag::SOCK_NONBLOCK;
    let route = netlink::SockProtocol::NetlinkRoute;
    let socket =
        netlink::socket(netlink::AddressFamily::Netlink, netlink::SockType::Raw, flags, route)?;
    netlink::bind(
        socket.as_raw_fd(),
        &netlink::NetlinkAddr::new(0, RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR),
    )?;
    Ok(socket)
}
