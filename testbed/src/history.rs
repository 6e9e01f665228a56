//! The record of a run, as a user could have kept it: the commands with their answers, what `get` and
//! `conflicts` showed on each node, and what was done to the nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use crate::data::{Ack, Conflict, Held, Millis, Picture, Type, canonical};
use crate::scenario::{Program, Scenario};
use crate::text::excerpt;

/// A place in the one order of all commands, answers and sightings.
pub type Serial = u64;

/// How often a node has had its store wiped, replaced or damaged, and how often it has lost power.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Life {
    pub flash: u32,
    pub boot: u32,
}

/// What a command does to one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Act {
    /// Canonical JSON.
    Write(Rc<str>),
    Remove,
    Drop,
    Purge,
    Clear,
}

impl fmt::Display for Act {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(value) => write!(out, "wrote {}", excerpt(value)),
            Self::Remove => out.write_str("removed the key"),
            Self::Drop => out.write_str("dropped the type"),
            Self::Purge => out.write_str("purged the type"),
            Self::Clear => out.write_str("cleared the conflicts"),
        }
    }
}

/// The condition of a write or a removal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Guard {
    Changes,
    /// The value that was read with the token.
    Version(Rc<str>),
}

/// One command, as far as it concerns one key.
#[derive(Clone, Debug)]
pub struct Operation {
    pub node: usize,
    pub life: Life,
    pub act: Act,
    pub guard: Option<Guard>,
    /// Whether it is a `set`, which unlike an `insert` writes even the value that the key shows.
    pub is_set: bool,
    /// Whether its value is a merge patch.
    pub is_patch: bool,
    pub ttl: Option<Millis>,
    /// From when it was given to its answer.
    pub serials: Range<Serial>,
    pub started: Millis,
    pub ended: Millis,
    pub ack: Ack,
    /// The nodes whose writes it can have seen.
    pub reach: Rc<[usize]>,
    /// Whether the history has all that those nodes showed meanwhile.
    pub is_watched: bool,
    /// It was loaded from a report, or made by an upstream program.
    pub is_foreign: bool,
}

impl Operation {
    /// Whether it may have changed anything.
    pub fn was_made(&self) -> bool {
        matches!(self.ack, Ack::Done | Ack::Unknown)
    }

    pub fn value(&self) -> Option<&str> {
        if let Act::Write(value) = &self.act { Some(value) } else { None }
    }
}

/// A stretch of time in which one node showed the same under one key.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub serial: Serial,
    pub life: Life,
    /// How many of the node's [`History::lapses`] had come before.
    pub lapses: usize,
    /// What `get` printed, and its value as canonical JSON.
    pub held: Option<Held>,
    pub value: Option<Rc<str>>,
    /// The rows of `conflicts`, in order.
    pub listed: Vec<Conflict>,
    /// It was there by `first`, and still there at `last`.
    pub first: Millis,
    pub last: Millis,
}

impl Sighting {
    pub fn author(&self) -> &str {
        self.held.as_ref().map_or("", |held| &held.author)
    }

    /// Whether `get` had a value, and by this author if one is given.
    pub fn is(&self, value: &str, author: &Option<String>) -> bool {
        self.value.as_deref() == Some(value) && author.iter().all(|author| author == self.author())
    }

    /// Such as `5 by n2 (and lists 4)`.
    pub fn with_author(&self) -> String {
        let Some(value) = self.value.as_deref().map(excerpt) else { return self.to_string() };
        self.to_string().replacen(&value, &format!("{value} by {}", excerpt(self.author())), 1)
    }

    /// Whether `get` or `conflicts` had a value.
    pub fn has(&self, value: &str) -> bool {
        self.value.as_deref() == Some(value)
            || self.listed.iter().any(|row| row.value.as_deref() == Some(value))
    }
}

/// Such as `5 (and lists 4, a removal by n1)`.
impl fmt::Display for Sighting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |row: &Conflict| match &row.value {
            Some(value) => excerpt(value),
            None => format!("a removal by {}", excerpt(&row.author)),
        };
        out.write_str(&self.value.as_deref().map_or("nothing".into(), excerpt))?;
        match &self.listed[..] {
            [] => Ok(()),
            rows => write!(out, " (and lists {})", Vec::from_iter(rows.iter().map(row)).join(", ")),
        }
    }
}

