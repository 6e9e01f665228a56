//! The commands about this router.

use clap::Subcommand;

use super::flags::Json;
use crate::cli::caller::Caller;
use crate::cli::publishers;
use crate::control::{Dialect, Query, Response};
use crate::daemon;
use crate::error::Result;
use crate::os::system;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Router {
    /// Show the types and any problems; exits 1 if there is a problem
    #[command(after_help = "Example:\n  shared-state status --json")]
    #[group(skip)]
    Status {
        #[command(flatten)]
        json: Json,
        /// Print counters for the node exporter
        #[arg(long)]
        prometheus: bool,
    },
    /// Show the neighbours, and whether each is in step
    #[command(after_help = "Example:\n  shared-state peers")]
    Peers(Json),
    /// Print the config, the peers and all data, for a bug report
    #[command(after_help = "Example:\n  shared-state report > report.json")]
    Report,
    /// Run every publisher, and then the hooks
    #[command(after_help = "Example:\n  shared-state publish-all")]
    PublishAll,
    /// Run the daemon in the foreground
    #[command(after_help = "Example:\n  shared-state daemon --root /tmp/node")]
    Daemon,
}

impl Router {
    pub fn run(self, dialect: Dialect, caller: &Caller) -> Result<Response> {
        let query = match self {
            Self::Status { prometheus: true, .. } => Query::Metrics,
            Self::Status { json, .. } => Query::Status { format: json.format() },
            Self::Peers(json) => Query::Peers { format: json.format() },
            Self::Report => Query::Report,
            Self::PublishAll => {
                // The init script leaves this running, and has to get its lock back.
                system::close_inherited();
                return publishers::publish_all(caller, dialect, false)?
                    .map(|()| Response::default());
            }
            Self::Daemon => return daemon::run(&caller.root).map(|()| Response::default()),
        };
        Ok(caller.call(query.into()))
    }
}
