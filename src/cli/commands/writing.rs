//! The commands that write keys.

use std::io;
use std::io::IsTerminal;

use clap::{Args, Subcommand};

use super::flags::{TypeName, WaitAll, seconds};
use crate::cli::caller::Caller;
use crate::cli::waiting;
use crate::cli::waiting::Patience;
use crate::codec::json;
use crate::codec::json::Object;
use crate::control::{
    Condition, Dialect, Edit, Insert, Remove, Request, Response, Round, Selection, Target,
};
use crate::error::{Error, Result, exit};
use crate::os::{clock, complaints};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Writing {
    /// Write one key; without 'multiwriter' it expires, by default after an hour
    #[command(after_help = "Example:\n  shared-state multiwriter set notes greeting hello")]
    Set(Set),
    /// Write the keys of a JSON object on standard input
    #[command(after_help = "Example:\n  shared-state multiwriter insert notes < notes.json")]
    #[group(skip)]
    Insert {
        #[command(flatten)]
        name: TypeName,
        #[command(flatten)]
        value_flags: ValueFlags,
        #[command(flatten)]
        flags: WriteFlags,
    },
    /// Remove the named keys, or those of a JSON array on standard input
    #[command(after_help = "Example:\n  shared-state multiwriter remove notes greeting")]
    Remove(Removal),
}

#[derive(Args)]
#[group(skip)]
pub struct Set {
    #[command(flatten)]
    name: TypeName,
    /// The key
    key: String,
    /// JSON, or else text, which becomes a string
    #[arg(allow_negative_numbers = true)]
    value: Option<String>,
    /// Take VALUE as text even if it is JSON
    #[arg(long)]
    string: bool,
    /// Read VALUE from standard input
    #[arg(long)]
    stdin: bool,
    #[command(flatten)]
    value_flags: ValueFlags,
    #[command(flatten)]
    flags: WriteFlags,
}

#[derive(Args)]
#[group(skip)]
pub struct Removal {
    #[command(flatten)]
    name: TypeName,
    /// The keys
    keys: Vec<String>,
    /// Remove every key
    #[arg(long)]
    all: bool,
    /// Remove every value that the node NAME wrote
    #[arg(long, value_name = "NAME")]
    author: Option<String>,
    #[command(flatten)]
    flags: WriteFlags,
}

#[derive(Args)]
#[group(skip)]
pub struct ValueFlags {
    /// How long an expiring entry lives [default: 3600, or the type's registered lifetime]
    #[arg(long, value_name = "SECONDS")]
    ttl: Option<String>,
    /// Apply each value as a JSON merge patch
    #[arg(long)]
    merge: bool,
    /// Write even the present value, or the output of 'get'
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
#[group(skip)]
pub struct WriteFlags {
    /// Only over the write whose version 'get --with-version' printed
    #[arg(long, value_name = "TOKEN")]
    if_version: Option<String>,
    /// Only if the key's changes is still N; 0 means that the key is absent
    #[arg(long, value_name = "N")]
    if_changes: Option<String>,
    /// Return once a neighbour has stored it; give up after 30 s, or after SECONDS
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, require_equals = true, default_missing_value = "30")]
    wait: Option<String>,
    #[command(flatten)]
    wait_all: WaitAll,
}

impl Writing {
    pub fn run(self, dialect: Dialect, caller: &Caller) -> Result<Response> {
        match self {
            Self::Set(set) => {
                let insert = Insert {
                    rewrites: true,
                    ..set.value_flags.insert(set.name.target(dialect)?, &set.flags)?
                };
                if set.value.is_some() == set.stdin {
                    return Err(Error::usage(if set.stdin {
                        "<VALUE> cannot be used with --stdin"
                    } else {
                        "<VALUE> is missing"
                    }));
                }
                Ok(write(caller, insert, set.flags.patience()?, set.input(caller)))
            }
            Self::Insert { name, value_flags, flags } => {
                let insert = value_flags.insert(name.target(dialect)?, &flags)?;
                Ok(write(caller, insert, flags.patience()?, caller.read_input(None)))
            }
            Self::Remove(removal) => removal.run(dialect, caller),
        }
    }
}

impl ValueFlags {
    fn insert(&self, of: Target, flags: &WriteFlags) -> Result<Insert> {
        let is_multiwriter = of.dialect == Dialect::Multiwriter;
        if is_multiwriter && self.ttl.is_some() {
            return Err(Error::usage(
                "multiwriter entries do not expire: leave out either '--ttl' or 'multiwriter'",
            ));
        }
        let condition = flags.condition()?;
        if !is_multiwriter && condition.is_given() {
            return Err(condition.misuse());
        }
        Ok(Insert {
            ttl: seconds("--ttl", self.ttl.as_deref())?,
            condition,
            merge: self.merge,
            // A value that is waited for has to be written, because a peer may have replaced it unseen.
            rewrites: self.force || (is_multiwriter && flags.patience()?.waits()),
            takes_any_value: self.force,
            ..Insert::new(of)
        })
    }
}

