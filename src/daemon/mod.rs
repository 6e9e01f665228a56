//! The event loop: one thread that owns the node and every socket, and never waits for any of them.

mod clients;
mod connection;
mod connections;
#[cfg(feature = "upstream-peers")]
mod exchanges;
mod flash;
mod hooks;
mod interfaces;
mod jobs;
mod scan;
mod sockets;
mod upkeep;
mod watchers;
mod workers;

use std::fs::File;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::Socket;

use crate::config::{Config, address};
use crate::control::{self, Reply, Request};
use crate::error::{Error, Result, exit};
use crate::hooks::schedule::{Reason, Schedule};
use crate::paths::{self, Root};
use crate::presence::Presence;
use crate::service::{LOCK, Service};
use crate::state::{Millis, TypeId, earliest};
use crate::store::Tidy;
use crate::sync::Link;
use crate::system;
use crate::upstream::statistics::Statistics;
use connection::Connection;
pub(crate) use scan::IN_HELPER;
use sockets::Ports;
use workers::{Event, Workers};

/// How long a stop waits for commands under way and for hooks to end.
const GRACE: Millis = 2000;

/// The name of the lock that tells another daemon from a command.
const SOLE: &str = "daemon";

/// The descriptors that are watched beside the connections.
const SOURCES: usize = 5;

struct Daemon<'a> {
    service: &'a mut Service,
    ports: Ports,
    /// Absent once the daemon is stopping.
    control: Option<Socket>,
    link_changes: Option<OwnedFd>,
    links: Vec<(Link, String)>,
    workers: Workers,
    connections: Vec<Connection>,
    /// Set while accepting fails for lack of descriptors.
    accept_at: Option<Millis>,
    flash: flash::Queue,
    hooks: Schedule,
    jobs: jobs::Jobs,
    scan: scan::Scan,
    #[cfg(feature = "upstream-peers")]
    exchanges: exchanges::Exchanges,
    upkeep: upkeep::Upkeep,
    statistics: Statistics,
    /// The time of this turn of the loop.
    now: Millis,
}

/// Runs the daemon until SIGTERM or SIGINT.
pub fn run(root: &Root) -> Result<()> {
    system::close_inherited();
    let workers = Workers::new(true).map_err(|error| Error::io("cannot start", &error))?;
    let config = Config::load(root)?;
    let ports = Ports::open(SocketAddr::new(config.options.address, config.options.port))?;
    let Some((_sole, lock)) = take_locks(root, &workers)? else { return Ok(()) };
    let mut service = Service::open(root, config, Some(lock), system::now())?;
    let _presence = Presence::show(root);
    service.serving = true;
    service.node.store.reserve_flash();
    service.owe_all_hooks_for(Reason::Start);
    // Plug-ins expect it, and a failure shows at the first write there.
    let _ = std::fs::create_dir_all(root.join(paths::LUA_DATA));
    let mut daemon = Daemon::new(&mut service, ports, workers)?;
    daemon.write_statistics();
    system::log(&format!("Listening on TCP port: {}", daemon.ports.address.port()));
    while !daemon.workers.stopping() {
        daemon.work();
        daemon.wait(Millis::MAX);
    }
    daemon.stop();
    // What could not be saved came from peers, and has been reported.
    let _ = service.node.close(Tidy::All, system::now());
    service.settle(system::now());
    system::log("stopped");
    Ok(())
}

