//! `network_statistics.json`: what was measured on recent connections, in the C++ program's format.

use std::net::IpAddr;

use crate::codec::json;
use crate::codec::json::Object;
use crate::entry::upstream::shape::wide;

/// Upstream's bounds on the samples of a peer: their number, and their age in nanoseconds.
const SAMPLES: usize = 10;
const AGE: i64 = 30 * 60 * 1_000_000_000;
/// The most peers in the file.
const PEERS: usize = 32;

/// Times one connection. All times are monotonic nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Meter {
    /// When this end last began to speak, and how much it has sent and received since.
    turn: Option<(i64, u64, u64)>,
    /// The shortest time from sending to an answer.
    round_trip: Option<i64>,
    /// The largest transfer in each direction, and how long it took.
    up: (u64, i64),
    down: (u64, i64),
}

impl Meter {
    /// Notes bytes that went out.
    pub fn sent(&mut self, bytes: usize, now: i64) {
        let (start, earlier, _) = self.turn.filter(|turn| turn.2 == 0).unwrap_or((now, 0, 0));
        self.turn = Some((start, earlier + bytes as u64, 0));
    }

    /// Notes bytes that came in.
    pub fn received(&mut self, bytes: usize, now: i64) {
        let Some((start, sent, received)) = &mut self.turn else { return };
        let took = (now - *start).max(1);
        if *received == 0 {
            self.round_trip = Some(self.round_trip.map_or(took, |least| least.min(took)));
            self.up = self.up.max((*sent, took));
        }
        *received += bytes as u64;
        self.down = self.down.max((*received, took));
    }
}

/// The recent samples of all peers.
#[derive(Default)]
pub struct Statistics(Vec<(IpAddr, Vec<(i64, String)>)>);

impl Statistics {
    /// Adds a connection's figures, and returns whether it had any.
    pub fn record(&mut self, peer: IpAddr, meter: &Meter, now: i64) -> bool {
        let Some(round_trip) = meter.round_trip else { return false };
        let megabits = |(bytes, took): (u64, i64)| bytes * 8000 / took.max(1) as u64;
        let mut sample = Object::default();
        sample.raw("mTS", &wide(now)).raw("mRttExt", &wide(round_trip / 1000));
        sample.raw("mUpBwMbsExt", &megabits(meter.up)).raw("mDownBwMbsExt", &megabits(meter.down));
        let known = self.0.iter().position(|known| known.0 == peer);
        let mut samples = known.map(|index| self.0.remove(index).1).unwrap_or_default();
        samples.push((now, sample.end()));
        samples.drain(..samples.len().saturating_sub(SAMPLES));
        self.0.push((peer, samples));
        self.0.drain(..self.0.len().saturating_sub(PEERS));
        for (_, samples) in &mut self.0 {
            samples.retain(|(at, _)| now - at <= AGE);
        }
        self.0.retain(|(_, samples)| !samples.is_empty());
        true
    }

    /// The file's text.
    pub fn render(&self) -> String {
        let row = |(peer, samples): &(IpAddr, Vec<(i64, String)>)| {
            let key = match peer {
                IpAddr::V4(ip) => ip.to_ipv6_mapped(),
                IpAddr::V6(ip) => *ip,
            };
            let samples: Vec<String> = samples.iter().map(|sample| sample.1.clone()).collect();
            Object::default()
                .text("key", &key.to_string())
                .raw("value", &json::array(&samples))
                .end()
        };
        let rows: Vec<String> = self.0.iter().map(row).collect();
        Object::default().raw("stats", &json::array(&rows)).end() + "\n"
    }
}
