//! Which hosts may run upstream's programs, and which type to offer to which of them next.

use std::net::{IpAddr, SocketAddr};

use super::TRANSPORTS;
use crate::entry::TypeId;
use crate::error::{Error, exit};
use crate::time::{Duration, Instant};

/// The most hosts that are kept track of.
const MAX_HOSTS: usize = 64;
/// The most peers that are offered state in each protocol.
const MAX_ACTIVE: usize = 6;
/// A host that has given no sign for this long is forgotten.
const ABSENCE: Duration = Duration::from_mins(60);
/// The base and the limit of the pause after failures, for a peer that has answered before. The pause
/// doubles with each failure, including the first.
const PEER_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PEER_PAUSE: Duration = Duration::from_mins(10);
/// A host that has never answered is most likely a phone, so its pause grows fourfold with each failure.
const HOST_PAUSE: Duration = Duration::from_secs(4);
const LONGEST_HOST_PAUSE: Duration = Duration::from_mins(12 * 60);

/// One of upstream's two programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// `shared-state-async`, over TCP.
    Cpp,
    /// `shared-state`, over HTTP.
    Lua,
}

impl Program {
    /// Both programs.
    pub const ALL: [Self; 2] = [Self::Cpp, Self::Lua];

    /// The program's name in messages.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cpp => "C++",
            Self::Lua => "Lua",
        }
    }
}

/// How one protocol fares with one host.
#[derive(Default)]
pub struct Contact {
    /// When an exchange last succeeded.
    pub heard: Option<Instant>,
    /// Why the last exchange failed, if it did.
    pub error: Option<String>,
    /// The bytes received from the host, and sent to it.
    pub bytes: (u64, u64),
    failures: u32,
    paused_until: Instant,
    /// The types that are yet to be offered to the host. A C++ server takes one connection at a time, so
    /// types go one after another.
    queue: Vec<TypeId>,
    busy: bool,
}

impl Contact {
    fn works(&self) -> bool {
        self.heard.is_some() && self.failures == 0
    }

    fn owe(&mut self, id: &TypeId) {
        if !self.queue.contains(id) {
            self.queue.push(id.clone());
        }
    }

    fn due(&self) -> Option<Instant> {
        (!self.busy && !self.queue.is_empty()).then_some(self.paused_until)
    }
}

/// A host that is not known to speak the native protocol.
pub struct Host {
    /// Where its C++ program would listen.
    pub address: SocketAddr,
    /// One contact for each [`Program`].
    pub contacts: [Contact; 2],
    seen: Instant,
}

/// All the hosts that are not known to speak the native protocol.
#[derive(Default)]
pub struct Neighbours {
    /// The writes that the Lua peers hold.
    pub holdings: super::lua::Holdings,
    /// The hosts.
    pub hosts: Vec<Host>,
    refusal_logged: bool,
}

impl Neighbours {
    /// Each program that has answered, with the address of its host.
    pub fn heard(&self) -> impl Iterator<Item = (SocketAddr, Program, &Contact)> {
        let contacts = self.hosts.iter().flat_map(|host| {
            Program::ALL
                .into_iter()
                .zip(&host.contacts)
                .map(|(program, contact)| (host.address, program, contact))
        });
        contacts.filter(|(.., contact)| TRANSPORTS && contact.heard.is_some())
    }

    fn contact(&mut self, ip: IpAddr, program: Program) -> Option<&mut Contact> {
        let host = self.hosts.iter_mut().find(|host| host.address.ip() == ip)?;
        Some(&mut host.contacts[program as usize])
    }

    /// Forgets the hosts that have neither shown in a scan nor answered for long.
    pub fn expire(&mut self, now: Instant) {
        self.hosts.retain(|host| {
            let heard = host.contacts.iter().filter_map(|contact| contact.heard);
            now - heard.fold(host.seen, Instant::max) < ABSENCE
        });
    }

    /// Notes that a host is there, and returns whether it is new.
    pub fn sight(&mut self, address: SocketAddr, now: Instant) -> bool {
        if let Some(host) = self.hosts.iter_mut().find(|host| host.address.ip() == address.ip()) {
            host.seen = now;
            host.address = address;
            return false;
        }
        if self.hosts.len() >= MAX_HOSTS {
            let mute = |host: &Host| host.contacts.iter().all(|contact| contact.heard.is_none());
            let Some(index) = self.hosts.iter().position(mute) else { return false };
            self.hosts.remove(index);
        }
        self.hosts.push(Host { address, contacts: Default::default(), seen: now });
        true
    }

    /// The hosts that are offered state in a protocol: a few that speak it, and those that may.
    fn chosen(&mut self, program: Program) -> impl Iterator<Item = (SocketAddr, &mut Contact)> {
        let mut active = 0;
        self.hosts.iter_mut().map_while(move |host| {
            let (contact, has_room) = (&mut host.contacts[program as usize], active < MAX_ACTIVE);
            active += usize::from(contact.works());
            has_room.then_some((host.address, contact))
        })
    }

    /// The hosts to try a protocol with now.
    pub fn ready(&mut self, program: Program, now: Instant) -> Vec<SocketAddr> {
        let ready = self.chosen(program).filter(|(_, contact)| contact.paused_until <= now);
        ready.map(|(address, _)| address).collect()
    }

    /// Queues a type for the chosen hosts, or `only` for one of them.
    pub fn offer(&mut self, program: Program, id: &TypeId, only: Option<IpAddr>) {
        for (address, contact) in self.chosen(program) {
            if only.is_none_or(|ip| ip == address.ip()) {
                contact.owe(id);
            }
        }
    }

