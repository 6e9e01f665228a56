//! The files of the expiring types: one journal for all, so that they survive a restart of the daemon,
//! and a copy of each type in Lua's format for `lime-report`.

use std::io;
use std::path::{Path, PathBuf};

use super::damage::set_aside;
use super::fs::{Fs, or_absent, replace, replace_with};
use super::journal::{Journal, Moment, Reach, Transaction};
use super::tidy::Tidy;
use super::window::{PIECE, Window};
use super::{journal, snapshot};
use crate::entry::limits::ENTRY_OVERHEAD;
use crate::entry::upstream::shape;
use crate::entry::{Cause, Entry, Key, KeySet, Kind, Life, Slot, TypeId, Visibility};
use crate::error::Error;
use crate::notice::Notice;
use crate::paths::Root;
use crate::state::merge::Fate;
use crate::state::{Shape, State, Table, Tables, Writer, sweep};
use crate::time::{Duration, Instant};
use crate::{entry, paths};

/// How much a journal may hold beyond twice its compacted size.
const SLACK: u64 = 32 * 1024;
/// What an entry takes in either file beyond its key, author and value, with earlier values' hashes.
const FILE_OVERHEAD: usize = 96;
/// Past this many bytes of expiring state, the files of a running daemon are *lean*: they leave out what
/// can be had elsewhere. They become complete again below three quarters of this size.
const LARGE: usize = 1 << 20;

/// The extension of the empty file which says that a type is journalled whole.
const WHOLE: &str = ".whole";

/// Which files there is room for. `/var` is RAM, so they share the state limit with the entries,
/// which come first.
pub struct Plan {
    /// How long the journal may grow, or 0 if there can be none.
    pub journal: u64,
    pub copies: bool,
}

impl Plan {
    pub fn notice(&self) -> Notice {
        let topic = "copies".into();
        let cost = match self {
            Self { copies: true, .. } => return Notice::Solved(topic),
            Self { journal: 0, .. } => "a restart of the daemon would lose them",
            _ => "lime-report does not show them",
        };
        let text = format!(
            "the state limit leaves no room to copy the expiring entries to /var, so {cost}; \
             raise option max_state_kib"
        );
        Notice::Problem { topic, text }
    }
}

/// The expiring types' files.
pub struct RamStore {
    journal: Journal,
    copies: PathBuf,
    boot: u64,
    /// The journal's length after it was last rewritten.
    compacted: u64,
    /// Whether the journal has to be rewritten, because appending `unsaved` would not bring it up to
    /// date.
    pub stale: bool,
    /// Whether the copies have been deleted for lack of room.
    dropped: bool,
    /// While the files are lean, the keys that the journal has. Peers give back the others after a crash.
    lean: Option<KeySet>,
    /// The names of the types that this node has confirmed to another. Even a lean journal has all of those.
    whole: Vec<String>,
    /// Whether a daemon keeps the files, and has peers.
    pub serves: bool,
    pub unsaved: Vec<(TypeId, Key)>,
    /// The types whose copy is behind, sorted. The flag says that the copy is due, as when more than its
    /// TTLs has changed.
    uncopied: Vec<(TypeId, bool)>,
    pub damage: Option<(PathBuf, Error)>,
}

impl RamStore {
    pub fn new(root: &Root, boot: u64) -> Self {
        Self {
            journal: Journal::new(root.join(paths::EXPIRING_JOURNAL), 0),
            copies: root.join(paths::LUA_DATA),
            boot,
            compacted: 0,
            stale: false,
            dropped: false,
            lean: None,
            whole: Vec::new(),
            serves: false,
            unsaved: Vec::new(),
            uncopied: Vec::new(),
            damage: None,
        }
    }

    pub fn is_lean(&self) -> bool {
        self.lean.is_some()
    }

    /// Has the journal keep every entry of a type from now on. Returns false if they do not fit.
    pub fn keep_whole(&mut self, fs: &mut dyn Fs, id: &TypeId, state: &State) -> bool {
        if is_whole(&self.whole, id) {
            return self.plan(state, None).journal > 0;
        }
        self.whole.push(id.name().into());
        self.stale |= self.is_lean();
        let mark = self.journal.path.with_file_name([id.name(), WHOLE].concat());
        // Each mark is a file, so a peer must not get one for every name that it makes up.
        let is_held = state.tables.get(id).is_some();
        let is_kept =
            is_held && self.plan(state, None).journal > 0 && replace(fs, &mark, &[], false).is_ok();
        if !is_kept {
            self.whole.pop();
        }
        is_kept || !is_held
    }

