//! The commands that read a type.

use std::io::Read;

use super::flags::{JSON, TYPE};
use crate::cli::output::{finish, print};
use crate::cli::verb::{Argument, Call, Verb, flag, optional_word};
use crate::codec::json;
use crate::control::{Client, Command, Dialect, Edit, Query, Response, Scope, Target};
use crate::entry::{Kind, TypeId};
use crate::error::{Error, Result, exit};
use crate::node::commands::needs_daemon;
use crate::state::Shape;

pub const VERBS: &[Verb] = &[
    Verb {
        name: "get",
        about: "Print a type, or one entry, as JSON",
        example: "multiwriter get notes greeting --values",
        arguments: &[TYPE, KEY, VALUES, RAW, WITH_VERSION],
        verbs: &[],
        run: get,
    },
    Verb {
        name: "watch",
        about: "Print a line of JSON for each change",
        example: "multiwriter watch notes",
        arguments: &[ONLY_TYPE, SNAPSHOT],
        verbs: &[],
        run: watch,
    },
    Verb {
        name: "history",
        about: "Show the values that were replaced lately",
        example: "multiwriter history notes greeting",
        arguments: &[TYPE, KEY, JSON],
        verbs: &[],
        run: history,
    },
    Verb {
        name: "conflicts",
        about: "List the multiwriter writes that have lost to a rival",
        example: "conflicts notes",
        arguments: &[ONLY_TYPE, KEY, JSON, CLEAR],
        verbs: &[],
        run: conflicts,
    },
];

const ONLY_TYPE: Argument = optional_word("TYPE", "Only this type");
const KEY: Argument = optional_word("KEY", "Only this key");
const VALUES: Argument = flag("values", "Print bare values, without authors and counters");
const RAW: Argument = flag("raw", "Print one key's value alone, and a string without its quotes");
const WITH_VERSION: Argument =
    flag("with-version", "Add each multiwriter entry's version, for --if-version");
const SNAPSHOT: Argument = flag("snapshot", "Begin with a line for each present key");
const CLEAR: Argument = flag("clear", "Settle them, and leave the keys as they are");

fn get(call: &Call) -> Result<Response> {
    let (of, key) = (call.target()?, call.owned(&KEY));
    let (raw, with_version) = (call.has(&RAW), call.has(&WITH_VERSION));
    let is_bare = call.has(&VALUES) || raw || call.dialect == Dialect::Async;
    if with_version && (is_bare || call.dialect != Dialect::Multiwriter) {
        return Err(Error::usage(
            "--with-version needs a multiwriter type, and neither --values nor --raw",
        ));
    }
    if raw && key.is_none() {
        return Err(Error::usage("--raw needs a <KEY>"));
    }
    let shape = if with_version {
        Shape::Versioned
    } else if is_bare {
        Shape::Values
    } else {
        Shape::Lua
    };
    let mut response = call.caller.call(Query::Get { of, key, shape }.into());
    if raw && let text @ [b'"', ..] = response.output.trim_ascii_end() {
        response.output = (json::string(json::decode(text)?)? + "\n").into();
    }
    Ok(response)
}

fn history(call: &Call) -> Result<Response> {
    call.ask(Query::History { of: call.target()?, key: call.owned(&KEY), format: call.format() })
}

fn conflicts(call: &Call) -> Result<Response> {
    call.check_kind("conflicts", Kind::Multiwriter)?;
    let of = call.get(&ONLY_TYPE).map(|name| TypeId::new(Kind::Multiwriter, name)).transpose()?;
    let key = call.owned(&KEY);
    if call.has(&CLEAR) {
        call.ask(Command::Edit(Edit::ClearConflicts { of, key }))
    } else {
        call.ask(Query::Conflicts { of, key, format: call.format() })
    }
}

fn watch(call: &Call) -> Result<Response> {
    let scope = match call.get(&ONLY_TYPE) {
        Some(name) => Scope::Type(Target::new(call.dialect, name)?),
        None => Scope::All(call.dialect),
    };
    let request = Command::Watch { scope, snapshot: call.has(&SNAPSHOT) }.into();
    let mut client = Client::connect(&call.caller.root)?.ok_or_else(needs_daemon)?;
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
