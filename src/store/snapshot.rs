//! Splitting a file in Lua's format into its entries, as far as they are whole.

use std::io;

use super::window::Window;
use crate::codec::json::Members;
use crate::entry::limits::MAX_VALUE;
use crate::error::{Error, Result, excerpt};

/// The longest member, with room for indentation.
const MAX_MEMBER: usize = 5 * MAX_VALUE;
/// How many unparsable bytes are searched for whole entries before the rest of a file is given up.
const MAX_SEARCH: usize = 64 << 20;

/// Takes a key, its entry's text, where it begins, and whether damage has come before it.
pub type Each<'a> = dyn FnMut(&str, &str, u64, bool) -> Result<()> + 'a;

/// Where the member at the start of `bytes` ends: at a comma or at its container's end.
fn member_end(bytes: &[u8]) -> Option<usize> {
    let (mut depth, mut quoted, mut escaped) = (0_usize, false, false);
    bytes.iter().position(|byte| {
        match (quoted, byte) {
            (true, _) if std::mem::take(&mut escaped) => {}
            (true, b'\\') => escaped = true,
            (_, b'"') => quoted = !quoted,
            (false, b'{' | b'[') => depth += 1,
            (false, b',' | b'}' | b']') if depth == 0 => return true,
            (false, b'}' | b']') => depth -= 1,
            _ => {}
        }
        false
    })
}

/// The member at `offset`, and the byte after it unless the file or the limit comes first.
fn member<'a>(file: &'a mut Window<'_>, offset: u64) -> io::Result<(&'a [u8], Option<u8>)> {
    let mut count = 1024;
    loop {
        let bytes = file.at(offset, count)?;
        let (end, length) = (member_end(bytes), bytes.len());
        if end.is_some() || length < count || count >= MAX_MEMBER {
            let (text, rest) = file.at(offset, count)?.split_at(end.unwrap_or(length));
            return Ok((text, rest.first().copied()));
        }
        count = (count * 4).min(MAX_MEMBER);
    }
}

/// The offset of the first byte from `offset` on that is `wanted`, or the file's length.
fn find(file: &mut Window<'_>, mut offset: u64, wanted: fn(u8) -> bool) -> io::Result<u64> {
    while file.at(offset, 1)?.first().is_some_and(|byte| !wanted(*byte)) {
        offset += 1;
    }
    Ok(offset.min(file.length))
}

/// Hands every whole entry to `each`, and returns the first fault.
pub fn scan(file: &mut Window<'_>, each: &mut Each<'_>) -> io::Result<Option<Error>> {
    let is_text = |byte: u8| !byte.is_ascii_whitespace();
    let mark = if file.at(0, 3)? == "\u{feff}".as_bytes() { 3 } else { 0 };
    let mut offset = find(file, mark, is_text)?;
    let Some(&opening) = file.at(offset, 1)?.first() else { return Ok(None) };
    let corrupt = |offset| Error::input(format!("it is cut short or corrupt at byte {offset}"));
    let mut fault = (!b"{[".contains(&opening)).then(|| corrupt(offset));
    let (mut broken, mut searched, mut number) = (fault.is_some(), 0, 0);
    // `offset` is that of the bracket or the comma before a member.
    while offset < file.length && searched < MAX_SEARCH {
        let (bytes, after) = member(file, offset + 1)?;
        let end = offset + 1 + bytes.len() as u64;
        number += 1;
        // Lua passes on bytes that are not UTF-8, and writes keys that count from 1 as an array.
        let (text, is_utf8) = (String::from_utf8_lossy(bytes), str::from_utf8(bytes).is_ok());
        let text = match opening {
            b'[' if !broken && !text.trim_ascii().is_empty() => format!("{{\"{number}\":{text}}}"),
            _ => format!("{{{text}}}"),
        };
        let Ok(members) = Members::parse(&text) else {
            fault.get_or_insert_with(|| corrupt(offset));
            broken = true;
            searched += text.len();
            offset = find(file, offset + 1, |byte| byte == b',')?;
            continue;
        };
        for (key, entry) in members.0 {
            let taken = each(&key, entry, offset, broken);
            let stray = (!is_utf8).then(|| Error::input("it is not UTF-8"));
            fault = fault.or(taken.err().or(stray).map(|error| error.about(&excerpt(&key))));
        }
        offset = end;
        if after != Some(b',') {
            if after.is_none() || find(file, end + 1, is_text)? < file.length {
                fault.get_or_insert_with(|| corrupt(end));
            }
            broken = true;
            offset = find(file, end, |byte| byte == b',')?;
            if offset + 1 == file.length {
                break;
            }
        }
    }
    Ok(fault)
}
