//! What the states of both upstream programs have in common: which entries they can carry, and how they
//! damage text.

use std::borrow::Cow;

use crate::codec::json;
use crate::entry::upstream::fingerprint;
use crate::entry::{Entry, Key};
use crate::error::{Error, Result, excerpt};

/// What became of an upstream peer's state.
#[derive(Default)]
pub struct MergeReport {
    /// How many entries were unreadable or past a limit.
    pub skipped: u64,
    /// Why the first of those entries was skipped.
    pub cause: Option<Error>,
    /// The keys for which the peer holds an old value that an ordinary offer may not replace. Each comes
    /// with the least counter that a multiwriter entry needs to win there.
    pub stale: Vec<(Key, u64)>,
}

impl MergeReport {
    pub fn count(&mut self, key: &str, merged: Result<Option<u64>>) {
        match merged {
            Ok(stale) => self.stale.extend(stale.map(|least| (key.into(), least))),
            Err(error) => {
                self.skipped += 1;
                self.cause.get_or_insert_with(|| error.about(&format!("entry {}", excerpt(key))));
            }
        }
    }
}

/// Whether upstream peers can be given an entry. Both programs cut a key at a NUL, and would send it back
/// as another key. A number too large for a double makes the C++ program drop the whole state, and makes
/// Lua write invalid JSON.
pub fn travels(key: &str, entry: &Entry) -> bool {
    let overflows = |token: &str| {
        let exponent = token.split_once(['e', 'E']).map(|parts| parts.1.trim_start_matches('+'));
        let is_high = exponent.is_some_and(|exponent| {
            !exponent.starts_with('-') && !exponent.parse::<u32>().is_ok_and(|value| value <= 308)
        });
        fingerprint::double(token).is_some_and(|number| number.is_infinite() || is_high)
    };
    let text = entry.content.value().map_or("", |value| value.text());
    !key.contains('\0') && !json::tokens(text).any(overflows)
}

/// A peer's text. Upstream passes on bytes that are not UTF-8, and Lua writes numbers that JSON does not
/// have. Both are replaced with U+FFFD, so that they spoil only their own entry.
pub struct Text<'a>(Cow<'a, str>);

impl<'a> Text<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let foreign = |token: &str| ["NaN", "Infinity", "-Infinity"].contains(&token);
        if !json::tokens(&text).any(foreign) {
            return Self(text);
        }
        let mark = |token| if foreign(token) { "\"\u{fffd}\"" } else { token };
        Self(json::tokens(&text).map(mark).collect())
    }

    pub fn as_str(&self) -> &str {
        self.0.trim_start_matches('\u{feff}')
    }

    /// Fails if `part` of this text contains such a replacement.
    pub fn check(&self, part: &str) -> Result<()> {
        if matches!(self.0, Cow::Owned(_)) && part.contains('\u{fffd}') {
            return Err(Error::input("it is not UTF-8, or holds NaN or Infinity"));
        }
        Ok(())
    }
}
