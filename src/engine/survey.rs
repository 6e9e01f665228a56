//! Keeping up with the machine: its interfaces, its config, and the address that it listens at.

use std::net::SocketAddr;

use super::context::Context;
use super::io::Job;
use crate::config::address;
use crate::error::Result;
use crate::hooks::schedule::Reason;
use crate::notice::Notice;
use crate::sync::{Link, Settings};
use crate::time::{Duration, Instant};

/// The wait before the next look starts short after a change, since addresses come late, and
/// doubles. It stays finite because babeld gives no sign when it starts.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Survey {
    /// Where the node listens. Its port is 0 for a single command.
    address: SocketAddr,
    links: Vec<(Link, String)>,
    look_at: Instant,
    /// The wait before the look after that.
    pause: Duration,
}

impl Survey {
    pub fn start(address: SocketAddr, cx: &mut Context) -> Self {
        let look_at = cx.now + FIRST_PAUSE;
        let survey = Self { address, links: Vec::new(), look_at, pause: FIRST_PAUSE };
        survey.look(cx);
        survey
    }

    pub fn next_deadline(&self) -> Instant {
        self.look_at
    }

    pub fn links_changed(&mut self, now: Instant) {
        (self.look_at, self.pause) = (now, FIRST_PAUSE);
    }

    pub fn advance(&mut self, cx: &mut Context) {
        if self.look_at <= cx.now {
            (self.look_at, self.pause) = (cx.now + self.pause, (self.pause * 2).min(LONGEST_PAUSE));
            cx.service.catch_up(cx.now);
            self.look(cx);
        }
    }

    /// Gives the protocol the config, whose addresses may name interfaces, and asks for those.
    fn look(&self, cx: &mut Context) {
        let (options, machine) = (&cx.service.config.options, &*cx.service.machine);
        let parse = |peer: &String| address::parse_on(machine, peer, options.port).ok();
        let settings = Settings {
            port: self.address.port(),
            credentials: options.credentials.clone(),
            peers: options.peers.iter().filter_map(parse).collect(),
        };
        // Multicast reaches only a socket that is bound to no address.
        let discovers = self.address.is_ipv6() && self.address.ip().is_unspecified();
        let wanted = discovers.then(|| options.interfaces.clone());
        cx.service.node.protocol.apply(settings, cx.now);
        cx.run(Job::Survey(wanted));
    }

    /// Takes the interfaces that are there now, and returns their links if they have changed.
    pub fn surveyed(&mut self, found: Vec<(Link, String)>, cx: &mut Context) -> Option<Vec<Link>> {
        if found == self.links {
            return None;
        }
        if cx.service.serving {
            let names: Vec<&str> = found.iter().map(|link| link.1.as_str()).collect();
            let names = if names.is_empty() { "no interface".into() } else { names.join(", ") };
            cx.tell(Notice::Event(format!("looking for peers on {names}")));
        }
        let links: Vec<Link> = found.iter().map(|link| link.0.clone()).collect();
        let protocol = &mut cx.service.node.protocol;
        protocol.interface_names =
            found.iter().map(|link| (link.0.index, link.1.clone())).collect();
        protocol.on_links(links.clone(), cx.now);
        self.links = found;
        Some(links)
    }

    pub fn reload(&mut self, cx: &mut Context) {
        if !cx.service.read_config(true, cx.now) {
            return self.reloaded(cx);
        }
        let options = &cx.service.config.options;
        match SocketAddr::new(options.address, options.port) {
            address if address == self.address => self.listening(Ok(address), cx),
            address => cx.run(Job::Listen(address)),
        }
    }

    /// Goes on with a reload, once it is known where the node listens.
    pub fn listening(&mut self, address: Result<SocketAddr>, cx: &mut Context) {
        let topic = "port".to_owned();
        match address {
            Ok(address) => {
                if std::mem::replace(&mut self.address, address) != address {
                    self.links.clear();
                    cx.service.node.protocol.on_links(Vec::new(), cx.now);
                }
                cx.tell(Notice::Solved(topic));
            }
            Err(error) => {
                let text = format!("{}; still at {} until a restart", error.message, self.address);
                cx.tell(Notice::Problem { topic, text });
            }
        }
        cx.tell(Notice::Event("config reloaded".into()));
        self.reloaded(cx);
    }

    fn reloaded(&self, cx: &mut Context) {
        cx.service.catch_up(cx.now);
        self.look(cx);
        cx.service.owe_all_hooks_for(Reason::Reload);
    }
}
