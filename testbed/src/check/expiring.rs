//! The rules of an expiring key, on each node:
//!
//! 1. Whatever it shows was written, and is not past its TTL.
//! 2. It shows nothing that was seen by an operation which it has made or shown, nor what has ended.
//! 3. A value gives way to nothing only through its TTL, a drop that saw it or came after it was replaced
//!    or beaten, or a removal or an expired write that it had not seen.

use std::collections::BTreeSet;

use super::case::{Case, Fault};
use super::follow::Knowledge;
use crate::data::Millis;
use crate::history::{Act, Serial, Sighting};
use crate::scenario::Check;
use crate::text::duration;

#[derive(Default)]
pub struct Expiring {
    /// The operations that it has made or shown, and that it cannot go back behind.
    floors: BTreeSet<usize>,
    /// The writes of which it holds one, if it has a value.
    current: Vec<usize>,
    /// Those that it has seen to end.
    ended: BTreeSet<usize>,
}

/// Whether one operation saw another, or a write that did.
fn follows(case: &Case<'_>, later: usize, earlier: usize) -> bool {
    let (mut next, mut passed) = (vec![later], BTreeSet::new());
    while let Some(operation) = next.pop() {
        if case.is_beyond_the_drop(earlier, operation) {
            continue;
        }
        if case.saw[operation].contains(&earlier) {
            return true;
        }
        let passes_on = |it: &&usize| **it > earlier && !case.was_unseated_before(**it, operation);
        next.extend(case.saw[operation].iter().filter(passes_on).filter(|it| passed.insert(**it)));
    }
    false
}

/// Whether one operation can have seen another, or a write that can have.
fn may_follow(case: &Case<'_>, later: usize, earlier: usize) -> bool {
    let mut line = vec![earlier];
    for next in earlier + 1..later {
        let is_write = matches!(case.track.operations[next].act, Act::Write(_) | Act::Remove);
        if is_write && line.iter().any(|it| case.may_have_seen(next, *it)) {
            line.push(next);
        }
    }
    line.iter().any(|it| case.may_have_seen(later, *it))
}

impl Expiring {
    /// A floor that is past all of `sources`.
    fn floor_above(&self, case: &Case<'_>, sources: &[usize], seen: &Sighting) -> Option<usize> {
        let is_firm = |floor: &usize| {
            let mut rivals =
                case.begun(seen.serial).filter(|it| case.may_unseat_unseen(*it, *floor));
            rivals.all(|it| follows(case, it, *floor) || follows(case, *floor, it))
        };
        let mut later = self.floors.range(*sources.last()?..).copied().filter(is_firm);
        later.find(|floor| sources.iter().all(|it| follows(case, *floor, *it)))
    }

    /// The operations that can have left it with nothing in place of its value.
    fn ends(&self, case: &Case<'_>, seen: &Sighting) -> Vec<usize> {
        let ends = |end: usize, held: usize| match case.operations[end].act {
            Act::Drop => {
                let has_replaced =
                    |it: usize| case.operations[it].act != Act::Drop && may_follow(case, it, held);
                may_follow(case, end, held)
                    || case.had_reached(held, end)
                    || case
                        .begun(case.operations[end].serials.end)
                        .any(|it| it > held && has_replaced(it))
                    || case
                        .shown_in_its_place(held)
                        .into_iter()
                        .any(|rival| !follows(case, held, rival) && may_follow(case, end, rival))
            }
            Act::Remove => {
                !follows(case, held, end)
                    || (case.may_hand_back_removals() && !self.floors.contains(&held))
            }
            _ => case.may_have_expired(end, seen.first) && !follows(case, held, end),
        };
        let begun = case.begun(seen.serial);
        begun.filter(|end| self.current.iter().any(|held| ends(*end, *held))).collect()
    }
}

impl Knowledge for Expiring {
    fn make(&mut self, case: &Case<'_>, operation: usize) {
        self.floors.insert(operation);
        self.current = Vec::from_iter(case.operations[operation].value().map(|_| operation));
    }

    fn fault(&self, case: &Case<'_>, seen: &Sighting) -> Option<Fault> {
        let Some(value) = &seen.value else {
            let held = self.current.last().filter(|_| self.ends(case, seen).is_empty())?;
            return Some((Check::Expiry, format!("although {}", case.describe(*held))));
        };
        let sources = case.sources(value, seen.serial);
        if sources.is_empty() {
            return Some((Check::Exact, "which no write that counts has made".into()));
        }
        if let Some(floor) = self.floor_above(case, &sources, seen) {
            let is_value = case.operations[floor].value().is_some();
            let is_live = is_value && !case.may_have_expired(floor, seen.first);
            let check = if is_live { Check::Backwards } else { Check::Resurrected };
            return Some((check, format!("after {}", case.describe(floor))));
        }
        if sources.iter().all(|it| self.ended.contains(it)) {
            return Some((Check::Resurrected, "after it had ended".into()));
        }
        // A refresh shows nothing new, so later writes of the value count too.
        let writes = case.sources(value, Serial::MAX);
        let arrived = (writes.len() == 1).then_some(seen.first);
        let outbid = writes.iter().flat_map(|write| case.outbid_by(*write));
        let deadlines =
            writes.iter().copied().chain(outbid).map(|write| case.latest_end(write, arrived));
        let late = seen.last.saturating_sub(deadlines.max()?);
        (late > 0).then(|| (Check::Expiry, format!("and keeps it {} too long", duration(late))))
    }

    fn learn(&mut self, case: &Case<'_>, seen: &Sighting) {
        let mut causes = match &seen.value {
            Some(value) => case.sources(value, seen.serial),
            None => self.ends(case, seen),
        };
        if seen.value.is_some() {
            causes.retain(|it| self.floor_above(case, &[*it], seen).is_none());
        }
        self.floors.retain(|floor| {
            let is_rival =
                |it| it != *floor && !follows(case, it, *floor) && !follows(case, *floor, it);
            !causes.iter().any(|it| {
                case.forgets_values(*it) || (case.may_unseat(*it, *floor) && is_rival(*it))
            })
        });
        if let ([only], true) = (&causes[..], case.has_versions()) {
            self.floors.insert(*only);
            if seen.value.is_none() && self.current == [*only] {
                self.ended.insert(*only);
            }
        }
        self.current = if seen.value.is_some() { causes } else { Vec::new() };
    }

    /// Expiring entries outlast a restart of the daemon whatever the flash does.
    fn lapse(&mut self, _: Millis) {}

    /// A write wins over its node's earlier ones, and over those of others that are clearly older.
    fn yields(case: &Case<'_>, other: usize, last: usize, end: Millis) -> bool {
        let [node, writer] = [other, last].map(|it| case.operations[it].node);
        let is_stranger =
            case.scenario.nodes[node].hostname != case.scenario.nodes[writer].hostname;
        node == writer || (is_stranger && case.is_clearly_older(other, last, end))
    }
}
