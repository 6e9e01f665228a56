//! The commands that wait for peers: `sync`, `discover`, and each round of `--wait`. The peers of a command
//! are tried side by side.

use std::net::SocketAddr;

use super::io::Id;
use super::network::Network;
use super::output::Output;
use super::scan::Scan;
use crate::codec::address;
use crate::config::Access;
use crate::control::{Dialect, PeerCommand, Response, Status, Target};
use crate::entry::TypeId;
use crate::error::{Error, Result, exit};
use crate::node::Node;
use crate::node::commands::chores;
use crate::sync::{Completion, OneShot};
use crate::time::Instant;
use crate::upstream::exchange::Call;
use crate::upstream::lua::url;
use crate::upstream::neighbours::Program;
use crate::upstream::{TRANSPORTS, exchange};

/// The most peers that one command may name.
const MAX_NAMED: usize = 64;
/// Each attempt takes a descriptor, and all commands share this many.
const SHARED_ATTEMPTS: usize = 64;
/// Each command may always have this many attempts, so that one with frozen peers does not hold up the
/// next.
const OWN_ATTEMPTS: usize = 4;

/// A peer that has yet to be tried.
struct Candidate {
    /// An address or a URL.
    text: String,
    /// The program that it is known to run, if that is one of upstream's.
    program: Option<Program>,
}

/// A command that is being served.
struct Running {
    client: Id,
    command: PeerCommand,
    /// The peers still to try, last first. It is `None` while the command waits for a scan.
    untried: Option<Vec<Candidate>>,
    deadline: Option<Instant>,
    succeeded: bool,
    failures: Vec<Error>,
}

/// One type being exchanged with one peer.
struct Attempt {
    ticket: u64,
    client: Id,
    /// The peer as the user wrote it. Only a peer that the user named can make `sync` fail.
    named: Option<String>,
    /// Where one of upstream's protocols may be tried, if the native one fails.
    fallback: Option<SocketAddr>,
}

#[derive(Default)]
pub struct Syncs {
    commands: Vec<Running>,
    attempts: Vec<Attempt>,
}

impl Syncs {
    pub fn next_deadline(&self) -> Option<Instant> {
        self.commands.iter().filter_map(|command| command.deadline).min()
    }

    pub fn start(
        &mut self,
        client: Id,
        command: PeerCommand,
        scan: &mut Scan,
        node: &mut Node,
        out: &mut Output,
        now: Instant,
    ) -> Result<()> {
        node.catch_up(now);
        let mut running = Running {
            client,
            command,
            untried: None,
            deadline: None,
            succeeded: false,
            failures: Vec::new(),
        };
        if let Some(of) = running.target() {
            node.settings.admit(of)?;
            chores::note_lua_use(&*node.machine, of);
        }
        if running.named_peers().len() > MAX_NAMED {
            return Err(Error::new(exit::USAGE, format!("name at most {MAX_NAMED} peers")));
        }
        for peer in running.named_peers().iter().filter(|peer| !url::is_url(peer)) {
            address::parse(&*node.machine, peer, 0)?;
        }
        // Crontabs call `sync` every few minutes, and a scan makes every host of a link answer.
        let is_routine =
            matches!(running.command, PeerCommand::Sync { .. }) && scan.is_kept_up(node);
        if running.needs_scan(node.is_daemon) && !is_routine {
            scan.start_if_stale(node, out, now);
        }
        if let PeerCommand::Confirm { of, within } = &running.command {
            node.republish_now(Some(&of.id), now);
            running.deadline = Some(now + *within);
        }
        self.commands.push(running);
        Ok(())
    }

    /// Ends the work for a command whose connection is gone.
    pub fn abandon(&mut self, client: Id, now: Instant) {
        for command in self.commands.iter_mut().filter(|command| command.client == client) {
            command.deadline = Some(now);
        }
    }

