//! The commands that concern other routers.

use std::io;
use std::io::{IsTerminal, Write};

use super::flags::{JSON, PROMETHEUS, TYPE, WAIT_ALL};
use crate::cli::caller::Caller;
use crate::cli::verb::{Argument, Call, Verb, flag, optional_words, words};
use crate::cli::waiting;
use crate::codec::json;
use crate::control::wait::Witnesses;
use crate::control::{
    Command, Dialect, Edit, MeshCommand, PeerCommand, Request, Response, Subject, Target, View,
};
use crate::entry::{Kind, TypeId};
use crate::error::{Error, Result, exit};
use crate::os::{clock, complaints};
use crate::time::Duration;

pub const VERBS: &[Verb] = &[
    Verb {
        name: "nodes",
        about: "Ask every node of the mesh whether it is in step",
        example: "nodes --json",
        arguments: &[JSON, CHECK, PROMETHEUS],
        verbs: &[Verb {
            name: "forget",
            about: "Stop listing nodes that are gone for good",
            example: "nodes forget old-tower",
            arguments: &[NAMES],
            verbs: &[],
            run: forget,
        }],
        run: nodes,
    },
    Verb {
        name: "drop",
        about: "Remove a whole type from every node, and free its space",
        example: "multiwriter drop junk --dry-run",
        arguments: &[TYPE, DRY_RUN, YES, WAIT_ALL],
        verbs: &[],
        run: drop_type,
    },
    Verb {
        name: "purge",
        about: "Free the space of a multiwriter type's removed keys, on every node",
        example: "purge notes",
        arguments: &[TYPE, WAIT_ALL],
        verbs: &[],
        run: purge,
    },
    Verb {
        name: "sync",
        about: "Exchange a type now, with the neighbours or with named peers",
        example: "multiwriter sync notes fe80::1%br-lan",
        arguments: &[TYPE, PEERS],
        verbs: &[],
        run: sync,
    },
];

const NAMES: Argument = words("NAMES", "Their names or IDs");
const CHECK: Argument =
    flag("check", "Exit 1 if a node is unreachable, out of step or has a problem");
const DRY_RUN: Argument = flag("dry-run", "Say what would be dropped, and change nothing");
const YES: Argument = flag("yes", "Do not ask first; only a terminal is ever asked");
const PEERS: Argument =
    optional_words("PEERS", "Addresses, or URLs of Lua peers; - reads a JSON array of them");

fn nodes(call: &Call) -> Result<Response> {
    let view = if call.has(&PROMETHEUS) { View::Metrics } else { View::Table(call.format()) };
    call.ask(MeshCommand::Nodes { view, checks: call.has(&CHECK) })
}

fn forget(call: &Call) -> Result<Response> {
    call.ask(MeshCommand::Forget { names: call.words(&NAMES) })
}

fn drop_type(call: &Call) -> Result<Response> {
    let of = call.target()?;
    let patience = call.seconds(&WAIT_ALL)?;
    let request = |dry_run| Request::from(MeshCommand::Drop { of: of.clone(), dry_run });
    let asks = !call.has(&YES) && io::stdin().is_terminal() && io::stderr().is_terminal();
    if call.has(&DRY_RUN) || asks {
        let preview = call.caller.call(request(true));
        if call.has(&DRY_RUN) || preview.output.is_empty() {
            return Ok(preview);
        }
        ask_to_go_on(&preview)?;
    }
    Ok(free(&call.caller, &of.id, request(false), patience))
}

fn purge(call: &Call) -> Result<Response> {
    call.check_kind("purge", Kind::Multiwriter)?;
    let id = Target::new(Dialect::Multiwriter, call.word(&TYPE))?.id;
    let request = Command::Edit(Edit::Purge { id: id.clone() }).into();
    Ok(free(&call.caller, &id, request, call.seconds(&WAIT_ALL)?))
}

fn sync(call: &Call) -> Result<Response> {
    let of = call.target()?;
    let mut peers = call.words(&PEERS);
    if peers == ["-"] {
        peers.clear();
        for peer in json::elements(json::decode(&call.caller.read_input(None)?)?)? {
            peers.push(json::string(peer)?);
        }
    }
    call.ask(PeerCommand::Sync { of, peers })
}

/// Shows what a drop would do, and fails unless the user agrees.
fn ask_to_go_on(preview: &Response) -> Result<()> {
    let what = String::from_utf8_lossy(preview.output.trim_ascii_end());
    let mut answer = String::new();
    // If the question cannot be shown or answered, the answer stays empty, which means no.
    let _ = write!(io::stderr(), "This {what}, on every node. Go on? [y/N] ")
        .and_then(|()| io::stdin().read_line(&mut answer));
    match answer.trim_ascii().to_ascii_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::new(exit::FAILURE, "nothing was dropped")),
    }
}

/// Carries out a drop or a purge.
fn free(caller: &Caller, id: &TypeId, request: Request, patience: Option<Duration>) -> Response {
    let response = caller.call(request);
    if response.error().is_none() {
        // A write that was refused for lack of room is no longer a problem.
        complaints::file(&caller.root, &id.to_string(), None);
    }
    waiting::wait(
        caller,
        Witnesses::AllNodes(id.clone(), Subject::Endings),
        patience,
        response,
        clock::now(),
    )
}
