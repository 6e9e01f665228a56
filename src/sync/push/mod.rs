//! Passing each change on at once, to the peers that would not get it from others.

pub mod channels;

use super::exchange::channel::Channel;
use super::exchange::outbox::{Form, Push};
use super::local::Local;
use super::peers::{Peer, Peers};
use super::sessions::Sessions;
use crate::entry::{Cause, Slot};
use crate::state::{Change, State, Table};
use crate::time::{Duration, Instant};

/// How long this node's refreshes wait for other traffic to ride with, and how many may wait.
const GATHER: Duration = Duration::from_secs(2);
const MAX_GATHERED: usize = 256;
/// They do not wait if an entry of their type has less than this to live.
const LAST_MOMENT: Duration = Duration::from_secs(30);

/// The refreshes that wait. A refresh gives an expiring entry a new lifetime, and changes nothing else.
#[derive(Default)]
pub struct Refreshes {
    waiting: Vec<Push>,
    pub until: Option<Instant>,
}

impl Refreshes {
    /// Keeps a push back if it is a refresh that can wait, and otherwise returns it.
    pub fn gather(
        &mut self,
        push: Push,
        cause: Cause,
        state: &State,
        now: Instant,
    ) -> Option<Push> {
        let first_expiry = state.tables.get(&push.id).and_then(Table::due);
        let can_wait = cause == Cause::Local
            && push.form == Form::Bare
            && first_expiry.is_some_and(|expiry| now + LAST_MOMENT < expiry);
        if !can_wait || self.waiting.len() >= MAX_GATHERED {
            return Some(push);
        }
        self.until.get_or_insert(now + GATHER);
        self.waiting.push(push);
        None
    }

    /// Whether their time has come, or a frame is about to show them in this node's digest anyway.
    pub fn are_due(&self, peers: &Peers, sessions: &Sessions, now: Instant) -> bool {
        let has_news = |peer: &Peer| peer.channel.as_deref().is_some_and(Channel::has_news);
        self.until.is_some_and(|until| {
            until <= now || !sessions.all.is_empty() || peers.all.iter().any(has_news)
        })
    }

    pub fn take(&mut self) -> Vec<Push> {
        std::mem::take(self).waiting
    }
}

/// Whether some peer may learn of a change only from a beacon, or may be unknown yet.
pub fn needs_beacons(peers: &Peers) -> bool {
    let is_outside = |peer: &Peer| {
        !peer.observes && peer.advert().is_none() && (peer.near || !peer.has_channels)
    };
    peers.is_full() || peers.all.iter().any(is_outside) || !peers.all.iter().any(|peer| peer.branch)
}

/// What to send for a change, if it is news to anybody.
pub fn for_change(change: &Change, state: &State) -> Option<Push> {
    let slot = || state.tables.slot(&change.id, &change.key);
    // A hidden record travels only where it has just displaced a live entry.
    let is_news = change.dot.is_some() || change.visible || slot().is_some_and(Slot::is_live);
    let is_kept_back = state.room.options.observes
        && !slot().is_some_and(|it| state.room.passes_on(&change.id, it));
    if matches!(change.cause, Cause::Expiry | Cause::Upkeep) || !is_news || is_kept_back {
        return None;
    }
    // A refresh goes without its value. A write made here goes with it, since no peer can have it yet. A relayed
    // one goes with it if that costs little, since the peer may have it from elsewhere.
    let form = match change.cause {
        Cause::Rewrite => Form::Eager,
        _ if !change.visible && change.dot.is_none() => Form::Bare,
        Cause::Local => Form::Full,
        _ => Form::Eager,
    };
    let base = match &change.replaced {
        Some(replaced) => Some(&**replaced),
        // A write that changes nothing for users has the value that the key shows, or is its rival.
        None if change.dot.is_some() && !change.visible => slot().map(|slot| &slot.entry),
        None => None,
    };
    let base = base.and_then(|entry| entry.content.value()).cloned();
    Some(Push { id: change.id.clone(), key: change.key.clone(), dot: change.dot, form, base })
}

/// Queues a push for each peer that is pushed to, except its `sender`: in the channel if that is open, or else in a session.
pub fn send(
    mut push: Push,
    sender: Option<u64>,
    peers: &mut Peers,
    sessions: &mut Sessions,
    local: &mut Local,
    state: &State,
    now: Instant,
) {
    // Down a settled tree, nobody has the value from elsewhere.
    let is_settled = peers.get(sender).is_some_and(|peer| peer.branch)
        && peers.all.iter().all(|peer| peer.branch || peer.eager_until <= now);
    if is_settled && push.form == Form::Eager {
        push.form = Form::Full;
    }
    for peer in &mut peers.all {
        if peer.eager_until <= now
            || sender == Some(peer.node)
            || !state.room.shares(&push.id, &peer.keeps)
        {
            continue;
        }
        if let Some(channel) = peer.channel.as_mut().filter(|channel| channel.advert().is_some()) {
            channel.outbox.push(push.clone());
        } else if let Some(outbox) = sessions.outbox_for(peer, local, state, now) {
            outbox.push(push.clone());
        }
    }
}
