//! The rules of a key that is patched. They go by its *members*, which are the values inside its objects. On each
//! node:
//!
//! 1. Every member that it shows was written so.
//! 2. A member that it has patched or shown keeps that value, until a patch of the same member that is not older
//!    replaces it. If that patch had not seen the value, the key has a conflict.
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

    /// Whether an operation's node showed another's value of a member, just before it.
    fn showed(&self, index: usize, other: usize, path: &str) -> bool {
        let operation = &self.case.operations[index];
        let mut during = self.case.track.during(operation.node, &operation.serials).iter();
        during.any(|seen| {
            members(seen.value.as_deref()).get(path).unwrap_or(&Value::Null)
                == &self.written[other][path]
        })
    }

    fn certainly_saw(&self, index: usize, other: usize, path: &str) -> bool {
        let [operation, earlier] = [index, other].map(|it| &self.case.operations[it]);
        let value = &self.written[other][path];
        let before = self
            .case
            .track
            .before(operation.node, operation.serials.start)
            .filter(|it| it.life == operation.life);
        let is_shown =
            before.is_some_and(|seen| members(seen.value.as_deref()).get(path) == Some(value));
        other < index
            && ((is_shown && self.sources(path, value, Serial::MAX).len() == 1)
                || (earlier.ack == Ack::Done
                    && (earlier.node, earlier.life.flash)
                        == (operation.node, operation.life.flash)))
    }

    /// Whether any operation that was begun before `serial` can have seen a write of a member, and so settled it.
    fn may_have_been_seen(&self, write: usize, path: &str, serial: Serial) -> bool {
        self.case.begun(serial).filter(|it| *it > write).any(|it| {
            let operation = &self.case.operations[it];
            let mut during = self.case.track.during(operation.node, &operation.serials).iter();
            self.showed(it, write, path) || during.any(|seen| !seen.listed.is_empty())
        })
    }

    /// Why a node cannot show this, when it has had the value that `write` gave a member.
    fn fault_in_member(
        &self,
        write: usize,
        path: &str,
        shown: &Members,
        seen: &Sighting,
    ) -> Option<Fault> {
        let (case, value) = (self.case, shown.get(path).unwrap_or(&Value::Null));
        if *value == self.written[write][path]
            || case.may_have_gone_with_a_store(write, seen.serial)
        {
            return None;
        }
        let mut rivals = self.sources(path, value, seen.serial);
        rivals.retain(|it| case.operations[*it].is_patch && !self.certainly_saw(write, *it, path));
        let is_unlisted =
            case.history.is_complete && case.operations[write].is_patch && seen.listed.is_empty();
        if rivals.is_empty() {
            Some((
                Check::Lost,
                format!("although {}, and no later patch of {path} did that", case.describe(write)),
            ))
        } else if is_unlisted && !self.may_have_been_seen(write, path, seen.serial) {
            Some((
                Check::Lost,
                format!("and no conflict, although {}, and nobody saw that", case.describe(write)),
            ))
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

    fn follow(&self, node: usize, until: Serial) -> Option<Violation> {
        let case = self.case;
        let own = case
            .operations
            .iter()
            .enumerate()
            .filter(|(_, it)| it.node == node && it.ack == Ack::Done);
        let (mut own, mut life) = (own.peekable(), (Life::default(), 0));
        // For each member, the write whose value the node has had, and its own that no power cut may take.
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
            let shown = members(seen.value.as_deref());
            let mut fault = known
                .iter()
                .find_map(|(path, write)| self.fault_in_member(*write, path, &shown, seen));
            if !seen.listed.is_empty() && !self.has_rivals(seen.serial) {
                fault = Some((
                    Check::Conflicts,
                    "although no two writes of one member were made apart".into(),
                ));
            }
            known.retain(|path, write| {
                shown.get(path).unwrap_or(&Value::Null) == &self.written[*write][path]
            });
            for (path, value) in shown {
                match self.sources(&path, &value, seen.serial)[..] {
                    [] => fault = Some((Check::Exact, format!("whose {path} no write has made"))),
                    [write] => drop(known.insert(path, write)),
                    _ => {}
                }
            }
            if let Some(fault) = fault {
                return Some(case.violation(node, seen, fault));
            }
        }
        None
    }
}

pub fn judge(case: &Case<'_>) -> Vec<Violation> {
    let patched =
        Patched { case, written: case.operations.iter().map(|it| members(it.value())).collect() };
    let mut made = case.begun(Serial::MAX).map(|it| &case.operations[it]).enumerate();
    let whole = made.find(|(place, it)| !it.is_patch && (*place > 0 || it.value().is_none()));
    let until = whole.map_or(Serial::MAX, |(_, it)| it.serials.start);
    let natives = (0..case.scenario.nodes.len())
        .filter(|it| case.scenario.nodes[*it].program == Program::Native);
    natives.filter_map(|node| patched.follow(node, until)).collect()
}
