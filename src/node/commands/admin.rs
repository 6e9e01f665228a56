//! `admin`: adding statements to the policy, and showing it.

use super::pending;
use super::pending::Begun;
use crate::control::{Amendment, Response};
use crate::entry::limits::MAX_AUTHOR;
use crate::entry::{Builtin, Kind, TypeId, Value};
use crate::error::{Error, Result, excerpt, exit};
use crate::node::columns::{Cell, Columns};
use crate::node::{Node, roster};
use crate::state::protected::listing;
use crate::state::protected::listing::Listing;
use crate::state::write::Values;
use crate::state::{State, Write};
use crate::store::Batch;
use crate::time::Instant;
use crate::trust::{Identity, Statement, Verb, signing};

/// What an amendment writes.
#[derive(Default)]
struct Plan {
    statements: Vec<Statement>,
    /// The writes that the statements list as kept. They go to flash together with the statements.
    kept: Vec<Batch>,
    warning: Option<String>,
}

pub fn begin(
    node: &mut Node,
    amendment: &Amendment,
    key_file: &[u8],
    now: Instant,
) -> Result<Begun> {
    node.propagate(now);
    let admin = Identity::parse(key_file)?;
    node.state.room.check_writable(None)?;
    if !node.state.trust.admins.contains(&admin.public) {
        return Err(Error::new(
            exit::FORBIDDEN,
            format!("this node's config lacks list admin_key '{}'", admin.public),
        ));
    }
    let Plan { statements, kept: mut batches, warning } = match amendment {
        Amendment::Allow { name, nodes, own_key } => allow(node, name, nodes, own_key.as_deref())?,
        Amendment::Revoke { node: key, discard } => revoke(node, &public_key(key)?, *discard)?,
        Amendment::Sign => {
            let stated =
                node.state.trust.statements.iter().filter(|it| it.name != Builtin::Policy.name());
            Plan { statements: stated.map(|it| Statement::clone(it)).collect(), ..Plan::default() }
        }
    };
    let mut values = Values::new();
    for statement in statements {
        values.push((
            statement.key(&admin.public).into(),
            Some(Value::parse(&format!("\"{}\"", statement.listed))?),
        ));
    }
    let write = Write {
        wall: node.machine.wall_clock(),
        signer: Some(admin.into()),
        ..Write::new(Builtin::Policy.into(), values)
    };
    batches.push(node.prepare_batch(write, now)?);
    Ok(pending::write(node, batches, None, Response::warning(warning)))
}

fn public_key(text: &str) -> Result<String> {
    let wrong = "a node's key is what 'shared-state identity' prints there: 64 hexadecimal digits";
    let key = signing::public_key(text.trim_ascii()).ok_or_else(|| Error::input(wrong))?;
    Ok(hex::encode(key.as_bytes()))
}

fn allow(node: &Node, name: &str, keys: &[String], own_key: Option<&str>) -> Result<Plan> {
    let State { tables, room, trust, .. } = &node.state;
    let keys = keys.iter().map(|key| public_key(key)).collect::<Result<Vec<_>>>()?;
    for kind in [Kind::Multiwriter, Kind::Expiring] {
        TypeId::new(kind, name)?.for_users()?;
    }
    if own_key.is_some_and(|key| key.is_empty() || key.len() > MAX_AUTHOR || keys.len() > 1) {
        return Err(Error::input("--own-key takes the hostname of one node"));
    }
    if tables.builtin(Builtin::Policy).bytes() > room.limits.builtin() / 2 {
        return Err(Error::input(
            "the policy's room is kept for revocations: raise option max_state_kib",
        ));
    }
    let mut plan = Plan::default();
    for key in &keys {
        let for_all_keys = Statement::new(Verb::Allow, name, key, "", "");
        let may_write_all = trust.statements.iter().any(|it| **it == for_all_keys);
        if trust.says(Verb::Revoke, "", key) || (may_write_all && own_key.is_some()) {
            return Err(Error::input(format!(
                "{} is revoked, or may write every key, for good: its router needs a new identity",
                excerpt(key)
            )));
        }
        plan.statements
            .push(Statement { scope: own_key.unwrap_or_default().into(), ..for_all_keys });
    }
    if !trust.says(Verb::Protect, name, "") {
        let protection = listing::protection(tables, name);
        let listed: usize = protection.statements.iter().map(Statement::kept).sum();
        let endings: u64 =
            TypeId::of_both_kinds(name).map(|id| tables.endings(&id).dots().count()).sum();
        if let kept @ 1.. = listed.saturating_sub(endings as usize) {
            plan.warning = Some(format!(
                "{name} was open on this node: its {kept} entries are kept, and count on all"
            ));
        }
        plan.keep(node, protection, &|_| true)?;
    }
    Ok(plan)
}

