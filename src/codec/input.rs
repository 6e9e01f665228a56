//! Reading a stream that may be too long.

use std::io;
use std::io::Read;

use crate::error::Error;

/// The error for input of more than `limit` bytes.
pub fn too_long(limit: usize) -> Error {
    Error::input(format!("the input is past the limit of {} KiB", limit / 1024))
}

/// Reads all of `input`. Returns `None` as soon as it passes `limit` bytes.
pub fn read_limited(input: &mut dyn Read, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let length = input.take(limit as u64).read_to_end(&mut bytes)?;
    Ok((length < limit || input.read(&mut [0])? == 0).then_some(bytes))
}

/// The size limit of `import`'s input, given the `limit` of other input.
pub fn for_import(limit: usize) -> usize {
    limit.saturating_mul(6).min(i32::MAX as usize)
}
