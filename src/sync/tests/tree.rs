//! Trees on random graphs, whose adverts arrive in any order.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

use crate::sync::tree::{Advert, Neighbour, Tree};

struct Graph {
    trees: Vec<Tree>,
    /// For each node and neighbour: the link's cost, and what the node has last been told.
    links: BTreeMap<(u64, u64), (u32, Option<Advert>)>,
    random: StdRng,
}

impl Graph {
    fn new(nodes: u64, seed: u64) -> Self {
        let (trees, random) = ((0..nodes).map(Tree::new).collect(), StdRng::seed_from_u64(seed));
        Self { trees, links: BTreeMap::new(), random }
    }

    fn join(&mut self, a: u64, b: u64, cost: u32) {
        for pair in [(a, b), (b, a)].into_iter().filter(|_| a != b) {
            self.links.entry(pair).or_insert((cost, None));
        }
    }

    fn part(&mut self, a: u64, b: u64) {
        self.links.retain(|pair, _| ![(a, b), (b, a)].contains(pair));
        self.review(a);
        self.review(b);
    }

    fn review(&mut self, own: u64) {
        let links = self.links.range((own, 0)..(own + 1, 0));
        let heard = links.filter_map(|(&(_, node), &(cost, advert))| {
            Some(Neighbour { node, advert: advert?, cost })
        });
        self.trees[own as usize].review(own, &heard.collect::<Vec<_>>());
    }

    fn advert(&self, from: u64, to: u64) -> Advert {
        let (tree, links) =
            (&self.trees[from as usize], self.links.range((from, 0)..(from + 1, 0)));
        let (follows, alone) = (tree.parent == Some(to), links.count() == 1);
        Advert { position: tree.position, picks: true, follows, alone }
    }

    /// Delivers one advert that is news, if there is any.
    fn step(&mut self) -> bool {
        let stale =
            self.links.iter().filter(|&(&(to, from), link)| link.1 != Some(self.advert(from, to)));
        let stale: Vec<_> = stale.map(|(pair, _)| *pair).collect();
        let Some((to, from)) = stale.into_iter().choose(&mut self.random) else { return false };
        let advert = self.advert(from, to);
        self.links.entry((to, from)).and_modify(|link| link.1 = Some(advert));
        self.review(to);
        true
    }

    /// Returns the number of adverts that it took.
    fn settle(&mut self) -> usize {
        (0..5000).position(|_| !self.step()).expect("the adverts never stop")
    }

    /// Asserts that neighbours have one root, which each reaches over links that exist.
    fn assert_spanned(&self) {
        let root = |mut node: u64| {
            let mut passed = BTreeSet::new();
            while let Some(parent) = self.trees[node as usize].parent {
                assert!(passed.insert(node) && self.links.contains_key(&(node, parent)));
                node = parent;
            }
            node
        };
        self.links.keys().for_each(|(a, b)| assert_eq!(root(*a), root(*b)));
    }
}

#[test]
fn each_connected_part_ends_with_one_tree_however_links_come_and_go() {
    for seed in 0..300 {
        let mut graph = Graph::new(12, seed);
        for _ in 0..60 {
            let [a, b] = [(); 2].map(|()| graph.random.random_range(0..12));
            let (cost, steps) = (graph.random.random_range(1..4), graph.random.random_range(0..12));
            match graph.links.keys().copied().choose(&mut graph.random) {
                Some((a, b)) if graph.random.random_ratio(1, 3) => graph.part(a, b),
                _ => graph.join(a, b, cost),
            }
            (0..steps).for_each(|_| _ = graph.step());
        }
        graph.settle();
        graph.assert_spanned();
    }
}

#[test]
fn a_chain_of_cheap_links_is_preferred_to_a_costly_one() {
    let mut graph = Graph::new(10, 0);
    (1..10).for_each(|node| graph.join(node - 1, node, 1));
    (0..8).for_each(|node| graph.join(node, 9, 256));
    graph.settle();
    (0..9).for_each(|node| assert_eq!(graph.trees[node].parent, Some(node as u64 + 1)));
}

#[test]
fn a_leaf_that_comes_and_goes_upsets_nobody_else() {
    let mut graph = Graph::new(10, 0);
    (1..10).for_each(|node| graph.join(node - 1, node, 1));
    graph.settle();
    graph.part(0, 1);
    graph.join(0, 1, 1);
    assert!(graph.settle() <= 4);
    graph.assert_spanned();
}
