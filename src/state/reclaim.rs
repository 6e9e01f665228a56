//! Taking away what a drop or a purge has ended, and listing whatever of it nobody had seen.

use std::sync::Arc;

use super::builtin::{Builtin, pack, unpack};
use super::lineage::{Lineage, MAX_GENERATION};
use super::trust::{self, Guard, Seal};
use super::{Cause, Change, Entry, Gone, Key, Keys, Kind, Millis, Slot, State, Table, TypeId};
use crate::binary::Reader;
use crate::control::OPERATOR;
use crate::error::{Error, Result, exit};

/// Why an older program's entry is turned down.
pub(crate) const GONE: &str = "it counts as dropped or purged: upgrade the node that has it";
pub(crate) const RECORDS_FULL: &str =
    "the records of dropped and purged types are filling their room; raise option max_state_kib";
/// How long, and for how many roll calls, a node remembers that a drop or a purge is coming.
const NOTICE: Millis = 2 * 60 * 1000;
const MAX_NOTICES: usize = 64;
/// How far roll calls can take a protected type's generation past its signed records.
const MAX_UNSIGNED_LEAD: u64 = 16;
/// A node that sees more keys change before the drop arrives counts as absent.
const MAX_CHANGED: usize = 4096;
/// The most values, and the most of its own markers, that one sweep lists as conflicts.
const MAX_LISTED: [usize; 2] = [256, 32];

/// What this node has told the one that asked.
pub(crate) enum Consent {
    None,
    /// To this purge.
    Purge(Arc<Gone>),
    /// To a drop that names this witness, of all but the keys that have changed since.
    Drop([u8; 4], Keys),
}

struct Notice {
    id: TypeId,
    /// What its writes have from now on, so that they are spared.
    generation: u64,
    consent: Consent,
    until: Millis,
}

#[derive(Default)]
pub(super) struct Reclaimed {
    /// In order, each with its [`Gone::top`].
    records: Vec<(TypeId, Arc<Gone>, u64)>,
    notices: Vec<Notice>,
    swept: Vec<(TypeId, usize)>,
}

impl Reclaimed {
    fn position(&self, id: &TypeId) -> std::result::Result<usize, usize> {
        self.records.binary_search_by(|record| record.0.cmp(id))
    }

    pub fn note_change(&mut self, id: &TypeId, key: &Key) {
        for notice in self.notices.iter_mut().filter(|notice| notice.id == *id) {
            if let Consent::Drop(_, changed) = &mut notice.consent
                && changed.add(key)
                && changed.len() > MAX_CHANGED
            {
                notice.consent = Consent::None;
            }
        }
    }

    pub fn expire(&mut self, now: Millis) {
        self.notices.retain(|notice| now < notice.until);
    }
}

/// The set that a record holds.
fn stored(record: &Slot) -> Option<Gone> {
    unpack(record).map_or(Some(Gone::default()), |bytes| Gone::decode(&mut Reader(&bytes)).ok())
}

/// Whether a slot that is gone was known to whoever ended it, or has no say.
fn is_accounted_for(
    (table, key, slot): (&Table, &str, &Slot),
    gone: &Gone,
    consents: &[&Consent],
) -> bool {
    let names = |witness: &[u8; 4]| gone.witnesses.chunks(4).any(|named| named == witness);
    let is_marker = slot.entry.content.value().is_none();
    if OPERATOR && !gone.has(key, &slot.entry) {
        return is_marker && !slot.is_own();
    }
    (is_marker && (gone.is_total() || !slot.is_own()))
        || names(&table.witness())
        || consents.iter().any(|consent| match consent {
            Consent::None => false,
            Consent::Purge(plan) => is_marker && plan.has(key, &slot.entry),
            Consent::Drop(witness, changed) => names(witness) && !changed.contains(key),
        })
}

impl Table {
    /// Stands for all that it holds, in [`Gone::witnesses`].
    pub(crate) fn witness(&self) -> [u8; 4] {
        (self.digest() as u32).to_be_bytes()
    }
}

impl Entry {
    pub(crate) fn has_lineage(&self) -> bool {
        Lineage::of(self).is_known()
    }

    /// Whether its lineage names every run whose write it has replaced.
    pub(crate) fn has_whole_lineage(&self) -> bool {
        Lineage::of(self).is_whole()
    }
}

impl State {
    pub(crate) fn gone(&self, id: &TypeId) -> Option<&Arc<Gone>> {
        self.reclaimed.position(id).ok().map(|index| &self.reclaimed.records[index].1)
    }

    /// Whether a drop or a purge has ended the entry.
    #[doc(hidden)]
    pub fn is_gone(&self, id: &TypeId, key: &str, entry: &Entry) -> bool {
        self.gone(id).is_some_and(|gone| gone.has(key, entry))
    }

