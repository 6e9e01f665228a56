//! The command line: from arguments and input to a request, and from its response to output.

mod admin;
mod arguments;
mod caller;
#[cfg(feature = "upstream-peers")]
mod cgi;
mod commands;
mod mesh;
mod publishers;
mod rpcd;
mod run;
mod waiting;
mod writes;

use std::ffi::OsString;
use std::io;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use arguments::Line;
use caller::Caller;
use commands::Verb;

use crate::control::{Response, Status};
use crate::error::Error;
use crate::paths::Root;
use crate::system;

/// Runs the program, and returns its exit code.
pub fn main() -> u8 {
    let given = match arguments::read(std::env::args_os().collect()) {
        Ok(Line::Run(given)) => given,
        Ok(Line::Print(text)) => return finish(Ok(text).into()),
        Err(error) => return finish(error.into()),
    };
    let root =
        given.get("root").map(OsString::from).or_else(|| std::env::var_os("SHARED_STATE_ROOT"));
    // Hooks inherit the root, and may change their folder.
    let root =
        root.and_then(|root| std::path::absolute(root).ok()).unwrap_or_else(|| PathBuf::from("/"));
    let (caller, is_web) = (Caller::new(Root(root)), given.verb == Verb::Cgi);
    let code = finish(run::run(&caller, &given).unwrap_or_else(Response::from));
    if let Ok(null) = std::fs::File::options().write(true).open("/dev/null") {
        // Whoever reads the output need not wait for hooks.
        let _ = nix::unistd::dup2_stdout(null);
    }
    if is_web && caller.owes_hooks() {
        // uhttpd ends the response when this process ends, and kills it when the peer gives up
        // after 3 s. If the fork fails, the hooks run here.
        let _ = nix::unistd::daemon(true, true);
    }
    caller.run_hooks();
    code
}

fn print(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout();
    stdout.write_all(bytes).and_then(|()| stdout.flush())
}

fn finish(mut response: Response) -> u8 {
    match print(&response.output) {
        // The reader has what it wanted.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
        Err(error) => {
            response.status = Status::Failed(Error::io("cannot write the output", &error))
        }
        Ok(()) => {}
    }
    let (code, text) = response.status.parts();
    if !text.is_empty() {
        system::log(&format!("shared-state: {text}"));
    }
    code
}
