//! The queue for the flash. One job at a time runs on a thread, and the loop serves everyone else.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use super::Daemon;
use super::workers::{Event, Mailbox};
use crate::control::Request;
use crate::error::Error;
use crate::service::{Pending, with_hint};
use crate::state::TypeId;
use crate::store::{Disk, Job};
use crate::sync::SessionId;

/// Who waits for the flash.
pub enum Waiter {
    /// The command on this connection.
    Command(u64, Request),
    /// A peer, to confirm that a type is stored.
    Peer(SessionId, TypeId),
}

/// Who is told when the job is back.
enum Purpose {
    /// With the warning that goes with its reply.
    Command(u64, Pending, Option<Error>),
    Peer(SessionId),
    Upkeep,
}

/// A job, where the loop and its thread can both reach it.
type Shared = Arc<Mutex<Option<Job>>>;

#[derive(Default)]
pub struct Queue {
    pub waiting: VecDeque<Waiter>,
    running: Option<(Purpose, Shared)>,
}

impl Queue {
    pub fn is_busy(&self) -> bool {
        self.running.is_some()
    }
}

fn run(job: &Shared) {
    let mut job = job.lock().unwrap_or_else(PoisonError::into_inner);
    job.iter_mut().for_each(|job| job.run(&mut Disk));
}

impl Daemon<'_> {
    /// Starts the next job, unless one is out.
    pub(super) fn advance_flash(&mut self) {
        while !self.flash.is_busy() {
            let (purpose, job) = match self.next_job() {
                Some((purpose, job @ Some(_))) => (purpose, Arc::new(Mutex::new(job))),
                Some((purpose, None)) => {
                    self.job_done(purpose, None);
                    continue;
                }
                None => return,
            };
            self.flash.running = Some((purpose, Arc::clone(&job)));
            let shared = Arc::clone(&job);
            let work = move |mailbox: &Mailbox| {
                run(&shared);
                mailbox.send(Event::Stored);
            };
            if self.workers.spawn(false, Box::new(work)).is_err() {
                // A write must not fail for lack of a thread.
                run(&job);
                self.stored();
            }
        }
    }

    fn next_job(&mut self) -> Option<(Purpose, Option<Job>)> {
        loop {
            self.after_input();
            let node = &mut self.service.node;
            // What is due goes first, or a stream of writes would put off every compaction.
            if let job @ Some(_) = node.store.durable.upkeep(&node.state, self.now) {
                return Some((Purpose::Upkeep, job));
            }
            let (id, request) = match self.flash.waiting.pop_front()? {
                Waiter::Command(id, request) => (id, request),
                Waiter::Peer(session, id) => {
                    return Some((
                        Purpose::Peer(session),
                        node.store.durable.save(&node.state, &id),
                    ));
                }
            };
            self.service.refresh(self.now);
            let hint = self.service.other_kind(&request);
            match self.service.begin(request, self.now) {
                Ok((pending, job)) => return Some((Purpose::Command(id, pending, hint), job)),
                Err(error) => self.reply(id, with_hint(Err(error).into(), hint)),
            }
        }
    }

    /// Takes back the job that has run.
    pub(super) fn stored(&mut self) {
        let Some((purpose, job)) = self.flash.running.take() else { return };
        let job = job.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.job_done(purpose, job);
    }

    fn job_done(&mut self, purpose: Purpose, job: Option<Job>) {
        let node = &mut self.service.node;
        match purpose {
            Purpose::Command(id, pending, hint) => {
                let reply = self.service.complete(pending, job, self.now);
                self.reply(id, with_hint(reply, hint));
            }
            Purpose::Peer(session) => {
                node.engine.saved(session, node.store.finish(job, self.now).1.is_ok());
            }
            // Its failures have become notices.
            Purpose::Upkeep => drop(node.store.finish(job, self.now)),
        }
        self.after_input();
    }
}
