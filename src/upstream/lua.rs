//! Whole states in the Lua program's format: what `reqsync` and its HTTP protocol exchange.

use super::expiring::{self, Arrival, Clock};
use super::{LUA_LIFETIME, Tally, Text, travels};
use crate::error::{Error, Result};
use crate::json::{Members, Object};
use crate::state::Keys;
use crate::state::shape::{self, BLEACH_UNIT};
use crate::state::{self, Cause, Entry, Key, Kind, Millis, Span, State, TypeId};

/// A copy gains up to one unit by rounding, and one by the phase of the peer's cron job.
const CLOCK: Clock = Clock { slack: 2 * BLEACH_UNIT, lead: 1, margin: BLEACH_UNIT };
/// The most bytes that are not UTF-8 in a state. The mark for each takes three.
const MAX_STRAY_BYTES: usize = 64 * 1024;
/// Where the integers of OpenWrt's Lua end.
const LUA_INTEGERS: u64 = 1 << 31;

/// Merges a peer's state. It fails, and changes nothing, only if that is no JSON object.
pub fn merge(state: &mut State, id: &TypeId, body: &[u8], now: Millis) -> Result<Tally> {
    state.check_shared(id)?;
    if body.utf8_chunks().nth(MAX_STRAY_BYTES).is_some() {
        return Err(Error::input("the state is not UTF-8 text"));
    }
    let text = Text::new(body);
    crate::json::check_width(text.as_str(), 2, state.limits.entries())?;
    let mut tally = Tally::default();
    state.begin_import();
    for (key, fields) in Members::parse_table(text.as_str())?.0 {
        let checked = text.check(&key).and(text.check(fields));
        tally.count(&key, checked.and_then(|()| merge_entry(state, id, &key, fields, now)));
    }
    Ok(tally)
}

fn merge_entry(state: &mut State, id: &TypeId, key: &str, text: &str, now: Millis) -> Result<bool> {
    let key = state::key(key)?;
    if id.kind() == Kind::Expiring {
        let (entry, left) = shape::read_expiring(text)?;
        let arrival = Arrival { id, key, entry, left, lifetime: LUA_LIFETIME };
        return expiring::merge(state, arrival, &CLOCK, now);
    }
    let entry = shape::read_multiwriter(text, true)?;
    if entry.changes >= LUA_INTEGERS {
        return Err(Error::input("its write counter is too large for Lua to raise"));
    }
    // An echo of what this node holds, or has replaced, is no news.
    let is_echo = state.slot(id, &key).is_some() && !entry.was_written_by_lua();
    if state.is_gone(id, &key, &entry) && !is_echo {
        return Err(Error::input(state::GONE));
    }
    let version = (entry.changes, entry.fortune);
    state.merge(id, &key, entry, Cause::Import, now)?;
    // After a reflash, merging this node's old entry has just raised its new one.
    let held = state.slot(id, &key).map(|slot| &slot.entry);
    Ok(held.is_some_and(|held| (held.changes, held.fortune) > version && is_offered(&key, held)))
}

/// Lua reads `null` as no data, and its callers crash on a multiwriter entry without any.
fn is_offered(key: &str, entry: &Entry) -> bool {
    let has_data = entry.content.value().is_some_and(|value| value.text() != "null");
    (has_data || entry.life.is_some()) && travels(key, entry)
}

/// This node's state, as a Lua peer is given it. `stale` is from that peer's [`Tally`].
pub fn offer(state: &State, id: &TypeId, stale: &[Key], now: Millis) -> String {
    let table = state.table(id);
    let mut object = Object::with_capacity(table.map_or(0, state::Table::bytes));
    let (all, mut raise) = (Span::default(), Keys::default());
    stale.iter().for_each(|key| _ = raise.add(key));
    for (key, slot) in table.iter().flat_map(|table| table.live(&all)) {
        let raised = raise.contains(key).then(|| slot.offered_deadline());
        let left = slot.entry.life.map(|life| raised.unwrap_or(life.deadline) - now);
        if is_offered(key, &slot.entry) {
            object.raw(key, &shape::lua_entry(&slot.entry, left));
        }
    }
    object.end_as_lua()
}
