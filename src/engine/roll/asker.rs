//! The roll calls that this node makes: asking, gathering the answers, and what follows from them.

use std::sync::Arc;

use super::listing::Listing;
use super::messages::{ANSWER, QUESTION, Question, read_answer, witness};
use super::{purges, responder};
use crate::control::{OPERATOR, Response};
use crate::engine::flash::{Queue, Waiter};
use crate::engine::{Context, Id};
use crate::error::{Error, Result, excerpt, exit};
use crate::service::roster::is_older;
use crate::state::builtin::{pack, unpack};
use crate::state::{Builtin, Gone, Key, Keys, Sorted, Span, State, Table, TypeId};
use crate::time::{Duration, Instant, earliest};

/// A node counts as silent once no answer has come for this long.
const QUIET: Duration = Duration::from_secs(5);
/// Answers are read this often at most, since each time all are.
const PACE: Duration = Duration::from_millis(20);
/// A question about a write is asked again once it is out of date, or about to expire.
const FIRST_REPEAT: Duration = Duration::from_millis(500);
const LAST_REPEAT: Duration = Duration::from_secs(20);
/// The most nodes that a message names, and that a drop does.
const MAX_NAMED: usize = 100;
const MAX_WITNESSES: usize = 4096;

pub enum Purpose {
    /// `nodes`.
    List(Listing),
    /// `--wait-all`, for some keys or for the whole type, until then.
    Confirm(TypeId, Vec<String>, Instant),
    /// With the generation, and the witnesses so far.
    Drop(TypeId, u64, Vec<u8>),
    /// With the number of markers, and whether it may be planned once more.
    Purge(TypeId, Arc<Gone>, usize, bool),
}

struct Call {
    /// None if the node makes it by itself.
    client: Option<Id>,
    purpose: Purpose,
    /// Tells its key from those of this node's other calls.
    slot: usize,
    name: [u8; 4],
    question: Vec<u8>,
    rounds: u32,
    asked_at: Instant,
    news_at: Instant,
    /// The nodes that are waited for, and those that have answered.
    missing: Keys,
    answered: Keys,
}

#[derive(Default)]
pub struct Asker {
    calls: Vec<Call>,
    /// The commands that wait for the flash: the type, whether it is queued, and what to say.
    storing: Vec<(Id, Option<Builtin>, Response)>,
    /// The digest of the state when the answers were last read, and when they next may be.
    seen: u64,
    look_at: Instant,
    pub due: Option<Instant>,
    /// When each node was last heard of, in any call.
    heard: Sorted<Instant>,
}

/// The first of them, for a message.
pub fn names(all: &mut dyn Iterator<Item = &Key>) -> String {
    let text = all.take(MAX_NAMED).map(|name| &**name).collect::<Vec<_>>().join(", ");
    match all.count() {
        0 => text,
        more => format!("{text} and {more} more"),
    }
}

impl Purpose {
    fn question(&self, state: &State) -> Question {
        match self {
            Self::Purge(id, plan, ..) => {
                // Where no value is left, no marker stands against one.
                let is_bare = plan.is_total() && state.table(id).is_none_or(|t| t.values() == 0);
                let digest = if is_bare { 0 } else { responder::toll(state, id, plan).0 };
                Question::Purge(id.clone(), plan.clone(), digest)
            }
            Self::Drop(id, generation, _) if OPERATOR => Question::Drop(id.clone(), *generation),
            Self::Confirm(id, keys, _) if OPERATOR => {
                let version = |key: &String| {
                    let entry = &state.slot(id, key).filter(|slot| slot.is_live())?.entry;
                    Some((key.clone(), entry.changes, entry.fortune.into()))
                };
                // A protected type has a record for each drop.
                let keys = match Builtin::of(id) {
                    Some(Builtin::Gone) => {
                        let ids = keys.iter().filter_map(|path| TypeId::from_path(path));
                        &ids.flat_map(|id| state.records_of(&id))
                            .map(|it| it.0.to_string())
                            .collect()
                    }
                    _ => keys,
                };
                Question::Holds {
                    id: id.clone(),
                    digest: state.table(id).map_or(0, Table::digest),
                    record: responder::record(state, id),
                    versions: keys.iter().filter_map(version).collect(),
                }
            }
            _ => Question::Report(state.policy.keeps.clone()),
        }
    }
}

impl Call {
    fn ask(&mut self, cx: &mut Context) -> Result<()> {
        let state = &mut cx.service.node.state;
        (self.name, self.question) =
            (state.draw().to_be_bytes(), self.purpose.question(state).encode());
        (self.rounds, self.asked_at, self.news_at) = (self.rounds + 1, cx.now, cx.now);
        let key = format!("{QUESTION}{}.{}", state.run, self.slot);
        let text = pack(&[&self.name, &self.question[..]].concat());
        state.post(Builtin::Calls, &key, Some(&text), cx.now.millis())?;
        self.count_missing(cx);
        Ok(())
    }