    /// The same, or whether it does not count by the policy.
    #[doc(hidden)]
    pub fn excludes(&self, id: &TypeId, key: &str, entry: &Entry) -> bool {
        self.gone(id).is_some_and(|gone| gone.excludes(key, entry))
    }

    /// Of a new write.
    pub(super) fn generation(&self, id: &TypeId) -> u64 {
        let Reclaimed { records, notices, .. } = &self.reclaimed;
        let top = self.reclaimed.position(id).map_or(0, |index| records[index].2);
        notices.iter().filter(|notice| notice.id == *id).fold(top, |top, n| top.max(n.generation))
    }

    /// The first that no write has, as far as this node knows.
    pub(crate) fn next_generation(&self, id: &TypeId) -> Result<u64> {
        let held = self.table(id).into_iter().flat_map(Table::slots);
        let held = held.map(|(_, slot)| Lineage::of(&slot.entry).generation);
        let next = held.fold(self.generation(id), u64::max) + 1;
        let spent = || Error::input(format!("{id} has been dropped too often: use another name"));
        Some(next).filter(|next| *next <= MAX_GENERATION).ok_or_else(spent)
    }

    /// Notes that a drop or a purge is coming.
    pub(crate) fn expect(&mut self, id: &TypeId, generation: u64, consent: Consent, now: Millis) {
        // Anyone can ask, and must not use up a protected type's generations.
        let most = self.guard(id).and(self.gone(id)).map(|gone| gone.top() + MAX_UNSIGNED_LEAD);
        let generation = generation.min(MAX_GENERATION).min(most.unwrap_or(generation));
        let notices = &mut self.reclaimed.notices;
        if notices.len() >= MAX_NOTICES {
            notices.remove(0);
        }
        notices.push(Notice { id: id.clone(), generation, consent, until: now + NOTICE });
    }

    /// Ends those writes, here and on every node.
    pub(crate) fn end(&mut self, id: &TypeId, gone: &Gone, now: Millis) -> Result<()> {
        let (key, all) = match self.trust.identity.as_ref().filter(|_| self.guard(id).is_some()) {
            // It stands by itself, since a revocation may take it back.
            Some(own) => (format!("{}/{}", id.path(), &own.public[..16]), None),
            None => (id.path(), Some(gone.join(self.gone(id).map_or(gone, |known| known)))),
        };
        let key = if all.is_none() { format!("{key}.{}", self.draw()) } else { key };
        let record = pack(&all.as_ref().unwrap_or(gone).encode());
        self.post(Builtin::Gone, &key, Some(&record), now).map_err(|error| match error.code {
            exit::FORBIDDEN => error,
            _ => Error::input(RECORDS_FULL),
        })
    }

    /// The types that have been swept since the last call, each with the number of values that went
    /// although they may never have been seen elsewhere.
    pub(crate) fn take_swept(&mut self) -> Vec<(TypeId, usize)> {
        std::mem::take(&mut self.reclaimed.swept)
    }

    /// The keys of a type's records: one that all share, or one for each signed drop and purge.
    pub(crate) fn records_of(&self, id: &TypeId) -> Vec<(&Key, &Slot)> {
        let all = self.builtin(Builtin::Gone).starting_with(id.path());
        all.filter(|(key, _)| TypeId::from_path(key).as_ref() == Some(id)).collect()
    }

    /// Makes that a type's set, and returns whether it had another.
    fn set_gone(&mut self, id: &TypeId, gone: Gone) -> bool {
        let index = self.reclaimed.position(id).unwrap_or_else(|index| {
            self.reclaimed.records.insert(index, (id.clone(), Arc::default(), 0));
            index
        });
        let (_, known, top) = &mut self.reclaimed.records[index];
        let is_news = gone != **known;
        if is_news {
            (*top, *known) = (gone.top(), Arc::new(gone));
        }
        is_news
    }

    pub(super) fn guarded(&self) -> Vec<TypeId> {
        let records = self.reclaimed.records.iter().filter(|record| record.1.guard.is_some());
        records.map(|record| record.0.clone()).collect()
    }

    /// The same with a guard. What is gone then follows from the records that count.
    pub(super) fn set_guard(&mut self, id: &TypeId, guard: Option<Guard>) -> bool {
        let mut gone = match (&guard, self.gone(id)) {
            (None, None) => return false,
            (None, Some(known)) => Gone::clone(known),
            (Some(_), _) => Gone::default(),
        };
        let judge =
            self.guard(&Builtin::Gone.into()).filter(|_| guard.is_some() && !id.is_builtin());
        for (key, slot) in self.records_of(id) {
            let is_checked = Seal::of(&slot.entry).is_some_and(|seal| seal.is_checked);
            let verdict = judge.and_then(|judge| judge.judge(key, &slot.entry).ok());
            if verdict.is_some_and(|signer| signer.is_none() || is_checked) {
                gone = gone.join(&stored(slot).unwrap_or_default());
            }
        }
        gone.guard = guard;
        self.set_gone(id, gone)
    }

