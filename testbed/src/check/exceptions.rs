//! All that the checks excuse. Each function is one row of "What the checks allow" in
//! `docs/testbed/checks.md`, and its figures are the manual's.

use std::collections::BTreeSet;

use super::case::Case;
use crate::data::{CPP_ROUND, Millis};
use crate::history::{Act, History, Operation, Serial, Sighting, Track};
use crate::scenario::{Node, Program};

/// Lua counts TTLs in these units.
const LUA_UNIT: Millis = 120_000;
/// How late an entry can end behind a C++ node.
const CPP_ROUNDING: Millis = 5000;
/// A type keeps at least so many tombstones, with the default state limit.
const TOMBSTONES: usize = 4096;

/// An expiring entry lists the writes of about so many incarnations.
const LISTED_INCARNATIONS: usize = 12;

/// Clocks drift by up to 0.1%, each hop rounds, and entries end in sweeps a tenth of a second apart.
fn drift(span: Millis) -> Millis {
    span / 1000 + 150
}

fn boots_with_a_value(sightings: &[Sighting]) -> Millis {
    let shown = sightings.iter().filter(|seen| seen.value.is_some());
    shown.map(|seen| seen.life.boot).collect::<BTreeSet<_>>().len() as Millis
}

impl Case<'_> {
    fn count(&self, program: Program) -> Millis {
        self.scenario.nodes.iter().filter(|node| node.program == program).count() as Millis
    }

    fn slack(&self) -> Millis {
        Millis::from(self.scenario.file.slack.unwrap_or(5)) * 1000
    }

    fn has_crossed_lua(&self, write: usize) -> bool {
        let mut nodes = self.track.sightings.iter();
        self.operations[write].is_foreign
            || nodes.any(|(node, all)| {
                self.scenario.nodes[*node].program == Program::Lua
                    && all.iter().any(|seen| seen.value.is_some() && self.is_shown(write, seen))
            })
    }

    /// **Counters.** A write that comes from Lua or from an old file, or has passed through Lua, gives
    /// way unlisted to another with a higher counter.
    pub fn may_go_by_its_counter(&self, write: usize, serial: Serial) -> bool {
        let is_write = |it: usize| matches!(self.operations[it].act, Act::Write(_) | Act::Remove);
        self.has_crossed_lua(write) && self.begun(serial).any(|it| it != write && is_write(it))
    }

    /// **Endings that are late.** A node can get a write before it learns what that has replaced:
    /// through Lua, in a protected type, and from a damaged store.
    pub fn brings_its_endings(&self, write: usize) -> bool {
        !self.has_crossed_lua(write)
            && !self.history.trust.rules.contains_key(&self.of.name)
            && self.history.damaged.is_none_or(|at| at < self.operations[write].serials.start)
    }

    /// **Tombstones.** A removal is listed only while its tombstone is kept, and any node may end tombstones
    /// when they are thousands or its room is short. No revocation brings one back.
    pub fn may_make_room(&self, write: usize, serial: Serial) -> bool {
        let all = self.history.types[self.of].values().flat_map(|track| &track.operations);
        self.operations[write].act == Act::Remove
            && (self.history.cramped.is_some_and(|at| at < serial)
                || self.judged_until() < serial
                || all.filter(|it| it.act == Act::Remove).count() > TOMBSTONES)
    }

    /// **A patch that is lost with its store,** or with a router that is shut out, takes along the value that it had
    /// patched, if only its ending got out.
    pub fn may_have_gone_with_a_store(&self, write: usize, serial: Serial) -> bool {
        self.begun(serial).filter(|it| *it > write).any(|it| {
            let Operation { node, life, .. } = &self.operations[it];
            let trust = &self.history.trust;
            self.history.lives[*node].flash != life.flash
                || trust.is_outside(*node)
                || trust.revocations.iter().any(|it| it.revoked == *node)
        })
    }

    /// **Namesakes.** Two nodes with one hostname each take the other's value for an old one of their own.
    pub fn has_namesake(&self, node: usize) -> bool {
        let nodes = &self.scenario.nodes;
        nodes.iter().filter(|other| other.hostname == nodes[node].hostname).count() > 1
    }

    /// **Three expiring writers.** Writes are repeated above a rival that is older or a namesake's. So
    /// once that has replaced a write, the repeat of an earlier write can replace it in turn.
    pub fn may_unseat(&self, rival: usize, write: usize) -> bool {
        rival < write || self.has_namesake(self.operations[rival].node)
    }

    /// The same: if both are removals, no sighting shows that the namesake's has taken the other's place.
    pub fn may_unseat_unseen(&self, rival: usize, write: usize) -> bool {
        [rival, write].iter().all(|it| self.operations[*it].act == Act::Remove)
            && self.operations[rival].node != self.operations[write].node
            && self.has_namesake(self.operations[rival].node)
    }

    /// The same: a node's next write is made over that rival, and so does not know what its unseated write had replaced.
    pub fn was_unseated_before(&self, write: usize, next: usize) -> bool {
        let [written, later] = [write, next].map(|it| &self.operations[it]);
        let between = written.serials.end..later.serials.start;
        if written.node != later.node || between.is_empty() {
            return false;
        }
        (self.track.during(written.node, &between).iter())
            .filter(|seen| seen.serial > between.start && !self.is_shown(write, seen))
            .flat_map(|seen| seen.value.iter().flat_map(|value| self.sources(value, seen.serial)))
            .any(|rival| self.may_unseat(rival, write))
    }

    /// **A dozen incarnations** are all that an expiring entry lists, and so all that its drop ends. Another begins
    /// when the writer changes or restarts.
    pub fn is_beyond_the_drop(&self, write: usize, drop: usize) -> bool {
        let writes = || self.operations[write + 1..drop].iter().filter(|it| it.was_made());
        self.operations[drop].act == Act::Drop
            && write < drop
            && writes().count() > LISTED_INCARNATIONS
            && writes().any(|it| self.history.restarted[it.node].is_some() || it.life.boot > 0)
    }

    /// **Upstream's expiring entries** have no version, so one that is handed back is a new write.
    pub fn has_versions(&self) -> bool {
        !self.of.expiring || self.count(Program::Lua) + self.count(Program::Cpp) == 0
    }

    /// The same after a drop, which leaves no record of the key's values, not even on their writer.
    pub fn forgets_values(&self, operation: usize) -> bool {
        !self.has_versions() && self.operations[operation].act == Act::Drop
    }

    /// The same for a removal, which only Lua passes on.
    pub fn may_hand_back_removals(&self) -> bool {
        self.count(Program::Lua) > 0
    }

    /// **Upstream's TTLs** are rounded, and each such node may take a unit off one that has just come. A Lua
    /// node that has rebooted takes the entry anew.
    pub fn may_have_expired(&self, write: usize, at: Millis) -> bool {
        let Operation { ttl, started, .. } = self.operations[write];
        let nodes = self.scenario.nodes.iter().enumerate();
        let lua = nodes.filter(|(_, node)| node.program == Program::Lua);
        let takings: Millis =
            lua.map(|(node, _)| boots_with_a_value(self.track.on(node)).max(1)).sum();
        let rounding = takings * LUA_UNIT + self.count(Program::Cpp) * CPP_ROUNDING;
        ttl.is_some_and(|ttl| started + ttl - drift(ttl) - rounding <= at)
    }

    /// The same, the other way. Lua's rounding is taken on again by each neighbour that gets the entry
    /// anew, and each of several C++ nodes can win back a second in every round.
    fn upstream_delay(&self, ttl: Millis) -> Millis {
        let (lua, cpp) = (self.count(Program::Lua), self.count(Program::Cpp));
        let boots = self.track.sightings.values().map(|all| boots_with_a_value(all));
        let takers = if lua > 0 { boots.sum() } else { 0 };
        let regained = if cpp > 1 { ttl * cpp / (Millis::from(CPP_ROUND) - cpp).max(1) } else { 0 };
        (lua + takers) * LUA_UNIT + cpp * CPP_ROUNDING + regained
    }

    /// The same: upstream keeps the higher TTL, so a write lives as long as these, which it has replaced on such a node.
    pub fn outbid_by(&self, write: usize) -> Vec<usize> {
        let is_upstream = |node: &usize| self.scenario.nodes[*node].program != Program::Native;
        let nodes = self.track.sightings.iter().filter(|(node, _)| is_upstream(node));
        let changes = nodes.flat_map(|(_, all)| all.windows(2));
        (changes.filter(|pair| self.is_shown(write, &pair[1])))
            .filter_map(|pair| Some(self.sources(pair[0].value.as_ref()?, pair[0].serial)))
            .flatten()
            .collect()
    }

    /// **Transit.** An entry does not age on its way, for at most the scenario's `slack`. So among native
    /// nodes it ends no later than a TTL after it `arrived`.
    pub fn latest_end(&self, write: usize, arrived: Option<Millis>) -> Millis {
        let Operation { ttl, ended, .. } = self.operations[write];
        let Some(ttl) = ttl else { return Millis::MAX };
        let start = ended.max(self.history.lua_nodes_met.unwrap_or(0)) + self.slack();
        let arrived = arrived.filter(|_| self.history.is_complete && self.has_versions());
        arrived.map_or(start, |at| at.min(start)) + ttl + drift(ttl) + self.upstream_delay(ttl)
    }

    /// The same: of two writes that are closer than that, either can seem the older.
    pub fn is_clearly_older(&self, older: usize, newer: usize, at: Millis) -> bool {
        let (older, newer) = (&self.operations[older], &self.operations[newer]);
        let doubt = self.slack() + self.upstream_delay(older.ttl.unwrap_or(0));
        older.ended + doubt + 2 * drift(at - older.started) < newer.started
    }

    /// **A thief, or a node without the policy.** Until the rules have reached every node, what they void
    /// comes and goes. From then on, only the end of the key's history is judged.
    pub fn judged_until(&self) -> Serial {
        let Some(rules) = self.history.trust.rules.get(&self.of.name) else { return Serial::MAX };
        let unsigned = self.begun(Serial::MAX).find(|it| self.may_be_unsigned(*it));
        let unsigned =
            unsigned.map(|it| self.operations[it].serials.start.max(rules[0].serials.start));
        unsigned.into_iter().chain(self.history.trust.broken_at).min().unwrap_or(Serial::MAX)
    }

    /// The same: the rivals that an expiring write's own node has shown in its place. If only the end is judged,
    /// a drop of such a rival does not bring the write back.
    pub fn shown_in_its_place(&self, write: usize) -> Vec<usize> {
        if self.judged_until() == Serial::MAX {
            return Vec::new();
        }
        let later = self.shown_after(write).iter();
        let shown = later.filter_map(|seen| Some(self.sources(seen.value.as_ref()?, seen.serial)));
        shown.flatten().filter(|rival| *rival != write).collect()
    }

    /// **What comes back in a protected type.** What a node has ended without the policy, unless that
    /// was its own and unsigned. Also what a command no longer found: a tombstone, another node's value that a
    /// thief displaced while the command ran, and its node's own value that had left before the policy came.
    pub fn may_come_back(&self, write: usize, ender: usize) -> bool {
        let (written, ending) = (&self.track.operations[write], &self.track.operations[ender]);
        let is_own = written.node == ending.node;
        let is_void = is_own && self.may_be_unsigned(write) && !self.may_be_kept(write);
        (self.may_be_unsigned(ender) && !is_void)
            || written.value().is_none()
            || (!is_own && ending.ended - ending.started > 1)
            || (is_own && write < ender && self.had_left_without_the_policy(write, ending))
    }

    fn had_left_without_the_policy(&self, write: usize, ending: &Operation) -> bool {
        let since = self.track.operations[write].serials.start..ending.serials.start;
        let sightings = self.track.during(ending.node, &since);
        // Another node's row about a void write is not that write.
        let holds_it = |seen: &Sighting| self.is_shown(write, seen) || self.is_rival(write, seen);
        let left = sightings.iter().rposition(holds_it).and_then(|last| sightings.get(last + 1));
        left.is_some_and(|seen| !self.enforces(ending.node, seen.life.flash, seen.first))
    }

    /// **Two revocations** keep only what both list. A node signs its write anew when it raises that above a
    /// rival with its own hostname, so each revocation may list another copy.
    pub fn may_have_been_raised(&self, write: usize) -> bool {
        let hostname = &self.scenario.nodes[self.operations[write].node].hostname;
        let mut rows = self.shown_after(write).iter().flat_map(|seen| &seen.listed);
        rows.any(|row| row.author == *hostname)
    }

    /// **What a thief has displaced** is gone from a node that lacked the policy. If it was expiring, it
    /// is kept only while the daemon runs, and a node without the policy has also let it go for any value
    /// that the policy voids.
    pub fn may_stay_displaced(&self, write: usize) -> bool {
        let operation = &self.operations[write];
        let stolen = &self.history.trust.stolen;
        let mut thiefs = self.track.operations.iter().filter(|it| stolen.contains(&it.node));
        let has_thief = thiefs.any(|it| it.was_made() || it.is_foreign);
        let restarted = self.history.restarted[operation.node];
        let is_void = |value: &str| {
            let is_strangers = |it: &usize| !self.is_allowed(self.operations[*it].node);
            self.history.trust.forged.iter().any(|forged| forged == value)
                || self.sources(value, Serial::MAX).iter().any(is_strangers)
        };
        let later = self.shown_after(write);
        let gave_way = later.iter().any(|seen| seen.value.as_deref().is_some_and(is_void));
        match self.had_policy(operation) {
            true => {
                has_thief && self.of.expiring && restarted.is_some_and(|at| at >= operation.started)
            }
            false => has_thief || (self.of.expiring && gave_way),
        }
    }
}

