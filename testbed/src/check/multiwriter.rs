//! The rules of a multiwriter key, on each node:
//!
//! 1. Whatever it shows or lists was written, and a rival is listed only beside a value.
//! 2. A write that it has made, shown or listed stays shown or listed, until an operation has seen it.
//! 3. It neither shows nor lists a write that it knows to have ended: one that has left it, or that
//!    was seen by an operation which it has made or shown.
//!
//! Since nodes have to agree in the end, every acknowledged write then holds, was seen, or is listed
//! everywhere, and whatever is listed has really lost.

use std::collections::BTreeMap;

use super::case::{Case, Fault};
use super::follow::Knowledge;
use crate::data::Millis;
use crate::history::{Act, Sighting};
use crate::scenario::Check;

/// Since when a node has known of its own operations, as far as a power cut is concerned.
const DURABLY: Millis = Millis::MIN;

#[derive(Default)]
pub struct Multiwriter {
    /// The writes that it holds, and since when.
    held: BTreeMap<usize, Millis>,
    /// Those that have ended, since when, and by which operation if that is known.
    ended: BTreeMap<usize, (Millis, Option<usize>)>,
}

impl Multiwriter {
    /// Notes that all which an operation saw has ended, and all that those writes saw.
    fn end_before(&mut self, case: &Case<'_>, operation: usize, since: Millis) {
        let mut next = case.saw[operation].clone();
        while let Some(write) = next.pop() {
            if self.ended.get(&write).is_none_or(|(known, by)| since < *known || by.is_none()) {
                self.ended.insert(write, (since, Some(operation)));
                self.held.remove(&write);
                next.extend(case.saw[write].iter().filter(|_| case.brings_its_endings(write)));
            }
        }
    }

    /// Why it cannot have something that only `sources` explain.
    fn fault_in(&self, case: &Case<'_>, sources: &[usize], is_row: bool) -> Option<Fault> {
        if sources.iter().any(|it| !self.ended.contains_key(it)) {
            return None;
        }
        let Some(write) = sources.last() else {
            return Some((Check::Exact, "which no write that counts has made".into()));
        };
        let by = self.ended[write].1;
        let check = match by.map(|by| &case.operations[by].act) {
            _ if is_row => Check::Conflicts,
            Some(Act::Write(_)) => Check::Backwards,
            _ => Check::Resurrected,
        };
        let end = by.map_or("that had left this node".into(), |by| case.describe(by));
        Some((check, format!("although {}, and then {end}", case.describe(*write))))
    }
}

fn is_missing(case: &Case<'_>, write: usize, seen: &Sighting) -> bool {
    !case.is_shown(write, seen) && !case.is_listed(write, seen)
}

impl Knowledge for Multiwriter {
    fn make(&mut self, case: &Case<'_>, operation: usize) {
        self.end_before(case, operation, DURABLY);
        if matches!(case.operations[operation].act, Act::Write(_) | Act::Remove) {
            self.held.insert(operation, DURABLY);
        }
    }

    fn fault(&self, case: &Case<'_>, seen: &Sighting) -> Option<Fault> {
        // A real node is asked for its conflicts a moment after its values.
        if case.history.is_complete
            && seen.value.is_none()
            && seen.listed.iter().any(|row| row.has_lost)
        {
            return Some((Check::Conflicts, "although only a value can win".into()));
        }
        let shown = seen.value.iter().map(|value| (case.sources(value, seen.serial), false));
        let rows = seen.listed.iter().filter(|row| row.has_lost);
        let mut all = shown.chain(rows.map(|row| (case.sources_of_row(row, seen.serial), true)));
        all.find_map(|(sources, is_row)| self.fault_in(case, &sources, is_row)).or_else(|| {
            let lost = self.held.keys().find(|write| {
                is_missing(case, **write, seen)
                    && !case.may_have_ended(**write, seen.serial)
                    && !case.may_go_by_its_counter(**write, seen.serial)
                    && !case.may_make_room(**write, seen.serial)
            })?;
            Some((Check::Lost, format!("although {}, and nobody saw that", case.describe(*lost))))
        })
    }

    fn learn(&mut self, case: &Case<'_>, seen: &Sighting) {
        let gone: Vec<_> =
            self.held.keys().copied().filter(|it| is_missing(case, *it, seen)).collect();
        for write in gone {
            self.held.remove(&write);
            if !case.may_go_by_its_counter(write, seen.serial) {
                self.ended.insert(write, (seen.first, None));
            }
        }
        let shown = seen.value.iter().map(|value| case.sources(value, seen.serial));
        let rows = seen.listed.iter().filter(|row| row.has_lost);
        for mut sources in shown.chain(rows.map(|row| case.sources_of_row(row, seen.serial))) {
            sources.retain(|it| !self.ended.contains_key(it));
            if let [write] = sources[..] {
                self.held.entry(write).or_insert(seen.first);
                if case.brings_its_endings(write) {
                    self.end_before(case, write, seen.first);
                }
            }
        }
    }

    fn lapse(&mut self, since: Millis) {
        self.held.retain(|_, known| *known < since);
        self.ended.retain(|_, (known, _)| *known < since);
    }

    /// A router's new value wins over its old one, also after a reflash.
    fn yields(case: &Case<'_>, other: usize, last: usize, _: Millis) -> bool {
        let node = case.operations[last].node;
        case.operations[other].node == node && !case.has_namesake(node)
    }
}
