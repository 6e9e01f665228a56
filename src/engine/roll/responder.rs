//! This node's part in every roll call, its own included.

use super::messages::{ANSWER, QUESTION, Question, Version, encode_holding};
use crate::binary::{Put, Reader};
use crate::engine::context::Context;
use crate::engine::flash::{Queue, Waiter};
use crate::engine::io::Id;
use crate::service::Holding;
use crate::service::roster::VERSION;
use crate::state::builtin::{pack, unpack};
use crate::state::{Builtin, Dots, KeepList, KeyRange, Kind, State, Table, TypeId};
use crate::time::{Duration, Instant};

/// The most questions that are followed at once.
const MAX_ASKED: usize = 64;
/// A question that does not hold is looked at again this soon after a change. That may read a whole type.
const PACE: Duration = Duration::from_millis(200);
/// The most bytes of an answer. In hexadecimal it has to fit a value.
const MAX_ANSWER: usize = 120 * 1024;
/// What a report has at most. Every node gets every report.
const MAX_PROBLEMS: usize = 4;
const MAX_PROBLEM: usize = 240;
const MAX_NEIGHBOURS: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// With the digest of the state in which it did not hold.
    Waiting(Option<u64>),
    /// With its ticket for the flash.
    Storing(Id),
    Answered,
}

struct Asked {
    /// Of its entry's value.
    hash: u64,
    call: [u8; 4],
    question: Question,
    /// What the answer says, unless it is a report.
    body: Vec<u8>,
    phase: Phase,
}

#[derive(Default)]
pub struct Responder {
    /// The digest of the calls when they were last read.
    seen: u64,
    asked: Vec<Asked>,
    /// When those that wait may be looked at again, and whether there is a reason to.
    look_at: Instant,
    is_behind: bool,
    owes_answer: bool,
}

/// Of the multiwriter types that this node shares with one that keeps `theirs`.
pub fn lasting_digest(state: &State, theirs: &KeepList) -> u64 {
    let is_lasting = |id: &TypeId| id.kind() == Kind::Multiwriter && !id.is_builtin();
    state.digest_of(&|id| is_lasting(id) && state.shares(id, theirs))
}

/// Whether this node has the asker's writes to a key, or what has ended them. Where the asker has no
/// value, it must have none either, or a removal would be confirmed that has missed one.
fn has(
    state: &State,
    id: &TypeId,
    Version { key, has_value, dots: names, rank }: &Version,
) -> bool {
    let slot = state.slot(id, key).filter(|slot| !slot.is_leftover());
    if !has_value && slot.is_some_and(|slot| slot.entry.content.value().is_some()) {
        return false;
    } else if id.kind() == Kind::Expiring {
        return *rank
            <= slot.map_or((0, 0), |slot| (slot.entry.changes, slot.entry.fortune.into()));
    }
    let held: Vec<_> = state.writes_of(id, key).iter().map(|slot| slot.entry.dot).collect();
    let ended = state.sieve(id).endings.iter().filter_map(|ending| ending.entry.ends());
    ended.fold(names.without(&held.into()), |lacking, ended| lacking.without(ended)).is_empty()
}

fn holds(question: &Question, state: &State) -> bool {
    match question {
        Question::Holds(id, ..) | Question::Ended(id, _) if !state.policy.keeps.has(id) => true,
        Question::Holds(id, digest, versions) => {
            state.table(id).map_or(0, Table::digest) == *digest
                || (!versions.is_empty() && versions.iter().all(|version| has(state, id, version)))
        }
        Question::Ended(id, names) => {
            state.lacking_endings(id, names).is_empty()
                && !state.table(id).is_some_and(Table::is_unswept)
        }
        Question::Report(_) | Question::Drop(..) => true,
    }
}

/// What this node holds of a type that the asker may not.
fn holding(id: &TypeId, (digest, names): (u64, &Dots), cx: &mut Context) -> Holding {
    let all = cx.service.holding(id, cx.now);
    let is_same = cx.service.node.state.table(id).map_or(0, Table::digest) == digest
        && !cx.service.is_partial(id);
    Holding { dots: if is_same { Dots::default() } else { all.dots.without(names) }, ..all }
}

