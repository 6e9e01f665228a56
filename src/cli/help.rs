//! The text of `--help`, made from the commands' definitions. clap's own cannot put commands into groups,
//! and takes 11 KB of flash.

use std::ffi::OsString;

use clap::{Arg, Command};

use super::commands;
use crate::control::Dialect;

const INTRODUCTION: &str = "\
Keeps named JSON maps, called types, the same on every router of a mesh.

Usage:
  shared-state multiwriter COMMAND  For types that live on flash until their keys are removed
  shared-state COMMAND              For types whose entries expire, and for the node itself
  shared-state async COMMAND        For registered expiring types, as bare values
";

const CONCLUSION: &str = "
Options:
  --root DIR  Put every path below DIR, as SHARED_STATE_ROOT does
  --version   Print the version
  --help      Print this help or, after a command, that command's help

Example:
  shared-state multiwriter set notes greeting hello
";

/// The help of the last command that a command line names, if the line has `--help` or the word `help` in
/// the place of a command.
pub fn requested(
    program: &Command,
    dialect: Dialect,
    words: &[OsString],
    has_flag: bool,
) -> Option<String> {
    let start = match dialect {
        Dialect::Lua => "shared-state",
        Dialect::Multiwriter => "shared-state multiwriter",
        Dialect::Async => "shared-state async",
    };
    let (mut command, mut path, mut has_word) = (program, String::from(start), false);
    for word in words {
        if let Some(next) = command.find_subcommand(word) {
            command = next;
            path += &format!(" {}", next.get_name());
        } else if has_word {
            return None;
        } else {
            has_word = word == "help" && command.has_subcommands();
        }
    }
    (has_flag || has_word)
        .then(|| if path == start { overview() } else { of_command(command, &path) })
}

/// The names of the commands that have a flag such as `--json`, if any has.
pub fn commands_with(program: &Command, flag: &str) -> Option<String> {
    let name = flag.strip_prefix("--")?;
    let has_it = |command: &&Command| command.get_arguments().any(|it| it.get_long() == Some(name));
    let names: Vec<&str> =
        program.get_subcommands().filter(has_it).map(Command::get_name).collect();
    (!names.is_empty()).then(|| format!("'{}'", names.join("' and '")))
}

fn overview() -> String {
    let mut text = String::from(INTRODUCTION);
    for (heading, group) in commands::groups() {
        text += &section(heading, &subcommands(&group));
    }
    let scripts = commands::for_scripts();
    let names: Vec<&str> = scripts.get_subcommands().map(Command::get_name).collect();
    text + &format!("\nOnly for LibreMesh's scripts:\n  {}\n{CONCLUSION}", names.join(", "))
}

fn of_command(command: &Command, path: &str) -> String {
    let (mut arguments, mut options) = (Vec::new(), Vec::new());
    let mut usage = format!("{path} [OPTIONS]");
    for argument in command.get_arguments() {
        if argument.is_positional() {
            usage += &format!(" {argument}");
            arguments.push(row(argument));
        } else {
            options.push(row(argument));
        }
    }
    if command.has_subcommands() {
        usage += " [COMMAND]";
    }
    let mut text = format!("{}\n\nUsage: {usage}\n", plain(command.get_about()));
    text += &section("Commands", &subcommands(command));
    text += &section("Arguments", &arguments);
    text += &section("Options", &options);
    text + &format!("\n{}\n", plain(command.get_after_help()))
}

/// A name and its explanation.
type Row = (String, String);

fn row(argument: &Arg) -> Row {
    (argument.to_string(), plain(argument.get_help()))
}

fn subcommands(command: &Command) -> Vec<Row> {
    command.get_subcommands().map(|it| (it.get_name().into(), plain(it.get_about()))).collect()
}

fn section(heading: &str, rows: &[Row]) -> String {
    let Some(width) = rows.iter().map(|(name, _)| name.len()).max() else { return String::new() };
    let mut text = format!("\n{heading}:\n");
    for (name, explanation) in rows {
        text += &format!("  {name:width$}  {explanation}\n");
    }
    text
}

fn plain(text: Option<&clap::builder::StyledStr>) -> String {
    text.map(ToString::to_string).unwrap_or_default()
}
