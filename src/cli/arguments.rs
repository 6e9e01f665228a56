//! Reading the command line: which commands each of the program's names has.

use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches};

use super::commands;
use super::commands::{COMMANDS, Command, Form, Parameter, Verb};
use crate::control::Dialect;
use crate::error::{Error, Result, exit};

/// The words after `shared-state` that lead to another dialect.
const GROUPS: [(&str, Dialect); 2] =
    [("multiwriter", Dialect::Multiwriter), ("async", Dialect::Async)];

/// What a command line asks for.
pub enum Line {
    Run(Given),
    /// The help or the version.
    Print(String),
}

/// A command with its arguments.
pub struct Given {
    pub dialect: Dialect,
    pub verb: Verb,
    /// Each value with its parameter's name. That of a switch is empty.
    values: Vec<(&'static str, String)>,
}

impl Given {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.iter().find(|value| value.0 == name).map(|value| &*value.1)
    }

    /// That of a required parameter.
    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Those of some parameters, in the order of the command's.
    pub fn all(&self, names: &[&str]) -> Vec<String> {
        self.values
            .iter()
            .filter(|value| names.contains(&value.0))
            .map(|value| value.1.clone())
            .collect()
    }
}

fn argument(&Parameter { name, form, help }: &Parameter) -> Arg {
    let argument = Arg::new(name).help(help).action(ArgAction::Set);
    match form {
        Form::Switch => argument.long(name).num_args(0).default_missing_value(""),
        Form::Valued(value) => argument.long(name).value_name(value),
        Form::Patience => {
            let argument = argument.long(name).value_name("SECONDS").num_args(0..=1);
            argument.require_equals(true).default_missing_value("30")
        }
        Form::List | Form::Dots => {
            argument.action(ArgAction::Append).num_args(1..).required(form == Form::Dots)
        }
        _ => argument
            .required(matches!(form, Form::Required | Form::Number))
            .allow_negative_numbers(matches!(form, Form::Number | Form::Value)),
    }
}

/// Multiwriter entries have no TTL.
fn parameters(command: &Command, dialect: Dialect) -> impl Iterator<Item = &'static Parameter> {
    command.parameters.iter().filter(move |it| it.name != "ttl" || dialect != Dialect::Multiwriter)
}

/// Adds those of the commands that a dialect has, to what is `typed_as` so.
fn with(
    mut parent: clap::Command,
    commands: &[Command],
    dialect: Dialect,
    typed_as: &str,
) -> clap::Command {
    for command in
        commands.iter().filter(|it| dialect == Dialect::Lua || it.also.contains(&dialect))
    {
        let typed_as = format!("{typed_as} {}", command.name);
        let example =
            format!("Example:\n  {typed_as} {}", command.example).trim_ascii_end().to_owned();
        let mut child = clap::Command::new(command.name).about(command.about).after_help(example);
        for parameter in parameters(command, dialect) {
            child = child.arg(argument(parameter));
        }
        parent = parent.subcommand(with(child, commands::below(command.verb), dialect, &typed_as));
    }
    parent
}

fn group(name: &'static str, dialect: Dialect, typed_as: &str, is_named: bool) -> clap::Command {
    let (group, about) = (
        clap::Command::new(name),
        match dialect {
            Dialect::Lua => {
                "Keeps named JSON maps the same on every router of a mesh.\nWithout 'multiwriter' or 'async', commands work on expiring types."
            }
            Dialect::Multiwriter => "Types that live on flash, until their keys are removed",
            Dialect::Async => "Registered expiring types, as bare values",
        },
    );
    // One that is not named can only be listed. Spelling all out would slow every start.
    with(group, if is_named { COMMANDS } else { &[] }, dialect, typed_as)
        .subcommand_required(true)
        .about(about)
        .after_help(format!("Example:\n  {typed_as} get notes"))
}

/// The grammar for reading `words`, in a program that was called by the name of `dialect`.
fn grammar(dialect: Dialect, words: &[OsString]) -> clap::Command {
    let name = match dialect {
        Dialect::Lua => "shared-state",
        Dialect::Multiwriter => "shared-state-multiwriter",
        Dialect::Async => "shared-state-async",
    };
    let mut program = group(name, dialect, name, true);
    for (inner, kind) in GROUPS.into_iter().filter(|_| dialect == Dialect::Lua) {
        let is_named = words.iter().any(|word| word == inner);
        program = program.subcommand(group(inner, kind, &format!("{name} {inner}"), is_named));
    }
    let root = Arg::new("root").long("root").value_name("DIR").global(true);
    program
        .version(env!("CARGO_PKG_VERSION"))
        .arg(root.help("Put every path below DIR, as SHARED_STATE_ROOT does"))
}

/// Reads a command line, whose first word is one of the program's names.
pub fn read(mut words: Vec<OsString>) -> Result<Line> {
    let name = words.first().and_then(|word| Path::new(word).file_name()?.to_str());
    let (dialect, command) = match name.unwrap_or_default() {
        "shared-state-multiwriter" => (Dialect::Multiwriter, None),
        "shared-state-async" => (Dialect::Async, None),
        "shared-state-publish-all" => (Dialect::Lua, Some("publish-all")),
        "shared-state-async-publish-all" => (Dialect::Async, Some("publish-all")),
        "shared-state-async-discover" | "shared-state-get_candidates_neigh" => {
            (Dialect::Lua, Some("neighbours"))
        }
        _ => (Dialect::Lua, None),
    };
    command.into_iter().for_each(|command| words.insert(1, command.into()));
    check_wait(&words)?;
    parse(dialect, words).or_else(|error| usage(&error).map(Line::Print))
}

fn parse(dialect: Dialect, words: Vec<OsString>) -> clap::error::Result<Line> {
    let matches = grammar(dialect, &words).try_get_matches_from(words)?;
    let mut given = Given { dialect, verb: Verb::Get, values: Vec::new() };
    let take = |given: &mut Given, matches: &ArgMatches, name| {
        for value in matches.get_raw(name).into_iter().flatten() {
            given.values.push((name, value.to_string_lossy().into()));
        }
    };
    take(&mut given, &matches, "root");
    let (mut matches, mut commands) = (&matches, COMMANDS);
    while let Some((name, inner)) = matches.subcommand() {
        matches = inner;
        GROUPS.iter().find(|group| group.0 == name).inspect(|group| given.dialect = group.1);
        if let Some(command) = commands.iter().find(|command| command.name == name) {
            (given.verb, commands) = (command.verb, commands::below(command.verb));
            parameters(command, given.dialect).for_each(|it| take(&mut given, matches, it.name));
        }
    }
    Ok(Line::Run(given))
}

/// Help as output, and a mistake as one line.
fn usage(error: &clap::Error) -> Result<String> {
    let text = error.to_string();
    if !error.use_stderr() {
        return Ok(text);
    }
    let lines = text
        .lines()
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let words: Vec<&str> = lines.flat_map(str::split_ascii_whitespace).skip(1).collect();
    Err(Error::new(exit::USAGE, format!("{}; see --help", words.join(" ").replace(" tip:", ";"))))
}

/// Refuses `--wait 5`, where `remove` would take the 5 for one more key.
fn check_wait(words: &[OsString]) -> Result<()> {
    let is_number = |word: &OsString| word.to_str().is_some_and(|w| w.parse::<u32>().is_ok());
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
