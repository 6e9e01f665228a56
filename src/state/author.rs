//! Making the entries of a write on this node: their dots, their counters and their endings.

use std::rc::Rc;

use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};

use super::incarnations::Incarnations;
use super::table::Table;
use super::tables::Tables;
use super::write::{Rewrite, Values, Write};
use super::writes_by_key::live_weight;
use super::{combine, conflicts, endings, merge};
use crate::entry::limits::MAX_CHANGES;
use crate::entry::seen::Seen;
use crate::entry::{
    Content, Dot, Dots, Entry, FORTUNES, Key, KeySet, Kind, Life, Signer, Slot, Slots, TypeId, seen,
};
use crate::time::Instant;

/// This node, as the writer of entries.
pub struct Author {
    pub hostname: Rc<str>,
    /// The key of its row in the list of nodes.
    pub node_id: Key,
    /// A random number that tells this process from the node's earlier ones.
    pub process: u32,
    /// While this is set, endings are made to take as little flash as they can.
    pub is_flash_full: bool,
    /// Set when another node with the same hostname has replaced a write of this process.
    pub has_met_namesake: bool,
    pub(super) incarnations: Incarnations,
    random: StdRng,
}

impl Author {
    pub fn new(hostname: &str, seed: [u8; 32]) -> Self {
        let mut random = StdRng::from_seed(seed);
        Self {
            hostname: hostname.into(),
            node_id: Key::default(),
            process: random.next_u32(),
            is_flash_full: false,
            has_met_namesake: false,
            incarnations: Incarnations::default(),
            random,
        }
    }

    pub fn next_dot(&mut self, tables: &Tables, id: &TypeId, signer: Option<&Signer>) -> Dot {
        self.incarnations.next(id, signer, tables.endings(id).all, &mut self.random)
    }

    #[cfg(test)]
    pub fn reseed(&mut self, seed: [u8; 32]) {
        self.random = StdRng::from_seed(seed);
    }

    pub fn draw_fortune(&mut self) -> u32 {
        self.random.random_range(FORTUNES)
    }

    /// Makes the entries of a multiwriter write, and adds the writes that they replace to `write.ends`.
    /// Returns them with the bytes that those writes free. At most `tombstones` removals leave a tombstone.
    pub(super) fn multiwriter_entries(
        &mut self,
        tables: &Tables,
        write: &mut Write,
        signer: Option<&Signer>,
        mut tombstones: usize,
    ) -> (Slots, usize) {
        let id = &write.id;
        let endings = tables.endings(id);
        let conditional = write.rewrite == Rewrite::Conditional;
        // A tombstone competes with nothing, so its fortune is free to hold the order of removals.
        // That says which tombstones to give up first.
        let removal_order = u64::from(FORTUNES.start) + endings::next_counter(&endings.by(signer));
        let removal_order = removal_order.min(u64::from(FORTUNES.end - 1)) as u32;
        let mut slots = Slots::new();
        let mut ended = Vec::new();
        let mut freed = 0;
        for (key, value) in last_of_each_key(std::mem::take(&mut write.values)) {
            let loaded = tables.writes_of(id, &key);
            let add = |held, slot: &Slot| merge::merge_write(&key, held, slot.clone(), endings);
            let mut held = write.unloaded.of(&key).fold(loaded.clone(), add);
            held.retain(Slot::is_live);
            let content = Content::from(value);
            let shown = held.first().cloned();
            let is_rewritten = match write.rewrite {
                Rewrite::Never => false,
                Rewrite::ToSettle => !conflicts::rows_on(tables, id, &key).is_empty(),
                Rewrite::Always | Rewrite::Conditional => true,
            };
            let combined = tables.get(id).and_then(|table| table.combined(&key));
            if !is_rewritten && self.shows_already(combined.or(shown.as_ref()), &content) {
                continue;
            }
            let changes = held.iter().map(|it| it.entry.changes).fold(0, u64::max);
            let mut replaced = held;
            if conditional {
                let listed = conflicts::among(&key, &Vec::from_iter(&replaced));
                let listed: Vec<Dot> = listed.iter().map(|conflict| conflict.loser.dot).collect();
                replaced.retain(|it| !listed.contains(&it.entry.dot));
            }
            freed += live_weight(&key, &replaced).min(live_weight(&key, &loaded));
            // This node's displaced write ends too, or it would come back if its displacer were revoked.
            let displaced = loaded.iter().filter(|it| self.is_own_displaced(it) && !conditional);
            ended.extend(replaced.iter().chain(displaced).map(|it| it.entry.dot));

            let is_removal = matches!(content, Content::Removed);
            if is_removal && tombstones == 0 {
                // The ending alone removes the key.
                continue;
            }
            tombstones -= usize::from(is_removal);
            let fortune = if is_removal { removal_order } else { self.draw_fortune() };
            let mut entry = Entry {
                dot: self.next_dot(tables, id, signer),
                changes: MAX_CHANGES.min(changes + 1),
                fortune,
                conditional,
                modified: write.wall,
                ..self.own_entry(content, shown.as_ref())
            };
            // A conditional write stands for the whole value that its writer has read.
            let patch = write.patch_of(&key).filter(|_| !conditional);
            entry.extra = combine::log_for(&entry, patch, &replaced).map(Rc::from);
            slots.push((key, Slot { own: true, ..Slot::new(entry) }));
        }
        write.ends.add(&ended.into());
        (slots, freed)
    }

