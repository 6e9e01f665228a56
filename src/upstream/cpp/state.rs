//! Whole states in the C++ program's format.

use std::net::IpAddr;

use super::wire::MAX_PAYLOAD;
use crate::codec::binary::hash;
use crate::codec::json;
use crate::codec::json::Members;
use crate::entry;
use crate::entry::limits::MAX_TTL;
use crate::entry::upstream::shape::{dump_row, read_wide};
use crate::entry::{Content, Entry, Key, KeyMap, TypeId, Value, record};
use crate::error::Result;
use crate::state::{KeyRange, State};
use crate::time::{Duration, Instant};
use crate::upstream::entries::{MergeReport, Text, travels};
use crate::upstream::expiring;
use crate::upstream::expiring::{Arrival, Clock};

/// How the C++ program counts time. Copies drift by about 25 s in the field, and TTLs count whole
/// seconds.
const CLOCK: Clock = Clock {
    slack: Duration::from_mins(1),
    lead: Duration::from_secs(3),
    margin: Duration::from_secs(3),
};
/// The size up to which a C++ peer's state is filled. The rest of its limit is for its own next writes.
const FILL: usize = MAX_PAYLOAD - 32 * 1024;

/// What a peer holds of one key.
struct Held {
    bytes: usize,
    fingerprint: u64,
    left: Duration,
}

/// What a peer holds of a type.
#[derive(Default)]
pub struct Inventory {
    keys: KeyMap<Held>,
    /// The size of the peer's state as the peer serialises it.
    bytes: usize,
    unreadable: bool,
    /// The ID that marks the entries which are taken from this peer.
    source: u32,
}

impl Inventory {
    /// Whether what the peer sent was a state at all.
    pub fn is_readable(&self) -> bool {
        !self.unreadable
    }
}

/// The most bytes that a row takes in a state with 4-space indents.
fn indented_size(row: &str) -> usize {
    let line = |depth: usize| 1 + 4 * depth;
    let mut depth = 2;
    let mut size = line(depth) + 1;
    for token in json::tokens(row) {
        size += token.len();
        match token {
            "{" | "[" => (depth, size) = (depth + 1, size + line(depth + 1)),
            "}" | "]" => (depth, size) = (depth.max(1) - 1, size + line(depth.max(1) - 1)),
            "," => size += line(depth),
            ":" => size += 1,
            // The C++ program writes 1e20 with all its digits.
            _ if is_exponential(token) => size += 20,
            _ => {}
        }
    }
    size
}

fn is_exponential(token: &str) -> bool {
    token.starts_with(|c: char| c == '-' || c.is_ascii_digit()) && token.contains(['e', 'E'])
}

fn read_row(row: &Members<'_>) -> Result<(Key, Entry, Duration)> {
    let fields = Members::parse(row.require("value")?)?;
    let content = Content::Value(Value::parse(fields.require("mData")?)?);
    let entry = Entry::relayed(&fields.string("mAuthor")?, content);

    record::check(&entry)?;
    let seconds = read_wide(fields.require("mTtl")?)?.clamp(0, MAX_TTL.into());
    Ok((entry::key(&row.string("key")?)?, entry, Duration::from_secs(seconds as u32)))
}

/// How a peer's state is taken.
#[derive(Clone, Copy)]
pub struct Terms {
    /// Whether it is merged, or only read.
    pub write: bool,
    /// How long inserts of the type live.
    pub lifetime: Duration,
    /// Whether it answers this node's push.
    pub is_answer: bool,
}

/// Reads a peer's state, and merges it.
pub fn take(
    state: &mut State,
    id: &TypeId,
    payload: &[u8],
    Terms { write, lifetime, is_answer }: Terms,
    peer: IpAddr,
    now: Instant,
) -> (Inventory, MergeReport) {
    // The text ends at a NUL, as it does for the C++ program.
    let text = Text::new(payload.split(|byte| *byte == 0).next().unwrap_or_default());
    let source = hash(peer.to_string().as_bytes()) as u32 | 1;
    let (mut inventory, mut report) =
        (Inventory { source, ..Inventory::default() }, MergeReport::default());
    let slice = json::check_width(text.as_str(), 4, state.room.limits.entries())
        .and_then(|()| Members::parse(text.as_str()))
        .map(|all| all.get("stateSlice").unwrap_or_default());
    let rows = slice.and_then(json::elements).unwrap_or_else(|error| {
        report.skipped = 1;
        report.cause = Some(error);
        inventory.bytes = payload.len();
        inventory.unreadable = true;
        Vec::new()
    });
    let dot = state.author.next_dot(&state.tables, id, None);
    for row in rows {
        let bytes = indented_size(row);
        inventory.bytes += bytes;
        let members = Members::parse(row).unwrap_or_default();
        let merged = text.check(row).and_then(|()| read_row(&members)).and_then(|read| {
            let (key, entry, left) = read;
            if inventory.keys.contains(&key) {
                return Ok(None);
            }
            inventory
                .keys
                .insert(key.clone(), Held { bytes, fingerprint: entry.fingerprint(), left });
            let arrival = Arrival { id, key, entry, left, lifetime, dot, source, is_answer };
            Ok((write && expiring::merge(state, arrival, &CLOCK, now)?).then_some(0))
        });
        report.count(&members.string("key").unwrap_or_default(), merged);
    }
    (inventory, report)
}

/// Entries for a peer.
pub struct Offer {
    /// The frame's JSON.
    pub payload: String,
    /// The entries in it.
    pub entries: usize,
    /// The entries left out because the peer's state would pass its limit.
    pub withheld: usize,
}

/// An empty state, which asks a peer for its own and changes nothing there.
pub const NOTHING: &str = "{\"stateSlice\":[]}";

/// This node's state, or with `only_news` what the peer lacks of it, as far as the peer has room.
pub fn offer(state: &State, id: &TypeId, peer: &Inventory, only_news: bool, now: Instant) -> Offer {
    let (mut rows, mut withheld, mut total) = (Vec::new(), 0, peer.bytes);
    let all = KeyRange::default();
    for (key, slot) in state.tables.get(id).iter().flat_map(|table| table.live(&all)) {
        let (Some(value), Some(life)) = (slot.entry.content.value(), slot.entry.life) else {
            continue;
        };
        let held = peer.keys.get(key);
        let (is_news, left) = match (held, life.deadline - now) {
            (None, left) => (true, left),
            (Some(held), _) if held.fingerprint != slot.entry.fingerprint() => {
                let left = slot.offered_deadline() - now;
                (left >= held.left, left)
            }
            // TTLs stand still in transit, so sending the peer's own entry back would raise its TTL.
            (Some(_), _) if slot.source != 0 && slot.source == peer.source => continue,
            (Some(held), left) if left >= held.left + CLOCK.margin => (true, left),
            // A TTL above the peer's would make the entry's author log that this node is ill.
            (Some(held), left) => (false, left.min(held.left)),
        };
        if (only_news && !is_news) || !travels(key, &slot.entry) {
            continue;
        }
        let row = dump_row(key, &slot.entry.author, left, value);
        let growth = indented_size(&row).saturating_sub(held.map_or(0, |held| held.bytes));
        if growth > 0 && total + growth > FILL {
            withheld += 1;
            continue;
        }
        total += growth;
        rows.push(row);
    }
    let payload = format!("{{\"stateSlice\":{}}}", json::array(&rows));
    Offer { payload, entries: rows.len(), withheld }
}
