//! What a command wants written.

use std::rc::Rc;

use super::writes_by_key::WritesByKey;
use crate::entry::{Dots, Key, TypeId, Value};
use crate::time::Duration;
use crate::trust::Identity;

/// Whether writing the value that a key already shows counts as a write.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Rewrite {
    /// It does not. Publishers insert the same values again and again.
    #[default]
    Never,
    /// It does if that settles a conflict which is listed for the key.
    ToSettle,
    /// It does, as for `set`.
    Always,
    /// It does, and the write leaves the key's conflicts alone. This is for `--if-version` and
    /// `--if-changes`.
    Conditional,
}

/// Keys, each with its new value or with none to remove it.
pub type Values = Vec<(Key, Option<Value>)>;

/// An insert, a removal or a drop. It happens whole or not at all.
pub struct Write {
    pub id: TypeId,
    /// If a key occurs twice, the last one counts.
    pub values: Values,
    /// The merge patches that some of the values are the results of, in the order of their keys.
    pub patches: Values,
    /// The writes that it ends, beside the earlier writes to its keys.
    pub ends: Dots,
    /// How long its entries and endings live, if the type is expiring.
    pub ttl: Duration,
    /// The wall clock in seconds, for `lastModified`.
    pub wall: u64,
    pub rewrite: Rewrite,
    /// The administrator who signs it, in place of this node.
    pub signer: Option<Rc<Identity>>,
    /// The writes to its keys that are on flash and did not fit into RAM.
    pub unloaded: WritesByKey,
}

impl Write {
    pub fn new(id: TypeId, values: Values) -> Self {
        Self {
            id,
            values,
            patches: Values::new(),
            ends: Dots::NONE,
            ttl: Duration::ZERO,
            wall: 0,
            rewrite: Rewrite::Never,
            signer: None,
            unloaded: WritesByKey::default(),
        }
    }

    /// The patch that a key's value is the result of.
    pub fn patch_of(&self, key: &Key) -> Option<&str> {
        let index = self.patches.binary_search_by(|(of, _)| of.cmp(key)).ok()?;
        self.patches[index].1.as_ref().map(Value::text)
    }

    /// A write that only ends other writes.
    pub fn ending(id: TypeId, ends: Dots) -> Self {
        Self { ends, ..Self::new(id, Vec::new()) }
    }
}
