//! The roll calls that this node makes: asking, gathering the answers, and what follows from them.

use super::confirming::Confirming;
use super::dropping::Dropping;
use super::inspection::Inspection;
use super::listing::Listing;
use super::messages::{ANSWER, QUESTION, Question, read_answer};
use crate::control::Response;
use crate::engine::flash::FlashQueue;
use crate::engine::io::Id;
use crate::engine::output::Output;
use crate::entry::{Builtin, KeyMap, KeySet, Value};
use crate::error::{Error, Result, exit};
use crate::node::roster::{Listed, is_upstream};
use crate::node::{Node, roster};
use crate::state::{KeyRange, State};
use crate::time::{Duration, Instant, earliest};

/// A node counts as silent once no answer has come for this long.
const QUIET: Duration = Duration::from_secs(5);
/// The least time between two readings of the answers, since each reading goes through all of them.
const PACE: Duration = Duration::from_millis(20);
/// A question about a write is first checked after `FIRST_RETRY`. It is asked again if it is out of date,
/// or if it is `LAST_RETRY` old and so about to expire.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(20);

pub enum Purpose {
    /// `nodes`.
    List(Listing),
    /// `--node`, with the response once the node has answered.
    Inspect(Inspection, Option<Result<Response>>),
    /// `--wait-all` and `--wait-applied`.
    Confirm(Confirming),
    /// `drop`.
    Drop(Dropping),
}

struct Call {
    client: Id,
    purpose: Purpose,
    /// A number in the question's key, which differs from that of this node's other open calls.
    slot: usize,
    name: [u8; 4],
    question: Vec<u8>,
    rounds: u32,
    asked_at: Instant,
    news_at: Instant,
    /// The names of the nodes that are waited for, and the rows of those that have answered.
    missing: String,
    answered: KeySet,
}

#[derive(Default)]
pub struct Asker {
    calls: Vec<Call>,
    /// The digest of the state when the answers were last read, and when they may be read next.
    seen: u64,
    look_at: Instant,
    pub due: Option<Instant>,
    /// When each node was last heard of, in any call.
    heard: KeyMap<Instant>,
}

impl Purpose {
    fn question(&self, state: &State) -> Question {
        match self {
            Self::List(_) => Question::Report(state.room.options.keeps.clone()),
            Self::Inspect(inspection, _) => Question::Inspect(inspection.clone()),
            Self::Drop(dropping) => dropping.question(&state.tables),
            Self::Confirm(confirming) => confirming.question(state),
        }
    }
}

impl Call {
    fn ask(&mut self, node: &mut Node, now: Instant) -> Result<()> {
        if let Purpose::Drop(dropping) = &mut self.purpose {
            dropping.note_own_writes(node, now);
        }
        let state = &mut node.state;
        self.name = state.author.draw_fortune().to_be_bytes();
        self.question = self.purpose.question(state).encode();
        self.rounds += 1;
        self.asked_at = now;
        self.news_at = now;
        let key = format!("{QUESTION}{}.{}", state.author.process, self.slot);
        let value = Value::from_bytes(&[&self.name, &self.question[..]].concat())?;
        state.write_builtin(Builtin::Calls, &key, Some(value), now)?;
        self.count_missing(&node.state);
        Ok(())
    }

    fn count_missing(&mut self, state: &State) {
        // Upstream nodes cannot answer. `--wait-all` still waits for them, but `nodes` and `drop` do not.
        let needs_all = matches!(self.purpose, Purpose::Confirm(..));
        let is_asked = |row: &Listed| match &self.purpose {
            Purpose::Inspect(inspection, _) => *row.key == *inspection.row,
            _ => needs_all || !is_upstream(&row.version),
        };
        self.missing =
            roster::listed(state).join(&|row| !self.answered.contains(&row.key) && is_asked(row));
        if needs_all && self.missing.is_empty() && roster::is_alone(state) {
            self.missing = "the nodes that this one has yet to meet".into();
        }
    }

    fn gather(&mut self, node: &Node, now: Instant) {
        let answers = KeyRange { start: ANSWER.into(), end: Some(QUESTION.into()) };
        for (key, slot) in node.state.tables.builtin(Builtin::Calls).live(&answers) {
            let Some(row) = key.strip_prefix(ANSWER).filter(|row| !self.answered.contains(row))
            else {
                continue;
            };
            let bytes = slot.entry.content.value().and_then(Value::to_bytes).unwrap_or_default();
            let Some(answer) = read_answer(&bytes, self.name) else { continue };
            match &mut self.purpose {
                Purpose::List(listing) => listing.add(row, &slot.entry.author, answer, now),
                Purpose::Drop(dropping) => dropping.add(answer),
                Purpose::Inspect(inspection, response) if inspection.row == row => {
                    *response = Some(
                        inspection.read_answer(answer).map_err(|error| error.about("its answer")),
                    );
                }
                Purpose::Inspect(..) => continue,
                Purpose::Confirm(confirming) => {
                    if !confirming.add(row, answer) {
                        continue;
                    }
                }
            }
            self.answered.add(&row.into());
            self.news_at = now;
        }
        // A node may have been listed meanwhile.
        self.count_missing(&node.state);
    }

