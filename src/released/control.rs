//! A reply, whose warning is an error with code 0.

use crate::control::{Client, Request, Response, Status};
use crate::error::{Error, Result};

/// What a command prints, and how it ends.
#[derive(Default)]
pub struct Reply {
    /// For standard output.
    pub output: Vec<u8>,
    /// For standard error, and the exit code. With code 0 it is a warning.
    pub error: Option<Error>,
}

impl From<Result<String>> for Reply {
    fn from(result: Result<String>) -> Self {
        Self::of(result.into())
    }
}

impl Reply {
    pub(super) fn of(Response { output, status }: Response) -> Self {
        let (code, text) = status.parts();
        let error = (!matches!(status, Status::Done)).then(|| Error::new(code, text));
        Self { output, error }
    }

    /// The output, unless the command failed.
    pub fn into_result(self) -> Result<Vec<u8>> {
        self.error.filter(|error| error.code != 0).map_or(Ok(self.output), Err)
    }

    /// What goes before the output.
    pub fn head(&self) -> Vec<u8> {
        self.error.clone().map_or(Status::Done, Status::Failed).head(self.output.len())
    }
}

impl Client {
    /// Sends a request and reads its reply. The lines of `watch` follow on the stream.
    pub fn call(&mut self, request: &Request) -> Result<Reply> {
        self.ask(request).map(Reply::of)
    }
}
