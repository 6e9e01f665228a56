//! From a command to its request, and to whatever else it takes.

use std::io::{self, IsTerminal, Read};

use rand::Rng;

use super::caller::Caller;
use super::commands::{self, Async, Command, Common, Entries, Main, Multiwriter, Terms, Type};
use super::flags::Flags;
use super::{finish, print, publishers, rpcd, waiting};
use crate::config::registry;
use crate::control::{Client, Dialect, OPERATOR, Op, Request, Response};
use crate::engine::Wait;
use crate::error::{Error, Result, exit};
use crate::linux::IN_HELPER;
use crate::state::TypeId;
use crate::{complaints, daemon, input, json, system};

pub fn run(caller: &Caller, dialect: Dialect, command: Command, flags: &Flags) -> Result<Response> {
    let plain = |op| Request::new(op, dialect, "");
    let request = match command {
        Command::Common(command) => return run_common(caller, dialect, command, flags),
        #[cfg(feature = "mesh-commands")]
        Command::Mesh(command) => return super::mesh::run(caller, dialect, command, flags),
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
            let body =
                || caller.read_up_to(file.as_deref(), input::for_import(caller.input_limit()));
            let request = Request::new(Op::Import, Dialect::Multiwriter, "");
            let terms = Terms { ttl: None, wait: commands::Wait { wait: None } };
            return write(caller, request, (&terms, flags), &body);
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

fn run_common(
    caller: &Caller,
    dialect: Dialect,
    command: Common,
    flags: &Flags,
) -> Result<Response> {
    let reads = |op, Entries { of, key }| -> Result<Request> {
        Ok(Request { arguments: key.into_iter().collect(), ..about(op, dialect, &of)? })
    };
    let request = match command {
        Common::Get { entries, .. } if flags.has("raw") => {
            return raw(caller, reads(Op::Get, entries)?);
        }
        Common::Get { entries, values } => Request { values, ..reads(Op::Get, entries)? },
        Common::History { entries, format } => {
            Request { json: format.json, ..reads(Op::History, entries)? }
        }
        Common::Set { of, key, value: text, string, terms } => {
            let request = about(Op::Insert, dialect, &of)?;
            if text.is_none() && !flags.has("stdin") {
                return Err(Error::new(exit::USAGE, "<VALUE> is missing; see --help"));
            }
            let body = || {
                let text = text.clone().map_or_else(|| piped(caller), Ok)?;
                Ok(json::Object::default().raw(&key, &value(&text, string)?).end().into())
            };
            let request = if dialect == Dialect::Multiwriter { request.marked() } else { request };
            return insert(caller, request, (&terms, flags), &body);
        }
        Common::Insert { of, terms } => {
            let request = about(Op::Insert, dialect, &of)?;
            return insert(caller, request, (&terms, flags), &|| caller.read_input(None));
        }
        Common::Remove { of, keys, wait } => {
            let keys: Vec<String> = keys.iter().map(|key| json::quote(key)).collect();
            let body = || match keys.is_empty() && !flags.has("all") && !flags.has("author") {
                true => caller.read_input(None),
                false => Ok(json::array(&keys).into()),
            };
            let terms = Terms { ttl: None, wait };
            return write(caller, about(Op::Remove, dialect, &of)?, (&terms, flags), &body);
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
        Common::Watch { name } => {
            let all = || Ok(Request::new(Op::Watch, dialect, "").with("all"));
            let request =
                name.map_or_else(all, |name| about(Op::Watch, dialect, &Type { name }))?;
            return watch(caller, flags.onto(request));
        }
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
    request: Request,
    terms: (&Terms, &Flags),
    body: Body<'_>,
) -> Result<Response> {
    let id = request.id()?;
    let response = write(caller, request, terms, body).unwrap_or_else(Response::from);
    // A write that only `--wait` gave up on has been made, and `--if-changes` is meant to fail.
    let refusal = response.error().filter(|e| ![exit::TIMED_OUT, exit::CHANGED].contains(&e.code));
    let text = refusal.map(|error| format!("a write to {id} was refused: {}", error.message));
    if text.is_none() || !io::stderr().is_terminal() {
        complaints::file(&caller.root, &id.to_string(), text.as_deref());
    }
    Ok(response)
}

fn write(
    caller: &Caller,
    request: Request,
    (terms, flags): (&Terms, &Flags),
    body: Body<'_>,
) -> Result<Response> {
    let seconds = |flag, text: &Option<String>| {
        text.as_ref().map(|text| registry::seconds(flag, text)).transpose()
    };
    let (mut request, for_all) = (flags.onto(request), waiting::seconds_for_all(flags)?);
    let Terms { ttl, wait: commands::Wait { wait } } = terms;
    request.ttl = seconds("--ttl", ttl)?.unwrap_or(0);
    let (wait, dialect, name) = (seconds("--wait", wait)?, request.dialect, request.name.clone());
    request.body = body()?;
    let for_all = for_all.filter(|_| OPERATOR && !flags.has("dry-run"));
    let written = for_all.map(|_| waiting::written_by(&request));
    let mut response = caller.call(request);
    if let Some(seconds) = wait {
        response =
            waiting::drive(caller, Wait::new(dialect, &name, response, seconds, system::now()));
    }
    Ok(match written {
        Some(written) => waiting::for_all(caller, &written, response, for_all),
        None => response,
    })
}

/// Standard input as a value, less the line break that `echo` and editors add.
fn piped(caller: &Caller) -> Result<String> {
    let input = caller.read_input(None)?;
    let text = json::decode(&input)?;
    if text.is_empty() {
        return Err(Error::input("standard input is empty: for an empty string, give '' as VALUE"));
    }
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).into())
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
