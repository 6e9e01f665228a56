//! Hashes that are the same before and after an upstream relay, which turns `{}` into `[]`, drops
//! nulls, rounds numbers and cuts strings at a NUL.

use crate::codec::binary::{hash, hash_with};
use crate::entry::value::{Lens, Value};
use crate::entry::{Entry, FORTUNES};

const RELAYED: Lens = Lens {
    scalar: |token| if token == "null" { 0 } else { rounded(token) },
    string: |all| all.split(|byte| *byte == 0).next().unwrap_or_default(),
    objects: false,
};

/// The exact value of an unsigned number, if it is whole, however it is spelt.
fn whole(token: &str) -> Option<u64> {
    let (digits, exponent) = token.split_once(['e', 'E']).unwrap_or((token, "0"));
    let (integer, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let fraction = fraction.trim_end_matches('0');
    let shift = exponent.parse::<u32>().ok()?.checked_sub(fraction.len() as u32)?;
    let digits: u64 = [integer, fraction].concat().parse().ok()?;
    digits.checked_mul(10_u64.checked_pow(shift)?)
}

/// An unsigned number, from its first 19 digits.
fn nearly(token: &str) -> f64 {
    const POWERS: [f64; 9] = [1e1, 1e2, 1e4, 1e8, 1e16, 1e32, 1e64, 1e128, 1e256];
    let (digits, exponent) = token.split_once(['e', 'E']).unwrap_or((token, "0"));
    let (integer, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let beyond = if exponent.starts_with('-') { i64::MIN } else { i64::MAX };
    let mut shift = exponent.parse().unwrap_or(beyond).saturating_sub(fraction.len() as i64);
    let mut leading = 0_u64;
    for digit in integer.bytes().chain(fraction.bytes()) {
        if leading < 10_u64.pow(18) {
            leading = leading * 10 + u64::from(digit & 0xf);
        } else {
            shift = shift.saturating_add(1);
        }
    }
    let (mut number, places) = (leading as f64, shift.unsigned_abs().min(511));
    for (_, power) in POWERS.iter().enumerate().filter(|(bit, _)| places >> bit & 1 != 0) {
        number = if shift < 0 { number / power } else { number * power };
    }
    number
}

/// Parses a number token. The standard library's parser would add 13 KB to the binary. This one can be off in the
/// last two bits, which matters only for whole numbers, so those are parsed apart.
pub fn double(token: &str) -> Option<f64> {
    let (sign, size) = token.strip_prefix('-').map_or((1.0, token), |size| (-1.0, size));
    size.bytes().next().filter(u8::is_ascii_digit)?;
    Some(sign * whole(size).map_or_else(|| nearly(size), |whole| whole as f64))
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
    /// A hash of the value that survives an upstream relay. It is 0 for `null`, which upstream turns into
    /// no value at all.
    pub fn fingerprint(&self) -> u64 {
        RELAYED.hash(self.text()).unwrap_or(self.hash())
    }
}

impl Entry {
    /// A hash of the author and the value that survives an upstream relay.
    pub fn fingerprint(&self) -> u64 {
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
    pub fn was_written_by_lua(&self) -> bool {
        self.fortune == self.lua_fortune()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::double;

    #[test]
    fn a_number_is_read_as_the_standard_library_would_and_a_whole_one_to_the_bit() {
        let mut random = StdRng::seed_from_u64(0);
        for _ in 0..20_000 {
            let integer = random.random::<i64>() >> random.random_range(0..64);
            let (whole, part) = (integer as f64, integer as f64 / 7777.0);
            for token in [format!("{integer}"), format!("{whole:.1}"), format!("{whole:.16e}")] {
                assert_eq!(double(&token), token.parse().ok(), "{token}");
            }
            for token in [format!("{part}"), format!("{part:.19e}"), format!("{integer}e-200")] {
                let (read, exact) = (double(&token).unwrap(), token.parse::<f64>().unwrap());
                assert!(read.to_bits().abs_diff(exact.to_bits()) <= 4, "{token}");
            }
        }
        assert_eq!(
            ["1e999", "-1e999", "true"].map(double),
            [Some(f64::INFINITY), Some(f64::NEG_INFINITY), None]
        );
    }
}
