//! The few file operations that the store needs, so that tests and the simulator can fail each.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::window::{PIECE, Window};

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
        // The first error is the one to report; a leftover goes at the next attempt.
        let _ = fs.remove(temporary);
    })
}

/// Where a file's next content is written.
pub(super) fn temporary(path: &Path) -> PathBuf {
    with_suffix(path, ".tmp")
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Copies a damaged file to a name that follows from its content, so that a repeat adds nothing.
pub(super) fn set_aside(fs: &mut dyn Fs, path: &Path) -> io::Result<()> {
    let mut file = Window::open(fs, path)?;
    let (length, hash) = (file.length, file.hash(0, file.length)? as u32);
    let name = with_suffix(path, &format!(".damaged-{hash:08x}"));
    if fs.free(path.parent().unwrap_or(path))? < length {
        return Err(super::files::nearly_full());
    }
    let mut copy = |fs: &mut dyn Fs, to: &Path| {
        let mut file = Window::open(fs, path)?;
        (0..length.max(1)).step_by(PIECE).try_for_each(|offset| {
            let piece = file.at(offset, PIECE)?.to_vec();
            file.fs.append(to, &piece)
        })
    };
    replace_with(fs, &name, &mut copy, true)
}

/// The real file system.
pub struct Disk;

impl Fs for Disk {
    fn read(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path)
    }

    fn read_at(&mut self, path: &Path, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        File::open(path)?.read_exact_at(buffer, offset)
    }

    fn list(&mut self, folder: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(folder)?.map(|item| Ok(item?.file_name().to_string_lossy().into())).collect()
    }

    fn len(&mut self, path: &Path) -> io::Result<u64> {
        Ok(fs::metadata(path)?.len())
    }

    fn append(&mut self, path: &Path, data: &[u8]) -> io::Result<()> {
        OpenOptions::new().append(true).create(true).open(path)?.write_all(data)
    }

    fn truncate(&mut self, path: &Path, length: u64) -> io::Result<()> {
        OpenOptions::new().write(true).open(path)?.set_len(length)
    }

    fn sync(&mut self, path: &Path) -> io::Result<()> {
        match File::open(path)?.sync_all() {
            // A read-only lower layer such as squashfs has no fsync, and nothing to sync.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            result => result,
        }
    }

    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn make_folder(&mut self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)
    }

    #[allow(clippy::useless_conversion, reason = "the fields are narrower on 32-bit targets")]
    fn free(&mut self, folder: &Path) -> io::Result<u64> {
        let stats = nix::sys::statvfs::statvfs(folder)?;
        Ok(u64::from(stats.blocks_available()) * u64::from(stats.fragment_size()))
    }
}
