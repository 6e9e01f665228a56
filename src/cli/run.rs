//! From a command to its request, and to whatever else it takes.

use std::io::{self, IsTerminal, Read};

use rand::Rng;

use super::caller::Caller;
use super::commands::{self, Async, Command, Common, Entries, Main, Multiwriter, Terms, Type};
use super::{finish, print, publishers, rpcd};
use crate::config::registry;
use crate::control::{Client, Dialect, Op, Request, Response};
use crate::engine::{Next, Wait};
use crate::error::{Error, Result, exit};
use crate::linux::IN_HELPER;
use crate::state::TypeId;
use crate::{complaints, daemon, json, system};

pub fn run(caller: &Caller, dialect: Dialect, command: Command) -> Result<Response> {
    let plain = |op| Request::new(op, dialect, "");
    let request = match command {
        Command::Common(command) => return run_common(caller, dialect, command),
        Command::Main(Main::Daemon) | Command::Async(Async::Peer) => {
            return daemon::run(&caller.root).map(|()| Response::default());
        }
        Command::Main(Main::Bleach(of)) => about(Op::Bleach, dialect, &of)?,
        Command::Main(Main::Status { prometheus: true, .. }) => plain(Op::Metrics),
        Command::Main(Main::Status { format, .. }) => {
            Request { json: format.json, ..plain(Op::Status) }
        }
        Command::Main(Main::Peers(format)) => Request { json: format.json, ..plain(Op::Peers) },
        Command::Main(Main::Neighbours) => discover(dialect),
        Command::Main(Main::Report) => plain(Op::Report),
        // It prints nothing, so that flag is free.
        Command::Main(Main::Compact { lean }) => Request { json: lean, ..plain(Op::Compact) },
        Command::Main(Main::Keygen) => {
            let mut key = [0; 32];
            system::random()?.fill_bytes(&mut key);
            return Ok(Ok(hex::encode(key)).into());
        }
        Command::Main(Main::Rpcd { object, action, method }) => {
            return Ok(rpcd::answer(caller, &object, &action, &method.unwrap_or_default()).into());
        }
        Command::Multiwriter(Multiwriter::Reqsync(of)) => {
            let request = about(Op::Reqsync, dialect, &of)?;
            Request { body: caller.read_input(None)?, ..request }
        }
        Command::Multiwriter(Multiwriter::Export { types }) => {
            Request { arguments: types, ..Request::new(Op::Export, Dialect::Multiwriter, "") }
        }
        Command::Multiwriter(Multiwriter::Import { file }) => {
            let body = caller.read_input(file.as_deref())?;
            Request { body, ..Request::new(Op::Import, Dialect::Multiwriter, "") }
        }
        Command::Async(Async::Dump(of)) => about(Op::Dump, Dialect::Async, &of)?,
        Command::Async(Async::Register { of, scope, interval, ttl }) => Request {
            arguments: vec![scope, interval, ttl],
            ..about(Op::Register, Dialect::Async, &of)?
        },
        Command::Async(Async::Discover) => discover(Dialect::Async),
        Command::Async(Async::PublishAll) => {
            // The init script leaves this running, and must get its lock back.
            system::close_inherited();
            return publishers::publish_all(caller, dialect, false)?.map(|()| Response::default());
        }
        #[cfg(feature = "upstream-peers")]
        Command::Web(commands::Web::Cgi) => return Ok(super::cgi::respond(caller, dialect)),
    };
    Ok(caller.call(request))
}

