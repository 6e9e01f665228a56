//! Driving a node's engine, as the daemon does with real sockets and threads.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;

use rand::RngExt;
use shared_state::internals::engine::{Action, Findings, Finished, Input, Job, Search};
use shared_state::internals::entry::{Content, Entry, Slot, Value};
use shared_state::internals::hooks::schedule::Outcome;
use shared_state::internals::state::State;
use shared_state::internals::sync::Link;

use super::network::{Segment, address};
use super::router::picture;
use super::{Event, Sim};
use crate::data::{Millis, Type};

/// How long the echoes of a scan take, how many they are, and the bytes of each and of each answer.
const SCAN: Millis = 360;
const ECHOES: usize = 3;
const ECHO_BYTES: usize = 62;
const MAX_ECHOED: usize = 64;
/// An engine that wants more ticks than this in one moment would keep a real daemon spinning.
const MAX_TICKS: u32 = 20;
/// The same for all inputs, such as jobs that each cause the next.
const MAX_TURNS: usize = 100_000;
/// In a large mesh, values of so many bytes are shared each time that a state has grown by so many.
const WORTH_SHARING: usize = 100;
const SHARING_STEP: usize = 3 << 20;

/// What has come of actions at once, and the engine has yet to hear.
type Inputs = VecDeque<Input<'static>>;

/// Something that differs whenever a node may show something new.
fn outline(state: Option<&State>) -> Option<(u64, usize)> {
    state.map(|state| (state.tables.digest(), state.tables.bytes()))
}

/// Replaces a node's copies of values by those that other nodes have.
fn share_values(state: &mut State, values: &mut HashMap<u64, Value>) {
    let mut copies = Vec::new();
    for table in state.tables.visible() {
        for (key, slot) in table.slots() {
            let Some(own) = slot.entry.content.value() else { continue };
            let shared = values.entry(own.hash()).or_insert_with(|| own.clone());
            if own.text().len() >= WORTH_SHARING && !std::ptr::eq(own.text(), shared.text()) {
                let entry = Entry { content: Content::Value(shared.clone()), ..slot.entry.clone() };
                copies.push((table.id().clone(), key.clone(), Slot { entry, ..slot.clone() }));
            }
        }
    }
    copies.into_iter().for_each(|(id, key, slot)| state.tables.restore(&id, &key, slot));
}

impl Sim {
    /// Gives a node's engine an input, and then ticks until it has nothing more to do now.
    pub(super) fn feed(&mut self, node: usize, input: Input<'_>) {
        let router = &mut self.routers[node];
        if let (Some(at), Some(opened)) = (router.unread.take(), router.node()) {
            let glimpse = |of: &Type| (node, of.clone(), picture(opened, of), at);
            self.glimpses.extend(self.types.iter().map(glimpse));
        }
        let (now, before) = (router.instant(self.now), outline(router.state()));
        let Some(daemon) = &mut router.daemon else { return };
        daemon.conduct.check_pace(now.millis());
        let (mut next, mut inputs, mut ticks) = (Some(input), Inputs::new(), 0);
        for turn in 0.. {
            assert!(turn < MAX_TURNS, "a node never comes to rest");
            let Some(daemon) = &mut self.routers[node].daemon else { break };
            let input = match next.take().or_else(|| inputs.pop_front()) {
                _ if daemon.engine.has_stopped() => break,
                Some(input) => input,
                None if daemon.engine.next_deadline() > now => break,
                None => {
                    ticks += 1;
                    assert!(ticks < MAX_TICKS, "a deadline is stuck in the past");
                    Input::Tick
                }
            };
            for action in daemon.engine.handle(input, now) {
                self.perform(node, action, &mut inputs);
            }
            if self.routers[node].disks.flash.faulted() {
                return self.cut_power(node);
            }
        }
        self.rest(node, before);
    }

    fn rest(&mut self, node: usize, before: Option<(u64, usize)>) {
        if outline(self.state(node)) != before {
            self.changed.insert(node);
            self.routers[node].unread = self.watched.then_some(self.now);
            self.forget_chatter();
        }
        let router = &mut self.routers[node];
        let Some(daemon) = &mut router.daemon else { return };
        let state = &mut daemon.engine.node_mut().state;
        daemon.conduct.look(state);
        for (check, text) in daemon.conduct.found.drain(..) {
            let (name, at) = (&router.board.hostname, crate::text::duration(self.now));
            self.misconduct.push((check, format!("at {at}, {name} {text}")));
        }
        if let Some(values) = &mut self.shared_values
            && state.tables.bytes() > daemon.shared_at + SHARING_STEP
        {
            daemon.shared_at = state.tables.bytes();
            share_values(state, values);
        }
        let wake = router.clock.when(daemon.engine.next_deadline().millis()).max(self.now + 1);
        if daemon.wake.is_none_or(|planned| wake < planned) {
            daemon.wake = Some(wake);
            self.schedule(wake, Event::Wake(node));
        }
    }

