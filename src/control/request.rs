//! A command with its input.

use super::command::{Command, Edit, Format, MeshCommand, Page, PeerCommand, Query};
use super::wire::{Field, with_length};
use crate::codec::binary::Reader;
use crate::error::Result;

#[derive(Clone, Debug)]
pub struct Request {
    pub command: Command,
    /// What the command read from standard input or from a file.
    pub input: Vec<u8>,
}

impl Request {
    pub fn edit(edit: Edit, input: impl Into<Vec<u8>>) -> Self {
        Self { command: Command::Edit(edit), input: input.into() }
    }

    /// What is sent before the input.
    pub fn head(&self) -> Vec<u8> {
        let mut head = Vec::new();
        self.command.put(&mut head);
        with_length(&head, self.input.len())
    }

    /// Whether a request that starts with these bytes may be an import, whose input may be larger.
    pub fn may_be_import(start: &[u8]) -> bool {
        // An import has a head of only a few bytes, so any command that cannot be read by then is another.
        const IMPORT_HEAD: usize = 9;
        let command = Command::read(&mut Reader(start.get(4..IMPORT_HEAD).unwrap_or_default()));
        start.len() < IMPORT_HEAD || matches!(command, Ok(Command::Edit(Edit::Import(_))))
    }

    /// Reads a whole request, with its length in front.
    pub fn decode(mut bytes: Vec<u8>) -> Result<Self> {
        let mut rest = Reader(bytes.get(4..).unwrap_or_default());
        let command = Command::read(&mut rest)?;
        let head = bytes.len() - rest.0.len();
        bytes.drain(..head);
        Ok(Self { command, input: bytes })
    }
}

impl Page {
    /// The request for this page of the `node` with a name or an ID, or else of this one.
    pub fn request(self, node: Option<String>, format: Format) -> Request {
        match (node, self) {
            (Some(node), page) => MeshCommand::Inspect { node, page, format }.into(),
            (None, Self::Status) => Query::Status { format }.into(),
            (None, Self::Peers) => Query::Peers { format }.into(),
        }
    }
}

impl From<Command> for Request {
    fn from(command: Command) -> Self {
        Self { command, input: Vec::new() }
    }
}

impl From<Query> for Request {
    fn from(query: Query) -> Self {
        Command::Query(query).into()
    }
}

impl From<PeerCommand> for Request {
    fn from(command: PeerCommand) -> Self {
        Command::Peers(command).into()
    }
}

impl From<MeshCommand> for Request {
    fn from(command: MeshCommand) -> Self {
        Command::Mesh(command).into()
    }
}
