//! The backlog of one multiwriter type: which writes are not on flash yet, which did not fit into RAM,
//! and when the type is next saved and compacted.

use std::io;

use super::files::Files;
use super::job::{Origin, Step, Task};
use super::layout::File;
use crate::entry::{Cause, Content, Dot, Dots, Key, KeySet, TypeId};
use crate::notice::Notice;
use crate::state::{Change, State, Table, Writer, WritesByKey};
use crate::store::damage::damaged;
use crate::store::fs::Fs;
use crate::store::journal::Transaction;
use crate::time::{Duration, Instant, earliest};

/// How long a type has to be quiet before its snapshot is brought up to date.
pub const QUIET: Duration = Duration::from_mins(60);
/// How long after a failure the flash is tried again.
pub const RETRY: Duration = Duration::from_secs(30);
/// The least memory budget for finding a command's keys on flash. Each pass reads the whole type, so a
/// small budget would be slow.
const LOOKUP_BUDGET: usize = 1 << 20;

/// How one type's files and its table differ.
pub struct Backlog {
    pub id: TypeId,
    /// Keys whose writes are newer in RAM than on flash. The empty key also stands for the endings.
    pub unsaved: KeySet,
    /// The endings that are on flash.
    stored_endings: Vec<Dot>,
    /// Whether a peer has removed a value, so that saving its ending would free flash.
    pub frees: bool,
    /// The first key that did not fit into RAM, and the dots of the writes from that key on.
    pub unloaded: Option<Key>,
    pub unloaded_dots: Dots,
    pub save_at: Option<Instant>,
    /// Whether the running job has left some unsaved keys for the next job.
    pub continues: bool,
    pub compact_at: Option<Instant>,
    /// Set while the last compaction has failed, so that each write does not try again.
    pub stuck: bool,
    /// The size of the type's files when the last job finished.
    pub bytes: u64,
    /// The damaged files that have been reported and not yet set aside.
    damaged: Vec<File>,
    /// The writes that have left the table, and that the next compaction has to leave out of the files.
    pub let_go: Dots,
}

/// The keys and endings that one step of a job saves.
#[derive(Default)]
pub struct Taken {
    pub keys: Vec<Key>,
    pub endings: Vec<Dot>,
    /// Which records of the step's transaction are a command's slots.
    pub own: std::ops::Range<usize>,
}

impl Backlog {
    pub fn new(id: &TypeId) -> Self {
        Self {
            id: id.clone(),
            unsaved: KeySet::default(),
            stored_endings: Vec::new(),
            frees: false,
            unloaded: None,
            unloaded_dots: Dots::default(),
            save_at: None,
            continues: false,
            compact_at: None,
            stuck: false,
            bytes: 0,
            damaged: Vec::new(),
            let_go: Dots::default(),
        }
    }

    /// Loads as much of a type as there is room for: at start-up, or later from the key `from` on.
    pub fn load(
        &mut self,
        fs: &mut dyn Fs,
        files: &mut Files,
        from: Option<Key>,
        state: &mut State,
        notices: &mut Vec<Notice>,
        now: Instant,
    ) {
        let starts = from.is_none();
        let [room, room_for_peers] = [Writer::Local, Writer::Peer]
            .map(|writer| state.room.left_to_load(&state.tables, &self.id, writer));
        match files.read(fs, from.unwrap_or_default(), room) {
            Ok(mut part) => {
                if part.next.is_some() {
                    // The type does not fit whole, so leave room for this node's own writes.
                    part.trim(room_for_peers);
                }
                if part.bytes > room {
                    part.give_up_last();
                }
                notices.extend(part.damage.iter().map(|(file, e)| damaged(&files.path(*file), e)));
                files.journal.length = part.journal;
                self.unloaded = part.next;
                if starts {
                    self.stored_endings =
                        part.endings.iter().map(|ending| ending.entry.dot).collect();
                    state.tables.set_endings(&self.id, part.endings);
                }
                if starts || self.unloaded.is_none() {
                    self.unloaded_dots = part.beyond.into();
                }
                part.writes.drain(&mut |key, writes| {
                    if starts {
                        state.tables.set(&self.id, &key, writes);
                        return;
                    }
                    for slot in writes.into_iter().filter(|slot| !slot.is_displaced()) {
                        state.adopt(&self.id, &key, slot, Cause::Upkeep, now);
                    }
                });
            }
            Err(error) => notices.push(Notice::Problem {
                topic: format!("unreadable {}", files.name),
                text: format!(
                    "the files {}.* cannot be read ({error}); check the flash, and restart",
                    files.stem.display()
                ),
            }),
        }
        self.bytes = files.bytes();
        self.damaged = files.damaged.clone();
        // Writes that were not loaded may have been dropped meanwhile, so compact once all are loaded.
        let wait = if files.needs_rewriting() || (!starts && self.unloaded.is_none()) {
            Duration::ZERO
        } else {
            QUIET
        };
        self.compact_at = (!files.is_compact()).then_some(now + wait);
        let topic = format!("unloaded {}", files.name);
        notices.push(match self.unloaded {
            None => Notice::Solved(topic),
            Some(_) => Notice::Problem {
                topic,
                text: format!(
                    "only a part of {} fits the state limit of {} KiB, and the rest stays on \
                     flash; remove entries, or raise option max_state_kib",
                    self.id,
                    state.room.limits.bytes / 1024
                ),
            },
        });
    }

