//! The files of one multiwriter type, and the two ways to reclaim their space: a *compaction* writes a
//! new copy, and a *squeeze* moves the entries piece by piece when no copy fits. Both read only the
//! files, so they can run on a thread, and they keep what did not fit into RAM.

use std::io;
use std::path::{Path, PathBuf};

use super::PIECE;
use super::contents::{Filter, Location, Part};
use super::layout::File;
use crate::codec::json;
use crate::entry::upstream::shape;
use crate::entry::{Key, Slot};
use crate::store::damage::set_aside;
use crate::store::fs::{Fs, nearly_full, or_absent, temporary};
use crate::store::journal;
use crate::store::journal::{Journal, Moment, Transaction};
use crate::time::Instant;

/// A journal this short is not worth a compaction: flash is written in pages of about this size.
pub const PAGE: u64 = 4096;

/// What the live entries would take.
#[derive(Clone, Copy, Default)]
pub struct Sizes {
    /// As a snapshot and a meta file.
    pub compacted: u64,
    /// As one journal.
    pub squeezed: u64,
}

pub struct Files {
    pub name: String,
    /// The path of the files, without an extension.
    pub stem: PathBuf,
    pub journal: Journal,
    /// The bytes of the files that are not appended to.
    pub compacted: u64,
    /// Whether a squeeze is unfinished.
    pub moving: bool,
    /// Files to set aside before they are replaced.
    pub damaged: Vec<File>,
    /// The bytes of the largest record.
    pub largest: u64,
    /// The last measured sizes, and the journal's length at that time.
    pub measured: Option<(Sizes, u64)>,
    /// The memory that a rewrite may take.
    pub budget: usize,
    pub filter: Filter,
    /// Whether the files hold writes that the filter leaves out.
    pub is_stale: bool,
    /// Whether the files may hold writes of format 1.
    pub is_old: bool,
}

/// Takes the next piece of a file.
type Sink<'a> = &'a mut dyn FnMut(&mut dyn Fs, File, &[u8]) -> io::Result<()>;

impl Files {
    pub fn new(folder: &Path, name: &str) -> Self {
        let stem = folder.join(name);
        Self {
            name: name.into(),
            journal: Journal::new(stem.with_extension("journal"), 0),
            stem,
            compacted: 0,
            moving: false,
            damaged: Vec::new(),
            largest: 0,
            measured: None,
            budget: 0,
            filter: Filter::default(),
            is_stale: false,
            is_old: false,
        }
    }

    pub fn path(&self, file: File) -> PathBuf {
        file.at(&self.stem)
    }

    fn folder(&self) -> &Path {
        self.stem.parent().unwrap_or(&self.stem)
    }

    /// Looks up which files exist and how long they are. The whole journal counts as valid until it has
    /// been read, so that an append never truncates an unreadable journal.
    pub fn survey(&mut self, fs: &mut dyn Fs) {
        let lengths = File::ALL.map(|file| fs.len(&self.path(file)).ok());
        self.moving = lengths[File::Spill as usize].is_some();
        let length = lengths[File::appended(self.moving) as usize].unwrap_or(0);
        self.journal = Journal::new(self.path(File::appended(self.moving)), length);
        self.compacted = lengths.iter().flatten().sum::<u64>() - length;
        self.measured = None;
        self.is_stale = false;
        self.is_old = false;
    }

    pub fn bytes(&self) -> u64 {
        self.compacted + self.journal.length
    }

    /// Whether a compaction should not wait for a quiet hour.
    pub fn is_overdue(&self) -> bool {
        let floor = if self.compacted == 0 { 0 } else { self.compacted.max(PAGE) };
        self.journal.length > floor || self.needs_rewriting()
    }

    /// Whether there is more to a compaction than emptying the journal.
    pub fn needs_rewriting(&self) -> bool {
        self.moving || self.is_stale || self.is_old || !self.damaged.is_empty()
    }

    pub fn is_compact(&self) -> bool {
        self.journal.length == 0 && !self.is_overdue()
    }

    /// Reads a part, and notes its damage.
    pub fn read(&mut self, fs: &mut dyn Fs, from: Key, budget: usize) -> io::Result<Part> {
        let is_first = from.is_empty();
        let part = Part::read(fs, &self.stem, self.moving, &self.filter, from, budget)?;
        for (file, _) in &part.damage {
            if !self.damaged.contains(file) {
                self.damaged.push(*file);
            }
        }
        self.is_stale |= part.is_stale;
        self.is_old = part.is_old || (self.is_old && !is_first);
        let weights = part.writes.iter().map(|(key, slot)| slot.weight(key) as u64);
        self.largest = weights.fold(self.largest, u64::max);
        Ok(part)
    }