    fn perform(&mut self, node: usize, action: Action, inputs: &mut Inputs) {
        let Some(daemon) = &mut self.routers[node].daemon else { return };
        match action {
            Action::Datagram(to, bytes) => {
                self.note_sent(node, &bytes);
                self.send_datagram(node, to, &bytes);
            }
            Action::Dial(id, to, segment) => match self.connect(node, Some(id), to, segment) {
                Some(socket) => {
                    self.routers[node]
                        .daemon
                        .iter_mut()
                        .for_each(|d| _ = d.sockets.insert(id, socket));
                }
                None => inputs.push_back(Input::Closed(id, Some(super::network::refusal()))),
            },
            Action::OpenBus(id) => inputs.push_back(Input::Closed(id, None)),
            Action::Send(id, bytes) => {
                if let Some(socket) = daemon.sockets.get(&id).copied() {
                    self.note_sent(node, &bytes);
                    self.send(socket, Segment::Data(bytes.to_vec()));
                    inputs.push_back(Input::Written(id, bytes.len()));
                }
            }
            Action::Close(id) => {
                daemon.sockets.remove(&id).inspect(|socket| self.send(*socket, Segment::Fin));
            }
            Action::Reset(id) => {
                _ = daemon.sockets.remove(&id).inspect(|socket| self.abort(*socket))
            }
            Action::Reply(id, response) => _ = self.replies.insert((node, id), response),
            Action::Run(job) => inputs.extend(self.start_job(node, job).map(Input::Finished)),
        }
    }

    /// Returns its result, if it takes no time.
    fn start_job(&mut self, node: usize, job: Job) -> Option<Finished> {
        let router = &mut self.routers[node];
        let (daemon, run) = (router.daemon.as_mut()?, router.run);
        let (takes, finished) = match job {
            Job::Flash(job) => {
                daemon.flash = Some(job);
                if router.flash_ms == 0 {
                    return self.finish_flash(node);
                }
                let takes = self.random.random_range(router.flash_ms / 2..=router.flash_ms);
                self.schedule(self.now + Millis::from(takes), Event::Flashed(node, run));
                return None;
            }
            Job::Hooks { call, .. } => {
                let Some((takes, failing)) = router.hooks else {
                    return Some(Finished::Hooks(call.id, None));
                };
                router.hook_runs += 1;
                daemon.conduct.hooks_started(&call.id, router.clock.read(self.now));
                let fault = self.random.random_ratio(failing.into(), 100).then(|| "failed".into());
                (
                    takes.into(),
                    Finished::Hooks(call.id, Some(vec![Outcome { hook: "hook".into(), fault }])),
                )
            }
            Job::Post(post) => self.post(node, post),
            Job::Vet(hosts, _) => return Some(Finished::Vet(hosts)),
            Job::Scan(Search { echo, .. }) => {
                let hosts = self.echo(node, &echo);
                (SCAN, Finished::Scan(Findings { hosts, ..Findings::default() }))
            }
            Job::Survey { .. } => {
                return Some(Finished::Survey {
                    links: self.interfaces(node),
                    shared: Vec::new(),
                    mesh: None,
                    adjacent: self.adjacent[node].clone(),
                });
            }
            Job::Listen(address) => return Some(Finished::Listen(Ok(address))),
        };
        self.schedule(self.now + takes, Event::Finished(node, run, Box::new(finished)));
        None
    }

    /// Does the work that the flash is busy with.
    pub(super) fn finish_flash(&mut self, node: usize) -> Option<Finished> {
        let router = &mut self.routers[node];
        let mut job = router.daemon.as_mut()?.flash.take()?;
        job.run(&mut router.disks);
        Some(Finished::Flash(job))
    }

    /// Gives the engine the result of a job, unless the power went in the middle of it.
    pub(super) fn finished(&mut self, node: usize, finished: Finished) {
        let router = &mut self.routers[node];
        if router.disks.flash.faulted() {
            return self.cut_power(node);
        }
        if let (Finished::Hooks(id, Some(outcomes)), Some(daemon)) = (&finished, &mut router.daemon)
        {
            daemon.conduct.hooks_ended(
                id,
                outcomes[0].fault.is_some(),
                router.clock.read(self.now),
            );
        }
        self.feed(node, Input::Finished(finished));
    }

    fn interfaces(&self, node: usize) -> Vec<(Link, String)> {
        let plugged = |link: &&usize| !self.links[**link].ends[&node].conditions.unplugged;
        let interface = |link: &usize| {
            let index = *link as u32 + 1;
            (Link { index, cloud: self.links[*link].cloud }, format!("eth{index}"))
        };
        self.ports[node].iter().filter(plugged).map(interface).collect()
    }

    /// The hosts that answer an echo on `links`.
    fn echo(&mut self, node: usize, links: &[Link]) -> Vec<SocketAddr> {
        let mut answers = self.neighbours(node);
        answers.retain(|(link, _)| links.iter().any(|asked| asked.index as usize == link + 1));
        for _ in 0..ECHOES {
            links
                .iter()
                .for_each(|link| self.count(link.index as usize - 1, node, None, ECHO_BYTES));
            answers
                .iter()
                .for_each(|(link, from)| self.count(*link, *from, Some(node), ECHO_BYTES));
        }
        answers.into_iter().take(MAX_ECHOED).map(|(link, other)| address(other, link)).collect()
    }
}
