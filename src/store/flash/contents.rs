//! Reading the files of a multiwriter type: merging their writes, and finding their damage.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::format1::Gone;
use super::layout::File;
use crate::codec::json::Members;
use crate::entry;
use crate::entry::upstream::shape;
use crate::entry::upstream::version::VERSION_MEMBER;
use crate::entry::{Dot, Dots, Key, Kind, Slot, Visibility};
use crate::error::{Error, Result, excerpt};
use crate::state::merge::Endings;
use crate::state::writes_by_key::live_weight;
use crate::state::{WritesByKey, merge};
use crate::store::fs::Fs;
use crate::store::journal::Reach;
use crate::store::window::Window;
use crate::store::{journal, snapshot};
use crate::trust::Rules;

/// What reading leaves out, beside the writes that the files' own endings list.
#[derive(Clone, Default)]
pub struct Filter {
    /// The type's policy.
    pub rules: Option<Arc<Rules>>,
    /// The writes that have left the state.
    pub let_go: Dots,
    /// The drops and purges of format 1, for the writes that are still in that format.
    pub old_gone: Arc<Vec<Gone>>,
}

/// Where a write was found.
pub struct Location {
    pub key: Key,
    pub dot: Dot,
    pub file: File,
    pub offset: u64,
}

/// The endings of a type, and as many of its keys from `from` on as fit a memory budget.
#[derive(Default)]
pub struct Part {
    pub endings: Vec<Slot>,
    pub writes: WritesByKey,
    /// The first key that did not fit.
    pub next: Option<Key>,
    /// Where each write was found, in the order of reading. If a write was found twice, the last one
    /// counts.
    pub locations: Vec<Location>,
    /// The dots of the writes from `next` on, and of some writes that have ended.
    pub beyond: Vec<Dot>,
    pub damage: Vec<(File, Error)>,
    /// The valid length of the file that is appended to.
    pub journal: u64,
    /// The weight of `writes`, less the displaced ones.
    pub bytes: usize,
    /// Whether the files hold writes that the [`Filter`] leaves out, and whether some are of format 1.
    pub is_stale: bool,
    pub is_old: bool,
    /// The values that only the meta file has.
    pub only_in_meta: Dots,
    in_snapshot: Vec<Dot>,
    /// The writes that had ended before the type was protected, by unsigned endings that no longer count.
    ended_unsigned: Dots,
    filter: Filter,
    from: Key,
    budget: usize,
    /// Whether there is a meta file, whether it lists any write, and whether it is in format 2.
    has_meta: bool,
    is_listed: bool,
    has_new_meta: bool,
    /// What the meta file lists, and the snapshot lacks.
    missing: Vec<(Key, Slot)>,
}

/// Whether a slot of the meta file is a *stub*: it has only the hash of a value that is in the snapshot.
fn is_stub(slot: &Slot) -> bool {
    slot.entry.is_withheld()
}

impl Part {
    /// Reads the keys from `from` on, and at least one whatever the budget. `moving` says whether a
    /// squeeze is unfinished.
    pub fn read(
        fs: &mut dyn Fs,
        stem: &Path,
        moving: bool,
        filter: &Filter,
        from: Key,
        budget: usize,
    ) -> io::Result<Self> {
        let mut part = Self { from, budget, filter: filter.clone(), ..Self::default() };
        // Ended writes must not use up the budget, so the latest endings are read first.
        for file in [File::Journal, File::Spill] {
            let (path, shortened) = (file.at(stem), moving && file != File::Spill);
            let mut each = |_: Option<&_>, _, slot, _| {
                part.take_ending(slot);
            };
            journal::scan(&mut Window::open(fs, &path)?, shortened, Reach::Endings, &mut each)?;
        }
        for file in File::ALL {
            let (path, exists) = (file.at(stem), fs.len(&file.at(stem)).is_ok());
            let mut window = Window::open(fs, &path)?;
            // An unfinished squeeze has cut the ends off the older files, which is not damage.
            let shortened = moving && file != File::Spill;
            let damage = match file {
                File::Snapshot => part.read_snapshot(&mut window)?,
                File::Meta => part.read_meta(&mut window, exists)?,
                File::Journal | File::Spill => {
                    let scan = part.read_records(&mut window, file, shortened)?;
                    if file == File::appended(moving) {
                        part.journal = scan.length;
                    }
                    scan.damage
                }
            };
            part.damage.extend(damage.filter(|_| !shortened).map(|damage| (file, damage)));
        }
        if !moving {
            part.report_missing();
        }
        Ok(part)
    }

