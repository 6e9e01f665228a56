//! The commands that concern other routers.

use std::io;
use std::io::{IsTerminal, Write};

use clap::Subcommand;

use super::flags::{Json, TypeName, WaitAll, check_kind};
use crate::cli::caller::Caller;
use crate::cli::waiting;
use crate::codec::json;
use crate::control::wait::Witnesses;
use crate::control::{
    Command, Dialect, Edit, MeshCommand, PeerCommand, Request, Response, Subject,
};
use crate::entry::{Kind, TypeId};
use crate::error::{Error, Result, exit};
use crate::os::{clock, complaints};
use crate::time::Duration;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Mesh {
    /// Ask every node of the mesh whether it is in step
    #[command(after_help = "Example:\n  shared-state nodes --json")]
    #[group(skip)]
    Nodes {
        #[command(flatten)]
        json: Json,
        #[command(subcommand)]
        change: Option<NodesChange>,
    },
    /// Remove a whole type from every node, and free its space
    #[command(after_help = "Example:\n  shared-state multiwriter drop junk --dry-run")]
    #[group(skip)]
    Drop {
        #[command(flatten)]
        name: TypeName,
        /// Say what would be dropped, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Do not ask first; only a terminal is ever asked
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        wait_all: WaitAll,
    },
    /// Free the space of a multiwriter type's removed keys, on every node
    #[command(after_help = "Example:\n  shared-state purge notes")]
    #[group(skip)]
    Purge {
        #[command(flatten)]
        name: TypeName,
        #[command(flatten)]
        wait_all: WaitAll,
    },
    /// Exchange a type now, with the neighbours or with named peers
    #[command(after_help = "Example:\n  shared-state multiwriter sync notes fe80::1%br-lan")]
    #[group(skip)]
    Sync {
        #[command(flatten)]
        name: TypeName,
        /// Addresses, or URLs of Lua peers; - reads a JSON array of them
        peers: Vec<String>,
    },
}

#[derive(Subcommand)]
pub enum NodesChange {
    /// Stop listing nodes that are gone for good
    #[command(after_help = "Example:\n  shared-state nodes forget old-tower")]
    #[group(skip)]
    Forget {
        /// Their names
        #[arg(required = true)]
        names: Vec<String>,
    },
}

impl Mesh {
    pub fn run(self, dialect: Dialect, caller: &Caller) -> Result<Response> {
        match self {
            Self::Nodes { change: Some(NodesChange::Forget { names }), .. } => {
                Ok(caller.call(MeshCommand::Forget { names }.into()))
            }
            Self::Nodes { json, change: None } => {
                Ok(caller.call(MeshCommand::Nodes { format: json.format() }.into()))
            }
            Self::Drop { name, dry_run, yes, wait_all } => {
                let of = name.target(dialect)?;
                let patience = wait_all.patience()?;
                let request =
                    |dry_run| Request::from(MeshCommand::Drop { of: of.clone(), dry_run });
                if dry_run || (!yes && io::stdin().is_terminal() && io::stderr().is_terminal()) {
                    let preview = caller.call(request(true));
                    if dry_run || preview.output.is_empty() {
                        return Ok(preview);
                    }
                    ask_to_go_on(&preview)?;
                }
                Ok(free(caller, &of.id, request(false), patience))
            }
            Self::Purge { name, wait_all } => {
                check_kind("purge", Kind::Multiwriter, dialect)?;
                let id = name.target(Dialect::Multiwriter)?.id;
                Ok(free(
                    caller,
                    &id,
                    Command::Edit(Edit::Purge { id: id.clone() }).into(),
                    wait_all.patience()?,
                ))
            }
            Self::Sync { name, mut peers } => {
                let of = name.target(dialect)?;
                if peers == ["-"] {
                    let list = caller.read_input(None)?;
                    peers = json::elements(json::decode(&list)?)?
                        .into_iter()
                        .map(json::string)
                        .collect::<Result<_>>()?;
                }
                Ok(caller.call(PeerCommand::Sync { of, peers }.into()))
            }
        }
    }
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
