//! The files that one multiwriter type has on flash.

use std::path::{Path, PathBuf};

/// The files, in the order of reading.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum File {
    /// What Lua's format cannot hold, and a hash of each value in the snapshot.
    Meta,
    /// The live entries, in Lua's format.
    Snapshot,
    Journal,
    /// The journal that a squeeze moves everything to.
    Spill,
}

impl File {
    pub const ALL: [Self; 4] = [Self::Meta, Self::Snapshot, Self::Journal, Self::Spill];

    pub fn extension(self) -> &'static str {
        ["meta", "json", "journal", "spill"][self as usize]
    }

    /// The file's path. `stem` is the path of the type's files without an extension.
    pub fn at(self, stem: &Path) -> PathBuf {
        stem.with_extension(self.extension())
    }

    /// The file that is appended to. `moving` says whether a squeeze is unfinished.
    pub fn appended(moving: bool) -> Self {
        if moving { Self::Spill } else { Self::Journal }
    }
}
