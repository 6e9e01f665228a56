//! Reading the messages by which two nodes find out where their states differ.

use super::{Inbox, MAX_SHORT};
use crate::codec::binary::{Reader, hash_with};
use crate::entry::{Builtin, Dot, Key, Kind, TypeId};
use crate::error::Result;
use crate::state::{KeyRange, Table, Writer};
use crate::sync::exchange::outbox::{Form, Task};
use crate::sync::shortage;

impl Inbox<'_> {
    pub(super) fn summary(&mut self, mut body: Reader<'_>) -> Result<()> {
        self.report.summary = true;
        let mut unnamed: Vec<TypeId> = self
            .state
            .tables
            .all()
            .filter(|table| table.is_compared())
            .map(Table::id)
            .filter(|id| !id.is_builtin())
            .cloned()
            .collect();
        // Built-in types are compared first, since the policy says which writes to the other types count.
        let mut builtin = [0; Builtin::ALL.len()];
        let mut named = body.clone();
        while !named.is_empty() {
            let (id, digest) = (TypeId::decode(&mut named), named.word()?);
            if let Some(which) = id.ok().and_then(|id| Builtin::of(&id)) {
                builtin[which as usize] = digest;
            }
        }
        for (which, digest) in Builtin::ALL.into_iter().zip(builtin) {
            if self.state.tables.builtin(which).digest() != digest {
                self.compare_type(which.into(), digest);
            }
        }
        while !body.is_empty() {
            let (id, digest) = (TypeId::decode(&mut body), body.word()?);
            match id {
                Ok(id) if id.is_builtin() => {}
                Ok(id) => {
                    if let Ok(index) = unnamed.binary_search(&id) {
                        unnamed.remove(index);
                    }
                    if self.state.tables.get(&id).map_or(0, Table::digest) != digest {
                        self.compare_type(id, digest);
                    }
                }
                Err(error) => self.reject(error),
            }
        }
        for id in unnamed {
            self.compare_type(id, 0);
        }
        Ok(())
    }

    /// Compares a type that differs. It is skipped if the last comparison was in vain for lack of room,
    /// and neither side's entries or room have changed since.
    pub(super) fn compare_type(&mut self, id: TypeId, theirs: u64) {
        if !self.state.room.shares(&id, &self.peer.keeps) {
            return;
        }
        let own = self.context.shortages.types().find(|short| **short == id);
        let told = self.outbox.rooms.iter().find(|(known, _)| *known == id).map(|told| told.1);
        // Only the room's order of magnitude counts, since other types make it vary all the time.
        let rooms = [own.map(|id| shortage::room(self.state, id)), told];
        if rooms != [None; 2] && self.outbox.tried.len() < 2 * MAX_SHORT {
            let rooms = rooms.map(|room| room.map_or(0, |room| 1 + room.leading_zeros() as u8));
            let mark =
                hash_with(theirs, self.state.tables.get(&id).map_or(0, Table::digest), &rooms);
            self.outbox.tried.push(mark);
            if self.context.futile.contains(&mark) {
                self.outbox.withheld |= told.is_some();
                return;
            }
        }
        self.compare(id, KeyRange::default(), theirs);
    }

    /// Compares a range of keys, unless this node has no room for the type anyway.
    pub(super) fn compare(&mut self, id: TypeId, span: KeyRange, digest: u64) {
        match self.state.room.check(&self.state.tables, &id, 0, Writer::Peer) {
            // The peer may have only the endings of a type that was dropped.
            Err(error) if digest != 0 && span != KeyRange::default() => {
                self.lack_room(&id, 0);
                self.reject(error.about(&id.to_string()));
            }
            _ => self.outbox.add(Task::Compare(id, span, digest)),
        }
    }

    /// Queues this node's other writes to the multiwriter keys that the peer has `listed`.
    pub(super) fn send_unlisted(&mut self, id: &TypeId, listed: &[(Key, Dot)]) {
        let Some(table) = self.state.tables.get(id).filter(|_| id.kind() == Kind::Multiwriter)
        else {
            return;
        };
        for (key, dot) in listed {
            for (index, slot) in table.writes().of(key).enumerate() {
                if slot.is_live() && slot.entry.dot != *dot {
                    // The peer sends its rivals after the list, and may hold these rivals already.
                    self.outbox.queue(
                        id,
                        key,
                        &slot.entry,
                        if index == 0 { Form::Full } else { Form::Bare },
                    );
                }
            }
        }
    }

    /// Notes a lack of room, and tells the peer before it sends more.
    pub(super) fn lack_room(&mut self, id: &TypeId, needed: usize) {
        let short = &mut self.report.short;
        if let Some((_, least)) = short.iter_mut().find(|(known, _)| known == id) {
            *least = needed.min(*least);
        } else if short.len() < MAX_SHORT {
            short.push((id.clone(), needed));
            self.outbox.add(Task::Room(id.clone()));
        }
    }
}
