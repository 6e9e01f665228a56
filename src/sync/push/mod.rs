//! Passing each change on at once, to the peers that would not get it from others.

pub mod burst;
pub mod channels;

use super::exchange::outbox::{Form, Push};
use super::local::Local;
use super::peers::{Peer, Peers};
use super::sessions::Sessions;
use crate::entry::{Cause, Slot};
use crate::state::{Change, State};
use crate::time::Instant;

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
        _ if !change.visible && change.dot.is_none() => {
            if change.continues {
                Form::Renewed
            } else {
                Form::Bare
            }
        }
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
