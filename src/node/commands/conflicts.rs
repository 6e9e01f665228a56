//! `conflicts`: the writes that have lost, and that nobody has settled.

use crate::codec::json::Members;
use crate::entry::{Builtin, Content, Kind, Slot, TypeId, Value};
use crate::node::columns::{Cell, Columns};
use crate::state::conflicts::Conflict;
use crate::state::{Table, Tables, conflicts};

/// The conflicts of all types, of the type `of`, or of one of its keys.
pub fn list(tables: &Tables, of: Option<&TypeId>, key: Option<&str>) -> Columns {
    let stored = conflicts::rows(tables, of.map(TypeId::name), key);
    let mut rows: Vec<_> = stored.iter().filter_map(|row| stored_row(tables, row)).collect();
    for table in tables.visible().filter(|table| of.is_none_or(|id| id == table.id())) {
        rows.extend(conflicts::in_table(table, key).iter().map(|conflict| cells(table, conflict)));
    }
    Columns { names: &["type", "key", "event", "author", "lost_to", "value"], rows }
}

pub fn count(tables: &Tables) -> usize {
    list(tables, None, None).rows.len()
}

pub fn is_listed(tables: &Tables, row_key: &str) -> bool {
    stored_row(tables, row_key).is_some()
}

/// A row of the built-in list. It is left out if its key has a live write that says the same.
fn stored_row(tables: &Tables, row_key: &str) -> Option<Vec<Cell>> {
    let row = Members::parse(tables.value(&Builtin::Conflicts.into(), row_key)?.text()).ok()?;
    let id = TypeId::new(Kind::Multiwriter, row_key.split('/').next()?).ok()?;
    let removal = Some(Content::Removed.hash());
    let lost = match row.get("value") {
        Some(value) => Value::parse(value).ok().map(|value| value.hash()),
        None => removal.filter(|_| row.get("event") == Some("\"removed\"")),
    };
    let mut writes = row.string("key").map(|key| tables.writes_of(&id, &key)).unwrap_or_default();
    writes.retain(Slot::is_live);
    if writes.iter().any(|it| Some(it.entry.content.hash()) == lost)
        || (writes.is_empty() && lost == removal)
    {
        return None;
    }
    let text = |name| row.string(name).map_or(Cell::Absent, Cell::Text);
    let value = row.get("value").map_or(Cell::Absent, |text| Cell::Json(text.into()));
    Some(vec![
        Cell::text(id.name()),
        text("key"),
        text("event"),
        text("author"),
        text("lost_to"),
        value,
    ])
}

fn cells(table: &Table, Conflict { key, loser, winner }: &Conflict<'_>) -> Vec<Cell> {
    vec![
        Cell::text(table.id().name()),
        Cell::Text(key.to_string()),
        Cell::text(if loser.is_tombstone() { "removed" } else { "set" }),
        Cell::Text(loser.author.to_string()),
        Cell::Text(winner.author.to_string()),
        loser.content.value().map_or(Cell::Absent, |value| Cell::Json(value.text().into())),
    ]
}
