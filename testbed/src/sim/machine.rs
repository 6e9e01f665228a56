//! A simulated router, as its node sees it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use shared_state::internals::codec::address::Interfaces;
use shared_state::internals::config::registry::Registration;
use shared_state::internals::config::{Config, Options};
use shared_state::internals::error::Result;
use shared_state::internals::machine::{Hardware, Machine};

use crate::data::Millis;

/// What the simulator and the node both reach.
#[derive(Default)]
pub struct Board {
    pub hostname: String,
    /// What stands for its MAC address.
    pub address: String,
    /// It outlasts a reflash, as one that is put back from a backup does.
    pub identity: Vec<u8>,
    pub registry: Vec<Registration>,
    pub config: RefCell<Config>,
    /// The simulation's time, and the wall clock at its start in seconds.
    pub now: Cell<Millis>,
    pub epoch: Cell<i64>,
    pub lua_uses: RefCell<BTreeSet<String>>,
    pub log: RefCell<Vec<(Millis, String)>>,
}

pub struct Simulated(pub Rc<Board>);

impl Interfaces for Simulated {
    fn index(&self, name: &str) -> Option<u32> {
        name.strip_prefix("eth")?.parse().ok()
    }

    fn name(&self, index: u32) -> Option<String> {
        Some(format!("eth{index}"))
    }
}

impl Machine for Simulated {
    fn hostname(&self) -> String {
        self.0.hostname.clone()
    }

    fn hardware(&self) -> Hardware {
        Hardware { addresses: vec![self.0.address.clone()], is_lasting: true }
    }

    fn available_memory(&self) -> u64 {
        u64::MAX
    }

    fn config_problems(&self, _: &Options) -> Vec<String> {
        Vec::new()
    }

    fn wall_clock(&self) -> u64 {
        (self.0.epoch.get() + self.0.now.get() / 1000).max(0) as u64
    }

    fn memory(&self) -> u64 {
        u64::MAX
    }

    fn descriptors(&self) -> usize {
        1024
    }

    /// The config never changes without a reload.
    fn config_stamp(&self) -> u64 {
        1
    }

    fn config(&self) -> Result<Config> {
        Ok(self.0.config.borrow().clone())
    }

    fn registry(&self) -> Result<Vec<Registration>> {
        Ok(self.0.registry.clone())
    }

    fn identity(&self) -> Vec<u8> {
        self.0.identity.clone()
    }

    /// A scenario with administrators gives every router one from the start.
    fn make_identity(&self) -> Result<()> {
        Ok(())
    }

    fn lua_uses(&self, name: &str) -> bool {
        self.0.lua_uses.borrow().contains(name)
    }

    fn note_lua_use(&self, name: &str) {
        self.0.lua_uses.borrow_mut().insert(name.into());
    }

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

    fn log(&self, line: &str) {
        self.0.log.borrow_mut().push((self.0.now.get(), line.into()));
    }
}
