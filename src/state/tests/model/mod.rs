//! Every history of a few operations on three nodes, with every order of delivery.
//!
//! The network is the set of all records ever made. Any of them can reach any node at any time, any
//! number of times or never, except that a write waits for the endings that its sender had. So the
//! nodes are independent between two operations, and the search follows each by itself. It judges by
//! what each operation had seen, and never by what an ending says.

mod judge;
mod operations;

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use operations::Operation;
use operations::Operation::*;

use super::*;
use crate::entry::{Cause, Content, Dots, Entry, Key, Slot, Value};

/// A set of operations, or of the writes that they made.
type Bits = u8;
type Verdict<T = ()> = std::result::Result<T, String>;

const DIFFER: &str = "nodes that have heard everything differ";
const HOSTNAMES: [&str; 3] = ["alice", "bob", "carol"];

/// A broken rule, which the search has to catch.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    DropEndsUnseenWrites,
    WritesOvertakeEndings,
    AbsorbingLosesNames,
}

/// The truth about one operation.
struct Fact {
    label: (usize, Operation),
    /// The writes that it replaces or removes.
    ends: Bits,
    /// The operations that its node certainly knew of, and those that it may have.
    knew: Bits,
    may_have_known: Bits,
    made: Option<(Key, Entry)>,
}

struct Record {
    key: Key,
    entry: Entry,
    operation: usize,
    /// The endings that the protocol sends first.
    needs: Dots,
}

/// A node's type, and the truth about what has reached it.
#[derive(Clone)]
struct Replica {
    table: Table,
    is_reflashed: bool,
    /// How many names its run has used.
    named: u32,
    got: Bits,
    knows: Bits,
    may_know: Bits,
    /// The highest counter that has reached it, of the key `a` and of any other.
    highest: [u64; 2],
}

impl Replica {
    fn new(is_reflashed: bool) -> Self {
        let table = Table::new(multiwriter());
        Self { table, is_reflashed, named: 0, got: 0, knows: 0, may_know: 0, highest: [0; 2] }
    }

    fn truth(&self) -> impl Hash + Eq + use<> {
        (self.is_reflashed, self.got, self.knows, self.may_know, self.highest)
    }

    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let unswept = self.table.unswept.as_ref().map(|it| (&it.dots, it.left));
        (self.table.digest(), self.table.own_bytes(), unswept).hash(&mut hasher);
        self.truth().hash(&mut hasher);
        hasher.finish()
    }

    fn note(&mut self, operation: usize, key: &str, entry: &Entry) {
        let highest = &mut self.highest[usize::from(key != "a")];
        (self.got, *highest) = (self.got | 1 << operation, entry.changes.max(*highest));
    }
}

struct Search {
    id: TypeId,
    operations: Vec<Operation>,
    flaw: Option<Flaw>,
    nodes: [State; 3],
    facts: Vec<Fact>,
    network: Vec<Record>,
    /// For a history and a replica whose deliveries have been judged: how many states those gave,
    /// and the digest at their end.
    judged: HashMap<u64, (u64, Option<u64>)>,
    histories: u64,
    /// The states of single nodes that were judged, and their combinations in the mesh.
    states: u64,
    meshes: u64,
}

fn members(bits: Bits) -> impl Iterator<Item = usize> {
    (0..Bits::BITS as usize).filter(move |index| bits >> index & 1 != 0)
}

impl Search {
    fn run(operations: &[Operation], depth: usize, flaw: Option<Flaw>) -> Verdict<u64> {
        let mut search = Self {
            id: multiwriter(),
            operations: operations.into(),
            flaw,
            nodes: HOSTNAMES.map(|dot| node(dot, 0)),
            facts: Vec::new(),
            network: Vec::new(),
            judged: HashMap::new(),
            histories: 0,
            states: 0,
            meshes: 0,
        };
        search.explore(&[Replica::new(false)], 0, depth)?;
        let Self { histories, states, meshes, .. } = search;
        println!("{histories} histories, {states} states of a node, {meshes} combinations");
        Ok(states)
    }

