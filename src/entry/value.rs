//! A JSON value, kept as the text that was written.

use std::borrow::Cow;
use std::rc::Rc;

use super::key_map::KeySet;
use super::limits::{MAX_DEPTH, MAX_VALUE};
use crate::codec::binary::hash_with;
use crate::codec::json;
use crate::error::{Error, Result};

/// Valid JSON within the limits, without white space.
#[derive(Clone, Debug)]
pub struct Value {
    pub text: Rc<str>,
    hash: u64,
}

impl Value {
    /// Checks `text` and drops the space between its tokens.
    pub fn parse(text: &str) -> Result<Self> {
        let mut compact = String::with_capacity(text.len().min(MAX_VALUE));
        for token in json::tokens(json::check(text)?) {
            if compact.len() + token.len() > MAX_VALUE {
                let limit = MAX_VALUE / 1024;
                return Err(Error::input(format!("the value is past the limit of {limit} KiB")));
            }
            compact.push_str(token);
        }
        let hash = EXACT.hash(&compact)?;
        Ok(Self { text: compact.into(), hash })
    }

    /// Bytes as a value: a string of hexadecimal digits.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::parse(&format!("\"{}\"", hex::encode(bytes)))
    }

    /// The bytes that [`Value::from_bytes`] was given.
    pub fn to_bytes(&self) -> Option<Vec<u8>> {
        hex::decode(self.text.trim_matches('"')).ok()
    }

    /// The JSON text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Identifies the value whatever the order of its members and the escapes in its strings. Lua
    /// publishers vary both from run to run.
    pub fn hash(&self) -> u64 {
        self.hash
    }
}

/// What a hash of JSON tells apart.
pub struct Lens {
    /// Hashes a number, `true`, `false` or `null`. A member whose hash is 0 counts as absent.
    pub scalar: fn(&str) -> u64,
    /// The part of a string that counts.
    pub string: fn(&[u8]) -> &[u8],
    /// Whether an object differs from an array with the same members.
    pub objects: bool,
}

const EXACT: Lens =
    Lens { scalar: |token| hash_with(0, 0, token.as_bytes()), string: |all| all, objects: true };

impl Lens {
    /// Hashes valid JSON. It fails only if that is nested too deep.
    pub fn hash(&self, text: &str) -> Result<u64> {
        let tokens = &mut json::tokens(text).filter(|t| *t != "," && *t != ":");
        Walk { tokens, lens: self }.value(0)
    }
}

/// Hashes a value from its tokens.
struct Walk<'a, 'b> {
    tokens: &'b mut dyn Iterator<Item = &'a str>,
    lens: &'b Lens,
}

impl Walk<'_, '_> {
    fn value(&mut self, depth: usize) -> Result<u64> {
        let token = self.tokens.next().unwrap_or_default();
        self.starting_with(token, depth)
    }

    fn starting_with(&mut self, token: &str, depth: usize) -> Result<u64> {
        match token {
            "{" | "[" if depth == MAX_DEPTH => {
                Err(Error::input(format!("the value is nested more than {MAX_DEPTH} deep")))
            }
            "{" | "[" => self.container(token == "{", depth + 1),
            _ if token.starts_with('"') => self.string(token),
            _ => Ok((self.lens.scalar)(token)),
        }
    }

    /// Hashes an object or an array as a sum. Each member is hashed with its name or position, so the
    /// order of an object's members does not matter.
    fn container(&mut self, is_object: bool, depth: usize) -> Result<u64> {
        let (mut sum, mut position) = (0_u64, 0);
        let mut names = KeySet::default();
        while let Some(token) = self.tokens.next().filter(|t| *t != "}" && *t != "]") {
            position += 1;
            let (place, member) = if is_object {
                // Where a name is repeated, order decides what a reader gets.
                let repeat = if names.add(&token.into()) { 0 } else { position };
                (self.string(token)? ^ repeat, self.value(depth)?)
            } else {
                (position, self.starting_with(token, depth)?)
            };
            if member != 0 {
                sum = sum.wrapping_add(hash_with(place, member, &[]));
            }
        }
        Ok(hash_with(sum, 2 + u64::from(is_object && self.lens.objects), &[]))
    }

    fn string(&self, token: &str) -> Result<u64> {
        let content = if token.contains('\\') {
            Cow::Owned(json::string(token)?)
        } else {
            Cow::Borrowed(token.trim_matches('"'))
        };
        Ok(hash_with(0, 1, (self.lens.string)(content.as_bytes())))
    }
}
