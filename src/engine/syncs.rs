//! Commands that wait for the network: `sync`, `discover`, and each round of `--wait`. Peers are
//! tried side by side.

use std::net::SocketAddr;

use super::context::Context;
use super::io::Id;
use super::network::Network;
use super::scan::Scan;
use crate::config::{Access, address};
use crate::control::{Dialect, Op, Request, Response, Status};
use crate::error::{Error, Result, exit};
use crate::service::Service;
use crate::state::TypeId;
use crate::sync::{Completion, OneShot};
use crate::time::{Duration, Instant};
use crate::upstream::bridge::Call;
use crate::upstream::neighbours::Protocol;
use crate::upstream::{TRANSPORTS, bridge, url};

/// The most peers that one command may name.
const MAX_NAMED: usize = 64;
/// Each attempt takes a descriptor. All commands share so many, and each may always have the few
/// that follow, so that one with frozen peers does not hold up the next.
const SHARED_ATTEMPTS: usize = 64;
const OWN_ATTEMPTS: usize = 4;

/// A peer that is yet to be tried.
struct Target {
    /// An address or a URL.
    text: String,
    /// The protocol that it is known to speak, if that is not the native one.
    upstream: Option<Protocol>,
}

struct Command {
    client: Id,
    request: Request,
    /// Last first. None while it waits for a scan, before it knows whom to try.
    untried: Option<Vec<Target>>,
    deadline: Option<Instant>,
    succeeded: bool,
    failures: Vec<Error>,
}

/// One type being exchanged with one peer.
struct Attempt {
    ticket: u64,
    client: Id,
    /// How the user wrote the peer. Only such a peer can make `sync` fail.
    named: Option<String>,
    /// Where an upstream protocol may be tried, if the native one fails.
    fallback: Option<SocketAddr>,
}

#[derive(Default)]
pub struct Syncs {
    commands: Vec<Command>,
    attempts: Vec<Attempt>,
}

fn speaks_upstream(cx: &Context) -> bool {
    TRANSPORTS && cx.service.config.options.upstream != Access::Off
}

/// Those that a request names or, if none, the config's candidates and the neighbours.
fn targets(request: &Request, id: &TypeId, network: &mut Network, cx: &mut Context) -> Vec<Target> {
    let (mut texts, syncs) = (request.arguments.clone(), request.op == Op::Sync);
    let mut targets = Vec::new();
    if texts.is_empty() {
        if syncs && request.dialect != Dialect::Async {
            texts.extend(
                cx.service.config.options.candidates.iter().map(|base| url::below(base, id)),
            );
        }
        let near = cx.service.node.protocol.peers().iter().filter(|peer| peer.near);
        texts.extend(near.filter_map(|peer| Some(peer.addresses.first()?.to_string())));
        if syncs && speaks_upstream(cx) {
            let protocol = bridge::protocol_of(request.dialect);
            let target = |at: SocketAddr| Target { text: at.to_string(), upstream: Some(protocol) };
            network.bridge(cx, |_, local| {
                targets.extend(local.neighbours_to_sync(protocol).into_iter().map(target));
            });
        }
    }
    targets.extend(texts.into_iter().map(|text| Target { text, upstream: None }));
    targets.reverse();
    targets
}

/// Refuses a request that cannot begin.
pub fn check(request: &Request, service: &mut Service, now: Instant) -> Result<()> {
    service.catch_up(now);
    if request.op != Op::Discover {
        service.resolve(request)?;
    }
    if request.arguments.len() > MAX_NAMED {
        return Err(Error::new(exit::USAGE, format!("name at most {MAX_NAMED} peers")));
    }
    for peer in request.arguments.iter().filter(|peer| !url::is_url(peer)) {
        address::parse_on(&*service.machine, peer, 0)?;
    }
    Ok(())
}

impl Syncs {
    pub fn next_deadline(&self) -> Option<Instant> {
        self.commands.iter().filter_map(|command| command.deadline).min()
    }

    pub fn start(
        &mut self,
        client: Id,
        request: Request,
        scan: &mut Scan,
        cx: &mut Context,
    ) -> Result<()> {
        check(&request, &mut cx.service, cx.now)?;
        // Crontabs call `sync` every few minutes, and every host of a link answers an echo.
        let is_routine = request.op == Op::Sync && scan.is_kept_up(cx);
        if needs_scan(&request, cx) && !is_routine {
            scan.start_if_stale(cx);
        }
        if let (Op::Confirm, Ok(id)) = (request.op, request.id()) {
            cx.service.node.publish_deferred(Some(&id), cx.now);
        }
        let limited = request.op == Op::Confirm && request.ttl > 0;
        self.commands.push(Command {
            client,
            deadline: limited.then(|| cx.now + Duration::from_millis(request.ttl.into())),
            request,
            untried: None,
            succeeded: false,
            failures: Vec::new(),
        });
        Ok(())
    }

    /// Ends the work for a command that is gone.
    pub fn abandon(&mut self, client: Id, now: Instant) {
        for command in self.commands.iter_mut().filter(|command| command.client == client) {
            command.deadline = Some(now);
        }
    }

    fn tickets(&self, client: Id) -> impl Iterator<Item = u64> {
        self.attempts.iter().filter(move |attempt| attempt.client == client).map(|a| a.ticket)
    }

