//! The commands that read a type.

use std::io::Read;

use clap::Subcommand;

use super::flags::{Json, TypeName, check_kind};
use crate::cli::caller::Caller;
use crate::cli::output::{finish, print};
use crate::codec::json;
use crate::control::{Client, Command, Dialect, Edit, Query, Request, Response, Scope, Target};
use crate::entry::{Kind, TypeId};
use crate::error::{Error, Result, exit};
use crate::node::commands::needs_daemon;
use crate::state::Shape;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Reading {
    /// Print a type, or one entry, as JSON
    #[command(after_help = "Example:\n  shared-state multiwriter get notes greeting --values")]
    #[group(skip)]
    Get {
        #[command(flatten)]
        name: TypeName,
        /// Only this key
        key: Option<String>,
        /// Print bare values, without authors and counters
        #[arg(long)]
        values: bool,
        /// Print one key's value alone, and a string without its quotes
        #[arg(long)]
        raw: bool,
        /// Add each multiwriter entry's version, for --if-version
        #[arg(long)]
        with_version: bool,
    },
    /// Print a line of JSON for each change
    #[command(after_help = "Example:\n  shared-state multiwriter watch notes")]
    #[group(skip)]
    Watch {
        /// The type's name; without it, all types
        #[arg(value_name = "TYPE")]
        name: Option<String>,
        /// Begin with a line for each present key
        #[arg(long)]
        snapshot: bool,
    },
    /// Show the values that were replaced lately
    #[command(after_help = "Example:\n  shared-state multiwriter history notes greeting")]
    #[group(skip)]
    History {
        #[command(flatten)]
        name: TypeName,
        /// Only this key
        key: Option<String>,
        #[command(flatten)]
        json: Json,
    },
    /// List the multiwriter writes that have lost to a rival
    #[command(after_help = "Example:\n  shared-state conflicts notes")]
    #[group(skip)]
    Conflicts {
        /// Only this type
        #[arg(value_name = "TYPE")]
        name: Option<String>,
        /// Only this key
        key: Option<String>,
        #[command(flatten)]
        json: Json,
        /// Settle them, and leave the keys as they are
        #[arg(long)]
        clear: bool,
    },
}

impl Reading {
    pub fn run(self, dialect: Dialect, caller: &Caller) -> Result<Response> {
        match self {
            Self::Get { name, key, values, raw, with_version } => {
                let of = name.target(dialect)?;
                let is_bare = values || raw || dialect == Dialect::Async;
                if with_version && (is_bare || dialect != Dialect::Multiwriter) {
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
                let mut response = caller.call(Query::Get { of, key, shape }.into());
                if raw && let text @ [b'"', ..] = response.output.trim_ascii_end() {
                    response.output = (json::string(json::decode(text)?)? + "\n").into();
                }
                Ok(response)
            }
            Self::Watch { name, snapshot } => {
                let scope = match name {
                    Some(name) => Scope::Type(Target::new(dialect, &name)?),
                    None => Scope::All(dialect),
                };
                watch(caller, Command::Watch { scope, snapshot }.into())
            }
            Self::History { name, key, json } => Ok(caller.call(
                Query::History { of: name.target(dialect)?, key, format: json.format() }.into(),
            )),
            Self::Conflicts { name, key, json, clear } => {
                check_kind("conflicts", Kind::Multiwriter, dialect)?;
                let of = name.map(|name| TypeId::new(Kind::Multiwriter, &name)).transpose()?;
                Ok(caller.call(if clear {
                    Command::Edit(Edit::ClearConflicts { of, key }).into()
                } else {
                    Query::Conflicts { of, key, format: json.format() }.into()
                }))
            }
        }
    }
}

fn watch(caller: &Caller, request: Request) -> Result<Response> {
    let mut client = Client::connect(&caller.root)?.ok_or_else(needs_daemon)?;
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
