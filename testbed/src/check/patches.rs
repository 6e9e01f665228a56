//! The rules of a key that is patched. They go by its *members*, which are the values inside its objects. On each
//! node:
//!
//! 1. Every member that it shows was written so.
//! 2. A member that it has patched or shown keeps that value, until a patch of the same member that is not older
//!    replaces it. If that patch had not seen the value, the key has a conflict. A later patch of any member can
//!    take the value away for a while, but not for good.
//! 3. The key has a conflict only if two writes of one member were made apart.
//!
//! A removal, or a later write of a whole value, ends the judging of its key.

use std::collections::BTreeMap;

use serde_json::Value;

use super::case::{Case, Fault};
use crate::data::Ack;
use crate::history::{Life, Serial, Sighting};
use crate::scenario::{Check, Program, Violation};

/// Values by their JSON pointers. In a patch, null removes a member.
type Members = BTreeMap<String, Value>;

fn members(json: Option<&str>) -> Members {
    fn collect(path: String, value: Value, all: &mut Members) {
        match value {
            Value::Object(inner) => inner
                .into_iter()
                .for_each(|(name, value)| collect(format!("{path}/{name}"), value, all)),
            other => drop(all.insert(path, other)),
        }
    }
    let mut all = Members::new();
    json.and_then(|json| serde_json::from_str(json).ok())
        .into_iter()
        .for_each(|value| collect(String::new(), value, &mut all));
    all
}

fn member<'a>(members: &'a Members, path: &str) -> &'a Value {
    members.get(path).unwrap_or(&Value::Null)
}

struct Patched<'a> {
    case: &'a Case<'a>,
    /// For each operation, the members that it writes.
    written: Vec<Members>,
}

