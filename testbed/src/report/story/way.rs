//! The way that an entry had to take to a node, and what stands in it at the end of the run.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use super::{Scene, Subject};
use crate::backend::Conditions;
use crate::data::Millis;
use crate::run::ending::round;
use crate::scenario::Program;
use crate::scenario::topology::Link;
use crate::text::{duration, excerpt};

/// What an obstacle adds to the length of a way, in hops.
const STOPS: u64 = 1_000_000;
const HINDERS: u64 = 100;
/// The most obstacles that are told of.
const MAX_OBSTACLES: usize = 8;

type Obstacle = (u64, String);

pub struct Way {
    /// From a node that has the entry to the one that lacks it.
    pub nodes: Vec<usize>,
    pub links: Vec<usize>,
}

/// What one node's packets meet on a link.
fn of_sender(end: &Conditions, link: &str, sender: &str) -> Vec<Obstacle> {
    let weight = |percent: u8| if percent == 100 { STOPS } else { HINDERS };
    let Conditions { loss, multicast_loss, mtu, kbit, delay_ms, .. } = *end;
    let all = [
        (end.cut, STOPS, "is cut".into()),
        (end.unplugged, STOPS, "is unplugged".into()),
        (loss > 0, weight(loss), format!("loses {loss}% of the packets from {sender}")),
        (
            multicast_loss > 0,
            HINDERS,
            format!("loses {multicast_loss}% of the multicast from {sender}"),
        ),
        (mtu > 0, HINDERS, format!("drops packets over {mtu} bytes")),
        (kbit > 0, HINDERS, format!("carries only {kbit} kbit/s")),
        (delay_ms > 0, 1, format!("delays packets by {delay_ms} ms")),
    ];
    let found = all.into_iter().filter(|(applies, ..)| *applies);
    found.map(|(_, weight, text)| (weight, format!("the link {link} {text}"))).collect()
}

impl Subject<'_> {
    fn on_link(&self, link: usize, pair: [usize; 2]) -> Vec<Obstacle> {
        let (scenario, ends) = (self.scene.scenario, &self.scene.record.ending.links[link]);
        let (name, mut found) = (scenario.topology.link_name(link), Vec::new());
        let ends = scenario.topology.links[link].nodes.iter().zip(ends);
        for (node, end) in ends.filter(|(node, _)| pair.contains(node)) {
            let mut more = of_sender(end, &name, self.scene.name(*node));
            more.retain(|obstacle| !found.contains(obstacle));
            found.append(&mut more);
        }
        let programs = pair.map(|node| self.program(node));
        if programs.contains(&Program::Lua) && programs.contains(&Program::Cpp) {
            let names = self.scene.names(&pair);
            found
                .push((STOPS, format!("{names} run Lua and C++, which cannot talk to each other")));
        }
        found
    }

    fn on_node(&self, node: usize) -> Vec<Obstacle> {
        let (scene, name) = (self.scene, self.scene.name(node));
        let is_stolen = scene.record.history.trust.stolen.contains(&node);
        let cannot_hold = !self.program(node).holds(self.of);
        let stops = [
            scene.record.ending.absent[node].map(|reason| format!("{name} is {reason}")),
            is_stolen.then(|| format!("{name} is stolen")),
            cannot_hold.then(|| format!("{name} runs C++, which has no multiwriter types")),
        ];
        let problems = scene.health[node].problems.iter();
        let problems = problems.map(|text| (HINDERS, format!("the status of {name} says: {text}")));
        stops.into_iter().flatten().map(|text| (STOPS, text)).chain(problems).collect()
    }

    /// What closes each way into the part of the mesh that a node is in.
    fn around(&self, node: usize) -> Vec<Obstacle> {
        let Scene { scenario, record, .. } = self.scene;
        let Some(part) = record.ending.parts.iter().find(|part| part.contains(&node)) else {
            return Vec::new();
        };
        let mut found = Vec::new();
        for (link, Link { nodes, .. }) in scenario.topology.links.iter().enumerate() {
            let Some(inside) = nodes.iter().find(|it| part.contains(it)) else { continue };
            for outside in nodes.iter().filter(|it| !part.contains(it)) {
                found.extend(self.on_link(link, [*outside, *inside]));
                found.extend(self.on_node(*outside));
            }
        }
        found
    }

    /// What upstream's program does not take, although it arrives.
    fn refusal(&self, node: usize, wanted: Option<&str>) -> Option<Obstacle> {
        let hostname = &self.scene.scenario.nodes[node].hostname;
        let has_written = self.last(node).is_some_and(|seen| seen.author() == hostname);
        let habit = match (self.program(node), wanted) {
            (Program::Cpp, None) => "C++, which follows no removal",
            (Program::Cpp, _) if has_written => "C++, which keeps its own write of a key",
            (Program::Lua, None) if !self.of.expiring => "Lua, which follows no such removal",
            _ => return None,
        };
        Some((STOPS, format!("{} runs {habit}", self.scene.name(node))))
    }
}

