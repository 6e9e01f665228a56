//! The command line's grammar and help.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Command};

use crate::control::Dialect;
use crate::error::{Error, Result, exit};

/// One command: its name, its arguments, what it does, and the arguments of an example.
struct Spec(&'static str, &'static [&'static str], &'static str, &'static str);

/// The commands of all three names.
const TYPED: &[Spec] = &[
    Spec(
        "get",
        &["TYPE", "KEY", "values"],
        "Print a type, or one entry, as JSON",
        "notes greeting --values",
    ),
    Spec(
        "set",
        &["TYPE", "KEY!", "VALUE", "string", "ttl", "wait"],
        "Write one key",
        "notes greeting hello",
    ),
    Spec(
        "insert",
        &["TYPE", "ttl", "wait"],
        "Write the keys of a JSON object on standard input",
        "notes < notes.json",
    ),
    Spec(
        "remove",
        &["TYPE", "KEYS", "wait"],
        "Remove keys: those named, or a JSON array on standard input",
        "notes greeting",
    ),
    Spec(
        "sync",
        &["TYPE", "PEERS"],
        "Exchange a type now, with the neighbours or with named peers",
        "notes fe80::1%br-lan",
    ),
    Spec("watch", &["TYPE"], "Print a line of JSON for each change", "notes"),
    Spec(
        "history",
        &["TYPE", "KEY", "json"],
        "Show recently replaced values, and which lost to a rival write",
        "notes greeting",
    ),
];

const REQSYNC: Spec = Spec(
    "reqsync",
    &["TYPE"],
    "Merge a Lua peer's state from standard input, and print the result",
    "notes < state.json",
);

const MULTIWRITER: &[Spec] = &[
    REQSYNC,
    Spec("export", &["TYPES"], "Print a backup of multiwriter types", "> backup.json"),
    Spec("import", &["FILE"], "Merge a backup; no key moves backwards", "backup.json"),
];

const ASYNC: &[Spec] = &[
    Spec("dump", &["TYPE"], "Print a registered type with authors and TTLs", "bat-hosts"),
    Spec(
        "register",
        &["TYPE", "SCOPE", "INTERVAL", "TTL"],
        "Register an expiring type until the next boot",
        "notes community 30 2400",
    ),
    Spec("discover", &[], "List the neighbours, as URLs", ""),
    Spec("peer", &[], "Run the daemon in the foreground", ""),
];

const PUBLISH_ALL: Spec = Spec("publish-all", &[], "Run every publisher, and then the hooks", "");

const MAIN: &[Spec] = &[
    Spec("bleach", &["TYPE"], "Expire what is due; old crontabs call this", "notes"),
    Spec("daemon", &[], "Run the daemon in the foreground", "--root /tmp/node"),
    Spec(
        "status",
        &["json", "prometheus"],
        "Show the types and any problems; exits 1 if there are problems",
        "--json",
    ),
    Spec("peers", &["json"], "Show the peers, and whether each is in step", ""),
    Spec("neighbours", &[], "List the neighbours' addresses", ""),
    Spec("report", &[], "Print the config, the peers and the state, without keys", "> report.json"),
    Spec("keygen", &[], "Print a new community key", ""),
    Spec("compact", &[], "Bring every TYPE.json on flash up to date", ""),
    Spec(
        "rpcd",
        &["OBJECT", "ACTION", "METHOD"],
        "Answer rpcd for a ubus object",
        "shared-state list",
    ),
];

#[cfg(feature = "upstream-peers")]
const CGI: &[Spec] = &[Spec("cgi", &[], "Answer a Lua peer under uhttpd", "< state.json")];
#[cfg(not(feature = "upstream-peers"))]
const CGI: &[Spec] = &[];

fn argument(name: &'static str) -> Arg {
    let (required, help) = match name {
        "TYPE" => (true, "The type's name"),
        "KEY" => (false, "Only this key"),
        "KEY!" => (true, "The key"),
        "VALUE" => (true, "JSON, or else text, which becomes a string"),
        "KEYS" => (false, "The keys"),
        "PEERS" => (false, "Addresses, or URLs of Lua peers; - reads a JSON array of them"),
        "TYPES" => (false, "Only these types"),
        "FILE" => (false, "The backup, in place of standard input"),
        "SCOPE" => (true, "Kept for upstream's sake; usually 'community'"),
        "INTERVAL" => (true, "Seconds between exchanges with C++ peers"),
        "TTL" => (true, "Seconds that an entry lives, before the interval is added"),
        "OBJECT" => (true, "shared-state or shared-state-async"),
        "ACTION" => (true, "list or call"),
        "METHOD" => (false, "The method to call"),
        "values" => (false, "Print bare values, without authors and counters"),
        "string" => (false, "Take VALUE as text even if it is JSON"),
        "ttl" => (false, "Seconds that the entries live"),
        "wait" => (false, "Return once a neighbour has stored the write; 30 s unless given"),
        "prometheus" => (false, "Print counters for the node exporter"),
        _ => (false, "Print JSON"),
    };
    let argument = Arg::new(name.trim_end_matches('!')).required(required).help(help);
    match name {
        "KEYS" | "PEERS" | "TYPES" => argument.action(ArgAction::Append),
        "VALUE" | "INTERVAL" | "TTL" => argument.allow_negative_numbers(true),
        "ttl" => argument.long(name).value_name("SECONDS"),
        "wait" => argument
            .long(name)
            .value_name("SECONDS")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("30"),
        _ if name.starts_with(|c: char| c.is_ascii_lowercase()) => {
            argument.long(name).action(ArgAction::SetTrue)
        }
        _ => argument,
    }
}

fn group(name: &'static str, dialect: Dialect, typed_as: &str, words: &[OsString]) -> Command {
    let specs: &[&[Spec]] = match dialect {
        Dialect::Lua => &[TYPED, MAIN, MULTIWRITER, ASYNC, &[PUBLISH_ALL], CGI],
        Dialect::Multiwriter => &[TYPED, MULTIWRITER, CGI],
        Dialect::Async => &[TYPED, ASYNC, &[PUBLISH_ALL]],
    };
    let mut group = Command::new(name).subcommand_required(true).about(match dialect {
        Dialect::Lua => "Keeps named JSON maps the same on every router of a mesh.\nWithout 'multiwriter' or 'async', commands work on expiring types.",
        Dialect::Multiwriter => "Types that live on flash, until their keys are removed",
        Dialect::Async => "Registered expiring types, as bare values",
    });
    for Spec(name, arguments, about, example) in specs.iter().copied().flatten() {
        let mut command = Command::new(name).about(about);
        // A command that is not named can only be listed. Spelling all out would slow every start.
        if words.iter().any(|word| word == name) {
            let example = format!("Example:\n  {typed_as} {name} {example}");
            let taken = |name: &&&str| **name != "ttl" || dialect != Dialect::Multiwriter;
            command = command
                .after_help(example.trim_ascii_end().to_owned())
                .args(arguments.iter().filter(taken).map(|name| argument(name)));
        }
        group = group.subcommand(command);
    }
    group.after_help(format!("Example:\n  {typed_as} get notes"))
}

/// The grammar for reading `words`, in a program that was called by the name of `dialect`.
pub fn grammar(dialect: Dialect, words: &[OsString]) -> Command {
    let group = |name, dialect, typed_as| group(name, dialect, typed_as, words);
    let command = match dialect {
        Dialect::Lua => group("shared-state", dialect, "shared-state")
            .subcommand(group("multiwriter", Dialect::Multiwriter, "shared-state multiwriter"))
            .subcommand(group("async", Dialect::Async, "shared-state async")),
        Dialect::Multiwriter => {
            group("shared-state-multiwriter", dialect, "shared-state-multiwriter")
        }
        Dialect::Async => group("shared-state-async", dialect, "shared-state-async"),
    };
    let root = Arg::new("root").long("root").value_name("DIR").global(true);
    command
        .version(env!("CARGO_PKG_VERSION"))
        .arg(root.help("Put every path below DIR, as SHARED_STATE_ROOT does"))
}

/// Refuses `--wait 5`, where `remove` would take the 5 for one more key.
pub fn check_wait(words: &[OsString]) -> Result<()> {
    let is_number = |word: &OsString| word.to_str().is_some_and(|w| w.parse::<u32>().is_ok());
    let mut pairs = words.windows(2).take_while(|pair| pair[0] != "--");
    if pairs.any(|pair| pair[0] == "--wait" && is_number(&pair[1])) {
        let text = "a number after --wait is ambiguous: write --wait=SECONDS, or put --wait last";
        return Err(Error::new(exit::USAGE, text));
    }
    Ok(())
}
