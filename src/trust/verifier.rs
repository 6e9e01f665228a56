//! Checking signatures. One check takes a router tens of milliseconds, so the daemon makes only a few
//! for each input, and the other entries wait in a queue.

use std::collections::VecDeque;

use super::queue::Queue;
use super::signing::Claim;
use super::{rules, signing};
use crate::codec::binary::hash_with;
use crate::entry::{Entry, Signature, TypeId};
use crate::error::excerpt;

/// How many good signatures are remembered. The entries of one write mostly arrive together.
const MAX_GOOD: usize = 64;
/// How many refusals are remembered, so that no entry is checked or counted twice.
const MAX_REFUSED: usize = 4096;

#[derive(Default)]
pub struct Verifier {
    /// How many more signatures may be checked or made during this input. None means no limit.
    pub budget: Option<u8>,
    pub queue: Queue,
    good: VecDeque<(String, Claim)>,
    /// Hashes of the refused entries, sorted.
    refused: Vec<u64>,
    pub refusals: u64,
    /// The log line about the latest refusal.
    news: Option<String>,
}

impl Verifier {
    pub fn set_budget(&mut self, signatures: Option<u8>) {
        self.budget = signatures;
    }

    pub fn has_budget(&self) -> bool {
        self.budget != Some(0)
    }

    pub fn is_unlimited(&self) -> bool {
        self.budget.is_none()
    }

    pub fn spend(&mut self) {
        self.budget = self.budget.map(|left| left.saturating_sub(1));
    }

    /// The number of different entries that have been refused since the start.
    pub fn refusals(&self) -> u64 {
        self.refusals
    }

    pub fn take_news(&mut self) -> Option<String> {
        self.news.take()
    }

    /// Whether the entry has a good signature by the node with the public key `signer`.
    pub fn is_signed_by(&mut self, signer: &str, id: &TypeId, key: &str, entry: &Entry) -> bool {
        let Some(signature) = Signature::of(entry) else { return false };
        let claim =
            (signer.to_owned(), Claim::of(&signature, signing::leaf(&id.path(), key, entry)));
        if self.good.contains(&claim) {
            return true;
        }
        let forgery = refusal_hash(id, key, entry, "");
        if self.refused.binary_search(&forgery).is_ok() {
            return false;
        }
        self.spend();
        let is_good = claim.1.is_by(signer);
        if is_good {
            self.good.truncate(MAX_GOOD - 1);
            self.good.push_front(claim);
        } else {
            self.remember(forgery);
        }
        is_good
    }

    /// Counts and logs an entry that does not count, unless it has been refused before.
    pub fn refuse(&mut self, id: &TypeId, key: &str, entry: &Entry, cause: &'static str) {
        if self.remember(refusal_hash(id, key, entry, cause)) {
            self.refusals += 1;
            self.news = Some(format!(
                "{} entries were refused, the last one {} of {id} by {}: {cause}; see \
                 'shared-state admin show'",
                self.refusals,
                excerpt(key),
                excerpt(&entry.author)
            ));
        }
    }

    /// Returns whether the refusal is new.
    fn remember(&mut self, refusal: u64) -> bool {
        if self.refused.len() == MAX_REFUSED {
            self.refused.clear();
        }
        let Err(index) = self.refused.binary_search(&refusal) else { return false };
        self.refused.insert(index, refusal);
        true
    }
}

fn refusal_hash(id: &TypeId, key: &str, entry: &Entry, cause: &str) -> u64 {
    hash_with(rules::fingerprint(key, entry), cause.len() as u64, id.path().as_bytes())
}
