//! Who may write a protected type, and who belongs to a closed mesh.
//!
//! Administrators sign *statements*, and the set of all statements is the *policy*. From the policy
//! follow the [`Rules`] of each protected type, which say whether a write counts, and the [`Membership`].
//! This folder only judges and signs. [`crate::state::protected`] applies its verdicts to the entries that a node holds.

pub mod membership;
pub mod queue;
pub mod rules;
pub mod signing;
pub mod statement;
pub mod verifier;

use std::rc::Rc;
use std::sync::Arc;

pub use membership::Membership;
pub use rules::Rules;
pub use signing::Identity;
pub use statement::{Statement, Verb};
use verifier::Verifier;

use crate::entry::{Builtin, Entry, Key, Signature, Signer, Slot, TypeId};
use crate::error::{Error, Result, excerpt, exit};

/// A node's key, the administrators that it trusts, and what they have said.
#[derive(Default)]
pub struct Trust {
    pub identity: Option<Rc<Identity>>,
    /// The administrators' public keys from the config, in hexadecimal. Without any, this node
    /// enforces nothing.
    pub admins: Vec<String>,
    /// The statements in force. The first ones make the administrators the writers of the policy itself.
    pub statements: Vec<Arc<Statement>>,
    pub membership: Membership,
    pub verifier: Verifier,
    /// The [`rules::fingerprint`]s of writes that were held before their type was protected, and whose
    /// signatures then turned out to be wrong.
    forged: Vec<u64>,
}

impl Trust {
    /// Reads the entries of the policy, and returns the rules of each protected type.
    pub fn read_policy(
        &mut self,
        policy: &mut dyn Iterator<Item = (&Key, &Slot)>,
    ) -> Vec<(TypeId, Arc<Rules>)> {
        self.statements.clear();
        for admin in &self.admins {
            let statement =
                |verb| Arc::new(Statement::new(verb, Builtin::Policy.name(), admin, "", ""));
            self.statements.extend([Verb::Protect, Verb::Allow].map(statement));
        }
        let (implied, mut signers) = (self.statements.len(), Vec::new());
        for (key, Slot { entry, .. }) in policy {
            if let Some(Signature { signer, is_checked: true, .. }) = Signature::of(entry)
                && self.admin(signer).is_some()
                && let Some(statement) = Statement::read(key, entry)
            {
                self.statements.push(statement.into());
                signers.push(*signer);
            }
        }
        let stated = self.statements[implied..].iter().map(|it| &**it);
        self.membership.follow(&Vec::from_iter(stated.zip(signers)));
        let mut all: Vec<(TypeId, Arc<Rules>)> = Vec::new();
        let protections = self.statements.iter().filter(|it| it.verb == Verb::Protect);
        for id in protections.flat_map(|it| TypeId::of_both_kinds(&it.name)) {
            if all.iter().all(|known| known.0 != id) {
                all.push((id.clone(), Arc::new(self.rules_for(&id))));
            }
        }
        all
    }

    /// The public key of the administrator who is that signer, if this node trusts one.
    pub fn admin(&self, signer: &Signer) -> Option<&String> {
        let signer = hex::encode(signer);
        self.admins.iter().find(|admin| admin.starts_with(&signer))
    }

    /// This node's public key, or nothing.
    pub fn own_key(&self) -> &str {
        self.identity.as_ref().map_or("", |identity| &identity.public)
    }

    fn rules_for(&self, id: &TypeId) -> Rules {
        let concerns_it = |it: &&Arc<Statement>| {
            it.name == id.name()
                || (it.verb == Verb::Revoke
                    && !id.is_builtin()
                    && self.says(Verb::Allow, id.name(), &it.node))
        };
        let statements = self.statements.iter().filter(concerns_it).cloned().collect();
        Rules { path: id.path(), statements, forged: self.forged.clone() }
    }

    /// Whether the policy has a statement with this verb about the type `name` and the public key `node`.
    pub fn says(&self, verb: Verb, name: &str, node: &str) -> bool {
        self.statements.iter().any(|it| (it.verb, &*it.name, &*it.node) == (verb, name, node))
    }

    /// Refuses a held entry whose signature is wrong. It stops counting when the policy is next read.
    pub fn note_forgery(&mut self, id: &TypeId, key: &str, entry: &Entry) {
        self.verifier.refuse(id, key, entry, rules::FORGED);
        self.forged.push(rules::fingerprint(key, entry));
    }

    /// Whether entries are waiting for their signatures to be checked.
    pub fn has_queued(&self) -> bool {
        !self.verifier.queue.is_empty()
    }

    /// This node's ID in its signatures, if it has a key.
    pub fn signer(&self) -> Option<Signer> {
        self.identity.as_ref().map(|identity| identity.signer())
    }

    /// Fails, and says what to do, unless this node may write the protected type `id`.
    pub fn check_allowed(&self, id: &TypeId) -> Result<()> {
        let remedy = match self.identity.as_ref().map(|own| &own.public) {
            None => "this node has no key: run 'shared-state identity', and have that allowed".into(),
            Some(key) if self.says(Verb::Revoke, "", key) => {
                "this node is revoked: delete /etc/shared-state/identity, and have a new one allowed"
                    .into()
            }
            Some(key) if self.says(Verb::Allow, id.name(), key) => return Ok(()),
            Some(key) => format!(
                "this node may not write it: an administrator can run 'shared-state admin allow {} \
                 {key} --key FILE'",
                id.name()
            ),
        };
        Err(Error::new(exit::FORBIDDEN, format!("{id} is protected, and {remedy}")))
    }

    /// Signs the slots of a write with `identity`, if there is one. It fails unless `rules` let them count.
    pub fn sign(
        &mut self,
        id: &TypeId,
        identity: Option<&Identity>,
        rules: Option<&Rules>,
        slots: &mut [(Key, Slot)],
    ) -> Result<()> {
        if let Some(identity) = identity {
            self.verifier.spend();
            identity.sign(&id.path(), slots);
        }
        for (key, slot) in slots.iter().rev() {
            if let Some(Err(cause)) = rules.map(|rules| rules.judge(key, &slot.entry)) {
                let text =
                    format!("{id} is protected, and {} would be refused: {cause}", excerpt(key));
                return Err(Error::new(exit::FORBIDDEN, text));
            }
        }
        Ok(())
    }

    /// Signs a write of this node's again, after its counter has been raised. Returns none if it cannot.
    pub fn sign_again(
        &mut self,
        id: &TypeId,
        rules: Option<&Rules>,
        key: &Key,
        slot: Slot,
    ) -> Option<Slot> {
        if rules.is_none() {
            return Signature::of(&slot.entry).is_none().then_some(slot);
        }
        let identity = self.identity.clone()?;
        let mut write = [(key.clone(), slot)];
        self.sign(id, Some(&identity), rules, &mut write).ok()?;
        let [(_, slot)] = write;
        Some(slot)
    }
}