impl Way {
    /// The way with the fewest obstacles from any of `holders`, if links lead to `goal` at all.
    pub(super) fn find(subject: &Subject<'_>, holders: &[usize], goal: usize) -> Option<Self> {
        let topology = &subject.scene.scenario.topology;
        let weigh = |obstacles: Vec<Obstacle>| obstacles.iter().map(|it| it.0).sum::<u64>();
        let start = |node: &usize| Reverse((weigh(subject.on_node(*node)), *node, None));
        let mut next: BinaryHeap<_> = holders.iter().map(start).collect();
        // For each node that has been reached: from which node and over which link, unless it is a holder.
        let mut reached: Vec<Option<Option<(usize, usize)>>> = vec![None; topology.names.len()];
        while reached[goal].is_none() {
            let Reverse((length, node, from)) = next.pop()?;
            if reached[node].is_some() {
                continue;
            }
            reached[node] = Some(from);
            for link in topology.ports(node) {
                for other in topology.links[link].nodes.iter().filter(|it| reached[**it].is_none())
                {
                    let more = weigh(subject.on_link(link, [node, *other]))
                        + weigh(subject.on_node(*other));
                    next.push(Reverse((length + 1 + more, *other, Some((node, link)))));
                }
            }
        }
        let mut way = Self { nodes: vec![goal], links: Vec::new() };
        while let Some((node, link)) = reached[way.nodes[0]].flatten() {
            way.nodes.insert(0, node);
            way.links.insert(0, link);
        }
        Some(way)
    }
}

/// Says which way `wanted` had to come to a node, and what has stopped it.
pub(super) fn explain(
    subject: &Subject<'_>,
    way: Option<&Way>,
    node: usize,
    wanted: Option<&str>,
) -> Vec<String> {
    let (scene, name) = (subject.scene, subject.scene.name(node));
    let what = match wanted {
        None => "the removal".into(),
        Some(_) if subject.shows(node, None) => "the entry".into(),
        Some(value) => excerpt(value),
    };
    let Some(Way { nodes, links }) = way else {
        return vec![format!("{name} lacks {what}: no link leads there from a node that has it.")];
    };
    let mut obstacles = subject.on_node(nodes[0]);
    for (link, pair) in links.iter().zip(nodes.windows(2)) {
        obstacles.extend(subject.on_link(*link, [pair[0], pair[1]]));
        obstacles
            .extend(subject.on_node(pair[1]).into_iter().chain(subject.refusal(pair[1], wanted)));
    }
    let round = |node: usize| round(scene.scenario, &scene.record.history, node);
    let hops = nodes.windows(2).map(|pair| round(pair[0]).max(round(pair[1])));
    let pace: Millis = hops.sum();
    if pace > 0 {
        let every = duration(nodes.iter().map(|node| round(*node)).max().unwrap_or_default());
        let text =
            format!("upstream's nodes sync every {every}, so this way can take {}", duration(pace));
        obstacles.push((HINDERS, text));
    }
    // Whatever stops an entry outright is the cause, here and on the other ways. The rest would distract.
    if obstacles.iter().any(|(weight, _)| *weight == STOPS) {
        let mut told = BTreeSet::new();
        let mut is_news = |(weight, text): &Obstacle| *weight == STOPS && told.insert(text.clone());
        obstacles.retain(&mut is_news);
        let others = subject.around(node).into_iter().filter(is_news);
        obstacles.extend(others.map(|(weight, text)| (weight, format!("on another way, {text}"))));
    }
    let route = Vec::from_iter(nodes.iter().map(|node| scene.name(*node))).join(" → ");
    let head = format!("{name} lacks {what}. Its best way there is {route}");
    if obstacles.is_empty() {
        return vec![format!(
            "{head}, where nothing is known to be wrong now. mesh.log has the logs."
        )];
    }
    let lines = obstacles.into_iter().take(MAX_OBSTACLES).map(|(_, text)| format!("  - {text}"));
    [format!("{head}, but:")].into_iter().chain(lines).collect()
}
