//! Recently replaced values, in a bounded log in RAM.

use std::rc::Rc;

use super::columns::{Cell, Columns};
use crate::entry::{Key, TypeId, Value};
use crate::state::{Change, Tables};
use crate::time::Instant;

/// What is kept: enough to look into a recent conflict, and to hold the largest value.
const MAX_VALUES: usize = 256;
const MAX_BYTES: usize = 320 * 1024;

struct Replaced {
    id: TypeId,
    key: Key,
    at: Instant,
    value: Value,
    author: Rc<str>,
    /// Who replaced it, or none if it expired.
    successor: Option<Rc<str>>,
    event: &'static str,
    rival: bool,
}

#[derive(Default)]
pub struct History {
    records: Vec<Replaced>,
    bytes: usize,
}

impl History {
    pub fn note(&mut self, change: &Change, tables: &Tables, now: Instant) {
        let Some(old) = &change.replaced else { return };
        let Some(value) = old.content.value() else { return };
        let (event, new) = change.event(tables);
        self.bytes += value.text().len() + change.key.len();
        self.records.push(Replaced {
            id: change.id.clone(),
            key: change.key.clone(),
            at: now,
            value: value.clone(),
            author: old.author.clone(),
            successor: new.map(|new| new.author.clone()),
            event: if event == "set" { "replaced" } else { event },
            rival: change.is_rival,
        });
        while self.records.len() > MAX_VALUES || self.bytes > MAX_BYTES {
            // Writes that lost a race are the ones to look for, so routine changes go first.
            let earlier = &self.records[..self.records.len() - 1];
            let gone = self.records.remove(earlier.iter().position(|r| !r.rival).unwrap_or(0));
            self.bytes -= gone.value.text().len() + gone.key.len();
        }
    }

    /// The records of a type or of one of its keys, oldest first.
    pub fn show(&self, id: &TypeId, key: Option<&str>, now: Instant) -> Columns {
        let wanted =
            |record: &&Replaced| record.id == *id && key.is_none_or(|key| *key == *record.key);
        let row = |record: &Replaced| {
            vec![
                Cell::Ago(now - record.at),
                Cell::Text(record.key.to_string()),
                Cell::text(record.event),
                Cell::text(record.successor.as_deref().unwrap_or_default()),
                Cell::Flag(record.rival),
                Cell::text(&record.author),
                Cell::Json(record.value.text().into()),
            ]
        };
        Columns {
            names: &["when", "key", "event", "by", "rival", "old_author", "old_value"],
            rows: self.records.iter().filter(wanted).map(row).collect(),
        }
    }
}