    fn count_missing(&mut self, cx: &Context) {
        // Only a listing and a drop do without the nodes that cannot answer.
        let needs_all = matches!(self.purpose, Purpose::Confirm(..) | Purpose::Purge(..));
        self.missing = Keys::default();
        for (name, version) in cx.service.listed().iter() {
            if !self.answered.contains(name) && (needs_all || !is_older(version)) {
                self.missing.add(name);
            }
        }
        if matches!(self.purpose, Purpose::Confirm(..)) && cx.service.node.state.is_alone() {
            self.missing.add(&"the nodes that this one has yet to meet".into());
        }
    }

    fn gather(&mut self, cx: &Context) {
        let answers = Span { start: ANSWER.into(), end: Some(QUESTION.into()) };
        let was_waiting = !self.missing.is_empty();
        for (key, slot) in cx.service.node.state.builtin(Builtin::Calls).live(&answers) {
            let Some(name) = key.strip_prefix(ANSWER).filter(|name| !self.answered.contains(name))
            else {
                continue;
            };
            let bytes = unpack(slot).unwrap_or_default();
            let Some((run, report)) = read_answer(&bytes, self.name) else { continue };
            self.answered.add(&name.into());
            self.missing.remove(name);
            self.news_at = cx.now;
            match &mut self.purpose {
                Purpose::List(listing) if OPERATOR => listing.add(name, report, cx.now),
                Purpose::Drop(.., all) if all.len() < 4 * MAX_WITNESSES => {
                    all.extend(witness(self.name, run));
                }
                _ => {}
            }
        }
        // A node may have been listed meanwhile.
        if was_waiting && self.missing.is_empty() {
            self.count_missing(cx);
        }
    }

    /// When it next acts without another answer.
    fn deadline(&self) -> Instant {
        match self.purpose {
            Purpose::Confirm(.., until) if OPERATOR => {
                until.min(self.news_at + FIRST_REPEAT.doubled(self.rounds - 1, LAST_REPEAT / 4))
            }
            _ => self.news_at + QUIET,
        }
    }

    /// Asks again, if that can still bring the missing answers. Returns whether the call goes on.
    fn persist(&mut self, cx: &mut Context) -> Result<bool> {
        let state = &cx.service.node.state;
        match &mut self.purpose {
            Purpose::Confirm(.., until) if OPERATOR && cx.now < *until => {
                let is_current = self.purpose.question(state).encode() == self.question;
                if is_current && cx.now < self.asked_at + LAST_REPEAT {
                    (self.rounds, self.news_at) = (self.rounds + 1, cx.now);
                    self.count_missing(cx);
                    return Ok(true);
                }
            }
            // Keys that never rest have changed since, and drop out of the plan.
            Purpose::Purge(id, plan, count, again @ true) => {
                let Some(next) = purges::plan(state, id, plan.generation, Some(plan)) else {
                    return Ok(false);
                };
                if next.0 == **plan {
                    return Ok(false);
                }
                (*plan, *count, *again) = (Arc::new(next.0), next.1, false);
                self.answered = Keys::default();
            }
            _ => return Ok(false),
        }
        self.ask(cx).map(|()| true)
    }

    /// Acts on the answers. Returns what to say, and the built-in type that has to be stored first.
    fn conclude(
        self,
        heard: &mut Sorted<Instant>,
        cx: &mut Context,
    ) -> Result<(Response, Option<Builtin>)> {
        let (now, is_complete) = (cx.now.millis(), self.missing.is_empty());
        let missing = || names(&mut self.missing.iter().map(|(name, ())| name));
        let response = match self.purpose {
            // A settled conflict that comes back does less harm than a list that its markers fill.
            Purpose::Purge(id, plan, count, _)
                if is_complete || (id.is_builtin() && count >= purges::MANY) =>
            {
                cx.service.node.state.end(&id, &plan, now)?;
                Ok(format!("purged {count} markers")).into()
            }
            _ if !OPERATOR => return Err(Error::timed_out()),
            Purpose::Purge(..) => {
                return Err(Error::new(
                    exit::TIMED_OUT,
                    format!(
                        "nothing was purged: {} did not confirm having the same markers; try again once \
                     'shared-state nodes' shows all in step, or use 'nodes forget'",
                        missing()
                    ),
                ));
            }
            Purpose::List(listing) => return Ok((Ok(listing.render(heard, cx)).into(), None)),
            Purpose::Confirm(id, keys, _) if is_complete => {
                let state = &cx.service.node.state;
                let contested = keys.iter().find(|key| !state.conflicts_on(&id, key).is_empty());
                let warning = contested.map(|key| {
                    format!("a write to {} has lost: see 'shared-state conflicts'", excerpt(key))
                });
                return Ok((Response::default().warn(warning), None));
            }
            Purpose::Confirm(..) => {
                let text = format!("it is lacking on {}; see 'shared-state nodes'", missing());
                return Err(Error::new(exit::TIMED_OUT, text));
            }
            Purpose::Drop(id, generation, mut witnesses) => {
                purges::refuse_beside_older("dropped", cx)?;
                let state = &mut cx.service.node.state;
                witnesses.extend(state.table(&id).map(Table::witness).into_iter().flatten());
                // A revocation can take a protected type's drop back, and they would be lost.
                let conflicts =
                    if state.is_protected(&id) { Vec::new() } else { state.conflicts_of(&id) };
                state.end(&id, &Gone::before(generation, witnesses), now)?;
                state.settle(&conflicts, now);
                Response::default().warn(match state.is_alone() {
                    true => Some("any mesh that this node joins will drop it too".into()),
                    false if is_complete => None,
                    false => {
                        Some(format!("{} did not answer, and will drop it when back", missing()))
                    }
                })
            }
        };
        Ok((response, Some(Builtin::Gone)))
    }
}

