//! JSON as text. serde_json checks and splits it; values are never turned into a tree, which keeps
//! them exact and small.

use std::fmt::{Display, Write};

use serde::de::IgnoredAny;

use crate::error::{Error, Result};

/// The members of an object, in the order written: each name with its value's text.
#[derive(Default)]
pub struct Members<'a>(pub Vec<(String, &'a str)>);

/// An object, or an array with empty names.
struct Container<'a> {
    is_array: bool,
    members: Members<'a>,
}

/// The error for invalid JSON. It quotes the text at the fault, since a line number is of no use for a
/// pipe.
fn invalid(text: &str, cause: &serde_json::Error) -> Error {
    let line = text.split('\n').nth(cause.line().saturating_sub(1)).unwrap_or_default();
    let near = line.get(cause.column().saturating_sub(1)..).filter(|_| !cause.is_eof());
    let near = near.map(str::trim_ascii).filter(|near| !near.is_empty());
    let near = near.map(|near| format!(", near {}", crate::error::excerpt(near)));
    Error::input(format!("invalid JSON: {cause}{}", near.unwrap_or_default()))
}

/// For an error message: names the top-level member inside which, or after which, the text `start` ends.
fn place_at_end(start: &str) -> String {
    let (mut depth, mut key, mut previous, mut inside) = (0_usize, None, "", false);
    for token in tokens(start.trim_start_matches('\u{feff}')) {
        match token {
            "{" | "[" => depth += 1,
            "}" | "]" => depth = depth.saturating_sub(1),
            ":" if depth == 1 => (key, inside) = (Some(previous), true),
            "," if depth == 1 => inside = false,
            _ => {}
        }
        previous = token;
    }
    let key = key.and_then(|key| string(key).ok()).map(|key| crate::error::excerpt(&key));
    key.map(|key| format!("{} {key}: ", if inside { "key" } else { "the key after" }))
        .unwrap_or_default()
}

/// Turns a file's or a pipe's bytes into text, without a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<&str> {
    let text = str::from_utf8(bytes).map_err(|cause| {
        let offset = cause.valid_up_to();
        let place = place_at_end(str::from_utf8(&bytes[..offset]).unwrap_or_default());
        Error::input(format!("{place}the text is not UTF-8 at byte {offset}: save it as UTF-8"))
    })?;
    Ok(text.trim_start_matches('\u{feff}'))
}

/// Checks that `text` is one JSON value, and returns it without surrounding space.
pub fn check(text: &str) -> Result<&str> {
    serde_json::from_str::<IgnoredAny>(text).map_err(|cause| invalid(text, &cause))?;
    Ok(text.trim_ascii())
}

