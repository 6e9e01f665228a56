//! Running the programs that write this node's entries.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use super::caller::Caller;
use crate::control::{Chore, Command, Dialect};
use crate::entry::{Kind, TypeId};
use crate::error::{Error, Result, exit};
use crate::hooks::publishers::{Order, PublishRun};
use crate::os::process::{Child, Exit, Stream};
use crate::os::{clock, complaints, program};
use crate::paths;
use crate::time::Duration;

/// What a shell exits with when it finds no such program.
const NOT_FOUND: u8 = 127;
/// How long publishers may take under rpcd, which ends a call after 30 s.
const RPCD_LIMIT: Duration = Duration::from_secs(25);

fn folder(caller: &Caller, dialect: Dialect) -> PathBuf {
    let base = if dialect == Dialect::Async { paths::ASYNC_PLUGINS } else { paths::LUA_PLUGINS };
    caller.root.join(base).join("publishers")
}

/// Under rpcd a publisher is `quiet`, since its output would spoil the answer.
fn start(caller: &Caller, publisher: &Path, quiet: bool) -> Result<Child> {
    let mut command = program::command(publisher, &caller.root);
    if !quiet {
        command.output = Stream::Shared;
        command.errors = Stream::Shared;
    }
    // At a terminal, Ctrl-C has to reach it.
    command.leads_group = !std::io::stderr().is_terminal();
    command.spawn().map_err(|error| {
        Error::new(NOT_FOUND, format!("cannot run publisher {}: {error}", publisher.display()))
    })
}

/// How a publisher has ended, if it has.
fn result(child: &Child, publisher: &Path) -> Option<Result<()>> {
    let status = match child.exit().transpose()? {
        Ok(status) => status,
        Err(error) => {
            return Some(Err(Error::io(
                &format!("publisher {} was lost", publisher.display()),
                &error,
            )));
        }
    };
    let code = if let Exit::Code(code) = status { code } else { exit::FAILURE };
    let failed =
        || Error::new(code, format!("publisher {} failed ({status})", publisher.display()));
    Some((status == Exit::SUCCESS).then_some(()).ok_or_else(failed))
}

/// Has `status` show what went wrong with a publisher, or withdraws that.
fn complain(caller: &Caller, publisher: &Path, text: Option<String>) {
    // Any visitor can ask for a publisher that does not exist.
    if publisher.exists() {
        complaints::file(&caller.root, &publisher.to_string_lossy(), text.as_deref());
    }
}

/// Runs publishers, and then the hooks, as the [`PublishRun`] orders.
fn run(caller: &Caller, paths: &[PathBuf], runs_hooks: bool, quiet: bool) -> Result<Result<()>> {
    let (began, limit) = (clock::now(), Duration::from_secs(caller.options().hook_timeout));
    let limit = if quiet { limit.min(RPCD_LIMIT) } else { limit };
    let mut schedule = PublishRun::new(paths.len(), limit, runs_hooks, began);
    let mut children: Vec<Option<Child>> = Vec::new();
    let (mut first_failure, mut hooks_ran, mut active) = (Ok(()), Ok(Vec::new()), began);
    loop {
        let now = clock::now();
        let mut running = children.iter().zip(paths).enumerate();
        let ended = running
            .find_map(|(number, (child, path))| Some((number, result(child.as_ref()?, path)?)));
        let (number, outcome) = match ended.ok_or_else(|| schedule.next(now)) {
            Ok(ended) => ended,
            Err(Order::Start(number)) => match start(caller, &paths[number], quiet) {
                Ok(child) => {
                    children.push(Some(child));
                    active = now;
                    continue;
                }
                Err(error) => {
                    children.push(None);
                    (number, Err(error))
                }
            },
            Err(Order::End(number)) => {
                let _ = children[number].as_ref().map(Child::end);
                let (name, seconds) = (paths[number].display(), (now - began).millis() / 1000);
                let text = format!("publisher {name} was ended after {seconds} s");
                (number, Err(Error::new(exit::TIMED_OUT, text)))
            }
            Err(Order::Hooks) => {
                for (_, path) in children.iter().zip(paths).filter(|(child, _)| child.is_some()) {
                    let name = path.display();
                    let text = format!(
                        "publisher {name} has run for 20 s; it is ended at option hook_timeout"
                    );
                    complain(caller, path, Some(text));
                }

                hooks_ran = caller.call(Command::Chore(Chore::RunHooks).into()).into_result();
                continue;
            }
            Err(Order::Wait) => {
                clock::sleep(program::next_look(now - active));
                continue;
            }
            Err(Order::Done) => return hooks_ran.map(|_| first_failure),
        };
        children[number] = None;
        schedule.ended(number);
        let text =
            outcome.as_ref().err().map(|error| format!("{}; run it to see why", error.message));
        complain(caller, &paths[number], text);
        first_failure = first_failure.and(outcome);
    }
}

/// Runs every publisher, also after one that fails or hangs, and then the hooks. The outer error is
/// that of the hooks, and the inner that of the first publisher that failed.
pub fn publish_all(caller: &Caller, dialect: Dialect, quiet: bool) -> Result<Result<()>> {
    run(caller, &program::executables(&folder(caller, dialect)), true, quiet)
}

/// Runs the async publisher of one type. A type's name cannot lead out of the folder.
pub fn publish(caller: &Caller, name: &str) -> Result<()> {
    let id = TypeId::new(Kind::Expiring, name)?;
    let path = folder(caller, Dialect::Async).join(format!("shared-state-publish_{}", id.name()));
    run(caller, &[path], false, true)?
}
