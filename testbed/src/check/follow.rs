//! Following each node through the history of each key.

use super::case::{Case, Fault};
use super::protected;
use crate::data::{Ack, Millis, canonical};
use crate::history::{Act, Confirmation, Life, Serial, Sighting};
use crate::scenario::{Check, Program, Violation};
use crate::text::duration;

/// What one node is known to have of one key, by the rules of a kind of type.
pub trait Knowledge: Default {
    /// The node has acknowledged an operation.
    fn make(&mut self, case: &Case<'_>, operation: usize);

    /// Why the node cannot show this now, if it cannot.
    fn fault(&self, case: &Case<'_>, seen: &Sighting) -> Option<Fault>;

    fn learn(&mut self, case: &Case<'_>, seen: &Sighting);

    /// The node may have lost what its peers have told it `since`.
    fn lapse(&mut self, since: Millis);

    /// Whether, among the writes that its own has not seen, `other` has to give way to the last.
    fn yields(case: &Case<'_>, other: usize, last: usize, end: Millis) -> bool;
}

/// What a node knows after some of its sightings, or the first fault among them.
fn follow<'a, K: Knowledge>(
    case: &Case<'_>,
    node: usize,
    sightings: impl IntoIterator<Item = &'a Sighting>,
) -> Result<K, Violation> {
    let (mut known, mut life, mut lapses) = (K::default(), Life::default(), 0);
    let own = case.operations.iter().enumerate();
    let mut own = own.filter(|(_, it)| it.node == node && it.ack == Ack::Done).peekable();
    for seen in sightings {
        if !case.keeps(life, seen.life) {
            known = K::default();
        }
        case.history.lapses[node][lapses..seen.lapses].iter().for_each(|at| known.lapse(*at));
        (life, lapses) = (seen.life, seen.lapses);
        while let Some((index, operation)) = own.next_if(|(_, it)| it.serials.end < seen.serial) {
            if case.keeps(operation.life, life) {
                known.make(case, index);
            }
        }
        if let Some(fault) = known.fault(case, seen) {
            return Err(case.violation(node, seen, fault));
        }
        known.learn(case, seen);
    }
    Ok(known)
}

fn follow_until<K: Knowledge>(case: &Case<'_>, node: usize, end: Serial) -> Result<K, Violation> {
    follow(case, node, case.track.on(node).iter().take_while(|seen| seen.serial < end))
}

/// The last write has to be shown in the end, if all others yield to it.
fn last_word<K: Knowledge>(case: &Case<'_>, node: usize, end: Millis) -> Option<Violation> {
    let seen = case.track.current(node, case.history.lives[node])?;
    let competes = |it: &usize| case.of.expiring || case.operations[*it].value().is_some();
    let last = case.begun(Serial::MAX).rfind(competes)?;
    let write = &case.operations[last];
    let stands = matches!(write.act, Act::Write(_))
        && (write.node, &write.ack) == (node, &Ack::Done)
        && case.keeps(write.life, seen.life)
        && !case.may_have_expired(last, end)
        && !case.may_have_ended(last, Serial::MAX)
        && case.begun(Serial::MAX).filter(competes).all(|other| {
            !case.operations[other].is_foreign
                && (other == last || K::yields(case, other, last, end))
        });
    let fault = || (Check::Lost, format!("although {}, after all others", case.describe(last)));
    (stands && !case.is_shown(last, seen)).then(|| case.violation(node, seen, fault()))
}

/// What another node's store lacks of all that the confirming node had, if anything.
fn shortfall<K: Knowledge>(
    cases: &[Case<'_>],
    asked: &Confirmation,
    index: usize,
) -> Option<String> {
    let (other, picture) = &asked.stored[index];
    cases.iter().filter(|case| asked.serials.end < case.judged_until()).find_map(|case| {
        let known: K = follow_until(case, asked.node, asked.serials.start).ok()?;
        let held = picture.shown.get(case.key).cloned();
        let stored = Sighting {
            serial: asked.serials.end,
            value: held.as_ref().map(|held| canonical(&held.value).into()),
            held,
            listed: picture.listed.get(case.key).cloned().unwrap_or_default(),
            first: asked.ended,
            last: Millis::MIN,
            ..case.track.before(asked.node, asked.serials.start)?.clone()
        };
        Some(case.violation(*other, &stored, known.fault(case, &stored)?).1)
    })
}

fn unconfirmed<K: Knowledge>(cases: &[Case<'_>], asked: &Confirmation) -> Option<Violation> {
    let mut lacks = (0..asked.stored.len()).map(|index| shortfall::<K>(cases, asked, index));
    let lack = match asked.is_for_all {
        true => lacks.flatten().next()?,
        false => lacks.try_fold("no other node is on".into(), |_, lack| lack)?,
    };
    let (name, at) = (&cases[0].scenario.nodes[asked.node].name, duration(asked.ended));
    Some((Check::Confirmed, format!("{name} confirmed at {at}, but once stored, {lack}")))
}

/// Judges the keys of one type. `settled` are the groups of nodes that agree at `end`.
pub fn judge<K: Knowledge>(
    mut cases: Vec<Case<'_>>,
    settled: &[Vec<usize>],
    end: Millis,
) -> Vec<Violation> {
    let Some(Case { history, scenario, of, .. }) = cases.first() else { return Vec::new() };
    let (history, scenario, of) = (*history, *scenario, *of);
    let is_native = |node: &usize| scenario.nodes[*node].program == Program::Native;
    let confirmations = history.confirmations.iter().filter(|it| it.of == *of);
    let unconfirmed: Vec<_> = confirmations.filter_map(|it| unconfirmed::<K>(&cases, it)).collect();
    let mut found = Vec::new();
    for case in &mut cases {
        let until = case.judged_until();
        for node in (0..scenario.nodes.len()).filter(is_native) {
            found.extend(follow_until::<K>(case, node, until).err());
        }
        found.extend(protected::forgeries(case));
        if until == Serial::MAX {
            let nodes = settled.iter().flatten().copied().filter(is_native);
            found.extend(nodes.filter_map(|node| last_word::<K>(case, node, end)));
            continue;
        }
        protected::keep_what_counts(case);
        let parts = settled.iter().filter(|part| protected::has_policy(case, part));
        for node in parts.flatten().copied().filter(is_native) {
            let last = case.track.current(node, history.lives[node]);
            let last =
                last.map(|seen| Sighting { serial: Serial::MAX, first: end, ..seen.clone() });
            found.extend(follow::<K>(case, node, &last).err());
        }
    }
    found.extend(unconfirmed);
    found
}
