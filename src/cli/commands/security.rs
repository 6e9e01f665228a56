//! The commands for keys, protected types and a closed mesh.

use std::path::Path;

use rand::Rng;

use super::flags::{JSON, TYPE, WAIT_ALL};
use crate::cli::caller::Caller;
use crate::cli::verb::{Argument, Call, Verb, flag, option, word, words};
use crate::cli::waiting;
use crate::control::wait::Witnesses;
use crate::control::{
    Amendment, Edit, Format, MeshCommand, Query, Request, Response, Subject, View,
};
use crate::entry::Builtin;
use crate::error::{Error, Result, exit};
use crate::os::{clock, key_file, system};
use crate::paths;
use crate::trust::{Identity, signing};

pub const VERBS: &[Verb] = &[
    Verb {
        name: "keygen",
        about: "Print a new community key",
        example: "keygen",
        arguments: &[],
        verbs: &[],
        run: keygen,
    },
    Verb {
        name: "identity",
        about: "Print this node's public key, which is made at first use",
        example: "identity",
        arguments: &[],
        verbs: &[],
        run: identity,
    },
    Verb {
        name: "admin",
        about: "Say which nodes belong to the mesh, and which may write which types",
        example: "admin show",
        arguments: &[],
        verbs: ADMIN,
        run: |call| call.ask(Query::Policy { format: Format::Text }),
    },
];

const ADMIN: &[Verb] = &[
    Verb {
        name: "keygen",
        about: "Write an administrator's private key, and print the public one",
        example: "admin keygen admin.key",
        arguments: &[FILE],
        verbs: &[],
        run: admin_keygen,
    },
    Verb {
        name: "close",
        about: "Admit the listed nodes, and shut all others out of reading and writing",
        example: "admin close --dry-run",
        arguments: &[DRY_RUN, KEY, WAIT_ALL],
        verbs: &[],
        run: close,
    },
    Verb {
        name: "open",
        about: "Let every node in again",
        example: "admin open --key admin.key",
        arguments: &[KEY, WAIT_ALL],
        verbs: &[],
        run: |call| amend(call, Amendment::Open),
    },
    Verb {
        name: "admit",
        about: "Let nodes into the closed mesh",
        example: "admin admit new-tower --key admin.key",
        arguments: &[NODES, KEY, WAIT_ALL],
        verbs: &[],
        run: admit,
    },
    Verb {
        name: "allow",
        about: "Protect a type, and let nodes write it",
        example: "admin allow vouchers gateway --key admin.key",
        arguments: &[TYPE, NODES, OWN_KEY, KEY, WAIT_ALL],
        verbs: &[],
        run: allow,
    },
    Verb {
        name: "revoke",
        about: "Withdraw a node for good; the writes of it that this node holds stay",
        example: "admin revoke stolen-tower --key admin.key",
        arguments: &[NODE, DISCARD, KEY, WAIT_ALL],
        verbs: &[],
        run: revoke,
    },
    Verb {
        name: "sign",
        about: "Sign the whole policy, so that another administrator's key can go",
        example: "admin sign --key admin.key",
        arguments: &[KEY, WAIT_ALL],
        verbs: &[],
        run: |call| amend(call, Amendment::Sign),
    },
    Verb {
        name: "show",
        about: "Print the policy",
        example: "admin show --json",
        arguments: &[JSON],
        verbs: &[],
        run: |call| call.ask(Query::Policy { format: call.format() }),
    },
];

const FILE: Argument = word("FILE", "A new file");
const NODES: Argument = words("NODE", NAMING);
const NODE: Argument = word("NODE", NAMING);
const NAMING: &str = "Its name, its fingerprint, or what 'shared-state identity' prints there";
const DRY_RUN: Argument = flag("dry-run", "Show who would be in, and change nothing");
const OWN_KEY: Argument = option("own-key", "NAME", "Only the key that is the node's hostname");
const DISCARD: Argument = flag("discard", "Keep none of its writes");
const KEY: Argument =
    option("key", "FILE", "The administrator's private key; - reads standard input");

fn keygen(_: &Call) -> Result<Response> {
    let mut key = [0; 32];
    system::random()?.fill_bytes(&mut key);
    Ok(Ok(hex::encode(key)).into())
}

fn admin_keygen(call: &Call) -> Result<Response> {
    let path = std::path::absolute(call.word(&FILE)).map_err(|error| Error::io("FILE", &error))?;
    key_file::make(&path, false)?;
    print_public_key(&call.caller, &path)
}

fn close(call: &Call) -> Result<Response> {
    if call.has(&DRY_RUN) { call.ask(Query::Closing) } else { amend(call, Amendment::Close) }
}

fn admit(call: &Call) -> Result<Response> {
    let nodes = call.words(&NODES);
    if nodes.iter().any(|node| signing::public_key(node).is_none()) {
        // A roll call tells this node who is asking to join. Without a daemon, only listed nodes can be named.
        call.ask(MeshCommand::Nodes { view: View::Table(Format::Json), checks: false })?;
    }
    amend(call, Amendment::Admit { nodes })
}

fn allow(call: &Call) -> Result<Response> {
    let (name, nodes) = (call.word(&TYPE).into(), call.words(&NODES));
    amend(call, Amendment::Allow { name, nodes, own_key: call.owned(&OWN_KEY) })
}

fn revoke(call: &Call) -> Result<Response> {
    amend(call, Amendment::Revoke { node: call.word(&NODE).into(), discard: call.has(&DISCARD) })
}

fn amend(call: &Call, amendment: Amendment) -> Result<Response> {
    let caller = &call.caller;
    let (key_file, _) =
        read(caller, call.get(&KEY).ok_or_else(|| Error::usage("--key <FILE> is missing"))?)?;
    let patience = call.seconds(&WAIT_ALL)?;
    let response = caller.call(Request::edit(Edit::Amend(amendment), key_file));
    let all = Witnesses::AllNodes(Builtin::Policy.into(), Subject::Keys { keys: Vec::new() });
    Ok(waiting::wait(caller, all, patience, response, clock::now()))
}

/// More than a key's file can be.
const MAX_FILE: usize = 1024;

fn read(caller: &Caller, path: &str) -> Result<(Vec<u8>, Identity)> {
    let file = caller.read_up_to(Some(path), MAX_FILE).or_else(|error| match error.code {
        exit::FAILURE => Err(error),
        _ => Ok(Vec::new()),
    })?;
    Identity::parse(&file).map(|identity| (file, identity)).map_err(|error| error.about(path))
}

fn print_public_key(caller: &Caller, path: &Path) -> Result<Response> {
    Ok(Ok(read(caller, &path.to_string_lossy())?.1.public).into())
}

fn identity(Call { caller, .. }: &Call) -> Result<Response> {
    // OpenWrt sets it while it installs packages into an image.
    if std::env::var_os("IPKG_INSTROOT").is_some_and(|root| !root.is_empty()) {
        let text = "every router of this image would have that key: run it on the router";
        return Err(Error::new(exit::FORBIDDEN, text));
    }
    key_file::make_identity(&caller.root)?;
    print_public_key(caller, &caller.root.join(paths::IDENTITY))
}
