//! From a command to its request, and to whatever else it takes.

use std::io::Read;

use rand::Rng;

use super::arguments::Given;
use super::caller::Caller;
use super::commands::Verb;
use super::{finish, print, publishers, rpcd, writes};
use crate::control::{Client, Dialect, Op, Request, Response};
use crate::error::{Error, Result, exit};
use crate::linux::IN_HELPER;
use crate::{daemon, json, system};

/// The flags that go to the daemon as they are typed.
const PASSED_ON: [&str; 10] = [
    "if-changes",
    "if-version",
    "merge",
    "force",
    "all",
    "author",
    "overwrite",
    "prune",
    "dry-run",
    "snapshot",
];

impl Given {
    /// The request, with its flags. A type's name is checked before any input is read.
    pub(super) fn request(&self, op: Op, dialect: Dialect) -> Result<Request> {
        let mut request = Request::new(op, dialect, self.text("TYPE"));
        if self.has("TYPE") {
            request.id()?;
        }
        // `compact` prints nothing, so that field is free for its flag.
        (request.json, request.values) = (self.has("json") || self.has("lean"), self.has("values"));
        request.versions = self.has("with-version");
        if request.versions
            && (request.values || self.has("raw") || dialect != Dialect::Multiwriter)
        {
            let text = "--with-version needs a multiwriter type, and neither --values nor --raw; see --help";
            return Err(Error::new(exit::USAGE, text));
        }
        for name in PASSED_ON.into_iter().filter(|name| self.has(name)) {
            request = request.with(&format!("{name}={}", self.text(name)));
        }
        Ok(request)
    }
}

pub fn run(caller: &Caller, given: &Given) -> Result<Response> {
    let (op, dialect) = match given.verb {
        Verb::Get => (Op::Get, given.dialect),
        Verb::History => (Op::History, given.dialect),
        Verb::Sync => (Op::Sync, given.dialect),
        Verb::Watch => (Op::Watch, given.dialect),
        Verb::Bleach => (Op::Bleach, given.dialect),
        Verb::Status if given.has("prometheus") => (Op::Metrics, given.dialect),
        Verb::Status => (Op::Status, given.dialect),
        Verb::Peers => (Op::Peers, given.dialect),
        Verb::Neighbours => (Op::Discover, given.dialect),
        Verb::Report => (Op::Report, given.dialect),
        Verb::Compact => (Op::Compact, given.dialect),
        Verb::Reqsync => (Op::Reqsync, given.dialect),
        Verb::Export => (Op::Export, Dialect::Multiwriter),
        Verb::Dump => (Op::Dump, Dialect::Async),
        Verb::Register => (Op::Register, Dialect::Async),
        Verb::Discover => (Op::Discover, Dialect::Async),
        _ => return run_otherwise(caller, given),
    };
    let mut request = given.request(op, dialect)?;
    request
        .arguments
        .append(&mut given.all(&["KEY", "PEERS", "TYPES", "SCOPE", "INTERVAL", "TTL"]));
    match op {
        Op::Get if given.has("raw") => return raw(caller, request),
        Op::Watch if !given.has("TYPE") => return watch(caller, request.with("all")),
        Op::Watch => return watch(caller, request),
        Op::Discover => request.values = std::env::var_os(IN_HELPER).is_some(),
        Op::Reqsync => request.body = caller.read_input(None)?,
        Op::Sync if request.arguments == ["-"] => {
            let list = caller.read_input(None)?;
            let elements = json::elements(json::decode(&list)?)?;
            request.arguments = elements.into_iter().map(json::string).collect::<Result<_>>()?;
        }
        _ => {}
    }
    Ok(caller.call(request))
}

/// The commands that are more than one request, or none.
fn run_otherwise(caller: &Caller, given: &Given) -> Result<Response> {
    match given.verb {
        Verb::Daemon => daemon::run(&caller.root).map(|()| Response::default()),
        Verb::Keygen => {
            let mut key = [0; 32];
            system::random()?.fill_bytes(&mut key);
            Ok(Ok(hex::encode(key)).into())
        }
        Verb::Rpcd => Ok(rpcd::answer(
            caller,
            given.text("OBJECT"),
            given.text("ACTION"),
            given.text("METHOD"),
        )
        .into()),
        Verb::PublishAll => {
            // The init script leaves this running, and must get its lock back.
            system::close_inherited();
            publishers::publish_all(caller, given.dialect, false)?.map(|()| Response::default())
        }
        #[cfg(feature = "upstream-peers")]
        Verb::Cgi => Ok(super::cgi::respond(caller, given.dialect)),
        Verb::Drop | Verb::Purge | Verb::Conflicts | Verb::Nodes | Verb::Forget => {
            super::mesh::run(caller, given)
        }
        Verb::Identity | Verb::Admin | Verb::AdminShow | Verb::AdminKeygen | Verb::Amend => {
            super::admin::run(caller, given)
        }
        _ => writes::run(caller, given),
    }
}

/// `get --raw`.
fn raw(caller: &Caller, request: Request) -> Result<Response> {
    if request.arguments.is_empty() {
        return Err(Error::new(exit::USAGE, "--raw needs a <KEY>; see --help"));
    }
    let mut response = caller.call(Request { values: true, ..request });
    if let text @ [b'"', ..] = response.output.trim_ascii_end() {
        response.output = (json::string(json::decode(text)?)? + "\n").into();
    }
    Ok(response)
}

fn watch(caller: &Caller, request: Request) -> Result<Response> {
    let Some(mut client) = Client::connect(&caller.root)? else {
        return Ok(caller.call(request));
    };
    let accepted = client.ask(&request)?;
    if accepted.error().is_some() {
        return Ok(accepted);
    }
    finish(accepted);
    let mut lines = [0; 4096];
    while let Ok(length @ 1..) = client.0.read(&mut lines) {
        if print(&lines[..length]).is_err() {
            return Ok(Response::default());
        }
    }
    Err(Error::new(exit::FAILURE, "the daemon has stopped, or the output was read too slowly"))
}