    /// Makes the entries of an expiring write. Returns them with the bytes of the entries that they replace.
    pub(super) fn expiring_entries(
        &mut self,
        tables: &Tables,
        write: &mut Write,
        signer: Option<&Signer>,
        now: Instant,
    ) -> (Slots, usize) {
        // The entries of one insert share their fortune, dot and lifetime, so that one renewal stands for all.
        let dot = self.next_dot(tables, &write.id, signer);
        let fortune = fortune_of(dot);
        let life = Some(Life::new(now, now + write.ttl));
        let mut slots = Slots::new();
        let mut freed = 0;
        for (key, value) in last_of_each_key(std::mem::take(&mut write.values)) {
            let held = tables.slot(&write.id, &key);
            if value.is_none()
                && held.is_none_or(|held| held.is_hidden() || held.entry.is_tombstone())
            {
                continue;
            }
            let mut entry = Entry { dot, fortune, life, ..self.own_entry(value.into(), held) };
            if let Some(held) = held
                && entry.respelt
                && write.rewrite == Rewrite::Never
            {
                // A refresh travels without its value, so it keeps the spelling that peers already have.
                entry.content = held.entry.content.clone();
                entry.respelt = false;
            }
            freed += held.map_or(0, |held| held.weight(&key));
            let mut slot = successor(held, entry);
            let writes =
                tables.get(&write.id).into_iter().flat_map(|table| table.writes().of(&key));
            for displaced in writes.filter(|it| it.is_displaced()) {
                outlast(&mut slot, displaced);
            }
            slots.push((key, slot));
        }
        (slots, freed)
    }

    /// Makes the endings that end these writes. The endings of an expiring type have a `life`.
    pub(super) fn endings(
        &mut self,
        tables: &Tables,
        id: &TypeId,
        mut ended: Dots,
        life: Option<Life>,
        signer: Option<&Signer>,
    ) -> Vec<Slot> {
        let mut earlier = tables.endings(id).by(signer);
        let changes = endings::next_counter(&earlier);
        if !ended.is_empty() && !self.is_flash_full {
            let takes_large = self.random.random_ratio(1, endings::LARGE_ODDS);
            if let Some(life) = life {
                // An expiring ending can only stand in for those that it outlives.
                earlier.retain(|it| {
                    it.life.is_none_or(|old| (life.born..=life.deadline).contains(&old.deadline))
                });
            }
            endings::absorb(&mut ended, &earlier, takes_large);
        }
        let piece_size = if self.is_flash_full {
            endings::MAX_RANGES_ON_FULL_FLASH
        } else {
            endings::piece_size(&ended)
        };
        let ending = |piece| {
            let dot = self.next_dot(tables, id, signer);
            Slot::new(Entry {
                dot,
                changes,
                life,
                firsthand: true,
                ..Entry::relayed("", Content::ending(piece))
            })
        };
        ended.pieces(piece_size).map(ending).collect()
    }