impl WriteFlags {
    fn condition(&self) -> Result<Condition> {
        let changes = self.if_changes.as_deref().map(str::parse).transpose();
        let changes = changes.map_err(|_| Error::input("--if-changes takes a whole number"))?;
        Ok(Condition { changes, version: self.if_version.clone() })
    }

    fn patience(&self) -> Result<Patience> {
        Ok(Patience {
            for_neighbour: seconds("--wait", self.wait.as_deref())?,
            for_all: self.wait_all.patience()?,
        })
    }
}

impl Set {
    /// The object that `insert` would be given.
    fn input(&self, caller: &Caller) -> Result<Vec<u8>> {
        let text = match &self.value {
            Some(value) => value.clone(),
            None => piped(caller)?,
        };
        let checked = json::check(&text);
        if self.value_flags.merge {
            checked.clone().map_err(|error| error.about("the patch"))?;
        }
        let value = match checked {
            Ok(value) if !self.string => value.into(),
            // Text that begins like an object, an array or a string was surely meant to be one.
            Err(error) if !self.string && text.trim_ascii_start().starts_with(['{', '[', '"']) => {
                return Err(Error::input(format!(
                    "{}; use --string to store it as text",
                    error.message
                )));
            }
            _ => json::quote(&text),
        };
        Ok(Object::default().raw(&self.key, &value).end().into())
    }
}

/// Standard input as a value, without the line break that `echo` and editors add.
fn piped(caller: &Caller) -> Result<String> {
    let input = caller.read_input(None)?;
    let text = json::decode(&input)?;
    if text.is_empty() {
        return Err(Error::input("standard input is empty: for an empty string, give '' as VALUE"));
    }
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).into())
}

/// Makes an insert. Cron and publishers drop error output, so `status` shows a refusal that nobody may have
/// seen, until a write to the type succeeds.
fn write(caller: &Caller, insert: Insert, patience: Patience, input: Result<Vec<u8>>) -> Response {
    let of = insert.of.clone();
    let response = input.map_or_else(Response::from, |input| {
        let began = clock::now();
        let keys = patience.for_all.map(|_| waiting::keys_of_object(&input)).unwrap_or_default();
        let response = caller.call(Request::edit(Edit::Insert(insert), input));
        patience.confirm(caller, &of, &keys, response, began)
    });
    // A write that `--wait` gave up on has been made, and a condition is meant to fail sometimes.
    let refusal =
        response.error().filter(|error| ![exit::TIMED_OUT, exit::CHANGED].contains(&error.code));
    let complaint =
        refusal.map(|error| format!("a write to {} was refused: {}", of.id, error.message));
    let has_terminal =
        || io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal();
    if complaint.is_none() || !has_terminal() {
        complaints::file(&caller.root, &of.id.to_string(), complaint.as_deref());
    }
    response
}

impl Removal {
    fn run(self, dialect: Dialect, caller: &Caller) -> Result<Response> {
        let of = self.name.target(dialect)?;
        let selection = match self.author {
            Some(author) => Selection::Author(author),
            None if self.all => Selection::All,
            None => Selection::Listed,
        };
        let is_listed = matches!(selection, Selection::Listed);
        if !is_listed && !self.keys.is_empty() {
            return Err(Error::usage("<KEYS> cannot be used with --all or --author"));
        }
        let patience = self.flags.patience()?;
        let round = if patience.waits() { Round::First } else { Round::Only };
        let remove =
            Remove { of: of.clone(), keys: selection, condition: self.flags.condition()?, round };
        let input = if is_listed && self.keys.is_empty() {
            caller.read_input(None)?
        } else {
            json::strings(&self.keys).into()
        };
        let keys = patience.for_all.map(|_| waiting::keys_of_array(&input)).unwrap_or_default();

        let began = clock::now();
        let mut first = caller.call(Request::edit(Edit::Remove(remove.clone()), input));
        let left = std::mem::take(&mut first.output);
        let first = patience.confirm(caller, &of, &keys, first, began);
        if left.is_empty() || first.error().is_some() {
            return Ok(first);
        }
        // A key that this node lacked may have come with the confirmation, and would then stay everywhere.
        let selection = if left == b"[]" { remove.keys } else { Selection::Listed };
        let again = Remove { keys: selection, round: Round::Second, ..remove };
        let mut second = caller.call(Request::edit(Edit::Remove(again), left));
        let has_removed_more = !std::mem::take(&mut second.output).is_empty();
        Ok(if has_removed_more || second.error().is_some() {
            patience.confirm(caller, &of, &keys, second, began)
        } else {
            first
        })
    }
}
