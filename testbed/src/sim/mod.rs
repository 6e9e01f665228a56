//! The simulator: the shipped engine, over a simulated clock, network and disk. Everything follows
//! from one seed.

mod backend;
mod commands;
mod conduct;
mod disks;
mod driver;
mod lies;
mod machine;
mod model;
mod network;
mod router;
#[cfg(test)]
mod tests;
mod upstream;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;

use anyhow::{Result, bail, ensure};
use network::{Connection, Link, Segment, Socket};
use rand::SeedableRng;
use rand::rngs::StdRng;
use router::Router;
use shared_state::internals::control::Response;
use shared_state::internals::engine::{Finished, Id, Input};
use shared_state::internals::entry::Value;
use shared_state::internals::state::State;

use crate::backend::Glimpse;
use crate::data::{Ack, Flows, Millis, Picture, Type};
use crate::scenario::needs::Ability;
use crate::scenario::{Program, Scenario, Violation};

/// How many things wait for a frozen daemon before datagrams are dropped.
const SOCKET_BUFFER: usize = 200;
/// While no node changes, none sends more messages than this for each node of the mesh, in so long.
const MAX_CHATTER: usize = 300;
const CHATTER_WINDOW: Millis = 60_000;

/// Those with a node and a number are for that run of the node's program.
enum Event {
    Wake(usize),
    Datagram {
        node: usize,
        from: SocketAddr,
        bytes: Vec<u8>,
    },
    LinksChanged(usize),
    Segment(Socket, Segment),
    Retransmit(Socket),
    Flashed(usize, u64),
    Finished(usize, u64, Box<Finished>),
    /// A second of an upstream program.
    Tick(usize, u64),
    /// The command's sleep is over.
    Command,
}

pub struct Sim {
    /// What batman-adv tells each node of its radio neighbours.
    adjacent: Vec<Vec<std::net::SocketAddr>>,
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
    /// The C++ models' ends of connections.
    exchanges: BTreeMap<Socket, upstream::End>,
    /// The responses that have yet to be taken, by node and command.
    replies: BTreeMap<(usize, Id), Response>,
    /// The runner's command, and then its answer.
    command: Option<commands::Command>,
    answer: Option<Ack>,
    misconduct: Vec<Violation>,
    /// What the runner has missed.
    glimpses: Vec<Glimpse>,
    /// The types that it reads.
    types: Vec<Type>,
    /// See [`Backend::stored`](crate::backend::Backend::stored).
    stored: Option<Vec<(usize, Picture)>>,
    /// The nodes that show something new since the runner last asked.
    changed: BTreeSet<usize>,
    /// Of everything that nodes sent, with its time.
    trace: DefaultHasher,
    /// In a large mesh, nodes share one copy of each value and keep no files of expiring types.
    shared_values: Option<HashMap<u64, Value>>,
    /// Whether a runner reads what nodes show.
    watched: bool,
    flows: Flows,
    /// Since when no node has changed, within the last minute, and how often each has sent since.
    chatter: (Millis, Vec<usize>),
}

/// Refuses what the simulator cannot do.
pub fn accept(scenario: &Scenario) -> Result<()> {
    let own_binary = scenario.nodes.iter().any(|node| node.binary.is_some());
    ensure!(!own_binary, "{}: the sim backend runs no 'binary'", scenario.path.display());
    scenario.require("sim", |node, ability| match ability {
        Ability::Shell | Ability::Upgrade => false,
        Ability::Store | Ability::Affliction | Ability::Confirm => node.program == Program::Native,
        _ => true,
    })
}

