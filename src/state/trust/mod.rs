//! Protected types: following the policy, and signing this node's writes. `docs/security.md` has the
//! rules.

mod displaced;
mod enforce;
mod queue;
mod rules;
pub(super) mod signature;
mod verifier;

use std::rc::Rc;
use std::sync::Arc;

pub use rules::{Rules, Statement, Verb};
pub use signature::{Identity, Signature, public_key};

use super::builtin::Builtin;
use super::dots::Dots;
use super::entry::Entry;
use super::slot::Slot;
use super::sorted::KeySet;
use super::type_id::{Key, Kind, TypeId};
use super::{Millis, State};
use crate::error::{Error, Result, excerpt, exit};

/// How many writes one page of a list has on average. Twice as many would still fit a value.
const PAGE: usize = 4000;

/// Some keys of a type.
type Held = (TypeId, Vec<Key>);

#[derive(Default)]
pub struct Trust {
    pub identity: Option<Rc<Identity>>,
    pub verifier: verifier::Verifier,
    /// Those in force. The first make the config's administrators the writers of the policy.
    pub statements: Vec<Arc<Statement>>,
    /// For each protected type.
    all_rules: Vec<(TypeId, Arc<Rules>)>,
    forged: Vec<u64>,
    /// Whether the policy or the administrators have changed.
    pub is_stale: bool,
    /// What unsigned endings had ended here, when their type came to be protected.
    ended_unsigned: Vec<(TypeId, Dots)>,
    /// How many writes the policy has voided, to be taken by the owner.
    pub voided: usize,
}

impl Entry {
    /// Gives one that came without its value that of `held`, if it is the same.
    pub(super) fn fill_from(&mut self, held: &Self) {
        if self.is_withheld()
            && held.content.hash() == self.content.hash()
            && (!self.respelt || self.dot == held.dot)
            && Signature::of(self).is_none_or(|signature| signature.fits(&held.content))
        {
            self.content = held.content.clone();
        }
    }
}

fn both_kinds(name: &str) -> impl Iterator<Item = TypeId> {
    [Kind::Multiwriter, Kind::Expiring].into_iter().flat_map(|kind| TypeId::new(kind, name))
}

impl State {
    /// Whether the policy says so. A node that does not enforce it has not checked that.
    pub fn is_protected(&self, id: &TypeId) -> bool {
        let policy = self.builtin(Builtin::Policy);
        self.rules(id).is_some()
            || (policy.values() > 0
                && policy.starting_with(["protect/", id.name(), "/"].concat()).next().is_some())
    }

    pub fn shared_rules(&self, id: &TypeId) -> Option<&Arc<Rules>> {
        let all_rules = self.trust.all_rules.iter();
        all_rules.filter(|(of, _)| of == id).map(|(_, rules)| rules).next()
    }

    /// What decides over a type, if it is protected and this node enforces that.
    pub fn rules(&self, id: &TypeId) -> Option<&Rules> {
        self.shared_rules(id).map(Arc::as_ref)
    }

    pub fn says(&self, verb: Verb, name: &str, node: &str) -> bool {
        self.trust.statements.iter().any(|it| (it.verb, &*it.name, &*it.node) == (verb, name, node))
    }

    fn rules_for(&self, id: &TypeId) -> Rules {
        let concerns = |it: &&Arc<Statement>| {
            it.name == id.name()
                || (it.verb == Verb::Revoke
                    && !id.is_builtin()
                    && self.says(Verb::Allow, id.name(), &it.node))
        };
        let statements = self.trust.statements.iter().filter(concerns).cloned().collect();
        Rules { path: id.path(), statements, forged: self.trust.forged.clone() }
    }

    /// Gives each type its guard, and returns those that have another than before.
    pub fn read_policy(&mut self) -> Vec<TypeId> {
        let (admins, mut statements) = (&self.policy.admins, Vec::new());
        for admin in admins.iter() {
            let statement =
                |verb| Arc::new(Statement::new(verb, Builtin::Policy.name(), admin, "", ""));
            statements.extend([Verb::Protect, Verb::Allow].map(statement));
        }
        for (key, Slot { entry, .. }) in self.builtin(Builtin::Policy).slots() {
            let signer = Signature::of(entry)
                .filter(|signature| signature.is_checked)
                .map(|it| hex::encode(it.signer));
            if signer.is_some_and(|signer| admins.iter().any(|admin| admin.starts_with(&signer))) {
                statements.extend(Statement::read(key, entry).map(Arc::new));
            }
        }
        self.trust.statements = statements;
        let mut all_rules: Vec<(TypeId, Arc<Rules>)> = Vec::new();
        let protections = self.trust.statements.iter().filter(|it| it.verb == Verb::Protect);
        for id in protections.flat_map(|it| both_kinds(&it.name)) {
            if all_rules.iter().all(|known| known.0 != id) {
                all_rules.push((id.clone(), Arc::new(self.rules_for(&id))));
            }
        }
        let earlier = std::mem::replace(&mut self.trust.all_rules, all_rules);
        let new = self.trust.all_rules.iter().filter(|it| !earlier.contains(it));
        let lifted = earlier.iter().filter(|it| self.rules(&it.0).is_none());
        new.chain(lifted).map(|it| it.0.clone()).collect()
    }

    /// Acts on what has changed in the policy.
    pub(super) fn follow_policy(&mut self, now: Millis) {
        if !self.trust.verifier.expects_policy && std::mem::take(&mut self.trust.is_stale) {
            self.read_policy().iter().for_each(|id| self.resume(id, now));
        }
    }

