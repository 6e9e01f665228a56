//! A file system in memory that can fill up, fail and lose power, for tests and the simulator.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rand::RngExt;
use rand::rngs::StdRng;

use super::fs::Fs;
use super::journal::SECTOR;

/// What goes wrong at a chosen operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The power goes: the operation is half done, and every later one fails.
    Crash,
    /// This one operation fails, half done.
    ShortWrite,
    /// From here on nothing that needs space succeeds.
    DiskFull,
}

#[derive(Clone, Default)]
struct File {
    data: Vec<u8>,
    synced: Vec<u8>,
}

type Names = BTreeMap<PathBuf, Rc<RefCell<File>>>;

#[derive(Default)]
struct Volume {
    names: Names,
    synced_names: Names,
    capacity: Option<u64>,
    fault: Option<(u64, Fault)>,
    operations: u64,
    written: u64,
}

/// A handle to one simulated disk. Clones share it.
#[derive(Clone, Default)]
pub struct Memory(Rc<RefCell<Volume>>);

impl Memory {
    /// Another disk with the same files, of which the same parts are synced.
    pub fn copy(&self) -> Self {
        let volume = self.0.borrow();
        let copy = |names: &Names| {
            let file = |(name, file): (&PathBuf, &Rc<RefCell<File>>)| {
                (name.clone(), Rc::new(RefCell::clone(file)))
            };
            names.iter().map(file).collect()
        };
        let (names, synced_names) = (copy(&volume.names), copy(&volume.synced_names));
        Self(Rc::new(RefCell::new(Volume { names, synced_names, ..Volume::default() })))
    }

    /// Limits the bytes in all files.
    pub fn set_capacity(&self, capacity: Option<u64>) {
        self.0.borrow_mut().capacity = capacity;
    }

    /// Lets `healthy` more modifying operations succeed, and makes the next one go wrong. `None` ends a
    /// fault.
    pub fn set_fault(&self, fault: Option<(u64, Fault)>) {
        let mut volume = self.0.borrow_mut();
        volume.fault = fault.map(|(healthy, fault)| (volume.operations + healthy, fault));
    }

    /// Whether the fault that was set has struck.
    pub fn faulted(&self) -> bool {
        let volume = self.0.borrow();
        volume.fault.is_some_and(|(at, _)| volume.operations > at)
    }

    /// The bytes ever written.
    pub fn written(&self) -> u64 {
        self.0.borrow().written
    }

    /// The bytes in all files.
    pub fn used(&self) -> u64 {
        self.0.borrow().used()
    }

    /// Drops what was not synced. With `luck`, any name may have reached the disk anyway, and any
    /// first part of what was appended, with or without zeros in place of the rest.
    pub fn power_cut(&self, mut luck: Option<&mut StdRng>) {
        let mut volume = self.0.borrow_mut();
        let mut names = volume.synced_names.clone();
        if let Some(luck) = &mut luck {
            names.retain(|path, _| volume.names.contains_key(path) || luck.random_bool(0.5));
            names.extend(volume.names.clone().into_iter().filter(|_| luck.random_bool(0.5)));
            // A rename may leave a file with both of its names, but never with neither.
            for (path, file) in &volume.names {
                let is_in = |names: &BTreeMap<_, _>| names.values().any(|f| Rc::ptr_eq(f, file));
                if is_in(&volume.synced_names) && !is_in(&names) {
                    names.insert(path.clone(), Rc::clone(file));
                }
            }
        }
        for file in names.values_mut() {
            let File { data, mut synced } = file.borrow().clone();
            if let Some(luck) = &mut luck
                && data.starts_with(&synced)
            {
                let (old, kept) = (synced.len(), luck.random_range(synced.len()..=data.len()));
                synced = data[..kept].to_vec();
                if kept < data.len() && luck.random_bool(0.5) {
                    synced.truncate(old.max(kept - kept % SECTOR as usize));
                    synced.resize(data.len(), 0);
                }
            }
            *file = Rc::new(RefCell::new(File { data: synced.clone(), synced }));
        }
        volume.synced_names = names.clone();
        volume.names = names;
        volume.fault = None;
    }
}

