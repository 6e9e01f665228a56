//! Which interfaces to look for peers on. It reads `/proc` and `/sys`, which unlike netlink dumps
//! also work for a big-endian program under qemu-user.

use std::fs;

use super::route::ANYGW;
use super::system::read;
use super::{program, system};
use crate::codec::address::Interfaces;
use crate::config::uci;
use crate::machine::Hardware;
use crate::paths::Root;
use crate::sync::Link;
use crate::visitors::Mesh;

/// In `/proc/net/if_inet6`: the scope of a link-local address, and the flag of one that is still
/// being checked for duplicates.
const LINK_LOCAL: &str = "20";
const TENTATIVE: u32 = 0x40;
const IFF_MULTICAST: u32 = 0x1000;
/// The bridge of the access points, the Ethernet ports and the batman-adv cloud.
const LAN: &str = "br-lan";
/// A file that every LibreMesh image has.
const LIBREMESH: &str = "etc/config/lime-defaults";
/// The groups that routing daemons join on each of their interfaces: `ff02::1:6` for Babel
/// (RFC 8966, section 5), and `ff02::6d` for OLSR over IPv6 and OLSRv2 (RFC 5498, section 4).
const GROUPS: [&str; 2] = ["ff020000000000000000000000010006", "ff02000000000000000000000000006d"];
/// The UDP ports of bmx6 and bmx7, 6240 and 6270, which bind a socket to each interface's address.
const BMX_PORTS: [&str; 2] = ["1860", "187E"];
/// What the init scripts of babeld and olsrd write, with `interface NAME` lines.
const WRITTEN: [&str; 3] = ["var/etc/babeld.conf", "var/etc/olsrd.conf", "var/etc/olsrd6.conf"];
/// The UCI configs that name interfaces, as devices or as sections of `network`.
const CONFIGS: [&str; 5] = ["bmx6", "bmx7", "olsrd", "olsrd6", "olsrd2"];
/// The ends of the VLANs that LibreMesh makes for bmx6, OLSR, OLSR over IPv6, OLSRv2 and bmx7.
const VLANS: [&str; 5] = ["_13", "_14", "_15", "_16", "_18"];

/// The interfaces that routing daemons' configs name.
fn configured(root: &Root) -> Vec<String> {
    let sections = |name| uci::parse(&read(root.join("etc/config").join(name))).unwrap_or_default();
    let mut names: Vec<String> = Vec::new();
    let devices = |section: &uci::Section| -> Vec<String> {
        let options = ["dev", "device", "interface", "ifname"].into_iter();
        options.flat_map(|name| section.words(name)).map(|(_, word)| word.into()).collect()
    };
    for section in CONFIGS.into_iter().flat_map(sections) {
        if section.get("ignore").is_none_or(|ignore| ignore.value != "1") {
            names.append(&mut devices(&section));
        }
    }
    for section in if names.is_empty() { Vec::new() } else { sections("network") } {
        if section.kind == "interface" && names.contains(&section.name) {
            names.append(&mut devices(&section));
        }
    }
    for text in WRITTEN.map(|path| read(root.join(path))) {
        for mut words in text.lines().map(str::split_ascii_whitespace) {
            if words.next().is_some_and(|word| word.eq_ignore_ascii_case("interface")) {
                names.extend(words.map(|word| word.trim_matches('"').into()));
            }
        }
    }
    names
}

/// An address of `if_inet6` as `udp6` spells it: in words of the machine's byte order.
fn in_words(address: &str) -> String {
    let word = |start| hex(address.get(start..start + 8).unwrap_or_default()).to_be().to_be_bytes();
    hex::encode([0, 8, 16, 24].map(word).as_flattened()).to_ascii_uppercase()
}

fn hex(text: &str) -> u32 {
    u32::from_str_radix(text.trim_ascii().trim_start_matches("0x"), 16).unwrap_or(u32::MAX)
}

/// What the interfaces are for.
pub struct Found {
    /// Where to look for peers, with the names.
    pub links: Vec<(Link, String)>,
    /// Set on a router that serves visitors: it is LibreMesh's, or has `br-lan` beside a routing protocol.
    pub mesh: Option<Mesh>,
}

