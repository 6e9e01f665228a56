//! `set`, `insert`, `remove` and `import`.

use std::io;
use std::io::IsTerminal;

use super::arguments::Given;
use super::caller::Caller;
use super::commands::Verb;
use super::waiting;
use crate::control::{Dialect, Op, Request, Response};
use crate::engine::Wait;
use crate::error::{Error, Result, exit};
use crate::{complaints, input, json, system};

/// Has `status` show an insert that failed where nobody may have seen it, until one succeeds.
pub fn run(caller: &Caller, given: &Given) -> Result<Response> {
    let (op, dialect) = match given.verb {
        Verb::Import => (Op::Import, Dialect::Multiwriter),
        Verb::Remove => (Op::Remove, given.dialect),
        _ => (Op::Insert, given.dialect),
    };
    let (request, is_set) = (given.request(op, dialect)?, given.verb == Verb::Set);
    let sweeps = (given.has("all") || given.has("author"));
    if (is_set && given.has("VALUE") == given.has("stdin")) || (sweeps && given.has("KEYS")) {
        let what = match given.has("VALUE") {
            _ if sweeps => "<KEYS> cannot be used with --all or --author",
            true => "<VALUE> cannot be used with --stdin",
            false => "<VALUE> is missing",
        };
        return Err(Error::new(exit::USAGE, format!("{what}; see --help")));
    }
    let id = request.id().ok().filter(|_| op == Op::Insert);
    // What is waited for has to be a write, or a peer may have replaced the value unseen.
    let waits = (dialect == Dialect::Multiwriter || op == Op::Remove)
        && (given.has("wait") || given.has("wait-all"));
    let request = Request { insists: is_set || waits, ..request };
    let response = write(caller, request, given, sweeps).unwrap_or_else(Response::from);
    if let Some(id) = id {
        // A write that only `--wait` gave up on has been made, and `--if-changes` is meant to fail.
        let refusal =
            response.error().filter(|e| ![exit::TIMED_OUT, exit::CHANGED].contains(&e.code));
        let text = refusal.map(|error| format!("a write to {id} was refused: {}", error.message));
        if text.is_none() || !io::stderr().is_terminal() {
            complaints::file(&caller.root, &id.to_string(), text.as_deref());
        }
    }
    Ok(response)
}

fn body(caller: &Caller, given: &Given, sweeps: bool) -> Result<Vec<u8>> {
    match given.verb {
        Verb::Set => {
            let text = if given.has("stdin") { piped(caller)? } else { given.text("VALUE").into() };
            if given.has("merge") {
                json::check(&text).map_err(|error| error.about("the patch"))?;
            }
            Ok(json::Object::default()
                .raw(given.text("KEY"), &value(&text, given.has("string"))?)
                .end()
                .into())
        }
        Verb::Import => {
            caller.read_up_to(given.get("FILE"), input::for_import(caller.input_limit()))
        }
        _ if sweeps || given.has("KEYS") => Ok(json::strings(&given.all(&["KEYS"])).into()),
        _ => caller.read_input(None),
    }
}

fn write(caller: &Caller, mut request: Request, given: &Given, sweeps: bool) -> Result<Response> {
    request.ttl = given.seconds("ttl")?.unwrap_or(0);
    let (wait, dialect) = (given.seconds("wait")?, request.dialect);
    let for_all = given.seconds("wait-all")?.filter(|_| !given.has("dry-run"));
    request.body = body(caller, given, sweeps)?;
    let written = for_all.map(|_| waiting::written_by(&request));
    let began = system::now();
    let confirm = |mut response| {
        if let Some(seconds) = wait {
            response = waiting::drive(
                caller,
                Wait::new(dialect, given.text("TYPE"), response, seconds, began),
            );
        }
        match written.as_ref().zip(for_all) {
            Some((written, seconds)) => waiting::for_all(caller, written, response, seconds, began),
            None => response,
        }
    };
    let again = (request.op == Op::Remove).then(|| Request {
        body: Vec::new(),
        again: true,
        ..request.clone()
    });
    let mut first = caller.call(request);
    let lacked =
        again.as_ref().map(|_| std::mem::take(&mut first.output)).filter(|keys| !keys.is_empty());
    let first = confirm(first);
    // A key that this node lacked may have come with the confirmation, and would stay everywhere.
    let (Some(again), Some(body), None) = (again, lacked, first.error()) else { return Ok(first) };
    let second = caller.call(Request { body, ..again });
    // Its output is empty unless it has removed something.
    Ok(match (second.output.is_empty(), second.error()) {
        (true, None) => first,
        _ => confirm(Response { output: Vec::new(), ..second }),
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
