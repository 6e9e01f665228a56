//! Letting routers in, and keeping visitors out. A job finds out which a host is, and this part remembers it.

use std::net::{IpAddr, SocketAddr};

use super::io::Job;
use super::output::Output;
use crate::time::{Duration, Instant};
use crate::visitors::Mesh;

/// The most hosts that are remembered, enough for a large cloud, and the most that one job asks.
const MAX_HOSTS: usize = 1024;
const MAX_ASKED: usize = 64;
/// When a visitor is asked again. It may be a router whose answers were lost.
const RETRY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Router,
    /// The instant is when it was asked.
    Visitor(Instant),
    Pending,
}

#[derive(Default)]
pub struct Gate {
    /// Set while this node serves visitors.
    pub mesh: Option<Mesh>,
    /// The hosts that the config and the discovery helper name.
    pub named: Vec<IpAddr>,
    /// Each without its port, and oldest first.
    hosts: Vec<(SocketAddr, Verdict)>,
    /// The hosts that the running job asks.
    asked: Vec<SocketAddr>,
}

impl Gate {
    pub fn judge(&mut self, mut host: SocketAddr, now: Instant) -> Verdict {
        if self.mesh.as_ref().is_none_or(|mesh| mesh.vouches_for(&host))
            || self.named.contains(&host.ip())
        {
            return Verdict::Router;
        }
        host.set_port(0);
        if let Some((_, verdict)) = self.hosts.iter_mut().find(|(known, _)| *known == host) {
            if matches!(*verdict, Verdict::Visitor(since) if now > since + RETRY) {
                *verdict = Verdict::Pending;
            }
            return *verdict;
        }
        if self.hosts.len() == MAX_HOSTS {
            // A visitor can make up any number of addresses, which must not push the routers out.
            self.hosts.remove(
                self.hosts.iter().position(|known| known.1 != Verdict::Router).unwrap_or(0),
            );
        }
        self.hosts.push((host, Verdict::Pending));
        Verdict::Pending
    }

    /// Starts a job for the hosts that wait, unless one runs.
    pub fn advance(&mut self, out: &mut Output) {
        let Some(mesh) = self.mesh.as_ref().filter(|_| self.asked.is_empty()) else { return };
        for (host, _) in
            self.hosts.iter().filter(|known| known.1 == Verdict::Pending).take(MAX_ASKED)
        {
            self.asked.push(*host);
        }
        if !self.asked.is_empty() {
            out.run(Job::Vet(self.asked.clone(), mesh.clone()));
        }
    }

    /// Takes the job's result, and returns one of the visitors that it has found.
    pub fn vetted(&mut self, routers: &[SocketAddr], now: Instant) -> Option<SocketAddr> {
        let asked = std::mem::take(&mut self.asked);
        for (host, verdict) in self.hosts.iter_mut().filter(|known| asked.contains(&known.0)) {
            *verdict = if routers.contains(host) { Verdict::Router } else { Verdict::Visitor(now) };
        }
        asked.into_iter().find(|host| !routers.contains(host))
    }
}
