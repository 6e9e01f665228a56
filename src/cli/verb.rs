//! How a command is described, and what its handler is given. clap parses by these descriptions. They are
//! constants, since the code that clap derives takes 7 KB more flash.

use clap::{Arg, ArgAction, ArgMatches};

use super::caller::Caller;
use crate::control::{Dialect, Response};
use crate::error::Result;

/// A command of the command line.
pub struct Verb {
    pub name: &'static str,
    /// Its line in `--help`.
    pub about: &'static str,
    /// A whole command line, without the program's name.
    pub example: &'static str,
    pub arguments: &'static [Argument],
    /// The commands that can follow it, as `forget` can follow `nodes`.
    pub verbs: &'static [Verb],
    pub run: fn(&Call) -> Result<Response>,
}

pub struct Argument {
    pub name: &'static str,
    pub help: &'static str,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    Flag,
    /// With the name of its value.
    Option(&'static str),
    /// `--wait` or `--wait=5`.
    Wait,
    Word {
        is_required: bool,
    },
    Words {
        is_required: bool,
    },
}

/// `--NAME`.
pub const fn flag(name: &'static str, help: &'static str) -> Argument {
    Argument { name, help, form: Form::Flag }
}

/// `--NAME VALUE`.
pub const fn option(name: &'static str, value: &'static str, help: &'static str) -> Argument {
    Argument { name, help, form: Form::Option(value) }
}

/// `--NAME[=SECONDS]`, where the default is 30.
pub const fn wait(name: &'static str, help: &'static str) -> Argument {
    Argument { name, help, form: Form::Wait }
}

/// `<NAME>`.
pub const fn word(name: &'static str, help: &'static str) -> Argument {
    Argument { name, help, form: Form::Word { is_required: true } }
}

/// `[NAME]`.
pub const fn optional_word(name: &'static str, help: &'static str) -> Argument {
    Argument { name, help, form: Form::Word { is_required: false } }
}

/// `<NAME>...`.
pub const fn words(name: &'static str, help: &'static str) -> Argument {
    Argument { name, help, form: Form::Words { is_required: true } }
}

/// `[NAME]...`.
pub const fn optional_words(name: &'static str, help: &'static str) -> Argument {
    Argument { name, help, form: Form::Words { is_required: false } }
}

impl Argument {
    pub fn is_word(&self) -> bool {
        matches!(self.form, Form::Word { .. } | Form::Words { .. })
    }

    /// How `--help` shows it.
    pub fn usage(&self) -> String {
        let name = self.name;
        match self.form {
            Form::Flag => format!("--{name}"),
            Form::Option(value) => format!("--{name} <{value}>"),
            Form::Wait => format!("--{name}[=<SECONDS>]"),
            Form::Word { is_required: true } => format!("<{name}>"),
            Form::Word { is_required: false } => format!("[{name}]"),
            Form::Words { is_required: true } => format!("<{name}>..."),
            Form::Words { is_required: false } => format!("[{name}]..."),
        }
    }

    pub fn for_clap(&self) -> Arg {
        let argument = Arg::new(self.name);
        match self.form {
            Form::Flag => argument.long(self.name).action(ArgAction::SetTrue),
            Form::Option(value) => argument.long(self.name).value_name(value),
            Form::Wait => argument
                .long(self.name)
                .value_name("SECONDS")
                .num_args(0..=1)
                .require_equals(true)
                .default_missing_value("30"),
            Form::Word { is_required } => {
                argument.required(is_required).allow_negative_numbers(true)
            }
            Form::Words { is_required } => argument.required(is_required).action(ArgAction::Append),
        }
    }
}

/// A command as the user has given it. Its methods take one of the command's own [`Verb::arguments`].
pub struct Call {
    pub dialect: Dialect,
    pub caller: Caller,
    pub matches: ArgMatches,
}

impl Call {
    pub fn has(&self, flag: &Argument) -> bool {
        self.matches.get_flag(flag.name)
    }

    pub fn get(&self, argument: &Argument) -> Option<&str> {
        self.matches.get_one(argument.name).map(String::as_str)
    }

    /// The word, or nothing if it is left out.
    pub fn word(&self, argument: &Argument) -> &str {
        self.get(argument).unwrap_or_default()
    }

    pub fn owned(&self, argument: &Argument) -> Option<String> {
        self.get(argument).map(String::from)
    }

    pub fn words(&self, argument: &Argument) -> Vec<String> {
        self.matches.get_many(argument.name).unwrap_or_default().cloned().collect()
    }
}
