//! The multiwriter types together: the order in which they load, and the [`FlashJob`]s that save them,
//! of which one is out at a time.

use std::io;
use std::path::PathBuf;

use super::backlog::Backlog;
use super::files::{File, Files};
use super::flash::{Flash, FlashJob, Origin, Step, Task};
use super::fs::{Fs, or_absent};
use super::journal::{Moment, Transaction};
use super::{Tidy, report};
use crate::error::{Error, Result};
use crate::notice::Notice;
use crate::state::{Builtin, Cause, Change, Gone, Key, Kind, Slot, Sorted, State, TypeId};
use crate::time::{Instant, earliest};

/// The fewest bytes of a type that a job reads at once, so that the largest entry fits.
const LEAST_BUDGET: usize = 256 * 1024;
/// About the most bytes of peers' entries in a job of routine saving. The job holds a copy of
/// them, while a command may hold one of the whole state.
const PIECE: usize = 256 * 1024;

/// What a command writes to one type.
pub(crate) struct Batch {
    pub id: TypeId,
    pub slots: Vec<(Key, Slot)>,
    /// All its keys, also those that it leaves as they are.
    pub touches: Vec<Key>,
}

pub(crate) struct Durable {
    pub(super) folder: PathBuf,
    /// Absent while a job is out. Its types have the indices of `types`.
    flash: Option<Flash>,
    types: Vec<Backlog>,
    /// The steps of the next job, and for each step the unsaved keys that it has taken on.
    steps: Vec<Step>,
    taken: Vec<Vec<Key>>,
}

impl Durable {
    pub(super) fn new(folder: PathBuf) -> Self {
        let flash = Some(Flash::new(folder.clone()));
        Self { folder, flash, types: vec![], steps: vec![], taken: vec![] }
    }