impl Sim {
    /// A mesh with every node off.
    pub fn new(scenario: &Scenario) -> Result<Self> {
        let router = |node| Router::new(node, scenario);
        let links = scenario.topology.links.iter().map(|link| Link {
            ends: link.nodes.iter().map(|node| (*node, Default::default())).collect(),
            nodes: link.nodes.clone(),
            cloud: link.cloud,
            bytes: 0,
            fails_at: None,
        });
        Ok(Self {
            adjacent: vec![Vec::new(); scenario.nodes.len()],
            now: 0,
            random: StdRng::seed_from_u64(scenario.file.seed.unwrap_or_default()),
            events: BTreeMap::new(),
            serial: 0,
            routers: scenario.nodes.iter().map(router).collect::<Result<_>>()?,
            links: links.collect(),
            ports: (0..scenario.nodes.len()).map(|node| scenario.topology.ports(node)).collect(),
            connections: BTreeMap::new(),
            exchanges: BTreeMap::new(),
            replies: BTreeMap::new(),
            command: None,
            answer: None,
            misconduct: Vec::new(),
            glimpses: Vec::new(),
            types: Vec::new(),
            stored: None,
            changed: BTreeSet::new(),
            trace: DefaultHasher::new(),
            shared_values: None,
            watched: true,
            flows: Flows::new(),
            chatter: (0, vec![0; scenario.nodes.len()]),
        })
    }

    /// Makes room for a thousand nodes. Their daemons then lose expiring entries on a `restart`.
    pub fn economise(&mut self) {
        (self.shared_values, self.watched) = (Some(HashMap::new()), false);
    }

    /// For a measurement, which has no use for [`Backend::missed`](crate::backend::Backend::missed).
    pub fn unwatch(&mut self) {
        self.watched = false;
    }

    /// Says which pairs of nodes in a `cloud` hear each other's radios.
    pub fn lay_radio_links(&mut self, cloud: usize, pairs: &[[usize; 2]]) {
        for [from, to] in pairs.iter().flat_map(|[a, b]| [[*a, *b], [*b, *a]]) {
            self.adjacent[from].push(network::address(to, cloud));
        }
    }

    pub fn flows(&self) -> &Flows {
        &self.flows
    }

    pub fn hook_runs(&self, node: usize) -> u64 {
        self.routers[node].hook_runs
    }

    pub fn flash_written(&self, node: usize) -> u64 {
        self.routers[node].disks.flash.written()
    }

    pub fn flash_used(&self, node: usize) -> u64 {
        self.routers[node].disks.flash.used()
    }

    /// A hash of every packet with its time, and of how much each node wrote to its files.
    pub fn trace(&self) -> u64 {
        let mut trace = self.trace.clone();
        for router in &self.routers {
            (router.disks.flash.written(), router.disks.ram.written()).hash(&mut trace);
        }
        trace.finish()
    }

    pub fn state(&self, node: usize) -> Option<&State> {
        self.routers[node].state()
    }

    fn note_sent(&mut self, node: usize, bytes: &[u8]) {
        (self.now, node, bytes).hash(&mut self.trace);
        if self.now - self.chatter.0 > CHATTER_WINDOW {
            self.forget_chatter();
        }
        self.chatter.1[node] += 1;
        // The runner has to look, or the loop would take all the time of a search.
        self.changed
            .extend((self.chatter.1[node] > MAX_CHATTER * self.routers.len()).then_some(node));
    }

    fn forget_chatter(&mut self) {
        self.chatter.0 = self.now;
        self.chatter.1.fill(0);
    }

    /// Fails if a node keeps sending although nothing changes anywhere.
    fn check_chatter(&self) -> Result<()> {
        match self.chatter.1.iter().position(|sent| *sent > MAX_CHATTER * self.routers.len()) {
            Some(node) => {
                bail!("{} keeps sending, although no node changes", self.routers[node].name)
            }
            None => Ok(()),
        }
    }

    fn schedule(&mut self, at: Millis, event: Event) {
        self.serial += 1;
        self.events.insert((at, self.serial), event);
    }

