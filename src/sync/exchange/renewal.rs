//! One short record for an insert that follows another of the same incarnation, as each publisher's does.
//!
//! The receiver holds the earlier entries. It works out each new entry as the writer did, and takes them only if
//! their check is the sender's. So an unchanged entry costs nothing, and a changed one its key and its patch.

use crate::codec::binary::{Put, Reader, hash, hash_with};
use crate::entry;
use crate::entry::limits::MAX_TTL;
use crate::entry::{Content, Dot, Entry, Key, KeyMap, Life, Slot, TypeId, Value};
use crate::error::Result;
use crate::state::{Table, author};
use crate::sync::wire::patch;
use crate::time::{Duration, Instant};

/// Both sides read the whole type, which has to be worth it for the entries that are sent.
const MOST_READ_FOR_EACH: usize = 2048;
/// About so many exceptions take the bytes of one entry without its value.
const EXCEPTIONS_FOR_EACH: usize = 8;
const MAX_EXCEPTIONS: usize = 256;
/// The most bytes of a changed value. A larger one gains too little to be worth a second try.
pub const MAX_CHANGED: usize = 2048;

/// One entry of an insert.
pub struct Item<'a> {
    pub key: Key,
    pub entry: &'a Entry,
    /// What makes its value of the key's last value, or of none. It is absent if the value is unchanged.
    pub patch: Option<Vec<u8>>,
}

pub struct Renewal<'a> {
    type_mark: [u8; 2],
    /// The low bits of the insert's incarnation, and its serial number.
    incarnation: u16,
    number: u32,
    life: Life,
    check: u32,
    /// Two bytes for each key of that incarnation that is not among the items.
    exceptions: &'a [u8],
    /// The keys that have changed, each with its patch.
    changes: Reader<'a>,
}

fn type_mark(id: &TypeId) -> [u8; 2] {
    (hash(id.name().as_bytes()) as u16).to_be_bytes()
}

/// It differs from insert to insert, so that two keys are not confused for ever.
fn key_mark(key: &str, number: u32) -> [u8; 2] {
    (hash_with(number.into(), 0, key.as_bytes()) as u16).to_be_bytes()
}

fn is_value_of(slot: &Slot, incarnation: u16) -> bool {
    slot.entry.dot.incarnation as u16 == incarnation
        && slot.is_live()
        && slot.entry.content.value().is_some()
}

/// An entry's part of the check. A digest ignores how a value is spelt, which a patch must not change.
fn check(key: &str, entry: &Entry, is_patched: bool) -> u32 {
    let text = entry.content.value().filter(|_| is_patched).map_or("", Value::text);
    hash_with(entry.digest(key), 0, text.as_bytes()) as u32
}

