//! Whether the nodes that can reach each other show the same.

use std::collections::BTreeMap;

use super::exceptions::{cannot_follow, is_kept_by_lua};
use crate::data::through_lua;
use crate::history::{Act, History, Sighting, Track};
use crate::scenario::{Program, Scenario};
use crate::text::{counted, excerpt};

/// A mesh as it is connected at some moment.
pub struct Mesh<'a> {
    scenario: &'a Scenario,
    /// Which nodes count, and which links work.
    nodes: Vec<bool>,
    links: Vec<bool>,
    /// The groups of nodes that can reach each other, by the nodes that are left out.
    parts: BTreeMap<Vec<usize>, Vec<Vec<usize>>>,
    /// What the last comparison has left out.
    pub partly_compared: Uncompared,
}

#[derive(Clone, Copy, Default)]
pub struct Uncompared {
    /// The keys that were compared without an upstream node that has them.
    unfollowed: usize,
    /// The keys that cannot pass an upstream node, so that the nodes on its sides were not compared.
    split: usize,
}

impl Uncompared {
    pub fn text(self) -> Option<String> {
        let all = [
            (self.unfollowed, "without upstream nodes that cannot follow in"),
            (self.split, "without comparing the sides of upstream nodes that cannot pass on"),
        ];
        let gaps = all.into_iter().filter(|(keys, _)| *keys > 0);
        let gaps = gaps.map(|(keys, text)| format!("{text} {}", counted(keys, "key")));
        gaps.reduce(|one, other| format!("{one}, {other}"))
    }
}

/// What is compared.
#[derive(Clone, Copy)]
enum Aspect {
    Presence,
    Value,
    Conflicts,
}

impl<'a> Mesh<'a> {
    pub fn new(scenario: &'a Scenario, nodes: Vec<bool>, links: Vec<bool>) -> Self {
        Self {
            scenario,
            nodes,
            links,
            parts: BTreeMap::new(),
            partly_compared: Uncompared::default(),
        }
    }

    /// The groups of nodes that can reach each other without some.
    pub fn parts(&mut self, without: Vec<usize>) -> &[Vec<usize>] {
        self.parts.entry(without).or_insert_with_key(|without| {
            let counts = |node| self.nodes[node] && !without.contains(&node);
            self.scenario.topology.parts(counts, |link| self.links[link])
        })
    }

    fn is_split_without(&mut self, nodes: &[usize]) -> bool {
        let has_others = |part: &&Vec<usize>| part.iter().any(|node| !nodes.contains(node));
        !nodes.is_empty()
            && self.parts(Vec::new()).iter().filter(has_others).count()
                < self.parts(nodes.to_vec()).len()
    }

    /// The first difference, going by what each node last showed.
    pub fn difference(&mut self, history: &History) -> Option<String> {
        let nodes = &self.scenario.nodes;
        let upstream = Vec::from_iter(
            (0..nodes.len()).filter(|it| history.program(self.scenario, *it) != Program::Native),
        );
        self.partly_compared = Uncompared::default();
        for (of, tracks) in &history.types {
            for (key, track) in tracks {
                let mut stuck = upstream.clone();
                stuck.retain(|it| {
                    nodes[*it].program.holds(of)
                        && cannot_follow(history, track, of.expiring, *it, nodes)
                });
                let has_ended =
                    track.operations.iter().any(|it| matches!(it.act, Act::Remove | Act::Drop));
                // A C++ node that keeps its own value still has to have one.
                let has_cpp = stuck.iter().any(|it| nodes[*it].program == Program::Cpp);
                let presence = (has_cpp && !has_ended).then_some((Aspect::Presence, Vec::new()));
                self.partly_compared.unfollowed += usize::from(!stuck.is_empty());
                stuck.extend(upstream.iter().filter(|it| !nodes[**it].program.holds(of)));
                self.partly_compared.split += usize::from(self.is_split_without(&stuck));
                let all = [(Aspect::Value, stuck), (Aspect::Conflicts, upstream.clone())];
                for (aspect, without) in all.into_iter().chain(presence) {
                    if let Some(text) = self.compare(history, track, aspect, without) {
                        return Some(format!("{of} {}: {text}", excerpt(key)));
                    }
                }
            }
        }
        None
    }

    fn compare(
        &mut self,
        history: &History,
        track: &Track,
        aspect: Aspect,
        without: Vec<usize>,
    ) -> Option<String> {
        let scenario = self.scenario;
        let current = |node: &usize| {
            let seen = track.current(*node, history.lives[*node]);
            (*node, seen.filter(|it| !is_kept_by_lua(&track.operations, history.lua_nodes_met, it)))
        };
        let are_alike = |pair: [Option<&Sighting>; 2]| {
            let [one, other] = pair.map(|seen| Some((seen?.value.as_deref()?, seen?.author())));
            let blurred = |(value, author): (&str, &str)| (through_lua(value), author.to_owned());
            match aspect {
                Aspect::Presence => one.is_some() == other.is_some(),
                Aspect::Value => {
                    one == other
                        || (scenario.runs(Program::Lua) && one.map(blurred) == other.map(blurred))
                }
                Aspect::Conflicts => {
                    let [one, other] = pair.map(|seen| seen.map_or(&[][..], |seen| &seen.listed));
                    one == other
                }
            }
        };
        self.parts(without).iter().find_map(|part| {
            let mut all = part.iter().map(current);
            let first = all.next()?;
            let [first, other] =
                [first, all.find(|it| !are_alike([first.1, it.1]))?].map(|(node, seen)| {
                    let name = &scenario.nodes[node].name;
                    match seen.filter(|seen| seen.value.is_some() || !seen.listed.is_empty()) {
                        Some(seen) => {
                            format!("{name} has {} by {}", seen, excerpt(seen.author()))
                        }
                        None => format!("{name} has nothing"),
                    }
                });
            Some(format!("{first}, but {other}"))
        })
    }
}
