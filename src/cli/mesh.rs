//! The commands for running a whole mesh, which the mini package lacks.

use super::arguments::Given;
use super::caller::Caller;
use super::commands::Verb;
use super::waiting;
use crate::complaints;
use crate::control::{Dialect, Op, Response};
use crate::error::Result;
use crate::state::Builtin;

pub fn run(caller: &Caller, given: &Given) -> Result<Response> {
    let (op, flag) = match given.verb {
        Verb::Drop => (Op::Confirm, "drop"),
        Verb::Purge => (Op::Confirm, "purge"),
        Verb::Conflicts if given.has("clear") => (Op::Confirm, "clear"),
        Verb::Conflicts => (Op::Status, "conflicts"),
        Verb::Forget => (Op::Confirm, "forget"),
        _ => (Op::Peers, "nodes"),
    };
    let dialect = if given.verb == Verb::Drop { given.dialect } else { Dialect::Multiwriter };
    let mut request = given.request(op, dialect)?.with(flag);
    for subject in given.all(&["KEY", "NAMES"]) {
        request = request.with(&format!("of={subject}"));
    }
    let records = request.id().map(|id| (Builtin::Gone.into(), vec![id.path()]));
    let seconds = given.seconds("wait-all")?;
    let freed = request.id().ok().filter(|_| matches!(given.verb, Verb::Drop | Verb::Purge));
    let response = caller.call(request);
    if let (Some(id), None) = (freed, response.error()) {
        complaints::file(&caller.root, &id.to_string(), None);
    }
    Ok(waiting::for_all(caller, records.ok().as_slice(), response, seconds))
}
