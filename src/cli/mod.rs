//! The command line: from arguments and input to a request, and from its reply to output.

mod arguments;
#[cfg(feature = "upstream-peers")]
mod cgi;
mod publishers;
mod rpcd;
mod session;

use std::ffi::OsString;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ArgMatches;
use rand::Rng;

use crate::config::registry::seconds;
use crate::control::{Client, Dialect, Op, Reply, Request};
use crate::error::{Error, Result, exit};
use crate::paths::Root;
use crate::state::{Millis, TypeId};
use crate::{complaints, daemon, input, json, system};
use session::Session;

/// Runs the program, and returns its exit code.
pub fn main() -> u8 {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let name = words.first().and_then(|word| Path::new(word).file_name()?.to_str());
    let (mut dialect, command) = match name.unwrap_or_default() {
        "shared-state-multiwriter" => (Dialect::Multiwriter, None),
        "shared-state-async" => (Dialect::Async, None),
        "shared-state-publish-all" => (Dialect::Lua, Some("publish-all")),
        "shared-state-async-publish-all" => (Dialect::Async, Some("publish-all")),
        "shared-state-async-discover" | "shared-state-get_candidates_neigh" => {
            (Dialect::Lua, Some("neighbours"))
        }
        _ => (Dialect::Lua, None),
    };
    command.into_iter().for_each(|command| words.insert(1, command.into()));
    if let Err(error) = arguments::check_wait(&words) {
        return finish(Err(error).into());
    }
    let matches = match arguments::grammar(dialect, &words).try_get_matches_from(words) {
        Ok(matches) => matches,
        Err(error) => return finish(usage(&error).into()),
    };
    let mut command = ("", &matches);
    while let Some(inner) = command.1.subcommand() {
        command = inner;
        dialect = match inner.0 {
            "multiwriter" | "export" | "import" => Dialect::Multiwriter,
            "async" | "dump" | "register" | "discover" => Dialect::Async,
            _ => dialect,
        };
    }
    let arguments = Arguments(command.1);
    let root =
        arguments.one("root").map(OsString::from).or_else(|| std::env::var_os("SHARED_STATE_ROOT"));
    // Hooks inherit the root, and may change their folder.
    let root =
        root.and_then(|root| std::path::absolute(root).ok()).unwrap_or_else(|| PathBuf::from("/"));
    let session = Session::new(Root(root));
    let reply =
        run(&session, dialect, command.0, &arguments).unwrap_or_else(|error| Err(error).into());
    if matches!(command.0, "insert" | "set") {
        remember_refusal(&session, dialect, &arguments, &reply);
    }
    let code = finish(reply);
    if let Ok(null) = std::fs::File::options().write(true).open("/dev/null") {
        // Whoever reads the output need not wait for hooks.
        let _ = nix::unistd::dup2_stdout(null);
    }
    if command.0 == "cgi" && session.owes_hooks() {
        // uhttpd ends the response when this process ends, and kills it when the peer gives up
        // after 3 s. If the fork fails, the hooks run here.
        let _ = nix::unistd::daemon(true, true);
    }
    session.run_hooks();
    code
}

/// Has `status` show a write that failed where nobody may have seen it, until one succeeds.
fn remember_refusal(session: &Session, dialect: Dialect, arguments: &Arguments<'_>, reply: &Reply) {
    let Ok(id) = TypeId::new(dialect.kind(), &arguments.one("TYPE").unwrap_or_default()) else {
        return;
    };
    // A write that only `--wait` gave up on has been made.
    let refusal = reply.error.as_ref().filter(|error| ![0, exit::TIMED_OUT].contains(&error.code));
    let text = refusal.map(|error| format!("a write to {id} was refused: {}", error.message));
    if text.is_none() || !io::stderr().is_terminal() {
        complaints::file(&session.root, &id.to_string(), text.as_deref());
    }
}

/// Help as output, and a mistake as one line.
fn usage(error: &clap::Error) -> Result<String> {
    let text = error.to_string();
    if !error.use_stderr() {
        return Ok(text);
    }
    let lines = text
        .lines()
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let words: Vec<&str> = lines.flat_map(str::split_ascii_whitespace).skip(1).collect();
    Err(Error::new(exit::USAGE, format!("{}; see --help", words.join(" ").replace(" tip:", ";"))))
}

fn print(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout();
    stdout.write_all(bytes).and_then(|()| stdout.flush())
}

fn finish(mut reply: Reply) -> u8 {
    match print(&reply.output) {
        // The reader has what it wanted.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
        Err(error) => reply.error = Some(Error::io("cannot write the output", &error)),
        Ok(()) => {}
    }
    let Some(error) = reply.error else { return 0 };
    if !error.message.is_empty() {
        system::log(&format!("shared-state: {}", error.message));
    }
    error.code
}

/// The arguments of the innermost command. Asking for one that it does not have finds none.
struct Arguments<'a>(&'a ArgMatches);

impl Arguments<'_> {
    fn all(&self, name: &str) -> Vec<String> {
        self.0.try_get_many::<String>(name).ok().flatten().into_iter().flatten().cloned().collect()
    }

    fn one(&self, name: &str) -> Option<String> {
        self.all(name).pop()
    }

    fn flag(&self, name: &str) -> bool {
        matches!(self.0.try_get_one::<bool>(name), Ok(Some(true)))
    }

    fn seconds(&self, name: &str) -> Result<Option<u32>> {
        self.one(name).map(|text| seconds(&format!("--{name}"), &text)).transpose()
    }
}

