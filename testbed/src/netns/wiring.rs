//! The links. Each is a bridge in the testbed's own namespace, with a veth to each of its nodes, so
//! a node cannot tell a cut from a silent neighbour, as on the air.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use rtnetlink::packet_route::link::{InfoData, InfoVeth, LinkAttribute};
use rtnetlink::{Handle, LinkBridge, LinkUnspec, LinkVeth};

use super::namespace::{Namespace, sysctl, tool};
use crate::backend::Conditions;
use crate::data::Flows;

/// The interface group of the bridges and their ports.
const GROUP: u32 = 1;
/// The header that nftables does not count.
const ETHERNET: u64 = 14;

/// Talks to the kernel about the calling thread's network namespace.
pub fn netlink<T>(work: impl AsyncFnOnce(Handle) -> Result<T>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        work(handle).await
    })
}

async fn index_of(handle: &Handle, name: &str) -> Result<u32> {
    let link = handle.link().get().match_name(name.to_owned()).execute().try_next().await?;
    Ok(link.with_context(|| format!("there is no interface {name}"))?.header.index)
}

/// Brings interfaces of the calling thread's namespace up or down.
pub fn set_up(names: &[String], up: bool) -> Result<()> {
    netlink(async |handle| {
        for name in names {
            let link = LinkUnspec::new_with_name(name);
            let link = if up { link.up() } else { link.down() };
            handle.link().set(link.build()).execute().await?;
        }
        Ok(())
    })
}

/// Gives the calling thread's namespace a loopback interface with an address to be routed to.
pub fn set_up_loopback(address: Ipv6Addr) -> Result<()> {
    set_up(&["lo".into()], true)?;
    netlink(async |handle| {
        let index = index_of(&handle, "lo").await?;
        Ok(handle.address().add(index, address.into(), 128).execute().await?)
    })
}

/// One node's place on one link.
#[derive(Clone, Debug)]
pub struct Port {
    pub link: usize,
    pub node: usize,
    /// What the node calls it.
    pub interface: String,
    /// The link's other nodes.
    pub others: Vec<usize>,
    /// Whether the link is a shared `br-lan`.
    pub is_cloud: bool,
}

impl Port {
    /// What a router's network scripts call such a link. `has_vlans` says that of a node.
    pub fn kind(&self, has_vlans: impl Fn(usize) -> bool) -> &'static str {
        match self.others.iter().all(|node| has_vlans(*node)) {
            _ if self.is_cloud => "lan",
            true => "vlan",
            false => "plain",
        }
    }

    /// The name of its other end, on the bridge.
    fn outer(&self) -> String {
        format!("l{}n{}", self.link, self.node)
    }

    /// Makes the veth. The node's end is left down.
    pub fn plug(&self, namespace: &Namespace) -> Result<()> {
        let [link, node] = [self.link, self.node].map(|index| (index as u16).to_be_bytes());
        // Without segmentation offload, loss and byte counts apply to real packets.
        let inner = LinkUnspec::new_with_name(&self.interface)
            .address(vec![2, 0, node[0], node[1], link[0], link[1]])
            .append_extra_attribute(LinkAttribute::GsoMaxSegs(1))
            .setns_by_fd(namespace.network());
        netlink(async |handle| {
            let veth = LinkVeth::new(&self.outer(), &self.interface)
                .set_info_data(InfoData::Veth(InfoVeth::Peer(inner.build())))
                .controller(index_of(&handle, &format!("l{}", self.link)).await?);
            Ok(handle.link().add(veth.link_group(GROUP).up().build()).execute().await?)
        })
    }

    pub fn unplug(&self) -> Result<()> {
        netlink(async |handle| {
            Ok(handle.link().del(index_of(&handle, &self.outer()).await?).execute().await?)
        })
    }

    /// Takes the port off its bridge, or puts it back.
    pub fn set_cut(&self, cut: bool) -> Result<()> {
        netlink(async |handle| {
            let bridge = index_of(&handle, &format!("l{}", self.link)).await?;
            let port = LinkUnspec::new_with_name(&self.outer());
            let port = if cut { port.nocontroller() } else { port.controller(bridge) };
            Ok(handle.link().set(port.build()).execute().await?)
        })
    }

    /// Drops a share of what the node sends, and what is too large. Many kernels have no netem, so nftables does it.
    pub fn set_loss(&self, conditions: &Conditions) -> Result<()> {
        let name = self.outer();
        let rule = |matching: &str, percent: u8| match percent {
            0 => String::new(),
            100 => format!("{matching} drop\n"),
            _ => format!("{matching} numgen random mod 100 < {percent} drop\n"),
        };
        // Without neighbour solicitations, IPv6 would have no unicast either.
        let large = format!("meta length > {}", conditions.mtu);
        let rules = rule(&large, if conditions.mtu == 0 { 0 } else { 100 })
            + &rule("", conditions.loss)
            + "ether daddr & ff:ff:ff:00:00:00 == 33:33:ff:00:00:00 accept\n"
            + &rule(
                "ether daddr & 01:00:00:00:00:00 != 00:00:00:00:00:00",
                conditions.multicast_loss,
            );
        let script = format!(
            "add table netdev {name}\ndelete table netdev {name}\ntable netdev {name} {{\n\
             chain sent {{\ntype filter hook ingress device {name} priority 0\n{rules}}}\n}}\n"
        );
        tool("nft", &["-f", "-"], &script)
    }

    /// Limits what the node receives, with half a second of queue.
    pub fn set_rate(&self, kbit: u32) -> Result<()> {
        let queue = match kbit {
            0 => "pfifo".into(),
            _ => format!("tbf rate {kbit}kbit burst {} latency 500ms", kbit.max(3200)),
        };
        tool("tc", &["-batch", "-"], &format!("qdisc replace dev {} root {queue}\n", self.outer()))
    }
}

