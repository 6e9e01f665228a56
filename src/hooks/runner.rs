//! Running a type's hooks: one at a time, a burst folded into one run, ending on the latest state.
//!
//! A flag file says that a run is owed, and a lock says who runs it. So the rule holds between the
//! daemon and commands without one, and a hook may insert into its own type.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::schedule::{Call, Outcome};
use super::{TOPIC, folders};
use crate::codec::json;
use crate::control::{Dialect, Query, Request, Target};
use crate::entry::Kind;
use crate::error::{Error, Result, exit};
use crate::notice::Notice;
use crate::os::process::{Exit, Stream};
use crate::os::program::ProgramOutput;
use crate::os::{clock, locks, program, system};
use crate::paths;
use crate::paths::Root;
use crate::state::Shape;
use crate::time::Duration;

/// How long a hook waits for a dnsmasq that is starting.
const DNSMASQ_START: Duration = Duration::from_secs(30);
/// How often it looks, since dnsmasq gives no sign.
const DNSMASQ_LOOK: Duration = Duration::from_millis(250);
/// How long background jobs' output is waited for, before the next look at whether to stop.
const FOLLOW: Duration = Duration::from_millis(500);
/// Programs that hooks find before the system's.
const TOOLS: &str = "usr/libexec/shared-state";

/// The right to run one type's hooks.
pub struct Turn {
    root: Root,
    /// The type. A `TypeId` cannot go to another thread.
    kind: Kind,
    type_name: String,
    /// Each folder of hooks, with the shape in which they read the type.
    folders: Vec<(PathBuf, Shape)>,
    /// The name of the lock and of the flag file.
    name: String,
    lock: File,
    reasons: String,
    /// The changed keys, as JSON.
    keys: Option<String>,
    /// How the hooks' last runs ended, and whether those that succeeded are left out.
    outcomes: Vec<Outcome>,
    retries: bool,
}

/// Notes that a type's hooks have to run. Returns the turn to do so, unless there are no hooks. It fails with
/// [`exit::LOCKED`] if somebody has the turn, who will then run them again.
pub fn request(root: &Root, call: &Call, outcomes: Vec<Outcome>) -> Result<Option<Turn>> {
    let (id, folders) = (&call.id, folders::of(root, call));
    if folders.is_empty() {
        return Ok(None);
    }
    let name = format!("hooks-{}-{}", id.kind().as_str(), id.name());
    let flag = locks::run_folder(root)?.join(format!("{name}.owed"));
    // Nothing is known of the changes behind a flag that is there already.
    let keys = call.keys.as_ref().filter(|_| !flag.exists());
    let keys =
        keys.map(|keys| json::array(&keys.iter().map(|key| json::quote(key)).collect::<Vec<_>>()));
    File::create(flag).map_err(|error| Error::io("cannot run hooks", &error))?;
    let taken = || Error::new(exit::LOCKED, "another process is running the hooks");
    let lock = locks::try_lock(root, &name)?.ok_or_else(taken)?;
    Ok(Some(Turn {
        root: root.clone(),
        kind: id.kind(),
        type_name: id.name().into(),
        folders,
        name,
        lock,
        reasons: call.reasons(),
        keys,
        outcomes,
        retries: call.is_retry(),
    }))
}

/// What a run needs from whoever has the turn.
pub struct Runner<'a> {
    /// Answers a `get`.
    pub fetch: &'a dyn Fn(Request) -> Result<Vec<u8>>,
    /// Takes hooks' error output and failures.
    pub notify: &'a dyn Fn(Notice),
    /// Seconds that one hook may take.
    pub timeout: u32,
    /// Ends the running hook when set.
    pub stop: &'a AtomicBool,
}

impl Runner<'_> {
    pub fn stops(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    fn log(&self, hook: &Path, line: &str) {
        (self.notify)(Notice::Event(format!("{TOPIC}{}: {line}", hook.display())));
    }

    /// Logs what hooks' background jobs say, until they end or the runner stops.
    pub fn follow(&self, mut jobs: Vec<(PathBuf, ProgramOutput)>) {
        while !jobs.is_empty() && !self.stops() {
            let wait = (FOLLOW / jobs.len() as i64).max(Duration::from_millis(1));
            for (hook, output) in jobs.iter_mut() {
                output.read(wait, &mut |l| self.log(hook, l));
            }
            jobs.retain(|(_, output)| !output.ended);
        }
        for (_, output) in jobs {
            output.abandon();
        }
    }
}

/// What a turn leaves behind.
#[derive(Default)]
pub struct Aftermath {
    pub outcomes: Vec<Outcome>,
    /// For [`Runner::follow`].
    pub jobs: Vec<(PathBuf, ProgramOutput)>,
}

