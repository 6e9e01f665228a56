//! The commands that are being served, and a bound on the memory that they hold together.

use super::io::{Action, Id};
use super::output::Output;
use crate::codec::input;
use crate::control::wire::GREETING;
use crate::control::{Command, Query, Request, Response};
use crate::error::{Error, Result, exit};
use crate::node::settings::Settings;
use crate::state::{Table, Tables};
use crate::time::{Duration, Instant};

/// How long a command may take to send its request, and to read its reply.
const DEADLINE: Duration = Duration::from_mins(1);
/// How long a command may make no progress while another command waits for the memory that it holds.
const STALL: Duration = Duration::from_secs(5);
/// The most commands at once, watchers included. More wait their turn.
const MAX_COMMANDS: usize = 64;
/// How many more commands may be waiting for the flash. Such writes must not keep readers out.
const MAX_WRITERS: usize = 192;
/// The most commands that wait for peers. These and the watchers together must leave room for others.
const MAX_WAITING: usize = 32;
/// The bytes that a request may have beside its input.
const HEAD: usize = 64 * 1024;
/// A request or a reply of this size never waits for memory.
const SMALL: usize = 16 * 1024;

/// What a command can wait for, with no deadline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Queue {
    Flash,
    Peers,
}

enum Phase {
    /// The request is still arriving. Holds the bytes so far.
    Asking(Vec<u8>),
    /// The request waits until there is memory for its reply.
    Held(Request),
    Waiting(Queue),
    /// The connection is closed once the reply has been sent.
    Answered,
}

struct Client {
    id: Id,
    /// Whether it came over the control socket, and not from the driver itself.
    connected: bool,
    phase: Phase,
    deadline: Option<Instant>,
    active: Instant,
    unsent: usize,
    /// The bytes of memory that the command waits for, and the bytes that it has been granted. Its
    /// connection is not read while it waits.
    wants: usize,
    holds: usize,
}

#[derive(Default)]
pub struct Clients(Vec<Client>);

/// About how many bytes a command's output will have, if it prints whole types. Large replies take turns.
fn reply_size(command: &Command, tables: &Tables) -> usize {
    let Command::Query(query) = command else { return 0 };
    match query {
        Query::Export { .. } | Query::Report => tables.bytes(),
        Query::Get { of, key: None, .. } => tables.get(&of.id).map_or(0, Table::bytes),
        Query::Get { .. }
        | Query::History { .. }
        | Query::Conflicts { .. }
        | Query::Status { .. }
        | Query::Metrics
        | Query::Closing
        | Query::Peers { .. }
        | Query::Policy { .. } => 0,
    }
}

impl Clients {
    fn get(&mut self, id: Id) -> Option<&mut Client> {
        self.0.iter_mut().find(|client| client.id == id)
    }

