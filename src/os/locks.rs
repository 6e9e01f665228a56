//! The locks in the run folder.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::paths;
use crate::paths::Root;

/// The lock that a process holds for as long as it has the store open.
pub const STORE: &str = "lock";

/// The folder of locks and the control socket, created for its owner only.
pub fn run_folder(root: &Root) -> Result<PathBuf> {
    let folder = root.join(paths::RUN);
    std::fs::create_dir_all(folder.parent().unwrap_or(&folder))
        .and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(&folder))
        .map_err(|error| Error::io(&format!("cannot create {}", folder.display()), &error))?;
    Ok(folder)
}

/// Takes a lock in the run folder, or returns none if another process has it.
pub fn try_lock(root: &Root, name: &str) -> Result<Option<File>> {
    let path = run_folder(root)?.join(name);
    let failed = |error| Error::io(&format!("cannot lock {}", path.display()), &error);
    let file = File::options().append(true).create(true).open(&path).map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(failed(error)),
    }
}
