//! The journal's file format: checksummed transactions, each a batch of slots that counts whole or not at
//! all. `docs/internals/storage.md` has the layout.

use std::io;
use std::path::{Path, PathBuf};

use super::fs::{Fs, or_absent};
use super::window::Window;
use crate::codec::binary::{Put, Reader, hash};
use crate::entry::limits::MAX_VALUE;
use crate::entry::upstream::echoes::Echoes;
use crate::entry::{Key, Kind, Slot, TypeId, Visibility, record};
use crate::error::{Error, Result};
use crate::time::Instant;

/// The format of a transaction's content.
const VERSION: u8 = 2;
/// The format of release 0.1, whose records have no dots.
const OLD_VERSION: u8 = 1;
/// The bytes of a transaction's header: the length, its check, and the content's checksum.
const HEADER: usize = 12;
/// The most bytes of a transaction's content before its records, and of one record with its local part.
const MAX_PREFIX: usize = 256;
const MAX_RECORD: usize = MAX_VALUE + 8 * 1024;
/// The length of a multiwriter entry's local part, with its check. The *local part* follows the record,
/// and holds what only this node knows of the entry.
const CHECKED: usize = 6;
/// A power cut can leave a file at its new length with zeros for data. They begin at a multiple of this.
pub(super) const SECTOR: u64 = 512;
/// In a meta file, this value of [`Moment::boot`] says that another transaction follows.
pub const MORE: u64 = 1;

/// The moment on a boot's monotonic clock that a transaction's ages count back from.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    pub boot: u64,
    pub now: Instant,
}

/// Builds one transaction.
#[derive(Clone, Default)]
pub struct Transaction {
    bytes: Vec<u8>,
    /// Where each record begins.
    starts: Vec<usize>,
    /// The number of records up to and including the last ending.
    endings: usize,
    now: Instant,
}

impl Transaction {
    pub fn new(id: &TypeId, at: Moment) -> Self {
        Self::of(id.kind(), id.name(), at)
    }

    pub fn of_multiwriter(name: &str, at: Moment) -> Self {
        Self::of(Kind::Multiwriter, name, at)
    }

