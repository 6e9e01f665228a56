//! When `network_statistics.json` is written.

use std::net::IpAddr;

use super::context::Context;
use crate::paths;
use crate::time::{Duration, Instant};
use crate::upstream::statistics::{Meter, Statistics};

/// How long samples gather, so that a round of sessions costs one write.
const GATHER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct StatisticsFile {
    samples: Statistics,
    due: Option<Instant>,
}

impl StatisticsFile {
    pub fn record(&mut self, peer: IpAddr, meter: &Meter, cx: &Context) {
        if cx.service.serving && self.samples.record(peer, meter, cx.now.millis() * 1_000_000) {
            self.due.get_or_insert(cx.now + GATHER);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.due
    }

    pub fn advance(&mut self, cx: &mut Context) {
        if self.due.take_if(|due| *due <= cx.now).is_some() {
            self.write(cx);
        }
    }

    pub fn write(&self, cx: &mut Context) {
        cx.publish(paths::STATISTICS, &self.samples.render());
    }
}
