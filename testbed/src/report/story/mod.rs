//! Why a node lacks an entry, or has another: told from the history, once a run has failed.

mod fate;
mod suspects;
mod way;

use std::collections::BTreeMap;

pub use suspects::{Suspect, suspects};
use way::Way;

use super::health::Health;
use crate::data::{Type, through_lua};
use crate::history::{Act, Event, Sighting, Tone, Track};
use crate::run::Record;
use crate::scenario::step::Step;
use crate::scenario::{Program, Scenario};
use crate::text::{by_author, counted, excerpt, listed, moment};

/// The most keys whose story is told, the most commands and faults in one, and the most groups of nodes.
const MAX_STORIES: usize = 3;
const MAX_EVENTS: usize = 8;
const MAX_GROUPS: usize = 6;

pub struct Story {
    pub title: String,
    pub lines: Vec<String>,
}

/// A run that is over.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub scenario: &'a Scenario,
    pub record: &'a Record,
    pub health: &'a [Health],
}

/// One key of it.
struct Subject<'a> {
    scene: Scene<'a>,
    of: &'a Type,
    key: &'a str,
    track: &'a Track,
}

impl<'a> Scene<'a> {
    fn name(self, node: usize) -> &'a str {
        &self.scenario.nodes[node].name
    }

    fn names(self, nodes: &[usize]) -> String {
        listed(nodes.iter().map(|node| self.name(*node)))
    }

    fn nodes(self) -> std::ops::Range<usize> {
        0..self.scenario.nodes.len()
    }

    /// Whether an event is a fault or a repair of a node or a link on the way.
    fn bears_on(self, event: &Event, way: &Way) -> bool {
        let step = event.step.filter(|_| matches!(event.tone, Tone::Fault | Tone::Repair));
        let Some(step) = step.map(|index| self.scenario.file.step[index].get_ref()) else {
            return false;
        };
        let topology = &self.scenario.topology;
        if let Step::Partition(side) = step {
            let is_inside = |node: &usize| side.iter().any(|name| name == self.name(*node));
            return way.nodes.iter().any(is_inside) && !way.nodes.iter().all(is_inside);
        }
        let mut nodes = step.nodes().and_then(|on| topology.nodes(on).ok()).into_iter().flatten();
        let mut links = step.links().and_then(|on| topology.links(on).ok()).into_iter().flatten();
        nodes.any(|node| way.nodes.contains(&node)) || links.any(|link| way.links.contains(&link))
    }
}

