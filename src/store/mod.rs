//! Keeps a node's state in files: multiwriter types on flash, and expiring types in `/var`, so that they
//! outlive a restart of the daemon. `docs/internals/storage.md` has the formats.
//!
//! - `flash` has the multiwriter types, and `ram` the expiring types.
//! - `journal` is the format of transactions, and `snapshot` reads files in Lua's format.
//! - `fs` is the interface to the file system, and `memory` a simulated one for tests.
//! - `window` reads a large file piece by piece, and `damage` sets damaged files aside.
//! - `tidy` says how much is compacted when the store closes.

pub mod damage;
pub mod flash;
pub mod fs;
mod journal;
#[cfg(any(test, feature = "internals"))]
pub mod memory;
mod ram;
mod snapshot;
#[cfg(test)]
mod tests;
mod tidy;
mod window;

use std::io;
use std::path::Path;

use damage::{damaged, report};
pub use flash::job::{FlashJob, RESERVE};
pub use flash::{Batch, FlashStore};
pub use fs::{Fs, or_absent, replace};
use ram::RamStore;
pub use tidy::Tidy;

use crate::entry::{Builtin, Cause, Key, Kind, TypeId};
use crate::error::{Error, Result};
use crate::notice::Notice;
use crate::paths;
use crate::paths::Root;
use crate::state::{Change, State, Swept, WritesByKey, expiry};
use crate::time::{Duration, Instant, earliest};

/// How long writes from peers gather before they go to flash together.
const BATCH: Duration = Duration::from_secs(2);
/// How far the copies in Lua's format may fall behind: `COPY` for values and authors, `RECOUNT` for TTLs.
const COPY: Duration = Duration::from_secs(55);
const RECOUNT: Duration = Duration::from_mins(10);

/// A node's files.
pub struct Store {
    pub fs: Box<dyn Fs>,
    pub flash: FlashStore,
    ram: RamStore,
    copy_at: Option<Instant>,
    /// When all copies are written again, for their TTLs.
    recount_at: Instant,
    /// Whether to keep files of the expiring types at all. A large simulation does without.
    pub keep_expiring: bool,
    /// Notices for the operator. The store's owner takes them from here.
    pub notices: Vec<Notice>,
}

impl Store {
    /// Loads what is below `root` into `state`, as far as its limits allow, and writes nothing.
    /// `boot` identifies this boot.
    pub fn load(
        fs: Box<dyn Fs>,
        root: &Root,
        boot: u64,
        state: &mut State,
        now: Instant,
    ) -> Result<Self> {
        let mut store = Self {
            fs,
            flash: FlashStore::new(root.join(paths::PERSISTENT)),
            // A journal's numbers have 56 bits.
            ram: RamStore::new(root, boot >> 8),
            copy_at: None,
            recount_at: now,
            keep_expiring: true,
            notices: Vec::new(),
        };
        store.flash.open(&mut *store.fs, state, &mut store.notices, now)?;
        let loaded = store.ram.load(&mut *store.fs, state, now);
        let damage = store.ram.damage.iter();
        store.notices.extend(damage.map(|(path, cause)| damaged(path, cause)));
        store.report_ram(&loaded);
        store.copy_at = expiry::next_due(&state.tables).map(|_| now + COPY);
        Ok(store)
    }

    /// Runs a job on this thread, and takes its result.
    pub fn run(&mut self, mut job: Option<FlashJob>, now: Instant) -> Result<()> {
        self.work(&mut job);
        self.finish(job, now).1
    }

    pub fn work(&mut self, job: &mut Option<FlashJob>) {
        if let Some(job) = job {
            job.run(&mut *self.fs);
        }
    }

    /// Takes a finished job back. Returns its result, and how many of a command's slots are on flash,
    /// which matters after a failure.
    pub fn finish(&mut self, job: Option<FlashJob>, now: Instant) -> (usize, Result<()>) {
        job.map_or((0, Ok(())), |job| self.flash.finish(job, &mut self.notices, now))
    }

