//! Keeping up with the machine: its interfaces, its config, and the address that it listens at.

use std::net::SocketAddr;

use super::io::Job;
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
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Survey {
    /// Where the node listens. Its port is 0 for a single command.
    address: SocketAddr,
    links: Vec<(Link, String)>,
    look_at: Instant,
    /// The wait between the survey at `look_at` and the one after it.
    pause: Duration,
}

impl Survey {
    pub fn start(address: SocketAddr, node: &mut Node, out: &mut Output, now: Instant) -> Self {
        let look_at = now + FIRST_PAUSE;
        let survey = Self { address, links: Vec::new(), look_at, pause: FIRST_PAUSE };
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
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
            node.catch_up(now);
            self.look(node, out, now);
        }
    }

    /// Gives the protocol the config again, since its addresses may name interfaces, and starts a survey
    /// job.
    fn look(&self, node: &mut Node, out: &mut Output, now: Instant) {
        let (options, machine) = (node.settings.options(), &*node.machine);
        let parse = |peer: &String| address::parse(machine, peer, options.port).ok();
        let settings = ProtocolSettings {
            port: self.address.port(),
            credentials: options.credentials.clone(),
            peers: options.peers.iter().filter_map(parse).collect(),
        };
        // Multicast reaches only a socket that is bound to no address.
        let discovers = self.address.is_ipv6() && self.address.ip().is_unspecified();
        let wanted = discovers.then(|| options.interfaces.clone());
        node.protocol.apply(settings, now);
        out.run(Job::Survey(wanted));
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
