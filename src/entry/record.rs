//! The binary form of an entry, on the wire and in journals. `docs/internals/protocol.md` has the layout.
//!
//! A record ends with any number of tagged fields. They are kept and passed on unread, so that a
//! later release can add some.

use std::rc::Rc;

use super::dots::{Dot, Dots};
use super::limits::{MAX_AUTHOR, MAX_CHANGES, MAX_EXTRA, MAX_VALUE};
use super::signature::Signature;
use super::type_id::{Key, Kind};
use super::upstream::version::VERSION_MEMBER;
use super::value::Value;
use super::{Content, Entry, FORTUNES, Life, signature};
use crate::codec::binary::{Put, Reader};
use crate::codec::json::Members;
use crate::error::{Error, Result, excerpt};
use crate::time::{Duration, Instant};

/// The longest age or lifetime that is read, in milliseconds, so that sums of a few cannot overflow.
const MAX_SPAN: u64 = 1 << 48;

const FIRSTHAND: u8 = 1;
const HAS_VALUE: u8 = 2;
const HAS_HASH: u8 = 4;
/// The flag of a record whose signature this node has checked.
const CHECKED: u8 = 8;
const ENDS: u8 = 16;
const CONDITIONAL: u8 = 32;
const RESPELT: u8 = 64;
/// The flag of a record with a dot. A record without one is byte for byte a record of format 1, so its
/// signature still holds.
const HAS_DOT: u8 = 128;

/// The tag of the field that holds the unknown members of a Lua peer's entry, as a JSON object.
const LUA_MEMBERS: u64 = 1;

/// Appends a record, preceded by its length. Without `with_value` it carries the value's hash.
pub fn encode(out: &mut Vec<u8>, key: &str, entry: &Entry, with_value: bool, now: Instant) {
    let value = entry.content.value().filter(|_| with_value);
    let form = match (&entry.content, value) {
        (Content::Removed, _) => 0,
        (Content::Ends(..), _) => ENDS,
        (_, Some(_)) => HAS_VALUE,
        (_, None) => HAS_HASH,
    };
    let mut body = Vec::with_capacity(64 + key.len() + value.map_or(0, |v| v.text().len()));
    body.text(key);
    let is_checked = Signature::of(entry).is_some_and(|it| it.is_checked);
    let has_dot = !entry.dot.is_derived();
    let flags = [
        (is_checked, CHECKED),
        (entry.firsthand, FIRSTHAND),
        (entry.conditional, CONDITIONAL),
        (entry.respelt, RESPELT),
        (has_dot, HAS_DOT),
    ];
    body.push(flags.iter().filter(|flag| flag.0).fold(form, |all, flag| all | flag.1));
    if has_dot {
        entry.dot.encode(&mut body);
    }
    body.text(&entry.author);
    match entry.life {
        None => body.number(entry.modified),
        Some(life) => {
            body.number(life.ttl().unsigned_millis());
            body.number((life.horizon - life.deadline).unsigned_millis());
            body.number((now - life.born).unsigned_millis());
        }
    }
    body.number(entry.changes);
    body.extend_from_slice(&entry.fortune.to_be_bytes());
    if !has_dot {
        body.extend_from_slice(&entry.parent.to_be_bytes());
    }
    match (value, &entry.content) {
        (Some(value), _) => body.text(value.text()),
        (_, Content::Ends(dots, _)) => dots.encode(&mut body),
        (_, Content::Removed) => {}
        (_, content) => body.word(content.hash()),
    }
    body.extend_from_slice(entry.extra.as_deref().unwrap_or_default());
    out.bytes(&body);
}

/// Reads consecutive records of one type.
pub struct Decoder {
    kind: Kind,
    now: Instant,
    /// The previous record's author, so that consecutive records by one author share the string.
    author: Rc<str>,
    /// Whether the records come from this node's own files. Only then is [`CHECKED`] believed.
    is_own: bool,
}

impl Decoder {
    /// A decoder for records whose ages count back from `now`.
    pub fn new(kind: Kind, now: Instant) -> Self {
        Self { kind, now, author: Rc::default(), is_own: false }
    }

    pub fn of_own_files(kind: Kind, now: Instant) -> Self {
        Self { is_own: true, ..Self::new(kind, now) }
    }

