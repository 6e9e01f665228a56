//! Serving commands on the control socket, within a bound on the memory that they hold together.

use super::Daemon;
use super::connection::{Connection, Role};
use super::flash::Waiter;
use super::watchers::{self, MAX_WATCHERS};
use crate::control::{GREETING, Op, Reply, Request};
use crate::error::{Error, Result};
use crate::state::{Millis, Table};

/// How long a command may take to send its request, and to read its reply.
const DEADLINE: Millis = 60_000;
/// How long one may stand still while another waits for the memory that it holds.
const STALL: Millis = 5000;
/// The most commands at once. More wait their turn.
const MAX_COMMANDS: usize = 64;
/// So many more may be writes that wait for the flash, which must not keep readers out.
const MAX_WRITERS: usize = 192;
/// With the watchers, these leave places for commands that need no peer.
const MAX_WAITING: usize = 32;
/// Room in a request for what is not its input.
const HEAD: usize = 64 * 1024;
/// A request or a reply of this size never waits for memory.
const SMALL: usize = 16 * 1024;

impl Daemon<'_> {
    fn count(&self, is_wanted: fn(&Connection) -> bool) -> usize {
        self.connections.iter().filter(|connection| is_wanted(connection)).count()
    }

    pub(super) fn accept_commands(&mut self) {
        let writers = self.count(|c| matches!(c.role, Role::Storing)).min(MAX_WRITERS);
        while self.count(|c| c.peer.is_none()) < MAX_COMMANDS + writers {
            let Some((socket, _)) = self.accept(true) else { return };
            let id = self.service.node.engine.fresh_id();
            let mut connection =
                Connection::new(id, socket, Role::Asking(Vec::new()), None, self.now);
            connection.deadline = Some(self.now + DEADLINE);
            connection.queue(vec![GREETING]);
            self.connections.push(connection);
        }
        self.accept_at = Some(self.now + 20);
    }

    /// Whether a command still waits for its reply.
    pub(super) fn has_commands(&self) -> bool {
        self.count(|c| c.peer.is_none() && !matches!(c.role, Role::Watching(_))) > 0
    }

    pub(super) fn request_received(&mut self, id: u64, bytes: &[u8]) {
        let limit = self.service.node.state.limits.bytes;
        let Some(Connection { role: Role::Asking(input), wants, holds, .. }) = self.connection(id)
        else {
            return;
        };
        input.extend_from_slice(bytes);
        let Some(length) = input.first_chunk().map(|word| u32::from_be_bytes(*word) as usize)
        else {
            return;
        };
        let outcome = if length > limit + HEAD {
            Err(crate::input::too_long(limit))
        } else if input.len() >= 4 + length {
            *wants = 0;
            Request::decode(std::mem::take(input)).and_then(|request| self.handle(id, request))
        } else if length > SMALL && *holds == 0 {
            return *wants = length;
        } else {
            return input.reserve_exact(4 + length - input.len());
        };
        if let Err(error) = outcome {
            self.reply(id, Err(error).into());
        }
    }

    /// Lets large requests in and large replies be made, in turn, while they fit the state limit
    /// together. One always does.
    pub(super) fn share_memory(&mut self) {
        while let Some(next) = self.connections.iter().find(|connection| connection.wants > 0) {
            let (id, wants, now) = (next.id, next.wants, self.now);
            let held: usize = self.connections.iter().map(|connection| connection.holds).sum();
            if held > 0 && held + wants > self.service.node.state.limits.bytes {
                for other in &mut self.connections {
                    other.deadline = match other.deadline {
                        _ if other.wants > 0 => None,
                        Some(_) if other.holds > 0 => Some(other.active + STALL),
                        deadline => deadline,
                    };
                }
                return;
            }
            let Some(next) = self.connection(id) else { return };
            (next.wants, next.holds, next.active) = (0, wants, now);
            next.deadline = Some(now + DEADLINE);
            match std::mem::replace(&mut next.role, Role::Closing) {
                Role::Reading(request) => self.answer(id, request),
                role => next.role = role,
            }
        }
    }

    /// About the bytes of a reply.
    fn reply_size(&self, request: &Request) -> usize {
        let state = &self.service.node.state;
        match request.op {
            Op::Export | Op::Report => state.bytes(),
            Op::Get | Op::Dump if request.arguments.is_empty() => {
                request.id().ok().and_then(|id| state.table(&id)).map_or(0, Table::bytes)
            }
            _ => 0,
        }
    }

    fn handle(&mut self, id: u64, request: Request) -> Result<()> {
        let size = self.reply_size(&request);
        let role = if request.op.needs_network() {
            if self.count(|c| matches!(c.role, Role::Waiting)) >= MAX_WAITING {
                let text = format!("{MAX_WAITING} commands are waiting for peers already");
                return Err(Error::new(crate::error::exit::LOCKED, text));
            }
            self.start_job(Some(id), request)?;
            Role::Waiting
        } else if request.op == Op::Watch && self.service.serving {
            self.service.refresh(self.now);
            let watched = self.service.resolve(&request)?;
            if self.count(|c| matches!(c.role, Role::Watching(_))) >= MAX_WATCHERS {
                return Err(Error::input(format!("{MAX_WATCHERS} commands are watching already")));
            }
            self.reply(id, Reply { error: self.service.other_kind(&request), ..Reply::default() });
            Role::Watching(watched)
        } else if request.uses_flash() {
            self.flash.waiting.push_back(Waiter::Command(id, request));
            Role::Storing
        } else if size > SMALL {
            Role::Reading(request)
        } else {
            self.answer(id, request);
            return Ok(());
        };
        if let Some(connection) = self.connection(id) {
            if matches!(role, Role::Reading(_)) {
                (connection.wants, connection.holds) = (size, 0);
            }
            (connection.role, connection.deadline) = (role, None);
        }
        Ok(())
    }

    fn answer(&mut self, id: u64, request: Request) {
        let reply = self.service.execute(request, self.now);
        // An expiring write is in its journal before it is acknowledged.
        self.after_input();
        self.service.node.store.save_expiring(&mut self.service.node.state, self.now);
        self.reply(id, reply);
    }

    pub(super) fn reply(&mut self, id: u64, reply: Reply) {
        let now = self.now;
        if let Some(connection) = self.connection(id) {
            (connection.wants, connection.active) = (0, now);
            connection.holds = if reply.output.len() > SMALL { reply.output.len() } else { 0 };
            connection.queue(reply.head());
            connection.queue(reply.output);
            (connection.role, connection.deadline) = (Role::Closing, Some(now + DEADLINE));
        }
    }

    /// Follows up changes while the state still shows their result.
    pub(super) fn after_input(&mut self) {
        let changes = self.service.settle(self.now);
        watchers::tell(&mut self.connections, &changes, &self.service.node.state, self.now);
        #[cfg(feature = "upstream-peers")]
        self.schedule_offers(&changes);
    }
}
