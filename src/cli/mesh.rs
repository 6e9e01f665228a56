//! The commands for running a whole mesh, which the mini package lacks.

use clap::Subcommand;

use super::caller::Caller;
use super::commands::{Format, Type};
use super::flags::Flags;
use super::waiting;
use crate::control::{Dialect, Op, Request, Response};
use crate::error::Result;
use crate::state::{Builtin, Kind, TypeId};

// That of all three dialects.
#[derive(Subcommand)]
pub enum Common {
    /// Remove a whole type from every node, and free its space
    #[command(after_help = "junk")]
    Drop(Type),
}

// Those about multiwriter types, which `shared-state` shares with `shared-state-multiwriter`.
#[derive(Subcommand)]
pub enum Multiwriter {
    /// Free the space of removed keys, on every node
    #[command(after_help = "notes")]
    Purge(Type),
    /// List the writes that have lost to a rival, and are not settled
    #[command(after_help = "notes")]
    Conflicts {
        /// Only this type
        #[arg(value_name = "TYPE")]
        name: Option<String>,
        /// Only this key
        key: Option<String>,
        #[command(flatten)]
        format: Format,
        /// Settle them, and leave the keys as they are
        #[arg(long)]
        clear: bool,
    },
}

#[derive(Subcommand)]
pub enum Nodes {
    /// Stop listing nodes that are gone for good
    #[command(after_help = "old-tower")]
    Forget {
        /// Their names
        #[arg(required = true)]
        names: Vec<String>,
    },
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Common(Common),
    #[command(flatten)]
    Multiwriter(Multiwriter),
    /// Ask every node of the mesh whether it is in step
    #[command(after_help = "--json")]
    Nodes {
        #[command(flatten)]
        format: Format,
        #[command(subcommand)]
        action: Option<Nodes>,
    },
}

pub fn nodes(json: bool) -> Request {
    Request { json, ..Request::new(Op::Peers, Dialect::Multiwriter, "").with("nodes") }
}

pub fn conflicts(name: &str, json: bool) -> Request {
    Request { json, ..Request::new(Op::Status, Dialect::Multiwriter, name).with("conflicts") }
}

pub fn run(caller: &Caller, dialect: Dialect, command: Command, flags: &Flags) -> Result<Response> {
    let order = |dialect, name: &str| Request::new(Op::Confirm, dialect, name);
    let request = match command {
        Command::Common(Common::Drop(of)) => order(dialect, &of.name).with("drop"),
        Command::Multiwriter(Multiwriter::Purge(of)) => {
            order(Dialect::Multiwriter, &of.name).with("purge")
        }
        Command::Multiwriter(Multiwriter::Conflicts { name, key, format, clear }) => {
            name.as_ref().map(|name| TypeId::new(Kind::Multiwriter, name)).transpose()?;
            let name = name.unwrap_or_default();
            let request = match clear {
                true => order(Dialect::Multiwriter, &name).with("clear"),
                false => conflicts(&name, format.json),
            };
            let request =
                key.iter().fold(request, |request, key| request.with(&format!("key={key}")));
            return Ok(caller.call(request));
        }
        Command::Nodes { format, action: None } => return Ok(caller.call(nodes(format.json))),
        Command::Nodes { action: Some(Nodes::Forget { names }), .. } => {
            let forget = |request: Request, name| request.with(&format!("forget={name}"));
            return Ok(caller.call(names.iter().fold(order(Dialect::Multiwriter, ""), forget)));
        }
    };
    let (record, seconds) = (request.id()?.path(), waiting::seconds_for_all(flags)?);
    let records = [(Builtin::Gone.into(), vec![record])];
    Ok(waiting::for_all(caller, &records, caller.call(request), seconds))
}