    fn require(&self, holds: bool, fault: &str) -> Verdict {
        let history = || self.facts.iter().map(|fact| fact.label).collect::<Vec<_>>();
        if holds { Ok(()) } else { Err(format!("{fault}, after {:?}", history())) }
    }

    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.facts.iter().for_each(|it| (it.ends, it.knew, it.may_have_known).hash(&mut hasher));
        for Record { key, entry, operation, needs } in &self.network {
            (entry.digest(key), entry.conditional, operation, needs).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// The replica after a record has arrived, unless that has to wait or changes nothing. Past the
    /// last record, it is swept. The node keeps the replica's table for as long as that is unchanged.
    fn deliver(&mut self, node: usize, replica: &Replica, record: usize) -> Option<Replica> {
        let (state, id) = (&mut self.nodes[node], &self.id);
        if state.tables.users().is_empty() {
            state.tables.resume_with(&replica.table);
        }
        let mut after = Replica { table: Table::new(id.clone()), ..*replica };
        if let Some(Record { key, entry, operation, needs }) = self.network.get(record) {
            let fact = &self.facts[*operation];
            after.may_know |= fact.may_have_known;
            if entry.ends().is_some() {
                after.knows |= 1 << operation;
            } else if endings::lacking(&state.tables, id, needs).is_empty()
                || self.flaw == Some(Flaw::WritesOvertakeEndings)
            {
                after.knows |= fact.knew;
                after.note(*operation, key, entry);
            } else {
                return None;
            }
            state.merge(id, key, entry.clone(), Cause::Peer(1), at(0)).unwrap();
            if state.tables.digest() == replica.table.share()
                && state.tables.take_changes().is_empty()
                && after.truth() == replica.truth()
            {
                return None;
            }
        } else {
            sweep::sweep(&mut state.tables, id, at(0));
        }
        after.table = state.tables.take_last().unwrap();
        for (key, slot) in after.table.writes().iter().filter(|(_, slot)| slot.own) {
            // It may have raised its own write.
            let highest = &mut after.highest[usize::from(&**key != "a")];
            *highest = slot.entry.changes.max(*highest);
        }
        Some(after)
    }

    /// Whether it holds a write that it has raised, and that no other node can have heard of.
    fn is_ahead(&self, table: &Table) -> bool {
        table.writes().iter().any(|(_, slot)| !self.is_sent(&slot.entry))
    }

    fn is_sent(&self, entry: &Entry) -> bool {
        self.network.iter().any(|it| (it.entry.dot, it.entry.changes) == (entry.dot, entry.changes))
    }

    /// All that deliveries can make of a replica. Where none changes it, it has to have the `end` digest.
    fn reach(
        &mut self,
        node: usize,
        start: &Replica,
        end: &mut Option<u64>,
    ) -> Verdict<Vec<Replica>> {
        let (mut all, mut known) = (vec![start.clone()], HashSet::from([start.fingerprint()]));
        let mut next = 0;
        while next < all.len() {
            self.nodes[node].tables.take_last();
            let mut is_settled = !all[next].table.is_unswept();
            for record in 0..self.network.len() + usize::from(!is_settled) {
                let Some(after) = self.deliver(node, &all[next], record) else { continue };
                is_settled &= after.table.digest() == all[next].table.digest();
                self.judge_step(&all[next], &after)?;
                if known.insert(after.fingerprint()) {
                    self.judge(&after)?;
                    all.push(after);
                }
            }
            let table = &all[next].table;
            if is_settled && !self.is_ahead(table) {
                let agrees = *end.get_or_insert(table.digest()) == table.digest();
                self.require(agrees, DIFFER)?;
            }
            next += 1;
        }
        self.states += all.len() as u64;
        Ok(all)
    }

    /// Two nodes have to agree on what they hold themselves, when all other records are lost.
    fn meet(&mut self, nodes: [usize; 2], replicas: [&Replica; 2]) -> Verdict {
        let [first, second] = self.nodes.get_disjoint_mut(nodes).unwrap();
        first.tables.resume_with(&replicas[0].table);
        second.tables.resume_with(&replicas[1].table);
        let mut agree = |_| {
            first.pull(second, &self.id);
            second.pull(first, &self.id);
            first.tables.digest() == second.tables.digest()
        };
        let agrees = (0..3).any(&mut agree);
        self.require(agrees, "two nodes that meet never agree")
    }

    /// Judges all that can become of the nodes, each as its last operation left it, and goes on from
    /// there. The nodes begin to act in their order, so those that have not are all like the first such.
    fn explore(&mut self, starts: &[Replica], latest: usize, depth: usize) -> Verdict {
        let (mut end, mut reached, mut counts) = (None, Vec::new(), Vec::new());
        let history = self.fingerprint();
        for (node, start) in starts.iter().enumerate() {
            let case = history.wrapping_mul(3 + 2 * node as u64) ^ start.fingerprint();
            if depth > 0 || !self.judged.contains_key(&case) {
                let mut own_end = None;
                reached.push(self.reach(node, start, &mut own_end)?);
                self.judged.insert(case, (reached[reached.len() - 1].len() as u64, own_end));
            }
            let (count, own_end) = self.judged[&case];
            self.require(own_end.is_none_or(|own| own == *end.get_or_insert(own)), DIFFER)?;
            counts.push(count);
        }
        counts.resize(3, counts[counts.len() - 1]);
        (self.histories, self.meshes) =
            (self.histories + 1, self.meshes + counts.iter().product::<u64>());
        for (node, start) in starts.iter().enumerate().filter(|it| it.0 != latest) {
            self.meet([latest, node], [&starts[latest], start])?;
        }
        let may_reflash = starts.iter().all(|start| !start.is_reflashed);
        for (node, mut replicas) in reached.into_iter().enumerate().filter(|_| depth > 0) {
            if may_reflash && starts[node].named > 0 {
                replicas.append(&mut self.reach(node, &Replica::new(true), &mut end)?);
            }
            let mut tried = HashSet::new();
            for (place, before) in replicas.iter().enumerate() {
                for (choice, operation) in self.operations.clone().into_iter().enumerate() {
                    let (facts, records) = (self.facts.len(), self.network.len());
                    // What Lua writes depends on no node.
                    if matches!(operation, Lua(..)) && (node, place) != (0, 0) {
                        continue;
                    }
                    let Some(after) = self.operate(node, before, operation) else { continue };
                    self.judge_step(before, &after).and(self.judge(&after))?;
                    if tried.insert((choice, after.fingerprint())) {
                        let mut starts = starts.to_vec();
                        if node + 1 == starts.len() && node < 2 && after.named > 0 {
                            starts.push(Replica::new(false));
                        }
                        starts[node] = after;
                        self.explore(&starts, node, depth - 1)?;
                    }
                    self.facts.truncate(facts);
                    self.network.truncate(records);
                }
            }
        }
        Ok(())
    }
}

const ON_ONE_KEY: [Operation; 7] =
    [Set("a"), Conditional("a"), Remove("a"), Drop, Purge, Clear, Relay];

#[test]
fn no_four_operations_on_one_key_lose_revive_or_mislist_a_write() {
    assert!(Search::run(&ON_ONE_KEY, 4, None).unwrap() > 100_000);
}

#[test]
fn no_four_operations_on_two_keys_beside_lua_lose_revive_or_mislist_a_write() {
    let operations =
        [Set("a"), Set("b"), Remove("a"), Drop, DropEverywhere, Purge, Lua("a", 1), Lua("a", 2)];
    assert!(Search::run(&operations, 4, None).unwrap() > 100_000);
}

#[test]
fn the_search_catches_each_broken_rule() {
    for (flaw, fault) in [
        (Flaw::DropEndsUnseenWrites, "a write has ended that no operation held"),
        (Flaw::WritesOvertakeEndings, "a write is held that has ended"),
        (Flaw::AbsorbingLosesNames, "a node has gone backwards"),
    ] {
        let found = Search::run(&ON_ONE_KEY, 3, Some(flaw)).unwrap_err();
        assert!(found.starts_with(fault), "{found}");
    }
}
