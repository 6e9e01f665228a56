//! The radio links of a village, and what traffic costs on them.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use anyhow::{Result, ensure};

use crate::scenario::topology::Plan;

/// How often batman-adv sends a broadcast on each node's radio.
const REBROADCASTS: u64 = 3;

pub struct Air {
    pub links: Vec<[usize; 2]>,
    /// From each node to each.
    hops: Vec<Vec<u64>>,
}

/// The nodes in the order in which a flood from `start` reaches them, each with its hops.
fn flood(links: &[[usize; 2]], start: usize) -> Vec<(usize, u64)> {
    let mut neighbours = BTreeMap::<_, Vec<_>>::new();
    for [from, to] in links.iter().flat_map(|[a, b]| [[*a, *b], [*b, *a]]) {
        neighbours.entry(from).or_default().push(to);
    }
    let (mut reached, mut next) = (Vec::new(), VecDeque::from([(start, 0)]));
    while let Some((node, hops)) = next.pop_front() {
        if let Some(around) = neighbours.remove(&node) {
            reached.push((node, hops));
            next.extend(around.into_iter().map(|other| (other, hops + 1)));
        }
    }
    reached
}

impl Air {
    /// So many nodes around the best connected one of a file's wifi links, or a random mesh.
    pub fn new(file: Option<&Path>, nodes: usize) -> Result<Self> {
        ensure!(nodes > 3, "a village has at least four nodes");
        let plan = match file {
            Some(file) => {
                let file = Some(std::path::absolute(file)?.to_string_lossy().into());
                Plan { file, only: Some("wifi".into()), largest_part: true, ..Plan::default() }
            }
            None => Plan::random(nodes, nodes.saturating_mul(3) / 2, 0),
        };
        let topology = plan.build(|name| name.into())?;
        let (all, known): (Vec<_>, _) = (
            topology.links.iter().map(|link| [link.nodes[0], link.nodes[1]]).collect(),
            topology.names.len(),
        );
        ensure!(known >= nodes, "the file's largest wifi part has only {known} nodes");
        let centre = (0..known).max_by_key(|node| topology.ports(*node).len()).unwrap_or_default();
        let kept = flood(&all, centre).into_iter().take(nodes).enumerate();
        let kept: BTreeMap<_, _> = kept.map(|(new, (old, _))| (old, new)).collect();
        let renumbered = |[a, b]: &[usize; 2]| Some([*kept.get(a)?, *kept.get(b)?]);
        let links: Vec<_> = all.iter().filter_map(renumbered).collect();
        let hops = |node| {
            flood(&links, node).into_iter().collect::<BTreeMap<_, _>>().into_values().collect()
        };
        Ok(Self { hops: (0..nodes).map(hops).collect(), links })
    }

    pub fn nodes(&self) -> usize {
        self.hops.len()
    }

    pub fn describe(&self) -> String {
        let (nodes, links) = (self.nodes(), self.links.len());
        let mean = self.hops.iter().flatten().sum::<u64>() as f64 / (nodes * (nodes - 1)) as f64;
        format!("{nodes} routers with {links} radio links, on average {mean:.1} hops apart")
    }

    /// How many radio packets one packet makes: on a link of its own, or through the `cloud`.
    pub fn transmissions(&self, cloud: bool, from: usize, to: Option<usize>) -> u64 {
        match to {
            _ if !cloud => 1,
            Some(to) => self.hops[from][to],
            None => REBROADCASTS * self.nodes() as u64,
        }
    }
}
