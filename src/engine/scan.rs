//! Finding neighbours that send no beacons, and telling them from those that do.
//!
//! A scan collects hosts from an echo, the administrator's helper and the config's candidates. Each
//! is then asked for a beacon, twice. Whoever stays silent may be running upstream's programs.

use std::net::SocketAddr;

use super::io::{Findings, Job, Search};
use super::network::Network;
use super::output::Output;
use crate::codec::address;
use crate::config::Access;
use crate::node::Node;
use crate::notice::Notice;
use crate::paths;
use crate::sync::{Link, Peer};
use crate::time::{Duration, Instant};
use crate::upstream::TRANSPORTS;
use crate::upstream::lua::url;

/// The waits between echoes after the interfaces change. They can grow long, because upstream nodes also
/// call by themselves. An echo goes out with the next survey, so the second wait is chosen to end well
/// between two surveys.
const PAUSES: [Duration; 4] = [
    Duration::from_secs(1),
    Duration::from_secs(10),
    Duration::from_mins(5),
    Duration::from_mins(10),
];
/// How old a scan may be for a command, as in upstream's cache. A helper and the name server are asked this often.
const FRESH: Duration = Duration::from_secs(29);
/// How many times a host is asked for a beacon, since one can be lost, and how long it has to answer.
const ASKINGS: u8 = 2;
const ANSWER: Duration = Duration::from_millis(200);
/// The most hosts that are asked. A helper can print any number.
const MAX_HOSTS: usize = 128;

enum Phase {
    Idle,
    Collecting,
    /// The hosts have been asked for a beacon this many times, and have until this instant to answer.
    Asking(u8, Instant),
}

pub struct Scan {
    phase: Phase,
    links: Vec<Link>,
    /// What the last scan found, and when it ended.
    hosts: Vec<SocketAddr>,
    finished: Option<Instant>,
    /// Why the helper failed in the last scan.
    pub fault: Option<String>,
    /// When the next echo is due, and how many there have been since the interfaces changed.
    echo_at: Instant,
    echoes: usize,
}

/// The wait after `echoes` echoes. Every node of a link answers every other node's echo, so after the
/// first two the wait grows with the square of the known `peers`.
fn pause(echoes: usize, peers: usize) -> Duration {
    let crowd = if echoes < 2 { 1 } else { (peers / 4).max(1) as i64 };
    PAUSES[echoes] * (crowd * crowd)
}

fn host_names(node: &Node) -> Vec<String> {
    let mut hosts = node.settings.options().named_hosts();
    hosts.retain(|host| address::host_name(host, 0).is_some());
    hosts
}

impl Scan {
    pub fn new(now: Instant) -> Self {
        Self {
            phase: Phase::Idle,
            links: Vec::new(),
            hosts: Vec::new(),
            finished: None,
            fault: None,
            echo_at: now + PAUSES[0],
            echoes: 0,
        }
    }

    pub fn restart(&mut self, links: Vec<Link>, now: Instant) {
        self.links = links;
        self.echo_at = now + PAUSES[0];
        self.echoes = 0;
        self.finished = None;
    }

    /// Has the next survey start a scan, since the config may name other hosts.
    pub fn outdate(&mut self) {
        self.finished = None;
    }

    pub fn is_running(&self) -> bool {
        !matches!(self.phase, Phase::Idle)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        if let Phase::Asking(_, until) = self.phase { Some(until) } else { None }
    }

    fn is_stale(&self, now: Instant) -> bool {
        self.finished.is_none_or(|finished| now - finished >= FRESH)
    }

    pub fn start_if_due(&mut self, node: &mut Node, out: &mut Output, now: Instant) {
        let echo = self.echo_at <= now;
        let has_sources =
            || node.machine.discovery_helper().is_some() || !host_names(node).is_empty();
        if node.is_daemon && (echo || (self.is_stale(now) && has_sources())) {
            self.start(echo, node, out, now);
        }
    }

    /// Whether the regular scans are enough: the node has a native peer in step, and no helper or
    /// candidates.
    pub fn is_kept_up(&self, node: &Node) -> bool {
        node.is_daemon
            && self.finished.is_some()
            && node.protocol.peers().iter().any(|peer| peer.near && peer.in_step)
            && node.settings.options().candidates.is_empty()
            && node.machine.discovery_helper().is_none()
    }

    /// Starts a scan, unless the last one is recent and succeeded.
    pub fn start_if_stale(&mut self, node: &mut Node, out: &mut Output, now: Instant) {
        if self.is_stale(now) || self.fault.is_some() {
            self.start(true, node, out, now);
        }
    }

