//! Making endings. Each takes over the names of some earlier ones, so that a type keeps only a
//! handful, however often it is written.

use rand::RngExt;

use super::dots::{Dot, Dots};
use super::entry::{Content, Entry, Life};
use super::limits::{MAX_CHANGES, MAX_VALUE};
use super::slot::Slot;
use super::table::Table;
use super::trust::Signature;
use super::type_id::{Kind, TypeId};
use super::{Millis, State};

/// An ending absorbs those that have up to this many times its ranges. A name then travels again a few
/// times in its life, and a type has an ending for each power of this.
const GROWTH: usize = 3;
/// One with more ranges than this is absorbed by one write in so many. Otherwise all the nodes that
/// write at one moment would each send a copy of it.
const LARGE: usize = 256;
const LARGE_ODDS: u32 = 16;
/// One that names this many runs is closed, and is absorbed no more.
const CLOSED: usize = 2048;
/// It is forgotten once the later endings' counts of runs add up to this. A router that has been away all that while can
/// then bring a value back. Without a bound, a village's daily reboots would fill the flash.
const REMEMBERED: usize = 8192;
/// The ranges in each piece of an ending that is larger than a value may be. On a full flash each
/// piece has to fit the reserve.
const MAX_RANGES: usize = 8192;
const MAX_RANGES_ON_FULL_FLASH: usize = 256;

fn dots(ending: &Entry) -> &Dots {
    static NONE: Dots = Dots::NONE;
    ending.ends().unwrap_or(&NONE)
}

fn is_closed(ending: &Entry) -> bool {
    dots(ending).ranges() >= CLOSED && dots(ending).incarnations() >= CLOSED
}

/// Adds to `ended` the `earlier` endings that the next one absorbs or forgets.
fn absorb(ended: &mut Dots, earlier: &[&Entry], takes_large: bool) {
    let mut open = Vec::new();
    for ending in earlier.iter().filter(|ending| ending.changes < MAX_CHANGES) {
        let later = earlier.iter().filter(|later| later.changes > ending.changes);
        if !is_closed(ending) {
            open.push(*ending);
        } else if later.map(|later| dots(later).incarnations()).sum::<usize>() >= REMEMBERED {
            ended.add(&vec![ending.dot].into());
        }
    }
    while let Some(index) = open.iter().position(|ending| {
        let ranges = dots(ending).ranges();
        ranges <= GROWTH * ended.ranges() && (ranges <= LARGE || takes_large)
    }) {
        let ending = open.swap_remove(index);
        let mut both = Dots::from(vec![ending.dot]);
        both.add(ended);
        both.add(dots(ending));
        // Cut into pieces, it could reach a node with the name of an ending that it has absorbed, and
        // without that one's names.
        if fits(&both) {
            *ended = both;
        }
    }
}

fn fits(dots: &Dots) -> bool {
    let mut bytes = Vec::new();
    dots.encode(&mut bytes);
    bytes.len() <= MAX_VALUE
}

impl State {
    /// The counter of the next ending by that signer.
    pub(super) fn next_ending_count(&self, id: &TypeId, signer: Option<&[u8; 8]>) -> u64 {
        let counts = self.endings_by(id, signer).into_iter().map(|ending| ending.changes);
        counts.filter(|count| *count < MAX_CHANGES).fold(0, u64::max) + 1
    }

    fn endings_by(&self, id: &TypeId, signer: Option<&[u8; 8]>) -> Vec<&Entry> {
        let all = self.sieve(id).endings.iter().map(|ending| &ending.entry);
        all.filter(|ending| Signature::signer_of(ending) == signer).collect()
    }

    /// The endings that end the writes with these names. Those of an expiring type have a `life`.
    pub(super) fn endings_of(
        &mut self,
        id: &TypeId,
        mut ended: Dots,
        life: Option<Life>,
        signer: Option<&[u8; 8]>,
    ) -> Vec<Slot> {
        if !ended.is_empty() && !self.is_flash_full {
            let takes_large = self.random.random_ratio(1, LARGE_ODDS);
            let mut earlier = self.endings_by(id, signer);
            earlier.retain(|it| {
                it.life
                    .zip(life)
                    .is_none_or(|(old, new)| (new.born..=new.deadline).contains(&old.deadline))
            });
            absorb(&mut ended, &earlier, takes_large);
        }
        let changes = self.next_ending_count(id, signer);
        let most = match self.is_flash_full {
            true => MAX_RANGES_ON_FULL_FLASH,
            false if fits(&ended) => usize::MAX,
            false => MAX_RANGES,
        };
        let ending = |piece| {
            let (dot, plain) =
                (self.next_dot(id, signer), Entry::relayed("", Content::ending(piece)));
            Slot::new(Entry { dot, changes, life, firsthand: true, ..plain })
        };
        ended.pieces(most).map(ending).collect()
    }

    /// The names of a type's endings, as a peer is told them.
    pub fn ending_dots(&self, id: &TypeId) -> Dots {
        let live = self.sieve(id).endings.iter().filter(|ending| ending.is_live());
        live.map(|ending| ending.entry.dot).collect::<Vec<_>>().into()
    }

    /// Those of a peer's endings that this node neither holds nor has seen absorbed.
    pub fn lacking_endings(&self, id: &TypeId, theirs: &Dots) -> Dots {
        let endings = self.sieve(id).endings;
        let held: Vec<Dot> = endings.iter().map(|ending| ending.entry.dot).collect();
        let mut lacking = theirs.without(&held.into());
        // A thief's ending can name another signer's, and does not absorb that.
        for ending in endings.iter().filter(|_| !self.is_protected(id)) {
            lacking = lacking.without(dots(&ending.entry));
        }
        lacking
    }

    /// Forgets a large ending early, if all of them together are past their room.
    pub(super) fn trim_endings(&mut self, now: Millis) {
        if self.all_tables().map(Table::ending_bytes).sum::<usize>() <= self.limits.endings() {
            return;
        }
        let is_open_to_it =
            |table: &&Table| table.id().kind() == Kind::Multiwriter && self.may_end_in(table.id());
        let Some(table) =
            self.all_tables().filter(is_open_to_it).max_by_key(|table| table.ending_bytes())
        else {
            return;
        };
        let (id, signer) = (
            table.id().clone(),
            self.rules(table.id()).and(self.trust.identity.as_ref()).map(|it| it.signer()),
        );
        let large = self
            .endings_by(&id, signer.as_ref())
            .into_iter()
            .filter(|it| dots(it).ranges() >= CLOSED);
        let oldest =
            large.min_by_key(|ending| (ending.changes, ending.dot)).map(|ending| ending.dot);
        self.end(&id, Vec::from_iter(oldest), now);
    }

    /// Hides the endings of an expiring type whose time has run out, and forgets them later.
    pub(super) fn expire_endings(&mut self, id: &TypeId, now: Millis) {
        let mut endings = self.sieve(id).endings.to_vec();
        for ending in endings.iter_mut().filter(|ending| ending.entry.expired(now)) {
            ending.visibility = super::Visibility::Hidden;
        }
        endings.retain(|ending| ending.due().is_none_or(|due| due > now));
        self.set_endings(id, endings);
    }
}
