//! Keeping up with the machine: its interfaces, its config, and the address that it listens at.

use std::net::{IpAddr, SocketAddr};

use super::io::{Findings, Job};
use super::output::Output;
use crate::codec::address;
use crate::error::Result;
use crate::hooks::schedule::Reason;
use crate::node::Node;
use crate::node::settings::Take;
use crate::notice::Notice;
use crate::sync::{Link, ProtocolSettings};
use crate::time::{Duration, Instant};

/// The wait between surveys starts short after a change, since an interface gets its addresses late, and
/// then doubles. Surveys never stop, because babeld gives no sign when it starts.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(4);
/// The longest wait of a node that lacks a peer, or that has a name server or a helper to ask.
const SEARCHING_PAUSE: Duration = Duration::from_secs(30);

pub struct Survey {
    /// Where the node listens. Its port is 0 for a single command.
    address: SocketAddr,
    links: Vec<(Link, String)>,
    /// The last addresses that were found for each host name of the config.
    names: Vec<(String, Vec<SocketAddr>)>,
    /// What the discovery helper has last printed.
    listed: Vec<SocketAddr>,
    look_at: Instant,
    /// The wait between the survey at `look_at` and the one after it.
    pause: Duration,
}

impl Survey {
    pub fn start(address: SocketAddr, node: &mut Node, out: &mut Output, now: Instant) -> Self {
        let look_at = now + FIRST_PAUSE;
        let survey = Self {
            address,
            links: Vec::new(),
            names: Vec::new(),
            listed: Vec::new(),
            look_at,
            pause: FIRST_PAUSE,
        };
        survey.look(node, out, now);
        survey
    }

    pub fn next_deadline(&self) -> Instant {
        self.look_at
    }

    pub fn links_changed(&mut self, now: Instant) {
        self.look_at = now;
        self.pause = FIRST_PAUSE;
    }

    pub fn advance(&mut self, node: &mut Node, out: &mut Output, now: Instant) {
        if self.look_at <= now {
            self.look_at = now + self.pause;
            let has_peer = node.protocol.peers().iter().any(|peer| peer.branch);
            let searches =
                !has_peer || !self.names.is_empty() || node.machine.discovery_helper().is_some();
            self.pause =
                (self.pause * 2).min(if searches { SEARCHING_PAUSE } else { LONGEST_PAUSE });
            node.catch_up(now);
            self.look(node, out, now);
        }
    }

    fn addresses(&self, host: &str, node: &Node) -> Vec<SocketAddr> {
        match self.names.iter().find(|(name, _)| name == host) {
            Some((_, addresses)) => addresses.clone(),
            None => {
                Vec::from_iter(address::parse(&*node.machine, host, node.settings.options().port))
            }
        }
    }

    /// The hosts that the administrator has named, in the config or through the discovery helper.
    pub fn named_hosts(&self, node: &Node) -> Vec<IpAddr> {
        let mut all = self.listed.clone();
        for host in node.settings.options().named_hosts() {
            all.append(&mut self.addresses(&host, node));
        }
        all.iter().map(SocketAddr::ip).collect()
    }

    /// Takes the named hosts that a scan has found. A name keeps its addresses while the name server is silent.
    pub fn resolved(&mut self, findings: &mut Findings, node: &mut Node, now: Instant) {
        let (mut names, mut problem) = (std::mem::take(&mut findings.resolved), None);
        for (name, addresses) in names.iter_mut().filter(|(_, addresses)| addresses.is_empty()) {
            *addresses = self.addresses(name, node);
            if addresses.is_empty() && node.settings.options().peers.contains(name) {
                problem = Some(format!(
                    "the peer {name} has no address; check its spelling, and the name server"
                ));
            }
        }
        node.tell(Notice::problem_if("names", problem), now);
        if names != self.names || findings.listed != self.listed {
            self.names = names;
            self.listed = findings.listed.clone();
            self.look_at = now;
        }
    }

    /// Gives the protocol the config again, since its addresses may name interfaces, and starts a survey
    /// job.
    fn look(&self, node: &mut Node, out: &mut Output, now: Instant) {
        let options = node.settings.options();
        let parse = |peer: &String| self.addresses(peer, node).first().copied();
        let settings = ProtocolSettings {
            port: self.address.port(),
            credentials: options.credentials.clone(),
            community: options.community,
            peers: options.peers.iter().filter_map(parse).collect(),
        };
        // Multicast reaches only a socket that is bound to no address.
        let discovers = self.address.is_ipv6() && self.address.ip().is_unspecified();
        let wanted = options.interfaces.clone();
        node.protocol.apply(settings, now);
        out.run(Job::Survey { wanted, discovers });
    }

    /// Takes the interfaces that are there now, and returns their links if they have changed.
    pub fn surveyed(
        &mut self,
        found: Vec<(Link, String)>,
        node: &mut Node,
        now: Instant,
    ) -> Option<Vec<Link>> {
        if found == self.links {
            return None;
        }
        if node.is_daemon {
            let names: Vec<&str> = found.iter().map(|link| link.1.as_str()).collect();
            let names = if names.is_empty() { "no interface".into() } else { names.join(", ") };
            node.tell(Notice::Event(format!("looking for peers on {names}")), now);
        }
        let links: Vec<Link> = found.iter().map(|link| link.0.clone()).collect();
        let protocol = &mut node.protocol;
        protocol.on_links(&found, now);
        self.links = found;
        Some(links)
    }

    pub fn reload(&mut self, node: &mut Node, out: &mut Output, now: Instant) {
        if !node.read_config(Take::Everything, now) {
            return self.reloaded(node, out, now);
        }
        let options = node.settings.options();
        match SocketAddr::new(options.address, options.port) {
            address if address == self.address => self.listening(Ok(address), node, out, now),
            address => out.run(Job::Listen(address)),
        }
    }

    /// Goes on with a reload, once it is known where the node listens.
    pub fn listening(
        &mut self,
        address: Result<SocketAddr>,
        node: &mut Node,
        out: &mut Output,
        now: Instant,
    ) {
        let topic = "port".to_owned();
        match address {
            Ok(address) => {
                if std::mem::replace(&mut self.address, address) != address {
                    self.links.clear();
                    node.protocol.on_links(&[], now);
                }
                node.tell(Notice::Solved(topic), now);
            }
            Err(error) => {
                let text = format!("{}; still at {} until a restart", error.message, self.address);
                node.tell(Notice::Problem { topic, text }, now);
            }
        }
        node.tell(Notice::Event("config reloaded".into()), now);
        self.reloaded(node, out, now);
    }

    fn reloaded(&self, node: &mut Node, out: &mut Output, now: Instant) {
        node.catch_up(now);
        self.look(node, out, now);
        node.owed_hooks.add_all(&node.state.tables, Reason::Reload);
    }
}