    /// Adds the record under a key to what is known. Returns its type if that was news, and what
    /// the key has to hold if it lacks something.
    fn read_record(&mut self, key: &str) -> Option<(Option<TypeId>, Option<Arc<Gone>>)> {
        let id = TypeId::from_path(key).filter(|id| id.is_reclaimable() && !self.is_older)?;
        let slot = self.builtin(Builtin::Gone).get(key)?;
        if self.guard(&id).is_some() {
            self.trust.dropper = trust::successor(&Builtin::Gone.into(), key, &slot.entry);
            self.trust.is_stale = true;
            return None;
        }
        let stored = stored(slot)?;
        let all = self.gone(&id).map_or(&stored, |known| known).join(&stored);
        let is_lacking = all != stored && !self.is_protected(&id) && key == id.path();
        let is_news = self.set_gone(&id, all);
        let lacking = self.gone(&id).filter(|_| is_lacking).cloned();
        Some((is_news.then_some(id), lacking))
    }

    /// Reads the records and the policy that have just been loaded.
    pub(crate) fn read_records(&mut self) {
        let keys = self.builtin(Builtin::Gone).slots().map(|(key, _)| key.clone());
        keys.collect::<Vec<_>>().iter().for_each(|key| drop(self.read_record(key)));
        if OPERATOR {
            self.read_policy();
        }
    }

    /// Acts on a record that has changed. Of two rivals one key keeps one, so both are written again.
    pub(super) fn follow_record(&mut self, key: &str, now: Millis) {
        let Some((news, lacking)) = self.read_record(key) else { return self.follow_policy(now) };
        news.inspect(|id| self.sweep(id, now));
        // Without room, other nodes still have each part.
        let _ = lacking.map(|all| self.post(Builtin::Gone, key, Some(&pack(&all.encode())), now));
    }

    /// Takes away the slots that are gone.
    pub(crate) fn sweep(&mut self, id: &TypeId, now: Millis) {
        let (mut keys, mut unseen, mut losers) = (Vec::new(), Vec::new(), Vec::new());
        if let Some((table, gone)) = self.table(id).zip(self.gone(id)) {
            let is_listed = id.kind() == Kind::Multiwriter && !id.is_builtin();
            let mut consents = Vec::new();
            for notice in self.reclaimed.notices.iter().filter(|notice| notice.id == *id) {
                // Another purge can end the same marker, and spare the value that it has removed.
                if !matches!(&notice.consent, Consent::Purge(plan) if !gone.includes(plan)) {
                    consents.push(&notice.consent);
                }
            }
            for (key, slot) in table.slots().filter(|(key, slot)| gone.excludes(key, &slot.entry)) {
                keys.push(key.clone());
                if is_listed && !is_accounted_for((table, key, slot), gone, &consents) {
                    unseen.push(key.clone());
                } else if is_listed && slot.entry.content.value().is_none() {
                    losers.extend(gone.leaves_of(&slot.entry));
                }
            }
        }
        let lost = self.list_unseen(id, &unseen, now);
        if !id.is_builtin() && self.guard(id).is_some() {
            self.keep_dropped(id, &keys, now);
        }
        for key in keys {
            let earlier = self.set(id, &key, None).map(|slot| slot.entry);
            if let Some(entry) = earlier.filter(|entry| entry.content.value().is_some()) {
                self.table_mut(id).changed = Some(now);
                let (id, replaced) = (id.clone(), Some(Box::new(entry)));
                self.changes.push(Change {
                    id,
                    key,
                    cause: Cause::Upkeep,
                    visible: true,
                    replaced,
                });
            }
        }
        self.tables.retain(|table| table.bytes() > 0);
        self.reclaimed.swept.push((id.clone(), lost));
        // Only some copies of a marker name a rival that lost. Without room, it can come back.
        if !losers.is_empty() && !self.is_protected(id) {
            let _ = self.end(id, &Gone::just(losers), now);
        }
    }

    /// Lists the first of them, this node's own before the others. Returns the number of values.
    fn list_unseen(&mut self, id: &TypeId, keys: &[Key], now: Millis) -> usize {
        let mut counts = [0, 0];
        for own in [true, false] {
            for key in keys {
                let Some(slot) = self.slot(id, key).filter(|s| s.is_own() == own) else { continue };
                let entry = slot.entry.clone();
                let sort = usize::from(entry.content.value().is_none());
                counts[sort] += 1;
                if counts[sort] <= MAX_LISTED[sort] {
                    self.list_conflict(id, key, &entry, None, now);
                } else {
                    self.list_overflow(id, now);
                }
            }
        }
        counts[0]
    }
}
