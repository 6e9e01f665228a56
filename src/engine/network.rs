//! Passing datagrams and connections between the driver and the two that speak on them: the native
//! protocol, and the bridge to upstream peers.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use super::connections::{Connections, Owner};
use super::context::Context;
use super::io::{Action, Id, Job};
use super::natives::Natives;
use crate::error::{Error, Result};
use crate::notice::Notice;
use crate::route::SEGMENT;
use crate::state::{Change, Kind, TypeId};
use crate::sync::{Completion, Effect, GROUP, scope};
use crate::time::{Duration, Instant, earliest};
use crate::upstream::bridge::{Bridge, Event, Local};
use crate::upstream::{TRANSPORTS, cpp};

/// [`SEGMENT`] for IPv4's 576 bytes, to redial a peer whose last session failed.
const SMALL_SEGMENT: u32 = 536;
/// Accepting pauses this long when there is no descriptor to be had.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What concerns another part.
pub enum Report {
    /// A peer's session wants a multiwriter type on flash.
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
    /// The addresses that all routers have, and that therefore name none.
    shared: Vec<IpAddr>,
    pub natives: Natives,
    /// To be drained by the owner.
    pub reports: Vec<Report>,
}

impl Network {
    /// Calls on the bridge, in a build that has one.
    pub fn bridge(&mut self, cx: &mut Context, call: impl FnOnce(&mut Bridge, &mut Local<'_>)) {
        if TRANSPORTS {
            call(&mut self.bridge, &mut cx.service.for_bridge(&mut self.events, cx.now));
        }
    }

    pub fn accepts(&self) -> bool {
        self.accept_at.is_none()
    }

    pub fn is_shared(&self, ip: IpAddr) -> bool {
        self.shared.contains(&ip.to_canonical())
    }

    pub fn next_deadline(&self, cx: &Context) -> Option<Instant> {
        let offers = TRANSPORTS.then(|| self.bridge.next_deadline(&cx.service.neighbours));
        earliest(earliest(self.connections.next_deadline(), self.accept_at), offers.flatten())
    }

    pub fn surveyed(&mut self, shared: Vec<IpAddr>, cx: &mut Context) {
        self.shared = shared;
        self.bridge(cx, |bridge, local| bridge.plan_regular_offers(local));
    }

    pub fn changed(&mut self, changes: &[Change], cx: &mut Context) {
        self.bridge(cx, |bridge, local| bridge.changed(changes, local));
    }

    pub fn posted(&mut self, number: u64, answer: Result<Vec<u8>>, cx: &mut Context) {
        self.bridge(cx, |bridge, local| bridge.answered(number, answer, local));
    }

    fn heard_native(&mut self, ip: IpAddr, cx: &mut Context) {
        self.natives.note(ip, cx.now);
        self.bridge(cx, |_, local| local.neighbours.hosts.retain(|host| host.address.ip() != ip));
    }

    pub fn datagram(&mut self, from: SocketAddr, bytes: &[u8], cx: &mut Context) {
        let node = &mut cx.service.node;
        if !self.is_shared(from.ip())
            && (node.protocol.on_channel(bytes, from, &mut node.state, cx.now)
                || node.protocol.on_datagram(bytes, from, &node.state, cx.now))
        {
            self.heard_native(from.ip(), cx);
        }
    }

    pub fn accepted(&mut self, id: Id, from: SocketAddr, to: IpAddr, cx: &mut Context) {
        if self.is_shared(from.ip()) || self.is_shared(to) {
            return cx.actions.push(Action::Close(id));
        }
        let (descriptors, links) =
            (cx.service.machine.descriptors(), cx.service.node.protocol.links());
        while self.connections.is_full(descriptors, links) && self.evict(cx) {}
        self.connections.add(id, from, Owner::Unknown(Vec::new()), cx.now);
    }

    pub fn exhausted(&mut self, cx: &mut Context) {
        if !self.evict(cx) {
            self.accept_at = Some(cx.now + ACCEPT_PAUSE);
        }
    }

    fn evict(&mut self, cx: &mut Context) -> bool {
        let victim = self.connections.least_useful(&|id| cx.service.node.protocol.progress(id).0);
        victim.inspect(|id| self.end(*id, Error::protocol("there are too many connections"), cx));
        victim.is_some()
    }

    /// Takes bytes, if the connection is a peer's. Then those that hold too much memory go.
    pub fn received(&mut self, id: Id, bytes: &[u8], cx: &mut Context) {
        self.deliver(id, bytes, cx);
        while let Some(id) = self.connections.too_large(&|id| {
            cx.service.node.protocol.progress(id).1
                + if TRANSPORTS { self.bridge.buffered(id) } else { 0 }
        }) {
            self.end(id, Error::protocol("too much data is waiting"), cx);
        }
    }

    fn deliver(&mut self, id: Id, bytes: &[u8], cx: &mut Context) {
        let Some(connection) = self.connections.heard(id, cx.now) else { return };
        let (from, node) = (connection.peer, &mut cx.service.node);
        match &mut connection.owner {
            Owner::Unknown(first) => {
                first.extend_from_slice(bytes);
                if first.len() < cpp::VERSION_WORD.len() {
                    return;
                }
                let first = std::mem::take(first);
                if TRANSPORTS && first.starts_with(&cpp::VERSION_WORD) {
                    connection.owner = Owner::Bridge;
                    self.bridge(cx, |bridge, local| bridge.accept(id, from, local));
                } else {
                    (connection.owner, connection.deadline) = (Owner::Native, None);
                    node.protocol.on_accept(id, from, &node.state, cx.now);
                }
                self.deliver(id, &first, cx);
            }
            Owner::Native => {
                node.protocol.on_bytes(id, bytes, &mut node.state, cx.now);
                if node.protocol.progress(id).0 {
                    self.heard_native(from.ip(), cx);
                }
            }
            Owner::Bridge => self.bridge(cx, |bridge, local| bridge.received(id, bytes, local)),
            Owner::Closing => {}
        }
    }

    pub fn written(&mut self, id: Id, bytes: usize, cx: &mut Context) {
        self.connections.written(id, bytes, cx);
    }

    /// Tells the owner of a connection that it is gone. Without an error, the other end closed it.
    pub fn closed(&mut self, id: Id, error: Option<Error>, cx: &mut Context) {
        match self.connections.remove(id) {
            Some(Owner::Native) => cx.service.node.protocol.on_close(id, error, cx.now),
            Some(Owner::Bridge) => self.bridge(cx, |bridge, local| bridge.closed(id, error, local)),
            _ => {}
        }
    }

    fn end(&mut self, id: Id, error: Error, cx: &mut Context) {
        cx.actions.push(Action::Close(id));
        self.closed(id, Some(error), cx);
    }

    /// A stopped node resets the connections that are in the middle of a large frame, or the kernel
    /// would go on sending what its next start sends again.
    pub fn reset_bulk_senders(&self, cx: &mut Context) {
        let bulk =
            self.connections.ids().filter(|id| cx.service.node.protocol.is_sending_bulk(*id));
        cx.actions.extend(bulk.map(Action::Reset));
    }

    /// Runs the timers, and does what the two have asked for. Returns whether there was anything.
    pub fn advance(&mut self, cx: &mut Context) -> bool {
        self.accept_at.take_if(|at| *at <= cx.now);
        while let Some(id) = self.connections.overdue(cx.now) {
            self.end(id, Error::timed_out(), cx);
        }
        let stopping = cx.stopping;
        self.bridge(cx, |bridge, local| bridge.advance(stopping, local));
        let events = if TRANSPORTS { std::mem::take(&mut self.events) } else { Vec::new() };
        let effects = cx.service.node.advance(cx.now);
        let busy = !(events.is_empty() && effects.is_empty());
        events.into_iter().for_each(|event| self.on_event(event, cx));
        effects.into_iter().for_each(|effect| self.on_effect(effect, cx));
        busy
    }

    fn dial(&mut self, id: Id, to: SocketAddr, owner: Owner, segment: u32, cx: &mut Context) {
        self.connections.add(id, to, owner, cx.now);
        cx.actions.push(Action::Dial(id, to, segment));
    }

    fn on_effect(&mut self, effect: Effect, cx: &mut Context) {
        let node = &mut cx.service.node;
        match effect {
            Effect::Multicast(link, datagram) => {
                let to = SocketAddrV6::new(GROUP, cx.service.config.options.port, 0, link);
                cx.actions.push(Action::Datagram(to.into(), datagram));
            }
            Effect::Unicast(to, datagram) => cx.actions.push(Action::Datagram(to, datagram)),
            Effect::Connect(id, to) => {
                let mut peers = node.protocol.peers().iter();
                let redials = peers.any(|peer| peer.is_failing() && peer.addresses.contains(&to));
                self.dial(id, to, Owner::Native, if redials { SMALL_SEGMENT } else { SEGMENT }, cx);
            }
            Effect::Send(id, bytes) => self.connections.send(id, bytes, None, cx),
            Effect::Close(id) => self.connections.close(id, cx),
            Effect::Save(session, id) if id.kind() == Kind::Expiring => {
                let saved = node.store.flush_expiring(&mut node.state, cx.now);
                node.protocol.saved(session, saved.is_ok());
            }
            Effect::Save(session, id) => self.reports.push(Report::Save(session, id)),
            Effect::Done(completion) => self.reports.push(Report::Done(completion)),
            // A single command keeps no log of peers coming and going.
            Effect::Notice(Notice::Event(_)) if !cx.service.serving => {}
            Effect::Notice(notice) => cx.tell(notice),
        }
    }

    fn on_event(&mut self, event: Event, cx: &mut Context) {
        match event {
            Event::Dial(id, to) => self.dial(id, to, Owner::Bridge, SEGMENT, cx),
            Event::Send(id, bytes, deadline) => {
                self.connections.send(id, bytes, Some(deadline), cx)
            }
            Event::Close(id) => self.connections.close(id, cx),
            Event::Post(post) => cx.run(Job::Post(post)),
            Event::Finished(ticket, error) => {
                self.reports.push(Report::Done(Completion { ticket, native: false, error }));
            }
            Event::Caller(peer, bytes) => {
                let is_upstream = scope(&peer) != 0 && !self.natives.just_heard(peer.ip(), cx.now);
                if is_upstream {
                    self.natives.forget(peer.ip());
                }
                self.bridge(cx, |bridge, local| bridge.called_by(peer, bytes, is_upstream, local));
            }
            Event::Merged(id, peer, report) => {
                drop(cx.service.note_skipped(&id, &peer, report, cx.now))
            }
            Event::Notice(notice) => cx.tell(notice),
        }
    }
}
