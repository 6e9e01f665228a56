//! The commands that write keys.

use std::io;
use std::io::IsTerminal;

use super::flags::{TYPE, WAIT_ALL};
use crate::cli::caller::Caller;
use crate::cli::verb::{
    Argument, Call, Verb, flag, option, optional_word, optional_words, wait, word,
};
use crate::cli::waiting;
use crate::cli::waiting::Patience;
use crate::codec::json;
use crate::codec::json::Object;
use crate::control::{
    Condition, Dialect, Edit, Insert, Remove, Request, Response, Round, Selection,
};
use crate::error::{Error, Result, exit};
use crate::os::{clock, complaints};

pub const VERBS: &[Verb] = &[
    Verb {
        name: "set",
        about: "Write one key; without 'multiwriter' it expires, by default after an hour",
        example: "multiwriter set notes greeting hello",
        arguments: &[
            TYPE,
            KEY,
            VALUE,
            STRING,
            STDIN,
            TTL,
            MERGE,
            FORCE,
            IF_VERSION,
            IF_CHANGES,
            WAIT,
            WAIT_ALL,
            WAIT_APPLIED,
        ],
        verbs: &[],
        run: set,
    },
    Verb {
        name: "insert",
        about: "Write the keys of a JSON object on standard input",
        example: "multiwriter insert notes < notes.json",
        arguments: &[TYPE, TTL, MERGE, FORCE, IF_VERSION, IF_CHANGES, WAIT, WAIT_ALL, WAIT_APPLIED],
        verbs: &[],
        run: insert,
    },
    Verb {
        name: "remove",
        about: "Remove the named keys, or those of a JSON array on standard input",
        example: "multiwriter remove notes greeting",
        arguments: &[TYPE, KEYS, ALL, AUTHOR, IF_VERSION, IF_CHANGES, WAIT, WAIT_ALL, WAIT_APPLIED],
        verbs: &[],
        run: remove,
    },
];

const KEY: Argument = word("KEY", "The key");
const VALUE: Argument = optional_word("VALUE", "JSON, or else text, which becomes a string");
const STRING: Argument = flag("string", "Take VALUE as text even if it is JSON");
const STDIN: Argument = flag("stdin", "Read VALUE from standard input");
const KEYS: Argument = optional_words("KEYS", "The keys");
const ALL: Argument = flag("all", "Remove every key");
const AUTHOR: Argument = option("author", "NAME", "Remove every value that the node NAME wrote");
const TTL: Argument = option(
    "ttl",
    "SECONDS",
    "How long an expiring entry lives [default: 3600, or the type's registered lifetime]",
);
const MERGE: Argument = flag("merge", "Apply each value as a JSON merge patch");
const FORCE: Argument = flag("force", "Write even the present value, or the output of 'get'");
const IF_VERSION: Argument =
    option("if-version", "TOKEN", "Only over the write whose version 'get --with-version' printed");
const IF_CHANGES: Argument = option(
    "if-changes",
    "N",
    "Only if the key's changes is still N; 0 means that the key is absent",
);
const WAIT: Argument =
    wait("wait", "Return once a neighbour has stored it; give up after 30 s, or after SECONDS");
const WAIT_APPLIED: Argument = wait(
    "wait-applied",
    "Return once every listed node has run the type's hooks on it with success",
);

fn set(call: &Call) -> Result<Response> {
    let insert = Insert { rewrites: true, ..insert_command(call)? };
    match (call.get(&VALUE), call.has(&STDIN)) {
        (Some(_), true) => Err(Error::usage("<VALUE> cannot be used with --stdin")),
        (None, false) => Err(Error::usage("<VALUE> is missing")),
        _ => Ok(write(&call.caller, insert, patience(call)?, object_to_set(call))),
    }
}

fn insert(call: &Call) -> Result<Response> {
    Ok(write(&call.caller, insert_command(call)?, patience(call)?, call.caller.read_input(None)))
}

fn insert_command(call: &Call) -> Result<Insert> {
    let of = call.target()?;
    let is_multiwriter = of.dialect == Dialect::Multiwriter;
    if is_multiwriter && call.get(&TTL).is_some() {
        return Err(Error::usage(
            "multiwriter entries do not expire: leave out either '--ttl' or 'multiwriter'",
        ));
    }
    let condition = condition(call)?;
    if !is_multiwriter && condition.is_given() {
        return Err(condition.misuse());
    }
    Ok(Insert {
        ttl: call.seconds(&TTL)?,
        condition,
        merge: call.has(&MERGE),
        // A value that is waited for has to be written, because a peer may have replaced it unseen.
        rewrites: call.has(&FORCE) || (is_multiwriter && patience(call)?.waits()),
        takes_any_value: call.has(&FORCE),
        ..Insert::new(of)
    })
}

