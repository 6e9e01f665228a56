//! The set of a type's writes that a drop or a purge has ended. It stands in for their markers.
//!
//! Whether a write is in it depends on nothing but the write, and sets only ever join. So nodes end
//! up alike in whatever order they learn of them.

use std::collections::BinaryHeap;

use super::lineage::{BARE_PLACES, Dot, GENERATION_SHIFT, Lineage, MAX_GENERATION};
use super::trust::Guard;
use super::{Entry, Key, Slot, Table};
use crate::binary::{Put, Reader};
use crate::control::OPERATOR;
use crate::error::{Error, Result};

/// The most runs whose markers one purge names. They would not fit into a value anyway.
const MAX_RUNS: usize = 8192;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Gone {
    /// Writes of an earlier generation are in the set, unless `edges` say otherwise.
    pub generation: u64,
    /// Four bytes for each node that took part in the last drop, and for what the type then held.
    pub witnesses: Vec<u8>,
    /// The starts and the ends, in order, of the stretches of dots for which the opposite holds.
    edges: Vec<Dot>,
    /// In a node's own set for a protected type: what else does not count. It is not sent.
    pub(super) guard: Option<Guard>,
}

/// The standard library's sorts would add several KB to the binary.
fn sorted(dots: Vec<Dot>) -> Vec<Dot> {
    BinaryHeap::from(dots).into_sorted_vec()
}

impl Gone {
    /// All writes before a generation.
    pub fn before(generation: u64, witnesses: Vec<u8>) -> Self {
        Self { generation, witnesses, edges: Vec::new(), guard: None }
    }

    /// Those writes, and no others.
    pub(super) fn just(dots: Vec<Dot>) -> Self {
        let dots = sorted(dots);
        let turns = dots.iter().flat_map(|(run, place)| [(*run, *place), (*run, place + 1)]);
        Self::default().traced(turns.collect(), &|dot| dots.binary_search(&dot).is_ok())
    }

    /// The writes that a marker stands in place of, and that are not in the set.
    pub(super) fn leaves_of(&self, marker: &Entry) -> Vec<Dot> {
        let is_left = |dot: &Dot| dot.0 <= u32::MAX.into() && !self.has_dot(*dot);
        Lineage::of(marker).last_dots().filter(is_left).collect()
    }

    /// Makes it the set for which `is_gone` holds. That may only change at `turns`.
    fn traced(mut self, turns: Vec<Dot>, is_gone: &dyn Fn(Dot) -> bool) -> Self {
        for dot in sorted(turns) {
            if (is_gone(dot) != (dot.1 < self.floor())) != (self.edges.len() % 2 == 1) {
                self.edges.push(dot);
            }
        }
        self
    }

    fn floor(&self) -> u64 {
        self.generation << GENERATION_SHIFT
    }

    fn has_dot(&self, dot: Dot) -> bool {
        (dot.1 < self.floor()) != (self.edges.partition_point(|edge| *edge <= dot) % 2 == 1)
    }

    pub fn has(&self, key: &str, entry: &Entry) -> bool {
        self.has_dot(Lineage::of(entry).dot(key, entry))
    }

    /// Whether the entry is in it, or does not count by the policy.
    pub fn excludes(&self, key: &str, entry: &Entry) -> bool {
        self.has(key, entry)
            || (OPERATOR && self.guard.as_ref().is_some_and(|it| it.judge(key, entry).is_err()))
    }

    /// Whether it spares no write before its generation.
    pub fn is_total(&self) -> bool {
        self.generation > 0 && self.edges.is_empty()
    }

    /// The generation that new writes need, so as to be outside it.
    pub fn top(&self) -> u64 {
        let ends = self.edges.iter().map(|edge| edge.1.saturating_sub(1) >> GENERATION_SHIFT);
        ends.fold(self.generation, u64::max)
    }

    pub fn join(&self, other: &Self) -> Self {
        let is_later = (other.generation, &other.witnesses) > (self.generation, &self.witnesses);
        let Self { generation, witnesses, .. } = if is_later { other } else { self };
        let mut turns = Vec::new();
        for stretch in self.edges.chunks(2).chain(other.edges.chunks(2)) {
            turns.extend_from_slice(stretch);
            turns.extend([(stretch[0].0, self.floor()), (stretch[0].0, other.floor())]);
        }
        Self::before(*generation, witnesses.clone())
            .traced(turns, &|dot| self.has_dot(dot) || other.has_dot(dot))
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.generation <= self.generation && self.join(other).edges == self.edges
    }

    /// What ends the markers that `goes` picks, and spares all else that the table holds.
    ///
    /// With a `generation`, that is every write before it. With 0, it is only what the runs in the
    /// markers' lineages had written by then, which leaves strangers' writes alone.
    pub fn sparing(table: &Table, generation: u64, goes: &dyn Fn(&Key, &Slot) -> bool) -> Self {
        let (mut tops, mut spared) = (Vec::<Dot>::new(), Vec::new());
        let place = |tops: &[Dot], run| tops.binary_search_by_key(&run, |top| top.0);
        for (key, slot) in table.slots() {
            let lineage = Lineage::of(&slot.entry);
            if slot.entry.content.value().is_some() || tops.len() > MAX_RUNS || !goes(key, slot) {
                spared.push(lineage.dot(key, &slot.entry));
                continue;
            }
            for dot in lineage.last_dots().filter(|_| generation == 0) {
                match place(&tops, dot.0) {
                    Ok(index) => tops[index] = dot.max(tops[index]),
                    Err(index) => tops.insert(index, dot),
                }
            }
        }
        let is_covered = |dot: Dot| {
            dot.1 >> GENERATION_SHIFT < generation
                || place(&tops, dot.0).is_ok_and(|index| dot <= tops[index])
        };
        spared.retain(|dot| is_covered(*dot));
        let mut turns = Vec::new();
        tops.iter().for_each(|(run, top)| turns.extend([(*run, 0), (*run, top + 1)]));
        spared.iter().for_each(|(run, place)| turns.extend([(*run, *place), (*run, place + 1)]));
        let spared = sorted(spared);
        Self::before(generation, Vec::new())
            .traced(turns, &|dot| is_covered(dot) && spared.binary_search(&dot).is_err())
    }

    pub fn encode(&self) -> Vec<u8> {
        let (mut out, mut stretches, mut last) = (Vec::new(), Vec::new(), (0, 0));
        for stretch in self.edges.chunks_exact(2) {
            let ((run, start), end) = (stretch[0], stretch[1]);
            stretches.number(run - last.0);
            stretches.number(start - if run == last.0 { last.1 } else { 0 });
            stretches.number(end.1 - start);
            last = end;
        }
        out.number(self.generation);
        out.bytes(&self.witnesses);
        out.bytes(&stretches);
        out
    }

    pub fn decode(input: &mut Reader<'_>) -> Result<Self> {
        let mut gone = Self::before(input.number()?, input.bytes()?.to_vec());
        let (mut stretches, mut last) = (Reader(input.bytes()?), (0, 0));
        let is_sane =
            |dot: Dot| dot.0 <= BARE_PLACES && dot.1 >> GENERATION_SHIFT <= MAX_GENERATION;
        while !stretches.is_empty() && is_sane(last) {
            let run = last.0 + stretches.number()?;
            let start = stretches.number()? + if run == last.0 { last.1 } else { 0 };
            last = (run, start + stretches.number()?);
            gone.edges.extend([(run, start), last]);
        }
        match is_sane(last) && gone.generation <= MAX_GENERATION {
            true => Ok(gone),
            false => Err(Error::protocol("a number is too large")),
        }
    }
}