    pub(super) fn open(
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
                // What counts, and then what is gone, have to be known before all else.
                let order = match Builtin::of(&id) {
                    Some(Builtin::Policy) => 0,
                    Some(Builtin::Gone) => 1,
                    _ => files.bytes() + 2,
                };
                let place = found.partition_point(|other| (other.0, &other.1) < (order, &id));
                found.insert(place, (order, id, files));
            }
        }
        state.read_records();
        for (order, id, mut files) in found {
            let index = self.index(&id);
            files.gone = state.gone(&id).cloned();
            self.types[index].load(fs, &mut files, None, state, notices, now);
            if let Some(flash) = &mut self.flash {
                flash.types.push(files);
            }
            if order < 2 {
                state.read_records();
            }
        }
        Ok(())
    }

    pub(super) fn load_more(
        &mut self,
        fs: &mut dyn Fs,
        state: &mut State,
        notices: &mut Vec<Notice>,
        now: Instant,
    ) {
        let Some(flash) = &mut self.flash else { return };
        for (backlog, files) in self.types.iter_mut().zip(&mut flash.types) {
            // Each try reads the whole type, so it waits for room that is worth that.
            if state.room(false) > state.limits.bytes / 16
                && backlog.gone.is_none()
                && let from @ Some(_) = backlog.unloaded.clone()
            {
                backlog.load(fs, files, from, state, notices, now);
            }
        }
    }

    /// The types of which a part did not fit into RAM.
    pub(crate) fn partial(&self) -> impl Iterator<Item = &TypeId> {
        self.types.iter().filter(|backlog| backlog.unloaded.is_some()).map(|backlog| &backlog.id)
    }

    pub(super) fn unloaded(
        &mut self,
        fs: &mut dyn Fs,
        id: &TypeId,
        keys: &[Key],
    ) -> io::Result<Sorted<Slot>> {
        let index = self.types.iter().position(|backlog| backlog.id == *id);
        let index = index.filter(|index| self.types[*index].unloaded.is_some());
        let (Some(index), Some(flash)) = (index, &mut self.flash) else {
            return Ok(Sorted::default());
        };
        self.types[index].look_up(fs, &mut flash.types[index], keys)
    }

    fn index(&mut self, id: &TypeId) -> usize {
        self.types.iter().position(|backlog| backlog.id == *id).unwrap_or_else(|| {
            self.types.push(Backlog::new(id));
            self.types.len() - 1
        })
    }

    pub(super) fn bytes(&self, id: &TypeId) -> u64 {
        self.types.iter().find(|backlog| backlog.id == *id).map_or(0, |backlog| backlog.bytes)
    }

    /// Notes a change that is to be on flash by `deadline`.
    pub(super) fn note(&mut self, change: &Change, deadline: Instant) {
        if matches!(change.cause, Cause::Local | Cause::Upkeep) {
            return;
        }
        let index = self.index(&change.id);
        self.types[index].note(change, deadline);
    }

    pub(super) fn swept(&mut self, id: &TypeId, state: &State, now: Instant) {
        for backlog in self.types.iter_mut().filter(|backlog| backlog.id == *id) {
            backlog.gone = state.gone(id).cloned();
            (backlog.compact_at, backlog.stuck) = (Some(now), false);
        }
    }

    pub(super) fn reserve(&mut self, fs: &mut dyn Fs) {
        self.flash.iter_mut().for_each(|flash| flash.keep_ballast(fs));
    }

    /// When [`Durable::upkeep`] next has a job.
    pub(super) fn next_due(&self) -> Option<Instant> {
        let due = self.types.iter().filter_map(|b| earliest(b.save_at, b.compact_at));
        due.min().filter(|_| self.flash.is_some())
    }

    fn add(&mut self, files: usize, task: Task, commits: bool, taken: Vec<Key>) {
        self.steps.push(Step { files, task, commits, precedes: false, result: None, stored: 0 });
        self.taken.push(taken);
    }

    /// Adds the built-in types that go first, as far as the one that is `next`. What a rule or a record
    /// ends is not loaded again, so it has to be listed before those are stored.
    fn add_causes(&mut self, state: &State, next: Option<Builtin>) {
        for cause in [Builtin::Conflicts, Builtin::Displaced, Builtin::Policy, Builtin::Gone] {
            if Some(cause) == next {
                break;
            }
            let is_it = |backlog: &Backlog| Builtin::of(&backlog.id) == Some(cause);
            self.types.iter().position(is_it).inspect(|it| self.add_saving(state, *it, usize::MAX));
        }
        self.steps.iter_mut().for_each(|step| step.precedes = true);
    }

    /// The steps that have been added, as a job. It has to come back to [`Durable::finish`].
    fn job(&mut self, state: &State) -> Option<FlashJob> {
        if self.steps.is_empty() {
            return None;
        }
        let mut flash = self.flash.take()?;
        let new = self.types[flash.types.len()..].iter();
        flash.types.extend(new.map(|backlog| Files::new(&self.folder, backlog.id.name())));
        let budget = (state.limits.bytes / 4).max(LEAST_BUDGET);
        for (files, Backlog { id, gone, .. }) in flash.types.iter_mut().zip(&self.types) {
            let leaves_nothing = |gone: &Gone| gone.is_total() && state.table(id).is_none();
            files.next_gone = gone.as_ref().map(|gone| (gone.clone(), leaves_nothing(gone)));
            files.budget = budget;
        }
        Some(FlashJob { flash, steps: std::mem::take(&mut self.steps) })
    }

    /// The job that makes a command's write durable, if it needs one.
    pub(crate) fn commit(&mut self, state: &State, batches: &[Batch]) -> Option<FlashJob> {
        if self.types.iter().any(|backlog| backlog.gone.is_some()) {
            self.add_causes(state, None);
        }
        for Batch { id, slots, touches } in batches {
            if slots.is_empty() && state.table(id).is_none() {
                continue;
            }
            let (index, mut transaction) =
                (self.index(id), Transaction::new(id, Moment::default()));
            let unsaved = &mut self.types[index].unsaved;
            let (mut taken, mut inserts) = (Vec::new(), false);
            let mut push = |key: &Key, slot: &Slot| {
                transaction.push(key, slot, true);
                inserts |= slot.entry.content.value().is_some();
            };
            for (key, slot) in slots {
                push(key, slot);
                taken.extend(unsaved.remove(key).map(|()| key.clone()));
            }
            // Writing the value that a key has sets no slot, but promises that it is on flash.
            for key in touches.iter().filter(|key| unsaved.remove(key).is_some()) {
                state.slot(id, key).inspect(|slot| push(key, slot));
                taken.push(key.clone());
            }
            if !transaction.is_empty() {
                let origin = if inserts { Origin::Local } else { Origin::Removal };
                self.add(index, Task::Append(transaction, origin), true, taken);
            }
        }
        self.job(state)
    }

    /// Adds a type's unsaved markers, and its other unsaved entries until they take `room`.
    fn add_saving(&mut self, state: &State, index: usize, mut room: usize) {
        let backlog = &mut self.types[index];
        let (id, overwritten) = (backlog.id.clone(), std::mem::take(&mut backlog.overwritten));
        let unsaved = std::mem::take(&mut backlog.unsaved);
        (backlog.save_at, backlog.continues) = (None, false);
        for origin in [Origin::Removal, Origin::Peer] {
            let (mut transaction, mut taken) =
                (Transaction::new(&id, Moment::default()), Vec::new());
            for (key, slot) in
                unsaved.iter().filter_map(|(key, ())| Some((key, state.slot(&id, key)?)))
            {
                let frees = (slot.entry.content.value().is_none() && overwritten.contains(key))
                    || Builtin::of(&id) == Some(Builtin::Gone);
                if frees != (origin == Origin::Removal) {
                    continue;
                }
                if !frees && room == 0 {
                    self.types[index].unsaved.add(key);
                    self.types[index].continues = true;
                } else {
                    room = room.saturating_sub(if frees { 0 } else { slot.weight(key) });
                    transaction.push(key, slot, true);
                    taken.push(key.clone());
                }
            }
            if !taken.is_empty() {
                self.add(index, Task::Append(transaction, origin), false, taken);
            }
        }
        // Should they stay unsaved, their earlier values are still on flash.
        self.types[index].overwritten = overwritten;
    }

    /// The job that saves what came from peers.
    pub(crate) fn save(&mut self, state: &State, id: &TypeId) -> Option<FlashJob> {
        let index = self.types.iter().position(|backlog| backlog.id == *id)?;
        self.add_causes(state, Builtin::of(id));
        self.add_saving(state, index, usize::MAX);
        self.job(state)
    }

    /// The job of saving and compacting that is due.
    pub(crate) fn upkeep(&mut self, state: &State, now: Instant) -> Option<FlashJob> {
        self.next_due().filter(|due| *due <= now)?;
        self.add_causes(state, None);
        for index in 0..self.types.len() {
            let compacts = self.types[index].compact_at.take_if(|at| *at <= now).is_some();
            if compacts || self.types[index].save_at.is_some_and(|at| at <= now) {
                self.add_saving(state, index, PIECE);
            }
            if compacts {
                self.add(index, Task::Compact(Tidy::All), false, Vec::new());
            }
        }
        self.job(state)
    }

    /// The job that saves everything.
    pub(crate) fn close(&mut self, state: &State, tidy: Tidy, now: Instant) -> Option<FlashJob> {
        self.add_causes(state, None);
        for index in 0..self.types.len() {
            self.add_saving(state, index, usize::MAX);
            let due = self.types[index].compact_at.is_some_and(|at| at <= now);
            let tidy = if due && tidy == Tidy::Small { Tidy::All } else { tidy };
            self.add(index, Task::Compact(tidy), false, Vec::new());
        }
        self.job(state)
    }

    /// Takes a job back, and returns how many slots it stored and the first failure that matters.
    pub(super) fn finish(
        &mut self,
        FlashJob { flash, steps }: FlashJob,
        notices: &mut Vec<Notice>,
        now: Instant,
    ) -> (usize, Result<()>) {
        let (mut stored, mut outcome) = (0, Ok(()));
        for (step, taken) in steps.into_iter().zip(std::mem::take(&mut self.taken)) {
            let (backlog, files) = (&mut self.types[step.files], &flash.types[step.files]);
            let (name, remedy) = (&files.name, "free some flash");
            stored += if step.commits { step.stored } else { 0 };
            backlog.settle(&step, &taken, files, now);
            let Some(result) = step.result else { continue };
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

    /// Drops the types that have no files, such as one whose first write has failed. A script can name
    /// any number.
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