    /// The writes to `keys` in the part of the type that is not loaded, without their values.
    pub fn look_up(
        &self,
        fs: &mut dyn Fs,
        files: &mut Files,
        keys: &[Key],
    ) -> io::Result<WritesByKey> {
        let (mut found, mut from) = (WritesByKey::default(), self.unloaded.clone());
        while let Some(first) = from.and_then(|from| keys.iter().filter(|k| **k >= from).min()) {
            let mut part = files.read(fs, first.clone(), files.budget.max(LOOKUP_BUDGET))?;
            for key in keys {
                let mut writes = part.writes.set(key, Vec::new());
                for entry in writes.iter_mut().map(|slot| &mut slot.entry) {
                    if let Content::Value(value) = &entry.content {
                        entry.content = Content::Withheld(value.hash());
                    }
                }
                if !writes.is_empty() {
                    found.set(key, writes);
                }
            }
            from = part.next;
        }
        Ok(found)
    }

    /// Notes a change that is to be on flash by `deadline`.
    pub fn note(&mut self, change: &Change, state: &State, deadline: Instant) {
        let had_value = change.replaced.as_ref().is_some_and(|old| !old.is_tombstone());
        self.frees |= had_value
            && state.tables.slot(&self.id, &change.key).is_none_or(|it| it.entry.is_tombstone());
        if let Some(dot) = change.dot.filter(|dot| self.let_go.contains(*dot)) {
            self.let_go = self.let_go.without(&vec![dot].into());
        }
        if change.cause != Cause::Upkeep {
            self.unsaved.add(&change.key);
            self.save_at = earliest(self.save_at, Some(deadline));
        }
    }

    /// Adds the endings that are not on flash yet, and returns their dots. They go before any write,
    /// because a write without its ending would become a rival of what it has replaced.
    pub fn push_endings(&mut self, table: Option<&Table>, to: &mut Transaction) -> Vec<Dot> {
        let held = table.map_or(&[][..], Table::endings);
        self.stored_endings.retain(|dot| held.iter().any(|ending| ending.entry.dot == *dot));
        let unsaved = held.iter().filter(|ending| !self.stored_endings.contains(&ending.entry.dot));
        let mut dots = Vec::new();
        for ending in unsaved {
            to.push("", ending, true);
            dots.push(ending.entry.dot);
        }
        dots
    }

    /// Makes the next save store an ending again, for example because its signature has been checked
    /// since.
    pub fn renew_ending(&mut self, dot: Dot) {
        self.stored_endings.retain(|stored| *stored != dot);
    }

    /// Schedules the next save and the next compaction from the result of a step.
    pub fn settle(&mut self, step: &Step, mut taken: Taken, files: &Files, now: Instant) {
        if matches!(step.result, Some(Ok(()))) {
            self.stored_endings.append(&mut taken.endings);
            self.frees &=
                !(step.is_fallback || (self.unsaved.is_empty() && !taken.keys.is_empty()));
        } else if !taken.keys.is_empty() {
            for key in &taken.keys {
                self.unsaved.add(key);
            }
            self.save_at = earliest(self.save_at, Some(now + RETRY));
        }
        if let (Task::Append(_, Origin::Peer), Some(Ok(())), true) =
            (&step.task, &step.result, self.continues)
        {
            self.save_at = Some(now);
        }
        let Some(result) = &step.result else { return };
        if let Task::Compact(_) = step.task {
            self.stuck = result.is_err();
            if !self.stuck {
                self.let_go = self.let_go.without(&files.filter.let_go);
            }
            self.compact_at = self.stuck.then_some(now + RETRY);
        } else if result.is_ok() && !self.stuck {
            let is_due = files.is_overdue() || self.compact_at.is_some_and(|at| at <= now);
            self.compact_at = Some(if is_due { now } else { now + QUIET });
        }
    }

    /// Reports the problems that a job has solved, on purpose or while making room.
    pub fn review(&mut self, files: &Files, notices: &mut Vec<Notice>, now: Instant) {
        if files.is_stale && !self.stuck {
            self.compact_at = Some(now);
        }
        if self.unloaded.take_if(|_| files.bytes() == 0).is_some() {
            notices.push(Notice::Solved(format!("unloaded {}", files.name)));
        }
        if self.unsaved.is_empty() {
            notices.push(Notice::Solved(format!("flash {}", files.name)));
        }
        if self.stuck && files.is_compact() {
            self.stuck = false;
            self.compact_at = None;
            notices.push(Notice::Solved(format!("snapshot {}", files.name)));
        }
        for file in self.damaged.iter().filter(|file| !files.damaged.contains(file)) {
            // From here on `status` points to the copy.
            notices.push(Notice::Solved(format!("damaged {}", files.path(*file).display())));
        }
        self.bytes = files.bytes();
        self.damaged = files.damaged.clone();
    }
}
