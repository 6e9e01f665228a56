//! One key's history, and what it proves about which operation saw which write.

use std::collections::HashMap;

use crate::data::{Ack, Conflict, Type, through_lua};
use crate::history::{Act, Guard, History, Life, Operation, Serial, Sighting, Track};
use crate::scenario::{Check, Program, Scenario, Violation};
use crate::text::{duration, excerpt};

/// Operations go by their index, and a write by that of the operation that made it.
pub struct Case<'a> {
    pub history: &'a History,
    pub scenario: &'a Scenario,
    pub of: &'a Type,
    pub key: &'a str,
    pub track: &'a Track,
    /// The track's, each with the answer that it deserves.
    pub operations: Vec<Operation>,
    /// For each operation, the writes that it has certainly seen.
    pub saw: Vec<Vec<usize>>,
    /// The writes that can show as each value.
    by_value: HashMap<String, Vec<usize>>,
}

/// What is wrong with what a node shows.
pub type Fault = (Check, String);

impl<'a> Case<'a> {
    pub fn new(
        history: &'a History,
        scenario: &'a Scenario,
        of: &'a Type,
        key: &'a str,
        track: &'a Track,
    ) -> Self {
        let mut by_value: HashMap<String, Vec<usize>> = HashMap::new();
        let has_lua = scenario.runs(Program::Lua);
        for (index, operation) in track.operations.iter().enumerate() {
            let Some(value) = operation.value() else { continue };
            let damaged = has_lua.then(|| through_lua(value)).filter(|damaged| damaged != value);
            for spelling in damaged.into_iter().chain([value.into()]) {
                by_value.entry(spelling).or_default().push(index);
            }
        }
        let operations = track.operations.clone();
        let mut case =
            Self { history, scenario, of, key, track, operations, saw: Vec::new(), by_value };
        for index in 0..case.operations.len() {
            case.operations[index].ack = case.deserved_ack(&track.operations[index]);
            case.saw.push(case.certainly_seen_by(index));
        }
        case
    }

