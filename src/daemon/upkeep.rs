//! Keeping up with the machine: interfaces, the config and the statistics file.

use std::net::SocketAddr;

use super::sockets::Ports;
use super::{Daemon, interfaces};
use crate::config::address;
use crate::notice::Notice;
use crate::route::Addresses;
use crate::state::Millis;
use crate::store::{self, Disk};
use crate::sync::{GROUP, Settings};
use crate::upstream::statistics::Meter;
use crate::{paths, system};

/// How often a quiet daemon looks at its surroundings. babeld gives no sign when it starts.
const ROUND: Millis = 30_000;

pub struct Upkeep {
    look_at: Millis,
    /// The wait before the look after that. It starts short after a change, and doubles.
    pause: Millis,
    statistics_at: Option<Millis>,
}

impl Upkeep {
    pub fn new(now: Millis) -> Self {
        Self { look_at: now + 1000, pause: 1000, statistics_at: None }
    }

    pub fn next(&self) -> Millis {
        self.statistics_at.map_or(self.look_at, |at| at.min(self.look_at))
    }
}

impl Daemon<'_> {
    pub(super) fn keep_up(&mut self) {
        if self.upkeep.look_at <= self.now {
            self.upkeep.look_at = self.now + self.upkeep.pause;
            self.upkeep.pause = (self.upkeep.pause * 2).min(ROUND);
            self.service.refresh(self.now);
            self.look_around();
            self.scan_if_due();
            #[cfg(feature = "upstream-peers")]
            self.schedule_regular_offers();
        }
        if self.upkeep.statistics_at.take_if(|at| *at <= self.now).is_some() {
            self.write_statistics();
        }
    }

    pub(super) fn links_changed(&mut self) {
        if let Some(socket) = &self.link_changes {
            while nix::unistd::read(socket, &mut [0; 64]).is_ok() {}
        }
        (self.upkeep.look_at, self.upkeep.pause) = (self.now, 1000);
    }

    /// Gives the engine the interfaces that are there now, and the config's addresses on them.
    pub(super) fn look_around(&mut self) {
        self.ports.addresses = Addresses::find();
        let options = &self.service.config.options;
        let links = match self.ports.discovers() {
            true => interfaces::find(&options.interfaces, &self.service.root),
            false => Vec::new(),
        };
        let peers = options.peers.iter().filter_map(|peer| address::parse(peer, options.port).ok());
        let settings = Settings {
            port: self.ports.address.port(),
            credentials: options.credentials.clone(),
            peers: peers.collect(),
        };
        self.service.node.engine.configure(settings, self.now);
        if links == self.links {
            return;
        }
        for (link, _) in self.links.iter().filter(|link| !links.contains(link)) {
            // The interface may be gone, and the membership with it.
            let _ = self.ports.beacons.leave_multicast_v6(&GROUP, link.index);
        }
        for (link, name) in links.iter().filter(|link| !self.links.contains(link)) {
            let topic = format!("interface {name}");
            let notice = match self.ports.beacons.join_multicast_v6(&GROUP, link.index) {
                Ok(()) => Notice::Solved(topic),
                Err(error) => Notice::Incident {
                    topic,
                    text: format!("cannot hear peers on {name} ({error}); list fewer interfaces"),
                },
            };
            self.service.notify(notice, self.now);
        }
        if self.service.serving {
            let names: Vec<&str> = links.iter().map(|link| link.1.as_str()).collect();
            let names = if names.is_empty() { "no interface".into() } else { names.join(", ") };
            self.service.notify(Notice::Event(format!("looking for peers on {names}")), self.now);
        }
        let engine = &mut self.service.node.engine;
        engine.interface_names = links.iter().map(|link| (link.0.index, link.1.clone())).collect();
        engine.set_links(links.iter().map(|link| link.0.clone()).collect(), self.now);
        self.links = links;
        self.scan.restart(self.now);
    }

    /// Answers SIGHUP.
    pub(super) fn reload(&mut self) {
        if self.service.reload(true, self.now) {
            let options = &self.service.config.options;
            let address = SocketAddr::new(options.address, options.port);
            let topic = "port".to_owned();
            let notice = match (address != self.ports.address).then(|| Ports::open(address)) {
                Some(Err(error)) => Notice::Problem {
                    topic,
                    text: format!(
                        "{}; still at {} until a restart",
                        error.message, self.ports.address
                    ),
                },
                Some(Ok(ports)) => {
                    (self.ports, self.links) = (ports, Vec::new());
                    self.service.node.engine.set_links(Vec::new(), self.now);
                    Notice::Solved(topic)
                }
                None => Notice::Solved(topic),
            };
            self.service.notify(notice, self.now);
            self.service.notify(Notice::Event("config reloaded".into()), self.now);
        }
        self.service.refresh(self.now);
        self.look_around();
        self.service.owe_all_hooks();
    }

    pub(super) fn record(&mut self, peer: SocketAddr, meter: &Meter) {
        if self.service.serving && self.statistics.record(peer.ip(), meter, system::nanos()) {
            self.upkeep.statistics_at.get_or_insert(self.now + 500);
        }
    }

    pub(super) fn write_statistics(&mut self) {
        let path = self.service.root.join(paths::STATISTICS);
        // Nothing depends on the file, and the next session tries again.
        let _ = store::replace(&mut Disk, &path, self.statistics.render().as_bytes(), false);
    }
}