    fn of(kind: Kind, name: &str, at: Moment) -> Self {
        let mut bytes = vec![0; HEADER];
        bytes.extend([VERSION, kind as u8]);
        bytes.text(name);
        bytes.number(at.boot);
        bytes.number(at.now.millis().max(0) as u64);
        Self { bytes, starts: Vec::new(), endings: 0, now: at.now }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn records(&self) -> usize {
        self.starts.len()
    }

    pub fn endings(&self) -> usize {
        self.endings
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    fn start(&self, record: usize) -> usize {
        self.starts.get(record).copied().unwrap_or(self.len())
    }

    /// The bytes of its largest record.
    pub fn largest(&self) -> usize {
        (0..self.records()).map(|index| self.start(index + 1) - self.start(index)).fold(0, Ord::max)
    }

    /// Builds a finished transaction from the records from `first` on that fit `room`, and returns it
    /// with their number. It takes at least one record.
    pub fn piece(&self, first: usize, room: usize) -> (Vec<u8>, usize) {
        let fitting = self.starts.partition_point(|start| *start <= self.start(first) + room);
        let end = (fitting - 1).max(first + 1);
        let records = &self.bytes[self.start(first)..self.start(end)];
        let bytes = [&self.bytes[..self.start(0)], records].concat();
        (Self { bytes, ..Self::default() }.finish(), end - first)
    }

    pub fn push(&mut self, key: &str, slot: &Slot, with_value: bool) {
        // Grow by an eighth: a transaction can hold the whole state, and twice that would not fit a
        // router.
        let needed = if with_value { slot.weight(key) } else { key.len() + 512 };
        if self.bytes.capacity() - self.bytes.len() < needed {
            self.bytes.reserve_exact(needed + self.bytes.len() / 8);
        }
        let start = self.bytes.len();
        self.starts.push(start);
        if slot.entry.ends().is_some() {
            self.endings = self.starts.len();
        }
        record::encode(&mut self.bytes, key, &slot.entry, with_value, self.now);
        // Reading works out anew which writes are displaced.
        let visibility = if slot.is_displaced() { Visibility::Live } else { slot.visibility };
        let mut local = vec![visibility as u8, slot.own.into()];
        if let (Some(echoes), Some(life)) = (&slot.echoes, slot.entry.life) {
            echoes.encode(life.deadline, &mut local);
        }
        if slot.entry.life.is_none() {
            self.bytes.push(CHECKED as u8);
            self.bytes.append(&mut local);
            let check = check(&self.bytes[start..]);
            return self.bytes.extend(check);
        }
        self.bytes.bytes(&local);
    }

    pub fn finish(mut self) -> Vec<u8> {
        let length = ((self.bytes.len() - HEADER) as u32).to_be_bytes();
        let checksum = check(&self.bytes[HEADER..]);
        self.bytes[..HEADER].copy_from_slice([length, check(&length), checksum].as_flattened());
        self.bytes
    }
}

fn check(bytes: &[u8]) -> [u8; 4] {
    (hash(bytes) as u32).to_be_bytes()
}

/// What a transaction says of all its records.
pub struct Head {
    pub id: TypeId,
    /// Whether it is of format 1.
    pub is_old: bool,
}

/// Which records a scan reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    All,
    /// Only the endings are needed, and other records may be skipped.
    Endings,
}

/// Reads the prefix that comes before a transaction's records, and returns its length too.
fn decode_prefix(content: &[u8]) -> Result<(Head, Moment, usize)> {
    let mut input = Reader(content);
    let version = input.byte()?;
    if ![VERSION, OLD_VERSION].contains(&version) {
        return Err(Error::input("it was written by a later release"));
    }
    let id = TypeId::decode(&mut input)?;
    let at = Moment { boot: input.number()?, now: Instant::from_millis(input.number()? as i64) };
    Ok((Head { id, is_old: version == OLD_VERSION }, at, content.len() - input.0.len()))
}

/// Reads the record at the start of `bytes`, and its length. Unless its transaction is `trusted`, it has
/// to have a check of its own.
fn decode_slot(
    bytes: &[u8],
    decoder: &mut record::Decoder,
    trusted: bool,
) -> Result<(Key, Slot, usize)> {
    let mut input = Reader(bytes);
    let (record, mut local) = (input.bytes()?, Reader(input.bytes()?));
    let length = bytes.len() - input.0.len();
    if !trusted && (local.0.len() != CHECKED || check(&bytes[..length - 4]) != local.0[2..]) {
        return Err(Error::input("its checksum is wrong"));
    }
    let (key, entry) = decoder.decode(record)?;
    let visibility = match local.byte()? {
        0 => Visibility::Live,
        1 => Visibility::Hidden,
        _ => Visibility::Leftover,
    };
    let mut slot = Slot { visibility, own: local.byte()? != 0, ..Slot::new(entry) };
    if let Some(life) = slot.entry.life
        && !local.is_empty()
    {
        slot.echoes = Some(Box::new(Echoes::decode(life.deadline, local)?));
    }
    Ok((key, slot, length))
}

/// The length of the record at the start of `bytes`, if it has a key and so is no ending.
fn length_with_key(bytes: &[u8]) -> Option<usize> {
    let mut input = Reader(bytes);
    let (record, _local) = (input.bytes().ok()?, input.bytes().ok()?);
    (*record.first()? != 0).then_some(bytes.len() - input.0.len())
}

/// The bytes that hold the record at `offset`, cut off at `end`.
fn record_at<'a>(file: &'a mut Window<'_>, offset: u64, end: u64) -> io::Result<&'a [u8]> {
    let length = Reader(file.at(offset, 8)?).number().unwrap_or(0);
    let count = if length > MAX_RECORD as u64 { 0 } else { length + MAX_PREFIX as u64 };
    file.at(offset, count.min(end - offset) as usize)
}

/// What reading a file found, beside its slots.
#[derive(Default)]
pub struct Scan {
    /// The length without a last transaction that a power cut left unfinished.
    pub length: u64,
    /// Why part of the file could not be read.
    pub damage: Option<Error>,
    /// The moments of its first and its last transaction.
    pub first: Option<Moment>,
    pub last: Option<Moment>,
    /// Whether any transaction was of format 1.
    pub has_old: bool,
}

/// Takes a slot, with the head of its transaction unless that is damaged, and where its record begins.
pub type Each<'a> = dyn FnMut(Option<&Head>, Key, Slot, u64) + 'a;

impl Scan {
    /// Reads the content of the transaction from `start` to `end`.
    fn transaction(
        &mut self,
        file: &mut Window<'_>,
        (start, end): (u64, u64),
        reach: Reach,
        each: &mut Each<'_>,
    ) -> io::Result<Result<()>> {
        let prefix = file.at(start, (end - start).min(MAX_PREFIX as u64) as usize)?;
        let (head, at, length) = match decode_prefix(prefix) {
            Ok(prefix) => prefix,
            Err(error) => return Ok(Err(error)),
        };
        self.first = self.first.or(Some(at));
        self.last = Some(at);
        self.has_old |= head.is_old;
        let (mut decoder, mut offset) =
            (record::Decoder::of_own_files(head.id.kind(), at.now), start + length as u64);
        while offset < end {
            let bytes = record_at(file, offset, end)?;
            if let Some(length) = length_with_key(bytes).filter(|_| reach == Reach::Endings) {
                offset += length as u64;
                continue;
            }
            match decode_slot(bytes, &mut decoder, true) {
                Ok((key, slot, length)) => {
                    each(Some(&head), key, slot, offset);
                    offset += length as u64;
                }
                Err(error) => return Ok(Err(error)),
            }
        }
        Ok(Ok(()))
    }
}

/// Hands every intact slot to `each`, also those in and after a damaged stretch. A last transaction that
/// is cut short counts for nothing, unless the file was `shortened` after it had been written.
pub fn scan(
    file: &mut Window<'_>,
    shortened: bool,
    reach: Reach,
    each: &mut Each<'_>,
) -> io::Result<Scan> {
    // Some file systems, such as UBIFS, grow a file before its data lands.
    let zeros = file.end_of_data()?;
    let landed = if shortened { file.length } else { zeros.next_multiple_of(SECTOR) };
    let (mut scan, mut offset) = (Scan::default(), 0);
    let mut decoder = record::Decoder::of_own_files(Kind::Multiwriter, Instant::default());
    while offset < zeros && offset + 8 <= landed {
        let header = file.at(offset, HEADER)?;
        let Some(&[a, b, c, d, ref length_check @ ..]) = header.first_chunk::<8>() else { break };
        if check(&[a, b, c, d]) != *length_check {
            scan.damage
                .get_or_insert_with(|| Error::input(format!("it is corrupt at byte {offset}")));
            let salvaged = decode_slot(record_at(file, offset, file.length)?, &mut decoder, false);
            offset += salvaged.map_or(1, |(key, slot, length)| {
                each(None, key, slot, offset);
                length as u64
            });
            continue;
        }
        let checksum = header.last_chunk::<4>().copied().unwrap_or_default();
        let (start, length) = (offset + HEADER as u64, u64::from(u32::from_be_bytes([a, b, c, d])));
        let end = start + length;
        let intact =
            end <= file.length && (file.hash(start, length)? as u32).to_be_bytes() == checksum;
        if !intact && end > landed.min(file.length) {
            if shortened && start < file.length {
                // Reading fails at the cut. The caller can tell that from the returned length.
                let _ = scan.transaction(file, (start, file.length), reach, each)?;
            }
            // Even a damaged file loses this part, or the next transaction would be read as its rest.
            return Ok(Scan { length: offset, ..scan });
        }
        let wrong = || Err(Error::input("its checksum is wrong"));
        if let Err(error) =
            if intact { scan.transaction(file, (start, end), reach, each)? } else { wrong() }
        {
            scan.damage.get_or_insert(error.about(&format!("transaction at byte {offset}")));
        }
        // Salvage single records, unless the transaction ends in zeros. It was then never acknowledged,
        // and must not count in part.
        offset = if intact || zeros + 4 <= end { end } else { start };
    }
    scan.length = if scan.damage.is_some() { file.length } else { offset };
    Ok(scan)
}

/// A journal that is being appended to.
pub struct Journal {
    pub path: PathBuf,
    /// The bytes that count. Anything beyond is cut before the next append.
    pub length: u64,
    /// Whether the file's name in its folder is known to be durable.
    anchored: bool,
}

impl Journal {
    pub fn new(path: PathBuf, length: u64) -> Self {
        Self { path, length, anchored: false }
    }

    /// Appends transactions. If that fails, they are taken back.
    pub fn append(
        &mut self,
        fs: &mut dyn Fs,
        transactions: &[u8],
        durable: bool,
    ) -> io::Result<()> {
        let folder = self.path.parent().unwrap_or(Path::new("."));
        let mut steps = || {
            if self.length == 0 {
                fs.make_folder(folder)?;
            }
            if or_absent(fs.len(&self.path))? > self.length {
                fs.truncate(&self.path, self.length)?;
            }
            if durable && !self.anchored {
                // The file may be new, and so may `persistent-data`, `shared-state` and `etc`. Their
                // names are synced first, so that nothing can fail once the transactions are durable.
                fs.append(&self.path, &[])?;
                folder.ancestors().take(4).try_for_each(|folder| fs.sync(folder))?;
            }
            fs.append(&self.path, transactions)?;
            if durable { fs.sync(&self.path) } else { Ok(()) }
        };
        if let Err(error) = steps() {
            // The first error is the one to report. If truncating fails too, the next append tries again.
            let _ = fs.truncate(&self.path, self.length).and_then(|()| fs.sync(&self.path));
            return Err(error);
        }
        self.anchored |= durable;
        self.length += transactions.len() as u64;
        Ok(())
    }
}
