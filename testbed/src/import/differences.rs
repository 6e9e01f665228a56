//! Where the reports of real nodes differ, by type and author.

use std::collections::{BTreeMap, BTreeSet};

use super::Reporter;
use crate::capture::lag::Rank;
use crate::capture::{Capture, LuaEntry};
use crate::data::{Type, canonical};
use crate::text::{by_author, counted, excerpt, listed, printable};

/// Reports are taken minutes apart, and Lua counts TTLs in units of two. A copy that has less time left
/// by more than this has missed a renewal.
const STALE_SECONDS: u32 = 600;

/// One node's copy of an entry.
#[derive(Clone)]
struct Entry {
    author: String,
    value: String,
    /// Higher on a later copy: the seconds that it has left, or how often it has changed.
    rank: u64,
}

type Entries = BTreeMap<String, Entry>;

fn entries(capture: &Capture, of: &Type) -> Entries {
    if of.expiring {
        let leases = capture.expiring.get(&of.name).into_iter().flatten();
        let entries = leases.map(|(key, lease)| {
            let (author, value) = (lease.author.clone(), canonical(lease.data.get()));
            (key.clone(), Entry { author, value, rank: lease.seconds.into() })
        });
        return entries.collect();
    }
    let all = capture.multiwriter.get(&of.name).into_iter().flatten();
    let entries = all.filter_map(|(key, json)| {
        let LuaEntry { author, data, .. } = serde_json::from_str(json.get()).ok()?;
        let Rank { changes, .. } = serde_json::from_str(json.get()).unwrap_or_default();
        Some((key.clone(), Entry { author, value: canonical(data?.get()), rank: changes }))
    });
    entries.collect()
}

/// How a node's copy falls short of the latest that any report has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shortfall {
    Missing,
    Other,
    Stale,
}

impl Shortfall {
    fn of(own: Option<&Entry>, latest: &Entry, expiring: bool) -> Option<Self> {
        let Some(own) = own else { return Some(Self::Missing) };
        if (&own.value, &own.author) != (&latest.value, &latest.author) {
            return Some(Self::Other);
        }
        (expiring && own.rank + u64::from(STALE_SECONDS) < latest.rank).then_some(Self::Stale)
    }

    /// What stands before and after the entries.
    fn words(self) -> [&'static str; 2] {
        match self {
            Self::Missing => ["lacks", ""],
            Self::Other => ["has another value for", ""],
            Self::Stale => ["has", " with over 10 minutes less to live"],
        }
    }
}

#[derive(Default)]
pub struct Differences {
    /// A few lines for each type that differs, and one for the others.
    pub summary: Vec<String>,
    /// A line for each entry that a node falls short on.
    pub keys: String,
}

impl Differences {
    /// Returns whether the nodes differ in the type.
    fn add(&mut self, nodes: &[Reporter], of: &Type) -> bool {
        let copies = Vec::from_iter(nodes.iter().map(|node| entries(&node.capture, of)));
        let mut latest = BTreeMap::<&str, &Entry>::new();
        for (key, entry) in copies.iter().flatten() {
            let held = latest.entry(key).or_insert(entry);
            *held = if held.rank < entry.rank { entry } else { held };
        }
        let mut lines = Vec::new();
        for (Reporter { name, .. }, own) in nodes.iter().zip(&copies) {
            let mut authors = BTreeMap::<_, Vec<&str>>::new();
            for (key, entry) in &latest {
                let Some(how) = Shortfall::of(own.get(*key), entry, of.expiring) else { continue };
                authors.entry(how).or_default().push(&entry.author);
                let ([verb, rest], author) = (how.words(), &entry.author);
                self.keys += &printable(&format!("{of}: {name} {verb} {key} by {author}{rest}"));
                self.keys.push('\n');
            }
            for (how, authors) in authors {
                let ([verb, rest], count) = (how.words(), counted(authors.len(), "entry"));
                lines.push(format!("  {name} {verb} {count}{rest}: {}", by_author(authors)));
            }
        }
        if lines.is_empty() {
            return false;
        }
        let mut sizes = BTreeMap::<_, Vec<_>>::new();
        for (node, own) in nodes.iter().zip(&copies) {
            let is_reported = node.capture.types().any(|held| held == *of);
            sizes.entry(is_reported.then_some(own.len())).or_default().push(&node.name);
        }
        let size = |(size, names): (Option<usize>, Vec<&String>)| match size {
            Some(size) => format!("{} on {}", counted(size, "entry"), listed(names)),
            None => format!("not reported by {}", listed(names)),
        };
        let sizes = Vec::from_iter(sizes.into_iter().map(size)).join("; ");
        self.summary.push(format!("{} differs: {sizes}", excerpt(&of.name)));
        self.summary.append(&mut lines);
        true
    }

    pub fn between(nodes: &[Reporter]) -> Self {
        let mut differences = Self::default();
        let mut alike =
            Vec::from_iter(BTreeSet::from_iter(nodes.iter().flat_map(|it| it.capture.types())));
        alike.retain(|of| !differences.add(nodes, of));
        if nodes.len() > 1 && !alike.is_empty() {
            let (count, names) = (counted(alike.len(), "type"), alike.iter().map(|of| &of.name));
            differences.summary.push(format!("the reports agree on {count}: {}", listed(names)));
        }
        differences
    }
}
