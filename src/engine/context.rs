//! What every part of the engine works on.

use std::rc::Rc;

use super::io::{Action, Id, Job};
use crate::control::Response;
use crate::notice::Notice;
use crate::service::Service;
use crate::store;
use crate::time::Instant;

pub struct Context {
    pub service: Service,
    /// The time of the input that is being handled.
    pub now: Instant,
    pub stopping: bool,
    /// What the driver is to do.
    pub actions: Vec<Action>,
    /// The answers that have yet to be given to their commands.
    pub answers: Vec<(Id, Response)>,
}

impl Context {
    pub fn new(service: Service, now: Instant) -> Self {
        Self { service, now, stopping: false, actions: Vec::new(), answers: Vec::new() }
    }

    pub fn tell(&mut self, notice: Notice) {
        self.service.tell(notice, self.now);
    }

    pub fn run(&mut self, job: Job) {
        self.actions.push(Action::Run(job));
    }

    pub fn answer(&mut self, command: Id, response: Response) {
        self.answers.push((command, response));
    }

    /// Returns the number of bytes.
    pub fn send(&mut self, id: Id, bytes: Vec<u8>) -> usize {
        let length = bytes.len();
        if length > 0 {
            self.actions.push(Action::Send(id, Rc::new(bytes)));
        }
        length
    }

    /// Replaces a file in RAM that only other programs read. The next time makes up for a failure.
    pub fn publish(&mut self, path: &str, text: &str) {
        let path = self.service.root.join(path);
        let _ = store::replace(&mut *self.service.node.store.fs, &path, text.as_bytes(), false);
    }
}
