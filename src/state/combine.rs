//! Showing the patches of one key together, when they were made apart. These are pure functions, and change no
//! write: the patches stay live side by side until the key's next write ends them.
//!
//! Writes *combine* if their [logs](PatchLog) have the same base. A patch of a key that had not arrived combines
//! with any later object. Each member then takes its value from the write with the highest mark
//! for it, and a member without a mark keeps the base's value.

use crate::codec::json::{Members, Object};
use crate::entry::patch_log::{Mark, PatchLog};
use crate::entry::{Content, Entry, FORTUNES, KeySet, Slot, Value, patch_log};

/// One of the writes that combine.
pub struct Part<'a> {
    pub entry: &'a Entry,
    log: PatchLog,
    /// The write that has overruled it in some member, without having seen it.
    pub lost_to: Option<&'a Entry>,
}

pub struct Combination<'a> {
    /// Highest rank first.
    pub parts: Vec<Part<'a>>,
    /// The base and the marks of the combined value.
    log: PatchLog,
    /// What users see. It is no write, and no native peer gets it.
    pub shown: Entry,
}

/// A mark, and the index of a part that has it.
type Held<'a> = (&'a Mark, usize);

/// Combines the writes of a key, which come with the highest rank first. There is no result if nothing combines
/// with the first, or if the value would be past the limit.
pub fn combine<'a>(writes: &mut dyn Iterator<Item = &'a Slot>) -> Option<Combination<'a>> {
    let mut parts = choose_parts(writes);
    let last_patch = parts.iter().find(|part| parts.len() > 1 && !part.log.marks.is_empty())?.entry;
    let base = parts.iter().find(|part| part.log.has_value());
    let mut marks: Vec<Held<'_>> = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        for mark in &part.log.marks {
            // The base's writer may have seen, and replaced, the earlier patches of a key that began as a patch.
            let is_before_base =
                !part.log.has_value() && base.is_some_and(|base| base.log.has_seen(mark.order.1));
            // The order does not always show what has been replaced, since a reflashed router raises its counter.
            if !is_before_base && !parts.iter().any(|other| other.log.has_replaced(mark)) {
                let place = marks.partition_point(|(other, _)| other.order <= mark.order);
                marks.insert(place, (mark, index));
            }
        }
    }
    let log = PatchLog {
        base: parts.iter().fold(0, |latest, part| part.log.base.max(latest)),
        seen: Vec::new(),
        marks: marks.iter().map(|(mark, _)| Mark::clone(mark)).collect(),
    };

    let texts: Vec<_> = parts.iter().map(|part| text(part.entry)).collect();
    let mut walk = Walk { parts: &parts, losses: Vec::new() };
    let value =
        Value::parse(&walk.member("", base.and_then(|base| text(base.entry)), &texts, &marks)?)
            .ok()?;
    for (loser, winner) in walk.losses {
        parts[loser].lost_to = Some(parts[winner].entry);
    }
    let shown = Entry {
        changes: parts[0].entry.changes,
        // Its own fortune gives each combined value its own version, here and on Lua peers.
        fortune: FORTUNES.start + value.hash() as u32 % (FORTUNES.end - FORTUNES.start),
        content: Content::Value(value),
        firsthand: false,
        respelt: false,
        extra: None,
        ..last_patch.clone()
    };
    Some(Combination { parts, log, shown })
}

/// The first value, and those that combine with it.
fn choose_parts<'a>(writes: &mut dyn Iterator<Item = &'a Slot>) -> Vec<Part<'a>> {
    let mut parts: Vec<Part<'a>> = Vec::new();
    for Slot { entry, .. } in writes.filter(|it| it.is_live() && !it.entry.is_tombstone()) {
        let (log, base) = (PatchLog::of(entry), parts.iter().find(|part| part.log.has_value()));
        // An edit by Lua does not say what it has seen, and may have replaced a patch of an absent key.
        let may_be_replaced = !log.has_value()
            && base.is_some_and(|it| !it.entry.firsthand && it.entry.changes > entry.changes);
        let suits = !may_be_replaced && parts.iter().all(|part| part.log.combines_with(&log));
        if suits && text(entry).is_some_and(|text| text.starts_with('{')) {
            // Of two equal increments one is lost, as it is without patches.
            let lost_to = base.filter(|_| entry.conditional).map(|base| base.entry);
            parts.push(Part { entry, log, lost_to });
        } else if parts.is_empty() {
            break;
        }
    }
    parts
}