    /// Hands the snapshot and the meta file to `out`, in pieces. `first` is the first part. Returns
    /// how much larger the meta file would be with the values in place of their hashes.
    fn render(&mut self, fs: &mut dyn Fs, first: &Part, out: Sink<'_>) -> io::Result<i64> {
        let fresh = |boot| {
            Transaction::of_multiwriter(&self.name, Moment { boot, now: Instant::default() })
        };
        let (more, last) = (fresh(journal::MORE), fresh(0));
        let (mut snapshot, mut meta, mut joint) = (String::new(), more.clone(), '{');
        let (mut later, mut values) = (None, 0);
        for ending in &first.endings {
            meta.push("", ending, true);
        }
        loop {
            let part: &Part = later.as_ref().unwrap_or(first);
            let is_in_part =
                |(key, _): &(&Key, &Slot)| part.next.as_ref().is_none_or(|next| *key < next);
            for (key, slot) in part.writes.lowest_first().filter(is_in_part) {
                let is_shown =
                    part.writes.shown(key).is_some_and(|shown| std::ptr::eq(shown, slot));
                // The meta file is replaced first, so it has to keep any value that the old snapshot
                // lacks.
                let is_stub = is_shown && !part.only_in_meta.contains(slot.entry.dot);
                meta.push(key, slot, !is_stub);
                if let Some(value) = slot.entry.content.value().filter(|_| is_shown) {
                    snapshot.push(std::mem::replace(&mut joint, ','));
                    json::append_quoted(&mut snapshot, key);
                    snapshot.push(':');
                    snapshot += &shape::lua_entry(key, &slot.entry, None);
                    let length = value.text().len() as i64;
                    values +=
                        if is_stub { length + 1 + i64::from(length > 127) * 2 - 8 } else { 0 };
                }
                if snapshot.len() + meta.len() >= PIECE {
                    out(fs, File::Snapshot, std::mem::take(&mut snapshot).as_bytes())?;
                    out(fs, File::Meta, &std::mem::replace(&mut meta, more.clone()).finish())?;
                }
            }
            let Some(next) = part.next.clone() else { break };
            drop(later.take());
            later = Some(self.read(fs, next, self.budget)?);
        }
        snapshot += if joint == ',' { "}" } else { "[]" };
        out(fs, File::Snapshot, snapshot.as_bytes())?;
        out(fs, File::Meta, &[meta.finish(), last.finish()].concat())?;
        Ok(values)
    }

    /// The sizes, and the first part if it had to be read for them.
    pub fn measure(&mut self, fs: &mut dyn Fs) -> io::Result<(Sizes, Option<Part>)> {
        if let Some((sizes, _)) = self.measured.filter(|(_, at)| *at == self.journal.length) {
            return Ok((sizes, None));
        }
        let (first, mut sizes) = (self.read(fs, Key::default(), self.budget)?, Sizes::default());
        let values = self.render(fs, &first, &mut |_, file, bytes| {
            sizes.compacted += bytes.len() as u64;
            sizes.squeezed += if file == File::Meta { bytes.len() as u64 } else { 0 };
            Ok(())
        })?;
        sizes.squeezed = sizes.squeezed.saturating_add_signed(values);
        self.measured = Some((sizes, self.journal.length));
        Ok((sizes, Some(first)))
    }

    fn keep_damaged(&mut self, fs: &mut dyn Fs) -> io::Result<()> {
        while let Some(file) = self.damaged.last() {
            set_aside(fs, &self.path(*file))?;
            self.damaged.pop();
        }
        Ok(())
    }

    /// Deletes the files. The meta file goes last, since the endings are in it.
    pub fn erase(&mut self, fs: &mut dyn Fs) -> io::Result<()> {
        let erased =
            [File::Snapshot, File::Journal, File::Spill, File::Meta].iter().try_for_each(|file| {
                or_absent(fs.remove(&self.path(*file)).and_then(|()| fs.sync(self.folder())))
            });
        self.survey(fs);
        self.is_stale = erased.is_err();
        self.is_old = erased.is_err();
        self.damaged.clear();
        erased
    }

    /// Rewrites the snapshot and empties the journal. It needs room for a second copy.
    pub fn compact(&mut self, fs: &mut dyn Fs, first: Option<Part>) -> io::Result<()> {
        let first = first.map_or_else(|| self.read(fs, Key::default(), self.budget), Ok)?;
        self.keep_damaged(fs)?;
        let paths = [File::Meta, File::Snapshot].map(|file| self.path(file));
        let drafts = [0, 1].map(|index| temporary(&paths[index]));
        let discard = |fs: &mut dyn Fs| drafts.iter().try_for_each(|d| or_absent(fs.remove(d)));
        let mut steps = |fs: &mut dyn Fs| {
            discard(fs)?;
            self.render(fs, &first, &mut |fs, file, bytes| {
                fs.append(&drafts[file as usize], bytes)
            })?;
            // Rendering has read the files again, and noted the damage that is already set aside.
            self.damaged.clear();
            drafts.iter().try_for_each(|draft| fs.sync(draft))?;
            // Endings go first: the new snapshot without them would let removed keys come back.
            for (draft, path) in drafts.iter().zip(&paths) {
                fs.rename(draft, path)?;
                fs.sync(self.folder())?;
            }
            if self.compacted == 0 {
                self.folder().ancestors().skip(1).take(3).try_for_each(|folder| fs.sync(folder))?;
            }
            or_absent(fs.remove(&self.path(File::Journal)))?;
            if self.moving {
                // The spill file explains why the journal is cut short, so the journal has to be gone
                // first.
                fs.sync(self.folder())?;
                fs.remove(&self.path(File::Spill))?;
            }
            if first.writes.is_empty() && first.next.is_none() {
                // Lua has no use for the file of a type that was dropped.
                fs.remove(&paths[1])?;
            }
            // Format 1's files have to be gone for good before its drops and purges are deleted.
            if self.is_old { fs.sync(self.folder()) } else { Ok(()) }
        };
        if let Err(error) = steps(fs) {
            // The first error is the one to report. The next attempt removes any leftover draft.
            let _ = discard(fs);
            return Err(error);
        }
        self.survey(fs);
        Ok(())
    }

