//! The text of `--help`, made from the commands' definitions. clap's own cannot put commands into groups,
//! and takes 11 KB of flash.

use std::ffi::OsString;

use super::commands;
use super::grammar::{HELP, ROOT};
use super::verb::{Argument, Verb};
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
pub fn requested(dialect: Dialect, words: &[OsString], has_flag: bool) -> Option<String> {
    let start = match dialect {
        Dialect::Lua => "shared-state",
        Dialect::Multiwriter => "shared-state multiwriter",
        Dialect::Async => "shared-state async",
    };
    let (mut choices, mut named, mut path, mut has_word) =
        (commands::all(), None, String::from(start), false);
    for word in words {
        if let Some(verb) = choices.iter().copied().find(|verb| word == verb.name) {
            named = Some(verb);
            choices = verb.verbs.iter().collect();
            path += &format!(" {}", verb.name);
        } else if has_word {
            return None;
        } else {
            has_word = word == "help" && !choices.is_empty();
        }
    }
    (has_flag || has_word).then(|| named.map_or_else(overview, |verb| of_command(verb, &path)))
}

/// The names of the commands that have a flag such as `--json`, if any has.
pub fn commands_with(flag: &str) -> Option<String> {
    let name = flag.strip_prefix("--")?;
    let mut names = Vec::new();
    for verb in commands::all() {
        if verb.arguments.iter().any(|argument| argument.name == name && !argument.is_word()) {
            names.push(verb.name);
        }
    }
    (!names.is_empty()).then(|| format!("'{}'", names.join("' and '")))
}

fn overview() -> String {
    let mut text = String::from(INTRODUCTION);
    for (heading, verbs) in commands::GROUPS {
        text += &section(heading, &rows(verbs));
    }
    let names: Vec<&str> = commands::FOR_SCRIPTS.iter().map(|verb| verb.name).collect();
    text + &format!("\nOnly for LibreMesh's scripts:\n  {}\n{CONCLUSION}", names.join(", "))
}

fn of_command(verb: &Verb, path: &str) -> String {
    let (mut words, mut options) = (Vec::new(), vec![row(&ROOT), row(&HELP)]);
    let mut usage = format!("{path} [OPTIONS]");
    for argument in verb.arguments {
        if argument.is_word() {
            usage += &format!(" {}", argument.usage());
            words.push(row(argument));
        } else {
            options.push(row(argument));
        }
    }
    if !verb.verbs.is_empty() {
        usage += " [COMMAND]";
    }
    let mut text = format!("{}\n\nUsage: {usage}\n", verb.about);
    text += &section("Commands", &rows(verb.verbs));
    text += &section("Arguments", &words);
    text += &section("Options", &options);
    text + &format!("\nExample:\n  shared-state {}\n", verb.example)
}

/// A name and its explanation.
type Row = (String, &'static str);

fn row(argument: &Argument) -> Row {
    (argument.usage(), argument.help)
}

fn rows(verbs: &[Verb]) -> Vec<Row> {
    verbs.iter().map(|verb| (verb.name.into(), verb.about)).collect()
}

fn section(heading: &str, rows: &[Row]) -> String {
    let Some(width) = rows.iter().map(|(name, _)| name.len()).max() else { return String::new() };
    let mut text = format!("\n{heading}:\n");
    for (name, explanation) in rows {
        text += &format!("  {name:width$}  {explanation}\n");
    }
    text
}
