//! The commands for running a whole mesh, which the mini package lacks.

use super::arguments::Given;
use super::caller::Caller;
use super::commands::Verb;
use super::waiting;
use crate::control::{Dialect, Op, Response};
use crate::engine::Wait;
use crate::error::Result;
use crate::{complaints, system};

pub fn run(caller: &Caller, given: &Given) -> Result<Response> {
    let (op, flag) = match given.verb {
        Verb::Drop => (Op::Confirm, "drop"),
        Verb::Purge => (Op::Remove, "purge"),
        Verb::Conflicts if given.has("clear") => (Op::Remove, "clear"),
        Verb::Conflicts => (Op::Status, "conflicts"),
        Verb::Forget => (Op::Confirm, "forget"),
        _ => (Op::Peers, "nodes"),
    };
    let dialect = if given.verb == Verb::Drop { given.dialect } else { Dialect::Multiwriter };
    let mut request = given.request(op, dialect)?.with(flag);
    for subject in given.all(&["KEY", "NAMES"]) {
        request = request.with(&format!("of={subject}"));
    }

    let seconds = given.seconds("wait-all")?;
    let freed = request.id().ok().filter(|_| matches!(given.verb, Verb::Drop | Verb::Purge));
    let response = caller.call(request);
    if let (Some(id), None) = (&freed, response.error()) {
        complaints::file(&caller.root, &id.to_string(), None);
    }
    Ok(match freed.zip(seconds) {
        Some((id, seconds)) => {
            waiting::drive(caller, Wait::for_endings(&id, response, seconds, system::now()))
        }
        None => response,
    })
}
