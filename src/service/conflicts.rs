//! `conflicts`: the writes that have lost, and are not settled.

use super::Service;
use super::columns::{Cell, Columns};
use crate::json::Members;
use crate::state::{Builtin, Kind, TypeId, Value};

impl Service {
    /// A row, unless its key has come to show what the loser wrote.
    fn conflict(&self, name: &str) -> Option<Vec<Cell>> {
        let state = &self.node.state;
        let row = state.builtin(Builtin::Conflicts).get(name)?.entry.content.value()?;
        let (row, id) = (Members::parse(row.text()).ok()?, name.split('/').next()?);
        let (id, key) = (TypeId::new(Kind::Multiwriter, id).ok()?, row.string("key").ok());
        let shown = key.as_ref().and_then(|key| state.slot(&id, key)?.entry.content.value());
        let is_moot = match row.get("value").map(Value::parse) {
            Some(lost) => lost.ok().map(|lost| lost.hash()) == shown.map(Value::hash),
            None => shown.is_none() && row.get("event") == Some("\"removed\""),
        };
        let text = |name| row.string(name).map_or(Cell::Absent, Cell::Text);
        let json = |name| row.get(name).map_or(Cell::Absent, |text| Cell::Json(text.into()));
        (!is_moot).then(|| {
            let cells =
                [text("key"), text("event"), text("author"), text("lost_to"), json("value")];
            [Cell::text(id.name())].into_iter().chain(cells).collect()
        })
    }

    /// Those of all types, of one, or of one of its keys.
    pub(super) fn conflicts(&self, name: Option<&str>, key: Option<&str>) -> Columns {
        let names = self.node.state.conflicts(name, key);
        Columns {
            names: &["type", "key", "event", "author", "lost_to", "value"],
            rows: names.iter().filter_map(|name| self.conflict(name)).collect(),
        }
    }
}
