//! Roll calls: asking every node of the mesh at once. `nodes`, `--node`, `drop`, `--wait-all` and
//! `--wait-applied` each make one.
//!
//! A question is an entry of the built-in expiring type `_ss-calls`, and so is each node's answer. So they
//! spread like any other write, and cost nothing between roll calls.

mod asker;
mod confirming;
mod dropping;
mod inspection;
mod listing;
pub mod messages;
mod responder;
mod standing;

use asker::{Asker, Purpose};
use confirming::Confirming;
use dropping::Dropping;
use inspection::Inspection;
use listing::Listing;
use responder::Responder;

use super::flash::{FlashQueue, StoredFor, Waiter};
use super::io::Id;
use super::output::Output;
use crate::control::{MeshCommand, Subject};
use crate::entry::{Builtin, TypeId};
use crate::error::Result;
use crate::hooks::schedule::Outcome;
use crate::node::{Node, commands, roster};
use crate::state::State;
use crate::time::{Instant, earliest};

#[derive(Default)]
pub struct RollCalls {
    responder: Responder,
    asker: Asker,
    /// The `nodes forget` commands that wait for the list of nodes to be stored, and whether each is in the
    /// queue for the flash.
    forgetting: Vec<(Id, bool)>,
}

impl RollCalls {
    pub fn next_deadline(&self) -> Option<Instant> {
        earliest(self.responder.next_deadline(), self.asker.due)
    }

    pub fn start(
        &mut self,
        client: Id,
        command: MeshCommand,
        node: &mut Node,
        now: Instant,
    ) -> Result<()> {
        node.catch_up(now);
        let purpose = match command {
            MeshCommand::Nodes { .. }
            | MeshCommand::Inspect { .. }
            | MeshCommand::Confirm { subject: Subject::Applied { .. }, .. }
                if !node.is_daemon =>
            {
                return Err(commands::needs_daemon());
            }
            MeshCommand::Nodes { view, checks } => Purpose::List(Listing::new(view, checks)),
            MeshCommand::Inspect { node: name, page, format } => {
                Purpose::Inspect(Inspection::new(&node.state, &name, page, format)?, None)
            }
            MeshCommand::Drop { of, dry_run } => Purpose::Drop(Dropping::new(node, &of, dry_run)?),
            MeshCommand::Confirm { id, subject, within } => {
                node.republish_now(Some(&id), now);
                Purpose::Confirm(Confirming::new(&node.state, id, subject, now + within))
            }
            MeshCommand::Forget { names } => {
                roster::forget(&mut node.state, &names, now)?;
                self.forgetting.push((client, false));
                return Ok(());
            }
        };
        self.asker.call(client, purpose, node, now)
    }

    /// Ends the roll call of a command whose connection is gone.
    pub fn abandon(&mut self, client: Id) {
        self.asker.abandon(client);
    }

    pub fn hooks_started(&mut self, id: &TypeId) {
        self.responder.hooks_started(id);
    }

    pub fn hooks_ended(&mut self, id: &TypeId, outcomes: &[Outcome], state: &State) {
        self.responder.hooks_ended(id, outcomes, state);
    }

    /// Advances all roll calls. Returns whether that left work for another part of the engine.
    pub fn advance(
        &mut self,
        flash: &mut FlashQueue,
        node: &mut Node,
        out: &mut Output,
        now: Instant,
    ) -> bool {
        let before = (node.state.tables.digest(), flash.len());
        if node.is_daemon && !node.is_stopping {
            node.review_list_of_nodes(now);
        }
        for (id, outcome) in std::mem::take(&mut flash.stored) {
            self.responder.stored(id, outcome.is_ok(), node.state.tables.digest());
            if let Some(index) = self.forgetting.iter().position(|(client, _)| *client == id) {
                self.forgetting.remove(index);
                out.answer(
                    id,
                    outcome
                        .map(|()| String::new())
                        .map_err(|error| error.about("it is done, but not stored"))
                        .into(),
                );
            }
        }
        if !node.state.room.options.observes {
            self.responder.advance(flash, node, now);
        }
        let has_ended = self.asker.advance(flash, node, out, now);
        for (client, is_queued) in &mut self.forgetting {
            if !std::mem::replace(is_queued, true) {
                flash.push(*client, Waiter::Store(Builtin::Nodes.into(), StoredFor::RollCall));
            }
        }
        has_ended || before != (node.state.tables.digest(), flash.len())
    }
}
