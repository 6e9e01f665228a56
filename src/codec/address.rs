//! Parsing and printing peers' addresses in the forms that people write.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use crate::error::{Error, Result, excerpt, exit};

/// The names of a machine's interfaces.
pub trait Interfaces {
    /// The index of the interface with that name.
    fn index(&self, name: &str) -> Option<u32>;
    /// The name of the interface with that index.
    fn name(&self, index: u32) -> Option<String>;
}

/// Reads `192.0.2.1`, `fe80::1%eth0`, `192.0.2.1:3490` or `[fe80::1%eth0]:3490`, and also the
/// `ipv6://[fe80::1%25eth0]:3490` that `discover` prints.
pub fn parse(interfaces: &dyn Interfaces, text: &str, default_port: u16) -> Result<SocketAddr> {
    let bad = |cause: &str| {
        Error::new(exit::BAD_ADDRESS, format!("bad peer address {}: {cause}", excerpt(text)))
    };
    let bare = text.strip_prefix("ipv6://").unwrap_or(text);
    let (host, port) = match bare.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, "")) => (host, None),
        Some((host, rest)) => (host, Some(rest.strip_prefix(':').unwrap_or_default())),
        None => match bare.split_once(':').filter(|(_, port)| !port.contains(':')) {
            Some((host, port)) => (host, Some(port)),
            None => (bare, None),
        },
    };
    let port = port.map_or(Ok(default_port), str::parse).map_err(|_| bad("the port is wrong"))?;
    let (ip, zone) = host.split_once('%').unwrap_or((host, ""));
    let ip: IpAddr = ip.parse().map_err(|_| bad("use an IP address such as fe80::1%br-lan"))?;
    match ip.to_canonical() {
        IpAddr::V6(ip) if ip.is_unicast_link_local() => {
            // In a URL the percent sign is itself escaped.
            let scope =
                interfaces.index(zone).or_else(|| interfaces.index(zone.strip_prefix("25")?));
            let scope = scope.or_else(|| zone.parse().ok());
            let scope = scope.ok_or_else(|| bad("it needs an existing interface after a %"))?;
            Ok(SocketAddrV6::new(ip, port, 0, scope).into())
        }
        ip => Ok(SocketAddr::new(ip, port)),
    }
}

/// RFC 1035, section 2.3.4, with the dots.
const MAX_HOST_NAME: usize = 254;

/// Splits `gateway.example` or `gateway.example:3490`. It returns none for an address, even a mistyped one.
pub fn host_name(text: &str, default_port: u16) -> Option<(&str, u16)> {
    let (name, port) = match text.split_once(':') {
        Some((name, port)) => (name, port.parse().ok()?),
        None => (text, default_port),
    };
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    let last_label = name.trim_end_matches('.').rsplit('.').next()?;
    let is_name = !name.starts_with('-')
        && name.len() <= MAX_HOST_NAME
        && name.bytes().all(is_allowed)
        && last_label.bytes().any(|byte| byte.is_ascii_alphabetic());
    is_name.then_some((name, port))
}

/// The name of a link-local address's interface. It is empty for any other address.
pub fn interface_on(interfaces: &dyn Interfaces, address: &SocketAddr) -> String {
    match scope(address) {
        0 => String::new(),
        index => interfaces.name(index).unwrap_or_else(|| index.to_string()),
    }
}

/// An address without its port, as `fe80::1%eth0`.
pub fn host_on(interfaces: &dyn Interfaces, address: &SocketAddr) -> String {
    match interface_on(interfaces, address).as_str() {
        "" => address.ip().to_string(),
        name => format!("{}%{name}", address.ip()),
    }
}

/// Turns an IPv4-mapped address, as a dual-stack socket reports it, into a plain IPv4 address.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        IpAddr::V4(ip) => (ip, address.port()).into(),
        IpAddr::V6(ip) => SocketAddrV6::new(ip, address.port(), 0, scope(&address)).into(),
    }
}

/// The link-local address that a router makes of its MAC address (RFC 4291, appendix A).
pub fn link_local([a, b, c, d, e, f]: [u8; 6]) -> std::net::Ipv6Addr {
    [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f].into()
}

/// The interface index of a link-local address, or 0.
pub fn scope(address: &SocketAddr) -> u32 {
    match address {
        SocketAddr::V6(address) => address.scope_id(),
        SocketAddr::V4(_) => 0,
    }
}
