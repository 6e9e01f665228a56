//! The commands, in the groups that `--help` shows.

mod backups;
mod flags;
mod mesh;
mod reading;
mod router;
mod scripts;
mod security;
mod writing;

use super::verb::Verb;

/// The groups of commands, each with its heading in `--help`.
pub const GROUPS: [(&str, &[Verb]); 6] = [
    ("Reading a type", reading::VERBS),
    ("Writing a type", writing::VERBS),
    ("This router", router::VERBS),
    ("The whole mesh", mesh::VERBS),
    ("Backups and flash", backups::VERBS),
    ("Keys and protected types", security::VERBS),
];

/// The commands that only LibreMesh's scripts call.
pub const FOR_SCRIPTS: &[Verb] = scripts::VERBS;

pub fn all() -> Vec<&'static Verb> {
    let mut all = Vec::new();
    for (_, verbs) in GROUPS {
        all.extend(verbs);
    }
    all.extend(FOR_SCRIPTS);
    all
}
