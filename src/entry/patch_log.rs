//! The field of a multiwriter write that says which members of its value were patched, and by whom.
//!
//! A write made with `--merge` holds the whole patched value, as any other write does. Its *patch log* lets
//! [`crate::state::combine`] put that value together with those of patches that were made apart from it. A later
//! write of a whole value keeps a log without marks, which only says which patches it has replaced.

use super::dots::Dot;
use super::key_map::{KeyMap, KeySet};
use super::limits::MAX_PATCH_LOG;
use super::{Entry, record};
use crate::codec::binary::{Put, Reader};
use crate::codec::json;
use crate::codec::json::Members;
use crate::error::Result;

const TAG: u64 = 5;
/// How many incarnations a log remembers although none of their patches is left in it. Forgetting one matters only if
/// a write that still holds its patch turns up.
const MAX_REPLACED: usize = 64;

/// The codes that begin a mark. Any higher code is one more than its patch's counter, and a dot follows.
const OWN: u64 = 0;
const AS_BEFORE: u64 = 1;

/// One member that a patch has set or removed.
#[derive(Clone)]
pub struct Mark {
    /// The counter and the dot of the patch. Of two marks for one member, the higher counts.
    pub order: (u64, Dot),
    /// The quoted names that lead to the member, such as `"wifi""channel"`. It ends in `{}` if the patch had an
    /// empty object there, which changes no member.
    pub path: String,
}

#[derive(Clone, Default)]
pub struct PatchLog {
    /// What the first patch was applied to. The upper half is the counter of that whole value or tombstone, and the
    /// lower half is a hash of the value. Each is 0 if there was none.
    pub base: u64,
    /// The last patch of each incarnation that the value has taken in, latest first.
    pub seen: Vec<Dot>,
    /// In their order.
    pub marks: Vec<Mark>,
}

/// The bytes of an entry's log. There are none unless its key has been patched.
pub fn body(entry: &Entry) -> &[u8] {
    record::field(entry, TAG).unwrap_or_default()
}

/// The whole field for those bytes.
pub fn field(body: &[u8]) -> Vec<u8> {
    let mut field = Vec::new();
    if !body.is_empty() {
        field.number(TAG);
        field.bytes(body);
    }
    field
}

/// Whether a write only patches a key that its node did not have.
pub fn lacks_base(entry: &Entry) -> bool {
    body(entry).get(4..8) == Some(&[0; 4])
}

/// The base that a whole value or a tombstone is for later patches. Equal first writes on two nodes are the same base.
pub fn base_of(entry: &Entry) -> u64 {
    let hash = if entry.is_tombstone() { 0 } else { entry.content.hash() as u32 | 1 };
    entry.changes.min(u32::MAX.into()) << 32 | u64::from(hash)
}

impl PatchLog {
    pub fn of(entry: &Entry) -> Self {
        Self::decode(Reader(body(entry)), (entry.changes, entry.dot))
            .unwrap_or_else(|_| Self { base: base_of(entry), ..Self::default() })
    }

    fn decode(mut input: Reader<'_>, own: (u64, Dot)) -> Result<Self> {
        let mut log = Self { base: input.word()?, ..Self::default() };
        for _ in 0..input.number()? {
            log.seen.push(Dot::decode(&mut input)?);
        }
        let mut order = own;
        while !input.is_empty() {
            order = match input.number()? {
                OWN => own,
                AS_BEFORE => order,
                code => (code - 1, Dot::decode(&mut input)?),
            };
            log.marks.push(Mark { order, path: input.text()?.into() });
        }
        if !log.marks.is_empty() {
            log.seen.insert(0, own.1);
        }
        Ok(log)
    }

    /// Whether the patches began from a value.
    pub fn has_value(&self) -> bool {
        self.base as u32 != 0
    }

    /// Whether two writes can be shown as one. If their bases differ, the earlier base must be no value. Nor may the
    /// later one be a removal that can have seen some of the other's patches, since their members would come back.
    pub fn combines_with(&self, other: &Self) -> bool {
        let (earlier, later) = if self.base < other.base { (self, other) } else { (other, self) };
        earlier.base == later.base
            || (!earlier.has_value() && (later.has_value() || earlier.seen.len() == 1))
    }

    /// Whether the value has taken in the patch with this dot, even if a later patch has replaced it.
    pub fn has_seen(&self, patch: Dot) -> bool {
        self.seen.iter().any(|it| it.covers(patch))
    }

    /// Whether the value has taken in a mark, and has another in its place.
    pub fn has_replaced(&self, mark: &Mark) -> bool {
        let last = || self.marks.iter().rfind(|own| mark.path.starts_with(&own.path));
        self.has_seen(mark.order.1) && last().is_some_and(|own| own.order.1 != mark.order.1)
    }

    /// The field for a write that applies `patch`, if any, to the value with this log. There is none if the log
    /// would be too long.
    pub fn encode(&self, patch: Option<&str>) -> Option<Vec<u8>> {
        let mut own = Vec::new();
        if let Some(patch) = patch {
            collect_paths("", patch, &mut own);
        }
        let mut later = KeySet::default();
        for path in &own {
            later.add(&path.as_str().into());
        }
        let mut kept: Vec<&Mark> = Vec::new();
        for mark in self.marks.iter().rev() {
            if !is_replaced(&mark.path, &later) {
                later.add(&mark.path.as_str().into());
                kept.push(mark);
            }
        }

        let (mut seen, mut replaced) = (Self::default(), 0);
        for dot in &self.seen {
            let is_marked = kept.iter().any(|mark| mark.order.1.incarnation == dot.incarnation);
            if !seen.has_seen(*dot) && (is_marked || replaced < MAX_REPLACED) {
                replaced += usize::from(!is_marked);
                seen.seen.retain(|earlier| earlier.incarnation != dot.incarnation);
                seen.seen.push(*dot);
            }
        }
        let mut body = Vec::new();
        body.word(self.base);
        body.number(seen.seen.len() as u64);
        for dot in seen.seen {
            dot.encode(&mut body);
        }
        let mut last = None;
        for Mark { order, path } in kept.into_iter().rev() {
            if last.replace(order) == Some(order) {
                body.number(AS_BEFORE);
            } else {
                body.number(order.0.max(AS_BEFORE) + 1);
                order.1.encode(&mut body);
            }
            body.text(path);
        }
        for path in own {
            body.number(OWN);
            body.text(&path);
        }
        (body.len() <= MAX_PATCH_LOG).then(|| field(&body))
    }
}

/// Adds the path of each member that `patch` sets or removes below `path`.
fn collect_paths(path: &str, patch: &str, paths: &mut Vec<String>) {
    if !patch.starts_with('{') {
        return paths.push(path.into());
    }
    let members = Members::parse(patch).unwrap_or_default().0;
    if members.is_empty() {
        paths.push(format!("{path}{{}}"));
    }
    // If a name is repeated, only its last part is applied.
    let mut places = KeyMap::default();
    for (place, (name, _)) in members.iter().enumerate() {
        places.insert(name.as_str().into(), place);
    }
    for (name, place) in places.iter() {
        collect_paths(&below(path, name), members[*place].1, paths);
    }
}

/// The path of the member `name` of the object at `path`.
pub fn below(path: &str, name: &str) -> String {
    let mut path = String::from(path);
    json::append_quoted(&mut path, name);
    path
}

/// Whether `later` has this path, or that of an object around it.
fn is_replaced(path: &str, later: &KeySet) -> bool {
    let mut start = String::new();
    json::tokens(path).any(|name| {
        start += name;
        later.contains(&start)
    })
}
