//! Passing datagrams and connections between the driver and their two users: the native protocol, and the
//! bridge to upstream peers.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use super::connections::{Connections, Owner};
use super::gate::{Gate, Verdict};
use super::io::{Action, Id, Job};
use super::natives::Natives;
use super::output::Output;
use crate::codec::address;
use crate::codec::address::scope;
use crate::entry::TypeId;
use crate::error::{Error, Result};
use crate::node::Node;
use crate::notice::Notice;
use crate::state::Change;
use crate::sync::{Completion, Effect, GROUP, Protocol, SEGMENT, Session};
use crate::time::{Duration, Instant, earliest};
use crate::upstream::bridge::Bridge;
use crate::upstream::exchange::{Event, Local};
use crate::upstream::neighbours::Neighbours;
use crate::upstream::{TRANSPORTS, cpp};

/// The segment size that fits IPv4's 576 bytes. It replaces [`SEGMENT`] for a peer whose last session
/// failed.
const SMALL_SEGMENT: u32 = 536;
/// Accepting pauses this long when there is no descriptor to be had.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// News for another part of the engine.
pub enum Report {
    /// A peer's session wants a type stored.
    Save(Id, TypeId),
    /// An exchange that a command waits for is over.
    Done(Completion),
}

#[derive(Default)]
pub struct Network {
    connections: Connections,
    bridge: Bridge,
    events: Vec<Event>,
    /// Set while accepting fails for lack of descriptors.
    accept_at: Option<Instant>,
    /// The addresses that all routers share, which therefore identify no peer.
    shared: Vec<IpAddr>,
    pub gate: Gate,
    pub natives: Natives,
    /// The engine takes the reports from here.
    pub reports: Vec<Report>,
}

/// Whether every native peer has to show a community key. That says more than where it is.
fn needs_key(node: &Node) -> bool {
    !node.settings.options().credentials.contains(&None)
}

