//! A node with its config, log and history: what answers commands. The engine keeps one for its
//! lifetime, and a command without a daemon opens one for itself.

mod admin;
mod backup;
pub mod columns;
mod commands;
mod conflicts;
mod edits;
mod endings;
mod history;
mod metrics;
mod problems;
pub mod roster;
mod status;
mod writes;

pub use endings::Holding;
use problems::Problems;
use rand::rngs::StdRng;
pub use writes::Pending;

use crate::config::registry::Registration;
use crate::config::{Config, registry};
use crate::control::{Dialect, OPERATOR, Request};
use crate::engine::{Call, Instant, Machine};
use crate::error::{Error, Result, exit};
use crate::hooks::folders;
use crate::hooks::schedule::Reason;
use crate::node::Node;
use crate::notice::Notice;
use crate::paths;
use crate::paths::Root;
use crate::state::{Cause, Change, Identity, Kind, TypeId};
use crate::store::Fs;
use crate::upstream::bridge::Local;
use crate::upstream::neighbours::Neighbours;
use crate::upstream::{MergeReport, bridge};

/// The name of the lock that whoever has the store open holds.
pub const LOCK: &str = "lock";

/// An open node.
pub struct Service {
    /// Where its files are.
    pub root: Root,
    /// The node.
    pub node: Node,
    /// The last good config.
    pub config: Config,
    /// The registered types, from the config and from `register`.
    pub registrations: Vec<Registration>,
    /// Whether a daemon runs this service.
    pub serving: bool,

    /// The hosts that may run upstream's programs.
    pub neighbours: Neighbours,
    pub machine: Box<dyn Machine>,
    /// The hooks that have to run, and whether for a multiwriter write made here.
    calls: Vec<(Call, bool)>,
    /// The bytes that this process can have.
    memory: u64,
    /// Of the config and the registry, when they were last read.
    stamp: u64,
    /// Whether the file has other options than those in force.
    awaits_reload: bool,
    problems: Problems,
    history: history::History,
    roster: roster::Roster,
}

pub fn needs_daemon() -> Error {
    Error::new(exit::REFUSED, "that needs the daemon: start it with 'shared-state daemon'")
}

impl Service {
    /// Opens the node below `root`. `boot` identifies this boot.
    pub fn start(
        machine: Box<dyn Machine>,
        fs: Box<dyn Fs>,
        root: &Root,
        config: Config,
        boot: u64,
        random: &mut StdRng,
        now: Instant,
    ) -> Result<Self> {
        let memory = machine.memory();
        let policy = config.policy()?;
        let nature = (config.options.limits.within(memory), policy.admins.clone());
        let node = Node::load(fs, root, boot, nature, random, now)?;
        let mut service = Self {
            root: root.clone(),
            node,
            config,
            registrations: Vec::new(),
            serving: false,

            neighbours: Default::default(),
            machine,
            calls: Vec::new(),
            memory,
            stamp: 0,
            awaits_reload: false,
            problems: Default::default(),
            history: Default::default(),
            roster: Default::default(),
        };
        service.node.state.policy = policy;
        service.catch_up(now);
        if OPERATOR {
            service.node.state.resume_policy(now.millis());
        }
        Ok(service)
    }

    /// Logs a notice, and keeps it for `status` if it is a problem.
    pub fn tell(&mut self, notice: Notice, now: Instant) {
        self.problems.take(notice, now, &mut |line| self.machine.log(line));
    }

    /// Catches up with the hostname, the clock, and types that packages have added.
    pub fn catch_up(&mut self, now: Instant) {
        let hostname =
            self.config.options.hostname.clone().unwrap_or_else(|| self.machine.hostname());
        if *self.node.state.hostname != *hostname {
            self.node.state.hostname = hostname.into();
            self.node.protocol.greet_again(now);
        }
        let stamp = self.machine.config_stamp();
        if std::mem::replace(&mut self.stamp, stamp) != stamp {
            self.read_config(false, now);
        }
        self.node.store.follow_folder(&mut self.node.state, now);
        self.node.state.expire(now.millis());
    }

    /// Reads the config again, and returns whether it could be used. Without `options` only new
    /// registrations are taken: unasked, the file may be half written, and lack the key.
    pub fn read_config(&mut self, options: bool, now: Instant) -> bool {
        let loaded = self.machine.config().and_then(|config| {
            if self.config.has_options() && !config.has_options() {
                let path = self.root.join(paths::CONFIG);
                let text = format!("{} is empty or has no options section", path.display());
                return Err(Error::new(exit::CONFIG, text));
            }
            Ok(config)
        });
        if OPERATOR {
            self.node.state.trust.identity =
                Identity::parse(&self.machine.identity()).ok().map(Into::into);
        }
        let added = self.machine.registry();
        let fault = match &loaded {
            Ok(config) => config.complaint.as_ref().or(added.as_ref().err()).map(Error::to_string),
            Err(error) => Some(format!("{error}; the last good config stays in force")),
        };
        if options && fault.is_none() {
            self.registrations.clear();
        }
        let topic = "config".to_owned();
        let notice = match fault {
            Some(text) => Notice::Problem { topic, text },
            None => Notice::Solved(topic),
        };
        self.tell(notice, now);
        let (mut registrations, good) = (added.unwrap_or_default(), loaded.is_ok());
        if let Ok(config) = loaded {
            // The config has the last word, as when upstream's init script registers from it.
            registrations.extend_from_slice(&config.types);
            let (policy, state) = (config.policy().unwrap_or_default(), &mut self.node.state);
            let differs = config.options != self.config.options || policy != state.policy;
            self.awaits_reload = !options && differs;
            if options {
                state.trust.is_stale = true;
                if std::mem::replace(&mut state.policy, policy).keeps != state.policy.keeps {
                    self.node.protocol.greet_again(now);
                }
                // The operator may have applied a remedy, such as a higher limit.
                self.problems.forget_incidents();
                self.node.protocol.recompare(now);
                self.config = config;
                self.node.state.limits = self.config.options.limits.within(self.memory);
                self.node.store.load_more(&mut self.node.state, now);
            }
        }
        registrations.into_iter().for_each(|new| registry::add(&mut self.registrations, new));
        self.node.state.registered =
            self.registrations.iter().map(|known| known.id.clone()).collect();
        let hooks =
            [paths::LUA_PLUGINS, paths::ASYNC_PLUGINS].map(|at| self.root.join(at).join("hooks"));
        self.node.state.hooked = hooks
            .iter()
            .flat_map(|folder| self.node.store.fs.list(folder).unwrap_or_default())
            .collect();
        good
    }

