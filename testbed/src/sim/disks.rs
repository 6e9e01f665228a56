//! A simulated node's two file systems.

use std::io;
use std::path::Path;

use shared_state::internals::store::Fs;
use shared_state::internals::store::memory::Memory;

/// `/etc` is on flash, and the rest in RAM.
#[derive(Clone, Default)]
pub struct Disks {
    pub flash: Memory,
    pub ram: Memory,
}

impl Disks {
    fn of(&mut self, path: &Path) -> &mut Memory {
        if path.starts_with("/etc") { &mut self.flash } else { &mut self.ram }
    }
}

impl Fs for Disks {
    fn read(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        self.of(path).read(path)
    }

    fn read_at(&mut self, path: &Path, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.of(path).read_at(path, offset, buffer)
    }

    fn list(&mut self, folder: &Path) -> io::Result<Vec<String>> {
        self.of(folder).list(folder)
    }

    fn len(&mut self, path: &Path) -> io::Result<u64> {
        self.of(path).len(path)
    }

    fn append(&mut self, path: &Path, data: &[u8]) -> io::Result<()> {
        self.of(path).append(path, data)
    }

    fn truncate(&mut self, path: &Path, length: u64) -> io::Result<()> {
        self.of(path).truncate(path, length)
    }

    fn sync(&mut self, path: &Path) -> io::Result<()> {
        self.of(path).sync(path)
    }

    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        self.of(from).rename(from, to)
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.of(path).remove(path)
    }

    fn make_folder(&mut self, folder: &Path) -> io::Result<()> {
        self.of(folder).make_folder(folder)
    }

    fn free(&mut self, folder: &Path) -> io::Result<u64> {
        self.of(folder).free(folder)
    }
}
