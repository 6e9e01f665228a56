//! The commands that a scenario gives to simulated nodes, one at a time.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use shared_state::control::{Dialect, Op, Request, Response, Status};
use shared_state::engine::{Id, Input, Next, Wait};
use shared_state::state::TypeId;

use super::conduct::Holdings;
use super::disks::Disks;
use super::router::type_id;
use super::{Event, Sim};
use crate::check::Check;
use crate::data::{Ack, Batch, Millis, Type};
use crate::text::duration;

/// What the simulator's own clock may add to a `--wait`.
const ROUNDING: Millis = 5;

/// A command that has not ended.
pub struct Command {
    node: usize,
    /// The request that the node has yet to answer.
    asked: Option<Id>,
    confirmation: Option<Confirmation>,
}

impl Command {
    pub fn is_asking(&self) -> bool {
        self.asked.is_some()
    }
}

/// Its `--wait`.
struct Confirmation {
    id: TypeId,
    seconds: u32,
    /// Once the write has been answered: the wait, and when it has to end by the node's clock.
    wait: Option<(Wait, Millis)>,
    held: Holdings,
}

fn dialect(of: &Type) -> Dialect {
    if of.expiring { Dialect::Lua } else { Dialect::Multiwriter }
}

fn ack(response: Response) -> Ack {
    match response.status {
        Status::Warning(text) if text.contains("nothing was removed") => Ack::Absent,
        Status::Failed(error) => Ack::Refused(error.message),
        _ => Ack::Done,
    }
}

impl Sim {
    /// Gives a node a request. Its response goes to `replies`.
    pub(super) fn ask(&mut self, node: usize, request: Request) -> Option<Id> {
        let id = self.routers[node].daemon.as_mut()?.engine.fresh_id();
        self.feed(node, Input::Command(id, request));
        Some(id)
    }

    pub(super) fn start_command(&mut self, node: usize, request: Request) {
        self.command = Some(Command { node, asked: self.ask(node, request), confirmation: None });
        self.continue_command();
    }

    pub(super) fn start_write(&mut self, node: usize, batch: &Batch) {
        let router = &mut self.routers[node];
        if let Some(model) = router.model.as_mut().filter(|_| router.on) {
            self.answer = Some(model.write(batch));
            return;
        }
        let (verb, input) = batch.input();
        let op = if verb == "remove" { Op::Remove } else { Op::Insert };
        let (body, ttl) = (input.into_bytes(), batch.ttl.unwrap_or_default());
        let request = Request { body, ttl, ..Request::new(op, dialect(&batch.of), &batch.of.name) };
        self.start_command(node, request);
    }

    /// Runs `sync` as a crontab does, which waits for nothing and reads no answer.
    pub fn start_sync(&mut self, node: usize, of: &Type) {
        self.replies.clear();
        self.ask(node, Request::new(Op::Sync, dialect(of), &of.name));
    }

    pub(super) fn start_confirmation(&mut self, node: usize, of: &Type, seconds: u32) {
        let router = &self.routers[node];
        let (Some(state), Ok(id)) = (router.state(), type_id(of)) else {
            self.answer = Some(Ack::Unknown);
            return;
        };
        let until = router.clock.read(self.now) + Millis::from(seconds) * 1000;
        let held = Holdings::of(state, &id, until);
        // Neither changes anything, and the second is answered with a warning.
        let input = if self.random.random() { "[]" } else { r#"["\u0000"]"# };
        let request =
            Request { body: input.into(), ..Request::new(Op::Remove, dialect(of), &of.name) };
        let confirmation = Some(Confirmation { id, seconds, wait: None, held });
        self.command = Some(Command { node, asked: None, confirmation });
        let asked = self.ask(node, request);
        self.command.iter_mut().for_each(|command| command.asked = asked);
        self.continue_command();
    }

    /// Whether a node is being waited for with `--wait`.
    pub(super) fn is_confirming(&self, node: usize) -> bool {
        self.command.as_ref().is_some_and(|c| c.node == node && c.confirmation.is_some())
    }

    /// Takes the command as far as it can go now. Its end sets `answer`.
    pub(super) fn continue_command(&mut self) {
        while let Some(command) = &mut self.command {
            let (node, router) = (command.node, &self.routers[command.node]);
            if router.daemon.is_none() {
                (self.command, self.answer) = (None, Some(Ack::Unknown));
                return;
            }
            let response = command.asked.map(|id| self.replies.remove(&(node, id)));
            if let Some(None) = response {
                return;
            }
            command.asked = None;
            let (response, now) = (response.flatten(), router.instant(self.now));
            let Some(Confirmation { id, seconds, wait, .. }) = &mut command.confirmation else {
                (self.command, self.answer) = (None, response.map(ack));
                return;
            };
            match (&mut *wait, response) {
                (Some((wait, _)), Some(response)) => wait.answered(response, now),
                (None, Some(written)) => {
                    let began =
                        Wait::new(Dialect::of(id.kind()), id.name(), written, *seconds, now);
                    *wait = Some((began, now.millis() + Millis::from(*seconds) * 1000));
                }
                (_, None) => {}
            }
            let Some((wait, deadline)) = wait else { return };
            match wait.next(now) {
                Next::Ask(request) => {
                    let asked = self.ask(node, request);
                    self.command.iter_mut().for_each(|command| command.asked = asked);
                }
                Next::Sleep(until) => {
                    let at = router.clock.when(until.millis());
                    return self.schedule(at, Event::Command);
                }
                Next::End(response) => {
                    let late = now.millis() - *deadline;
                    return self.end_confirmation(ack(response), late);
                }
            }
        }
    }

    /// Checks that a `--wait` has kept to its time, and that a neighbour has what it confirms.
    fn end_confirmation(&mut self, ack: Ack, late: Millis) {
        let Some(Command { node, confirmation: Some(Confirmation { id, held, .. }), .. }) =
            self.command.take()
        else {
            return;
        };
        let (name, at) = (&self.routers[node].board.hostname, duration(self.now));
        let fault = match ack {
            _ if late > ROUNDING => Some(format!("waited {} too long", duration(late))),
            Ack::Refused(_) => None,
            _ if self.is_stored_elsewhere(node, &id, &held) => None,
            _ => Some(format!("confirmed {id}, which no other node has stored")),
        };
        self.misconduct
            .extend(fault.map(|text| (Check::Confirmed, format!("at {at}, {name} {text}"))));
        self.answer = Some(ack);
    }

    /// Whether another node would find the entries if it were started now, with only what it has
    /// synced to flash.
    fn is_stored_elsewhere(&self, node: usize, id: &TypeId, held: &Holdings) -> bool {
        let others = self.routers.iter().enumerate().filter(|(other, _)| *other != node);
        others.filter(|(_, router)| router.daemon.is_some()).any(|(_, router)| {
            let disks = Disks { flash: router.disks.flash.copy(), ram: router.disks.ram.copy() };
            disks.flash.power_cut(None);
            let log = router.board.log.take();
            let stored = router.open(disks, &mut StdRng::seed_from_u64(0), self.now);
            router.board.log.replace(log);
            let own = self.routers[node].state();
            stored
                .ok()
                .zip(own)
                .is_some_and(|(stored, own)| held.are_in(&stored.node.state, own, id))
        })
    }
}
