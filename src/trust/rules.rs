//! Which writes count in one protected type.
//!
//! That depends only on the write and on the set of statements, and that set only grows. So all nodes
//! reach the same result, in whatever order they learn of the writes and the statements.

use std::sync::Arc;

use super::signing;
use super::statement::{Statement, Verb};
use crate::codec::binary::hash_with;
use crate::entry::signature::Hash;
use crate::entry::{Entry, Kind, Signature, Signer};

/// How high the counter of an expiring entry may be, and how much higher after each revocation. A
/// thief takes it to the limit, and others still have to write above that.
pub const COUNTER_STEP: u64 = 1 << 30;

pub const FORGED: &str = "its signature is wrong";

/// The statements that decide over one type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    pub path: String,
    pub statements: Vec<Arc<Statement>>,
    /// The [`fingerprint`]s of writes that were held before they were checked, and failed.
    pub forged: Vec<u64>,
}

/// Tells a write from a copy with another signature, or with anything else that one covers.
pub fn fingerprint(key: &str, entry: &Entry) -> u64 {
    let ttl = entry.life.map_or(0, |life| life.ttl().millis());
    let [high, low] = entry.parent.to_be_bytes();
    let rest = hash_with(
        entry.modified,
        ttl as u64,
        &[entry.conditional.into(), entry.respelt.into(), high, low],
    );
    hash_with(entry.digest(key), rest, entry.extra.as_deref().unwrap_or_default())
}

impl Rules {
    fn all(&self, verb: Verb) -> impl Iterator<Item = &Statement> {
        self.statements.iter().map(|it| &**it).filter(move |it| it.verb == verb)
    }

    fn about(&self, verb: Verb, signer: &Signer) -> impl Iterator<Item = &Statement> {
        let signer = hex::encode(signer);
        self.all(verb).filter(move |it| it.node.starts_with(&signer))
    }

    /// Whether a revocation has struck a write by that signer. Of two that differ, each does.
    fn strikes(&self, signer: &Signer, leaf: &dyn Fn() -> Hash) -> bool {
        self.about(Verb::Revoke, signer).any(|it| it.speaks_for(&leaf()) && !it.lists(&leaf()))
    }

    /// The same for a record of format 1, which was an entry of the type at `path`.
    pub fn strikes_record(&self, path: &str, key: &str, entry: &Entry) -> bool {
        let leaf = || signing::leaf(path, key, entry);
        match Signature::of(entry) {
            Some(signature) => self.strikes(signature.signer, &leaf),
            None => !self.keeps(&leaf()),
        }
    }

    /// Whether the type held the write when it was protected. That may be so until the page has come.
    fn keeps(&self, leaf: &Hash) -> bool {
        let mut pages = self.all(Verb::Protect).filter(|it| it.speaks_for(leaf)).peekable();
        pages.peek().is_none() || pages.any(|it| it.lists(leaf))
    }

    /// The allowance for a write. One for a single key also covers endings, for that key.
    fn grant(&self, signer: &Signer, key: &str, entry: &Entry) -> Option<&Statement> {
        self.about(Verb::Allow, signer).find(|it| {
            it.scope.is_empty()
                || entry.ends().is_some()
                || (it.scope == key && *it.scope == *entry.author)
        })
    }

    /// Whether a write would count if that signer made it now.
    pub fn lets_write(&self, signer: &Signer, key: &str, entry: &Entry) -> bool {
        self.grant(signer, key, entry).is_some()
            && self.about(Verb::Revoke, signer).next().is_none()
    }

    /// Whether that signer may now end any write.
    pub fn lets_end_all(&self, signer: &Signer) -> bool {
        self.about(Verb::Allow, signer).any(|it| it.scope.is_empty())
            && self.about(Verb::Revoke, signer).next().is_none()
    }

    /// Whether an ending that counts does so for a key. One without an allowance was kept.
    pub fn may_end(&self, ending: &Entry, key: &str) -> bool {
        let Some(signer) = Signature::signer_of(ending) else { return true };
        let mut grants = self.about(Verb::Allow, signer).peekable();
        grants.peek().is_none() || grants.any(|it| it.scope.is_empty() || it.scope == key)
    }

    /// Why a write does not count or, if it does, the key that has to have signed it.
    pub fn judge(&self, key: &str, entry: &Entry) -> Result<Option<&str>, &'static str> {
        let leaf = || signing::leaf(&self.path, key, entry);
        let unless_kept = |cause| if self.keeps(&leaf()) { Ok(None) } else { Err(cause) };
        let Some(signature) = Signature::of(entry) else { return unless_kept("it is not signed") };
        let is_forged =
            || !signature.fits(&entry.content) || self.forged.contains(&fingerprint(key, entry));
        if (!signature.is_checked && is_forged()) || !entry.dot.belongs_to(Some(signature.signer)) {
            return Err(FORGED);
        }
        if self.strikes(signature.signer, &leaf) {
            return Err("its signer is revoked");
        }
        let is_frozen = || entry.changes / COUNTER_STEP > self.all(Verb::Revoke).count() as u64;
        match self.grant(signature.signer, key, entry) {
            None => unless_kept("its signer may not write that key"),
            _ if entry.kind() == Kind::Expiring && is_frozen() => {
                Err("its counter is at the limit: revoke the node that took it there")
            }
            Some(grant) => Ok(Some(&grant.node)),
        }
    }
}
