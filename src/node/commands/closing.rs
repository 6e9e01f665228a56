//! `admin close`, `admin open` and `admin admit`: the statements about who belongs to the mesh.

use crate::control::Response;
use crate::entry::signature::Hash;
use crate::error::{Error, Result, exit};
use crate::node::columns::{Cell, Columns};
use crate::node::naming::Named;
use crate::node::roster::is_upstream;
use crate::node::{naming, roster};
use crate::state::State;
use crate::trust::membership::fingerprint;
use crate::trust::{Statement, Verb};

/// Who belongs to the mesh once it is closed: the listed nodes, and those that have been admitted before.
fn members(state: &State) -> Vec<Named> {
    let mut members: Vec<Named> = Vec::new();
    for known in naming::known(state) {
        if !state.trust.says(Verb::Revoke, "", &known.key)
            && members.iter().all(|it| it.key != known.key)
        {
            members.push(known);
        }
    }
    members
}

/// Refuses to shut out a listed node that could never be admitted.
fn check_closable(state: &State) -> Result<()> {
    let listed = roster::listed(state);
    let upstream = listed.join(&|row| is_upstream(&row.version));
    let keyless = listed.join(&|row| row.public_key.is_empty());
    let cause = if !upstream.is_empty() {
        format!("upstream's programs run on {upstream}; upgrade them")
    } else if !keyless.is_empty() {
        format!("there is no identity on {keyless}; run the daemon with list admin_key there")
    } else {
        return Ok(());
    };
    let text = format!(
        "the mesh cannot be closed: {cause}, or use 'nodes forget' for those that are gone"
    );
    Err(Error::new(exit::FORBIDDEN, text))
}

/// What `admin close` prints, with or without `--dry-run`.
pub fn preview(state: &State) -> Response {
    let row = |member: &Named| vec![Cell::text(&member.name), Cell::text(fingerprint(&member.key))];
    let table =
        Columns { names: &["name", "fingerprint"], rows: members(state).iter().map(row).collect() };
    Response::from(Ok(table.plain("No node has an identity."))).or_failure(check_closable(state))
}

pub fn close(state: &mut State) -> Result<Vec<Statement>> {
    check_closable(state)?;
    let mut statements = admit(state, &members(state))?;
    // No opening that was made before can list a new mark, even if this node has not heard of that opening.
    let mut mark = Hash::default();
    mark.fill_with(|| state.author.draw_fortune() as u8);
    statements.push(Statement::new(Verb::Close, "", "", &hex::encode(mark), ""));
    Ok(statements)
}

pub fn open(state: &State) -> Result<Vec<Statement>> {
    if !state.trust.membership.is_closed() {
        return Err(Error::input("nothing was changed: this node knows of no closing"));
    }
    let closings = state.trust.statements.iter().filter(|it| it.verb == Verb::Close);
    let marks: String = closings.map(|closing| closing.scope.as_str()).collect();
    Ok(vec![Statement::new(Verb::Open, "", "", "", &marks)])
}

pub fn admit(state: &State, nodes: &[Named]) -> Result<Vec<Statement>> {
    let mut statements = Vec::new();
    for node in nodes {
        if state.trust.says(Verb::Revoke, "", &node.key) {
            let text =
                format!("{} is revoked for good: its router needs a new identity", node.label());
            return Err(Error::input(text));
        }
        statements.push(Statement::new(Verb::Admit, "", &node.key, &node.name, ""));
    }
    Ok(statements)
}
