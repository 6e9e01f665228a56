//! Whole states in the Lua program's format: what `reqsync` and its HTTP protocol exchange.

#[cfg(feature = "upstream-peers")]
pub mod gzip;
#[cfg(feature = "upstream-peers")]
pub mod http;
pub mod posts;
pub mod url;

use std::net::IpAddr;

use super::entries::{MergeReport, Text, travels};
use super::expiring;
use super::expiring::{Arrival, Clock};
use crate::codec::json;
use crate::codec::json::{Members, Object};
use crate::config::registry::DEFAULT_TTL;
use crate::entry;
use crate::entry::upstream::shape;
use crate::entry::upstream::shape::BLEACH_UNIT;
use crate::entry::{Cause, Dot, Dots, Entry, Key, KeyMap, Kind, Slot, TypeId, patch_log};
use crate::error::{Error, Result};
use crate::state::merge::{Fate, is_outdated};
use crate::state::{KeyRange, State, Table, Write};
use crate::time::{Duration, Instant};

/// How Lua counts time. A copy gains up to one unit of `bleachTTL` by rounding, and one more by the
/// timing of the peer's cron job.
const CLOCK: Clock = Clock {
    slack: Duration::from_millis(2 * BLEACH_UNIT.millis()),
    lead: Duration::from_millis(1),
    margin: BLEACH_UNIT,
};
/// The most bytes that are not UTF-8 in a state. Each is replaced with U+FFFD, which takes three bytes.
const MAX_STRAY_BYTES: usize = 64 * 1024;
/// Where the integers of OpenWrt's Lua end.
const LUA_INTEGERS: u64 = 1 << 31;
/// The most pairs of a peer and a type that [`Holdings`] remembers.
const MAX_HOLDINGS: usize = 64;

/// A Lua peer. One that calls `reqsync` at a shell has no address.
pub type Peer = Option<IpAddr>;

/// The multiwriter writes that each peer held after the last exchange. Lua's entries do not say what they
/// have replaced, so an edit is taken to replace what its peer held.
#[derive(Default)]
pub struct Holdings(Vec<(Peer, TypeId, Dots)>);

impl Holdings {
    fn take(&mut self, peer: Peer, id: &TypeId) -> Dots {
        let index = self.0.iter().position(|(of, known, _)| *of == peer && known == id);
        index.map(|index| self.0.remove(index).2).unwrap_or_default()
    }

    fn put(&mut self, peer: Peer, id: &TypeId, dots: Dots) {
        if self.0.len() == MAX_HOLDINGS {
            self.0.remove(0);
        }
        self.0.extend((!dots.is_empty()).then(|| (peer, id.clone(), dots)));
    }

    /// Notes that a peer has been answered with this node's state, and so holds the writes that it shows.
    pub fn note_answer(&mut self, peer: Peer, state: &State, id: &TypeId) {
        let mut offered = Vec::new();
        for table in state.tables.get(id).filter(|_| id.kind() == Kind::Multiwriter).into_iter() {
            for (key, slot) in table.shown().filter(|(key, slot)| is_offered(key, &slot.entry)) {
                note_writes(&mut offered, table, key, &slot.entry);
            }
        }
        // If the answer gets lost, the peer still holds what it has sent, so keep those dots too.
        let mut dots = self.take(peer, id);
        dots.add(&offered.into());
        self.put(peer, id, dots);
    }
}

/// Adds the dots of the writes that a peer holds through `entry`. Those are several if it is a key's combined value.
fn note_writes(dots: &mut Vec<Dot>, table: &Table, key: &str, entry: &Entry) {
    dots.push(entry.dot);
    if let Some(combination) = table.combination(key).filter(|it| is_copy(entry, &it.shown)) {
        dots.extend(combination.parts.iter().map(|part| part.entry.dot));
    }
}

/// A combined value has the dot of one of its writes, and a fortune of its own.
fn is_copy(entry: &Entry, combined: &Entry) -> bool {
    (entry.dot, entry.fortune) == (combined.dot, combined.fortune)
}

/// One state from one peer.
struct Import<'a> {
    state: &'a mut State,
    id: &'a TypeId,
    /// The dot that the state's expiring entries get.
    dot: Dot,
    /// What the peer held before, what it holds now, and what its edits have ended.
    held: Dots,
    holds: Vec<Dot>,
    ended: Vec<Dot>,
    now: Instant,
}

/// Merges a peer's state. Bad entries are skipped. It fails without a change if the state as a whole is
/// unreadable or too large, or if this node does not keep the type.
pub fn merge(
    state: &mut State,
    id: &TypeId,
    body: &[u8],
    (peer, holdings): (Peer, &mut Holdings),
    now: Instant,
) -> Result<MergeReport> {
    state.room.check_kept(id)?;
    if body.utf8_chunks().nth(MAX_STRAY_BYTES).is_some() {
        return Err(Error::input("the state is not UTF-8 text"));
    }
    let text = Text::new(body);
    json::check_width(text.as_str(), 2, state.room.limits.entries())?;
    let members = Members::parse_table(text.as_str())?.0;
    let dot = if id.kind() == Kind::Expiring {
        state.author.next_dot(&state.tables, id, None)
    } else {
        Dot::default()
    };
    let (held, mut report) = (holdings.take(peer, id), MergeReport::default());
    let mut import = Import { state, id, dot, held, holds: Vec::new(), ended: Vec::new(), now };
    for (key, fields) in members {
        let checked = text.check(&key).and(text.check(fields));
        report.count(&key, checked.and_then(|()| import.entry(entry::key(&key)?, fields)));
    }
    holdings.put(peer, id, import.holds.into());
    if !import.ended.is_empty() && import.state.may_end_in(id) {
        import.state.write_unasked(Write::ending(id.clone(), import.ended.into()), now)?;
    }
    Ok(report)
}

