//! The record of a run: what was written, what each node showed and when, and what was done to it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::Orders;
use super::verdicts::Trust;
use crate::backend::Fates;
use crate::data::{Ack, Held, Millis, Type, View, canonical};

/// How often a node has had its store wiped, replaced or damaged, and how often it has lost power.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Life {
    pub flash: u32,
    pub boot: u32,
}

/// One write to one key.
#[derive(Clone, Debug)]
pub struct Written {
    /// Orders writes and sightings.
    pub serial: u64,
    pub node: usize,
    pub life: Life,
    /// Canonical JSON, or none for a removal.
    pub value: Option<Rc<str>>,
    /// What Lua makes of it, if there is a Lua node to cross.
    pub damaged: Option<Rc<str>>,
    /// What the node showed just before.
    pub saw: Option<Rc<str>>,
    pub ttl: Option<Millis>,
    pub started: Millis,
    pub ended: Millis,
    pub ack: Ack,
    /// It was loaded, or made by an upstream program, so its place in the order is unknown.
    pub foreign: bool,
    /// It is the part of a drop that concerns this key.
    pub drops: bool,
}

/// A drop or a purge that was not refused.
pub struct Reclaim {
    pub of: Type,
    pub node: usize,
    /// From when it was asked for, to its answer.
    pub serials: Range<u64>,
    /// For a drop: the nodes that may have answered it.
    pub reach: Vec<usize>,
    /// For a purge that succeeded: the keys of which its node held markers.
    pub markers: Vec<String>,
}

impl Written {
    /// Whether it may have changed anything.
    pub fn was_made(&self) -> bool {
        matches!(self.ack, Ack::Done | Ack::Unknown)
    }

    /// Whether a node that shows `value` may be showing this write.
    pub fn shows_as(&self, value: Option<&str>) -> bool {
        self.value.as_deref() == value || (value.is_some() && self.damaged.as_deref() == value)
    }
}

/// A stretch of time in which one node showed one thing under one key.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub serial: u64,
    pub life: Life,
    /// How many of the node's [`History::lapses`] had come before.
    pub lapses: usize,
    pub value: Option<Rc<str>>,
    pub author: String,
    /// It was there by `first`, and still there at `last`.
    pub first: Millis,
    pub last: Millis,
}

#[derive(Default)]
pub struct Track {
    pub writes: Vec<Written>,
    pub sightings: BTreeMap<usize, Vec<Sighting>>,
}

/// What a node last showed under a key, as it was spelt. None asks for a new sighting.
type Shown = Option<Option<Held>>;

#[derive(Default)]
pub struct TypeHistory {
    pub keys: BTreeMap<String, Track>,
    shown: BTreeMap<usize, BTreeMap<String, Shown>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Narration,
    Action,
    Fault,
    Repair,
    /// An expectation that held after this long.
    Held(Millis),
    Broken,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub at: Millis,
    pub tone: Tone,
    pub text: String,
}

pub struct History {
    pub types: BTreeMap<Type, TypeHistory>,
    pub events: Vec<Event>,
    pub lives: Vec<Life>,
    /// For each node, each time that it was allowed to forget what its peers had told it: from
    /// which moment on.
    pub lapses: Vec<Vec<Millis>>,
    /// For each node, when its daemon was last restarted, and whether its store was ever copied over or
    /// damaged.
    pub stopped: Vec<Option<Millis>>,
    pub tampered: Vec<bool>,
    /// Each file that was damaged, with its node and its place among the sightings.
    pub damaged: Vec<(usize, String, u64)>,
    /// When two Lua nodes were last neighbours. They keep each other's entries from ageing.
    pub lua_nodes_met: Option<Millis>,
    pub reclaims: Vec<Reclaim>,
    pub orders: Orders,
    pub trust: Trust,
    pub fates: Fates,
    /// Of the last write or sighting.
    pub serial: u64,
}

