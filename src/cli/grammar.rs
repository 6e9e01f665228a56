//! Reading the command line, under any of the program's names.

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{ArgAction, CommandFactory, Parser};

use super::commands::Verb;
use super::help;
use crate::control::Dialect;
use crate::error::{Error, Result, exit};

#[derive(Parser)]
#[group(skip)]
#[command(name = "shared-state", version, arg_required_else_help = false)]
#[command(disable_help_flag = true, disable_help_subcommand = true)]
struct Line {
    /// Put every path below DIR, as SHARED_STATE_ROOT does
    #[arg(long, value_name = "DIR", global = true)]
    root: Option<String>,
    /// Print this help
    #[arg(short, long, global = true, action = ArgAction::Help)]
    help: (),
    #[command(subcommand)]
    verb: Verb,
}

pub struct Invocation {
    pub root: Option<String>,
    pub dialect: Dialect,
    pub verb: Verb,
}

pub enum Parsed {
    Run(Box<Invocation>),
    /// The help or the version.
    Print(String),
}

/// The other names that the program is installed under, and the words that each stands for.
const ALIASES: [(&str, &[&str]); 6] = [
    ("shared-state-multiwriter", &["multiwriter"]),
    ("shared-state-async", &["async"]),
    ("shared-state-publish-all", &["publish-all"]),
    ("shared-state-async-publish-all", &["async", "publish-all"]),
    ("shared-state-async-discover", &["neighbours"]),
    ("shared-state-get_candidates_neigh", &["neighbours"]),
];

/// Reads a command line, whose first word is one of the program's names.
pub fn parse(mut words: Vec<OsString>) -> Result<Parsed> {
    let name = words.first().and_then(|word| Path::new(word).file_name()).unwrap_or_default();
    let alias =
        ALIASES.iter().find(|(alias, _)| name == *alias).map_or(&[][..], |(_, words)| words);
    if matches!(&words[..], [_, flag] if flag == "--version" || flag == "-V") {
        let name = if alias.is_empty() { "shared-state".into() } else { name.to_string_lossy() };
        return Ok(Parsed::Print(format!("{name} {}\n", env!("CARGO_PKG_VERSION"))));
    }
    let start = ["shared-state"].iter().chain(alias);
    words = start.map(OsString::from).chain(words.into_iter().skip(1)).collect();
    check_wait(&words)?;
    let dialect = take_dialect(&mut words);
    match Line::try_parse_from(&words) {
        Ok(Line { root, verb, .. }) => {
            Ok(Parsed::Run(Box::new(Invocation { root, dialect, verb })))
        }
        Err(error) => explain(&error, dialect, &words).map(Parsed::Print),
    }
}

/// Every command can follow the word `multiwriter` or `async`, which picks its dialect. This takes that word
/// out, so that clap has only one set of commands to build at each start.
fn take_dialect(words: &mut Vec<OsString>) -> Dialect {
    let mut position = 1;
    while let Some(word) = words.get(position).and_then(|word| word.to_str()) {
        match word {
            "multiwriter" | "async" => {
                let dialect = if word == "async" { Dialect::Async } else { Dialect::Multiwriter };
                words.remove(position);
                return dialect;
            }
            "--root" => position += 2,
            _ if word == "help" || word.starts_with("--root=") => position += 1,
            _ => break,
        }
    }
    Dialect::Lua
}

/// The text to print for a line that asks for one, or else the mistake in it.
fn explain(error: &clap::Error, dialect: Dialect, words: &[OsString]) -> Result<String> {
    if error.kind() == ErrorKind::DisplayVersion {
        return Ok(error.to_string());
    }
    let mut program = Line::command();
    program.build();
    if let Some(help) =
        help::requested(&program, dialect, words, error.kind() == ErrorKind::DisplayHelp)
    {
        return Ok(help);
    }
    if error.kind() == ErrorKind::UnknownArgument
        && let Some(ContextValue::String(flag)) = error.get(ContextKind::InvalidArg)
        && let Some(commands) = help::commands_with(&program, flag)
    {
        return Err(Error::usage(&format!("'{flag}' does not apply here: it is for {commands}")));
    }
    Err(one_line(&error.to_string()))
}

/// Makes one line of clap's message about a mistake.
fn one_line(message: &str) -> Error {
    let lines = message
        .lines()
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let lines = lines.filter(|line| !line.contains("[subcommands:"));
    let words: Vec<&str> = lines.flat_map(str::split_ascii_whitespace).skip(1).collect();
    Error::usage(&words.join(" ").replace(" tip:", ";"))
}

/// Refuses `--wait 5`, where `remove` would take the 5 for one more key.
fn check_wait(words: &[OsString]) -> Result<()> {
    let is_number = |word: &OsString| word.to_str().is_some_and(|word| word.parse::<u32>().is_ok());
    let pairs = || words.windows(2).take_while(|pair| pair[0] != "--");
    for flag in ["--wait", "--wait-all"] {
        if pairs().any(|pair| pair[0] == flag && is_number(&pair[1])) {
            let text = format!(
                "a number after {flag} is ambiguous: write {flag}=SECONDS, or put {flag} last"
            );
            return Err(Error::new(exit::USAGE, text));
        }
    }
    Ok(())
}