/// The links are the `wanted` interfaces that are ready. Without any wanted, they are `br-lan` and
/// those of the routing protocols or, where there are none, all. [`ANYGW`] is never one.
pub fn find(wanted: &[String], root: &Root) -> Found {
    let (groups, sockets, routed) =
        (read("/proc/net/igmp6"), read("/proc/net/udp6"), configured(root));
    let (mut all, mut for_routing, mut has_routing) = (Vec::new(), Vec::new(), false);
    let mut mesh = Mesh { interfaces: Vec::new(), lan: Kernel.index(LAN).unwrap_or(0) };
    for line in read("/proc/net/if_inet6").lines() {
        let fields: Vec<&str> = line.split_ascii_whitespace().collect();
        let [address, index, _, LINK_LOCAL, flags, name] = fields[..] else { continue };
        let mentions = |text: &str, words: [&str; 2]| {
            text.lines().any(|line| {
                words.iter().all(|word| line.split_ascii_whitespace().any(|w| w == *word))
            })
        };
        let master = fs::read_link(format!("/sys/class/net/{name}/master")).unwrap_or_default();
        let routes = name.starts_with("bat")
            || master
                .file_name()
                .is_some_and(|master| master.as_encoded_bytes().starts_with(b"bat"))
            || GROUPS.iter().any(|group| mentions(&groups, [name, group]))
            || BMX_PORTS
                .iter()
                .any(|port| mentions(&sockets, [&format!("{}:{port}", in_words(address)); 2]))
            || VLANS.iter().any(|vlan| name.ends_with(vlan))
            || routed.iter().any(|known| known == name);
        has_routing |= routes;
        let link = (
            Link { index: hex(index), cloud: name == LAN || name.starts_with("bat") },
            name.to_owned(),
        );
        let is_wanted = wanted.contains(&link.1);
        if (routes || is_wanted || is_mesh_radio(name)) && !link.0.cloud && name != ANYGW {
            mesh.interfaces.push(link.0.index);
        }
        // A tunnel such as WireGuard's lacks the flag, and carries multicast all the same.
        let multicasts = routes
            || is_wanted
            || hex(&read(format!("/sys/class/net/{name}/flags"))) & IFF_MULTICAST != 0;
        let allowed = name != ANYGW && (wanted.is_empty() || is_wanted);
        if hex(flags) & TENTATIVE == 0 && multicasts && allowed && !all.contains(&link) {
            // The kernel's order varies; the engine's must not.
            let place = |links: &[(Link, String)]| {
                links.partition_point(|other| other.0.index < link.0.index)
            };
            if routes || name == LAN {
                for_routing.insert(place(&for_routing), link.clone());
            }
            all.insert(place(&all), link.clone());
        }
    }
    // LibreMesh's config is there from the start, and its interfaces come one by one.
    let serves_visitors = root.join(LIBREMESH).exists()
        || (mesh.lan != 0
            && (has_routing || Kernel.index(ANYGW).is_some() || Kernel.index("bat0").is_some()));
    let links = if wanted.is_empty() && (has_routing || mesh.lan != 0) { for_routing } else { all };
    Found { links, mesh: serves_visitors.then_some(mesh) }
}

/// LibreMesh calls its radios' interfaces after their modes.
pub fn is_mesh_radio(name: &str) -> bool {
    name.contains("mesh") || name.contains("adhoc")
}

/// The machine's MAC addresses, with those of real devices first.
pub fn hardware() -> Hardware {
    let (mut addresses, mut lasting) = (Vec::new(), 0);
    for interface in program::listed("/sys/class/net".as_ref()) {
        let address = read(interface.join("address"));
        if address.len() != "00:00:00:00:00:00\n".len()
            || address.starts_with("00:00:00")
            || interface.ends_with(ANYGW)
        {
            continue;
        }
        // The kernel's NET_ADDR_PERM and NET_ADDR_SET. netifd sets what the board's flash says.
        if interface.join("device").exists()
            && read(interface.join("addr_assign_type")).starts_with(['0', '3'])
        {
            addresses.insert(lasting, address);
            lasting += 1;
        } else {
            addresses.push(address);
        }
    }
    if addresses.is_empty() {
        addresses.push(system::boot_id().to_string());
    }
    Hardware { addresses, is_lasting: lasting > 0 }
}

/// The interfaces of the machine that this program runs on.
pub struct Kernel;

impl Interfaces for Kernel {
    fn index(&self, name: &str) -> Option<u32> {
        nix::net::if_::if_nametoindex(name).ok()
    }

    fn name(&self, index: u32) -> Option<String> {
        Some(nix::net::if_::if_indextoname(index).ok()?.to_string_lossy().into())
    }
}
