//! The policy's statements, and which entries count by them.
//!
//! That depends on nothing but the entry and the set of statements, which only grows. So nodes end up
//! alike in whatever order they learn of either, and whatever an entry's counters say.

use std::sync::Arc;

use super::seal::{self, Hash, Seal};
use crate::binary::hash_with;
use crate::state::{Builtin, Entry};

/// How high a counter may be, and how much higher after each revocation. A thief takes it to the limit,
/// and others still have to write above that.
pub(super) const COUNTER_STEP: u64 = 1 << 30;

pub(super) const FORGED: &str = "its signature is wrong";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    /// A node may write a type.
    Allow,
    /// A type needs signatures, but for the listed entries.
    Protect,
    /// Nothing of a node's counts, but for the listed entries.
    Revoke,
}

impl Verb {
    pub fn as_str(self) -> &'static str {
        ["allow", "protect", "revoke"][self as usize]
    }
}

/// One entry of the policy. Keys and hashes are in hexadecimal.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Statement {
    pub verb: Verb,
    /// The type's, which stands for both kinds.
    pub name: String,
    pub node: String,
    /// The only key that the node may write, and its author.
    pub own_key: String,
    /// The entries' [`seal::leaf`]s, in order.
    pub listed: String,
}

impl Statement {
    pub fn new(verb: Verb, name: &str, node: &str, own_key: &str, listed: &str) -> Self {
        let [name, node, own_key, listed] = [name, node, own_key, listed].map(String::from);
        Self { verb, name, node, own_key, listed }
    }

    /// Its key in the policy. No other statement has it, so none ever replaces it.
    pub fn key(&self, admin: &str) -> String {
        let Self { verb, name, node, own_key, listed } = self;
        let mark = hex::encode(&seal::hash(b's', [admin, listed].concat().as_bytes())[..8]);
        [verb.as_str(), name, node, &mark, own_key].join("/")
    }

    pub fn read(key: &str, entry: &Entry) -> Option<Self> {
        let mut parts = key.splitn(5, '/');
        let [verb, name, node, _, own_key] = [(); 5].map(|()| parts.next());
        let verbs = [Verb::Allow, Verb::Protect, Verb::Revoke];
        let verb = verbs.into_iter().find(|known| Some(known.as_str()) == verb)?;
        let listed = entry.content.value()?.text().trim_matches('"');
        Some(Self::new(verb, name?, node?, own_key?, listed))
    }

    /// How many entries it lists.
    pub fn kept(&self) -> usize {
        self.listed.len() / (2 * size_of::<Hash>())
    }

    fn lists(&self, leaf: &Hash) -> bool {
        let (all, wanted) = (self.listed.as_bytes().as_chunks::<32>().0, hex::encode(leaf));
        all.binary_search_by(|listed| listed[..].cmp(wanted.as_bytes())).is_ok()
    }
}

/// What decides over one type. Over the records of what is gone, each key goes by the type that it names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Guard {
    pub(super) path: String,
    pub(super) statements: Vec<Arc<Statement>>,
    /// The [`fingerprint`]s of entries that were held before they were checked, and failed.
    pub(super) forged: Vec<u64>,
}

/// Tells an entry from a copy with another signature.
pub(super) fn fingerprint(key: &str, entry: &Entry) -> u64 {
    hash_with(entry.digest(key), 0, entry.extra.as_deref().unwrap_or_default())
}

impl Guard {
    fn all(&self, verb: Verb) -> impl Iterator<Item = &Statement> {
        self.statements.iter().map(|it| &**it).filter(move |it| it.verb == verb)
    }

    /// Whether a revocation has struck an entry by that signer. Of two that differ, each does.
    pub(super) fn strikes(&self, signer: &[u8], leaf: &dyn Fn() -> Hash) -> bool {
        let signer = hex::encode(signer);
        self.all(Verb::Revoke).any(|it| it.node.starts_with(&signer) && !it.lists(&leaf()))
    }

    /// The name of the type that decides over a key and, of a record's key, what follows that.
    fn subject<'a>(&'a self, key: &'a str) -> (&'a str, Option<&'a str>) {
        let after_kind = |path: &'a str| path.split_once('/').unwrap_or_default().1;
        if after_kind(&self.path) != Builtin::Gone.name() {
            return (after_kind(&self.path), None);
        }
        let (name, rest) = after_kind(key).split_once('/').unwrap_or((after_kind(key), ""));
        (name, Some(rest))
    }

    pub fn protects(&self, key: &str) -> bool {
        self.all(Verb::Protect).any(|it| it.name == self.subject(key).0)
    }

    /// Why an entry does not count or, if it does, the key that has to have signed it.
    pub fn judge(&self, key: &str, entry: &Entry) -> Result<Option<&str>, &'static str> {
        if !self.protects(key) {
            return Ok(None);
        }
        let (name, record) = self.subject(key);
        let about = |verb| self.all(verb).filter(|it| it.name == name);
        let leaf = || seal::leaf(&self.path, key, entry);
        let unless_kept = |cause| match about(Verb::Protect).any(|it| it.lists(&leaf())) {
            true => Ok(None),
            false => Err(cause),
        };
        let Some(seal) = Seal::of(entry) else { return unless_kept("it is not signed") };
        if !seal.is_checked
            && (!seal.fits(&entry.content) || self.forged.contains(&fingerprint(key, entry)))
        {
            return Err(FORGED);
        }
        if self.strikes(seal.signer, &leaf) {
            return Err("its signer is revoked");
        }
        let signer = hex::encode(seal.signer);
        let grant = about(Verb::Allow).find(|it| {
            it.node.starts_with(&signer)
                && (it.own_key.is_empty() || (it.own_key == key && *it.own_key == *entry.author))
        });
        // Nobody replaces another's record.
        let is_own = record.is_none_or(|rest| rest.starts_with(&signer));
        match grant.filter(|_| is_own) {
            None => unless_kept("its signer may not write that key"),
            _ if entry.changes / COUNTER_STEP > self.all(Verb::Revoke).count() as u64 => {
                Err("its counter is at the limit: revoke the node that took it there")
            }
            Some(grant) => Ok(Some(&grant.node)),
        }
    }
}
