//! Merging upstream's expiring entries, which have a TTL and no version.

use crate::entry::{Cause, Dot, Entry, Key, Life, Slot, TypeId};
use crate::error::Result;
use crate::state::{State, Writer, author};
use crate::time::{Duration, Instant};

/// The smallest step of an upstream TTL.
const TICK: Duration = Duration::from_secs(1);

/// How one of the two programs counts time.
pub struct Clock {
    /// How far a copy's deadline drifts as it is passed around, since TTLs do not age in transit.
    pub slack: Duration,
    /// How much later a deadline has to be for its value to win in that program.
    pub lead: Duration,
    /// How much later this node makes a deadline that has to win.
    pub margin: Duration,
}

/// An entry from an upstream peer.
pub struct Arrival<'a> {
    pub id: &'a TypeId,
    pub key: Key,
    pub entry: Entry,
    /// The TTL that it has.
    pub left: Duration,
    /// The TTL that it presumably began with.
    pub lifetime: Duration,
    /// The dot that all entries of the peer's state get, as if they were one write.
    pub dot: Dot,
    /// Tells a C++ peer from the others, and is 0 for a Lua peer.
    pub source: u32,
    /// Whether the peer has just been offered what it lacked, and still holds this.
    pub is_answer: bool,
}

/// Turns the entry into a write by this node, unless it is an echo or loses by upstream's rule.
///
/// Returns whether the peer holds an old or losing value that the held entry's own TTL would not replace. Such a
/// peer is then offered [`Slot::offered_deadline`]. Other peers are not, because on the node that wrote
/// the entry, a raised TTL would undo the next write.
pub fn merge(state: &mut State, arrival: Arrival<'_>, clock: &Clock, now: Instant) -> Result<bool> {
    let Arrival { id, key, mut entry, left, lifetime, dot, source, is_answer } = arrival;
    if left <= Duration::ZERO {
        return Ok(false);
    }
    state.room.check_kept(id)?;
    let deadline = now + left;
    let held = state.tables.slot(id, &key).filter(|slot| !slot.is_leftover()).cloned();
    if let Some(held) = &held {
        let (fingerprint, offered) = (entry.fingerprint(), held.offered_deadline());
        let ends = held.entry.life.map_or(offered, |life| life.deadline);
        let live = held.is_live();
        let current = live && held.entry.fingerprint() == fingerprint;
        let mut past = held.echoes.iter().flat_map(|echoes| &echoes.past);
        let remembered = if current {
            Some(offered)
        } else {
            past.find(|echo| echo.0 == fingerprint).map(|e| e.1)
        };
        let same_author = held.entry.author == entry.author;
        // Nobody knows better than this node what it last wrote.
        let own = same_author && held.entry.firsthand && held.own;
        let was_own = held.has_replaced_own(&entry, &state.author.hostname);
        // Two nodes on either side of an upstream peer can each take the other's value for an echo, and
        // outbid each other for ever. So one gives in: the one with the lower fingerprint, unless only that
        // one has written the other value, and then another.
        let is_sure = was_own && held.has_overwritten(&entry);
        let patience = 2 * u8::from(held.entry.fingerprint() > fingerprint) + 4 * u8::from(is_sure);
        let bid =
            held.echoes.as_ref().and_then(|echoes| echoes.bid).filter(|_| !held.entry.firsthand);
        let is_outbid = bid.is_some_and(|bid| bid < deadline)
            && !current
            && held.echoes.as_ref().is_some_and(|echoes| echoes.bids > patience);
        // A C++ node turns a bid down only for its own entry, so that is its latest.
        let is_authors = bid.is_some() && is_answer && same_author && !current;
        let is_known = remembered.is_some_and(|known| deadline <= known + clock.slack);
        let is_echo = own || ((was_own || is_known) && !is_outbid);
        // An author's next value can have the TTL of its last, which upstream takes for a tie.
        let follows = same_author && !held.entry.firsthand && deadline + TICK >= ends;
        let loses = live && !current && !follows && deadline < ends + clock.margin - clock.lead;
        if (is_echo || loses) && !is_authors {
            let stale = live && !current && ends < deadline + clock.lead;
            if stale && offered < deadline + clock.lead {
                let mut slot: Slot = held.clone();
                slot.echoes.get_or_insert_default().raise_bid(deadline + clock.margin);
                state.tables.replace(id, &key, slot, Cause::Upkeep, now);
            }
            return Ok(stale);
        }
        if current {
            // The held copy may be intact where this one is damaged.
            entry.content = held.entry.content.clone();
        }
    }
    if state.tables.rules(id).is_some() {
        state.trust.verifier.refuse(id, &key, &entry, "it is not signed");
        return Ok(false);
    }
    entry.life = Some(Life::new(now - (lifetime - left).max(Duration::ZERO), deadline));
    let mut slot = author::successor(
        held.as_ref(),
        Entry { dot, fortune: state.author.draw_fortune(), ..entry },
    );
    slot.source = source;
    let growth = slot.weight(&key).saturating_sub(held.map_or(0, |held| held.weight(&key)));
    state.claim_room(id, growth, Writer::Peer, now)?;
    state.tables.replace(id, &key, slot, Cause::Import, now);
    Ok(false)
}