/// **Lua neighbours** keep each other's entries from ageing. Past its TTL, such an entry comes and goes.
pub fn is_kept_by_lua(operations: &[Operation], met: Option<Millis>, seen: &Sighting) -> bool {
    let is_source = |it: &&Operation| {
        it.value()
            .is_some_and(|value| seen.has(value) || seen.has(&crate::data::through_lua(value)))
    };
    let Some(met) = met else { return false };
    let mut ends = operations.iter().filter(is_source).map(|it| it.ttl.map(|ttl| it.ended + ttl));
    let is_over = |end: Option<Millis>| end.is_some_and(|end| end < met);
    ends.next().is_some_and(is_over) && ends.all(is_over)
}

/// **Upstream's nodes do not follow** a removal or a drop, except Lua an expiring removal, and a C++ node
/// takes no write from a peer to a key that it has written, not even its own from before a reboot. A multiwriter
/// edit is a removal too if no store still has its value. Returns whether a node is left out
/// of a key's comparison.
pub fn cannot_follow(
    history: &History,
    track: &Track,
    expiring: bool,
    node: usize,
    nodes: &[Node],
) -> bool {
    let Node { program, hostname, .. } = &nodes[node];
    let made = || track.operations.iter().filter(|it| it.was_made());
    let has = |act: Act| made().any(|it| it.act == act);
    let went_with_its_store = |write: &Operation| {
        let has_stored = |node: usize, seen: &Sighting| {
            write.value().is_some_and(|value| seen.has(value))
                && seen.life.flash == history.lives[node].flash
                && history.lapses[node][seen.lapses..].iter().all(|since| seen.first < *since)
        };
        let mut nodes = track.sightings.iter();
        write.life.flash != history.lives[write.node].flash
            && write.value().is_some()
            && !nodes.any(|(node, all)| all.iter().any(|seen| has_stored(*node, seen)))
    };
    let has_removal = has(Act::Remove) || made().skip(1).any(went_with_its_store);
    match program {
        Program::Native => false,
        Program::Lua => has(Act::Drop) || (has_removal && !expiring),
        Program::Cpp => {
            let is_author = track.on(node).iter().any(|seen| seen.author() == hostname);
            let is_from_outside =
                |it: &Operation| it.node != node || it.life.boot != history.lives[node].boot;
            has(Act::Drop)
                || has(Act::Remove)
                || (is_author && made().any(is_from_outside))
                || is_tied_among_cpp_nodes(track, nodes)
        }
    }
}

/// The same: a C++ node's two writes within a second have one TTL. If another C++ node took the first before the
/// second was made, the two can undo each other for ever.
fn is_tied_among_cpp_nodes(track: &Track, nodes: &[Node]) -> bool {
    let is_cpp = |node: usize| nodes[node].program == Program::Cpp;
    track.operations.windows(2).any(|pair| {
        let [first, second] = [&pair[0], &pair[1]];
        let has_taken_first = |seen: &Sighting| {
            seen.serial < second.serials.start && first.value().is_some_and(|it| seen.has(it))
        };
        let mut others = track.sightings.iter().filter(|it| *it.0 != first.node && is_cpp(*it.0));
        (first.node == second.node && is_cpp(first.node))
            && second.started < first.ended + 1000
            && others.any(|(_, all)| all.iter().any(has_taken_first))
    })
}

/// **A thief passes on what he reads** in a closed mesh, to whom he likes.
pub fn may_be_passed_on(history: &History, track: &Track, value: &str, reader: usize) -> bool {
    let mut others = history.trust.stolen.iter().filter(|thief| **thief != reader);
    others.any(|thief| track.on(*thief).iter().any(|seen| seen.has(value)))
}
