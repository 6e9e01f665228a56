//! The multiwriter types on flash. This file decides the order in which they load, and builds the
//! [`FlashJob`]s that save them, of which one runs at a time.
//!
//! - `backlog`: what each type has yet to save or load, and when.
//! - `job`: running a job, and sharing out the last free space.
//! - `layout` names a type's files, `contents` reads them, and `files` rewrites them.
//! - `format1`: migrating a store of release 0.1.

pub mod backlog;
mod contents;
mod files;
mod format1;
pub mod job;
mod layout;

use std::io;
use std::path::PathBuf;

use backlog::{Backlog, Taken};
use contents::Part;
use files::Files;
use job::{Flash, FlashJob, Origin, Step, Task};
use layout::File;

use super::damage::report;
use super::fs::{Fs, or_absent};
use super::journal::{Moment, Transaction};
use super::tidy::Tidy;
use crate::entry::type_id::RETIRED_DISPLACED;
use crate::entry::{Builtin, Cause, Dots, Key, KeySet, Kind, Slot, Slots, TypeId};
use crate::error::{Error, Result};
use crate::notice::Notice;
use crate::state::{Change, State, Swept, Writer, WritesByKey};
use crate::time::{Instant, earliest};

/// The fewest bytes of a type that a job reads at once, so that the largest entry fits.
const LEAST_BUDGET: usize = 256 * 1024;
/// About the most bytes of peers' entries in a job of routine saving. The job holds a copy of
/// them, while a command may hold one of the whole state.
const PIECE: usize = 256 * 1024;

/// What a command writes to one type.
pub struct Batch {
    pub id: TypeId,
    pub slots: Slots,
    /// All the keys that the command names, including those that it leaves as they are.
    pub touches: Vec<Key>,
}

/// The writes of a key that may not be on flash yet. A displaced write was stored while it was live, so
/// it is left out, unless it comes from a migration.
fn unsaved_writes<'a>(
    state: &'a State,
    id: &TypeId,
    key: &'a Key,
) -> impl Iterator<Item = (&'a Key, &'a Slot)> + use<'a> {
    let all = state.tables.get(id).into_iter().flat_map(move |table| table.writes().of(key));
    all.filter(|slot| !slot.is_displaced() || slot.entry.dot.is_derived())
        .map(move |slot| (key, slot))
}

pub struct FlashStore {
    pub folder: PathBuf,
    /// `None` while a job runs. Its types have the same indices as `types`.
    flash: Option<Flash>,
    types: Vec<Backlog>,
    /// The steps of the next job, and what each step saves.
    steps: Vec<Step>,
    taken: Vec<Taken>,
}

impl FlashStore {
    pub fn new(folder: PathBuf) -> Self {
        let flash = Some(Flash::new(folder.clone()));
        Self { folder, flash, types: vec![], steps: vec![], taken: vec![] }
    }

    pub fn open(
        &mut self,
        fs: &mut dyn Fs,
        state: &mut State,
        notices: &mut Vec<Notice>,
        now: Instant,
    ) -> Result<()> {
        let unreadable =
            |error| Error::io(&format!("cannot read {}", self.folder.display()), &error);
        // Small types load first, so that one large mistake is all that does not fit.
        let mut found: Vec<(u64, TypeId, Files)> = Vec::new();
        for name in or_absent(fs.list(&self.folder)).map_err(unreadable)? {
            let (stem, extension) = name.split_once('.').unwrap_or_default();
            if File::ALL.iter().any(|file| file.extension() == extension)
                && let Ok(id) = TypeId::new(Kind::Multiwriter, stem)
                && !found.iter().any(|known| known.1 == id)
            {
                let mut files = Files::new(&self.folder, stem);
                files.survey(fs);
                files.is_old = true;
                // The policy loads first, since it says which other writes count.
                let order =
                    if Builtin::of(&id) == Some(Builtin::Policy) { 0 } else { files.bytes() + 1 };
                let place = found.partition_point(|other| (other.0, &other.1) < (order, &id));
                found.insert(place, (order, id, files));
            }
        }
        let mut retired = [WritesByKey::default(), WritesByKey::default()];
        for (_, id, files) in found.extract_if(.., |(_, id, _)| id.is_retired()) {
            let part = Part::read(
                fs,
                &files.stem,
                files.moving,
                &files.filter,
                Key::default(),
                state.room.limits.builtin(),
            )
            .map_err(unreadable)?;

            retired[usize::from(id.name() == RETIRED_DISPLACED)] = part.writes;
            if let Some(flash) = &mut self.flash {
                flash.retired.push(Files::new(&flash.folder, id.name()));
            }
        }
        let [gone, displaced] = retired;
        state.read_policy();
        for (order, id, mut files) in found {
            let index = self.index(&id);
            files.filter.rules = state.tables.shared_rules(&id).cloned();
            files.filter.old_gone = format1::gone_of(&gone, &id, state);
            self.types[index].load(fs, &mut files, None, state, notices, now);
            if let Some(flash) = &mut self.flash {
                flash.types.push(files);
            }
            if order == 0 {
                state.read_policy();
            }
        }
        for (id, key, slot) in displaced.iter().filter_map(|(_, packed)| format1::displaced(packed))
        {
            let is_held_down = state
                .tables
                .slot(&id, &key)
                .is_some_and(|it| it.entry.changes > slot.entry.changes);
            if is_held_down
                && state
                    .tables
                    .rules(&id)
                    .is_some_and(|rules| rules.judge(&key, &slot.entry).is_ok())
            {
                state.adopt(&id, &key, slot, Cause::Rewrite, now);
            }
        }
        Ok(())
    }

