//! The commands that a scenario gives to simulated nodes, one at a time.

use std::collections::BTreeSet;

use rand::SeedableRng;
use rand::rngs::StdRng;
use shared_state::internals::control::wait::{Next, Wait, Witnesses};
use shared_state::internals::control::{
    Amendment, Condition, Dialect, Edit, Insert, MeshCommand, PeerCommand, Remove, Request,
    Response, Status, Subject, Target,
};
use shared_state::internals::engine::{Id, Input};
use shared_state::internals::error::Result;
use shared_state::internals::node::node_id;
use shared_state::internals::paths::Root;
use shared_state::internals::time::Duration;

use super::disks::Disks;
use super::router::{picture, type_id};
use super::{Event, Sim};
use crate::backend::Order;
use crate::data::{Ack, Batch, Manner, Millis, Picture, Type};
use crate::keys;
use crate::scenario::Check;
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

/// The type, as the command of its own kind names it.
pub fn target(of: &Type) -> Result<Target> {
    let id = type_id(of)?;
    Ok(Target { dialect: Dialect::of(id.kind()), id })
}

fn write_request(batch: &Batch, manner: &Manner) -> Result<Request> {
    let (of, (verb, input)) = (target(&batch.of)?, batch.input());
    if verb == "remove" {
        return Ok(Request::edit(Edit::Remove(Remove::new(of)), input));
    }
    let condition = match manner {
        Manner::Plain | Manner::Set | Manner::Merge => Condition::default(),
        Manner::IfChanges(changes) => Condition { changes: Some(*changes), version: None },
        Manner::IfVersion(token) => Condition { changes: None, version: Some(token.clone()) },
    };
    let insert = Insert {
        ttl: batch.ttl.map(Duration::from_secs),
        condition,
        merge: *manner == Manner::Merge,
        rewrites: *manner != Manner::Plain,
        ..Insert::new(of)
    };
    Ok(Request::edit(Edit::Insert(insert), input))
}

fn order_request(order: &Order) -> Result<Request> {
    let amend =
        |admin: &u8, amendment| Request::edit(Edit::Amend(amendment), keys::admin_file(*admin));
    Ok(match order {
        Order::Drop(of) => MeshCommand::Drop { of: target(of)?, dry_run: false }.into(),
        Order::Purge(of) => Request::edit(Edit::Purge { id: type_id(of)? }, ""),
        Order::Clear(of) => {
            Request::edit(Edit::ClearConflicts { of: Some(type_id(of)?), key: None }, "")
        }
        Order::Allow(admin, name, nodes) => amend(
            admin,
            Amendment::Allow { name: name.clone(), nodes: nodes.clone(), own_key: None },
        ),
        Order::Revoke(admin, node, discard) => {
            amend(admin, Amendment::Revoke { node: node.clone(), discard: *discard })
        }
        Order::Close(admin) => amend(admin, Amendment::Close),
        Order::Open(admin) => amend(admin, Amendment::Open),
        Order::Admit(admin, nodes) => amend(admin, Amendment::Admit { nodes: nodes.clone() }),
        Order::Forget(name) => MeshCommand::Forget { names: vec![name.clone()] }.into(),
    })
}

fn ack(response: Response) -> Ack {
    match response.status {
        Status::Warning(text) if text.contains("nothing was removed") => Ack::Absent,
        Status::Warning(text) if text.contains("nothing was changed") => Ack::Absent,
        Status::Failed(error) if error.message.starts_with("it is done") => Ack::Unknown,
        Status::Failed(error) => Ack::Refused(error.message.clone()),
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

    /// Begins a command. One that the command line would not accept is refused at once.
    pub(super) fn start_command(&mut self, node: usize, request: Result<Request>) {
        match request {
            Ok(request) => {
                self.command =
                    Some(Command { node, asked: self.ask(node, request), confirmation: None });
                self.continue_command();
            }
            Err(error) => self.answer = Some(Ack::Refused(error.message.clone())),
        }
    }

    pub(super) fn start_write(&mut self, node: usize, batch: &Batch, manner: &Manner) {
        let router = &mut self.routers[node];
        if let Some(model) = router.model.as_mut().filter(|_| router.on) {
            self.answer = Some(model.write(batch));
            return;
        }
        self.start_command(node, write_request(batch, manner));
    }

    /// Runs `sync` as a crontab does, which waits for nothing and reads no answer.
    pub fn start_sync(&mut self, node: usize, of: &Type) {
        self.replies.clear();
        if let Ok(of) = target(of) {
            self.ask(node, PeerCommand::Sync { of, peers: Vec::new() }.into());
        }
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
        self.start_command(node, order_request(order));
    }

    pub(super) fn start_confirmation(&mut self, node: usize, of: &Type, seconds: u32, all: bool) {
        let witnesses = match target(of) {
            Ok(of) if all => Witnesses::AllNodes(of.id, Subject::Keys { keys: Vec::new() }),
            Ok(of) => Witnesses::Neighbour(of),
            Err(error) => return self.start_command(node, Err(error)),
        };
        let now = self.routers[node].instant(self.now);
        let wait = Wait::new(witnesses, Response::default(), Duration::from_secs(seconds), now);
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

    /// The nodes that one has in its list.
    fn listed_on(&self, node: usize) -> BTreeSet<usize> {
        let list = self.routers[node].view(&Type { expiring: false, name: "_ss-nodes".into() });
        let is_listed = |other: &usize| {
            list.contains_key(&*node_id::derive(
                &self.routers[*other].board.address,
                &Root("/".into()),
            ))
        };
        (0..self.routers.len()).filter(is_listed).collect()
    }

    /// What a router would show if it were started now, with only what it has synced to flash.
    fn once_stored(&self, node: usize, of: &Type) -> Picture {
        let router = &self.routers[node];
        let disks = Disks { flash: router.disks.flash.copy(), ram: router.disks.ram.copy() };
        disks.flash.power_cut(None);
        let log = router.board.log.take();
        let opened = router.open(disks, &mut StdRng::seed_from_u64(0), self.now);
        router.board.log.replace(log);
        opened.map(|opened| picture(&opened, of)).unwrap_or_default()
    }
}
