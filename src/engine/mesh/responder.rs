//! Answering roll calls, including those that this node makes itself.

use super::confirming::{encode_outcomes, version};
use super::messages::{ANSWER, MAX_RANGES, QUESTION, Question, Version, encode_holding};
use crate::codec::binary::{Put, Reader};
use crate::control::Page;
use crate::engine::flash::{FlashQueue, StoredFor, Waiter};
use crate::engine::io::Id;
use crate::entry::{Builtin, Dots, Kind, TypeId, Value};
use crate::hooks::schedule::Outcome;
use crate::node::commands::endings::Holding;
use crate::node::{Node, problems, roster};
use crate::state::{KeepList, KeyRange, State, Table, endings};
use crate::time::{Duration, Instant};

/// The most questions that are followed at once.
const MAX_ASKED: usize = 64;
/// The least time between two checks of a question that does not hold yet. A check may read a whole type.
const PACE: Duration = Duration::from_millis(200);
/// The most bytes of an answer. In hexadecimal it has to fit a value.
const MAX_ANSWER: usize = 120 * 1024;
/// The limits of a report: its problems, the characters of each, its askers and its neighbours. They are low because
/// every node gets every report.
const MAX_PROBLEMS: usize = 4;
const MAX_PROBLEM: usize = 240;
const MAX_ASKERS: usize = 8;
const MAX_NEIGHBOURS: usize = 12;
/// How long `peers --node` waits for the peers' round trips.
const MEASURING: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The question does not hold yet. The digest is that of the state at the last check.
    Waiting(Option<u64>),
    /// The type is being stored. The ID is the ticket in the queue for the flash.
    Storing(Id),
    /// The type is stored, and its hooks have yet to be asked for, to start, or to end.
    Stored,
    AwaitsHooks,
    RunsHooks,
    /// The peers' round trips are being measured, until then at the latest.
    Measuring(Instant),
    Answered,
}

struct Asked {
    /// The hash of the value of the question's entry.
    hash: u64,
    call: [u8; 4],
    question: Question,
    /// What the answer says, unless it is a report. Hooks that have failed fill it before the last answer.
    body: Vec<u8>,
    phase: Phase,
}

impl Asked {
    /// Takes a question that holds to its next phase.
    fn proceed(&mut self, flash: &mut FlashQueue, node: &mut Node, now: Instant) {
        self.phase = match (&self.question, self.phase) {
            (Question::Applied(id, ..), Phase::Stored) if node.state.room.keeps(id) => {
                node.owed_hooks.add_inquiry(id);
                Phase::AwaitsHooks
            }
            (Question::Applied(..), Phase::Stored) => {
                self.body = encode_outcomes(&[]).0;
                Phase::Answered
            }
            (Question::Holds(id, ..) | Question::Applied(id, ..) | Question::Ended(id, _), _) => {
                let ticket = node.protocol.fresh_id();
                flash.push(ticket, Waiter::Store(id.clone(), StoredFor::RollCall));
                Phase::Storing(ticket)
            }
            (Question::Inspect(inspection), Phase::Waiting(_))
                if inspection.page == Page::Peers && !node.protocol.peers().is_empty() =>
            {
                node.protocol.ping_peers();
                Phase::Measuring(now + MEASURING)
            }
            (Question::Inspect(inspection), _) => {
                self.body = inspection.answer(node, now);
                Phase::Answered
            }
            (Question::Report(_) | Question::Drop(..), _) => Phase::Answered,
        };
    }

    fn is_about_hooks_of(&self, id: &TypeId) -> bool {
        matches!(&self.question, Question::Applied(of, ..) if of == id)
    }
}

#[derive(Default)]
pub struct Responder {
    /// The digest of `_ss-calls` when it was last read.
    seen: u64,
    asked: Vec<Asked>,
    /// When the waiting questions may be checked again, and whether the state has changed since their
    /// check.
    look_at: Instant,
    is_behind: bool,
    owes_answer: bool,
}

/// The digest of the users' multiwriter types that this node shares with a node that keeps `theirs`.
pub fn lasting_digest(state: &State, theirs: &KeepList) -> u64 {
    let is_lasting = |id: &TypeId| id.kind() == Kind::Multiwriter && !id.is_builtin();
    state.tables.digest_of(&|id| is_lasting(id) && state.room.shares(id, theirs))
}