fn revoke(node: &Node, key: &str, discard: bool) -> Result<Plan> {
    let trust = &node.state.trust;
    let mut plan = Plan::default();
    if !trust.statements.iter().any(|it| it.node == key && it.verb == Verb::Allow) {
        plan.warning = Some("it is revoked, but no type had allowed that key: check it".into());
    }
    if discard {
        plan.statements.push(Statement::new(Verb::Revoke, "", key, "", ""));
    } else {
        plan.keep(node, listing::revocation(&node.state.tables, key), &|id| {
            trust.says(Verb::Allow, id.name(), key)
        })?;
    }
    Ok(plan)
}

impl Plan {
    /// Adds a listing. Whatever it misses would be voided, so this node must hold all of each type that
    /// `matters`.
    fn keep(
        &mut self,
        node: &Node,
        mut listing: Listing,
        matters: &dyn Fn(&TypeId) -> bool,
    ) -> Result<()> {
        for (id, touches) in listing.keys {
            let is_incomplete = node.store.is_partial(&id)
                || node.protocol.shortages().includes(&id)
                || !node.state.room.keeps(&id);
            if is_incomplete && matters(&id) {
                return Err(Error::input(format!("this node lacks entries of {id}: use another")));
            }
            if id.kind() == Kind::Multiwriter {
                self.kept.push(Batch { id, slots: Vec::new(), touches });
            }
        }
        self.statements.append(&mut listing.statements);
        Ok(())
    }
}

/// `admin show`: one row for each statement. The pages of a list make one row together.
pub fn show(state: &State) -> Columns {
    // Two administrators can make the same statement.
    let mut distinct: Vec<&Statement> = Vec::new();
    for statement in &state.trust.statements {
        if !distinct.contains(&&**statement) {
            distinct.push(statement);
        }
    }
    let mut rows = Vec::new();
    for statement in &distinct {
        let Statement { verb, name, node, scope, .. } = statement;
        let is_admin = name == Builtin::Policy.name();
        let is_list = *verb != Verb::Allow;
        let (page, pages) = scope.split_once('/').filter(|_| is_list).unwrap_or(("0", ""));
        if (is_admin && is_list) || page != "0" {
            continue;
        }
        let is_page = |it: &&&Statement| {
            (it.verb, &it.name, &it.node) == (*verb, name, node)
                && it.scope.rsplit('/').next() == Some(pages)
        };
        let kept = if pages.is_empty() {
            statement.kept()
        } else {
            distinct.iter().filter(is_page).map(|it| it.kept()).sum()
        };
        rows.push(vec![
            Cell::text(if is_admin { "admin" } else { verb.as_str() }),
            Cell::text(if is_admin { "" } else { name }),
            Cell::text(&roster::names_with_key(&state.tables, node, &[]).join(", ")),
            Cell::text(if is_list { "" } else { scope }),
            if is_list { Cell::Number(kept as u64) } else { Cell::Absent },
            Cell::text(node),
        ]);
    }
    Columns { names: &["rule", "type", "node", "own_key", "kept", "key"], rows }
}
