//! One simulated router: its clocks, its disks, and the shipped node on them.

use std::collections::BTreeMap;

use anyhow::Result;
use rand::RngExt;
use rand::rngs::StdRng;
use shared_state::config::Config;
use shared_state::node::Node;
use shared_state::notice::Notice;
use shared_state::paths::Root;
use shared_state::service::Problems;
use shared_state::state::{self, Kind, TypeId, Value, Write};
use shared_state::sync::{PORT, SessionId, Settings};

use super::disks::Disks;
use super::model::Model;
use super::network::Socket;
use crate::data::{Ack, Batch, Held, Millis, Type, View};

const YEAR: i64 = 31_556_952;

pub fn type_id(of: &Type) -> shared_state::error::Result<TypeId> {
    TypeId::new(if of.expiring { Kind::Expiring } else { Kind::Multiwriter }, &of.name)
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

pub struct Router {
    pub hostname: String,
    pub config: Config,
    pub on: bool,
    /// One of these runs while it is on.
    pub node: Option<Node>,
    pub model: Option<Model>,
    pub disks: Disks,
    pub clock: Clock,
    /// The wall clock at the start of the simulation, in seconds.
    wall: i64,
    boot: u64,
    /// Counts the starts of its program, so that events for an earlier one are known.
    pub run: u64,
    pub sockets: BTreeMap<SessionId, Socket>,
    pub wake: Option<Millis>,
    pub log: String,
    problems: Problems,
}

impl Router {
    pub fn new(hostname: &str, config: &str, model: Option<Model>) -> Result<Self> {
        Ok(Self {
            hostname: hostname.into(),
            config: Config::parse(config)?,
            on: false,
            node: None,
            model,
            disks: Disks::default(),
            clock: Clock::default(),
            wall: 56 * YEAR,
            boot: 0,
            run: 0,
            sockets: BTreeMap::new(),
            wake: None,
            log: String::new(),
            problems: Problems::default(),
        })
    }

    pub fn boot(&mut self, random: &mut StdRng, now: Millis) {
        (self.on, self.boot) = (true, random.random());
        self.clock = Clock { since: now, reading: random.random_range(5000..60_000), ..self.clock };
    }

    pub fn start_daemon(&mut self, random: &mut StdRng, now: Millis) -> Result<()> {
        let (disks, root) = (Box::new(self.disks.clone()), Root("/".into()));
        let limits = self.config.options.limits;
        let mut node =
            Node::open_within(disks, &root, self.boot, limits, random, self.clock.read(now))?;
        node.store.reserve_flash();
        self.node = Some(node);
        self.apply_config(now);
        Ok(())
    }

    /// Ends its program, without any last work.
    pub fn stop(&mut self) {
        (self.node, self.wake, self.run) = (None, None, self.run + 1);
        self.sockets.clear();
        self.problems = Problems::default();
    }

    /// Does what the daemon does on SIGHUP.
    pub fn reload(&mut self, config: Config, now: Millis) {
        self.config = config;
        self.problems.forget_incidents();
        if let Some(node) = &mut self.node {
            node.engine.compare_again(self.clock.read(now));
        }
        self.apply_config(now);
    }

    fn apply_config(&mut self, now: Millis) {
        let (Some(node), options) = (&mut self.node, &self.config.options) else { return };
        node.state.hostname = options.hostname.as_deref().unwrap_or(&self.hostname).into();
        node.state.limits = options.limits;
        let credentials = options.credentials.clone();
        let settings = Settings { port: PORT, credentials, peers: Vec::new() };
        node.engine.configure(settings, self.clock.read(now));
    }

    pub fn set_year(&mut self, year: u16, now: Millis) {
        self.wall = (i64::from(year) - 1970) * YEAR - now / 1000;
    }

    pub fn notify(&mut self, notice: Notice, now: Millis) {
        let mut log = |line: &str| self.log += &format!("{:.3} {line}\n", now as f64 / 1000.0);
        self.problems.notify(notice, self.clock.read(now), &mut log);
    }

    pub fn write(&mut self, batch: &Batch, now: Millis) -> Ack {
        let (wall, now) = ((self.wall + now / 1000).max(0) as u64, self.clock.read(now));
        let node = match (&mut self.node, &mut self.model) {
            (Some(node), _) => node,
            (_, Some(model)) if self.on => return model.write(batch),
            _ => return Ack::Unknown,
        };
        let read = |(key, value): &(String, Option<String>)| {
            Ok((state::key(key)?, value.as_deref().map(Value::parse).transpose()?))
        };
        node.state.expire(now);
        let digest = node.state.digest();
        let written = batch.values.iter().map(read).collect::<Result<_, _>>().and_then(|values| {
            let ttl = Millis::from(batch.ttl.unwrap_or_default()) * 1000;
            node.write(Write { id: type_id(&batch.of)?, values, ttl, wall }, now)
        });
        match written {
            _ if self.disks.flash.faulted() => Ack::Unknown,
            Ok(()) if batch.input().0 == "remove" && node.state.digest() == digest => Ack::Absent,
            Ok(()) => Ack::Done,
            Err(error) => Ack::Refused(error.message),
        }
    }

    pub fn view(&self, of: &Type) -> View {
        if let Some(model) = &self.model {
            return model.view(of);
        }
        let table = self.node.as_ref().and_then(|node| node.state.table(&type_id(of).ok()?));
        let held = table.into_iter().flat_map(|table| table.shown()).filter_map(|(key, slot)| {
            let value = slot.entry.content.value()?.text().into();
            Some((key.to_string(), Held { value, author: slot.entry.author.to_string() }))
        });
        held.collect()
    }
}
