//! Commands that wait for the network: `sync`, `--wait` and `discover`. Peers are tried side by
//! side.

use std::net::SocketAddr;

use super::Daemon;
use crate::config::{Access, address};
use crate::control::{Dialect, Op, Reply, Request};
use crate::error::{Error, Result, exit};
use crate::state::{Millis, TypeId};
use crate::sync::{Errand, Outcome};
use crate::upstream::url::{self, is_url};

/// The most peers that one command may name.
const MAX_NAMED: usize = 64;
/// Each attempt takes a descriptor. All commands share so many, and each may always have the few
/// that follow, so that one with frozen peers does not hold up the next.
const SHARED_ATTEMPTS: usize = 64;
const OWN_ATTEMPTS: usize = 4;

struct Job {
    number: u64,
    /// The connection to answer on; none for the command that runs this loop itself.
    client: Option<u64>,
    request: Request,
    /// Whether it waits for a scan before it knows whom to try.
    scanning: bool,
    /// The peers that are yet to be tried, last first, and whether the user named each.
    untried: Vec<(String, bool)>,
    deadline: Option<Millis>,
    successes: usize,
    failures: Vec<Error>,
}

/// One type being exchanged with one peer.
#[cfg_attr(
    not(feature = "upstream-peers"),
    allow(dead_code, reason = "upstream exchanges read more")
)]
pub struct Attempt {
    pub ticket: u64,
    pub job: Option<u64>,
    pub id: TypeId,
    /// Unknown for a URL with a host name.
    pub address: Option<SocketAddr>,
    /// How the user wrote the peer. Only such a peer can make `sync` fail.
    pub named: Option<String>,
    /// The protocol, if it is not the native one.
    #[cfg(feature = "upstream-peers")]
    pub upstream: Option<crate::upstream::neighbours::Protocol>,
}

#[derive(Default)]
pub struct Jobs {
    jobs: Vec<Job>,
    pub attempts: Vec<Attempt>,
    pub own_reply: Option<Reply>,
}

impl Jobs {
    pub fn next_deadline(&self) -> Option<Millis> {
        self.jobs.iter().filter_map(|job| job.deadline).min()
    }

    /// The tickets of a job's attempts.
    fn tickets(&self, index: usize) -> impl Iterator<Item = u64> {
        let job = Some(self.jobs[index].number);
        self.attempts.iter().filter(move |attempt| attempt.job == job).map(|attempt| attempt.ticket)
    }
}

