//! The commands, in the groups that `--help` shows. A command's doc comment is its help.

mod backups;
mod flags;
mod mesh;
mod reading;
mod router;
mod scripts;
mod security;
mod writing;

use backups::Backups;
use clap::Subcommand;
use mesh::Mesh;
use reading::Reading;
use router::Router;
use scripts::Scripts;
use security::Security;
use writing::Writing;

use super::caller::Caller;
use crate::control::{Dialect, Response};
use crate::error::Result;

#[derive(Subcommand)]
pub enum Verb {
    #[command(flatten)]
    Reading(Reading),
    #[command(flatten)]
    Writing(Writing),
    #[command(flatten)]
    Router(Router),
    #[command(flatten)]
    Mesh(Mesh),
    #[command(flatten)]
    Backups(Backups),
    #[command(flatten)]
    Security(Security),
    #[command(flatten)]
    Scripts(Scripts),
}

impl Verb {
    pub fn run(self, dialect: Dialect, caller: &Caller) -> Result<Response> {
        match self {
            Self::Reading(verb) => verb.run(dialect, caller),
            Self::Writing(verb) => verb.run(dialect, caller),
            Self::Router(verb) => verb.run(dialect, caller),
            Self::Mesh(verb) => verb.run(dialect, caller),
            Self::Backups(verb) => verb.run(dialect, caller),
            Self::Security(verb) => verb.run(caller),
            Self::Scripts(verb) => verb.run(dialect, caller),
        }
    }

    pub fn is_cgi(&self) -> bool {
        matches!(self, Self::Scripts(Scripts::Cgi))
    }
}

/// The groups of commands, each with its heading in `--help`.
pub fn groups() -> [(&'static str, clap::Command); 6] {
    let none = || clap::Command::new("");
    [
        ("Reading a type", Reading::augment_subcommands(none())),
        ("Writing a type", Writing::augment_subcommands(none())),
        ("This router", Router::augment_subcommands(none())),
        ("The whole mesh", Mesh::augment_subcommands(none())),
        ("Backups and flash", Backups::augment_subcommands(none())),
        ("Keys and protected types", Security::augment_subcommands(none())),
    ]
}

/// The commands that only LibreMesh's scripts call.
pub fn for_scripts() -> clap::Command {
    Scripts::augment_subcommands(clap::Command::new(""))
}