/// The renewal of the `items` of one insert, which are in key order. There is none if they are better sent one
/// by one.
pub fn encode(table: &Table, items: &[Item<'_>], now: Instant) -> Option<Vec<u8>> {
    let (dot, life) = (items.first()?.entry.dot, items.first()?.entry.life?);
    if table.len() > MOST_READ_FOR_EACH * items.len() || life.ttl().millis() % 1000 != 0 {
        return None;
    }
    let (mut rest, mut exceptions, mut changes, mut sum) = (items, Vec::new(), Vec::new(), 0_u32);
    for (key, slot) in table.slots() {
        // Comparing the dots first spares reading every key of the type.
        let is_it = |next: &Item<'_>| slot.entry.dot == dot && next.key == *key;
        if let Some((item, later)) = rest.split_first().filter(|(next, _)| is_it(next)) {
            sum = sum.wrapping_add(check(key, item.entry, item.patch.is_some()));
            if let Some(patch) = &item.patch {
                changes.text(key);
                changes.bytes(patch);
            }
            rest = later;
        } else if is_value_of(slot, dot.incarnation as u16) {
            exceptions.extend(key_mark(key, dot.number));
        }
    }
    let mut out = type_mark(table.id()).to_vec();
    out.extend((dot.incarnation as u16).to_be_bytes());
    out.number(dot.number.into());
    out.number(life.ttl().secs());
    out.number((now - life.born).unsigned_millis());
    out.extend(sum.to_be_bytes());
    out.bytes(&exceptions);
    out.append(&mut changes);
    (exceptions.len() / 2 <= MAX_EXCEPTIONS.min(EXCEPTIONS_FOR_EACH * items.len())).then_some(out)
}

/// What a renewal makes of a table.
#[derive(Default)]
pub struct Renewed {
    pub entries: Vec<(Key, Entry)>,
    /// The keys to ask for instead, if those entries are not the sender's.
    pub wanted: Vec<(Key, Dot)>,
    /// A measure of the work that it took.
    pub cost: usize,
}

impl<'a> Renewal<'a> {
    pub fn decode(mut body: Reader<'a>, now: Instant) -> Result<Self> {
        let (type_mark, incarnation) = (body.array()?, u16::from_be_bytes(body.array()?));
        let number = body.number()?.min(u64::from(u32::MAX) - 2) as u32;
        let ttl = Duration::from_secs(body.number()?.min(MAX_TTL.into()) as u32);
        let born = now - Duration::from_millis(body.number()? as i64).min(ttl);
        let (check, exceptions) = (u32::from_be_bytes(body.array()?), body.bytes()?);
        let exceptions = &exceptions[..exceptions.len().min(2 * MAX_EXCEPTIONS)];
        Ok(Self {
            type_mark,
            incarnation,
            number,
            life: Life::new(born, born + ttl),
            check,
            exceptions,
            changes: body,
        })
    }

    pub fn is_for(&self, id: &TypeId) -> bool {
        type_mark(id) == self.type_mark
    }

    pub fn apply(&self, table: &Table) -> Result<Renewed> {
        // The patch for each key, or none if its value stays.
        let (mut keys, mut model) = (KeyMap::default(), None);
        for (key, slot) in table.slots().filter(|(_, slot)| is_value_of(slot, self.incarnation)) {
            if !self.exceptions.as_chunks().0.contains(&key_mark(key, self.number)) {
                keys.insert(key.clone(), usize::MAX);
                model = Some(&slot.entry);
            }
        }
        let (mut changes, mut patches) = (self.changes.clone(), Vec::new());
        while !changes.is_empty() {
            keys.insert(entry::key(changes.text()?)?, patches.len());
            patches.push(changes.bytes()?);
        }
        let (mut renewed, mut sum) = (Renewed { cost: table.len(), ..Renewed::default() }, 0_u32);
        for (key, index) in keys.iter() {
            let (held, patch) = (table.get(key), patches.get(*index).copied());
            if let Some(held) = held.filter(|held| {
                is_value_of(held, self.incarnation) && held.entry.dot.number >= self.number
            }) {
                sum = sum.wrapping_add(check(key, &held.entry, patch.is_some()));
                continue;
            }
            renewed.wanted.push((key.clone(), Dot::default()));
            renewed.cost += patch.map_or(0, |_| MAX_CHANGED);
            if let Some(entry) = model.and_then(|model| self.entry(model, held, patch)) {
                sum = sum.wrapping_add(check(key, &entry, patch.is_some()));
                renewed.entries.push((key.clone(), entry));
            }
        }
        if sum == self.check && renewed.entries.len() == renewed.wanted.len() {
            renewed.wanted.clear();
        } else {
            renewed.entries.clear();
        }
        Ok(renewed)
    }

    /// The entry that the writer of `model` has put in the place of `held`.
    fn entry(&self, model: &Entry, held: Option<&Slot>, patch: Option<&[u8]>) -> Option<Entry> {
        let old = held.and_then(|held| held.entry.content.value());
        let value = match patch {
            Some(patch) => {
                let text = patch::apply(old.map_or("", Value::text).as_bytes(), patch, MAX_CHANGED)
                    .ok()?;
                Value::parse(str::from_utf8(&text).ok()?).ok()?
            }
            None => old?.clone(),
        };
        let dot = Dot { number: self.number, ..model.dot };
        let entry = Entry {
            dot,
            changes: 0,
            fortune: author::fortune_of(dot),
            life: Some(self.life),
            content: Content::Value(value),
            respelt: false,
            extra: None,
            ..model.clone()
        };
        Some(author::successor(held, entry).entry)
    }
}
