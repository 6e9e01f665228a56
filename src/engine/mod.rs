//! The event loop of a node, without its I/O. The daemon and the simulator both drive it.
//!
//! An [`Input`] goes into [`Engine::handle`], and [`Action`]s come out. The engine has no socket, thread or
//! clock. It reaches files through the store's [`Fs`](crate::store::Fs), and whatever would make it wait comes
//! out as a [`Job`]. This file only passes things between the parts, and each part owns its state:
//!
//! - [`clients`] holds the commands on the control socket. One that has to wait goes to [`flash`] for a write,
//!   to [`syncs`] for a neighbour, or to [`mesh`] for every node.
//! - [`watchers`] and [`bus`] tell `watch` and ubus of changes.
//! - [`network`] and [`connections`] pass bytes to the native protocol and to upstream's, unless
//!   [`gate`] takes their sender for a visitor.
//! - [`survey`] follows the interfaces, and [`scan`] looks for upstream's nodes on them.

mod bus;
pub mod clients;
mod connections;
mod flash;
mod gate;
pub mod io;
pub mod mesh;
mod natives;
mod network;
pub mod output;
mod scan;
mod statistics;
mod survey;
mod syncs;
#[cfg(test)]
mod tests;
mod watchers;

use std::net::SocketAddr;

use bus::Bus;
use clients::{Clients, Queue};
use flash::{FlashQueue, StoredFor, Waiter};
pub use io::{Action, Findings, Finished, Id, Input, Job, Search};
use mesh::RollCalls;
use network::{Network, Report};
use output::Output;
use scan::Scan;
use statistics::StatisticsFile;
use survey::Survey;
use syncs::Syncs;
use watchers::Watchers;

use crate::control::{Command, Request, Scope};
use crate::error::Result;
use crate::hooks;
use crate::node::{Node, commands, node_id};
use crate::state::expiry;
use crate::store::Tidy;
use crate::time::{Duration, Instant};

/// How long a stop waits for the commands that are under way, and for programs to end.
pub const GRACE: Duration = Duration::from_secs(2);
/// A router takes tens of milliseconds to check a signature, and nobody is served meanwhile. With a budget
/// of two, the rest of a write's entries can follow its first one at once.
const SIGNATURES_PER_INPUT: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// The commands that were accepted have until then.
    Stopping(Instant),
    /// Only a write that has gone to the flash is still waited for.
    Overdue,
    Stopped,
}

pub struct Engine {
    node: Node,
    out: Output,
    phase: Phase,
    /// The time of the last input.
    last_input: Instant,
    clients: Clients,
    watchers: Watchers,
    bus: Bus,
    syncs: Syncs,
    mesh: RollCalls,
    flash: FlashQueue,
    hooks: hooks::schedule::Schedule,
    network: Network,
    survey: Survey,
    scan: Scan,
    statistics: StatisticsFile,
}

impl Engine {
    /// A daemon that listens at `address`. Its first input has to be a tick.
    pub fn serve(mut node: Node, address: SocketAddr, now: Instant) -> Self {
        node.become_daemon(now);
        let mut engine = Self::visit(node, address, now);
        engine.statistics.write(&mut engine.node.store, &engine.node.root);
        engine
    }

    /// An engine for one command that needs the network while no daemon runs. It runs no hooks.
    pub fn visit(mut node: Node, address: SocketAddr, now: Instant) -> Self {
        node.state.author.node_id =
            node_id::choose(&*node.machine, &mut *node.store.fs, &node.root).id;
        let mut out = Output::default();
        Self {
            survey: Survey::start(address, &mut node, &mut out, now),
            node,
            out,
            phase: Phase::Running,
            last_input: now,
            clients: Clients::default(),
            watchers: Watchers::default(),
            bus: Bus::default(),
            syncs: Syncs::default(),
            mesh: RollCalls::default(),
            flash: FlashQueue::default(),
            hooks: Default::default(),
            network: Network::default(),
            scan: Scan::new(now),
            statistics: StatisticsFile::default(),
        }
    }

    /// Takes an input, does all that it and the time call for, and returns what the driver is to do.
    pub fn handle(&mut self, input: Input<'_>, now: Instant) -> Vec<Action> {
        // Whatever it began now would be left half done.
        if self.has_stopped() {
            return Vec::new();
        }
        self.last_input = now;
        let state = &mut self.node.state;
        expiry::expire(&mut state.tables, now);
        state.trust.verifier.set_budget(self.node.is_daemon.then_some(SIGNATURES_PER_INPUT));
        if matches!(input, Input::Tick) && state.trust.has_queued() {
            state.check_queued(now);
        }
        self.take(input, now);
        self.advance(now);
        std::mem::take(&mut self.out.actions)
    }

