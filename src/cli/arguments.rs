//! Reading the command line: which commands each of the program's names has.

use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, FromArgMatches, Subcommand};

use super::commands::{Async, Command, Common, Multiwriter, Web};
use super::flags::{self, Flags};
use crate::control::{Dialect, OPERATOR};
use crate::error::{Error, Result, exit};

/// The words after `shared-state` that lead to another dialect.
const GROUPS: [(&str, Dialect); 2] =
    [("multiwriter", Dialect::Multiwriter), ("async", Dialect::Async)];

/// What a command line asks for.
pub enum Line {
    Run {
        dialect: Dialect,
        command: Command,
        flags: Flags,
        root: Option<String>,
    },
    /// The help or the version.
    Print(String),
}

/// Completes a command of a dialect that is `typed_as` so.
fn complete(command: clap::Command, dialect: Dialect, typed_as: &str) -> clap::Command {
    let arguments = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let example = format!("Example:\n  {typed_as} {} {arguments}", command.get_name());
    let mut command = command.after_help(example.trim_ascii_end().to_owned());
    if OPERATOR {
        let typed_as = format!("{typed_as} {}", command.get_name());
        command = flags::add(command).mut_subcommands(|inner| complete(inner, dialect, &typed_as));
    }
    // Multiwriter entries have no TTL. No word of a command line can hold a NUL.
    command.mut_args(|argument| {
        match dialect == Dialect::Multiwriter && argument.get_id() == "ttl" {
            true => argument.long("\0").hide(true),
            false => argument,
        }
    })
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
    let group = match dialect {
        // One that is not named can only be listed. Spelling all out would slow every start.
        _ if !is_named => group,
        Dialect::Lua => Command::augment_subcommands(group),
        Dialect::Multiwriter => Web::augment_subcommands(Multiwriter::augment_subcommands(
            Common::augment_subcommands(group),
        )),
        Dialect::Async => Async::augment_subcommands(Common::augment_subcommands(group)),
    };
    #[cfg(feature = "mesh-commands")]
    let group = match dialect {
        Dialect::Multiwriter if is_named => super::mesh::Multiwriter::augment_subcommands(
            super::mesh::Common::augment_subcommands(group),
        ),
        Dialect::Async if is_named => super::mesh::Common::augment_subcommands(group),
        _ => group,
    };
    let group = group.mut_subcommands(|command| complete(command, dialect, typed_as));
    group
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

fn parse(mut dialect: Dialect, words: Vec<OsString>) -> clap::error::Result<Line> {
    let mut matches = grammar(dialect, &words).try_get_matches_from(words)?;
    let root = matches.remove_one("root");
    if let Some((_, inner)) =
        GROUPS.iter().find(|(name, _)| matches.subcommand_name() == Some(name))
    {
        (dialect, matches) = (*inner, matches.remove_subcommand().unwrap_or_default().1);
    }
    let flags = Flags::read(&matches);
    Ok(Line::Run { dialect, flags, root, command: Command::from_arg_matches_mut(&mut matches)? })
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
