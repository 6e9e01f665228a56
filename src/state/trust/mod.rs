//! Protected types: following the policy, and signing this node's writes. `docs/security.md` has the
//! rules. A build without [`OPERATOR`] only keeps signed entries as they are.

mod displaced;
mod gate;
mod guard;
mod queue;
pub(super) mod seal;

use std::sync::Arc;

pub(super) use displaced::{Successor, successor};
pub(crate) use guard::{Guard, Statement, Verb};
pub use seal::Identity;
pub(crate) use seal::{Seal, public_key};

use super::{Builtin, Content, Entry, Key, Keys, Kind, Millis, Slot, State, Table, TypeId};
use crate::control::OPERATOR;
use crate::error::{Error, Result, excerpt, exit};

/// The most entries that one statement lists.
const MAX_LISTED: usize = 8000;

/// Some keys of a type.
type Held = (TypeId, Vec<Key>);

#[derive(Default)]
pub(crate) struct Trust {
    pub identity: Option<Identity>,
    pub gate: gate::Gate,
    /// Those in force. The first make the config's administrators the writers of the policy.
    pub statements: Vec<Arc<Statement>>,
    forged: Vec<u64>,
    /// Whether the policy, the administrators or a protected type's records have changed.
    pub is_stale: bool,
    /// The last of those records.
    pub(super) dropper: Successor,
}

