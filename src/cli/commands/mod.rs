//! The commands and their arguments, with their help. They are data: clap's derived code would add
//! several KB to the binary for every few of them.

mod admin;
mod table;

pub use table::COMMANDS;

use crate::control::Dialect;

/// Which command was given.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "upstream-peers"), expect(dead_code, reason = "the table lacks some"))]
pub enum Verb {
    Get,
    Set,
    Insert,
    Remove,
    Sync,
    Watch,
    History,
    Drop,
    Bleach,
    Daemon,
    Status,
    Peers,
    Nodes,
    Forget,
    Neighbours,
    Report,
    Keygen,
    Compact,
    Rpcd,
    Reqsync,
    Export,
    Import,
    Purge,
    Conflicts,
    Dump,
    Register,
    Discover,
    PublishAll,
    Cgi,
    Identity,
    Admin,
    AdminKeygen,
    AdminShow,
    Amend,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Required,
    /// A required one that may begin with a minus.
    Number,
    Optional,
    /// An optional one that may.
    Value,
    /// Any number of them, or at least one.
    List,
    Dots,
    Switch,
    /// `--NAME VALUE`.
    Valued(&'static str),
    /// `--NAME[=SECONDS]`.
    Patience,
}

pub struct Parameter {
    /// In capitals, if it goes by its position.
    pub name: &'static str,
    pub form: Form,
    pub help: &'static str,
}

pub struct Command {
    pub verb: Verb,
    pub name: &'static str,
    /// The dialects that have it, beside `shared-state`'s own.
    pub also: &'static [Dialect],
    pub about: &'static str,
    /// The arguments of an example.
    pub example: &'static str,
    pub parameters: &'static [Parameter],
}

const fn parameter(name: &'static str, form: Form, help: &'static str) -> Parameter {
    Parameter { name, form, help }
}

const TYPE: Parameter = parameter("TYPE", Form::Required, "The type's name");
const JSON: Parameter = parameter("json", Form::Switch, "Print JSON");
const WAIT_ALL: Parameter = parameter(
    "wait-all",
    Form::Patience,
    "Return once every listed node has stored it; 30 s unless given",
);

/// Those that belong to a command, by that one's verb.
pub fn below(verb: Verb) -> &'static [Command] {
    const FORGET: Command = Command {
        verb: Verb::Forget,
        name: "forget",
        also: &[],
        about: "Stop listing nodes that are gone for good",
        example: "old-tower",
        parameters: &[parameter("NAMES", Form::Dots, "Their names")],
    };
    match verb {
        Verb::Nodes => &[FORGET],
        Verb::Admin => admin::COMMANDS,
        _ => &[],
    }
}
