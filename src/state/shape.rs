//! The JSON shapes of a type, as commands print them, hooks read them and files hold them.

use super::entry::{Content, Entry};
use super::slot::Slot;
use super::table::Table;
use super::type_id::Key;
use super::value::Value;
use super::{Millis, record};
use crate::error::{Error, Result};
use crate::json;
use crate::json::{Members, Object};

/// One unit of Lua's `bleachTTL`.
pub const BLEACH_UNIT: Millis = 120_000;

/// The most members that are read of a wide integer, which has two.
const MAX_WIDE_MEMBERS: usize = 1024;
/// The members of an entry in Lua's shapes that have a meaning here.
const KNOWN: [&str; 7] =
    ["lastModified", "changes", "fortune", "author", "data", "bleachTTL", VERSION];
/// The member that carries a write's name through Lua, which passes on what it does not know.
pub(super) const VERSION: &str = "ssVersion";

/// A way to print a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// `{key: {bleachTTL, author, data}}` or `{key: {lastModified, changes, fortune, author,
    /// data}}`, by the type's kind. Only the first shows removed keys, without `data`.
    Lua,
    /// [`Shape::Lua`], with the `version` of each write.
    Versioned,
    /// `{key: value}`.
    Values,
    /// `[{key, value: {mAuthor, mTtl, mData}}]`.
    Dump,
}

impl Shape {
    /// The whole type.
    pub fn render(self, table: Option<&Table>, now: Millis) -> String {
        let mut text = String::with_capacity(table.map_or(0, Table::bytes));
        self.append(&mut text, table, now);
        text
    }

    /// Adds the whole type to `text`.
    pub fn append(self, text: &mut String, table: Option<&Table>, now: Millis) {
        self.stream(text, table, now, &mut |_| {});
    }

    /// Like [`Shape::append`], and after each entry lets `drain` take the text so far.
    pub fn stream(
        self,
        text: &mut String,
        table: Option<&Table>,
        now: Millis,
        drain: &mut dyn FnMut(&mut String),
    ) {
        self.stream_some(text, table, true, now, drain);
    }

    /// The whole type, without the keys that were removed.
    pub fn render_live(self, table: Option<&Table>, now: Millis) -> String {
        let mut text = String::with_capacity(table.map_or(0, Table::bytes));
        self.stream_some(&mut text, table, false, now, &mut |_| {});
        text
    }

    fn stream_some(
        self,
        text: &mut String,
        table: Option<&Table>,
        with_removed: bool,
        now: Millis,
        drain: &mut dyn FnMut(&mut String),
    ) {
        let (mut joint, end) = if self == Self::Dump { ('[', "]") } else { ('{', "}") };
        for (key, slot) in table.iter().flat_map(|table| table.shown()) {
            let start = text.len();
            text.push(joint);
            if self != Self::Dump {
                json::append_quoted(text, key);
                text.push(':');
            }
            let wanted = with_removed || slot.entry.content.value().is_some();
            if wanted && self.append_entry(text, key, slot, now) {
                joint = ',';
                drain(text);
            } else {
                text.truncate(start);
            }
        }
        *text += match self {
            _ if joint == ',' => end,
            Self::Lua | Self::Versioned => "[]",
            // The C++ program dumps an empty type as an object too.
            _ => "{}",
        };
    }

    /// One entry, or none if this shape hides it.
    pub fn entry(self, key: &str, slot: &Slot, now: Millis) -> Option<String> {
        let mut text = String::new();
        self.append_entry(&mut text, key, slot, now).then_some(text)
    }

    /// Returns whether this shape shows the entry.
    fn append_entry(self, text: &mut String, key: &str, slot: &Slot, now: Millis) -> bool {
        let entry = &slot.entry;
        let left = entry.life.map(|life| life.deadline - now);
        match (self, entry.content.value()) {
            (Self::Lua | Self::Versioned, value) if value.is_some() || left.is_some() => {
                let mut object = lua_members(std::mem::take(text), entry, left);
                if self == Self::Versioned {
                    object.text("version", &entry.version(key));
                }
                *text = object.end();
            }
            (Self::Values, Some(value)) => *text += value.text(),
            (Self::Dump, Some(value)) => {
                *text += &dump_row(key, &entry.author, (left.unwrap_or(0) + 999) / 1000, value);
            }
            _ => return false,
        }
        true
    }
}

/// An entry as Lua holds it: an expiring one with `left` to live, or else a multiwriter one, which has
/// its name unless every node can derive that.
pub fn lua_entry(key: &str, entry: &Entry, left: Option<Millis>) -> String {
    let mut object = lua_members(String::new(), entry, left);
    if left.is_none() && !entry.dot.is_derived() {
        object.text(VERSION, &entry.version_of_copy(key));
    }
    object.end()
}

fn lua_members(text: String, entry: &Entry, left: Option<Millis>) -> Object {
    let mut object = Object::after(text);
    match left {
        Some(left) => object.raw("bleachTTL", &((left + BLEACH_UNIT - 1) / BLEACH_UNIT).max(1)),
        None => object
            .raw("lastModified", &entry.modified)
            .raw("changes", &entry.changes)
            .raw("fortune", &entry.fortune),
    };
    object.text("author", &entry.author);
    if let Some(value) = entry.content.value() {
        *object.member("data") += value.text();
    }
    // These bytes came from a peer unread, so they are checked before they join the text.
    let unknown = record::lua_members(entry).and_then(|text| Value::parse(text).ok());
    let members = unknown.as_ref().and_then(|value| Members::parse(value.text()).ok());
    for (name, value) in members.unwrap_or_default().0 {
        if !KNOWN.contains(&name.as_str()) {
            object.raw(&name, &value);
        }
    }
    object
}