    fn read_meta(&mut self, window: &mut Window<'_>, exists: bool) -> io::Result<Option<Error>> {
        self.has_meta = exists;
        let scan = self.read_records(window, File::Meta, true)?;
        let has_value = |(_, slot): &(&Key, &Slot)| slot.entry.content.value().is_some();
        let values = self.writes.iter().filter(has_value).map(|(_, slot)| slot.entry.dot);
        self.only_in_meta = values.collect::<Vec<_>>().into();
        let ends = scan.last.is_some_and(|last| last.boot != journal::MORE);
        let is_cut = exists && (!ends || scan.length < window.length);
        Ok(scan.damage.or(is_cut.then(|| Error::input("it is cut short"))))
    }

    fn read_records(
        &mut self,
        window: &mut Window<'_>,
        file: File,
        is_cut: bool,
    ) -> io::Result<journal::Scan> {
        let scan = journal::scan(window, is_cut, Reach::All, &mut |head, key, slot, offset| {
            let is_old = head.map_or(slot.entry.dot.is_derived(), |head| head.is_old);
            let slot = Slot { visibility: Visibility::Live, ..slot };
            if file == File::Meta {
                self.is_listed = true;
                self.has_new_meta = self.has_new_meta || !is_old;
            }
            let dot = slot.entry.dot;
            if slot.entry.ends().is_some() {
                if self.take_ending(slot) {
                    self.locations.push(Location { key, dot, file, offset });
                }
            } else if slot.entry.kind() == Kind::Expiring || !self.wants(&key, dot) {
            } else if !is_stub(&slot) {
                self.take(key, slot, is_old, (file, offset));
            } else if file == File::Meta {
                let writes = self.writes.of(&key).cloned().chain([slot]).collect();
                self.set(&key, writes);
            }
        })?;
        self.is_old |= scan.has_old;
        Ok(scan)
    }

    fn read_snapshot(&mut self, window: &mut Window<'_>) -> io::Result<Option<Error>> {
        let mut each = |key: &str, text: &str, offset, broken| {
            self.take_text(entry::key(key)?, text, offset, broken)
        };
        let damage = snapshot::scan(window, &mut each)?;
        self.missing = self.take_out(&|slot| is_stub(slot));
        self.only_in_meta =
            self.only_in_meta.without(&std::mem::take(&mut self.in_snapshot).into());
        Ok(self.drop_strays().or(damage))
    }

    fn wants(&mut self, key: &Key, dot: Dot) -> bool {
        let is_beyond = self.next.as_ref().is_some_and(|next| key >= next);
        if is_beyond && self.from.is_empty() {
            self.beyond.push(dot);
        }
        *key >= self.from && !is_beyond
    }

    fn counts(&self, key: &str, slot: &Slot) -> bool {
        self.filter.rules.as_ref().is_none_or(|rules| rules.judge(key, &slot.entry).is_ok())
    }

    fn take_ending(&mut self, slot: Slot) -> bool {
        if slot.entry.ends().is_none() || slot.entry.kind() == Kind::Expiring {
            return false;
        }
        let counts = self.counts("", &slot) && !self.filter.let_go.contains(slot.entry.dot);
        self.is_stale |= !counts;
        if let Some(dots) = slot.entry.ends().filter(|_| !counts && slot.entry.extra.is_none()) {
            self.ended_unsigned.add(dots);
        }
        counts && merge::merge_ending(&mut self.endings, slot)
    }