/// A file, or standard input.
fn read_input(session: &Session, file: Option<&str>) -> Result<Vec<u8>> {
    let limit = session.input_limit();
    let read = match file.filter(|file| *file != "-") {
        Some(file) => {
            std::fs::File::open(file).and_then(|mut file| input::read_limited(&mut file, limit))
        }
        None => input::read_limited(&mut io::stdin(), limit),
    };
    let failed = |error| Error::io(&format!("cannot read {}", file.unwrap_or("the input")), &error);
    read.map_err(failed)?.ok_or_else(|| input::too_long(limit))
}

fn run(
    session: &Session,
    dialect: Dialect,
    command: &str,
    arguments: &Arguments<'_>,
) -> Result<Reply> {
    let text = |name| arguments.one(name).unwrap_or_default();
    let op = match command {
        "daemon" | "peer" => return daemon::run(&session.root).map(|()| Reply::default()),
        "publish-all" => {
            // The init script leaves this running, and must get its lock back.
            system::close_inherited();
            return publishers::publish_all(session, dialect, false)?.map(|()| Reply::default());
        }
        "rpcd" => {
            return Ok(
                rpcd::answer(session, &text("OBJECT"), &text("ACTION"), &text("METHOD")).into()
            );
        }
        #[cfg(feature = "upstream-peers")]
        "cgi" => return Ok(cgi::respond(session, dialect)),
        "keygen" => {
            let mut key = [0; 32];
            system::random()?.fill_bytes(&mut key);
            return Ok(Ok(hex::encode(key)).into());
        }
        "get" => Op::Get,
        "dump" => Op::Dump,
        "set" | "insert" => Op::Insert,
        "remove" => Op::Remove,
        "reqsync" => Op::Reqsync,
        "bleach" => Op::Bleach,
        "register" => Op::Register,
        "sync" => Op::Sync,
        "discover" | "neighbours" => Op::Discover,
        "compact" => Op::Compact,
        "status" if arguments.flag("prometheus") => Op::Metrics,
        "status" => Op::Status,
        "peers" => Op::Peers,
        "watch" => Op::Watch,
        "history" => Op::History,
        "export" => Op::Export,
        "import" => Op::Import,
        _ => Op::Report,
    };
    let mut request = Request::new(op, dialect, &text("TYPE"));
    if arguments.one("TYPE").is_some() {
        request.id()?;
    }
    request.arguments = ["KEY", "PEERS", "TYPES", "SCOPE", "INTERVAL", "TTL"]
        .iter()
        .flat_map(|name| arguments.all(name))
        .collect();
    request.json = arguments.flag("json");
    request.values = arguments.flag("values")
        || (op == Op::Discover && std::env::var_os(daemon::IN_HELPER).is_some());
    request.ttl = arguments.seconds("ttl")?.unwrap_or(0);
    let (wait, keys) = (arguments.seconds("wait")?, arguments.all("KEYS"));
    match op {
        Op::Insert if command == "set" => {
            let value = value(&text("VALUE"), arguments.flag("string"))?;
            request.body = json::Object::default().raw(&text("KEY"), &value).end().into_bytes();
        }
        Op::Remove if !keys.is_empty() => {
            request.body =
                json::array(&keys.iter().map(|key| json::quote(key)).collect::<Vec<_>>())
                    .into_bytes();
        }
        Op::Insert | Op::Remove | Op::Reqsync | Op::Import => {
            request.body = read_input(session, arguments.one("FILE").as_deref())?;
        }
        Op::Sync if request.arguments == ["-"] => {
            let list = read_input(session, None)?;
            request.arguments = json::elements(json::decode(&list)?)?
                .into_iter()
                .map(json::string)
                .collect::<Result<_>>()?;
        }
        Op::Watch => return watch(session, request),
        _ => {}
    }
    let confirm = Request::new(Op::Confirm, dialect, &request.name);
    let reply = session.call(request);
    let Some(seconds) = wait.filter(|_| reply.error.as_ref().is_none_or(|e| e.code == 0)) else {
        return Ok(reply);
    };
    Ok(match await_confirmation(session, confirm, seconds) {
        Ok(()) => reply,
        Err(error) => crate::service::with_hint(Err(error).into(), reply.error),
    })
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

fn await_confirmation(session: &Session, mut request: Request, seconds: u32) -> Result<()> {
    let deadline = system::now() + Millis::from(seconds) * 1000;
    let left = || (deadline - system::now()).clamp(0, u32::MAX.into()) as u32;
    let mut cause = String::new();
    loop {
        request.ttl = left();
        if request.ttl == 0 {
            let text =
                format!("the write is on this node, but no neighbour has confirmed it: {cause}");
            return Err(Error::new(exit::TIMED_OUT, text));
        }
        let Err(error) = session.call(request.clone()).into_result() else { return Ok(()) };
        // An earlier answer says more than a last try that was cut short.
        if cause.is_empty() || left() > 0 {
            cause = error.message;
        }
        std::thread::sleep(Duration::from_millis(left().min(500).into()));
    }
}

fn watch(session: &Session, request: Request) -> Result<Reply> {
    let Some(mut client) = Client::connect(&session.root)? else {
        return Ok(session.call(request));
    };
    let accepted = client.call(&request)?;
    if accepted.error.as_ref().is_some_and(|error| error.code != 0) {
        return Ok(accepted);
    }
    finish(accepted);
    let mut lines = [0; 4096];
    while let Ok(length @ 1..) = client.0.read(&mut lines) {
        if print(&lines[..length]).is_err() {
            return Ok(Reply::default());
        }
    }
    Err(Error::new(exit::FAILURE, "the daemon has stopped, or the output was read too slowly"))
}
