//! The `options` section of the config.

use std::net::{IpAddr, Ipv6Addr};

use super::uci::{Section, Setting, fault};
use crate::codec::address;
use crate::codec::address::Interfaces;
use crate::codec::binary::hash;
use crate::entry::limits::{MAX_AUTHOR, MAX_TTL};
use crate::entry::{Kind, TypeId};
use crate::error::Result;
use crate::state::{Limits, TypeOptions};
use crate::sync::{CommunityKey, Credential, PORT};

/// What the `options` section may hold.
pub const NAMES: [&str; 20] = [
    "address",
    "port",
    "hostname",
    "interface",
    "peer",
    "candidates",
    "key",
    "accept_key",
    "accept_keyless",
    "upstream_peers",
    "hook_timeout",
    "max_types",
    "max_state_kib",
    "quota",
    "keep",
    "read_only",
    "admin_key",
    "community",
    "observer",
    "allow_from",
];

/// What peers that run upstream's programs may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing.
    Off,
    /// Take this node's entries.
    Read,
    /// Take them, and give theirs.
    Write,
}

/// The `options` section.
#[derive(Clone, PartialEq, Eq)]
pub struct Options {
    /// The address to listen on. Only `::` allows discovery.
    pub address: IpAddr,
    /// The port of beacons and sessions.
    pub port: u16,
    /// The author of writes, in place of the system's hostname.
    pub hostname: Option<String>,
    /// The interfaces to find peers on, in place of the default choice.
    pub interfaces: Vec<String>,
    /// Addresses or host names of peers. An interface in one may not exist yet, so they stay text.
    pub peers: Vec<String>,
    /// URLs of Lua peers, without the type.
    pub candidates: Vec<String>,
    /// Hosts that are let in although they are not routers, and that are never dialled.
    pub allowed: Vec<String>,
    /// A hash of the community's name, or 0 without one.
    pub community: u64,
    /// What lets a native peer in, the preferred first.
    pub credentials: Vec<Credential>,
    /// What upstream peers may do.
    pub upstream: Access,
    /// Seconds that a hook may run.
    pub hook_timeout: u32,
    /// How much the node holds.
    pub limits: Limits,
    /// Whether the config sets the state limit, which then does not follow the memory that is available.
    pub has_state_limit: bool,
    /// The quotas, `list keep`, `option read_only` and `option observer`.
    pub types: TypeOptions,
    /// The administrators' public keys, in hexadecimal.
    pub admins: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            address: Ipv6Addr::UNSPECIFIED.into(),
            port: PORT,
            hostname: None,
            interfaces: Vec::new(),
            peers: Vec::new(),
            candidates: Vec::new(),
            allowed: Vec::new(),
            community: 0,
            credentials: vec![None],
            upstream: Access::Write,
            hook_timeout: 30 * 60,
            limits: Limits::default(),
            has_state_limit: false,
            types: TypeOptions::default(),
            admins: Vec::new(),
        }
    }
}