fn condition(call: &Call) -> Result<Condition> {
    let changes = call.get(&IF_CHANGES).map(str::parse).transpose();
    let changes = changes.map_err(|_| Error::input("--if-changes takes a whole number"))?;
    Ok(Condition { changes, version: call.owned(&IF_VERSION) })
}

fn patience(call: &Call) -> Result<Patience> {
    Ok(Patience {
        for_neighbour: call.seconds(&WAIT)?,
        for_all: call.seconds(&WAIT_ALL)?,
        for_hooks: call.seconds(&WAIT_APPLIED)?,
    })
}

/// The object that `insert` would be given in place of a `set`.
fn object_to_set(call: &Call) -> Result<Vec<u8>> {
    let text = match call.owned(&VALUE) {
        Some(value) => value,
        None => piped(&call.caller)?,
    };
    let checked = json::check(&text);
    if call.has(&MERGE) {
        checked.clone().map_err(|error| error.about("the patch"))?;
    }
    let value = match checked {
        Ok(value) if !call.has(&STRING) => value.into(),
        // Text that begins like an object, an array or a string was surely meant to be one.
        Err(error)
            if !call.has(&STRING) && text.trim_ascii_start().starts_with(['{', '[', '"']) =>
        {
            return Err(Error::input(format!(
                "{}; use --string to store it as text",
                error.message
            )));
        }
        _ => json::quote(&text),
    };
    Ok(Object::default().raw(call.word(&KEY), &value).end().into())
}

/// Standard input as a value, without the line break that `echo` and editors add.
fn piped(caller: &Caller) -> Result<String> {
    let input = caller.read_input(None)?;
    let text = json::decode(&input)?;
    if text.is_empty() {
        return Err(Error::input("standard input is empty: for an empty string, give '' as VALUE"));
    }
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).into())
}

/// Makes an insert. Cron and publishers drop error output, so `status` shows a refusal that nobody may have
/// seen, until a write to the type succeeds.
fn write(caller: &Caller, insert: Insert, patience: Patience, input: Result<Vec<u8>>) -> Response {
    let of = insert.of.clone();
    let response = input.map_or_else(Response::from, |input| {
        let began = clock::now();
        let keys = if patience.asks_all() { waiting::keys_of_object(&input) } else { Vec::new() };
        let response = caller.call(Request::edit(Edit::Insert(insert), input));
        patience.confirm(caller, &of, &keys, response, began)
    });
    // A write that `--wait` gave up on has been made, and a condition is meant to fail sometimes.
    let refusal = response
        .error()
        .filter(|error| ![exit::TIMED_OUT, exit::NO_HOOK, exit::CHANGED].contains(&error.code));
    let complaint =
        refusal.map(|error| format!("a write to {} was refused: {}", of.id, error.message));
    let has_terminal =
        || io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal();
    if complaint.is_none() || !has_terminal() {
        complaints::file(&caller.root, &of.id.to_string(), complaint.as_deref());
    }
    response
}

fn remove(call: &Call) -> Result<Response> {
    let (caller, of, named) = (&call.caller, call.target()?, call.words(&KEYS));
    let selection = match call.owned(&AUTHOR) {
        Some(author) => Selection::Author(author),
        None if call.has(&ALL) => Selection::All,
        None => Selection::Listed,
    };
    let is_listed = matches!(selection, Selection::Listed);
    if !is_listed && !named.is_empty() {
        return Err(Error::usage("<KEYS> cannot be used with --all or --author"));
    }
    let patience = patience(call)?;
    let round = if patience.waits() { Round::First } else { Round::Only };
    let remove = Remove { of: of.clone(), keys: selection, condition: condition(call)?, round };
    let input = if is_listed && named.is_empty() {
        caller.read_input(None)?
    } else {
        json::strings(&named).into()
    };
    let keys = if patience.asks_all() { waiting::keys_of_array(&input) } else { Vec::new() };

    let began = clock::now();
    let mut first = caller.call(Request::edit(Edit::Remove(remove.clone()), input));
    let left = std::mem::take(&mut first.output);
    let first = patience.confirm(caller, &of, &keys, first, began);
    if left.is_empty() || first.error().is_some() {
        return Ok(first);
    }
    // A key that this node lacked may have come with the confirmation, and would then stay everywhere.
    let selection = if left == b"[]" { remove.keys } else { Selection::Listed };
    let again = Remove { keys: selection, round: Round::Second, ..remove };
    let mut second = caller.call(Request::edit(Edit::Remove(again), left));
    let has_removed_more = !std::mem::take(&mut second.output).is_empty();
    Ok(if has_removed_more || second.error().is_some() {
        patience.confirm(caller, &of, &keys, second, began)
    } else {
        first
    })
}
