//! A node's *papers* are the statements that let it in: its admission, and the latest opening of the mesh. It shows
//! them when it greets a closed node, which may have been off when they were made, and takes nothing else from a
//! stranger.

use crate::codec::binary::Reader;
use crate::entry::{Builtin, Cause, Kind, Signature, record, signature};
use crate::state::State;
use crate::time::Instant;

/// The most papers of one greeting that are checked, and the most bytes of all.
const MAX_PAPERS: usize = 3;
const MAX_BYTES: usize = 2400;

impl State {
    /// This node's papers, as records.
    pub fn papers(&self, now: Instant) -> Vec<u8> {
        let policy = self.tables.builtin(Builtin::Policy);
        let admissions = policy.starting_with(format!("admit//{}/", self.trust.own_key()));
        // An opening lists every closing that it has seen.
        let openings = policy.starting_with("open/".into());
        let latest = openings.max_by_key(|(key, slot)| slot.weight(key));
        let mut records = Vec::new();
        for (key, slot) in admissions.take(MAX_PAPERS - 1).chain(latest) {
            let start = records.len();
            record::encode(&mut records, key, &slot.entry, true, now);
            if records.len() > MAX_BYTES {
                records.truncate(start);
            }
        }
        records
    }

    /// Adds those of a stranger's papers to the policy that an administrator has signed. The others leave no trace.
    pub fn take_papers(&mut self, mut records: Reader<'_>, now: Instant) {
        let (id, mut decoder) =
            (Builtin::Policy.into(), record::Decoder::new(Kind::Multiwriter, now));
        for _ in 0..MAX_PAPERS {
            if let Ok((key, mut entry)) = records.bytes().and_then(|record| decoder.decode(record))
                && self.tables.slot(&id, &key).is_none()
                && let Some(admin) =
                    Signature::signer_of(&entry).and_then(|it| self.trust.admin(it))
                && Signature::of(&entry).is_some_and(|signature| signature.fits(&entry.content))
                && self.trust.verifier.is_signed_by(&admin.clone(), &id, &key, &entry)
            {
                signature::mark(&mut entry, true);
                // If there is no room for it, the stranger stays one.
                let _ = self.merge(&id, &key, entry, Cause::Rewrite, now);
            }
        }
        self.follow_policy(now);
    }
}
