//! The multiwriter files of a node that runs on the host's kernel. `inside` has its root.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use shared_state::internals::store::or_absent;

use super::namespace::Namespace;
use crate::backend::Files;

pub fn folder() -> PathBuf {
    Path::new("/").join(shared_state::internals::paths::PERSISTENT)
}

pub fn read(inside: &Namespace) -> Result<Files> {
    inside.enter(|| {
        let mut files = Files::new();
        for item in or_absent(fs::read_dir(folder()).map(Vec::from_iter))? {
            let item = item?;
            let bytes = or_absent(fs::read(item.path()))?;
            files.push((item.file_name().to_string_lossy().into(), bytes));
        }
        Ok(files)
    })
}

pub fn replace(inside: &Namespace, files: &Files) -> Result<()> {
    inside.enter(|| {
        fs::create_dir_all(folder())?;
        // The folder itself may be a mount.
        fs::read_dir(folder())?.try_for_each(|item| fs::remove_file(item?.path()))?;
        Ok(files.iter().try_for_each(|(name, bytes)| fs::write(folder().join(name), bytes))?)
    })
}
