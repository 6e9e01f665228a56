//! The byte encoding of the wire, the journal and the control socket.
//!
//! Numbers are LEB128 or big-endian, so nothing depends on the machine's byte order.

use crate::error::{Error, Result};

/// Appends encoded fields to a buffer.
pub trait Put {
    /// An unsigned LEB128 number.
    fn number(&mut self, number: u64);
    /// Eight bytes, for hashes and ids.
    fn word(&mut self, word: u64);
    /// A length, then that many bytes.
    fn bytes(&mut self, bytes: &[u8]);
    /// UTF-8 text, as [`Put::bytes`].
    fn text(&mut self, text: &str) {
        self.bytes(text.as_bytes());
    }
}

impl Put for Vec<u8> {
    fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.push(number as u8);
    }

    fn word(&mut self, word: u64) {
        self.extend_from_slice(&word.to_be_bytes());
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }
}

/// Reads what [`Put`] wrote. The field is the part not yet read.
#[derive(Clone)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Whether everything has been read.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next `count` bytes.
    pub fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| Error::protocol("a field is missing"))
    }

    /// The next `N` bytes.
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    /// One byte.
    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    /// See [`Put::word`].
    pub fn word(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// See [`Put::number`]. Numbers stop at 56 bits, so that sums of a few cannot overflow.
    pub fn number(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..56).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Error::protocol("a number is too large"))
    }

    /// See [`Put::bytes`].
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let count = self.number()?;
        self.take(usize::try_from(count).unwrap_or(usize::MAX))
    }

    /// See [`Put::text`].
    pub fn text(&mut self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| Error::protocol("text is not UTF-8"))
    }
}

/// SipHash-1-3 with a zero key: the hash behind digests and checksums.
pub fn hash(bytes: &[u8]) -> u64 {
    siphasher::sip::SipHasher13::new().hash(bytes)
}

/// [`hash`], keyed by two numbers.
pub fn hash_with(first: u64, second: u64, bytes: &[u8]) -> u64 {
    siphasher::sip::SipHasher13::new_with_keys(first, second).hash(bytes)
}
