//! Whether the mesh is closed, and who belongs to it. Like the [rules](super::rules) of a type, that follows from
//! the set of statements alone.

use super::statement::{Statement, Verb};
use crate::entry::{KeySet, Signer};

/// How many digits of a public key are its fingerprint.
pub const FINGERPRINT: usize = 2 * size_of::<Signer>();

pub fn fingerprint(key: &str) -> &str {
    key.get(..FINGERPRINT).unwrap_or_default()
}

#[derive(Default)]
pub struct Membership {
    /// The administrator of each closing that has not been undone.
    pub closers: Vec<Signer>,
    /// The public keys that are admitted, and not revoked.
    members: KeySet,
    /// Counts the changes of the policy, and those among them that have shut somebody out.
    pub revisions: u32,
    pub exclusions: u32,
}

impl Membership {
    pub fn is_closed(&self) -> bool {
        !self.closers.is_empty()
    }

    pub fn has(&self, key: &str) -> bool {
        self.members.contains(key)
    }

    /// Whether the node with this public key may read and write.
    pub fn lets_in(&self, key: &str) -> bool {
        !self.is_closed() || self.has(key)
    }

    /// Follows the `statements`, each of which comes with its signer.
    pub fn follow(&mut self, statements: &[(&Statement, Signer)]) {
        let all = |verb| statements.iter().filter(move |(it, _)| it.verb == verb);
        let mut new = Self::default();
        for (closing, admin) in all(Verb::Close) {
            if !all(Verb::Open).any(|(opening, _)| opening.listed.contains(&closing.scope)) {
                new.closers.push(*admin);
            }
        }
        for (admission, _) in all(Verb::Admit) {
            new.members.add(&admission.node.as_str().into());
        }
        for (revocation, _) in all(Verb::Revoke) {
            new.members.remove(&revocation.node);
        }
        new.exclusions = self.exclusions + u32::from(new.shuts_out_any_of(self));
        new.revisions = self.revisions.wrapping_add(1);
        *self = new;
    }

    fn shuts_out_any_of(&self, other: &Self) -> bool {
        self.is_closed()
            && (!other.is_closed() || other.members.iter().any(|(key, ())| !self.has(key)))
    }
}