    /// The dots that a drop has to list, so as to end all that this node holds of a table.
    pub fn dots_to_drop(&self, table: &Table) -> Dots {
        let mut dots = Vec::new();
        for (key, slot) in table.writes().iter() {
            let entry = &slot.entry;
            if slot.is_displaced() && !self.is_own_displaced(slot) {
                continue;
            }
            match entry.kind() {
                Kind::Multiwriter => dots.push(entry.dot),
                Kind::Expiring => {
                    let mut own = Seen::of(entry).writes;
                    own.push(entry.dot);
                    own.extend(slot.buried().iter().map(|(dot, _)| dot));
                    dots.extend(own.into_iter().map(|dot| seen::under_key(dot, key)));
                }
            }
        }
        match table.id().kind() {
            Kind::Multiwriter => dots.into(),
            // An expiring entry has replaced all earlier writes of the same incarnation to its key.
            Kind::Expiring => Dots::up_to(dots),
        }
    }

    /// Notes whether `new`, which has replaced `old`, shows that another node uses this node's hostname.
    pub(super) fn check_for_namesake(&mut self, id: &TypeId, new: &Entry, old: &Entry) {
        // A namesake in the built-in list of nodes is reported by other means.
        self.has_met_namesake |= new.firsthand
            && !id.is_builtin()
            && new.author == self.hostname
            && self.incarnations.is_current(old.dot)
            && !self.incarnations.is_current(new.dot);
    }

    /// Whether this node made a write that another signer has ended. A cloned store also takes the writes
    /// of its original for its own, so the hostname has to match. A write that this process made and lost is
    /// still its own when a peer brings it back.
    fn is_own_displaced(&self, slot: &Slot) -> bool {
        let is_own = slot.own || self.incarnations.is_current(slot.entry.dot);
        slot.is_displaced() && is_own && slot.entry.author == self.hostname
    }

    fn shows_already(&self, shown: Option<&Slot>, content: &Content) -> bool {
        let Some(Slot { entry, own, .. }) = shown else { return content.value().is_none() };
        // A value with this node's hostname that its store did not write is from before a reflash. It is
        // written again, so that it stands against any later value from that time.
        let is_from_lost_store = !own && entry.firsthand && entry.author == self.hostname;
        entry.content.hash() == content.hash() && (entry.is_tombstone() || !is_from_lost_store)
    }

    fn own_entry(&self, content: Content, held: Option<&Slot>) -> Entry {
        let values = content.value().zip(held.and_then(|held| held.entry.content.value()));
        let respelt =
            values.is_some_and(|(new, old)| new.hash() == old.hash() && new.text() != old.text());
        Entry {
            author: self.hostname.clone(),
            firsthand: true,
            respelt,
            ..Entry::relayed("", content)
        }
    }
}

fn last_of_each_key(mut values: Values) -> Values {
    let mut seen = KeySet::default();
    values.reverse();
    values.retain(|(key, _)| seen.add(key));
    values.reverse();
    values
}

/// The fortune of an expiring write. It follows from the incarnation, which is random. The upper half of the
/// fortunes is left for [`State::prolong`](super::State::prolong).
pub fn fortune_of(dot: Dot) -> u32 {
    FORTUNES.start + dot.incarnation as u32 % (FORTUNES.end / 2)
}

/// Makes `entry` this node's next write to an expiring key, which now has the slot `held`.
pub fn successor(held: Option<&Slot>, entry: Entry) -> Slot {
    let mut slot = Slot { own: true, ..Slot::new(entry) };
    if let Some(held) = held {
        slot.entry.follow(&held.entry);
        let (new, old) = (slot.entry.dot, held.entry.dot);
        let changes = held.entry.changes + u64::from(new.number.saturating_sub(old.number));
        if new.incarnation == old.incarnation
            && (slot.entry.changes..MAX_CHANGES).contains(&changes)
        {
            // So the rank follows from any earlier write of this incarnation, and a renewal need not carry it.
            slot.entry.changes = changes;
        }
        Seen::after(&held.entry, &slot.entry).attach(&mut slot.entry);
        slot.succeed(held);
    }
    slot
}

/// Makes a new expiring write stand against one that is displaced, in case a revocation brings that back.
fn outlast(slot: &mut Slot, displaced: &Slot) {
    if slot.entry.rank() < displaced.entry.rank() {
        slot.entry.follow(&displaced.entry);
    }
    if let (Some(life), Some(old)) = (&mut slot.entry.life, displaced.entry.life) {
        life.horizon = life.horizon.max(old.horizon);
    }
}
