//! Requests to Lua peers, each of which is a job.

use crate::config::Access;
use crate::entry::Key;
use crate::error::{Error, Result};
use crate::upstream::exchange::{Call, Event, Local, Post};
use crate::upstream::neighbours::Program;
use crate::upstream::{MAX_BODY, lua, turned_off};

/// The most requests at once, and the bytes of state that they may hold before the next has to
/// wait. Each takes a thread.
const MAX_RUNNING: usize = 32;
const MAX_HELD: usize = 1 << 20;

struct Request {
    call: Call,
    url: String,
    /// In a second request, the keys for which the peer kept an old value despite the first request.
    stale: Vec<(Key, u64)>,
    /// Once it runs: its number, and the size of its body.
    running: Option<(u64, usize)>,
}

#[derive(Default)]
pub struct Posts {
    requests: Vec<Request>,
    started: u64,
}

impl Posts {
    pub fn start(&mut self, call: Call, url: String, local: &mut Local<'_>) {
        self.requests.push(Request { call, url, stale: Vec::new(), running: None });
        self.start_waiting(local);
    }

    fn start_waiting(&mut self, local: &mut Local<'_>) {
        while let Some(index) = self.requests.iter().position(|request| request.running.is_none()) {
            if local.access() == Access::Off {
                local.finish(&self.requests.remove(index).call, Some(turned_off()));
                continue;
            }
            let held = self.requests.iter().filter_map(|request| Some(request.running?.1));
            if held.clone().count() >= MAX_RUNNING || held.sum::<usize>() > MAX_HELD {
                return;
            }
            let Request { call, url, stale, running } = &mut self.requests[index];
            let body = lua::offer(local.state, &call.id, stale, local.now).into_bytes();
            self.started += 1;
            *running = Some((self.started, body.len()));
            local.events.push(Event::Post(Post {
                number: self.started,
                url: url.clone(),
                peer: call.address.map(|address| address.ip()),
                body,
                limit: local.state.room.limits.bytes.min(MAX_BODY),
            }));
        }
    }

    pub fn answered(&mut self, number: u64, answer: Result<Vec<u8>>, local: &mut Local<'_>) {
        let is_it = |request: &Request| request.running.is_some_and(|running| running.0 == number);
        let Some(index) = self.requests.iter().position(is_it) else { return };
        let request = self.requests.remove(index);
        if let (Some(address), Some((_, sent)), Ok(answer)) =
            (request.call.address, request.running, &answer)
        {
            local.neighbours.count(address.ip(), Program::Lua, (answer.len() as u64, sent as u64));
        }
        match answer.and_then(|answer| merge(&request.call, &answer, local)) {
            Ok(stale) if !stale.is_empty() && request.stale.is_empty() => {
                self.requests.push(Request { stale, running: None, ..request });
            }
            merged => local.finish(&request.call, merged.err()),
        }
        self.start_waiting(local);
    }
}

/// Merges an answer, and returns the keys of which it holds an old value.
fn merge(
    Call { id, address, .. }: &Call,
    answer: &[u8],
    local: &mut Local<'_>,
) -> Result<Vec<(Key, u64)>> {
    if local.access() != Access::Write {
        return Ok(Vec::new());
    }
    let peer = (address.map(|address| address.ip()), &mut local.neighbours.holdings);
    let report = lua::merge(local.state, id, answer, peer, local.now);
    let mut report =
        report.map_err(|error| Error::protocol(error.message.clone()).about("its answer"))?;
    let stale = std::mem::take(&mut report.stale);
    local.events.push(Event::Merged(id.clone(), "a Lua peer".into(), report));
    Ok(stale)
}
