//! Upstream's expiring entries have no version. So a value that this node has replaced can come back from
//! an upstream peer and look new: that is an *echo*. Each key remembers its last values to recognise them.

use crate::codec::binary::{Put, Reader};
use crate::entry::Dot;
use crate::error::Result;
use crate::time::{Duration, Instant};

/// How many earlier values of a key are recognised. A peer holds only one, and soon gets the new one.
const REMEMBERED: usize = 6;

/// What is remembered of an expiring key's past, mostly for the sake of upstream peers.
#[derive(Clone, Debug, Default)]
pub struct Echoes {
    /// The fingerprint and the deadline of each value that the key had, oldest first.
    pub past: Vec<(u64, Instant)>,
    /// A later deadline to offer to upstream peers, so that the current entry beats the echo that they
    /// hold.
    pub bid: Option<Instant>,
    /// How many bids this process has made for the current entry.
    pub bids: u8,
    /// The fingerprint of the last value that this process wrote to the key, once that has gone.
    pub last_written: Option<u64>,
    /// The key's beaten rivals and what they had replaced, latest first. No entry lists those writes, and a drop has
    /// to end them too. The flag is set for those that a write had replaced, and which can therefore never win again.
    pub buried: Vec<(Dot, bool)>,
}

impl Echoes {
    /// Remembers a value that has gone.
    pub fn remember(&mut self, fingerprint: u64, mut deadline: Instant) {
        (self.bid, self.bids) = (None, 0);
        if let Some(known) = self.past.iter().position(|echo| echo.0 == fingerprint) {
            deadline = deadline.max(self.past.remove(known).1);
        } else if self.is_full() {
            self.past.remove(0);
        }
        self.past.push((fingerprint, deadline));
    }

    pub fn raise_bid(&mut self, deadline: Instant) {
        (self.bid, self.bids) = (Some(deadline), self.bids.saturating_add(1));
    }

    /// Whether earlier values may have been forgotten.
    pub fn is_full(&self) -> bool {
        self.past.len() >= REMEMBERED
    }

    /// Appends the form that the journal holds. `deadline` is that of the present entry.
    pub fn encode(&self, deadline: Instant, out: &mut Vec<u8>) {
        out.number(self.bid.map_or(0, |bid| (bid - deadline).unsigned_millis()));
        out.number(self.past.len() as u64);
        for (fingerprint, deadline) in &self.past {
            out.word(*fingerprint);
            out.number(deadline.millis().max(0) as u64);
        }
    }

    pub fn decode(deadline: Instant, mut input: Reader<'_>) -> Result<Self> {
        let beyond = Duration::from_millis(input.number()? as i64);
        let bid = (beyond > Duration::ZERO).then_some(deadline + beyond);
        let mut past = Vec::new();
        for _ in 0..input.number()? {
            past.push((input.word()?, Instant::from_millis(input.number()? as i64)));
        }
        Ok(Self { past, bid, ..Self::default() })
    }
}