    /// Whether a type gets a copy. Lean files leave out the registered types, which `lime-report` asks
    /// for itself.
    fn has_copy(&self, state: &State, id: &TypeId) -> bool {
        !(self.is_lean() && state.room.registered.contains(id))
    }

    /// Decides which files fit beside the state. A process that is `closing` is about to free the state's
    /// RAM.
    pub fn plan(&mut self, state: &State, closing: Option<Tidy>) -> Plan {
        let bytes: usize = expiring(state).map(Table::bytes).sum();
        let lean = self.serves
            && closing.is_none()
            && bytes > if self.is_lean() { LARGE / 4 * 3 } else { LARGE };
        if lean != self.is_lean() {
            self.lean = lean.then(KeySet::default);
            self.stale = true;
            for table in expiring(state) {
                self.owe_copy(table.id());
            }
        }
        let (mut size, mut copied) = (0, 0);
        for table in expiring(state) {
            let whole = table.bytes() - table.len() * (ENTRY_OVERHEAD - FILE_OVERHEAD);
            size += if lean && !is_whole(&self.whole, table.id()) {
                whole.min(table.own_bytes())
            } else {
                whole
            } as u64;
            copied += if self.has_copy(state, table.id()) { whole as u64 } else { 0 };
        }
        let room = match closing {
            None => state.room.left(&state.tables, Writer::Local) as u64,
            Some(Tidy::Forced) => u64::MAX,
            Some(_) => (state.room.limits.bytes as u64).max(size + size / 4),
        };
        // A journal without a quarter to spare would be rewritten at every change.
        let copies = room >= copied + size + size / 4;
        let journal = if copies { room - copied } else { room };
        Plan { journal: if journal >= size + size / 4 { journal.max(1) } else { 0 }, copies }
    }

    /// Adds what the folder holds to `state`, for the keys that it lacks, as far as there is room.
    pub fn load(&mut self, fs: &mut dyn Fs, state: &mut State, now: Instant) -> io::Result<()> {
        let names = fs.list(&self.journal.path.with_file_name("")).unwrap_or_default();
        self.whole =
            names.iter().filter_map(|name| Some(name.strip_suffix(WHOLE)?.into())).collect();
        let (mut found, mut endings) = (Tables::default(), Vec::new());
        let mut take = |id: &TypeId, key: Key, slot: Slot| {
            let counts = !id.is_builtin()
                && slot.entry.life.is_some()
                && state
                    .tables
                    .rules(id)
                    .is_none_or(|rules| rules.judge(&key, &slot.entry).is_ok());
            if counts && slot.entry.ends().is_some() {
                endings.push((id.clone(), slot));
            } else if counts
                && state.tables.slot(id, &key).is_none()
                && state.tables.endings(id).fate(&key, &slot.entry) == Fate::Live
            {
                let fits = found.bytes() + slot.weight(&key)
                    <= state
                        .room
                        .left(&state.tables, Writer::Local)
                        .saturating_add(found.slot(id, &key).map_or(0, |s| s.weight(&key)));
                // If an entry does not fit, its earlier version is dropped too. Peers give back the rest.
                if fits || found.get(id).is_some() {
                    found.set(id, &key, fits.then_some(slot).into_iter().collect());
                }
            }
        };
        let mut file = Window::open(fs, &self.journal.path)?;
        let length = file.length;
        let scan = journal::scan(&mut file, false, Reach::All, &mut |head, key, slot, _| {
            if let Some(head) = head.filter(|head| head.id.kind() == Kind::Expiring) {
                take(&head.id, key, slot);
            }
        })?;
        // A time in the future is from another boot too, whatever its boot ID says.
        let foreign = |at: &Moment| at.boot != self.boot || at.now > now;
        // A journal is rewritten before another boot adds to it, so all its transactions are from one
        // boot.
        let last = scan.last;
        let earlier_boot = last.filter(|_| scan.first.iter().chain(&last).any(foreign));
        if last.is_none() {
            self.load_copies(fs, &mut take, now);
        }
        for table in found.visible() {
            for (key, slot) in table.slots() {
                let left = |at: Moment| {
                    slot.entry.life.map_or(Duration::ZERO, |life| life.deadline - at.now)
                };
                match earlier_boot.map(left) {
                    None if !slot.is_leftover() => {
                        state.tables.restore(table.id(), key, slot.clone());
                    }
                    None => state.tables.replace(table.id(), key, slot.clone(), Cause::Upkeep, now),
                    Some(left) if left > Duration::ZERO && !slot.is_hidden() => {
                        let slot = leftover(slot.entry.clone(), left, now);
                        state.tables.replace(table.id(), key, slot, Cause::Upkeep, now);
                    }
                    Some(_) => {}
                }
            }
        }
        for (id, ending) in endings.into_iter().filter(|_| earlier_boot.is_none()) {
            state.adopt(&id, &Key::default(), ending, Cause::Upkeep, now);
            sweep::sweep(&mut state.tables, &id, now);
        }
        self.stale |= last.is_none() || earlier_boot.is_some() || scan.damage.is_some();
        self.stale |= scan.length != length;
        self.damage = scan.damage.map(|damage| (self.journal.path.clone(), damage));
        self.journal.length = length;
        self.compacted = found.bytes() as u64;
        Ok(())
    }

