//! What the files of a multiwriter type hold: their merge, and what is wrong with them.

use std::io;
use std::sync::Arc;

use super::files::{File, Files};
use super::fs::Fs;
use super::window::Window;
use super::{journal, snapshot};
use crate::error::{Error, Result, excerpt};
use crate::state::Sorted;
use crate::state::limits::MAX_CHANGES;
use crate::state::{self, Content, Entry, Gone, Key, Kind, Slot, Visibility, shape};

/// The keys of a type from some key on, as many as fit a budget of memory.
#[derive(Default)]
pub struct Part {
    pub slots: Sorted<Slot>,
    /// The first key that did not fit.
    pub next: Option<Key>,
    /// Where slots were found, in the order of reading. Of one key's, the last is its slot's.
    pub places: Vec<(Key, File, u64)>,
    pub damage: Vec<(File, Error)>,
    /// The bytes that count of the file that is appended to.
    pub journal: u64,
    /// The weight of `slots`.
    pub bytes: usize,
    /// Whether the files hold entries that are gone.
    pub has_gone: bool,
    gone: Option<Arc<Gone>>,
    /// Whether there is a meta file.
    has_meta: bool,
    from: Key,
    budget: usize,
    /// The slots that the meta file lists, and that the other files have another version of.
    outranked: Vec<(Key, u64)>,
}

impl Part {
    /// Reads the keys from `from` on. It takes one key whatever the budget.
    pub fn read(fs: &mut dyn Fs, files: &Files, from: Key, budget: usize) -> io::Result<Self> {
        let mut part = Self { from, budget, gone: files.gone.clone(), ..Self::default() };
        let mut listed = false;
        for file in File::ALL {
            let (path, exists) = (files.path(file), fs.len(&files.path(file)).is_ok());
            let mut window = Window::open(fs, &path)?;
            // A move cuts the older files short, from their ends.
            let shortened = files.moving && file != File::Spill;
            let damage = if file == File::Snapshot {
                let mut each = |key: &str, text: &str, offset, broken| {
                    part.take_text(state::key(key)?, text, offset, broken, listed)
                };
                let damage = snapshot::scan(&mut window, &mut each)?;
                let damage = part.drop_strays().or(damage);
                // Only now, or their copies in the snapshot would pass for other entries.
                part.drop_gone();
                damage
            } else {
                let whole = file == File::Meta;
                part.has_meta |= whole && exists;
                let scan =
                    journal::scan(&mut window, whole || shortened, &mut |_, key, slot, at| {
                        listed |= whole;
                        if slot.entry.kind() == Kind::Multiwriter {
                            part.take(key, Slot { standing: Visibility::Live, ..slot }, file, at);
                        }
                    })?;
                if file == files.appended() {
                    part.journal = scan.length;
                }
                let ends = scan.last.is_some_and(|last| last.boot != journal::MORE);
                let cut = whole && exists && (!ends || scan.length < window.length);
                scan.damage.or(cut.then(|| Error::input("it is cut short")))
            };
            part.damage.extend(damage.filter(|_| !shortened).map(|damage| (file, damage)));
        }
        part.find_missing();
        Ok(part)
    }

    fn wants(&self, key: &Key) -> bool {
        *key >= self.from && self.next.as_ref().is_none_or(|next| key < next)
    }

    fn is_gone(&self, key: &str, entry: &Entry) -> bool {
        self.gone.as_ref().is_some_and(|gone| gone.excludes(key, entry))
    }

    fn drop_gone(&mut self) {
        let Some(gone) = self.gone.clone() else { return };
        self.has_gone |= !self.drop_where(&|key, slot| gone.excludes(key, &slot.entry)).is_empty();
        self.outranked.retain(|(key, _)| self.slots.contains(key));
    }

    /// Takes an entry of the snapshot that the meta file does not list. If that is why it counts as
    /// gone, the snapshot has to be kept.
    fn take_unlisted(&mut self, key: Key, entry: Entry, offset: u64, is_ours: bool) -> Result<()> {
        let is_lost =
            (is_ours != self.has_meta || !self.damage.is_empty()) && self.is_gone(&key, &entry);
        self.set(key, Slot::new(entry), File::Snapshot, offset);
        match is_lost {
            true => {
                Err(Error::input("without its lineage, it counts as dropped, purged or unsigned"))
            }
            false => Ok(()),
        }
    }

    fn set(&mut self, key: Key, slot: Slot, file: File, offset: u64) {
        self.bytes += slot.weight(&key);
        self.bytes -= self.slots.insert(key.clone(), slot).map_or(0, |old| old.weight(&key));
        // Only a type that fits whole is ever moved.
        if self.next.is_none() && self.from.is_empty() {
            self.places.push((key, file, offset));
        }
        self.trim(self.budget);
    }

    /// Gives up the last keys until the rest fit `budget`, or one is left.
    pub fn trim(&mut self, budget: usize) {
        while self.bytes > budget && self.slots.len() > 1 {
            let Some((key, slot)) = self.slots.pop_last() else { return };
            self.bytes -= slot.weight(&key);
            (self.next, self.places) = (Some(key), Vec::new());
        }
    }