/// Whether this node has the asker's writes to a key, or endings for them. If the asker shows no value,
/// this node must show none either. Otherwise it would confirm a removal that has missed a value.
fn has(state: &State, id: &TypeId, Version { key, has_value, dots, rank }: &Version) -> bool {
    let slot = state.tables.slot(id, key).filter(|slot| !slot.is_leftover());
    if !has_value && slot.is_some_and(|slot| slot.entry.content.value().is_some()) {
        return false;
    } else if id.kind() == Kind::Expiring {
        return *rank
            <= slot.map_or((0, 0), |slot| (slot.entry.changes, slot.entry.fortune.into()));
    }
    let held: Vec<_> = state.tables.writes_of(id, key).iter().map(|slot| slot.entry.dot).collect();
    let ended = state.tables.endings(id).all.iter().filter_map(|ending| ending.entry.ends());
    ended.fold(dots.without(&held.into()), |lacking, ended| lacking.without(ended)).is_empty()
}

fn holds(question: &Question, state: &State) -> bool {
    match question {
        Question::Holds(id, ..) | Question::Applied(id, ..) | Question::Ended(id, _)
            if !state.room.keeps(id) =>
        {
            true
        }
        Question::Holds(id, digest, versions) | Question::Applied(id, digest, versions) => {
            let is_held = |asked: &Version| match question {
                // What hooks do with a later write says nothing about this one.
                Question::Applied(..) => version(state, id, &asked.key) == *asked,
                _ => has(state, id, asked),
            };
            state.tables.get(id).map_or(0, Table::digest) == *digest
                || (!versions.is_empty() && versions.iter().all(is_held))
        }
        Question::Ended(id, dots) => {
            endings::lacking(&state.tables, id, dots).is_empty()
                && !state.tables.get(id).is_some_and(Table::is_unswept)
        }
        Question::Report(_) | Question::Drop(..) | Question::Inspect(_) => true,
    }
}

/// The writes of a type that this node holds and the asker may lack.
fn holding(id: &TypeId, (digest, dots): (u64, &Dots), node: &mut Node, now: Instant) -> Holding {
    let all = Holding::of(node, id, now);
    let is_same =
        node.state.tables.get(id).map_or(0, Table::digest) == digest && !node.store.is_partial(id);
    // A node with the same entries may still know of beaten rivals. Those are left out if the type is too large to list,
    // or if it is protected, where the asker may end only what it holds itself.
    let is_known =
        is_same && (all.dots.ranges() > MAX_RANGES || node.state.tables.is_protected(id));
    Holding { dots: if is_known { Dots::default() } else { all.dots.without(dots) }, ..all }
}

fn report(out: &mut Vec<u8>, theirs: &KeepList, node: &mut Node, now: Instant) {
    let problems = problems::known(node, now);
    let differs = node.protocol.peers().iter().any(|peer| peer.stays_different() && !peer.short);
    out.text(roster::VERSION);
    out.word(lasting_digest(&node.state, theirs));
    out.bytes(node.state.room.options.keeps.as_bytes());
    out.extend([
        u8::from(problems::is_short_of_room(node) || differs),
        problems.len().min(MAX_PROBLEMS) as u8,
    ]);
    for problem in problems.iter().take(MAX_PROBLEMS) {
        out.text(&problem.chars().take(MAX_PROBLEM).collect::<String>());
    }
    let askers = Vec::from_iter(node.protocol.askers(now).take(MAX_ASKERS));
    out.push(askers.len() as u8);
    for (name, key) in askers {
        out.text(name);
        out.extend(hex::decode(key).unwrap_or_default());
    }
    for neighbour in roster::neighbours(&node.state.tables, &node.protocol, &node.upstream)
        .iter()
        .take(MAX_NEIGHBOURS)
    {
        out.text(&neighbour.name);
        out.number((now - neighbour.heard).secs());
        out.push(neighbour.in_step.map_or(0, |in_step| 1 + u8::from(in_step)));
    }
}

impl Responder {
    pub fn next_deadline(&self) -> Option<Instant> {
        let measured = self.asked.iter().filter_map(|asked| match asked.phase {
            Phase::Measuring(until) => Some(until),
            _ => None,
        });
        measured.chain(self.is_behind.then_some(self.look_at)).min()
    }