    /// Reads the files that the Lua program left. They are a cache of the mesh, so unreadable parts are
    /// skipped.
    fn load_copies(&self, fs: &mut dyn Fs, take: &mut dyn FnMut(&TypeId, Key, Slot), now: Instant) {
        for name in fs.list(&self.copies).unwrap_or_default() {
            let stem = name.strip_suffix(".json").unwrap_or_default();
            let Ok(id) = TypeId::new(Kind::Expiring, stem) else { continue };
            let mut each = |key: &str, text: &str, _, broken: bool| {
                let (entry, left) = shape::read_expiring(text)?;
                if !broken {
                    take(&id, entry::key(key)?, leftover(entry, left, now));
                }
                Ok(())
            };
            let path = self.copies.join(&name);
            let _ =
                Window::open(fs, &path).and_then(|mut file| snapshot::scan(&mut file, &mut each));
        }
    }

    /// Loads the folder again if its journal is not the one that this node was writing to.
    pub fn follow(&mut self, fs: &mut dyn Fs, state: &mut State, now: Instant) -> io::Result<()> {
        if or_absent(fs.len(&self.journal.path))? != self.journal.length {
            self.stale = true;
            self.load(fs, state, now)?;
        }
        Ok(())
    }

    /// Brings the journal up to date, within `room` bytes. With a `stamp`, it also records that this boot has lasted
    /// until now, which tells a later boot how much lifetime was left.
    pub fn save(
        &mut self,
        fs: &mut dyn Fs,
        state: &mut State,
        room: u64,
        stamp: bool,
        now: Instant,
    ) -> io::Result<()> {
        let mut unsaved = std::mem::take(&mut self.unsaved);
        if let Some(kept) = &mut self.lean {
            unsaved.retain(|(id, key)| {
                if state.tables.slot(id, key).is_some_and(|slot| slot.own) {
                    kept.add(key);
                }
                kept.contains(key) || is_whole(&self.whole, id)
            });
        }
        let stale = self.stale;
        self.stale = false;
        let result = self.follow(fs, state, now).and_then(|()| {
            self.stale |= stale;
            let new = unsaved
                .iter()
                .filter_map(|(id, key)| Some(state.tables.slot(id, key)?.weight(key)));
            if self.journal.length + new.sum::<usize>() as u64 > room {
                // There is no room for the old journal beside the new one.
                or_absent(fs.remove(&self.journal.path))?;
                self.journal.length = 0;
                self.stale = true;
                self.damage = None;
            }
            match room {
                0 => Ok(()),
                _ => self.write(fs, state, &unsaved, stamp, Moment { boot: self.boot, now }),
            }
        });
        self.stale = result.is_err() || room == 0;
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
                set_aside(fs, &self.journal.path)?;
                self.damage = None;
            }
            let path = &self.journal.path;
            let (lean, whole) = (&mut self.lean, &self.whole);
            replace_with(
                fs,
                path,
                &mut |fs, to| write_journal(fs, to, state, lean, whole, at),
                false,
            )?;
            let length = fs.len(path)?;
            self.journal.length = length;
            self.compacted = length;
            return Ok(());
        }
        let mut transactions = Vec::new();
        for run in unsaved.chunk_by(|first, second| first.0 == second.0) {
            let mut transaction = Transaction::new(&run[0].0, at);
            for (id, key) in run {
                if let Some(slot) = state.tables.slot(id, key) {
                    transaction.push(key, slot, true);
                }
            }
            join(&mut transactions, transaction);
        }
        if let (true, Some(table)) = (stamp && transactions.is_empty(), expiring(state).next()) {
            transactions = Transaction::new(table.id(), at).finish();
        }
        if transactions.is_empty() { Ok(()) } else { self.journal.append(fs, &transactions, false) }
    }

    fn owe(&mut self, id: &TypeId, is_due: bool) {
        match self.uncopied.binary_search_by(|(known, _)| known.cmp(id)) {
            Ok(place) => self.uncopied[place].1 |= is_due,
            Err(place) => self.uncopied.insert(place, (id.clone(), is_due)),
        }
    }

    pub fn owe_copy(&mut self, id: &TypeId) {
        self.owe(id, true);
    }

    /// Notes a copy whose TTLs are behind. It waits for [`RamStore::recount`].
    pub fn owe_recount(&mut self, id: &TypeId) {
        self.owe(id, false);
    }

    pub fn recount(&mut self) {
        for (_, is_due) in &mut self.uncopied {
            *is_due = true;
        }
    }

    pub fn owes_copies(&self) -> bool {
        !self.uncopied.is_empty()
    }

    fn copy_of(&self, id: &TypeId) -> PathBuf {
        self.copies.join(format!("{}.json", id.name()))
    }

    /// Deletes the copies in Lua's format.
    pub fn drop_copies(&mut self, fs: &mut dyn Fs, state: &State) -> io::Result<()> {
        if !std::mem::replace(&mut self.dropped, true) {
            for table in expiring(state) {
                self.owe_copy(table.id());
            }
        }
        let ids = std::mem::take(&mut self.uncopied);
        ids.iter().try_for_each(|(id, _)| or_absent(fs.remove(&self.copy_of(id))))
    }

    /// Rewrites the copies in Lua's format that are behind.
    pub fn copy(&mut self, fs: &mut dyn Fs, state: &State, now: Instant) -> io::Result<()> {
        if std::mem::take(&mut self.dropped) {
            for table in expiring(state) {
                self.owe_copy(table.id());
            }
        }
        while let Some(place) = self.uncopied.iter().position(|(_, is_due)| *is_due) {
            let (id, _) = self.uncopied.remove(place);
            let path = self.copy_of(&id);
            let table = state.tables.get(&id).filter(|_| self.has_copy(state, &id));
            match table.filter(|table| table.shown().next().is_some()) {
                // An empty type gets no file, since peers can bring any number of types, one after the
                // other.
                None => or_absent(fs.remove(&path))?,
                Some(table) => {
                    replace_with(fs, &path, &mut |fs, to| write_copy(fs, to, table, now), false)?;
                }
            }
        }
        Ok(())
    }
}

