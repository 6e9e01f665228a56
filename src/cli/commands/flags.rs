//! The arguments that several commands have. A number is kept as text until its command runs, because a
//! bad number exits with the code of bad input and not with that of a wrong command line.

use crate::cli::verb::{Argument, Call, flag, wait, word};
use crate::config::registry;
use crate::control::{Dialect, Format, Request, Response, Target};
use crate::entry::Kind;
use crate::error::{Error, Result};
use crate::time::Duration;

pub const TYPE: Argument = word("TYPE", "The type's name");
pub const JSON: Argument = flag("json", "Print JSON");
pub const PROMETHEUS: Argument = flag("prometheus", "Print figures for the node exporter");
pub const WAIT_ALL: Argument = wait(
    "wait-all",
    "Return once every listed node has stored it; give up after 30 s, or after SECONDS",
);

impl Call {
    /// Sends the node a command that has no input.
    pub fn ask(&self, command: impl Into<Request>) -> Result<Response> {
        Ok(self.caller.call(command.into()))
    }

    /// The type that [`TYPE`] names.
    pub fn target(&self) -> Result<Target> {
        Target::new(self.dialect, self.word(&TYPE))
    }

    pub fn format(&self) -> Format {
        Format::json_if(self.has(&JSON))
    }

    pub fn seconds(&self, option: &Argument) -> Result<Option<Duration>> {
        let Some(text) = self.get(option) else { return Ok(None) };
        Ok(Some(Duration::from_secs(registry::seconds(&format!("--{}", option.name), text)?)))
    }

    /// Refuses the word before a `command` that works on only one `kind` of type. The plain form always passes.
    pub fn check_kind(&self, command: &str, kind: Kind) -> Result<()> {
        let word = match self.dialect {
            Dialect::Multiwriter if kind == Kind::Expiring => "multiwriter",
            Dialect::Async if kind == Kind::Multiwriter => "async",
            _ => return Ok(()),
        };
        Err(Error::usage(&format!(
            "'{command}' is only for {} types: leave out '{word}'",
            kind.as_str()
        )))
    }
}
