//! The output of `watch`, and a bound on the memory that unread lines take.

use std::rc::Rc;

use super::io::{Action, Id};
use super::output::Output;
use crate::codec::json::Object;
use crate::control::{Dialect, Response, Scope};
use crate::entry::{Entry, Kind, TypeId};
use crate::error::{Error, Result};
use crate::node::commands::hints;
use crate::state::{Change, Tables};

/// The most watchers at once. Each counts against the limit on commands.
const MAX_WATCHERS: usize = 16;
/// The most bytes that all watchers together may be behind, before the lines of one more write.
const MAX_BACKLOG: usize = 4 << 20;

/// The types that a watcher follows.
#[derive(Clone, PartialEq, Eq)]
enum Watched {
    Type(TypeId),
    /// Every type, or every type of one kind.
    All(Option<Kind>),
}

impl Watched {
    fn has(&self, id: &TypeId) -> bool {
        match self {
            Self::Type(own) => own == id,
            Self::All(kind) => kind.is_none_or(|kind| kind == id.kind()),
        }
    }

    fn is_all(&self) -> bool {
        matches!(self, Self::All(_))
    }
}

struct Watcher {
    id: Id,
    watches: Watched,
    unsent: usize,
    /// How many of the `unsent` bytes belong to the initial snapshot.
    snapshot: usize,
}

impl Watcher {
    fn behind(&self) -> usize {
        self.unsent - self.snapshot
    }
}

#[derive(Default)]
pub struct Watchers(Vec<Watcher>);

impl Watchers {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Answers `watch`, and takes its connection over.
    pub fn add(
        &mut self,
        id: Id,
        scope: Scope,
        with_snapshot: bool,
        tables: &Tables,
        time: u64,
        out: &mut Output,
    ) -> Result<()> {
        let (watches, hint) = match scope {
            Scope::Type(of) => (Watched::Type(of.id.clone()), hints::other_kind(tables, &of)),
            Scope::All(Dialect::Lua) => (Watched::All(None), None),
            Scope::All(dialect) => (Watched::All(Some(dialect.kind())), None),
        };
        if self.0.len() >= MAX_WATCHERS {
            return Err(Error::input(format!("{MAX_WATCHERS} commands are watching already")));
        }
        let accepted = Response::warning(hint);
        self.shed(out);
        let mut first = accepted.status.head(0);
        if with_snapshot {
            first.append(&mut snapshot(&watches, tables, time).into());
        }
        // The snapshot is counted apart: it may be larger than `MAX_BACKLOG`, and needs time to be read.
        let unsent = out.send(id, first);
        self.0.push(Watcher { id, watches, unsent, snapshot: unsent });
        Ok(())
    }

    pub fn remove(&mut self, id: Id) {
        self.0.retain(|watcher| watcher.id != id);
    }

    pub fn written(&mut self, id: Id, bytes: usize) {
        for watcher in self.0.iter_mut().filter(|watcher| watcher.id == id) {
            watcher.unsent = watcher.unsent.saturating_sub(bytes);
            watcher.snapshot = watcher.snapshot.saturating_sub(bytes);
        }
    }

    /// Sends the lines of `changes`. The watchers of one type share them.
    pub fn tell(&mut self, changes: &[Change], tables: &Tables, time: u64, out: &mut Output) {
        for run in changes.chunk_by(|first, second| first.id == second.id) {
            for is_all in [false, true] {
                let is_told =
                    |w: &Watcher| w.watches.is_all() == is_all && w.watches.has(&run[0].id);
                if !self.0.iter().any(is_told) {
                    continue;
                }
                self.shed(out);
                let describe = |change: &Change| {
                    let (event, entry) = change.event(tables);
                    line(is_all.then_some(&change.id), &change.key, event, entry, time)
                };
                let lines = Rc::new(run.iter().map(describe).collect::<String>().into_bytes());
                for watcher in self.0.iter_mut().filter(|watcher| is_told(watcher)) {
                    watcher.unsent += lines.len();
                    out.push(Action::Send(watcher.id, Rc::clone(&lines)));
                }
            }
        }
    }

    /// The bytes that are held for watchers. Lines are shared, so only the slowest watcher of each scope
    /// counts. All snapshots count except the largest.
    fn backlog(&self) -> usize {
        let is_slowest = |one: &&Watcher| {
            let mut others = self.0.iter().filter(|other| other.watches == one.watches);
            others.all(|other| (other.behind(), other.id) <= (one.behind(), one.id))
        };
        let snapshots = self.0.iter().map(|watcher| watcher.snapshot);
        let snapshots = snapshots.clone().sum::<usize>() - snapshots.max().unwrap_or(0);
        snapshots + self.0.iter().filter(is_slowest).map(Watcher::behind).sum::<usize>()
    }

    /// Ends the watchers that are furthest behind, until the rest fit.
    fn shed(&mut self, out: &mut Output) {
        while self.backlog() > MAX_BACKLOG
            && let Some(id) = self.0.iter().max_by_key(|watcher| watcher.unsent).map(|w| w.id)
        {
            self.remove(id);
            out.push(Action::Close(id));
        }
    }
}

/// `time` is this node's wall clock, in seconds.
fn line(id: Option<&TypeId>, key: &str, event: &str, entry: Option<&Entry>, time: u64) -> String {
    let mut line = Object::default();
    if let Some(id) = id {
        line.text("kind", id.kind().as_str()).text("type", id.name());
    }
    line.text("key", key).text("event", event);
    if let Some(entry) = entry {
        line.text("author", &entry.author);
        if let Some(value) = entry.content.value() {
            line.raw("value", &value.text());
        }
    }
    line.raw("time", &time).end() + "\n"
}

/// A line for each key that has a value, and then the `ready` line.
fn snapshot(scope: &Watched, tables: &Tables, time: u64) -> String {
    let mut text = String::new();
    for table in tables.visible().filter(|table| scope.has(table.id())) {
        for (key, slot) in table.shown().filter(|(_, slot)| slot.entry.content.value().is_some()) {
            text +=
                &line(scope.is_all().then_some(table.id()), key, "set", Some(&slot.entry), time);
        }
    }
    text + "{\"event\":\"ready\"}\n"
}
