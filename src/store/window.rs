//! Reading a file through a small buffer, since it can be as large as the router's memory.

use std::io;
use std::path::Path;

use super::fs::{Fs, or_absent};

/// Files are read and written in pieces of this size.
pub const PIECE: usize = 64 * 1024;

/// A file, of which one stretch is in memory. A missing file is an empty one.
pub struct Window<'a> {
    pub fs: &'a mut dyn Fs,
    path: &'a Path,
    pub length: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl<'a> Window<'a> {
    pub fn open(fs: &'a mut dyn Fs, path: &'a Path) -> io::Result<Self> {
        Ok(Self { length: or_absent(fs.len(path))?, fs, path, start: 0, bytes: Vec::new() })
    }

    /// `count` bytes from `offset` on, or as many as the file has.
    pub fn at(&mut self, offset: u64, count: usize) -> io::Result<&[u8]> {
        let left = self.length.saturating_sub(offset);
        let count = left.min(count as u64) as usize;
        if offset < self.start || offset + count as u64 > self.start + self.bytes.len() as u64 {
            // Read twice as much, so that a search which advances byte by byte does not read each time.
            let size = left.min(PIECE.max(2 * count) as u64) as usize;
            self.start = offset;
            self.bytes = Vec::new();
            self.bytes = vec![0; size];
            if size > 0 {
                self.fs.read_at(self.path, offset, &mut self.bytes)?;
            }
        }
        Ok(&self.bytes[(offset - self.start) as usize..][..count])
    }

    /// The [`hash`](crate::codec::binary::hash) of a stretch of the file.
    pub fn hash(&mut self, offset: u64, length: u64) -> io::Result<u64> {
        use std::hash::Hasher;
        let (mut hasher, mut done) = (siphasher::sip::SipHasher13::new(), 0);
        while done < length {
            let count = (length - done).min(PIECE as u64 / 2) as usize;
            hasher.write(self.at(offset + done, count)?);
            done += count as u64;
        }
        Ok(hasher.finish())
    }

    /// Where the zeros at the file's end begin.
    pub fn end_of_data(&mut self) -> io::Result<u64> {
        let mut end = self.length;
        while end > 0 {
            let start = end.saturating_sub(PIECE as u64);
            match self.at(start, (end - start) as usize)?.iter().rposition(|byte| *byte != 0) {
                Some(last) => return Ok(start + last as u64 + 1),
                None => end = start,
            }
        }
        Ok(0)
    }
}
