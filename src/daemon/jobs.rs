//! Running the engine's jobs that block, each on a thread. Their results go to the mailbox.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use super::workers::{Event, Mailbox, Workers};
use crate::codec::address;
use crate::control::{Client, Request};
use crate::engine::{Findings, Finished, Search};
use crate::error::{Error, Result, exit};
use crate::hooks::runner;
use crate::hooks::runner::{Runner, Turn};
use crate::hooks::schedule::{Call, Outcome};
use crate::notice::Notice;
use crate::os::disk::Disk;
use crate::os::interfaces::Kernel;
use crate::os::machine::IN_HELPER;
use crate::os::process::Exit;
use crate::os::{neighbours, ping, program};
use crate::paths::Root;
use crate::store::FlashJob;
use crate::upstream::TRANSPORTS;
use crate::upstream::exchange::Post;
use crate::visitors::Mesh;

pub fn flash(job: FlashJob, workers: &mut Workers) {
    let job = Arc::new(Mutex::new(Some(job)));
    let work = move |mailbox: &Mailbox| {
        if let Some(mut job) = job.lock().unwrap_or_else(PoisonError::into_inner).take() {
            job.run(&mut Disk);
            mailbox.send(Event::Flash(job));
        }
    };
    // A write must not fail for lack of a thread.
    if workers.spawn(false, Box::new(work.clone())).is_err() {
        work(&workers.mailbox);
    }
}

/// Returns the result, unless a thread will bring it.
pub fn hooks(
    call: Call,
    last: Vec<Outcome>,
    timeout: u32,
    root: &Root,
    workers: &mut Workers,
) -> Option<Finished> {
    let mut start = |turn| spawn_hooks(&call, turn, timeout, root.clone(), workers);
    let outcomes = match runner::request(root, &call, last)
        .and_then(|turn| turn.map(&mut start).transpose())
    {
        Ok(Some(())) => return None,
        Ok(None) => None,
        // That counts as a failed hook, and so is tried again.
        Err(error) => {
            if error.code != exit::LOCKED {
                let text = format!("{}: {}", call.id, error.message);
                workers.mailbox.send(Event::Notice(Notice::incident("hooks", text)));
            }
            Some(vec![Outcome { hook: call.id.name().into(), fault: Some(error.message.clone()) }])
        }
    };
    Some(Finished::Hooks(call.id, outcomes))
}

fn spawn_hooks(
    call: &Call,
    turn: Turn,
    timeout: u32,
    root: Root,
    workers: &mut Workers,
) -> Result<()> {
    let (kind, name) = (call.id.kind(), call.id.name().to_owned());
    let work = move |mailbox: &Mailbox| {
        let fetch = |request: Request| {
            let gone = || Error::new(exit::FAILURE, "the daemon is stopping");
            Client::connect(&root)?.ok_or_else(gone)?.ask(&request)?.into_result()
        };
        let notify = |notice| mailbox.send(Event::Notice(notice));
        let runner = Runner { fetch: &fetch, notify: &notify, timeout, stop: &mailbox.stop };
        let aftermath = turn.run(&runner);
        // After a stop, the outcomes may be those of an earlier run.
        if !runner.stops() {
            mailbox.send(Event::Hooks(kind, name, aftermath.outcomes));
        }
        runner.follow(aftermath.jobs);
    };
    workers.spawn(true, Box::new(work)).map_err(|error| Error::io("cannot run hooks", &error))
}

#[cfg(feature = "upstream-peers")]
pub fn post(Post { number, url, peer, body, limit }: Post, workers: &mut Workers) {
    use crate::os::clock::nanos;
    let work = move |mailbox: &Mailbox| {
        let mut meter = crate::upstream::cpp::statistics::Meter::default();
        meter.sent(body.len(), nanos());
        let answer = crate::upstream::lua::http::exchange(&url, body, limit);
        if let Ok(answer) = &answer {
            meter.received(answer.len(), nanos());
        }
        if let Some(peer) = peer {
            mailbox.send(Event::Measured(peer, meter));
        }
        mailbox.send(Event::Post(number, answer));
    };
    if let Err(error) = workers.spawn(false, Box::new(work)) {
        workers.mailbox.send(Event::Post(number, Err(Error::io("cannot start a thread", &error))));
    }
}

/// Without the transports the engine asks for none.
#[cfg(not(feature = "upstream-peers"))]
pub fn post(_: Post, _: &mut Workers) {}

pub fn vet(hosts: Vec<SocketAddr>, mesh: Mesh, workers: &mut Workers) {
    let work =
        move |mailbox: &Mailbox| mailbox.send(Event::Vet(neighbours::routers_among(&hosts, &mesh)));
    if workers.spawn(false, Box::new(work)).is_err() {
        workers.mailbox.send(Event::Vet(Vec::new()));
    }
}

pub fn scan(search: Search, mesh: Option<Mesh>, root: &Root, workers: &mut Workers) {
    let Search { helper, names, echo, port } = search;
    let (root, echoes) = (root.clone(), TRANSPORTS && !echo.is_empty());
    let has_work = echoes || helper.is_some() || !names.is_empty();
    let work = move |mailbox: &Mailbox| {
        let mut findings =
            helper.map(|path| ask_helper(&path, port, &root, mailbox)).unwrap_or_default();
        for name in names {
            let addresses = neighbours::resolve(&name, port);
            findings.resolved.push((name, addresses));
        }
        match (TRANSPORTS && echoes).then(|| ping::scan(&echo, &root, port)) {
            Some(Ok(hosts)) => {
                findings.hosts = match mesh {
                    Some(mesh) => neighbours::routers_among(&hosts, &mesh),
                    None => hosts,
                }
            }
            Some(Err(error)) => {
                let text = format!(
                    "cannot look for upstream neighbours ({error}); run as root, or set option \
                     upstream_peers to off"
                );
                mailbox.send(Event::Notice(Notice::Problem { topic: "echo".into(), text }));
            }
            None => {}
        }
        mailbox.send(Event::Scan(findings));
    };
    if !has_work || workers.spawn(true, Box::new(work)).is_err() {
        workers.mailbox.send(Event::Scan(Findings::default()));
    }
}

fn ask_helper(helper: &Path, port: u16, root: &Root, mailbox: &Mailbox) -> Findings {
    let (mut hosts, mut junk) = (Vec::new(), None);
    let mut command = program::command(helper, root);
    command.set(&IN_HELPER, Some("1".as_ref()));
    let mut line = |line: &str| match address::parse(&Kernel, line.trim_ascii(), port) {
        Ok(host) => hosts.push(host),
        Err(error) if !line.is_empty() => junk = Some(error.message.clone()),
        Err(_) => {}
    };
    let ran = program::ask(command, &mut line, &mailbox.stop);
    let fault = match ran {
        Ok(Some(status)) => (status != Exit::SUCCESS).then(|| format!("it failed ({status})")),
        Ok(None) => Some("it took more than 10 s".into()),
        Err(error) => Some(error.to_string()),
    };
    let describe =
        |fault| format!("{}: {fault}; it has to print one address a line", helper.display());
    Findings {
        listed: hosts,
        fault: fault.map(describe),
        junk: junk.map(describe),
        ..Findings::default()
    }
}
