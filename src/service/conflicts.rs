//! `conflicts`: the writes that have lost, and are not settled.

use super::Service;
use super::columns::{Cell, Columns};
use crate::json::Members;
use crate::state::{Builtin, Conflict, Kind, Table, TypeId, Value};

impl Service {
    /// A row of the built-in list, unless its key has a live write that says the same.
    fn stored_row(&self, name: &str) -> Option<Vec<Cell>> {
        let state = &self.node.state;
        let row = state.builtin(Builtin::Conflicts).get(name)?.entry.content.value()?;
        let (row, id) = (Members::parse(row.text()).ok()?, name.split('/').next()?);
        let (id, key) = (TypeId::new(Kind::Multiwriter, id).ok()?, row.string("key").ok());
        let lost = match row.get("value") {
            Some(value) => Value::parse(value).ok().map(|value| value.hash()),
            None => (row.get("event") == Some("\"removed\"")).then_some(0),
        };
        let mut writes = key.map(|key| state.writes_of(&id, &key)).unwrap_or_default();
        writes.retain(|write| write.is_live());
        let is_moot = writes.iter().any(|it| Some(it.entry.content.hash()) == lost)
            || (writes.is_empty() && lost == Some(0));
        let text = |name| row.string(name).map_or(Cell::Absent, Cell::Text);
        let json = |name| row.get(name).map_or(Cell::Absent, |text| Cell::Json(text.into()));
        (!is_moot).then(|| {
            let cells =
                [text("key"), text("event"), text("author"), text("lost_to"), json("value")];
            [Cell::text(id.name())].into_iter().chain(cells).collect()
        })
    }

    /// Those of all types, of one, or of one of its keys.
    pub fn conflicts(&self, name: Option<&str>, key: Option<&str>) -> Columns {
        let state = &self.node.state;
        let mut rows: Vec<_> =
            state.rows(name, key).iter().filter_map(|row| self.stored_row(row)).collect();
        for table in
            state.tables().filter(|table| name.is_none_or(|name| name == table.id().name()))
        {
            rows.extend(table.conflicts(key).map(|conflict| cells(table, &conflict)));
        }
        Columns { names: &["type", "key", "event", "author", "lost_to", "value"], rows }
    }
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
