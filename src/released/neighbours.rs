//! Upstream neighbours, in bare milliseconds.

use std::net::{IpAddr, SocketAddr};

use super::at;
use crate::error::Error;
use crate::state::{Millis, TypeId};
use crate::time::Instant;
use crate::upstream::neighbours::{Neighbours, Protocol};

impl Neighbours {
    /// Forgets the hosts that have neither shown in a scan nor answered for long.
    pub fn forget_absent(&mut self, now: Millis) {
        self.expire(at(now));
    }

    /// Notes that a host is there, and returns whether it is new.
    pub fn see(&mut self, address: SocketAddr, now: Millis) -> bool {
        self.sight(address, at(now))
    }

    /// The hosts to try a protocol with now.
    pub fn worth_trying(&mut self, protocol: Protocol, now: Millis) -> Vec<SocketAddr> {
        self.ready(protocol, at(now))
    }

    /// The next exchange to start. Its end has to be reported to [`Neighbours::finished`].
    pub fn next(&mut self, protocol: Protocol, now: Millis) -> Option<(SocketAddr, TypeId)> {
        self.take_due(protocol, at(now))
    }

    /// When [`Neighbours::next`] has an exchange with a host that is being left alone.
    pub fn next_retry(&self) -> Option<Millis> {
        self.next_deadline().map(Instant::millis)
    }

    /// Takes the outcome of any exchange, and returns a line for the log if it is news.
    pub fn judge(
        &mut self,
        ip: IpAddr,
        protocol: Protocol,
        error: Option<&Error>,
        now: Millis,
    ) -> Option<String> {
        self.learn(ip, protocol, error, at(now))
    }
}
