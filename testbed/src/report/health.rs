//! What each node says of itself when the run is over.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use crate::backend::{Backend, Inquiry};
use crate::data::Type;

#[derive(Default)]
pub struct Health {
    /// What `status` lists as problems.
    pub problems: Vec<String>,
    /// The types of which it holds entries.
    pub types: Vec<Type>,
}

#[derive(Deserialize)]
struct Row {
    name: String,
    kind: String,
    entries: u64,
}

#[derive(Deserialize)]
struct Status {
    problems: Vec<String>,
    types: Vec<Row>,
}

impl Health {
    /// Asks a running node of this project's.
    pub fn of(backend: &mut dyn Backend, node: usize) -> Self {
        let answer = backend.inquire(node, Inquiry::StatusAsJson);
        match answer.and_then(|json| Ok(serde_json::from_str::<Status>(&json)?)) {
            Ok(Status { problems, types }) => {
                let held = types.into_iter().filter(|row| row.entries > 0);
                let of = |row: Row| Type { expiring: row.kind == "expiring", name: row.name };
                Self { problems, types: held.map(of).collect() }
            }
            Err(error) => {
                Self { problems: vec![format!("it gives no status: {error:#}")], types: Vec::new() }
            }
        }
    }
}

/// Keeps what a node's `status` and `conflicts` print. `absent` is why it cannot be asked, if it cannot.
pub fn keep(
    backend: &mut dyn Backend,
    node: usize,
    absent: Option<&str>,
    folder: &Path,
) -> Result<()> {
    for (name, inquiry) in [("status.txt", Inquiry::Status), ("conflicts.txt", Inquiry::Conflicts)]
    {
        let text = match absent {
            Some(reason) => format!("The node was not asked: {reason}."),
            None => backend.inquire(node, inquiry).unwrap_or_else(|error| format!("{error:#}")),
        };
        fs::write(folder.join(name), format!("{}\n", text.trim_end()))?;
    }
    Ok(())
}