fn run_common(caller: &Caller, dialect: Dialect, command: Common) -> Result<Response> {
    let reads = |op, Entries { of, key }| -> Result<Request> {
        Ok(Request { arguments: key.into_iter().collect(), ..about(op, dialect, &of)? })
    };
    let request = match command {
        Common::Get { entries, values } => Request { values, ..reads(Op::Get, entries)? },
        Common::History { entries, format } => {
            Request { json: format.json, ..reads(Op::History, entries)? }
        }
        Common::Set { of, key, value: text, string, terms } => {
            let body =
                || Ok(json::Object::default().raw(&key, &value(&text, string)?).end().into());
            return insert(caller, dialect, &of, &terms, &body);
        }
        Common::Insert { of, terms } => {
            return insert(caller, dialect, &of, &terms, &|| caller.read_input(None));
        }
        Common::Remove { of, keys, wait } => {
            let keys: Vec<String> = keys.iter().map(|key| json::quote(key)).collect();
            let body = || match keys.is_empty() {
                true => caller.read_input(None),
                false => Ok(json::array(&keys).into()),
            };
            let terms = Terms { ttl: None, wait };
            return write(caller, about(Op::Remove, dialect, &of)?, &terms, &body);
        }
        Common::Sync { of, mut peers } => {
            let request = about(Op::Sync, dialect, &of)?;
            if peers == ["-"] {
                let list = caller.read_input(None)?;
                let elements = json::elements(json::decode(&list)?)?;
                peers = elements.into_iter().map(json::string).collect::<Result<_>>()?;
            }
            Request { arguments: peers, ..request }
        }
        Common::Watch(of) => return watch(caller, about(Op::Watch, dialect, &of)?),
    };
    Ok(caller.call(request))
}

/// A request about a type, whose name is checked before any input is read.
fn about(op: Op, dialect: Dialect, of: &Type) -> Result<Request> {
    TypeId::new(dialect.kind(), &of.name).map(|_| Request::new(op, dialect, &of.name))
}

fn discover(dialect: Dialect) -> Request {
    let values = std::env::var_os(IN_HELPER).is_some();
    Request { values, ..Request::new(Op::Discover, dialect, "") }
}

/// Makes the input of a write.
type Body<'a> = &'a dyn Fn() -> Result<Vec<u8>>;

/// Has `status` show an insert that failed where nobody may have seen it, until one succeeds.
fn insert(
    caller: &Caller,
    dialect: Dialect,
    of: &Type,
    terms: &Terms,
    body: Body<'_>,
) -> Result<Response> {
    let request = about(Op::Insert, dialect, of)?;
    let id = request.id()?;
    let response = write(caller, request, terms, body).unwrap_or_else(Response::from);
    // A write that only `--wait` gave up on has been made.
    let refusal = response.error().filter(|error| error.code != exit::TIMED_OUT);
    let text = refusal.map(|error| format!("a write to {id} was refused: {}", error.message));
    if text.is_none() || !io::stderr().is_terminal() {
        complaints::file(&caller.root, &id.to_string(), text.as_deref());
    }
    Ok(response)
}

fn write(caller: &Caller, mut request: Request, terms: &Terms, body: Body<'_>) -> Result<Response> {
    let seconds = |flag, text: &Option<String>| {
        text.as_ref().map(|text| registry::seconds(flag, text)).transpose()
    };
    let Terms { ttl, wait: commands::Wait { wait } } = terms;
    request.ttl = seconds("--ttl", ttl)?.unwrap_or(0);
    let (wait, dialect, name) = (seconds("--wait", wait)?, request.dialect, request.name.clone());
    request.body = body()?;
    let response = caller.call(request);
    let Some(seconds) = wait else { return Ok(response) };
    let mut wait = Wait::new(dialect, &name, response, seconds, system::now());
    loop {
        match wait.next(system::now()) {
            Next::Ask(request) => wait.answered(caller.call(request), system::now()),
            Next::Sleep(until) => system::sleep(until - system::now()),
            Next::End(response) => return Ok(response),
        }
    }
}

/// The JSON for `set`. Text that begins as an object, an array or a string has to be one.
fn value(text: &str, as_string: bool) -> Result<String> {
    match json::check(text) {
        Ok(value) if !as_string => Ok(value.into()),
        Err(error) if !as_string && text.trim_ascii_start().starts_with(['{', '[', '"']) => {
            Err(Error::input(format!("{}; use --string to store it as text", error.message)))
        }
        _ => Ok(json::quote(text)),
    }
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
