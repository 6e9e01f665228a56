//! The command line: from arguments and input to a request, and from its response to output.

mod arguments;
mod caller;
#[cfg(feature = "upstream-peers")]
mod cgi;
mod publishers;
mod rpcd;

use std::ffi::OsString;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use rand::Rng;

use crate::config::registry::seconds;
use crate::control::{Client, Dialect, Op, Request, Response, Status};
use crate::engine::{Next, Wait};
use crate::error::{Error, Result, exit};
use crate::paths::Root;
use crate::state::TypeId;
use crate::{complaints, daemon, input, json, system};
use caller::Caller;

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
        return finish(error.into());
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
    let caller = Caller::new(Root(root));
    let response = run(&caller, dialect, command.0, &arguments).unwrap_or_else(Response::from);
    if matches!(command.0, "insert" | "set") {
        remember_refusal(&caller, dialect, &arguments, &response);
    }
    let code = finish(response);
    if let Ok(null) = std::fs::File::options().write(true).open("/dev/null") {
        // Whoever reads the output need not wait for hooks.
        let _ = nix::unistd::dup2_stdout(null);
    }
    if command.0 == "cgi" && caller.owes_hooks() {
        // uhttpd ends the response when this process ends, and kills it when the peer gives up
        // after 3 s. If the fork fails, the hooks run here.
        let _ = nix::unistd::daemon(true, true);
    }
    caller.run_hooks();
    code
}

/// Has `status` show a write that failed where nobody may have seen it, until one succeeds.
fn remember_refusal(
    caller: &Caller,
    dialect: Dialect,
    arguments: &Arguments<'_>,
    response: &Response,
) {
    let Ok(id) = TypeId::new(dialect.kind(), &arguments.one("TYPE").unwrap_or_default()) else {
        return;
    };
    // A write that only `--wait` gave up on has been made.
    let refusal = response.error().filter(|error| error.code != exit::TIMED_OUT);
    let text = refusal.map(|error| format!("a write to {id} was refused: {}", error.message));
    if text.is_none() || !io::stderr().is_terminal() {
        complaints::file(&caller.root, &id.to_string(), text.as_deref());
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

fn finish(mut response: Response) -> u8 {
    match print(&response.output) {
        // The reader has what it wanted.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
        Err(error) => {
            response.status = Status::Failed(Error::io("cannot write the output", &error))
        }
        Ok(()) => {}
    }
    let (code, text) = response.status.parts();
    if !text.is_empty() {
        system::log(&format!("shared-state: {text}"));
    }
    code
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
fn read_input(caller: &Caller, file: Option<&str>) -> Result<Vec<u8>> {
    let limit = caller.input_limit();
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
    caller: &Caller,
    dialect: Dialect,
    command: &str,
    arguments: &Arguments<'_>,
) -> Result<Response> {
    let text = |name| arguments.one(name).unwrap_or_default();
    let op = match command {
        "daemon" | "peer" => return daemon::run(&caller.root).map(|()| Response::default()),
        "publish-all" => {
            // The init script leaves this running, and must get its lock back.
            system::close_inherited();
            return publishers::publish_all(caller, dialect, false)?.map(|()| Response::default());
        }
        "rpcd" => {
            return Ok(
                rpcd::answer(caller, &text("OBJECT"), &text("ACTION"), &text("METHOD")).into()
            );
        }
        #[cfg(feature = "upstream-peers")]
        "cgi" => return Ok(cgi::respond(caller, dialect)),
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
        || (op == Op::Discover && std::env::var_os(crate::linux::IN_HELPER).is_some());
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
            request.body = read_input(caller, arguments.one("FILE").as_deref())?;
        }
        Op::Sync if request.arguments == ["-"] => {
            let list = read_input(caller, None)?;
            request.arguments = json::elements(json::decode(&list)?)?
                .into_iter()
                .map(json::string)
                .collect::<Result<_>>()?;
        }
        Op::Watch => return watch(caller, request),
        _ => {}
    }
    let name = request.name.clone();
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
