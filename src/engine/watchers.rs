//! The lines of `watch`, and a bound on those that nobody reads.

use std::rc::Rc;

use super::{Action, Context, Id};
use crate::control::{Request, Response};
use crate::error::{Error, Result};
use crate::json::Object;
use crate::state::{Change, State, TypeId};

/// The most at once. Each keeps one of the places for commands.
const MAX_WATCHERS: usize = 16;
/// The most bytes that all watchers together may be behind, before the lines of one more write.
const MAX_BACKLOG: usize = 4 << 20;

struct Watcher {
    id: Id,
    watches: TypeId,
    unsent: usize,
}

#[derive(Default)]
pub struct Watchers(Vec<Watcher>);

impl Watchers {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Answers `watch`, and takes its connection over.
    pub fn add(&mut self, id: Id, request: &Request, cx: &mut Context) -> Result<()> {
        cx.service.catch_up(cx.now);
        let watches = cx.service.resolve(request)?;
        if self.0.len() >= MAX_WATCHERS {
            return Err(Error::input(format!("{MAX_WATCHERS} commands are watching already")));
        }
        let accepted = Response::default().warn(cx.service.kind_warning(request));
        self.0.push(Watcher { id, watches, unsent: cx.send(id, accepted.status.head(0)) });
        Ok(())
    }

    pub fn remove(&mut self, id: Id) {
        self.0.retain(|watcher| watcher.id != id);
    }

    pub fn written(&mut self, id: Id, bytes: usize) {
        for watcher in self.0.iter_mut().filter(|watcher| watcher.id == id) {
            watcher.unsent = watcher.unsent.saturating_sub(bytes);
        }
    }

    /// Sends the lines of `changes`. The watchers of one type share them.
    pub fn tell(&mut self, changes: &[Change], cx: &mut Context) {
        for run in changes.chunk_by(|first, second| first.id == second.id) {
            if !self.0.iter().any(|watcher| watcher.watches == run[0].id) {
                continue;
            }
            self.shed(cx);
            let state = &cx.service.node.state;
            let lines: String = run.iter().map(|change| describe(change, state)).collect();
            let lines = Rc::new(lines.into_bytes());
            for watcher in self.0.iter_mut().filter(|watcher| watcher.watches == run[0].id) {
                watcher.unsent += lines.len();
                cx.actions.push(Action::Send(watcher.id, Rc::clone(&lines)));
            }
        }
    }

    /// The bytes that are held: for each type, those of its slowest watcher.
    fn backlog(&self) -> usize {
        let is_slowest = |one: &&Watcher| {
            let mut others = self.0.iter().filter(|other| other.watches == one.watches);
            others.all(|other| (other.unsent, other.id) <= (one.unsent, one.id))
        };
        self.0.iter().filter(is_slowest).map(|watcher| watcher.unsent).sum()
    }

    /// Ends the watchers that are furthest behind, until the rest fit.
    fn shed(&mut self, cx: &mut Context) {
        while self.backlog() > MAX_BACKLOG
            && let Some(id) = self.0.iter().max_by_key(|watcher| watcher.unsent).map(|w| w.id)
        {
            self.remove(id);
            cx.actions.push(Action::Close(id));
        }
    }
}

fn describe(change: &Change, state: &State) -> String {
    let slot = state.slot(&change.id, &change.key).filter(|slot| !slot.is_hidden());
    let mut line = Object::default();
    line.text("key", &change.key);
    match slot.map(|slot| (&slot.entry.author, slot.entry.content.value())) {
        None => line.text("event", "expired"),
        Some((author, None)) => line.text("event", "removed").text("author", author),
        Some((author, Some(value))) => {
            line.text("event", "set").text("author", author).raw("value", &value.text())
        }
    };
    line.end() + "\n"
}
