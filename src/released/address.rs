//! Addresses on this machine's interfaces.

use std::net::SocketAddr;

use crate::config::address::{Kernel, host_on, interface_on};

/// The name of a link-local address's interface, or nothing.
pub fn interface(address: &SocketAddr) -> String {
    interface_on(&Kernel, address)
}

/// An address without its port, as `fe80::1%eth0`.
pub fn host(address: &SocketAddr) -> String {
    host_on(&Kernel, address)
}
