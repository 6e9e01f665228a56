//! The queue for the flash. One job at a time is out, and everyone else is served meanwhile.

use std::collections::VecDeque;

use super::context::Context;
use super::io::{Id, Job};
use crate::control::{Request, Response};
use crate::error::Result;
use crate::service::{Holding, Pending};
use crate::state::{Kind, TypeId};
use crate::store::FlashJob;

/// Who waits for the flash.
pub enum Waiter {
    Command(Id, Request),
    /// A peer's session, to confirm that a type is stored.
    Peer(Id, TypeId),
    /// A roll call, for the same, with a ticket.
    Roll(Id, TypeId),
    /// A command whose roll call has found what to drop, with what to say beside success.
    Drop(Id, TypeId, Holding, Option<String>),
}

/// Who is told when the job is back.
enum Purpose {
    /// With the warning that goes with its answer.
    Command(Id, Box<Pending>, Option<String>),
    Peer(Id),
    Roll(Id),
    Upkeep,
}

#[derive(Default)]
pub struct Queue {
    waiting: VecDeque<Waiter>,
    running: Option<Purpose>,
    /// What has come of the tickets, to be drained by the owner.
    pub stored: Vec<(Id, Result<()>)>,
}

impl Queue {
    pub fn is_busy(&self) -> bool {
        self.running.is_some()
    }

    /// A peer has one place, however often it asks.
    pub fn push(&mut self, waiter: Waiter) {
        let id = |(Waiter::Command(id, _)
                  | Waiter::Peer(id, _)
                  | Waiter::Roll(id, _)
                  | Waiter::Drop(id, ..)): &Waiter| *id;
        if !self.waiting.iter().any(|known| id(known) == id(&waiter)) {
            self.waiting.push_back(waiter);
        }
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn clear(&mut self) {
        self.waiting.clear();
    }

    /// Serves whoever is next, unless a job is out. Returns whether there was anybody.
    pub fn step(&mut self, cx: &mut Context) -> bool {
        if self.is_busy() {
            return false;
        }
        let node = &mut cx.service.node;
        // What is due goes first, or a stream of writes would put off every compaction.
        let upkeep = node.store.durable.upkeep(&node.state, cx.now);
        let next = if upkeep.is_some() { None } else { self.waiting.pop_front() };
        let (purpose, job) = match next {
            None if upkeep.is_none() => return false,
            None => (Purpose::Upkeep, upkeep),
            Some(Waiter::Peer(session, id)) => {
                (Purpose::Peer(session), node.store.durable.save(&node.state, &id))
            }
            Some(Waiter::Roll(ticket, id)) if id.kind() == Kind::Expiring => {
                self.stored.push((ticket, node.store.flush_expiring(&mut node.state, cx.now)));
                return true;
            }
            Some(Waiter::Roll(ticket, id)) => {
                (Purpose::Roll(ticket), node.store.durable.save(&node.state, &id))
            }
            Some(Waiter::Command(id, request)) => {
                cx.service.catch_up(cx.now);
                let warning = cx.service.kind_warning(&request);
                match cx.service.begin(request, cx.now) {
                    Ok((pending, job)) => (Purpose::Command(id, pending.into(), warning), job),
                    Err(error) => {
                        cx.answer(id, Response::from(error).warn(warning));
                        return true;
                    }
                }
            }
            Some(Waiter::Drop(id, of, others, warning)) => {
                match cx.service.begin_drop(of, others, warning, cx.now) {
                    Ok((pending, job)) => (Purpose::Command(id, pending.into(), None), job),
                    Err(error) => {
                        cx.answer(id, error.into());
                        return true;
                    }
                }
            }
        };
        match job {
            Some(job) => {
                self.running = Some(purpose);
                cx.run(Job::Flash(job));
            }
            None => self.conclude(purpose, None, cx),
        }
        true
    }

    /// Takes back the job that has run.
    pub fn finished(&mut self, job: FlashJob, cx: &mut Context) {
        if let Some(purpose) = self.running.take() {
            self.conclude(purpose, Some(job), cx);
        }
    }

    fn conclude(&mut self, purpose: Purpose, job: Option<FlashJob>, cx: &mut Context) {
        let node = &mut cx.service.node;
        match purpose {
            Purpose::Command(id, pending, warning) => {
                let response = cx.service.complete(*pending, job, cx.now);
                cx.answer(id, response.warn(warning));
            }
            Purpose::Peer(session) => {
                node.protocol.saved(session, node.store.finish(job, cx.now).1.is_ok());
            }
            Purpose::Roll(ticket) => self.stored.push((ticket, node.store.finish(job, cx.now).1)),
            Purpose::Upkeep => {
                // Its failures have become notices.
                drop(node.store.finish(job, cx.now));
                node.store.load_more(&mut node.state, cx.now);
            }
        }
    }
}