/// An entry as the C++ program holds it.
pub fn dump_row(key: &str, author: &str, seconds: i64, value: &Value) -> String {
    let mut fields = Object::default();
    fields.text("mAuthor", author).raw("mTtl", &wide(seconds)).raw("mData", &value.text());
    Object::default().text("key", key).raw("value", &fields.end()).end()
}

/// A 64-bit integer as the C++ program writes it.
pub fn wide(number: i64) -> String {
    format!("{{\"xint64\":{number},\"xstr64\":\"{number}\"}}")
}

/// Reads what [`wide`] wrote, or any part of it that the C++ program accepts.
pub fn read_wide(text: &str) -> Result<i64> {
    json::check_width(text, 1, MAX_WIDE_MEMBERS)?;
    match Members::parse(text) {
        Ok(parts) if parts.get("xint64").is_some() => parts.integer("xint64"),
        Ok(parts) => json::integer(&parts.string("xstr64")?),
        Err(_) => json::integer(text),
    }
}

/// Splits an entry in either of Lua's shapes. The bound leaves room for indentation.
fn read_fields(text: &str) -> Result<Members<'_>> {
    if text.len() > 4 * super::limits::MAX_VALUE {
        return Err(Error::input("the entry is past the limit of 1 MiB"));
    }
    Members::parse(text)
}

/// Reads the author, the value and the unknown members of an entry in either of Lua's shapes.
fn read_common(fields: &Members<'_>, author: &str) -> Result<Entry> {
    let content = Content::from(fields.get("data").map(Value::parse).transpose()?);
    let mut unknown = Object::default();
    for (name, value) in fields.0.iter().filter(|member| !KNOWN.contains(&member.0.as_str())) {
        unknown.raw(name, value);
    }
    let unknown = Some(unknown.end()).filter(|object| object != "{}");
    let extra = unknown.as_deref().map(record::with_lua_members);
    let entry = Entry { extra, ..Entry::relayed(author, content) };
    record::check(&entry)?;
    Ok(entry)
}

/// Reads an expiring entry in Lua's shape, and how long it has left.
pub fn read_expiring(text: &str) -> Result<(Entry, Millis)> {
    let fields = read_fields(text)?;
    let most = i64::from(super::limits::MAX_TTL) * 1000 / BLEACH_UNIT;
    let left = fields.integer("bleachTTL")?.clamp(0, most) * BLEACH_UNIT;
    Ok((read_common(&fields, &fields.string("author")?)?, left))
}

/// Reads a multiwriter entry in Lua's shape. Lua stores entries without a `fortune` or an
/// `author`, so only a `strict` reading needs them.
pub fn read_multiwriter(key: &str, text: &str, strict: bool) -> Result<Entry> {
    let fields = read_fields(text)?;
    let absent = |name| !strict && fields.get(name).is_none();
    let author = if absent("author") { String::new() } else { fields.string("author")? };
    let mut entry = read_common(&fields, &author)?;
    let fortune = if absent("fortune") { 0 } else { fields.integer("fortune")? };
    entry.fortune = u32::try_from(fortune.max(0)).unwrap_or(u32::MAX);
    entry.changes = u64::try_from(fields.integer("changes")?)
        .map_err(|_| Error::input("its write counter is negative"))?;
    entry.modified = fields.integer("lastModified").map_or(0, |time| time.clamp(0, 1 << 53) as u64);
    entry.settle_fortune();
    entry.take_dot_from(key, fields.string(VERSION).ok().as_deref());
    record::check(&entry)?;
    Ok(entry)
}

/// Reads an entry of an export. One whose value was edited there is another write.
pub fn read_exported(key: &str, text: &str) -> Result<Entry> {
    let mut entry = read_multiwriter(key, text, true)?;
    let token = || Members::parse(text).ok()?.string(VERSION).ok();
    if !entry.dot.is_derived() && !entry.firsthand && token() != Some(entry.version_of_copy(key)) {
        entry.fortune = 0;
        entry.settle_fortune();
        entry.derive_dot(key);
    }
    Ok(entry)
}

/// Reads the input of `insert`.
pub fn read_values(text: &str) -> Result<Vec<(Key, Option<Value>)>> {
    let read = |(key, value): (String, &str)| {
        let about = |error: Error| error.about(&format!("key {}", crate::error::excerpt(&key)));
        Ok((super::key(&key)?, Some(Value::parse(value).map_err(about)?)))
    };
    Members::parse(text)?.0.into_iter().map(read).collect()
}

/// Reads the input of `remove`.
pub fn read_keys(text: &str) -> Result<Vec<(Key, Option<Value>)>> {
    let read = |key| Ok((super::key(&json::string(key).map_err(|e| e.about("key"))?)?, None));
    json::elements(text)?.into_iter().map(read).collect()
}
