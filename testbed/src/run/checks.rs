//! The promises, checked against the history. Nothing here trusts the product's digests or counters.

use std::collections::BTreeSet;

use shared_state::state::shape::BLEACH_UNIT;

use super::fates::Fates;
use super::history::{History, Life, Sighting, Track, Written};
use super::order::Order;
use crate::check::{Check, Violation};
use crate::data::{Ack, Millis, Type, through_lua};
use crate::scenario::{Node, Program, Scenario};
use crate::text::{duration, excerpt};

/// A value with its author, or nothing.
type Face<'a> = Option<(Option<&'a str>, &'a String)>;

fn show(value: Option<&str>) -> String {
    value.map_or("nothing".into(), excerpt)
}

/// The groups of nodes that can reach each other.
#[derive(Default)]
pub struct Parts {
    pub all: Vec<Vec<usize>>,
    /// Without upstream's nodes, and so without a way through one.
    pub native: Vec<Vec<usize>>,
    /// Without those of an earlier release either.
    pub current: Vec<Vec<usize>>,
}

impl Parts {
    /// Those within which a key has to agree. A multiwriter removal does not cross a Lua node, nor
    /// an expiring one a C++ node, which also takes nobody's write to a key that it wrote.
    /// Neither, nor an earlier release, follows a drop or a purge.
    fn of(
        &self,
        of: &Type,
        track: &Track,
        scenario: &Scenario,
        history: &History,
    ) -> &[Vec<usize>] {
        if history.fates.reclaimed.contains(of) {
            return &self.current;
        }
        let made = || track.writes.iter().filter(|write| write.was_made());
        let removed = made().any(|write| write.value.is_none());
        let contested = made().any(|write| {
            scenario.nodes[write.node].program == Program::Cpp
                && made().any(|other| other.node != write.node)
        });
        let stopped = contested || (removed && (!of.expiring || scenario.runs(Program::Cpp)));
        if stopped { &self.native } else { &self.all }
    }
}

/// Whether a value is past its TTL, and lives on only because Lua nodes pass it to each other. It
/// comes and goes on their neighbours.
fn is_kept_by_lua(history: &History, track: &Track, seen: &Sighting) -> bool {
    let mut sources = track.writes.iter().filter(|write| write.shows_as(seen.value.as_deref()));
    let ended = |write: &Written| {
        write.ttl.zip(history.lua_nodes_met).is_some_and(|(ttl, met)| write.ended + ttl < met)
    };
    sources.next().is_some_and(ended) && sources.all(ended)
}

/// The first difference between nodes of one part of the mesh, going by what each last showed.
pub fn disagreement(history: &History, scenario: &Scenario, parts: &Parts) -> Option<String> {
    let tracks = history.types.iter().flat_map(|(of, all)| all.keys.iter().map(move |k| (of, k)));
    let groups =
        tracks.flat_map(|t| parts.of(t.0, t.1.1, scenario, history).iter().map(move |p| (t, p)));
    for ((of, (key, track)), part) in groups {
        let mut faces = part.iter().filter_map(|node| {
            let current = track.current(*node, history.lives[*node]);
            let current = current.filter(|seen| !is_kept_by_lua(history, track, seen));
            let face = current.map(|seen| (seen.value.as_deref(), &seen.author));
            let Node { name, program, .. } = &scenario.nodes[*node];
            program.holds(of).then_some((name, face))
        });
        let Some(first) = faces.next() else { continue };
        let alike = |one: Face<'_>, other: Face<'_>| {
            let blurred = |face: Face<'_>| {
                face.map(|(value, author)| (value.map(through_lua), author.clone()))
            };
            one == other || (scenario.runs(Program::Lua) && blurred(one) == blurred(other))
        };
        if let Some(other) = faces.find(|other| !alike(other.1, first.1)) {
            let [first, other] = [first, other].map(|(name, face)| match face {
                Some((value, author)) => {
                    format!("{name} has {} by {}", show(value), excerpt(author))
                }
                None => format!("{name} has nothing"),
            });
            return Some(format!("{of} {}: {first}, but {other}", excerpt(key)));
        }
    }
    None
}