    fn take(&mut self, key: Key, mut slot: Slot, is_old: bool, (file, offset): (File, u64)) {
        let (dot, counts) = (slot.entry.dot, self.counts(&key, &slot));
        let was_dropped =
            is_old && self.filter.old_gone.iter().any(|gone| gone.has(&key, &slot.entry));
        self.is_old |= was_dropped;
        let awaits_signing = slot.own && !self.ended_unsigned.contains(dot);
        if was_dropped || self.filter.let_go.contains(dot) || !(counts || awaits_signing) {
            self.is_stale = true;
            return;
        }
        let mut writes: Vec<Slot> = self.writes.of(&key).cloned().collect();
        if is_old {
            // Format 1 kept only a key's highest write, and had already listed the others as conflicts.
            let is_other = |held: &Slot| held.entry.dot != dot && held.entry.dot.is_derived();
            if writes.iter().any(|held| is_other(held) && held.entry.rank() > slot.entry.rank()) {
                return;
            }
            writes.retain(|held| self.has_new_meta || !is_other(held));
        }
        // This node's own void writes stay out of the merge. So does a stub, which has to vouch for its
        // entry in the snapshot even if that entry has ended.
        let waits = |held: &Slot| {
            (held.is_displaced() && !self.counts(&key, held))
                || (file == File::Meta && is_stub(held))
        };
        let (mut waiting, mut writes): (Vec<_>, Vec<_>) = writes.into_iter().partition(waits);
        if counts {
            let endings = Endings { all: &self.endings, rules: self.filter.rules.as_deref() };
            writes = merge::merge_write(&key, writes, slot, endings);
        } else {
            slot.visibility = Visibility::Displaced;
            waiting.retain(|held| held.entry.dot != dot);
            waiting.push(slot);
        }
        writes.append(&mut waiting);
        // Only a squeeze needs the locations, and only a type that fits whole is ever squeezed.
        if self.next.is_none() && self.from.is_empty() {
            self.locations.push(Location { key: key.clone(), dot, file, offset });
        }
        self.set(&key, writes);
    }

    fn set(&mut self, key: &Key, writes: Vec<Slot>) {
        self.bytes += live_weight(key, &writes);
        self.bytes -= live_weight(key, &self.writes.set(key, writes));
        self.trim(self.budget);
    }

    /// Gives up the last keys until the rest fit `budget`, or one is left.
    pub fn trim(&mut self, budget: usize) {
        while self.bytes > budget && self.writes.keys() > 1 {
            self.give_up_last();
        }
    }

    pub fn give_up_last(&mut self) {
        let Some(last) = self.writes.last_key().cloned() else { return };
        let writes = self.writes.set(&last, Vec::new());
        self.bytes -= live_weight(&last, &writes);
        self.beyond.extend(writes.iter().filter(|_| self.from.is_empty()).map(|it| it.entry.dot));
        self.next = Some(last);
        self.locations = Vec::new();
    }

