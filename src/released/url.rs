//! URLs on this machine's interfaces.

use std::net::SocketAddr;

use crate::config::address::Kernel;
use crate::error::Result;
use crate::state::TypeId;
use crate::upstream::url::{host_on, of_neighbour};

/// The host of a URL, if it is an address, with `port` in place of its own.
pub fn host(url: &str, port: u16) -> Result<SocketAddr> {
    host_on(&Kernel, url, port)
}

/// The URL of a type on the neighbour at `address`.
pub fn at(address: &SocketAddr, id: &TypeId) -> String {
    of_neighbour(&Kernel, address, id)
}
