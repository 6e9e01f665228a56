//! When `network_statistics.json` is written.

use std::net::IpAddr;

use crate::paths;
use crate::paths::Root;
use crate::store::Store;
use crate::time::{Duration, Instant};
use crate::upstream::cpp::statistics::{Meter, Statistics};

/// How long samples gather, so that a round of sessions costs one write.
const GATHER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct StatisticsFile {
    samples: Statistics,
    due: Option<Instant>,
}

impl StatisticsFile {
    pub fn record(&mut self, peer: IpAddr, meter: &Meter, now: Instant) {
        if self.samples.record(peer, meter, now.millis() * 1_000_000) {
            self.due.get_or_insert(now + GATHER);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.due
    }

    pub fn advance(&mut self, store: &mut Store, root: &Root, now: Instant) {
        if self.due.take_if(|due| *due <= now).is_some() {
            self.write(store, root);
        }
    }

    pub fn write(&self, store: &mut Store, root: &Root) {
        store.publish(&root.join(paths::STATISTICS), &self.samples.render());
    }
}