    /// Follows the policy and, unless there is a budget, checks all that waits.
    pub fn catch_up_with_policy(&mut self, now: Millis) {
        self.follow_policy(now);
        while self.trust.verifier.budget.is_none() && self.trust.verifier.has_work() {
            self.check_waiting(now);
            self.follow_policy(now);
        }
    }

    /// Has a state that belongs to no service go by those administrators' public keys.
    #[cfg(any(test, feature = "internals"))]
    pub fn enforce(&mut self, admins: Vec<String>, now: Millis) {
        (self.policy.admins, self.trust.is_stale) = (admins, true);
        self.catch_up_with_policy(now);
    }

    /// Does what a power cut may have left undone.
    pub fn resume_policy(&mut self, now: Millis) {
        self.trust.all_rules.clone().iter().for_each(|(id, _)| self.resume(id, now));
    }

    fn resume(&mut self, id: &TypeId, now: Millis) {
        self.enforce_on(id, now);
        self.audit(id);
    }

    /// Whether an ending by this node would count, for any key of the type and on every node.
    pub fn may_end_in(&self, id: &TypeId) -> bool {
        let signs = self.rules(id).zip(self.trust.identity.as_ref());
        !self.is_protected(id)
            || signs.is_some_and(|(rules, own)| rules.lets_end_all(&own.signer()))
    }

    /// Refuses a write to a protected type by a node that may not make any.
    pub fn check_signer(&self, id: &TypeId) -> Result<()> {
        if self.policy.admins.is_empty() || id.is_builtin() || !self.is_protected(id) {
            return Ok(());
        }
        let remedy = match self.trust.identity.as_ref().map(|own| &own.public) {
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

    /// The same for a drop, a purge or the settling of conflicts, which concern all keys.
    pub fn check_ender(&self, id: &TypeId) -> Result<()> {
        self.check_signer(id)?;
        if self.rules(id).is_some() && !self.may_end_in(id) {
            let text = format!("{id} is protected, and this node may write only its own key");
            return Err(Error::new(exit::FORBIDDEN, text));
        }
        Ok(())
    }

    /// Signs a write, if there is an `identity`, and fails unless it counts.
    pub(super) fn sign(
        &mut self,
        id: &TypeId,
        identity: Option<&Identity>,
        slots: &mut [(Key, Slot)],
    ) -> Result<()> {
        if let Some(identity) = identity {
            self.trust.verifier.spend();
            identity.sign(&id.path(), slots);
        }
        for (key, slot) in slots.iter().rev() {
            if let Some(Err(cause)) = self.rules(id).map(|rules| rules.judge(key, &slot.entry)) {
                let text =
                    format!("{id} is protected, and {} would be refused: {cause}", excerpt(key));
                return Err(Error::new(exit::FORBIDDEN, text));
            }
        }
        Ok(())
    }

    /// A write of this node's whose counter has been raised, with the signature that it needs.
    pub(super) fn signed_again(&mut self, id: &TypeId, key: &Key, slot: Slot) -> Option<Slot> {
        if self.rules(id).is_none() {
            return Signature::of(&slot.entry).is_none().then_some(slot);
        }
        let (identity, mut write) = (self.trust.identity.clone()?, [(key.clone(), slot)]);
        self.sign(id, Some(&identity), &mut write).ok()?;
        write.into_iter().next().map(|(_, slot)| slot)
    }

    /// The statements that list what this node holds: of the type `name`, or else by `node`. They come
    /// with the keys of those writes, by their types.
    pub fn listing(&self, name: &str, node: &str) -> (Vec<Statement>, Vec<Held>) {
        let (mut leaves, mut held, no_key) = (Vec::new(), Vec::new(), Key::default());
        let ids: Vec<TypeId> = match name {
            "" => self.trust.all_rules.iter().map(|it| it.0.clone()).collect(),
            name => both_kinds(name).collect(),
        };
        let is_meant = |Slot { entry, .. }: &Slot, is_live| match name {
            "" => Signature::signer_of(entry).is_some_and(|it| node.starts_with(&hex::encode(it))),
            // Nothing could be written above such a counter.
            _ => is_live && (entry.life.is_none() || entry.changes < rules::COUNTER_STEP - 1),
        };
        for id in ids {
            let mut keys = Vec::new();
            for table in self.table(&id).into_iter() {
                let endings = table.endings().iter().map(|ending| (&no_key, ending));
                for (key, slot) in table.writes().iter().chain(endings) {
                    if is_meant(slot, slot.is_live()) {
                        leaves.push(signature::leaf(&id.path(), key, &slot.entry));
                        keys.push(key.clone());
                    }
                }
            }
            held.push((id, keys));
        }
        let verb = if name.is_empty() { Verb::Revoke } else { Verb::Protect };
        let pages = leaves.len().div_ceil(PAGE).max(1);
        let page = |page| {
            let mut sorted = KeySet::default();
            for leaf in leaves.iter().filter(|leaf| rules::page_of(leaf, pages) == page) {
                sorted.add(&hex::encode(leaf).into());
            }
            let listed: String = sorted.iter().map(|(leaf, ())| &**leaf).collect();
            let scope = if pages > 1 { format!("{page}/{pages}") } else { String::new() };
            Statement::new(verb, name, node, &scope, &listed)
        };
        ((0..pages).map(page).collect(), held)
    }
}