    pub fn load_more(
        &mut self,
        fs: &mut dyn Fs,
        state: &mut State,
        notices: &mut Vec<Notice>,
        now: Instant,
    ) {
        let Some(flash) = &mut self.flash else { return };
        for (backlog, files) in self.types.iter_mut().zip(&mut flash.types) {
            // Each try reads the whole type, so it waits until a sixteenth of the limit is free.
            if state.room.left(&state.tables, Writer::Peer) > state.room.limits.bytes / 16
                && let from @ Some(_) = backlog.unloaded.clone()
            {
                backlog.load(fs, files, from, state, notices, now);
            }
        }
    }

    /// The types of which a part did not fit into RAM.
    pub fn partial(&self) -> impl Iterator<Item = &TypeId> {
        self.types.iter().filter(|backlog| backlog.unloaded.is_some()).map(|backlog| &backlog.id)
    }

    /// The dots of a type's writes that did not fit into RAM.
    pub fn unloaded_dots(&self, id: &TypeId) -> Dots {
        let backlog =
            self.types.iter().find(|backlog| backlog.id == *id && backlog.unloaded.is_some());
        backlog.map(|backlog| backlog.unloaded_dots.clone()).unwrap_or_default()
    }

    pub fn unloaded(
        &mut self,
        fs: &mut dyn Fs,
        id: &TypeId,
        keys: &[Key],
    ) -> io::Result<WritesByKey> {
        let index = self.types.iter().position(|backlog| backlog.id == *id);
        let index = index.filter(|index| self.types[*index].unloaded.is_some());
        let (Some(index), Some(flash)) = (index, &mut self.flash) else {
            return Ok(WritesByKey::default());
        };
        self.types[index].look_up(fs, &mut flash.types[index], keys)
    }

    fn index(&mut self, id: &TypeId) -> usize {
        self.types.iter().position(|backlog| backlog.id == *id).unwrap_or_else(|| {
            self.types.push(Backlog::new(id));
            self.types.len() - 1
        })
    }

    pub fn bytes(&self, id: &TypeId) -> u64 {
        self.types.iter().find(|backlog| backlog.id == *id).map_or(0, |backlog| backlog.bytes)
    }

    /// Notes a change that is to be on flash by `deadline`.
    pub fn note(&mut self, change: &Change, state: &State, deadline: Instant) {
        if change.cause == Cause::Local {
            return;
        }
        let index = self.index(&change.id);
        if let Some(dot) =
            change.dot.filter(|_| change.key.is_empty() && state.tables.rules(&change.id).is_some())
        {
            self.types[index].renew_ending(dot);
        }
        self.types[index].note(change, state, deadline);
    }

    pub fn swept(&mut self, swept: &Swept, now: Instant) {
        for backlog in self.types.iter_mut().filter(|backlog| backlog.id == swept.id) {
            backlog.let_go.add(&swept.let_go);
            if swept.is_large {
                backlog.compact_at = Some(now);
                backlog.stuck = false;
            }
        }
    }

    pub fn reserve(&mut self, fs: &mut dyn Fs) {
        if let Some(flash) = &mut self.flash {
            flash.keep_ballast(fs);
        }
    }

    /// When [`FlashStore::upkeep`] next has a job.
    pub fn next_due(&self) -> Option<Instant> {
        let due = self.types.iter().filter_map(|b| earliest(b.save_at, b.compact_at));
        due.min().filter(|_| self.flash.is_some())
    }

    fn add(&mut self, files: usize, task: Task, taken: Taken) -> &mut Step {
        let (commits, precedes, is_fallback, last) = (false, false, false, self.steps.len());
        self.steps.push(Step {
            files,
            task,
            commits,
            precedes,
            is_fallback,
            result: None,
            stored: 0,
        });
        self.taken.push(taken);
        &mut self.steps[last]
    }