impl Turn {
    /// Runs the hooks until no run is owed.
    pub fn run(mut self, runner: &Runner<'_>) -> Aftermath {
        let flag = self.root.join(paths::RUN).join(format!("{}.owed", self.name));
        let mut jobs = Vec::new();
        loop {
            while !runner.stops() && fs::remove_file(&flag).is_ok() {
                let last = std::mem::take(&mut self.outcomes);
                for (folder, shape) in &self.folders {
                    for hook in program::executables(folder) {
                        let has_failed =
                            last.iter().find(|it| it.hook == hook).map(|it| it.fault.is_some());
                        let fault = match has_failed {
                            Some(false) if self.retries => None,
                            // One that failed has missed more than the latest keys.
                            _ => self.run_one(
                                &hook,
                                *shape,
                                has_failed == Some(true),
                                runner,
                                &mut jobs,
                            ),
                        };
                        self.outcomes.push(Outcome { hook, fault });
                    }
                }
                self.reasons = "change".into();
                self.keys = None;
                self.retries = false;
            }
            // A request can come between the last look at the flag and the unlocking.
            let owed = self.lock.unlock().is_ok() && flag.exists();
            if !owed || runner.stops() || self.lock.try_lock().is_err() {
                return Aftermath { outcomes: self.outcomes, jobs };
            }
        }
    }

    /// Runs a hook on `state`, as [`program::supervise`] does.
    fn start(
        &self,
        hook: &Path,
        behind: bool,
        state: Vec<u8>,
        runner: &Runner<'_>,
        last_line: &mut String,
    ) -> io::Result<(Option<Exit>, ProgramOutput)> {
        // Unlike a pipe, a file in RAM never blocks its writer.
        let mut input = File::from(memfd_create("shared-state", MFdFlags::MFD_CLOEXEC)?);
        input.write_all(&state)?;
        input.rewind()?;
        drop(state);
        let (mut output, end) = ProgramOutput::new()?;
        let mut command = program::command(hook, &self.root);
        command.input = Stream::File(input);
        command.errors = Stream::File(end);
        command.set(&"SHARED_STATE_TYPE", Some(self.type_name.as_ref()));
        command.set(&"SHARED_STATE_REASON", Some(self.reasons.as_ref()));
        command
            .set(&"SHARED_STATE_KEYS", self.keys.as_ref().filter(|_| !behind).map(AsRef::as_ref));
        if let Some(system) = std::env::var_os("PATH") {
            let mut path = self.root.join(TOOLS).into_os_string();
            path.push(":");
            path.push(system);
            command.set(&"PATH", Some(&path));
        }
        let mut line = |line: &str| {
            runner.log(hook, line);
            if !line.is_empty() {
                *last_line = line.into();
            }
        };
        let limit = Duration::from_secs(runner.timeout);
        Ok((program::supervise(command, &mut output, &mut line, limit, runner.stop)?, output))
    }

    /// Returns what went wrong, if anything.
    fn run_one(
        &self,
        hook: &Path,
        shape: Shape,
        behind: bool,
        runner: &Runner<'_>,
        jobs: &mut Vec<(PathBuf, ProgramOutput)>,
    ) -> Option<String> {
        // LibreMesh's hooks send SIGHUP to every process of that name.
        let deadline = clock::now() + DNSMASQ_START;
        while system::dies_of_hangup("dnsmasq") && clock::now() < deadline && !runner.stops() {
            clock::sleep(DNSMASQ_LOOK);
        }
        let topic = format!("{TOPIC}{}", hook.display());
        let of = Target::new(Dialect::of(self.kind), &self.type_name);
        let state = of
            .and_then(|of| (runner.fetch)(Query::Get { of, key: None, shape }.into()))
            .map_err(|error| io::Error::other(error.message.clone()));
        let mut last_line = String::new();
        let outcome = state.and_then(|state| {
            let (status, output) = self.start(hook, behind, state, runner, &mut last_line)?;
            jobs.extend((!output.ended).then(|| (hook.to_owned(), output)));
            Ok(status)
        });
        let (fault, remedy) = match outcome {
            _ if runner.stops() => return Some("was stopped".into()),
            Ok(Some(Exit::SUCCESS)) => {
                (runner.notify)(Notice::Solved(topic));
                return None;
            }
            Ok(Some(status)) => (format!("failed ({status})"), "its error output is in the log"),
            Ok(None) => {
                (format!("was ended after {} s", runner.timeout), "raise option hook_timeout")
            }
            Err(error) => (format!("cannot be run ({error})"), "check its first line"),
        };
        (runner.notify)(Notice::Problem { text: format!("{topic} {fault}; {remedy}"), topic });
        Some(if last_line.is_empty() { fault } else { format!("{fault}: {last_line}") })
    }
}