/// Every broken promise but agreement. `parts` are the groups of nodes that agreed at `end`.
pub fn violations(
    history: &History,
    scenario: &Scenario,
    parts: &Parts,
    end: Millis,
) -> Vec<Violation> {
    let slack = Millis::from(scenario.file.slack.unwrap_or(5)) * 1000;
    let mut found = Vec::new();
    for (of, all) in history.types.iter().filter(|(of, _)| !scenario.is_scripted(&of.name)) {
        for (key, track) in &all.keys {
            let order = Order::new(&track.writes, of.expiring, &scenario.nodes, history);
            let fates = Fates { scenario, history, of, key, track };
            let (lifted, is_reclaimed, found) =
                (fates.lifted(&order), fates.is_reclaimed(), &mut found);
            let mut judge =
                Judge { scenario, history, of, key, track, order, fates, lifted, slack, found };
            let native = |node: &usize| {
                let node = &scenario.nodes[*node];
                if is_reclaimed { node.is_current() } else { node.program == Program::Native }
            };
            // Until a revocation has reached it, a node shows what its thief likes.
            let is_followed = |node| native(node) && !history.trust.is_contested(&of.name);
            for (node, sightings) in track.sightings.iter().filter(|(node, _)| is_followed(node)) {
                judge.follow(*node, sightings, &history.lapses[*node]);
            }
            for part in parts.of(of, track, scenario, history) {
                let has_heard = history.trust.revocations.iter().all(|it| part.contains(&it.on));
                if has_heard && let Some(witness) = part.iter().copied().find(native) {
                    judge.conclude(part, witness, &history.lives, end);
                }
            }
        }
    }
    found
}

/// Judges one key.
struct Judge<'a> {
    scenario: &'a Scenario,
    history: &'a History,
    of: &'a Type,
    key: &'a str,
    track: &'a Track,
    order: Order<'a>,
    fates: Fates<'a>,
    /// See [`Fates::lifted`].
    lifted: Vec<bool>,
    slack: Millis,
    found: &'a mut Vec<Violation>,
}

