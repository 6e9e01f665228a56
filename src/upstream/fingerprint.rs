//! Hashes that are the same before and after an upstream relay, which turns `{}` into `[]`, drops
//! nulls, rounds numbers and cuts strings at a NUL.

use crate::binary::{hash, hash_with};
use crate::state::{Entry, FORTUNES, Lens, Value};

const RELAYED: Lens = Lens {
    scalar: |token| if token == "null" { 0 } else { rounded(token) },
    string: |all| all.split(|byte| *byte == 0).next().unwrap_or_default(),
    objects: false,
};

/// Reads a token that is a number. The standard library's reader would add 13 KB to the binary, and
/// differs only in the last bit.
pub(super) fn double(token: &str) -> Option<f64> {
    let beyond = match token.bytes().next()? {
        b'-' => f64::NEG_INFINITY,
        b'0'..=b'9' => f64::INFINITY,
        _ => return None,
    };
    Some(serde_json::from_str(token).unwrap_or(beyond))
}

/// Hashes a scalar as upstream reads it: integers clamp to 64 bits, and numbers become doubles.
fn rounded(token: &str) -> u64 {
    let Some(mut number) = double(token) else { return hash_with(0, 0, token.as_bytes()) };
    if !token.contains(['.', 'e', 'E']) {
        number = number.clamp(i64::MIN as f64, i64::MAX as f64);
    }
    // Adding zero turns -0 into 0.
    let mut bits = (number + 0.0).to_bits();
    if number != number as i64 as f64 {
        // The C++ program misreads the last bits of a long fraction. About 11 digits are kept.
        bits = (bits + 0x8000) & !0xffff;
    }
    hash_with(bits, 4, &[])
}

impl Value {
    /// It is 0 for `null`, which upstream turns into no value at all.
    pub(crate) fn fingerprint(&self) -> u64 {
        RELAYED.hash(self.text()).unwrap_or(self.hash())
    }
}

impl Entry {
    /// Of the author and the value.
    pub(crate) fn fingerprint(&self) -> u64 {
        let value = self.content.value().map_or(0, Value::fingerprint);
        hash_with(hash(self.author.as_bytes()), value, &[])
    }

    /// Replaces a fortune from Lua, which is the same for every write, with one that every node
    /// derives alike from the author and the value.
    pub fn settle_fortune(&mut self) {
        if self.fortune < FORTUNES.start {
            self.fortune = self.lua_fortune();
        }
    }

    fn lua_fortune(&self) -> u32 {
        FORTUNES.start + (self.fingerprint() % u64::from(FORTUNES.end - FORTUNES.start)) as u32
    }

    /// Whether Lua made the write, and did not only relay it.
    pub(crate) fn was_written_by_lua(&self) -> bool {
        self.fortune == self.lua_fortune()
    }
}
