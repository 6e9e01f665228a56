//! Driving `--wait` and `--wait-all`.

use super::arguments::Given;
use super::caller::Caller;
use crate::config::registry;
use crate::control::{Op, Request, Response};
use crate::engine::{Instant, Next, Wait};
use crate::error::Result;
use crate::json::Members;
use crate::state::{Kind, TypeId};
use crate::{json, system};

/// The most keys that nodes are asked about one by one. For more, they have to agree on the whole type.
const MAX_KEYS: usize = 64;

pub fn drive(caller: &Caller, mut wait: Wait) -> Response {
    loop {
        match wait.next(system::now()) {
            Next::Ask(request) => wait.answered(caller.call(request), system::now()),
            Next::Sleep(until) => system::sleep(until - system::now()),
            Next::End(response) => return response,
        }
    }
}

impl Given {
    pub(super) fn seconds(&self, flag: &str) -> Result<Option<u32>> {
        self.get(flag).map(|text| registry::seconds(&format!("--{flag}"), text)).transpose()
    }
}

/// The types that a request writes, each with its keys if they are few. The daemon names what is wrong
/// with input that cannot be read.
pub fn written_by(request: &Request) -> Vec<(TypeId, Vec<String>)> {
    let text = json::decode(&request.body).unwrap_or_default();
    let names =
        |text| Members::parse(text).unwrap_or_default().0.into_iter().map(|member| member.0);
    if request.op == Op::Import {
        let types = Members::parse(text).ok().and_then(|file| file.get("types"));
        let ids =
            names(types.unwrap_or_default()).flat_map(|name| TypeId::new(Kind::Multiwriter, &name));
        return ids.map(|id| (id, Vec::new())).collect();
    }
    let keys = match (json::check_width(text, 1, MAX_KEYS), request.op) {
        (Err(_), _) => Vec::new(),
        (_, Op::Insert) => names(text).collect(),
        _ => json::elements(text).unwrap_or_default().into_iter().flat_map(json::string).collect(),
    };
    request.id().map(|id| (id, keys)).into_iter().collect()
}

/// Waits for a write that got `response`, until so many `seconds` after it `began`.
pub fn for_all(
    caller: &Caller,
    written: &[(TypeId, Vec<String>)],
    response: Response,
    seconds: u32,
    began: Instant,
) -> Response {
    let wait = |response, (id, keys): &(TypeId, Vec<String>)| {
        drive(caller, Wait::for_all(id, keys, response, seconds, began))
    };
    written.iter().fold(response, wait)
}