    /// When the call next has to act if no further answer comes.
    fn deadline(&self) -> Instant {
        match self.purpose {
            Purpose::Confirm(Confirming { until, .. }) => {
                until.min(self.news_at + FIRST_RETRY.doubled(self.rounds - 1, LAST_RETRY / 4))
            }
            _ => self.news_at + QUIET,
        }
    }

    /// Asks again, if that can still bring the missing answers. Returns whether the call goes on.
    fn persist(&mut self, node: &mut Node, now: Instant) -> Result<bool> {
        let Purpose::Confirm(confirming) = &self.purpose else { return Ok(false) };
        if now >= confirming.until || confirming.overtaken(&node.state).is_some() {
            return Ok(false);
        }
        let is_current = self.purpose.question(&node.state).encode() == self.question;
        if is_current && now < self.asked_at + LAST_RETRY {
            self.rounds += 1;
            self.news_at = now;
            return Ok(true);
        }
        self.ask(node, now).map(|()| true)
    }

    /// Acts on the answers.
    fn conclude(
        self,
        heard: &mut KeyMap<Instant>,
        flash: &mut FlashQueue,
        node: &mut Node,
        out: &mut Output,
        now: Instant,
    ) {
        let missing = self.missing;
        let response = match self.purpose {
            Purpose::Drop(dropping) => {
                return dropping.conclude(self.client, &missing, flash, node, out, now);
            }
            Purpose::List(listing) => Ok(listing.conclude(heard, node, now)),
            Purpose::Confirm(confirming) => confirming.conclude(&self.answered, &node.state),
            Purpose::Inspect(_, Some(response)) => response,
            Purpose::Inspect(_, None) => Err(Error::new(
                exit::TIMED_OUT,
                format!("{missing} has not answered; see 'shared-state nodes'"),
            )),
        };
        out.answer(self.client, response.unwrap_or_else(Response::from));
    }
}

impl Asker {
    pub fn call(
        &mut self,
        client: Id,
        purpose: Purpose,
        node: &mut Node,
        now: Instant,
    ) -> Result<()> {
        let is_free = |slot: &usize| self.calls.iter().all(|call| call.slot != *slot);
        let mut call = Call {
            client,
            purpose,
            slot: (0..).find(is_free).unwrap_or_default(),
            name: [0; 4],
            question: Vec::new(),
            rounds: 0,
            asked_at: now,
            news_at: now,
            missing: String::new(),
            answered: KeySet::default(),
        };
        call.ask(node, now)?;
        self.calls.push(call);
        Ok(())
    }

    pub fn abandon(&mut self, client: Id) {
        self.calls.retain(|call| call.client != client);
    }

    /// Returns whether a call has ended.
    pub fn advance(
        &mut self,
        flash: &mut FlashQueue,
        node: &mut Node,
        out: &mut Output,
        now: Instant,
    ) -> bool {
        let (digest, count) = (node.state.tables.digest(), self.calls.len());
        // Without a daemon there are no peers, and this node's own answer is all that comes.
        let is_alone = !node.is_daemon;
        let reads = self.seen != digest && (self.look_at <= now || is_alone) && count > 0;
        if reads {
            self.seen = digest;
            self.look_at = now + PACE;
        }
        self.due = None;
        for mut call in std::mem::take(&mut self.calls) {
            let is_late = call.deadline() <= now;
            if reads || is_late {
                call.gather(node, now);
            }
            if let Purpose::List(listing) = &mut call.purpose {
                listing.follow(&node.state);
            }
            let goes_on = if call.missing.is_empty() || (is_alone && !call.answered.is_empty()) {
                Ok(false)
            } else if call.deadline() <= now {
                call.persist(node, now)
            } else {
                Ok(true)
            };
            if goes_on == Ok(true) {
                let unread = (self.seen != digest).then_some(self.look_at);
                self.due = earliest(earliest(self.due, unread), Some(call.deadline()));
                self.calls.push(call);
                continue;
            }
            match goes_on {
                Ok(_) => call.conclude(&mut self.heard, flash, node, out, now),
                Err(error) => out.answer(call.client, error.into()),
            }
        }
        self.calls.len() < count
    }
}
