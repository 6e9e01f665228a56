//! A service on the real machine, in bare milliseconds.

use std::fs::File;

use super::at;
use crate::config::{Config, registry};
use crate::control::{Reply, Request};
use crate::error::{Error, Result};
use crate::hooks::schedule::Reason;
use crate::notice::Notice;
use crate::paths::Root;
use crate::service::{Problems, Service};
use crate::state::{Change, Millis, TypeId};
use crate::upstream::Tally;
use crate::{linux, program};

impl Service {
    /// Opens the node below `root`. Only a reader may come without the [`LOCK`](crate::service::LOCK).
    pub fn open(root: &Root, config: Config, lock: Option<File>, now: Millis) -> Result<Self> {
        linux::open(root, config, lock, at(now))
    }

    /// Logs a notice, and keeps it for `status` if it is a problem.
    pub fn notify(&mut self, notice: Notice, now: Millis) {
        self.tell(notice, at(now));
    }

    /// Catches up with the hostname, the clock, and types that packages have added.
    pub fn refresh(&mut self, now: Millis) {
        self.catch_up(at(now));
    }

    /// Reads the config again, and returns whether it could be used. Without `options` only new
    /// registrations are taken.
    pub fn reload(&mut self, options: bool, now: Millis) -> bool {
        self.read_config(options, at(now))
    }

    /// How long an insert into a registered type lives.
    pub fn lifetime(&self, id: &TypeId) -> Option<Millis> {
        registry::find(&self.registrations, id).map(|known| known.lifetime())
    }

    /// Counts the entries of an upstream peer that were skipped, and returns what it logged.
    pub fn count(&mut self, id: &TypeId, peer: &str, tally: Tally, now: Millis) -> Option<String> {
        self.note_skipped(id, peer, tally, at(now))
    }

    /// Owes a run of hooks to every type that has entries.
    pub fn owe_all_hooks(&mut self) {
        self.owe_all_hooks_for(Reason::Reload);
    }

    /// Follows up the latest changes, and returns those that users can see.
    pub fn settle(&mut self, now: Millis) -> Vec<Change> {
        self.follow_up(at(now))
    }

    /// Carries out a request. [`Service::settle`] follows it up.
    pub fn execute(&mut self, request: Request, now: Millis) -> Reply {
        Reply::of(self.answer(request, at(now)))
    }

    /// A warning for a command that names a type which exists only in the other kind.
    pub fn other_kind(&self, request: &Request) -> Option<Error> {
        self.kind_warning(request).map(|text| Error::new(0, text))
    }
}

impl Problems {
    /// Writes a notice to `log`, unless its topic has been logged and is still current.
    pub fn notify(&mut self, notice: Notice, now: Millis, log: &mut dyn FnMut(&str)) {
        self.take(notice, at(now), log);
    }

    /// Each current problem, with its remedy.
    pub fn list(&mut self, now: Millis) -> Vec<String> {
        self.current(&program::is_executable, at(now))
    }
}