    /// Whether Lua peers are offered the type: since this boot, Lua's commands have used it here.
    pub fn is_for_lua(&self, id: &TypeId) -> bool {
        bridge::is_for_lua(&*self.machine, id)
    }

    pub fn for_bridge<'a>(
        &'a mut self,
        events: &'a mut Vec<bridge::Event>,
        now: Instant,
    ) -> Local<'a> {
        Local {
            state: &mut self.node.state,
            neighbours: &mut self.neighbours,
            options: &self.config.options,
            registrations: &self.registrations,
            machine: &*self.machine,
            serving: self.serving,
            events,
            now,
        }
    }

    /// Whether a part of the type did not fit into RAM.
    pub fn is_partial(&self, id: &TypeId) -> bool {
        self.node.store.durable.partial().any(|partial| partial == id)
    }

    pub fn allowed(&self, request: &Request) -> Result<TypeId> {
        let id = request.id()?.for_users()?;
        if request.dialect == Dialect::Async && registry::find(&self.registrations, &id).is_none() {
            return Err(Error::new(
                exit::UNREGISTERED,
                format!(
                    "type {} is not registered: add a dataType section to the config, or use 'register'",
                    id.name()
                ),
            ));
        }
        Ok(id)
    }

    /// The type that a request names, once it is allowed in the request's dialect.
    pub fn resolve(&mut self, request: &Request) -> Result<TypeId> {
        let id = self.allowed(request)?;
        if request.dialect == Dialect::Lua && !request.op.only_reads() && !self.is_for_lua(&id) {
            self.machine.note_lua_use(id.name());
        }
        Ok(id)
    }

    /// Counts the entries of an upstream peer that were skipped, and returns what it logged.
    pub fn note_skipped(
        &mut self,
        id: &TypeId,
        peer: &str,
        report: MergeReport,
        now: Instant,
    ) -> Option<String> {
        self.node.protocol.counters.rejected += report.skipped;
        let (skipped, cause) = (report.skipped, report.cause?.message);
        let text =
            format!("skipped {skipped} of the entries of {id} from {peer}; the first is {cause}");
        if self.serving {
            self.tell(Notice::Incident { topic: format!("skipped {id}"), text: text.clone() }, now);
        }
        Some(text)
    }

    /// Owes a run of hooks to every type that has entries.
    pub fn owe_all_hooks_for(&mut self, reason: Reason) {
        let tables = self.node.state.tables().filter(|table| table.shown().next().is_some());
        let calls: Vec<Call> = tables.map(|table| Call::new(table.id(), reason, None)).collect();
        calls.into_iter().for_each(|call| self.owe_hooks(call, false));
    }

    fn owe_hooks(&mut self, call: Call, written_here: bool) {
        match self.calls.iter_mut().find(|(known, _)| known.id == call.id) {
            Some((known, here)) => {
                known.fold(call);
                *here |= written_here;
            }
            None => self.calls.push((call, written_here)),
        }
    }

    /// Takes the runs of hooks that are owed.
    pub fn take_hook_calls(&mut self) -> Vec<Call> {
        let fs = &mut *self.node.store.fs;
        let place = |(mut call, here): (Call, bool)| {
            call.owns_lua_folder =
                folders::lua_folder_serves(fs, &self.root, &self.node.state, &call, here);
            call
        };
        std::mem::take(&mut self.calls).into_iter().map(place).collect()
    }

    /// Follows up the latest changes, and returns those that users can see.
    pub fn follow_up(&mut self, now: Instant) -> Vec<Change> {
        self.node.propagate(now);
        let mut changes = self.node.take_changes();
        changes.retain(|change| change.visible);
        for change in &changes {
            self.history.note(change, &self.node.state, now);
            let reason =
                if change.cause == Cause::Expiry { Reason::Expiry } else { Reason::Change };
            let here = change.cause == Cause::Local && change.id.kind() == Kind::Multiwriter;
            self.owe_hooks(Call::new(&change.id, reason, Some(&change.key)), here);
        }
        if std::mem::take(&mut self.node.state.namesake) {
            let name = &self.node.state.hostname;
            let text =
                format!("another node writes under the hostname {name}; rename one of the two");
            self.tell(Notice::Incident { topic: "namesake".into(), text }, now);
        }
        if let Some(text) = self.node.state.trust.verifier.news.take() {
            self.tell(Notice::Incident { topic: "refused".into(), text }, now);
        }
        if let count @ 1.. = std::mem::take(&mut self.node.state.trust.voided) {
            let text = format!(
                "{count} writes no longer count by the policy; see 'shared-state conflicts'"
            );
            self.tell(Notice::Event(text), now);
        }
        self.take_notices(now);
        changes
    }

    fn take_notices(&mut self, now: Instant) {
        for notice in std::mem::take(&mut self.node.store.notices) {
            self.tell(notice, now);
        }
    }
}
