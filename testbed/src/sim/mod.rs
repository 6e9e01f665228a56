//! The simulator: the shipped state, protocol, wire encoding and store, over a simulated clock,
//! network and disk. Everything follows from one seed.

mod backend;
mod disks;
mod model;
mod network;
mod router;
#[cfg(test)]
mod tests;
mod upstream;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand::rngs::StdRng;
use shared_state::node::Node;
use shared_state::state::{Change, Content, State, Value};
use shared_state::sync::{self, Action};

use crate::data::Millis;
use crate::scenario::step::Ability;
use crate::scenario::{Program, Scenario};
use model::Model;
use network::{Connection, Link, Segment, Socket};
use router::Router;

enum Event {
    Wake(usize),
    Datagram {
        node: usize,
        from: SocketAddr,
        bytes: Vec<u8>,
    },
    Segment(Socket, Segment),
    Retransmit(Socket),
    /// A timer of the upstream program on a node, in this run of it.
    Tick(usize, u64),
}

pub struct Sim {
    now: Millis,
    random: StdRng,
    /// By time, and then in the order of their making.
    events: BTreeMap<(Millis, u64), Event>,
    serial: u64,
    routers: Vec<Router>,
    links: Vec<Link>,
    /// Each node's links.
    ports: Vec<Vec<usize>>,
    connections: BTreeMap<u64, Connection>,
    /// The nodes that show something new since the runner last asked.
    changed: BTreeSet<usize>,
    /// Of everything that nodes sent, with its time.
    trace: DefaultHasher,
    /// In a large mesh, nodes share one copy of each value and keep no files of expiring types.
    shared_values: Option<HashMap<u64, Value>>,
}

/// Refuses what the simulator cannot do.
pub fn accept(scenario: &Scenario) -> Result<()> {
    let own_binary = scenario.nodes.iter().any(|node| node.binary.is_some());
    ensure!(!own_binary, "{}: the sim backend runs no 'binary'", scenario.path.display());
    scenario.require("sim", |node, ability| match ability {
        Ability::Shell | Ability::Mtu => false,
        Ability::Store => node.program == Program::Native,
        _ => true,
    })
}

impl Sim {
    /// A mesh with every node off.
    pub fn new(scenario: &Scenario) -> Result<Self> {
        let router = |node: &crate::scenario::Node| {
            let upstream = node.program != Program::Native;
            let model = upstream.then(|| Model::new(node.program, &node.hostname));
            Router::new(&node.hostname, &node.config, model)
        };
        let links = scenario.topology.links.iter().map(|link| Link {
            ends: link.nodes.iter().map(|node| (*node, Default::default())).collect(),
            nodes: link.nodes.clone(),
            cloud: link.cloud,
            bytes: 0,
        });
        Ok(Self {
            now: 0,
            random: StdRng::seed_from_u64(scenario.file.seed.unwrap_or_default()),
            events: BTreeMap::new(),
            serial: 0,
            routers: scenario.nodes.iter().map(router).collect::<Result<_>>()?,
            links: links.collect(),
            ports: (0..scenario.nodes.len()).map(|node| scenario.topology.ports(node)).collect(),
            connections: BTreeMap::new(),
            changed: BTreeSet::new(),
            trace: DefaultHasher::new(),
            shared_values: None,
        })
    }

    /// Makes room for a thousand nodes. Their daemons then lose expiring entries on a `restart`.
    pub fn economise(&mut self) {
        self.shared_values = Some(HashMap::new());
    }

    /// Two runs that did the same have the same trace.
    pub fn trace(&self) -> u64 {
        self.trace.finish()
    }

    pub fn state(&self, node: usize) -> Option<&State> {
        self.routers[node].node.as_ref().map(|node| &node.state)
    }

    fn schedule(&mut self, at: Millis, event: Event) {
        self.serial += 1;
        self.events.insert((at, self.serial), event);
    }

