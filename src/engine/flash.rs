//! The queue for the flash. One flash job runs at a time, and the engine serves everything else
//! meanwhile.

use std::collections::VecDeque;

use super::io::{Id, Job};
use super::output::Output;
use crate::control::{Edit, Response};
use crate::entry::TypeId;
use crate::error::Result;
use crate::node::Node;
use crate::node::commands::endings::Holding;
use crate::node::commands::pending::{Begun, Pending};
use crate::node::commands::{edits, endings};
use crate::store::FlashJob;
use crate::time::Instant;

/// A request that waits for the flash.
pub enum Waiter {
    /// A command, with its input.
    Edit(Edit, Vec<u8>),
    /// The last step of a `drop`: what its roll call has found, and its response if it succeeds.
    Drop(TypeId, Holding, Response),
    /// A type has to be stored before this node confirms it.
    Store(TypeId, StoredFor),
}

/// Who wants to know that a type is stored.
#[derive(Clone, Copy)]
pub enum StoredFor {
    Session,
    RollCall,
}

/// Who is told when the running job finishes.
enum Purpose {
    Command(Id, Box<Pending>),
    Store(Id, StoredFor),
    /// The store's own saving and compacting.
    Upkeep,
}

#[derive(Default)]
pub struct FlashQueue {
    waiting: VecDeque<(Id, Waiter)>,
    running: Option<Purpose>,
    /// The results of storing for roll calls. The roll calls collect them from here.
    pub stored: Vec<(Id, Result<()>)>,
}

impl FlashQueue {
    pub fn is_busy(&self) -> bool {
        self.running.is_some()
    }

    /// Queues a request, unless `id` is queued already. So a peer cannot fill the queue by asking often.
    pub fn push(&mut self, id: Id, waiter: Waiter) {
        if self.waiting.iter().all(|(known, _)| *known != id) {
            self.waiting.push_back((id, waiter));
        }
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn clear(&mut self) {
        self.waiting.clear();
    }

    /// Serves the next request, unless a job is running. Returns whether it served one.
    pub fn step(&mut self, node: &mut Node, out: &mut Output, now: Instant) -> bool {
        if self.is_busy() {
            return false;
        }
        // Upkeep goes first, or a stream of writes would put off every compaction.
        if let Some(job) = node.store.flash.upkeep(&node.state, now) {
            self.start(Purpose::Upkeep, Some(job), node, out, now);
            return true;
        }
        let Some((id, waiter)) = self.waiting.pop_front() else { return false };
        let for_command = |(pending, job): Begun| (Purpose::Command(id, pending.into()), job);
        let begun = match waiter {
            Waiter::Edit(edit, input) => {
                node.catch_up(now);
                edits::begin(node, edit, input, now).map(for_command)
            }
            Waiter::Drop(of, found, response) => {
                endings::begin_drop(node, of, found, response, now).map(for_command)
            }
            Waiter::Store(of, asker) => match node.store.promise(&of, &mut node.state, now) {
                Ok(job) => Ok((Purpose::Store(id, asker), job)),
                Err(error) => {
                    self.tell(id, asker, Err(error), node);
                    return true;
                }
            },
        };
        match begun {
            Ok((purpose, job)) => self.start(purpose, job, node, out, now),
            Err(error) => out.answer(id, error.into()),
        }
        true
    }

    /// Takes back the job that has run.
    pub fn finished(&mut self, job: FlashJob, node: &mut Node, out: &mut Output, now: Instant) {
        if let Some(purpose) = self.running.take() {
            self.conclude(purpose, Some(job), node, out, now);
        }
    }

    fn start(
        &mut self,
        purpose: Purpose,
        job: Option<FlashJob>,
        node: &mut Node,
        out: &mut Output,
        now: Instant,
    ) {
        let Some(job) = job else { return self.conclude(purpose, None, node, out, now) };
        self.running = Some(purpose);
        out.run(Job::Flash(job));
    }

    fn tell(&mut self, id: Id, asker: StoredFor, stored: Result<()>, node: &mut Node) {
        match asker {
            StoredFor::Session => node.protocol.saved(id, stored.is_ok()),
            StoredFor::RollCall => self.stored.push((id, stored)),
        }
    }

    fn conclude(
        &mut self,
        purpose: Purpose,
        job: Option<FlashJob>,
        node: &mut Node,
        out: &mut Output,
        now: Instant,
    ) {
        match purpose {
            Purpose::Command(id, pending) => out.answer(id, pending.complete(node, job, now)),
            Purpose::Store(id, asker) => self.tell(id, asker, node.store.finish(job, now).1, node),
            Purpose::Upkeep => {
                // The store has made notices of any failures.
                drop(node.store.finish(job, now));
                node.store.load_more(&mut node.state, now);
            }
        }
    }
}