impl Options {
    pub fn read(section: &Section) -> Result<Self> {
        let mut options = Self::default();
        let mut key = None;
        let mut second_key = None;
        let mut accepts_keyless = false;
        let mut upstream = None;
        for Setting { name, value, line, list } in &section.settings {
            let statement = if *list { "list" } else { "option" };
            let wrong =
                |advice: &str| fault(*line, &format!("{statement} {name} is wrong: {advice}"));
            let number = |least: u32, most: u32| {
                let number = value.trim_ascii().parse().ok().filter(|n| (least..=most).contains(n));
                number.ok_or_else(|| wrong(&format!("use a number from {least} to {most}")))
            };
            let secret = || CommunityKey::parse(value).map_err(|error| wrong(&error.message));
            let switch = || boolean(value).ok_or_else(|| wrong("use 1 or 0"));
            match name.as_str() {
                "address" => {
                    options.address = value.parse().map_err(|_| wrong("use an IP address"))?
                }
                "port" => options.port = number(1, u16::MAX.into())? as u16,
                "hostname" if value.len() > MAX_AUTHOR => return Err(wrong("it is too long")),
                "hostname" => options.hostname = Some(value.clone()),
                "key" => key = Some(secret()?),
                "accept_key" => second_key = Some(secret()?),
                "accept_keyless" => accepts_keyless |= switch()?,
                "upstream_peers" => {
                    upstream = Some(access(value).ok_or_else(|| wrong("use write, read or off"))?)
                }
                "hook_timeout" => options.hook_timeout = number(1, MAX_TTL)?,
                "max_types" => options.limits.types = number(1, 1024)? as usize,
                "max_state_kib" => {
                    options.limits.bytes = number(1, MAX_KIB)? as usize * 1024;
                    options.has_state_limit = true;
                }
                "community" => options.community = hash(value.trim_ascii().as_bytes()),
                "observer" => options.types.observes = switch()?,
                "read_only" => options.types.read_only = switch()?,
                // As in OpenWrt's scripts, an option with spaces serves as a list.
                _ => {
                    for word in value.split_ascii_whitespace() {
                        options.add_to_list(name, word).map_err(wrong)?;
                    }
                }
            }
        }
        // Upstream's protocols know neither keys nor communities, and each exchange carries a whole type.
        let is_apart = key.is_some() || options.community != 0 || options.types.observes;
        options.upstream = upstream.unwrap_or(if is_apart { Access::Off } else { Access::Write });
        if options.types.observes && options.upstream != Access::Off {
            let line = section.get("upstream_peers").map_or(0, |setting| setting.line);
            return Err(fault(
                line,
                "an observer cannot serve upstream peers: take this option out",
            ));
        }
        accepts_keyless &= key.is_some();
        options.credentials = vec![key];
        if second_key.is_some() {
            options.credentials.push(second_key);
        }
        if accepts_keyless {
            options.credentials.push(None);
        }
        Ok(options)
    }

    /// Whether `option key` is set.
    pub fn has_key(&self) -> bool {
        self.credentials[0].is_some()
    }

    /// Every host that the config names, as an address or a host name, perhaps with a port.
    pub fn named_hosts(&self) -> Vec<String> {
        let mut hosts = [&self.peers[..], &self.allowed].concat();
        for url in &self.candidates {
            hosts.push(url.split('/').nth(2).unwrap_or_default().into());
        }
        hosts
    }

    /// The error says what the word should look like.
    fn add_to_list(&mut self, list: &str, word: &str) -> std::result::Result<(), &'static str> {
        let is_type = |name: &str| TypeId::new(Kind::Expiring, name).is_ok();
        match list {
            "interface" => self.interfaces.push(word.into()),
            "candidates" => self.candidates.push(word.into()),
            "peer" | "allow_from" => {
                if address::parse(&AnyInterface, word, PORT).is_err()
                    && address::host_name(word, PORT).is_none()
                {
                    return Err(
                        "use a host name, or an address such as 192.0.2.1 or fe80::1%br-lan",
                    );
                }
                if list == "peer" { &mut self.peers } else { &mut self.allowed }.push(word.into());
            }
            "quota" => {
                let (name, kib) = word.split_once('=').unwrap_or_default();
                let kib = kib.parse::<u32>().ok().filter(|kib| *kib <= MAX_KIB && is_type(name));
                self.types.quotas.push((
                    name.into(),
                    kib.ok_or("use TYPE=KIB, such as notes=64")? as usize * 1024,
                ));
            }
            "keep" if is_type(word) && self.types.keeps.add(word) => {}
            "keep" => return Err("use the names of up to 256 types"),
            "admin_key"
                if word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
            {
                self.admins.push(word.to_ascii_lowercase())
            }
            "admin_key" => return Err("use what 'admin keygen' printed"),
            _ => {}
        }
        Ok(())
    }
}

/// The largest state limit or quota, in KiB.
const MAX_KIB: u32 = 1 << 20;

/// A peer's interface may come up later, so any name passes when the config is read.
struct AnyInterface;

impl Interfaces for AnyInterface {
    fn index(&self, name: &str) -> Option<u32> {
        (!name.is_empty()).then_some(1)
    }

    fn name(&self, _: u32) -> Option<String> {
        None
    }
}

/// UCI's words for yes and no.
fn boolean(word: &str) -> Option<bool> {
    match word {
        "1" | "on" | "true" | "yes" | "enabled" => Some(true),
        "0" | "off" | "false" | "no" | "disabled" => Some(false),
        _ => None,
    }
}

fn access(word: &str) -> Option<Access> {
    match word {
        "write" => Some(Access::Write),
        "read" => Some(Access::Read),
        "off" => Some(Access::Off),
        _ => None,
    }
}
