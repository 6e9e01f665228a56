//! Telling a router from a visitor. LibreMesh puts both on one bridge, `br-lan`, which spans the whole cloud.
//! "Keep visitors out" in `docs/guide/securing.md` says the same in words.

use std::net::{IpAddr, SocketAddr};

use crate::codec::address::scope;

/// The interfaces of a router that serves visitors.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Mesh {
    /// Those on which only routers speak: a routing protocol uses them, or the config names them.
    pub interfaces: Vec<u32>,
    /// `br-lan`, or 0 while there is none.
    pub lan: u32,
}

/// An entry of the kernel's table of neighbours.
pub struct NeighbourEntry {
    pub ip: IpAddr,
    pub interface: u32,
    pub mac: [u8; 6],
    /// Whether the host has said that it forwards IPv6 packets.
    pub forwards: bool,
    /// Whether it has come in by an access point.
    pub is_wireless: bool,
}

impl Mesh {
    /// Whether an address alone shows that it is a router's. A routed address shows nothing, since routers forward
    /// their visitors' packets.
    pub fn vouches_for(&self, host: &SocketAddr) -> bool {
        host.ip().is_loopback() || self.interfaces.contains(&scope(host))
    }

    /// Whether a host is a router. If its interface is not known, as in the CGI, it has to be one on each
    /// interface that has its address.
    pub fn is_router(&self, host: &SocketAddr, table: &[NeighbourEntry]) -> bool {
        let is_link_local = matches!(host.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local());
        let is_it = |entry: &&NeighbourEntry| {
            entry.ip == host.ip() && [0, entry.interface].contains(&scope(host))
        };
        let routes_on_lan = |mac| {
            table.iter().any(|it| {
                it.mac == mac && it.interface == self.lan && it.forwards && !it.is_wireless
            })
        };
        let passes = |entry: &NeighbourEntry| {
            (is_link_local && self.interfaces.contains(&entry.interface))
                || routes_on_lan(entry.mac)
        };
        let mut entries = table.iter().filter(is_it).peekable();
        self.vouches_for(host) || (entries.peek().is_some() && entries.all(passes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RADIO: u32 = 5;
    const LAN: u32 = 7;

    fn entry(
        ip: &str,
        interface: u32,
        mac: u8,
        forwards: bool,
        is_wireless: bool,
    ) -> NeighbourEntry {
        NeighbourEntry { ip: ip.parse().unwrap(), interface, mac: [mac; 6], forwards, is_wireless }
    }

    fn is_router(host: &str, table: &[NeighbourEntry]) -> bool {
        Mesh { interfaces: vec![RADIO], lan: LAN }.is_router(&host.parse().unwrap(), table)
    }

    #[test]
    fn on_the_lan_a_router_forwards_and_is_not_on_an_access_point() {
        for (forwards, is_wireless) in [(true, false), (true, true), (false, false), (false, true)]
        {
            let table = [
                entry("fe80::1", LAN, 1, forwards, is_wireless),
                entry("10.13.0.1", LAN, 1, false, is_wireless),
            ];
            for host in ["[fe80::1%7]:1", "[fe80::1]:1", "10.13.0.1:1"] {
                assert_eq!(is_router(host, &table), forwards && !is_wireless, "{host}");
            }
        }
    }

    #[test]
    fn a_mesh_interface_vouches_only_for_its_link_local_addresses() {
        let table =
            [entry("fe80::1", RADIO, 1, true, false), entry("10.14.0.9", RADIO, 1, false, false)];
        assert!(is_router("[fe80::2%5]:1", &[]) && is_router("[fe80::1]:1", &table));
        assert!(!is_router("10.14.0.9:1", &table) && !is_router("[fd00::9]:1", &table));
    }

    #[test]
    fn a_visitor_gains_nothing_by_taking_the_address_that_a_router_has_on_the_radio() {
        let table =
            [entry("fe80::1", RADIO, 1, true, false), entry("fe80::1", LAN, 2, false, true)];
        assert!(!is_router("[fe80::1]:1", &table) && !is_router("[fe80::1%7]:1", &table[..1]));
    }
}
