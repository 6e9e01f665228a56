//! All that a node decides, behind [`Engine::handle`]. The daemon and the simulator both drive it.
//!
//! It has no socket, thread or clock. It reaches files through the store's trait and the machine
//! through [`Machine`], and whatever would make it wait comes out as a [`Job`]. This file only
//! passes things between the parts, each of which owns its state.

mod bus;
mod clients;
mod connections;
mod context;
mod flash;
mod io;
mod natives;
mod network;
pub mod publishers;
mod roll;
mod scan;
mod statistics;
mod survey;
pub mod syncs;
#[cfg(test)]
mod tests;
mod wait;
mod watchers;

use std::net::SocketAddr;

use bus::Bus;
use clients::{Clients, Queue};
use context::Context;
use flash::Waiter;
pub use io::{Action, Findings, Finished, Id, Input, Job};
use network::{Network, Report};
use roll::Roll;
use scan::Scan;
use statistics::StatisticsFile;
use survey::Survey;
use syncs::Syncs;
pub use wait::{Next, Wait};
use watchers::Watchers;

use crate::control::{Op, Request};
use crate::error::Result;
pub use crate::hooks::schedule::Call;
use crate::hooks::schedule::{Reason, Schedule};
pub use crate::machine::Machine;
pub use crate::route::SEGMENT;
use crate::service::Service;
use crate::store::Tidy;
use crate::time::Duration;
pub use crate::time::Instant;
pub use crate::upstream::bridge::Post;

/// How long a stop waits for commands under way, and for programs to end.
pub const GRACE: Duration = Duration::from_secs(2);

/// A router takes tens of milliseconds for one. With two, the rest of a write's entries follow its first.
const SIGNATURES_PER_INPUT: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// Commands that were accepted have until then.
    Stopping(Instant),
    /// Only a write that has gone to the flash is still waited for.
    Overdue,
    Stopped,
}

/// One node.
pub struct Engine {
    cx: Context,
    phase: Phase,
    clients: Clients,
    watchers: Watchers,
    bus: Bus,
    syncs: Syncs,
    roll: Roll,
    flash: flash::Queue,
    hooks: Schedule,
    network: Network,
    survey: Survey,
    scan: Scan,
    statistics: StatisticsFile,
}

impl Engine {
    /// A daemon that listens at `address`. Its first input is a tick.
    pub fn serve(mut service: Service, address: SocketAddr, now: Instant) -> Self {
        service.serving = true;

        service.node.republisher = Some(Default::default());
        service.node.store.rely_on_peers();
        service.node.store.reserve_flash();
        service.owe_all_hooks_for(Reason::Start);
        let mut engine = Self::visit(service, address, now);
        engine.statistics.write(&mut engine.cx);
        engine
    }

    /// A node that only serves commands, and leaves the hooks to its owner.
    pub fn visit(service: Service, address: SocketAddr, now: Instant) -> Self {
        let mut cx = Context::new(service, now);
        Self {
            survey: Survey::start(address, &mut cx),
            cx,
            phase: Phase::Running,
            clients: Clients::default(),
            watchers: Watchers::default(),
            bus: Bus::default(),
            syncs: Syncs::default(),
            roll: Roll::default(),
            flash: flash::Queue::default(),
            hooks: Schedule::default(),
            network: Network::default(),
            scan: Scan::new(now),
            statistics: StatisticsFile::default(),
        }
    }

    /// Takes an input, does all that it and the time call for, and returns what the driver is to do.
    pub fn handle(&mut self, input: Input<'_>, now: Instant) -> Vec<Action> {
        // What it began now would be left half done.
        if self.has_stopped() {
            return Vec::new();
        }
        self.cx.now = now;
        let state = &mut self.cx.service.node.state;
        state.expire(now.millis());
        state.trust.verifier.budget = self.cx.service.serving.then_some(SIGNATURES_PER_INPUT);
        if matches!(input, Input::Tick) && state.trust.verifier.has_work() {
            state.check_waiting(now.millis());
        }
        self.take(input);
        self.advance();
        std::mem::take(&mut self.cx.actions)
    }

