//! `admin`: adding statements to the policy, and showing it.

use super::pending::Begun;
use super::{closing, pending};
use crate::control::{Amendment, Response};
use crate::entry::limits::MAX_AUTHOR;
use crate::entry::{Builtin, Kind, TypeId, Value};
use crate::error::{Error, OneLine, Result, excerpt, exit};
use crate::node::columns::{Cell, Columns};
use crate::node::naming::Named;
use crate::node::{Node, naming, roster};
use crate::state::protected::listing;
use crate::state::protected::listing::Listing;
use crate::state::write::Values;
use crate::state::{State, Write};
use crate::store::Batch;
use crate::time::Instant;
use crate::trust::{Identity, Statement, Verb};

/// What an amendment writes.
#[derive(Default)]
struct Plan {
    statements: Vec<Statement>,
    /// The writes that the statements list as kept. They go to flash together with the statements.
    kept: Vec<Batch>,
    warning: Option<String>,
}

impl From<Vec<Statement>> for Plan {
    fn from(statements: Vec<Statement>) -> Self {
        Self { statements, ..Self::default() }
    }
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
    let (named, mut response) = resolve(node, amendment)?;
    let Plan { statements, kept: mut batches, warning } = match amendment {
        Amendment::Allow { name, own_key, .. } => allow(node, name, &named, own_key.as_deref())?,
        Amendment::Revoke { discard, .. } => revoke(node, &named[0].key, *discard)?,
        Amendment::Admit { .. } => admit(&node.state, &named)?,
        Amendment::Open => closing::open(&node.state)?.into(),
        Amendment::Close => {
            response = closing::preview(&node.state);
            closing::close(&mut node.state)?.into()
        }
        Amendment::Sign => {
            let stated =
                node.state.trust.statements.iter().filter(|it| it.name != Builtin::Policy.name());
            Vec::from_iter(stated.map(|it| Statement::clone(it))).into()
        }
    };
    let State { tables, room, .. } = &node.state;
    if matches!(amendment, Amendment::Allow { .. } | Amendment::Admit { .. } | Amendment::Close)
        && tables.builtin(Builtin::Policy).bytes() > room.limits.builtin() / 2
    {
        return Err(Error::input(
            "the policy's room is kept for revocations: raise option max_state_kib",
        ));
    }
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
    Ok(pending::write(node, batches, None, response.warn(warning)))
}

/// The nodes that an amendment names, and a response that says which node each name and fingerprint was taken for.
fn resolve(node: &Node, amendment: &Amendment) -> Result<(Vec<Named>, Response)> {
    let texts = match amendment {
        Amendment::Allow { nodes, .. } | Amendment::Admit { nodes } => &nodes[..],
        Amendment::Revoke { node, .. } => std::slice::from_ref(node),
        Amendment::Sign | Amendment::Close | Amendment::Open => &[],
    };
    let (mut all, mut lines) = (Vec::new(), String::new());
    for text in texts {
        let named = naming::resolve(node, text, matches!(amendment, Amendment::Admit { .. }))?;
        if !matches!(amendment, Amendment::Allow { .. })
            && node.state.trust.admins.contains(&named.key)
        {
            return Err(Error::input(
                "that is an administrator's key, which counts while a router's config has it in admin_key",
            ));
        }
        if !named.key.eq_ignore_ascii_case(text.trim_ascii()) {
            lines += &format!("{}\n", OneLine(&named.label()));
        }
        all.push(named);
    }
    Ok((all, Ok(lines).into()))
}

fn allow(node: &Node, name: &str, keys: &[Named], own_key: Option<&str>) -> Result<Plan> {
    let State { tables, trust, .. } = &node.state;
    for kind in [Kind::Multiwriter, Kind::Expiring] {
        TypeId::new(kind, name)?.for_users()?;
    }
    if own_key.is_some_and(|key| key.is_empty() || key.len() > MAX_AUTHOR || keys.len() > 1) {
        return Err(Error::input("--own-key takes the hostname of one node"));
    }
    let mut plan = Plan::default();
    for Named { key, .. } in keys {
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

fn admit(state: &State, nodes: &[Named]) -> Result<Plan> {
    let unknown = nodes.iter().find(|it| it.name.is_empty());
    let warning =
        unknown.map(|it| format!("no node is known to have the key {}: check it", it.key));
    Ok(Plan { warning, ..closing::admit(state, nodes)?.into() })
}

fn revoke(node: &Node, key: &str, discard: bool) -> Result<Plan> {
    let trust = &node.state.trust;
    let mut plan = Plan::default();
    if !trust
        .statements
        .iter()
        .any(|it| it.node == key && matches!(it.verb, Verb::Allow | Verb::Admit))
    {
        plan.warning = Some(
            "it is revoked, but no type had allowed that key, nor was it admitted: check it".into(),
        );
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

/// `admin show`: one row for each statement. The pages of a list make one row together, and so do the closings that
/// are in force.
pub fn show(state: &State) -> Columns {
    // Two administrators can make the same statement.
    let mut distinct: Vec<&Statement> = Vec::new();
    let closed = Statement::new(Verb::Close, "", "", "", "");
    distinct.extend(state.trust.membership.is_closed().then_some(&closed));
    for statement in &state.trust.statements {
        if !matches!(statement.verb, Verb::Close | Verb::Open) && !distinct.contains(&&**statement)
        {
            distinct.push(statement);
        }
    }
    let mut rows = Vec::new();
    for statement in &distinct {
        let Statement { verb, name, node, scope, .. } = statement;
        let is_admin = name == Builtin::Policy.name();
        let is_list = matches!(verb, Verb::Protect | Verb::Revoke);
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
        let names = match verb {
            Verb::Admit if !scope.is_empty() => scope.clone(),
            Verb::Close => String::new(),
            _ => roster::names_with_key(&state.tables, node, &[]).join(", "),
        };
        rows.push(vec![
            Cell::text(if is_admin { "admin" } else { verb.as_str() }),
            Cell::text(if is_admin { "" } else { name }),
            Cell::text(&names),
            Cell::text(if *verb == Verb::Allow { scope } else { "" }),
            if is_list { Cell::Number(kept as u64) } else { Cell::Absent },
            Cell::text(node),
        ]);
    }
    Columns { names: &["rule", "type", "node", "own_key", "kept", "key"], rows }
}
