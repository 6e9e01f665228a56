//! Reading the command line, under any of the program's names.

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{ArgAction, ArgMatches, Command};

use super::verb::{Argument, Verb, flag, option};
use super::{commands, help};
use crate::control::Dialect;
use crate::error::{Error, Result, exit};

pub struct Invocation {
    pub root: Option<String>,
    pub dialect: Dialect,
    pub verb: &'static Verb,
    /// The arguments of `verb`.
    pub matches: ArgMatches,
}

pub enum Parsed {
    Run(Invocation),
    /// The help or the version.
    Print(String),
}

pub const ROOT: Argument =
    option("root", "DIR", "Put every path below DIR, as SHARED_STATE_ROOT does");
pub const HELP: Argument = flag("help", "Print this help");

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
        return Ok(Parsed::Print(version(&name)));
    }
    let start = ["shared-state"].iter().chain(alias);
    words = start.map(OsString::from).chain(words.into_iter().skip(1)).collect();
    check_wait(&words)?;
    let dialect = take_dialect(&mut words);
    let mut matches = match program(&words).try_get_matches_from(&words) {
        Ok(matches) => matches,
        Err(error) => return explain(&error, dialect, &words).map(Parsed::Print),
    };
    let root = matches.get_one(ROOT.name).cloned();
    let (mut choices, mut verb) = (commands::all(), None);
    while let Some((name, inner)) = matches.remove_subcommand() {
        verb = choices.into_iter().find(|verb| verb.name == name);
        choices = verb.map_or(&[][..], |verb| verb.verbs).iter().collect();
        matches = inner;
    }
    let verb = verb.ok_or_else(|| {
        Error::usage("'shared-state' requires a subcommand but one was not provided")
    })?;
    Ok(Parsed::Run(Invocation { root, dialect, verb, matches }))
}

/// What clap needs for parsing `words`.
fn program(words: &[OsString]) -> Command {
    let help = HELP.for_clap().short('h').action(ArgAction::Help);
    let mut program = Command::new("shared-state")
        .version(env!("CARGO_PKG_VERSION"))
        .disable_help_flag(true)
        .disable_help_subcommand(true)
        .arg(ROOT.for_clap().global(true))
        .arg(help.global(true));
    for verb in commands::all() {
        program = with_verb(program, verb, words);
    }
    program
}

/// Adds a command. It gets its arguments only if the line has its name, which makes every start faster.
fn with_verb(parent: Command, verb: &Verb, words: &[OsString]) -> Command {
    let mut command = Command::new(verb.name);
    if words.iter().any(|word| word == verb.name) {
        for argument in verb.arguments {
            command = command.arg(argument.for_clap());
        }
        for inner in verb.verbs {
            command = with_verb(command, inner, words);
        }
    }
    parent.subcommand(command)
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
        return Ok(version("shared-state"));
    }
    help::requested(dialect, words, error.kind() == ErrorKind::DisplayHelp)
        .ok_or_else(|| Error::usage(&mistake(error)))
}

fn version(name: &str) -> String {
    format!("{name} {}\n", env!("CARGO_PKG_VERSION"))
}

/// A mistake in one line. clap's own messages take several, and bring Unicode tables into the binary.
fn mistake(error: &clap::Error) -> String {
    let about = |kind| error.get(kind).map(ContextValue::to_string).unwrap_or_default();
    let argument = about(ContextKind::InvalidArg);
    match error.kind() {
        ErrorKind::UnknownArgument => match help::commands_with(&argument) {
            Some(commands) => format!("'{argument}' does not apply here: it is for {commands}"),
            None => {
                let tip = about(ContextKind::Suggested);
                let gap = if tip.is_empty() { "" } else { "; " };
                format!("unexpected argument '{argument}' found{gap}{tip}")
            }
        },
        ErrorKind::InvalidSubcommand => {
            format!("unrecognized subcommand '{}'", about(ContextKind::InvalidSubcommand))
        }
        ErrorKind::MissingRequiredArgument => {
            format!("the following required arguments were not provided: {argument}")
        }
        ErrorKind::ArgumentConflict => {
            format!("the argument '{argument}' cannot be used multiple times")
        }
        ErrorKind::InvalidValue => format!("a value is required for '{argument}'"),
        ErrorKind::TooManyValues => format!("'{argument}' takes no value"),
        _ => "an argument has invalid UTF-8".into(),
    }
}

/// Refuses `--wait 5`, where `remove` would take the 5 for one more key.
fn check_wait(words: &[OsString]) -> Result<()> {
    let is_number = |word: &OsString| word.to_str().is_some_and(|word| word.parse::<u32>().is_ok());
    let pairs = || words.windows(2).take_while(|pair| pair[0] != "--");
    for flag in ["--wait", "--wait-all", "--wait-applied"] {
        if pairs().any(|pair| pair[0] == flag && is_number(&pair[1])) {
            let text = format!(
                "a number after {flag} is ambiguous: write {flag}=SECONDS, or put {flag} last"
            );
            return Err(Error::new(exit::USAGE, text));
        }
    }
    Ok(())
}