    /// What an operation's node showed just before it.
    fn before(&self, operation: &Operation) -> Option<&'a Sighting> {
        let seen = self.track.before(operation.node, operation.serials.start);
        seen.filter(|seen| seen.life == operation.life)
    }

    fn deserved_ack(&self, operation: &Operation) -> Ack {
        let shown = self.before(operation).and_then(|seen| seen.value.as_deref());
        match (&operation.act, &operation.ack) {
            // One answer stands for all keys of a command, and a node removes only those that it has.
            (Act::Remove, Ack::Done) if shown.is_none() => Ack::Unknown,
            // Its word does not excuse it from removing a key that it has shown all along.
            (Act::Remove, Ack::Absent) if shown.is_some() && self.was_still(operation) => Ack::Done,
            // To insert the value that a key shows is no write.
            (Act::Write(value), Ack::Done) if !operation.is_set && !self.of.expiring => {
                let mut during = self.track.during(operation.node, &operation.serials).iter();
                let is_known = !self.sources(value, operation.serials.start).is_empty();
                let is_moot = is_known && during.any(|seen| seen.value.as_ref() == Some(value));
                if is_moot { Ack::Unknown } else { Ack::Done }
            }
            (_, ack) => ack.clone(),
        }
    }

    fn was_still(&self, operation: &Operation) -> bool {
        self.track.during(operation.node, &operation.serials).len() == 1
    }

    /// Whether a node in `life` still has the writes that it made in `then`.
    pub fn keeps(&self, then: Life, life: Life) -> bool {
        then.flash == life.flash && (!self.of.expiring || then.boot == life.boot)
    }

    /// The writes that were begun before `serial`, and can show as `value`.
    pub fn sources(&self, value: &str, serial: Serial) -> Vec<usize> {
        let mut found = self.by_value.get(value).cloned().unwrap_or_default();
        found.retain(|it| self.was_begun(*it, serial) && self.operations[*it].value().is_some());
        found
    }

    /// The same for a row of `conflicts`.
    pub fn sources_of_row(&self, row: &Conflict, serial: Serial) -> Vec<usize> {
        match &row.value {
            Some(value) => self.sources(value, serial),
            None => self.begun(serial).filter(|it| self.is_row_of(row, *it)).collect(),
        }
    }

    fn was_begun(&self, index: usize, serial: Serial) -> bool {
        self.operations[index].serials.start < serial && self.operations[index].was_made()
    }

    /// The operations that were begun before `serial`, and not refused.
    pub fn begun(&self, serial: Serial) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.operations.len()).filter(move |it| self.was_begun(*it, serial))
    }

    /// What an operation's own node has shown since that ended.
    pub fn shown_after(&self, index: usize) -> &[Sighting] {
        let Operation { node, serials, .. } = &self.operations[index];
        self.track.during(*node, &(serials.end..Serial::MAX))
    }

    fn shows_as(&self, write: usize, value: Option<&str>) -> bool {
        value.and_then(|value| self.by_value.get(value)).is_some_and(|all| all.contains(&write))
    }

    fn is_row_of(&self, row: &Conflict, write: usize) -> bool {
        let Operation { act, node, .. } = &self.track.operations[write];
        match &row.value {
            Some(value) => self.shows_as(write, Some(value)),
            // A thief writes under any name.
            None => {
                *act == Act::Remove
                    && (row.author == self.scenario.nodes[*node].hostname
                        || self.history.trust.stolen.contains(node))
            }
        }
    }

    /// Whether `get` shows a write. A removal shows as nothing.
    pub fn is_shown(&self, write: usize, seen: &Sighting) -> bool {
        match self.operations[write].act {
            Act::Remove => seen.value.is_none(),
            _ => self.shows_as(write, seen.value.as_deref()),
        }
    }

    /// Whether `conflicts` has a write, as a rival that has lost or as a value that the policy voids.
    pub fn is_listed(&self, write: usize, seen: &Sighting) -> bool {
        let is_protected = || self.history.trust.rules.contains_key(&self.of.name);
        seen.listed.iter().any(|row| self.is_row_of(row, write) && (row.has_lost || is_protected()))
    }

    /// The same, only as a rival.
    pub fn is_rival(&self, write: usize, seen: &Sighting) -> bool {
        seen.listed.iter().any(|row| self.is_row_of(row, write) && row.has_lost)
    }

    /// Whether an operation is meant to end a write that a node holds as in `seen`.
    fn aims_at(&self, operation: &Operation, write: usize, seen: &Sighting) -> bool {
        let (is_shown, is_listed) = (self.is_shown(write, seen), self.is_listed(write, seen));
        match (&operation.act, &operation.guard) {
            (Act::Purge, _) => self.operations[write].act == Act::Remove && (is_shown || is_listed),
            (Act::Clear, _) => is_listed,
            (_, Some(Guard::Changes)) => is_shown,
            (_, Some(Guard::Version(read))) => self.shows_as(write, Some(read)),
            (_, None) => is_shown || is_listed,
        }
    }

    /// Whether an operation can have seen a write, and so ended it.
    pub fn may_have_seen(&self, index: usize, write: usize) -> bool {
        let (operation, written) = (&self.operations[index], &self.operations[write]);
        let held_it = |node: &usize| {
            if operation.is_watched {
                let mut seen = self.track.during(*node, &operation.serials).iter();
                return seen.any(|seen| self.aims_at(operation, write, seen));
            }
            let mut seen = self.track.on(*node).iter();
            *node == written.node
                || seen.any(|seen| self.is_shown(write, seen) || self.is_listed(write, seen))
        };
        let is_aimed = operation.act != Act::Purge || written.act == Act::Remove;
        self.saw[index].contains(&write)
            || (write < index && is_aimed && operation.reach.iter().any(held_it))
    }

    /// Whether a node within an operation's reach has shown a write, at any time before that operation ended.
    pub fn had_reached(&self, write: usize, index: usize) -> bool {
        let Operation { reach, serials, .. } = &self.operations[index];
        let mut all = reach.iter().flat_map(|node| self.track.during(*node, &(0..serials.end)));
        write < index && all.any(|seen| seen.value.is_some() && self.is_shown(write, seen))
    }

    /// Whether an operation that was begun before `serial` can have ended a write.
    pub fn may_have_ended(&self, write: usize, serial: Serial) -> bool {
        let mut later = write + 1..self.operations.len();
        later.any(|it| self.was_begun(it, serial) && self.may_have_seen(it, write))
    }

    /// What its node showed from before the operation until it took effect, and its node's own writes.
    fn certainly_seen_by(&self, index: usize) -> Vec<usize> {
        let operation = &self.operations[index];
        let is_aimless =
            operation.act == Act::Purge || (operation.act == Act::Drop && !self.has_versions());
        if operation.is_foreign || !operation.was_made() || is_aimless {
            return Vec::new();
        }
        let mut found = Vec::new();
        if let Some(seen) = self.before(operation).filter(|_| self.has_versions()) {
            let shown = seen.value.iter().map(|value| self.sources(value, seen.serial));
            let rows = seen.listed.iter().filter(|row| row.has_lost);
            let all = shown.chain(rows.map(|row| self.sources_of_row(row, seen.serial)));
            found.extend(all.filter(|sources| sources.len() == 1).flatten());
            let during = self.track.during(operation.node, &operation.serials);
            found.retain(|write| {
                let is_held =
                    |seen: &&Sighting| self.is_shown(*write, seen) || self.is_listed(*write, seen);
                during.iter().filter(is_held).all(|seen| self.aims_at(operation, *write, seen))
            });
        }
        if self.of.expiring && operation.act == Act::Drop {
            // A rival that replaces an entry meanwhile has not seen it, and so neither has the drop.
            let during = self.track.during(operation.node, &operation.serials);
            found.retain(|it| {
                during.iter().all(|seen| seen.value.is_none() || self.is_shown(*it, seen))
            });
            return found;
        }
        let ends_all = |it: &Operation| {
            it.guard.is_none() && matches!(it.act, Act::Write(_) | Act::Remove | Act::Drop)
        };
        for (place, own) in self.operations[..index].iter().enumerate().rev() {
            let is_own = own.node == operation.node && self.keeps(own.life, operation.life);
            if is_own && own.ack == Ack::Done && !own.is_foreign && ends_all(operation) {
                found.push(place);
                if ends_all(own) {
                    break;
                }
            }
        }
        found
    }

    /// Such as `n1 wrote 5 at 2.0 s`.
    pub fn describe(&self, index: usize) -> String {
        let Operation { node, act, started, .. } = &self.track.operations[index];
        format!("{} {act} at {}", self.scenario.nodes[*node].name, duration(*started))
    }

    pub fn violation(&self, node: usize, seen: &Sighting, (check, why): Fault) -> Violation {
        let (of, key, name) = (self.of, excerpt(self.key), &self.scenario.nodes[node].name);
        (check, format!("{of} {key}: {name} shows {seen} at {}, {why}", duration(seen.first)))
    }
}
