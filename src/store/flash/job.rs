//! Jobs for the flash, and the rules for who may use its last free space. A job holds only bytes and none
//! of the state, so that it can run on a thread.

use std::io;
use std::path::PathBuf;

use super::files::{Files, PAGE, Sizes, on_flash};
use crate::codec::binary::hash_with;
use crate::store::fs::{Fs, nearly_full, or_absent};
use crate::store::journal::Transaction;
use crate::store::tidy::Tidy;

/// The last free bytes of the file system, which peers' data never takes.
pub const RESERVE: u64 = 64 * 1024;
/// The size of the *ballast*, the file `.reserve`. It only holds space, so that a removal finds some on a
/// flash that another program has filled.
pub const BALLAST: u64 = 3 * PAGE;
/// A command without a daemon leaves snapshots up to this size current. Larger ones would make
/// each write cost as much as the whole type.
const SMALL_SNAPSHOT: u64 = 16 * 1024;

/// Whose entries a transaction holds, which decides how much of the flash it may take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A peer's entries, which may take all but the [`RESERVE`].
    Peer,
    /// This node's own write, which may take all but the ballast.
    Local,
    /// Endings and tombstones that free values, from this node or from a peer. They may take all of it.
    Removal,
}

pub enum Task {
    Append(Transaction, Origin),
    Compact(Tidy),
}

/// One piece of work on one type.
pub struct Step {
    /// The index of the type's [`Files`].
    pub files: usize,
    pub task: Task,
    /// Whether it is part of a command's write, which ends at the first step that fails.
    pub commits: bool,
    /// Whether the step only has to be tried before the others. Its failure does not fail the job.
    pub precedes: bool,
    /// Whether it is only done if the step before has failed.
    pub is_fallback: bool,
    /// The step's result, or `None` if there was nothing to do.
    pub result: Option<io::Result<()>>,
    /// How many of the transaction's records are on flash.
    pub stored: usize,
}

/// Work for the flash. The job holds the store's [`Flash`] until it has finished.
pub struct FlashJob {
    pub flash: Flash,
    pub steps: Vec<Step>,
    /// Whether its steps save all that the node has only in RAM.
    pub may_retire: bool,
}

impl FlashJob {
    /// Does the work. It blocks.
    pub fn run(&mut self, fs: &mut dyn Fs) {
        let mut failed = false;
        for step in &mut self.steps {
            step.result = match &mut step.task {
                _ if step.is_fallback && !failed => None,
                Task::Append(transaction, origin) => {
                    let transaction = std::mem::take(transaction);
                    Some(self.flash.store(fs, step.files, transaction, *origin, &mut step.stored))
                }
                Task::Compact(tidy) => self.flash.tidy(fs, step.files, *tidy),
            };
            failed = matches!(step.result, Some(Err(_)));
            if step.commits && failed {
                break;
            }
        }
        if self.may_retire && !self.steps.iter().any(|step| matches!(step.result, Some(Err(_)))) {
            self.flash.retire(fs);
        }
        if self.flash.released || self.steps.iter().any(|step| matches!(step.result, Some(Ok(()))))
        {
            self.flash.keep_ballast(fs);
        }
    }
}

pub struct Flash {
    pub folder: PathBuf,
    pub types: Vec<Files>,
    /// The built-in types of format 1 that a migration has yet to delete.
    pub retired: Vec<Files>,
    /// Whether the ballast has been given up in this job.
    released: bool,
}

