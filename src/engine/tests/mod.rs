//! What the tests of the engine's parts share: a node on a disk in memory, and a look at actions.

mod clients;
mod network;
#[cfg(feature = "upstream-peers")]
mod roll;
#[cfg(feature = "upstream-peers")]
mod scan;
mod stop;
mod syncs;

use std::path::{Path, PathBuf};

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::*;
use crate::config::Config;
use crate::config::address::Interfaces;
use crate::config::registry::Registration;
use crate::control::{Dialect, Response};
use crate::paths::Root;
use crate::store::memory::Memory;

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
        "alice".into()
    }
    fn wall_clock(&self) -> u64 {
        0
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
        false
    }
    fn note_lua_use(&self, _: &str) {}
    fn is_executable(&self, _: &Path) -> bool {
        true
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

fn at(millis: i64) -> Instant {
    Instant::from_millis(millis)
}

fn host(number: u8) -> SocketAddr {
    ([192, 0, 2, number], 3490).into()
}

fn service(options: &str, disk: &Memory) -> Service {
    let config = Config::parse(&format!("config shared-state 'options'\n{options}\n")).unwrap();
    let (machine, fs) = (Box::new(Bare(config.clone())), Box::new(disk.clone()));
    let random = &mut StdRng::seed_from_u64(0);
    Service::start(machine, fs, &Root("/".into()), config, 1 << 8, random, at(0)).unwrap()
}

/// For a part that is tested alone.
fn context(options: &str) -> Context {
    Context::new(service(options, &Memory::default()), at(0))
}

fn engine(options: &str, disk: &Memory) -> Engine {
    let mut engine = Engine::serve(service(options, disk), host(1), at(0));
    engine.handle(Input::Tick, at(0));
    engine
}

fn insert(dialect: Dialect, object: &str) -> Request {
    Request { body: object.into(), ..Request::new(Op::Insert, dialect, "t") }
}

fn closed(actions: &[Action]) -> Vec<Id> {
    let id = |action: &Action| if let Action::Close(id) = action { Some(*id) } else { None };
    actions.iter().filter_map(id).collect()
}

/// Each connection that is opened, with its peer and its segments' size.
fn dialled(actions: &[Action]) -> Vec<(Id, SocketAddr, u32)> {
    let dial = |action: &Action| match action {
        Action::Dial(id, to, segment) => Some((*id, *to, *segment)),
        _ => None,
    };
    actions.iter().filter_map(dial).collect()
}

/// Each command that is answered, with its exit code.
fn replies(actions: &[Action]) -> Vec<(Id, u8)> {
    let reply = |action: &Action| match action {
        Action::Reply(id, response) => Some((*id, response.status.parts().0)),
        _ => None,
    };
    actions.iter().filter_map(reply).collect()
}
