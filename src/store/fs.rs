//! The few file operations that the store needs, so that tests and the simulator can fail each.

use std::io;
use std::path::{Path, PathBuf};

/// A file system. Nothing is durable until [`Fs::sync`] says so.
pub trait Fs {
    /// A whole file.
    fn read(&mut self, path: &Path) -> io::Result<Vec<u8>>;
    /// Fills `buffer` with a file's bytes from `offset` on.
    fn read_at(&mut self, path: &Path, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        copy_part(&self.read(path)?, offset, buffer)
    }
    /// The names in a folder.
    fn list(&mut self, folder: &Path) -> io::Result<Vec<String>>;
    /// A file's length.
    fn len(&mut self, path: &Path) -> io::Result<u64>;
    /// Adds to a file, which is created if need be. A failure can leave part of `data` behind.
    fn append(&mut self, path: &Path, data: &[u8]) -> io::Result<()>;
    /// Cuts a file to `length`.
    fn truncate(&mut self, path: &Path, length: u64) -> io::Result<()>;
    /// Makes a file's content, or a folder's names, durable.
    fn sync(&mut self, path: &Path) -> io::Result<()>;
    /// Moves a file over another, in one step.
    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()>;
    /// Deletes a file.
    fn remove(&mut self, path: &Path) -> io::Result<()>;
    /// Creates a folder and its parents.
    fn make_folder(&mut self, folder: &Path) -> io::Result<()>;
    /// The bytes left on the file system that holds `folder`.
    fn free(&mut self, folder: &Path) -> io::Result<u64>;
}

pub(super) fn copy_part(file: &[u8], offset: u64, buffer: &mut [u8]) -> io::Result<()> {
    io::Read::read_exact(&mut file.get(offset as usize..).unwrap_or_default(), buffer)
}

/// Takes a missing file as an empty result.
pub fn or_absent<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        result => result,
    }
}

/// Replaces a file through a temporary one, so that a reader finds the old content or the new.
/// If `durable`, that also holds after a power cut.
pub fn replace(fs: &mut dyn Fs, path: &Path, data: &[u8], durable: bool) -> io::Result<()> {
    replace_with(fs, path, &mut |fs, temporary| fs.append(temporary, data), durable)
}

/// Like [`replace`], with the content that `fill` appends to the temporary file.
pub fn replace_with(
    fs: &mut dyn Fs,
    path: &Path,
    fill: &mut dyn FnMut(&mut dyn Fs, &Path) -> io::Result<()>,
    durable: bool,
) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let temporary = &temporary(path);
    let mut steps = || {
        fs.make_folder(folder)?;
        or_absent(fs.remove(temporary))?;
        fill(fs, temporary)?;
        if durable {
            fs.sync(temporary)?;
        }
        fs.rename(temporary, path)?;
        if durable { fs.sync(folder) } else { Ok(()) }
    };
    steps().inspect_err(|_| {
        // The first error is the one to report. The next attempt removes any leftover file.
        let _ = fs.remove(temporary);
    })
}

/// Where a file's next content is written.
pub(super) fn temporary(path: &Path) -> PathBuf {
    with_suffix(path, ".tmp")
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub fn nearly_full() -> io::Error {
    io::Error::new(io::ErrorKind::StorageFull, "the flash is nearly full")
}
