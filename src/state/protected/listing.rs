//! Protecting a type voids its unsigned writes, and revoking a node voids the node's writes. Both
//! statements list the writes that the administrator's node holds at that moment, and those stay.

use crate::entry::signature::Hash;
use crate::entry::{Key, Signature, Slot, TypeId};
use crate::state::tables::Tables;
use crate::trust::rules::COUNTER_STEP;
use crate::trust::{Statement, Verb, signing};

/// The pages of a statement, and the writes that they list.
pub struct Listing {
    pub statements: Vec<Statement>,
    /// The keys of the listed writes, for each type that was searched.
    pub keys: Vec<(TypeId, Vec<Key>)>,
}

/// The statement that protects the types called `name`.
pub fn protection(tables: &Tables, name: &str) -> Listing {
    // No write could ever replace an expiring entry whose counter is at the limit.
    let is_kept = |slot: &Slot| {
        slot.is_live() && (slot.entry.life.is_none() || slot.entry.changes < COUNTER_STEP - 1)
    };
    let (leaves, keys) = search(tables, TypeId::of_both_kinds(name).collect(), &is_kept);
    Listing { statements: Statement::listing(Verb::Protect, name, "", &leaves), keys }
}

/// The statement that revokes the node with the public key `node`.
pub fn revocation(tables: &Tables, node: &str) -> Listing {
    let is_kept = |slot: &Slot| {
        Signature::signer_of(&slot.entry)
            .is_some_and(|signer| node.starts_with(&hex::encode(signer)))
    };
    let (leaves, keys) = search(tables, tables.enforced(), &is_kept);
    Listing { statements: Statement::listing(Verb::Revoke, "", node, &leaves), keys }
}

fn search(
    tables: &Tables,
    ids: Vec<TypeId>,
    is_kept: &dyn Fn(&Slot) -> bool,
) -> (Vec<Hash>, Vec<(TypeId, Vec<Key>)>) {
    let no_key = Key::default();
    let mut leaves = Vec::new();
    let mut all_keys = Vec::new();
    for id in ids {
        let mut keys = Vec::new();
        for (key, slot) in tables.get(&id).into_iter().flat_map(|table| table.with_endings(&no_key))
        {
            if is_kept(slot) {
                leaves.push(signing::leaf(&id.path(), key, &slot.entry));
                keys.push(key.clone());
            }
        }
        all_keys.push((id, keys));
    }
    (leaves, all_keys)
}