    /// Loads what was left on flash, if it has room now.
    pub fn load_more(&mut self, state: &mut State, now: Instant) {
        self.flash.load_more(&mut *self.fs, state, &mut self.notices, now);
    }

    /// The writes to `keys` that were left on flash, without their values.
    pub fn unloaded(&mut self, id: &TypeId, keys: &[Key]) -> Result<WritesByKey> {
        let read = self.flash.unloaded(&mut *self.fs, id, keys);
        read.map_err(|error| Error::io(&format!("nothing was changed: cannot read {id}"), &error))
    }

    /// Lets the files in `/var` of a large mesh leave out what peers can give back.
    pub fn rely_on_peers(&mut self) {
        self.ram.serves = true;
    }

    /// Sets space aside for removals now, and not only with the first write.
    pub fn reserve_flash(&mut self) {
        self.flash.reserve(&mut *self.fs);
    }

    /// Notes a change, which is then saved when it is due.
    pub fn track(&mut self, change: &Change, state: &State, now: Instant) {
        // Expiring entries outlast a crash from the moment when they arrive, so the policy that guards them cannot wait.
        let is_urgent =
            Builtin::of(&change.id) == Some(Builtin::Policy) && state.trust.membership.is_closed();
        match change.id.kind() {
            Kind::Multiwriter if is_urgent => self.flash.note(change, state, now),
            Kind::Multiwriter => self.flash.note(change, state, now + BATCH),
            Kind::Expiring if self.keep_expiring && !change.id.is_builtin() => {
                self.ram.unsaved.push((change.id.clone(), change.key.clone()));
                // The journal cannot record that an entry has gone, so it then has to be rewritten.
                self.ram.stale |=
                    change.dot.is_some() || state.tables.slot(&change.id, &change.key).is_none();
                if change.visible || change.cause == Cause::Upkeep {
                    self.ram.owe_copy(&change.id)
                } else {
                    self.ram.owe_recount(&change.id)
                }
                self.copy_at.get_or_insert(now + BATCH);
            }
            Kind::Expiring => {}
        }
    }

    /// Notes the writes that a sweep has taken out of a multiwriter type, so that its files lose them
    /// too.
    pub fn swept(&mut self, swept: &Swept, now: Instant) {
        self.flash.swept(swept, now);
    }

    /// When there is next a job for the flash, or a copy to write.
    pub fn next_deadline(&self) -> Option<Instant> {
        earliest(self.flash.next_due(), self.copy_at)
    }

    /// Whether there are expiring entries that are not in their journal yet.
    pub fn has_unsaved(&self) -> bool {
        !self.ram.unsaved.is_empty()
    }

    /// Writes the expiring types' files that are due. Failures become notices, and are tried again.
    pub fn tend_expiring(&mut self, state: &mut State, now: Instant) {
        let copy = self.copy_at.is_some_and(|at| at <= now);
        if copy {
            // `bleachTTL` counts down, so a copy falls behind without any change.
            let live = state.tables.visible().filter(|table| table.id().kind() == Kind::Expiring);
            let live = live.filter(|table| table.shown().next().is_some());
            for table in live {
                self.ram.owe_recount(table.id());
            }
            self.copy_at = self.ram.owes_copies().then_some(now + COPY);
            if self.recount_at <= now {
                self.recount_at = now + RECOUNT;
                self.ram.recount();
            }
        }
        if copy || self.has_unsaved() {
            let _ = self.save_ram(state, copy, None, now);
        }
    }

    /// Saves the latest expiring entries. A failure leaves them in RAM, and is reported.
    pub fn flush_expiring(&mut self, state: &mut State, now: Instant) -> Result<()> {
        if self.has_unsaved() { self.save_ram(state, false, None, now) } else { Ok(()) }
    }