impl Flash {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, types: Vec::new(), retired: Vec::new(), released: false }
    }

    /// Ends a migration, once no type is left in format 1. A failure is tried again with the next job.
    fn retire(&mut self, fs: &mut dyn Fs) {
        if self.types.iter().all(|files| !files.is_old) {
            self.retired.retain_mut(|files| files.erase(fs).is_err());
        }
        if self.retired.is_empty() {
            for files in &mut self.types {
                files.filter.old_gone = Default::default();
            }
        }
    }

    fn free(&self, fs: &mut dyn Fs) -> io::Result<u64> {
        fs.make_folder(&self.folder)?;
        fs.free(&self.folder)
    }

    fn ballast(&self) -> PathBuf {
        self.folder.join(".reserve")
    }

    fn missing_ballast(&self, fs: &mut dyn Fs) -> u64 {
        BALLAST.saturating_sub(fs.len(&self.ballast()).unwrap_or(0))
    }

    fn release_ballast(&mut self, fs: &mut dyn Fs) -> io::Result<()> {
        self.released |= self.missing_ballast(fs) < BALLAST;
        or_absent(fs.remove(&self.ballast()))
    }

    pub fn keep_ballast(&mut self, fs: &mut dyn Fs) {
        // A failure is ignored: without the ballast, a removal needs room like any other write.
        let _ = self.restore_ballast(fs);
    }

    fn restore_ballast(&mut self, fs: &mut dyn Fs) -> io::Result<()> {
        let (released, missing) = (std::mem::take(&mut self.released), self.missing_ballast(fs));
        let free = if missing == 0 { 0 } else { self.free(fs)? };
        if free < if released { 1 } else { 2 * BALLAST } {
            return Ok(());
        }
        // JFFS2 and UBIFS compress, so zeros would hold no space.
        let noise = (0..missing.min(free) / 8).flat_map(|n| hash_with(n, 0, &[]).to_be_bytes());
        fs.append(&self.ballast(), &noise.collect::<Vec<u8>>())?;
        fs.sync(&self.ballast())?;
        fs.sync(&self.folder)
    }

    /// Stores a transaction whole. Only a removal that does not fit whole is stored in pieces, each of
    /// which makes room for the next. Such a removal succeeds once its endings are stored, even without
    /// its tombstones.
    fn store(
        &mut self,
        fs: &mut dyn Fs,
        index: usize,
        transaction: Transaction,
        origin: Origin,
        stored: &mut usize,
    ) -> io::Result<()> {
        self.types[index].largest = self.types[index].largest.max(transaction.largest() as u64);
        // Many tombstones at once could take the page that reclaiming their entries needs.
        let spare = if origin == Origin::Removal && transaction.records() > 16 { PAGE } else { 0 };
        let mut room = self.make_room(fs, transaction.len() + spare as usize, origin);
        if origin != Origin::Removal || room.is_ok() {
            let count = transaction.records();
            room.and_then(|()| self.types[index].append(fs, &transaction.finish()))?;
            *stored = count;
            return Ok(());
        }
        while *stored < transaction.records() {
            let (piece, count) = transaction.piece(*stored, (self.free(fs)? / 4) as usize);
            room = self.make_room(fs, piece.len(), origin);
            let appended = room.and_then(|()| self.types[index].append(fs, &piece));
            if appended.is_err() {
                return if (1..=*stored).contains(&transaction.endings()) {
                    Ok(())
                } else {
                    appended
                };
            }
            *stored += count;
        }
        Ok(())
    }

    /// Reclaims space if a transaction of `length` bytes does not fit, or would leave too little room to
    /// reclaim space later.
    fn make_room(&mut self, fs: &mut dyn Fs, length: usize, origin: Origin) -> io::Result<()> {
        let held: u64 = self.types.iter().map(Files::bytes).sum();
        let spared = |flash: &Self, fs: &mut dyn Fs| match origin {
            Origin::Peer => RESERVE,
            Origin::Local if held > 0 => flash.missing_ballast(fs),
            _ => 0,
        };
        let needed = on_flash(length) + spared(self, fs);
        for index in 0..self.types.len() {
            let (free, files) = (self.free(fs)?, &self.types[index]);
            let grown = files.journal.length.saturating_sub(files.measured.map_or(0, |m| m.1));
            // Each rewrite wears the flash, so one that is not needed yet has to be worth it.
            let worth = grown >= PAGE.max(files.bytes() / 16)
                || grown >= files.largest.max(PAGE)
                || (origin == Origin::Removal && grown >= PAGE / 4 && free < BALLAST);
            let left = free.saturating_sub(on_flash(length));
            let last_chance = worth && left < files.compacted.max(files.largest) + 2 * PAGE;
            if !files.is_compact() && needed <= free + held && (free < needed || last_chance) {
                // What cannot be reclaimed shows below, as a lack of room.
                let _ = self.reclaim(fs, index, needed, origin);
            }
        }
        if origin == Origin::Removal && self.free(fs)? < needed {
            self.release_ballast(fs)?;
        }
        match origin {
            _ if self.free(fs)? >= on_flash(length) + spared(self, fs) => Ok(()),
            Origin::Peer => Err(nearly_full()),
            _ => Err(nix::errno::Errno::ENOSPC.into()),
        }
    }

    fn reclaim(
        &mut self,
        fs: &mut dyn Fs,
        index: usize,
        needed: u64,
        origin: Origin,
    ) -> io::Result<()> {
        let (free, files) = (self.free(fs)?, &mut self.types[index]);
        let (sizes, first) = files.measure(fs)?;
        if sizes.compacted < files.bytes() + PAGE && sizes.compacted + PAGE <= free {
            return files.compact(fs, first);
        }
        drop(first);
        let gain = files.bytes().saturating_sub(sizes.squeezed);
        let worth = match origin {
            Origin::Peer if free + gain < needed => false,
            // A squeeze needs room for the largest entry, so it cannot wait until there is none.
            _ => free < needed + files.largest + 2 * PAGE && gain >= needed.min(PAGE / 4),
        };
        if !worth {
            return Ok(());
        }
        if free < files.largest + BALLAST {
            self.release_ballast(fs)?;
        }
        self.types[index].squeeze(fs)?;
        let (free, files) = (self.free(fs)?, &mut self.types[index]);
        // Whatever the estimate says, another squeeze would gain nothing.
        files.measured = Some((Sizes { squeezed: files.bytes(), ..sizes }, files.journal.length));
        // Unlike a journal, a snapshot can be cut without room for its largest entry.
        let is_last_chance = free < needed + files.largest && sizes.compacted + PAGE <= free;
        if is_last_chance { files.compact(fs, None) } else { Ok(()) }
    }

    /// Compacts a type, if `tidy` calls for it. Only a forced compaction may take the reserve.
    fn tidy(&mut self, fs: &mut dyn Fs, index: usize, tidy: Tidy) -> Option<io::Result<()>> {
        let files = &self.types[index];
        let wanted = tidy != Tidy::Small || files.compacted <= SMALL_SNAPSHOT || files.is_overdue();
        (wanted && !files.is_compact()).then(|| {
            let (free, files) = (self.free(fs)?, &mut self.types[index]);
            let (sizes, first) = files.measure(fs)?;
            let is_empty =
                first.as_ref().is_some_and(|it| it.writes.is_empty() && it.endings.is_empty());
            if is_empty && files.is_stale && files.damaged.is_empty() {
                return files.erase(fs);
            }
            let growth = sizes.compacted.saturating_sub(files.bytes());
            let fits = free >= sizes.compacted && (growth == 0 || free >= RESERVE + growth);
            if fits || tidy == Tidy::Forced { files.compact(fs, first) } else { Err(nearly_full()) }
        })
    }
}
