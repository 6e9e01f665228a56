//! The commands that a scenario gives to simulated nodes, one at a time.

use std::collections::BTreeSet;

use rand::SeedableRng;
use rand::rngs::StdRng;
use shared_state::internals::control::{Dialect, Op, Request, Response, Status};
use shared_state::internals::engine::{Id, Input, Next, Wait};

use super::disks::Disks;
use super::router::{picture, type_id};
use super::{Event, Sim};
use crate::backend::Order;
use crate::check::Check;
use crate::data::{Ack, Batch, Manner, Millis, Picture, Type};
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
    of: Type,
    /// Whether it is `--wait-all`.
    all: bool,
    wait: Wait,
    /// When it has to end, by the node's clock.
    deadline: Millis,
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

    pub(super) fn start_write(&mut self, node: usize, batch: &Batch, manner: &Manner) {
        let router = &mut self.routers[node];
        if let Some(model) = router.model.as_mut().filter(|_| router.on) {
            self.answer = Some(model.write(batch));
            return;
        }
        let (verb, input) = batch.input();
        let op = if verb == "remove" { Op::Remove } else { Op::Insert };
        let (body, ttl) = (input.into_bytes(), batch.ttl.unwrap_or_default());
        let request = Request { body, ttl, ..Request::new(op, dialect(&batch.of), &batch.of.name) };
        let request = match manner {
            Manner::Plain => request,
            Manner::Set(flag) => flag
                .iter()
                .fold(Request { insists: true, ..request }, |request, flag| request.with(flag)),
        };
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
        let about = |op, of: &Type| Request::new(op, dialect(of), &of.name);
        let request = match order {
            Order::Drop(of) => about(Op::Confirm, of).with("drop"),
            Order::Purge(of) => about(Op::Remove, of).with("purge"),
            Order::Clear(of) => about(Op::Remove, of).with("clear"),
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
        let (now, written) = (self.routers[node].instant(self.now), Response::default());
        let wait = match type_id(of) {
            Ok(id) if all => Wait::for_all(&id, &[], written, seconds, now),
            _ => Wait::new(dialect(of), &of.name, written, seconds, now),
        };
        let deadline = now.millis() + Millis::from(seconds) * 1000;
        let confirmation = Some(Confirmation { of: of.clone(), all, wait, deadline });
        self.command = Some(Command { node, asked: None, confirmation });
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
            let Some(Confirmation { wait, deadline, .. }) = &mut command.confirmation else {
                (self.command, self.answer) = (None, response.map(ack));
                return;
            };
            response.into_iter().for_each(|response| wait.answered(response, now));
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

    /// Checks that a `--wait` has kept to its time, and notes what the nodes that it speaks for have stored.
    fn end_confirmation(&mut self, ack: Ack, late: Millis) {
        let Some(Command { node, confirmation: Some(asked), .. }) = self.command.take() else {
            return;
        };
        if late > ROUNDING {
            let (name, at) = (&self.routers[node].name, duration(self.now));
            let text = format!("at {at}, {name} waited {} too long", duration(late));
            self.misconduct.push((Check::Confirmed, text));
        }
        if ack == Ack::Done {
            let mut others = if asked.all { self.listed_on(node) } else { self.linked_to(node) };
            others.retain(|other| *other != node);
            self.stored =
                Some(others.into_iter().map(|it| (it, self.once_stored(it, &asked.of))).collect());
        }
        self.answer = Some(ack);
    }

    fn linked_to(&self, node: usize) -> BTreeSet<usize> {
        let nodes = self.ports[node].iter().flat_map(|link| &self.links[*link].nodes);
        nodes.copied().filter(|other| self.routers[*other].daemon.is_some()).collect()
    }

    /// The nodes that one has in its list, under a name that is theirs alone.
    fn listed_on(&self, node: usize) -> BTreeSet<usize> {
        let list = self.routers[node].view(&Type { expiring: false, name: "_ss-nodes".into() });
        let only_bearer = |name: &String| {
            let mut all =
                (0..self.routers.len()).filter(|it| self.routers[*it].board.hostname == *name);
            all.next().filter(|_| all.next().is_none())
        };
        list.keys().filter_map(only_bearer).collect()
    }

    /// What a router would show if it were started now, with only what it has synced to flash.
    fn once_stored(&self, node: usize, of: &Type) -> Picture {
        let router = &self.routers[node];
        let disks = Disks { flash: router.disks.flash.copy(), ram: router.disks.ram.copy() };
        disks.flash.power_cut(None);
        let log = router.board.log.take();
        let service = router.open(disks, &mut StdRng::seed_from_u64(0), self.now);
        router.board.log.replace(log);
        service.map(|service| picture(&service, of)).unwrap_or_default()
    }
}