    /// Adds steps for the built-in types that have to be saved first, stopping at `next`. Void writes are
    /// not loaded again, so the conflicts that list them are saved before the policy that voids them.
    fn add_causes(&mut self, state: &State, next: Option<Builtin>) {
        for cause in [Builtin::Conflicts, Builtin::Policy] {
            if Some(cause) == next {
                break;
            }
            let is_it = |backlog: &Backlog| Builtin::of(&backlog.id) == Some(cause);
            if let Some(index) = self.types.iter().position(is_it) {
                self.add_saving(state, index, usize::MAX);
            }
        }
        for step in &mut self.steps {
            step.precedes = true;
        }
    }

    /// The steps that have been added, as a job. It has to come back to [`FlashStore::finish`].
    fn job(&mut self, state: &State) -> Option<FlashJob> {
        if self.steps.is_empty() {
            return None;
        }
        let mut flash = self.flash.take()?;
        let new = self.types[flash.types.len()..].iter();
        flash.types.extend(new.map(|backlog| Files::new(&self.folder, backlog.id.name())));
        let budget = (state.room.limits.bytes / 4).max(LEAST_BUDGET);
        for (files, Backlog { id, let_go, .. }) in flash.types.iter_mut().zip(&self.types) {
            let rules = state.tables.shared_rules(id).cloned();
            if files.filter.let_go != *let_go || files.filter.rules != rules {
                files.filter.let_go = let_go.clone();
                files.filter.rules = rules;
                files.measured = None;
            }
            files.budget = budget;
        }
        for step in self.steps.iter().filter(|step| matches!(step.task, Task::Compact(_))) {
            flash.types[step.files].is_stale |= !self.types[step.files].let_go.is_empty();
        }
        let may_retire = self.types.iter().all(|backlog| backlog.unsaved.is_empty());
        Some(FlashJob { flash, steps: std::mem::take(&mut self.steps), may_retire })
    }

    /// The job that makes a command's write durable, if it needs one.
    pub fn commit(&mut self, state: &State, batches: &[Batch]) -> Option<FlashJob> {
        // After a power cut, a node must not have a peer's write without the statement that keeps outsiders from it.
        if state.trust.membership.is_closed() {
            self.add_causes(state, None);
        }
        for Batch { id, slots, touches } in batches {
            if slots.is_empty() && state.tables.get(id).is_none() {
                continue;
            }
            let (index, table) = (self.index(id), state.tables.get(id));
            let (unsaved, mut written) = (&mut self.types[index].unsaved, KeySet::default());
            for (key, _) in slots.iter().filter(|(_, slot)| slot.entry.ends().is_none()) {
                written.add(key);
            }
            let has_endings = unsaved.contains("");
            // Setting a key to the value that it has makes no write, but still promises that the value is
            // on flash.
            let is_promised = |key: &&Key| !written.contains(key) && unsaved.remove(key).is_some();
            let keys: Vec<Key> = touches.iter().filter(is_promised).cloned().collect();
            if has_endings {
                // This transaction stores a peer's endings, so first save the writes that came with them.
                let first = self.steps.len();
                self.add_saving(state, index, PIECE);
                for step in self.steps[first..].iter_mut() {
                    step.precedes = true;
                }
            }
            let mut transaction = Transaction::new(id, Moment::default());
            let mut endings = self.types[index].push_endings(table, &mut transaction);
            let held = keys.iter().flat_map(|key| unsaved_writes(state, id, key));
            let (before, mut inserts) = (transaction.records(), false);
            for (key, slot) in slots.iter().map(|(key, slot)| (key, slot)).chain(held) {
                transaction.push(key, slot, true);
                inserts |= slot.entry.content.value().is_some();
                endings.extend(slot.entry.ends().map(|_| slot.entry.dot));
            }
            if !transaction.is_empty() {
                let origin = if inserts { Origin::Local } else { Origin::Removal };
                let taken = Taken { keys, endings, own: before..before + slots.len() };
                self.add(index, Task::Append(transaction, origin), taken).commits = true;
            }
        }
        self.job(state)
    }