    /// The next exchange to start. Its end has to be reported to [`Neighbours::finished`].
    pub fn take_due(&mut self, program: Program, now: Instant) -> Option<(SocketAddr, TypeId)> {
        self.hosts.iter_mut().find_map(|host| {
            let contact = &mut host.contacts[program as usize];
            contact.due().filter(|due| *due <= now)?;
            contact.busy = true;
            Some((host.address, contact.queue.remove(0)))
        })
    }

    /// When [`Neighbours::take_due`] next has an exchange, which is when a host's pause ends.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.hosts.iter().flat_map(|host| &host.contacts).filter_map(Contact::due).min()
    }

    /// Counts the bytes of an exchange.
    pub fn count(&mut self, ip: IpAddr, program: Program, (received, sent): (u64, u64)) {
        if let Some(contact) = self.contact(ip, program) {
            contact.bytes = (contact.bytes.0 + received, contact.bytes.1 + sent);
        }
    }

    /// Lets the host's queue go on after an exchange that was due. A type that did
    /// not get through is owed `again`.
    pub fn finished(&mut self, ip: IpAddr, program: Program, again: Option<&TypeId>) {
        if let Some(contact) = self.contact(ip, program) {
            contact.busy = false;
            if let Some(id) = again {
                contact.owe(id);
            }
        }
    }

    /// Takes the outcome of any exchange, and returns a line for the log if it is news.
    pub fn learn(
        &mut self,
        ip: IpAddr,
        program: Program,
        error: Option<&Error>,
        now: Instant,
    ) -> Option<String> {
        let contact = self.contact(ip, program)?;
        let worked = contact.works();
        let name = program.as_str();
        // A peer that lacks a type has still shown that it speaks the protocol.
        let error = error.filter(|error| error.code != exit::UNREGISTERED);
        contact.error = error.map(|error| error.message.clone());
        let Some(error) = error else {
            contact.heard = Some(now);
            contact.failures = 0;
            contact.paused_until = now;
            return (!worked).then(|| format!("{name} peer found at {ip}"));
        };
        // Exchanges that ran side by side count as one failure.
        if now < contact.paused_until {
            return None;
        }
        contact.failures += 1;
        let pause = match contact.heard {
            Some(_) => PEER_PAUSE.doubled(contact.failures, LONGEST_PEER_PAUSE),
            None => HOST_PAUSE.doubled(2 * contact.failures.min(8), LONGEST_HOST_PAUSE),
        };
        contact.paused_until = now + pause;
        let cause = &error.message;
        if worked || (contact.failures == 1 && error.code == exit::PROTOCOL) {
            return Some(format!("cannot sync with {ip} as a {name} peer: {cause}"));
        }
        (contact.heard.is_none() && !std::mem::replace(&mut self.refusal_logged, true)).then(|| {
            format!(
                "{ip} is no {name} peer ({cause}); such hosts are seldom tried again, in silence"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::Kind;

    fn at(millis: i64) -> Instant {
        Instant::from_millis(millis)
    }

    fn host(number: u8) -> SocketAddr {
        ([192, 0, 2, number], 3490).into()
    }

    fn id() -> TypeId {
        TypeId::new(Kind::Expiring, "t").unwrap()
    }

    fn refused() -> Error {
        Error::new(exit::REFUSED, "refused")
    }

    #[test]
    fn a_host_that_always_refuses_is_tried_eight_times_a_day_and_logged_once() {
        let (mut neighbours, mut tries, mut lines) = (Neighbours::default(), 0, 0);
        for now in (0..24 * 3600).map(|second| at(second * 1000)) {
            neighbours.sight(host(1), now);
            neighbours.offer(Program::Lua, &id(), None);
            if let Some((address, id)) = neighbours.take_due(Program::Lua, now) {
                neighbours.finished(address.ip(), Program::Lua, Some(&id));
                let line = neighbours.learn(address.ip(), Program::Lua, Some(&refused()), now);
                tries += 1;
                lines += usize::from(line.is_some());
            }
        }
        assert_eq!((tries, lines), (8, 1));
    }

    #[test]
    fn exchanges_that_fail_together_lengthen_the_pause_once() {
        let mut neighbours = Neighbours::default();
        neighbours.sight(host(1), at(0));
        for _ in 0..6 {
            neighbours.learn(host(1).ip(), Program::Lua, Some(&refused()), at(0));
        }
        assert_eq!(neighbours.ready(Program::Lua, at(15_000)), []);
        assert_eq!(neighbours.ready(Program::Lua, at(16_000)), [host(1)]);
    }

    #[test]
    fn only_a_few_of_many_peers_are_offered_state() {
        let mut neighbours = Neighbours::default();
        for address in (1..=30).map(host) {
            neighbours.sight(address, at(0));
            neighbours.learn(address.ip(), Program::Cpp, None, at(0));
        }
        assert_eq!(neighbours.ready(Program::Cpp, at(0)).len(), MAX_ACTIVE);
    }

    #[test]
    fn a_host_is_forgotten_an_hour_after_its_last_sign() {
        let mut neighbours = Neighbours::default();
        neighbours.sight(host(1), at(0));
        neighbours.sight(host(2), at(0));
        neighbours.learn(host(2).ip(), Program::Cpp, None, at(1));
        neighbours.expire(at(0) + ABSENCE);
        assert_eq!(neighbours.ready(Program::Cpp, at(0) + ABSENCE), [host(2)]);
    }
}
