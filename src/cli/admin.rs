//! `identity` and `admin`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::{fs, io};

use rand::Rng;

use super::arguments::Given;
use super::caller::Caller;
use super::commands::Verb;
use super::waiting;
use crate::control::{Dialect, Op, Request, Response};
use crate::error::{Error, Result, exit};
use crate::state::{Builtin, Identity};
use crate::store::{Disk, Fs};
use crate::{paths, system};

/// More than a key's file can be.
const MAX_FILE: usize = 1024;

/// Writes a new private key for its owner only: whole, durably, and never over another.
fn create(path: &Path, secret: &str) -> io::Result<()> {
    let draft = path.with_extension(system::nanos().to_string());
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

fn identity(caller: &Caller) -> Result<Response> {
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

pub fn run(caller: &Caller, given: &Given) -> Result<Response> {
    let request =
        |op| Request { json: given.has("json"), ..Request::new(op, Dialect::Multiwriter, "") };
    let mut request = match given.verb {
        Verb::Identity => return identity(caller),
        Verb::AdminKeygen => {
            let path = std::path::absolute(given.text("FILE"));
            return make(caller, &path.map_err(|error| Error::io("FILE", &error))?, false);
        }
        Verb::Admin | Verb::AdminShow => return Ok(caller.call(request(Op::Status).with("admin"))),
        _ => request(Op::Insert).with("admin"),
    };
    let usage = || Error::new(exit::USAGE, "--key <FILE> is missing; see --help");
    request.body = read(caller, given.get("key").ok_or_else(usage)?)?.0;
    for (name, flag) in
        [("TYPE", "allow"), ("NODE_KEY", "of"), ("own-key", "own-key"), ("discard", "discard")]
    {
        for value in given.all(&[name]) {
            request = request.with(&format!("{flag}={value}"));
        }
    }
    let (policy, seconds) = ([(Builtin::Policy.into(), Vec::new())], given.seconds("wait-all")?);
    let response = caller.call(request);
    Ok(match seconds {
        Some(seconds) => waiting::for_all(caller, &policy, response, seconds, system::now()),
        None => response,
    })
}
