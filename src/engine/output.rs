//! Collects what the engine's parts want done.

use std::rc::Rc;

use super::io::{Action, Id, Job};
use crate::control::Response;

#[derive(Default)]
pub struct Output {
    /// The actions for the driver.
    pub actions: Vec<Action>,
    /// The responses that have yet to be given to their commands.
    pub answers: Vec<(Id, Response)>,
}

impl Output {
    pub fn push(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn run(&mut self, job: Job) {
        self.push(Action::Run(job));
    }

    pub fn answer(&mut self, command: Id, response: Response) {
        self.answers.push((command, response));
    }

    /// Queues `bytes` for a connection, and returns their number.
    pub fn send(&mut self, id: Id, bytes: Vec<u8>) -> usize {
        let length = bytes.len();
        if length > 0 {
            self.push(Action::Send(id, Rc::new(bytes)));
        }
        length
    }
}