/// Takes the daemon's own lock, and then the store's. Returns none if it is told to stop first.
fn take_locks(root: &Root, workers: &Workers) -> Result<Option<(File, File)>> {
    let (start, mut sole, mut said) = (Instant::now(), None, false);
    while !workers.stopping() {
        if sole.is_none() {
            sole = system::try_lock(root, SOLE)?;
        }
        if sole.is_some()
            && let Some(store) = system::try_lock(root, LOCK)?
        {
            return Ok(sole.zip(Some(store)));
        }
        if start.elapsed() > control::PATIENCE {
            if sole.is_none() {
                let text = "another process has the store open: stop it";
                return Err(Error::new(exit::LOCKED, text));
            }
            // Commands end, however slow the flash. procd gives up on a daemon that keeps exiting.
            if !std::mem::replace(&mut said, true) {
                system::log("waiting for another process that has the store open");
            }
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(None)
}

/// Carries out a request that needs the network while no daemon runs. Meanwhile it answers other
/// commands, which a slow peer would otherwise keep from the store.
pub fn visit(service: &mut Service, request: Request) -> Result<Reply> {
    let workers = Workers::new(false).map_err(|error| Error::io("cannot start", &error))?;
    let ports = Ports::open(SocketAddr::new(service.config.options.address, 0))?;
    let mut daemon = Daemon::new(service, ports, workers)?;
    daemon.start_job(None, request)?;
    let reply = loop {
        daemon.work();
        match daemon.jobs.own_reply.take() {
            Some(reply) => break reply,
            None => daemon.wait(Millis::MAX),
        }
    };
    daemon.workers.mailbox.stop.store(true, Ordering::Relaxed);
    daemon.stop();
    Ok(reply)
}

impl<'a> Daemon<'a> {
    fn new(service: &'a mut Service, ports: Ports, workers: Workers) -> Result<Self> {
        let now = system::now();
        service.node.store.delegates = true;
        let mut daemon = Self {
            control: Some(sockets::control(&service.root)?),
            // Without it, the regular look at the interfaces has to do.
            link_changes: sockets::link_changes().ok(),
            service,
            ports,
            links: Vec::new(),
            workers,
            connections: Vec::new(),
            accept_at: None,
            flash: flash::Queue::default(),
            hooks: Schedule::default(),
            jobs: jobs::Jobs::default(),
            scan: scan::Scan::default(),
            #[cfg(feature = "upstream-peers")]
            exchanges: exchanges::Exchanges::default(),
            upkeep: upkeep::Upkeep::new(now),
            statistics: Statistics::default(),
            now,
        };
        daemon.look_around();
        Ok(daemon)
    }

    /// Does everything that the last inputs and the time call for.
    fn work(&mut self) {
        self.now = system::now();
        self.keep_up();
        self.advance_scan();
        loop {
            self.end_overdue();
            self.share_memory();
            self.advance_flash();
            self.advance_jobs();
            #[cfg(feature = "upstream-peers")]
            self.make_offers();
            let actions = self.service.node.poll(self.now);
            let idle = actions.is_empty();
            actions.into_iter().for_each(|action| self.perform(action));
            self.after_input();
            let open = self.connections.len();
            // A connection that ends may leave memory to another.
            if self.flush() && idle && self.connections.len() == open {
                break;
            }
        }
        self.service.node.tidy(self.now);
        self.after_input();
        self.start_hooks();
    }

    fn next_wake(&self) -> Millis {
        let deadlines = self.connections.iter().filter_map(|connection| connection.deadline).min();
        let next = earliest(earliest(deadlines, self.accept_at), self.scan.next());
        let hooks = self.hooks.next().filter(|_| !self.workers.stopping());
        let next = earliest(earliest(next, hooks), self.jobs.next_deadline());
        #[cfg(feature = "upstream-peers")]
        let next = earliest(next, self.next_offer());
        next.unwrap_or(Millis::MAX).min(self.upkeep.next()).min(self.service.node.next_wake())
    }

    /// Sleeps until there is input or work, at most until `until`, and takes the input.
    fn wait(&mut self, until: Millis) {
        self.accept_at.take_if(|at| *at <= self.now);
        let accepting = self.accept_at.is_none();
        let sources: [_; SOURCES] = [
            Some(self.workers.wake.as_fd()),
            Some(self.ports.beacons.as_fd()),
            self.link_changes.as_ref().map(AsFd::as_fd),
            self.control.as_ref().filter(|_| accepting).map(AsFd::as_fd),
            self.ports.listener.as_ref().filter(|_| accepting).map(AsFd::as_fd),
        ];
        let idle = PollFd::new(self.workers.wake.as_fd(), PollFlags::empty());
        let mut watched: Vec<PollFd<'_>> = Vec::new();
        watched.extend(
            sources.map(|fd| fd.map_or(idle.clone(), |fd| PollFd::new(fd, PollFlags::POLLIN))),
        );
        for connection in &self.connections {
            let mut flags = PollFlags::empty();
            flags.set(PollFlags::POLLIN, connection.wants == 0);
            flags.set(PollFlags::POLLOUT, connection.unsent() > 0);
            watched.push(PollFd::new(connection.socket.as_fd(), flags));
        }
        let timeout = (self.next_wake().min(until) - system::now()).clamp(0, i32::MAX.into());
        // A signal interrupts it, and then shows on the workers' socket.
        let _ =
            poll(&mut watched, PollTimeout::try_from(timeout as i32).unwrap_or(PollTimeout::ZERO));
        let readable =
            |fd: &PollFd<'_>| fd.revents().is_some_and(|r| !(r - PollFlags::POLLOUT).is_empty());
        let ready: Vec<bool> = watched.iter().map(readable).collect();
        let ids: Vec<u64> = self.connections.iter().map(|connection| connection.id).collect();
        self.now = system::now();
        self.service.node.state.expire(self.now);
        if ready[0] {
            self.take_events();
        }
        if ready[1] {
            self.take_beacons();
        }
        if ready[2] {
            self.links_changed();
        }
        for (id, _) in ids.into_iter().zip(&ready[SOURCES..]).filter(|(_, ready)| **ready) {
            self.read(id);
        }
        if ready[3] {
            self.accept_commands();
        }
        if ready[4] {
            self.accept_peers();
        }
    }

    fn take_events(&mut self) {
        for event in self.workers.take_events() {
            match event {
                Event::Notice(notice) => self.service.notify(notice, self.now),
                Event::Stored => self.stored(),
                Event::HooksRan(kind, name, failed) => {
                    if let Ok(id) = TypeId::new(kind, &name) {
                        self.hooks.ended(&id, Some(failed), self.now);
                    }
                }
                Event::Scanned(hosts, fault) => self.scanned(hosts, fault),
                #[cfg(feature = "upstream-peers")]
                Event::Answered(ticket, answer, meter) => self.lua_answered(ticket, answer, &meter),
            }
        }
        if self.workers.reload.swap(false, Ordering::Relaxed) {
            self.reload();
        }
    }

    fn take_beacons(&mut self) {
        let mut datagram = [0; 512];
        // A flood of datagrams must leave time for the other sockets.
        for _ in 0..64 {
            let Ok((length, from)) = self.ports.beacons.recv_from(&mut datagram) else { break };
            let (from, node) = (address::canonical(from), &mut self.service.node);
            if !self.ports.addresses.is_shared(from.ip())
                && node.engine.heard(&datagram[..length], from, &node.state, self.now)
            {
                self.note_native(from.ip());
            }
        }
    }

    /// Lets commands that were accepted finish, and hooks end.
    fn stop(&mut self) {
        let _ = std::fs::remove_file(self.service.root.join(paths::RUN).join("control"));
        (self.control, self.ports.listener) = (None, None);
        let deadline = system::now() + GRACE;
        loop {
            self.work();
            let late = self.now >= deadline;
            if late {
                // Nothing of these has been done, and their commands say so.
                self.flash.waiting.clear();
            }
            if !self.flash.is_busy() && (late || !(self.has_commands() || self.workers.busy())) {
                self.service.node.store.delegates = false;
                return self.drop_unacknowledged();
            }
            self.wait(self.now + 10);
        }
    }
}
