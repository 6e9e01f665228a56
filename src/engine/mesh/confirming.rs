//! `--wait-all` and `--wait-applied`: what every node is asked about a write, and what the answers come to.

use super::messages::{Question, Version};
use crate::codec::binary::Reader;
use crate::control::{Response, Subject};
use crate::entry::{Dots, KeyMap, KeySet, Kind, Slot, TypeId};
use crate::error::{Error, Result, excerpt, exit};
use crate::hooks::schedule::Outcome;
use crate::node::roster;
use crate::state::{State, Table, conflicts};
use crate::time::Instant;

/// The first byte of an answer to [`Question::Applied`]. After a failure, its text follows.
const APPLIED: u8 = 0;
const NO_HOOK: u8 = 1;
const FAILED: u8 = 2;
/// The most characters that one node says of its hooks' failures.
const MAX_FAULT: usize = 300;

pub struct Confirming {
    id: TypeId,
    subject: Subject,
    /// The type's endings when the command began.
    endings: Dots,
    /// For `--wait-applied`, the hash of the value that each key showed then, and the dots of its writes.
    written: Vec<(u64, Dots)>,
    pub until: Instant,
    /// The rows of the nodes that have no hook, and what has last gone wrong on those whose hooks fail.
    hookless: KeySet,
    faults: KeyMap<String>,
}

/// The answer of a node whose hooks stand so, and whether it is the last.
pub fn encode_outcomes(outcomes: &[Outcome]) -> (Vec<u8>, bool) {
    let mut faults = String::new();
    for Outcome { hook, fault } in outcomes {
        if let Some(fault) = fault {
            faults += &format!(", hook {} {fault}", hook.file_name().unwrap_or_default().display());
        }
    }
    let faults: String = faults.chars().take(MAX_FAULT).collect();
    let code = if outcomes.is_empty() {
        NO_HOOK
    } else if faults.is_empty() {
        APPLIED
    } else {
        FAILED
    };
    ([&[code], faults.as_bytes()].concat(), code != FAILED)
}

pub fn version(state: &State, id: &TypeId, key: &str) -> Version {
    let mut writes = state.tables.writes_of(id, key);
    writes.retain(Slot::is_live);
    let shown = writes.first().map(|slot| &slot.entry);
    let has_value = shown.is_some_and(|entry| !entry.is_tombstone());
    let (mut dots, mut rank) = (Dots::default(), (0, 0));
    match id.kind() {
        Kind::Multiwriter => {
            dots = writes.iter().map(|slot| slot.entry.dot).collect::<Vec<_>>().into()
        }
        Kind::Expiring => rank = shown.map_or(rank, |entry| (entry.changes, entry.fortune.into())),
    }
    Version { key: key.into(), has_value, dots, rank }
}

/// The hash of the value that a key shows, and the dots of its writes.
fn shown(state: &State, id: &TypeId, key: &str) -> (u64, Dots) {
    let slot = state.tables.get(id).and_then(|table| table.shows(key));
    (slot.map_or(0, |slot| slot.entry.content.hash()), version(state, id, key).dots)
}

impl Confirming {
    pub fn new(state: &State, id: TypeId, subject: Subject, until: Instant) -> Self {
        let (endings, mut written) = (state.tables.endings(&id).dots(), Vec::new());
        if let Subject::Applied { keys } = &subject {
            written.extend(keys.iter().map(|key| shown(state, &id, key)));
        }
        let (hookless, faults) = Default::default();
        Self { id, subject, endings, written, until, hookless, faults }
    }

    /// A key that no longer shows what the hooks were to apply. A patch that combines with the write is no such change.
    pub fn overtaken(&self, state: &State) -> Option<&String> {
        let (key, _) = self.keys().iter().zip(&self.written).find(|(key, (value, dots))| {
            let (new_value, new_dots) = shown(state, &self.id, key);
            let has_ended = dots.is_empty() || !dots.without(&new_dots).is_empty();
            new_value != *value
                && (has_ended || conflicts::is_contested(&state.tables, &self.id, key))
        })?;
        Some(key)
    }

    /// The keys that are asked about. Without any, it is the whole type.
    fn keys(&self) -> &[String] {
        match &self.subject {
            Subject::Keys { keys } | Subject::Applied { keys } => keys,
            Subject::Endings => &[],
        }
    }

    pub fn question(&self, state: &State) -> Question {
        let (id, digest) = (self.id.clone(), state.tables.get(&self.id).map_or(0, Table::digest));
        let versions = self.keys().iter().map(|key| version(state, &id, key)).collect();
        match self.subject {
            Subject::Keys { .. } => Question::Holds(id, digest, versions),
            Subject::Applied { .. } => Question::Applied(id, digest, versions),
            Subject::Endings => {
                // Endings that a later ending has absorbed cannot arrive, so ask for the current ones.
                let held = state.tables.endings(&id).dots();
                let are_held = self.endings.without(&held).is_empty();
                Question::Ended(id, if are_held { self.endings.clone() } else { held })
            }
        }
    }

    /// Takes a node's answer, and returns whether it is the last. A hook that has failed is run again.
    pub fn add(&mut self, row: &str, Reader(answer): Reader<'_>) -> bool {
        self.faults.remove(row);
        match answer {
            [] | [APPLIED, ..] => {}
            [NO_HOOK, ..] => _ = self.hookless.add(&row.into()),
            [_, text @ ..] => {
                self.faults.insert(
                    row.into(),
                    String::from_utf8_lossy(text).chars().take(MAX_FAULT).collect(),
                );
                return false;
            }
        }
        true
    }

    /// `answered` has the rows of the nodes that have confirmed the write.
    pub fn conclude(&self, answered: &KeySet, state: &State) -> Result<Response> {
        let (listed, mut failures) = (roster::listed(state), Vec::new());
        for row in listed.iter() {
            failures.extend(
                self.faults.get(&row.key).map(|fault| format!("on {}{fault}", listed.label(row))),
            );
        }
        let mut silent =
            listed.join(&|row| !answered.contains(&row.key) && self.faults.get(&row.key).is_none());
        if silent.is_empty() && failures.is_empty() && roster::is_alone(state) {
            silent = "the nodes that this one has yet to meet".into();
        }
        if !silent.is_empty() {
            let what = if matches!(self.subject, Subject::Applied { .. }) {
                "not applied"
            } else {
                "lacking"
            };
            failures.push(format!("it is {what} on {silent}; see 'shared-state nodes'"));
        }
        let mut warnings = Vec::new();
        let hookless = listed.join(&|row| self.hookless.contains(&row.key));
        if !hookless.is_empty() {
            warnings.push(format!("there is no hook for it on {hookless}"));
        }
        if !failures.is_empty() {
            failures.append(&mut warnings);
            let text = failures.join("; ");
            return Err(match self.overtaken(state) {
                Some(key) => Error::new(
                    exit::CHANGED,
                    format!("{} has changed or expired meanwhile: {text}", excerpt(key)),
                ),
                None => Error::new(exit::TIMED_OUT, text),
            });
        } else if listed.iter().all(|row| self.hookless.contains(&row.key)) && !warnings.is_empty()
        {
            return Err(Error::new(
                exit::NO_HOOK,
                format!("every node has stored the write, but {}", warnings[0]),
            ));
        }
        if let Some(key) =
            self.keys().iter().find(|key| conflicts::is_contested(&state.tables, &self.id, key))
        {
            warnings.push(format!(
                "a write to {} has lost: see 'shared-state conflicts'",
                excerpt(key)
            ));
        }
        Ok(Response::warning((!warnings.is_empty()).then(|| warnings.join("; "))))
    }
}
