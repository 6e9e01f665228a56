//! A `T.json` in a report can be older than its node's state. That a node's file is behind another's
//! then proves nothing, so the node is given what it may well have had.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Capture, Lease};
use crate::data::{Type, canonical};

/// How far the TTLs in a copy of an expiring type can be behind.
const LAG_SECONDS: u32 = 11 * 60;

/// The order of multiwriter entries, as far as Lua's shape shows it.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub struct Rank {
    pub changes: u64,
    fortune: u64,
}

/// One kind of entry.
trait Entry: Clone {
    fn of(capture: &mut Capture) -> &mut BTreeMap<String, BTreeMap<String, Self>>;
    /// The highest is the latest.
    fn rank(&self, lags: bool) -> impl Ord;
    fn content(&self) -> String;
    /// Whether it may have ended since the file was written.
    fn may_be_over(&self) -> bool;
}

impl Entry for Box<RawValue> {
    fn of(capture: &mut Capture) -> &mut BTreeMap<String, BTreeMap<String, Self>> {
        &mut capture.multiwriter
    }

    fn rank(&self, _: bool) -> impl Ord {
        serde_json::from_str::<Rank>(self.get()).unwrap_or_default()
    }

    fn content(&self) -> String {
        canonical(self.get())
    }

    fn may_be_over(&self) -> bool {
        false
    }
}

impl Entry for Lease {
    fn of(capture: &mut Capture) -> &mut BTreeMap<String, BTreeMap<String, Self>> {
        &mut capture.expiring
    }

    fn rank(&self, lags: bool) -> impl Ord {
        (!lags, self.seconds)
    }

    fn content(&self) -> String {
        format!("{} {}", self.author, canonical(self.data.get()))
    }

    fn may_be_over(&self) -> bool {
        self.seconds <= LAG_SECONDS
    }
}

/// Returns how many entries of each capture have changed.
fn catch_up_on<E: Entry>(captures: &mut [&mut Capture], of: &Type) -> Vec<usize> {
    let (mut latest, mut has_exact_copy) = (BTreeMap::<String, (E, bool)>::new(), false);
    for capture in captures.iter_mut() {
        let lags = capture.lagging.contains(of);
        let Some(entries) = E::of(capture).get(&of.name) else { continue };
        has_exact_copy |= !lags;
        for (key, entry) in entries {
            if latest.get(key).is_none_or(|(held, its)| held.rank(*its) < entry.rank(lags)) {
                latest.insert(key.clone(), (entry.clone(), lags));
            }
        }
    }
    latest.retain(|_, (entry, lags)| !(has_exact_copy && *lags && entry.may_be_over()));
    let latest: BTreeMap<_, _> = latest.into_iter().map(|(key, (entry, _))| (key, entry)).collect();
    let replace = |capture: &mut &mut Capture| {
        if !capture.lagging.contains(of) {
            return 0;
        }
        let old = E::of(capture).insert(of.name.clone(), latest.clone()).unwrap_or_default();
        let differs =
            |(key, new): &(&String, &E)| old.get(*key).map(E::content) != Some(new.content());
        latest.iter().filter(differs).count()
            + old.keys().filter(|k| !latest.contains_key(*k)).count()
    };
    captures.iter_mut().map(replace).collect()
}

/// Brings each lagging type up to the latest that any capture shows. Returns the capture, the type and
/// the number of entries, wherever that has changed some.
pub fn catch_up(mut captures: Vec<&mut Capture>) -> Vec<(usize, Type, usize)> {
    let types = captures.iter().flat_map(|capture| capture.lagging.iter().cloned());
    let mut changes = Vec::new();
    for of in std::collections::BTreeSet::from_iter(types) {
        let counts = match of.expiring {
            true => catch_up_on::<Lease>(&mut captures, &of),
            false => catch_up_on::<Box<RawValue>>(&mut captures, &of),
        };
        let changed = counts.into_iter().enumerate().filter(|(_, count)| *count > 0);
        changes.extend(changed.map(|(capture, count)| (capture, of.clone(), count)));
    }
    changes
}
