//! Topologies from the maps that communities keep.

mod formats;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};

use super::name::{MAX_NAME, node_name};
use crate::text;

#[derive(Default)]
pub struct Graph {
    pub names: Vec<String>,
    /// The names as the map spells them, where that tells the nodes apart.
    pub labels: Vec<String>,
    pub links: BTreeSet<(usize, usize)>,
    /// The share of its packets that the best link from one node to another delivers, if the map says.
    qualities: BTreeMap<(usize, usize), f64>,
    /// The pairs of nodes that have a link without a quality, which counts as perfect.
    unrated: BTreeSet<(usize, usize)>,
    /// The one type of link that is wanted.
    only: Option<String>,
    /// The types that the file's links have.
    kinds: BTreeSet<String>,
    indices: BTreeMap<String, usize>,
    taken: BTreeSet<String>,
}

impl Graph {
    /// The node with this id. A new one is named after `label`.
    fn node(&mut self, id: &str, label: &str) -> usize {
        let (mut name, next) = (node_name(label), self.names.len());
        let index = *self.indices.entry(id.into()).or_insert(next);
        if index == next {
            let mut number = next;
            while !self.taken.insert(name.clone()) {
                name.truncate(MAX_NAME - 10);
                name += &format!("-{number}");
                number += 1;
            }
            self.labels.push(if number == next { text::excerpt(label) } else { name.clone() });
            self.names.push(name);
        }
        index
    }

    /// Links that are given in both directions count once, and loops not at all. `qualities` are those
    /// of the way there and of the way back.
    fn link(&mut self, from: &str, to: &str, kind: Option<String>, qualities: [Option<f64>; 2]) {
        let (from, to) = (self.node(from, from), self.node(to, to));
        if from != to && (self.only.is_none() || self.only == kind) {
            self.links.insert((from.min(to), from.max(to)));
            let qualities = qualities.map(|it| it.filter(|it| (0.0..=1.0).contains(it)));
            if qualities == [None; 2] {
                self.unrated.insert((from.min(to), from.max(to)));
            }
            for (way, quality) in [(from, to), (to, from)].into_iter().zip(qualities) {
                let Some(quality) = quality else { continue };
                let best = self.qualities.entry(way).or_default();
                *best = quality.max(*best);
            }
        }
        self.kinds.extend(kind);
    }

    /// The share of its packets that a link delivers. If the map gives only the way back, that counts.
    pub fn quality(&self, from: usize, to: usize) -> Option<f64> {
        let best = self.qualities.get(&(from, to)).or(self.qualities.get(&(to, from)));
        best.copied().filter(|_| !self.unrated.contains(&(from.min(to), from.max(to))))
    }
}

pub fn read(path: &Path, only: Option<&str>) -> Result<Graph> {
    let mut graph = Graph { only: only.map(Into::into), ..Graph::default() };
    formats::read(&text::read(path)?, &mut graph)
        .map_err(|error| anyhow!("{}:{}: {error}", path.display(), error.line().max(1)))?;
    if let Some(only) = only {
        let kinds = text::excerpt(&Vec::from_iter(graph.kinds.iter().cloned()).join(", "));
        let others = if kinds.is_empty() { "no types".into() } else { kinds };
        let path = path.display();
        ensure!(!graph.links.is_empty(), "{path} has no link of type '{only}': it has {others}");
    }
    Ok(graph)
}
