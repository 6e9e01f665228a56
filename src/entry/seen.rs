//! Which writes an expiring entry had seen. Ages order such entries, but only on the nodes that wrote
//! them. So each entry also lists the writes of other incarnations that it has replaced, for as long as
//! those may still be live somewhere.

use super::Entry;
use super::dots::Dot;
use super::limits::MAX_EXTRA;
use crate::codec::binary::{Put, Reader, hash_with};
use crate::time::Duration;

/// The tag of the field. It comes first, and is short enough for a length of one byte.
const TAG: u8 = 4;
/// The tag of the lineage, which format 1 had instead of this field.
pub const LINEAGE_TAG: u8 = 2;
/// The most bytes of the field, enough for about a dozen incarnations. A write that does not fit into it
/// is ordered by its age alone.
const MAX_FIELD: usize = 0x7f;
/// How long a replaced write may outlive its deadline elsewhere, since ages stand still in transit.
const LATENESS: Duration = Duration::from_mins(10);
const MINUTE: Duration = Duration::from_mins(1);

/// The bytes at the start of an entry's `extra` that hold this field or a lineage.
pub fn field(entry: &Entry) -> &[u8] {
    match entry.extra.as_deref() {
        Some(extra @ [TAG | LINEAGE_TAG, length @ ..0x80, ..]) => {
            extra.get(..2 + usize::from(*length)).unwrap_or_default()
        }
        _ => &[],
    }
}

/// The dot by which an ending lists an expiring write. The entries of one insert share their dot, so the
/// key is hashed in.
pub fn under_key(Dot { incarnation, number }: Dot, key: &str) -> Dot {
    Dot { incarnation: hash_with(incarnation, 0, key.as_bytes()), number }
}

#[derive(Default)]
pub struct Seen {
    /// How often the write has been reissued.
    pub reissues: u8,
    /// The minutes after the entry's birth by which all of `writes` have expired everywhere.
    pub lapse: u64,
    /// For each other incarnation, its last write to the key that this entry has replaced. Latest first.
    pub writes: Vec<Dot>,
}

impl Seen {
    pub fn of(entry: &Entry) -> Self {
        let [TAG, _, reissues, rest @ ..] = field(entry) else { return Self::default() };
        let mut input = Reader(rest);
        let lapse = input.number().unwrap_or(0).min(u32::MAX.into());
        Self {
            reissues: *reissues,
            lapse,
            writes: std::iter::from_fn(|| Dot::decode(&mut input).ok()).collect(),
        }
    }

    /// What a `new` write over `held` has seen.
    pub fn after(held: &Entry, new: &Entry) -> Self {
        let (Some(old), Some(life)) = (held.life, new.life) else { return Self::default() };
        let Self { lapse, mut writes, .. } = Self::of(held);
        let mut until = old.born + MINUTE * lapse as i64;
        if until <= life.born {
            writes.clear();
        }
        if held.dot.incarnation != new.dot.incarnation {
            writes.retain(|dot| dot.incarnation != new.dot.incarnation);
            writes.insert(0, held.dot);
            until = until.max(old.horizon + LATENESS);
        }
        let lapse = if writes.is_empty() { 0 } else { (until - life.born).secs() / 60 };
        Self { reissues: 0, lapse, writes }
    }

    /// Adds what a `rival` had replaced, now that `write` takes its place. Otherwise a drop of the write would let
    /// those come back. The rival itself is left out, since its writer may yet reissue it.
    pub fn inherit(&mut self, write: &Entry, rival: &Entry) {
        let (Some(life), Some(other)) = (write.life, rival.life) else { return };
        let earlier = rival.dot.number.checked_sub(1).map(|number| Dot { number, ..rival.dot });
        for dot in Self::of(rival).writes.into_iter().chain(earlier) {
            if dot.incarnation != write.dot.incarnation
                && !self.writes.iter().any(|it| it.covers(dot))
            {
                self.writes.push(dot);
                self.lapse = self.lapse.max((other.horizon + LATENESS - life.born).secs() / 60);
            }
        }
    }

    /// Puts the field into an entry. Returns false if the entry's other fields leave no room.
    pub fn attach(&self, entry: &mut Entry) -> bool {
        let (mut body, mut extra) = (vec![self.reissues], Vec::new());
        body.number(self.lapse);
        for dot in &self.writes {
            let length = body.len();
            dot.encode(&mut body);
            if body.len() > MAX_FIELD {
                body.truncate(length);
                break;
            }
        }
        if body != [0, 0] {
            extra.push(TAG);
            extra.bytes(&body);
        }
        extra.extend_from_slice(&entry.extra.as_deref().unwrap_or_default()[field(entry).len()..]);
        let fits = extra.len() <= MAX_EXTRA;
        if fits {
            entry.extra = (!extra.is_empty()).then(|| extra.into());
        }
        fits
    }
}

impl Entry {
    /// Whether this expiring write is known to have replaced `other`.
    pub fn saw(&self, other: &Self) -> bool {
        let covers = |dot: &Dot| dot.covers(other.dot);
        self.dot != other.dot && (covers(&self.dot) || Seen::of(self).writes.iter().any(covers))
    }
}
