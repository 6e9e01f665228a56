//! Links that lose, delay and reorder packets, and as much of TCP as decides when bytes arrive:
//! the handshake, segments in order, and retransmission with back-off. Windows are not modelled.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6};

use rand::RngExt;
use shared_state::internals::codec::address::scope;
use shared_state::internals::engine::{Id, Input};
use shared_state::internals::error::{Error, exit};
use shared_state::internals::sync::PORT;

use super::{Event, Sim};
use crate::backend::Conditions;
use crate::data::Millis;
use crate::scenario::Program;

/// Ethernet and IPv6 with UDP, and with TCP and its timestamps.
const UDP_HEADERS: usize = 62;
const TCP_HEADERS: usize = 86;
/// What the timestamps take of each segment.
const TIMESTAMPS: usize = 12;
/// Linux's first retransmission time-outs, its longest, and when it gives up.
const SYN_TIMEOUT: Millis = 1000;
const DATA_TIMEOUT: Millis = 200;
const LONGEST_TIMEOUT: Millis = 120_000;
const RETRIES: u32 = 8;

/// One node's side of a link.
#[derive(Clone, Default)]
pub struct End {
    pub conditions: Conditions,
    /// When it has sent all that it was given, in milliseconds.
    free_at: f64,
}

pub struct Link {
    /// In the topology's order.
    pub nodes: Vec<usize>,
    pub ends: BTreeMap<usize, End>,
    pub cloud: bool,
    pub bytes: u64,
    /// Nothing passes once it has carried so many.
    pub fails_at: Option<u64>,
}

pub enum Segment {
    Syn,
    Data(Vec<u8>),
    Fin,
    Reset,
}

/// A connection, and which of its two sides: 0 for the dialler's.
pub type Socket = (u64, usize);

#[derive(Default)]
struct Side {
    node: usize,
    /// The run of the node's program, and its name for the connection. A model has no name for it.
    owner: Option<(u64, Option<Id>)>,
    queue: VecDeque<Segment>,
    closed: bool,
    /// Retransmissions in a row. While there are any, a timer is set.
    retries: u32,
    /// When the last segment sent arrives, which the next one cannot overtake.
    arrival: Millis,
}

pub struct Connection {
    link: usize,
    /// The most bytes of data in a segment, which the dialler sets for both sides.
    segment: usize,
    /// Whether the other side has taken it.
    accepted: bool,
    sides: [Side; 2],
}

/// The link-local address of a node, as it is seen on a link.
pub fn address(node: usize, link: usize) -> SocketAddr {
    let ip = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, node as u16 + 1);
    SocketAddrV6::new(ip, PORT, 0, link as u32 + 1).into()
}

/// The node and the link of an [`address`].
pub fn locate(address: SocketAddr) -> Option<(usize, usize)> {
    let SocketAddr::V6(address) = address else { return None };
    let node = usize::from(address.ip().segments()[7]).checked_sub(1)?;
    Some((node, (address.scope_id() as usize).checked_sub(1)?))
}

pub fn refusal() -> Error {
    Error::new(exit::REFUSED, "the connection was refused")
}

impl Sim {
    pub(super) fn node_at(&self, socket: Socket) -> Option<usize> {
        self.connections.get(&socket.0).map(|connection| connection.sides[socket.1].node)
    }

    /// Whether packets from one node can reach another at all.
    pub(super) fn passable(&self, link: usize, from: usize, to: usize) -> bool {
        let open = |node| {
            let conditions = self.links[link].ends.get(&node).map(|end| end.conditions);
            conditions.filter(|c| !c.cut && !c.unplugged && self.routers[node].on)
        };
        open(from).is_some_and(|conditions| conditions.loss < 100)
            && open(to).is_some()
            && self.links[link].fails_at.is_none_or(|most| self.links[link].bytes <= most)
    }

    pub(super) fn count(&mut self, link: usize, from: usize, to: Option<usize>, bytes: usize) {
        self.links[link].bytes += bytes as u64;
        let counts = self.flows.entry((link, from, to)).or_default();
        *counts = [counts[0] + bytes as u64, counts[1] + 1];
    }

