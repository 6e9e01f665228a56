//! Reading the messages that carry entries.

use super::{Inbox, MAX_LISTED};
use crate::codec::binary::{Reader, hash};
use crate::entry::limits::MAX_VALUE;
use crate::entry::{Cause, Content, Dot, Dots, Entry, Key, Kind, TypeId, Value, record};
use crate::error::{Error, Result};
use crate::state::arrival::NoRoom;
use crate::state::merge::Fate;
use crate::state::{Outcome, endings};
use crate::sync::exchange::outbox::{Form, Task, dot_of};
use crate::sync::exchange::renewal::{Renewal, Renewed};
use crate::sync::wire::message::tag;
use crate::sync::wire::patch;

/// How many keys one `WANT` names, so that it always fits a frame.
const WANTED: usize = 128;

/// The most bytes of values that are patched for one input. A patch of a few bytes can yield the largest
/// value.
const MAX_PATCHED: usize = 2 << 20;

impl Inbox<'_> {
    /// Merges records, skipping bad ones. For a `LIST`, it returns the keys and dots of those that have
    /// not ended, since a peer that holds an ended write lacks the key.
    pub(super) fn entries(
        &mut self,
        id: &TypeId,
        mut body: Reader<'_>,
        tag: u8,
    ) -> Result<Vec<(Key, Dot)>> {
        let (is_list, patches) = (tag == tag::LIST, tag == tag::PATCHES);
        let mut decoder = record::Decoder::new(id.kind(), self.now);
        let (mut listed, mut wanted) = (Vec::new(), Vec::new());
        let mut records = 0;
        while !body.is_empty() {
            records += 1;
            if is_list && records > MAX_LISTED {
                return Err(Error::protocol("a list is past the limit"));
            }
            let (record, patch) = (body.bytes()?, patches.then(|| body.bytes()).transpose()?);
            let merged = decoder.decode(record).and_then(|(key, entry)| {
                let dot = entry.dot;
                if is_list && self.state.tables.endings(id).fate(&key, &entry) == Fate::Live {
                    listed.push((key.clone(), dot));
                }
                if self.entry(id, &key, entry, patch)? {
                    wanted.push((key, dot));
                }
                Ok(())
            });
            if let Err(error) = merged {
                self.reject(error.about(&id.to_string()));
            }
        }
        self.want(id, &wanted);
        Ok(listed)
    }

    /// Renews the entries that this node holds. If they are not the sender's, it asks for them.
    pub(super) fn renewal(&mut self, renewal: &Renewal<'_>) -> Result<()> {
        let mut found = Vec::new();
        for table in self.state.tables.visible() {
            let id = table.id();
            let is_open = self.context.only.is_none_or(|only| only == id)
                && self.report.patched < MAX_PATCHED;
            if id.kind() == Kind::Expiring && renewal.is_for(id) && is_open {
                let renewed = renewal.apply(table)?;
                self.report.patched += renewed.cost;
                found.push((id.clone(), renewed));
            }
        }
        for (id, Renewed { entries, mut wanted, .. }) in found {
            for (key, entry) in entries {
                match self.entry(&id, &key, entry, None) {
                    Ok(is_wanted) => wanted.extend(is_wanted.then(|| (key, Dot::default()))),
                    Err(error) => self.reject(error.about(&id.to_string())),
                }
            }
            self.want(&id, &wanted);
        }
        Ok(())
    }

    fn want(&mut self, id: &TypeId, wanted: &[(Key, Dot)]) {
        for writes in wanted.chunks(WANTED) {
            self.outbox.add(Task::Want(id.clone(), writes.to_vec()));
        }
    }

    /// The peer's endings of a type that this node lacks. Until it has them it takes no write of the type, which
    /// could otherwise stand beside the write that it replaced. A protected type does not wait, because this node
    /// may refuse some signers' endings for good.
    fn lacking_endings(&self, id: &TypeId) -> Option<Dots> {
        let (of, dots) = self.lacking.as_ref()?;
        (of == id && !dots.is_empty() && !self.state.tables.is_protected(id)).then(|| dots.clone())
    }

    /// Whether to ask again for a write that has come before the `lacking` endings.
    fn is_worth_asking_for(
        &mut self,
        id: &TypeId,
        key: &Key,
        entry: &Entry,
        lacking: &Dots,
    ) -> bool {
        // If the endings were asked for and something was then turned down, asking would never end.
        let were_refused =
            self.report.rejected > 0 && lacking.without(&self.outbox.wanted_endings).is_empty();
        let is_held =
            id.kind() == Kind::Multiwriter && self.state.tables.find(id, key, entry.dot).is_some();
        if were_refused || is_held {
            return false;
        }
        if self.asks_again {
            // The endings may be too large for the channel. Asked for again with the write, they come before it.
            self.outbox.wanted_endings = self.outbox.wanted_endings.without(lacking);
        }
        true
    }

    /// Merges one entry, and returns whether it has to be asked for.
    fn entry(
        &mut self,
        id: &TypeId,
        key: &Key,
        mut entry: Entry,
        patch: Option<&[u8]>,
    ) -> Result<bool> {
        if entry.ends().is_none()
            && let Some(lacking) = self.lacking_endings(id)
        {
            return Ok(self.is_worth_asking_for(id, key, &entry, &lacking));
        }
        if let Some(patch) = patch {
            let Some(value) = self.patched(id, key, patch, entry.content.hash()) else {
                return Ok(true);
            };
            entry.content = Content::Value(value);
        }
        let (content, dot, is_ending) =
            (entry.content.hash(), dot_of(&entry), entry.ends().is_some());
        let outcome = match self.state.merge(id, key, entry, Cause::Peer(self.peer.node), self.now)
        {
            Ok(outcome) => outcome,
            Err(NoRoom { error, needed }) => {
                if let Some(needed) = needed {
                    self.lack_room(id, needed);
                }
                return Err(error);
            }
        };
        if let Some((of, lacking)) = self.lacking.as_mut().filter(|_| is_ending) {
            *lacking = endings::lacking(
                &self.state.tables,
                of,
                &lacking.without(&Vec::from_iter(dot).into()),
            );
        }
        match outcome {
            Outcome::Taken => {
                self.report.taken += 1;
                self.report.taken_for_users += u64::from(!id.is_builtin() && !is_ending);
                self.outbox.unqueue(id, key, dot);
            }
            Outcome::Known => self.outbox.unqueue(id, key, dot),
            // A command has to hear of a refusal, and has to wait until a queued signature is checked.
            Outcome::Refused(cause) if self.context.serves_command => {
                return Err(Error::input(cause));
            }
            Outcome::Refused(_) | Outcome::Queued => {
                self.outbox.overflowed |= self.context.serves_command
            }
            Outcome::Wanted => return Ok(true),
            Outcome::Beaten => {
                let table = self.state.tables.get(id);
                if let Some(own) =
                    table.and_then(|it| dot.map_or_else(|| it.get(key), |dot| it.find(key, dot)))
                {
                    let form =
                        if own.entry.content.hash() == content { Form::Bare } else { Form::Full };
                    self.outbox.queue(id, key, &own.entry, form);
                }
            }
        }
        Ok(false)
    }

    /// The value whose text has the hash `check`: either the held value, or the held value with `patch`
    /// applied.
    fn patched(&mut self, id: &TypeId, key: &str, patch: &[u8], check: u64) -> Option<Value> {
        let held = self.state.tables.slot(id, key)?.entry.content.value()?;
        self.report.patched =
            Some(self.report.patched).filter(|done| *done < MAX_PATCHED)? + held.text().len();
        if hash(held.text().as_bytes()) == check {
            return Some(held.clone());
        }
        let text = patch::apply(held.text().as_bytes(), patch, MAX_VALUE);
        self.report.patched += text.as_ref().map_or(MAX_VALUE, Vec::len);
        let text = text.ok()?;
        Value::parse(str::from_utf8(&text).ok().filter(|_| hash(&text) == check)?).ok()
    }
}
