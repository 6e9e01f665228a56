//! The commands for backups, and for the files on flash.

use super::flags::WAIT_ALL;
use crate::cli::verb::{Argument, Call, Verb, flag, optional_word, optional_words};
use crate::cli::waiting;
use crate::codec::json;
use crate::codec::json::Members;
use crate::control::wait::Witnesses;
use crate::control::{Command, Edit, Import, Query, Request, Response, Subject};
use crate::entry::{Kind, TypeId};
use crate::error::Result;
use crate::os::clock;

pub const VERBS: &[Verb] = &[
    Verb {
        name: "export",
        about: "Print a backup of the multiwriter types",
        example: "export > backup.json",
        arguments: &[TYPES],
        verbs: &[],
        run: export,
    },
    Verb {
        name: "import",
        about: "Merge a backup; only --overwrite undoes later changes",
        example: "import backup.json",
        arguments: &[FILE, OVERWRITE, PRUNE, DRY_RUN, WAIT_ALL],
        verbs: &[],
        run: import,
    },
    Verb {
        name: "compact",
        about: "Bring every TYPE.json on flash up to date",
        example: "compact",
        arguments: &[LEAN],
        verbs: &[],
        run: compact,
    },
];

const TYPES: Argument = optional_words("TYPES", "Only these types");
const FILE: Argument = optional_word("FILE", "The backup, in place of standard input");
const OVERWRITE: Argument = flag("overwrite", "Put back every entry that differs, as a new write");
const PRUNE: Argument =
    flag("prune", "Remove from the backup's types the keys that the backup lacks");
const DRY_RUN: Argument = flag("dry-run", "Print what would change, and change nothing");
const LEAN: Argument = flag("lean", "Leave out the copies in /var that lime-report does not need");

fn export(call: &Call) -> Result<Response> {
    call.check_kind("export", Kind::Multiwriter)?;
    call.ask(Query::Export { names: call.words(&TYPES) })
}

fn import(call: &Call) -> Result<Response> {
    call.check_kind("import", Kind::Multiwriter)?;
    let caller = &call.caller;
    let import = Import {
        overwrite: call.has(&OVERWRITE),
        prune: call.has(&PRUNE),
        dry_run: call.has(&DRY_RUN),
    };
    let patience = call.seconds(&WAIT_ALL)?.filter(|_| !import.dry_run);
    let backup = caller.read_up_to(call.get(&FILE), caller.import_limit())?;
    let types = patience.map(|_| types_in(&backup)).unwrap_or_default();
    let began = clock::now();
    let mut response = caller.call(Request::edit(Edit::Import(import), backup));
    for id in types {
        let all = Witnesses::AllNodes(id, Subject::Keys { keys: Vec::new() });
        response = waiting::wait(caller, all, patience, response, began);
    }
    Ok(response)
}

fn compact(call: &Call) -> Result<Response> {
    call.ask(Command::Edit(Edit::Compact { lean: call.has(&LEAN) }))
}

/// The types of a backup. The node says what is wrong with one that cannot be read.
fn types_in(backup: &[u8]) -> Vec<TypeId> {
    let file = Members::parse(json::decode(backup).unwrap_or_default()).unwrap_or_default();
    let types = Members::parse(file.get("types").unwrap_or_default()).unwrap_or_default();
    types.0.iter().flat_map(|(name, _)| TypeId::new(Kind::Multiwriter, name)).collect()
}
