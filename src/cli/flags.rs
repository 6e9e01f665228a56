//! The flags that the mini package lacks. Most go to the daemon as they are typed.

use clap::{Arg, ArgAction, ArgMatches};

use crate::control::{OPERATOR, Request};

struct Flag {
    name: &'static str,
    /// What its value is called, if it has one.
    value: &'static str,
    commands: &'static [&'static str],
    /// The arguments that it cannot go with.
    excludes: &'static [&'static str],
    help: &'static str,
}

const fn flag(name: &'static str, commands: &'static [&'static str], help: &'static str) -> Flag {
    Flag { name, value: "", commands, excludes: &[], help }
}

const WAIT_ALL: &str = "wait-all";
const FLAGS: [Flag; 12] = [
    flag("raw", &["get"], "Print one key's value alone, and a string without its quotes"),
    Flag { excludes: &["value"], ..flag("stdin", &["set"], "Read the value from standard input") },
    Flag {
        value: "N",
        ..flag(
            "if-changes",
            &["set", "remove"],
            "Only if the key's changes is still N; 0 if absent",
        )
    },
    flag("merge", &["set", "insert"], "Apply each value as a JSON merge patch"),
    flag(
        "force",
        &["set", "insert"],
        "Write even the present value, or one that is output of 'get'",
    ),
    Flag { excludes: &["keys"], ..flag("all", &["remove"], "Remove every key") },
    Flag {
        value: "NAME",
        excludes: &["keys"],
        ..flag("author", &["remove"], "Remove every key that this node wrote last")
    },
    flag("overwrite", &["import"], "Put back every entry that differs, as a new write"),
    flag("prune", &["import"], "Remove from the backup's types the keys that it lacks"),
    flag("dry-run", &["import"], "Print what would change, and change nothing"),
    flag("snapshot", &["watch"], "Begin with a line for each present key"),
    Flag {
        value: "SECONDS",
        ..flag(
            WAIT_ALL,
            &["set", "insert", "remove", "import", "drop", "purge"],
            "Return once every listed node has stored it; 30 s unless given",
        )
    },
];

/// Those that the command carries out itself.
const OWN: [&str; 3] = ["raw", "stdin", WAIT_ALL];

/// Gives a command its flags.
pub fn add(mut command: clap::Command) -> clap::Command {
    for flag in FLAGS.iter().filter(|_| OPERATOR) {
        if !flag.commands.contains(&command.get_name()) {
            continue;
        }
        let argument = Arg::new(flag.name).long(flag.name).help(flag.help).action(ArgAction::Set);
        let argument = argument.conflicts_with_all(flag.excludes);
        command = command.arg(match (flag.name, flag.value) {
            (_, "") => argument.num_args(0).default_missing_value(""),
            (WAIT_ALL, value) => argument
                .value_name(value)
                .num_args(0..=1)
                .require_equals(true)
                .default_missing_value("30"),
            (_, value) => argument.value_name(value),
        });
    }
    command
}

/// Those that were given, with their values.
#[derive(Default)]
pub struct Flags(Vec<(&'static str, String)>);

impl Flags {
    pub fn read(matches: &ArgMatches) -> Self {
        let given =
            matches.subcommand().filter(|_| OPERATOR).into_iter().flat_map(|(name, matches)| {
                let flags = FLAGS.iter().filter(move |flag| flag.commands.contains(&name));
                flags.filter_map(|flag| {
                    Some((flag.name, matches.get_one::<String>(flag.name)?.clone()))
                })
            });
        Self(given.collect())
    }

    pub fn get(&self, name: &str) -> Option<&String> {
        self.0.iter().find(|flag| OPERATOR && flag.0 == name).map(|flag| &flag.1)
    }

    pub fn has(&self, name: &str) -> bool {
        OPERATOR && self.get(name).is_some()
    }

    /// Adds those that are for the daemon.
    pub fn onto(&self, request: Request) -> Request {
        let flags = self.0.iter().filter(|flag| OPERATOR && !OWN.contains(&flag.0));
        flags.fold(request, |request, (name, value)| request.with(&format!("{name}={value}")))
    }
}
