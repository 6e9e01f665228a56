//! Entries of protected types that another signer has replaced, removed or dropped. If that one is
//! revoked, they come back. They never leave the node.

use super::seal::{self, Seal};
use crate::binary::Reader;
use crate::state::builtin::{pack, unpack};
use crate::state::lineage::Version;
use crate::state::{
    Builtin, Cause, Entry, Key, Kind, Life, Millis, RECORD_GRACE, REWRITES, Slot, State, TypeId,
    record,
};

/// The most entries that are kept of one drop.
const MAX_DROPPED: usize = 512;

/// The signer and the leaf of what has taken an entry's place. Zeros once that is dealt with.
pub(crate) type Successor = [u8; 24];

pub(in crate::state) fn successor(id: &TypeId, key: &str, entry: &Entry) -> Successor {
    let mut by = Successor::default();
    if let Some(seal) = Seal::of(entry) {
        by[..8].copy_from_slice(seal.signer);
        by[8..].copy_from_slice(&seal::leaf(&id.path(), key, entry));
    }
    by
}

pub(super) struct Displaced {
    by: Successor,
    pub key: Key,
    pub slot: Slot,
}

fn shelf(id: &TypeId) -> Builtin {
    if id.kind() == Kind::Expiring { Builtin::DisplacedExpiring } else { Builtin::Displaced }
}

impl State {
    /// Keeps what a key holds, if `entry` is another signer's.
    pub(in crate::state) fn note_displacing(
        &mut self,
        id: &TypeId,
        key: &str,
        entry: &Entry,
        now: Millis,
    ) {
        let signer = |entry| Seal::of(entry).map(|seal| *seal.signer);
        let held = self
            .slot(id, key)
            .filter(|held| !held.is_leftover() && signer(&held.entry) != signer(entry));
        if let Some(held) = held.cloned() {
            self.keep_displaced(id, key, &held, &successor(id, key, entry), now);
        }
    }

    /// Keeps the first of the entries that another signer's drop or purge is about to take, its own first.
    pub(in crate::state) fn keep_dropped(&mut self, id: &TypeId, keys: &[Key], now: Millis) {
        let (by, mut count) = (self.trust.dropper, 0);
        let own = self.trust.identity.as_ref().map_or("", |own| &own.public);
        if own.starts_with(&hex::encode(&by[..8])) {
            return;
        }
        for is_own in [true, false] {
            for key in keys {
                let slot = self.slot(id, key).filter(|slot| {
                    !slot.is_leftover()
                        && slot.is_own() == is_own
                        && Seal::of(&slot.entry).is_none_or(|seal| seal.signer[..] != by[..8])
                        && self.is_gone(id, key, &slot.entry)
                });
                if let (Some(slot), ..MAX_DROPPED) = (slot.cloned(), count) {
                    self.keep_displaced(id, key, &slot, &by, now);
                    count += 1;
                }
            }
        }
    }

    /// Keeps two for each key: the last of this node's own, and the last of another's.
    fn keep_displaced(&mut self, id: &TypeId, key: &str, slot: &Slot, by: &Successor, now: Millis) {
        let label = seal::hash(b'd', [&id.path(), "/", key].concat().as_bytes());
        let mut bytes = [&[slot.is_own().into()], &label[..7]].concat();
        let (table, own_place) = (self.builtin(shelf(id)), hex::encode(&bytes));
        let begins = |held: &Slot, start: &str| {
            held.entry.content.value().is_some_and(|value| value.text()[1..].starts_with(start))
        };
        let mut place = table.slots().find(|(_, held)| begins(held, &own_place));
        if place.is_none() && slot.entry.life.is_none() && table.bytes() > self.limits.builtin() / 4
        {
            // Any one makes way, but this node's own only for its own.
            let others = table
                .slots()
                .skip(usize::from(u16::from_be_bytes([label[8], label[9]])) % table.len());
            place =
                others.chain(table.slots()).find(|(_, held)| slot.is_own() || begins(held, "00"));
            if place.is_none() {
                return;
            }
        }
        let place = place.map_or(own_place, |(place, _)| place.to_string());
        bytes.extend(by);
        id.encode(&mut bytes);
        // Once it has expired, it still stands against what it has replaced.
        let life = slot.entry.life.map(|life| Life::new(life.born, life.horizon + RECORD_GRACE));
        record::encode(&mut bytes, key, &slot.entry, true, life.map_or(0, |life| life.born));
        // One that is too large is still on the nodes that its successor has not reached.
        let _ = self.post_for(shelf(id), &place, Some(&pack(&bytes)), life, now);
    }

