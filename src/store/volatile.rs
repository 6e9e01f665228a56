//! The expiring types: one journal for all, so that they survive a restart of the daemon, and a
//! copy of each in Lua's format for `lime-report`.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::fs::{Fs, or_absent, replace_with};
use super::journal::{self, Frame, Journal, Moment};
use crate::error::Error;
use crate::json::{self, Members};
use crate::paths::{self, Root};
use crate::state::shape::{self, Shape};
use crate::state::{self, Cause, Key, Kind, Life, Millis, Slot, Standing, State, Table, TypeId};

/// How much a journal may hold beyond twice its compacted size.
const SLACK: u64 = 32 * 1024;
/// Whole files go out in pieces of this size: they can fall due while a command holds all the state.
const PIECE: usize = 64 * 1024;

/// The expiring types' files.
pub struct Volatile {
    journal: Journal,
    copies: PathBuf,
    boot: u64,
    /// The journal's length after it was last rewritten.
    compacted: u64,
    /// Whether the file lacks slots that `unsaved` does not list.
    stale: bool,
    pub unsaved: Vec<(TypeId, Key)>,
    /// The types whose copy is behind.
    pub uncopied: BTreeSet<TypeId>,
    pub damage: Option<(PathBuf, Error)>,
}

impl Volatile {
    pub fn new(root: &Root, boot: u64) -> Self {
        Self {
            journal: Journal::new(root.join(paths::VOLATILE).join("expiring.journal"), 0),
            copies: root.join(paths::LUA_DATA),
            boot,
            compacted: 0,
            stale: false,
            unsaved: Vec::new(),
            uncopied: BTreeSet::new(),
            damage: None,
        }
    }

    /// Adds what the folder holds to `state`, for the keys that it lacks.
    pub fn load(&mut self, fs: &mut dyn Fs, state: &mut State, now: Millis) -> io::Result<()> {
        let file = or_absent(fs.read(&self.journal.path))?;
        let mut found = State::new("", [0; 32]);
        let (mut last, mut foreign) = (None, false);
        let scan = journal::scan(&file, &mut |batch| {
            last = Some(batch.at);
            // A time that is yet to come is of another boot too, whatever its number says.
            foreign |= batch.at.boot != self.boot || batch.at.now > now;
            for (key, slot) in batch.slots.into_iter().filter(|(_, s)| s.entry.life.is_some()) {
                found.restore(&batch.id, &key, slot);
            }
        });
        // A journal is rewritten before another boot adds to it, so all its frames are of one.
        let earlier_boot = last.filter(|_| foreign);
        if last.is_none() {
            self.load_copies(fs, &mut found, now);
        }
        for table in found.tables() {
            for (key, slot) in table.slots() {
                if state.slot(table.id(), key).is_some() {
                    continue;
                }
                let left = |at: Moment| slot.entry.life.map_or(0, |life| life.deadline - at.now);
                match earlier_boot.map(left) {
                    None if slot.standing != Standing::Leftover => {
                        state.restore(table.id(), key, slot.clone());
                    }
                    None => state.replace(table.id(), key, slot.clone(), Cause::Upkeep, now),
                    Some(left) if left > 0 && slot.standing != Standing::Hidden => {
                        let slot = leftover(slot.entry.clone(), left, now);
                        state.replace(table.id(), key, slot, Cause::Upkeep, now);
                    }
                    Some(_) => {}
                }
            }
        }
        self.stale |= last.is_none() || earlier_boot.is_some() || scan.damage.is_some();
        self.stale |= scan.length != file.len() as u64;
        self.damage = scan.damage.map(|damage| (self.journal.path.clone(), damage));
        self.journal.length = file.len() as u64;
        self.compacted = found.bytes() as u64;
        Ok(())
    }

    /// Reads what the Lua program left. It is a cache of the mesh, so what is unreadable can go.
    fn load_copies(&self, fs: &mut dyn Fs, found: &mut State, now: Millis) {
        for name in fs.list(&self.copies).unwrap_or_default() {
            let stem = name.strip_suffix(".json").unwrap_or_default();
            let Ok(id) = TypeId::new(Kind::Expiring, stem) else { continue };
            let file = fs.read(&self.copies.join(&name)).unwrap_or_default();
            for (key, text) in json::decode(&file).and_then(Members::parse).unwrap_or_default().0 {
                if let (Ok(key), Ok((entry, left))) = (state::key(&key), shape::read_expiring(text))
                {
                    found.restore(&id, &key, leftover(entry, left, now));
                }
            }
        }
    }

