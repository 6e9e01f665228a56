//! Every history of a few operations on three nodes, with every order of delivery.
//!
//! The network is the set of all records ever made. Any of them can reach any node at any time, any
//! number of times or never, except that a write waits for the endings that its sender had. So the
//! nodes are independent between two operations, and the search follows each by itself. It judges by
//! what each operation had seen, and never by what an ending says.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::*;
use crate::entry::{Cause, Content, Dots, Entry, Key, Slot, Value};

/// A set of operations, or of the writes that they made.
type Bits = u8;
type Verdict<T = ()> = std::result::Result<T, String>;

const DIFFER: &str = "nodes that have heard everything differ";
const HOSTNAMES: [&str; 3] = ["alice", "bob", "carol"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    Set(&'static str),
    Conditional(&'static str),
    Remove(&'static str),
    Drop,
    /// A drop after a roll call that every node has answered.
    DropEverywhere,
    Purge,
    Clear,
    /// A write without a name, with this counter.
    Lua(&'static str, u64),
    /// Only passes on a write that the node has raised.
    Relay,
}
use Operation::*;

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

    fn made(&self, write: usize) -> &(Key, Entry) {
        self.facts[write].made.as_ref().unwrap()
    }

    /// The write that an entry is a copy of.
    fn bit(&self, entry: &Entry) -> Bits {
        let made_it = |fact: &Fact| fact.made.as_ref().is_some_and(|it| it.1.dot == entry.dot);
        1 << self.facts.iter().position(made_it).unwrap()
    }

    fn held(&self, table: &Table) -> Bits {
        table.writes().iter().fold(0, |bits, (_, slot)| bits | self.bit(&slot.entry))
    }

    fn those(&self, writes: Bits, test: impl Fn(&str, &Entry) -> bool) -> Bits {
        let passes = |write: &usize| test(&self.made(*write).0, &self.made(*write).1);
        members(writes).filter(passes).fold(0, |bits, write| bits | 1 << write)
    }

    fn ended_by(&self, operations: Bits) -> Bits {
        members(operations).fold(0, |bits, operation| bits | self.facts[operation].ends)
    }

    /// The held writes that have lost: to the highest value of their key, if they say something else.
    fn losers(&self, table: &Table) -> Bits {
        let mut losers = 0;
        for (key, Slot { entry, .. }) in table.writes().iter() {
            let values = table.writes().of(key).map(|it| &it.entry).filter(|it| !it.is_tombstone());
            let text = |it: &Entry| it.content.value().map(|value| value.text.clone());
            if let Some(winner) = values.max_by_key(|it| (it.changes, it.fortune))
                && winner.dot != entry.dot
                && (text(winner) != text(entry) || entry.conditional)
            {
                losers |= self.bit(entry);
            }
        }
        losers
    }

    /// A write without a name can return once the higher counter that kept it out has ended.
    fn judge_step(&self, before: &Replica, after: &Replica) -> Verdict {
        let returned = self.held(&after.table) & before.got & !self.held(&before.table);
        self.require(returned == self.outdated(after, returned), "a node has gone backwards")
    }

    /// Those of some writes that have no name, and that the replica has seen a higher counter than.
    fn outdated(&self, replica: &Replica, writes: Bits) -> Bits {
        self.those(writes, |key, entry| {
            entry.dot.is_derived() && entry.changes < replica.highest[usize::from(key != "a")]
        })
    }

    fn judge(&self, after: &Replica) -> Verdict {
        let (table, held) = (&after.table, self.held(&after.table));
        let lost = after.got & !held & !self.ended_by(after.may_know);
        self.require(
            lost == self.outdated(after, lost),
            "a write has ended that no operation held",
        )?;
        let undead = held & self.ended_by(after.knows);
        self.require(undead == 0 || table.is_unswept(), "a write is held that has ended")?;
        self.require(
            held & self.ended_by(held) == 0,
            "a write stands beside one that it replaced",
        )?;
        let listed =
            conflicts::in_table(table, None).iter().fold(0, |bits, it| bits | self.bit(it.loser));
        self.require(listed == self.losers(table), "the list is not that of the losers")?;
        let is_hidden = |(key, rival): (&Key, &Slot)| {
            let place = |it: &Entry| (!it.is_tombstone(), it.changes, it.fortune);
            place(&rival.entry) > place(&table.get(key).unwrap().entry)
        };
        self.require(!table.rivals().any(is_hidden), "a key does not show its highest value")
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

    /// Adds an operation to the history, and returns the replica after it, unless it does nothing.
    fn operate(&mut self, node: usize, before: &Replica, operation: Operation) -> Option<Replica> {
        let (id, index, table) = (self.id.clone(), self.facts.len(), &before.table);
        let (held, mut after) = (self.held(table), before.clone());
        let label = (node, operation);
        if let Lua(key, changes) = operation {
            let text = format!(r#"{{"changes":{changes},"fortune":{index},"data":"{index}"}}"#);
            let (key, entry) =
                (Key::from(key), shape::read_multiwriter(key, &text, false).unwrap());
            let made = Some((key.clone(), entry.clone()));
            self.facts.push(Fact { label, ends: 0, knew: 0, may_have_known: 0, made });
            self.network.push(Record { key, entry, operation: index, needs: Dots::NONE });
            return Some(after);
        }
        let everywhere = (0..index).filter(|it| self.facts[*it].made.is_some());
        let everywhere = everywhere.fold(0, |bits, write| bits | 1 << write);
        let of_key = |wanted: &str| self.those(held, |key, _| key == wanted);
        let ends = match operation {
            Set(key) => of_key(key),
            Conditional(key) => of_key(key) & !self.losers(table),
            Remove(key) if table.get(key)?.entry.is_tombstone() => return None,
            Remove(key) => of_key(key),
            Drop => held,
            DropEverywhere if everywhere != held => everywhere,
            Purge => self.those(held, |_, entry| entry.is_tombstone()),
            Clear => self.losers(table),
            Relay if self.is_ahead(table) => 0,
            _ => return None,
        };
        if ends == 0 && matches!(operation, Drop | Purge | Clear) {
            return None;
        }

        // The same run as before, and other fortunes.
        let seed = (2 * node) as u8 + u8::from(before.is_reflashed);
        let mut state = super::node(HOSTNAMES[node], seed);
        (0..=before.named).for_each(|_| _ = state.author.next_dot(&state.tables, &id, None));
        state.author.reseed([8 * seed + index as u8; 32]);
        state.tables.resume_with(table);
        // Alice and carol write the same value, and bob another.
        let value = Value::parse(&(node % 2).to_string()).ok();
        let write = |key: &str, value, insists| Write {
            rewrite: insists,
            ..Write::new(id.clone(), vec![(key.into(), value)])
        };
        let ending = |dots: Vec<Dot>| Write::ending(id.clone(), dots.into());
        let all_names = || members(everywhere).map(|write| self.made(write).1.dot).collect();
        let write = match operation {
            Set(key) => write(key, value, Rewrite::Always),
            Conditional(key) => write(key, value, Rewrite::Conditional),
            Remove(key) => write(key, None, Rewrite::Never),
            Drop if self.flaw != Some(Flaw::DropEndsUnseenWrites) => {
                Write::ending(id.clone(), state.dots_to_drop(&id))
            }
            Drop | DropEverywhere => ending(all_names()),
            Purge => ending(state.tombstones(&id)),
            Clear => ending(
                conflicts::in_table(table, None).into_iter().map(|it| it.loser.dot).collect(),
            ),
            Lua(..) | Relay => ending(Vec::new()),
        };
        let mut slots = state.prepare(write, at(0)).unwrap();
        if let Some((_, Slot { entry, .. })) =
            slots.first_mut().filter(|_| self.flaw == Some(Flaw::AbsorbingLosesNames))
            && let Some((dots, earlier)) = entry.ends().zip(table.endings().first())
        {
            entry.content = Content::ending(dots.without(earlier.entry.ends().unwrap()));
        }
        state.apply(&id, slots.clone(), Cause::Local, at(0));

        after.named += slots.len() as u32;
        (after.knows, after.may_know) = (after.knows | 1 << index, after.may_know | 1 << index);
        let made = slots.last().filter(|it| it.1.entry.ends().is_none());
        let made = made.map(|(key, slot)| (key.clone(), slot.entry.clone()));
        made.iter().for_each(|(key, entry)| after.note(index, key, entry));
        self.facts.push(Fact {
            label,
            ends,
            knew: after.knows,
            may_have_known: after.may_know,
            made,
        });
        let needs = state.tables.endings(&id).dots();
        for (key, Slot { entry, .. }) in slots {
            self.network.push(Record { key, entry, operation: index, needs: needs.clone() });
        }
        after.table = state.tables.take_last().unwrap();
        for (key, Slot { entry, .. }) in after.table.writes().iter() {
            if !self.is_sent(entry) {
                let (key, operation) = (key.clone(), self.bit(entry).ilog2() as usize);
                self.network.push(Record {
                    key,
                    entry: entry.clone(),
                    operation,
                    needs: needs.clone(),
                });
            }
        }
        Some(after)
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
