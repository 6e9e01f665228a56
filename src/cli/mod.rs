//! The command line: from arguments and input to a [`Request`](crate::control::Request), and from its response to output.
//!
//! [`commands`] has one file for each group in `--help`. Each file defines its commands' arguments, and
//! turns them into requests.

mod blobmsg;
mod caller;
#[cfg(feature = "upstream-peers")]
mod cgi;
mod commands;
mod grammar;
mod help;
mod output;
mod publishers;
mod rpcd;
mod verb;
mod visitors;
mod waiting;

use std::ffi::OsString;

use caller::Caller;
use grammar::{Invocation, Parsed};
use output::finish;
use verb::Call;

use crate::control::Response;
use crate::paths::Root;

/// Runs the program, and returns its exit code.
pub fn main() -> u8 {
    let Invocation { root, dialect, verb, matches } =
        match grammar::parse(std::env::args_os().collect()) {
            Ok(Parsed::Run(invocation)) => invocation,
            Ok(Parsed::Print(text)) => return finish(Ok(text).into()),
            Err(error) => return finish(error.into()),
        };
    let root = root.map(OsString::from).or_else(|| std::env::var_os("SHARED_STATE_ROOT"));
    // Hooks inherit the root, and may change their working directory.
    let root = root.and_then(|root| std::path::absolute(root).ok()).unwrap_or_else(|| "/".into());
    let call = Call { dialect, caller: Caller::new(Root(root)), matches };
    let code = finish((verb.run)(&call).unwrap_or_else(Response::from));
    if let Ok(null) = std::fs::File::options().write(true).open("/dev/null") {
        // Whoever reads the output does not have to wait for the hooks.
        let _ = nix::unistd::dup2_stdout(null);
    }
    if verb.name == "cgi" && call.caller.owes_hooks() {
        // uhttpd ends the response only when this process ends, and kills the process when the peer gives
        // up after 3 s. So the hooks run in a child, or here if the fork fails.
        let _ = nix::unistd::daemon(true, true);
    }
    call.caller.run_hooks();
    code
}
