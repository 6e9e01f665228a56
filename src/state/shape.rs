//! A whole type as JSON, as commands print it, hooks read it and files hold it.

use super::table::Table;
use crate::codec::json;
use crate::entry::Entry;
use crate::entry::upstream::shape::{dump_row, lua_members};
use crate::time::Instant;

/// A way to print a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// `{key: {bleachTTL, author, data}}` for an expiring type, where a removed key has no `data`.
    /// `{key: {lastModified, changes, fortune, author, data}}` for a multiwriter type.
    Lua,
    /// [`Shape::Lua`] without removed keys. Hooks read this.
    LuaWithoutRemoved,
    /// [`Shape::Lua`] with the `version` of each write.
    Versioned,
    /// `{key: value}`.
    Values,
    /// `[{key, value: {mAuthor, mTtl, mData}}]`, as the C++ program prints it.
    Dump,
}

impl Shape {
    pub fn render(self, table: Option<&Table>, now: Instant) -> String {
        let mut text = String::with_capacity(table.map_or(0, Table::bytes));
        self.append(&mut text, table, now);
        text
    }

    pub fn append(self, text: &mut String, table: Option<&Table>, now: Instant) {
        self.stream(text, table, now, &mut |_| {});
    }

    /// Appends the type to `text`, and lets `drain` take the text so far after each entry.
    pub fn stream(
        self,
        text: &mut String,
        table: Option<&Table>,
        now: Instant,
        drain: &mut dyn FnMut(&mut String),
    ) {
        let (mut separator, end) = if self == Self::Dump { ('[', "]") } else { ('{', "}") };
        for (key, slot) in table.iter().flat_map(|table| table.shown()) {
            let start = text.len();
            text.push(separator);
            if self != Self::Dump {
                json::append_quoted(text, key);
                text.push(':');
            }
            if self.append_entry(text, key, &slot.entry, now) {
                separator = ',';
                drain(text);
            } else {
                text.truncate(start);
            }
        }
        *text += match self {
            _ if separator == ',' => end,
            // Lua writes an empty table as an array, and the C++ program dumps one as an object.
            Self::Lua | Self::LuaWithoutRemoved | Self::Versioned => "[]",
            Self::Values | Self::Dump => "{}",
        };
    }

    /// One entry, or none if this shape hides it.
    pub fn entry(self, key: &str, entry: &Entry, now: Instant) -> Option<String> {
        let mut text = String::new();
        self.append_entry(&mut text, key, entry, now).then_some(text)
    }

    /// Returns whether this shape shows the entry.
    fn append_entry(self, text: &mut String, key: &str, entry: &Entry, now: Instant) -> bool {
        let left = entry.life.map(|life| life.deadline - now);
        match (self, entry.content.value()) {
            (Self::Values, Some(value)) => *text += value.text(),
            (Self::Dump, Some(value)) => {
                *text += &dump_row(key, &entry.author, left.unwrap_or_default(), value)
            }
            (_, None) if self != Self::Lua || left.is_none() => return false,
            _ => {
                let mut object = lua_members(std::mem::take(text), entry, left);
                if self == Self::Versioned {
                    object.text("version", &entry.version(key));
                }
                *text = object.end();
            }
        }
        true
    }
}
