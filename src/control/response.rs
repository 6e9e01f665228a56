//! What a command prints, and how it ends.

use super::wire::with_length;
use crate::codec::binary::{Put, Reader};
use crate::error::{Error, Result};

/// How a command ends.
#[derive(Debug, Default)]
pub enum Status {
    /// With exit code 0.
    #[default]
    Done,
    /// With exit code 0, and a line on standard error.
    Warning(String),
    /// With the error's code, and its message if it has one.
    Failed(Error),
}

/// The answer to a [`Request`](super::Request).
#[derive(Debug, Default)]
pub struct Response {
    /// For standard output.
    pub output: Vec<u8>,
    /// For standard error, and the exit code.
    pub status: Status,
}

impl From<Error> for Response {
    fn from(error: Error) -> Self {
        Self { output: Vec::new(), status: Status::Failed(error) }
    }
}

impl From<Result<String>> for Response {
    fn from(result: Result<String>) -> Self {
        result.map_or_else(Self::from, |mut text| {
            if !text.is_empty() && !text.ends_with('\n') {
                text.reserve_exact(1);
                text.push('\n');
            }
            Self { output: text.into_bytes(), status: Status::Done }
        })
    }
}

impl Status {
    /// The exit code, and the line for standard error.
    pub fn parts(&self) -> (u8, &str) {
        match self {
            Self::Done => (0, ""),
            Self::Warning(text) => (0, text),
            Self::Failed(error) => (error.code, &error.message),
        }
    }

    /// What goes before an output of so many bytes.
    pub fn head(&self, output: usize) -> Vec<u8> {
        let (code, text) = self.parts();
        let mut head = vec![u8::from(!matches!(self, Self::Done)), code];
        head.text(text);
        head.number(output as u64);
        with_length(&head, 0)
    }
}

impl Response {
    pub fn error(&self) -> Option<&Error> {
        if let Status::Failed(error) = &self.status { Some(error) } else { None }
    }

    /// A response with only a line for standard error, if there is one.
    pub fn warning(text: Option<String>) -> Self {
        Self::default().warn(text)
    }

    /// The output, unless the command failed.
    pub fn into_result(self) -> Result<Vec<u8>> {
        if let Status::Failed(error) = self.status { Err(error) } else { Ok(self.output) }
    }

    /// Keeps the output, and fails if `check` has.
    pub fn or_failure(mut self, check: Result<()>) -> Self {
        if let Err(error) = check {
            self.status = Status::Failed(error);
        }
        self
    }

    /// Adds a warning, unless there is one already. After a failure it joins the message.
    pub fn warn(mut self, warning: Option<String>) -> Self {
        match (&mut self.status, warning) {
            (Status::Failed(error), Some(text)) => *error = error.clone().noting(&text),
            (Status::Done, Some(text)) => self.status = Status::Warning(text),
            _ => {}
        }
        self
    }

    /// Reads a head without its length. The output has its size, and is yet to be filled.
    pub(super) fn after(head: &[u8]) -> Result<Self> {
        let mut input = Reader(head);
        let status = match (input.array()?, input.text()?) {
            ([0, _], _) => Status::Done,
            ([_, 0], text) => Status::Warning(text.into()),
            ([_, code], text) => Status::Failed(Error::new(code, text)),
        };
        Ok(Self { output: vec![0; input.number()? as usize], status })
    }
}
