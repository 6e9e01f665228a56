//! `export`: a backup of multiwriter types, as one JSON object.

use super::hints;
use crate::codec::binary::{Put, Reader, hash};
use crate::codec::json;
use crate::codec::json::Object;
use crate::entry::upstream::shape;
use crate::entry::{Key, Kind, Slot, Slots, TypeId, record};
use crate::error::{Error, Result};
use crate::state::{Table, Tables};
use crate::store::Store;
use crate::time::Instant;

pub const FORMAT: &str = "shared-state-export";
/// Version 1 had only the member `types`, and no dots.
pub const VERSION: i64 = 2;

/// The named types, or all. A tombstone is an entry without `data`.
pub fn export(tables: &Tables, store: &Store, names: &[String]) -> Result<String> {
    let is_named = |id: &TypeId| names.is_empty() || names.iter().any(|name| name == id.name());
    if let Some(id) = store.flash.partial().find(|id| is_named(id)) {
        return Err(Error::input(format!(
            "the backup would lack a part of {id}, which is past the state limit: raise \
             option max_state_kib, or copy its files"
        )));
    }
    for name in names {
        let id = TypeId::new(Kind::Multiwriter, name)?.for_users()?;
        if tables.get(&id).is_none() {
            let hint = hints::only_for_multiwriter(tables, &id, "export");
            return Err(Error::input(hint.unwrap_or_else(|| format!("this node has no {id}"))));
        }
    }
    let is_exported =
        |id: &TypeId| is_named(id) && id.kind() == Kind::Multiwriter && !id.is_builtin();
    let exported: Vec<&Table> = tables.all().filter(|table| is_exported(table.id())).collect();

    let mut file = Object::with_capacity(tables.bytes());
    file.text("format", FORMAT).raw("version", &VERSION).open("types");
    for table in exported.iter().filter(|table| !table.is_empty()) {
        file.open(table.id().name());
        for (key, slot) in table.slots() {
            file.raw(key, &shape::exported(key, &slot.entry));
        }
        file.close();
    }
    file.close().open("rivals");
    for table in &exported {
        let rival = |(key, slot): (&Key, &Slot)| {
            Object::default().raw(key, &shape::exported(key, &slot.entry)).end()
        };
        let rivals: Vec<String> = table.rivals().map(rival).collect();
        if !rivals.is_empty() {
            file.raw(table.id().name(), &json::array(&rivals));
        }
    }
    for (section, is_dropped) in [("endings", false), ("dropped", true)] {
        file.close().open(section);
        for table in exported
            .iter()
            .filter(|table| !table.endings().is_empty() && table.is_empty() == is_dropped)
        {
            file.text(table.id().name(), &write_endings(table.endings()));
        }
    }
    Ok(file.close().end())
}

/// Endings as their binary records in hexadecimal. A checksum follows, because a damaged ending could end
/// any write.
fn write_endings(endings: &[Slot]) -> String {
    let mut records = Vec::new();
    for ending in endings {
        record::encode(&mut records, "", &ending.entry, true, Instant::default());
    }
    records.word(hash(&records));
    hex::encode(records)
}

/// Reads what [`write_endings`] wrote, from a JSON string.
pub fn read_endings(text: &str) -> Result<Slots> {
    let bytes = hex::decode(json::string(text)?).unwrap_or_default();
    let intact = bytes
        .split_last_chunk()
        .filter(|(records, check)| hash(records) == u64::from_be_bytes(**check));
    let mut input = Reader(intact.ok_or_else(|| Error::input("its endings are damaged"))?.0);
    let mut decoder = record::Decoder::new(Kind::Multiwriter, Instant::default());
    let mut endings = Slots::new();
    while !input.is_empty() {
        let (key, entry) = decoder.decode(input.bytes()?)?;
        if entry.ends().is_some() {
            endings.push((key, Slot::new(entry)));
        }
    }
    Ok(endings)
}
