//! Keeping an answer within one message of ubus. ubusd disconnects a sender of more, and the sender is rpcd, on
//! which every login depends.

use crate::codec::json;
use crate::codec::json::{Members, Object};
use crate::error::{Error, Result, excerpt};

/// ubusd's `UBUS_MAX_MSGLEN`, less room for the rest of the message, which may name a key.
const MAX_DATA: usize = (1 << 20) - 4096;

/// The bytes of a field's head and name, from libubox's `blobmsg.h`.
fn head(name: usize) -> usize {
    4 + (name + 3).next_multiple_of(4)
}

/// At least the bytes that rpcd makes of a JSON text. A zero in an array takes twelve.
fn size(text: &str) -> usize {
    let (mut bytes, mut tokens) = (0, json::tokens(text).peekable());
    while let Some(token) = tokens.next() {
        bytes += match token {
            "," | ":" | "]" | "}" => 0,
            _ if tokens.peek() == Some(&":") => head(token.len() - 2) - head(0),
            "{" | "[" | "null" => head(0),
            _ if token.starts_with('"') => head(0) + (token.len() - 1).next_multiple_of(4),
            "true" | "false" => head(0) + 4,
            _ if token.len() < 10 && !token.contains(['.', 'e', 'E']) => head(0) + 4,
            _ => head(0) + 8,
        };
    }
    bytes
}

pub fn check(data: &str, remedy: &str) -> Result<()> {
    if size(data) > MAX_DATA {
        return Err(Error::input(format!("the answer is past the 1 MiB of ubus: {remedy}")));
    }
    Ok(())
}

/// A key as `next` and `from` have it. ubus cuts a text at a NUL, so that is spelt in a way that keeps the order.
fn cursor(key: &str) -> String {
    key.replace('\u{1}', "\u{1}\u{2}").replace('\0', "\u{1}\u{1}")
}

/// The members of a type from the key `from` on, as far as they fit, and the key that comes next. It fails if
/// the first does not fit.
pub fn part(values: &str, from: &str) -> (Result<String>, Option<String>) {
    let mut members = Members::parse(values)
        .unwrap_or_default()
        .0
        .into_iter()
        .skip_while(|(key, _)| *cursor(key) < *from);
    let (mut part, mut bytes) = (Object::default(), 0);
    while let Some((key, value)) = members.next() {
        let is_first = bytes == 0;
        bytes += size(value) + head(key.len()) - head(0);
        if bytes <= MAX_DATA {
            part.raw(&key, &value);
        } else if is_first {
            let text = format!(
                "the value of {} is past the 1 MiB of ubus: use the command line",
                excerpt(&key)
            );
            return (Err(Error::input(text)), members.next().map(|(key, _)| cursor(&key)));
        } else {
            return (Ok(part.end()), Some(cursor(&key)));
        }
    }
    (Ok(part.end()), None)
}