impl Network {
    /// Calls the bridge to upstream peers, in a build that has one.
    pub fn bridge(
        &mut self,
        node: &mut Node,
        now: Instant,
        call: impl FnOnce(&mut Bridge, &mut Local<'_>),
    ) {
        if !TRANSPORTS {
            return;
        }
        let mut local = Local {
            state: &mut node.state,
            neighbours: &mut node.upstream,
            options: node.settings.options(),
            registrations: &node.settings.registrations,
            machine: &*node.machine,
            serving: node.is_daemon,
            events: &mut self.events,
            now,
        };
        call(&mut self.bridge, &mut local);
    }

    pub fn accepts(&self) -> bool {
        self.accept_at.is_none()
    }

    pub fn waits_at_gate(&self, id: Id) -> bool {
        self.connections.waits_at_gate(id)
    }

    /// Goes on with the hosts that have waited at the gate.
    pub fn vetted(
        &mut self,
        routers: &[SocketAddr],
        node: &mut Node,
        out: &mut Output,
        now: Instant,
    ) {
        if let Some(visitor) = self.gate.vetted(routers, now) {
            let host = address::host_on(&*node.machine, &visitor);
            let text = format!(
                "{host} is not known as a router, and gets nothing; 'list allow_from' would let it in"
            );
            node.tell(Notice::Remark { topic: "visitor".into(), text }, now);
        }
        for mut router in routers.iter().copied() {
            // Unless it was known before, its beacon was dropped.
            if !self.natives.contains(router.ip(), now) {
                router.set_port(node.settings.options().port);
                node.protocol.solicit(router, &node.state);
            }
        }
        let waiting: Vec<Id> =
            self.connections.ids().filter(|id| self.waits_at_gate(*id)).collect();
        for id in waiting {
            self.received(id, &[], node, out, now);
        }
    }

    pub fn is_shared(&self, ip: IpAddr) -> bool {
        self.shared.contains(&ip.to_canonical())
    }

    pub fn next_deadline(&self, upstream: &Neighbours) -> Option<Instant> {
        let offers = TRANSPORTS.then(|| self.bridge.next_deadline(upstream));
        earliest(earliest(self.connections.next_deadline(), self.accept_at), offers.flatten())
    }

    pub fn surveyed(&mut self, shared: Vec<IpAddr>, node: &mut Node, now: Instant) {
        self.shared = shared;
        self.bridge(node, now, |bridge, local| bridge.plan_regular_offers(local));
    }

    pub fn changed(&mut self, changes: &[Change], node: &mut Node, now: Instant) {
        self.bridge(node, now, |bridge, local| bridge.changed(changes, local));
    }

    pub fn posted(&mut self, number: u64, answer: Result<Vec<u8>>, node: &mut Node, now: Instant) {
        self.bridge(node, now, |bridge, local| bridge.answered(number, answer, local));
    }

    fn heard_native(&mut self, ip: IpAddr, node: &mut Node, now: Instant) {
        self.natives.note(ip, now);
        self.bridge(node, now, |_, local| {
            local.neighbours.hosts.retain(|host| host.address.ip() != ip)
        });
    }

    pub fn datagram(&mut self, from: SocketAddr, bytes: &[u8], node: &mut Node, now: Instant) {
        if !self.is_shared(from.ip())
            && (needs_key(node) || self.gate.judge(from, now) == Verdict::Router)
            && node.protocol.on_datagram(bytes, from, &mut node.state, now)
        {
            self.heard_native(from.ip(), node, now);
        }
    }

    pub fn accepted(
        &mut self,
        id: Id,
        from: SocketAddr,
        to: IpAddr,
        node: &mut Node,
        out: &mut Output,
        now: Instant,
    ) {
        if self.is_shared(from.ip()) || self.is_shared(to) {
            return out.push(Action::Close(id));
        }
        let (descriptors, links) = (node.machine.descriptors(), node.protocol.links());
        while self.connections.is_full(descriptors, links) && self.evict(node, out, now) {}
        self.connections.add(id, from, Owner::Unknown(Vec::new()), now);
    }

    pub fn exhausted(&mut self, node: &mut Node, out: &mut Output, now: Instant) {
        if !self.evict(node, out, now) {
            self.accept_at = Some(now + ACCEPT_PAUSE);
        }
    }

    fn evict(&mut self, node: &mut Node, out: &mut Output, now: Instant) -> bool {
        let victim = self
            .connections
            .least_useful(&|id| node.protocol.session(id).is_some_and(Session::is_greeted));
        let Some(victim) = victim else { return false };
        self.end(victim, Error::protocol("there are too many connections"), node, out, now);
        true
    }

    /// Takes bytes from a peer's connection. Then closes the largest connections while all hold too much
    /// memory.
    pub fn received(
        &mut self,
        id: Id,
        bytes: &[u8],
        node: &mut Node,
        out: &mut Output,
        now: Instant,
    ) {
        self.deliver(id, bytes, node, out, now);
        while let Some(id) = self.connections.too_large(&|id| {
            node.protocol.session(id).map_or(0, |session| session.framing.buffered())
                + if TRANSPORTS { self.bridge.buffered(id) } else { 0 }
        }) {
            self.end(id, Error::protocol("too much data is waiting"), node, out, now);
        }
    }

    fn deliver(&mut self, id: Id, bytes: &[u8], node: &mut Node, out: &mut Output, now: Instant) {
        let Some(connection) = self.connections.heard(id, now) else { return };
        let from = connection.peer;
        match &mut connection.owner {
            Owner::Unknown(first) => {
                first.extend_from_slice(bytes);
                if first.len() < cpp::wire::VERSION_WORD.len() {
                    return;
                }
                let is_cpp = TRANSPORTS && first.starts_with(&cpp::wire::VERSION_WORD);
                match if !is_cpp && needs_key(node) {
                    Verdict::Router
                } else {
                    self.gate.judge(from, now)
                } {
                    Verdict::Router => {}
                    Verdict::Pending => return,
                    Verdict::Visitor => return self.connections.close(id, out, now),
                }
                let first = std::mem::take(first);
                if is_cpp {
                    connection.owner = Owner::Bridge;
                    self.bridge(node, now, |bridge, local| bridge.accept(id, from, local));
                } else {
                    connection.owner = Owner::Native;
                    connection.deadline = None;
                    node.protocol.on_accept(id, from, &node.state, now);
                }
                self.deliver(id, &first, node, out, now);
            }
            Owner::Native => {
                node.protocol.on_bytes(id, bytes, &mut node.state, now);
                if node.protocol.session(id).is_some_and(Session::is_greeted) {
                    self.heard_native(from.ip(), node, now);
                }
            }
            Owner::Bridge => {
                self.bridge(node, now, |bridge, local| bridge.received(id, bytes, local))
            }
            Owner::Closing => {}
        }
    }

    pub fn written(&mut self, id: Id, bytes: usize, out: &mut Output, now: Instant) {
        self.connections.written(id, bytes, out, now);
    }

    /// Tells the owner of a connection that it is gone. Without an error, the other end closed it.
    pub fn closed(&mut self, id: Id, error: Option<Error>, node: &mut Node, now: Instant) {
        match self.connections.remove(id) {
            Some(Owner::Native) => node.protocol.on_close(id, error, now),
            Some(Owner::Bridge) => {
                self.bridge(node, now, |bridge, local| bridge.closed(id, error, local))
            }
            _ => {}
        }
    }

    fn end(&mut self, id: Id, error: Error, node: &mut Node, out: &mut Output, now: Instant) {
        out.push(Action::Close(id));
        self.closed(id, Some(error), node, now);
    }

    /// Resets the connections that are in the middle of a large frame, when the node stops. Otherwise the
    /// kernel would go on sending data that the node sends again after its next start.
    pub fn reset_bulk_senders(&self, protocol: &Protocol, out: &mut Output) {
        let bulk = self.connections.ids().filter(|id| {
            protocol.session(*id).is_some_and(|session| session.turns.is_sending_bulk())
        });
        out.actions.extend(bulk.map(Action::Reset));
    }

    /// Runs the timers, and does what the protocol and the bridge have asked for. Returns whether they
    /// asked for anything.
    pub fn advance(&mut self, node: &mut Node, out: &mut Output, now: Instant) -> bool {
        self.gate.advance(out);
        self.accept_at.take_if(|at| *at <= now);
        while let Some(id) = self.connections.overdue(now) {
            // TTLs do not age in the kernel's buffer, and a C++ peer would take them however late they came.
            out.push(Action::Reset(id));
            self.closed(id, Some(Error::timed_out()), node, now);
        }
        let stopping = node.is_stopping;
        self.bridge(node, now, |bridge, local| bridge.advance(stopping, local));
        let events = if TRANSPORTS { std::mem::take(&mut self.events) } else { Vec::new() };
        let effects = node.advance(now);
        let busy = !(events.is_empty() && effects.is_empty());
        for event in events {
            self.on_event(event, node, out, now);
        }
        for effect in effects {
            self.on_effect(effect, node, out, now);
        }
        busy
    }

    fn dial(
        &mut self,
        id: Id,
        to: SocketAddr,
        owner: Owner,
        segment: u32,
        out: &mut Output,
        now: Instant,
    ) {
        self.connections.add(id, to, owner, now);
        out.push(Action::Dial(id, to, segment));
    }

    fn on_effect(&mut self, effect: Effect, node: &mut Node, out: &mut Output, now: Instant) {
        match effect {
            Effect::Multicast(link, datagram) => {
                let to = SocketAddrV6::new(GROUP, node.settings.options().port, 0, link);
                out.push(Action::Datagram(to.into(), datagram));
            }
            Effect::Unicast(to, datagram) => out.push(Action::Datagram(to, datagram)),
            Effect::Connect(id, to) => {
                let mut peers = node.protocol.peers().iter();
                let redials = peers.any(|peer| peer.is_failing() && peer.addresses.contains(&to));
                self.dial(
                    id,
                    to,
                    Owner::Native,
                    if redials { SMALL_SEGMENT } else { SEGMENT },
                    out,
                    now,
                );
            }
            Effect::Send(id, bytes) => self.connections.send(id, bytes, None, out),
            Effect::Close(id) => self.connections.close(id, out, now),
            Effect::Save(session, id) => self.reports.push(Report::Save(session, id)),
            Effect::Done(completion) => self.reports.push(Report::Done(completion)),
            // A single command keeps no log of peers coming and going.
            Effect::Notice(Notice::Event(_)) if !node.is_daemon => {}
            Effect::Notice(notice) => node.tell(notice, now),
        }
    }

    fn on_event(&mut self, event: Event, node: &mut Node, out: &mut Output, now: Instant) {
        match event {
            Event::Dial(id, to) => self.dial(id, to, Owner::Bridge, SEGMENT, out, now),
            Event::Send(id, bytes, deadline) => {
                self.connections.send(id, bytes, Some(deadline), out)
            }
            Event::Close(id) => self.connections.close(id, out, now),
            Event::Post(post) => out.run(Job::Post(post)),
            Event::Finished(ticket, error) => {
                self.reports.push(Report::Done(Completion { ticket, native: false, error }));
            }
            Event::Caller(peer, bytes) => {
                let is_upstream = scope(&peer) != 0 && !self.natives.just_heard(peer.ip(), now);
                if is_upstream {
                    self.natives.forget(peer.ip());
                }
                self.bridge(node, now, |bridge, local| {
                    bridge.called_by(peer, bytes, is_upstream, local)
                });
            }
            Event::Merged(id, peer, report) => {
                node.note_skipped(&id, &peer, report, now);
            }
            Event::Notice(notice) => node.tell(notice, now),
        }
    }
}
