//! Roll calls: asking every node of the mesh at once.
//!
//! A question is an entry of a built-in expiring type, and so is each node's answer. They need no
//! way of their own, and cost nothing between calls.

mod asker;
mod listing;
mod messages;
mod orders;

mod responder;

use asker::Asker;
use responder::Responder;

use super::context::Context;
use super::flash;
use super::io::Id;
use crate::control::{OPERATOR, Op, Request};
use crate::error::Result;
use crate::time::{Instant, earliest};

#[derive(Default)]
pub struct Roll {
    responder: Responder,
    asker: Asker,
}

impl Request {
    /// Whether it concerns the whole mesh.
    pub(super) fn is_for_mesh(&self) -> bool {
        matches!(self.op, Op::Confirm | Op::Peers) && self.has_flags()
    }
}

impl Roll {
    pub fn next_deadline(&self) -> Option<Instant> {
        earliest(self.responder.next_deadline(), self.asker.due)
    }

    pub fn start(&mut self, client: Id, request: Request, cx: &mut Context) -> Result<()> {
        orders::start(&mut self.asker, client, request, cx)
    }

    /// Ends the call of a command that is gone.
    pub fn abandon(&mut self, client: Id) {
        self.asker.abandon(client);
    }

    /// Returns whether it has left another part something to do.
    pub fn advance(&mut self, flash: &mut flash::Queue, cx: &mut Context) -> bool {
        let before = (cx.service.node.state.digest(), flash.len());
        if cx.service.serving && !cx.stopping {
            cx.service.review_roster(cx.now);
        }
        for (ticket, outcome) in std::mem::take(&mut flash.stored) {
            self.responder.stored(ticket, outcome.is_ok(), cx);
            if OPERATOR {
                self.asker.stored(ticket, outcome, cx);
            }
        }
        self.responder.advance(flash, cx);
        (self.asker.advance(flash, cx)) | (before != (cx.service.node.state.digest(), flash.len()))
    }
}