impl History {
    pub fn new(nodes: usize) -> Self {
        Self {
            types: BTreeMap::new(),
            events: Vec::new(),
            lives: vec![Life::default(); nodes],
            lapses: vec![Vec::new(); nodes],
            stopped: vec![None; nodes],
            tampered: vec![false; nodes],
            damaged: Vec::new(),
            lua_nodes_met: None,
            reclaims: Vec::new(),
            orders: Orders::default(),
            trust: Trust::default(),
            fates: Fates::default(),
            serial: 0,
        }
    }

    /// Records a write. Its `serial` and, but for a drop, `saw` are filled in here.
    /// A program that `tells` says when
    /// it has removed nothing.
    pub fn wrote(&mut self, of: &Type, key: &str, mut write: Written, tells: bool) {
        self.serial += 1;
        write.serial = self.serial;
        let history = self.types.entry(of.clone()).or_default();
        let track = history.keys.entry(key.into()).or_default();
        let shown = history.shown.entry(write.node).or_default().insert(key.into(), None);
        if !write.drops {
            write.saw = shown.flatten().flatten().map(|held| canonical(&held.value).into());
        }
        write.ack = match write.ack {
            // Its word does not excuse it from removing a key that it has just shown.
            Ack::Absent if write.saw.is_some() => Ack::Done,
            Ack::Done if !tells && write.value.is_none() && write.saw.is_none() => Ack::Unknown,
            ack => ack,
        };
        track.writes.push(write);
    }

    /// Records what a node showed at some moment of `during`. If the backend is `exact`, whatever
    /// that replaces was there until then.
    pub fn saw(&mut self, node: usize, of: &Type, view: View, during: [Millis; 2], exact: bool) {
        let life = self.lives[node];
        let history = self.types.entry(of.clone()).or_default();
        let shown = history.shown.entry(node).or_default();
        let mut now: BTreeMap<String, Shown> =
            view.into_iter().map(|(key, held)| (key, Some(Some(held)))).collect();
        for key in shown.keys() {
            if !now.contains_key(key) {
                now.insert(key.clone(), Some(None));
            }
        }
        for (key, held) in &now {
            if !history.keys.contains_key(key) {
                history.keys.insert(key.clone(), Track::default());
            }
            let Some(track) = history.keys.get_mut(key) else { continue };
            let sightings = track.sightings.entry(node).or_default();
            let same = shown.get(key) == Some(held);
            if let Some(last) = sightings.last_mut().filter(|last| last.life == life)
                && (same || exact)
            {
                last.last = during[0].max(last.last);
            }
            if !same {
                self.serial += 1;
                let held = held.as_ref().and_then(Option::as_ref);
                sightings.push(Sighting {
                    serial: self.serial,
                    life,
                    lapses: self.lapses[node].len(),
                    value: held.map(|held| canonical(&held.value).into()),
                    author: held.map(|held| held.author.clone()).unwrap_or_default(),
                    first: during[1],
                    last: during[0],
                });
            }
        }
        *shown = now;
    }

    pub fn lost_power(&mut self, node: usize, saved_before: Millis) {
        self.lives[node].boot += 1;
        self.lapse(node, saved_before);
    }

    pub fn damage(&mut self, node: usize, file: &str) {
        self.damaged.push((node, file.into(), self.serial));
    }

    pub fn lost_flash(&mut self, node: usize) {
        self.lives[node].flash += 1;
        self.lapse(node, Millis::MIN);
    }

    /// Records that the node may have lost what its peers told it `since`, so all that it shows is
    /// news.
    pub fn lapse(&mut self, node: usize, since: Millis) {
        self.lapses[node].push(since);
        for history in self.types.values_mut() {
            history.shown.entry(node).or_default().values_mut().for_each(|shown| *shown = None);
        }
    }

    /// What a node last showed under a key since it booted, if that was a value.
    pub fn current(&self, node: usize, of: &Type, key: &str) -> Option<&Sighting> {
        self.types.get(of)?.keys.get(key)?.current(node, self.lives[node])
    }
}

impl Track {
    pub fn current(&self, node: usize, life: Life) -> Option<&Sighting> {
        let last = self.sightings.get(&node)?.last()?;
        (last.life == life && last.value.is_some()).then_some(last)
    }
}