    /// Runs the events up to `until`, or to the end of the first moment that changes something
    /// or answers the command.
    fn advance(&mut self, mut until: Millis) {
        loop {
            if !self.changed.is_empty() || self.answer.is_some() {
                until = self.now;
            }
            let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= until) else {
                self.now = until.max(self.now);
                return;
            };
            let ((at, _), event) = next.remove_entry();
            self.now = at.max(self.now);
            let sleeps_end = matches!(event, Event::Command);
            self.handle(event);
            if sleeps_end || self.command.as_ref().is_some_and(|command| command.is_asking()) {
                self.continue_command();
            }
        }
    }

    /// Lets time pass, whatever changes.
    pub fn run_for(&mut self, span: Millis) {
        let (until, mut changed, mut answer) = (self.now + span, BTreeSet::new(), None);
        while self.now < until {
            changed.append(&mut self.changed);
            answer = answer.or(self.answer.take());
            self.advance(until);
        }
        self.answer = answer.or(self.answer.take());
        self.changed.append(&mut changed);
    }

    fn handle(&mut self, event: Event) {
        let node = match &event {
            Event::Wake(node)
            | Event::Datagram { node, .. }
            | Event::LinksChanged(node)
            | Event::Flashed(node, _)
            | Event::Finished(node, ..) => Some(*node),
            Event::Segment(socket, _) => self.node_at(*socket),
            Event::Retransmit(_) | Event::Tick(..) | Event::Command => None,
        };
        let daemon = node.and_then(|node| self.routers[node].daemon.as_mut());
        if let Some(waiting) = daemon.and_then(|daemon| daemon.frozen.as_mut()) {
            if waiting.len() < SOCKET_BUFFER || !matches!(event, Event::Datagram { .. }) {
                waiting.push(event);
            }
            return;
        }
        match event {
            Event::Wake(node) => {
                let daemon = self.routers[node].daemon.as_mut();
                if daemon.and_then(|daemon| daemon.wake.take_if(|at| *at <= self.now)).is_some() {
                    self.feed(node, Input::Tick);
                }
            }
            Event::Datagram { node, from, bytes } => self.feed(node, Input::Datagram(from, &bytes)),
            Event::LinksChanged(node) => self.feed(node, Input::LinksChanged),
            Event::Segment(socket, segment) => self.deliver(socket, segment),
            Event::Retransmit(socket) => self.transmit(socket),
            Event::Flashed(node, run) | Event::Finished(node, run, _) | Event::Tick(node, run)
                if self.routers[node].run != run => {}
            Event::Flashed(node, _) => {
                self.finish_flash(node).into_iter().for_each(|job| self.finished(node, job));
            }
            Event::Finished(node, _, finished) => self.finished(node, *finished),
            Event::Tick(node, _) => self.tick(node),
            Event::Command => {}
        }
    }

    /// Lets a frozen daemon go on. Like a real one, it reads what has come before it looks at its
    /// timers.
    fn thaw(&mut self, node: usize) {
        let router = &mut self.routers[node];
        let Some(daemon) = &mut router.daemon else { return };
        daemon.conduct.thawed(router.clock.read(self.now));
        let waiting = daemon.frozen.take().unwrap_or_default().into_iter();
        let (timers, inputs): (Vec<_>, Vec<_>) =
            waiting.partition(|event| matches!(event, Event::Wake(_)));
        inputs
            .into_iter()
            .chain(timers)
            .for_each(|event| self.handle(upstream::after_freeze(event)));
    }

    fn start_program(&mut self, node: usize) -> Result<()> {
        // The new one numbers its commands from the start.
        self.replies.retain(|(asked, _), _| *asked != node);
        if self.routers[node].model.is_some() {
            self.start_model(node);
            return Ok(());
        }
        let daemon = self.routers[node].start_daemon(&mut self.random, self.now)?;
        daemon.engine.node_mut().store.keep_expiring = self.shared_values.is_none();
        self.feed(node, Input::Tick);
        Ok(())
    }

    fn cut_power(&mut self, node: usize) {
        let router = &mut self.routers[node];
        router.stop();
        router.on = false;
        router.disks.flash.power_cut(Some(&mut self.random));
        router.disks.ram = Default::default();
        router.model.iter_mut().for_each(|model| model.forget(false));
        self.forget_queues(node);
    }
}