    /// Takes an entry of the snapshot. The snapshot has no checksum, so the meta file has to vouch for
    /// the entry.
    fn take_text(&mut self, key: Key, text: &str, offset: u64, broken: bool) -> Result<()> {
        let mut writes: Vec<Slot> = self.writes.of(&key).cloned().collect();
        // After damage, what looks like an entry may be part of a value.
        if broken && self.is_listed && writes.is_empty() {
            return Ok(());
        }
        let (found, place) =
            (shape::read_multiwriter(&key, text, broken)?, (File::Snapshot, offset));
        if !self.wants(&key, found.dot) {
            return Ok(());
        }
        if let Some(held) = writes.iter().find(|held| held.entry.dot == found.dot && !is_stub(held))
        {
            self.in_snapshot
                .extend((held.entry.content.hash() == found.content.hash()).then_some(found.dot));
            return Ok(());
        }
        let is_no_edit = self.has_meta
            && (writes.is_empty()
                || writes.iter().any(|it| it.entry.content.hash() == found.content.hash()));
        // Lua may have rewritten the file, with its members in another order and its values altered.
        let is_ours = text.starts_with("{\"lastModified\":")
            && text.split(',').nth(1).is_some_and(|member| member.starts_with("\"changes\":"));
        let altered = Err(Error::input("it is not what was written"));
        if let Some(index) = writes.iter().position(is_stub) {
            let listed = &writes[index].entry;
            let (is_same, has_its_value) =
                (found.dot == listed.dot, found.content.hash() == listed.content.hash());
            // A compaction that was interrupted leaves a snapshot with earlier writes.
            let has_damaged_members =
                is_ours && found.dot.is_derived() && found.changes >= listed.changes;
            let is_no_later = found.dot.is_derived() && found.changes <= listed.changes;
            if has_its_value && (is_same || is_no_later || has_damaged_members) {
                let mut slot = writes.remove(index);
                slot.entry.content = found.content;
                self.set(&key, writes);
                self.take(key, slot, !self.has_new_meta, place);
                return if has_damaged_members && !is_same { altered } else { Ok(()) };
            } else if is_same && is_ours {
                return altered;
            } else if is_same {
                writes.remove(index);
                self.set(&key, writes);
            } else if self.has_new_meta
                && is_no_later
                && (is_ours || found.fortune == listed.fortune)
            {
                // It is an earlier write or is damaged twice over. The stub reports a value that is lacking.
                return Ok(());
            }
        }
        let is_old = found.dot.is_derived();
        // Without a stub, only the token shows damage. An edit would have given a listed key a new value.
        let has_token = || Members::parse(text).is_ok_and(|it| it.get(VERSION_MEMBER).is_some());
        if is_old && is_ours && is_no_edit && has_token() {
            return altered;
        }
        self.take(key, Slot::new(found), is_old, place);
        Ok(())
    }

    /// Takes out the writes that `test` picks.
    fn take_out(&mut self, test: &dyn Fn(&Slot) -> bool) -> Vec<(Key, Slot)> {
        let picked = self.writes.iter().filter(|(_, slot)| test(slot));
        let picked: Vec<_> = picked.map(|(key, slot)| (key.clone(), slot.clone())).collect();
        for (key, _) in &picked {
            let rest = self.writes.of(key).filter(|slot| !test(slot)).cloned().collect();
            self.set(key, rest);
        }
        picked
    }

    /// Drops entries whose key is damaged: those that match a write which is missing under another key.
    fn drop_strays(&mut self) -> Option<Error> {
        let version =
            |Slot { entry, .. }: &Slot| (entry.changes, entry.fortune, entry.content.hash());
        let lost: Vec<_> = self.missing.iter().take(64).map(|(_, slot)| version(slot)).collect();
        let strays = self.take_out(&|slot| !slot.entry.firsthand && lost.contains(&version(slot)));
        strays.first().map(|(key, _)| Error::input(format!("{} was never written", excerpt(key))))
    }

    /// Reports the writes whose value no file has, unless they have ended or Lua has replaced them.
    fn report_missing(&mut self) {
        let endings = Endings { all: &self.endings, rules: self.filter.rules.as_deref() };
        let is_lost = |(key, Slot { entry, .. }): &&(Key, Slot)| {
            self.next.as_ref().is_none_or(|next| key < next)
                && endings.fate(key, entry) == merge::Fate::Live
                && (self.has_new_meta
                    || !self.filter.old_gone.iter().any(|gone| gone.has(key, entry)))
                && !self
                    .writes
                    .of(key)
                    .any(|it| it.entry.dot == entry.dot || it.entry.changes > entry.changes)
        };
        let mut lost = self.missing.iter().filter(is_lost);
        if let Some((first, _)) = lost.next() {
            let text = format!("it lacks {} entries, such as {}", 1 + lost.count(), excerpt(first));
            self.damage.retain(|(file, _)| *file != File::Snapshot);
            self.damage.push((File::Snapshot, Error::input(text)));
        }
    }
}