/// The history of one key.
#[derive(Default)]
pub struct Track {
    pub operations: Vec<Operation>,
    pub sightings: BTreeMap<usize, Vec<Sighting>>,
}

impl Track {
    pub fn on(&self, node: usize) -> &[Sighting] {
        self.sightings.get(&node).map_or(&[], Vec::as_slice)
    }

    /// What a node was last seen to show before `serial`.
    pub fn before(&self, node: usize, serial: Serial) -> Option<&Sighting> {
        let all = self.on(node);
        all[..all.partition_point(|seen| seen.serial < serial)].last()
    }

    /// All that a node was seen to show at some moment of `serials`.
    pub fn during(&self, node: usize, serials: &Range<Serial>) -> &[Sighting] {
        let place = |serial| self.on(node).partition_point(|seen| seen.serial < serial);
        &self.on(node)[place(serials.start).saturating_sub(1)..place(serials.end)]
    }

    /// What a node has last shown since it booted.
    pub fn current(&self, node: usize, life: Life) -> Option<&Sighting> {
        self.on(node).last().filter(|last| last.life == life)
    }
}

/// A `--wait` or a `--wait-all` that has succeeded.
pub struct Confirmation {
    pub node: usize,
    pub of: Type,
    pub is_for_all: bool,
    pub serials: Range<Serial>,
    pub ended: Millis,
    /// What each node that it speaks for would have shown after losing its unsynced flash then.
    pub stored: Vec<(usize, Picture)>,
}

/// An `admin allow` that has succeeded.
pub struct Rule {
    pub on: usize,
    pub serials: Range<Serial>,
    pub at: Millis,
    pub writers: Vec<usize>,
    /// The nodes within reach then, each with its [`Life::flash`].
    pub told: Vec<(usize, u32)>,
}

/// An `admin revoke` that may have succeeded.
pub struct Revocation {
    pub revoked: usize,
    pub on: usize,
    pub life: Life,
    pub serials: Range<Serial>,
    pub at: Millis,
    pub discard: bool,
}

/// An `admin close` that has succeeded.
pub struct Closing {
    pub on: usize,
    pub life: Life,
    pub serials: Range<Serial>,
    /// The nodes that it may have admitted.
    pub members: Vec<usize>,
    /// The nodes that `--dry-run` named just before.
    pub named: Vec<usize>,
}

#[derive(Default)]
pub struct Trust {
    pub closings: Vec<Closing>,
    /// When each `admin open` was given.
    pub openings: Vec<Serial>,
    /// Each node that `admin admit` has named, and when.
    pub admissions: Vec<(usize, Serial)>,
    /// By the name of their type. The first has protected it.
    pub rules: BTreeMap<String, Vec<Rule>>,
    pub stolen: BTreeSet<usize>,
    /// When the first router was stolen or revoked.
    pub broken_at: Option<Serial>,
    pub revocations: Vec<Revocation>,
    /// The values that came without a good signature.
    pub forged: Vec<String>,
}

impl Trust {
    /// Whether a node is not expected to agree with the others, because the mesh was last closed without it.
    pub fn is_outside(&self, node: usize) -> bool {
        let Some(last) = self.closings.last() else { return false };
        let is_admitted =
            last.named.contains(&node) || self.admissions.iter().any(|it| it.0 == node);
        self.is_in_force(last, Serial::MAX)
            && (!is_admitted || self.revocations.iter().any(|it| it.revoked == node))
    }