fn is_whole(whole: &[String], id: &TypeId) -> bool {
    whole.iter().any(|name| name == id.name())
}

fn expiring(state: &State) -> impl Iterator<Item = &Table> {
    state
        .tables
        .all()
        .filter(|table| table.id().kind() == Kind::Expiring && !table.id().is_builtin())
}

/// Writes a journal of every expiring slot or, if it is `lean`, of this node's own slots and the
/// types that are kept `whole`.
fn write_journal(
    fs: &mut dyn Fs,
    path: &Path,
    state: &State,
    lean: &mut Option<KeySet>,
    whole: &[String],
    at: Moment,
) -> io::Result<()> {
    for kept in lean.iter_mut() {
        *kept = KeySet::default();
    }
    // Create the file even if there is no type.
    fs.append(path, &[])?;
    for table in expiring(state) {
        let (mut transaction, mut weight) = (Transaction::new(table.id(), at), 0);
        for ending in table.endings().iter() {
            transaction.push("", ending, true);
        }
        for (key, slot) in table.slots() {
            match lean {
                Some(_) if is_whole(whole, table.id()) => {}
                Some(_) if !slot.own => continue,
                Some(kept) => {
                    kept.add(key);
                }
                None => {}
            }
            if weight >= PIECE {
                fs.append(path, &transaction.finish())?;
                transaction = Transaction::new(table.id(), at);
                weight = 0;
            }
            transaction.push(key, slot, true);
            weight += slot.weight(key);
        }
        fs.append(path, &transaction.finish())?;
    }
    Ok(())
}

fn write_copy(fs: &mut dyn Fs, path: &Path, table: &Table, now: Instant) -> io::Result<()> {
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

/// Appends a transaction to a buffer. The first one may be most of the state, so it is moved, not copied.
fn join(transactions: &mut Vec<u8>, transaction: Transaction) {
    let mut bytes = transaction.finish();
    if transactions.is_empty() {
        *transactions = bytes;
    } else {
        transactions.reserve_exact(bytes.len());
        transactions.append(&mut bytes);
    }
}

fn leftover(mut entry: Entry, left: Duration, now: Instant) -> Slot {
    entry.life = Some(Life::new(now, now + left));
    Slot { visibility: Visibility::Leftover, ..Slot::new(entry) }
}
