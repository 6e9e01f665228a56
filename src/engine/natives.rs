//! The hosts that have lately spoken the native protocol.

use std::net::IpAddr;

use crate::time::{Duration, Instant};

/// How long a host counts as native after its last sign, since a router can go back to upstream.
const LASTS: Duration = Duration::from_mins(30);
/// A host that was heard within this time is certainly native. A scan stays fresh for just as long.
const RECENT: Duration = Duration::from_secs(29);
/// The most hosts, enough for a large LibreMesh cloud. The host that has been silent the longest makes
/// room.
const MAX_HOSTS: usize = 256;

#[derive(Default)]
pub struct Natives(Vec<(IpAddr, Instant)>);

impl Natives {
    pub fn note(&mut self, ip: IpAddr, now: Instant) {
        self.forget(ip);
        if self.0.len() >= MAX_HOSTS {
            self.0.remove(0);
        }
        self.0.push((ip, now));
    }

    pub fn forget(&mut self, ip: IpAddr) {
        self.0.retain(|native| native.0 != ip);
    }

    fn heard_since(&self, ip: IpAddr, since: Instant) -> bool {
        self.0.iter().any(|native| native.0 == ip && native.1 > since)
    }

    pub fn contains(&self, ip: IpAddr, now: Instant) -> bool {
        self.heard_since(ip, now - LASTS)
    }

    pub fn just_heard(&self, ip: IpAddr, now: Instant) -> bool {
        self.heard_since(ip, now - RECENT)
    }
}