    /// When it needs a tick, if no other input comes first. That time may have passed.
    pub fn next_deadline(&self) -> Instant {
        // This work is left to a tick, so that peers and commands are served first.
        if self.node.store.has_unsaved() || self.node.state.trust.has_queued() {
            return self.last_input;
        }
        let deadlines = [
            self.clients.next_deadline(),
            self.syncs.next_deadline(),
            self.mesh.next_deadline(),
            self.network.next_deadline(&self.node.upstream),
            self.scan.next_deadline(),
            self.statistics.next_deadline(),
            match self.phase {
                Phase::Running => self.hooks.next_deadline(),
                Phase::Stopping(deadline) => Some(deadline),
                Phase::Overdue | Phase::Stopped => None,
            },
        ];
        let first = self.node.next_deadline().min(self.survey.next_deadline());
        deadlines.into_iter().flatten().fold(first, Instant::min)
    }

    /// An id for a new connection or command.
    pub fn fresh_id(&mut self) -> Id {
        self.node.protocol.fresh_id()
    }

    /// Whether it takes new connections now: from peers, and from commands.
    pub fn accepts(&self) -> (bool, bool) {
        let open = self.phase == Phase::Running && self.network.accepts();
        (open, open && self.clients.has_room(self.watchers.count()))
    }

    /// Whether it takes more bytes of a connection now.
    pub fn reads(&self, id: Id) -> bool {
        !self.clients.waits_for_memory(id) && !self.network.waits_at_gate(id)
    }

