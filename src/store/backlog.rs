//! One multiwriter type: what of it is not on flash yet or not in RAM, and when that is to change.

use std::io;
use std::sync::Arc;

use super::damaged;
use super::files::{File, Files};
use super::flash::{Origin, Step, Task};
use super::fs::Fs;
use crate::notice::Notice;
use crate::state::{Cause, Change, Content, Gone, Key, Keys, Slot, Sorted, State, TypeId};
use crate::time::{Duration, Instant, earliest};

/// How long a type has to be quiet before its snapshot is brought up to date.
pub(super) const QUIET: Duration = Duration::from_mins(60);
/// How long after a failure the flash is tried again.
pub(super) const RETRY: Duration = Duration::from_secs(30);
/// The fewest bytes to keep at once in finding a command's keys, where each pass reads the whole type.
const LOOKUP_BUDGET: usize = 1 << 20;

/// How one type's files and its table differ.
pub(super) struct Backlog {
    pub id: TypeId,
    /// Keys whose slot is newer in RAM.
    pub unsaved: Keys,
    /// Those of them that had a value, which a marker would free.
    pub overwritten: Keys,
    /// The first key that did not fit into RAM.
    pub unloaded: Option<Key>,
    pub save_at: Option<Instant>,
    /// Whether the job that is out has left some of them to the next.
    pub continues: bool,
    pub compact_at: Option<Instant>,
    /// Set while the last compaction has failed, so that each write does not try again.
    pub stuck: bool,
    /// On flash, when the last job came back.
    pub bytes: u64,
    /// The damaged files that have been reported and not yet set aside.
    damaged: Vec<File>,
    /// What has gone from the table, until the files leave it out too.
    pub gone: Option<Arc<Gone>>,
}

impl Backlog {
    pub fn new(id: &TypeId) -> Self {
        Self {
            id: id.clone(),
            unsaved: Keys::default(),
            overwritten: Keys::default(),
            unloaded: None,
            save_at: None,
            continues: false,
            compact_at: None,
            stuck: false,
            bytes: 0,
            damaged: Vec::new(),
            gone: None,
        }
    }

    /// Loads a type as far as there is room: at the start, or later `from` a key on.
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
        let [room, room_for_peers] = [true, false].map(|own| state.room_to_load(&self.id, own));
        match files.read(fs, from.unwrap_or_default(), room) {
            Ok(mut part) => {
                if part.next.is_some() {
                    // What is left over is for this node's own writes.
                    part.trim(room_for_peers);
                }
                if part.bytes > room {
                    part.next = part.slots.pop_last().map(|(key, _)| key);
                }
                notices.extend(part.damage.iter().map(|(file, e)| damaged(&files.path(*file), e)));
                (files.journal.length, self.unloaded) = (part.journal, part.next);
                for (key, slot) in part.slots.drain() {
                    let held = state.slot(&self.id, &key);
                    if starts {
                        state.restore(&self.id, &key, slot);
                    } else if held.is_none_or(|held| held.entry.rank() < slot.entry.rank()) {
                        state.replace(&self.id, &key, slot, Cause::Upkeep, now.millis());
                    }
                }
            }
            Err(error) => notices.push(Notice::Problem {
                topic: format!("unreadable {}", files.name),
                text: format!(
                    "the files {}.* cannot be read ({error}); check the flash, and restart",
                    files.stem.display()
                ),
            }),
        }
        (self.bytes, self.damaged) = (files.bytes(), files.damaged.clone());
        let is_urgent = files.moving || files.has_gone || !files.damaged.is_empty();
        let wait = if is_urgent { Duration::ZERO } else { QUIET };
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
                    state.limits.bytes / 1024
                ),
            },
        });
    }

    /// What the part that is not loaded holds under `keys`, without the values.
    pub fn look_up(
        &self,
        fs: &mut dyn Fs,
        files: &mut Files,
        keys: &[Key],
    ) -> io::Result<Sorted<Slot>> {
        let (mut found, mut from) = (Sorted::default(), self.unloaded.clone());
        while let Some(first) = from.and_then(|from| keys.iter().filter(|k| **k >= from).min()) {
            let mut part = files.read(fs, first.clone(), files.budget.max(LOOKUP_BUDGET))?;
            for key in keys {
                let Some(mut slot) = part.slots.remove(key) else { continue };
                if let Content::Value(value) = &slot.entry.content {
                    slot.entry.content = Content::Withheld(value.hash());
                }
                found.insert(key.clone(), slot);
            }
            from = part.next;
        }
        Ok(found)
    }

    /// Notes a change that is to be on flash by `deadline`.
    pub fn note(&mut self, change: &Change, deadline: Instant) {
        self.unsaved.add(&change.key);
        if change.replaced.as_ref().is_some_and(|old| old.content.value().is_some()) {
            self.overwritten.add(&change.key);
        }
        self.save_at = earliest(self.save_at, Some(deadline));
    }

    /// Sets the next saving and compacting by how a step has ended. It had `taken` these unsaved keys.
    pub fn settle(&mut self, step: &Step, taken: &[Key], files: &Files, now: Instant) {
        if !matches!(step.result, Some(Ok(()))) && !taken.is_empty() {
            taken.iter().for_each(|key| _ = self.unsaved.add(key));
            self.save_at = earliest(self.save_at, Some(now + RETRY));
        } else if self.unsaved.is_empty() {
            self.overwritten = Keys::default();
        }
        if let (Task::Append(_, Origin::Peer), Some(Ok(())), true) =
            (&step.task, &step.result, self.continues)
        {
            self.save_at = Some(now);
        }
        let Some(result) = &step.result else { return };
        if let Task::Compact(_) = step.task {
            self.stuck = result.is_err();
            self.compact_at = self.stuck.then_some(now + RETRY);
        } else if result.is_ok() && !self.stuck {
            self.compact_at = Some(if files.is_overdue() { now } else { now + QUIET });
        }
    }

    /// Ends the problems that a job has solved, on purpose or in making room.
    pub fn review(&mut self, files: &Files, notices: &mut Vec<Notice>, now: Instant) {
        self.gone.take_if(|gone| files.gone.as_ref().is_some_and(|left| Arc::ptr_eq(left, gone)));
        if (self.gone.is_some() || files.has_gone) && !self.stuck {
            self.compact_at = Some(now);
        }
        if self.unloaded.take_if(|_| files.bytes() == 0).is_some() {
            notices.push(Notice::Solved(format!("unloaded {}", files.name)));
        }
        if self.unsaved.is_empty() {
            notices.push(Notice::Solved(format!("flash {}", files.name)));
        }
        if self.stuck && files.is_compact() && self.gone.is_none() {
            (self.stuck, self.compact_at) = (false, None);
            notices.push(Notice::Solved(format!("snapshot {}", files.name)));
        }
        for file in self.damaged.iter().filter(|file| !files.damaged.contains(file)) {
            // From here on `status` points to the copy.
            notices.push(Notice::Solved(format!("damaged {}", files.path(*file).display())));
        }
        (self.bytes, self.damaged) = (files.bytes(), files.damaged.clone());
    }
}
