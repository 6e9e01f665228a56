//! The commands that only LibreMesh's scripts and this package's own files call.

use clap::Subcommand;

use super::flags::{TypeName, check_kind};
use crate::cli::caller::Caller;
use crate::cli::rpcd;
use crate::config::registry;
use crate::control::{Chore, Command, Dialect, PeerCommand, Query, Request, Response};
use crate::daemon;
use crate::entry::Kind;
use crate::error::Result;
use crate::os::machine::IN_HELPER;
use crate::state::Shape;
use crate::time::Duration;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Scripts {
    /// Expire what is due; old crontabs call this
    #[command(after_help = "Example:\n  shared-state bleach notes")]
    Bleach(TypeName),
    /// Merge a Lua peer's state from standard input, and print the result
    #[command(after_help = "Example:\n  shared-state reqsync notes < state.json")]
    Reqsync(TypeName),
    /// Print a registered type with authors and TTLs
    #[command(after_help = "Example:\n  shared-state async dump bat-hosts")]
    Dump(TypeName),
    /// Register an expiring type until the next boot
    #[command(after_help = "Example:\n  shared-state async register notes community 30 2400")]
    #[group(skip)]
    Register {
        #[command(flatten)]
        name: TypeName,
        /// Kept for upstream's sake; usually 'community'
        scope: String,
        /// Seconds between exchanges with C++ peers
        #[arg(allow_negative_numbers = true)]
        interval: String,
        /// Seconds that an entry lives, before the interval is added
        #[arg(allow_negative_numbers = true)]
        ttl: String,
    },
    /// List the neighbours' addresses
    #[command(after_help = "Example:\n  shared-state neighbours")]
    Neighbours,
    /// List the neighbours, as URLs
    #[command(after_help = "Example:\n  shared-state async discover")]
    Discover,
    /// The C++ program's name for 'daemon'
    #[command(after_help = "Example:\n  shared-state async peer")]
    Peer,
    /// Answer rpcd for a ubus object
    #[command(after_help = "Example:\n  shared-state rpcd shared-state list")]
    #[group(skip)]
    Rpcd {
        /// shared-state or shared-state-async
        object: String,
        /// list or call
        action: String,
        /// The method to call
        method: Option<String>,
    },
    /// Answer a Lua peer under uhttpd
    #[command(after_help = "Example:\n  shared-state cgi < state.json")]
    Cgi,
}

impl Scripts {
    pub fn run(self, dialect: Dialect, caller: &Caller) -> Result<Response> {
        let expiring = |command, name: TypeName| {
            check_kind(command, Kind::Expiring, dialect)?;
            name.target(Dialect::Async)
        };
        // Lua peers know nothing of registrations.
        let lua_dialect = Dialect::of(dialect.kind());
        let discover = |as_urls| PeerCommand::Discover {
            as_urls,
            is_from_helper: std::env::var_os(IN_HELPER).is_some(),
        };
        let request = match self {
            Self::Bleach(name) => {
                expiring("bleach", name)?;
                Command::Chore(Chore::Bleach).into()
            }
            Self::Reqsync(name) => {
                let command =
                    Command::Chore(Chore::Reqsync { of: name.target(lua_dialect)?, from: None });
                Request { command, input: caller.read_input(None)? }
            }
            Self::Dump(name) => {
                Query::Get { of: expiring("dump", name)?, key: None, shape: Shape::Dump }.into()
            }
            Self::Register { name, scope, interval, ttl } => {
                let id = expiring("register", name)?.id;
                let seconds = |what, text| registry::seconds(what, text).map(Duration::from_secs);
                Command::Chore(Chore::Register {
                    id,
                    scope,
                    interval: seconds("update_interval", &interval)?,
                    ttl: seconds("ttl", &ttl)?,
                })
                .into()
            }
            Self::Neighbours => discover(false).into(),
            Self::Discover => discover(true).into(),
            Self::Peer => return daemon::run(&caller.root).map(|()| Response::default()),
            Self::Rpcd { object, action, method } => {
                return Ok(
                    rpcd::answer(caller, &object, &action, &method.unwrap_or_default()).into()
                );
            }
            #[cfg(feature = "upstream-peers")]
            Self::Cgi => return Ok(crate::cli::cgi::respond(caller, lua_dialect)),
            #[cfg(not(feature = "upstream-peers"))]
            Self::Cgi => {
                return Err(crate::error::Error::usage(
                    "the mini package does not serve Lua peers",
                ));
            }
        };
        Ok(caller.call(request))
    }
}
