//! The commands that a scenario gives to simulated nodes, one at a time.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use shared_state::control::{Dialect, Op, Request, Response, Status};
use shared_state::engine::{Id, Input, Next, Wait};
use shared_state::state::TypeId;

use super::conduct::Holdings;
use super::disks::Disks;
use super::router::{Router, type_id};
use super::{Event, Sim, fates};
use crate::backend::Order;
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
    /// Whether it is `--wait-all`.
    all: bool,
    /// Once the write has been answered: the wait, and when it has to end by the node's clock.
    wait: Option<(Wait, Millis)>,
    held: Holdings,
    /// The digest of each router's policy, when it began.
    policies: Vec<Option<u64>>,
}

fn dialect(of: &Type) -> Dialect {
    if of.expiring { Dialect::Lua } else { Dialect::Multiwriter }
}

fn amendment(admin: u8) -> Request {
    let body = crate::keys::admin_file(admin).into();
    Request { body, ..Request::new(Op::Insert, Dialect::Multiwriter, "").with("admin") }
}

fn ack(response: Response) -> Ack {
    match response.status {
        Status::Warning(text) if text.contains("nothing was removed") => Ack::Absent,
        Status::Warning(text) if text.contains("nothing was changed") => Ack::Absent,
        Status::Failed(error) if error.message.starts_with("it is done") => Ack::Unknown,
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

    /// Runs a command to its end.
    pub fn response(&mut self, node: usize, request: Request) -> Option<Response> {
        let id = self.ask(node, request)?;
        while !self.replies.contains_key(&(node, id)) {
            self.run_for(1);
        }
        self.replies.remove(&(node, id))
    }

    pub(super) fn start_order(&mut self, node: usize, order: &Order) {
        let about = |of: &Type| Request::new(Op::Confirm, dialect(of), &of.name);
        let request = match order {
            _ if self.routers[node].board.older => {
                return self.answer = Some(Ack::Refused("it has no such command".into()));
            }
            Order::Drop(of) => about(of).with("drop"),
            Order::Purge(of) => about(of).with("purge"),
            Order::Allow(admin, name, keys) => {
                let request = amendment(*admin).with(&format!("allow={name}"));
                keys.iter().fold(request, |request, key| request.with(&format!("of={key}")))
            }
            Order::Revoke(admin, key, false) => amendment(*admin).with(&format!("of={key}")),
            Order::Revoke(admin, key, true) => {
                amendment(*admin).with(&format!("of={key}")).with("discard")
            }
            Order::Forget(name) => Request::new(Op::Confirm, Dialect::Multiwriter, "")
                .with("forget")
                .with(&format!("of={name}")),
        };
        self.start_command(node, request);
    }

    pub(super) fn start_confirmation(&mut self, node: usize, of: &Type, seconds: u32, all: bool) {
        let router = &self.routers[node];
        let (Some(state), Ok(id)) = (router.state(), type_id(of)) else {
            self.answer = Some(Ack::Unknown);
            return;
        };
        if all && router.board.older {
            return self.answer = Some(Ack::Refused("it has no such flag".into()));
        }
        let until = router.clock.read(self.now) + Millis::from(seconds) * 1000;
        let held = Holdings::of(state, &id, until);
        // Neither changes anything, and the second is answered with a warning.
        let input = if self.random.random() { "[]" } else { r#"["\u0000"]"# };
        let request =
            Request { body: input.into(), ..Request::new(Op::Remove, dialect(of), &of.name) };
        let policies = self.routers.iter().map(|it| it.state().map(fates::policy)).collect();
        let confirmation = Some(Confirmation { id, seconds, all, wait: None, held, policies });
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
            let Some(Confirmation { id, seconds, all, wait, .. }) = &mut command.confirmation
            else {
                (self.command, self.answer) = (None, response.map(ack));
                return;
            };
            match (&mut *wait, response) {
                (Some((wait, _)), Some(response)) => wait.answered(response, now),
                (None, Some(written)) => {
                    let began = match all {
                        true => Wait::for_all(id, &[], written, *seconds, now),
                        false => {
                            Wait::new(Dialect::of(id.kind()), id.name(), written, *seconds, now)
                        }
                    };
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
        let Some(Command { node, confirmation: Some(asked), .. }) = self.command.take() else {
            return;
        };
        let (id, all) = (&asked.id, asked.all);
        let (name, at) = (&self.routers[node].board.hostname, duration(self.now));
        let mut others = self.routers.iter().filter(|other| other.name != self.routers[node].name);
        let fault = match ack {
            _ if late > ROUNDING => Some(format!("waited {} too long", duration(late))),
            Ack::Refused(_) => None,
            // A thief confirms what he likes.
            _ if !all
                && self.neighbours(node).iter().any(|(_, to)| self.routers[*to].is_stolen()) =>
            {
                None
            }
            _ if all => {
                let mut listed =
                    others.filter(|other| self.is_listed(node, other) && !other.is_stolen());
                let lacking = listed.find(|other| !self.has_stored(other, node, &asked));
                lacking.map(|other| format!("confirmed {id}, which {} has not stored", other.name))
            }
            _ if others.any(|other| self.has_stored(other, node, &asked)) => None,
            _ => Some(format!("confirmed {id}, which no other node has stored")),
        };
        self.misconduct
            .extend(fault.map(|text| (Check::Confirmed, format!("at {at}, {name} {text}"))));
        self.answer = Some(ack);
    }

    /// Whether a node's list has another, under a name that is that one's alone.
    fn is_listed(&self, node: usize, other: &Router) -> bool {
        let name = &other.board.hostname;
        self.routers.iter().filter(|router| router.board.hostname == *name).count() == 1
            && self.state(node).is_some_and(|state| fates::lists(state, name))
    }

    /// Whether a router would find a node's entries if it were started now, with only what it has
    /// synced to flash.
    fn has_stored(&self, router: &Router, node: usize, asked: &Confirmation) -> bool {
        let mut before = self.routers.iter().zip(&asked.policies);
        let new_rules = before
            .any(|(it, policy)| it.name == router.name && it.state().map(fates::policy) != *policy);
        let disks = Disks { flash: router.disks.flash.copy(), ram: router.disks.ram.copy() };
        disks.flash.power_cut(None);
        let log = router.board.log.take();
        let stored = router.open(disks, &mut StdRng::seed_from_u64(0), self.now);
        router.board.log.replace(log);
        let both = stored.ok().zip(self.state(node)).filter(|_| router.daemon.is_some());
        both.is_some_and(|(stored, own)| {
            asked.held.are_in(&stored.node.state, own, &asked.id, new_rules)
        })
    }
}