impl Volume {
    fn used(&self) -> u64 {
        self.names.values().map(|file| file.borrow().data.len() as u64).sum()
    }

    fn free(&self) -> u64 {
        self.capacity.map_or(1 << 40, |capacity| capacity.saturating_sub(self.used()))
    }

    fn file(&self, path: &Path) -> io::Result<&Rc<RefCell<File>>> {
        self.names.get(path).ok_or_else(|| ErrorKind::NotFound.into())
    }

    /// Counts an operation that changes something, and applies the fault to it.
    fn operate(&mut self, needs_space: bool) -> io::Result<()> {
        let this = self.operations;
        self.operations += 1;
        match self.fault {
            Some((at, Fault::Crash)) if this >= at => Err(io::Error::other("the power is off")),
            Some((at, Fault::ShortWrite)) if this == at => Err(ErrorKind::WriteZero.into()),
            Some((at, Fault::DiskFull)) if this >= at && needs_space => {
                Err(ErrorKind::StorageFull.into())
            }
            _ => Ok(()),
        }
    }
}

impl Fs for Memory {
    fn read(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(self.0.borrow().file(path)?.borrow().data.clone())
    }

    fn read_at(&mut self, path: &Path, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        super::fs::copy_part(&self.0.borrow().file(path)?.borrow().data, offset, buffer)
    }

    fn list(&mut self, folder: &Path) -> io::Result<Vec<String>> {
        let volume = self.0.borrow();
        let inside = volume.names.keys().filter(|path| path.parent() == Some(folder));
        Ok(inside.filter_map(|path| Some(path.file_name()?.to_str()?.into())).collect())
    }

    fn len(&mut self, path: &Path) -> io::Result<u64> {
        Ok(self.0.borrow().file(path)?.borrow().data.len() as u64)
    }

    fn append(&mut self, path: &Path, data: &[u8]) -> io::Result<()> {
        let struck_before = self.faulted();
        let mut volume = self.0.borrow_mut();
        let mut result = volume.operate(true);
        let mut length = match result {
            Ok(()) => data.len(),
            Err(_) if struck_before => return result,
            Err(_) => data.len() / 2,
        };
        if length as u64 > volume.free() {
            length = volume.free() as usize;
            result = Err(ErrorKind::StorageFull.into());
        }
        volume.written += length as u64;
        let file = volume.names.entry(path.into()).or_default();
        file.borrow_mut().data.extend_from_slice(&data[..length]);
        result
    }

    fn truncate(&mut self, path: &Path, length: u64) -> io::Result<()> {
        let mut volume = self.0.borrow_mut();
        volume.operate(false)?;
        volume.file(path)?.borrow_mut().data.resize(length as usize, 0);
        Ok(())
    }

    fn sync(&mut self, path: &Path) -> io::Result<()> {
        let volume = &mut *self.0.borrow_mut();
        volume.operate(true)?;
        if let Some(file) = volume.names.get(path) {
            let File { data, synced } = &mut *file.borrow_mut();
            synced.clone_from(data);
            return Ok(());
        }
        let inside = |name: &Path| name.parent() == Some(path);
        volume.synced_names.retain(|name, _| !inside(name));
        let names = volume.names.iter().filter(|(name, _)| inside(name));
        volume.synced_names.extend(names.map(|(name, file)| (name.clone(), file.clone())));
        Ok(())
    }

    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let mut volume = self.0.borrow_mut();
        volume.operate(true)?;
        let file = volume.names.remove(from).ok_or(ErrorKind::NotFound)?;
        volume.names.insert(to.into(), file);
        Ok(())
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        let mut volume = self.0.borrow_mut();
        volume.operate(false)?;
        volume.names.remove(path).map(drop).ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn make_folder(&mut self, _: &Path) -> io::Result<()> {
        self.0.borrow_mut().operate(false)
    }

    fn free(&mut self, _: &Path) -> io::Result<u64> {
        Ok(self.0.borrow().free())
    }
}
