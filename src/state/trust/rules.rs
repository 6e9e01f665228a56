//! The policy's statements, and which writes count by them.
//!
//! That depends on nothing but the write and the set of statements, which only grows. So nodes end up
//! alike in whatever order they learn of either, and whatever a write's counters say.

use std::sync::Arc;

use super::signature;
use super::signature::{Hash, Signature};
use crate::binary::hash_with;
use crate::state::entry::Entry;
use crate::state::incarnations;
use crate::state::type_id::Kind;

/// How high the counter of an expiring entry may be, and how much higher after each revocation. A
/// thief takes it to the limit, and others still have to write above that.
pub(super) const COUNTER_STEP: u64 = 1 << 30;

pub(super) const FORGED: &str = "its signature is wrong";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// A node may write a type.
    Allow,
    /// A type needs signatures, but for the listed writes.
    Protect,
    /// Nothing of a node's counts, but for the listed writes.
    Revoke,
}

impl Verb {
    pub fn as_str(self) -> &'static str {
        ["allow", "protect", "revoke"][self as usize]
    }
}

/// One entry of the policy. Keys and hashes are in hexadecimal.
#[derive(Debug, PartialEq, Eq)]
pub struct Statement {
    pub verb: Verb,
    /// The type's, which stands for both kinds.
    pub name: String,
    pub node: String,
    /// For an allowance, the only key that the node may write, and its author. For a list that is too
    /// long for one value, which [page](page_of) this is, as `2/8`. Otherwise it is empty.
    pub scope: String,
    /// The writes' [`signature::leaf`]s, in order.
    pub listed: String,
}

/// The page of a list that speaks for a write, whether or not it lists it.
pub(super) fn page_of(leaf: &Hash, pages: usize) -> usize {
    usize::from(u16::from_be_bytes([leaf[0], leaf[1]])) % pages.max(1)
}

impl Statement {
    pub fn new(verb: Verb, name: &str, node: &str, scope: &str, listed: &str) -> Self {
        let [name, node, scope, listed] = [name, node, scope, listed].map(String::from);
        Self { verb, name, node, scope, listed }
    }

    /// Its key in the policy. No other statement has it, so none ever replaces it.
    pub fn key(&self, admin: &str) -> String {
        let Self { verb, name, node, scope, listed } = self;
        let mark = hex::encode(&signature::hash(b's', [admin, listed].concat().as_bytes())[..8]);
        [verb.as_str(), name, node, &mark, scope].join("/")
    }

    pub fn read(key: &str, entry: &Entry) -> Option<Self> {
        let mut parts = key.splitn(5, '/');
        let [verb, name, node, _, scope] = [(); 5].map(|()| parts.next());
        let verbs = [Verb::Allow, Verb::Protect, Verb::Revoke];
        let verb = verbs.into_iter().find(|known| Some(known.as_str()) == verb)?;
        let listed = entry.content.value()?.text().trim_matches('"');
        Some(Self::new(verb, name?, node?, scope?, listed))
    }

    /// How many writes it lists.
    pub fn kept(&self) -> usize {
        self.listed.len() / (2 * size_of::<Hash>())
    }

    fn speaks_for(&self, leaf: &Hash) -> bool {
        let page = self
            .scope
            .split_once('/')
            .and_then(|(page, pages)| page.parse::<usize>().ok().zip(pages.parse().ok()));
        page.is_none_or(|(page, pages)| page_of(leaf, pages) == page)
    }

    fn lists(&self, leaf: &Hash) -> bool {
        let (all, wanted) = (self.listed.as_bytes().as_chunks::<32>().0, hex::encode(leaf));
        all.binary_search_by(|listed| listed[..].cmp(wanted.as_bytes())).is_ok()
    }
}

/// The statements that decide over one type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    pub(super) path: String,
    pub(super) statements: Vec<Arc<Statement>>,
    /// The [`fingerprint`]s of writes that were held before they were checked, and failed.
    pub(super) forged: Vec<u64>,
}

/// Tells a write from a copy with another signature, or with anything else that one covers.
pub(super) fn fingerprint(key: &str, entry: &Entry) -> u64 {
    let ttl = entry.life.map_or(0, |life| life.deadline - life.born);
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

    fn about(&self, verb: Verb, signer: &[u8; 8]) -> impl Iterator<Item = &Statement> {
        let signer = hex::encode(signer);
        self.all(verb).filter(move |it| it.node.starts_with(&signer))
    }

    /// Whether a revocation has struck a write by that signer. Of two that differ, each does.
    fn strikes(&self, signer: &[u8; 8], leaf: &dyn Fn() -> Hash) -> bool {
        self.about(Verb::Revoke, signer).any(|it| it.speaks_for(&leaf()) && !it.lists(&leaf()))
    }

    /// The same for a record of format 1, which was an entry of the type at `path`.
    pub fn strikes_record(&self, path: &str, key: &str, entry: &Entry) -> bool {
        let leaf = || signature::leaf(path, key, entry);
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
    fn grant(&self, signer: &[u8; 8], key: &str, entry: &Entry) -> Option<&Statement> {
        self.about(Verb::Allow, signer).find(|it| {
            it.scope.is_empty()
                || entry.ends().is_some()
                || (it.scope == key && *it.scope == *entry.author)
        })
    }

    /// Whether a write would count if that signer made it now.
    pub(super) fn lets_write(&self, signer: &[u8; 8], key: &str, entry: &Entry) -> bool {
        self.grant(signer, key, entry).is_some()
            && self.about(Verb::Revoke, signer).next().is_none()
    }

    /// Whether that signer may now end any write.
    pub(super) fn lets_end_all(&self, signer: &[u8; 8]) -> bool {
        self.about(Verb::Allow, signer).any(|it| it.scope.is_empty())
            && self.about(Verb::Revoke, signer).next().is_none()
    }

    /// Whether an ending that counts does so for a key. One without an allowance was kept.
    pub(in crate::state) fn may_end(&self, ending: &Entry, key: &str) -> bool {
        let Some(signer) = Signature::signer_of(ending) else { return true };
        let mut grants = self.about(Verb::Allow, signer).peekable();
        grants.peek().is_none() || grants.any(|it| it.scope.is_empty() || it.scope == key)
    }

    /// Why a write does not count or, if it does, the key that has to have signed it.
    pub fn judge(&self, key: &str, entry: &Entry) -> Result<Option<&str>, &'static str> {
        let leaf = || signature::leaf(&self.path, key, entry);
        let unless_kept = |cause| if self.keeps(&leaf()) { Ok(None) } else { Err(cause) };
        let Some(signature) = Signature::of(entry) else { return unless_kept("it is not signed") };
        let is_forged =
            || !signature.fits(&entry.content) || self.forged.contains(&fingerprint(key, entry));
        if (!signature.is_checked && is_forged())
            || !incarnations::belongs_to(entry.dot, signature.signer)
        {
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