    /// Puts a packet on a link, and returns when it would arrive.
    fn emit(
        &mut self,
        link: usize,
        from: usize,
        to: Option<usize>,
        bytes: usize,
    ) -> (Millis, Conditions) {
        self.count(link, from, to, bytes);
        let end = self.links[link].ends.entry(from).or_default();
        let conditions = end.conditions;
        let airtime = match conditions.kbit {
            0 => 0.0,
            kbit => bytes as f64 * 8.0 / f64::from(kbit),
        };
        end.free_at = end.free_at.max(self.now as f64) + airtime;
        let delay =
            conditions.delay_ms.saturating_add(self.random.random_range(0..=conditions.jitter_ms));
        (end.free_at as Millis + 1 + Millis::from(delay), conditions)
    }

    fn lost(&mut self, percent: u8) -> bool {
        percent > 0 && self.random.random_range(0..100) < percent
    }

    /// Sends a datagram to one node, or to all on a link.
    pub(super) fn send_datagram(&mut self, from: usize, to: SocketAddr, bytes: &[u8]) {
        let (to, link) = match locate(to) {
            _ if to.ip().is_multicast() => (None, scope(&to) as usize - 1),
            Some((node, link)) if self.ports[from].contains(&link) => (Some(node), link),
            _ => return,
        };
        let (at, conditions) = self.emit(link, from, to, UDP_HEADERS + bytes.len());
        let receivers = to.map_or_else(|| self.links[link].nodes.clone(), |to| vec![to]);
        let fits = conditions.mtu == 0 || UDP_HEADERS + bytes.len() <= conditions.mtu.into();
        for node in receivers.into_iter().filter(|node| *node != from && fits) {
            let multicast_loss = if to.is_none() { conditions.multicast_loss } else { 0 };
            if self.passable(link, from, node)
                && !self.lost(conditions.loss)
                && !self.lost(multicast_loss)
            {
                let (from, bytes) = (address(from, link), bytes.to_vec());
                self.schedule(at, Event::Datagram { node, from, bytes });
            }
        }
    }

    /// Returns none if there is no way to the address.
    pub(super) fn connect(
        &mut self,
        node: usize,
        id: Option<Id>,
        to: SocketAddr,
        segment: u32,
    ) -> Option<Socket> {
        let is_there = |(other, link): &(usize, usize)| {
            self.ports[node].contains(link) && self.links[*link].ends.contains_key(other)
        };
        let (other, link) = locate(to).filter(is_there)?;
        let owner = Some((self.routers[node].run, id));
        let sides =
            [Side { node, owner, ..Side::default() }, Side { node: other, ..Side::default() }];
        self.serial += 1;
        let (socket, segment) = ((self.serial, 0), segment as usize - TIMESTAMPS);
        self.connections.insert(socket.0, Connection { link, segment, accepted: false, sides });
        self.send(socket, Segment::Syn);
        Some(socket)
    }

    pub(super) fn send(&mut self, socket: Socket, segment: Segment) {
        let Some(connection) = self.connections.get_mut(&socket.0) else { return };
        let side = &mut connection.sides[socket.1];
        match segment {
            Segment::Data(bytes) => {
                side.queue.extend(
                    bytes.chunks(connection.segment).map(|part| Segment::Data(part.into())),
                );
            }
            // Closing a connection that never opened only ends the attempt.
            Segment::Fin if matches!(side.queue.front(), Some(Segment::Syn)) => {
                self.connections.remove(&socket.0);
                return;
            }
            segment => {
                side.closed |= !matches!(segment, Segment::Syn);
                side.queue.push_back(segment);
            }
        }
        if side.retries == 0 {
            self.transmit(socket);
        }
    }

    /// Drops what is queued, and resets the connection.
    pub(super) fn abort(&mut self, socket: Socket) {
        if let Some(connection) = self.connections.get_mut(&socket.0) {
            connection.sides[socket.1].queue.clear();
        }
        self.send(socket, Segment::Reset);
    }