    /// Stores all of a type, for another node that waits for that. It is done once the returned job has run.
    pub fn promise(
        &mut self,
        id: &TypeId,
        state: &mut State,
        now: Instant,
    ) -> Result<Option<FlashJob>> {
        if id.kind() == Kind::Multiwriter {
            return Ok(self.flash.save(state, id));
        }
        if self.keep_expiring {
            if !self.ram.keep_whole(&mut *self.fs, id, state) {
                return Err(Error::input("the state limit leaves no room for it in /var"));
            }
            self.save_ram(state, false, None, now)?;
        }
        // The entries of a protected type are only loaded again with the policy that allows them.
        Ok(state.tables.rules(id).and_then(|_| self.flash.save(state, &Builtin::Policy.into())))
    }

    /// Loads the folder of expiring types again if it was swapped, as by `shared-state-persist`.
    pub fn follow_folder(&mut self, state: &mut State, now: Instant) {
        let followed = self.ram.follow(&mut *self.fs, state, now);
        if followed.is_err() {
            self.report_ram(&followed);
        }
    }

    /// Saves everything, for the last time.
    pub fn shut(&mut self, state: &mut State, tidy: Tidy, now: Instant) -> Result<()> {
        let job = self.flash.close(state, tidy, now);
        self.run(job, now).and(self.close_expiring(state, Some(tidy), now))
    }

    /// Brings the expiring types' files up to date. Without `tidy`, it only does early what a running
    /// daemon would do within minutes.
    pub fn close_expiring(
        &mut self,
        state: &mut State,
        tidy: Option<Tidy>,
        now: Instant,
    ) -> Result<()> {
        let is_done = !self.ram.owes_copies() && !self.ram.is_lean();
        if is_done && (tidy == Some(Tidy::Small) || self.copy_at.is_none()) {
            return Ok(());
        }
        self.ram.recount();
        self.copy_at = Some(now + COPY);
        self.save_ram(state, true, tidy, now)
    }

    /// The bytes that a multiwriter type takes on flash.
    pub fn flash_bytes(&self, id: &TypeId) -> u64 {
        self.flash.bytes(id)
    }

    /// Replaces a file in RAM that only other programs read. A failure is ignored, since the next call
    /// rewrites the file.
    pub fn publish(&mut self, path: &Path, text: &str) {
        let _ = replace(&mut *self.fs, path, text.as_bytes(), false);
    }

    /// Whether a part of a type is on flash and did not fit into RAM.
    pub fn is_partial(&self, id: &TypeId) -> bool {
        self.flash.partial().any(|partial| partial == id)
    }

    /// Whether only the reserve is left on flash.
    pub fn is_flash_full(&mut self) -> bool {
        self.flash_free().is_some_and(|free| free < RESERVE)
    }

    /// The bytes left on flash.
    pub fn flash_free(&mut self) -> Option<u64> {
        self.flash.folder.ancestors().find_map(|folder| self.fs.free(folder).ok())
    }

    fn save_ram(
        &mut self,
        state: &mut State,
        copy: bool,
        closing: Option<Tidy>,
        now: Instant,
    ) -> Result<()> {
        let (fs, plan, now) = (&mut *self.fs, self.ram.plan(state, closing), now);
        // Copies without room are deleted before the journal is saved, and new copies are written after
        // it.
        let dropped = if plan.copies { Ok(()) } else { self.ram.drop_copies(fs, state) };
        let saved = self.ram.save(fs, state, plan.journal, copy, now);
        let copied = if copy && plan.copies { self.ram.copy(fs, state, now) } else { dropped };
        // The entries are safe without their copies, so a failure to copy is only reported.
        self.report_ram(if saved.is_err() { &saved } else { &copied });
        if closing.is_none() {
            self.notices.push(plan.notice());
        }
        saved.map_err(|error| Error::io("cannot write to /var/shared-state", &error))
    }

    fn report_ram(&mut self, result: &io::Result<()>) {
        let what = "expiring entries will not survive a restart of the daemon";
        let remedy = "check /var/shared-state";
        let _ = report(&mut self.notices, "volatile".into(), what, remedy, result);
    }
}
