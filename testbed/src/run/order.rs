//! Which writes to a key came before which, as far as the history proves it.

use shared_state::state::RECORD_GRACE;
use shared_state::state::shape::BLEACH_UNIT;

use super::history::{History, Written};
use crate::data::{Ack, CPP_ROUND, Millis};
use crate::scenario::{Node, Program};

/// Clocks drift by up to 0.1%, and each hop rounds.
fn drift(span: Millis) -> Millis {
    span / 1000 + 50
}

pub struct Order<'a> {
    pub writes: &'a [Written],
    pub expiring: bool,
    nodes: &'a [Node],
    history: &'a History,
    /// They keep no version of an expiring entry, and round its TTL.
    upstream_nodes: i64,
    /// `follows[w][v]`: no copy of `v` may ever replace `w`.
    follows: Vec<Vec<bool>>,
}

impl<'a> Order<'a> {
    pub fn new(
        writes: &'a [Written],
        expiring: bool,
        nodes: &'a [Node],
        history: &'a History,
    ) -> Self {
        let upstream_nodes =
            nodes.iter().filter(|node| node.program != Program::Native).count() as i64;
        let mut order =
            Self { writes, expiring, nodes, history, upstream_nodes, follows: Vec::new() };
        for (index, write) in writes.iter().enumerate() {
            let mut follows = vec![false; index];
            let seen = match &order.sources(write.saw.as_deref(), write.serial)[..] {
                [only] if write.saw.is_some() && order.is_versioned() => Some(*only),
                _ => None,
            };
            for (other, earlier) in writes[..index].iter().enumerate() {
                // Once its record is forgotten, the key's counter starts again.
                let forgotten = order.may_have_expired(other, write.started - RECORD_GRACE);
                let own = order.same_writer(earlier, write) && !forgotten;
                if write.foreign || !write.was_made() || !(own || seen == Some(other)) {
                    continue;
                }
                follows[other] = true;
                // An interrupted write may have taken what it saw with it.
                if earlier.ack == Ack::Done || seen == Some(other) {
                    for (before, flag) in order.follows[other].iter().enumerate() {
                        follows[before] |= flag;
                    }
                }
            }
            order.follows.push(follows);
        }
        order
    }

    /// Whether one node made both, and lost nothing that the first needs in between.
    fn same_writer(&self, first: &Written, second: &Written) -> bool {
        let kept = if self.expiring {
            first.life == second.life
        } else {
            first.life.flash == second.life.flash
        };
        first.node == second.node && kept && !first.foreign && !second.foreign
    }

    /// Whether a node can tell which of two entries from elsewhere is the later.
    pub fn is_versioned(&self) -> bool {
        !self.expiring || self.upstream_nodes == 0
    }

    pub fn follows(&self, later: usize, earlier: usize) -> bool {
        self.follows[later].get(earlier).is_some_and(|follows| *follows)
    }

    /// Whether a write can have been repeated: it, or one that it follows, has a rival.
    pub fn is_contested(&self, index: usize) -> bool {
        let made = || (0..self.writes.len()).filter(|write| self.writes[*write].was_made());
        let rivals = |a, b| a != b && !self.follows(a, b) && !self.follows(b, a);
        let mut line = made().filter(|write| *write == index || self.follows(index, *write));
        line.any(|write| made().any(|other| rivals(write, other)))
    }

    /// Whether `rival` is a write that others are repeated above: an older expiring one, or one by
    /// a namesake. Where it has displaced `write`, the repeat of an earlier write can displace it in turn.
    pub fn unseats(&self, rival: usize, write: usize) -> bool {
        let node = self.writes[rival].node;
        let hostname = &self.nodes[node].hostname;
        let has_namesake = self.nodes.iter().filter(|n| n.hostname == *hostname).count() > 1;
        let ordered = rival == write || self.follows(rival, write) || self.follows(write, rival);
        !ordered && ((self.expiring && rival < write) || has_namesake)
    }