    /// Adds steps that save a type's unsaved endings, and about `room` bytes of its other unsaved writes.
    fn add_saving(&mut self, state: &State, index: usize, mut room: usize) {
        let backlog = &mut self.types[index];
        let (id, unsaved) = (backlog.id.clone(), std::mem::take(&mut backlog.unsaved));
        backlog.save_at = None;
        backlog.continues = false;
        let mut transaction = Transaction::new(&id, Moment::default());
        let endings = backlog.push_endings(state.tables.get(&id), &mut transaction);
        let removal = (backlog.frees && !endings.is_empty()).then(|| transaction.clone());
        let mut keys = Vec::new();
        for (key, ()) in unsaved.iter() {
            if room == 0 {
                backlog.unsaved.add(key);
                backlog.continues = true;
                continue;
            }
            for (key, slot) in unsaved_writes(state, &id, key) {
                room = room.saturating_sub(slot.weight(key));
                transaction.push(key, slot, true);
            }
            keys.push(key.clone());
        }
        if !transaction.is_empty() {
            let taken = Taken { keys, endings: endings.clone(), ..Taken::default() };
            self.add(index, Task::Append(transaction, Origin::Peer), taken);
        }
        // If the flash is too full for the whole transaction, storing the endings alone makes room.
        if let Some(removal) = removal {
            let taken = Taken { endings, ..Taken::default() };
            self.add(index, Task::Append(removal, Origin::Removal), taken).is_fallback = true;
        }
    }

    /// The job that saves what came from peers.
    pub fn save(&mut self, state: &State, id: &TypeId) -> Option<FlashJob> {
        let index = self.types.iter().position(|backlog| backlog.id == *id)?;
        self.add_causes(state, Builtin::of(id));
        self.add_saving(state, index, usize::MAX);
        self.job(state)
    }

    /// The job of saving and compacting that is due.
    pub fn upkeep(&mut self, state: &State, now: Instant) -> Option<FlashJob> {
        self.next_due().filter(|due| *due <= now)?;
        self.add_causes(state, None);
        for index in 0..self.types.len() {
            let compacts = self.types[index].compact_at.take_if(|at| *at <= now).is_some();
            if compacts || self.types[index].save_at.is_some_and(|at| at <= now) {
                self.add_saving(state, index, PIECE);
            }
            if compacts {
                self.add(index, Task::Compact(Tidy::All), Taken::default());
            }
        }
        self.job(state)
    }

    /// The job that saves everything.
    pub fn close(&mut self, state: &State, tidy: Tidy, now: Instant) -> Option<FlashJob> {
        self.add_causes(state, None);
        for index in 0..self.types.len() {
            self.add_saving(state, index, usize::MAX);
            let due = self.types[index].compact_at.is_some_and(|at| at <= now);
            let tidy = if due && tidy == Tidy::Small { Tidy::All } else { tidy };
            self.add(index, Task::Compact(tidy), Taken::default());
        }
        self.job(state)
    }

    /// Takes a job back, and returns how many slots it stored and the first failure that matters.
    pub fn finish(
        &mut self,
        FlashJob { flash, steps, .. }: FlashJob,
        notices: &mut Vec<Notice>,
        now: Instant,
    ) -> (usize, Result<()>) {
        let (mut stored, mut outcome) = (0, Ok(()));
        for (step, taken) in steps.into_iter().zip(std::mem::take(&mut self.taken)) {
            let (backlog, files) = (&mut self.types[step.files], &flash.types[step.files]);
            stored += step.stored.clamp(taken.own.start, taken.own.end) - taken.own.start;
            backlog.settle(&step, taken, files, now);
            let Some(result) = step.result.filter(|_| !step.is_fallback) else { continue };
            let is_full =
                result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::StorageFull);
            let (name, remedy) =
                (&files.name, if is_full { "free some flash" } else { "check the flash" });
            if let Task::Compact(tidy) = step.task {
                let (topic, what) =
                    (format!("snapshot {name}"), format!("{name}.json is out of date"));
                let compacted = report(notices, topic, &what, remedy, &result);
                outcome = outcome.and(if tidy == Tidy::Forced { compacted } else { Ok(()) });
                continue;
            }
            outcome = outcome.and(if step.commits {
                let doing = format!("cannot write {}", files.path(File::Journal).display());
                let doing =
                    if stored == 0 { format!("nothing was changed: {doing}") } else { doing };
                result.map_err(|error| Error::io(&doing, &error))
            } else {
                let what = format!("peers' entries of {} are held in RAM only", backlog.id);
                let topic = format!("flash {name}");
                let failure =
                    result.is_err().then(|| report(notices, topic, &what, remedy, &result));
                failure.filter(|_| !step.precedes).unwrap_or(Ok(()))
            });
        }
        for (backlog, files) in self.types.iter_mut().zip(&flash.types) {
            backlog.review(files, notices, now);
        }
        self.flash = Some(flash);
        self.forget_empty();
        (stored, outcome)
    }

    /// Forgets the types that have no files, such as one whose first write has failed. A script could
    /// otherwise create any number of them.
    fn forget_empty(&mut self) {
        let Some(flash) = &mut self.flash else { return };
        for index in (0..flash.types.len()).rev() {
            if self.types[index].bytes == 0 && self.types[index].unsaved.is_empty() {
                self.types.remove(index);
                flash.types.remove(index);
            }
        }
    }
}
