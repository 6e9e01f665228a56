//! Reading what nodes keep for themselves: their conflicts, their records of what is gone, their lists.

use serde_json::Value;
use shared_state::state::{Kind, State, Table, TypeId};

use crate::backend::{Fates, Lost};
use crate::data::Type;

fn builtin<'a>(state: &'a State, name: &str) -> Option<&'a Table> {
    state.table(&TypeId::new(Kind::Multiwriter, name).ok()?)
}

/// The keys that have values, with those.
fn rows<'a>(state: &'a State, name: &str) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
    let slots = builtin(state, name).into_iter().flat_map(Table::slots);
    slots.filter_map(|(key, slot)| Some((&**key, slot.entry.content.value()?.text())))
}

pub fn lists(state: &State, hostname: &str) -> bool {
    rows(state, "_ss-nodes").any(|(name, _)| name == hostname)
}

pub fn policy(state: &State) -> u64 {
    builtin(state, "_ss-policy").map_or(0, Table::digest)
}

/// Adds what a node holds, unless that has the digests which were `seen` last.
pub fn gather(state: &State, seen: &mut [u64; 2], fates: &mut Fates) {
    let digests =
        ["_ss-gone", "_ss-conflicts"].map(|name| builtin(state, name).map_or(0, Table::digest));
    if std::mem::replace(seen, digests) == digests {
        return;
    }
    for (kind, name) in rows(state, "_ss-gone").filter_map(|(key, _)| key.split_once('/')) {
        fates.reclaimed.insert(Type { expiring: kind == "expiring", name: name.into() });
    }
    for (key, text) in rows(state, "_ss-conflicts") {
        let row: Value = serde_json::from_str(text).unwrap_or_default();
        fates.lost.insert(Lost::new(key.split('/').next().unwrap_or_default(), &row));
    }
}
