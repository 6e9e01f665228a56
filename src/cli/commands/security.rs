//! The commands for keys and protected types.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::{fs, io};

use rand::Rng;

use super::flags::{JSON, TYPE, WAIT_ALL};
use crate::cli::caller::Caller;
use crate::cli::verb::{Argument, Call, Verb, flag, option, word, words};
use crate::cli::waiting;
use crate::control::wait::Witnesses;
use crate::control::{Amendment, Edit, Format, Query, Request, Response, Subject};
use crate::entry::Builtin;
use crate::error::{Error, Result, exit};
use crate::os::disk::Disk;
use crate::os::{clock, system};
use crate::paths;
use crate::store::Fs;
use crate::trust::Identity;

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
        about: "Say which nodes may write which types",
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
        name: "allow",
        about: "Protect a type, and let nodes write it",
        example: "admin allow vouchers NODE_KEY --key admin.key",
        arguments: &[TYPE, NODES, OWN_KEY, KEY, WAIT_ALL],
        verbs: &[],
        run: allow,
    },
    Verb {
        name: "revoke",
        about: "Withdraw a node for good; the writes of it that this node holds stay",
        example: "admin revoke NODE_KEY --key admin.key",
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
const NODES: Argument = words("NODE_KEY", "What 'shared-state identity' prints on the node");
const NODE: Argument = word("NODE_KEY", "What 'shared-state identity' prints on the node");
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
    make(&call.caller, &path, false)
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

/// Writes a new private key for its owner only: whole, durably, and never over another.
fn create(path: &Path, secret: &str) -> io::Result<()> {
    let draft = path.with_extension(clock::nanos().to_string());
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let written = file.write_all(secret.as_bytes()).and_then(|()| file.sync_all());
    // A stick's FAT has no links.
    let placed = written.and_then(|()| match fs::hard_link(&draft, path) {
        Err(_) if fs::symlink_metadata(path).is_err() => fs::rename(&draft, path),
        linked => linked,
    });
    let _ = fs::remove_file(draft);
    placed.and_then(|()| path.ancestors().skip(1).take(2).try_for_each(|folder| Disk.sync(folder)))
}

fn read(caller: &Caller, path: &str) -> Result<(Vec<u8>, Identity)> {
    let file = caller.read_up_to(Some(path), MAX_FILE).or_else(|error| match error.code {
        exit::FAILURE => Err(error),
        _ => Ok(Vec::new()),
    })?;
    Identity::parse(&file).map(|identity| (file, identity)).map_err(|error| error.about(path))
}

/// Prints the public key of a file, which is made if it is absent.
fn make(caller: &Caller, path: &Path, may_exist: bool) -> Result<Response> {
    let (mut random, name) = ([0; 32], path.to_string_lossy());
    if !(may_exist && fs::symlink_metadata(path).is_ok()) {
        system::random()?.fill_bytes(&mut random);
        match create(path, &Identity::file(random)) {
            Err(error) if !(may_exist && error.kind() == ErrorKind::AlreadyExists) => {
                return Err(Error::io(&format!("cannot create {name}"), &error));
            }
            _ => {}
        }
    }
    Ok(Ok(read(caller, &name)?.1.public).into())
}

fn identity(Call { caller, .. }: &Call) -> Result<Response> {
    // OpenWrt sets it while it installs packages into an image.
    if std::env::var_os("IPKG_INSTROOT").is_some_and(|root| !root.is_empty()) {
        let text = "every router of this image would have that key: run it on the router";
        return Err(Error::new(exit::FORBIDDEN, text));
    }
    let path = caller.root.join(paths::IDENTITY);
    // Creating the file names the cause.
    let _ = Disk.make_folder(&caller.root.join(paths::LUA_PLUGINS));
    make(caller, &path, true)
}
