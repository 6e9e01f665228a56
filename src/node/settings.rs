//! The config that is in force, and reading it again.

use crate::codec::input;
use crate::config::registry::Registration;
use crate::config::{Config, Options, registry};
use crate::control::{Dialect, Target};
use crate::entry::TypeId;
use crate::error::{Error, Result, exit};
use crate::machine::Machine;
use crate::paths;
use crate::paths::Root;
use crate::state::Limits;
use crate::time::{Duration, Instant};

/// The least time between two looks at the available memory.
const MEMORY_LOOK: Duration = Duration::from_secs(1);

/// How much of the config file to put in force.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Take {
    /// Only the registered types. Nobody has asked for a reload, so the file may be half written and
    /// lack the community key.
    Registrations,
    Everything,
}

/// What came of reading the config.
pub struct Reading {
    pub is_usable: bool,
    /// What is wrong with it, or with a part that was left out.
    pub fault: Option<String>,
}

pub struct Settings {
    /// The last good config.
    pub config: Config,
    /// The registered types, from the config and from `register`.
    pub registrations: Vec<Registration>,
    /// Whether the file has other options than those in force.
    pub awaits_reload: bool,
    /// The bytes that this process can have.
    memory: u64,
    /// The bytes that the machine could give it, and when that was last looked up.
    available: u64,
    looked: Instant,
    /// [`Machine::config_stamp`], when the files were last read.
    stamp: u64,
}

impl Settings {
    pub fn new(config: Config, machine: &dyn Machine, now: Instant) -> Self {
        Self {
            config,
            registrations: Vec::new(),
            awaits_reload: false,
            memory: machine.memory(),
            available: machine.available_memory(),
            looked: now,
            stamp: 0,
        }
    }

    /// Looks how much memory there is. Returns whether the limits follow a new figure.
    pub fn follow_memory(&mut self, machine: &dyn Machine, now: Instant) -> bool {
        if now < self.looked + MEMORY_LOOK {
            return false;
        }
        let (available, before) = (machine.available_memory(), self.limits());
        self.looked = now;
        // The node's own files in /var come and go with the limit, which must not move the limit back.
        if available < self.available || available - self.available > self.available / 4 {
            self.available = available;
        }
        self.limits() != before
    }

    pub fn options(&self) -> &Options {
        &self.config.options
    }

    /// The configured limits, lowered to what the memory allows.
    pub fn limits(&self) -> Limits {
        let limits = self.options().limits.within(self.memory);
        if self.options().has_state_limit { limits } else { limits.beside_others(self.available) }
    }

    /// The most bytes of an export that can be imported.
    pub fn import_limit(&self) -> usize {
        let limit = self.limits().bytes;
        (input::for_import(limit) as u64).min(self.memory.min(self.available) / 2).max(limit as u64)
            as usize
    }

    /// The type that a command names. It refuses a built-in type, and an unregistered one under `async`.
    pub fn admit(&self, of: &Target) -> Result<TypeId> {
        let id = of.id.clone().for_users()?;
        if of.dialect == Dialect::Async && registry::find(&self.registrations, &id).is_none() {
            let text = format!(
                "type {} is not registered: add a dataType section to the config, or use 'register'",
                id.name()
            );
            return Err(Error::new(exit::UNREGISTERED, text));
        }
        Ok(id)
    }

    /// Whether the config, the registry or the identity has changed since the last call.
    pub fn have_files_changed(&mut self, machine: &dyn Machine) -> bool {
        let stamp = machine.config_stamp();
        std::mem::replace(&mut self.stamp, stamp) != stamp
    }

    pub fn read(&mut self, machine: &dyn Machine, root: &Root, take: Take) -> Reading {
        let loaded = machine.config().and_then(|config| {
            if self.config.has_options() && !config.has_options() {
                let text = format!(
                    "{} is empty or has no options section",
                    root.join(paths::CONFIG).display()
                );
                return Err(Error::new(exit::CONFIG, text));
            }
            Ok(config)
        });
        let registered = machine.registry();
        let fault = match &loaded {
            Ok(config) => {
                config.complaint.as_ref().or(registered.as_ref().err()).map(Error::to_string)
            }
            Err(error) => Some(format!("{error}; the last good config stays in force")),
        };
        // Only a faultless reload can unregister a type.
        if take == Take::Everything && fault.is_none() {
            self.registrations.clear();
        }
        let mut registrations = registered.unwrap_or_default();
        let is_usable = loaded.is_ok();
        if let Ok(config) = loaded {
            // The config has the last word, as when upstream's init script registers its types.
            registrations.extend_from_slice(&config.types);
            self.awaits_reload =
                take == Take::Registrations && config.options != self.config.options;
            if take == Take::Everything {
                self.config = config;
            }
        }
        for new in registrations {
            registry::add(&mut self.registrations, new);
        }
        Reading { is_usable, fault }
    }
}