    fn waiting(&self, queue: Queue) -> usize {
        self.0
            .iter()
            .filter(|client| matches!(client.phase, Phase::Waiting(q) if q == queue))
            .count()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_room(&self, watchers: usize) -> bool {
        self.0.len() + watchers < MAX_COMMANDS + self.waiting(Queue::Flash).min(MAX_WRITERS)
    }

    pub fn waits_for_memory(&self, id: Id) -> bool {
        self.0.iter().any(|client| client.id == id && client.wants > 0)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.0.iter().filter_map(|client| client.deadline).min()
    }

    /// Adds a command that the driver itself has issued.
    pub fn admit(&mut self, id: Id, now: Instant) {
        self.0.push(Client {
            id,
            connected: false,
            phase: Phase::Asking(Vec::new()),
            deadline: Some(now + DEADLINE),
            active: now,
            unsent: 0,
            wants: 0,
            holds: 0,
        });
    }

    /// Adds a connection, and greets it.
    pub fn accept(&mut self, id: Id, out: &mut Output, now: Instant) {
        self.admit(id, now);
        if let Some(client) = self.0.last_mut() {
            client.connected = true;
            client.unsent = out.send(id, vec![GREETING]);
        }
    }

    pub fn remove(&mut self, id: Id) {
        self.0.retain(|client| client.id != id);
    }

    /// Takes bytes from a command's connection, and returns the request once it is complete.
    pub fn receive(
        &mut self,
        id: Id,
        bytes: &[u8],
        settings: &Settings,
        out: &mut Output,
        now: Instant,
    ) -> Option<Request> {
        let Client { phase: Phase::Asking(input), active, wants, holds, .. } = self.get(id)? else {
            return None;
        };
        *active = now;
        input.extend_from_slice(bytes);
        let length = u32::from_be_bytes(*input.first_chunk()?) as usize;
        let limit = if Request::may_be_import(input) {
            settings.import_limit()
        } else {
            settings.limits().bytes
        };
        if length > limit + HEAD {
            out.answer(id, input::too_long(limit).into());
        } else if input.len() >= 4 + length {
            *wants = 0;
            let request = Request::decode(std::mem::take(input));
            return request.map_err(|error| out.answer(id, error.into())).ok();
        } else if length > SMALL && *holds == 0 {
            *wants = length;
        } else {
            input.reserve_exact(4 + length - input.len());
        }
        None
    }

    /// Marks a command as waiting in `queue`. It fails if too many commands wait for peers.
    pub fn enqueue(&mut self, id: Id, queue: Queue) -> Result<()> {
        if queue == Queue::Peers && self.waiting(queue) >= MAX_WAITING {
            let text = format!("{MAX_WAITING} commands are waiting for peers already");
            return Err(Error::new(exit::LOCKED, text));
        }
        if let Some(client) = self.get(id) {
            client.phase = Phase::Waiting(queue);
            client.deadline = None;
        }
        Ok(())
    }

    /// Keeps a request whose reply will be large for [`Clients::share_memory`]. Returns any other
    /// request.
    pub fn hold_if_large(&mut self, id: Id, request: Request, tables: &Tables) -> Option<Request> {
        let size = reply_size(&request.command, tables);
        let Some(client) = self.get(id).filter(|_| size > SMALL) else { return Some(request) };
        client.wants = size;
        client.holds = 0;
        client.phase = Phase::Held(request);
        client.deadline = None;
        None
    }

    /// Grants memory to large requests and replies in turn, while together they fit the state limit. One
    /// alone always fits. Returns a held request that is to be answered now.
    pub fn share_memory(&mut self, limit: usize, now: Instant) -> Option<(Id, Request)> {
        loop {
            let held: usize = self.0.iter().map(|client| client.holds).sum();
            let next = self.0.iter_mut().find(|client| client.wants > 0)?;
            if held > 0 && held + next.wants > limit {
                for client in &mut self.0 {
                    client.deadline = match client.deadline {
                        _ if client.wants > 0 => None,
                        Some(_) if client.holds > 0 => Some(client.active + STALL),
                        deadline => deadline,
                    };
                }
                return None;
            }
            next.holds = std::mem::take(&mut next.wants);
            next.active = now;
            next.deadline = Some(now + DEADLINE);
            match std::mem::replace(&mut next.phase, Phase::Answered) {
                Phase::Held(request) => return Some((next.id, request)),
                phase => next.phase = phase,
            }
        }
    }

    pub fn reply(&mut self, id: Id, response: Response, out: &mut Output, now: Instant) {
        let Some(client) = self.get(id) else { return };
        if !client.connected {
            self.remove(id);
            return out.push(Action::Reply(id, response));
        }
        let size = response.output.len();
        client.wants = 0;
        client.holds = if size > SMALL { size } else { 0 };
        client.unsent += out.send(id, response.status.head(size)) + out.send(id, response.output);
        client.phase = Phase::Answered;
        client.active = now;
        client.deadline = Some(now + DEADLINE);
    }

    pub fn written(&mut self, id: Id, bytes: usize, now: Instant) {
        let Some(client) = self.get(id) else { return };
        client.unsent = client.unsent.saturating_sub(bytes);
        client.active = now;
        if client.unsent == 0 && matches!(client.phase, Phase::Answered) {
            client.deadline = Some(now);
        }
    }

    /// Closes the connections that are done, or have taken too long.
    pub fn end_overdue(&mut self, out: &mut Output, now: Instant) {
        self.0.retain(|client| {
            let overdue = client.deadline.is_some_and(|deadline| deadline <= now);
            out.actions.extend(overdue.then_some(Action::Close(client.id)));
            !overdue
        });
    }
}
