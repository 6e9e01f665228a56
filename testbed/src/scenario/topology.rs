//! Which nodes there are, and which of them share a link.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

use super::graph_file;
use super::name::{MAX_NAME, node_name};
use super::step::Names;
use crate::text::excerpt;

const MAX_NODES: usize = 4096;
const MAX_LINKS: usize = 65_536;

/// A number of nodes, to be called `n1`, `n2` and so on, or their names.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(untagged, expecting = "expected a number of nodes or a list of names")]
pub enum Members {
    Count(usize),
    Named(Vec<String>),
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Random {
    nodes: usize,
    links: usize,
    #[serde(default)]
    seed: u64,
}

/// The `[topology]` table. Its parts add up.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub nodes: Option<Members>,
    pub line: Option<Members>,
    pub ring: Option<Members>,
    pub grid: Option<[usize; 2]>,
    pub random: Option<Random>,
    /// One link that stands for a batman-adv cloud.
    pub cloud: Option<Members>,
    pub links: Option<Vec<Vec<String>>>,
    pub file: Option<String>,
    /// Of the file, only the links of this type.
    pub only: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub largest_part: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub nodes: Vec<usize>,
    pub cloud: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Topology {
    pub names: Vec<String>,
    pub links: Vec<Link>,
    indices: BTreeMap<String, usize>,
}

impl Plan {
    pub fn random(nodes: usize, links: usize, seed: u64) -> Self {
        Self { random: Some(Random { nodes, links, seed }), ..Self::default() }
    }

    /// `locate` finds a file by the name that the scenario gives it.
    pub fn build(&self, locate: impl Fn(&str) -> PathBuf) -> Result<Topology> {
        let mut topology = Topology::default();
        topology.members(&self.nodes)?;
        for pair in topology.members(&self.line)?.windows(2) {
            topology.join(pair, false)?;
        }
        let ring = topology.members(&self.ring)?;
        for (place, node) in ring.iter().enumerate() {
            ensure!(ring.len() > 2, "a ring needs three nodes");
            topology.join(&[*node, ring[(place + 1) % ring.len()]], false)?;
        }
        if let Some([width, height]) = self.grid {
            topology.grid(width, height)?;
        }
        if let Some(random) = &self.random {
            topology.random(random)?;
        }
        if self.cloud.is_some() {
            let cloud = topology.members(&self.cloud)?;
            topology.join(&cloud, true)?;
        }
        for link in self.links.iter().flatten() {
            let nodes = topology.members(&Some(Members::Named(link.clone())))?;
            topology.join(&nodes, false)?;
        }
        ensure!(self.only.is_none() || self.file.is_some(), "'only' needs a 'file'");
        if let Some(file) = &self.file {
            let graph = graph_file::read(&locate(file), self.only.as_deref())?;
            let nodes = topology.members(&Some(Members::Named(graph.names)))?;
            for (from, to) in graph.links {
                topology.join(&[nodes[from], nodes[to]], false)?;
            }
        }
        ensure!(!topology.names.is_empty(), "the topology has no nodes: try 'line = 3'");
        if self.largest_part { topology.largest_part() } else { Ok(topology) }
    }
}

impl Topology {
    fn add(&mut self, name: &str) -> Result<usize> {
        ensure!(
            node_name(name) == name,
            "'{}' cannot name a node: use up to {MAX_NAME} of A-Z, a-z, 0-9, '-', '_' and '.'",
            excerpt(name)
        );
        let index = *self.indices.entry(name.into()).or_insert(self.names.len());
        if index == self.names.len() {
            ensure!(index < MAX_NODES, "the topology is past the limit of {MAX_NODES} nodes");
            self.names.push(name.into());
        }
        Ok(index)
    }

    fn members(&mut self, members: &Option<Members>) -> Result<Vec<usize>> {
        match members {
            None => Ok(Vec::new()),
            Some(Members::Count(count)) => {
                (1..=*count).map(|number| self.add(&format!("n{number}"))).collect()
            }
            Some(Members::Named(names)) => names.iter().map(|name| self.add(name)).collect(),
        }
    }

    fn join(&mut self, nodes: &[usize], cloud: bool) -> Result<()> {
        let distinct = BTreeSet::from_iter(nodes).len() == nodes.len();
        ensure!(distinct && nodes.len() > 1, "a link needs two or more different nodes");
        ensure!(self.links.len() < MAX_LINKS, "that is past the limit of {MAX_LINKS} links");
        self.links.push(Link { nodes: nodes.to_vec(), cloud });
        Ok(())
    }