impl Daemon<'_> {
    pub(super) fn start_job(&mut self, client: Option<u64>, request: Request) -> Result<()> {
        self.service.refresh(self.now);
        if request.op != Op::Discover {
            self.service.resolve(&request)?;
        }
        if request.arguments.len() > MAX_NAMED {
            return Err(Error::new(exit::USAGE, format!("name at most {MAX_NAMED} peers")));
        }
        let port = self.service.config.options.port;
        for peer in &request.arguments {
            if !is_url(peer) {
                address::parse(peer, port)?;
            }
        }
        let scanning = match request.op {
            // With `values`, it is a discovery helper that asks, and the scan waits for that helper.
            Op::Discover if request.values => false,
            Op::Confirm if self.service.serving => false,
            _ => request.arguments.is_empty() && self.scan_if_stale(),
        };
        let number = self.service.node.engine.fresh_id();
        let limited = request.op == Op::Confirm && request.ttl > 0;
        self.jobs.jobs.push(Job {
            deadline: limited.then(|| self.now + Millis::from(request.ttl)),
            untried: Vec::new(),
            number,
            client,
            request,
            scanning,
            successes: 0,
            failures: Vec::new(),
        });
        if !scanning {
            self.launch(self.jobs.jobs.len() - 1);
        }
        Ok(())
    }

    /// Registers an attempt, and returns its ticket.
    pub(super) fn attempt(
        &mut self,
        job: Option<u64>,
        id: &TypeId,
        address: Option<SocketAddr>,
        named: Option<String>,
    ) -> u64 {
        let ticket = self.service.node.engine.fresh_id();
        self.jobs.attempts.push(Attempt {
            ticket,
            job,
            id: id.clone(),
            address,
            named,
            #[cfg(feature = "upstream-peers")]
            upstream: None,
        });
        ticket
    }

    fn launch(&mut self, index: usize) {
        let request = self.jobs.jobs[index].request.clone();
        let Ok(id) = request.id() else { return };
        let confirm = request.op == Op::Confirm;
        let options = &self.service.config.options;
        let mut peers: Vec<(String, bool)> =
            request.arguments.iter().map(|peer| (peer.clone(), true)).collect();
        if peers.is_empty() {
            if request.dialect != Dialect::Async && !confirm {
                peers.extend(options.candidates.iter().map(|base| (url::below(base, &id), false)));
            }
            let near = self.service.node.engine.peers().iter().filter(|peer| peer.near);
            peers
                .extend(near.filter_map(|peer| Some((peer.addresses.first()?.to_string(), false))));
            #[cfg(feature = "upstream-peers")]
            if options.upstream != Access::Off && !confirm {
                self.sync_with_neighbours(Some(self.jobs.jobs[index].number), &id, request.dialect);
            }
        }
        peers.reverse();
        self.jobs.jobs[index].untried = peers;
    }

    /// Tries as many more of a job's peers as there are descriptors for.
    fn try_peers(&mut self, index: usize) {
        let Job { number, request, .. } = &self.jobs.jobs[index];
        let (job, confirm) = (Some(*number), request.op == Op::Confirm);
        let Ok(id) = request.id() else { return };
        let options = &self.service.config.options;
        let (port, speaks_upstream) =
            (options.port, cfg!(feature = "upstream-peers") && options.upstream != Access::Off);
        while (self.jobs.attempts.len() < SHARED_ATTEMPTS
            || self.jobs.tickets(index).count() < OWN_ATTEMPTS)
            && let Some((peer, named)) = self.jobs.jobs[index].untried.pop()
        {
            let address =
                if is_url(&peer) { url::host(&peer, port) } else { address::parse(&peer, port) };
            let named = (named || confirm).then(|| peer.clone());
            let ticket = self.attempt(job, &id, address.clone().ok(), named);
            let is_native = address.as_ref().is_ok_and(|address| self.is_native(address.ip()));
            if is_url(&peer) && speaks_upstream && !is_native {
                #[cfg(feature = "upstream-peers")]
                self.start_lua(ticket, &id, peer);
                continue;
            }
            match address {
                Ok(address) => {
                    let node = &mut self.service.node;
                    let errand = Errand { ticket, id: id.clone(), confirm };
                    node.engine.run_errand(address, errand, &node.state, self.now);
                }
                Err(error) => self.finish(ticket, Some(error)),
            }
        }
    }

    pub(super) fn errand_done(&mut self, outcome: Outcome) {
        #[cfg(feature = "upstream-peers")]
        if let (false, Some(error)) = (outcome.native, &outcome.error) {
            let job =
                self.jobs.attempts.iter().find(|a| a.ticket == outcome.ticket).and_then(|a| a.job);
            let request = self
                .jobs
                .jobs
                .iter()
                .find(|known| Some(known.number) == job)
                .map(|job| &job.request);
            let dialect =
                request.filter(|request| request.op == Op::Sync).map(|request| request.dialect);
            if dialect.is_some_and(|dialect| self.fall_back(outcome.ticket, dialect, error)) {
                return;
            }
        }
        self.finish(outcome.ticket, outcome.error);
    }

    pub(super) fn finish(&mut self, ticket: u64, error: Option<Error>) {
        let Some(index) = self.jobs.attempts.iter().position(|a| a.ticket == ticket) else {
            return;
        };
        let attempt = self.jobs.attempts.remove(index);
        #[cfg(feature = "upstream-peers")]
        self.exchange_over(&attempt, error.as_ref());
        let Some(job) = self.jobs.jobs.iter_mut().find(|job| Some(job.number) == attempt.job)
        else {
            return;
        };
        match (error, attempt.named) {
            (None, _) => job.successes += 1,
            (Some(error), Some(peer)) => job.failures.push(error.about(&peer)),
            (Some(_), None) => {}
        }
    }

    /// Starts the jobs whose scan is over, and answers those that are done.
    pub(super) fn advance_jobs(&mut self) {
        for index in (0..self.jobs.jobs.len()).rev() {
            if self.jobs.jobs[index].scanning {
                if self.scan.is_running() {
                    continue;
                }
                self.jobs.jobs[index].scanning = false;
                self.launch(index);
            }
            self.try_peers(index);
            let job = &self.jobs.jobs[index];
            let confirmed = job.request.op == Op::Confirm && job.successes > 0;
            let late = job.deadline.is_some_and(|deadline| deadline <= self.now);
            let abandoned = job.client.is_some_and(|id| self.connection(id).is_none());
            let tickets: Vec<u64> = self.jobs.tickets(index).collect();
            if !(confirmed || late || abandoned || tickets.is_empty()) {
                continue;
            }
            let mut job = self.jobs.jobs.remove(index);
            if !confirmed && !tickets.is_empty() {
                let engine = &mut self.service.node.engine;
                tickets.into_iter().for_each(|ticket| engine.cancel_errand(ticket, self.now));
                job.failures
                    .push(Error::new(exit::TIMED_OUT, "a peer that did not answer in time"));
            }
            // A helper that asks for the neighbours must not fail for its own last failure.
            let scanned = job.request.arguments.is_empty() && !job.request.values;
            let fault =
                self.scan.fault.clone().filter(|_| scanned && job.request.op != Op::Confirm);
            let failures: Vec<&str> =
                job.failures.iter().map(|error| error.message.as_str()).collect();
            let result = match (job.request.op, job.failures.first()) {
                (Op::Discover, _) => {
                    Ok(self.list_neighbours(job.request.dialect == Dialect::Async))
                }
                _ if confirmed => Ok(String::new()),
                (_, Some(first)) => {
                    Err(Error::new(first.code, format!("cannot sync with {}", failures.join("; "))))
                }
                (Op::Confirm, None) => Err(Error::new(exit::REFUSED, "no native peer is known")),
                (_, None) => Ok(String::new()),
            };
            let mut reply = Reply::from(result);
            reply.error = reply.error.or(fault.map(|fault| Error::new(exit::FAILURE, fault)));
            match job.client {
                Some(client) => self.reply(client, reply),
                None => self.jobs.own_reply = Some(reply),
            }
        }
    }
}