impl<'a> Subject<'a> {
    /// What a node showed last. For one that is off, that was before it lost power.
    fn last(&self, node: usize) -> Option<&'a Sighting> {
        let Record { history, ending, .. } = self.scene.record;
        match ending.absent[node] {
            Some(_) => {
                self.track.on(node).last().filter(|it| it.life.flash == history.lives[node].flash)
            }
            None => self.track.current(node, history.lives[node]),
        }
    }

    fn program(&self, node: usize) -> Program {
        self.scene.record.history.program(self.scene.scenario, node)
    }

    /// Whether two values are the same, but for what Lua does to one on its way.
    fn are_alike(&self, one: Option<&str>, other: Option<&str>) -> bool {
        let has_lua = self.scene.scenario.runs(Program::Lua);
        one == other || (has_lua && one.map(through_lua) == other.map(through_lua))
    }

    fn shows(&self, node: usize, value: Option<&str>) -> bool {
        self.are_alike(self.last(node).and_then(|seen| seen.value.as_deref()), value)
    }

    /// The nodes that can pass a value on. That the key is gone, only those know that have had it.
    fn holders(&self, value: Option<&str>) -> Vec<usize> {
        let has_had = |node| self.track.on(node).iter().any(|seen| seen.value.is_some());
        let holds = |node: &usize| self.shows(*node, value) && has_had(*node);
        self.scene.nodes().filter(holds).collect()
    }

    /// What the nodes should come to, going by the last command whose effect a node still shows.
    fn latest(&self) -> Option<&'a str> {
        let changes = |act: &Act| !matches!(act, Act::Purge | Act::Clear);
        let made = self.track.operations.iter().filter(|it| it.was_made() && changes(&it.act));
        let scripted = self.scene.nodes().filter_map(|node| self.last(node));
        let scripted = scripted.filter(|seen| seen.value.is_some()).max_by_key(|seen| seen.serial);
        let mut values = made.rev().map(|it| it.value());
        let standing = values.find(|it| !self.holders(*it).is_empty() && !self.has_lost(*it));
        standing.unwrap_or(scripted.and_then(|seen| seen.value.as_deref()))
    }

    fn lists(&self, node: usize, value: Option<&str>) -> bool {
        let mut rows = self.last(node).into_iter().flat_map(|seen| &seen.listed);
        rows.any(|row| row.value.as_deref() == value)
    }

    fn has_lost(&self, value: Option<&str>) -> bool {
        self.scene.nodes().any(|node| self.lists(node, value))
    }

    /// The first node that shows something else than a node within its reach.
    fn straggler(&self, wanted: Option<&str>) -> Option<usize> {
        let (holders, scene) = (self.holders(wanted), self.scene);
        let parts = scene.record.ending.parts.iter();
        let mut nodes = parts.filter(|part| part.iter().any(|it| holders.contains(it))).flatten();
        let can_hold = |node: usize| self.program(node).holds(self.of);
        nodes.find(|node| can_hold(**node) && !self.shows(**node, wanted)).copied()
    }

    /// The commands with their fates, and the faults on the way, in their order.
    fn events(&self, way: Option<&Way>) -> Vec<String> {
        let operations = &self.track.operations;
        let skipped = operations.len().saturating_sub(MAX_EVENTS);
        let command =
            |it: usize| (operations[it].serials.start, operations[it].started, self.tell(it));
        let events = self.scene.record.history.events.iter().rev();
        let faults = events.filter(|event| way.is_some_and(|way| self.scene.bears_on(event, way)));
        let faults = faults.take(MAX_EVENTS).map(|it| (it.serial, it.at, it.text.clone()));
        let mut all = Vec::from_iter(faults.chain((skipped..operations.len()).map(command)));
        all.sort_by_key(|(serial, ..)| *serial);
        let earlier =
            (skipped > 0).then(|| format!("After {}:", counted(skipped, "earlier command")));
        let lines = all.into_iter().map(|(_, at, text)| format!("{:>10}  {text}", moment(at)));
        earlier.into_iter().chain(lines).collect()
    }

    /// Who shows what at the end, the largest group first.
    fn end_state(&self) -> Vec<String> {
        let mut groups = BTreeMap::<String, Vec<usize>>::new();
        for node in self.scene.nodes() {
            let state = match (self.scene.record.ending.absent[node], self.last(node)) {
                (Some(reason), _) => reason.into(),
                (_, Some(seen)) => seen.with_author(),
                _ => "nothing".into(),
            };
            groups.entry(state).or_default().push(node);
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, nodes)| (std::cmp::Reverse(nodes.len()), nodes[0]));
        let line = |(state, nodes): &(String, Vec<usize>)| {
            format!("At the end, {}: {state}", self.scene.names(nodes))
        };
        groups.iter().take(MAX_GROUPS).map(line).collect()
    }

    /// Why a node does not show what is wanted, and the way that this would have had to come.
    fn cause(&self, node: usize, wanted: Option<&str>) -> (Vec<String>, Option<Way>) {
        let (name, holders) = (self.scene.name(node), self.holders(wanted));
        let what = wanted.map_or("the removal".into(), excerpt);
        let mut operations = self.track.operations.iter();
        let was_asked = operations.any(|it| match wanted {
            Some(_) => self.are_alike(it.value(), wanted),
            None => matches!(it.act, Act::Remove | Act::Drop),
        });
        let line = if self.shows(node, wanted) {
            return (Vec::new(), None);
        } else if self.lists(node, wanted) {
            format!("{name} has got {what}, and lists it under 'conflicts'.")
        } else if wanted.is_none() && !was_asked {
            let lasts = if self.of.expiring { ", and it has not expired there" } else { "" };
            format!("{name} still has the key: no step has removed it{lasts}.")
        } else if !holders.is_empty() {
            let way = Way::find(self, &holders, node);
            return (way::explain(self, way.as_ref(), node, wanted), way);
        } else if was_asked {
            format!("No node has {what} at the end, so none can pass it on.")
        } else {
            format!("No step has written {what} under this key, and no node shows it.")
        };
        (vec![line], None)
    }

    fn story(&self, suspect: &Suspect) -> Story {
        let wanted = suspect.wanted.as_ref().map_or_else(|| self.latest(), Option::as_deref);
        let node = suspect.node.or_else(|| self.straggler(wanted));
        let (cause, way) = node.map(|node| self.cause(node, wanted)).unwrap_or_default();
        let lines = [self.events(way.as_ref()), self.end_state(), cause].concat();
        Story { title: format!("The story of {} in {}", excerpt(self.key), self.of), lines }
    }
}

/// The keys that are not told of, by type and author.
fn others(scene: Scene<'_>, rest: &[Suspect]) -> Option<Story> {
    let mut authors = BTreeMap::<&Type, Vec<&str>>::new();
    for Suspect { of, key, .. } in rest {
        let track = scene.record.history.types[of].get(key);
        let seen = track.into_iter().flat_map(|track| track.sightings.values().flatten());
        let last = seen.filter(|seen| seen.value.is_some()).max_by_key(|seen| seen.serial);
        authors.entry(of).or_default().push(last.map_or("nobody", Sighting::author));
    }
    let line = |(of, authors): (&Type, Vec<&str>)| format!("{of}: {}", by_author(authors));
    let title = format!("{} also at fault", counted(rest.len(), "more key"));
    (!rest.is_empty()).then(|| Story { title, lines: authors.into_iter().map(line).collect() })
}

/// The stories of the first suspects. The keys of one step mostly share a story, so only one is told.
pub fn tell(scene: Scene<'_>, suspects: &[Suspect]) -> Vec<Story> {
    let is_of_a_step = suspects.first().is_some_and(|suspect| suspect.node.is_some());
    let (told, rest) =
        suspects.split_at(suspects.len().min(if is_of_a_step { 1 } else { MAX_STORIES }));
    let untouched = Track::default();
    let story = |suspect: &Suspect| {
        let Suspect { of, key, .. } = suspect;
        let track = scene.record.history.types[of].get(key).unwrap_or(&untouched);
        Subject { scene, of, key, track }.story(suspect)
    };
    told.iter().map(story).chain(others(scene, rest)).collect()
}
