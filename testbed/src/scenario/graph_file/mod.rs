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
    pub links: BTreeSet<(usize, usize)>,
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
            self.names.push(name);
        }
        index
    }

    /// Links that are given in both directions count once, and loops not at all.
    fn link(&mut self, from: &str, to: &str, kind: Option<String>) {
        let (from, to) = (self.node(from, from), self.node(to, to));
        if from != to && (self.only.is_none() || self.only == kind) {
            self.links.insert((from.min(to), from.max(to)));
        }
        self.kinds.extend(kind);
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
