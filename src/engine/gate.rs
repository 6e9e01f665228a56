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
/// When a router is asked again. It is served meanwhile.
const RECHECK: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Router,
    Visitor,
    Pending,
}

struct Host {
    /// Without a port.
    address: SocketAddr,
    verdict: Verdict,
    /// When the verdict was made. There is none while the host waits to be asked.
    judged: Option<Instant>,
}

#[derive(Default)]
pub struct Gate {
    /// Set while this node serves visitors.
    pub mesh: Option<Mesh>,
    /// The hosts that the config and the discovery helper name.
    pub named: Vec<IpAddr>,
    /// Oldest first.
    hosts: Vec<Host>,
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
        if let Some(known) = self.hosts.iter_mut().find(|known| known.address == host) {
            let lasts = if known.verdict == Verdict::Router { RECHECK } else { RETRY };
            if known.judged.take_if(|at| now > *at + lasts).is_some()
                && known.verdict == Verdict::Visitor
            {
                known.verdict = Verdict::Pending;
            }
            return known.verdict;
        }
        if self.hosts.len() == MAX_HOSTS {
            // A visitor can make up any number of addresses, which must not push the routers out.
            self.hosts.remove(
                self.hosts.iter().position(|known| known.verdict != Verdict::Router).unwrap_or(0),
            );
        }
        self.hosts.push(Host { address: host, verdict: Verdict::Pending, judged: None });
        Verdict::Pending
    }

    /// Starts a job for the hosts that wait, unless one runs.
    pub fn advance(&mut self, out: &mut Output) {
        let Some(mesh) = self.mesh.as_ref().filter(|_| self.asked.is_empty()) else { return };
        for host in self.hosts.iter().filter(|host| host.judged.is_none()).take(MAX_ASKED) {
            self.asked.push(host.address);
        }
        if !self.asked.is_empty() {
            out.run(Job::Vet(self.asked.clone(), mesh.clone()));
        }
    }

    /// Takes the job's result, and returns one of the visitors that it has found.
    pub fn vetted(&mut self, routers: &[SocketAddr], now: Instant) -> Option<SocketAddr> {
        let asked = std::mem::take(&mut self.asked);
        for host in self.hosts.iter_mut().filter(|host| asked.contains(&host.address)) {
            host.verdict =
                if routers.contains(&host.address) { Verdict::Router } else { Verdict::Visitor };
            host.judged = Some(now);
        }
        asked.into_iter().find(|host| !routers.contains(host))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_has_stopped_being_a_router_is_turned_away() {
        let (host, start) = ("10.13.0.9:0".parse().unwrap(), Instant::default());
        let mut gate = Gate { mesh: Some(Mesh::default()), ..Gate::default() };
        let mut ask = |routers: &[SocketAddr], now| {
            let meanwhile = gate.judge(host, now);
            gate.advance(&mut Output::default());
            gate.vetted(routers, now);
            [meanwhile, gate.judge(host, now)]
        };
        assert!(ask(&[host], start) == [Verdict::Pending, Verdict::Router]);
        assert!(ask(&[], start + RETRY * 2) == [Verdict::Router; 2]);
        assert!(ask(&[], start + RECHECK * 2) == [Verdict::Router, Verdict::Visitor]);
    }
}