impl Import<'_> {
    /// Merges one entry. If the peer has to be offered another entry for the key, returns the least
    /// counter that the other entry needs to win there.
    fn entry(&mut self, key: Key, text: &str) -> Result<Option<u64>> {
        let (id, now) = (self.id, self.now);
        if id.kind() == Kind::Expiring {
            let (entry, left) = shape::read_expiring(text)?;
            let arrival = Arrival {
                id,
                key,
                entry,
                left,
                lifetime: DEFAULT_TTL,
                dot: self.dot,
                source: 0,
                is_answer: false,
            };
            return Ok(expiring::merge(self.state, arrival, &CLOCK, now)?.then_some(0));
        }
        let mut entry = Entry { firsthand: false, ..shape::read_multiwriter(&key, text, true)? };
        if entry.changes >= LUA_INTEGERS {
            return Err(Error::input("its write counter is too large for Lua to raise"));
        }
        let before = self.state.tables.writes_of(id, &key);
        // Only its writer changes a write's fortune, by raising it. The held copy has to follow, or the nodes on
        // the two sides of this peer would show different rivals, and outbid each other for ever. A patch's dot
        // may also stand for a combined value, whose fortune is its own.
        if let Some(Slot { entry: held, .. }) = self.state.tables.find(id, &key, entry.dot)
            && held.fortune != entry.fortune
            && patch_log::body(held).is_empty()
        {
            entry = Entry { changes: entry.changes, fortune: entry.fortune, ..held.clone() };
        }
        self.state.merge(id, &key, entry.clone(), Cause::Import, now)?;
        let after = self.state.tables.writes_of(id, &key);
        if entry.dot.is_derived() {
            self.end_replaced(&key, &entry, &before, &after);
        }
        let Some(table) = self.state.tables.get(id) else {
            self.holds.push(entry.dot);
            return Ok(None);
        };
        note_writes(&mut self.holds, table, &key, &entry);
        // A write that has ended is still shown while its successor is on the way. Raised for Lua, it would return.
        let endings = self.state.tables.endings(id);
        let is_left = |slot: &&Slot| {
            slot.is_live()
                && endings.fate(&key, &slot.entry) == Fate::Live
                && !self.ended.iter().rev().take(before.len()).any(|it| *it == slot.entry.dot)
        };
        let lacked = match table.combined(&key).filter(|_| after.iter().all(|slot| is_left(&slot)))
        {
            Some(combined) => Some(combined).filter(|it| !is_copy(&entry, &it.entry)),
            None => after.iter().find(is_left).filter(|it| it.entry.dot != entry.dot),
        };
        let Some(Slot { entry: shown, .. }) = lacked.filter(|it| is_offered(&key, &it.entry))
        else {
            return Ok(None);
        };
        // By Lua's own rule the peer takes a higher entry. The merge above may just have raised this
        // node's.
        let is_higher = (shown.changes, shown.fortune) > (entry.changes, entry.fortune);
        // A derived dot follows from the counter, so a lifted copy would come back as a write that nobody has seen.
        Ok(Some(if is_higher || shown.dot.is_derived() { 0 } else { entry.changes + 1 }))
    }

    /// Ends the writes that an edit made by Lua has replaced. If a write on this node has replaced the
    /// edit instead, it ends the edit.
    fn end_replaced(&mut self, key: &str, edit: &Entry, before: &[Slot], after: &[Slot]) {
        let has = |writes: &[Slot]| writes.iter().any(|it| it.entry.dot == edit.dot);
        if has(after) && !has(before) {
            let was_held = |old: &Entry| self.held.contains(old.dot) || old.dot.is_derived();
            let earlier = before.iter().map(|slot| &slot.entry);
            let replaced = earlier.filter(|old| old.changes < edit.changes && was_held(old));
            self.ended.extend(replaced.map(|old| old.dot));
        } else if self.state.tables.endings(self.id).fate(key, edit) == Fate::Live
            && after.iter().any(|it| it.is_live() && is_outdated(edit, &it.entry))
        {
            // After a removal the peer keeps its edit for ever, and the tombstone may be purged.
            self.ended.push(edit.dot);
        }
    }
}

/// Lua reads `null` as no data, and its callers crash on a multiwriter entry without any.
fn is_offered(key: &str, entry: &Entry) -> bool {
    let has_data = entry.content.value().is_some_and(|value| value.text() != "null");
    (has_data || entry.life.is_some()) && travels(key, entry)
}

/// This node's state, as a Lua peer is given it. `stale` is from that peer's [`MergeReport`].
pub fn offer(state: &State, id: &TypeId, stale: &[(Key, u64)], now: Instant) -> String {
    let table = state.tables.get(id);
    let mut object = Object::with_capacity(table.map_or(0, Table::bytes));
    let (all, mut least) = (KeyRange::default(), KeyMap::default());
    for (key, changes) in stale {
        least.insert(key.clone(), *changes as usize);
    }
    for (key, slot) in table.iter().flat_map(|table| table.live(&all)) {
        let slot = table.and_then(|table| table.combined(key)).unwrap_or(slot);
        let (mut entry, theirs) = (slot.entry.clone(), least.get(key).copied());
        let deadline =
            entry.life.map(|life| theirs.map_or(life.deadline, |_| slot.offered_deadline()));
        // The peer's entry may have ended on this node, but Lua gives it up only for a higher counter.
        entry.changes = entry.changes.max(theirs.unwrap_or(0) as u64);
        if is_offered(key, &entry) {
            object
                .raw(key, &shape::lua_entry(key, &entry, deadline.map(|deadline| deadline - now)));
        }
    }
    object.end_as_lua()
}
