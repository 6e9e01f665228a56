//! Driving `--wait`, `--wait-all` and `--wait-applied`.

use super::caller::Caller;
use crate::codec::json;
use crate::codec::json::Members;
use crate::control::wait::{Next, Wait, Witnesses};
use crate::control::{Response, Subject, Target};
use crate::os::clock;
use crate::time::{Duration, Instant};

/// The most keys that nodes are asked about one by one. With more keys, they have to agree on the whole type.
const MAX_KEYS: usize = 64;

/// How long a write waits to be confirmed.
#[derive(Clone, Copy)]
pub struct Patience {
    pub for_neighbour: Option<Duration>,
    pub for_all: Option<Duration>,
    pub for_hooks: Option<Duration>,
}

impl Patience {
    pub fn waits(self) -> bool {
        self.for_neighbour.is_some() || self.asks_all()
    }

    pub fn asks_all(self) -> bool {
        self.for_all.or(self.for_hooks).is_some()
    }

    /// Waits for a write to some `keys` that got `response`. The time counts from when it `began`.
    pub fn confirm(
        self,
        caller: &Caller,
        of: &Target,
        keys: &[String],
        response: Response,
        began: Instant,
    ) -> Response {
        // It includes the other waits, and cannot follow them, since it is about what the keys show when it begins.
        if self.for_hooks.is_some() {
            let hooks =
                Witnesses::AllNodes(of.id.clone(), Subject::Applied { keys: keys.to_vec() });
            return wait(caller, hooks, self.for_hooks, response, began);
        }
        let response =
            wait(caller, Witnesses::Neighbour(of.clone()), self.for_neighbour, response, began);
        let all = Witnesses::AllNodes(of.id.clone(), Subject::Keys { keys: keys.to_vec() });
        wait(caller, all, self.for_all, response, began)
    }
}

/// Without any `patience`, it returns the `response` at once.
pub fn wait(
    caller: &Caller,
    witnesses: Witnesses,
    patience: Option<Duration>,
    response: Response,
    began: Instant,
) -> Response {
    let Some(patience) = patience else { return response };
    let mut wait = Wait::new(witnesses, response, patience, began);
    loop {
        match wait.next(clock::now()) {
            Next::Ask(request) => wait.answered(caller.call(request), clock::now()),
            Next::Sleep(until) => clock::sleep(until - clock::now()),
            Next::End(response) => return response,
        }
    }
}

/// The keys of an insert's input, or none if they are many. The node says what is wrong with bad input.
pub fn keys_of_object(input: &[u8]) -> Vec<String> {
    let members = Members::parse(if_narrow(input)).unwrap_or_default();
    members.0.into_iter().map(|(key, _)| key).collect()
}

/// The same for a removal's input.
pub fn keys_of_array(input: &[u8]) -> Vec<String> {
    json::elements(if_narrow(input))
        .unwrap_or_default()
        .into_iter()
        .flat_map(json::string)
        .collect()
}

fn if_narrow(input: &[u8]) -> &str {
    json::decode(input)
        .ok()
        .filter(|text| json::check_width(text, 1, MAX_KEYS).is_ok())
        .unwrap_or_default()
}