impl Judge<'_> {
    fn report(&mut self, check: Check, node: usize, value: Option<&str>, at: Millis, why: &str) {
        let (of, key, name) = (self.of, excerpt(self.key), &self.scenario.nodes[node].name);
        let (value, at) = (show(value), duration(at));
        self.found.push((check, format!("{of} {key}: {name} shows {value} at {at}, {why}")));
    }

    /// Reports a node that shows `value` although it must not be behind the write `floor`.
    fn behind(&mut self, floor: usize, node: usize, value: Option<&str>, at: Millis, own: bool) {
        let write = &self.order.writes[floor];
        let check = match (value, &write.value) {
            (Some(_), None) => Check::Resurrected,
            (Some(_), _) if self.order.may_have_expired(floor, at) => Check::Resurrected,
            (None, _) if self.of.expiring => Check::Expiry,
            (Some(_), _) if !own => Check::Backwards,
            _ => Check::Lost,
        };
        let (writer, when) = (&self.scenario.nodes[write.node].name, duration(write.started));
        let why = match &write.value {
            Some(value) => format!("after {writer} wrote {} at {when}", excerpt(value)),
            None => format!("after {writer} removed the key at {when}"),
        };
        self.report(check, node, value, at, &why);
    }

    /// Whether a node in `life` still has what it had in `then`.
    fn keeps(&self, then: Life, life: Life) -> bool {
        then == life || (!self.of.expiring && then.flash == life.flash)
    }

    /// Whether a write's own node has shown, before `serial`, a rival that [`Order::unseats`] it.
    fn was_unseated(&self, index: usize, serial: u64) -> bool {
        let write = &self.order.writes[index];
        let sightings = self.track.sightings.get(&write.node).into_iter().flatten();
        let between = sightings.filter(|seen| (write.serial..serial).contains(&seen.serial));
        between
            .flat_map(|seen| self.order.sources(seen.value.as_deref(), seen.serial))
            .any(|rival| self.order.unseats(rival, index))
    }

    /// The nodes whose file of this type with that ending was damaged, and when.
    fn damage(&self, end: &str) -> impl Iterator<Item = (usize, u64)> {
        let name = format!("{}{end}", self.of.name);
        let all = self.history.damaged.iter().filter(|_| !self.of.expiring);
        all.filter(move |(_, file, _)| *file == name).map(|(node, _, serial)| (*node, *serial))
    }

    /// The values that a node had shown by `serial`.
    fn held(&self, node: usize, serial: u64) -> impl Iterator<Item = Option<&str>> {
        let sightings = self.track.sightings.get(&node).into_iter().flatten();
        sightings.filter(move |seen| seen.serial <= serial).map(|seen| seen.value.as_deref())
    }

    /// Whether a node that held a write has had its meta file damaged, and with it the lineage,
    /// while a repeat or damage to the snapshot may have raised the write's counter.
    fn is_raised_and_bare(&self, index: usize) -> bool {
        let write = &self.order.writes[index];
        self.damage(".meta").any(|(node, serial)| {
            self.held(node, serial).any(|value| write.shows_as(value))
                && (self.order.is_contested(index)
                    || self.damage(".json").any(|(other, _)| other == node))
        })
    }

    /// Whether, before `serial`, a node that held a value has had both files damaged: the one with
    /// the value, and the one with its hash.
    fn may_be_altered(&self, serial: u64) -> bool {
        let before = |end| self.damage(end).filter(|(_, when)| *when < serial);
        before(".json").any(|(node, when)| {
            self.held(node, when).any(|value| value.is_some())
                && before(".meta").any(|(other, _)| other == node)
        })
    }

    /// Whether no copy of `cause` may ever replace `floor`.
    fn stands_against(&self, floor: usize, cause: usize) -> bool {
        self.order.follows(floor, cause) && !self.is_raised_and_bare(cause) && !self.lifted[floor]
    }

    /// Whether a node that has had `floor` must not show `value`, which only `causes` explain.
    fn beats(&self, floor: usize, value: Option<&str>, causes: &[usize]) -> bool {
        (value.is_some() || !self.lifted[floor])
            && causes.iter().all(|c| self.stands_against(floor, *c))
    }

    /// A neighbour of a Lua node rounds up a TTL that is new to it, and Lua then takes that.
    fn lent_to_lua(&self) -> Millis {
        let Scenario { nodes, topology, .. } = self.scenario;
        let is_lua = |node: &usize| nodes[*node].program == Program::Lua;
        let beside_lua = |node: &usize| {
            topology
                .links
                .iter()
                .any(|link| link.nodes.contains(node) && link.nodes.iter().any(is_lua))
        };
        let boots = |sightings: &Vec<Sighting>| {
            let shown = sightings.iter().filter(|seen| seen.value.is_some());
            shown.map(|seen| seen.life.boot).collect::<BTreeSet<_>>().len() as Millis
        };
        let takers =
            self.track.sightings.iter().filter(|(node, _)| !is_lua(node) && beside_lua(node));
        (takers.map(|(_, sightings)| boots(sightings)).sum::<Millis>() - 1).max(0) * BLEACH_UNIT
    }

    /// Follows what one node showed, from start to end.
    fn follow(&mut self, node: usize, sightings: &[Sighting], lapses: &[Millis]) {
        // The writes that it has shown and cannot have lost, and since when.
        let mut shown: Vec<(usize, Millis)> = Vec::new();
        // While it shows nothing, what may have ended the value that it showed.
        let mut ended: Option<Vec<usize>> = None;
        let mut previous: Option<&Sighting> = None;
        let slack = self.slack + self.lent_to_lua();
        for seen in sightings {
            let (value, at) = (seen.value.as_deref(), seen.first);
            if let Some(earlier) = previous
                && let Some(since) = lapses[earlier.lapses..seen.lapses].iter().min()
            {
                let kept = self.keeps(earlier.life, seen.life);
                shown.retain(|(_, first)| kept && (self.of.expiring || first < since));
                ended = None;
                previous = None;
            }
            let causes = self.order.explanations(value, seen.serial, at);
            let own = self.order.writes.iter().rposition(|write| {
                let made = write.node == node && write.serial < seen.serial;
                made && write.ack == Ack::Done && self.keeps(write.life, seen.life)
            });
            let beats = |floor: &usize| self.beats(*floor, value, &causes);
            let vanishes = value.is_none() && previous.is_some_and(|seen| seen.value.is_some());
            if value.is_some() && causes.is_empty() {
                if !self.may_be_altered(seen.serial) {
                    self.report(Check::Exact, node, value, at, "which no successful write made");
                }
            } else if let Some(floor) =
                own.filter(beats).filter(|own| !self.was_unseated(*own, seen.serial))
            {
                self.behind(floor, node, value, at, true);
            } else if let Some(floor) = shown.iter().map(|shown| shown.0).rfind(|floor| {
                let is_early =
                    |cause: &usize| self.fates.is_across_drop(&self.order, *floor, *cause);
                beats(floor) && !(value.is_some() && causes.iter().any(is_early))
            }) {
                self.behind(floor, node, value, at, false);
            } else if let [only] = causes[..]
                && (value.is_some() || vanishes)
                && self.order.is_versioned()
            {
                // A rival that ended it may lose to its repeat.
                let is_final = |end: &usize| *end == only || self.stands_against(*end, only);
                let was_ended = ended.as_ref().is_some_and(|ends| ends.iter().all(is_final));
                let was_ended = was_ended
                    && (!self.lifted[only]
                        || ended
                            .as_ref()
                            .is_some_and(|ends| !ends.is_empty() && !ends.contains(&only)));
                if value.is_some() && was_ended && shown.iter().any(|shown| shown.0 == only) {
                    self.report(Check::Resurrected, node, value, at, "after it had gone");
                }
                let is_swept = |earlier| self.fates.is_swept(&self.order, earlier);
                let is_the_drop = self.order.writes[only].drops && self.history.reclaims.len() == 1;
                if is_the_drop || !(vanishes && previous.is_some_and(is_swept)) {
                    shown.push((only, at));
                }
            }
            if vanishes || value.is_some() {
                shown.retain(|(floor, _)| !causes.iter().any(|c| self.order.unseats(*c, *floor)));
                ended = vanishes.then_some(causes);
            }
            // A refresh shows nothing new, so later writes of the value count too.
            let sources = self.order.sources(value, u64::MAX);
            let late = |write: &usize| self.order.overdue(*write, seen.last, slack);
            if value.is_some() && !sources.is_empty() && sources.iter().all(late) {
                self.report(Check::Expiry, node, value, seen.last, "well past its TTL");
            }
            previous = Some(seen);
        }
    }

    /// Checks what a part of the mesh ended with against what its nodes acknowledged.
    fn conclude(&mut self, part: &[usize], witness: usize, lives: &[Life], end: Millis) {
        let value = self.track.current(witness, lives[witness]).and_then(|s| s.value.as_deref());
        let causes = self.order.explanations(value, u64::MAX, end);
        if value.is_some() && causes.is_empty() {
            if self.history.trust.is_contested(&self.of.name) && !self.may_be_altered(u64::MAX) {
                self.report(Check::Trusted, witness, value, end, "which no write that counts made");
            }
            return;
        }
        // A marker that is gone no longer stands against what it never saw.
        let is_spent = |last: &usize| {
            self.lifted[*last]
                || (self.fates.is_reclaimed() && self.order.writes[*last].value.is_none())
        };
        let last_word = self.order.last_word(end, self.slack).filter(|last| !is_spent(last));
        let stands = |write: &Written| {
            write.ack == Ack::Done
                && part.contains(&write.node)
                && self.keeps(write.life, lives[write.node])
        };
        let unlisted = self.order.writes.iter().enumerate().rfind(|(index, write)| {
            stands(write)
                && !write.shows_as(value)
                && !self.lifted[*index]
                && self.fates.is_unlisted_loser(write)
        });
        let broken = self.order.writes.iter().enumerate().rposition(|(index, write)| {
            let beaten = self.beats(index, value, &causes) && !self.was_unseated(index, u64::MAX);
            let overruled =
                !write.shows_as(value) && !causes.iter().any(|c| self.is_raised_and_bare(*c));
            stands(write) && (beaten || (last_word == Some(index) && overruled))
        });
        if let Some(floor) = broken {
            self.behind(floor, witness, value, end, true);
        } else if let Some((_, write)) = unlisted {
            let why = format!("and no node has listed {}", show(write.value.as_deref()));
            self.report(Check::Conflicts, witness, value, end, &why);
        }
    }
}