    fn start(&mut self, echo: bool, node: &mut Node, out: &mut Output, now: Instant) {
        if self.is_running() || node.is_stopping {
            return;
        }
        if echo {
            self.echoes = (self.echoes + 1).min(PAUSES.len() - 1);
            self.echo_at = now + pause(self.echoes, node.protocol.peers().len());
        }
        let options = node.settings.options();
        let echo = TRANSPORTS && echo && node.upstream_access() != Access::Off;
        let echo = if echo { self.links.clone() } else { Vec::new() };
        out.run(Job::Scan(Search {
            helper: node.machine.discovery_helper(),
            names: host_names(node),
            echo,
            port: options.port,
        }));
        self.phase = Phase::Collecting;
    }

    pub fn found(&mut self, findings: Findings, network: &Network, node: &mut Node, now: Instant) {
        let Findings { listed: mut hosts, hosts: answered, fault, junk, .. } = findings;
        hosts.extend_from_slice(&answered);
        // Without a daemon, the command itself says why the helper failed.
        node.tell(
            Notice::problem_if("helper", fault.clone().filter(|_| node.is_daemon).or(junk)),
            now,
        );
        let (options, machine) = (node.settings.options(), &*node.machine);
        let host = |base: &String| url::host_on(machine, base, options.port).ok();
        hosts.extend(options.candidates.iter().filter_map(host));
        hosts.retain(|host| !network.is_shared(host.ip()));
        hosts.truncate(MAX_HOSTS);
        self.hosts = hosts;
        self.fault = fault;
        self.phase = Phase::Asking(0, now);
    }

    pub fn advance(&mut self, network: &mut Network, node: &mut Node, now: Instant) {
        let Phase::Asking(asked, until) = self.phase else { return };
        if until > now {
            return;
        }
        if asked < ASKINGS && self.ask(network, node, now) {
            self.phase = Phase::Asking(asked + 1, now + ANSWER);
            return;
        }
        self.phase = Phase::Idle;
        self.finished = Some(now);
        for host in &self.hosts {
            if !network.natives.contains(host.ip(), now) {
                network.bridge(node, now, |bridge, local| bridge.found(*host, local));
            }
        }
        network.bridge(node, now, |_, local| local.neighbours.expire(local.now));
        let list = self.list(false, node);
        node.store.publish(&node.root.join(paths::NEIGHBOURS), &list);
    }

    /// Asks the hosts for a beacon, and returns whether any has to be waited for.
    fn ask(&self, network: &Network, node: &mut Node, now: Instant) -> bool {
        // A command without a daemon has yet to hear the answers to its own multicast.
        let mut waits = !node.is_daemon && !self.links.is_empty();
        for host in self.hosts.iter().filter(|host| !network.natives.just_heard(host.ip(), now)) {
            node.protocol.solicit(*host, &node.state);
            waits = true;
        }
        waits
    }

    /// The neighbours, one on each line: as bare addresses, or as the C++ program's `discover` prints
    /// them.
    pub fn list(&self, as_urls: bool, node: &Node) -> String {
        let near = || node.protocol.peers().iter().filter(|peer| peer.near);
        let first = |peer: &Peer| peer.addresses.first().copied();
        let mut all: Vec<SocketAddr> = near().filter_map(first).collect();
        let upstream = node.upstream.hosts.iter().filter(|_| TRANSPORTS);
        for host in self.hosts.iter().chain(upstream.map(|host| &host.address)) {
            let known = near().any(|peer| peer.addresses.contains(host));
            if !known && !all.iter().any(|listed| listed.ip() == host.ip()) {
                all.push(*host);
            }
        }
        let line = |at: &SocketAddr| match (as_urls, address::host_on(&*node.machine, at)) {
            (false, host) => host + "\n",
            (true, host) => {
                let prefix = if at.is_ipv4() { "::ffff:" } else { "" };
                format!("ipv6://[{prefix}{}]:{}\n", host.replace('%', "%25"), at.port())
            }
        };
        all.iter().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routine_echoes_are_rare_in_a_crowd_and_the_first_ones_are_not() {
        let pause = |echoes, peers| pause(echoes, peers).millis();
        assert_eq!([pause(1, 32), pause(3, 0), pause(3, 7)], [10_000, 600_000, 600_000]);
        assert_eq!([pause(3, 8), pause(3, 32)], [4 * 600_000, 64 * 600_000]);
    }
}
