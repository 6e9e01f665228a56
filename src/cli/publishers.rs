//! Running the programs that write this node's entries.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::session::Session;
use crate::control::{Dialect, Op, Request};
use crate::error::{Error, Result, exit};
use crate::state::Millis;
use crate::{complaints, paths, program, system};

/// What a shell exits with when it finds no such program.
const NOT_FOUND: u8 = 127;
/// Publishers run one after the other, since each takes memory. The next starts all the same after
/// this long, and none waits past the second.
const TURN: Millis = 5000;
const LAST_START: Millis = 15_000;
/// From then on the hooks do not wait for a publisher, and `status` names it.
const SLOW: Millis = 20_000;
/// How long publishers may take under rpcd, which ends a call after 30 s.
const RPCD_LIMIT: Millis = 25_000;

fn folder(session: &Session, dialect: Dialect) -> PathBuf {
    let base = if dialect == Dialect::Async { paths::ASYNC_PLUGINS } else { paths::LUA_PLUGINS };
    session.root.join(base).join("publishers")
}

/// The publishers of one command.
struct Round<'a> {
    session: &'a Session,
    /// Under rpcd, their output would spoil the answer.
    quiet: bool,
    began: Millis,
    limit: Millis,
    running: Vec<(String, Child)>,
    /// The first failure.
    outcome: Result<()>,
}

impl<'a> Round<'a> {
    fn new(session: &'a Session, quiet: bool) -> Self {
        let limit = Millis::from(session.options().hook_timeout) * 1000;
        let limit = if quiet { limit.min(RPCD_LIMIT) } else { limit };
        Self { session, quiet, began: system::now(), limit, running: Vec::new(), outcome: Ok(()) }
    }

    fn start(&mut self, publisher: PathBuf) {
        let (mut command, name) = (Command::new(&publisher), publisher.display().to_string());
        command.env("SHARED_STATE_ROOT", &self.session.root.0).stdin(Stdio::null());
        if self.quiet {
            command.stdout(Stdio::null()).stderr(Stdio::null());
        }
        // Its own group lets all of it be ended at the limit. At a terminal, Ctrl-C has to reach it.
        if !std::io::stderr().is_terminal() {
            command.process_group(0);
        }
        match command.spawn() {
            Ok(child) => self.running.push((name, child)),
            Err(error) => {
                let error = Error::new(NOT_FOUND, format!("cannot run publisher {name}: {error}"));
                // Any visitor can ask for a publisher that does not exist.
                match publisher.exists() {
                    true => self.ended(&name, Some(error)),
                    false => self.outcome = Err(error),
                }
            }
        }
    }

    fn ended(&mut self, name: &str, error: Option<Error>) {
        let text = error.as_ref().map(|error| format!("{}; run it to see why", error.message));
        complaints::file(&self.session.root, name, text.as_deref());
        self.outcome = self.outcome.clone().and(error.map_or(Ok(()), Err));
    }

    /// Waits until only `left` are running, or until `until` after the beginning.
    fn wait(&mut self, left: &[u32], until: Millis) {
        let start = system::now();
        loop {
            let took = system::now() - self.began;
            for index in (0..self.running.len()).rev() {
                let (name, child) = &mut self.running[index];
                let error = match child.try_wait() {
                    Ok(None) if took < self.limit => continue,
                    Ok(Some(status)) => (!status.success()).then(|| {
                        let code = status.code().map_or(exit::FAILURE, |code| code as u8);
                        Error::new(code, format!("publisher {name} failed ({status})"))
                    }),
                    _ => {
                        let _ = program::end(child);
                        let text = format!("publisher {name} was ended after {} s", took / 1000);
                        Some(Error::new(exit::TIMED_OUT, text))
                    }
                };
                let (name, _) = self.running.remove(index);
                self.ended(&name, error);
            }
            if took >= until || self.running.iter().all(|(_, child)| left.contains(&child.id())) {
                return;
            }
            let pause = ((system::now() - start) / 4).clamp(1, 250);
            std::thread::sleep(Duration::from_millis(pause as u64));
        }
    }
}

/// Runs every publisher, also after one that fails or hangs, and then the hooks. The outer error is
/// that of the hooks, and the inner that of the first publisher that failed.
pub fn publish_all(session: &Session, dialect: Dialect, quiet: bool) -> Result<Result<()>> {
    let mut round = Round::new(session, quiet);
    let limit = std::mem::replace(&mut round.limit, Millis::MAX);
    for publisher in program::executables(&folder(session, dialect)) {
        let slow: Vec<u32> = round.running.iter().map(|(_, child)| child.id()).collect();
        round.start(publisher);
        round.wait(&slow, (system::now() - round.began + TURN).min(LAST_START));
    }
    round.limit = limit;
    round.wait(&[], SLOW);
    for (name, _) in &round.running {
        let text = format!("publisher {name} has run for 20 s; it is ended at option hook_timeout");
        complaints::file(&session.root, name, Some(&text));
    }
    let hooks = session.call(Request::new(Op::RunHooks, dialect, "")).into_result();
    round.wait(&[], Millis::MAX);
    hooks.map(|_| round.outcome)
}

/// Runs the async publisher of one type. A type's name cannot lead out of the folder.
pub fn publish(session: &Session, name: &str) -> Result<()> {
    let id = Request::new(Op::Get, Dialect::Async, name).id()?;
    let mut round = Round::new(session, true);
    round
        .start(folder(session, Dialect::Async).join(format!("shared-state-publish_{}", id.name())));
    round.wait(&[], Millis::MAX);
    round.outcome
}