    /// The writes before `serial` that can have put `value` there.
    pub fn sources(&self, value: Option<&str>, serial: u64) -> Vec<usize> {
        let fits =
            |write: &Written| write.serial < serial && write.was_made() && write.shows_as(value);
        (0..self.writes.len()).filter(|index| fits(&self.writes[*index])).collect()
    }

    /// Whether a write's time may be up at `at`.
    pub fn may_have_expired(&self, index: usize, at: Millis) -> bool {
        let write = &self.writes[index];
        // Each Lua node may take a whole unit off an entry that has only just arrived.
        let rounding = self.upstream_nodes * BLEACH_UNIT;
        write.ttl.is_some_and(|ttl| write.started + ttl - drift(ttl) - rounding <= at)
    }

    /// Whether a write's time is up at `at`, by more than `slack`.
    pub fn overdue(&self, index: usize, at: Millis, slack: Millis) -> bool {
        let write = &self.writes[index];
        let ages_from = write.ended.max(self.history.lua_nodes_met.unwrap_or(0));
        // C++ nodes count whole seconds out of step, and take each other's higher TTLs. Each can
        // win back a second in each of its rounds.
        let cpp = self.nodes.iter().filter(|node| node.program == Program::Cpp).count() as i64;
        let regained =
            |ttl| if cpp > 1 { ttl * cpp / (i64::from(CPP_ROUND) - cpp).max(1) } else { 0 };
        write.ttl.is_some_and(|ttl| ages_from + ttl + drift(ttl) + regained(ttl) + slack < at)
    }

    /// The writes that explain what a node shows at `at`, by their value or by their expiry.
    pub fn explanations(&self, value: Option<&str>, serial: u64, at: Millis) -> Vec<usize> {
        let mut found = self.sources(value, serial);
        if value.is_none() {
            let made = (0..self.writes.len()).filter(|index| self.writes[*index].serial < serial);
            found.extend(made.filter(|index| self.may_have_expired(*index, at)));
        }
        found
    }

    /// Whether a node may take an older write of its own, which comes back from Lua without its
    /// lineage, for a later one than `last`. It can tell until it restarts, and after one reflash.
    fn is_lost_on_lua(&self, last: &Written) -> bool {
        let mut stores = self.writes.iter().map(|write| write.life.flash);
        let first = stores.clone().min();
        let reflashed_twice = stores.any(|store| Some(store) != first && store != last.life.flash);
        let (history, node) = (self.history, last.node);
        let restarted = history.lives[node].boot != last.life.boot
            || history.stopped[node].is_some_and(|stopped| stopped >= last.started);
        !self.expiring
            && self.nodes.iter().any(|node| node.program == Program::Lua)
            && first != Some(last.life.flash)
            && restarted
            && (reflashed_twice || history.tampered[node])
    }

    /// The last write, if it has to win although it may not have seen the others: a node's own
    /// earlier writes never beat it, and in an expiring type nor do clearly older ones.
    pub fn last_word(&self, at: Millis, slack: Millis) -> Option<usize> {
        let mut made = self.writes.iter().enumerate().rev();
        let (index, last) = made.find(|(_, write)| write.was_made())?;
        let hostname = &self.nodes[last.node].hostname;
        let yields = |other: &Written| {
            let older = other.ended + slack + 2 * drift(at - other.started) < last.started;
            let stranger = self.nodes[other.node].hostname != *hostname;
            !other.foreign && (other.node == last.node || (self.expiring && older && stranger))
        };
        // A namesake, such as a clone, takes the node's earlier writes for its own.
        let alone =
            self.expiring || self.nodes.iter().filter(|it| it.hostname == *hostname).count() == 1;
        let stands = last.ack == Ack::Done
            && alone
            && !self.is_lost_on_lua(last)
            && !self.may_have_expired(index, at);
        (stands && self.writes.iter().filter(|write| write.was_made()).all(yields)).then_some(index)
    }
}
