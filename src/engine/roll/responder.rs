//! This node's part in every roll call, its own included.

use super::messages::{ANSWER, QUESTION, Question, witness};
use crate::binary::{Put, Reader};
use crate::engine::flash::{Queue, Waiter};
use crate::engine::{Context, Id};
use crate::service::roster::VERSION;
use crate::state::builtin::{pack, unpack};
use crate::state::{Builtin, Consent, Gone, Keys, Kind, Selection, Span, State, Table, TypeId};
use crate::time::{Duration, Instant};

/// The most questions that are followed at once.
const MAX_ASKED: usize = 64;
/// A question that does not hold is looked at again this soon after a change. That may read a whole type.
const PACE: Duration = Duration::from_millis(200);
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

/// The digest of the slots that a plan would end, whether a value is among them, and whether a marker
/// of this node's.
pub fn toll(state: &State, id: &TypeId, plan: &Gone) -> (u64, bool, bool) {
    let mut toll = (0_u64, false, false);
    for (key, slot) in state.table(id).into_iter().flat_map(Table::slots) {
        if plan.has(key, &slot.entry) {
            let digest = toll.0.wrapping_add(slot.entry.digest(key));
            toll =
                (digest, toll.1 || slot.entry.content.value().is_some(), toll.2 || slot.is_own());
        }
    }
    toll
}

/// Identifies what this node knows to be gone of a type.
pub fn record(state: &State, id: &TypeId) -> u64 {
    state.records_of(id).iter().fold(0, |sum, (_, slot)| sum ^ slot.entry.content.hash())
}

/// Of the multiwriter types that this node shares with one that keeps `theirs`.
pub fn lasting_digest(state: &State, theirs: &Selection) -> u64 {
    let is_lasting = |id: &TypeId| id.kind() == Kind::Multiwriter && !id.is_builtin();
    state.digest_of(&|id| is_lasting(id) && state.shares(id, theirs))
}

fn holds(question: &Question, cx: &Context) -> bool {
    let (node, state) = (&cx.service.node, &cx.service.node.state);
    match question {
        Question::Holds { id, .. } | Question::Purge(id, ..) if !state.policy.keeps.has(id) => true,
        Question::Holds { id, digest, record: theirs, versions } => {
            let has = |(key, changes, fortune): &(String, u64, u64)| {
                let slot = state.slot(id, key).filter(|slot| !slot.is_leftover());
                slot.is_some_and(|s| {
                    (s.entry.changes, s.entry.fortune.into()) >= (*changes, *fortune)
                })
            };
            state.table(id).map_or(0, Table::digest) == *digest
                || (!versions.is_empty()
                    && record(state, id) == *theirs
                    && versions.iter().all(has))
        }
        Question::Purge(id, plan, digest) => {
            let (own, has_values, has_own) = toll(state, id, plan);
            // A node without room for all the markers can only speak for its own.
            let is_excused = *digest == 0 || (node.engine.lacks_room_for(id) && !has_own);
            !has_values && (own == *digest || is_excused) && !cx.service.is_partial(id)
        }
        Question::Report(_) | Question::Drop(..) => true,
    }
}

fn report(out: &mut Vec<u8>, theirs: &Selection, cx: &mut Context) {
    let (service, now) = (&mut cx.service, cx.now);
    let problems = service.known_problems(now);
    let differs =
        service.node.engine.peers().iter().any(|peer| peer.stays_different() && !peer.short);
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
        let (state, now) = (&mut cx.service.node.state, cx.now.millis());
        let (questions, mut earlier) =
            (Span { start: QUESTION.into(), end: None }, std::mem::take(&mut self.asked));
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
            match &question {
                Question::Drop(id, generation) => {
                    let witness = witness(*call, state.run.to_be_bytes());
                    state.expect(id, *generation, Consent::Drop(witness, Keys::default()), now);
                }
                Question::Purge(id, plan, _) => state.expect(id, plan.top(), Consent::None, now),
                _ => {}
            }
            self.asked.push(Asked { hash, call: *call, question, phase: Phase::Waiting(None) });
        }
    }

    /// Takes the news that a type is on flash, or is not.
    pub fn stored(&mut self, ticket: Id, is_stored: bool, cx: &mut Context) {
        for asked in self.asked.iter_mut().filter(|asked| asked.phase == Phase::Storing(ticket)) {
            asked.phase = Phase::Waiting(Some(cx.service.node.state.digest()));
            match &asked.question {
                _ if !is_stored => continue,
                // A write may have been on its way to flash.
                Question::Purge(..) if !holds(&asked.question, cx) => continue,
                Question::Purge(id, plan, _) => {
                    let consent = Consent::Purge(plan.clone());
                    cx.service.node.state.expect(id, plan.top(), consent, cx.now.millis());
                }
                _ => {}
            }
            (asked.phase, self.owes_answer) = (Phase::Answered, true);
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
                Phase::Waiting(_) if !holds(&asked.question, cx) => {
                    (asked.phase, self.look_at) = (Phase::Waiting(Some(digest)), cx.now + PACE);
                }
                Phase::Waiting(_) => {
                    let (Question::Holds { id, .. } | Question::Purge(id, ..)) = &asked.question
                    else {
                        (asked.phase, self.owes_answer) = (Phase::Answered, true);
                        continue;
                    };
                    let ticket = cx.service.node.engine.fresh_id();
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
        let (mut calls, mut theirs) = (Vec::new(), None);
        for asked in self.asked.iter().filter(|asked| asked.phase == Phase::Answered) {
            calls.extend(asked.call);
            if let Question::Report(keeps) = &asked.question {
                theirs = Some(keeps);
            }
        }
        let mut out = cx.service.node.state.run.to_be_bytes().to_vec();
        out.bytes(&calls);
        theirs.inspect(|theirs| report(&mut out, theirs, cx));
        let state = &mut cx.service.node.state;
        let key = format!("{ANSWER}{}", state.hostname);
        // The asker names a node that has no room for its answer.
        let _ = state.post(Builtin::Calls, &key, Some(&pack(&out)), cx.now.millis());
    }
}
