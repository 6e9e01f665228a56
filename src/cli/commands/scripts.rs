//! The commands that only LibreMesh's scripts and this package's own files call.

use super::flags::TYPE;
use crate::cli::rpcd;
use crate::cli::verb::{Argument, Call, Verb, optional_word, word};
use crate::config::registry;
use crate::control::{Chore, Command, Dialect, PeerCommand, Query, Request, Response, Target};
use crate::entry::Kind;
use crate::error::Result;
use crate::os::machine::IN_HELPER;
use crate::state::Shape;
use crate::time::Duration;

pub const VERBS: &[Verb] = &[
    Verb {
        name: "bleach",
        about: "Expire what is due; old crontabs call this",
        example: "bleach notes",
        arguments: &[TYPE],
        verbs: &[],
        run: bleach,
    },
    Verb {
        name: "reqsync",
        about: "Merge a Lua peer's state from standard input, and print the result",
        example: "reqsync notes < state.json",
        arguments: &[TYPE],
        verbs: &[],
        run: reqsync,
    },
    Verb {
        name: "dump",
        about: "Print a registered type with authors and TTLs",
        example: "async dump bat-hosts",
        arguments: &[TYPE],
        verbs: &[],
        run: dump,
    },
    Verb {
        name: "register",
        about: "Register an expiring type until the next boot",
        example: "async register notes community 30 2400",
        arguments: &[TYPE, SCOPE, INTERVAL, TTL],
        verbs: &[],
        run: register,
    },
    Verb {
        name: "neighbours",
        about: "List the neighbours' addresses",
        example: "neighbours",
        arguments: &[],
        verbs: &[],
        run: |call| discover(call, false),
    },
    Verb {
        name: "discover",
        about: "List the neighbours, as URLs",
        example: "async discover",
        arguments: &[],
        verbs: &[],
        run: |call| discover(call, true),
    },
    Verb {
        name: "peer",
        about: "The C++ program's name for 'daemon'",
        example: "async peer",
        arguments: &[],
        verbs: &[],
        run: super::router::run_daemon,
    },
    Verb {
        name: "rpcd",
        about: "Answer rpcd for a ubus object",
        example: "rpcd shared-state list",
        arguments: &[OBJECT, ACTION, METHOD],
        verbs: &[],
        run: answer_rpcd,
    },
    Verb {
        name: "cgi",
        about: "Answer a Lua peer under uhttpd",
        example: "cgi < state.json",
        arguments: &[],
        verbs: &[],
        run: cgi,
    },
];

const SCOPE: Argument = word("SCOPE", "Kept for upstream's sake; usually 'community'");
const INTERVAL: Argument = word("INTERVAL", "Seconds between exchanges with C++ peers");
const TTL: Argument = word("TTL", "Seconds that an entry lives, before the interval is added");
const OBJECT: Argument = word("OBJECT", "shared-state or shared-state-async");
const ACTION: Argument = word("ACTION", "list or call");
const METHOD: Argument = optional_word("METHOD", "The method to call");

fn expiring_type(call: &Call, command: &str) -> Result<Target> {
    call.check_kind(command, Kind::Expiring)?;
    Target::new(Dialect::Async, call.word(&TYPE))
}

/// Lua peers know nothing of registrations.
fn lua_dialect(call: &Call) -> Dialect {
    Dialect::of(call.dialect.kind())
}

fn bleach(call: &Call) -> Result<Response> {
    expiring_type(call, "bleach")?;
    call.ask(Command::Chore(Chore::Bleach))
}

fn reqsync(call: &Call) -> Result<Response> {
    let of = Target::new(lua_dialect(call), call.word(&TYPE))?;
    let command = Command::Chore(Chore::Reqsync { of, from: None });
    call.ask(Request { command, input: call.caller.read_input(None)? })
}

fn dump(call: &Call) -> Result<Response> {
    call.ask(Query::Get { of: expiring_type(call, "dump")?, key: None, shape: Shape::Dump })
}

fn register(call: &Call) -> Result<Response> {
    let seconds =
        |what, argument| registry::seconds(what, call.word(argument)).map(Duration::from_secs);
    call.ask(Command::Chore(Chore::Register {
        id: expiring_type(call, "register")?.id,
        scope: call.word(&SCOPE).into(),
        interval: seconds("update_interval", &INTERVAL)?,
        ttl: seconds("ttl", &TTL)?,
    }))
}

fn discover(call: &Call, as_urls: bool) -> Result<Response> {
    call.ask(PeerCommand::Discover {
        as_urls,
        is_from_helper: std::env::var_os(IN_HELPER).is_some(),
    })
}

fn answer_rpcd(call: &Call) -> Result<Response> {
    Ok(rpcd::answer(&call.caller, call.word(&OBJECT), call.word(&ACTION), call.word(&METHOD))
        .into())
}

#[cfg(feature = "upstream-peers")]
fn cgi(call: &Call) -> Result<Response> {
    Ok(crate::cli::cgi::respond(&call.caller, lua_dialect(call)))
}

#[cfg(not(feature = "upstream-peers"))]
fn cgi(_: &Call) -> Result<Response> {
    Err(crate::error::Error::usage("the mini package does not serve Lua peers"))
}