    fn grid(&mut self, width: usize, height: usize) -> Result<()> {
        let nodes = self.members(&Some(Members::Count(width.saturating_mul(height))))?;
        for (place, node) in nodes.iter().enumerate() {
            if place % width > 0 {
                self.join(&[nodes[place - 1], *node], false)?;
            }
            if place >= width {
                self.join(&[nodes[place - width], *node], false)?;
            }
        }
        Ok(())
    }

    /// A random tree, so that the mesh is connected, and then random links.
    fn random(&mut self, &Random { nodes, links, seed }: &Random) -> Result<()> {
        let members = self.members(&Some(Members::Count(nodes)))?;
        let least = nodes.saturating_sub(1);
        let most = (nodes * least / 2).min(MAX_LINKS);
        ensure!((least..=most).contains(&links), "{nodes} nodes take {least} to {most} links");
        let mut random = StdRng::seed_from_u64(seed);
        let mut pairs: BTreeSet<_> = (1..nodes).map(|n| (random.random_range(0..n), n)).collect();
        while pairs.len() < links {
            let high = random.random_range(1..nodes);
            pairs.insert((random.random_range(0..high), high));
        }
        pairs.iter().try_for_each(|(low, high)| self.join(&[members[*low], members[*high]], false))
    }

    fn largest_part(&self) -> Result<Self> {
        let parts = self.parts(|_| true, |_| true);
        let mut largest = Self::default();
        for node in parts.iter().max_by_key(|part| part.len()).into_iter().flatten() {
            largest.add(&self.names[*node])?;
        }
        for link in &self.links {
            let nodes = link.nodes.iter().map(|node| largest.node(&self.names[*node]));
            if let Ok(nodes) = nodes.collect::<Result<Vec<_>>>() {
                largest.join(&nodes, link.cloud)?;
            }
        }
        Ok(largest)
    }

    /// The groups of running nodes that working links connect.
    pub fn parts(
        &self,
        runs: impl Fn(usize) -> bool,
        works: impl Fn(usize) -> bool,
    ) -> Vec<Vec<usize>> {
        let mut links = vec![Vec::new(); self.names.len()];
        for (_, link) in self.links.iter().enumerate().filter(|(index, _)| works(*index)) {
            link.nodes.iter().for_each(|node| links[*node].push(&link.nodes));
        }
        let mut left: BTreeSet<usize> = (0..self.names.len()).filter(|node| runs(*node)).collect();
        let mut parts = Vec::new();
        while let Some(first) = left.pop_first() {
            let (mut part, mut done) = (vec![first], 0);
            while let Some(&node) = part.get(done) {
                part.extend(links[node].iter().copied().flatten().filter(|n| left.remove(n)));
                done += 1;
            }
            part.sort_unstable();
            parts.push(part);
        }
        parts
    }

    pub fn node(&self, name: &str) -> Result<usize> {
        let index = self.indices.get(name).copied();
        index.with_context(|| format!("the topology has no node '{}'", excerpt(name)))
    }

    pub fn nodes(&self, names: &Names) -> Result<Vec<usize>> {
        let Some(names) = names.listed() else { return Ok((0..self.names.len()).collect()) };
        ensure!(!names.is_empty(), "the list of nodes is empty");
        let nodes: BTreeSet<_> = names.iter().map(|name| self.node(name)).collect::<Result<_>>()?;
        ensure!(nodes.len() == names.len(), "a node is named twice");
        names.iter().map(|name| self.node(name)).collect()
    }

    /// The links that all of the named nodes are on.
    pub fn links(&self, names: &Names) -> Result<Vec<usize>> {
        let nodes = if names.listed().is_some() { self.nodes(names)? } else { Vec::new() };
        let joins = |link: &usize| nodes.iter().all(|node| self.links[*link].nodes.contains(node));
        let links: Vec<usize> = (0..self.links.len()).filter(joins).collect();
        if links.is_empty() && !nodes.is_empty() {
            bail!("no link joins {names}");
        }
        Ok(links)
    }

    /// A node's links. The position of each is the number of its port.
    pub fn ports(&self, node: usize) -> Vec<usize> {
        (0..self.links.len()).filter(|link| self.links[*link].nodes.contains(&node)).collect()
    }

    pub fn link_name(&self, link: usize) -> String {
        match &self.links[link].nodes[..] {
            [from, to] => format!("{}–{}", self.names[*from], self.names[*to]),
            nodes => format!("{} and {} others", self.names[nodes[0]], nodes.len() - 1),
        }
    }
}