    /// Sends what is queued, up to the first segment that is lost.
    pub(super) fn transmit(&mut self, socket: Socket) {
        let Some(mut connection) = self.connections.remove(&socket.0) else { return };
        let (link, to) = (connection.link, connection.sides[1 - socket.1].node);
        let side = &mut connection.sides[socket.1];
        let (from, mut delivered) = (side.node, 0);
        let router = &self.routers[from];
        if !router.on || side.retries > RETRIES {
            side.queue.clear();
        }
        while let Some(segment) = side.queue.front() {
            let is_syn = matches!(segment, Segment::Syn);
            let length = if let Segment::Data(bytes) = segment { bytes.len() } else { 0 };
            let (mut at, conditions) = self.emit(link, from, Some(to), TCP_HEADERS + length);
            let mut passes = self.passable(link, from, to) && self.passable(link, to, from);
            passes &= conditions.mtu == 0 || TCP_HEADERS + length <= conditions.mtu.into();
            passes &= !self.lost(conditions.loss);
            // Every second segment is acknowledged. Only a SYN waits for its answer.
            if passes && (is_syn || delivered % 2 == 0) {
                let (answered, back) = self.emit(link, to, Some(from), TCP_HEADERS);
                passes = !(is_syn && self.lost(back.loss));
                at += if is_syn {
                    answered - self.now + Millis::from(conditions.delay_ms)
                } else {
                    0
                };
            }
            if !passes {
                let first = if is_syn { SYN_TIMEOUT } else { DATA_TIMEOUT };
                let timeout = (first << side.retries).min(LONGEST_TIMEOUT);
                side.retries += 1;
                self.schedule(at + timeout, Event::Retransmit(socket));
                break;
            }
            (side.retries, side.arrival, delivered) = (0, side.arrival.max(at), delivered + 1);
            if let Some(segment) = side.queue.pop_front() {
                self.schedule(side.arrival, Event::Segment((socket.0, 1 - socket.1), segment));
            }
        }
        self.connections.insert(socket.0, connection);
    }

    /// Hands a segment to the program that owns `socket`, if it is still there.
    pub(super) fn deliver(&mut self, socket: Socket, segment: Segment) {
        let Some(connection) = self.connections.get_mut(&socket.0) else { return };
        let [from, to] = [1 - socket.1, socket.1]
            .map(|side| address(connection.sides[side].node, connection.link));
        let side = &mut connection.sides[socket.1];
        let (node, router) = (side.node, &mut self.routers[side.node]);
        let listens = router.on
            && !router.firewall
            && router.model.as_ref().is_none_or(|model| model.program == Program::Cpp);
        if matches!(segment, Segment::Syn) && listens {
            let id = router.daemon.as_mut().map(|daemon| {
                let id = daemon.engine.fresh_id();
                daemon.sockets.insert(id, socket);
                id
            });
            (side.owner, connection.accepted) = (Some((router.run, id)), true);
        }
        let Some((_, id)) = side.owner.filter(|(run, _)| *run == router.run && !side.closed) else {
            match segment {
                Segment::Syn | Segment::Data(_) => self.send(socket, Segment::Reset),
                Segment::Fin | Segment::Reset => drop(self.connections.remove(&socket.0)),
            }
            return;
        };
        let Some(id) = id else { return self.deliver_to_model(node, socket, segment) };
        let error = match segment {
            Segment::Syn => return self.feed(node, Input::Accepted(id, from, to.ip())),
            Segment::Data(bytes) => return self.feed(node, Input::Bytes(id, &bytes)),
            Segment::Fin => None,
            Segment::Reset if connection.accepted => Some(Error::protocol("it was reset")),
            Segment::Reset => Some(refusal()),
        };
        let unasked = !connection.accepted && !self.is_confirming(node);
        let restarts = locate(from).map_or(0, |(peer, _)| self.routers[peer].run);
        let router = &mut self.routers[node];
        if let Some(daemon) = &mut router.daemon {
            daemon.sockets.remove(&id);
            if unasked {
                daemon.conduct.refused(from, restarts, router.clock.read(self.now));
            }
        }
        self.send(socket, Segment::Fin);
        self.feed(node, Input::Closed(id, error));
    }

    /// Drops what a node that lost power had yet to send.
    pub(super) fn forget_queues(&mut self, node: usize) {
        let sides = self.connections.values_mut().flat_map(|connection| &mut connection.sides);
        sides
            .filter(|side| side.node == node)
            .for_each(|side| (side.queue, side.retries) = Default::default());
    }
}