fn report(out: &mut Vec<u8>, theirs: &KeepList, cx: &mut Context) {
    let (service, now) = (&mut cx.service, cx.now);
    let problems = service.known_problems(now);
    let differs =
        service.node.protocol.peers().iter().any(|peer| peer.stays_different() && !peer.short);
    out.text(VERSION);
    out.word(lasting_digest(&service.node.state, theirs));
    out.bytes(&service.node.state.policy.keeps.0);
    out.extend([u8::from(service.is_short() || differs), problems.len().min(MAX_PROBLEMS) as u8]);
    for problem in problems.iter().take(MAX_PROBLEMS) {
        out.text(&problem.chars().take(MAX_PROBLEM).collect::<String>());
    }
    for neighbour in service.neighbours().iter().take(MAX_NEIGHBOURS) {
        out.text(&neighbour.name);
        out.number((now - neighbour.heard).millis().max(0) as u64 / 1000);
        out.push(neighbour.in_step.map_or(0, |in_step| 1 + u8::from(in_step)));
    }
}

impl Responder {
    pub fn next_deadline(&self) -> Option<Instant> {
        self.is_behind.then_some(self.look_at)
    }

    /// Takes on the new questions, and forgets those that have ended.
    fn read(&mut self, cx: &mut Context) {
        let state = &cx.service.node.state;
        let (questions, mut earlier) =
            (KeyRange { start: QUESTION.into(), end: None }, std::mem::take(&mut self.asked));
        let mut new = Vec::new();
        for (_, slot) in state.builtin(Builtin::Calls).live(&questions).take(MAX_ASKED) {
            let hash = slot.entry.content.hash();
            match earlier.iter().position(|asked| asked.hash == hash) {
                Some(index) => self.asked.push(earlier.remove(index)),
                None => new.extend(unpack(slot).map(|bytes| (hash, bytes))),
            }
        }
        for (hash, bytes) in new {
            let Some((call, rest)) = bytes.split_first_chunk() else { continue };
            let Ok(question) = Question::decode(Reader(rest)) else { continue };
            // It is worked out once, so that a write which is made after the answer stays out of it.
            let body = match &question {
                Question::Drop(id, digest, names) => {
                    encode_holding(&holding(id, (*digest, names), cx))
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

    /// Takes the news that a type is on flash, or is not.
    pub fn stored(&mut self, ticket: Id, is_stored: bool, cx: &mut Context) {
        for asked in self.asked.iter_mut().filter(|asked| asked.phase == Phase::Storing(ticket)) {
            asked.phase = Phase::Waiting(Some(cx.service.node.state.digest()));
            if is_stored {
                (asked.phase, self.owes_answer) = (Phase::Answered, true);
            }
        }
    }

    pub fn advance(&mut self, flash: &mut Queue, cx: &mut Context) {
        let calls = cx.service.node.state.builtin(Builtin::Calls).digest();
        if std::mem::replace(&mut self.seen, calls) != calls {
            self.read(cx);
        }
        let (digest, is_due) = (cx.service.node.state.digest(), self.look_at <= cx.now);
        self.is_behind = false;
        for asked in &mut self.asked {
            match asked.phase {
                Phase::Waiting(Some(then)) if then == digest => continue,
                Phase::Waiting(Some(_)) if !is_due => self.is_behind = true,
                Phase::Waiting(_) if !holds(&asked.question, &cx.service.node.state) => {
                    (asked.phase, self.look_at) = (Phase::Waiting(Some(digest)), cx.now + PACE);
                }
                Phase::Waiting(_) => {
                    let (Question::Holds(id, ..) | Question::Ended(id, _)) = &asked.question else {
                        (asked.phase, self.owes_answer) = (Phase::Answered, true);
                        continue;
                    };
                    let ticket = cx.service.node.protocol.fresh_id();
                    flash.push(Waiter::Roll(ticket, id.clone()));
                    (asked.phase, self.look_at) = (Phase::Storing(ticket), cx.now + PACE);
                }
                _ => {}
            }
        }
        if std::mem::take(&mut self.owes_answer) {
            self.answer(cx);
        }
    }

    /// One entry answers all the calls that can be.
    fn answer(&self, cx: &mut Context) {
        let mut out = Vec::new();
        // The latest go first, in case the others do not fit.
        for asked in self.asked.iter().rev().filter(|asked| asked.phase == Phase::Answered) {
            let mut body = asked.body.clone();
            if let Question::Report(keeps) = &asked.question {
                report(&mut body, keeps, cx);
            }
            if out.len() + body.len() < MAX_ANSWER {
                out.extend(asked.call);
                out.bytes(&body);
            }
        }
        let state = &mut cx.service.node.state;
        let key = format!("{ANSWER}{}", state.hostname);
        // The asker names a node that has no room for its answer.
        let _ = state.post(Builtin::Calls, &key, Some(&pack(&out)), cx.now.millis());
    }
}
