//! What batman-adv knows of the hosts in its cloud.

use std::net::{SocketAddr, SocketAddrV6};

use nix::libc;

use super::interfaces::Kernel;
use super::netlink;
use super::netlink::{Row, number};
use crate::codec::address;
use crate::codec::address::Interfaces;

/// The length of `struct genlmsghdr`.
const HEADER: usize = 4;
// From `linux/batman_adv.h`.
const GET_TRANSTABLE_GLOBAL: u8 = 7;
const GET_ORIGINATORS: u8 = 8;
const MESH_IFINDEX: u16 = 3;
const ORIG_ADDRESS: u32 = 9;
const TT_ADDRESS: u32 = 16;
const TT_FLAGS: u32 = 21;
const FLAG_BEST: u32 = 22;
const NEIGH_ADDRESS: u32 = 24;
const TQ: u32 = 25;
const CLIENT_WIFI: u32 = 1 << 4;
/// The flag of a client that its router has yet to announce, and so to say whether it is on the wifi.
const CLIENT_TEMP: u32 = 1 << 11;
/// The most hosts that are taken for neighbours. A router has few on its cables.
const MAX_ADJACENT: usize = 64;

fn table(command: u8) -> Option<Vec<Row>> {
    let ask =
        |family, request: &[u8]| netlink::dump(libc::NETLINK_GENERIC, family, request, HEADER);
    let interface = Kernel.index("bat0")?.to_ne_bytes();
    let families = ask(libc::GENL_ID_CTRL as u16, &[libc::CTRL_CMD_GETFAMILY as u8, 1, 0, 0]);
    let batman =
        families.iter().find(|row| row.get(libc::CTRL_ATTR_FAMILY_NAME as u32) == b"batadv\0")?;
    let family = number(batman.get(libc::CTRL_ATTR_FAMILY_ID as u32)) as u16;
    let attribute = [8_u16.to_ne_bytes(), MESH_IFINDEX.to_ne_bytes()];
    Some(ask(family, &[&[command, 1, 0, 0], attribute.as_flattened(), &interface].concat()))
}

fn may_be_wireless(client: &Row) -> bool {
    number(client.get(TT_FLAGS)) & (CLIENT_WIFI | CLIENT_TEMP) != 0
}

/// The MAC addresses that may have come in by another router's access point.
pub fn wireless_clients() -> Vec<Vec<u8>> {
    let clients = table(GET_TRANSTABLE_GLOBAL).unwrap_or_default();
    clients
        .iter()
        .filter(|client| may_be_wireless(client))
        .map(|client| client.get(TT_ADDRESS).to_vec())
        .collect()
}

/// The link-local addresses, on the interface `lan`, of the routers that are one hop away, and of the hosts on
/// their cables.
pub fn adjacent(lan: u32) -> Vec<SocketAddr> {
    let (clients, mut routes) = (
        table(GET_TRANSTABLE_GLOBAL).unwrap_or_default(),
        table(GET_ORIGINATORS).unwrap_or_default(),
    );
    // A router has an originator for each radio. Its clients are behind one of those, often not the next hop.
    routes.retain(|route| {
        route.find(FLAG_BEST).is_some()
            && clients.iter().any(|client| client.get(ORIG_ADDRESS) == route.get(ORIG_ADDRESS))
    });
    // Each hop lowers the quality. So of all routers behind a next hop, the best is the one that has that radio.
    let is_further = |route: &Row| {
        routes.iter().any(|other| {
            other.get(NEIGH_ADDRESS) == route.get(NEIGH_ADDRESS) && other.get(TQ) > route.get(TQ)
        })
    };
    let mut addresses = Vec::new();
    for route in routes.iter().filter(|route| !is_further(route)) {
        for client in &clients {
            // The low bit of the first byte marks a multicast group.
            if let Ok(mac) = <[u8; 6]>::try_from(client.get(TT_ADDRESS))
                && mac[0] & 1 == 0
                && client.get(ORIG_ADDRESS) == route.get(ORIG_ADDRESS)
                && !may_be_wireless(client)
                && addresses.len() < MAX_ADJACENT
            {
                addresses.push(SocketAddrV6::new(address::link_local(mac), 0, 0, lan).into());
            }
        }
    }
    addresses
}
