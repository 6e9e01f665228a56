//! Which types a node takes, and how far each of them may grow.

use super::limits::Limits;
use super::merge;
use super::table::Table;
use super::tables::Tables;
use crate::codec::binary::hash;
use crate::entry::{Builtin, Slot, TypeId};
use crate::error::{Error, Result, exit};

/// This many multiwriter types may keep their endings although they have no value left. The summary of
/// all types has to fit into one frame.
pub const MAX_EMPTIED: usize = 512;

/// Who makes a type grow. Peers may not fill the last part of the state limit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    Local,
    Peer,
}

/// The types of `list keep`, as four bytes of a hash for each name. An empty list keeps all types.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct KeepList(Vec<u8>);

impl KeepList {
    pub const MAX: usize = 256;

    /// Takes what a peer has sent, up to the length that a config could give it.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes[..bytes.len().min(4 * Self::MAX)].to_vec())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Adds a name, and returns whether there was room for it.
    pub fn add(&mut self, name: &str) -> bool {
        self.0.extend(short_hash(name));
        self.0.len() <= 4 * Self::MAX
    }

    pub fn is_all(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, id: &TypeId) -> bool {
        id.is_builtin()
            || self.is_all()
            || self.0.chunks(4).any(|kept| kept == short_hash(id.name()))
    }
}

fn short_hash(name: &str) -> [u8; 4] {
    (hash(name.as_bytes()) as u32).to_be_bytes()
}

/// What the config says about single types. A name stands for the types of both kinds.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct TypeOptions {
    /// In bytes. If a name has two quotas, the last one counts.
    pub quotas: Vec<(String, usize)>,
    pub keeps: KeepList,
    pub read_only: bool,
    /// An observer only reads, and passes nothing on.
    pub observes: bool,
}

#[derive(Default)]
pub struct Room {
    pub limits: Limits,
    pub options: TypeOptions,
    /// The registered types, and the names that have hooks on this node. This router uses them, so they
    /// are *favoured*: they find room even when other types have taken it all.
    pub registered: Vec<TypeId>,
    pub hooked: Vec<String>,
    /// The bytes that are kept free for a write that is on its way to flash.
    pub promised: usize,
}

impl Room {
    pub fn keeps(&self, id: &TypeId) -> bool {
        self.options.keeps.has(id)
    }

    /// Whether peers may learn of a write. An observer only sends the questions of its own roll calls.
    pub fn passes_on(&self, id: &TypeId, slot: &Slot) -> bool {
        !self.options.observes || (slot.own && Builtin::of(id) == Some(Builtin::Calls))
    }

    /// Whether this node passes on everything that it gets, so that its digest should be its peers'.
    pub fn relays_all(&self) -> bool {
        self.options.keeps.is_all() && !self.options.observes
    }

    /// Whether this node exchanges a type with a node that keeps `theirs`.
    pub fn shares(&self, id: &TypeId, theirs: &KeepList) -> bool {
        self.keeps(id) && theirs.has(id)
    }

    /// The digest of all that this node exchanges with a node that keeps `theirs`.
    pub fn shared_digest(&self, tables: &Tables, theirs: &KeepList) -> u64 {
        if self.options.keeps.is_all() && theirs.is_all() {
            return tables.digest();
        }
        tables.digest_of(&|id| self.shares(id, theirs))
    }

    pub fn quota(&self, id: &TypeId) -> Option<usize> {
        self.options.quotas.iter().rfind(|(name, _)| name == id.name()).map(|(_, bytes)| *bytes)
    }

    /// Refuses a type that neither a command nor an upstream peer may write on this node.
    pub fn check_kept(&self, id: &TypeId) -> Result<()> {
        if self.keeps(&id.clone().for_users()?) {
            return Ok(());
        }
        Err(Error::new(exit::FORBIDDEN, format!("this node does not keep {id}: see list keep")))
    }

    /// Refuses a command's write to a type or, if none is given, to any type.
    pub fn check_writable(&self, id: Option<&TypeId>) -> Result<()> {
        if self.options.observes {
            return Err(Error::new(exit::FORBIDDEN, "this node only reads: see option observer"));
        }
        if self.options.read_only {
            return Err(Error::new(exit::FORBIDDEN, "this node only reads: see option read_only"));
        }
        id.map_or(Ok(()), |id| self.check_kept(id))
    }

    /// The bytes that are left for all types together.
    pub fn left(&self, tables: &Tables, writer: Writer) -> usize {
        self.left_with(tables, 0, writer)
    }

