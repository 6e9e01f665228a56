//! Finding the hosts on a link as upstream does: an ICMPv6 echo to all nodes, and the wifi stations.

use std::io;
use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6, UdpSocket};
use std::time::{Duration, Instant};

use socket2::{Domain, Protocol, Socket, Type};

use super::interfaces::is_mesh_radio;
use crate::codec::address;
use crate::paths::Root;
use crate::sync::Link;

const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const ECHO_REQUEST: u8 = 128;
const ECHO_REPLY: u8 = 129;
/// How long answers are awaited after each echo.
const WINDOW: Duration = Duration::from_millis(120);
/// In a cloud, a host that takes longer is not on this cable. It is upstream's figure.
const NEAR: Duration = Duration::from_millis(2);
/// The most hosts that one scan returns.
const MAX_HOSTS: usize = 64;

/// The hosts near this node, each with `port`. It blocks for a moment, and needs `CAP_NET_RAW`.
pub fn scan(links: &[Link], root: &Root, port: u16) -> io::Result<Vec<SocketAddr>> {
    let mut hosts = stations(root, port);
    let socket = Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6))?;
    socket.set_multicast_loop_v6(false)?;
    // The kernel fills in the checksum, and the calls are those of a datagram socket.
    let socket = UdpSocket::from(socket);
    let [high, low] = (std::process::id() as u16).to_be_bytes();
    // The first answer of a host waits for neighbour discovery, so it cannot count as near.
    for round in 0..3 {
        let mut sent = Vec::new();
        // Clouds go last, so that nothing delays the reading of their answers.
        for link in links.iter().filter(|l| !l.cloud).chain(links.iter().filter(|l| l.cloud)) {
            sent.push((link, Instant::now()));
            let everyone = SocketAddrV6::new(ALL_NODES, 0, 0, link.index);
            // An interface can go down at any moment.
            let _ = socket.send_to(&[ECHO_REQUEST, 0, 0, 0, high, low, 0, round], everyone);
        }
        let end = Instant::now() + WINDOW;
        while let Some(left) = end.checked_duration_since(Instant::now()).filter(|l| !l.is_zero()) {
            socket.set_read_timeout(Some(left))?;
            let mut reply = [0; 8];
            let Ok((8, SocketAddr::V6(from))) = socket.recv_from(&mut reply) else { continue };
            let near = sent.iter().any(|(link, at)| {
                link.index == from.scope_id() && (!link.cloud || at.elapsed() < NEAR)
            });
            let ours = reply[0] == ECHO_REPLY && reply[4..] == [high, low, 0, round];
            let known = hosts.iter().any(|host| host.ip() == *from.ip());
            if ours && near && !known && hosts.len() < MAX_HOSTS {
                hosts.push(SocketAddrV6::new(*from.ip(), port, 0, from.scope_id()).into());
            }
        }
    }
    Ok(hosts)
}

/// The stations of mesh radios, from mac80211's debug files. Multicast on a weak radio link is
/// often lost where unicast gets through.
fn stations(root: &Root, port: u16) -> Vec<SocketAddr> {
    let inside = |folder| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut hosts = Vec::new();
    for device in inside(root.join("sys/kernel/debug/ieee80211")).flat_map(|phy| inside(phy.path()))
    {
        let name = device.file_name().to_string_lossy().replace("netdev:", "");
        let meshes = is_mesh_radio(&name);
        let (true, Ok(index)) = (meshes, nix::net::if_::if_nametoindex(&*name)) else { continue };
        for station in inside(device.path().join("stations")).take(MAX_HOSTS / 4) {
            let digits = station.file_name().to_string_lossy().replace(':', "");
            let mut mac = [0; 6];
            let Ok(()) = hex::decode_to_slice(digits, &mut mac) else { continue };
            let ip = address::link_local(mac);
            hosts.push(SocketAddrV6::new(ip, port, 0, index).into());
        }
    }
    hosts
}
