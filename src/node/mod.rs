//! One node: its state, its files, its peers and its config, kept in step with each other.
//!
//! The daemon's engine keeps a [`Node`] for as long as it runs. A command that finds no daemon opens one
//! for itself. [`commands`] has the handlers of the commands that need no network, and [`write`] has the
//! steps of every write. [`settings`] follows the config, [`roster`] reads the list of nodes,
//! `registrar` keeps this node in it, [`naming`] finds a node's key, and [`log`],
//! [`problems`] and [`history`] remember what `status` and `history` show.

#[cfg(any(test, feature = "internals"))]
pub mod bare;
pub mod columns;
pub mod commands;
pub mod history;
pub mod log;
pub mod naming;
pub mod node_id;
pub mod problems;
mod registrar;
pub mod roster;
pub mod settings;
pub mod write;

use history::History;
use log::Log;
use naming::Named;
use rand::Rng;
use rand::rngs::StdRng;
use registrar::Registrar;
use settings::{Reading, Settings, Take};

use crate::config::{Access, Config, registry};
use crate::entry::TypeId;
use crate::error::Result;
use crate::hooks::owed::OwedHooks;
use crate::hooks::schedule::{Call, Reason};
use crate::machine::Machine;
use crate::notice::Notice;
use crate::paths;
use crate::paths::Root;
use crate::state::republish::Republisher;
use crate::state::{Change, State, expiry};
use crate::store::{Fs, Store, Tidy};
use crate::sync::{Effect, Protocol};
use crate::time::{Instant, earliest};
use crate::trust::Identity;
use crate::upstream::entries::MergeReport;
use crate::upstream::neighbours::Neighbours;

pub struct Node {
    pub root: Root,
    pub machine: Box<dyn Machine>,
    pub settings: Settings,
    /// What it holds in RAM.
    pub state: State,
    /// Its files.
    pub store: Store,
    /// Its side of the native protocol.
    pub protocol: Protocol,
    /// The neighbours that may run upstream's programs.
    pub upstream: Neighbours,
    pub owed_hooks: OwedHooks,
    /// The nodes that the last `nodes` found asking to join.
    pub askers: Vec<Named>,
    /// Whether a daemon runs it, and not a single command.
    pub is_daemon: bool,
    /// Whether it has been told to stop, and so begins no new work.
    pub is_stopping: bool,
    opened: Instant,
    log: Log,
    history: History,
    registrar: Registrar,
    /// Only a daemon has one, since a command cannot put a write off.
    republisher: Option<Republisher>,
    /// The changes that [`Node::follow_up`] has yet to take.
    changes: Vec<Change>,
}

impl Node {
    /// Loads the node below `root`. What is past its limits stays on flash. `boot` identifies this boot.
    pub fn open(
        machine: Box<dyn Machine>,
        fs: Box<dyn Fs>,
        root: &Root,
        config: Config,
        boot: u64,
        random: &mut StdRng,
        now: Instant,
    ) -> Result<Self> {
        let mut seeds = [[0; 32]; 2];
        random.fill_bytes(seeds.as_flattened_mut());
        let settings = Settings::new(config, &*machine, now);
        let mut state = State::new("", seeds[0]);
        state.room.limits = settings.limits();
        state.trust.admins = settings.options().admins.clone();
        let store = Store::load(fs, root, boot, &mut state, now)?;

        expiry::expire(&mut state.tables, now);
        // Quotas only hold back new entries, so they come into force after the load.
        state.room.options = settings.options().types.clone();
        let mut node = Self {
            root: root.clone(),
            machine,
            settings,
            state,
            store,
            protocol: Protocol::start(seeds[1], now),
            upstream: Neighbours::default(),
            owed_hooks: OwedHooks::default(),
            askers: Vec::new(),
            is_daemon: false,
            is_stopping: false,
            opened: now,
            log: Log::default(),
            history: History::default(),
            registrar: Registrar::default(),
            republisher: None,
            changes: Vec::new(),
        };
        node.catch_up(now);
        node.state.resume_policy(now);
        Ok(node)
    }

    pub fn become_daemon(&mut self, now: Instant) {
        self.is_daemon = true;
        self.load_identity(now);
        self.republisher = Some(Republisher::default());
        self.store.rely_on_peers();
        self.store.reserve_flash();
        self.owed_hooks.add_all(&self.state.tables, Reason::Start);
    }

    /// Logs a notice, and keeps it for `status` if it is a problem.
    pub fn tell(&mut self, notice: Notice, now: Instant) {
        self.log.take(notice, now, &mut |line| self.machine.log(line));
    }

    /// Catches up with the hostname, the time, and the types that packages have registered.
    pub fn catch_up(&mut self, now: Instant) {
        let hostname =
            self.settings.options().hostname.clone().unwrap_or_else(|| self.machine.hostname());
        if *self.state.author.hostname != *hostname {
            self.state.author.hostname = hostname.into();
            self.protocol.greet_again(now);
        }
        if self.settings.have_files_changed(&*self.machine) {
            self.read_config(Take::Registrations, now);
        }
        if self.settings.follow_memory(&*self.machine, now) {
            self.state.room.limits = self.settings.limits();
            self.store.load_more(&mut self.state, now);
        }
        self.store.follow_folder(&mut self.state, now);
        expiry::expire(&mut self.state.tables, now);
    }