impl Patched<'_> {
    /// The operations that were begun before `serial`, and give a member that value.
    fn sources(&self, path: &str, value: &Value, serial: Serial) -> Vec<usize> {
        self.case.begun(serial).filter(|it| self.written[*it].get(path) == Some(value)).collect()
    }

    /// Whether a node shows the value that a write gave a member.
    fn shows(&self, seen: &Sighting, write: usize, path: &str) -> bool {
        *member(&members(seen.value.as_deref()), path) == self.written[write][path]
    }

    /// What an operation's node showed while that was made.
    fn during(&self, index: usize) -> &[Sighting] {
        let operation = &self.case.operations[index];
        self.case.track.during(operation.node, &operation.serials)
    }

    /// Whether a write of a member was made over the value of an `other`.
    fn certainly_saw(&self, index: usize, other: usize, path: &str) -> bool {
        let [operation, earlier] = [index, other].map(|it| &self.case.operations[it]);
        let is_own = earlier.ack == Ack::Done
            && (earlier.node, earlier.life.flash) == (operation.node, operation.life.flash);
        // An absent member does not say which patch has removed it.
        let value = &self.written[other][path];
        let is_told_apart =
            is_own || (!value.is_null() && self.sources(path, value, Serial::MAX).len() == 1);
        let during = self.during(index);
        other < index
            && is_told_apart
            && during
                .first()
                .is_some_and(|seen| seen.life == operation.life && self.shows(seen, other, path))
            && during
                .iter()
                .all(|seen| self.shows(seen, other, path) || self.shows(seen, index, path))
    }

    /// Whether any operation that was begun before `serial` can have seen a write of a member, and so ended it.
    fn may_have_been_seen(&self, write: usize, path: &str, serial: Serial) -> bool {
        let mut during =
            self.case.begun(serial).filter(|it| *it > write).flat_map(|it| self.during(it));
        during.any(|seen| self.shows(seen, write, path) || !seen.listed.is_empty())
    }

    /// The same, or can have held it below another write's value for that member. Its next patch ends both.
    fn may_have_been_held(&self, write: usize, path: &str, serial: Serial) -> bool {
        let mut rivals = self.case.begun(serial).filter(|it| self.written[*it].contains_key(path));
        let later = || self.case.begun(serial).filter(|it| *it > write);
        self.may_have_been_seen(write, path, serial)
            || rivals.any(|rival| {
                let others = later().filter(|it| *it > rival);
                others.flat_map(|it| self.during(it)).any(|seen| self.shows(seen, rival, path))
            })
    }

    /// Why a node that has had the value which `write` gave a member cannot show this in the end.
    fn fault_in_member(
        &self,
        write: usize,
        path: &str,
        shown: &Members,
        seen: &Sighting,
    ) -> Option<String> {
        let (case, value) = (self.case, member(shown, path));
        if *value == self.written[write][path] {
            return None;
        }
        let mut rivals = self.sources(path, value, seen.serial);
        rivals.retain(|it| case.operations[*it].is_patch && !self.certainly_saw(write, *it, path));
        let is_unlisted =
            case.history.is_complete && case.operations[write].is_patch && seen.listed.is_empty();
        if rivals.is_empty() {
            Some(format!(
                "although {}, and no later patch of {path} did that",
                case.describe(write)
            ))
        } else if is_unlisted && !self.may_have_been_seen(write, path, seen.serial) {
            Some(format!("and no conflict, although {}, and nobody saw that", case.describe(write)))
        } else {
            None
        }
    }

    fn has_rivals(&self, serial: Serial) -> bool {
        self.case.begun(serial).any(|later| {
            self.written[later].keys().any(|path| {
                let mut earlier = self
                    .case
                    .begun(serial)
                    .filter(|it| *it < later && self.written[*it].contains_key(path));
                earlier.any(|it| !self.certainly_saw(later, it, path))
            })
        })
    }

    /// Judges a sighting by the write whose value the node has had for each member, and brings those up to date.
    fn step(
        &self,
        known: &mut BTreeMap<String, usize>,
        seen: &Sighting,
        is_final: bool,
    ) -> Option<Fault> {
        let (shown, mut fault) = (members(seen.value.as_deref()), None);
        known.retain(|path, write| {
            let Some(why) = self.fault_in_member(*write, path, &shown, seen) else {
                return self.shows(seen, *write, path);
            };
            // As with any edit, the ending of the patched value can arrive before the new value does.
            let may_be_awaited =
                !is_final || self.case.may_have_gone_with_a_store(*write, seen.serial);
            if !(may_be_awaited && self.may_have_been_held(*write, path, seen.serial)) {
                fault = Some((Check::Lost, why));
            }
            true
        });
        for (path, value) in shown {
            match self.sources(&path, &value, seen.serial)[..] {
                [] => return Some((Check::Exact, format!("whose {path} no write has made"))),
                [write] => _ = known.entry(path).or_insert(write),
                _ => {}
            }
        }
        let is_invented = !seen.listed.is_empty() && !self.has_rivals(seen.serial);
        fault.or(is_invented.then(|| {
            (Check::Conflicts, "although no two writes of one member were made apart".into())
        }))
    }

    fn follow(&self, node: usize, until: Serial, is_settled: bool) -> Option<Violation> {
        let case = self.case;
        let own = case
            .operations
            .iter()
            .enumerate()
            .filter(|(_, it)| it.node == node && it.ack == Ack::Done);
        let (mut own, mut life) = (own.peekable(), (Life::default(), 0));
        let last = case.track.current(node, case.history.lives[node]).filter(|_| is_settled);
        // No power cut may take the node's own writes.
        let (mut known, mut durable) = (BTreeMap::new(), BTreeMap::new());
        for seen in case.track.on(node).iter().take_while(|seen| seen.serial < until) {
            if seen.life.flash != life.0.flash {
                durable.clear();
            }
            if std::mem::replace(&mut life, (seen.life, seen.lapses)) != life {
                known = durable.clone();
            }
            while let Some((index, operation)) = own.next_if(|(_, it)| it.serials.end < seen.serial)
            {
                for path in
                    self.written[index].keys().filter(|_| operation.life.flash == seen.life.flash)
                {
                    known.insert(path.clone(), index);
                    durable.insert(path.clone(), index);
                }
            }
            if let Some(fault) =
                self.step(&mut known, seen, last.is_some_and(|it| it.serial == seen.serial))
            {
                return Some(case.violation(node, seen, fault));
            }
        }
        None
    }
}

/// `settled` are the groups of nodes that have had all that they will get.
pub fn judge(case: &Case<'_>, settled: &[Vec<usize>]) -> Vec<Violation> {
    let patched =
        Patched { case, written: case.operations.iter().map(|it| members(it.value())).collect() };
    let mut made = case.begun(Serial::MAX).map(|it| &case.operations[it]).enumerate();
    let whole = made.find(|(place, it)| !it.is_patch && (*place > 0 || it.value().is_none()));
    let until = whole.map_or(Serial::MAX, |(_, it)| it.serials.start);
    let natives = (0..case.scenario.nodes.len())
        .filter(|it| case.scenario.nodes[*it].program == Program::Native);
    natives
        .filter_map(|node| {
            patched.follow(node, until, settled.iter().any(|part| part.contains(&node)))
        })
        .collect()
}
