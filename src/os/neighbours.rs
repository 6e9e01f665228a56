//! Finding out what the kernel and batman-adv know of a host, by which [`Mesh::is_router`] judges it.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::path::Path;

use nix::libc;
use socket2::{Domain, Protocol, Socket, Type};

use super::interfaces::Kernel;
use super::netlink::{Row, number};
use super::{batman, clock, netlink, program, system};
use crate::codec::address;
use crate::time::Duration;
use crate::visitors::{Mesh, NeighbourEntry};

/// How often a host is asked whether it is a router, and how long it has to answer. A radio link loses some.
const ASKINGS: usize = 4;
const ANSWER: Duration = Duration::from_millis(100);
/// The length of `struct ndmsg`.
const NEIGHBOUR_HEADER: usize = 12;

/// RFC 4861, section 4.3.
const NEIGHBOUR_SOLICITATION: u8 = 135;

/// The addresses of a host that the config names. It blocks, and returns none for an unknown name.
pub fn resolve(host: &str, port: u16) -> Vec<SocketAddr> {
    match address::host_name(host, port) {
        Some((name, port)) => look_up(name, port),
        None => Vec::from_iter(address::parse(&Kernel, host, port)),
    }
}

#[cfg(feature = "upstream-peers")]
fn look_up(name: &str, port: u16) -> Vec<SocketAddr> {
    std::net::ToSocketAddrs::to_socket_addrs(&(name, port))
        .map(Iterator::collect)
        .unwrap_or_default()
}

/// The C library's resolver takes 9 KB of flash, so the mini package asks OpenWrt's `resolveip`.
#[cfg(not(feature = "upstream-peers"))]
fn look_up(name: &str, port: u16) -> Vec<SocketAddr> {
    let mut addresses = Vec::new();
    let mut take = |line: &str| addresses.extend(line.parse().map(|ip| SocketAddr::new(ip, port)));
    let command = super::process::Command::new(&["resolveip".as_ref(), name.as_ref()]);
    // If it fails, the name counts as unknown, which `status` reports.
    let _ = program::ask(command, &mut take, &false.into());
    addresses
}

/// Those of the `hosts` that are routers. It blocks for a moment, and needs `CAP_NET_RAW`.
pub fn routers_among(hosts: &[SocketAddr], mesh: &Mesh) -> Vec<SocketAddr> {
    let (mut routers, mut doubtful) = (Vec::new(), hosts.to_vec());
    for asking in 0..=ASKINGS {
        let table = neighbours(mesh);
        doubtful.retain(|host| {
            let is_router = mesh.is_router(host, &table);
            if is_router {
                routers.push(*host);
            }
            !is_router
        });
        if doubtful.is_empty() || asking == ASKINGS {
            break;
        }
        for host in &doubtful {
            // Whatever keeps the question from going out, the host stays a visitor.
            let _ = solicit(host.ip(), &table, mesh.lan);
        }
        clock::sleep(ANSWER);
    }
    routers
}

/// Asks a host on the LAN for a neighbour advertisement. The kernel notes whether that says "router".
fn solicit(ip: IpAddr, table: &[NeighbourEntry], lan: u32) -> Option<usize> {
    let target = match ip {
        IpAddr::V6(ip) => ip,
        IpAddr::V4(_) => address::link_local(table.iter().find(|entry| entry.ip == ip)?.mac),
    };
    let socket = Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6)).ok()?;
    socket.set_unicast_hops_v6(255).ok()?;
    let packet = [&[NEIGHBOUR_SOLICITATION, 0, 0, 0, 0, 0, 0, 0][..], &target.octets()].concat();
    socket.send_to(&packet, &SocketAddrV6::new(target, 0, 0, lan).into()).ok()
}

fn table(family: i32) -> Vec<Row> {
    let mut request = [0; NEIGHBOUR_HEADER];
    request[0] = family as u8;
    netlink::dump(libc::NETLINK_ROUTE, libc::RTM_GETNEIGH, &request, NEIGHBOUR_HEADER)
}

fn neighbours(mesh: &Mesh) -> Vec<NeighbourEntry> {
    let (wireless, mut entries) = (wireless_hosts(), Vec::new());
    for row in table(libc::AF_UNSPEC) {
        let Some(ip) = row.ip(libc::NDA_DST) else { continue };
        let interface = number(&row.bytes[4..8]);
        // A tunnel has no MAC addresses. Elsewhere, an entry without one has never answered.
        let mac = row.get(libc::NDA_LLADDR.into()).try_into().ok();
        let Some(mac) = mac.or(mesh.interfaces.contains(&interface).then_some([0; 6])) else {
            continue;
        };
        let forwards = row.bytes[10] & libc::NTF_ROUTER != 0;
        entries.push(NeighbourEntry {
            ip,
            interface,
            mac,
            forwards,
            is_wireless: wireless.iter().any(|it| *it == mac),
        });
    }
    entries
}

/// The MAC addresses that have come in by an access point: by a port of this router's bridge, or anywhere in the
/// batman-adv cloud.
fn wireless_hosts() -> Vec<Vec<u8>> {
    let mut macs = Vec::new();
    for port in program::listed(Path::new("/sys/class/net")) {
        if port.join("phy80211").exists() {
            let index = system::read(port.join("ifindex")).trim_ascii().parse();
            for row in
                table(libc::AF_BRIDGE).iter().filter(|row| index == Ok(number(&row.bytes[4..8])))
            {
                macs.push(row.get(libc::NDA_LLADDR.into()).to_vec());
            }
        }
    }
    macs.append(&mut batman::wireless_clients());
    macs
}
