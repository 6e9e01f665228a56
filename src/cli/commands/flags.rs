//! The arguments that several commands have. A number is kept as text until its command runs, because a
//! bad number exits with the code of bad input and not with that of a wrong command line.

use clap::Args;

use crate::config::registry;
use crate::control::{Dialect, Format, Target};
use crate::entry::Kind;
use crate::error::{Error, Result};
use crate::time::Duration;

#[derive(Args)]
#[group(skip)]
pub struct TypeName {
    /// The type's name
    #[arg(value_name = "TYPE")]
    name: String,
}

impl TypeName {
    pub fn target(&self, dialect: Dialect) -> Result<Target> {
        Target::new(dialect, &self.name)
    }
}

#[derive(Args)]
#[group(skip)]
pub struct Json {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Json {
    pub fn format(&self) -> Format {
        Format::json_if(self.json)
    }
}

#[derive(Args)]
#[group(skip)]
pub struct WaitAll {
    /// Return once every listed node has stored it; give up after 30 s, or after SECONDS
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, require_equals = true, default_missing_value = "30")]
    wait_all: Option<String>,
}

impl WaitAll {
    pub fn patience(&self) -> Result<Option<Duration>> {
        seconds("--wait-all", self.wait_all.as_deref())
    }
}

pub fn seconds(flag: &str, text: Option<&str>) -> Result<Option<Duration>> {
    text.map(|text| registry::seconds(flag, text).map(Duration::from_secs)).transpose()
}

/// Refuses the word before a `command` that works on only one `kind` of type. The plain form always passes.
pub fn check_kind(command: &str, kind: Kind, dialect: Dialect) -> Result<()> {
    let word = match dialect {
        Dialect::Multiwriter if kind == Kind::Expiring => "multiwriter",
        Dialect::Async if kind == Kind::Multiwriter => "async",
        _ => return Ok(()),
    };
    Err(Error::usage(&format!(
        "'{command}' is only for {} types: leave out '{word}'",
        kind.as_str()
    )))
}