    /// Reclaims space without room for a second copy: moves the live entries to a new journal,
    /// last first, and cuts them off their old files as it goes. There is then no snapshot until
    /// a compaction fits.
    pub fn squeeze(&mut self, fs: &mut dyn Fs) -> io::Result<()> {
        let Part { mut writes, mut endings, locations, next: None, .. } =
            self.read(fs, Key::default(), self.budget.saturating_mul(4))?
        else {
            return Err(nearly_full());
        };
        // The snapshot's end may hold nothing live, and can then go before anything is written.
        let snapshot = self.path(File::Snapshot);
        let whole = or_absent(fs.len(&snapshot))?;
        let (mut live, mut needed, mut largest) = (Vec::<(Key, Slot, File, u64)>::new(), whole, 0);
        for Location { key, dot, file, offset } in locations.into_iter().rev() {
            let mut held = writes.set(&key, Vec::new());
            let take = |from: &mut Vec<Slot>| {
                Some(from.remove(from.iter().position(|it| it.entry.dot == dot)?))
            };
            let slot = take(&mut held).or_else(|| take(&mut endings));
            writes.set(&key, held);
            if let Some(slot) = slot {
                // The journal is moved first, which frees its space for the other files' entries.
                let freed = if file == File::Journal { 0 } else { self.journal.length as usize };
                largest = largest.max(slot.weight(&key).saturating_sub(freed));
                live.push((key, slot, file, offset));
            } else if file == File::Snapshot && live.last().is_none_or(|last| last.2 != file) {
                needed = offset;
            }
        }
        if fs.free(self.folder())? + (whole - needed) < on_flash(largest) {
            return Err(nearly_full());
        }
        // Freeing the flash matters more than keeping a copy of a damaged file.
        let _ = self.keep_damaged(fs);
        self.damaged.clear();
        if !self.moving {
            // The spill file has to exist durably before any other file is cut.
            let mut spill = Journal::new(self.path(File::Spill), 0);
            let begun = spill.append(fs, &[], true);
            if fs.len(&spill.path).is_ok() {
                self.compacted = self.bytes();
                self.journal = spill;
                self.moving = true;
            }
            begun?;
        }
        self.measured = None;
        if needed < whole {
            fs.truncate(&snapshot, needed)?;
        }
        for file in [File::Journal, File::Snapshot, File::Meta] {
            let path = self.path(file);
            let mut rest = live.iter().filter(|place| place.2 == file).peekable();
            let mut length = or_absent(fs.len(&path))?;
            while rest.peek().is_some() {
                let mut transaction = Transaction::of_multiwriter(&self.name, Moment::default());
                let room = (fs.free(self.folder())? / 2).min(PIECE as u64) as usize;
                while let Some((key, slot, _, offset)) = rest.next_if(|next| {
                    transaction.is_empty() || transaction.len() + next.1.weight(&next.0) < room
                }) {
                    transaction.push(key, slot, true);
                    length = *offset;
                }
                self.append(fs, &transaction.finish())?;
                fs.truncate(&path, length)?;
                fs.sync(&path)?;
            }
            or_absent(fs.remove(&path))?;
        }
        fs.sync(self.folder())?;
        fs.rename(&self.path(File::Spill), &self.path(File::Journal))?;
        self.survey(fs);
        fs.sync(self.folder())
    }

    /// Makes a transaction durable.
    pub fn append(&mut self, fs: &mut dyn Fs, transaction: &[u8]) -> io::Result<()> {
        // A full JFFS2 refuses to truncate, so a transaction that ran out of room could not be taken
        // back, and would hold the whole flash.
        if fs.free(self.folder())? < on_flash(transaction.len()) {
            return Err(nix::errno::Errno::ENOSPC.into());
        }
        self.journal.append(fs, transaction, true)
    }
}

/// The flash that `bytes` of data take, with a margin for JFFS2's own headers.
pub fn on_flash(bytes: usize) -> u64 {
    (bytes + bytes / 16) as u64
}
