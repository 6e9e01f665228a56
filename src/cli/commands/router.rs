//! The commands about this router.

use super::flags::{JSON, PROMETHEUS};
use crate::cli::publishers;
use crate::cli::verb::{Argument, Call, Verb, option};
use crate::control::{Page, Query, Response};
use crate::daemon;
use crate::error::{Error, Result};
use crate::os::system;

pub const VERBS: &[Verb] = &[
    Verb {
        name: "status",
        about: "Show the types and any problems; exits 1 if there is a problem",
        example: "status --json",
        arguments: &[JSON, PROMETHEUS, NODE],
        verbs: &[],
        run: status,
    },
    Verb {
        name: "peers",
        about: "Show the neighbours, and whether each is in step",
        example: "peers",
        arguments: &[JSON, NODE],
        verbs: &[],
        run: |call| call.ask(Page::Peers.request(call.owned(&NODE), call.format())),
    },
    Verb {
        name: "report",
        about: "Print the config, the peers and all data, for a bug report",
        example: "report > report.json",
        arguments: &[],
        verbs: &[],
        run: |call| call.ask(Query::Report),
    },
    Verb {
        name: "publish-all",
        about: "Run every publisher, and then the hooks",
        example: "publish-all",
        arguments: &[],
        verbs: &[],
        run: publish_all,
    },
    Verb {
        name: "daemon",
        about: "Run the daemon in the foreground",
        example: "daemon --root /tmp/node",
        arguments: &[],
        verbs: &[],
        run: run_daemon,
    },
];

const NODE: Argument = option("node", "NAME", "Ask the node with that name or ID");

fn status(call: &Call) -> Result<Response> {
    match (call.has(&PROMETHEUS), call.owned(&NODE)) {
        (true, Some(_)) => {
            Err(Error::usage("--prometheus cannot be used with --node: use 'nodes --prometheus'"))
        }
        (true, None) => call.ask(Query::Metrics),
        (false, node) => call.ask(Page::Status.request(node, call.format())),
    }
}

fn publish_all(call: &Call) -> Result<Response> {
    // The init script leaves this running, and has to get its lock back.
    system::close_inherited();
    publishers::publish_all(&call.caller, call.dialect, false)?.map(|()| Response::default())
}

pub fn run_daemon(call: &Call) -> Result<Response> {
    daemon::run(&call.caller.root).map(|()| Response::default())
}
