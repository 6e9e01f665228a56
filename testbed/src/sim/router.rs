//! One simulated router: its clocks, its disks, and the program on them.

use std::collections::BTreeMap;
use std::net::{Ipv6Addr, SocketAddr};
use std::rc::Rc;

use anyhow::Result;
use rand::RngExt;
use rand::rngs::StdRng;
use shared_state::internals::config::Config;
use shared_state::internals::config::registry::Registration;
use shared_state::internals::engine::{Engine, Id};
use shared_state::internals::entry::{Kind, TypeId};
use shared_state::internals::node::Node;
use shared_state::internals::node::commands::conflicts;
use shared_state::internals::paths::Root;
use shared_state::internals::state::State;
use shared_state::internals::store::FlashJob;
use shared_state::internals::sync::PORT;
use shared_state::internals::time::Instant;

use super::Event;
use super::conduct::Conduct;
use super::disks::Disks;
use super::machine::{Board, Simulated};
use super::model::Model;
use super::network::Socket;
use crate::data::{CPP_ROUND, Conflicts, Held, Millis, Picture, Type, View};
use crate::scenario::{Program, Scenario};
use crate::{data, keys, scenario};

const YEAR: i64 = 31_556_952;

pub fn type_id(of: &Type) -> shared_state::internals::error::Result<TypeId> {
    TypeId::new(if of.expiring { Kind::Expiring } else { Kind::Multiwriter }, &of.name)
}

pub fn type_of(id: &TypeId) -> Type {
    Type { expiring: id.kind() == Kind::Expiring, name: id.name().into() }
}

/// A monotonic clock, which read `reading` at the simulation's time `since`.
#[derive(Clone, Copy, Default)]
pub struct Clock {
    since: Millis,
    reading: Millis,
    ppm: i64,
}

impl Clock {
    pub fn read(self, now: Millis) -> Millis {
        self.reading + (now - self.since) * (1_000_000 + self.ppm) / 1_000_000
    }

    /// The first moment at which it shows `reading`.
    pub fn when(self, reading: Millis) -> Millis {
        let scaled = (reading - self.reading).clamp(0, 1 << 40) as u64 * 1_000_000;
        self.since + scaled.div_ceil((1_000_000 + self.ppm) as u64) as Millis
    }

    pub fn set_drift(&mut self, ppm: i16, now: Millis) {
        *self = Self { since: now, reading: self.read(now), ppm: ppm.into() };
    }
}

/// The engine, and what its driver keeps for it.
pub struct Daemon {
    pub engine: Engine,
    pub sockets: BTreeMap<Id, Socket>,
    pub wake: Option<Millis>,
    /// The job that the flash is busy with.
    pub flash: Option<FlashJob>,
    /// While it is frozen: what waits for it.
    pub frozen: Option<Vec<Event>>,
    pub conduct: Conduct,
    /// The bytes of its state when its values were last shared.
    pub shared_at: usize,
}

pub struct Router {
    pub name: String,
    pub board: Rc<Board>,
    pub on: bool,
    /// One of these runs while it is on.
    pub daemon: Option<Daemon>,
    pub model: Option<Model>,
    pub disks: Disks,
    pub clock: Clock,
    boot: u64,
    /// Counts the starts of its program, so that events for an earlier one are known.
    pub run: u64,
    /// When it came to show what the runner has yet to read.
    pub unread: Option<Millis>,
    /// See [`Affliction`](crate::backend::Affliction).
    pub flash_ms: u16,
    pub hooks: Option<(u32, u8)>,
    pub firewall: bool,
    pub hook_runs: u64,
}

/// Among C++ nodes the expiring types have to be registered, with the lifetimes that they have there.
fn registry(scenario: &Scenario) -> Result<Vec<Registration>> {
    let register = |(name, lifetime): (&String, &u32)| {
        let ttl = lifetime.saturating_sub(CPP_ROUND + 1).max(1).to_string();
        Ok(Registration::new(name, "community", &CPP_ROUND.to_string(), &ttl)?)
    };
    scenario.file.expiring.iter().filter(|_| scenario.runs(Program::Cpp)).map(register).collect()
}