    /// Tries more peers, and answers the commands that are done.
    pub fn advance(
        &mut self,
        network: &mut Network,
        scan: &Scan,
        node: &mut Node,
        out: &mut Output,
        now: Instant,
    ) {
        for index in (0..self.commands.len()).rev() {
            let running = &mut self.commands[index];
            let is_late = running.deadline.is_some_and(|deadline| deadline <= now);
            if running.untried.is_none()
                && !is_late
                && running.needs_scan(node.is_daemon)
                && scan.is_running()
            {
                continue;
            }
            if !is_late && let Some(of) = running.target().cloned() {
                if running.untried.is_none() {
                    running.untried = Some(running.candidates(&of, network, node, now));
                }
                self.try_peers(index, &of.id, network, node, now);
            }
            let running = &self.commands[index];
            let is_confirmed = running.confirms() && running.succeeded;
            let tickets: Vec<u64> = self.tickets(running.client).collect();
            if !(is_confirmed || is_late || tickets.is_empty()) {
                continue;
            }
            let mut running = self.commands.remove(index);
            if !is_confirmed && !tickets.is_empty() {
                for ticket in tickets {
                    node.protocol.cancel_one_shot(ticket, now);
                }
                running
                    .failures
                    .push(Error::new(exit::TIMED_OUT, "a peer that did not answer in time"));
            }
            out.answer(running.client, running.response(scan, node));
        }
    }

    /// Takes the result of an attempt. A failed native attempt may be retried in one of upstream's
    /// protocols.
    pub fn finished(
        &mut self,
        done: Completion,
        network: &mut Network,
        node: &mut Node,
        now: Instant,
    ) {
        let Some(index) = self.attempts.iter().position(|attempt| attempt.ticket == done.ticket)
        else {
            return;
        };
        let attempt = &mut self.attempts[index];
        let running = self.commands.iter_mut().find(|command| command.client == attempt.client);
        if speaks_upstream(node)
            && let (Some(address), Some(error), false) =
                (attempt.fallback.take(), &done.error, done.native)
            && !network.natives.contains(address.ip(), now)
            && let Some(of) = running.as_ref().and_then(|running| running.target())
            && let Some(program) = exchange::fallback(of.dialect, error)
        {
            let call = Call {
                ticket: Some(done.ticket),
                id: of.id.clone(),
                program,
                address: Some(address),
                url: None,
            };
            return network.bridge(node, now, |bridge, local| bridge.call(call, local));
        }
        match (running, done.error, self.attempts.remove(index).named) {
            (Some(running), None, _) => running.succeeded = true,
            (Some(running), Some(error), Some(peer)) => running.failures.push(error.about(&peer)),
            _ => {}
        }
    }

    fn tickets(&self, client: Id) -> impl Iterator<Item = u64> {
        self.attempts
            .iter()
            .filter(move |attempt| attempt.client == client)
            .map(|attempt| attempt.ticket)
    }

    /// Tries as many more of a command's peers as there are descriptors for.
    fn try_peers(
        &mut self,
        index: usize,
        id: &TypeId,
        network: &mut Network,
        node: &mut Node,
        now: Instant,
    ) {
        let running = &self.commands[index];
        let client = running.client;
        let confirm = running.confirms();
        let is_named = !running.named_peers().is_empty();
        let port = node.settings.options().port;
        while (self.attempts.len() < SHARED_ATTEMPTS || self.tickets(client).count() < OWN_ATTEMPTS)
            && let Some(Candidate { text, program }) =
                self.commands[index].untried.as_mut().and_then(Vec::pop)
        {
            let is_url = url::is_url(&text);
            let address = if is_url {
                url::host_on(&*node.machine, &text, port)
            } else {
                address::parse(&*node.machine, &text, port)
            };
            let at = address.clone().ok();
            let is_native = at.is_some_and(|at| network.natives.contains(at.ip(), now));
            let is_lua = is_url && speaks_upstream(node) && !is_native;
            let program = program.or(is_lua.then_some(Program::Lua));
            let ticket = node.protocol.fresh_id();
            let fallback = at.filter(|_| is_named && !confirm && program.is_none());
            self.attempts.push(Attempt {
                ticket,
                client,
                named: (is_named || confirm).then(|| text.clone()),
                fallback,
            });
            match (program, address) {
                (Some(program), _) => {
                    let call = Call {
                        ticket: Some(ticket),
                        id: id.clone(),
                        program,
                        address: at,
                        url: is_url.then_some(text),
                    };
                    network.bridge(node, now, |bridge, local| bridge.call(call, local));
                }
                (None, Ok(address)) => node.protocol.start_one_shot(
                    address,
                    OneShot { ticket, id: id.clone(), confirm },
                    &node.state,
                    now,
                ),
                (None, Err(error)) => self.finished(
                    Completion { ticket, native: true, error: Some(error) },
                    network,
                    node,
                    now,
                ),
            }
        }
    }
}

