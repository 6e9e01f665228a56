//! What a node asks of the machine that it runs on, beside its files.

use std::path::{Path, PathBuf};

use crate::codec::address::Interfaces;
use crate::config::registry::Registration;
use crate::config::{Config, Options};
use crate::error::Result;

/// What tells a machine from all others.
pub struct Hardware {
    /// Its MAC addresses, the most dependable first. There is at least one.
    pub addresses: Vec<String>,
    /// Whether the first is the same after each boot.
    pub is_lasting: bool,
}

/// Questions that are answered at once. Whatever has to be waited for is a job instead.
pub trait Machine: Interfaces {
    /// The system's name for itself.
    fn hostname(&self) -> String;
    fn hardware(&self) -> Hardware;
    /// In seconds. It is only ever shown.
    fn wall_clock(&self) -> u64;
    /// The most bytes that this process can come to have.
    fn memory(&self) -> u64;
    /// The bytes that it has, and that the machine could give it now.
    fn available_memory(&self) -> u64;
    /// The most descriptors that it can have open.
    fn descriptors(&self) -> usize;
    /// A number that changes with the config, the registry and the identity.
    fn config_stamp(&self) -> u64;
    /// The config, as its file is now.
    fn config(&self) -> Result<Config>;
    /// The types that `register` added.
    fn registry(&self) -> Result<Vec<Registration>>;
    /// The file of the node's private key, which is empty if there is none.
    fn identity(&self) -> Vec<u8>;
    /// Makes that file, unless there is one.
    fn make_identity(&self) -> Result<()>;
    /// Whether Lua's commands have used an expiring type since the boot.
    fn lua_uses(&self, name: &str) -> bool;
    /// Makes [`Machine::lua_uses`] true, if there is room.
    fn note_lua_use(&self, name: &str);
    /// Whether a hook at `path` would be run.
    fn is_executable(&self, path: &Path) -> bool;
    /// The files among hooks and publishers that would not.
    fn idle_plugins(&self) -> Vec<PathBuf>;
    /// The administrator's program that lists peers.
    fn discovery_helper(&self) -> Option<PathBuf>;
    /// What has lately gone wrong for commands that scripts ran.
    fn complaints(&self) -> Vec<String>;
    /// What is wrong with the files that other programs keep about the config.
    fn config_problems(&self, options: &Options) -> Vec<String>;
    /// Takes a line for the log.
    fn log(&self, line: &str);
}