    /// Reads one record, without its length.
    pub fn decode(&mut self, record: &[u8]) -> Result<(Key, Entry)> {
        let mut input = Reader(record);
        let key = super::key(input.text()?)?;
        let entry = self.entry(&key, input).map_err(|error| error.about(&excerpt(&key)))?;
        Ok((key, entry))
    }

    fn entry(&mut self, key: &str, mut input: Reader<'_>) -> Result<Entry> {
        let flags = input.byte()?;
        let dot = (flags & HAS_DOT != 0).then(|| Dot::decode(&mut input)).transpose()?;
        if dot.is_some_and(Dot::is_derived)
            || (flags & ENDS != 0 && (dot.is_none() || !key.is_empty()))
        {
            return Err(Error::input("its dot does not suit it"));
        }
        let author = input.text()?;
        if *self.author != *author {
            self.author = author.into();
        }
        let (modified, life) = match self.kind {
            Kind::Multiwriter => (input.number()?, None),
            Kind::Expiring => {
                // Bounded, so that sums of them can still be encoded.
                let mut span =
                    || input.number().map(|span| Duration::from_millis(span.min(MAX_SPAN) as i64));
                let ttl = span()?;
                let beyond = span()?;
                let born = self.now - span()?;
                (0, Some(Life { born, deadline: born + ttl, horizon: born + ttl + beyond }))
            }
        };
        let mut entry = Entry {
            author: self.author.clone(),
            dot: dot.unwrap_or_default(),
            firsthand: flags & FIRSTHAND != 0,
            conditional: flags & CONDITIONAL != 0,
            respelt: flags & RESPELT != 0,
            modified,
            life,
            changes: input.number()?,
            fortune: u32::from_be_bytes(input.array()?),
            parent: if dot.is_some() { 0 } else { u16::from_be_bytes(input.array()?) },
            content: match flags & (HAS_VALUE | HAS_HASH | ENDS) {
                ENDS.. if input.0.len() > MAX_VALUE + MAX_EXTRA => {
                    return Err(Error::input("it lists too many writes"));
                }
                ENDS.. => Content::ending(Dots::decode(&mut input)?),
                0 => Content::Removed,
                HAS_HASH => Content::Withheld(input.word()?),
                _ => Content::Value(Value::parse(input.text()?)?),
            },
            extra: (!input.is_empty()).then(|| input.0.into()),
        };
        check(&entry)?;
        if dot.is_none() {
            // Release 0.1.2 stored the dot of a write that came through Lua as an unknown member.
            let members =
                lua_members(&entry).filter(|_| self.is_own && self.kind == Kind::Multiwriter);
            let token =
                members.and_then(|text| Members::parse(text).ok()?.string(VERSION_MEMBER).ok());
            let firsthand = entry.firsthand;
            entry.take_dot_from(key, token.as_deref());
            entry.firsthand = firsthand;
        }
        signature::mark(&mut entry, self.is_own && flags & CHECKED != 0);
        Ok(entry)
    }
}

/// Checks the fields of an entry from outside against the limits.
pub fn check(entry: &Entry) -> Result<()> {
    let fault = if entry.author.len() > MAX_AUTHOR {
        "its author's name is too long"
    } else if entry.changes > MAX_CHANGES {
        "its write counter is too large"
    } else if !FORTUNES.contains(&entry.fortune) {
        "its fortune is out of range"
    } else if entry.extra.as_ref().is_some_and(|extra| extra.len() > MAX_EXTRA) {
        "its unknown fields are too large"
    } else {
        return Ok(());
    };
    Err(Error::input(fault))
}

/// The extra fields of an entry whose Lua form had the unknown members of the JSON `object`.
pub fn with_lua_members(object: &str) -> Rc<[u8]> {
    let mut extra = Vec::new();
    extra.number(LUA_MEMBERS);
    extra.text(object);
    extra.into()
}

/// What [`with_lua_members`] was given, unchecked.
pub fn lua_members(entry: &Entry) -> Option<&str> {
    str::from_utf8(field(entry, LUA_MEMBERS)?).ok()
}

/// The bytes of an entry's first field with this tag.
pub fn field(entry: &Entry, tag: u64) -> Option<&[u8]> {
    let mut input = Reader(entry.extra.as_deref()?);
    while input.number().ok()? != tag {
        input.bytes().ok()?;
    }
    input.bytes().ok()
}