    pub(super) fn displaced(&self, id: &TypeId) -> Vec<Displaced> {
        let read = |held: &Slot| {
            let bytes = unpack(held)?;
            let mut input = Reader(&bytes);
            let (label, by) = (input.array::<8>().ok()?, input.array().ok()?);
            TypeId::decode(&mut input).ok().filter(|of| of == id)?;
            let born = held.entry.life.map_or(0, |life| life.born);
            let mut decoder = record::Decoder::of_own_files(id.kind(), born);
            let (key, entry) = decoder.decode(input.bytes().ok()?).ok()?;
            Some(Displaced {
                by,
                key,
                slot: Slot { claim: (label[0] == 1).then_some(REWRITES), ..Slot::new(entry) },
            })
        };
        // Release 0.1.1 takes this type from any peer, with whatever that says of signatures.
        let own = self.builtin(shelf(id)).slots().filter(|(_, held)| held.is_own());
        own.filter_map(|(_, held)| read(held)).collect()
    }

    /// Brings back what wins again. What cannot, although its successor no longer counts, is a conflict.
    pub(super) fn restore_displaced(&mut self, id: &TypeId, now: Millis) {
        let Some(gone) = self.gone(id).cloned() else { return };
        let Some(guard) = &gone.guard else { return };
        let (is_full, mut struck) =
            (self.builtin(shelf(id)).bytes() > self.limits.builtin() / 5, 0);
        for displaced in self.displaced(id) {
            let Displaced { by, key, slot } = &displaced;
            if guard.judge(key, &slot.entry).is_err() {
                continue;
            }
            if self.slot(id, key).is_none_or(|held| held.entry.rank() < slot.entry.rank()) {
                if !slot.entry.expired(now) {
                    self.bring_back(id, &displaced, now);
                } else if !gone.has(key, &slot.entry) {
                    self.bring_back_expired(id, &displaced, now);
                }
            }
            let (signer, leaf) = by.split_at(8);
            let is_struck = guard.strikes(signer, &|| leaf.try_into().unwrap_or_default());
            if id.kind() == Kind::Expiring {
                self.repeat_displaced(id, displaced, is_struck, now);
            } else if is_struck {
                self.list_displaced(id, &displaced, now);
                struck += 1;
            }
        }
        // There may have been more than it kept.
        if struck >= if is_full { 1 } else { MAX_DROPPED } {
            self.list_overflow(id, now);
        }
    }

    /// Merges an entry again, with its claim. Without room it stays displaced.
    fn bring_back(&mut self, id: &TypeId, Displaced { key, slot, .. }: &Displaced, now: Millis) {
        let _ = self.merge(id, key, slot.entry.clone(), Cause::Rewrite, now);
        let back = self.slot(id, key).filter(|held| held.entry.rank() == slot.entry.rank());
        if let Some(back) = back.cloned() {
            self.restore(id, key, Slot { claim: slot.claim, ..back });
        }
    }

    /// Puts back the record of an entry that has expired meanwhile.
    fn bring_back_expired(&mut self, id: &TypeId, displaced: &Displaced, now: Millis) {
        let (key, mut record) = (&displaced.key, Slot::new(displaced.slot.entry.clone()));
        record.hide(now);
        if self.slot(id, key).is_some_and(|held| held.is_own() && held.is_live()) {
            // After a drop, a later write can have the lower rank. A record needs no room.
            let _ = self.keep_higher(id, key, record.entry, (Cause::Expiry, ""), now);
        } else {
            self.replace(id, key, record, Cause::Expiry, now);
        }
    }

    /// Repeats this node's expiring write above an earlier one, which has won while this one was away, or
    /// while the counter was at its limit.
    fn repeat_displaced(
        &mut self,
        id: &TypeId,
        displaced: Displaced,
        is_struck: bool,
        now: Millis,
    ) {
        let Displaced { by, key, slot } = displaced;
        let held = self.slot(id, &key).filter(|held| !held.is_own()).cloned();
        if let Some(Slot { entry: held, .. }) = held
            && slot.is_own()
            && !slot.entry.expired(now)
            && held.rank() > slot.entry.rank()
            && (is_struck || by == successor(id, &key, &held))
            && self.defends(&Version::of(&slot.entry), &Version::of(&held), now)
        {
            self.replace(id, &key, slot, Cause::Rewrite, now);
            let _ = self.keep_higher(id, &key, held, (Cause::Rewrite, ""), now);
        }
    }

    /// Lists a multiwriter entry whose successor no longer counts as a conflict.
    fn list_displaced(
        &mut self,
        id: &TypeId,
        Displaced { by, key, slot }: &Displaced,
        now: Millis,
    ) {
        // An entry of that signer's that was kept has replaced it, unless another revocation strikes
        // that too.
        let held = self.slot(id, key).map(|held| &held.entry);
        let heir = held.map(|held| successor(id, key, held));
        let heir = heir.filter(|heir| heir.starts_with(&by[..8]));
        // One that is back shows as no conflict, unless a write over the thief's is still to come.
        let is_back = held.is_some_and(|held| held.content.hash() == slot.entry.content.hash());
        if heir.is_none() && (slot.is_own() || !is_back) {
            self.list_conflict(id, key, &slot.entry, None, now);
        }
        self.keep_displaced(id, key, slot, &heir.unwrap_or_default(), now);
    }
}