/// The patch log of a `new` write over the `writes` of its key, which is the result of `patch` if there is one.
/// A patch that is no object, or whose log would be too long, counts as a whole value.
pub fn log_for(new: &Entry, patch: Option<&str>, writes: &[Slot]) -> Option<Vec<u8>> {
    let mut seen = Vec::new();
    for write in writes.iter().filter(|it| !patch_log::body(&it.entry).is_empty()) {
        seen.append(&mut PatchLog::of(&write.entry).seen);
    }
    if patch.is_some_and(|patch| patch.starts_with('{'))
        && let Some(field) = (PatchLog { seen: seen.clone(), ..shown_log(writes) }).encode(patch)
    {
        return Some(field);
    }
    if seen.is_empty() || new.is_tombstone() {
        return None;
    }
    PatchLog { base: patch_log::base_of(new), seen, marks: Vec::new() }.encode(None)
}

fn shown_log(writes: &[Slot]) -> PatchLog {
    match (combine(&mut writes.iter()), writes.first()) {
        (Some(combination), _) => combination.log,
        // A tombstone of format 1 is all that stands against the value which it has removed.
        (None, Some(Slot { entry, .. })) if entry.is_tombstone() && entry.dot.is_derived() => {
            PatchLog { base: patch_log::base_of(entry) | 1, ..PatchLog::default() }
        }
        (None, Some(Slot { entry, .. })) => PatchLog::of(entry),
        (None, None) => PatchLog::default(),
    }
}

fn text(entry: &Entry) -> Option<&str> {
    entry.content.value().map(Value::text)
}

fn members(text: Option<&str>) -> Members<'_> {
    Members::parse(text.unwrap_or_default()).unwrap_or_default()
}

/// A walk through the members that have marks.
struct Walk<'a> {
    parts: &'a [Part<'a>],
    /// The indices of parts that have lost, each with the part that it has lost to.
    losses: Vec<(usize, usize)>,
}

impl Walk<'_> {
    /// The combined value at `path`. `base` and `texts` are the base's and the parts' values there, and `marks` are
    /// those at or below it.
    fn member(
        &mut self,
        path: &str,
        base: Option<&str>,
        texts: &[Option<&str>],
        marks: &[Held<'_>],
    ) -> Option<String> {
        // The last mark for the member as a whole overrules the base, and all the marks before it.
        let Some(last) = marks.iter().rposition(|(mark, _)| mark.path == path) else {
            return if marks.is_empty() {
                base.map(String::from)
            } else {
                Some(self.object(path, base, texts, marks))
            };
        };
        let value = match &marks[last + 1..] {
            [] => texts[marks[last].1].map(String::from),
            inner => Some(self.object(path, None, texts, inner)),
        };
        for (winner, part) in self.parts.iter().enumerate() {
            if marks[last..].iter().any(|(_, holder)| *holder == winner) {
                for (mark, holder) in &marks[..=last] {
                    if !part.log.has_seen(mark.order.1) && texts[*holder] != value.as_deref() {
                        self.losses.push((*holder, winner));
                    }
                }
            }
        }
        value
    }

    /// The same where all `marks` are below `path`. The base's members keep their places.
    fn object(
        &mut self,
        path: &str,
        base: Option<&str>,
        texts: &[Option<&str>],
        marks: &[Held<'_>],
    ) -> String {
        let (old, parts) = (members(base), Vec::from_iter(texts.iter().map(|text| members(*text))));
        let (mut object, mut done) = (Object::default(), KeySet::default());
        for (index, holder) in [&old].into_iter().chain(&parts).enumerate() {
            for (name, value) in holder.0.iter().filter(|(name, _)| done.add(&name.as_str().into()))
            {
                let (path, mut inner, mut texts) =
                    (patch_log::below(path, name), marks.to_vec(), Vec::new());
                inner.retain(|(mark, _)| mark.path.starts_with(&path));
                if !inner.is_empty() {
                    texts.extend(parts.iter().map(|part| part.get(name)));
                }
                if let Some(value) =
                    self.member(&path, (index == 0).then_some(value), &texts, &inner)
                {
                    object.raw(name, &value);
                }
            }
        }
        object.end()
    }
}