    /// Takes a slot of the meta file or of a journal.
    fn take(&mut self, key: Key, slot: Slot, file: File, offset: u64) {
        let yields = |held: &Slot| {
            // Counters at their limit cannot rise, and there the files' order is that of the writes.
            held.entry.rank() <= slot.entry.rank() || slot.entry.changes == MAX_CHANGES
        };
        if (file != File::Meta && is_withheld(&slot)) || !self.wants(&key) {
            return;
        }
        if file != File::Meta && self.is_gone(&key, &slot.entry) {
            self.has_gone = true;
            return;
        }
        match self.slots.get(&key).filter(|held| !yields(held)) {
            // A peer may have filled the place of a value that the snapshot has lost.
            Some(held) if is_withheld(held) => {
                self.outranked.push((key.clone(), held.entry.changes))
            }
            Some(_) => return,
            None => {}
        }
        self.set(key, slot, file, offset);
    }

    /// Takes an entry of the snapshot. It has no checksum, so the meta file has to vouch for it.
    fn take_text(
        &mut self,
        key: Key,
        text: &str,
        offset: u64,
        broken: bool,
        listed: bool,
    ) -> Result<()> {
        let known = self.slots.get(&key);
        // After damage, what looks like an entry may be part of a value.
        if !self.wants(&key) || (broken && listed && known.is_none()) {
            return Ok(());
        }
        let found = shape::read_multiwriter(text, broken)?;
        // Lua may have rewritten the file, with its members in another order and its values altered.
        let is_ours = text.starts_with("{\"lastModified\":")
            && text.split(',').nth(1).is_some_and(|member| member.starts_with("\"changes\":"));
        let Some(mut slot) = known.cloned() else {
            return self.take_unlisted(key, found, offset, is_ours);
        };
        let (entry, mut outcome) = (&mut slot.entry, Ok(()));
        let same_value = found.content.hash() == entry.content.hash();
        let same_write = found.fortune == entry.fortune
            || (same_value && (found.changes, &found.author) == (entry.changes, &entry.author));
        let altered = || Err(Error::input("it is not what was written"));
        if same_value && (same_write || found.rank() < entry.rank()) {
            entry.content = found.content;
            // A compaction that was interrupted leaves a snapshot with lower counters.
            if is_ours && found.changes >= entry.changes && same_write {
                let fields = |e: &Entry| (e.changes, e.fortune, e.modified, e.author.clone());
                let read = Entry { content: Content::Removed, ..found };
                outcome = if fields(&read) == fields(entry) { Ok(()) } else { altered() };
            }
        } else if same_write && is_ours {
            return altered();
        } else if found.rank() > entry.rank() || matches!(entry.content, Content::Withheld(_)) {
            self.outranked.push((key.clone(), entry.changes));
            return self.take_unlisted(key, found, offset, is_ours);
        } else {
            return Ok(());
        }
        self.set(key, slot, File::Snapshot, offset);
        outcome
    }

    /// Drops the slots that `test` picks, and returns their keys.
    fn drop_where(&mut self, test: &dyn Fn(&Key, &Slot) -> bool) -> Vec<Key> {
        let picked = self.slots.iter().filter(|(key, slot)| test(key, slot));
        let keys: Vec<Key> = picked.map(|(key, _)| key.clone()).collect();
        for key in &keys {
            self.bytes -= self.slots.remove(key).map_or(0, |slot| slot.weight(key));
        }
        keys
    }

    /// An entry that the snapshot lacks, and has under another key, has had its key damaged.
    fn drop_strays(&mut self) -> Option<Error> {
        let version =
            |Slot { entry, .. }: &Slot| (entry.changes, entry.fortune, entry.content.hash());
        let lost: Vec<_> = self
            .slots
            .iter()
            .map(|(_, slot)| slot)
            .filter(|s| is_withheld(s))
            .take(64)
            .map(version)
            .collect();
        let strays = self.drop_where(&|_, slot| {
            !slot.entry.firsthand && !is_withheld(slot) && lost.contains(&version(slot))
        });
        strays.first().map(|key| Error::input(format!("{} was never written", excerpt(key))))
    }

    /// Drops and reports the slots whose value no file has.
    fn find_missing(&mut self) {
        let mut missing = self.drop_where(&|_, slot| is_withheld(slot));
        for (key, changes) in std::mem::take(&mut self.outranked) {
            if self.slots.get(&key).is_some_and(|slot| slot.entry.changes < changes) {
                missing.push(key);
            }
        }
        if let Some(first) = missing.first() {
            let text = format!("it lacks {} entries, such as {}", missing.len(), excerpt(first));
            self.damage.retain(|(file, _)| *file != File::Snapshot);
            self.damage.push((File::Snapshot, Error::input(text)));
        }
    }
}

fn is_withheld(slot: &Slot) -> bool {
    matches!(slot.entry.content, Content::Withheld(_))
}
