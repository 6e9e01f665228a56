//! One entry in the JSON shapes of upstream's two programs.

use super::version::VERSION_MEMBER;
use crate::codec::json;
use crate::codec::json::{Members, Object};
use crate::entry;
use crate::entry::key_map::KeyMap;
use crate::entry::type_id::Key;
use crate::entry::value::Value;
use crate::entry::{Content, Entry, limits, patch_log, record};
use crate::error::{Error, Result};
use crate::time::Duration;

/// One unit of Lua's `bleachTTL`.
pub const BLEACH_UNIT: Duration = Duration::from_mins(2);

/// The most members that are read of a [`wide`] integer, which normally has two.
const MAX_WIDE_MEMBERS: usize = 1024;
/// The members of an entry in Lua's shapes that have a meaning here.
const KNOWN: [&str; 8] = [
    "lastModified",
    "changes",
    "fortune",
    "author",
    "data",
    "bleachTTL",
    VERSION_MEMBER,
    PATCH_LOG_MEMBER,
];
/// The member of an exported entry that holds its patch log, in hexadecimal.
const PATCH_LOG_MEMBER: &str = "ssPatches";

/// An entry in Lua's JSON. With `left` to live it is an expiring entry. Otherwise it is a multiwriter
/// entry, which carries its dot unless every node can derive the dot.
pub fn lua_entry(key: &str, entry: &Entry, left: Option<Duration>) -> String {
    let mut object = lua_members(String::new(), entry, left);
    if left.is_none() && !entry.dot.is_derived() {
        object.text(VERSION_MEMBER, &entry.version_of_copy(key));
    }
    object.end()
}

/// A multiwriter entry as an export has it.
pub fn exported(key: &str, entry: &Entry) -> String {
    let mut text = lua_entry(key, entry, None);
    if let log @ [_, ..] = patch_log::body(entry) {
        text.pop();
        text += &format!(",\"{PATCH_LOG_MEMBER}\":\"{}\"}}", hex::encode(log));
    }
    text
}

/// Appends the members that Lua knows to `text`. The object is left open for more.
pub fn lua_members(text: String, entry: &Entry, left: Option<Duration>) -> Object {
    let mut object = Object::after(text);
    match left {
        Some(left) => object.raw("bleachTTL", &left.in_units(BLEACH_UNIT).max(1)),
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
pub fn dump_row(key: &str, author: &str, left: Duration, value: &Value) -> String {
    let mut fields = Object::default();
    fields
        .text("mAuthor", author)
        .raw("mTtl", &wide(left.in_units(Duration::from_secs(1))))
        .raw("mData", &value.text());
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
    if text.len() > 4 * limits::MAX_VALUE {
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
pub fn read_expiring(text: &str) -> Result<(Entry, Duration)> {
    let fields = read_fields(text)?;
    let most = Duration::from_secs(limits::MAX_TTL).in_units(BLEACH_UNIT);
    let left = BLEACH_UNIT * fields.integer("bleachTTL")?.clamp(0, most);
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
    entry.take_dot_from(key, fields.string(VERSION_MEMBER).ok().as_deref());
    record::check(&entry)?;
    Ok(entry)
}

/// Reads an entry of an export. An entry whose value was edited in the file counts as a new write.
pub fn read_exported(key: &str, text: &str) -> Result<Entry> {
    let mut entry = read_multiwriter(key, text, true)?;
    if entry.dot.is_derived() || entry.firsthand {
        return Ok(entry);
    }
    let members = Members::parse(text)?;
    let token = members.string(VERSION_MEMBER).ok();
    let log = hex::decode(members.string(PATCH_LOG_MEMBER).unwrap_or_default()).unwrap_or_default();
    let mut patch = Entry { extra: Some(patch_log::field(&log).into()), ..entry.clone() };
    patch.take_dot_from(key, token.as_deref());
    if patch.firsthand {
        return record::check(&patch).map(|()| patch);
    }
    if token != Some(entry.version_of_copy(key)) {
        entry.fortune = 0;
        entry.settle_fortune();
        entry.derive_dot(key);
    }
    Ok(entry)
}

/// Reads the input of `insert`.
pub fn read_values<'a>(
    text: &str,
    held: &dyn Fn(&str) -> Option<&'a Value>,
) -> Result<Vec<(Key, Option<Value>)>> {
    let members = Members::parse(text)?.0;
    // In key order, each later step finds a key next to the one before.
    let mut places = KeyMap::default();
    for (place, (key, _)) in members.iter().enumerate() {
        places.insert(entry::key(key)?, place);
    }
    let read = |(key, place): (Key, usize)| {
        let value = members[place].1;
        let about = |error: Error| error.about(&format!("key {}", crate::error::excerpt(&key)));
        // Publishers mostly repeat themselves, and comparing is far quicker than parsing.
        let same = held(&key).filter(|held| held.text() == value).cloned();
        Ok((key.clone(), Some(same.map_or_else(|| Value::parse(value), Ok).map_err(about)?)))
    };
    places.drain().map(read).collect()
}

/// Reads the input of `remove`.
pub fn read_keys(text: &str) -> Result<Vec<(Key, Option<Value>)>> {
    let read = |key| Ok((entry::key(&json::string(key).map_err(|e| e.about("key"))?)?, None));
    json::elements(text)?.into_iter().map(read).collect()
}