    /// Reads the config again, and returns whether it could be used.
    pub fn read_config(&mut self, take: Take, now: Instant) -> bool {
        let Reading { is_usable, fault } = self.settings.read(&*self.machine, &self.root, take);
        self.tell(Notice::problem_if(log::CONFIG, fault), now);
        if is_usable && take == Take::Everything {
            self.apply_options(now);
        }
        self.load_identity(now);
        let room = &mut self.state.room;
        room.registered =
            self.settings.registrations.iter().map(|known| known.id.clone()).collect();
        let folders =
            [paths::LUA_PLUGINS, paths::ASYNC_PLUGINS].map(|at| self.root.join(at).join("hooks"));
        room.hooked = folders
            .iter()
            .flat_map(|folder| self.store.fs.list(folder).unwrap_or_default())
            .collect();
        for name in &mut room.hooked {
            name.truncate(name.find('.').unwrap_or(name.len()));
        }
        is_usable
    }

    /// A daemon that has an administrator makes itself an identity, so that nobody has to log in for that.
    fn load_identity(&mut self, now: Instant) {
        let needs_one = self.is_daemon && !self.state.trust.admins.is_empty();
        let made = if needs_one { self.machine.make_identity() } else { Ok(()) };
        let identity = made.and_then(|()| Identity::parse(&self.machine.identity()));
        let fault = identity.as_ref().err().filter(|_| needs_one).map(|error| {
            format!(
                "this node has no identity: {error}; delete /etc/shared-state/identity, and reload"
            )
        });
        self.tell(Notice::problem_if("identity", fault), now);
        self.state.trust.identity = identity.ok().map(Into::into);
    }

    pub fn upstream_access(&self) -> Access {
        crate::upstream::access(self.settings.options(), &self.state)
    }

    fn apply_options(&mut self, now: Instant) {
        let options = self.settings.options();
        let earlier = &self.state.room.options;
        if options.types.keeps != earlier.keeps || options.types.observes != earlier.observes {
            self.protocol.greet_again(now);
        }
        self.state.room.options = options.types.clone();
        self.state.room.limits = self.settings.limits();
        self.state.set_admins(options.admins.clone());
        // The operator may have applied a remedy, such as a higher limit.
        self.log.forget_incidents();
        self.protocol.recompare(now);
        self.store.load_more(&mut self.state, now);
    }

    /// Tells the store and the peers of the state's latest changes.
    pub fn propagate(&mut self, now: Instant) {
        self.state.catch_up_with_policy(now);
        self.make_due_republications(now);
        self.state.tidy(now);
        let mut changes = self.state.tables.take_changes();
        for change in &changes {
            if let Some(republisher) = &mut self.republisher {
                republisher.review(Some(&change.id), false, now);
            }
            self.store.track(change, &self.state, now);
            self.protocol.on_change(change, &self.state, now);
        }
        for swept in self.state.tables.take_swept() {
            self.store.swept(&swept, now);
        }
        changes.retain(|change| change.visible && !change.id.is_builtin());
        self.changes.append(&mut changes);
    }

    /// Also tells the history, the hooks and the log of them. Returns the changes that users can see.
    pub fn follow_up(&mut self, now: Instant) -> Vec<Change> {
        self.propagate(now);
        let changes = std::mem::take(&mut self.changes);
        for change in &changes {
            self.history.note(change, &self.state.tables, now);
            self.owed_hooks.add_change(change);
        }
        if std::mem::take(&mut self.state.author.has_met_namesake) {
            let name = &self.state.author.hostname;
            let text =
                format!("another node writes under the hostname {name}; rename one of the two");
            self.tell(Notice::incident("namesake", text), now);
        }
        for notice in self.state.take_policy_notices() {
            self.tell(notice, now);
        }
        self.log_store_notices(now);
        changes
    }

    fn log_store_notices(&mut self, now: Instant) {
        for notice in std::mem::take(&mut self.store.notices) {
            self.tell(notice, now);
        }
    }

    pub fn take_hook_calls(&mut self, now: Instant) -> Vec<Call> {
        // Publishers run every half hour, so an expiring type that is in use fills within its default lifetime.
        let is_young = now < self.opened + registry::DEFAULT_TTL;
        self.owed_hooks.take(&mut *self.store.fs, &self.root, &self.state.tables, is_young)
    }

    /// Counts the entries of an upstream peer that were skipped, and returns the line that it logged.
    pub fn note_skipped(
        &mut self,
        id: &TypeId,
        peer: &str,
        report: MergeReport,
        now: Instant,
    ) -> Option<String> {
        let MergeReport { skipped, cause, .. } = report;
        self.protocol.count_rejected(skipped);
        let text = format!(
            "skipped {skipped} of the entries of {id} from {peer}; the first is {}",
            cause?.message
        );
        if self.is_daemon {
            self.tell(Notice::incident(&format!("skipped {id}"), text.clone()), now);
        }
        Some(text)
    }

    /// Runs the timers of the state and the protocol, and returns what the protocol wants done.
    pub fn advance(&mut self, now: Instant) -> Vec<Effect> {
        expiry::expire(&mut self.state.tables, now);
        self.propagate(now);
        self.protocol.advance(&self.state, now)
    }

    /// When there is next work without any input.
    pub fn next_deadline(&self) -> Instant {
        let deferred = self.republisher.as_ref().and_then(Republisher::next_due);
        let next = earliest(
            earliest(expiry::next_due(&self.state.tables), deferred),
            self.store.next_deadline(),
        );
        next.unwrap_or(Instant::NEVER).min(self.protocol.next_deadline())
    }

    /// Saves everything.
    pub fn shut(&mut self, tidy: Tidy, now: Instant) -> Result<()> {
        self.propagate(now);
        self.store.shut(&mut self.state, tidy, now)
    }
}