    /// Runs the events up to `until`, or to the end of the first moment that changes something.
    fn advance(&mut self, mut until: Millis) {
        loop {
            if !self.changed.is_empty() {
                until = self.now;
            }
            let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= until) else {
                self.now = until.max(self.now);
                return;
            };
            let ((at, _), event) = next.remove_entry();
            self.now = at.max(self.now);
            self.handle(event);
        }
    }

    /// Lets time pass, whatever changes.
    pub fn run_for(&mut self, span: Millis) {
        let (until, mut changed) = (self.now + span, BTreeSet::new());
        while self.now < until {
            changed.append(&mut self.changed);
            self.advance(until);
        }
        self.changed.append(&mut changed);
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Wake(node) => {
                if self.routers[node].wake.take_if(|at| *at <= self.now).is_some() {
                    self.work(node);
                }
            }
            Event::Datagram { node: index, from, bytes } => {
                let router = &mut self.routers[index];
                let now = router.clock.read(self.now);
                if let Some(node) = &mut router.node {
                    node.state.expire(now);
                    node.engine.heard(&bytes, from, &node.state, now);
                    self.work(index);
                }
            }
            Event::Segment(socket, segment) => self.deliver(socket, segment),
            Event::Retransmit(socket) => self.transmit(socket),
            Event::Tick(node, run) if self.routers[node].run == run => self.tick(node),
            Event::Tick(..) => {}
        }
    }

    /// Does what the daemon does after an input: polls the node until it is idle, and tidies up.
    fn work(&mut self, index: usize) {
        let now = self.routers[index].clock.read(self.now);
        let Some(mut node) = self.routers[index].node.take() else { return };
        loop {
            let actions = node.poll(now);
            if actions.is_empty() || self.routers[index].disks.flash.faulted() {
                break;
            }
            actions.into_iter().for_each(|action| self.perform(index, action));
        }
        node.tidy(now);
        node.distribute(now);
        let changes = node.take_changes();
        if changes.iter().any(|change| change.visible) {
            self.changed.insert(index);
        }
        if let Some(values) = &mut self.shared_values {
            changes.iter().for_each(|change| share(&mut node, change, values));
        }
        let router = &mut self.routers[index];
        node.store.notices.drain(..).for_each(|notice| router.notify(notice, self.now));
        let wake = router.clock.when(node.next_wake()).max(self.now + 1);
        router.node = Some(node);
        if router.disks.flash.faulted() {
            self.cut_power(index);
        } else if router.wake.is_none_or(|planned| wake < planned) {
            router.wake = Some(wake);
            self.schedule(wake, Event::Wake(index));
        }
    }

    fn perform(&mut self, node: usize, action: Action) {
        if let Action::Multicast(_, bytes) | Action::Unicast(_, bytes) | Action::Send(_, bytes) =
            &action
        {
            (self.now, node, bytes).hash(&mut self.trace);
        }
        match action {
            Action::Multicast(link, bytes) => {
                self.send_datagram(node, link as usize - 1, None, &bytes)
            }
            Action::Unicast(to, bytes) => self.unicast(node, to, &bytes),
            Action::Connect(id, to) => self.connect(node, id, to),
            Action::Send(id, bytes) => {
                if let Some(socket) = self.routers[node].sockets.get(&id) {
                    self.send(*socket, Segment::Data(bytes));
                }
            }
            Action::Close(id) => {
                if let Some(socket) = self.routers[node].sockets.remove(&id) {
                    self.send(socket, Segment::Fin);
                }
            }
            Action::Notice(notice) => self.routers[node].notify(notice, self.now),
            Action::Save(..) | Action::Done(_) => {}
        }
    }

    fn start_program(&mut self, index: usize) -> Result<()> {
        let router = &mut self.routers[index];
        if router.model.is_some() {
            self.start_model(index);
            return Ok(());
        }
        router.start_daemon(&mut self.random, self.now)?;
        if let Some(node) = &mut router.node {
            node.store.keep_expiring = self.shared_values.is_none();
        }
        self.show_interfaces(index);
        Ok(())
    }

    /// Tells a node's daemon which interfaces it has now.
    fn show_interfaces(&mut self, index: usize) {
        let plugged = |link: &&usize| !self.links[**link].ends[&index].conditions.unplugged;
        let link =
            |link: &usize| sync::Link { index: *link as u32 + 1, cloud: self.links[*link].cloud };
        let links = self.ports[index].iter().filter(plugged).map(link).collect();
        let router = &mut self.routers[index];
        if let Some(node) = &mut router.node {
            node.engine.set_links(links, router.clock.read(self.now));
        }
        self.work(index);
    }

    fn cut_power(&mut self, index: usize) {
        let router = &mut self.routers[index];
        router.stop();
        router.on = false;
        router.disks.flash.power_cut(Some(&mut self.random));
        router.disks.ram = Default::default();
        router.model.iter_mut().for_each(|model| model.forget(false));
        self.forget_queues(index);
    }
}

/// Replaces a node's copy of a changed value with the one that all nodes share.
fn share(node: &mut Node, Change { id, key, .. }: &Change, values: &mut HashMap<u64, Value>) {
    let Some(mut slot) = node.state.slot(id, key).cloned() else { return };
    if let Content::Value(value) = &mut slot.entry.content {
        *value = values.entry(value.hash()).or_insert_with(|| value.clone()).clone();
        node.state.restore(id, key, slot);
    }
}