/// Checks that no object or array in the first `levels` of unchecked text has more than `most` members.
/// Splitting a container takes many times the memory of its text, so input is checked first.
pub fn check_width(text: &str, levels: usize, most: usize) -> Result<()> {
    if text.bytes().filter(|byte| *byte == b',').count() + 1 < most {
        return Ok(());
    }
    let (mut commas, mut depth) = (vec![0; levels], 0_usize);
    for token in tokens(text) {
        match (token, commas.get_mut(depth.wrapping_sub(1))) {
            ("{" | "[", _) => depth += 1,
            ("}" | "]", count) => {
                if let Some(count) = count {
                    *count = 0;
                }
                depth = depth.saturating_sub(1);
            }
            (",", Some(count)) if *count + 1 < most => *count += 1,
            (",", Some(_)) => {
                let text = format!(
                    "a list of over {most} entries, past the limit of option max_state_kib"
                );
                return Err(Error::input(text));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Takes the next name or value from the rest of a valid object or array.
fn take_value<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let text = rest.trim_ascii_start().trim_start_matches([',', ':']).trim_ascii_start();
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    if text.starts_with(['}', ']']) {
        return None;
    }
    values.next()?.ok()?;
    let value;
    (value, *rest) = text.split_at(values.byte_offset());
    Some(value)
}

fn container<'a>(text: &'a str, wanted: &str) -> Result<Container<'a>> {
    if text.trim_ascii_start().is_empty() {
        return Ok(Container { is_array: true, members: Members::default() });
    }
    let text = check(text)?;
    let found = match text.as_bytes()[0] {
        b'"' => "a string",
        b'n' => "null",
        b't' | b'f' => "a boolean",
        opening @ (b'{' | b'[') => {
            let (is_array, mut rest, mut members) =
                (opening == b'[', &text[1..], Members::default());
            while let Some(first) = take_value(&mut rest) {
                members.0.push(if is_array {
                    (String::new(), first)
                } else {
                    (string(first)?, take_value(&mut rest).unwrap_or_default())
                });
            }
            return Ok(Container { is_array, members });
        }
        _ => "a number",
    };
    Err(Error::input(format!("expected {wanted}, found {found}")))
}

impl<'a> Members<'a> {
    /// Splits an object. `[]` and no text at all are empty objects, as they are to Lua.
    pub fn parse(text: &'a str) -> Result<Self> {
        const WANTED: &str = "a JSON object such as {\"key\": \"value\"}";
        let found = container(text, WANTED)?;
        if found.is_array && !found.members.0.is_empty() {
            return Err(Error::input(format!("expected {WANTED}, found an array")));
        }
        Ok(found.members)
    }

    /// Splits what Lua wrote for a table: an object, or an array whose keys count from 1.
    pub fn parse_table(text: &'a str) -> Result<Self> {
        let mut found = container(text, "a JSON object")?;
        if found.is_array {
            for (index, (name, _)) in found.members.0.iter_mut().enumerate() {
                *name = (index + 1).to_string();
            }
        }
        Ok(found.members)
    }

    /// The text of the last member of that name.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().rev().find(|member| member.0 == name).map(|member| member.1)
    }

    /// A member that has to be there.
    pub fn require(&self, name: &str) -> Result<&'a str> {
        self.get(name).ok_or_else(|| Error::input(format!("it lacks the field '{name}'")))
    }

    /// A member that has to be a string.
    pub fn string(&self, name: &str) -> Result<String> {
        string(self.require(name)?).map_err(|error| error.about(name))
    }

    /// A member that has to be a whole number.
    pub fn integer(&self, name: &str) -> Result<i64> {
        integer(self.require(name)?).map_err(|error| error.about(name))
    }
}

/// Splits an array. `{}` and no text at all are empty arrays.
pub fn elements(text: &str) -> Result<Vec<&str>> {
    const WANTED: &str = "a JSON array such as [\"key\"]";
    let found = container(text, WANTED)?;
    if !found.is_array && !found.members.0.is_empty() {
        return Err(Error::input(format!("expected {WANTED}, found an object")));
    }
    Ok(found.members.0.into_iter().map(|member| member.1).collect())
}

/// The content of a JSON string.
pub fn string(text: &str) -> Result<String> {
    let inside = check(text).ok().and_then(|text| text.strip_prefix('"')?.strip_suffix('"'));
    let wrong = || Error::input(format!("{} is not a valid string", crate::error::excerpt(text)));
    inside.and_then(unescape).ok_or_else(wrong)
}

/// Reads the inside of a string that has been checked. It fails for half of a surrogate pair. serde_json's reader of
/// strings would bring its reader of fractions along, which takes 4 KB of flash.
fn unescape(mut text: &str) -> Option<String> {
    if !text.contains('\\') {
        return Some(text.into());
    }
    let mut units = Vec::with_capacity(text.len());
    while let Some((plain, escape)) = text.split_once('\\') {
        let (unit, length) = match *escape.as_bytes().first()? {
            b'u' => (u32::from_str_radix(escape.get(1..5)?, 16).ok()? as u16, 5),
            b'b' => (8, 1),
            b'f' => (12, 1),
            b'n' => (10, 1),
            b'r' => (13, 1),
            b't' => (9, 1),
            itself => (itself.into(), 1),
        };
        units.extend(plain.encode_utf16());
        units.push(unit);
        text = escape.get(length..)?;
    }
    Some(String::from_utf16(&units).ok()? + text)
}