    /// When it needs a tick, if no other input comes first. That may be at once.
    pub fn next_deadline(&self) -> Instant {
        let node = &self.cx.service.node;
        let deadlines = [
            // Peers are served before the journal in RAM.
            (node.store.has_unsaved() || node.state.trust.verifier.has_work())
                .then_some(self.cx.now),
            self.clients.next_deadline(),
            self.syncs.next_deadline(),
            self.roll.next_deadline(),
            self.network.next_deadline(&self.cx),
            self.scan.next_deadline(),
            self.statistics.next_deadline(),
            match self.phase {
                Phase::Running => self.hooks.next_deadline(),
                Phase::Stopping(deadline) => Some(deadline),
                Phase::Overdue | Phase::Stopped => None,
            },
        ];
        let first = node.next_deadline().min(self.survey.next_deadline());
        deadlines.iter().flatten().copied().fold(first, Instant::min)
    }

    /// A name for a new connection or command.
    pub fn fresh_id(&mut self) -> Id {
        self.cx.service.node.protocol.fresh_id()
    }

    /// Whether it takes new connections now: from peers, and from commands.
    pub fn accepts(&self) -> (bool, bool) {
        let open = self.phase == Phase::Running && self.network.accepts();
        (open, open && self.clients.has_room(self.watchers.count()))
    }

    /// Whether it takes more bytes of a connection now.
    pub fn reads(&self, id: Id) -> bool {
        !self.clients.waits_for_memory(id)
    }

    /// Whether an [`Input::Stop`] has been carried out.
    pub fn has_stopped(&self) -> bool {
        self.phase == Phase::Stopped
    }

    /// The node, for a look inside.
    pub fn service(&self) -> &Service {
        &self.cx.service
    }

    /// The same, to tamper with.
    #[cfg(any(test, feature = "internals"))]
    pub fn service_mut(&mut self) -> &mut Service {
        &mut self.cx.service
    }

    pub fn into_service(self) -> Service {
        self.cx.service
    }

    /// Saves everything once it has stopped, and waits for the flash. A failure has been logged.
    pub fn close(mut self, now: Instant) -> Result<()> {
        let saved = self.cx.service.node.shut(Tidy::All, now);
        self.cx.service.follow_up(now);
        saved
    }

    fn take(&mut self, input: Input<'_>) {
        let cx = &mut self.cx;
        match input {
            Input::Tick => cx.service.node.store.tend_expiring(&mut cx.service.node.state, cx.now),
            Input::Datagram(from, bytes) => self.network.datagram(from, bytes, cx),
            Input::Accepted(id, from, to) => self.network.accepted(id, from, to, cx),
            Input::Called(id) => self.clients.accept(id, cx),
            Input::Exhausted => self.network.exhausted(cx),
            Input::Bytes(id, bytes) => match self.clients.receive(id, bytes, cx) {
                Some(request) => self.command(id, request),
                None => self.network.received(id, bytes, cx),
            },
            Input::Written(id, bytes) => {
                self.clients.written(id, bytes, cx);
                self.watchers.written(id, bytes);
                self.bus.written(id, bytes);
                self.network.written(id, bytes, cx);
            }
            Input::Closed(id, error) => {
                self.clients.remove(id);
                self.watchers.remove(id);
                self.bus.closed(id);
                self.syncs.abandon(id, cx.now);
                self.roll.abandon(id);
                self.network.closed(id, error, cx);
            }
            Input::Command(id, request) => {
                self.clients.admit(id, cx.now);
                self.command(id, request);
            }
            Input::Finished(finished) => self.finished(finished),
            Input::Notice(notice) => cx.tell(notice),
            Input::Measured(peer, meter) => self.statistics.record(peer, &meter, cx),
            Input::LinksChanged => self.survey.links_changed(cx.now),
            Input::Reload => self.survey.reload(cx),
            Input::Stop if self.phase == Phase::Running => {
                (self.phase, cx.stopping) = (Phase::Stopping(cx.now + GRACE), true);
                let node = &mut cx.service.node;
                node.publish_deferred(None, cx.now);
                node.protocol.release_refreshes(true, &node.state, cx.now);
            }
            Input::Stop => {}
        }
    }

    fn finished(&mut self, finished: Finished) {
        let cx = &mut self.cx;
        match finished {
            Finished::Flash(job) => self.flash.finished(job, cx),
            Finished::Hooks(id, failed) => self.hooks.ended(&id, failed, cx.now),
            Finished::Post(number, answer) => self.network.posted(number, answer, cx),
            Finished::Scan(findings) => self.scan.found(findings, &self.network, cx),
            Finished::Survey(links, shared) => {
                if let Some(links) = self.survey.surveyed(links, cx) {
                    self.scan.restart(links, cx.now);
                }
                self.network.surveyed(shared, cx);
                self.scan.start_if_due(cx);
            }
            Finished::Listen(address) => {
                if address.is_ok() {
                    self.scan.restart(Vec::new(), cx.now);
                }
                self.survey.listening(address, cx);
            }
        }
    }