    /// Takes on the new questions, and forgets those that have ended.
    fn read(&mut self, node: &mut Node, now: Instant) {
        let state = &node.state;
        let (questions, mut earlier) =
            (KeyRange { start: QUESTION.into(), end: None }, std::mem::take(&mut self.asked));
        let mut new = Vec::new();
        for (_, slot) in state.tables.builtin(Builtin::Calls).live(&questions).take(MAX_ASKED) {
            let hash = slot.entry.content.hash();
            match earlier.iter().position(|asked| asked.hash == hash) {
                Some(index) => self.asked.push(earlier.remove(index)),
                None => new.extend(
                    slot.entry.content.value().and_then(Value::to_bytes).map(|bytes| (hash, bytes)),
                ),
            }
        }
        for (hash, bytes) in new {
            let Some((call, rest)) = bytes.split_first_chunk() else { continue };
            let Ok(question) = Question::decode(Reader(rest)) else { continue };
            // The answer is worked out only once, so that a later write stays out of it. The drop ends
            // such a write only if it reaches the dropping node in time.
            let body = match &question {
                Question::Drop(id, digest, dots) => {
                    encode_holding(&holding(id, (*digest, dots), node, now))
                }
                Question::Inspect(inspection) if *inspection.row != *node.state.author.node_id => {
                    continue;
                }
                _ => Vec::new(),
            };
            self.asked.push(Asked {
                hash,
                call: *call,
                question,
                body,
                phase: Phase::Waiting(None),
            });
        }
    }

    /// Takes the result of storing a type for the question with this `ticket`.
    pub fn stored(&mut self, ticket: Id, is_stored: bool, digest: u64) {
        for asked in self.asked.iter_mut().filter(|asked| asked.phase == Phase::Storing(ticket)) {
            asked.phase = Phase::Waiting(Some(digest));
            if is_stored && matches!(asked.question, Question::Applied(..)) {
                asked.phase = Phase::Stored;
            } else if is_stored {
                asked.phase = Phase::Answered;
                self.owes_answer = true;
            }
        }
    }

    /// Only a run that starts after the write is stored says anything about that write.
    pub fn hooks_started(&mut self, id: &TypeId) {
        for asked in self
            .asked
            .iter_mut()
            .filter(|it| it.phase == Phase::AwaitsHooks && it.is_about_hooks_of(id))
        {
            asked.phase = Phase::RunsHooks;
        }
    }

    pub fn hooks_ended(&mut self, id: &TypeId, outcomes: &[Outcome], state: &State) {
        for asked in self
            .asked
            .iter_mut()
            .filter(|it| it.phase == Phase::RunsHooks && it.is_about_hooks_of(id))
        {
            if !holds(&asked.question, state) {
                asked.phase = Phase::Waiting(None);
                continue;
            }
            let (body, is_last) = encode_outcomes(outcomes);
            asked.body = body;
            asked.phase = if is_last { Phase::Answered } else { Phase::AwaitsHooks };
            self.owes_answer = true;
        }
    }

    pub fn advance(&mut self, flash: &mut FlashQueue, node: &mut Node, now: Instant) {
        let calls = node.state.tables.builtin(Builtin::Calls).digest();
        if std::mem::replace(&mut self.seen, calls) != calls {
            self.read(node, now);
        }
        let (digest, is_due) = (node.state.tables.digest(), self.look_at <= now);
        self.is_behind = false;
        for asked in &mut self.asked {
            match asked.phase {
                Phase::Waiting(Some(then)) if then == digest => continue,
                Phase::Waiting(Some(_)) if !is_due => self.is_behind = true,
                Phase::Waiting(_) if !holds(&asked.question, &node.state) => {
                    asked.phase = Phase::Waiting(Some(digest));
                    self.look_at = now + PACE;
                }
                Phase::Measuring(until) if now < until && !node.protocol.are_channels_idle() => {}
                Phase::Waiting(_) | Phase::Stored | Phase::Measuring(_) => {
                    asked.proceed(flash, node, now);
                    self.owes_answer |= asked.phase == Phase::Answered;
                    if matches!(asked.phase, Phase::Storing(_)) {
                        self.look_at = now + PACE;
                    }
                }
                _ => {}
            }
        }
        if std::mem::take(&mut self.owes_answer) {
            self.answer(node, now);
        }
    }

    /// Writes this node's one entry, which holds its answers to all the calls that it can answer.
    fn answer(&self, node: &mut Node, now: Instant) {
        let mut out = Vec::new();
        // The latest calls go first, in case not all answers fit.
        for asked in self
            .asked
            .iter()
            .rev()
            .filter(|asked| asked.phase == Phase::Answered || !asked.body.is_empty())
        {
            let mut body = asked.body.clone();
            if let Question::Report(keeps) = &asked.question {
                report(&mut body, keeps, node, now);
            }
            if out.len() + body.len() < MAX_ANSWER {
                out.extend(asked.call);
                out.bytes(&body);
            }
        }
        let state = &mut node.state;
        let key = format!("{ANSWER}{}", state.author.node_id);
        // If there is no room for the answer, the asker reports this node as silent.
        let _ = Value::from_bytes(&out)
            .and_then(|value| state.write_builtin(Builtin::Calls, &key, Some(value), now));
    }
}