fn speaks_upstream(node: &Node) -> bool {
    TRANSPORTS && node.upstream_access() != Access::Off
}

impl Running {
    fn target(&self) -> Option<&Target> {
        match &self.command {
            PeerCommand::Sync { of, .. } | PeerCommand::Confirm { of, .. } => Some(of),
            PeerCommand::Discover { .. } => None,
        }
    }

    fn named_peers(&self) -> &[String] {
        if let PeerCommand::Sync { peers, .. } = &self.command { peers } else { &[] }
    }

    fn confirms(&self) -> bool {
        matches!(self.command, PeerCommand::Confirm { .. })
    }

    /// Whether the command goes to the neighbours, and has to know them as they are now.
    fn needs_scan(&self, is_daemon: bool) -> bool {
        match &self.command {
            PeerCommand::Sync { peers, .. } => peers.is_empty(),
            PeerCommand::Confirm { .. } => !is_daemon,
            // A scan waits for the helper, so the helper must not wait for the scan.
            PeerCommand::Discover { is_from_helper, .. } => !is_from_helper,
        }
    }

    /// The peers that the command names or, if it names none, the config's candidates and the neighbours.
    fn candidates(
        &self,
        of: &Target,
        network: &mut Network,
        node: &mut Node,
        now: Instant,
    ) -> Vec<Candidate> {
        let mut texts = self.named_peers().to_vec();
        let mut candidates = Vec::new();
        if texts.is_empty() {
            let native = if self.confirms() {
                let near = node.protocol.peers().iter().filter(|peer| peer.near);
                near.filter_map(|peer| peer.addresses.first().copied()).collect()
            } else {
                node.protocol.peers_to_sync(&node.state, now)
            };
            let options = node.settings.options();
            if !self.confirms() && of.dialect != Dialect::Async {
                texts.extend(options.candidates.iter().map(|base| url::below(base, &of.id)));
            }
            texts.extend(native.iter().map(SocketAddr::to_string));
            if !self.confirms() && speaks_upstream(node) {
                let program = exchange::program_of(of.dialect);
                let candidate =
                    |at: SocketAddr| Candidate { text: at.to_string(), program: Some(program) };
                network.bridge(node, now, |_, local| {
                    candidates.extend(local.neighbours_to_sync(program).into_iter().map(candidate))
                });
            }
        }
        candidates.extend(texts.into_iter().map(|text| Candidate { text, program: None }));
        candidates.reverse();
        candidates
    }

    fn response(&self, scan: &Scan, node: &Node) -> Response {
        let causes: Vec<&str> = self.failures.iter().map(|error| error.message.as_str()).collect();
        let mut response = Response::from(match (&self.command, self.failures.first()) {
            (PeerCommand::Discover { as_urls, .. }, _) => Ok(scan.list(*as_urls, node)),
            (PeerCommand::Confirm { .. }, _) if self.succeeded => Ok(String::new()),
            (_, Some(first)) => {
                Err(Error::new(first.code, format!("cannot sync with {}", causes.join("; "))))
            }
            (PeerCommand::Confirm { .. }, None) => {
                Err(Error::new(exit::REFUSED, "no native peer is known"))
            }
            (PeerCommand::Sync { .. }, None) => Ok(String::new()),
        });
        // Like upstream's commands, a command that relied on the discovery helper fails if the helper
        // failed.
        if let Some(fault) = &scan.fault
            && self.needs_scan(true)
            && response.error().is_none()
        {
            response.status = Status::Failed(Error::new(exit::FAILURE, fault));
        }
        response
    }
}
