//! The real file system.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::{fs, io};

use super::system;
use crate::paths;
use crate::paths::Root;
use crate::store::Fs;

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
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)?.write_all(data)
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
        let bytes = |blocks| u64::from(blocks) * u64::from(stats.fragment_size());
        let (free, used) =
            (bytes(stats.blocks_available()), bytes(stats.blocks() - stats.blocks_free()));
        Ok(flash_to_come(folder).map_or(free, |flash| free.min(flash.saturating_sub(used))))
    }
}

/// At an image's first boot, OpenWrt keeps the overlay in RAM until the flash is formatted, and then copies it
/// there. If that copy does not fit, the next boot erases the overlay. This is what the flash will hold, if
/// `folder` is on such an overlay.
fn flash_to_come(folder: &Path) -> Option<u64> {
    fs::metadata("/tmp/root/upper").ok()?;
    let mounts = system::read("/proc/mounts");
    let overlay = mounts
        .lines()
        .find_map(|line| line.strip_prefix("overlayfs:/tmp/root ")?.split(' ').next())?;
    if fs::metadata(overlay).ok()?.dev() != fs::metadata(folder).ok()?.dev() {
        return None;
    }
    let partitions = system::read("/proc/mtd");
    let mut fields =
        partitions.lines().find(|line| line.ends_with("\"rootfs_data\""))?.split(' ').skip(1);
    let mut number = || u64::from_str_radix(fields.next()?, 16).ok();
    let (size, erase_block) = (number()?, number()?);
    // JFFS2 keeps a fiftieth and up to five blocks for collecting garbage, and its headers take as much again.
    Some((size - size / 16).saturating_sub(5 * erase_block))
}

/// Closes the folders of entries to other users. Earlier releases and upstream's programs left them open.
/// `/var/shared-state` itself stays open, since dnsmasq reads there what hooks write.
pub fn make_private(root: &Root) {
    for (path, mode) in
        [(paths::PERSISTENT, 0o700), (paths::LUA_DATA, 0o700), (paths::EXPIRING_JOURNAL, 0o600)]
    {
        let path = root.join(path);
        if fs::metadata(&path).is_ok_and(|file| file.mode() & 0o077 != 0) {
            // A stick's FAT has no owners, and a read-only flash fails at the first write.
            let _ = fs::set_permissions(path, fs::Permissions::from_mode(mode));
        }
    }
}