pub fn make_bridges(links: usize) -> Result<()> {
    // The bridges must not speak on the links themselves.
    sysctl("ipv6/conf/default/disable_ipv6", "1")?;
    netlink(async |handle| {
        for link in 0..links {
            let bridge = LinkBridge::new(&format!("l{link}")).mcast_snooping(false).up();
            handle
                .link()
                .add(bridge.link_group(GROUP).build())
                .execute()
                .await
                .context("cannot make a bridge")?;
        }
        Ok(())
    })
}

/// Removes every bridge and port at once, so that another mesh can have their names.
pub fn remove_all() -> Result<()> {
    netlink(async |handle| {
        let mut request = handle.link().del(0);
        request.message_mut().attributes.push(LinkAttribute::Group(GROUP));
        Ok(request.execute().await?)
    })
}

/// Removes the interfaces that programs have made in the calling thread's namespace.
pub fn remove_all_but(ports: &[&str]) -> Result<()> {
    netlink(async |handle| {
        for link in handle.link().get().execute().try_collect::<Vec<_>>().await? {
            let is_port = |attribute: &LinkAttribute| matches!(attribute, LinkAttribute::IfName(name) if ports.contains(&name.as_str()));
            if !link.attributes.iter().any(is_port) {
                // The kernel keeps its own, and has removed those that lay on an earlier one.
                let _ = handle.link().del(link.header.index).execute().await;
            }
        }
        Ok(())
    })
}

/// The link and the node of a port, by the name of its end on the bridge.
pub fn port_named(name: &str) -> Option<(usize, usize)> {
    let (link, node) = name.strip_prefix('l')?.split_once('n')?;
    link.parse().ok().zip(node.parse().ok())
}

/// The bytes and the packets that each existing port's node has sent, by link and node.
pub fn sent() -> Result<BTreeMap<(usize, usize), [u64; 2]>> {
    let row = |line: &str| {
        let (name, counters) = line.trim_start().split_once(':')?;
        let mut counters = counters.split_whitespace();
        let mut next = || counters.next()?.parse().ok();
        Some((port_named(name)?, [next()?, next()?]))
    };
    Ok(std::fs::read_to_string("/proc/self/net/dev")?.lines().filter_map(row).collect())
}

/// Has nftables count what these ports' nodes send, and to whom.
pub fn count_flows<'a>(ports: impl Iterator<Item = &'a Port>) -> Result<()> {
    let chain = |port: &Port| {
        format!(
            "chain {0} {{\ntype filter hook ingress device {0} priority 0\n\
             update @pairs {{ ether saddr . ether daddr counter }}\n}}\n",
            port.outer()
        )
    };
    let set = "set pairs {\ntype ether_addr . ether_addr\nflags dynamic\nsize 1000000\n}\n";
    let chains: String = ports.map(chain).collect();
    tool("nft", &["-f", "-"], &format!("table netdev flows {{\n{set}{chains}}}\n"))
}

/// What has been counted since [`count_flows`].
pub fn flows() -> Result<Flows> {
    let listing = Command::new("nft").args(["list", "set", "netdev", "flows", "pairs"]).output()?;
    let mut flows = Flows::new();
    for element in String::from_utf8(listing.stdout)?.split([',', '{']) {
        let words: Vec<_> = element.split_whitespace().collect();
        let [from, ".", to, "counter", "packets", packets, "bytes", bytes, ..] = words[..] else {
            continue;
        };
        // See `Port::plug`.
        let [from, to] = [from, to].map(|mac| u64::from_str_radix(&mac.replace(':', ""), 16));
        let (from, to, packets) = (from?, to?, packets.parse::<u64>()?);
        let node = |mac: u64| usize::from((mac >> 16) as u16);
        let key = (usize::from(from as u16), node(from), (to >> 40 == 2).then(|| node(to)));
        let counts = flows.entry(key).or_default();
        *counts = [counts[0] + bytes.parse::<u64>()? + ETHERNET * packets, counts[1] + packets];
    }
    ensure!(!flows.is_empty(), "nft lists no flows: {}", String::from_utf8_lossy(&listing.stderr));
    Ok(flows)
}