    /// The bytes by which one type may grow. When a large type has filled the state, small types may still
    /// go past the limit, and favoured ones may go furthest.
    pub fn left_for(&self, tables: &Tables, id: &TypeId, writer: Writer) -> usize {
        let held = tables.get(id).map_or(0, Table::bytes);
        if id.is_builtin() {
            return self.limits.builtin().saturating_sub(held);
        }
        let mut left = self.left(tables, writer);
        let small = self.limits.small();
        if left + held < small {
            let overdraft = if self.is_favoured(id) {
                self.limits.overdraft()
            } else if tables.users().iter().any(|table| table.bytes() > small) {
                small
            } else {
                0
            };
            left = self.left_with(tables, overdraft, writer).min(small - held);
        }
        self.quota(id).map_or(left, |quota| left.min(quota.saturating_sub(held)))
    }

    /// The bytes that a type may take when it is loaded from flash. Small types may already have gone past
    /// the limit, and that must not keep this one out.
    pub fn left_to_load(&self, tables: &Tables, id: &TypeId, writer: Writer) -> usize {
        if id.is_builtin() {
            return self.left_for(tables, id, writer);
        }
        let others = tables.users().iter().filter(|table| table.id() != id).map(Table::bytes);
        let small: usize = others.filter(|bytes| *bytes <= self.limits.small()).sum();
        self.left_with(tables, small.min(self.limits.overdraft()), writer)
    }

    /// Checks that a type may exist, and may grow by `bytes`.
    pub fn check(&self, tables: &Tables, id: &TypeId, bytes: usize, writer: Writer) -> Result<()> {
        self.check_number_of_types(tables, id, writer)?;
        if bytes <= self.left_for(tables, id, writer) {
            return Ok(());
        }
        let held = tables.get(id).map_or(0, Table::bytes);
        match self.quota(id) {
            Some(quota) if held + bytes > quota => Err(Error::input(format!(
                "the quota of {} KiB for {} is reached: remove entries, or raise list quota",
                quota / 1024,
                id.name()
            ))),
            _ => Err(self.limit_reached()),
        }
    }

    /// Checks that an ending fits. Endings have a room of their own, because they are what gives room back.
    /// Nodes forget old endings when half of that room is taken, so only junk can fill it.
    pub fn check_ending(&self, tables: &Tables, id: &TypeId, ending: &Slot) -> Result<()> {
        let held: usize = tables.all().map(Table::ending_bytes).sum();
        let weight = |endings: &[Slot]| endings.iter().map(|it| it.weight("")).sum::<usize>();
        // An ending that absorbs others takes over their room.
        let before = tables.endings(id).all;
        let mut after = before.to_vec();
        merge::merge_ending(&mut after, ending.clone());
        let growth = weight(&after).saturating_sub(weight(before));
        if growth > 0 && held + growth > 2 * self.limits.endings() {
            Err(self.limit_reached())
        } else {
            Ok(())
        }
    }

    pub fn limit_reached(&self) -> Error {
        Error::input(format!(
            "the state limit of {} KiB is reached: remove entries or raise option max_state_kib",
            self.limits.bytes / 1024
        ))
    }

    /// A node has two allowances of types: one for those that it writes, and one for all that peers bring.
    fn check_number_of_types(&self, tables: &Tables, id: &TypeId, writer: Writer) -> Result<()> {
        let is_local = writer == Writer::Local;
        let is_counted = |table: &Table| {
            !(table.is_empty() || (is_local && table.written_here && table.value_count() == 0))
        };
        if tables.get(id).is_some_and(is_counted) || self.is_favoured(id) || id.is_builtin() {
            return Ok(());
        }
        let emptied = tables.users().iter().filter(|table| table.value_count() == 0).count();
        let held = if is_local { own_types(tables) } else { tables.users().len() - emptied };
        let limit = self.limits.types;
        if held + emptied.saturating_sub(MAX_EMPTIED) >= limit {
            return Err(Error::input(format!(
                "the limit of {limit} types is reached: raise option max_types"
            )));
        }
        Ok(())
    }

    fn is_favoured(&self, id: &TypeId) -> bool {
        self.registered.contains(id) || self.hooked.iter().any(|name| name == id.name())
    }

    fn left_with(&self, tables: &Tables, overdraft: usize, writer: Writer) -> usize {
        let limit = match writer {
            Writer::Local => self.limits.bytes,
            Writer::Peer => self.limits.bytes_for_peers(),
        };
        limit.saturating_add(overdraft).saturating_sub(tables.bytes() + self.promised)
    }
}

/// The number of types that this node has written to, and that have values.
pub fn own_types(tables: &Tables) -> usize {
    tables.users().iter().filter(|table| table.written_here && table.value_count() > 0).count()
}