    /// Whether no opening can have undone a closing by `serial`.
    pub fn is_in_force(&self, closing: &Closing, serial: Serial) -> bool {
        !self.openings.iter().any(|opening| (closing.serials.start..serial).contains(opening))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Narration,
    Action,
    Fault,
    Repair,
    /// An expectation that held after this long.
    Held(Millis),
    /// The same, but it has left something out, which its text names.
    Partly(Millis),
    Broken,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub serial: Serial,
    pub at: Millis,
    pub tone: Tone,
    pub text: String,
    /// The index of the scenario's step, if it came of one.
    pub step: Option<usize>,
}

#[derive(Default)]
pub struct History {
    pub types: BTreeMap<Type, BTreeMap<String, Track>>,
    pub events: Vec<Event>,
    pub lives: Vec<Life>,
    /// For each node, each time that it was allowed to forget what its peers had told it: from
    /// which moment on.
    pub lapses: Vec<Vec<Millis>>,
    /// For each node, when it lost power, at the earliest: once for each [`Life::boot`] that is over.
    pub power_cuts: Vec<Vec<Millis>>,
    /// For each node, when its daemon was last restarted.
    pub restarted: Vec<Option<Millis>>,
    /// The nodes that have been given this project's program since they were last reflashed.
    pub upgraded: BTreeSet<usize>,
    /// When a store was last damaged, and when a flash was first nearly full.
    pub damaged: Option<Serial>,
    pub cramped: Option<Serial>,
    /// When two Lua nodes were last neighbours.
    pub lua_nodes_met: Option<Millis>,
    /// Whether every change of what a node shows is recorded. Real nodes are only polled.
    pub is_complete: bool,
    pub confirmations: Vec<Confirmation>,
    pub trust: Trust,
    serial: Serial,
}

impl History {
    pub fn new(nodes: usize, is_complete: bool) -> Self {
        Self {
            lives: vec![Life::default(); nodes],
            lapses: vec![Vec::new(); nodes],
            power_cuts: vec![Vec::new(); nodes],
            restarted: vec![None; nodes],
            is_complete,
            ..Self::default()
        }
    }

    pub fn next_serial(&mut self) -> Serial {
        self.serial += 1;
        self.serial
    }

    /// Records a command, once it has its answer. Without a key, it concerns all of the type.
    pub fn add(&mut self, of: &Type, key: Option<&str>, operation: Operation) {
        let tracks = self.types.entry(of.clone()).or_default();
        match key {
            Some(key) => tracks.entry(key.into()).or_default().operations.push(operation),
            None => tracks.values_mut().for_each(|it| it.operations.push(operation.clone())),
        }
    }

    /// Records what a node showed at some moment of `during`. If that `is_prompt`, whatever it
    /// replaces was there until then.
    pub fn saw(
        &mut self,
        node: usize,
        of: &Type,
        Picture { mut shown, mut listed }: Picture,
        during: [Millis; 2],
        is_prompt: bool,
    ) {
        let (serial, life, lapses) =
            (self.next_serial(), self.lives[node], self.lapses[node].len());
        let tracks = self.types.entry(of.clone()).or_default();
        for key in shown.keys().chain(listed.keys()) {
            if !tracks.contains_key(key) {
                tracks.insert(key.clone(), Track::default());
            }
        }
        for (key, Track { operations, sightings }) in tracks {
            let (held, listed) = (shown.remove(key), listed.remove(key).unwrap_or_default());
            let sightings = sightings.entry(node).or_default();
            if let Some(last) = sightings.last_mut().filter(|last| last.life == life) {
                let is_same = last.held == held && last.listed == listed && last.lapses == lapses;
                if is_same || is_prompt {
                    last.last = during[0].max(last.last);
                }
                // After a command, it is news that nothing has changed.
                let mut since =
                    operations.iter().rev().take_while(|it| it.serials.end > last.serial);
                if is_same && !since.any(|it| it.node == node) {
                    continue;
                }
            }
            let value = held.as_ref().map(|held| canonical(&held.value).into());
            let [last, first] = during;
            sightings.push(Sighting { serial, life, lapses, held, value, listed, first, last });
        }
    }

    pub fn lost_power(&mut self, node: usize, saved_before: Millis) {
        self.lives[node].boot += 1;
        self.lapses[node].push(saved_before);
    }

    /// What a node runs now.
    pub fn program(&self, scenario: &Scenario, node: usize) -> Program {
        if self.upgraded.contains(&node) { Program::Native } else { scenario.nodes[node].program }
    }

    pub fn lost_flash(&mut self, node: usize) {
        self.lives[node].flash += 1;
    }

    /// What a node last showed under a key since it booted, if that was a value.
    pub fn current(&self, node: usize, of: &Type, key: &str) -> Option<&Sighting> {
        let seen = self.types.get(of)?.get(key)?.current(node, self.lives[node]);
        seen.filter(|seen| seen.value.is_some())
    }
}
