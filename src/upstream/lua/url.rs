//! The URLs of Lua peers.

use std::net::SocketAddr;

use crate::codec::address;
use crate::codec::address::Interfaces;
use crate::entry::{Kind, TypeId};
use crate::error::Result;

/// Whether a peer is given as a URL, and not as an address.
pub fn is_url(peer: &str) -> bool {
    peer.starts_with("http://") || peer.starts_with("https://")
}

/// The host of a URL, if it is an address, with `port` in place of its own.
pub fn host_on(interfaces: &dyn Interfaces, url: &str, port: u16) -> Result<SocketAddr> {
    let mut host = address::parse(interfaces, url.split('/').nth(2).unwrap_or_default(), port)?;
    host.set_port(port);
    Ok(host)
}

/// The URL of a type at an endpoint. The config has one list for both kinds of type, so either of
/// the two usual endpoints stands for both.
pub fn below(endpoint: &str, id: &TypeId) -> String {
    let (endpoint, name) = (endpoint.trim_end_matches('/'), id.name());
    let suffix = if id.kind() == Kind::Multiwriter { "-multiwriter" } else { "" };
    match endpoint.trim_end_matches("-multiwriter") {
        usual if usual.ends_with("/shared-state") => format!("{usual}{suffix}/{name}"),
        _ => format!("{endpoint}/{name}"),
    }
}

/// The URL of a type on the neighbour at `address`.
pub fn of_neighbour(interfaces: &dyn Interfaces, address: &SocketAddr, id: &TypeId) -> String {
    let host = address::host_on(interfaces, address);
    let host = if address.is_ipv6() { format!("[{host}]") } else { host };
    below(&format!("http://{host}/cgi-bin/shared-state"), id)
}