    fn command(&mut self, id: Id, request: Request) {
        if let Err(error) = self.route(id, request) {
            self.cx.answer(id, error.into());
        }
    }

    /// Gives a command to the part that it has to wait for, or else answers it.
    fn route(&mut self, id: Id, request: Request) -> Result<()> {
        let cx = &mut self.cx;
        if request.is_for_mesh() {
            self.clients.enqueue(id, Queue::Peers)?;
            self.roll.start(id, request, cx)?;
        } else if request.op.needs_network() {
            self.clients.enqueue(id, Queue::Peers)?;
            self.syncs.start(id, request, &mut self.scan, cx)?;
        } else if request.op == Op::Watch && cx.service.serving {
            self.watchers.add(id, &request, cx)?;
            self.clients.remove(id);
        } else if request.uses_flash() {
            self.clients.enqueue(id, Queue::Flash)?;
            self.flash.push(Waiter::Command(id, request));
        } else if let Some(request) = self.clients.hold_if_large(id, request, cx) {
            self.answer(id, request);
        }
        Ok(())
    }

    fn answer(&mut self, id: Id, request: Request) {
        let response = self.cx.service.answer(request, self.cx.now);
        self.follow_up();
        // An expiring write is in its journal before it is acknowledged. A failure is reported.
        let node = &mut self.cx.service.node;
        let _ = node.store.flush_expiring(&mut node.state, self.cx.now);
        self.clients.reply(id, response, &mut self.cx);
    }

    /// Follows up changes while the state still shows their result.
    fn follow_up(&mut self) {
        let changes = self.cx.service.follow_up(self.cx.now);
        if !changes.is_empty() {
            self.watchers.tell(&changes, &mut self.cx);
            self.network.changed(&changes, &mut self.cx);
            if self.cx.service.serving {
                self.bus.tell(&changes, &mut self.cx);
            }
        }
    }

    fn advance(&mut self) {
        self.survey.advance(&mut self.cx);
        self.statistics.advance(&mut self.cx);
        self.scan.advance(&mut self.network, &mut self.cx);
        while self.step() {}
        if self.phase == Phase::Running && self.cx.service.serving {
            self.start_hooks();
        }
        self.stop_if_done();
    }

    /// Gives each part a turn, and returns whether one has left another something to do.
    fn step(&mut self) -> bool {
        self.clients.end_overdue(&mut self.cx);
        while let Some((id, request)) = self.clients.share_memory(&self.cx) {
            self.answer(id, request);
        }
        self.follow_up();
        let mut busy = self.flash.step(&mut self.cx);
        busy |= self.roll.advance(&mut self.flash, &mut self.cx);
        self.syncs.advance(&mut self.network, &self.scan, &mut self.cx);
        busy |= self.network.advance(&mut self.cx);
        for report in std::mem::take(&mut self.network.reports) {
            busy = true;
            match report {
                Report::Save(session, id) => self.flash.push(Waiter::Peer(session, id)),
                Report::Done(done) => self.syncs.finished(done, &mut self.network, &mut self.cx),
            }
        }
        for (id, response) in std::mem::take(&mut self.cx.answers) {
            busy = true;
            self.clients.reply(id, response, &mut self.cx);
        }
        busy
    }

    fn start_hooks(&mut self) {
        let (hooks, cx) = (&mut self.hooks, &mut self.cx);
        cx.service.take_hook_calls().into_iter().for_each(|call| hooks.owe(call, cx.now));
        while let Some((call, failed)) = hooks.take_due(cx.now) {
            cx.run(Job::Hooks { call, failed, timeout: cx.service.config.options.hook_timeout });
        }
    }

    fn stop_if_done(&mut self) {
        if matches!(self.phase, Phase::Stopping(deadline) if deadline <= self.cx.now) {
            // Nothing of these has been done, and their commands say so.
            self.flash.clear();
            self.phase = Phase::Overdue;
        }
        let done = match self.phase {
            Phase::Running | Phase::Stopped => false,
            Phase::Stopping(_) => self.clients.is_empty(),
            Phase::Overdue => true,
        };
        if done && !self.flash.is_busy() {
            self.network.reset_bulk_senders(&mut self.cx);
            self.phase = Phase::Stopped;
        }
    }
}
