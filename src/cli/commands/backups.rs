//! The commands for backups, and for the files on flash.

use clap::Subcommand;

use super::flags::{WaitAll, check_kind};
use crate::cli::caller::Caller;
use crate::cli::waiting;
use crate::codec::json::Members;
use crate::codec::{input, json};
use crate::control::wait::Witnesses;
use crate::control::{Command, Dialect, Edit, Import, Query, Request, Response, Subject};
use crate::entry::{Kind, TypeId};
use crate::error::Result;
use crate::os::clock;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Backups {
    /// Print a backup of the multiwriter types
    #[command(after_help = "Example:\n  shared-state export > backup.json")]
    #[group(skip)]
    Export {
        /// Only these types
        types: Vec<String>,
    },
    /// Merge a backup; only --overwrite undoes later changes
    #[command(after_help = "Example:\n  shared-state import backup.json")]
    #[group(skip)]
    Import {
        /// The backup, in place of standard input
        file: Option<String>,
        /// Put back every entry that differs, as a new write
        #[arg(long)]
        overwrite: bool,
        /// Remove from the backup's types the keys that the backup lacks
        #[arg(long)]
        prune: bool,
        /// Print what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        wait_all: WaitAll,
    },
    /// Bring every TYPE.json on flash up to date
    #[command(after_help = "Example:\n  shared-state compact")]
    #[group(skip)]
    Compact {
        /// Leave out the copies in /var that lime-report does not need
        #[arg(long)]
        lean: bool,
    },
}

impl Backups {
    pub fn run(self, dialect: Dialect, caller: &Caller) -> Result<Response> {
        match self {
            Self::Export { types } => {
                check_kind("export", Kind::Multiwriter, dialect)?;
                Ok(caller.call(Query::Export { names: types }.into()))
            }
            Self::Import { file, overwrite, prune, dry_run, wait_all } => {
                check_kind("import", Kind::Multiwriter, dialect)?;
                let patience = wait_all.patience()?.filter(|_| !dry_run);
                let backup =
                    caller.read_up_to(file.as_deref(), input::for_import(caller.input_limit()))?;
                let types = patience.map(|_| types_in(&backup)).unwrap_or_default();
                let began = clock::now();
                let mut response = caller.call(Request::edit(
                    Edit::Import(Import { overwrite, prune, dry_run }),
                    backup,
                ));
                for id in types {
                    let all = Witnesses::AllNodes(id, Subject::Keys { keys: Vec::new() });
                    response = waiting::wait(caller, all, patience, response, began);
                }
                Ok(response)
            }
            Self::Compact { lean } => Ok(caller.call(Command::Edit(Edit::Compact { lean }).into())),
        }
    }
}

/// The types of a backup. The node says what is wrong with one that cannot be read.
fn types_in(backup: &[u8]) -> Vec<TypeId> {
    let file = Members::parse(json::decode(backup).unwrap_or_default()).unwrap_or_default();
    let types = Members::parse(file.get("types").unwrap_or_default()).unwrap_or_default();
    types.0.iter().flat_map(|(name, _)| TypeId::new(Kind::Multiwriter, name)).collect()
}