    /// Tries more peers, and answers the commands that are done.
    pub fn advance(&mut self, network: &mut Network, scan: &Scan, cx: &mut Context) {
        for index in (0..self.commands.len()).rev() {
            let Command { client, request, untried, deadline, .. } = &mut self.commands[index];
            let (client, late) = (*client, deadline.is_some_and(|deadline| deadline <= cx.now));
            if untried.is_none() && !late && needs_scan(request, cx) && scan.is_running() {
                continue;
            }
            if let (Ok(id), false) = (request.id(), late) {
                untried.get_or_insert_with(|| targets(request, &id, network, cx));
                self.try_peers(index, &id, network, cx);
            }
            let command = &self.commands[index];
            let confirmed = command.request.op == Op::Confirm && command.succeeded;
            let tickets: Vec<u64> = self.tickets(client).collect();
            if !(confirmed || late || tickets.is_empty()) {
                continue;
            }
            let mut command = self.commands.remove(index);
            if !confirmed && !tickets.is_empty() {
                let protocol = &mut cx.service.node.protocol;
                tickets.into_iter().for_each(|ticket| protocol.cancel_one_shot(ticket, cx.now));
                let text = "a peer that did not answer in time";
                command.failures.push(Error::new(exit::TIMED_OUT, text));
            }
            cx.answer(client, command.response(scan, cx));
        }
    }

    /// Tries as many more of a command's peers as there are descriptors for.
    fn try_peers(&mut self, index: usize, id: &TypeId, network: &mut Network, cx: &mut Context) {
        let Command { client, request, .. } = &self.commands[index];
        let (client, confirm) = (*client, request.op == Op::Confirm);
        let (is_named, port) = (!request.arguments.is_empty(), cx.service.config.options.port);
        while (self.attempts.len() < SHARED_ATTEMPTS || self.tickets(client).count() < OWN_ATTEMPTS)
            && let Some(target) = self.commands[index].untried.as_mut().and_then(Vec::pop)
        {
            let (Target { text, upstream }, machine) = (target, &*cx.service.machine);
            let is_url = url::is_url(&text);
            let address = match is_url {
                true => url::host_on(machine, &text, port),
                false => address::parse_on(machine, &text, port),
            };
            let at = address.clone().ok();
            let is_native = at.is_some_and(|at| network.natives.contains(at.ip(), cx.now));
            let lua = (is_url && speaks_upstream(cx) && !is_native).then_some(Protocol::Lua);
            let (ticket, upstream) = (cx.service.node.protocol.fresh_id(), upstream.or(lua));
            let fallback = at.filter(|_| is_named && !confirm && upstream.is_none());
            let named = (is_named || confirm).then(|| text.clone());
            self.attempts.push(Attempt { ticket, client, named, fallback });
            match (upstream, address) {
                (Some(protocol), _) => {
                    let (ticket, url) = (Some(ticket), is_url.then_some(text));
                    let call = Call { ticket, id: id.clone(), protocol, address: at, url };
                    network.bridge(cx, |bridge, local| bridge.call(call, local));
                }
                (None, Ok(address)) => {
                    let (node, request) =
                        (&mut cx.service.node, OneShot { ticket, id: id.clone(), confirm });
                    node.protocol.start_one_shot(address, request, &node.state, cx.now);
                }
                (None, Err(error)) => {
                    let error = Some(error);
                    self.finished(Completion { ticket, native: true, error }, network, cx);
                }
            }
        }
    }

    /// Takes the end of an attempt, or goes on with it in an upstream protocol.
    pub fn finished(&mut self, done: Completion, network: &mut Network, cx: &mut Context) {
        let Some(index) = self.attempts.iter().position(|a| a.ticket == done.ticket) else {
            return;
        };
        let attempt = &mut self.attempts[index];
        let command = self.commands.iter_mut().find(|command| command.client == attempt.client);
        if speaks_upstream(cx)
            && let (Some(address), Some(error), false) =
                (attempt.fallback.take(), &done.error, done.native)
            && !network.natives.contains(address.ip(), cx.now)
            && let Some(Command { request, .. }) = &command
            && let (Some(protocol), Ok(id)) =
                (bridge::fallback(request.dialect, error), request.id())
        {
            let (ticket, address) = (Some(done.ticket), Some(address));
            let call = Call { ticket, id, protocol, address, url: None };
            return network.bridge(cx, |bridge, local| bridge.call(call, local));
        }
        match (command, done.error, self.attempts.remove(index).named) {
            (Some(command), None, _) => command.succeeded = true,
            (Some(command), Some(error), Some(peer)) => command.failures.push(error.about(&peer)),
            _ => {}
        }
    }
}

/// Whether a request goes to the neighbours, and has to know them as they are now.
fn needs_scan(request: &Request, cx: &Context) -> bool {
    match request.op {
        // With `values`, it is a discovery helper that asks, and the scan waits for that helper.
        Op::Discover if request.values => false,
        Op::Confirm if cx.service.serving => false,
        _ => request.arguments.is_empty(),
    }
}

impl Command {
    fn response(&self, scan: &Scan, cx: &Context) -> Response {
        let request = &self.request;
        let failures: Vec<&str> = self.failures.iter().map(|e| e.message.as_str()).collect();
        let mut response = Response::from(match (request.op, self.failures.first()) {
            (Op::Discover, _) => Ok(scan.list(request.dialect == Dialect::Async, cx)),
            (Op::Confirm, _) if self.succeeded => Ok(String::new()),
            (_, Some(first)) => {
                Err(Error::new(first.code, format!("cannot sync with {}", failures.join("; "))))
            }
            (Op::Confirm, None) => Err(Error::new(exit::REFUSED, "no native peer is known")),
            (_, None) => Ok(String::new()),
        });
        // A helper that asks for the neighbours must not fail for its own last failure.
        let scanned = request.arguments.is_empty() && !request.values && request.op != Op::Confirm;
        if let (Some(fault), true, None) = (&scan.fault, scanned, response.error()) {
            response.status = Status::Failed(Error::new(exit::FAILURE, fault));
        }
        response
    }
}
