//! Rows of facts, as aligned text for people or as JSON for scripts.

use crate::codec::json;
use crate::codec::json::Object;
use crate::control::Format;
use crate::error::OneLine;
use crate::time::{Duration, Instant};

/// One fact.
pub enum Cell {
    Text(String),
    Number(u64),
    Flag(bool),
    /// How long ago; seconds in JSON.
    Ago(Duration),
    /// A JSON value.
    Json(String),
    Absent,
}

impl Cell {
    pub fn text(text: &str) -> Self {
        if text.is_empty() { Self::Absent } else { Self::Text(text.into()) }
    }

    pub fn since(time: Option<Instant>, now: Instant) -> Self {
        time.map_or(Self::Absent, |time| Self::Ago(now - time))
    }

    pub fn json(&self) -> String {
        match self {
            Self::Text(text) => json::quote(text),
            Self::Number(number) => number.to_string(),
            Self::Flag(flag) => flag.to_string(),
            Self::Ago(time) => time.secs().to_string(),
            Self::Json(text) => text.clone(),
            Self::Absent => "null".into(),
        }
    }

    fn plain(&self) -> String {
        match self {
            Self::Text(text) | Self::Json(text) => OneLine(text).to_string(),
            Self::Number(number) => number.to_string(),
            Self::Flag(flag) => if *flag { "yes" } else { "no" }.into(),
            Self::Ago(time) => match time.secs() {
                seconds @ ..120 => format!("{seconds} s ago"),
                seconds @ ..7200 => format!("{} min ago", seconds / 60),
                seconds => format!("{} h ago", seconds / 3600),
            },
            Self::Absent => "-".into(),
        }
    }
}

/// A table whose `names` are JSON's member names and, in capitals, the headings.
pub struct Columns {
    pub names: &'static [&'static str],
    pub rows: Vec<Vec<Cell>>,
}

impl Columns {
    pub fn render(&self, format: Format, if_empty: &str) -> String {
        match format {
            Format::Json => self.json(),
            Format::Text => self.plain(if_empty),
        }
    }

    pub fn json(&self) -> String {
        let row = |cells: &Vec<Cell>| {
            let mut object = Object::default();
            for (name, cell) in self.names.iter().zip(cells) {
                object.raw(name, &cell.json());
            }
            object.end()
        };
        json::array(&self.rows.iter().map(row).collect::<Vec<_>>())
    }

    /// The aligned text, or `if_empty`.
    pub fn plain(&self, if_empty: &str) -> String {
        if self.rows.is_empty() {
            return format!("{if_empty}\n");
        }
        let heading = self.names.iter().map(|name| name.replace('_', " ").to_ascii_uppercase());
        let mut lines = vec![heading.collect::<Vec<_>>()];
        lines.extend(self.rows.iter().map(|cells| cells.iter().map(Cell::plain).collect()));
        let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
        // The last column is not padded: one of its cells can be a whole value.
        let widths: Vec<usize> = (0..self.names.len() - 1).filter_map(width).chain([0]).collect();
        let mut text = String::new();
        for line in &lines {
            for (cell, width) in line.iter().zip(&widths) {
                text += cell;
                text.extend((cell.chars().count()..width + 2).map(|_| ' '));
            }
            text.truncate(text.trim_ascii_end().len());
            text.push('\n');
        }
        text
    }
}
