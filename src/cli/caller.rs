//! Getting a request carried out: by the daemon if one runs, or else by this process.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;

use crate::codec::input;
use crate::config::Options;
use crate::control::{Client, Command, Edit, Import, Request, Response, client};
use crate::error::{Error, Result, exit};
use crate::hooks::runner;
use crate::hooks::runner::Runner;
use crate::hooks::schedule::Call;
use crate::node::commands;
use crate::notice::Notice;
use crate::os::config_files::load_config;
use crate::os::presence::Presence;
use crate::os::{clock, locks, system};
use crate::paths::Root;
use crate::store::Tidy;
use crate::time::Duration;
use crate::{daemon, paths};

/// How often a daemon has to be seen beside a free lock, before it counts as out of reach.
const LINGERING: u32 = 30;
/// The pause before trying the lock again grows with the wait, from the first to the second. A long
/// queue must leave the processor to whoever has the lock.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// One run of the program.
pub struct Caller {
    pub root: Root,
    /// The types whose hooks this process has to run, since no daemon will.
    owed_hooks: RefCell<Vec<Call>>,
}

impl Caller {
    pub fn new(root: Root) -> Self {
        Self { root, owed_hooks: RefCell::default() }
    }

    /// With a broken config, the defaults.
    pub fn options(&self) -> Options {
        load_config(&self.root).unwrap_or_default().options
    }

    /// The most bytes of input. With a broken config the daemon knows better, and checks again.
    pub fn input_limit(&self) -> usize {
        self.limit_input(|limit| limit)
    }

    /// The same for an export, which is larger than its entries.
    pub fn import_limit(&self) -> usize {
        self.limit_input(input::for_import)
    }

    /// Unless the config sets the limit, this process leaves two thirds of the available memory to the daemon.
    fn limit_input(&self, scale: fn(usize) -> usize) -> usize {
        let options = self.options();
        let share = if options.has_state_limit { u64::MAX } else { system::available_memory() / 3 };
        share.min(scale(options.limits.bytes) as u64) as usize
    }

    /// A file, or standard input.
    pub fn read_input(&self, file: Option<&str>) -> Result<Vec<u8>> {
        self.read_up_to(file, self.input_limit())
    }

    pub fn read_up_to(&self, file: Option<&str>, limit: usize) -> Result<Vec<u8>> {
        let opened = match file.filter(|file| *file != "-") {
            Some(file) => File::open(file),
            None => std::io::stdin().as_fd().try_clone_to_owned().map(File::from),
        };
        let read = opened.and_then(|mut file| input::read_limited(&mut file, limit));
        let failed =
            |error| Error::io(&format!("cannot read {}", file.unwrap_or("the input")), &error);
        read.map_err(failed)?.ok_or_else(|| input::too_long(limit))
    }

    pub fn call(&self, request: Request) -> Response {
        self.deliver(request).unwrap_or_else(Response::from)
    }

    fn deliver(&self, request: Request) -> Result<Response> {
        let path = self.root.join(paths::RUN).join(locks::STORE);
        let (start, mut holder) = (clock::now(), String::new());
        let (mut since, mut sightings) = (start, 0);
        loop {
            if let Some(mut client) = Client::connect(&self.root)? {
                return client.ask(&request);
            }
            // Where nothing has ever been written there is no lock, and reading makes none.
            let lock = if request.command.only_reads() && !path.exists() {
                Some(None)
            } else {
                locks::try_lock(&self.root, locks::STORE)?.map(Some)
            };
            match lock {
                // A daemon that was killed lets go of one thing after the other.
                Some(_) if sightings < LINGERING && Presence::is_shown(&self.root) => {
                    sightings += 1
                }
                Some(lock) if sightings < LINGERING => return self.call_directly(request, lock),
                Some(lock) => return self.call_from_jail(request, lock),
                None => {
                    // However long the queue, a command gives up only on one that stands still.
                    let latest = system::read(&path);
                    if latest != holder {
                        holder = latest;
                        since = clock::now();
                    } else if client::PATIENCE < (clock::now() - since).into() {
                        let text = "another process has kept the store locked for 10 s";
                        return Err(Error::new(exit::LOCKED, text));
                    }
                }
            }
            clock::sleep(((clock::now() - start) / 16).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    }

    fn call_from_jail(&self, request: Request, lock: Option<File>) -> Result<Response> {
        let cause = format!(
            "the daemon runs, but cannot be reached from here, as in a jail: mount {} into it",
            self.root.join(paths::RUN).display()
        );
        if !request.command.only_reads() {
            return Err(Error::new(exit::REFUSED, format!("nothing was changed: {cause}")));
        }
        Ok(self.call_directly(request, lock)?.warn(Some(cause)))
    }

    fn call_directly(&self, request: Request, mut lock: Option<File>) -> Result<Response> {
        if let Some(file) = &mut lock {
            // It only tells those who wait that the queue moves.
            let _ = file.set_len(0).and_then(|()| write!(file, "{}", clock::nanos()));
        }
        let mut node = daemon::open(&self.root, load_config(&self.root)?, lock, clock::now())?;
        let command = &request.command;
        let only_reads = command.only_reads()
            || matches!(command, Command::Edit(Edit::Import(Import { dry_run: true, .. })));
        let needs_network = !only_reads && matches!(command, Command::Peers(_) | Command::Mesh(_));
        let is_on_flash_at_once = matches!(command, Command::Edit(edit) if edit.uses_flash());
        let mut response = if needs_network {
            let response;
            (node, response) = daemon::run_once(node, request);
            response?
        } else {
            commands::answer(&mut node, request, clock::now())
        };
        let has_failed = response.error().is_some();
        // A `sync` that failed with one peer may have taken entries from another.
        if only_reads || (has_failed && !needs_network) {
            node.follow_up(clock::now());
            return Ok(response);
        }
        // There is no daemon to hold entries in RAM, so those that cannot be saved now are lost.
        if let Err(error) = node.shut(Tidy::Small, clock::now())
            && !has_failed
            && !is_on_flash_at_once
        {
            node.store.notices.clear();
            response = error.into();
        }
        node.follow_up(clock::now());
        self.owed_hooks.borrow_mut().append(&mut node.take_hook_calls(clock::now()));
        Ok(response)
    }

    pub fn owes_hooks(&self) -> bool {
        !self.owed_hooks.borrow().is_empty()
    }

    /// Runs the hooks that are owed, now that the store is free for them.
    pub fn run_hooks(&self) {
        let owed = self.owed_hooks.take();
        if owed.is_empty() {
            return;
        }
        system::close_inherited();
        let hooks = Runner {
            fetch: &|request| self.call(request).into_result(),
            notify: &|notice| {
                if let Notice::Event(text) | Notice::Problem { text, .. } = notice {
                    system::log(&text);
                }
            },
            timeout: self.options().hook_timeout,
            stop: &AtomicBool::new(false),
        };
        for call in owed {
            match runner::request(&self.root, &call, Vec::new()) {
                Ok(turn) => {
                    let jobs = turn.into_iter().flat_map(|turn| turn.run(&hooks).jobs);
                    for (_, output) in jobs {
                        output.abandon();
                    }
                }
                Err(error) if error.code == exit::LOCKED => {}
                Err(error) => system::log(&error.message),
            }
        }
    }
}