impl Asker {
    pub fn is_purging(&self) -> bool {
        self.calls.iter().any(|call| matches!(call.purpose, Purpose::Purge(..)))
    }

    pub fn call(&mut self, client: Option<Id>, purpose: Purpose, cx: &mut Context) -> Result<()> {
        let is_free = |slot: &usize| self.calls.iter().all(|call| call.slot != *slot);
        let mut call = Call {
            client,
            purpose,
            slot: (0..).find(is_free).unwrap_or_default(),
            name: [0; 4],
            question: Vec::new(),
            rounds: 0,
            asked_at: cx.now,
            news_at: cx.now,
            missing: Keys::default(),
            answered: Keys::default(),
        };
        call.ask(cx)?;
        self.calls.push(call);
        Ok(())
    }

    /// Answers a command once a built-in type is on flash.
    pub fn answer_after(&mut self, client: Id, which: Builtin, response: Response) {
        self.storing.push((client, Some(which), response));
    }

    pub fn stored(&mut self, ticket: Id, outcome: Result<()>, cx: &mut Context) {
        if OPERATOR && let Some(index) = self.storing.iter().position(|waiter| waiter.0 == ticket) {
            let (client, _, response) = self.storing.remove(index);
            let failure =
                outcome.err().map(|error| error.about("it is done, but not stored").into());
            cx.answer(client, failure.unwrap_or(response));
        }
    }

    pub fn abandon(&mut self, client: Id) {
        self.calls.retain(|call| call.client != Some(client));
    }

    /// Returns whether a call has ended.
    pub fn advance(&mut self, flash: &mut Queue, cx: &mut Context) -> bool {
        let (digest, count) = (cx.service.node.state.digest(), self.calls.len());
        // Without a daemon there are no peers, and this node's own answer is all that comes.
        let is_alone = !cx.service.serving;
        let reads = self.seen != digest && (self.look_at <= cx.now || is_alone) && count > 0;
        if reads {
            (self.seen, self.look_at) = (digest, cx.now + PACE);
        }
        self.due = None;
        for mut call in std::mem::take(&mut self.calls) {
            let is_late = call.deadline() <= cx.now;
            if reads || is_late {
                call.gather(cx);
            }
            if let (true, Purpose::List(listing)) = (OPERATOR, &mut call.purpose) {
                listing.follow(&cx.service.node.state);
            }
            let goes_on = match call.missing.is_empty() || (is_alone && !call.answered.is_empty()) {
                true => Ok(false),
                false if call.deadline() <= cx.now => call.persist(cx),
                false => Ok(true),
            };
            if goes_on == Ok(true) {
                let unread = (self.seen != digest).then_some(self.look_at);
                self.due = earliest(earliest(self.due, unread), Some(call.deadline()));
                self.calls.push(call);
                continue;
            }
            let client = call.client.filter(|_| OPERATOR);
            match (client, goes_on.and_then(|_| call.conclude(&mut self.heard, cx))) {
                (None, _) => {}
                (Some(client), Ok((response, Some(which)))) => {
                    self.answer_after(client, which, response)
                }
                (Some(client), Ok((response, None))) => cx.answer(client, response),
                (Some(client), Err(error)) => cx.answer(client, error.into()),
            }
        }
        for (client, which, _) in self.storing.iter_mut().filter(|_| OPERATOR) {
            which.take().inspect(|which| flash.push(Waiter::Roll(*client, (*which).into())));
        }
        self.calls.len() < count
    }
}
