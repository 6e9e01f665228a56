//! `admin`: adding statements to the policy, and showing it.

use std::sync::Arc;

use super::Service;
use super::columns::{Cell, Columns};
use super::edits::Values;
use crate::control::Request;
use crate::engine::Instant;
use crate::error::{Error, Result, excerpt, exit};
use crate::state::limits::MAX_AUTHOR;
use crate::state::trust::{Statement, Verb, public_key};
use crate::state::{Builtin, Identity, Kind, TypeId, Value, Write};
use crate::store::Batch;

fn node_key(text: &str) -> Result<String> {
    let wrong = "a node's key is what 'shared-state identity' prints there: 64 hexadecimal digits";
    let key = public_key(text.trim_ascii()).ok_or_else(|| Error::input(wrong))?;
    Ok(hex::encode(key.as_bytes()))
}

impl Service {
    /// The statements that keep what this node holds. That has to be all, and on its flash.
    fn keeping(&self, name: &str, node: &str, batches: &mut Vec<Batch>) -> Result<Vec<Statement>> {
        let state = &self.node.state;
        let (statements, held) = state.listing(name, node);
        for (id, touches) in held {
            let lacks = self.is_partial(&id)
                || self.node.protocol.lacks_room_for(&id)
                || !state.policy.keeps.has(&id);
            if lacks && (!name.is_empty() || state.says(Verb::Allow, id.name(), node)) {
                return Err(Error::input(format!("this node lacks entries of {id}: use another")));
            }
            if id.kind() == Kind::Multiwriter {
                batches.push(Batch { id, slots: Vec::new(), touches });
            }
        }
        Ok(statements)
    }

    /// What `allow`, `revoke` or `sign` writes, and what to say beside success.
    pub(super) fn amend(
        &mut self,
        request: &Request,
        now: Instant,
    ) -> Result<(Vec<Batch>, Option<String>)> {
        self.node.propagate(now);
        let (state, admin) = (&self.node.state, Identity::parse(&request.body)?);
        state.check_writable(None)?;
        if !state.policy.admins.contains(&admin.public) {
            let text = format!("this node's config lacks list admin_key '{}'", admin.public);
            return Err(Error::new(exit::FORBIDDEN, text));
        }
        let (mut batches, mut values, mut warning) = (Vec::new(), Values::new(), None);
        let mut add = |statement: &Statement| {
            let value = Value::parse(&format!("\"{}\"", statement.listed));
            value.map(|value| values.push((statement.key(&admin.public).into(), Some(value))))
        };
        let nodes = request.flags("of").map(node_key).collect::<Result<Vec<_>>>()?;
        if let Some(name) = request.flag("allow") {
            let own_key = request.flag("own-key");
            for kind in [Kind::Multiwriter, Kind::Expiring] {
                TypeId::new(kind, name)?.for_users()?;
            }
            if own_key
                .is_some_and(|key| key.is_empty() || key.len() > MAX_AUTHOR || nodes.len() > 1)
            {
                return Err(Error::input("--own-key takes the hostname of one node"));
            }
            if state.builtin(Builtin::Policy).bytes() > state.limits.builtin() / 2 {
                let text = "the policy's room is kept for revocations: raise option max_state_kib";
                return Err(Error::input(text));
            }
            for node in &nodes {
                let grant = Statement::new(Verb::Allow, name, node, "", "");
                let may_write_all = state.trust.statements.iter().any(|it| **it == grant);
                if state.says(Verb::Revoke, "", node) || (may_write_all && own_key.is_some()) {
                    return Err(Error::input(format!(
                        "{} is revoked, or may write every key, for good: its router needs a new identity",
                        excerpt(node)
                    )));
                }
                add(&Statement { scope: own_key.unwrap_or_default().into(), ..grant })?;
            }
            if !state.says(Verb::Protect, name, "") {
                let protection = self.keeping(name, "", &mut batches)?;
                let kinds = [Kind::Multiwriter, Kind::Expiring]
                    .into_iter()
                    .flat_map(|kind| TypeId::new(kind, name));
                let endings: usize = kinds.map(|id| state.ending_dots(&id).count() as usize).sum();
                warning = Some(protection.iter().map(Statement::kept).sum::<usize>().saturating_sub(endings)).filter(|kept| *kept > 0).map(|kept| {
                    format!("{name} was open on this node: its {kept} entries are kept, and count on all")
                });
                protection.iter().try_for_each(&mut add)?;
            }
        } else if let [node] = &nodes[..] {
            if !state.trust.statements.iter().any(|it| it.node == *node && it.verb == Verb::Allow) {
                warning = Some("it is revoked, but no type had allowed that key: check it".into());
            }
            match request.has("discard") {
                true => add(&Statement::new(Verb::Revoke, "", node, "", ""))?,
                false => self.keeping("", node, &mut batches)?.iter().try_for_each(add)?,
            }
        } else {
            let mut signed =
                state.trust.statements.iter().filter(|it| it.name != Builtin::Policy.name());
            signed.try_for_each(|statement| add(statement))?;
        }
        let (wall, signer) = (self.machine.wall_clock(), Some(admin.into()));
        let write = Write { wall, signer, ..Write::new(Builtin::Policy.into(), values) };
        batches.push(self.node.prepare(write, now)?);
        Ok((batches, warning))
    }

    pub(super) fn policy(&mut self, now: Instant) -> Columns {
        self.node.propagate(now);
        let (statements, mut rows) = (&self.node.state.trust.statements, Vec::new());
        // Two administrators can say the same.
        let is_first = |(index, statement): &(usize, &Arc<Statement>)| {
            !statements[..*index].contains(statement)
        };
        let distinct =
            || statements.iter().enumerate().filter(is_first).map(|(_, statement)| &**statement);
        for statement in distinct() {
            let Statement { verb, name, node, scope, .. } = statement;
            let (is_admin, is_list) = (name == Builtin::Policy.name(), *verb != Verb::Allow);
            let (page, pages) = scope.split_once('/').filter(|_| is_list).unwrap_or(("0", ""));
            if (is_admin && is_list) || page != "0" {
                continue;
            }
            let is_page = |it: &&Statement| {
                (it.verb, &it.name, &it.node) == (*verb, name, node)
                    && it.scope.rsplit('/').next() == Some(pages)
            };
            let kept = if pages.is_empty() {
                statement.kept()
            } else {
                distinct().filter(is_page).map(Statement::kept).sum()
            };
            let (kept, own_key) = (Cell::Number(kept as u64), if is_list { "" } else { scope });
            rows.push(vec![
                Cell::text(if is_admin { "admin" } else { verb.as_str() }),
                Cell::text(if is_admin { "" } else { name }),
                Cell::text(&self.named_with(node).join(", ")),
                Cell::text(own_key),
                if *verb == Verb::Allow { Cell::Absent } else { kept },
                Cell::text(node),
            ]);
        }
        Columns { names: &["rule", "type", "node", "own_key", "kept", "key"], rows }
    }
}
