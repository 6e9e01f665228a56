//! A daemon on a simulated disk, and what has to hold of it after any input.

use std::path::{Path, PathBuf};

use rand::SeedableRng;
use rand::rngs::StdRng;
use shared_state::internals::config::Config;
use shared_state::internals::config::address::Interfaces;
use shared_state::internals::config::registry::Registration;
use shared_state::internals::control::{Dialect, Op, Request, Response};
use shared_state::internals::engine::{Action, Engine, Finished, Input, Instant, Job, Machine};
use shared_state::internals::error::Result;
use shared_state::internals::json;
use shared_state::internals::notice::Notice;
use shared_state::internals::paths::Root;
use shared_state::internals::service::Service;
use shared_state::internals::state::shape::Shape;
use shared_state::internals::state::{Millis, Slot, State, Table, TypeId, Visibility};
use shared_state::internals::store::memory::Memory;

/// The time at which an input arrives.
pub const START: Millis = 1_000_000;

/// A machine with nothing on it but a config.
struct Bare(Config);

impl Interfaces for Bare {
    fn index(&self, _: &str) -> Option<u32> {
        None
    }
    fn name(&self, _: u32) -> Option<String> {
        None
    }
}

impl Machine for Bare {
    fn hostname(&self) -> String {
        String::new()
    }
    fn wall_clock(&self) -> u64 {
        1
    }
    fn memory(&self) -> u64 {
        u64::MAX
    }
    fn descriptors(&self) -> usize {
        1024
    }
    fn config_stamp(&self) -> u64 {
        1
    }
    fn config(&self) -> Result<Config> {
        Ok(self.0.clone())
    }
    fn registry(&self) -> Result<Vec<Registration>> {
        Ok(Vec::new())
    }
    fn lua_uses(&self, _: &str) -> bool {
        true
    }
    fn note_lua_use(&self, _: &str) {}
    fn is_executable(&self, _: &Path) -> bool {
        false
    }
    fn idle_plugins(&self) -> Vec<PathBuf> {
        Vec::new()
    }
    fn discovery_helper(&self) -> Option<PathBuf> {
        None
    }
    fn complaints(&self) -> Vec<String> {
        Vec::new()
    }
    fn log(&self, _: &str) {}
}

/// Each start has a run of its own, and the same in each trial.
fn service(disk: &Memory, config: &Config, now: Millis) -> Service {
    let (machine, fs, root) =
        (Box::new(Bare(config.clone())), Box::new(disk.clone()), Root("/".into()));
    let name = config.options.hostname.as_ref().map_or(0, String::len) as u64;
    let random = &mut StdRng::seed_from_u64(disk.written() << 8 | name);
    Service::start(machine, fs, &root, config.clone(), 1 << 8, random, Instant::from_millis(now))
        .expect("no content keeps a store from opening")
}

fn is_clean(service: &Service) -> bool {
    service.node.store.notices.iter().all(|notice| matches!(notice, Notice::Solved(_)))
}

pub struct Router {
    pub engine: Engine,
    pub now: Millis,
    /// What it has asked of the network.
    pub actions: Vec<Action>,
    /// Whether its store opened without a complaint.
    #[allow(dead_code, reason = "not every fuzzer damages files")]
    pub opened_clean: bool,
    disk: Memory,
}

impl Router {
    /// `options` are more lines of its config.
    pub fn start(disk: &Memory, name: &str, options: &str, now: Millis) -> Self {
        let text = format!("config shared-state 'options'\noption hostname {name}\n{options}\n");
        let service = service(disk, &Config::parse(&text).unwrap(), now);
        let (opened_clean, address) = (is_clean(&service), ([0, 0, 0, 0], 3490).into());
        let engine = Engine::serve(service, address, Instant::from_millis(now));
        let mut router =
            Self { engine, now, actions: Vec::new(), opened_clean, disk: disk.clone() };
        router.handle(Input::Tick);
        router
    }

    pub fn state(&mut self) -> &mut State {
        &mut self.engine.service_mut().node.state
    }

    /// Gives the engine an input, and does its work on the flash at once.
    pub fn handle(&mut self, input: Input<'_>) {
        for action in self.engine.handle(input, Instant::from_millis(self.now)) {
            match action {
                Action::Run(Job::Flash(mut job)) => {
                    job.run(&mut self.disk);
                    self.handle(Input::Finished(Finished::Flash(job)));
                }
                Action::Run(_) => {}
                action => self.actions.push(action),
            }
        }
    }

    pub fn command(&mut self, request: Request) -> Response {
        let id = self.engine.fresh_id();
        self.handle(Input::Command(id, request));
        let replies = self.actions.extract_if(.., |action| matches!(action, Action::Reply(..)));
        let Some(Action::Reply(_, response)) = replies.last() else { panic!("no reply") };
        response
    }

    /// Inserts a JSON object into the type `t` of each kind, and removes the key `gone`.
    pub fn fill(&mut self, object: &str) {
        for dialect in [Dialect::Multiwriter, Dialect::Lua] {
            for (op, body) in [(Op::Insert, object), (Op::Remove, r#"["gone"]"#)] {
                let request =
                    Request { body: body.into(), ttl: 60, ..Request::new(op, dialect, "t") };
                self.command(request).into_result().unwrap();
            }
        }
    }

    /// Asserts that the totals add up, that all output is JSON, and that a restart loses nothing.
    pub fn assert_sound(mut self) {
        let (now, config) = (self.now, self.engine.service().config.clone());
        for (id, _) in digests(self.state()) {
            self.state().sweep(&id, now);
        }
        self.handle(Input::Tick);
        let (state, mut bytes) = (self.state(), 0);
        for table in state.all_tables() {
            let digests =
                writes(table).filter(|it| it.1.is_live()).map(|(key, slot)| slot.entry.digest(key));
            assert_eq!(digests.fold(0, u64::wrapping_add), table.digest());
            let weight = |(key, slot): (&str, &Slot)| slot.weight(key);
            let kept = writes(table).filter(|(_, slot)| slot.visibility != Visibility::Displaced);
            assert_eq!(kept.map(weight).sum::<usize>(), table.bytes() + table.ending_bytes());
            bytes += if table.id().is_builtin() { 0 } else { table.bytes() };
            for shape in [Shape::Lua, Shape::Versioned, Shape::Values, Shape::Dump] {
                json::check(&shape.render(Some(table), now)).unwrap();
            }
        }
        assert_eq!(bytes, state.bytes());
        let before = digests(state);
        self.engine.close(Instant::from_millis(now)).unwrap();
        let again = service(&self.disk, &config, now);
        assert!(is_clean(&again), "{:?}", again.node.store.notices);
        assert_eq!(digests(&again.node.state), before);
    }
}

fn writes(table: &Table) -> impl Iterator<Item = (&str, &Slot)> {
    let endings = table.endings().iter().map(|ending| ("", ending));
    endings.chain(table.writes().iter().map(|(key, slot)| (&**key, slot)))
}

/// Those of the types that are stored.
fn digests(state: &State) -> Vec<(TypeId, u64)> {
    let stored = state.all_tables().filter(|it| it.id().name() != "_ss-calls" && it.digest() != 0);
    stored.map(|table| (table.id().clone(), table.digest())).collect()
}
