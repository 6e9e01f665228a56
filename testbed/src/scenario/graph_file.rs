//! Topologies in NetJSON NetworkGraph and meshnet-lab JSON, which share their layout.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;

use super::name::{MAX_NAME, node_name};
use crate::text;

/// meshnet-lab writes one id as a number in one place and as a string in another.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a node's id is a number or a string")]
enum Id {
    Number(serde_json::Number),
    Text(String),
}

#[derive(Deserialize)]
struct Node {
    id: Id,
}

#[derive(Default, Deserialize)]
struct Properties {
    r#type: Option<String>,
}

#[derive(Deserialize)]
struct Link {
    source: Id,
    target: Id,
    r#type: Option<String>,
    properties: Option<Properties>,
}

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    nodes: Vec<Node>,
    links: Vec<Link>,
}

#[derive(Default)]
pub struct Graph {
    pub names: Vec<String>,
    pub links: BTreeSet<(usize, usize)>,
    indices: BTreeMap<String, usize>,
    taken: BTreeSet<String>,
}

impl Graph {
    fn index(&mut self, id: Id) -> usize {
        let id = match id {
            Id::Number(number) => number.to_string(),
            Id::Text(text) => text,
        };
        let (mut name, next) = (node_name(&id), self.names.len());
        let index = *self.indices.entry(id).or_insert(next);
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
}

/// Reads a graph. Links that are given in both directions count once, and loops not at all.
pub fn read(path: &Path, only: Option<&str>) -> Result<Graph> {
    let file: File = serde_json::from_str(&text::read(path)?)
        .map_err(|error| anyhow!("{}:{}: {error}", path.display(), error.line()))?;
    let mut graph = Graph::default();
    for node in file.nodes {
        graph.index(node.id);
    }
    for link in file.links {
        let (from, to) = (graph.index(link.source), graph.index(link.target));
        let kind = link.r#type.or(link.properties.unwrap_or_default().r#type);
        if from != to && only.is_none_or(|only| kind.as_deref() == Some(only)) {
            graph.links.insert((from.min(to), from.max(to)));
        }
    }
    if let Some(only) = only {
        ensure!(!graph.links.is_empty(), "{} has no link of type '{only}'", path.display());
    }
    Ok(graph)
}