    /// Loads the folder again if it is no longer the one that was being written to.
    pub fn follow(&mut self, fs: &mut dyn Fs, state: &mut State, now: Millis) -> io::Result<()> {
        if or_absent(fs.len(&self.journal.path))? != self.journal.length {
            self.stale = true;
            self.load(fs, state, now)?;
        }
        Ok(())
    }

    /// Brings the journal up to date. With a `stamp`, it also records that this boot has lasted
    /// until now, which tells a later boot how much lifetime was left.
    pub fn save(
        &mut self,
        fs: &mut dyn Fs,
        state: &mut State,
        stamp: bool,
        now: Millis,
    ) -> io::Result<()> {
        let unsaved = std::mem::take(&mut self.unsaved);
        let stale = self.stale;
        self.stale = false;
        let result = self.follow(fs, state, now).and_then(|()| {
            self.stale |= stale;
            self.write(fs, state, &unsaved, stamp, Moment { boot: self.boot, now })
        });
        self.stale = result.is_err();
        result
    }

    fn write(
        &mut self,
        fs: &mut dyn Fs,
        state: &State,
        unsaved: &[(TypeId, Key)],
        stamp: bool,
        at: Moment,
    ) -> io::Result<()> {
        if self.stale || self.journal.length > 2 * self.compacted + SLACK {
            if self.damage.is_some() {
                super::set_aside(fs, &self.journal.path)?;
                self.damage = None;
            }
            let path = &self.journal.path;
            replace_with(fs, path, &mut |fs, to| write_journal(fs, to, state, at), false)?;
            let length = fs.len(path)?;
            (self.journal.length, self.compacted) = (length, length);
            return Ok(());
        }
        let mut frames = Vec::new();
        for run in unsaved.chunk_by(|first, second| first.0 == second.0) {
            let mut frame = Frame::new(&run[0].0, at);
            for (id, key) in run {
                state.slot(id, key).inspect(|slot| frame.push(key, slot, true));
            }
            join(&mut frames, frame);
        }
        if let (true, Some(table)) = (stamp && frames.is_empty(), expiring(state).next()) {
            frames = Frame::new(table.id(), at).finish();
        }
        if frames.is_empty() { Ok(()) } else { self.journal.append(fs, &frames, false) }
    }

    /// Rewrites the copies in Lua's format that are behind.
    pub fn copy(&mut self, fs: &mut dyn Fs, state: &State, now: Millis) -> io::Result<()> {
        for id in std::mem::take(&mut self.uncopied) {
            let path = self.copies.join(format!("{}.json", id.name()));
            match state.table(&id).filter(|table| table.shown().next().is_some()) {
                // Peers can bring any number of types, one after the other.
                None => super::or_absent(fs.remove(&path))?,
                Some(table) => {
                    replace_with(fs, &path, &mut |fs, to| write_copy(fs, to, table, now), false)?;
                }
            }
        }
        Ok(())
    }
}

fn expiring(state: &State) -> impl Iterator<Item = &Table> {
    state.tables().iter().filter(|table| table.id().kind() == Kind::Expiring)
}

/// Writes a journal of every expiring slot.
fn write_journal(fs: &mut dyn Fs, path: &Path, state: &State, at: Moment) -> io::Result<()> {
    // Without any type there is still a file.
    fs.append(path, &[])?;
    for table in expiring(state) {
        let (mut frame, mut weight) = (Frame::new(table.id(), at), 0);
        for (key, slot) in table.slots() {
            if weight >= PIECE {
                fs.append(path, &frame.finish())?;
                (frame, weight) = (Frame::new(table.id(), at), 0);
            }
            frame.push(key, slot, true);
            weight += slot.weight(key);
        }
        fs.append(path, &frame.finish())?;
    }
    Ok(())
}

fn write_copy(fs: &mut dyn Fs, path: &Path, table: &Table, now: Millis) -> io::Result<()> {
    let (mut text, mut written) = (String::new(), Ok(()));
    Shape::Lua.stream(&mut text, Some(table), now, &mut |text| {
        if text.len() >= PIECE {
            if written.is_ok() {
                written = fs.append(path, text.as_bytes());
            }
            text.clear();
        }
    });
    written.and_then(|()| fs.append(path, text.as_bytes()))
}

/// Adds a frame. The first, which may be most of the state, is not copied.
fn join(frames: &mut Vec<u8>, frame: Frame) {
    let mut bytes = frame.finish();
    if frames.is_empty() {
        *frames = bytes;
    } else {
        frames.reserve_exact(bytes.len());
        frames.append(&mut bytes);
    }
}

fn leftover(mut entry: state::Entry, left: Millis, now: Millis) -> Slot {
    entry.life = Some(Life::new(now, now + left));
    Slot { standing: Standing::Leftover, ..Slot::new(entry) }
}
