//! Making the file of a private key.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::{fs, io};

use rand::Rng;

use super::disk::Disk;
use super::{clock, system};
use crate::error::{Error, Result};
use crate::paths;
use crate::paths::Root;
use crate::store::Fs;
use crate::trust::Identity;

/// Makes a new key at `path`. A file that is there already stays, and is an error unless it `may_exist`.
pub fn make(path: &Path, may_exist: bool) -> Result<()> {
    if may_exist && fs::symlink_metadata(path).is_ok() {
        return Ok(());
    }
    let mut random = [0; 32];
    system::random()?.fill_bytes(&mut random);
    match create(path, &Identity::file(random)) {
        Err(error) if !(may_exist && error.kind() == ErrorKind::AlreadyExists) => {
            Err(Error::io(&format!("cannot create {}", path.display()), &error))
        }
        _ => Ok(()),
    }
}

/// Gives the node below `root` an identity, unless it has one.
pub fn make_identity(root: &Root) -> Result<()> {
    // Creating the file names the cause.
    let _ = Disk.make_folder(&root.join(paths::LUA_PLUGINS));
    make(&root.join(paths::IDENTITY), true)
}

/// Writes a new private key for its owner only: whole, durably, and never over another.
fn create(path: &Path, secret: &str) -> io::Result<()> {
    let draft = path.with_extension(clock::nanos().to_string());
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let written = file.write_all(secret.as_bytes()).and_then(|()| file.sync_all());
    // A stick's FAT has no links.
    let placed = written.and_then(|()| match fs::hard_link(&draft, path) {
        Err(_) if fs::symlink_metadata(path).is_err() => fs::rename(&draft, path),
        linked => linked,
    });
    let _ = fs::remove_file(draft);
    placed.and_then(|()| path.ancestors().skip(1).take(2).try_for_each(|folder| Disk.sync(folder)))
}
