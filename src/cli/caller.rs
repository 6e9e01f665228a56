//! Getting a request carried out: by the daemon if one runs, or else by this process.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::sync::atomic::AtomicBool;

use crate::config::{Config, Options};
use crate::control::{Client, Dialect, Op, Request, Response};
use crate::engine::Call;
use crate::error::{Error, Result, exit};
use crate::hooks::Runner;
use crate::notice::Notice;
use crate::paths::Root;
use crate::presence::Presence;
use crate::service::LOCK;
use crate::store::Tidy;
use crate::time::Duration;
use crate::{control, daemon, hooks, input, linux, paths, system};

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
        Config::load(&self.root).unwrap_or_default().options
    }

    /// The most bytes of input. With a broken config the daemon knows better, and checks again.
    pub fn input_limit(&self) -> usize {
        self.options().limits.bytes
    }

    /// A file, or standard input.
    pub fn read_input(&self, file: Option<&str>) -> Result<Vec<u8>> {
        self.read_up_to(file, self.input_limit())
    }

    pub fn read_up_to(&self, file: Option<&str>, limit: usize) -> Result<Vec<u8>> {
        let read = match file.filter(|file| *file != "-") {
            Some(file) => {
                File::open(file).and_then(|mut file| input::read_limited(&mut file, limit))
            }
            None => input::read_limited(&mut std::io::stdin(), limit),
        };
        let failed =
            |error| Error::io(&format!("cannot read {}", file.unwrap_or("the input")), &error);
        read.map_err(failed)?.ok_or_else(|| input::too_long(limit))
    }

    pub fn call(&self, request: Request) -> Response {
        self.deliver(request).unwrap_or_else(Response::from)
    }

    fn deliver(&self, request: Request) -> Result<Response> {
        let path = self.root.join(paths::RUN).join(LOCK);
        let (start, mut holder) = (system::now(), String::new());
        let (mut since, mut sightings) = (start, 0);
        loop {
            if let Some(mut client) = Client::connect(&self.root)? {
                return client.ask(&request);
            }
            // Where nothing has ever been written there is no lock, and reading makes none.
            let lock = match request.op.only_reads() && !path.exists() {
                true => Some(None),
                false => system::try_lock(&self.root, LOCK)?.map(Some),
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
                        (holder, since) = (latest, system::now());
                    } else if control::PATIENCE < (system::now() - since).into() {
                        let text = "another process has kept the store locked for 10 s";
                        return Err(Error::new(exit::LOCKED, text));
                    }
                }
            }
            system::sleep(((system::now() - start) / 16).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    }

    fn call_from_jail(&self, request: Request, lock: Option<File>) -> Result<Response> {
        let cause = format!(
            "the daemon runs, but cannot be reached from here, as in a jail: mount {} into it",
            self.root.join(paths::RUN).display()
        );
        if !request.op.only_reads() {
            return Err(Error::new(exit::REFUSED, format!("nothing was changed: {cause}")));
        }
        Ok(self.call_directly(request, lock)?.warn(Some(cause)))
    }

    fn call_directly(&self, request: Request, mut lock: Option<File>) -> Result<Response> {
        if let Some(file) = &mut lock {
            // It only tells those who wait that the queue moves.
            let _ = file.set_len(0).and_then(|()| write!(file, "{}", system::nanos()));
        }
        let mut service = linux::open(&self.root, Config::load(&self.root)?, lock, system::now())?;
        let (op, is_read) = (request.op, request.op.only_reads() || request.has("dry-run"));
        let commits = request.dialect == Dialect::Multiwriter
            && matches!(op, Op::Insert | Op::Remove | Op::Import);
        let response;
        match op.needs_network() {
            true => (service, response) = daemon::run_once(service, request),
            false => response = Ok(service.answer(request, system::now())),
        }
        let mut response = response?;
        let failed = response.error().is_some();
        if is_read || (failed && !op.needs_network()) {
            service.follow_up(system::now());
            return Ok(response);
        }
        let closed = service.node.shut(Tidy::Small, system::now());
        // With no daemon to hold them in RAM, entries that could not be saved are lost. A multiwriter
        // write is on flash already.
        if let (Err(error), false) = (closed, failed || commits) {
            service.node.store.notices.clear();
            response = error.into();
        }
        service.follow_up(system::now());
        self.owed_hooks.borrow_mut().append(&mut service.take_hook_calls());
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
        let runner = Runner {
            fetch: &|request| self.call(request.clone()).into_result(),
            notify: &|notice| {
                if let Notice::Event(text) | Notice::Problem { text, .. } = notice {
                    system::log(&text);
                }
            },
            timeout: self.options().hook_timeout,
            stop: &AtomicBool::new(false),
        };
        for call in owed {
            match hooks::request(&self.root, &call, Vec::new()) {
                Ok(turn) => {
                    let jobs = turn.into_iter().flat_map(|turn| turn.run(&runner).jobs);
                    jobs.for_each(|(_, output)| output.abandon());
                }
                Err(error) => system::log(&error.message),
            }
        }
    }
}
