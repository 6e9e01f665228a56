//! Printing a response.

use std::io;
use std::io::{ErrorKind, Write};

use crate::control::{Response, Status};
use crate::error::Error;
use crate::os::system;

pub fn print(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout();
    stdout.write_all(bytes).and_then(|()| stdout.flush())
}

/// Prints the output and any message, and returns the exit code.
pub fn finish(mut response: Response) -> u8 {
    // A broken pipe means that the reader has what it wanted.
    if let Err(error) = print(&response.output)
        && error.kind() != ErrorKind::BrokenPipe
    {
        response.status = Status::Failed(Error::io("cannot write the output", &error));
    }
    let (code, text) = response.status.parts();
    if !text.is_empty() {
        system::log(&format!("shared-state: {text}"));
    }
    code
}