impl Router {
    pub fn new(node: &scenario::Node, scenario: &Scenario) -> Result<Self> {
        let board = Board {
            hostname: node.hostname.clone(),
            address: node.name.clone(),
            identity: if scenario.has_admins() {
                keys::node_file(&node.name).into()
            } else {
                Vec::new()
            },
            registry: registry(scenario)?,
            config: Config::parse(&node.config)?.into(),
            epoch: (56 * YEAR).into(),
            ..Board::default()
        };
        Ok(Self {
            board: board.into(),
            on: false,
            daemon: None,
            model: (node.program != Program::Native)
                .then(|| Model::new(node.program, &node.hostname)),
            disks: Disks::default(),
            clock: Clock::default(),
            boot: 0,
            run: 0,
            unread: None,
            flash_ms: 0,
            hooks: None,
            firewall: false,
            hook_runs: 0,
            name: node.name.clone(),
        })
    }

    pub fn boot(&mut self, random: &mut StdRng, now: Millis) {
        (self.on, self.boot) = (true, random.random());
        self.clock = Clock { since: now, reading: random.random_range(5000..60_000), ..self.clock };
        self.board.lua_uses.take();
    }

    /// Its own clock, at the simulation's time.
    pub fn instant(&self, now: Millis) -> Instant {
        self.board.now.set(now);
        Instant::from_millis(self.clock.read(now))
    }

    /// Opens the node that is on `disks`.
    pub fn open(&self, disks: Disks, random: &mut StdRng, now: Millis) -> Result<Node> {
        let (machine, root) = (Box::new(Simulated(self.board.clone())), Root("/".into()));
        let (config, now) = (self.board.config.borrow().clone(), self.instant(now));
        Ok(Node::open(machine, Box::new(disks), &root, config, self.boot, random, now)?)
    }

    pub fn start_daemon(&mut self, random: &mut StdRng, now: Millis) -> Result<&mut Daemon> {
        let node = self.open(self.disks.clone(), random, now)?;
        let address = SocketAddr::from((Ipv6Addr::UNSPECIFIED, PORT));
        let engine = Engine::serve(node, address, self.instant(now));
        Ok(self.daemon.insert(Daemon {
            engine,
            sockets: BTreeMap::new(),
            wake: None,
            flash: None,
            frozen: None,
            conduct: Conduct::new(self.hooks.map(|_| self.clock.read(now))),
            shared_at: 0,
        }))
    }

    /// Ends its program, without any last work.
    pub fn stop(&mut self) -> Option<Daemon> {
        (self.run, self.unread) = (self.run + 1, None);
        self.daemon.take()
    }

    pub fn set_year(&mut self, year: u16, now: Millis) {
        self.board.epoch.set((i64::from(year) - 1970) * YEAR - now / 1000);
    }

    pub fn state(&self) -> Option<&State> {
        self.daemon.as_ref().map(|daemon| &daemon.engine.node().state)
    }

    pub fn node(&self) -> Option<&Node> {
        self.daemon.as_ref().map(|daemon| daemon.engine.node())
    }

    pub fn view(&self, of: &Type) -> View {
        match &self.model {
            Some(model) => model.view(of),
            None => self.node().map(|node| view(node, of)).unwrap_or_default(),
        }
    }
}

/// What `get` prints.
fn view(node: &Node, of: &Type) -> View {
    let table = type_id(of).ok().and_then(|id| node.state.tables.get(&id));
    let held = table.into_iter().flat_map(|table| table.shown()).filter_map(|(key, slot)| {
        let value = slot.entry.content.value()?.text().into();
        Some((key.to_string(), Held { value, author: slot.entry.author.to_string() }))
    });
    held.collect()
}

/// What `conflicts` prints.
pub fn conflicts(node: &Node) -> BTreeMap<String, Conflicts> {
    data::conflicts(&conflicts::list(&node.state.tables, None, None).json())
        .expect("'conflicts' prints JSON")
}

pub fn picture(node: &Node, of: &Type) -> Picture {
    let listed = if of.expiring { None } else { conflicts(node).remove(&of.name) };
    Picture { shown: view(node, of), listed: listed.unwrap_or_default() }
}