    /// Whether an [`Input::Stop`] has been carried out.
    pub fn has_stopped(&self) -> bool {
        self.phase == Phase::Stopped
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// For tests that tamper with the node.
    #[cfg(any(test, feature = "internals"))]
    pub fn node_mut(&mut self) -> &mut Node {
        &mut self.node
    }

    pub fn into_node(self) -> Node {
        self.node
    }

    /// Saves everything once it has stopped, and waits for the flash. A failure is also logged.
    pub fn close(mut self, now: Instant) -> Result<()> {
        let saved = self.node.shut(Tidy::All, now);
        self.node.follow_up(now);
        saved
    }

    fn take(&mut self, input: Input<'_>, now: Instant) {
        let (node, out) = (&mut self.node, &mut self.out);
        match input {
            Input::Tick => node.store.tend_expiring(&mut node.state, now),
            Input::Datagram(from, bytes) => self.network.datagram(from, bytes, node, now),
            Input::Accepted(id, from, to) => self.network.accepted(id, from, to, node, out, now),
            Input::Called(id) => self.clients.accept(id, out, now),
            Input::Exhausted => self.network.exhausted(node, out, now),
            Input::Bytes(id, bytes) => {
                match self.clients.receive(id, bytes, &node.settings, out, now) {
                    Some(request) => self.command(id, request, now),
                    None => self.network.received(id, bytes, node, out, now),
                }
            }
            Input::Written(id, bytes) => {
                self.clients.written(id, bytes, now);
                self.watchers.written(id, bytes);
                self.bus.written(id, bytes);
                self.network.written(id, bytes, out, now);
            }
            Input::Closed(id, error) => {
                self.clients.remove(id);
                self.watchers.remove(id);
                self.bus.closed(id);
                self.syncs.abandon(id, now);
                self.mesh.abandon(id);
                self.network.closed(id, error, node, now);
            }
            Input::Command(id, request) => {
                self.clients.admit(id, now);
                self.command(id, request, now);
            }
            Input::Finished(finished) => self.finished(finished, now),
            Input::Notice(notice) => node.tell(notice, now),
            Input::Measured(peer, meter) if node.is_daemon => {
                self.statistics.record(peer, &meter, now)
            }
            Input::LinksChanged => self.survey.links_changed(now),
            Input::Reload => {
                self.scan.outdate();
                self.survey.reload(node, out, now);
            }
            Input::Stop if self.phase == Phase::Running => {
                self.phase = Phase::Stopping(now + GRACE);
                node.is_stopping = true;
                node.republish_now(None, now);
            }
            Input::Stop | Input::Measured(..) => {}
        }
    }

    fn finished(&mut self, finished: Finished, now: Instant) {
        let (node, out) = (&mut self.node, &mut self.out);
        match finished {
            Finished::Flash(job) => self.flash.finished(job, node, out, now),
            Finished::Hooks(id, outcomes) => {
                self.mesh.hooks_ended(&id, outcomes.as_deref().unwrap_or_default(), &node.state);
                self.hooks.ended(&id, outcomes, now);
            }
            Finished::Post(number, answer) => self.network.posted(number, answer, node, now),
            Finished::Scan(mut findings) => {
                self.survey.resolved(&mut findings, node, now);
                self.scan.found(findings, &self.network, node, now);
            }
            Finished::Vet(routers) => self.network.vetted(&routers, node, out, now),
            Finished::Survey { links, shared, mesh, mut adjacent } => {
                for address in &mut adjacent {
                    address.set_port(node.settings.options().port);
                }
                self.network.gate.mesh = mesh;
                self.network.gate.named = self.survey.named_hosts(node);
                if let Some(links) = self.survey.surveyed(links, node, now) {
                    self.scan.restart(links, now);
                }
                node.protocol.on_adjacent(adjacent, &node.state);
                self.network.surveyed(shared, node, now);
                self.scan.start_if_due(node, out, now);
            }
            Finished::Listen(address) => {
                if address.is_ok() {
                    self.scan.restart(Vec::new(), now);
                }
                self.survey.listening(address, node, out, now);
            }
        }
    }

    fn command(&mut self, id: Id, request: Request, now: Instant) {
        if let Err(error) = self.route(id, request, now) {
            self.out.answer(id, error.into());
        }
    }

    /// Gives a command to the part that it has to wait for, or answers it at once.
    fn route(&mut self, id: Id, Request { command, input }: Request, now: Instant) -> Result<()> {
        let (node, out) = (&mut self.node, &mut self.out);
        match command {
            Command::Mesh(command) => {
                self.clients.enqueue(id, Queue::Peers)?;
                self.mesh.start(id, command, node, now)?;
            }
            Command::Peers(command) => {
                self.clients.enqueue(id, Queue::Peers)?;
                self.syncs.start(id, command, &mut self.scan, node, out, now)?;
            }
            Command::Watch { scope, snapshot } if node.is_daemon => {
                node.catch_up(now);
                if let Scope::Type(of) = &scope {
                    node.settings.admit(of)?;
                }
                let time = node.machine.wall_clock();
                self.watchers.add(id, scope, snapshot, &node.state.tables, time, out)?;
                self.clients.remove(id);
            }
            Command::Edit(edit) if edit.uses_flash() => {
                self.clients.enqueue(id, Queue::Flash)?;
                self.flash.push(id, Waiter::Edit(edit, input));
            }
            command => {
                if let Some(request) =
                    self.clients.hold_if_large(id, Request { command, input }, &node.state.tables)
                {
                    self.answer(id, request, now);
                }
            }
        }
        Ok(())
    }

    fn answer(&mut self, id: Id, request: Request, now: Instant) {
        let response = commands::answer(&mut self.node, request, now);
        self.follow_up(now);
        // An expiring write is in its journal before it is acknowledged. The store reports a failure.
        let _ = self.node.store.flush_expiring(&mut self.node.state, now);
        self.clients.reply(id, response, &mut self.out, now);
    }

    /// Passes changes on while the state still shows their result.
    fn follow_up(&mut self, now: Instant) {
        let (node, out) = (&mut self.node, &mut self.out);
        let changes = node.follow_up(now);
        if changes.is_empty() {
            return;
        }
        let time = node.machine.wall_clock();
        self.watchers.tell(&changes, &node.state.tables, time, out);
        self.network.changed(&changes, node, now);
        if node.is_daemon {
            self.bus.connect(&mut || node.protocol.fresh_id(), out, now);
            self.bus.tell(&changes, &node.state.tables, time, out);
        }
    }

    fn advance(&mut self, now: Instant) {
        let (node, out) = (&mut self.node, &mut self.out);
        self.survey.advance(node, out, now);
        self.statistics.advance(&mut node.store, &node.root, now);
        self.scan.advance(&mut self.network, node, now);
        while self.step(now) {}
        if self.phase == Phase::Running && self.node.is_daemon {
            self.start_hooks(now);
        }
        self.stop_if_done(now);
    }

    /// Gives each part a turn, and returns whether one of them has left another something to do.
    fn step(&mut self, now: Instant) -> bool {
        self.clients.end_overdue(&mut self.out, now);
        while let Some((id, request)) =
            self.clients.share_memory(self.node.settings.limits().bytes, now)
        {
            self.answer(id, request, now);
        }
        self.follow_up(now);
        let (node, out) = (&mut self.node, &mut self.out);
        let mut busy = self.flash.step(node, out, now);
        busy |= self.mesh.advance(&mut self.flash, node, out, now);
        self.syncs.advance(&mut self.network, &self.scan, node, out, now);
        busy |= self.network.advance(node, out, now);
        for report in std::mem::take(&mut self.network.reports) {
            busy = true;
            match report {
                Report::Save(session, id) => {
                    self.flash.push(session, Waiter::Store(id, StoredFor::Session))
                }
                Report::Done(done) => self.syncs.finished(done, &mut self.network, node, now),
            }
        }
        for (id, response) in std::mem::take(&mut out.answers) {
            busy = true;
            self.clients.reply(id, response, out, now);
        }
        busy
    }

    fn start_hooks(&mut self, now: Instant) {
        for call in self.node.take_hook_calls(now) {
            self.hooks.owe(call, now);
        }
        while let Some((call, last)) = self.hooks.take_due(now) {
            self.mesh.hooks_started(&call.id);
            self.out.run(Job::Hooks {
                call,
                last,
                timeout: self.node.settings.options().hook_timeout,
            });
        }
    }

    fn stop_if_done(&mut self, now: Instant) {
        if matches!(self.phase, Phase::Stopping(deadline) if deadline <= now) {
            // Nothing has been done for the commands that still wait, and they will say so.
            self.flash.clear();
            self.phase = Phase::Overdue;
        }
        let done = match self.phase {
            Phase::Running | Phase::Stopped => false,
            Phase::Stopping(_) => self.clients.is_empty(),
            Phase::Overdue => true,
        };
        if done && !self.flash.is_busy() {
            self.network.reset_bulk_senders(&self.node.protocol, &mut self.out);
            self.phase = Phase::Stopped;
        }
    }
}
