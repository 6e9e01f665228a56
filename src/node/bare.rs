//! A node on a simulated disk, for unit tests and fuzzers.

use std::path::{Path, PathBuf};

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::Node;
use crate::codec::address::Interfaces;
use crate::config::registry::Registration;
use crate::config::{Config, Options};
use crate::error::Result;
use crate::machine::{Hardware, Machine};
use crate::paths::Root;
use crate::store::memory::Memory;
use crate::time::Instant;

/// A machine called `alice`, with nothing on it but a config and perhaps an identity.
#[derive(Clone)]
pub struct Bare {
    pub config: Config,
    pub identity: Vec<u8>,
    pub boot: u64,
}

impl Bare {
    /// `options` are the lines of its config.
    pub fn new(options: &str) -> Self {
        let text = format!("config shared-state 'options'\n{options}\n");
        Self {
            config: Config::parse(&text).expect("a good config"),
            identity: Vec::new(),
            boot: 1 << 8,
        }
    }

    /// Opens the node that is on `disk`. Its random choices follow from `seed`.
    pub fn open(self, disk: &Memory, seed: u64, now: Instant) -> Node {
        let (config, boot) = (self.config.clone(), self.boot);
        let (root, mut random) = (Root("/".into()), StdRng::seed_from_u64(seed));
        Node::open(Box::new(self), Box::new(disk.clone()), &root, config, boot, &mut random, now)
            .expect("no content keeps a store from opening")
    }
}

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
    fn hardware(&self) -> Hardware {
        Hardware {
            addresses: vec![
                self.config.options.hostname.clone().unwrap_or_else(|| self.hostname()).to_string(),
            ],
            is_lasting: true,
        }
    }

    fn available_memory(&self) -> u64 {
        u64::MAX
    }

    fn config_problems(&self, _: &Options) -> Vec<String> {
        Vec::new()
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
        Ok(self.config.clone())
    }
    fn registry(&self) -> Result<Vec<Registration>> {
        Ok(Vec::new())
    }
    fn identity(&self) -> Vec<u8> {
        self.identity.clone()
    }
    fn make_identity(&self) -> Result<()> {
        Ok(())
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