/// A whole number. Lua writes those past 32 bits with `.0`.
pub fn integer(text: &str) -> Result<i64> {
    let digits = text.strip_suffix(".0").unwrap_or(text);
    let wrong = |_| Error::input(format!("{} is not a whole number", crate::error::excerpt(text)));
    digits.parse().map_err(wrong)
}

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// Writes an object, one member at a time.
#[derive(Default)]
pub struct Object(String);

impl Object {
    /// An object with room for about `bytes` of text.
    pub fn with_capacity(bytes: usize) -> Self {
        Self(String::with_capacity(bytes))
    }

    /// An object that is appended to `text`.
    pub fn after(text: String) -> Self {
        Self(text + "{")
    }

    /// Begins a member, and returns the text that its value has to be appended to.
    pub fn member(&mut self, name: &str) -> &mut String {
        if !self.0.ends_with('{') {
            self.0.push(if self.0.is_empty() { '{' } else { ',' });
        }
        append_quoted(&mut self.0, name);
        self.0.push(':');
        &mut self.0
    }

    /// Adds a member whose value displays as JSON.
    pub fn raw(&mut self, name: &str, value: &dyn Display) -> &mut Self {
        // Writing to a String cannot fail.
        let _ = write!(self.member(name), "{value}");
        self
    }

    /// Begins a member that is itself an object. Further members go into it until [`Object::close`].
    /// Writing it in place avoids a second copy in memory.
    pub fn open(&mut self, name: &str) -> &mut Self {
        self.raw(name, &"{")
    }

    /// Ends what [`Object::open`] began.
    pub fn close(&mut self) -> &mut Self {
        self.0.push('}');
        self
    }

    /// Adds a string member.
    pub fn text(&mut self, name: &str, value: &str) -> &mut Self {
        append_quoted(self.member(name), value);
        self
    }

    /// The finished text.
    pub fn end(&mut self) -> String {
        self.0.push_str(if self.0.is_empty() { "{}" } else { "}" });
        std::mem::take(&mut self.0)
    }

    /// The finished text as Lua writes it, where an empty map is `[]`.
    pub fn end_as_lua(&mut self) -> String {
        if self.0.is_empty() { "[]".into() } else { self.end() }
    }
}

/// Appends `text` to `out` as a JSON string. It allocates only for the few strings that need escapes.
pub fn append_quoted(out: &mut String, text: &str) {
    if text.bytes().any(|byte| matches!(byte, ..b' ' | b'"' | b'\\')) {
        *out += &quote(text);
    } else {
        out.push('"');
        *out += text;
        out.push('"');
    }
}

/// An array of values that are JSON already.
pub fn array(elements: &[String]) -> String {
    format!("[{}]", elements.join(","))
}

/// An array of strings.
pub fn strings(texts: &[String]) -> String {
    array(&texts.iter().map(|text| quote(text)).collect::<Vec<_>>())
}

/// Splits JSON that passed [`check`] into punctuation, strings and other scalars, without space.
pub fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let bytes = rest.as_bytes();
        let length = match *bytes.first()? {
            b'"' => {
                let mut end = 1;
                while *bytes.get(end)? != b'"' {
                    end += if bytes[end] == b'\\' { 2 } else { 1 };
                }
                end + 1
            }
            b'{' | b'}' | b'[' | b']' | b':' | b',' => 1,
            _ => bytes.iter().take_while(|byte| !b",]} \t\r\n".contains(byte)).count(),
        };
        let token;
        (token, rest) = rest.split_at_checked(length.max(1))?;
        Some(token)
    })
}

#[cfg(test)]
mod tests;
