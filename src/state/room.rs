//! Which types a node takes, and how far each may grow.

use super::slot::Slot;
use super::sweep::MAX_EMPTIED;
use super::table::Table;
use super::type_id::TypeId;
use super::{State, merge};
use crate::binary::hash;
use crate::error::{Error, Result, exit};

/// The types that a node keeps, as four bytes of a hash for each name. Without any, it keeps all.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct KeepList(pub Vec<u8>);

impl KeepList {
    pub const MAX: usize = 256;

    pub fn mark(name: &str) -> [u8; 4] {
        (hash(name.as_bytes()) as u32).to_be_bytes()
    }

    /// Takes what a peer has sent, as far as a config could give it.
    pub fn read(bytes: &[u8]) -> Self {
        Self(bytes[..bytes.len().min(4 * Self::MAX)].to_vec())
    }

    pub fn is_all(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, id: &TypeId) -> bool {
        id.is_builtin() || self.is_all() || self.0.chunks(4).any(|m| m == Self::mark(id.name()))
    }
}

/// What the config says about single types. A name stands for both kinds.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct TypeOptions {
    /// In bytes. Of two for one name, the last counts.
    pub quotas: Vec<(String, usize)>,
    pub keeps: KeepList,
    pub read_only: bool,
    /// The administrators' public keys, in hexadecimal. Without any, nothing is protected here.
    pub admins: Vec<String>,
}

impl TypeOptions {
    pub fn quota(&self, id: &TypeId) -> Option<usize> {
        self.quotas.iter().rfind(|(name, _)| name == id.name()).map(|quota| quota.1)
    }
}

impl State {
    /// The number of types that this node has written to, and that have values.
    pub fn own_types(&self) -> usize {
        self.tables.iter().filter(|table| table.written_here && table.values() > 0).count()
    }

    /// Whether it exchanges a type with a node that keeps `theirs`.
    pub fn shares(&self, id: &TypeId, theirs: &KeepList) -> bool {
        self.policy.keeps.has(id) && theirs.has(id)
    }

    /// Refuses a type that neither a command nor an upstream peer may write here.
    pub fn check_shared(&self, id: &TypeId) -> Result<()> {
        if self.policy.keeps.has(&id.clone().for_users()?) {
            return Ok(());
        }
        Err(Error::new(exit::FORBIDDEN, format!("this node does not keep {id}: see list keep")))
    }

    /// Refuses a write by a command: to a type or, without one, to any.
    pub fn check_writable(&self, id: Option<&TypeId>) -> Result<()> {
        if self.policy.read_only {
            return Err(Error::new(exit::FORBIDDEN, "this node only reads: see option read_only"));
        }
        id.map_or(Ok(()), |id| self.check_shared(id))
    }

    /// The digest of what it exchanges with such a node.
    pub fn digest_with(&self, theirs: &KeepList) -> u64 {
        if self.policy.keeps.is_all() && theirs.is_all() {
            return self.digest;
        }
        self.digest_of(&|id| self.shares(id, theirs))
    }

    pub fn digest_of(&self, counts: &dyn Fn(&TypeId) -> bool) -> u64 {
        let tables = self.all_tables().filter(|table| counts(table.id()));
        tables.fold(0, |sum, table| sum.wrapping_add(table.share()))
    }

    fn is_favoured(&self, id: &TypeId) -> bool {
        self.registered.contains(id) || self.hooked.iter().any(|name| name == id.name())
    }

    fn left_of(&self, extra: usize, local: bool) -> usize {
        let limit = if local { self.limits.bytes } else { self.limits.bytes_for_peers() };
        limit.saturating_add(extra).saturating_sub(self.bytes + self.promised)
    }

    /// The bytes that are left for `local` writes to any type, or for peers'.
    pub fn room(&self, local: bool) -> usize {
        self.left_of(0, local)
    }

    /// The same for a type that is being loaded. Small ones may have gone past the limit before.
    pub fn room_to_load(&self, id: &TypeId, local: bool) -> usize {
        if id.is_builtin() {
            return self.room_for(id, local);
        }
        let others = self.tables.iter().filter(|table| table.id() != id).map(Table::bytes);
        let small: usize = others.filter(|bytes| *bytes <= self.limits.small()).sum();
        self.left_of(small.min(self.limits.overdraft()), local)
    }

    /// The bytes by which one type may grow. A small one may go past a limit that a large one has
    /// reached, and a favoured one goes furthest.
    pub fn room_for(&self, id: &TypeId, local: bool) -> usize {
        let held = self.table(id).map_or(0, Table::bytes);
        if id.is_builtin() {
            return self.limits.builtin().saturating_sub(held);
        }
        let (mut room, small) = (self.room(local), self.limits.small());
        if room + held < small {
            let extra = match self.tables.iter().any(|table| table.bytes() > small) {
                _ if self.is_favoured(id) => self.limits.overdraft(),
                true => small,
                false => 0,
            };
            room = self.left_of(extra, local).min(small - held);
        }
        self.policy.quota(id).map_or(room, |quota| room.min(quota.saturating_sub(held)))
    }

    /// Checks that a type may grow by `bytes`, through a `local` write or through a peer's.
    pub fn check_room(&self, id: &TypeId, bytes: usize, local: bool) -> Result<()> {
        let (table, limit) = (self.table(id), self.limits.types);
        let is_emptied = |table: &Table| local && table.written_here && table.values() == 0;
        if table.is_none_or(|table| table.is_empty() || is_emptied(table))
            && !self.is_favoured(id)
            && !id.is_builtin()
        {
            let emptied = self.tables.iter().filter(|table| table.values() == 0).count();
            // Types that only peers write do not use up the room for this node's own.
            let held = if local { self.own_types() } else { self.tables.len() - emptied };
            if held + emptied.saturating_sub(MAX_EMPTIED) >= limit {
                return Err(Error::input(format!(
                    "the limit of {limit} types is reached: raise option max_types"
                )));
            }
        }
        if bytes <= self.room_for(id, local) {
            return Ok(());
        }
        let held = table.map_or(0, Table::bytes);
        let Some(quota) = self.policy.quota(id).filter(|quota| held + bytes > *quota) else {
            return Err(self.lack_of_room());
        };
        Err(Error::input(format!(
            "the quota of {} KiB for {} is reached: remove entries, or raise list quota",
            quota / 1024,
            id.name()
        )))
    }

    /// Endings have a room of their own, since they are what gives room back. Nodes forget some
    /// when half of it is taken, so only junk fills it.
    pub(super) fn check_room_for_ending(&self, id: &TypeId, ending: &Slot) -> Result<()> {
        let held: usize = self.all_tables().map(Table::ending_bytes).sum();
        let weight = |endings: &[Slot]| endings.iter().map(|it| it.weight("")).sum::<usize>();
        let (before, limit) = (self.sieve(id).endings, 2 * self.limits.endings());
        // One that absorbs others takes their room.
        let mut after = before.to_vec();
        merge::merge_ending(&mut after, ending.clone());
        let growth = weight(&after).saturating_sub(weight(before));
        if growth > 0 && held + growth > limit { Err(self.lack_of_room()) } else { Ok(()) }
    }

    pub fn lack_of_room(&self) -> Error {
        Error::input(format!(
            "the state limit of {} KiB is reached: remove entries or raise option max_state_kib",
            self.limits.bytes / 1024
        ))
    }
}
