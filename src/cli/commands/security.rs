//! The commands for keys and protected types.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::{fs, io};

use clap::{Args, Subcommand};
use rand::Rng;

use super::flags::{Json, WaitAll};
use crate::cli::caller::Caller;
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

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Security {
    /// Print a new community key
    #[command(after_help = "Example:\n  shared-state keygen")]
    Keygen,
    /// Print this node's public key, which is made at first use
    #[command(after_help = "Example:\n  shared-state identity")]
    Identity,
    /// Say which nodes may write which types
    #[command(after_help = "Example:\n  shared-state admin show")]
    #[group(skip)]
    Admin {
        #[command(subcommand)]
        verb: Option<Admin>,
    },
}

#[derive(Subcommand)]
pub enum Admin {
    /// Write an administrator's private key, and print the public one
    #[command(after_help = "Example:\n  shared-state admin keygen admin.key")]
    #[group(skip)]
    Keygen {
        /// A new file
        file: String,
    },
    /// Protect a type, and let nodes write it
    #[command(
        after_help = "Example:\n  shared-state admin allow vouchers NODE_KEY --key admin.key"
    )]
    #[group(skip)]
    Allow {
        /// The type's name
        #[arg(value_name = "TYPE")]
        name: String,
        /// What 'shared-state identity' prints on the node
        #[arg(required = true)]
        node_key: Vec<String>,
        /// Only the key that is the node's hostname
        #[arg(long, value_name = "NAME")]
        own_key: Option<String>,
        #[command(flatten)]
        signing: Signing,
    },
    /// Withdraw a node for good; the writes of it that this node holds stay
    #[command(after_help = "Example:\n  shared-state admin revoke NODE_KEY --key admin.key")]
    #[group(skip)]
    Revoke {
        /// What 'shared-state identity' prints on the node
        node_key: String,
        /// Keep none of its writes
        #[arg(long)]
        discard: bool,
        #[command(flatten)]
        signing: Signing,
    },
    /// Sign the whole policy, so that another administrator's key can go
    #[command(after_help = "Example:\n  shared-state admin sign --key admin.key")]
    Sign(Signing),
    /// Print the policy
    #[command(after_help = "Example:\n  shared-state admin show --json")]
    Show(Json),
}

#[derive(Args)]
#[group(skip)]
pub struct Signing {
    /// The administrator's private key; - reads standard input
    #[arg(long, value_name = "FILE")]
    key: Option<String>,
    #[command(flatten)]
    wait_all: WaitAll,
}

impl Security {
    pub fn run(self, caller: &Caller) -> Result<Response> {
        match self {
            Self::Keygen => {
                let mut key = [0; 32];
                system::random()?.fill_bytes(&mut key);
                Ok(Ok(hex::encode(key)).into())
            }
            Self::Identity => identity(caller),
            Self::Admin { verb: None } => {
                Ok(caller.call(Query::Policy { format: Format::Text }.into()))
            }
            Self::Admin { verb: Some(verb) } => verb.run(caller),
        }
    }
}

impl Admin {
    fn run(self, caller: &Caller) -> Result<Response> {
        let (amendment, signing) = match self {
            Self::Keygen { file } => {
                return make(
                    caller,
                    &std::path::absolute(file).map_err(|error| Error::io("FILE", &error))?,
                    false,
                );
            }
            Self::Show(json) => {
                return Ok(caller.call(Query::Policy { format: json.format() }.into()));
            }
            Self::Allow { name, node_key, own_key, signing } => {
                (Amendment::Allow { name, nodes: node_key, own_key }, signing)
            }
            Self::Revoke { node_key, discard, signing } => {
                (Amendment::Revoke { node: node_key, discard }, signing)
            }
            Self::Sign(signing) => (Amendment::Sign, signing),
        };
        let (key_file, _) =
            read(caller, &signing.key.ok_or_else(|| Error::usage("--key <FILE> is missing"))?)?;
        let patience = signing.wait_all.patience()?;
        let response = caller.call(Request::edit(Edit::Amend(amendment), key_file));
        let all = Witnesses::AllNodes(Builtin::Policy.into(), Subject::Keys { keys: Vec::new() });
        Ok(waiting::wait(caller, all, patience, response, clock::now()))
    }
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