impl Entry {
    /// Gives one that came without its value that of `held`, if it is the same.
    pub(super) fn fill_from(&mut self, held: &Self) {
        if matches!(self.content, Content::Withheld(_))
            && held.content.hash() == self.content.hash()
            && Seal::of(self).is_none_or(|seal| seal.fits(&held.content))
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
    pub(crate) fn is_protected(&self, id: &TypeId) -> bool {
        let policy = self.builtin(Builtin::Policy);
        policy.values() > 0
            && policy.starting_with(["protect/", id.name(), "/"].concat()).next().is_some()
    }

    pub(crate) fn guard(&self, id: &TypeId) -> Option<&Guard> {
        self.gone(id).filter(|_| OPERATOR)?.guard.as_ref()
    }

    pub(crate) fn says(&self, verb: Verb, name: &str, node: &str) -> bool {
        self.trust.statements.iter().any(|it| (it.verb, &*it.name, &*it.node) == (verb, name, node))
    }

    fn guard_for(&self, id: &TypeId) -> Option<Guard> {
        let (name, is_records) = (id.name(), Builtin::of(id) == Some(Builtin::Gone));
        let concerns = |it: &&Arc<Statement>| {
            is_records
                || it.name == name
                || (it.verb == Verb::Revoke
                    && !id.is_builtin()
                    && self.says(Verb::Allow, name, &it.node))
        };
        let statements: Vec<_> = self.trust.statements.iter().filter(concerns).cloned().collect();
        let guard = Guard { path: id.path(), statements, forged: self.trust.forged.clone() };
        guard.statements.iter().any(|it| it.verb == Verb::Protect).then_some(guard)
    }

    /// Gives each type its guard, and returns those that have another than before.
    pub(super) fn read_policy(&mut self) -> Vec<TypeId> {
        let (admins, mut statements) = (&self.policy.admins, Vec::new());
        for admin in admins.iter().filter(|_| !self.is_older) {
            for verb in [Verb::Protect, Verb::Allow] {
                statements.push(Arc::new(Statement::new(
                    verb,
                    Builtin::Policy.name(),
                    admin,
                    "",
                    "",
                )));
            }
        }
        let mut ids = vec![Builtin::Policy.into(), Builtin::Gone.into()];
        for (key, Slot { entry, .. }) in self.builtin(Builtin::Policy).slots() {
            let signer =
                Seal::of(entry).filter(|seal| seal.is_checked).map(|it| hex::encode(it.signer));
            if signer.is_some_and(|signer| admins.iter().any(|admin| admin.starts_with(&signer)))
                && let Some(statement) = Statement::read(key, entry)
            {
                ids.extend(both_kinds(&statement.name).filter(|_| statement.verb == Verb::Protect));
                statements.push(Arc::new(statement));
            }
        }
        ids.append(&mut self.guarded());
        self.trust.statements = statements;
        ids.retain(|id| self.set_guard(id, self.guard_for(id)));
        ids
    }

    /// Acts on what has changed in the policy.
    pub(super) fn follow_policy(&mut self, now: Millis) {
        if OPERATOR && !self.trust.gate.expects_policy && std::mem::take(&mut self.trust.is_stale) {
            for id in self.read_policy() {
                self.sweep(&id, now);
                self.resume(&id, now);
            }
        }
    }

    /// Follows the policy and, unless there is a budget, checks all that waits.
    pub(crate) fn catch_up_with_policy(&mut self, now: Millis) {
        self.follow_policy(now);
        while self.trust.gate.budget.is_none() && self.trust.gate.has_work() {
            self.check_waiting(now);
            self.follow_policy(now);
        }
    }

    /// Has a state that belongs to no service go by those administrators' public keys.
    #[doc(hidden)]
    pub fn enforce(&mut self, admins: Vec<String>, now: Millis) {
        (self.policy.admins, self.trust.is_stale) = (admins, true);
        self.catch_up_with_policy(now);
    }

    /// Does what a power cut may have left undone.
    pub(crate) fn resume_policy(&mut self, now: Millis) {
        self.guarded().iter().for_each(|id| self.resume(id, now));
    }

    fn resume(&mut self, id: &TypeId, now: Millis) {
        self.audit(id);
        self.restore_displaced(id, now);
    }

    /// Refuses a write to a protected type by a node that may not make any.
    pub(crate) fn check_signer(&self, id: &TypeId) -> Result<()> {
        if self.policy.admins.is_empty() || self.is_older || !self.is_protected(id) {
            return Ok(());
        }
        let remedy = match self.trust.identity.as_ref().map(|own| &own.public) {
            _ if !OPERATOR => "the mini package cannot sign: write on another node".into(),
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

    /// Signs this node's write, and fails unless that counts.
    pub(super) fn sign(&mut self, id: &TypeId, slots: &mut [(Key, Slot)]) -> Result<()> {
        self.trust.gate.spend();
        self.trust.identity.as_ref().inspect(|own| own.sign(&id.path(), slots));
        for (key, slot) in slots {
            if let Some(Err(cause)) = self.guard(id).map(|guard| guard.judge(key, &slot.entry)) {
                let text =
                    format!("{id} is protected, and {} would be refused: {cause}", excerpt(key));
                return Err(Error::new(exit::FORBIDDEN, text));
            }
        }
        Ok(())
    }

    /// A statement that lists what this node holds: of the type `name`, or else by `node`. It comes with
    /// the keys of those entries, by their types.
    pub(crate) fn listing(&self, name: &str, node: &str) -> Result<(Statement, Vec<Held>)> {
        let (mut leaves, mut held) = (Keys::default(), Vec::new());
        let ids = match name {
            "" => self.guarded(),
            name => both_kinds(name).chain([Builtin::Gone.into()]).collect(),
        };
        for id in ids {
            let (displaced, mut keys) = (self.displaced(&id), Vec::new());
            let earlier =
                displaced.iter().filter(|_| name.is_empty()).map(|it| (&it.key, &it.slot));
            for (key, slot) in self.table(&id).into_iter().flat_map(Table::slots).chain(earlier) {
                let is_meant = match name {
                    "" => Seal::of(&slot.entry)
                        .is_some_and(|it| node.starts_with(&hex::encode(it.signer))),
                    _ => {
                        // Nothing could be written above such a counter.
                        slot.is_live()
                            && slot.entry.changes < guard::COUNTER_STEP - 1
                            && (!id.is_builtin() || key.split('/').nth(1) == Some(name))
                    }
                };
                if is_meant {
                    leaves.add(&hex::encode(seal::leaf(&id.path(), key, &slot.entry)).into());
                    keys.push(key.clone());
                }
                if leaves.len() > MAX_LISTED {
                    let remedy =
                        if name.is_empty() { "use --discard" } else { "drop the type first" };
                    return Err(Error::input(format!(
                        "that would keep more than {MAX_LISTED} entries: export them, {remedy}, and \
                         import --overwrite"
                    )));
                }
            }
            held.push((id, keys));
        }
        let verb = if name.is_empty() { Verb::Revoke } else { Verb::Protect };
        let listed: String = leaves.iter().map(|(leaf, ())| &**leaf).collect();
        Ok((Statement::new(verb, name, node, "", &listed), held))
    }
}
