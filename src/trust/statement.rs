//! The statements that the policy consists of. Each is one entry of the built-in type `_ss-policy`.

use crate::entry::signature::Hash;
use crate::entry::{Entry, KeySet, signature};

/// How many writes one page of a list has on average. Twice as many would still fit into a value.
const PAGE: usize = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// A node may write a type.
    Allow,
    /// A type needs signatures, but for the listed writes.
    Protect,
    /// Nothing of a node's counts, but for the listed writes.
    Revoke,
    /// A node belongs to the mesh, if that is closed.
    Admit,
    /// Only admitted nodes may read and write.
    Close,
    /// The listed closings are undone.
    Open,
}

impl Verb {
    const ALL: [Self; 6] =
        [Self::Allow, Self::Protect, Self::Revoke, Self::Admit, Self::Close, Self::Open];

    pub fn as_str(self) -> &'static str {
        ["allow", "protect", "revoke", "admit", "close", "open"][self as usize]
    }
}

/// One entry of the policy. Keys and hashes are in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    pub verb: Verb,
    /// The type's, which stands for both kinds.
    pub name: String,
    pub node: String,
    /// For an allowance, the only key that the node may write, and its author. For an admission, the node's
    /// name, and for a closing, a random mark. For a list that is too long for one value, which [page](page_of)
    /// this is, as `2/8`. Otherwise it is empty.
    pub scope: String,
    /// The writes' [`signing::leaf`]s, in order. An opening lists the marks of closings instead.
    pub listed: String,
}

/// The page of a list that speaks for a write, whether or not it lists it.
fn page_of(leaf: &Hash, pages: usize) -> usize {
    usize::from(u16::from_be_bytes([leaf[0], leaf[1]])) % pages.max(1)
}

impl Statement {
    pub fn new(verb: Verb, name: &str, node: &str, scope: &str, listed: &str) -> Self {
        let [name, node, scope, listed] = [name, node, scope, listed].map(String::from);
        Self { verb, name, node, scope, listed }
    }

    /// The statement that lists the writes with these `leaves`, in as many pages as that takes.
    pub fn listing(verb: Verb, name: &str, node: &str, leaves: &[Hash]) -> Vec<Self> {
        let pages = leaves.len().div_ceil(PAGE).max(1);
        let page = |page| {
            let mut sorted = KeySet::default();
            for leaf in leaves.iter().filter(|leaf| page_of(leaf, pages) == page) {
                sorted.add(&hex::encode(leaf).into());
            }
            let listed: String = sorted.iter().map(|(leaf, ())| &**leaf).collect();
            let scope = if pages > 1 { format!("{page}/{pages}") } else { String::new() };
            Self::new(verb, name, node, &scope, &listed)
        };
        (0..pages).map(page).collect()
    }

    /// Its key in the policy. No other statement has it, so none ever replaces it.
    pub fn key(&self, admin: &str) -> String {
        let Self { verb, name, node, scope, listed } = self;
        let mark =
            hex::encode(&signature::hash_for(b's', [admin, listed].concat().as_bytes())[..8]);
        [verb.as_str(), name, node, &mark, scope].join("/")
    }

    pub fn read(key: &str, entry: &Entry) -> Option<Self> {
        let mut parts = key.splitn(5, '/');
        let [verb, name, node, _, scope] = [(); 5].map(|()| parts.next());
        let verb = Verb::ALL.into_iter().find(|known| Some(known.as_str()) == verb)?;
        let listed = entry.content.value()?.text().trim_matches('"');
        Some(Self::new(verb, name?, node?, scope?, listed))
    }

    /// How many writes it lists.
    pub fn kept(&self) -> usize {
        self.listed.len() / (2 * size_of::<Hash>())
    }

    /// Whether this page of a list is the one that would have the write.
    pub(super) fn speaks_for(&self, leaf: &Hash) -> bool {
        let page = self
            .scope
            .split_once('/')
            .and_then(|(page, pages)| page.parse::<usize>().ok().zip(pages.parse().ok()));
        page.is_none_or(|(page, pages)| page_of(leaf, pages) == page)
    }

    pub(super) fn lists(&self, leaf: &Hash) -> bool {
        let (all, wanted) = (self.listed.as_bytes().as_chunks::<32>().0, hex::encode(leaf));
        all.binary_search_by(|listed| listed[..].cmp(wanted.as_bytes())).is_ok()
    }
}
